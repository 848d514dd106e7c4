//! Spending a target's permits on the operations that the scheduler chooses.

use super::scheduler::Task;
use crate::{
    engine::{
        coordinator::{Engine, Parts},
        store::Store,
    },
    model::Fault,
};

impl<S: Store> Engine<S> {
    /// How many permits of the target it could use, at most.
    pub fn wanted(&self, target: usize) -> usize {
        if self.draining { 0 } else { self.scheduler.wanted(target) }
    }

    /// Claims with up to `permits` of the target's permits, and returns how many it used. Each used
    /// permit comes back with its call.
    pub fn claim(&mut self, target: usize, permits: usize) -> Result<usize, Fault> {
        let mut used = 0;
        while used < permits && !self.draining {
            let Parts { view, scheduler, random, .. } = self.parts();
            let Some((slot, task)) = scheduler.next_task(view, target, random) else { break };
            let call = match task {
                Task::Send => self.claim_one(slot)?,
                Task::Ask(purpose) => self.ask(slot, purpose)?,
                Task::Review => None,
            };
            match call {
                Some(call) => {
                    self.batch.add_call(call);
                    used += 1;
                }
                None => self.review(slot.event),
            }
        }
        Ok(used)
    }

    /// Keeps back a workflow's steps up to `through`, which keeps being rejected. Only trials of those are
    /// sent.
    pub fn pause_workflow(&mut self, workflow: usize, through: Option<usize>) {
        for slot in self.scheduler.pause_workflow(workflow, through) {
            self.offer(slot);
        }
    }

    pub fn wants_trial(&self, workflow: usize) -> bool {
        !self.draining && self.scheduler.has_paused_work(workflow)
    }

    /// Lets one operation of a paused workflow show whether the rejections are over.
    pub fn allow_trial(&mut self, workflow: usize) {
        let Parts { view, scheduler, .. } = self.parts();
        if let Some(slot) = scheduler.allow_trial(view, workflow) {
            self.offer(slot);
        }
    }
}
