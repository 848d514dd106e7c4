//! Which shards may have a receipt, for the whole ledger. It is in memory, and outlasts a database that is discarded.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use parking_lot::RwLock;

use super::{index::Index, sieve::Sieve};
use crate::model::{ShardId, Term};

pub struct Directory {
    /// The deployment's, which operation keys are made from.
    pub name: String,
    pub sieve: Sieve,
    indexes: RwLock<BTreeMap<ShardId, Arc<RwLock<Index>>>>,
}

impl Directory {
    pub fn open(dir: PathBuf, name: &str) -> Self {
        Self { name: name.to_owned(), sieve: Sieve::open(dir), indexes: RwLock::default() }
    }

    /// It takes the place of the shard's earlier index.
    pub fn register(&self, shard: &ShardId, index: Arc<RwLock<Index>>) {
        self.indexes.write().insert(shard.clone(), index);
    }

    /// If the shard has been opened.
    pub fn index_of(&self, shard: &ShardId) -> Option<Arc<RwLock<Index>>> {
        self.indexes.read().get(shard).cloned()
    }

    /// Among the shards that have been opened, of one topic or of all. It reads nothing from disk.
    pub fn shards_with(&self, fingerprint: u64, topic: Option<&str>) -> Vec<ShardId> {
        if !self.sieve.may_have(fingerprint) {
            return Vec::new();
        }
        let indexes = self.indexes.read();
        let from = indexes.range(ShardId::new(topic.unwrap_or_default(), 0)..);
        let asked = from.take_while(|(shard, _)| topic.is_none_or(|topic| *shard.topic == *topic));
        asked
            .filter(|(_, index)| index.read().may_have(Term::Event(fingerprint)))
            .map(|(shard, _)| shard.clone())
            .collect()
    }
}
