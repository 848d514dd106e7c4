//! All that waits for one target's permits on this shard: a ready queue for each tenant, served in turn.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;

use super::queues::{Pick, Priority, Queued, ReadyQueue};
use crate::{engine::sabotage::Sabotage, model::Slot};

/// After a failure, every second call is for the newest operation until this many have succeeded.
const SUCCESSES_TO_CALM: u32 = 32;

/// What a permit is to be spent on.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    /// `None` at a target with no `fair_by`.
    pub tenant: Option<u64>,
    /// The call tests a pause.
    pub is_trial: bool,
}

#[derive(Default)]
pub struct TargetQueue {
    tenants: HashMap<Option<u64>, Tenant>,
    /// The tenants that are not deferred, next first.
    turns: VecDeque<Option<u64>>,
    /// Tenants that the limiter has refused, by when to ask again.
    deferred: BTreeSet<(u64, u64)>,
    /// The operations of the tenants that are not deferred.
    ready: usize,
    /// The tenant that last got a newcomer.
    newest: Option<u64>,
    successes_to_calm: u32,
    is_turn_of_newest: bool,
}

#[derive(Default)]
struct Tenant {
    queue: ReadyQueue,
    deferred_until_ms: Option<u64>,
}

impl TargetQueue {
    /// How many permits could be used now, at most.
    pub fn ready(&self) -> usize {
        self.ready
    }

    pub fn is_empty(&self) -> bool {
        self.ready == 0 && self.deferred.is_empty()
    }

    /// Whether an operation waits that has not failed, and is newer than those that were tried.
    pub fn has_newcomer(&self) -> bool {
        let tenant = self.tenants.get(&self.newest);
        tenant.is_some_and(|tenant| tenant.deferred_until_ms.is_none() && tenant.queue.has_newcomer())
    }

    /// The operations that have not begun, next first. None at a target with `fair_by`.
    pub fn oldest_fresh(&self) -> impl Iterator<Item = Slot> {
        self.tenants.get(&None).into_iter().flat_map(|tenant| tenant.queue.oldest_fresh())
    }

    /// Whether calls have failed of late, so that it is worth reading on to find other keys.
    pub fn has_failures(&self) -> bool {
        self.successes_to_calm > 0
    }

    pub fn note_reply(&mut self, value: Option<u64>, is_success: bool) {
        // Healthy keys come together too, so the operations before a success deserve the same trial.
        if is_success
            && self.has_failures()
            && let Some(Tenant { queue, deferred_until_ms: None }) = self.tenants.get_mut(&value)
            && queue.renew_newcomer()
        {
            self.newest = value;
        }
        self.successes_to_calm =
            if is_success { self.successes_to_calm.saturating_sub(1) } else { SUCCESSES_TO_CALM };
    }

    pub(super) fn push(&mut self, value: Option<u64>, slot: Slot, priority: Priority) {
        let tenant = self.tenants.entry(value).or_insert_with(|| {
            self.turns.push_back(value);
            Tenant::default()
        });
        tenant.queue.push(slot, priority);
        if tenant.deferred_until_ms.is_none() {
            self.ready += 1;
            if tenant.queue.has_newcomer() {
                self.newest = value;
            }
        }
    }

    pub(super) fn pop(&mut self, turn: Turn, random: &mut fastrand::Rng) -> Option<Queued> {
        let has_failures = self.has_failures();
        let queue = &mut self.tenants.get_mut(&turn.tenant)?.queue;
        self.is_turn_of_newest = !self.is_turn_of_newest;
        let pick = match (turn.is_trial, self.is_turn_of_newest) {
            _ if Sabotage::TryOldestOnly.is_on() => Pick::Next,
            (true, _) if queue.has_newcomer() => Pick::Newest,
            (true, _) => Pick::Random,
            (false, true) if has_failures => Pick::Newest,
            (false, _) => Pick::Next,
        };
        queue.pop(pick, random).inspect(|_| self.ready -= 1)
    }

    /// The tenant whose turn it is, and whether it has a newcomer.
    pub(super) fn next_tenant(&mut self, is_trial: bool) -> Option<(u64, bool)> {
        if is_trial && self.has_newcomer() {
            return Some((self.newest?, true));
        }
        loop {
            let value = self.turns.pop_front()?;
            let queue = &self.tenants[&value].queue;
            if queue.count() > 0 {
                self.turns.push_back(value);
                return Some((value?, queue.has_newcomer()));
            }
            self.tenants.remove(&value);
        }
    }

    /// For the tenant that [`Self::next_tenant`] has just given.
    pub(super) fn defer(&mut self, value: u64, until_ms: u64) {
        let place = self.turns.iter().rposition(|other| *other == Some(value));
        self.turns.remove(place.expect("it has just had its turn"));
        let tenant = self.tenants.get_mut(&Some(value)).expect("it has just had its turn");
        tenant.deferred_until_ms = Some(until_ms);
        self.deferred.insert((until_ms, value));
        self.ready -= tenant.queue.count();
    }

    /// One of the tenant's calls has ended, so the limiter may have room for another.
    pub(super) fn hasten(&mut self, value: u64) {
        if let Some(Tenant { deferred_until_ms: Some(until_ms), .. }) = self.tenants.get_mut(&Some(value)) {
            self.deferred.remove(&(std::mem::take(until_ms), value));
            self.deferred.insert((0, value));
        }
    }

    pub(super) fn next_deferred_ms(&self) -> Option<u64> {
        self.deferred.first().map(|(until_ms, _)| *until_ms)
    }

    pub(super) fn end_deferrals(&mut self, now_ms: u64) {
        for (_, value) in self.deferred.extract_if(..=(now_ms, u64::MAX), |_| true) {
            let tenant = self.tenants.get_mut(&Some(value)).expect("a deferred tenant is kept");
            tenant.deferred_until_ms = None;
            self.ready += tenant.queue.count();
            self.turns.push_back(Some(value));
        }
    }

    /// The newest operations of each deferred tenant, up to `most` of a priority.
    pub(super) fn deferred_slots(&self, most: usize) -> impl Iterator<Item = Slot> {
        self.deferred.iter().flat_map(move |(_, value)| self.tenants[&Some(*value)].queue.newest(most))
    }
}
