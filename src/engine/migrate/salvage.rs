//! Puts together what is left of a shard's history, from its ledger and from journals that may be damaged, short
//! or not the same journal.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::host::{EachReceipt, Receipts};
use crate::engine::state::history::events_by_fingerprint;
use crate::{
    engine::{
        coordinator::Engine, intake::classify::receipt_key, log::replay::Replay, log::startup::Mark,
        state::fold::State, store::Store,
    },
    model::{Definitions, EventState, Fault, ShardMeta},
};

/// One surviving account of the shard.
pub struct Witness {
    mark: Mark,
    state: State,
    receipts: Box<dyn Receipts>,
}

impl Witness {
    /// `None` if the replay knows nothing: it has read no record, or only the placeholder of an unfinished rewrite.
    pub fn new(replay: Replay, receipts: impl Receipts + 'static) -> Option<Self> {
        let mark = Mark::of(replay.cursor.as_ref()?);
        let is_placeholder = replay.state.meta.binding.closed.is_some() && mark.sequence == 1;
        (!is_placeholder).then(|| Self { mark, state: replay.state, receipts: Box::new(receipts) })
    }
}

pub struct Salvage {
    /// That of the witness that went furthest. `None` if there is no witness.
    pub(super) meta: Option<ShardMeta>,
    pub(super) definitions: Definitions,
    pub(super) open: Vec<EventState>,
    /// For the new journal: higher than that of any journal that is remembered.
    pub generation: u32,
    /// Furthest first.
    witnesses: Vec<Witness>,
}

impl Salvage {
    /// The witness that went furthest has the last word. An open event of another journal is kept too, if no
    /// further witness has heard of it. `committed` is what the group's commit metadata remembers.
    pub fn new(mut witnesses: Vec<Witness>, committed: Option<Mark>) -> Result<Self, Fault> {
        witnesses.sort_by_key(|witness| Reverse((witness.mark.journal.generation, witness.mark.sequence)));
        let marks = witnesses.iter().map(|witness| witness.mark).chain(committed);
        let generation = marks.map(|mark| mark.journal.generation).max().unwrap_or(0) + 1;
        let (mut definitions, mut open) = (Definitions::default(), Vec::new());
        let Some(furthest) = witnesses.first() else {
            return Ok(Self { meta: None, definitions, open, generation, witnesses });
        };
        let (mut meta, mut known) = (furthest.state.meta.clone(), HashSet::default());
        for (rank, Witness { mark, state, receipts }) in witnesses.iter().enumerate() {
            definitions.workflows.extend(state.definitions.workflows.clone());
            definitions.targets.extend(state.definitions.targets.clone());
            meta.horizon_ms = meta.horizon_ms.max(state.meta.horizon_ms);
            for event in state.open_events().filter(|_| rank == 0 || mark.journal != furthest.mark.journal) {
                if known.insert(receipt_key(&event)) || rank == 0 {
                    let number = if rank == 0 { event.number } else { meta.next_number };
                    meta.next_number = meta.next_number.max(number + 1);
                    open.push(EventState { number, ..event.into_owned() });
                }
            }
            receipts.visit(&mut |receipt| {
                known.insert(receipt_key(&receipt));
                Ok(())
            })?;
        }
        Ok(Self { meta: Some(meta), definitions, open, generation, witnesses })
    }

    /// Whether the shard read a file of records, and not Kafka.
    pub fn is_of_file(&self) -> bool {
        self.meta.as_ref().is_some_and(|meta| meta.binding.cluster.is_none())
    }
}

/// Each receipt once, numbered after the open events.
impl Receipts for Salvage {
    fn visit(&self, each: EachReceipt<'_>) -> Result<(), Fault> {
        let mut seen: HashSet<_> = self.open.iter().map(receipt_key).collect();
        let mut number = self.meta.as_ref().map_or(0, |meta| meta.next_number);
        for witness in &self.witnesses {
            witness.receipts.visit(&mut |receipt| {
                if seen.insert(receipt_key(&receipt)) {
                    each(EventState { number, ..receipt })?;
                    number += 1;
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// The shard's events, open or finished, that have this fingerprint. One that has given way to another shard's
/// is left out, so that it is no reason not to bring that one here.
pub(super) fn known_as<S: Store>(engine: &Engine<S>, fingerprint: u64) -> Result<Vec<EventState>, Fault> {
    let mut known = events_by_fingerprint(engine.state(), &engine.store, fingerprint)?;
    known.retain(|event| {
        event.is_finished() || !(0..event.operations.len()).any(|place| event.gives_way(place))
    });
    Ok(known)
}
