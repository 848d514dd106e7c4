//! How far the source has been read, and how far that may be committed.

use std::sync::Arc;

use super::{classify::record_digest, misspellings::is_misspelt};
use crate::{
    engine::{log::writer::Writer, state::fold::State, store::Checkpoint},
    model::{Classification, Code, EventState, Operation, OperationState, Problem, Record, RecordLocation},
};

/// This many held records in a row point to a wrong setting, so reading pauses.
const BAD_RECORDS_TO_PAUSE: u32 = 20;

pub struct SourcePosition {
    next_offset: i64,
    /// The position of the last checkpoint that the ledger has.
    durable: i64,
    /// The latest record, until its digest is journaled.
    last_record: Option<Arc<Record>>,
    bad_records_in_a_row: u32,
    /// The source is a file, open events have lost their records, and only copies have been read so far.
    awaits_copies: bool,
}

impl SourcePosition {
    pub fn new(state: &State) -> Self {
        Self {
            // The last record is read once more, to see that its offset still holds the same one.
            next_offset: state.meta.last_record.map_or(i64::MAX, |last| last.0).min(state.position()),
            durable: state.position(),
            last_record: None,
            bad_records_in_a_row: 0,
            awaits_copies: false,
        }
    }

    /// A file cannot be read from an offset, so open events get their records back only from copies.
    pub fn start_file(&mut self, state: &State) {
        self.next_offset = state.meta.read;
        self.awaits_copies = state.active_events().any(|event| event.record == RecordLocation::Gone);
    }

    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    pub fn durable(&self) -> i64 {
        self.durable
    }

    pub fn saved(&mut self, checkpoint: &Checkpoint) {
        self.durable = checkpoint.position;
    }

    pub fn advance_to(&mut self, offset: i64) {
        self.next_offset = self.next_offset.max(offset);
    }

    pub fn rewind_to(&mut self, offset: i64) {
        self.next_offset = self.next_offset.min(offset);
    }

    /// Moves past a record that has been read for the first time.
    pub fn advance_past(&mut self, offset: i64, record: Arc<Record>) {
        self.next_offset = offset + 1;
        self.last_record = Some(record);
    }

    /// Whether an open event's record lies ahead in the source.
    pub fn has_records_to_read_again(&self, state: &State) -> bool {
        state.pins().within(self.next_offset..).next().is_some()
    }

    /// Whether reading on may give an open event its record back.
    pub fn owes_records(&self, state: &State) -> bool {
        self.awaits_copies || self.has_records_to_read_again(state)
    }

    /// Notes an event that was begun from the source. Returns the reason to pause reading, if there is one.
    pub fn note_new_event(&mut self, event: &EventState) -> Option<Problem> {
        self.awaits_copies = false;
        // A near miss of a type does not count, since only reading on can show that it is no typo.
        if !matches!(event.classification, Classification::Matched | Classification::Invalid)
            || is_misspelt(event)
        {
            return None;
        }
        let is_bad = |operation: &&Operation| {
            operation.state == OperationState::Held
                && operation.doubt.is_none()
                && !operation.has_code(Code::IdentityConflict)
        };
        let problem =
            event.operations.iter().filter(is_bad).find_map(|operation| operation.problem.as_deref());
        self.bad_records_in_a_row = if problem.is_some() { self.bad_records_in_a_row + 1 } else { 0 };
        let last = problem.filter(|_| self.bad_records_in_a_row >= BAD_RECORDS_TO_PAUSE)?;
        self.bad_records_in_a_row = 0;
        let message = format!(
            "{BAD_RECORDS_TO_PAUSE} records in a row were held, so reading has paused and the rest stay in \
             the source. Fix the cause, then run `oncebox resume`. The last one: {last}"
        );
        Some(Problem::new(Code::BadRecords, message))
    }

    /// Journals the position if it has moved. The entry goes last in its write, after those of the records it
    /// covers.
    pub fn journal(&mut self, writer: &mut Writer) {
        let state = writer.state();
        if writer.batch().tally().records > 0 || self.next_offset > state.meta.read {
            let last = self.last_record.take().filter(|_| state.can_read_source_again());
            let last_record = last.map(|last| (last.offset, record_digest(&last))).or(state.meta.last_record);
            writer.emit_position(self.next_offset, last_record);
        }
    }
}
