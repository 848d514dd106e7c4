//! What an erasure takes out of journal entries: whatever came of a payload or a response. States,
//! codes, IDs and digests stay, so the entries fold to the same operations.

use crate::model::{Code, Decision, Details, Entry, EventState, Next, Note, Operation, Problem};

const ERASED: &str = "its details were erased.";

/// The number of the event that the entry may hold data of.
pub fn event_of(entry: &Entry) -> Option<u64> {
    match entry {
        Entry::Begin(event) | Entry::Carry(event) | Entry::Replace { event, .. } => Some(event.number),
        Entry::Outcome { slot, .. }
        | Entry::Move { slot, .. }
        | Entry::Decide { slot, .. }
        | Entry::Look { slot, .. }
        | Entry::Confirm { slot, .. }
        | Entry::Propose { slot, .. } => Some(slot.event),
        // Named one by one, so that a new kind of entry cannot escape erasure unnoticed.
        Entry::Claim { .. } | Entry::LateArrivalWaitOver(_) | Entry::Adopt { .. } | Entry::Suspect { .. } => {
            None
        }
        Entry::Park { .. } | Entry::ParkRequest { .. } | Entry::Rebind { .. } | Entry::Read { .. } => None,
        Entry::Clock(_)
        | Entry::Workflow(_)
        | Entry::Target(_)
        | Entry::SourceBinding(_)
        | Entry::AdminAction(_) => None,
        Entry::Base(_) | Entry::BaseEnd | Entry::Forget { .. } => None,
        Entry::Rewritten(_) | Entry::Copied { .. } | Entry::GiveWay { .. } => None,
        Entry::Items { .. } | Entry::Batch { .. } | Entry::Unclaim(_) => None,
    }
}

pub fn entry(entry: &mut Entry) {
    match entry {
        Entry::Begin(begun) | Entry::Carry(begun) | Entry::Replace { event: begun, .. } => event(begun),
        Entry::Outcome { outcome, next: then, .. } => {
            (outcome.provider_id, outcome.outputs, outcome.cause) = Default::default();
            next(then);
        }
        Entry::Move { next: then, note: noted, .. } => {
            next(then);
            if let Some(noted) = noted {
                note(noted);
            }
        }
        Entry::Decide { decision: decided, provider_id, .. } => {
            *provider_id = None;
            decision(decided);
        }
        Entry::Look { look, details, next: then, .. } => {
            (look.cause, *details) = (None, Details::default());
            next(then);
        }
        Entry::Confirm { details, next: then, .. } => {
            *details = Details::default();
            if let Some(then) = then {
                next(then);
            }
        }
        Entry::Propose { next: then, .. } => next(then),
        _ => {}
    }
}

fn event(event: &mut EventState) {
    for erased in &mut event.operations {
        operation(erased);
    }
}

fn operation(operation: &mut Operation) {
    (operation.provider_id, operation.outputs) = (None, None);
    for attempt in &mut operation.attempts {
        attempt.cause = None;
    }
    if let Some(look) = &mut operation.look {
        look.cause = None;
    }
    for decided in &mut operation.decisions {
        decision(decided);
    }
    if let Some(reason) = &mut operation.problem {
        problem(reason);
    }
    if let Some(advice) = operation.case.as_mut().and_then(|case| case.advice.as_deref_mut()) {
        note(advice);
    }
}

fn next(next: &mut Next) {
    if let Some(reason) = &mut next.problem {
        problem(reason);
    }
}

fn problem(problem: &mut Problem) {
    if problem.code != Code::RecordErased {
        problem.message = ERASED.to_owned();
    }
}

fn decision(decision: &mut Decision) {
    (decision.outputs, decision.replaced) = (None, None);
}

fn note(note: &mut Note) {
    note.detail.take_if(|_| note.kind == Note::ADVICE);
}
