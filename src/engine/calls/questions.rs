//! Asking a target a question, and recording its answer. Lookups and preconditions both go this way, and
//! differ in what their answers mean: see `lookups.rs` and `preconditions.rs`.

use std::sync::Arc;

use super::{
    call::{Call, Heard, Purpose, Question, Returned},
    lookups::{self, Weighed, inquiry_of},
    policy::SEND_WITHIN_MS,
    preconditions,
};
use crate::{
    config::{Answer, Precondition, Timing},
    engine::{
        coordinator::{Engine, Parts},
        log::transitions::Cause,
        route::Route,
        store::Store,
        view::OperationView,
    },
    model::{Event, Fault, Finding, Next, OperationState, Problem, Request, Slot},
};

impl<S: Store> Engine<S> {
    /// Returns the call, unless the question cannot be rendered.
    pub(in crate::engine) fn ask(&mut self, slot: Slot, purpose: Purpose) -> Result<Option<Call>, Fault> {
        let event = self.payloads().event_of(slot)?;
        let record = self.payloads().record_to_trace(slot.event);
        let open = self.view().at(slot);
        let route = open.route.expect("only a step with a route has a question");
        let problem = match event.and_then(|event| render(&open, route, purpose, event)) {
            Ok((target, request, question)) => {
                let mut call = Call::new(&open, route, Arc::new(request), record, self.cursor().epoch);
                (call.target, call.event) = (target, Some(question.event.id.clone()));
                call.first_ms = open.operation.doubt.map_or(call.first_ms, |doubt| doubt.since_ms);
                call.question = Some(Box::new(question));
                self.scheduler.set_asking(slot, true);
                return Ok(Some(call));
            }
            Err(problem) => problem,
        };
        match purpose {
            Purpose::Lookup => {
                let timing = inquiry_of(route).lookup().timing;
                self.conclude_lookup(slot, timing, Weighed::cannot_tell(problem.to_string()));
            }
            Purpose::Precondition => self.move_on(slot, Next::held(problem)),
        }
        Ok(None)
    }

    pub(super) fn record_answer(&mut self, returned: &Returned, question: &Question) {
        let call = &returned.call;
        let (slot, route) = (call.slot, &call.route);
        self.scheduler.set_asking(slot, false);
        // A webhook or a person may have come first.
        let open = self.view().find(slot).filter(|open| open.operation.key == call.key);
        let open = open.filter(|open| match question.purpose {
            Purpose::Lookup => lookups::wants_answer(open, self.scheduler.is_reconciling(slot)),
            Purpose::Precondition => preconditions::wants_answer(open, route, question),
        });
        let heard = open.and_then(|_| read_answer(returned, question));
        match question.purpose {
            Purpose::Lookup => match open.zip(heard) {
                Some((open, heard)) => {
                    let weighed =
                        lookups::weigh(&open, route, question, heard, self.scheduler.landed_by_ms(&open));
                    self.conclude_lookup(slot, inquiry_of(route).lookup().timing, weighed);
                }
                None => self.scheduler.end_reconciling(slot),
            },
            Purpose::Precondition => {
                if let Some(heard) = heard {
                    self.conclude_precondition(call, question, heard);
                }
                // A person may have paused it meanwhile, and other steps may be waiting for its place.
                let Parts { view, scheduler, .. } = self.parts();
                scheduler.drop_check_unless_due(view, slot);
            }
        }
        self.review(slot.event);
    }

    fn conclude_lookup(&mut self, slot: Slot, timing: Timing, weighed: Weighed) {
        let jitter = self.random.f64();
        let open = self.view().at(slot);
        let (was, finding) = (open.operation.state, weighed.finding);
        let stays_held = was == OperationState::Held && finding == Finding::CannotTell;
        // The same answer is not journaled again, or a long queue of holds would fill the journal with it.
        let is_old_news =
            stays_held && open.operation.fresh_look().is_some_and(|look| look.cause == weighed.cause);
        if self.scheduler.is_reconciling(slot) || !is_old_news {
            let entry = lookups::entry(&open, timing, weighed, jitter);
            self.emit(entry);
        }
        self.scheduler.end_reconciling(slot);
        self.follow_change(slot, Cause::Lookup { finding, was });
        if stays_held {
            self.scheduler.recheck_at(slot, self.now.monotonic_ms + timing.recheck_ms);
        }
        self.expect_confirmation(slot);
    }

    fn conclude_precondition(&mut self, call: &Call, question: &Question, heard: Heard) {
        let (slot, route, (precondition, _)) = (call.slot, &call.route, precondition_of(&call.route));
        let Parts { view, scheduler, random, .. } = self.parts();
        let open = view.at(slot);
        let (next, failed_checks) = match heard.answer {
            Answer::Found(_) => {
                // The yes is no newer than its call's timeout, even if a frozen process left it unread for
                // longer.
                let timeout_ms = view.catalog.config().targets[call.target].timeout.as_millis() as u64;
                let said_ms = view.now.monotonic_ms.min(question.asked_ms + SEND_WITHIN_MS + timeout_ms);
                return scheduler.pass_check(slot, route.target, said_ms + precondition.valid_for_ms);
            }
            Answer::Absent => (preconditions::after_no(&open, route.otherwise()), 0),
            Answer::CannotTell(cause) => {
                let failures = scheduler.failed_checks(slot);
                match failures + u32::from(!heard.in_outage) {
                    spent if spent >= precondition.attempts => (preconditions::give_up(&cause), 0),
                    spent => (preconditions::ask_later(&open, failures, random.f64()), spent),
                }
            }
        };
        scheduler.set_failed_checks(slot, failed_checks);
        self.move_on(slot, next);
    }
}

/// Returns the target to ask too.
fn render(
    open: &OperationView,
    route: &Route,
    purpose: Purpose,
    event: Event,
) -> Result<(usize, Request, Question), Problem> {
    let (step, key) = (&route.step, open.operation.key);
    let (target, request, earlier) = match purpose {
        Purpose::Lookup => {
            let (inquiry, earlier) =
                (inquiry_of(route), route.definition.earlier_without_models(open.event, open.place()));
            (inquiry.target, inquiry.lookup().render(step, &event, key, &earlier)?, earlier)
        }
        Purpose::Precondition => {
            let ((precondition, target), earlier) = (precondition_of(route), open.earlier(route));
            (target, precondition.render(step, &event, key, &earlier)?, earlier)
        }
    };
    Ok((target, request, Question { purpose, event, earlier, asked_ms: open.shard.now.monotonic_ms }))
}

/// `None` if the question was never sent.
fn read_answer(returned: &Returned, question: &Question) -> Option<Heard> {
    let (Call { route, key, staged, .. }, reply) = (&returned.call, returned.reply.as_ref()?);
    let Question { purpose, event, earlier, .. } = question;
    let answer = staged.as_deref().cloned().unwrap_or_else(|| match purpose {
        Purpose::Lookup => {
            inquiry_of(route).lookup().answer(&route.step, &route.service, event, *key, earlier, reply)
        }
        Purpose::Precondition => precondition_of(route).0.answer(&route.step, event, *key, earlier, reply),
    });
    let in_outage = returned.while_paused && !reply.verdict.is_an_answer();
    Some(Heard { answer, in_outage, retry_after_ms: reply.retry_after_ms.unwrap_or(0) })
}

/// With the target that it asks.
fn precondition_of(route: &Route) -> (&Precondition, usize) {
    route
        .step
        .precondition
        .as_ref()
        .zip(route.check_target)
        .expect("only a step with a precondition is checked")
}
