//! The replies that a shard got and could not journal. They outlive its task, because an instance that loses
//! the broker loses its shards too, and is usually given them back. Each reply then spares a person a case.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{engine::Returned, model::ShardId};

/// Only a shard's owner hears of an erasure, so nobody else may keep its bytes for long.
const KEPT_FOR: Duration = Duration::from_secs(600);

/// Take and keep a shard's replies only while holding its store lock.
#[derive(Default)]
pub struct Unrecorded(Mutex<BTreeMap<ShardId, Kept>>);

struct Kept {
    replies: Vec<Returned>,
    /// Since when Kafka has answered, and has not given the shard back.
    elsewhere_since: Option<Instant>,
}

impl Unrecorded {
    pub fn take(&self, shard: &ShardId) -> Vec<Returned> {
        self.0.lock().remove(shard).map(|kept| kept.replies).unwrap_or_default()
    }

    pub fn keep(&self, shard: &ShardId, replies: Vec<Returned>) {
        if !replies.is_empty() {
            self.0.lock().insert(shard.clone(), Kept { replies, elsewhere_since: None });
        }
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
        unrecorded.0.lock().insert(shard.clone(), Kept { replies: Vec::new(), elsewhere_since: None });
        for (is_own, periods, is_kept) in
            [(true, 0, true), (true, 2, true), (false, 4, true), (false, 5, false)]
        {
            unrecorded.expire(|_| is_own, start + KEPT_FOR * periods);
            assert_eq!(unrecorded.0.lock().contains_key(&shard), is_kept, "{periods}");
        }
    }
}
