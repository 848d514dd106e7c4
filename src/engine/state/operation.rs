//! How each entry changes one operation.

use crate::{
    engine::sabotage::Sabotage,
    model::{
        Action, Attempt, Caution, Confirmation, Decision, Definitions, Details, Digest, Doubt, Finding, Look,
        Next, OpenClaim, Operation, OperationState, Outcome, Verdict, Version,
    },
};

/// Probes of a paused target have no limit, so the list of attempts needs one. The journal has them all.
const ATTEMPTS_KEPT: usize = 32;
const DECISIONS_KEPT: usize = 32;

pub fn claim(operation: &mut Operation, terms: Version, request: Digest, claim: OpenClaim, at_ms: i64) {
    let number = operation.attempt_count().saturating_add(1);
    if operation.attempts.len() >= ATTEMPTS_KEPT {
        operation.attempts.remove(1);
    }
    operation.attempts.reserve_exact(1);
    operation.attempts.push(Attempt {
        number,
        at_ms,
        terms,
        verdict: None,
        status: None,
        took_ms: None,
        cause: None,
        excerpt: None,
    });
    operation.request = Some(request);
    operation.claim = Some(claim);
    go(operation, Next::state(OperationState::InFlight));
}

pub fn unclaim(operation: &mut Operation) {
    operation.attempts.clear();
    (operation.request, operation.parked_request, operation.claim) = (None, None, None);
    go(operation, Next::state(OperationState::Pending));
}

/// The doubt that the operation is left with if its open claim ends unknown.
pub fn doubt_after_unknown(operation: &Operation, caution: Caution) -> Option<Doubt> {
    let (first, last) = (operation.attempts.first()?, operation.attempts.last()?);
    let key_expires_ms = operation.claim?.key_expires_ms;
    let doubt = match operation.doubt {
        Some(doubt) => Doubt {
            key_expires_ms: doubt.key_expires_ms.min(key_expires_ms),
            caution: caution.and(doubt.caution),
            ..doubt
        },
        None => {
            Doubt { since_ms: first.at_ms, terms: last.terms, key_expires_ms, caution: caution.and(None) }
        }
    };
    (!Sabotage::ForgetDoubt.is_on()).then_some(doubt)
}

pub fn conclude(operation: &mut Operation, outcome: Outcome, definitions: &Definitions) {
    let terms = |version: Version| definitions.targets.get(&version);
    match outcome.verdict {
        Verdict::Unknown => {
            operation.doubt = doubt_after_unknown(operation, outcome.caution.unwrap_or_default());
            let timeout_ms =
                operation.attempts.last().and_then(|last| terms(last.terms)).map(|terms| terms.timeout_ms);
            let landing_ms =
                operation.claim.zip(timeout_ms).map(|(claim, ms)| claim.send_within_ms.saturating_add(ms));
            operation.late_arrival_wait_ms = operation.late_arrival_wait_ms.max(landing_ms);
        }
        Verdict::Done => {
            settle(operation, definitions);
            note(operation, Details { provider_id: outcome.provider_id, outputs: outcome.outputs });
        }
        Verdict::Rejected => note(operation, Details { provider_id: None, outputs: outcome.outputs }),
        Verdict::NotExecuted | Verdict::Unauthorised => {}
    }
    if operation.fresh_confirmation().is_some() {
        settle(operation, definitions);
    }
    operation.claim = None;
    if let Some(attempt) = operation.attempts.iter_mut().rfind(|attempt| attempt.number == outcome.attempt) {
        attempt.verdict = Some(outcome.verdict);
        attempt.status = outcome.status;
        attempt.took_ms = outcome.took_ms;
        attempt.cause = outcome.cause;
        attempt.excerpt = outcome.excerpt;
    }
}

pub fn look(operation: &mut Operation, look: Look, details: Details, definitions: &Definitions) {
    match look.finding {
        Finding::Found => settle(operation, definitions),
        Finding::Absent if operation.doubt.is_some() => {
            (operation.doubt, operation.late_arrival_wait_ms) = (None, None)
        }
        // A person has ended the doubt, so nothing has checked that this absence came late enough. The wait
        // for a late arrival goes on.
        Finding::Absent | Finding::CannotTell => {}
    }
    note(operation, details);
    operation.look = Some(Box::new(look));
}

pub fn confirm(
    operation: &mut Operation,
    confirmation: Confirmation,
    details: Details,
    definitions: &Definitions,
) {
    settle(operation, definitions);
    note(operation, details);
    operation.confirmation = Some(Box::new(confirmation));
}

/// The target is known to have had the request.
pub fn settle(operation: &mut Operation, definitions: &Definitions) {
    let doubted = operation.doubt.take().and_then(|doubt| definitions.targets.get(&doubt.terms));
    // A target that has seen the idempotency key drops any attempt that lands late.
    if doubted.is_some_and(|terms| terms.contract.window_ms().is_some()) {
        operation.late_arrival_wait_ms = None;
    }
}

/// A reply and a webhook come in either order, and each may know what the other does not.
fn note(operation: &mut Operation, details: Details) {
    operation.provider_id = details.provider_id.or(operation.provider_id.take());
    let Some(outputs) = &mut operation.outputs else { return operation.outputs = details.outputs };
    for (name, json) in details.outputs.into_iter().flatten() {
        match outputs.iter_mut().find(|(known, _)| *known == name) {
            Some((_, known)) if json != "null" => *known = json,
            Some(_) => {}
            None => outputs.push((name, json)),
        }
    }
}

pub fn go(operation: &mut Operation, next: Next) {
    operation.state = next.state;
    operation.due_ms = next.due_ms;
    operation.budget = next.budget.or(operation.budget);
    operation.problem = next.problem;
}

pub fn decide(
    operation: &mut Operation,
    decision: Decision,
    state: OperationState,
    provider_id: Option<String>,
) {
    match decision.action {
        Action::Confirm | Action::Retry | Action::Accept => operation.doubt = None,
        // Giving up does not say that it never happened, so the receipt keeps the doubt.
        Action::Cancel | Action::Dismiss => {}
        Action::Approve | Action::Reject | Action::Compensate | Action::Correct => {}
    }
    record_decision(operation, decision);
    operation.provider_id = provider_id.or(operation.provider_id.take());
    operation.budget = None;
    go(operation, Next::state(state));
}

pub fn record_decision(operation: &mut Operation, decision: Decision) {
    for (name, json) in decision.outputs.iter().flatten() {
        let outputs = operation.outputs.get_or_insert_default();
        outputs.retain(|(known, _)| known != name);
        outputs.push((name.clone(), json.clone()));
    }
    if operation.decisions.len() >= DECISIONS_KEPT {
        operation.decisions.remove(1);
    }
    operation.decisions.push(decision);
    if let Some(case) = &mut operation.case {
        case.request = None;
    }
}

pub fn erase(operation: &mut Operation) {
    operation.parked_request = None;
    if let Some(case) = &mut operation.case {
        (case.fields, case.request, case.advice) = Default::default();
    }
    for attempt in &mut operation.attempts {
        attempt.excerpt = None;
    }
}
