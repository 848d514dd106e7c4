//! What one shard asks of another, and what that one's owner or follower answers.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::{
    config::Workflow,
    engine::{
        state::{fold::State, history::events_by_fingerprint},
        store::Store,
    },
    model::{EventId, EventState, Fault, Operation, ShardId, Version},
};

/// For each shard that may know them, some fingerprints of events and of identities' memos.
pub type Query = BTreeMap<ShardId, Vec<u64>>;

/// It may be acted on only once all that it tells is durable.
pub struct Findings {
    pub shard: ShardId,
    /// `migrate` is at work on its journal, or has moved it.
    pub is_closed: bool,
    events: HashMap<u64, Vec<EventState>>,
    /// The `id` of each version.
    workflows: BTreeMap<Version, String>,
}

impl Findings {
    /// The events with these fingerprints, and those that memos among them are about.
    pub fn of(
        shard: &ShardId,
        state: &State,
        store: &impl Store,
        fingerprints: &[u64],
    ) -> Result<Self, Fault> {
        let (mut events, mut wanted) = (HashMap::default(), fingerprints.to_vec());
        let mut workflows = BTreeMap::new();
        while let Some(fingerprint) = wanted.pop() {
            if events.contains_key(&fingerprint) {
                continue;
            }
            let found = events_by_fingerprint(state, store, fingerprint)?;
            wanted.extend(found.iter().filter_map(|event| Some(event.memo.as_ref()?.holder.fingerprint())));
            for version in
                found.iter().flat_map(|event| &event.operations).filter_map(|operation| operation.workflow)
            {
                let id = || state.definitions.workflows.get(&version).and_then(|text| Workflow::id_in(text));
                workflows.entry(version).or_insert_with(|| id().unwrap_or_default());
            }
            events.insert(fingerprint, found);
        }
        Ok(Self { shard: shard.clone(), is_closed: state.meta.binding.closed.is_some(), events, workflows })
    }

    /// Oldest first.
    pub fn events_with(&self, id: &EventId) -> impl DoubleEndedIterator<Item = &EventState> + use<'_> {
        let found = self.events.get(&id.fingerprint()).into_iter().flatten();
        found.filter(|event| event.has_id(id)).collect::<Vec<_>>().into_iter()
    }

    pub fn workflow_of(&self, operation: &Operation) -> Option<&str> {
        self.workflows.get(&operation.workflow?).map(String::as_str)
    }
}
