//! A replay of one journal for an export, apart from the shard's own. A few are kept warm between
//! pages, so that an export reads each record once.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    cursor::Place,
    rows::{DraftRow, RowWriter},
};
use crate::{
    engine::{follow, log::chain::cursor_at},
    model::{Code, Cursor, Definitions, Digest, Entry, EventState, Fault, Frame, ShardId},
    storage::journal::Bookmark,
};

/// Readers kept between pages. Each holds its shard's open events.
const WARM_READERS: usize = 8;
const WARM_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Reader {
    row_writer: RowWriter,
    /// The last valid record.
    cursor: Option<Cursor>,
    /// The hash links of the record before it and of the record itself. An erasure changes neither.
    previous: Digest,
    link: Option<Digest>,
    /// That record's rows, unless the record lay before the cursor.
    pub rows: Option<Vec<DraftRow>>,
    /// The offset of the latest whole base, or of the one that it began at.
    base: i64,
    pub next_offset: i64,
    pub bookmark: Bookmark,
}

impl Reader {
    pub fn at(base: i64) -> Self {
        Self { base, next_offset: base, ..Self::default() }
    }

    /// For a record after the journal's first `base`, which it takes for valid. See [`RowWriter::midway`].
    pub fn midway(offset: i64, base: i64, definitions: Definitions) -> Self {
        Self { next_offset: offset, row_writer: RowWriter::midway(definitions), ..Self::at(base) }
    }

    /// See [`RowWriter::gap`].
    pub fn gap(&self) -> Option<usize> {
        self.row_writer.gap
    }

    /// See [`RowWriter::event`].
    pub fn event(&self, number: u64) -> Option<&EventState> {
        self.row_writer.event(number)
    }

    pub fn stands_at(&self, cursor: &Cursor) -> bool {
        self.cursor.as_ref().is_some_and(|own| (own.link, own.sequence) == (cursor.link, cursor.sequence))
    }

    /// Says whether the record was valid. Records before the sequence `from` make no rows.
    pub fn read(&mut self, offset: i64, bytes: &[u8], from: u64) -> Result<bool, Fault> {
        if self.cursor.is_none() && offset != self.next_offset {
            return Err(Fault::stop(Code::Unavailable, "its journal was being trimmed. Ask again."));
        }
        let frame = Frame::read(bytes)?;
        self.next_offset = offset + 1;
        let is_valid = match &mut self.cursor {
            none @ None if self.row_writer.is_midway => {
                none.replace(cursor_at(offset, &frame.header, bytes)).is_none()
            }
            cursor => follow(cursor, offset, &frame.header, bytes)?,
        };
        let Some(cursor) = self.cursor.as_ref().filter(|_| is_valid) else { return Ok(false) };
        let entries = frame.entries()?;
        // A base that a crash has cut short is no place to begin.
        if entries.iter().any(|entry| matches!(entry, Entry::BaseEnd)) {
            self.base = cursor.bases.last().map_or(self.base, |(_, offset)| *offset);
        }
        let (previous, link) = cursor.first_links(&frame.header, &entries, self.link);
        (self.previous, self.link) = (previous, Some(link));
        let (record, makes_rows) = ((cursor.sequence, link), cursor.sequence >= from);
        self.rows = self.row_writer.record(record, frame.header.open, entries, makes_rows)?;
        Ok(true)
    }

    /// The place before that row of the last record, or with `None` after the record.
    pub fn place(&self, row: Option<&DraftRow>) -> Option<Place> {
        let cursor = self.cursor.as_ref()?;
        let (spot, link) = match row {
            Some(row) => (row.spot, self.previous),
            None => ((cursor.sequence + 1, 0, 0), self.link?),
        };
        let journal = cursor.journal.lineage();
        Some(Place { journal, spot, link: link_hash(link), base: self.base, is_done: false, ends_at: None })
    }

    /// Whether it has reached the record that `place` names, by another history.
    pub fn contradicts(&self, place: &Place) -> bool {
        self.sequence() == place.spot.0 && link_hash(self.previous) != place.link
            || self.sequence() + 1 == place.spot.0
                && self.link.is_some_and(|link| link_hash(link) != place.link)
    }

    /// Of the last valid record.
    pub fn sequence(&self) -> u64 {
        self.cursor.as_ref().map_or(0, |cursor| cursor.sequence)
    }

    /// Whether it can read on to `place`. If the journal has been cut past the reader's last record, it may be
    /// another journal by now, whose records the reader would take for void.
    fn can_serve(&self, place: &Place, offsets: &Range<i64>) -> bool {
        self.cursor.as_ref().is_some_and(|cursor| {
            place.is_in(cursor.journal)
                && offsets.contains(&cursor.offset)
                && cursor.sequence < place.spot.0 + u64::from(self.rows.is_some())
        })
    }
}

fn link_hash(link: Digest) -> u16 {
    u16::from_be_bytes([link.0[0], link.0[1]])
}

#[derive(Default)]
pub struct Readers(Mutex<Vec<Warm>>);

struct Warm {
    shard: ShardId,
    reader: Reader,
    /// Its export has more pages of the shard to ask for.
    is_midway: bool,
    since: Instant,
}

impl Readers {
    /// Takes out the reader that has least left to read before `place`.
    pub(super) fn take(&self, shard: &ShardId, place: &Place, offsets: &Range<i64>) -> Option<Reader> {
        let mut warm = self.0.lock();
        let fitting = (0..warm.len())
            .filter(|index| warm[*index].shard == *shard && warm[*index].reader.can_serve(place, offsets));
        let best = fitting.max_by_key(|index| warm[*index].reader.sequence())?;
        Some(warm.swap_remove(best).reader)
    }

    pub(super) fn keep(&self, shard: &ShardId, reader: Reader, is_midway: bool) {
        // Void records at the end may be another journal's, which only a new reader would notice.
        if !is_midway && reader.cursor.as_ref().is_none_or(|cursor| cursor.offset + 1 != reader.next_offset) {
            return;
        }
        let mut warm = self.0.lock();
        warm.push(Warm { shard: shard.clone(), reader, is_midway, since: Instant::now() });
        warm.sort_by_key(|kept| std::cmp::Reverse((kept.is_midway, kept.since)));
        warm.truncate(WARM_READERS);
    }

    /// Later frees the readers that the present page leaves behind, unless another page uses them.
    pub(super) fn expire_later(self: &Arc<Self>) {
        let readers = Arc::downgrade(self);
        tokio::spawn(async move {
            tokio::time::sleep(WARM_FOR * 2).await;
            if let Some(readers) = readers.upgrade() {
                readers.0.lock().retain(|warm| warm.since.elapsed() < WARM_FOR);
            }
        });
    }
}
