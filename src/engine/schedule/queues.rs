//! The order in which one tenant's operations get a target's permits. A target with no `fair_by` has one tenant.
//!
//! The queues hold only slots, and nothing is taken out when an operation changes. So an entry may be
//! stale, and the scheduler looks at each again when it takes it.

use std::collections::VecDeque;

use crate::model::Slot;

/// Why an operation is queued, which decides how soon it is served.
#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// Its precondition has passed, and that answer goes stale, so it goes ahead of other work.
    Checked,
    /// A later step or a compensation. Otherwise a backlog would take every first step before any second.
    UnderWay,
    Fresh,
    /// A call or a question of it has failed. These take turns with the fresh ones.
    Failed,
    /// A lookup of a held operation. These can be many, and must not keep work back.
    Recheck,
    /// The same, but a person waits for the answer.
    Reconcile,
}

/// Which operation is wanted.
#[derive(Clone, Copy, PartialEq)]
pub enum Pick {
    Next,
    /// Bad keys often come together, so the newest that has not failed is the least like them.
    Newest,
    /// Any that has not failed.
    Random,
}

/// Those of [`ReadyQueue::queues`] whose operations have not failed.
const UNFAILED: usize = 3;

#[derive(Default)]
pub struct ReadyQueue {
    /// By priority, with those to reconcile at the front of the rechecks.
    queues: [VecDeque<Slot>; 5],
    /// The queue whose last operation has not failed, and has come since the newest was last taken.
    newcomer: Option<Priority>,
    is_turn_of_failed: bool,
}

pub enum Queued {
    Work(Slot),
    Recheck(Slot),
}

impl ReadyQueue {
    pub fn count(&self) -> usize {
        self.queues.iter().map(VecDeque::len).sum()
    }

    pub fn has_newcomer(&self) -> bool {
        self.newcomer.is_some_and(|priority| !self.queues[priority as usize].is_empty())
    }

    /// Makes the newest operation that has not failed a newcomer. Says whether there is one.
    pub fn renew_newcomer(&mut self) -> bool {
        if !self.has_newcomer() {
            self.newcomer = Some(Priority::Fresh);
        }
        self.has_newcomer()
    }

    /// Up to `most` of each priority, newest first.
    pub fn newest(&self, most: usize) -> impl Iterator<Item = Slot> {
        self.queues.iter().flat_map(move |queue| queue.iter().rev().take(most).copied())
    }

    pub fn oldest_fresh(&self) -> impl Iterator<Item = Slot> {
        self.queues[Priority::Fresh as usize].iter().copied()
    }

    pub fn push(&mut self, slot: Slot, priority: Priority) {
        match priority {
            Priority::Reconcile => self.queue(Priority::Recheck).push_front(slot),
            _ => self.queue(priority).push_back(slot),
        }
        if (priority as usize) < UNFAILED {
            self.newcomer = Some(priority);
        }
    }

    /// Who gets the next permit. Rechecks get one in sixteen, so that a backlog does not stop them altogether.
    pub fn pop(&mut self, pick: Pick, random: &mut fastrand::Rng) -> Option<Queued> {
        let picked = match pick {
            Pick::Next => None,
            Pick::Newest => (self.newcomer.take().and_then(|priority| self.queue(priority).pop_back()))
                .or_else(|| self.queues[..UNFAILED].iter_mut().find_map(VecDeque::pop_back)),
            Pick::Random => {
                let queue = self.queues[..UNFAILED].iter_mut().find(|queue| !queue.is_empty());
                queue.and_then(|queue| queue.swap_remove_front(random.usize(..queue.len())))
            }
        };
        if let Some(slot) = picked {
            return Some(Queued::Work(slot));
        }
        let (rechecks, count) = (self.queues[Priority::Recheck as usize].len(), self.count());
        if rechecks > 0 && (count == rechecks || random.u8(..16) == 0) {
            return self.queue(Priority::Recheck).pop_front().map(Queued::Recheck);
        }
        self.is_turn_of_failed = !self.is_turn_of_failed;
        let [first, second] = match self.is_turn_of_failed {
            true => [Priority::Failed, Priority::Fresh],
            false => [Priority::Fresh, Priority::Failed],
        };
        let order = [Priority::Checked, Priority::UnderWay, first, second];
        order.into_iter().find_map(|priority| self.queue(priority).pop_front()).map(Queued::Work)
    }

    fn queue(&mut self, priority: Priority) -> &mut VecDeque<Slot> {
        &mut self.queues[priority as usize]
    }
}
