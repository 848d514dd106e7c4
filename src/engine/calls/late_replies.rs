//! Claims of earlier epochs, and the replies to them that come too late for their own epoch to record.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    call::{Known, Returned},
    outcomes::{Ended, details_of},
};
use crate::{
    config::Answer,
    engine::{coordinator::Engine, store::Store},
    model::{Details, Operation, OperationKey, Reply, Response, Slot, Verdict},
};

/// What a receipt keeps of a *done*, for an instance that has lost the shard to hand to its new owner.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LateReceipt {
    event: u64,
    operation: u16,
    #[schemars(with = "String")]
    key: OperationKey,
    attempt: u32,
    status: u16,
    took_ms: u32,
    cause: Option<String>,
    details: Details,
    awaits_ms: Option<u64>,
    #[schemars(with = "Option<String>")]
    batch: Option<OperationKey>,
}

impl LateReceipt {
    /// `None` unless the attempt ended in *done*. No other reply settles what another owner has taken for unknown.
    pub fn of(Returned { call, reply, took_ms, .. }: &Returned) -> Option<Self> {
        let reply = reply.as_ref().filter(|reply| reply.verdict == Verdict::Done && !call.is_lookup())?;
        let step = &call.route.step;
        // Each member has its own part of such a reply.
        if step.batch.as_ref().is_some_and(|batch| batch.reads_results() || !step.output_names.is_empty()) {
            return None;
        }
        let (details, cause) = details_of(&call.route, reply, None);
        Some(Self {
            event: call.slot.event,
            operation: call.slot.operation,
            key: call.key,
            attempt: call.attempt,
            status: reply.status().unwrap_or(0),
            took_ms: *took_ms,
            cause,
            details,
            awaits_ms: call.route.awaits_ms(),
            batch: call.batch.as_ref().map(|batch| batch.key),
        })
    }
}

impl<S: Store> Engine<S> {
    /// Records the end of a call from an earlier epoch of this process, if the journal lacks it.
    pub fn returned_late(&mut self, returned: Returned) {
        if self.state.operation(returned.call.slot).is_some_and(|operation| is_news(&returned, operation)) {
            self.record_reply(returned);
        }
    }

    /// Records another instance's reply, if it settles its operation.
    pub fn record_late_receipt(&mut self, receipt: &LateReceipt) {
        let LateReceipt { event, operation, key, attempt, status, took_ms, awaits_ms, .. } = *receipt;
        let slot = Slot { event, operation };
        let is_settled = |open: &Operation| is_same(open, key, receipt.batch) && lacks_done(open, attempt);
        if !self.state.operation(slot).is_some_and(is_settled) {
            return;
        }
        let response = Response { status, ..Response::default() };
        let reply = &Reply { cause: receipt.cause.clone(), ..Reply::answered(Verdict::Done, response) };
        let staged = Some(&Answer::Found(receipt.details.clone()));
        let ended = Ended { attempt, reply, took_ms: Some(took_ms), free: true, staged, awaits_ms };
        self.conclude(slot, &ended, self.now.monotonic_ms);
        self.review(event);
    }

    /// Gives an outcome to each claim of an earlier epoch whose call is not still out: the one that is `known`, or
    /// else *unknown*.
    pub(in crate::engine) fn settle_old_claims(&mut self, known: Known) {
        for returned in known.replies {
            self.returned_late(returned);
        }
        let reply = Reply::unanswered(Verdict::Unknown, "its owner stopped before it recorded a reply");
        for number in self.state.active_events().map(|event| event.number).collect::<Vec<_>>() {
            for slot in self.state.slots(number) {
                let operation = self.operation(slot);
                if operation.claim.is_some_and(|claim| !known.live_epochs.contains(&claim.epoch)) {
                    let ended = Ended::unseen(operation.attempt_count(), &reply);
                    self.conclude(slot, &ended, self.now.monotonic_ms);
                }
            }
        }
    }
}

/// Whether a reply from an earlier epoch of this process says something that the journal lacks.
fn is_news(Returned { call, reply, .. }: &Returned, operation: &Operation) -> bool {
    let is_done = reply.as_ref().is_some_and(|reply| reply.verdict == Verdict::Done);
    is_same(operation, call.key, call.batch.as_ref().map(|batch| batch.key))
        && !call.is_lookup()
        && match operation.claim {
            Some(claim) => claim.epoch == call.epoch && operation.attempt_count() == call.attempt,
            None => is_done && lacks_done(operation, call.attempt),
        }
}

/// A reply to one batch says nothing of the members of another, which the operation may have joined since.
fn is_same(operation: &Operation, key: OperationKey, batch: Option<OperationKey>) -> bool {
    operation.key == key && operation.batch.as_ref().map(|batch| batch.key) == batch
}

/// Whether another owner has taken the attempt for unknown, so that its *done* would settle the operation.
fn lacks_done(operation: &Operation, attempt: u32) -> bool {
    operation.claim.is_none()
        && !operation.state.is_final()
        && operation.attempts.last().is_none_or(|last| last.verdict != Some(Verdict::Done))
        // A webhook about that attempt knows better, even if a person has retried the operation since.
        && operation.confirmation.as_ref().is_none_or(|confirmation| confirmation.attempt < attempt)
}
