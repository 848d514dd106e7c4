//! What a lookup's answer means. A lookup asks the provider whether an effect is there: after an unknown
//! attempt, before a first send, and now and then for as long as a doubtful operation is held.

use std::time::Duration;

use super::{
    call::{Heard, Question},
    outcomes::after_acceptance,
    policy,
};
use crate::{
    config::{Answer, Timing},
    engine::{
        commands::refusals::can_be_looked_up,
        route::{Inquiry, Route},
        sabotage::Sabotage,
        view::OperationView,
    },
    model::{Code, Details, Entry, Finding, Look, Next, OperationState, Problem},
};

/// An answer, as far as it may be believed.
pub struct Weighed {
    pub finding: Finding,
    pub cause: Option<String>,
    details: Details,
    /// If set, the lookup spends no budget, and is tried again after this long.
    free_after_ms: Option<u64>,
    retry_after_ms: u64,
}

impl Weighed {
    fn of(finding: Finding) -> Self {
        Self { finding, details: Details::default(), cause: None, free_after_ms: None, retry_after_ms: 0 }
    }

    pub fn cannot_tell(cause: impl Into<String>) -> Self {
        Self { cause: Some(cause.into()), ..Self::of(Finding::CannotTell) }
    }
}

pub fn inquiry_of(route: &Route) -> &Inquiry {
    route.inquiry.as_ref().expect("only a step with a lookup is looked up")
}

/// Whether a person may ask for a lookup now.
pub fn can_reconcile(open: &OperationView) -> bool {
    can_be_looked_up(open.operation) && open.has_bytes() && open.inquiry().is_some()
}

pub fn wants_answer(open: &OperationView, is_reconciling: bool) -> bool {
    let operation = open.operation;
    let is_held_in_doubt = operation.state == OperationState::Held && operation.doubt.is_some();
    operation.fresh_confirmation().is_none()
        && (operation.state.is_sendable() || is_held_in_doubt || is_reconciling && can_reconcile(open))
}

/// "Absent" lets a request be sent again, so it is believed only where no attempt can still show.
pub fn weigh(
    open: &OperationView,
    route: &Route,
    question: &Question,
    heard: Heard,
    landed_by_ms: u64,
) -> Weighed {
    let inquiry = inquiry_of(route);
    match heard.answer {
        Answer::Found(details) => Weighed { details, ..Weighed::of(Finding::Found) },
        // The lookup is rendered today too, so it may ask for another reference than the one that was sent.
        Answer::Absent if !open.renders_as_sent(route, &question.event) => {
            Weighed::cannot_tell("absent, but the request no longer renders to the bytes that were sent")
        }
        Answer::Absent => weigh_absence(open, inquiry, question.asked_ms, landed_by_ms),
        Answer::CannotTell(cause) => Weighed {
            free_after_ms: heard.in_outage.then_some(inquiry.lookup().timing.initial_ms),
            retry_after_ms: heard.retry_after_ms,
            ..Weighed::cannot_tell(cause)
        },
    }
}

fn weigh_absence(open: &OperationView, inquiry: &Inquiry, asked_ms: u64, landed_by_ms: u64) -> Weighed {
    let Some(doubt) = open.operation.doubt else { return Weighed::of(Finding::Absent) };
    if doubt.caution.is_some_and(|caution| caution.may_land_later) {
        return Weighed::cannot_tell("absent so far, but this provider may still carry it out");
    }
    if !inquiry.proves_absence {
        return Weighed::cannot_tell("absent, but the lookup was written for another version of the request");
    }
    let visible_ms = landed_by_ms + inquiry.lag_ms;
    if asked_ms >= visible_ms || Sabotage::TrustEarlyAbsence.is_on() {
        return Weighed::of(Finding::Absent);
    }
    let free_after_ms = Some(visible_ms.saturating_sub(open.shard.now.monotonic_ms));
    Weighed { free_after_ms, ..Weighed::cannot_tell("absent so far, but it may still land or show") }
}

/// The entry that records the answer, with the operation's next state.
pub fn entry(open: &OperationView, timing: Timing, weighed: Weighed, jitter: f64) -> Entry {
    let (operation, now_ms) = (open.operation, open.shard.now.wall_ms);
    let Weighed { finding, details, cause, free_after_ms, retry_after_ms } = weighed;
    let is_held = operation.state == OperationState::Held;
    let failures = operation.fresh_look().map_or(0, |look| look.spent);
    let spent = failures + u32::from(finding == Finding::CannotTell && free_after_ms.is_none() && !is_held);
    let unchanged = Next { problem: operation.problem.clone(), ..Next::state(operation.state) };
    let next = match finding {
        Finding::Found => after_acceptance(open, None),
        Finding::Absent if operation.doubt.is_none() => unchanged,
        Finding::Absent => after_absence(operation.state, operation.problem.as_deref()),
        Finding::CannotTell if is_held => unchanged,
        Finding::CannotTell => {
            let (initial, max) =
                (Duration::from_millis(timing.initial_ms), Duration::from_millis(timing.max_ms));
            let wait_ms = free_after_ms.unwrap_or_else(|| policy::backoff_ms(initial, max, failures, jitter));
            let may_resend =
                operation.doubt.is_some() && operation.problem.is_none() && open.resend_problem().is_none();
            let due_ms = now_ms.saturating_add_unsigned(wait_ms.max(retry_after_ms));
            Next { due_ms: (!may_resend && spent < timing.attempts).then_some(due_ms), ..unchanged }
        }
    };
    let look = Look { finding, at_ms: now_ms, attempt: operation.attempt_count(), spent, cause };
    Entry::Look { slot: open.slot, look, details, next }
}

/// A held operation stays with its person, who may be doing the job by hand at this moment.
fn after_absence(was: OperationState, problem: Option<&Problem>) -> Next {
    let held = |why: &str| {
        let message = format!("a lookup proves that no attempt took effect, {why}. Retry or cancel it.");
        Next::held(Problem::new(Code::ProvedAbsent, message))
    };
    match problem {
        _ if was == OperationState::Held => held("and it was held already"),
        Some(problem) if problem.code == Code::RetriesExhausted => held("and the retry budget is spent"),
        _ => Next::state(OperationState::Retrying),
    }
}
