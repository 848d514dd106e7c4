//! What the shards of one instance share, which is all that a shard's task may touch.

use std::sync::{Arc, atomic::AtomicU64};

use parking_lot::RwLock;
use tokio::sync::Semaphore;

use super::{
    following::state::Following, kafka_link::KafkaLink, loaded_config::LoadedConfig, open::Engine,
    shard_set::ShardSet, storage::Storage, unrecorded::Unrecorded,
};
use crate::{
    config::{Config, JournalKind},
    engine::Window,
    model::{PauseScope, ShardId, ShardMeta},
    telemetry::Metrics,
};

/// How far all shards together read ahead of their calls.
const READ_AHEAD: Window = Window { events: 8_192, bytes: 64 << 20 };

/// Each takes a thread while it opens.
pub const SHARDS_OPENING_AT_ONCE: usize = 32;

pub struct ShardContext {
    pub storage: Arc<Storage>,
    pub metrics: Arc<Metrics>,
    pub kafka: Arc<KafkaLink>,
    pub shards: ShardSet,
    pub unrecorded: Unrecorded,
    pub following: Following,
    /// See [`ParkedShare`](super::parking_budget::ParkedShare).
    pub parked_bytes: AtomicU64,
    pub openings: Arc<Semaphore>,
    /// A reload replaces it.
    pub loaded_config: RwLock<Arc<LoadedConfig>>,
}

impl ShardContext {
    /// One shard's part of [`READ_AHEAD`], and always enough to keep a target busy.
    pub fn window(&self, config: &Config) -> Window {
        let shards = self.shards.count().max(4);
        let permits = config.targets.iter().map(|target| target.concurrency).max().unwrap_or(0);
        Window {
            events: (READ_AHEAD.events.max(permits * 8) / shards).max(64),
            bytes: (READ_AHEAD.bytes / shards).max(256 << 10),
        }
    }

    /// Whether the shard has a Kafka journal that another instance may write to.
    pub fn follows_in_kafka(&self, shard: &ShardId) -> bool {
        self.storage.config.journal == JournalKind::Kafka
            && self.shards.get(shard).is_none()
            && self.following.ends.lock().contains_key(shard)
    }

    /// A new shard must not call the targets and workflows that operators have paused on the others.
    pub fn pass_on_pauses(&self, engine: &mut Engine) {
        let has_past = |meta: &ShardMeta| meta.next_number > 0 || !meta.acts.is_empty();
        if has_past(&engine.state().meta) {
            return;
        }
        let saved = self
            .shards
            .all()
            .into_iter()
            .filter_map(|shard| self.storage.ledger.view(&shard.id).saved().ok()?);
        let elder = saved.map(|saved| saved.meta).find(has_past);
        for pause in elder.and_then(|meta| meta.binding.pauses).unwrap_or_default() {
            if pause.scope != PauseScope::Shard {
                engine.pause(pause);
            }
        }
    }
}
