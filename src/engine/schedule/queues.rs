//! The order in which operations get a target's permits, and a paused workflow's trials.
//!
//! The queues hold only slots, and nothing is taken out when an operation changes. So an entry may be
//! stale, and the scheduler looks at each again when it takes it.

use std::collections::VecDeque;

use crate::model::Slot;

/// Why an operation is queued, which decides how soon it is served.
#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// Its precondition has passed, and that answer goes stale, so it goes ahead of other ordinary work.
    Checked,
    /// A later step or a compensation. Otherwise a backlog would take every first step before any second.
    UnderWay,
    Ordinary,
    /// A lookup of a held operation. These can be many, and must not keep work back.
    Recheck,
    /// The same, but a person waits for the answer.
    Reconcile,
}

/// What waits for one target's permits.
#[derive(Default)]
pub struct ReadyQueue {
    under_way: VecDeque<Slot>,
    ordinary: VecDeque<Slot>,
    rechecks: VecDeque<Slot>,
}

pub enum Queued {
    Work(Slot),
    Recheck(Slot),
}

impl ReadyQueue {
    pub fn count(&self) -> usize {
        self.under_way.len() + self.ordinary.len() + self.rechecks.len()
    }

    pub fn push(&mut self, slot: Slot, priority: Priority) {
        match priority {
            Priority::Checked => self.ordinary.push_front(slot),
            Priority::UnderWay => self.under_way.push_back(slot),
            Priority::Ordinary => self.ordinary.push_back(slot),
            Priority::Recheck => self.rechecks.push_back(slot),
            Priority::Reconcile => self.rechecks.push_front(slot),
        }
    }

    /// Who gets the next permit. Rechecks get one in sixteen, so that a backlog does not stop them altogether.
    pub fn pop(&mut self, random: &mut fastrand::Rng) -> Option<Queued> {
        if !self.rechecks.is_empty() && (self.count() == self.rechecks.len() || random.u8(..16) == 0) {
            return self.rechecks.pop_front().map(Queued::Recheck);
        }
        self.under_way.pop_front().or_else(|| self.ordinary.pop_front()).map(Queued::Work)
    }
}

/// The operations that one workflow's breaker keeps back on this shard.
#[derive(Default)]
pub struct PausedWork {
    /// The last step that is kept back. Runs that are past it go on.
    through: Option<usize>,
    may_send_trial: bool,
    waiting: VecDeque<Slot>,
}

impl PausedWork {
    pub fn covers(&self, step: usize) -> bool {
        self.through >= Some(step)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Returns the operations to look at again, if the pause now covers fewer steps.
    pub fn pause_through(&mut self, through: Option<usize>) -> VecDeque<Slot> {
        if std::mem::replace(&mut self.through, through) <= through {
            return VecDeque::new();
        }
        self.may_send_trial = false;
        std::mem::take(&mut self.waiting)
    }

    /// Keeps the operation back if the pause covers its step and it is not the trial. Says whether it did.
    pub fn keep_back(&mut self, slot: Slot, step: usize) -> bool {
        if !self.covers(step) || std::mem::take(&mut self.may_send_trial) {
            return false;
        }
        // The next trial should go on with a run that is under way, and not begin another.
        if step > 0 {
            self.waiting.push_front(slot);
        } else {
            self.waiting.push_back(slot);
        }
        true
    }

    pub fn allow_trial(&mut self) {
        self.may_send_trial = true;
    }

    pub fn pop(&mut self) -> Option<Slot> {
        self.waiting.pop_front()
    }
}
