//! The replies that a shard got and could not journal. They outlive its task, so that this instance can
//! record them if it gets the shard back, or hand them to the instance that has it. Each spares a person a case.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    engine::{LateReceipt, Returned},
    model::ShardId,
};

/// Only a shard's owner hears of an erasure, so nobody else may keep its bytes for long.
const KEPT_FOR: Duration = Duration::from_secs(600);

/// Take and keep a shard's replies only while holding its store lock.
#[derive(Default)]
pub struct Unrecorded(Mutex<BTreeMap<ShardId, Kept>>);

struct Kept {
    replies: Vec<Returned>,
    /// Since when Kafka has answered, and has not given the shard back.
    elsewhere_since: Option<Instant>,
    is_handed_over: bool,
}

impl Unrecorded {
    pub fn take(&self, shard: &ShardId) -> Vec<Returned> {
        self.0.lock().remove(shard).map(|kept| kept.replies).unwrap_or_default()
    }

    pub fn keep(&self, shard: &ShardId, replies: Vec<Returned>) {
        if !replies.is_empty() {
            self.0
                .lock()
                .insert(shard.clone(), Kept { replies, elsewhere_since: None, is_handed_over: false });
        }
    }

    /// What the new owners of the shards that have gone could use. It needs no store lock.
    pub fn late_receipts(&self, is_own: impl Fn(&ShardId) -> bool) -> Vec<(ShardId, Vec<LateReceipt>)> {
        let kept = self.0.lock();
        let gone = kept.iter().filter(|(shard, kept)| !kept.is_handed_over && !is_own(shard));
        let receipts = gone
            .map(|(shard, kept)| (shard.clone(), kept.replies.iter().filter_map(LateReceipt::of).collect()));
        receipts.filter(|(_, receipts): &(_, Vec<_>)| !receipts.is_empty()).collect()
    }

    pub fn note_handed_over(&self, shard: &ShardId) {
        self.0.lock().entry(shard.clone()).and_modify(|kept| kept.is_handed_over = true);
    }

    /// Drops those of shards that have stayed with another instance. Call it whenever Kafka has answered.
    pub fn expire(&self, is_own: impl Fn(&ShardId) -> bool, now: Instant) {
        self.0.lock().retain(|shard, kept| {
            kept.elsewhere_since = (!is_own(shard)).then(|| kept.elsewhere_since.unwrap_or(now));
            kept.elsewhere_since.is_none_or(|since| now < since + KEPT_FOR)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_with_another_owner_counts() {
        let (unrecorded, shard, start) = (Unrecorded::default(), ShardId::new("t", 0), Instant::now());
        unrecorded.0.lock().insert(
            shard.clone(),
            Kept { replies: Vec::new(), elsewhere_since: None, is_handed_over: false },
        );
        for (is_own, periods, is_kept) in
            [(true, 0, true), (true, 2, true), (false, 4, true), (false, 5, false)]
        {
            unrecorded.expire(|_| is_own, start + KEPT_FOR * periods);
            assert_eq!(unrecorded.0.lock().contains_key(&shard), is_kept, "{periods}");
        }
    }
}
