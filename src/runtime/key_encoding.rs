//! How a topic's keys are written, for a shard that has seen none. Left to itself it would take a
//! changed converter for the first one, and run events that its siblings know.

use super::site::{Site, guarded, shards_of};
use crate::{
    decode::key_encoding_of,
    model::{Decoded, Fault, Record, ShardId},
};

/// Of each partition.
const OLDEST_RECORDS: i64 = 20;

impl Site {
    /// What a sibling's ledger says, or else the oldest event that the topic still has. Blocks.
    pub fn key_encoding_of(&self, shard: &ShardId, partitions: u32) -> Result<Option<String>, Fault> {
        // Held throughout, so that the topic is read once however many shards ask.
        let mut known = self.key_encodings.lock();
        if let Some(encoding) = known.get(&shard.topic) {
            return Ok(Some(encoding.clone()));
        }
        let siblings = shards_of([(&*shard.topic, partitions)]);
        let saved = |sibling| guarded(|| self.ledger.view(sibling).saved()).ok()??.facts.course.key_encoding;
        let found = match siblings.iter().find_map(saved) {
            None => self.oldest_key_encoding(&siblings)?,
            saved => saved,
        };
        known.extend(found.clone().map(|encoding| (shard.topic.clone(), encoding)));
        Ok(found)
    }

    /// Heartbeats and the like have keys of their own, which say nothing of the events'.
    pub fn key_of_event<'a>(&self, record: &'a Record) -> Result<Option<&'a [u8]>, Fault> {
        let is_event = matches!(self.decode(record)?, Decoded::Event(_));
        Ok(record.key.as_deref().filter(|_| is_event))
    }

    fn oldest_key_encoding(&self, shards: &[ShardId]) -> Result<Option<String>, Fault> {
        let (cluster, config, mut seen) = (self.cluster()?, self.current_config(), Vec::new());
        for shard in shards {
            let (first, end) = cluster.bounds(&shard.topic, shard.partition)?;
            cluster.read_records(shard, first..end.min(first + OLDEST_RECORDS), |record| {
                let encoding = self.key_of_event(&record)?.and(key_encoding_of(&record, &config.decode));
                seen.extend(encoding.map(|encoding| (record.timestamp_ms, encoding)));
                Ok(())
            })?;
        }
        Ok(seen
            .into_iter()
            .min_by_key(|(timestamp_ms, _)| *timestamp_ms)
            .map(|(_, encoding)| encoding.into_owned()))
    }
}
