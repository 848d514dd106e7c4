//! Deletes bodies `retention.bodies` after their event has finished.

use super::{open::Engine, storage::blocking};
use crate::{
    config::Config,
    engine::{Now, Store},
    model::Fault,
};

/// It shares the shard's time with live traffic, so it takes one pack of bodies at a time.
const BETWEEN_PACKS_MS: u64 = 200;

pub struct BodyGc {
    keep_ms: i64,
    interval_ms: u64,
    next_ms: u64,
    next_pack: u32,
}

impl BodyGc {
    pub fn new(config: &Config) -> Self {
        let keep_ms = config.retention.bodies.as_millis().try_into().unwrap_or(i64::MAX);
        Self { keep_ms, interval_ms: (keep_ms as u64 / 4).clamp(1_000, 60_000), next_ms: 0, next_pack: 0 }
    }

    /// Call it between writes, so that no body is being stored meanwhile.
    pub async fn sweep(&mut self, engine: &Engine, now: Now) -> Result<(), Fault> {
        if now.monotonic_ms < self.next_ms {
            return Ok(());
        }
        let (journal, cutoff_ms) = (engine.store.journal.clone(), now.wall_ms.saturating_sub(self.keep_ms));
        journal.reclaim_bodies();
        let pack = journal.bodies().lock().next_aged_pack(self.next_pack, cutoff_ms);
        self.next_pack = pack.map_or(0, |pack| pack + 1);
        self.next_ms = now.monotonic_ms + if pack.is_some() { BETWEEN_PACKS_MS } else { self.interval_ms };
        let Some(pack) = pack else { return Ok(()) };
        let seen = journal.bodies().lock().bodies_in(pack)?;
        let mut due = Vec::new();
        for body in seen.into_iter().filter(|body| body.stored_ms <= cutoff_ms) {
            // A body with no receipt has outlived it, or was stored for an entry that never landed.
            if !engine.state().has_fingerprint(body.id.event)
                && engine.store.receipts(body.id.event)?.iter().all(|receipt| receipt.at_ms <= cutoff_ms)
            {
                due.push(body);
            }
        }
        if due.is_empty() { Ok(()) } else { blocking(move || journal.delete_bodies(&due)).await }
    }
}
