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
    model::{Code, Entry, Fault, Next, OpenClaim, Problem, Record, Reply, Request, Slot, Verdict},
};

impl<S: Store> Engine<S> {
    /// Claims the operation and returns its call; or holds it, if its request cannot be sent.
    pub(in crate::engine) fn claim_one(&mut self, slot: Slot) -> Result<Option<Call>, Fault> {
        let claimed = self.try_to_claim(slot)?;
        Ok(claimed.map_err(|problem| self.move_on(slot, Next::held(problem))).ok())
    }

    pub(super) fn try_to_claim(&mut self, slot: Slot) -> Result<Result<Call, Problem>, Fault> {
        let request = self.payloads().request_for(slot)?;
        let record = self.payloads().record_to_trace(slot.event);
        let (open, epoch) = (self.view().at(slot), self.cursor().epoch);
        let claimed = request.and_then(|request| {
            Ok((claim(&open, &request, epoch)?, call_for(&open, request, record, epoch)))
        });
        Ok(claimed.map(|(entry, call)| {
            self.emit(entry);
            self.expect_confirmation(slot);
            self.scheduler.drop_check(slot);
            call
        }))
    }

    pub fn returned(&mut self, returned: Returned) {
        self.batch.count_returned_call();
        self.note_end(&returned);
        self.note_pace(&returned);
        match &returned.call.question {
            Some(question) => self.record_answer(&returned, question),
            None => self.record_reply(returned),
        }
    }

    pub(super) fn record_reply(&mut self, returned: Returned) {
        if returned.reply.is_none() && returned.call.is_claimed_ahead {
            let number = returned.call.slot.event;
            self.unclaim(returned);
            return self.review(number);
        }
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
                awaits_ms: call.route.awaits_ms(),
            },
            None => {
                let cause = "not sent: its claim was not confirmed in time, or its target had just failed";
                unsent = Reply::unanswered(Verdict::NotExecuted, cause);
                Ended::unseen(attempt, &unsent)
            }
        };
        self.conclude(call.slot, &ended, call.send_by_ms - SEND_WITHIN_MS);
        self.payloads().park_request(call.slot, &call.request);
        self.review(call.slot.event);
        self.batch.keep_reply(returned);
    }

    /// `claimed_ms` is the latest time at which the attempt can have been claimed, on the monotonic clock.
    pub(super) fn conclude(&mut self, slot: Slot, ended: &Ended, claimed_ms: u64) {
        match self.operation(slot).open_batch() {
            Some(_) => self.conclude_batch(slot, ended, claimed_ms),
            None => self.conclude_one(slot, ended, claimed_ms, None),
        }
    }

    /// `instead` is where it goes, if that is not for its own verdict to say.
    pub(super) fn conclude_one(&mut self, slot: Slot, ended: &Ended, claimed_ms: u64, instead: Option<Next>) {
        let jitter = self.random.f64();
        let Judged { mut outcome, next, excerpt } = judge(&self.view().at(slot), ended, jitter, instead);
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

/// The entry that claims the operation's next attempt, with its own request.
pub(super) fn claim(open: &OperationView, request: &Request, epoch: u64) -> Result<Entry, Problem> {
    let digest = request.digest();
    if open.operation.request.is_some_and(|first| first != digest) {
        return Err(Problem::new(
            Code::RequestChanged,
            "the request no longer renders to the bytes of its first attempt, so it was not sent. If an \
             environment variable that its step reads has changed, put it back and retry. After an upgrade, \
             look at the target, then confirm it, or `correct` it to send today's bytes under a new key.",
        ));
    }
    let route = open.required_route()?;
    if let Some(why) = route.service.objection_to(&request.path, &route.definition) {
        return Err(Problem::new(Code::RequestInvalid, format!("its step {why}")));
    }
    let key_expires_ms =
        route.terms.contract.window_ms().map(|ms| first_ms(open).saturating_add_unsigned(ms));
    let claim = OpenClaim { epoch, send_within_ms: SEND_WITHIN_MS, key_expires_ms };
    Ok(Entry::Claim { slot: open.slot, terms: route.terms_version, request: digest, claim })
}

/// The call that the operation's next claim permits.
pub(super) fn call_for(
    open: &OperationView,
    request: Arc<Request>,
    record: Option<Arc<Record>>,
    epoch: u64,
) -> Call {
    let mut call = Call::new(open, open.route.expect("it could be claimed"), request, record, epoch);
    call.attempt += 1;
    (call.send_by_ms, call.first_ms) = (open.shard.now.monotonic_ms + SEND_WITHIN_MS, first_ms(open));
    call
}

/// The target may have seen the idempotency key at any attempt, so the key's window counts from the first.
fn first_ms(open: &OperationView) -> i64 {
    open.operation.attempts.first().map_or(open.shard.now.wall_ms, |first| first.at_ms)
}
