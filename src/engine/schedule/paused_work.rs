//! The operations that one workflow's breaker keeps back on this shard, and which of them is its next trial.

use std::collections::{BTreeSet, VecDeque};

use crate::model::Slot;

#[derive(Default)]
pub struct PausedWork {
    /// The last step that is kept back. Runs that are past it go on.
    through: Option<usize>,
    may_send_trial: bool,
    /// Later steps, newest last. A trial should go on with a run that is under way, and not begin another.
    under_way: VecDeque<Slot>,
    first_steps: BTreeSet<Slot>,
    /// An operation has come since the last trial.
    has_newcomer: bool,
}

impl PausedWork {
    pub fn covers(&self, step: usize) -> bool {
        self.through >= Some(step)
    }

    pub fn is_empty(&self) -> bool {
        self.under_way.is_empty() && self.first_steps.is_empty()
    }

    pub fn has_newcomer(&self) -> bool {
        self.has_newcomer
    }

    /// Returns the operations to look at again, if the pause now covers fewer steps.
    pub fn pause_through(&mut self, through: Option<usize>) -> Vec<Slot> {
        if std::mem::replace(&mut self.through, through) <= through {
            return Vec::new();
        }
        let Self { under_way, first_steps, .. } =
            std::mem::replace(self, Self { through, ..Self::default() });
        under_way.into_iter().chain(first_steps).collect()
    }

    /// Keeps the operation back if the pause covers its step and it is not the trial. Says whether it did.
    pub fn keep_back(&mut self, slot: Slot, step: usize) -> bool {
        if !self.covers(step) || std::mem::take(&mut self.may_send_trial) {
            return false;
        }
        if step > 0 {
            self.under_way.push_back(slot);
        } else {
            self.first_steps.insert(slot);
        }
        self.has_newcomer = true;
        true
    }

    pub fn allow_trial(&mut self) {
        self.may_send_trial = true;
    }

    /// The newest if there is a newcomer, and otherwise the oldest.
    pub fn pop(&mut self) -> Option<Slot> {
        match std::mem::take(&mut self.has_newcomer) {
            true => self.under_way.pop_back().or_else(|| self.first_steps.pop_last()),
            false => self.under_way.pop_front().or_else(|| self.first_steps.pop_first()),
        }
    }
}
