//! Finding events by ID, whether they are still in memory or only in the ledger.

use super::fold::State;
use crate::{
    engine::store::Store,
    model::{Classification, EventId, EventState, Fault},
};

/// Those in the ledger come first, and the oldest first.
pub fn events_with(state: &State, store: &impl Store, id: &EventId) -> Result<Vec<EventState>, Fault> {
    events_under(state, store, id, id.fingerprint())
}

/// The same for an ID that is indexed under another fingerprint than its own, as a version memo is.
pub fn events_under(
    state: &State,
    store: &impl Store,
    id: &EventId,
    fingerprint: u64,
) -> Result<Vec<EventState>, Fault> {
    let mut in_memory: Vec<&EventState> = state.with_fingerprint(fingerprint).collect();
    in_memory.sort_by_key(|event| event.number);
    // Only the latest version counts, so one in memory spares reading the ledger.
    if let Some(&latest) = in_memory.last()
        && latest.classification == Classification::LastVersion
        && latest.has_id(id)
    {
        return Ok(vec![latest.clone()]);
    }
    let stored = store.receipts(fingerprint)?.into_iter();
    Ok(stored.chain(in_memory.into_iter().cloned()).filter(|event| event.has_id(id)).collect())
}

/// Whatever their IDs. Those in the ledger come first.
pub fn events_by_fingerprint(
    state: &State,
    store: &impl Store,
    fingerprint: u64,
) -> Result<Vec<EventState>, Fault> {
    let mut events = store.receipts(fingerprint)?;
    events.extend(state.with_fingerprint(fingerprint).cloned());
    Ok(events)
}
