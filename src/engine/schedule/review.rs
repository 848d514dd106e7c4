//! Following up a change to an event: whose turn has come, what is queued, and what is parked.

use super::parking::{self, Jam, Supply};
use crate::{
    engine::{
        coordinator::{Engine, Parts},
        log::transitions::Cause,
        store::Store,
    },
    model::{Entry, Next, Problem, Slot},
};

impl<S: Store> Engine<S> {
    /// Frees the lanes that the event is done with, and queues or parks what it still has to do. Then does
    /// the same for each event that was waiting for it.
    pub(in crate::engine) fn review(&mut self, number: u64) {
        let mut pending = Vec::new();
        let mut next = Some(number);
        while let Some(number) = next {
            self.state.tidy();
            if let Some(event) = self.state.event(number) {
                self.scheduler.leave_finished_lanes(&self.catalog, event, &mut pending);
                self.scheduler.note_waits(&self.catalog, event);
                if event.is_finished() {
                    self.buffer.remove(number);
                    self.scheduler.finished += 1;
                } else {
                    for slot in self.state.slots(number) {
                        self.offer(slot);
                    }
                    for number in parking::after_change(
                        self.view(),
                        self.scheduler.lanes(),
                        self.event(number),
                        self.parking_cap,
                    ) {
                        self.payloads().park(number);
                    }
                }
            }
            // `pending` is a stack, and the earliest of these must get the identity first.
            let released = self.scheduler.end_identity_waits(&self.state, number);
            pending.extend(released.into_iter().rev().map(|slot| slot.event));
            next = pending.pop().inspect(|number| self.scheduler.bids.hasten(*number));
        }
    }

    /// Puts the operation where its need will be met, or holds it for a person.
    pub(in crate::engine) fn offer(&mut self, slot: Slot) {
        let Parts { view, scheduler, .. } = self.parts();
        let slot = scheduler.leader_of(view, slot);
        if let Some(problem) = view.find(slot).and_then(|open| scheduler.offer(&open)) {
            self.move_on(slot, Next::held(problem));
            // Now that it is held, it may need a recheck.
            self.offer(slot);
        }
    }

    pub(in crate::engine) fn move_on(&mut self, slot: Slot, next: Next) {
        self.give_back(slot.event);
        if next.state.is_final() {
            self.break_up(slot);
        }
        // Only the first member of a batch has a state of its own.
        let slot = self.scheduler.leader_of(self.view(), slot);
        self.emit(Entry::Move { slot, next, note: None });
        self.follow_change(slot, Cause::Other);
    }

    pub(in crate::engine) fn hold_and_review(&mut self, slot: Slot, problem: Problem) {
        self.move_on(slot, Next::held(problem));
        self.review(slot.event);
    }

    /// Follows an entry that has changed the operation's state: restarts its waits, and reports the change.
    pub(in crate::engine) fn follow_change(&mut self, slot: Slot, cause: Cause) {
        let Parts { view, scheduler, batch, .. } = self.parts();
        let open = view.at(slot);
        scheduler.restart(&open);
        // A run has no place in its key's order while it is at a wait.
        if view.catalog.has_waits {
            scheduler.join_lanes(view.catalog, open.event);
        }
        batch.report(&open, cause);
    }

    pub fn is_at_parking_cap(&self) -> bool {
        self.state.parked_bytes() >= self.parking_cap
    }

    /// For when a record waits that the shard could use. If the window is full, parks what keeps it so. Says
    /// whether there is room now.
    pub fn make_room(&mut self, supply: impl Fn(usize) -> Supply) -> bool {
        if self.buffer.has_room(self.window) || self.is_at_parking_cap() || self.draining {
            return false;
        }
        let (window, now_ms) = (self.window, self.now.monotonic_ms);
        let Some(crowded_ms) = self.scheduler.crowding.note(self.scheduler.finished, window.events, now_ms)
        else {
            return false;
        };
        let supplies: Vec<Supply> = (0..self.config.targets.len()).map(supply).collect();
        let (view, scheduler, cap) = (self.view(), &self.scheduler, self.parking_cap);
        let numbers = Jam { view, scheduler, window, cap, supplies: &supplies, crowded_ms }.to_park();
        self.scheduler.crowding.looked(numbers.len(), self.buffer.count(), now_ms);
        for number in numbers {
            self.payloads().park(number);
        }
        self.buffer.has_room(window)
    }

    /// No record waits, or the shard has all the work that it can use.
    pub fn end_crowding(&mut self) {
        self.scheduler.crowding.end();
    }
}
