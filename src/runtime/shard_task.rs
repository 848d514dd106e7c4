//! The life of one shard on this instance: open, serve, and after a fault open again or stop.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{
    context::ShardContext,
    loaded_config::LoadedConfig,
    open::{Engine, Purpose},
    schemas::wanted_by_parked,
    serve::{Returns, Serving},
    shard::{Phase, Shard},
    storage::{ShardStore, blocking, internal_error},
};
use crate::{
    config::{Config, JournalKind},
    decode::schema::SchemaName,
    engine::{Known, Returned, log::startup::Source},
    model::{Code, Fault},
    registry::SchemaGate,
};

const REOPEN_FIRST: Duration = Duration::from_millis(100);
const MAX_REOPEN_DELAY: Duration = Duration::from_secs(2);
/// A stopped shard looks again this often, in case the cause has gone.
const RECHECK: Duration = Duration::from_secs(5);
/// Where only reading the source can tell, each look costs an `Open`.
const RECHECK_BY_READING: Duration = Duration::from_secs(60);
const PROGRESS_LOG: Duration = Duration::from_secs(2);
/// A replay of fewer journal records is logged only once it is over.
const LONG_REPLAY: u64 = 100;

pub struct ShardTask {
    shard: Arc<Shard>,
    context: Arc<ShardContext>,
    has_opened: bool,
    served_this_epoch: bool,
    returns: Returns,
}

impl ShardTask {
    pub fn spawn(shard: Arc<Shard>, context: Arc<ShardContext>) {
        let core = shard.core;
        core.spawn(
            Self { shard, context, has_opened: false, served_this_epoch: false, returns: Returns::new() }
                .run(),
        );
    }

    async fn run(mut self) {
        let (shard, mut delay) = (self.shard.clone(), REOPEN_FIRST);
        // Calls that a reload has left out must be recorded before the shard is let go.
        while !shard.is_released() || self.returns.closing.awaits_calls() {
            let began = Instant::now();
            // In this order, so that a reload either is seen here or asks for another epoch.
            shard.begin_epoch();
            let loaded_config = self.context.loaded_config.read().clone();
            let epoch = AssertUnwindSafe(self.epoch(&loaded_config)).catch_unwind().await;
            let ended = epoch.unwrap_or_else(|_| {
                // Nothing counts the calls of the epoch that has panicked, so they must not come back.
                self.returns = Returns::new();
                Err(internal_error("a shard panicked"))
            });
            shard.refuse_commands();
            let has_calls_out = self.returns.closing.awaits_calls();
            shard.set_writing(has_calls_out);
            let served = std::mem::take(&mut self.served_this_epoch);
            delay = if served && began.elapsed() > MAX_REOPEN_DELAY {
                REOPEN_FIRST
            } else {
                (delay * 2).min(MAX_REOPEN_DELAY)
            };
            let pause = match ended {
                _ if shard.is_released() && !has_calls_out => break,
                Ok(()) => {
                    shard.live.lock().phase = Phase::Opening;
                    continue;
                }
                Err(fault) => self.report(fault, served).unwrap_or(delay),
            };
            // A stop ends a run from a file. After a panic, another epoch would skip the records that this one took.
            let reads_a_file = shard.file_records.load(Ordering::Relaxed) > 0;
            if served && reads_a_file && shard.live.lock().phase == Phase::Stopped {
                break;
            }
            shard.wait_between_epochs(pause).await;
        }
        shard.file_inbox.close();
        self.tidy().await;
    }

    async fn epoch(&mut self, loaded_config: &Arc<LoadedConfig>) -> Result<(), Fault> {
        let mut store_lock = self.context.storage.store_lock(&self.shard.id).lock_owned().await;
        let turn = self.context.openings.clone().acquire_owned().await.expect("it is never closed");
        let (shard, context, config) =
            (self.shard.clone(), self.context.clone(), loaded_config.config.clone());
        let known =
            Known { replies: context.unrecorded.take(&shard.id), ..self.returns.closing.take_known() };
        let has_opened = self.has_opened;
        let (mut store_lock, opened, known) = blocking(move || {
            let mut known = known;
            let opened = open(&shard, &context, &config, &mut store_lock, &mut known, has_opened);
            let opened = opened.and_then(|(engine, source)| Ok((wanted_by_parked(&engine)?, engine, source)));
            drop(turn);
            Ok((store_lock, opened, known))
        })
        .await?;
        let (schemas, engine, source): (Vec<SchemaName>, _, _) = match opened {
            Ok(opened) => opened,
            Err(fault) => {
                self.keep_replies(known.replies, true).await;
                return Err(fault);
            }
        };
        self.has_opened = true;
        if !self.await_schemas(&schemas, &loaded_config.config, source.partitions).await {
            let (store, unrecorded) = engine.abandon();
            *store_lock = Some(store);
            self.keep_replies(unrecorded, true).await;
            return Ok(());
        }
        self.served_this_epoch = true;
        let ledger_number = engine.store.ledger_number;
        let serving =
            Serving::new(&self.context, &self.shard, loaded_config, engine, &source, &mut self.returns);
        let (store, result) = serving.run().await;
        *store_lock = Some(store);
        self.keep_replies(Vec::new(), result.is_err()).await;
        let (Err(fault), storage) = (result, self.context.storage.clone()) else { return Ok(()) };
        blocking(move || {
            storage.drop_if_broken(&mut store_lock, ledger_number, &fault);
            Err(fault)
        })
        .await
    }

    /// Keeps what the journal lacks for the next epoch. Only a reload goes on without waiting for the calls.
    async fn keep_replies(&mut self, mut replies: Vec<Returned>, waits_for_calls: bool) {
        if waits_for_calls {
            self.returns.collect(self.context.storage.clock).await;
        }
        replies.extend(self.returns.closing.take_known().replies);
        self.context.unrecorded.keep(&self.shard.id, replies);
    }

    /// False if the shard is told to drain before the registry has answered.
    async fn await_schemas(&self, ids: &[SchemaName], config: &Arc<Config>, partitions: u32) -> bool {
        let shard = &self.shard;
        let mut schemas = SchemaGate::new(config.clone(), shard.wake.clone());
        while !schemas.has(ids) {
            if shard.wants_drain() || shard.wants_reload() {
                return false;
            }
            if let Some(problem) = &schemas.problem {
                let mut live = shard.live.lock();
                if live.problem.replace(problem.clone()).as_ref() != Some(problem) {
                    tracing::warn!(shard = %shard.id, code = problem.code.as_str(), "paused: {problem}");
                }
                (live.phase, live.replay, live.partitions) = (Phase::Paused, None, partitions);
                live.settled = problem.code == Code::RegistryRefused;
            }
            tokio::time::timeout(Duration::from_secs(1), shard.wake.notified()).await.ok();
        }
        true
    }

    /// Logs a fault unless it is the same as the last. For a stop, returns how long to wait.
    fn report(&self, fault: Fault, served: bool) -> Option<Duration> {
        let (id, stopped) = (&self.shard.id, matches!(fault, Fault::Stop(_)));
        let (problem, is_logged) = self.context.kafka.explain(&id.topic, fault.into_problem());
        let mut live = self.shard.live.lock();
        if live.problem.as_ref().is_none_or(|last| last.code != problem.code) {
            if stopped {
                self.context.metrics.stops.with_label_values(&[problem.code.as_str()]).inc();
            }
            if stopped && !is_logged {
                tracing::error!(shard = %id, code = problem.code.as_str(), "stopped: {problem}");
            } else if !is_logged {
                tracing::warn!(shard = %id, code = problem.code.as_str(), "opening again: {problem}");
            }
        }
        let by_reading = served && !problem.code.is_disk_failure();
        (live.phase, live.problem) = (if stopped { Phase::Stopped } else { Phase::Opening }, Some(problem));
        (live.replay, live.settled) = (None, false);
        stopped.then_some(if by_reading { RECHECK_BY_READING } else { RECHECK })
    }

    /// Frees what a shard that has moved away leaves behind. Its ledger stays, to spare a replay.
    async fn tidy(&self) {
        let (id, ShardContext { storage, shards, .. }) = (&self.shard.id, &*self.context);
        let mut store_lock = storage.store_lock(id).lock_owned().await;
        if shards.get(id).is_none() && !shards.is_closing() {
            *store_lock = None;
            storage.close_journal(id);
            // Only the owner hears of an erasure, so nobody else may keep bodies.
            if storage.config.journal == JournalKind::Kafka {
                let copy = storage.body_copy(id);
                blocking(move || Ok(std::fs::remove_dir_all(copy)?)).await.ok();
            }
        }
    }
}

/// Takes the shard over, and shows the replay's progress in its status. Blocks.
fn open(
    shard: &Shard,
    context: &ShardContext,
    config: &Arc<Config>,
    store_lock: &mut Option<ShardStore>,
    known: &mut Known,
    has_opened: bool,
) -> Result<(Engine, Source), Fault> {
    // Two owners that each opened again when fenced would fence each other for ever.
    if let Some(group) = context.kafka.group().filter(|_| has_opened) {
        group.confirm_membership(&shard.id)?;
    }
    let (logged, replayed) = (Mutex::new(None::<Instant>), AtomicU64::new(0));
    let has_calls_out = !known.live_epochs.is_empty();
    let progress = |read: u64, total: u64| {
        // A total of 0 marks the last call before the `Open`. A release either sees this, or is seen below.
        if total == 0 {
            shard.set_writing(true);
        }
        if shard.is_released() && !has_calls_out {
            return Err(Fault::Fenced);
        }
        let mut live = shard.live.lock();
        if total > 0 {
            replayed.fetch_add(1, Ordering::Relaxed);
            context.metrics.replayed.inc();
            if live.phase != Phase::Stopped {
                (live.phase, live.replay) = (Phase::Replaying, Some((read, total)));
            }
        }
        let mut logged = logged.lock();
        if logged.map_or(total - read >= LONG_REPLAY, |at| at.elapsed() >= PROGRESS_LOG && total > 0) {
            *logged = Some(Instant::now());
            tracing::info!(shard = %shard.id, read, total, "replaying the journal");
        }
        Ok(())
    };
    let (engine, source) =
        context.storage.open(&shard.id, store_lock, Purpose::Run(config), known, &progress)?;
    shard.end_offset.fetch_max(source.end_offset, Ordering::Relaxed);
    tracing::info!(shard = %shard.id, replayed = replayed.into_inner(), position = engine.state().position(), "opened");
    Ok((engine, source))
}
