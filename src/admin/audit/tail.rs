//! The last rows of a journal, without reading it from its start.
//!
//! A reader that begins midway knows only the events that begin after that. So it goes further and further back,
//! until it has enough rows since the last entry that it could not describe.

use std::{collections::VecDeque, ops::Range, time::Instant};

use super::{cursor::Place, filter::Filter, reader::Reader, rows::DraftRow};
use crate::{
    model::Fault,
    storage::{
        journal::{Bookmark, Journal},
        ledger::View,
    },
};

/// How many records it first goes back, and by what factor further.
const FIRST_SPAN: i64 = 4;
const GROWTH: i64 = 4;

/// The last `count` rows that pass the filter, and the place after them. `None` if the journal must be read from its
/// start. Blocks.
pub fn last_rows(
    journal: &dyn Journal,
    offsets: &Range<i64>,
    ledger: &View,
    (filter, count): (&Filter, usize),
    deadline: Instant,
) -> Result<Option<(Vec<DraftRow>, Place)>, Fault> {
    let Some(saved) = ledger.saved()? else { return Ok(None) };
    let starts = std::iter::successors(Some(FIRST_SPAN), |span| span.checked_mul(GROWTH))
        .map(|span| saved.cursor.offset - span);
    for start in starts.take_while(|start| *start > offsets.start && Instant::now() < deadline) {
        let (mut reader, mut rows) =
            (Reader::midway(start, offsets.start, ledger.definitions()?), VecDeque::new());
        // The first record is taken on trust. It was valid if the chain from it leads to the one that the ledger names.
        let (mut is_valid, mut is_whole) = (false, false);
        journal.read_on(start..offsets.end, &mut Bookmark::default(), &mut |offset, bytes| {
            let Ok(is_new) = reader.read(offset, bytes, 0) else { return Ok(false) };
            is_valid |= offset == saved.cursor.offset && reader.stands_at(&saved.cursor);
            let gap = reader.gap().filter(|_| is_new).inspect(|_| rows.clear());
            let new = reader.rows.take().filter(|_| is_new).into_iter().flatten().skip(gap.unwrap_or(0));
            rows.extend(new.filter(|row| filter.admits_in_time(row)));
            rows.drain(..rows.len().saturating_sub(count));
            is_whole = offset + 1 == offsets.end;
            Ok(Instant::now() < deadline)
        })?;
        if let Some(place) = reader.place(None).filter(|_| is_valid && is_whole && rows.len() == count) {
            return Ok(Some((rows.into(), Place { is_done: true, ..place })));
        }
    }
    Ok(None)
}
