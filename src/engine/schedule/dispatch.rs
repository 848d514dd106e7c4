//! Spending a target's permits on the operations that the scheduler chooses.

use super::{
    scheduler::Task,
    target_queue::{TargetQueue, Turn},
};
use crate::{
    engine::{
        calls::call::Returned,
        coordinator::{Engine, Parts},
        store::Store,
    },
    model::{Fault, Verdict},
};

impl<S: Store> Engine<S> {
    /// How many permits of the target it could use, at most.
    pub fn wanted(&self, target: usize) -> usize {
        if self.is_halted() { 0 } else { self.queue(target).ready() }
    }

    /// How many more it wants ready, to claim them ahead.
    pub fn wanted_ahead(&self, target: usize) -> usize {
        self.scheduler.ahead.wanted(target).min(self.max_claims_ahead)
    }

    pub(in crate::engine) fn queue(&self, target: usize) -> &TargetQueue {
        self.scheduler.queue(target)
    }

    /// The tenant whose turn it is at a target with `fair_by`, and whether it has a newcomer.
    pub fn next_tenant(&mut self, target: usize, is_trial: bool) -> Option<(u64, bool)> {
        self.scheduler.queue_mut(target).next_tenant(is_trial)
    }

    /// Passes over the tenant until this time, or until one of its calls ends.
    pub fn defer_tenant(&mut self, target: usize, tenant: u64, until_ms: u64) {
        self.scheduler.queue_mut(target).defer(tenant, until_ms);
    }

    /// Lets a call's end bear on which operations go next.
    pub(in crate::engine) fn note_end(&mut self, Returned { call, reply, .. }: &Returned) {
        let queue = self.scheduler.queue_mut(call.target);
        if let Some(tenant) = call.tenant {
            queue.hasten(tenant);
        }
        if let Some(reply) = reply.as_ref().filter(|_| !call.is_lookup()) {
            queue.note_reply(call.tenant, reply.verdict == Verdict::Done);
        }
    }

    /// Claims with up to `permits` of the target's permits, and returns how many it used. Each used
    /// permit comes back with its call.
    pub fn claim(&mut self, target: usize, turn: Turn, permits: usize) -> Result<usize, Fault> {
        let mut used = 0;
        while used < permits && !self.is_halted() {
            let Parts { view, scheduler, random, .. } = self.parts();
            let Some((slot, task)) = scheduler.next_task(view, target, turn, random) else { break };
            let mut write = self.batch.next_write();
            let call = match task {
                Task::Send => match self.scheduler.ahead.take(slot.event) {
                    Some(claim) => {
                        write = claim.write;
                        Some(claim.call)
                    }
                    None => self.claim_one(slot)?,
                },
                Task::SendBatch(drafted) => self.claim_batch(slot, drafted)?,
                Task::Ask(purpose) => self.ask(slot, purpose)?,
                Task::Review => None,
            };
            match call {
                Some(mut call) => {
                    call.tenant = turn.tenant;
                    self.batch.add_call(call, write);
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

    /// If an operation waits to be the workflow's trial: whether a newcomer does.
    pub fn wanted_trial(&self, workflow: usize) -> Option<bool> {
        let work = self.scheduler.paused_work(workflow);
        (!self.is_halted() && !work.is_empty()).then(|| work.has_newcomer())
    }

    /// Lets one operation of a paused workflow show whether the rejections are over.
    pub fn allow_trial(&mut self, workflow: usize) {
        let Parts { view, scheduler, .. } = self.parts();
        if let Some(slot) = scheduler.allow_trial(view, workflow) {
            self.offer(slot);
        }
    }
}
