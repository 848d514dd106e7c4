//! Looks at a whole topic's keys for a shard that has met its first key, or an unusual one. Left to itself,
//! the shard could not tell a changed converter from the first one, or from one odd key.

use std::{ops::Range, sync::Arc};

use super::{
    open::Engine,
    storage::{Storage, blocking, guarded, shards_of},
};
use crate::{
    decode::key_encoding_of,
    engine::intake::key_encoding::{Ends, Key, KnownKeys},
    model::{Decoded, Fault, Record, ShardId},
};

/// At each end of each partition.
const SAMPLE_RECORDS: i64 = 20;

/// What one shard has last seen of its topic's keys.
#[derive(Default)]
pub struct KeyWatch {
    topic: Vec<Ends>,
    /// Where the shard's own partition ended then. The sample serves for every record before it.
    end_offset: i64,
}

impl KeyWatch {
    /// For a record that [has an unfamiliar key](Engine::has_unfamiliar_key), before the engine reads it.
    pub async fn examine(
        &mut self,
        storage: &Arc<Storage>,
        shard: &ShardId,
        engine: &mut Engine,
        record: &Record,
    ) -> Result<(), Fault> {
        let partitions = engine.state().meta.binding.partitions;
        if engine.state().meta.binding.key_encoding.is_none() {
            let (storage, shard) = (storage.clone(), shard.clone());
            match blocking(move || storage.known_keys_of(&shard, partitions)).await? {
                Some(known) => engine.expect_keys(known),
                None => return Ok(()),
            }
        }
        if !engine.has_unfamiliar_key(record) {
            return Ok(());
        }
        if record.offset >= self.end_offset {
            let (storage, shard) = (storage.clone(), shard.clone());
            *self = blocking(move || {
                let (_, end_offset) = storage.cluster()?.bounds(&shard.topic, shard.partition)?;
                Ok(Self { topic: storage.key_ends(&shards_of([(&*shard.topic, partitions)]))?, end_offset })
            })
            .await?;
        }
        engine.weigh_keys(record, &self.topic)
    }
}

impl Storage {
    /// Heartbeats and the like have keys of their own, which say nothing of the events'.
    pub fn key_of_event<'a>(&self, record: &'a Record) -> Result<Option<&'a [u8]>, Fault> {
        let is_event = matches!(self.decode(record)?, Decoded::Event(_));
        Ok(record.key.as_deref().filter(|_| is_event))
    }

    /// What a sibling's ledger says, or else the oldest event that the topic still has. Blocks.
    fn known_keys_of(&self, shard: &ShardId, partitions: u32) -> Result<Option<KnownKeys>, Fault> {
        let siblings = shards_of([(&*shard.topic, partitions)]);
        let saved = |sibling| {
            let binding = guarded(|| self.ledger.view(sibling).saved()).ok()??.meta.binding;
            Some(KnownKeys { encoding: binding.key_encoding?, lone_key: binding.lone_key })
        };
        self.known_keys.get_or_find(&shard.topic, || match siblings.iter().find_map(saved) {
            None => Ok(self
                .oldest_key(&siblings)?
                .map(|key| KnownKeys { encoding: key.encoding, lone_key: None })),
            saved => Ok(saved),
        })
    }

    fn oldest_key(&self, shards: &[ShardId]) -> Result<Option<Key>, Fault> {
        let mut firsts = Vec::new();
        for shard in shards {
            let (first, end) = self.cluster()?.bounds(&shard.topic, shard.partition)?;
            firsts.extend(self.keys_in(shard, first..end.min(first + SAMPLE_RECORDS))?.into_iter().next());
        }
        Ok(firsts.into_iter().min_by_key(|key| key.timestamp_ms))
    }

    fn key_ends(&self, shards: &[ShardId]) -> Result<Vec<Ends>, Fault> {
        let ends = |shard: &ShardId| {
            let (first, end) = self.cluster()?.bounds(&shard.topic, shard.partition)?;
            Ok(Ends {
                oldest: self.keys_in(shard, first..end.min(first + SAMPLE_RECORDS))?,
                latest: self.keys_in(shard, first.max(end - SAMPLE_RECORDS)..end)?,
                is_trimmed: first > 0,
                is_short: end <= first + SAMPLE_RECORDS,
            })
        };
        shards.iter().map(ends).collect()
    }

    fn keys_in(&self, shard: &ShardId, offsets: Range<i64>) -> Result<Vec<Key>, Fault> {
        let (config, mut keys) = (self.current_config(), Vec::new());
        self.cluster()?.sample_records(shard, offsets, |record| {
            let found = self.key_of_event(&record)?.zip(key_encoding_of(&record, &config.decode));
            keys.extend(found.map(|(key, encoding)| Key {
                bytes: key.to_vec(),
                encoding: encoding.into_owned(),
                timestamp_ms: record.timestamp_ms.unwrap_or(0),
            }));
            Ok(())
        })?;
        Ok(keys)
    }
}
