//! Claims that are made before their calls may leave, so that those calls wait for no journal write.
//!
//! A crash puts each of them in doubt, so they are made only where a resend is safe, and only as many as the calls of
//! the last write's time would have used up. `calls/ahead.rs` journals them.

use std::collections::BTreeMap;

use super::lanes::Lane;
use crate::{
    engine::{calls::call::Call, view::OperationView},
    model::OperationState,
};

/// For one shard.
pub const MAX_CLAIMS_AHEAD: usize = 512;
const MAX_PER_LANE: usize = 64;
/// A claim that is made as one write begins may be needed until the next has ended.
const WRITES_COVERED: usize = 2;
/// A call that takes this many times as long as a write gains too little from not waiting for it.
const SLOW_CALL_WRITES: u64 = 32;
const SLOW_CALL_MS: u64 = 250;
/// Permits that make more calls than this in a write's millisecond are not what limits the shard. To claim their
/// queue ahead would only break up its batches.
const CALLS_PER_WRITE_MS: usize = 32;
/// Well within the time in which a claim lets its call leave.
const KEEP_MS: u64 = 1_000;
const LOOK_EVERY_MS: u64 = 250;
/// A write that no call waits for begins no sooner than this after the last, since each costs the broker as much
/// as several calls.
const LINGER_MS: u64 = 4;

pub struct ClaimAhead {
    pub call: Call,
    /// The number of the write that has its claim.
    pub write: u64,
    claimed_ms: u64,
}

impl ClaimAhead {
    pub fn is_old(&self, now_ms: u64) -> bool {
        now_ms >= self.claimed_ms + KEEP_MS
    }
}

pub struct ClaimsAhead {
    /// By event. Each has only one operation.
    claims: BTreeMap<u64, ClaimAhead>,
    /// By target, the quick *done* replies since the last look.
    done: Vec<usize>,
    /// By target, as of the last look.
    paces: Vec<Pace>,
    /// For each of those replies that others waited behind, its lane and its target.
    lanes: Vec<(Lane, usize)>,
    looked_ms: u64,
    /// The others include time in which the shard's thread was busy.
    fastest_write_ms: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Pace {
    /// Those that a target is likely to take before a claim made after the next write is durable.
    calls: usize,
    wants_queue: bool,
}

impl ClaimsAhead {
    pub fn new(targets: usize) -> Self {
        let (done, paces) = (vec![0; targets], vec![Pace::default(); targets]);
        Self { claims: BTreeMap::new(), done, paces, lanes: Vec::new(), looked_ms: 0, fastest_write_ms: None }
    }

    pub fn count(&self) -> usize {
        self.claims.len()
    }

    pub fn is_empty(&self) -> bool {
        self.claims.is_empty()
    }

    pub fn has(&self, event: u64) -> bool {
        self.claims.contains_key(&event)
    }

    pub fn all(&self) -> impl Iterator<Item = &ClaimAhead> {
        self.claims.values()
    }

    pub fn add(&mut self, call: Call, write: u64, now_ms: u64) {
        self.claims.insert(call.slot.event, ClaimAhead { call, write, claimed_ms: now_ms });
    }

    pub fn take(&mut self, event: u64) -> Option<ClaimAhead> {
        self.claims.remove(&event)
    }

    pub fn into_calls(self) -> impl Iterator<Item = Call> {
        self.claims.into_values().map(|claim| claim.call)
    }

    /// Whether the target will soon have had this many calls.
    pub fn is_soon(&self, target: usize, calls: usize) -> bool {
        calls <= self.paces[target].calls
    }

    /// How many of the operations that wait for the target's permits should be claimed.
    pub fn wanted(&self, target: usize) -> usize {
        let Pace { calls, wants_queue } = self.paces[target];
        if wants_queue { calls } else { 0 }
    }

    pub fn note_write(&mut self, took_ms: u64) {
        self.fastest_write_ms = Some(self.fastest_write_ms.map_or(took_ms, |fastest| fastest.min(took_ms)));
    }

    fn write_ms(&self) -> u64 {
        self.fastest_write_ms.unwrap_or(0).max(1)
    }

    /// `lane` is given if other events wait in it.
    pub fn note_done(&mut self, target: usize, lane: Option<Lane>, took_ms: u64) {
        if took_ms <= SLOW_CALL_MS.min(SLOW_CALL_WRITES * self.write_ms()) {
            self.done[target] += 1;
            self.lanes.extend(lane.map(|lane| (lane, target)));
        }
    }

    /// Begins a new count. Returns the lanes that have moved, each with its target and how many of its events should
    /// be claimed, the one in flight included.
    pub fn look(&mut self, now_ms: u64) -> Vec<(Lane, usize, usize)> {
        self.looked_ms = now_ms;
        let enough = CALLS_PER_WRITE_MS * self.write_ms() as usize;
        for (pace, done) in self.paces.iter_mut().zip(&mut self.done) {
            let calls = WRITES_COVERED * std::mem::take(done);
            *pace = Pace { calls, wants_queue: calls < WRITES_COVERED * enough };
        }
        self.lanes.sort_unstable();
        let depth = |calls: &[(Lane, usize)]| {
            (calls[0].0, calls[0].1, 1 + MAX_PER_LANE.min(WRITES_COVERED * calls.len()))
        };
        let lanes = self.lanes.chunk_by(PartialEq::eq).map(depth).collect();
        self.lanes.clear();
        lanes
    }

    /// Until when a write that nothing waits for is put off.
    pub fn lingers_until_ms(&self) -> Option<u64> {
        (!self.is_empty()).then_some(self.looked_ms + LINGER_MS)
    }

    pub fn next_look_ms(&self) -> Option<u64> {
        (!self.is_empty()).then_some(self.looked_ms + LOOK_EVERY_MS)
    }
}

/// Whether the operation is all that its event has to do, so that its *done* lets the key's next event go.
pub fn stands_alone(open: &OperationView) -> bool {
    open.event.operations.len() == 1 && open.route.is_some_and(|route| route.claims_ahead)
}

/// Whether it is claimed for the first time, and nothing has gone wrong.
pub fn is_on_its_way(open: &OperationView) -> bool {
    stands_alone(open) && open.operation.state == OperationState::InFlight && !open.operation.is_troubled()
}
