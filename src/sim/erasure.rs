//! An erasure's rewrite of the journal, step for step as the runtime does it, under every fault of a write.

use std::collections::BTreeMap;

use super::{
    audit::Origin,
    coverage::Seen,
    opening::cut_while_reading,
    owner::Phase,
    world::{Seat, World},
};
use crate::{
    engine::{Replay, Rewrite, State, Subject, memory::decode_event},
    model::{Cursor, EventState, Fault, Frame, JournalId, Operation, RecordLocation},
};

impl World {
    /// For an owner that has just read its `Open`.
    pub fn copy_journal(
        &mut self,
        seat: Seat,
        subject: Subject,
        state: &State,
        cursor: &Cursor,
    ) -> Result<(), Fault> {
        let mut rewrite = Box::new(Rewrite::new(&subject, state, cursor, self.random.u32(..))?);
        let (journal, mut copy) = (&self.shards[self.place(seat).1].journal, Vec::new());
        for (offset, bytes) in journal.read(rewrite.offsets()).ok_or_else(cut_while_reading)? {
            copy.extend(rewrite.copy(offset, &bytes)?.map(|record| (Origin::Copy, record)));
        }
        self.coverage.note(Seen::JournalCopied);
        self.owners[seat].phase = Phase::Copying { rewrite, subject };
        self.append(seat, copy);
        Ok(())
    }

    /// The copy has been acknowledged.
    pub fn switch_journal(
        &mut self,
        seat: Seat,
        mut rewrite: Box<Rewrite>,
        of: &Subject,
    ) -> Result<(), Fault> {
        let (shard, opened_at) = (self.place(seat).1, rewrite.offsets().end - 1);
        let journal = &self.shards[shard].journal;
        let copy = journal.read(opened_at + 1..journal.end_offset()).ok_or_else(cut_while_reading)?;
        copy.iter().try_for_each(|(offset, bytes)| rewrite.read_back(*offset, bytes))?;
        let switch = rewrite.switch()?;
        self.compare_copy(shard, &rewrite, of)?;
        let origin = Origin::Owner { opened_at, ordinal: 0, written: self.moment() };
        self.owners[seat].phase = Phase::Switching;
        self.append(seat, vec![(origin, switch)]);
        Ok(())
    }

    /// The offset of that journal's first record.
    pub fn start_of(&self, shard: usize, id: JournalId) -> i64 {
        let journal = &self.shards[shard].journal;
        let records = journal.read(journal.first_offset..journal.end_offset()).unwrap_or_default();
        let first = records
            .iter()
            .find(|(_, bytes)| Frame::read(bytes).is_ok_and(|frame| frame.header.journal == id));
        first.expect("a successor lies before the record that names it").0
    }

    /// The copy must fold to all that the journal does, but for the subject's data.
    fn compare_copy(&mut self, shard: usize, rewrite: &Rewrite, subject: &Subject) -> Result<(), Fault> {
        let (mut old, mut new) = (Replay::default(), Replay::default());
        let copy = self.start_of(shard, rewrite.successor())..self.shards[shard].journal.end_offset();
        self.replay(shard, &mut old, rewrite.offsets())?;
        self.replay(shard, &mut new, copy)?;
        let (olds, news) = (events_of(&mut old.state), events_of(&mut new.state));
        let has_data = |operation: &Operation| operation.outputs.is_some() || operation.provider_id.is_some();
        let gist = |operation: &Operation| {
            (
                operation.key,
                operation.state,
                operation.request,
                operation.doubt,
                operation.attempt_count(),
                operation.revision(),
            )
        };
        let mut agrees = old.state.meta == new.state.meta && olds.keys().eq(news.keys());
        for (old, new) in olds.values().zip(news.values()) {
            if subject.covers(old) && (old.is_finished() || old.record == RecordLocation::Erased) {
                self.coverage.note_if(old.operations.iter().any(has_data), Seen::OutputErased);
                agrees &= !new.operations.iter().any(has_data)
                    && old.operations.iter().map(gist).eq(new.operations.iter().map(gist))
                    && *new == EventState { operations: new.operations.clone(), ..old.clone() };
            } else {
                agrees &= old == new;
            }
        }
        if !agrees {
            self.violate("replay", format!("the copy of shard {shard}'s journal differs from it"));
        }
        Ok(())
    }
}

/// By number and, for a receipt, the segment with which it expires.
fn events_of(state: &mut State) -> BTreeMap<(u64, Option<u32>), EventState> {
    let receipts = state.checkpoint().receipts.into_iter();
    let finished =
        receipts.map(|receipt| ((receipt.number, Some(receipt.segment)), decode_event(&receipt.bytes)));
    finished.chain(state.open_events().map(|event| ((event.number, None), event.into_owned()))).collect()
}
