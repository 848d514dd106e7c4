//! The parked bytes of all an instance's shards, which `limits.parked_total` bounds.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One shard's part of the instance's count, for as long as it is served.
pub struct ParkedShare<'a> {
    total: &'a AtomicU64,
    own: u64,
}

impl<'a> ParkedShare<'a> {
    pub fn new(total: &'a AtomicU64) -> Self {
        Self { total, own: 0 }
    }

    /// Sets this shard's part, and returns that of the others.
    pub fn update(&mut self, own: u64) -> u64 {
        if own != self.own {
            self.total.fetch_add(own.wrapping_sub(std::mem::replace(&mut self.own, own)), Relaxed);
        }
        self.total.load(Relaxed) - own
    }
}

impl Drop for ParkedShare<'_> {
    fn drop(&mut self) {
        self.update(0);
    }
}
