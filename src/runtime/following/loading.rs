//! Bringing a shard that this instance does not serve up to the end of its journal.

use std::{sync::Arc, time::Duration};

use crate::{
    model::{Code, Fault, ShardId},
    runtime::{
        context::ShardContext,
        storage::{ShardStore, blocking},
    },
};

const AFTER_AN_OUTAGE: Duration = Duration::from_millis(200);
const AFTER_A_STOP: Duration = Duration::from_secs(5);

impl ShardContext {
    /// Does nothing if the shard is followed already, or if its store is in use.
    pub(super) fn load_soon(self: &Arc<Self>, shard: &ShardId) {
        if self.following.attached.lock().contains_key(shard)
            || !self.following.loading.lock().insert(shard.clone())
        {
            return;
        }
        let (context, shard) = (self.clone(), shard.clone());
        tokio::spawn(async move {
            let turn = context.openings.acquire().await;
            if let Ok(mut store_lock) = context.storage.store_lock(&shard).try_lock_owned() {
                let (loader, id) = (context.clone(), shard.clone());
                let loaded = blocking(move || loader.load(&id, &mut store_lock)).await;
                drop(turn);
                if let Err(fault) = loaded {
                    context.report(&shard, &fault);
                    tokio::time::sleep(if matches!(fault, Fault::Stop(_)) {
                        AFTER_A_STOP
                    } else {
                        AFTER_AN_OUTAGE
                    })
                    .await;
                }
            }
            context.following.loading.lock().remove(&shard);
        });
    }

    /// Leaves the shard's state in its store. Blocks.
    pub(super) fn load(&self, shard: &ShardId, store_lock: &mut Option<ShardStore>) -> Result<(), Fault> {
        let end = self.following.ends.lock().get(shard).copied().unwrap_or(0);
        let progress = |_, _| if self.shards.is_closing() { Err(Fault::Fenced) } else { Ok(()) };
        match self.storage.catch_up(shard, store_lock, &progress) {
            Ok(replay) => {
                store_lock.as_mut().expect("catching up has filled it").followed = Some(replay);
                if let Some(position) =
                    self.storage.progress_of(shard).filter(|_| self.follows_in_kafka(shard))
                {
                    self.following.attached.lock().insert(shard.clone(), position.next_offset);
                }
                Ok(())
            }
            // Nobody can run such a shard until a person has mended it, so the others go on with what the ledger has.
            Err(Fault::Stop(problem)) if keeps_every_instance_out(&problem.code) => {
                self.storage.make_do_with_ledger(shard, store_lock, end)?;
                Err(Fault::Stop(problem))
            }
            Err(fault) => Err(fault),
        }
    }

    /// A shard of this instance reports its own faults.
    fn report(&self, shard: &ShardId, fault: &Fault) {
        if let Fault::Stop(problem) = fault
            && self.shards.get(shard).is_none()
            && self.following.reported.lock().insert(shard.clone(), problem.code.clone())
                != Some(problem.code.clone())
        {
            tracing::warn!(%shard, code = problem.code.as_str(), "its journal cannot be followed: {problem}");
        }
    }
}

/// A journal of a newer release is not such a fault, since an instance of that release may be running it.
fn keeps_every_instance_out(code: &Code) -> bool {
    code.is_journal_failure() && *code != Code::JournalVersion
        || matches!(code, Code::ClusterChanged | Code::MoveUnfinished)
}
