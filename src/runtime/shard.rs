//! One running shard as the rest of the instance sees it: its status, and the ways to command it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot, watch};

use super::{cores::Core, open::Engine};
use crate::{
    engine::{commands::Command, explain::HoldSummary},
    model::{Code, Fault, Pause, Problem, ShardId, Totals},
    source::Inbox,
};

/// Works on the engine. Its answer is sent once that work is durable.
pub(super) type ShardCommand = Box<dyn FnOnce(&mut Engine) -> Result<SendAnswer, Fault> + Send>;
pub type SendAnswer = Box<dyn FnOnce() + Send>;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    serde::Serialize,
    serde::Deserialize,
    schemars::JsonSchema,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Phase {
    #[default]
    Opening,
    Replaying,
    Running,
    /// It sends, but reads nothing new.
    Paused,
    Stopped,
    /// No instance runs it; this is what its journal says.
    Offline,
}

/// What a shard last said of itself.
#[derive(Clone, Debug, Default)]
pub struct Live {
    pub phase: Phase,
    pub problem: Option<Problem>,
    /// Journal records read, of how many.
    pub replay: Option<(u64, u64)>,
    /// `None` until it has served.
    pub totals: Option<Totals>,
    pub position: i64,
    pub next_offset: i64,
    pub partitions: u32,
    pub parked_bytes: u64,
    pub receipts: u64,
    pub horizon_ms: Option<i64>,
    pub pauses: Vec<Pause>,
    pub holds: Arc<[HoldSummary]>,
    /// Records taken from its inbox.
    pub taken: u64,
    pub settled: bool,
    /// See [`Engine::waits_as_of`].
    pub waits_as_of: Option<u64>,
}

pub struct Shard {
    pub id: ShardId,
    pub core: Core,
    pub wake: Arc<Notify>,
    pub live: Mutex<Live>,
    /// The end of its source partition when last asked, or -1.
    pub end_offset: AtomicI64,
    /// For a file, whose records cannot be fetched again in a new epoch.
    pub file_inbox: Arc<Inbox>,
    pub file_records: AtomicU64,
    /// `None` unless it is serving.
    commands: Mutex<Option<mpsc::UnboundedSender<ShardCommand>>>,
    released: AtomicBool,
    reopening: AtomicBool,
    reloading: AtomicBool,
    /// Ends a wait between epochs.
    hurry: Notify,
    /// From just before its `Open` until the epoch ends.
    writing: watch::Sender<bool>,
}

impl Shard {
    pub(super) fn new(id: ShardId, core: Core) -> Self {
        let wake = Arc::new(Notify::new());
        Self {
            id,
            core,
            live: Mutex::default(),
            end_offset: AtomicI64::new(-1),
            file_inbox: Inbox::new(wake.clone()),
            file_records: AtomicU64::new(0),
            wake,
            commands: Mutex::default(),
            released: false.into(),
            reopening: false.into(),
            reloading: false.into(),
            hurry: Notify::new(),
            writing: watch::Sender::new(false),
        }
    }

    /// Makes it drain and end.
    pub fn release(&self) {
        self.released.store(true, Ordering::SeqCst);
        self.wake.notify_one();
        self.hurry.notify_one();
    }

    pub fn is_released(&self) -> bool {
        self.released.load(Ordering::SeqCst)
    }

    /// Waits until no call is in flight or unrecorded, and no `Open` can still fence the next owner.
    pub async fn at_rest(&self) {
        self.writing.subscribe().wait_for(|writing| !writing).await.ok();
    }

    /// Makes it drain, let go of its store lock, and open again with every check.
    pub fn reopen(&self) {
        self.reopening.store(true, Ordering::SeqCst);
        self.wake.notify_one();
        self.hurry.notify_one();
    }

    /// Makes it open again under the latest config, without waiting for its calls.
    pub fn reload(&self) {
        self.reloading.store(true, Ordering::SeqCst);
        self.wake.notify_one();
        self.hurry.notify_one();
    }

    pub fn wants_reload(&self) -> bool {
        self.reloading.load(Ordering::SeqCst)
    }

    pub fn wants_drain(&self) -> bool {
        self.is_released() || self.reopening.load(Ordering::SeqCst)
    }

    /// Returns the command's output once its entries are durable. `Ok(None)` if the shard is not serving, so that
    /// nothing was done.
    pub async fn execute<C: Command<Output: Send> + Send + 'static>(
        &self,
        command: C,
    ) -> Result<Option<C::Output>, Problem> {
        self.with_engine(|engine| engine.execute(command)).await
    }

    /// Reads from the engine, and answers once what was read is durable. `Ok(None)` if the shard is not serving.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Engine) -> Result<T, Fault> + Send + 'static,
    ) -> Result<Option<T>, Problem> {
        self.with_engine(|engine| question(engine)).await
    }

    async fn with_engine<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Engine) -> Result<T, Fault> + Send + 'static,
    ) -> Result<Option<T>, Problem> {
        let (answer, answered) = oneshot::channel();
        let sent = self.send(Box::new(move |engine| {
            let value = work(engine)?;
            Ok(Box::new(move || drop(answer.send(value))))
        }));
        match sent {
            true => answered.await.map(Some).map_err(|_| {
                // The cause, which may be the disk as well as Kafka, is in the shard's status.
                let why = "lost its journal while recording this, so it may or may not count. Look again.";
                Problem::new(Code::Unavailable, format!("{} {why}", self.id))
            }),
            false => Ok(None),
        }
    }

    /// See [`Engine::write_something`].
    pub(super) fn make_it_write(&self) {
        self.send(Box::new(|engine| {
            engine.write_something();
            Ok(Box::new(|| ()))
        }));
    }

    pub fn is_serving(&self) -> bool {
        self.commands.lock().is_some()
    }

    fn send(&self, command: ShardCommand) -> bool {
        self.commands.lock().as_ref().is_some_and(|commands| commands.send(command).is_ok())
    }

    /// Records that its source has and its engine has not read.
    pub fn unread(&self, live: &Live) -> u64 {
        let of_file = self.file_records.load(Ordering::Relaxed).saturating_sub(live.taken);
        of_file.max((self.end_offset.load(Ordering::Relaxed) - live.next_offset).max(0) as u64)
    }

    /// The new epoch meets every request to reopen so far.
    pub(super) fn begin_epoch(&self) {
        self.reopening.store(false, Ordering::SeqCst);
        self.reloading.store(false, Ordering::SeqCst);
    }

    pub(super) fn set_writing(&self, is_writing: bool) {
        self.writing.send_replace(is_writing);
    }

    pub(super) fn accept_commands(&self) -> mpsc::UnboundedReceiver<ShardCommand> {
        let (sender, commands) = mpsc::unbounded_channel();
        *self.commands.lock() = Some(sender);
        commands
    }

    pub(super) fn refuse_commands(&self) {
        *self.commands.lock() = None;
    }

    /// Ends early if the shard is released or told to reopen.
    pub(super) async fn wait_between_epochs(&self, pause: Duration) {
        tokio::time::timeout(pause, self.hurry.notified()).await.ok();
    }
}

impl Phase {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A shard drops the commands that it has not recorded when a write fails, as on a full disk.
    #[tokio::test]
    async fn a_command_lost_with_the_journal_does_not_blame_kafka() {
        let shard = Shard::new(ShardId::new("orders", 0), Core::least_of(std::iter::empty()));
        let mut commands = shard.accept_commands();
        let (answer, ()) = tokio::join!(shard.ask(|_| Ok(())), async { drop(commands.recv().await) });
        let problem = answer.unwrap_err();
        assert_eq!(problem.code, Code::Unavailable);
        assert!(problem.message.contains("may or may not count"), "{problem}");
    }
}
