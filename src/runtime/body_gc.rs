//! Deletes bodies `retention.bodies` after their event has finished.

use super::{open::Engine, storage::blocking};
use crate::{
    config::Config,
    engine::{Now, Store},
    model::{Digest, Fault},
    storage::journal::StoredBody,
};

/// It shares the shard's time with live traffic.
const BODIES_PER_SWEEP: usize = 4_096;

pub struct BodyGc {
    keep_ms: i64,
    interval_ms: u64,
    next_ms: u64,
    /// Where the last sweep stopped.
    after: Option<Digest>,
}

impl BodyGc {
    pub fn new(config: &Config) -> Self {
        let keep_ms = config.retention.bodies.as_millis().try_into().unwrap_or(i64::MAX);
        Self { keep_ms, interval_ms: (keep_ms as u64 / 4).clamp(1_000, 60_000), next_ms: 0, after: None }
    }

    /// Call it between writes, so that no body is being stored meanwhile.
    pub async fn sweep(&mut self, engine: &Engine, now: Now) -> Result<(), Fault> {
        if now.monotonic_ms < self.next_ms {
            return Ok(());
        }
        let (journal, cutoff_ms) = (engine.store.journal.clone(), now.wall_ms.saturating_sub(self.keep_ms));
        journal.reclaim_bodies();
        let seen: Vec<StoredBody> =
            journal.bodies().lock().list(self.after).take(BODIES_PER_SWEEP).copied().collect();
        self.after = seen.last().filter(|_| seen.len() == BODIES_PER_SWEEP).map(|last| last.id.digest);
        self.next_ms = now.monotonic_ms + if self.after.is_some() { 200 } else { self.interval_ms };
        let mut due = Vec::new();
        for body in seen.into_iter().filter(|body| body.stored_ms <= cutoff_ms) {
            // A body with no receipt has outlived it, or was stored for an entry that never landed.
            if engine.state().with_fingerprint(body.id.event).next().is_none()
                && engine.store.receipts(body.id.event)?.iter().all(|receipt| receipt.at_ms <= cutoff_ms)
            {
                due.push(body);
            }
        }
        if due.is_empty() { Ok(()) } else { blocking(move || journal.delete_bodies(&due)).await }
    }
}
