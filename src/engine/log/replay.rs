//! Reading a journal into a state, and taking it over with an `Open`.

use bytes::Bytes;

use super::chain;
use crate::{
    engine::state::fold::State,
    model::{Code, Cursor, Entry, Fault, Frame, Header, JournalId, Owner, ShardMeta, push_cbor},
};

#[derive(Default)]
pub struct Replay {
    pub state: State,
    /// `None` until a record has been read.
    pub cursor: Option<Cursor>,
}

impl Replay {
    pub fn read(&mut self, offset: i64, bytes: &[u8]) -> Result<(), Fault> {
        let frame = Frame::read(bytes)?;
        if chain::follow(&mut self.cursor, offset, &frame.header, bytes)? {
            frame.each_entry().try_for_each(|entry| self.state.apply(entry?))?;
        }
        Ok(())
    }

    /// Checks, at the end of the journal, that reading began where nothing was missing.
    pub fn check_whole(&self) -> Result<(), Fault> {
        let Some((first, _)) = self.cursor.as_ref().and_then(|cursor| cursor.bases.first()) else {
            return Ok(());
        };
        let meta = &self.state.meta;
        if *first > meta.first_segment {
            return Err(Fault::journal_truncated());
        }
        if meta.bases.is_empty() {
            return Err(Fault::stop(
                Code::MoveUnfinished,
                "a command that was writing this journal did not finish. Its source is untouched. Run the \
                 same `migrate`, `recover` or `repair` again.",
            ));
        }
        Ok(())
    }

    /// The `Open` that follows what has been read. `None` if the journal is empty.
    pub fn open_record(&self, epoch: u64, owner: Owner) -> Option<Bytes> {
        let cursor = self.cursor.as_ref()?;
        let header = Header {
            journal: cursor.journal,
            epoch,
            sequence: cursor.sequence + 1,
            confirmed: cursor.sequence,
            previous: None,
            base: None,
            open: Some(owner),
        };
        Some(Frame::write(&header, &[]))
    }

    /// Whether the latest `Open` read is this epoch's.
    pub fn is_owned_by(&self, epoch: u64) -> bool {
        self.cursor.as_ref().is_some_and(|cursor| cursor.epoch == epoch)
    }
}

/// A journal's first record: an `Open` and a base in one. Unless it is `whole`, its writer goes on
/// with the events that the journal inherits, and then `BaseEnd`.
pub fn first_record(journal: JournalId, epoch: u64, owner: Owner, meta: ShardMeta, whole: bool) -> Bytes {
    let header = Header {
        journal,
        epoch,
        sequence: 1,
        confirmed: 0,
        previous: None,
        base: Some(meta.segment),
        open: Some(owner),
    };
    let mut entries = Vec::new();
    push_cbor(&mut entries, &Entry::Base(Box::new(meta)));
    if whole {
        push_cbor(&mut entries, &Entry::BaseEnd);
    }
    Frame::write(&header, &entries)
}

#[cfg(test)]
mod tests;
