//! Claiming ahead, and giving back the claims that are not used. `schedule/ahead.rs` says how far.
//!
//! An operation that is claimed ahead still waits for its turn and its permit in the usual queues. It is only spared
//! the write between its permit and its call.

use super::call::{Call, Returned};
use crate::{
    engine::{
        coordinator::Engine,
        schedule::{
            ahead::{ClaimAhead, is_on_its_way, stands_alone},
            lanes::lane_of,
        },
        store::Store,
    },
    model::{Entry, Fault, Slot, Verdict},
};

impl<S: Store> Engine<S> {
    pub fn has_claims_ahead(&self) -> bool {
        !self.scheduler.ahead.is_empty()
    }

    /// While calls leave without the next write, the time until which it gathers their receipts.
    pub fn lingers_until_ms(&self) -> Option<u64> {
        let until_ms = self.scheduler.ahead.lingers_until_ms()?;
        (self.now.monotonic_ms < until_ms && !self.draining && !self.batch.is_awaited()).then_some(until_ms)
    }

    /// Call it just before a write begins. `is_calm` says whether a target takes every call at once.
    pub(in crate::engine) fn claim_ahead(&mut self, is_calm: impl Fn(usize) -> bool) -> Result<(), Fault> {
        let goes_on = |engine: &Self, target: usize| !engine.is_halted() && is_calm(target);
        let is_stuck = |claim: &ClaimAhead| {
            claim.is_old(self.now.monotonic_ms)
                || self.is_halted()
                || !self.scheduler.may_leave_soon(&self.view().at(claim.call.slot))
        };
        let claims = self.scheduler.ahead.all().map(|claim| (claim, is_stuck(claim)));
        let unused = claims.filter(|(claim, is_stuck)| *is_stuck || !is_calm(claim.call.target));
        for (number, is_stuck) in
            Vec::from_iter(unused.map(|(claim, is_stuck)| (claim.call.slot.event, is_stuck)))
        {
            self.give_back(number);
            // The others keep their places. Queued again, they would pass for newcomers, and hide the healthy keys.
            if is_stuck {
                self.review(number);
            }
        }
        for (lane, target, depth) in self.scheduler.ahead.look(self.now.monotonic_ms) {
            // Behind a long queue, the lane's next permit is several writes away.
            if goes_on(self, target) && self.scheduler.ahead.is_soon(target, self.wanted(target)) {
                for number in self.scheduler.lanes().members(lane).take(depth).collect::<Vec<_>>() {
                    if !self.claim_early(number, target)? {
                        break;
                    }
                }
            }
        }
        for target in 0..self.config.targets.len() {
            if goes_on(self, target) {
                let first = self.queue(target).oldest_fresh().take(self.scheduler.ahead.wanted(target));
                for slot in first.collect::<Vec<_>>() {
                    self.claim_early(slot.event, target)?;
                }
            }
        }
        Ok(())
    }

    /// Says whether the event's call is now claimed.
    fn claim_early(&mut self, number: u64, target: usize) -> Result<bool, Fault> {
        if self.scheduler.ahead.has(number) {
            return Ok(true);
        }
        let slot = Slot { event: number, operation: 0 };
        let Some(open) = self.view().find(slot) else { return Ok(false) };
        let has_room = self.scheduler.ahead.count() < self.max_claims_ahead;
        if !has_room || !self.scheduler.may_claim_ahead(&open, target) {
            return Ok(is_on_its_way(&open));
        }
        // A request that cannot be sent is held when its turn comes.
        let Ok(call) = self.try_to_claim(slot)? else { return Ok(false) };
        let call = Call { is_claimed_ahead: true, ..call };
        self.scheduler.ahead.add(call, self.batch.next_write(), self.now.monotonic_ms);
        Ok(true)
    }

    /// Takes back the event's claim, if it was made ahead and its call has no permit yet.
    pub(in crate::engine) fn give_back(&mut self, number: u64) {
        if let Some(claim) = self.scheduler.ahead.take(number) {
            self.unclaim(Returned::unsent(claim.call));
        }
    }

    /// Leaves the operation as if it had never been claimed. Its key's window must not begin before its first call,
    /// and a mended template must still reach it.
    pub(super) fn unclaim(&mut self, unsent: Returned) {
        self.emit(Entry::Unclaim(unsent.call.slot));
        self.batch.keep_reply(unsent);
    }

    /// Counts a reply towards how far to claim ahead. Call it before the reply is recorded.
    pub(super) fn note_pace(&mut self, Returned { call, reply, took_ms, .. }: &Returned) {
        let is_done = reply.as_ref().is_some_and(|reply| reply.verdict == Verdict::Done);
        if self.max_claims_ahead == 0 || !is_done || !call.route.claims_ahead || call.is_lookup() {
            return;
        }
        let open = self.view().at(call.slot);
        if stands_alone(&open) {
            let lane = lane_of(&self.catalog, open.event, 0)
                .filter(|lane| self.scheduler.lanes().is_followed(*lane));
            self.scheduler.ahead.note_done(call.target, lane, u64::from(*took_ms));
        }
    }
}
