//! The repairs that change where a shard reads: `repair accept-gap` and `repair move`.
//!
//! Each is worked out from a replay, so that it can be previewed, and is then executed as a command.

use std::ops::{Range, RangeBounds};

use crate::{
    engine::{
        commands::{
            command::{Command, Sealed},
            refusals::refuse,
        },
        coordinator::Engine,
        log::replay::Replay,
        log::startup::{Source, check_cluster},
        state::fold::State,
        store::Store,
    },
    model::{Code, Entry, Fault, RecordLocation, SourceBinding, Tally},
};

/// False for a shard that has not started or that reads a file, since it has no position in Kafka.
pub fn can_reposition(replay: &Replay, source: &Source) -> Result<bool, Fault> {
    let binding = &replay.state.meta.binding;
    if replay.cursor.is_none() || binding.cluster.is_none() {
        return Ok(false);
    }
    check_cluster(binding, source.cluster.as_deref()).map(|()| true)
}

/// Offsets that Kafka dropped before the shard was done with them. Executing it gives them up.
pub struct Gap {
    pub offsets: Range<i64>,
    /// How many of them were never read.
    pub unread: i64,
    /// How many open events lose their record. They are held until another copy arrives.
    pub begun: usize,
}

impl Gap {
    pub fn find(state: &State, source: &Source) -> Option<Self> {
        let offsets = state.position()..source.first_offset;
        (!offsets.is_empty()).then(|| Self {
            unread: (offsets.end - state.meta.read).max(0),
            begun: state.pins().within(..offsets.end).count(),
            offsets,
        })
    }
}

impl Sealed for Gap {}

impl Command for Gap {
    type Output = ();

    fn apply<S: Store>(self, engine: &mut Engine<S>) -> Result<(), Fault> {
        give_up_records(engine, ..self.offsets.end);
        let meta = &engine.state().meta;
        let (next_offset, last_record) = (meta.read.max(self.offsets.end), meta.last_record);
        engine.overwrite(Entry::Read { next_offset, tally: Tally::default(), last_record, copies: None });
        Ok(())
    }
}

#[derive(Clone, Copy, Debug)]
pub enum NewPosition {
    Earliest,
    Latest,
    Offset(i64),
}

/// Makes the shard read on from another offset. Its receipts stay, so known events count as duplicates.
pub struct PositionMove {
    pub from: i64,
    pub to: i64,
    /// How many unread records it passes over.
    pub skipped: i64,
}

impl PositionMove {
    pub fn new(state: &State, source: &Source, position: NewPosition) -> Result<Self, Fault> {
        let Source { first_offset, end_offset, .. } = *source;
        let to = match position {
            NewPosition::Earliest => first_offset,
            NewPosition::Latest => end_offset,
            NewPosition::Offset(offset) => offset,
        };
        if !(first_offset..=end_offset).contains(&to) {
            let why = format!("its offsets go from {first_offset} to {end_offset}.");
            return Err(Fault::Stop(refuse(Code::BadRequest, why)));
        }
        Ok(Self { from: state.position(), to, skipped: (to - state.meta.read).max(0) })
    }
}

impl Sealed for PositionMove {}

impl Command for PositionMove {
    type Output = ();

    /// The topic may have been recreated, so nothing may go on relying on an old offset: no open event, and no
    /// cut-over.
    fn apply<S: Store>(self, engine: &mut Engine<S>) -> Result<(), Fault> {
        give_up_records(engine, ..);
        let meta = engine.state().meta.clone();
        let (first_segment, horizon_ms) = (meta.first_segment, meta.cutover_horizon_ms());
        engine.overwrite(Entry::Forget { first_segment, horizon_ms });
        engine.overwrite(Entry::SourceBinding(Box::new(SourceBinding { cutover: None, ..meta.binding })));
        let tally = Tally::default();
        engine.overwrite(Entry::Read { next_offset: self.to, tally, last_record: None, copies: None });
        Ok(())
    }
}

/// The open events that pin these offsets no longer expect to read their records there.
fn give_up_records<S: Store>(engine: &mut Engine<S>, offsets: impl RangeBounds<i64>) {
    let events: Vec<u64> = engine.state().pins().within(offsets).map(|(_, event)| event).collect();
    for event in events {
        engine.overwrite(Entry::Park { event, record: RecordLocation::Gone });
    }
}
