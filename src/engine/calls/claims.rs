//! Journaling a claim before a call, and its outcome afterwards.

use std::sync::Arc;

use super::{
    call::{Call, Returned},
    outcomes::{Ended, Judged, judge},
    policy::SEND_WITHIN_MS,
};
use crate::{
    engine::{
        coordinator::{Engine, Parts},
        log::transitions::Cause,
        store::Store,
        view::OperationView,
    },
    model::{Code, Entry, Fault, Next, OpenClaim, Operation, Problem, Record, Reply, Request, Slot, Verdict},
};

impl<S: Store> Engine<S> {
    /// Claims the operation and returns its call; or holds it, if its request cannot be sent.
    pub(in crate::engine) fn claim_one(&mut self, slot: Slot) -> Result<Option<Call>, Fault> {
        let request = self.payloads().request_for(slot)?;
        let record = self.payloads().record_to_trace(slot.event);
        let (open, epoch) = (self.view().at(slot), self.cursor().epoch);
        match request.and_then(|request| claim(&open, request, record, epoch)) {
            Ok((entry, call)) => {
                self.emit(entry);
                self.expect_confirmation(slot);
                self.scheduler.drop_check(slot);
                Ok(Some(call))
            }
            Err(problem) => {
                self.move_on(slot, Next::held(problem));
                Ok(None)
            }
        }
    }

    pub fn returned(&mut self, returned: Returned) {
        self.batch.count_returned_call();
        match &returned.call.question {
            Some(question) => self.record_answer(&returned, question),
            None => self.record_reply(returned),
        }
    }

    /// Gives an outcome to each claim of an earlier epoch: the one in `known`, or else *unknown*.
    pub(in crate::engine) fn settle_old_claims(&mut self, open_events: &[u64], known: Vec<Returned>) {
        for returned in known {
            if self.state.operation(returned.call.slot).is_some_and(|operation| is_news(&returned, operation))
            {
                self.record_reply(returned);
            }
        }
        let reply = Reply::unanswered(Verdict::Unknown, "its owner stopped before it recorded a reply");
        for &number in open_events {
            for slot in self.state.slots(number) {
                let operation = self.operation(slot);
                if operation.claim.is_some() {
                    let attempt = operation.attempt_count();
                    let ended = Ended { attempt, reply: &reply, took_ms: None, free: true, staged: None };
                    self.conclude(slot, &ended, self.now.monotonic_ms);
                }
            }
        }
    }

    fn record_reply(&mut self, returned: Returned) {
        let Returned { call, reply, took_ms, while_paused } = &returned;
        let attempt = call.attempt;
        let unsent;
        let ended = match reply {
            Some(reply) => Ended {
                attempt,
                reply,
                took_ms: Some(*took_ms),
                free: *while_paused,
                staged: call.staged.as_deref(),
            },
            None => {
                let cause = "not sent: its claim was not confirmed in time, or its target had just failed";
                unsent = Reply::unanswered(Verdict::NotExecuted, cause);
                Ended { attempt, reply: &unsent, took_ms: None, free: true, staged: None }
            }
        };
        self.conclude(call.slot, &ended, call.send_by_ms - SEND_WITHIN_MS);
        self.payloads().park_request(call.slot, &call.request);
        self.review(call.slot.event);
        self.batch.keep_reply(returned);
    }

    /// `claimed_ms` is the latest time at which the attempt can have been claimed, on the monotonic clock.
    fn conclude(&mut self, slot: Slot, ended: &Ended, claimed_ms: u64) {
        let jitter = self.random.f64();
        let Judged { mut outcome, next, excerpt } = judge(&self.view().at(slot), ended, jitter);
        outcome.excerpt = excerpt.map(|body| self.batch.keep(body));
        let cause =
            Cause::Attempt { verdict: outcome.verdict, status: outcome.status, took_ms: outcome.took_ms };
        self.emit(Entry::Outcome { slot, outcome, next });
        self.follow_change(slot, cause);
        if ended.reply.verdict == Verdict::Unknown {
            let Parts { view, scheduler, .. } = self.parts();
            scheduler.wait_for_late_arrival(&view.at(slot), claimed_ms);
        }
    }
}

/// The entry that claims the operation's next attempt, and the call that it permits.
fn claim(
    open: &OperationView,
    request: Arc<Request>,
    record: Option<Arc<Record>>,
    epoch: u64,
) -> Result<(Entry, Call), Problem> {
    let (operation, now, digest) = (open.operation, open.shard.now, request.digest());
    if operation.request.is_some_and(|first| first != digest) {
        return Err(Problem::new(
            Code::RequestChanged,
            "the request no longer renders to the bytes of its first attempt, so it was not sent. If an \
             environment variable that its step reads has changed, put it back and retry. After an upgrade, \
             look at the target, then confirm it, or `correct` it to send today's bytes under a new key.",
        ));
    }
    let route = open.required_route()?;
    let mut call = Call::new(open, route, request, record, epoch);
    call.attempt += 1;
    call.send_by_ms = now.monotonic_ms + SEND_WITHIN_MS;
    // The target may have seen the idempotency key at any attempt, so the key's window counts from the first.
    call.first_ms = operation.attempts.first().map_or(now.wall_ms, |first| first.at_ms);
    let key_expires_ms = route.terms.contract.window_ms().map(|ms| call.first_ms.saturating_add_unsigned(ms));
    let claim = OpenClaim { epoch, send_within_ms: SEND_WITHIN_MS, key_expires_ms };
    Ok((Entry::Claim { slot: open.slot, terms: route.terms_version, request: digest, claim }, call))
}

/// Whether a reply from an earlier epoch of this process says something that the journal lacks.
fn is_news(returned: &Returned, operation: &Operation) -> bool {
    let call = &returned.call;
    if operation.key != call.key || call.is_lookup() {
        return false;
    }
    if let Some(claim) = operation.claim {
        return claim.epoch == call.epoch && operation.attempt_count() == call.attempt;
    }
    // Another owner has taken the attempt for unknown meanwhile, and *done* settles that.
    returned.reply.as_ref().is_some_and(|reply| reply.verdict == Verdict::Done)
        && !operation.state.is_final()
        && operation.attempts.last().is_none_or(|last| last.verdict != Some(Verdict::Done))
        // A webhook about that attempt knows better, even if a person has retried the operation since.
        && operation.confirmation.as_ref().is_none_or(|confirmation| confirmation.attempt < call.attempt)
}
