//! The rules of the eligibility check, which a step passes when its turn comes and before anything is sent:
//! its event is not late, the step applies, and a person has approved it. A list is read then, and a wait begins.
//! `prepare.rs` applies them.

use std::collections::BTreeMap;

use super::waits::Waiting;
use crate::{
    config::{Step, Workflow, is_older},
    engine::{
        intake::memos::{last_version, version_memo},
        store::Store,
        view::OperationView,
    },
    model::{Action, Code, Event, EventState, Fault, Next, Operation, OperationState, Problem},
};

/// An event's state must fit in one record of the journal.
const ITEMS_PER_EVENT: usize = 2_000;

pub fn needs_check(open: &OperationView, wait: &Waiting) -> bool {
    let Some((workflow, step)) = open.step() else { return false };
    let operation = open.operation;
    let has_conditions = step.is_conditional()
        || step.approval
        || step.is_doubted_at_its_turn()
        || operation.run.is_none() && workflow.lateness.has_version()
        || operation.intent.is_some()
        || operation.undoes.is_some();
    has_conditions && operation.attempts.is_empty() && !wait.is_eligible || is_too_old(open, workflow)
}

/// This is asked before each attempt, since an outage can age an event. A run that has had an effect goes on.
fn is_too_old(open: &OperationView, workflow: &Workflow) -> bool {
    let Some(max_age_ms) = workflow.lateness.max_age_ms else { return false };
    let must_go_on = |step: &Operation| {
        step.state == OperationState::Succeeded
            || step.may_have_happened()
            || step.has_overruled(Code::LateEvent)
    };
    open.event
        .created_ms
        .is_some_and(|made_ms| made_ms.saturating_add_unsigned(max_age_ms) < open.shard.now.wall_ms)
        && open.operation.undoes.is_none()
        && !open.operation.is_on_failure()
        && !open.run().any(must_go_on)
}

pub enum Timeliness {
    /// The operation is skipped or held.
    Late(Next),
    /// With the memo that makes its version the last one of its Kafka key, if it has a version.
    InTime(Option<Box<EventState>>),
}

/// Judges the event by its workflow's `max_age` and `version`.
pub fn timeliness(
    open: &OperationView,
    workflow: &Workflow,
    event: &Event,
    store: &impl Store,
) -> Result<Timeliness, Fault> {
    let operation = open.operation;
    // A skip must hide neither a doubt nor a person's decision to send it.
    let may_skip = workflow.lateness.skips && operation.doubt.is_none() && operation.decisions.is_empty();
    if is_too_old(open, workflow) {
        return Ok(late("the event is older than its workflow's `max_age`".to_owned(), may_skip));
    }
    let is_first_step = operation.run.is_none();
    let version = match workflow.lateness.version_of(&workflow.name, event) {
        Ok(Some(version)) if is_first_step => version,
        Err(problem) if is_first_step => return Ok(Timeliness::Late(Next::held(problem))),
        _ => return Ok(Timeliness::InTime(None)),
    };
    let last = last_version(open, workflow, store)?;
    let to_compare = last.as_ref().filter(|_| !operation.has_overruled(Code::LateEvent));
    Ok(match to_compare.map(|last| (is_older(&version, last), last)) {
        Some((Some(true), last)) => {
            late(format!("its version is {version}, and {last} was applied for its key"), may_skip)
        }
        Some((None, last)) => late(format!("its version, {version}, cannot be compared with {last}"), false),
        _ => Timeliness::InTime(Some(version_memo(open, workflow, version, last))),
    })
}

fn late(why: String, may_skip: bool) -> Timeliness {
    let advice = if may_skip { "" } else { " Retry to send it all the same, or cancel it." };
    let held = Next::held(Problem::new(Code::LateEvent, format!("{why}.{advice}")));
    Timeliness::Late(if may_skip { Next { state: OperationState::Skipped, ..held } } else { held })
}

/// How many items the step's list has, or the operation's next state if it has none or cannot be read.
pub fn count_items(
    open: &OperationView,
    workflow: &Workflow,
    step: &Step,
    event: &Event,
) -> Result<u16, Next> {
    let earlier = workflow.earlier(open.event, open.place());
    let count = step.count_items(event, open.operation.key, &earlier).map_err(Next::held)?;
    let items = open.event.operations.iter().filter_map(|other| other.item.as_deref());
    let lists: BTreeMap<_, _> = items.map(|it| (it.list, it.count)).collect();
    if lists.into_values().map(usize::from).sum::<usize>() + count > ITEMS_PER_EVENT {
        let why = format!(
            "its event's lists are over the limit of {ITEMS_PER_EVENT} items together. No item was called."
        );
        return Err(Next::held(Problem::new(Code::ListInvalid, why)));
    }
    if count == 0 { Err(Next::state(OperationState::Skipped)) } else { Ok(count as u16) }
}

/// The operation's next state if it has nothing to send: its condition does not hold or cannot be evaluated, or it
/// is a wait.
pub fn instead_of_a_call(
    open: &OperationView,
    workflow: &Workflow,
    step: &Step,
    event: &Event,
) -> Option<Next> {
    let (key, earlier) = (open.operation.key, workflow.earlier(open.event, open.place()));
    match step.applies(event, key, &earlier) {
        Ok(true) => {}
        Ok(false) => return Some(Next::state(OperationState::Skipped)),
        Err(problem) => return Some(Next::held(problem)),
    }
    let waiting = |due_ms| Next { due_ms: Some(due_ms), ..Next::state(OperationState::Waiting) };
    Some(step.due_ms(event, key, &earlier, open.shard.now.wall_ms)?.map_or_else(Next::held, waiting))
}

/// Whether a person has looked at this compensation's request, and so it need not match the step that it
/// undoes.
pub fn is_checked_by_a_person(operation: &Operation) -> bool {
    operation.has_overruled(Code::RequestChanged)
        || operation.case.as_ref().is_some_and(|case| case.corrects.is_some())
}

/// Whether a step that was sent would be other bytes today, as when a release computes an amount differently.
/// A step that reads the environment is not compared, since secrets are rotated.
pub fn renders_differently(sent: &OperationView, event: &Event) -> bool {
    sent.route.is_some_and(|route| !route.step.uses_environment() && !sent.renders_as_sent(route, event))
}

pub fn step_changed() -> Problem {
    Problem::new(
        Code::RequestChanged,
        "the step that it undoes no longer renders to the bytes that were sent, so it may undo another amount. It \
         was not sent. Compare its request in `show` with what the target has, then retry, correct or cancel it.",
    )
}

/// A model's answer is approved after its call, so only other steps wait here.
pub fn needs_approval(operation: &Operation, step: &Step) -> bool {
    // A correction of an earlier step changes the request, and so takes its approval back.
    let mut actions = operation.decisions.iter().rev().map(|decision| decision.action);
    let latest = actions.find(|action| matches!(action, Action::Approve | Action::Correct));
    step.approval && !step.is_model() && latest != Some(Action::Approve)
}
