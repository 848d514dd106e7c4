//! An operation's next state after a reply or a webhook. `policy.rs` has the table for failed attempts.

use super::policy::{self, Setback};
use crate::{
    config::{Answer, FAILURE_RESPONSE, OnReject},
    engine::{route::Route, state::operation::doubt_after_unknown, view::OperationView},
    model::{
        Body, Caution, Code, Confirmation, Details, EXCERPT_BYTES, Next, OperationState, Outcome, Problem,
        RecordLocation, Reply, Verdict, excerpt_to_body,
    },
};

/// How one attempt ended.
#[derive(Clone, Copy)]
pub struct Ended<'a> {
    pub attempt: u32,
    pub reply: &'a Reply,
    /// `None` if it was never sent, or another owner sent it.
    pub took_ms: Option<u32>,
    /// It spends no retry budget.
    pub free: bool,
    /// What a drill has staged, or another instance has read, in place of the reply's contents.
    pub staged: Option<&'a Answer>,
    /// [`Route::awaits_ms`] under the config that sent it, which may not be this owner's.
    pub awaits_ms: Option<u64>,
}

impl<'a> Ended<'a> {
    /// An attempt that this owner has not seen leave.
    pub fn unseen(attempt: u32, reply: &'a Reply) -> Self {
        Self { attempt, reply, took_ms: None, free: true, staged: None, awaits_ms: None }
    }
}

pub struct Judged {
    pub outcome: Outcome,
    pub next: Next,
    /// Part of a failure's response. Once it is stored, `outcome` should name it.
    pub excerpt: Option<Body>,
}

/// `instead` takes the place of what would follow a setback.
pub fn judge(open: &OperationView, ended: &Ended, jitter: f64, instead: Option<Next>) -> Judged {
    let (OperationView { event, operation, route, .. }, reply) = (*open, ended.reply);
    let caution = route.map_or(reply.caution, |route| route.caution(reply));
    let mut outcome = Outcome {
        attempt: ended.attempt,
        verdict: reply.verdict,
        status: reply.status(),
        took_ms: ended.took_ms,
        provider_id: None,
        outputs: None,
        cause: reply.cause.clone(),
        excerpt: None,
        caution: caution.and(None),
    };
    let (next, excerpt) = if reply.verdict == Verdict::Done {
        if let Some(route) = route {
            let (Details { provider_id, outputs }, cause) = details_of(route, reply, ended.staged);
            (outcome.provider_id, outcome.outputs, outcome.cause) = (provider_id, outputs, cause);
        }
        (after_acceptance(open, ended.awaits_ms), None)
    } else {
        let may_be_stored = event.record != RecordLocation::Erased;
        let response = reply.response.as_ref().filter(|response| !response.body.is_empty() && may_be_stored);
        let excerpt = response.map(|response| {
            Body::new(event, excerpt_to_body(operation.key, ended.attempt, &reply.secrets.excerpt(response)))
        });
        let next = instead.unwrap_or_else(|| after_setback(open, ended, caution, jitter));
        let is_read_later = next.state == OperationState::Failed
            && !operation.is_on_failure()
            && route.is_some_and(|route| route.definition.keeps_failure_response);
        outcome.outputs = response.filter(|_| is_read_later).map(|response| {
            let start = reply.secrets.excerpt(response);
            let text = String::from_utf8_lossy(&start[..start.len().min(EXCERPT_BYTES)]);
            vec![(FAILURE_RESPONSE.to_owned(), serde_json::Value::from(text).to_string())]
        });
        (next, excerpt)
    };
    // A webhook that came while the call was out knows better than any reply.
    let next =
        operation.fresh_confirmation().map_or(next, |confirmation| after_confirmation(open, confirmation));
    Judged { outcome, next, excerpt }
}

/// What a receipt keeps of a *done*, and the cause to record with it.
pub fn details_of(route: &Route, reply: &Reply, staged: Option<&Answer>) -> (Details, Option<String>) {
    let mut details = match (&reply.response, staged) {
        (None, _) => Details::default(),
        (Some(_), Some(Answer::Found(details))) => details.clone(),
        (Some(response), _) => route.step.details(&route.service, response),
    };
    let cause = reply.secrets.withhold(&mut details).or_else(|| reply.cause.clone());
    (details, cause)
}

fn after_setback(open: &OperationView, ended: &Ended, caution: Caution, jitter: f64) -> Next {
    let (operation, reply, now_ms) = (open.operation, ended.reply, open.shard.now.wall_ms);
    let route = match open.required_route() {
        Ok(route) => route,
        Err(problem) => return Next::held(problem),
    };
    let is_unknown = reply.verdict == Verdict::Unknown;
    let doubt = if is_unknown { doubt_after_unknown(operation, caution) } else { operation.doubt };
    let next = policy::after(&Setback {
        verdict: reply.verdict,
        detail: &reply.detail(),
        retry_after_ms: reply.retry_after_ms,
        took_ms: ended.took_ms.map_or(0, u64::from),
        free: ended.free,
        doubtful: doubt.is_some(),
        budget: operation.budget.unwrap_or_default(),
        retry: route.service.retry,
        on_reject: route.step.on_reject,
        now_ms,
        jitter,
    });
    let Some(doubt) = doubt else { return next };
    if route.can_learn() {
        // A lookup or a webhook gets its chance first. Any problem stays on the operation, and bars a resend.
        return Next { state: OperationState::Uncertain, ..next };
    }
    let then = open.shard.state.definitions.targets.get(&doubt.terms);
    match policy::may_resend(&doubt, then, &route.terms, next.due_ms.unwrap_or(now_ms)) {
        Err(problem) if is_unknown || next.state.is_sendable() => Next::held(problem),
        _ => next,
    }
}

/// The target is known to have the request. If its sender would have waited for a webhook, then so does this owner.
pub fn after_acceptance(open: &OperationView, sender_awaits_ms: Option<u64>) -> Next {
    if open.route.is_some_and(|route| route.step.approval && route.step.is_model()) {
        let why = "the model's answer waits for a person. Approve, correct or reject it.";
        return Next::held(Problem::new(Code::ApprovalRequired, why));
    }
    match open.route.and_then(|route| route.awaits_ms()).or(sender_awaits_ms) {
        None => Next::state(OperationState::Succeeded),
        wait_ms => awaiting(open, wait_ms),
    }
}

/// A person has released an operation that waited for its webhook. That says nothing of the effect, so it
/// waits again. If `confirm` has left the config, the run's own definition gives the deadline, or else it is
/// overdue at once.
pub fn await_again(open: &OperationView) -> Next {
    let own_deadline_ms = |route: &Route| route.step.confirm.as_ref().map(|confirm| confirm.deadline_ms);
    awaiting(open, open.route.and_then(|route| route.awaits_ms().or(own_deadline_ms(route))))
}

fn awaiting(open: &OperationView, wait_ms: Option<u64>) -> Next {
    let due_ms = wait_ms.map(|wait_ms| open.shard.now.wall_ms.saturating_add_unsigned(wait_ms));
    Next { due_ms, ..Next::state(OperationState::Awaiting) }
}

pub fn after_confirmation(open: &OperationView, confirmation: &Confirmation) -> Next {
    if confirmation.succeeded {
        return Next::state(OperationState::Succeeded);
    }
    let held = Next::held(Problem::new(
        Code::ConfirmedFailed,
        "the provider's webhook says that it failed. Fix the cause, then retry; or cancel it.",
    ));
    match open.route.map(|route| route.step.on_reject) {
        Some(OnReject::Fail) => Next { state: OperationState::Failed, ..held },
        _ => held,
    }
}
