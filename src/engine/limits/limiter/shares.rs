//! Which shards hold a target's permits, and which wait for them.

use std::collections::{BTreeMap, VecDeque};

/// Among many shards an equal share is a permit or two, and each would cost a journal write. So they take turns
/// with a quarter of the permits, but no more than this.
pub const LARGEST_TURN: usize = 64;

#[derive(Default)]
pub struct Shares {
    out: usize,
    /// Only shards that hold or want permits.
    by_shard: BTreeMap<u64, Share>,
    /// Shards that got fewer than they wanted, longest wait first.
    queue: VecDeque<u64>,
}

#[derive(Clone, Copy, Default)]
struct Share {
    held: usize,
    wanted: usize,
    has_newcomer: bool,
}

impl Shares {
    /// The permits that all shards hold.
    pub fn out(&self) -> usize {
        self.out
    }

    pub fn held_by(&self, shard: u64) -> usize {
        self.by_shard.get(&shard).map_or(0, |share| share.held)
    }

    /// Begins a shard's exchange, which [`Self::grant`] ends.
    pub fn take_back(&mut self, shard: u64, permits: usize, has_newcomer: bool) {
        let share = self.by_shard.entry(shard).or_default();
        (share.held, share.has_newcomer) = (share.held - permits, has_newcomer);
        self.out -= permits;
    }

    /// How many of the `free` permits are left for the shard, after what those ahead of it are owed.
    pub fn left_for(&self, shard: u64, mut free: usize, limit: usize) -> usize {
        for waiter in self.queue.iter().take_while(|waiter| **waiter != shard) {
            if free == 0 {
                break;
            }
            free = free.saturating_sub(self.owed(*waiter, limit));
        }
        free
    }

    pub fn grant(&mut self, shard: u64, granted: usize, wanted: usize) {
        self.out += granted;
        let share = self.by_shard.entry(shard).or_default();
        let (was_queued, unmet) = (share.wanted > 0, wanted - granted);
        (share.held, share.wanted) = (share.held + granted, unmet);
        if share.held + unmet == 0 {
            self.by_shard.remove(&shard);
        }
        let keeps_place = was_queued && unmet > 0 && granted == 0;
        if was_queued && !keeps_place {
            self.queue.retain(|waiter| *waiter != shard);
        }
        if unmet > 0 && !keeps_place {
            self.queue.push_back(shard);
        }
    }

    pub fn first_in_line(&self, limit: usize) -> Option<u64> {
        self.queue.iter().find(|waiter| self.owed(**waiter, limit) > 0).or(self.queue.front()).copied()
    }

    /// The first waiting shard that has a newcomer.
    pub fn first_with_newcomer(&self) -> Option<u64> {
        self.queue.iter().copied().find(|waiter| self.by_shard[waiter].has_newcomer)
    }

    /// What a waiting shard lacks of an equal share, or of a turn if it holds nothing.
    fn owed(&self, shard: u64, limit: usize) -> usize {
        let Share { held, wanted, .. } = self.by_shard[&shard];
        let turn = if held == 0 { (limit / 4).min(LARGEST_TURN) } else { 0 };
        wanted.min(limit.div_ceil(self.by_shard.len()).max(turn).saturating_sub(held))
    }
}
