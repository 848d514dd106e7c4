//! A case in plain words: what has happened, what it waits for, and what to do.

use super::answer::Neighbour;
use crate::{
    admin::list::Names,
    engine::explain::Wait,
    model::{Classification, Code, EventState, Operation, OperationState::*},
    runtime::time_text,
};

/// A sentence on the operation, and then one on each other operation of its run that has, or may have, an effect.
pub fn happened(event: &EventState, place: usize, names: &Names) -> Vec<String> {
    let operation = &event.operations[place];
    let others = event.run_of(place).filter(|(other, _)| *other != place).filter_map(|(_, other)| {
        let step = names.step(other).filter(|step| !step.is_model() && step.wait.is_none())?;
        let what = match other.state {
            Succeeded if other.undoes.is_none() && step.compensation.is_none() => {
                "took effect, and nothing undoes it"
            }
            Succeeded => "took effect",
            Compensated => "took effect, and has been undone",
            _ if names.may_have_happened(other) => "may have taken effect",
            _ => return None,
        };
        Some((&step.name, &step.target, what, step.is_list()))
    });
    // A list has one sentence for each run of like items.
    let others: Vec<_> = others.collect();
    let others = others.chunk_by(|a, b| a == b).map(|alike| match alike[0] {
        (step, target, what, true) => {
            format!("Step {step} at {target} {what}, for {} of its items.", alike.len())
        }
        (step, target, what, false) => format!("Step {step} at {target} {what}."),
    });
    let batch = operation.open_batch().filter(|batch| batch.size > 1).map(|batch| {
        format!("It is one of {} in batch {}, and a decision is for them all.", batch.size, batch.key)
    });
    let replaced = |correction: &&Operation| {
        let key = correction.case.as_ref()?.corrects?;
        event.operations.iter().find(|other| other.key == key)
    };
    let replaced = std::iter::successors(Some(operation), replaced).skip(1).take(event.operations.len());
    let doubts = replaced.filter(|corrected| names.may_have_happened(corrected));
    let doubts = doubts
        .map(|corrected| format!("Operation {}, which it corrects, may have taken effect.", corrected.key));
    [own_effect(event, operation, names)].into_iter().chain(batch).chain(doubts).chain(others).collect()
}

fn own_effect(event: &EventState, operation: &Operation, names: &Names) -> String {
    let has_risked = operation.decisions.iter().any(|decision| decision.accepted_risk == Some(true));
    let sentence = match operation.state {
        _ if names.step(operation).is_some_and(|step| step.wait.is_some()) => {
            "It is a wait, which sends nothing."
        }
        _ if names.step(operation).is_some_and(|step| step.is_model()) => {
            "It asks a model, which has no effect to repeat."
        }
        Succeeded if has_risked => "It took effect. A person has accepted the risk that it did so twice.",
        Succeeded => "It took effect.",
        Compensated => "It took effect, and has been undone.",
        _ if let Some(doubt) = operation.doubt => {
            let since = time_text(doubt.since_ms);
            return format!(
                "It may have taken effect, at {since} or later, and nothing has shown whether it did."
            );
        }
        _ if operation.claim.is_some() => {
            "It may have taken effect: a request has left, and no answer is recorded yet."
        }
        _ if names.may_have_happened(operation) => {
            "It may have taken effect: the target has accepted it, and has not said how it ended."
        }
        _ if event.classification == Classification::Conflict
            || operation.has_code(Code::IdentityConflict) =>
        {
            "Nothing was sent for it. The earlier event that it conflicts with may have taken effect."
        }
        _ if event.classification == Classification::Expired => {
            "Nothing was sent for this copy. It is older than the receipts, so an earlier copy may have taken effect."
        }
        _ if operation.has_code(Code::LookupFailed) => {
            "A lookup could not tell whether its effect is there already."
        }
        _ if operation.attempts.is_empty() => "Nothing was sent for it.",
        _ if has_risked => {
            "Its latest attempt took no effect. A person has accepted the risk that an earlier one did."
        }
        _ => "It took no effect.",
    };
    sentence.to_owned()
}

/// `blocker` is the earlier event that keeps the operation back, if there is one and the caller may see it.
pub fn wait(wait: Wait, names: &Names, blocker: Option<&Neighbour>) -> String {
    match wait {
        Wait::SecondPerson { requester } => format!("a second person, other than {requester}"),
        Wait::Approval => "a person's approval".to_owned(),
        Wait::Decision => "a person's decision".to_owned(),
        Wait::Reply => "the target's answer".to_owned(),
        Wait::Webhook => "the provider's webhook".to_owned(),
        Wait::EarlierEvent if let Some(Neighbour { key, state, .. }) = blocker => {
            format!("an earlier event of its key, whose operation {key} is {state}")
        }
        Wait::EarlierEvent => "an earlier event of its key".to_owned(),
        Wait::EarlierStep(earlier) => {
            let step = names.step(earlier).map_or("-", |step| &step.name);
            format!("step {step} of its run, which is {}", earlier.state.name())
        }
        Wait::Identity => "the end of another event's run with its identity".to_owned(),
        Wait::Rival(shard) => format!("the end of the run for the same event or identity on {shard}"),
        Wait::Pause(pause) => {
            format!("`oncebox resume`: {} has paused its {}", pause.act.actor, pause.scope.name())
        }
        Wait::Breaker(scope) => {
            format!("its {}, which is paused because its calls keep failing", scope.name())
        }
        Wait::Evidence => "a safe resend, a lookup or a webhook".to_owned(),
        Wait::NextAttempt { due_ms } => format!("its next attempt, due at {}", time_text(due_ms)),
        Wait::Time { due_ms } => format!("the end of its wait, due at {}", time_text(due_ms)),
        Wait::Batch(first) => format!("its batch, which goes as operation {first} does"),
        Wait::Permit => "its turn at the target".to_owned(),
    }
}

/// What a person could supply for a held operation.
pub fn missing_outputs(event: &EventState, place: usize, names: &Names) -> Vec<String> {
    let operation = &event.operations[place];
    let workflow = names.workflow(operation).filter(|_| operation.state == Held);
    workflow
        .iter()
        .flat_map(|workflow| workflow.missing_outputs(event, place))
        .map(|output| output.path())
        .collect()
}

pub fn next_step(event: &EventState, place: usize, names: &Names, can_correct: bool) -> Option<String> {
    let operation = &event.operations[place];
    let has_lookup = names.step(operation).is_some_and(|step| step.lookup.is_some());
    let is_risky = names.may_have_happened(operation);
    let advice = match (operation.state, event.classification) {
        (state, _) if !state.is_final() && operation.waiting_request().is_some() => {
            "Have another person check what is asked for, and carry it out with `second`."
        }
        (Held, Classification::Conflict | Classification::Expired) => {
            "If it was handled before, `dismiss`. If it is a new event, `accept`."
        }
        (Held, Classification::Invalid) => "Fix the cause and restart, then `retry`; or `dismiss` it.",
        (Held, _) if operation.has_code(Code::ApprovalRequired) => "`approve` or `reject` it.",
        (Held, _) if operation.has_code(Code::IdentityConflict) => {
            "If the first event covers it, `dismiss`. For a second effect, `accept`."
        }
        (Held, _) if operation.doubt.is_some() && operation.late_arrival_wait_ms.is_some() => {
            "Its request may still be on its way. Wait until this line changes, and then look for it at the target."
        }
        (Held, _) if operation.has_code(Code::HeldByPerson) => {
            "A person has held it, and their note says why. `release` lets it go on."
        }
        (Held, _) if names.step(operation).is_some_and(|step| step.wait.is_some()) => {
            "Fix the cause, then `retry`. `release` goes on without waiting, and `cancel` ends the run."
        }
        (Held, _) if operation.has_code(Code::LookupFailed) && !is_risky => {
            "Fix the lookup, then `reconcile` or `retry`. If it is at the target already, `confirm`."
        }
        (Held, _) if is_risky && has_lookup => {
            "`reconcile` looks it up now. Or look for it at the target: if it is there, `confirm`; if it is not, `retry --accept-risk`."
        }
        (Held, _) if is_risky => {
            "Look for it at the target. If it is there, `confirm`. If it is not, `retry --accept-risk`."
        }
        (Held, _)
            if operation.has_code(Code::TemplateFieldMissing)
                && let missing = missing_outputs(event, place, names)
                && !missing.is_empty() =>
        {
            let flags: Vec<String> = missing.iter().map(|path| format!("--output {path}=VALUE")).collect();
            let flags = flags.join(" ");
            return Some(format!(
                "An earlier step took effect without giving all its outputs. Find them at its target, then `retry {flags}`."
            ));
        }
        (Held, _) => {
            let correct = if can_correct { " If its data is wrong, `correct` it." } else { "" };
            let end = match operation.run.is_some() && operation.undoes.is_none() {
                true => "end the run: `compensate` undoes its earlier steps, and `cancel` leaves them",
                false => "`cancel` it",
            };
            return Some(format!("It took no effect. Fix the cause, then `retry`; or {end}.{correct}"));
        }
        (Waiting, _) => {
            "Nothing: it goes on when it is due. `release` ends the wait now, and `cancel` the run."
        }
        (Batched, _) => "Nothing here: it goes as the first operation of its batch does.",
        (Pending, _) => "Nothing: it waits for its turn.",
        (Retrying, _) => "Nothing: it will be sent again under the same key.",
        (Uncertain, _) => {
            "Nothing yet: a safe resend, a lookup or a webhook will settle it, or else it will be held."
        }
        (Awaiting, _) => "Nothing: the target has accepted it, and its webhook is awaited.",
        _ => return None,
    };
    Some(advice.to_owned())
}
