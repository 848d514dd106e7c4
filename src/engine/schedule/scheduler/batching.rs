//! How the scheduler queues drafts and batches, each of which one operation stands for.

use super::{Scheduler, Task};
use crate::{
    engine::{
        schedule::{
            need::{Need, next_need},
            queues::Priority,
        },
        view::{OperationView, View},
    },
    model::{Operation, OperationState, Slot},
};

impl Scheduler {
    /// The operation whose state decides for this one: itself, or the first member of its batch.
    pub fn leader_of(&self, view: View, slot: Slot) -> Slot {
        let operation = self.batches.firsts().next().and_then(|_| view.state.operation(slot));
        let batch =
            operation.filter(|it| it.state == OperationState::Batched).and_then(Operation::open_batch);
        batch.and_then(|batch| self.batches.members(batch.key).next()).unwrap_or(slot)
    }

    /// A paused workflow's operations are queued one by one, to be kept back or tried.
    pub(super) fn wants_draft(&self, open: &OperationView) -> bool {
        open.operation.batch.is_none()
            && open.route.is_some_and(|route| route.step.batch.is_some() && !self.is_paused(route))
    }

    pub fn is_for_a_draft(&self, view: View, slot: Slot) -> bool {
        let is_to_be_sent =
            |open: &OperationView| matches!(next_need(open, &self.waits.of(slot)), Need::Send(_));
        self.find_due(view, slot).is_some_and(|open| self.wants_draft(&open) && is_to_be_sent(&open))
    }

    pub fn queue_drafts(&mut self, due_by_ms: u64) {
        while let Some((first, target)) = self.batches.take_due(due_by_ms) {
            self.targets[target].push(first, Priority::Fresh);
        }
    }

    /// The task for an operation that has left a queue, where it may stand for a draft or a batch.
    pub(super) fn with_batch(&mut self, view: View, slot: Slot, task: Option<Task>) -> Option<Task> {
        let is_sent = matches!(task, Some(Task::Send));
        let mut members = vec![slot; usize::from(is_sent && view.catalog.has_batches)];
        for other in self.batches.take_draft(slot).into_iter().flatten().filter(|other| *other != slot) {
            match is_sent && self.is_for_a_draft(view, other) {
                true => members.push(other),
                false => self.batches.offer(other),
            }
        }
        let open = members.first().map(|_| view.at(slot));
        let Some(open) = open.filter(|open| open.route.is_some_and(|route| route.step.batch.is_some()))
        else {
            return task;
        };
        // A member that is not ready offers the batch again when it is.
        let is_ready = |member: Slot| view.at(member).has_bytes() && !self.bids.keeps_back(member.event);
        let are_ready =
            open.operation.open_batch().is_none_or(|batch| self.batches.members(batch.key).all(is_ready));
        are_ready.then_some(Task::SendBatch(members))
    }
}
