//! What is held on this instance's shards, summed up by cause. Notices are made from every instance's survey.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{cadence::Memory, failures::count_failures, memory_file::MemoryFile};
use crate::{
    config::Config,
    engine::explain::{HoldSummary, HoldTally},
    model::{Digest, ShardId},
    runtime::{Instance, shard::Shard},
};

/// After a count, a shard rests for this many times as long as the count took, times the number of shards.
const REST_PER_WORK: u32 = 200;
const LONGEST_REST: Duration = Duration::from_secs(60);
/// For one shard. It is less than another instance waits for the whole survey.
const SHARD_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Survey {
    pub held: Vec<HoldSummary>,
    /// Targets.
    pub paused: Vec<String>,
    /// The instances that have channels and shards. The lowest sends the notices.
    pub notifiers: Vec<String>,
    pub memory: Memory,
    pub unreachable: Vec<String>,
}

/// Surveys the shards. It keeps each shard's last count, so that frequent surveys cost the shards little.
#[derive(Default)]
pub struct Surveyor(Mutex<BTreeMap<ShardId, Count>>);

struct Count {
    held: Vec<HoldSummary>,
    /// The journal's latest record and the config when the count was made. It is right until either changes.
    record: Digest,
    config: Arc<Config>,
    rests_until: Instant,
}

impl Surveyor {
    /// Makes the next survey count every shard afresh.
    pub async fn forget_counts(&self) {
        self.0.lock().await.clear();
    }

    /// Also returns the shards that did not answer. Their last counts stand in for them.
    pub async fn survey(&self, instance: &Instance, memory: &MemoryFile) -> (Survey, Vec<ShardId>) {
        let (config, shards) = (instance.storage.current_config(), instance.shards());
        let mut counts = self.0.lock().await;
        let recounts = shards.iter().map(|shard| {
            let (config, mut count) = (&config, counts.remove(&shard.id));
            async move {
                let counting = async {
                    recount(shard, config, instance.shard_count(), &mut count).await?;
                    if !config.notices.channels.is_empty() {
                        count_failures(&instance.storage, memory, shard, config).await?;
                    }
                    Some(())
                };
                let has_answered = tokio::time::timeout(SHARD_TIMEOUT, counting).await == Ok(Some(()));
                (shard.id.clone(), count, has_answered)
            }
        });
        let recounts = futures_util::future::join_all(recounts).await;
        counts.clear();
        let (mut survey, mut silent) = (Survey::default(), Vec::new());
        for (shard, count, has_answered) in recounts {
            if !has_answered {
                silent.push(shard.clone());
            }
            if let Some(count) = count {
                survey.held.extend_from_slice(&count.held);
                counts.insert(shard, count);
            }
        }
        // An instance that owns every shard asks no other, so one with no shard must not expect to be the sender.
        if !shards.is_empty() && !config.notices.channels.is_empty() {
            survey.notifiers.push(instance.storage.address.clone());
        }
        survey.memory = memory.with(|memory| memory.clone()).await;
        (survey, silent)
    }
}

/// Replaces `last`, unless it is still right or the shard is resting. `None` if the shard is not serving.
async fn recount(shard: &Shard, config: &Arc<Config>, shards: usize, last: &mut Option<Count>) -> Option<()> {
    let usable = last.as_ref().filter(|last| Arc::ptr_eq(&last.config, config));
    let counted_record = usable.map(|last| last.record);
    let is_resting = usable.is_some_and(|last| Instant::now() < last.rests_until);
    let (config, rest_per_work) = (config.clone(), REST_PER_WORK * shards as u32);
    let count = shard.ask(move |engine| {
        let (began, record) = (Instant::now(), engine.cursor().record);
        if is_resting || counted_record == Some(record) {
            return Ok(None);
        }
        let tally = HoldTally::of_holds(engine.state().active_events());
        let held = tally.summaries(|operation| engine.workflow_of(operation).map(Arc::as_ref), &config);
        let rests_until = began + LONGEST_REST.min(began.elapsed() * rest_per_work);
        Ok(Some(Count { held, record, config, rests_until }))
    });
    *last = count.await.ok()??.or(last.take());
    Some(())
}
