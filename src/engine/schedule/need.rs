//! What an operation needs next, once its turn and its time have come.

use super::{eligibility, waits::Waiting};
use crate::{
    engine::{buffer::record_missing, route::Route, sabotage::Sabotage, view::OperationView},
    model::{Code, Finding, Operation, Problem},
};

pub enum Need {
    /// The check in `eligibility.rs`, which takes no permit.
    Eligibility,
    /// A permit of the target `asked`, for the precondition of a step that goes to the target `own`.
    Precondition {
        asked: usize,
        own: usize,
    },
    /// A permit of this target.
    Send(usize),
    /// A permit of this target.
    Lookup(usize),
    /// A webhook, up to this time on the wall clock.
    Confirmation(i64),
    Person(Problem),
}

/// For an operation whose state allows sending it.
pub fn next_need(open: &OperationView, wait: &Waiting) -> Need {
    let operation = open.operation;
    if open.is_record_lost() && operation.parked_request.is_none() {
        return Need::Person(record_missing(open.event.record));
    }
    let route = match open.required_route() {
        Ok(route) => route,
        Err(_) if open.step().is_some() => return Need::Eligibility,
        Err(problem) => return Need::Person(problem),
    };
    if eligibility::needs_check(open, wait) {
        return Need::Eligibility;
    }
    let (inquiry, look) = (open.inquiry(), operation.fresh_look());
    let with_budget =
        inquiry.filter(|inquiry| look.is_none_or(|look| look.spent < inquiry.lookup().timing.attempts));
    let cause = look.and_then(|look| look.cause.as_deref());
    if operation.doubt.is_none() {
        let looks_first =
            inquiry.is_some_and(|inquiry| inquiry.proves_absence && inquiry.lookup().timing.before_send);
        return match with_budget {
            _ if !looks_first || is_cleared_to_send(operation) => send_or_check(open, route, wait),
            Some(inquiry) => Need::Lookup(inquiry.target),
            None => Need::Person(lookup_failed(cause)),
        };
    }
    let refusal = open.resend_problem().or_else(|| operation.problem.as_deref().cloned());
    match (refusal, with_budget) {
        // A lookup also comes between resends, since a target can go on replaying a stored 500 for a key.
        (None, Some(inquiry)) if look.is_none() => Need::Lookup(inquiry.target),
        (None, _) => send_or_check(open, route, wait),
        (Some(_), Some(inquiry)) => Need::Lookup(inquiry.target),
        (Some(mut problem), None) => {
            problem.message.extend(cause.map(|cause| format!(" The lookup could not tell: {cause}.")));
            let until_ms = (route.confirm().zip(operation.attempts.last()))
                .map(|(confirm, last)| last.at_ms.saturating_add_unsigned(confirm.deadline_ms));
            confirmation_until(open, until_ms).unwrap_or(Need::Person(problem))
        }
    }
}

/// For an operation that the target has accepted.
pub fn need_when_awaiting(open: &OperationView) -> Need {
    if let Some(confirmation) = confirmation_until(open, open.operation.due_ms) {
        return confirmation;
    }
    Need::Person(Problem::new(
        Code::ConfirmationOverdue,
        "the target accepted the request, and its webhook did not come by the deadline. It still settles \
         the operation if it comes. Look at the target, then confirm or cancel.",
    ))
}

/// `None` if that time has passed.
fn confirmation_until(open: &OperationView, until_ms: Option<i64>) -> Option<Need> {
    until_ms.filter(|until_ms| *until_ms > open.shard.now.wall_ms).map(Need::Confirmation)
}

fn send_or_check(open: &OperationView, route: &Route, wait: &Waiting) -> Need {
    let Some(asked) = route.check_target else { return Need::Send(route.target) };
    let has_passed = wait.check.is_some_and(|check| {
        check.target == route.target && open.shard.now.monotonic_ms < check.valid_until_ms
    });
    let is_waived = open.operation.overrules(Code::PreconditionFailed)
        || Sabotage::CheckOnlyOnce.is_on() && !open.operation.attempts.is_empty();
    if has_passed || is_waived {
        Need::Send(route.target)
    } else {
        Need::Precondition { asked, own: route.target }
    }
}

/// The look before the first send is over, or a person has said to go without it.
fn is_cleared_to_send(operation: &Operation) -> bool {
    !operation.attempts.is_empty()
        || operation.overrules(Code::LookupFailed)
        || operation.fresh_look().is_some_and(|look| look.finding == Finding::Absent)
}

fn lookup_failed(cause: Option<&str>) -> Problem {
    let message = format!(
        "the lookup before the first send could not tell whether the effect is there already ({}). Nothing was \
         sent. Look at the target, then confirm, or retry to send it.",
        cause.unwrap_or("no answer")
    );
    Problem::new(Code::LookupFailed, message)
}
