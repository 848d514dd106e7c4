//! Memos: what a shard remembers across events, such as the last version of each Kafka key. Each is stored
//! as a receipt of its own, under an ID that no event has.

use crate::{
    config::Workflow,
    engine::{
        sabotage::Sabotage,
        state::history::{events_under, events_with},
        store::Store,
        view::OperationView,
    },
    model::{
        Classification, Digest, EventId, EventState, Fault, Memo, Operation, OperationKey, OperationState,
        SUPERSEDING,
    },
};

/// The last version applied for the Kafka key of the run that `first` begins, leaving that run out.
pub fn last_version(
    first: &OperationView,
    workflow: &Workflow,
    store: &impl Store,
) -> Result<Option<String>, Fault> {
    let (state, id) = (first.shard.state, version_id(first.event, workflow));
    let latest = events_under(state, store, &id, id.fingerprint() | SUPERSEDING)?
        .pop()
        .and_then(|receipt| receipt.memo);
    let Some(memo) = latest.filter(|_| !Sabotage::ForgetVersion.is_on()) else { return Ok(None) };
    let had_no_effect = |step: &Operation| {
        step.state.is_final() && step.state != OperationState::Succeeded && !step.may_have_happened()
    };
    let came_to_nothing = |event: &EventState| {
        let place = event.operations.iter().position(|operation| operation.key == memo.operation);
        place.is_some_and(|place| {
            event
                .run_of(place)
                .all(|(_, step)| step.undoes.is_some() || step.is_on_failure() || had_no_effect(step))
        })
    };
    let is_own = memo.operation == first.operation.key && first.event.has_id(&memo.holder);
    let is_void = is_own || events_with(state, store, &memo.holder)?.iter().any(came_to_nothing);
    Ok(if is_void { memo.previous } else { memo.version })
}

/// Says that the run which `first` begins applies `version`, in place of `previous`.
pub fn version_memo(
    first: &OperationView,
    workflow: &Workflow,
    version: String,
    previous: Option<String>,
) -> Box<EventState> {
    let (id, digest) = (version_id(first.event, workflow), Digest::of(version.as_bytes()));
    let mut receipt = memo_about(first.event, id, Classification::LastVersion, digest, first.operation.key);
    if let Some(memo) = &mut receipt.memo {
        (memo.version, memo.previous) = (Some(version), previous);
    }
    receipt
}

fn version_id(event: &EventState, workflow: &Workflow) -> EventId {
    EventId::of_memo([b"version", workflow.id.as_bytes(), &event.key.unwrap_or(0).to_be_bytes()])
}

pub fn memo_about(
    event: &EventState,
    id: EventId,
    classification: Classification,
    digest: Digest,
    operation: OperationKey,
) -> Box<EventState> {
    let holder = event.id.clone().expect("an event that has a run has an ID");
    Box::new(EventState {
        id: Some(id),
        digest: Some(digest),
        key: event.key,
        placement: event.placement,
        created_ms: event.created_ms,
        memo: Some(Box::new(Memo::about(holder, operation))),
        ..EventState::blank(0, classification, 0)
    })
}
