//! Fencing by log order: which journal records are valid. Every reader reaches the same answer, so
//! stale, repeated and reordered writes are void for all.

use bytes::Bytes;

use crate::{
    engine::sabotage::Sabotage,
    model::{Cursor, Digest, Fault, Frame, Header},
};

/// Moves `cursor` on to the record if it is valid, and says whether it was.
pub fn follow(
    cursor: &mut Option<Cursor>,
    offset: i64,
    header: &Header,
    bytes: &[u8],
) -> Result<bool, Fault> {
    let Some(at) = cursor else {
        header.base.ok_or_else(Fault::journal_truncated)?;
        *cursor = Some(cursor_at(offset, header, bytes));
        return Ok(true);
    };
    // The record is of another journal: one that lost the race between two first starts, or an erasure's
    // copy that has not been switched to.
    if header.journal != at.journal {
        return Ok(false);
    }
    if header.confirmed > at.sequence {
        return Err(Fault::journal_damaged(format_args!(
            "the journal has lost acknowledged records before offset {offset}"
        )));
    }
    let valid = match header.open {
        // A late copy of the journal's first record would put its empty base over all that came since.
        // An `Open` in an erasure's copy names the record before it, and is void anywhere else.
        Some(_) => {
            header.epoch != at.epoch
                && header.base.is_none()
                && header.previous.is_none_or(|previous| previous == at.link)
        }
        None => header.epoch == at.epoch && header.previous == Some(at.link),
    };
    if valid {
        advance(at, offset, header, Digest::of(bytes));
    }
    Ok(valid)
}

/// For a reader that takes this record for valid.
pub fn cursor_at(offset: i64, header: &Header, bytes: &[u8]) -> Cursor {
    let mut cursor = Cursor {
        journal: header.journal,
        epoch: header.epoch,
        sequence: header.sequence.saturating_sub(1),
        link: Digest::default(),
        offset,
        record: Digest::default(),
        bases: Vec::new(),
        owner: Default::default(),
    };
    advance(&mut cursor, offset, header, Digest::of(bytes));
    cursor
}

fn advance(cursor: &mut Cursor, offset: i64, header: &Header, record: Digest) {
    cursor.link = match &header.open {
        // With the link mixed in, a repeated `Open` starts another chain than its first copy did. So the
        // records that followed the first copy are void after the second.
        Some(owner) => {
            cursor.owner = owner.clone();
            Digest::of_fields([&cursor.link.0[..], &record.0])
        }
        None => record,
    };
    cursor.epoch = header.epoch;
    cursor.sequence = cursor.sequence.saturating_add(1);
    cursor.offset = offset;
    cursor.record = record;
    cursor.bases.extend(header.base.map(|segment| (segment, offset)));
}

/// Encoded entries that will be one record.
#[derive(Default)]
pub struct Chunk {
    pub base: Option<u32>,
    pub entries: Vec<u8>,
}

/// Records on their way to the journal.
pub struct Unconfirmed {
    headers: Vec<(Header, Digest)>,
}

impl Unconfirmed {
    /// Chains `chunks` on to `cursor`.
    pub fn write(cursor: &Cursor, chunks: Vec<Chunk>) -> (Self, Vec<Bytes>) {
        let (mut link, mut headers, mut records) = (cursor.link, Vec::new(), Vec::new());
        for (chunk, sequence) in chunks.into_iter().zip(cursor.sequence + 1..) {
            let header = Header {
                journal: cursor.journal,
                epoch: cursor.epoch,
                sequence,
                confirmed: cursor.sequence,
                previous: Some(link),
                base: chunk.base,
                open: None,
            };
            let record = Frame::write(&header, &chunk.entries);
            link = Digest::of(&record);
            headers.push((header, link));
            records.push(record);
        }
        (Self { headers }, records)
    }

    /// Contiguous offsets prove that no other `Open` lies before the records, and move the cursor.
    /// Otherwise the result is the stretch to read, for [`Self::confirm_by_reading`].
    pub fn confirm(&self, cursor: &mut Cursor, offsets: &[i64]) -> Result<(), std::ops::Range<i64>> {
        let next = cursor.offset + 1;
        let contiguous = offsets.iter().copied().eq(next..next + self.headers.len() as i64);
        if !contiguous && !Sabotage::NoFence.is_on() {
            return Err(next..offsets.iter().max().map_or(next, |last| last + 1));
        }
        for ((header, record), offset) in self.headers.iter().zip(offsets) {
            advance(cursor, *offset, header, *record);
        }
        Ok(())
    }

    pub fn confirm_by_reading(&self, cursor: &mut Cursor, stretch: &[(i64, Bytes)]) -> Result<(), Fault> {
        let mut reader = Some(cursor.clone());
        for (offset, bytes) in stretch {
            let header = Frame::read(bytes)?.header;
            if follow(&mut reader, *offset, &header, bytes)? && header.open.is_some() {
                return Err(Fault::Fenced);
            }
        }
        match (reader, self.headers.last()) {
            (Some(read), Some((_, last))) if read.record == *last => {
                *cursor = read;
                Ok(())
            }
            _ => Err(Fault::Outage("a journal write was acknowledged, but is not there to read".into())),
        }
    }
}

#[cfg(test)]
mod tests;
