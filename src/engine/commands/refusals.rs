//! Which decisions fit an operation in its present state. A decision that does not fit is refused, and changes nothing.

use strum::VariantArray;

use super::resolution::{Resolution, Verb};
use crate::{
    config::Step,
    engine::{
        buffer::record_missing,
        explain::{is_doubtful, may_have_happened},
    },
    model::{Action, Classification, Code, EventState, Operation, OperationState, Problem, RecordLocation},
};

/// Like `?`, for a refusal beside a fault.
macro_rules! or_refuse {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(problem) => return Ok(Err(problem)),
        }
    };
}
pub(in crate::engine) use or_refuse;

/// Within this time, a second person's retry was most likely typed before the first one's was made.
const AT_ONCE_MS: i64 = 10_000;

pub fn refuse(code: Code, why: impl std::fmt::Display) -> Problem {
    Problem::new(code, format!("{why} Nothing was changed."))
}

pub fn can_be_looked_up(operation: &Operation) -> bool {
    matches!(operation.state, OperationState::Held | OperationState::Uncertain)
        && is_doubtful(operation, None)
        // An answer would take the place of a question that only a person may end.
        && !operation.has_code(Code::IdentityConflict)
        && !operation.has_code(Code::ApprovalRequired)
}

/// The verbs worth offering to a person. Some of them also need `--accept-risk`, or further arguments.
pub fn fitting_verbs(event: &EventState, place: usize, step: Option<&Step>) -> Vec<Verb> {
    let operation = &event.operations[place];
    let fits = |verb: &Verb| {
        let mut asked = Resolution { accept_risk: true, ..Resolution::new(operation.key, *verb, "", "") };
        asked.owner = Some(String::new());
        if *verb == Verb::Correct && has_answer(operation, step) {
            asked.outputs = operation.outputs.clone().unwrap_or_default();
        }
        let is_record = operation.workflow.is_none() || operation.has_code(Code::IdentityConflict);
        match verb {
            Verb::Replay => false,
            Verb::Reconcile if step.is_none_or(|step| step.lookup.is_none()) => false,
            Verb::Second => operation.waiting_request().is_some(),
            Verb::Confirm | Verb::Cancel if is_record && operation.doubt.is_none() => false,
            Verb::Retry if is_record && event.classification != Classification::Invalid => false,
            Verb::Accept if event.classification == Classification::Invalid => false,
            _ => refusal(event, place, step, &asked).is_ok(),
        }
    };
    Verb::VARIANTS.iter().copied().filter(fits).collect()
}

/// Refuses a decision that was made about an earlier state of the operation.
pub fn staleness(operation: &Operation, asked: &Resolution, now_ms: i64) -> Result<(), Problem> {
    let attempts = operation.attempt_count();
    let stale = |why: String| Err(refuse(Code::Stale, format!("{why} Look again.")));
    if let Some(seen) = asked.attempt.filter(|seen| *seen != attempts) {
        return stale(format!("the decision answers attempt {seen}, and there have been {attempts}."));
    }
    let differs = |seen: &String| match asked.action {
        Verb::Second => *seen != operation.revision(),
        _ => Operation::own_part(seen) != Operation::own_part(&operation.revision()),
    };
    if asked.revision.as_ref().is_some_and(differs) {
        return stale(format!(
            "the operation has changed since you saw it, and is {} now.",
            operation.state.name()
        ));
    }
    let is_blind = asked.accept_risk && asked.attempt.is_none() && asked.revision.is_none();
    let rival = operation.decisions.last().filter(|last| {
        matches!(last.action, Action::Retry | Action::Correct)
            && last.actor != asked.actor
            && now_ms.saturating_sub(last.at_ms) < AT_ONCE_MS
    });
    match rival.filter(|_| is_blind) {
        Some(last) => stale(format!(
            "{} has just had it sent again. To send it once more, name the attempt.",
            last.actor
        )),
        None => Ok(()),
    }
}

pub fn refusal(
    event: &EventState,
    place: usize,
    step: Option<&Step>,
    asked: &Resolution,
) -> Result<(), Problem> {
    use Verb::*;
    let (operation, action) = (&event.operations[place], asked.action);
    let declared = step.map_or(&[][..], |step| &step.output_names);
    // The outputs that go with a retry are an earlier step's.
    if let Some((name, _)) =
        asked.outputs.iter().find(|(name, _)| action != Retry && !declared.contains(name))
    {
        return Err(refuse(
            Code::BadRequest,
            format!("its step has no output {name:?}; it has {declared:?}."),
        ));
    }
    if action == Correct && (has_answer(operation, step) || !asked.outputs.is_empty()) {
        return refusal_of_answer(event, place, step, asked);
    }
    let state = operation.state;
    if let Some(batch) =
        operation.open_batch().filter(|_| action != Assign && state == OperationState::Batched)
    {
        let why =
            format!("it goes with its batch of {}. Decide about operation {}.", batch.size, batch.first);
        return Err(refuse(Code::WrongAction, why));
    }
    let (fits_state, expected) = match action {
        Release if state == OperationState::Waiting => (true, "waiting"),
        Assign => (!state.is_final(), "open"),
        Hold => (state.is_sendable() || state == OperationState::Awaiting, "waiting"),
        Reconcile => (matches!(state, OperationState::Held | OperationState::Uncertain), "held"),
        Confirm | Cancel | Dismiss => (!state.is_final() && state != OperationState::InFlight, "held"),
        _ => (state == OperationState::Held, "held"),
    };
    if !fits_state {
        return Err(refuse(Code::Stale, format!("the operation is {} now, not {expected}.", state.name())));
    }
    if let Some(why) = misfit(event, place, step, action) {
        return Err(refuse(Code::WrongAction, why));
    }
    if action == Assign && asked.owner.is_none() {
        return Err(refuse(Code::BadRequest, "name the new owner with --to."));
    }
    let is_risky = may_have_happened(operation, step);
    if matches!(action, Reject | Compensate) && is_risky {
        let why = "it may have taken effect, and nothing is undone while that is so. Check the target, then confirm \
                   it, or retry it.";
        return Err(refuse(Code::RiskNotAccepted, why));
    }
    if matches!(action, Retry | Accept | Correct) && is_risky && !asked.accept_risk {
        let why = "an earlier attempt may have taken effect, so a retry could repeat it. Check the target, then \
                   confirm, or retry with --accept-risk.";
        return Err(refuse(Code::RiskNotAccepted, why));
    }
    if action == Correct && operation.late_arrival_wait_ms.is_some() {
        return Err(refuse(
            Code::Stale,
            "its last request may still be on its way. Wait, look at the target, and ask again.",
        ));
    }
    let no_record = matches!(event.record, RecordLocation::Gone | RecordLocation::Erased);
    match action {
        Retry | Accept if no_record && operation.parked_request.is_none() => {
            Err(record_missing(event.record))
        }
        Correct if no_record => Err(record_missing(event.record)),
        _ => Ok(()),
    }
}

/// Why the action does not fit this kind of hold. `None` if it fits.
fn misfit(event: &EventState, place: usize, step: Option<&Step>, action: Verb) -> Option<&'static str> {
    use Verb::*;
    let operation = &event.operations[place];
    let (is_case, is_conflict) = (operation.workflow.is_none(), operation.has_code(Code::IdentityConflict));
    let awaits_approval = operation.has_code(Code::ApprovalRequired);
    let is_of_conflict =
        |place: usize| event.operations[event.first_of_run(place)].has_code(Code::IdentityConflict);
    let is_wait = step.is_some_and(|step| step.wait.is_some());
    let is_under_way = |(place, other): (usize, &Operation)| !other.is_finished() && !is_of_conflict(place);
    Some(match action {
        Accept | Dismiss if !is_case && !is_conflict => {
            "accept and dismiss are for held records and conflicts; confirm, retry or cancel an operation."
        }
        // Only after `recover` can a conflict have been sent.
        Confirm if is_conflict && operation.doubt.is_some() => return None,
        Retry | Confirm | Compensate | Correct if is_conflict => {
            "another event has its identity; accept or dismiss it."
        }
        Retry | Compensate if awaits_approval => "it waits for approval; approve or reject it.",
        Approve | Reject if !awaits_approval => "it does not wait for approval.",
        Reject | Compensate if is_case || operation.undoes.is_some() => {
            "it is no step that could fail; cancel it."
        }
        // Accepting moves the whole event in its key's order.
        Accept if is_conflict && event.operations.iter().enumerate().any(is_under_way) => {
            "another workflow's run for its event is unfinished; accept it after that."
        }
        Confirm | Correct if is_wait => "it is a wait; release it to go on now, or cancel it.",
        Correct if operation.open_batch().is_some() => "it is sent with its batch; retry or cancel that.",
        Release if is_wait && !is_conflict => return None,
        Correct if is_case => {
            "a held record has no request to correct; fix the config and retry it, or dismiss it."
        }
        Correct if !event.run_allows(place) => "its turn has not come; correct the step before it.",
        Release if !operation.has_code(Code::HeldByPerson) => "no person's hold is on it.",
        Reconcile if !can_be_looked_up(operation) => "nothing about it is in doubt.",
        _ => return None,
    })
}

fn has_answer(operation: &Operation, step: Option<&Step>) -> bool {
    step.is_some_and(Step::is_model) && operation.outputs.is_some()
}

fn refusal_of_answer(
    event: &EventState,
    place: usize,
    step: Option<&Step>,
    asked: &Resolution,
) -> Result<(), Problem> {
    if !has_answer(&event.operations[place], step) {
        return Err(refuse(
            Code::WrongAction,
            "--output corrects only a model's recorded answer. For a payload's fields, use --set. To supply a missing \
             output, give --output with a `retry` of the step that reads it.",
        ));
    }
    if asked.outputs.is_empty() || !asked.fields.is_empty() {
        return Err(refuse(
            Code::BadRequest,
            "say what the answer should be with --output, and nothing else.",
        ));
    }
    let mut later = event.after(place).map(|(_, step)| step);
    if later.any(|step| !step.attempts.is_empty() || step.may_have_happened() || step.state.is_final()) {
        return Err(refuse(Code::Stale, "a later step has gone by this answer already."));
    }
    Ok(())
}
