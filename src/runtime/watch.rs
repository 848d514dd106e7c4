//! Asks Kafka every second which topics there are, where they end, whether all is caught up, and
//! whether Debezium is alive.

use std::{
    sync::{Arc, Weak, atomic::Ordering},
    time::Duration,
};

use super::{
    instance::Instance,
    shard::{Live, Phase},
    storage::{blocking, shards_of},
};
use crate::{
    kafka::Heartbeats,
    model::{Fault, ShardId},
};

const ENDS: Duration = Duration::from_secs(1);
/// Listing every topic costs more, so it is asked less often.
const ENDS_PER_LISTING: u32 = 3;
const HEARTBEAT_TURN: Duration = Duration::from_millis(500);
const HEARTBEAT_TURNS_PER_LISTING: u32 = 20;

impl Instance {
    /// Runs until the process ends.
    pub async fn watch_kafka(self: Arc<Self>) {
        let instance = Arc::downgrade(&self);
        std::thread::spawn(move || watch_heartbeats(&instance));
        for turn in (0..ENDS_PER_LISTING).cycle().skip(1) {
            tokio::time::sleep(ENDS).await;
            let instance = self.clone();
            let looked = blocking(move || {
                // With no shard there are no ends to ask for, and silence must not pass for an answer.
                let lists = turn == 0 || instance.shard_count() == 0;
                if lists { instance.find_topics() } else { Ok(()) }
                    .and_then(|()| instance.find_ends())
                    .and_then(|()| instance.watch_assignment())
            })
            .await;
            match (self.kafka.set_up(looked.is_ok()), looked) {
                (_, Err(_)) if self.is_closing() => return,
                (true, Err(_)) if self.kafka.refusal().is_some() => {}
                (true, Err(fault)) => {
                    tracing::warn!("{fault}. Nothing is lost; work goes on when it answers.")
                }
                (false, Ok(())) => tracing::info!("Kafka answers again"),
                _ => {}
            }
        }
    }

    /// If other instances are at work, it takes no shard from them before it has read the journals. Blocks.
    pub(super) fn must_warm_up(&self) -> bool {
        let cluster = self.storage.cluster.as_ref().filter(|_| self.storage.progress.get().is_some());
        let members = cluster.and_then(|cluster| cluster.members(&cluster.clients.group).ok());
        self.is_warming_up.store(members.is_some_and(|members| !members.is_empty()), Ordering::SeqCst);
        self.is_warming_up()
    }

    /// For when the topics have been found.
    pub(super) async fn warm_up_and_subscribe(self: Arc<Self>) {
        tracing::info!("reading the journals before it joins the group");
        // The second round reads what was written during the first.
        for _ in 0..2 {
            self.context.following.next_round().await;
        }
        // In this order, since a group with no subscription counts as joined. The watch subscribes again if this fails.
        self.group().inspect(|group| drop(group.subscribe(self.kafka.topics().into_iter().collect())));
        self.is_warming_up.store(false, Ordering::SeqCst);
    }

    /// Blocks.
    pub fn find_topics(&self) -> Result<(), Fault> {
        let topics = self.storage.source_topics()?;
        for shard in self.shards() {
            let Live { phase, partitions, .. } = *shard.live.lock();
            let changed = topics.get(&*shard.id.topic).is_some_and(|now| *now != partitions);
            if changed && matches!(phase, Phase::Running | Phase::Paused) {
                shard.reopen();
            }
        }
        self.kafka.set_topics(topics.clone());
        self.share_rates();
        self.expire_unrecorded_replies();
        self.group()
            .filter(|_| !self.is_warming_up())
            .map_or(Ok(()), |group| group.subscribe(topics.into_keys().collect()))
    }

    /// Blocks.
    pub fn find_ends(&self) -> Result<(), Fault> {
        let shards = self.shards();
        let ids: Vec<ShardId> = shards.iter().map(|shard| shard.id.clone()).collect();
        let ends = self.storage.cluster()?.offsets_at(&ids, None)?;
        for shard in shards {
            shard.end_offset.store(ends.get(&shard.id).copied().unwrap_or(-1), Ordering::Relaxed);
        }
        Ok(())
    }

    /// Blocks.
    fn watch_assignment(&self) -> Result<(), Fault> {
        self.group().map_or(Ok(()), |group| group.watch_assignment(self.all_shards().len()))
    }

    /// Whether every shard here has done all that it can without a person, by what was last heard.
    pub fn looks_drained(&self) -> bool {
        self.has_joined()
            && self.shards().iter().all(|shard| {
                let live = shard.live.lock();
                live.phase == Phase::Stopped
                    || live.settled
                        && live.waits_as_of.is_none_or(|changes| self.is_unchanged_since(changes))
                        && (live.phase == Phase::Paused || shard.unread(&live) == 0)
            })
    }

    /// As [`Self::looks_drained`] but as of now, and other instances have committed all their records too. Blocks.
    pub fn is_drained(&self) -> Result<bool, Fault> {
        let Some(cluster) = &self.storage.cluster else { return Ok(self.looks_drained()) };
        self.find_topics()?;
        self.find_ends()?;
        let others: Vec<ShardId> =
            self.all_shards().into_iter().filter(|id| self.shard(id).is_none()).collect();
        let (ends, committed) = (cluster.offsets_at(&others, None)?, cluster.committed(None, &others)?);
        let caught_up =
            |(id, end): (&ShardId, &i64)| committed.get(id).is_some_and(|committed| committed.offset >= *end);
        Ok(ends.iter().all(caught_up) && self.looks_drained())
    }
}

fn watch_heartbeats(instance: &Weak<Instance>) {
    let (mut heartbeats, mut unmatched) = (Heartbeats::default(), Vec::new());
    for turn in (0..HEARTBEAT_TURNS_PER_LISTING).cycle() {
        let Some(instance) = instance.upgrade().filter(|instance| !instance.is_closing()) else { return };
        if turn == 0 {
            match follow_heartbeats(&instance, &mut heartbeats) {
                Ok(entries) => unmatched = entries,
                Err(fault) => tracing::debug!("{fault}"),
            }
        }
        let never_seen = unmatched.iter().map(|entry| (entry.clone(), None));
        instance.kafka.set_heartbeats_ms(never_seen.chain(heartbeats.newest_ms()).collect());
        drop(instance);
        heartbeats.listen(HEARTBEAT_TURN);
    }
}

/// Returns the entries of `kafka.heartbeats` that match no topic. Blocks.
fn follow_heartbeats(instance: &Instance, heartbeats: &mut Heartbeats) -> Result<Vec<String>, Fault> {
    let (config, cluster) = (instance.storage.current_config(), instance.storage.cluster()?);
    let Some(kafka) = config.kafka.as_ref().filter(|kafka| kafka.watches_heartbeats()) else {
        return heartbeats.follow(cluster, Vec::new()).map(|()| Vec::new());
    };
    let mut topics = cluster.topics()?;
    topics.retain(|topic, _| kafka.has_heartbeats_on(topic));
    heartbeats.follow(cluster, shards_of(topics.iter().map(|(topic, count)| (topic.as_str(), *count))))?;
    Ok(kafka.heartbeats_without(&topics.keys().collect::<Vec<_>>()))
}
