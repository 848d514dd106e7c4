//! The last rows of the events that a text names, without reading the journal from its start.
//!
//! The ledger says which events those are. Events begin in the order of their numbers, so each one's first entry can
//! be searched for. Its rows end where the entries since then have made it what the ledger has, which also proves that
//! those records were valid.

use std::{cell::Cell, collections::BTreeMap, ops::Range, time::Instant};

use super::{AuditKind, cursor::Place, filter::Filter, reader::Reader, rows::DraftRow};
use crate::{
    model::{Entry, EventState, Fault, Frame},
    storage::{
        journal::{Bookmark, Browser, Journal},
        ledger::View,
    },
};

/// To read past this many events is quicker than to search again.
const NEAR: u64 = 1_024;
/// A reader begins this many records early, since a record gives the time only if that has changed. It tries the next
/// if it has begun at a record that the chain cannot be followed from, such as an `Open`.
const LEADS: [i64; 3] = [2, 7, 64];
const FIRST_SPAN: i64 = 64;

pub struct Search<'a> {
    pub journal: &'a dyn Journal,
    pub ledger: &'a View,
    pub filter: &'a Filter<'a>,
    pub deadline: Instant,
}

impl Search<'_> {
    /// The last `count` rows that pass the filter, as far as the ledger has come, and the place there. `None` if the
    /// journal must be read from its start. Blocks.
    pub fn last_rows(&self, start: i64, count: usize) -> Result<Option<(Vec<DraftRow>, Place)>, Fault> {
        let events = self.last_changed(count + 1)?;
        let Some(saved) = self.ledger.saved()? else { return Ok(None) };
        let (offsets, mut rows) = (start..saved.cursor.offset + 1, BTreeMap::new());
        // In which record some events begin, by their numbers.
        let mut marks = BTreeMap::from([(saved.meta.next_number, saved.cursor.offset)]);
        for (place, event) in events.iter().enumerate() {
            if rows.len() == count && rows.values().all(|row: &DraftRow| row.at_ms >= event.at_ms) {
                break;
            }
            // There may be more events than these.
            let begun = if place < count { self.beginning(event.number, start, &mut marks)? } else { None };
            let own = begun.map(|begun| self.rows_of(event, begun, &offsets)).transpose()?.flatten();
            let Some(own) = own else { return Ok(None) };
            rows.extend(own.into_iter().map(|row| (row.spot, row)));
            while rows.len() > count {
                rows.pop_first();
            }
        }
        let mut last = Reader::midway(saved.cursor.offset, start, Default::default());
        self.read(saved.cursor.offset..offsets.end, &mut |offset, bytes| {
            last.read(offset, bytes, 0).map(|_| false)
        })?;
        let place = last.place(None).filter(|_| last.stands_at(&saved.cursor));
        Ok(place.map(|place| (rows.into_values().collect(), Place { is_done: true, ..place })))
    }

    /// At most `count` of the events that the text names, the last changed first.
    fn last_changed(&self, count: usize) -> Result<Vec<EventState>, Fault> {
        let selector = &self.filter.selector;
        let (mut events, since_ms) = (BTreeMap::new(), Cell::new(selector.time_ms.start));
        let mut add = |event: EventState| {
            if event.at_ms >= since_ms.get()
                && selector.names(event.terms(event.fingerprint(), &event.operations))
            {
                events.insert((event.at_ms, event.number), event);
            }
            if events.len() > count {
                events.pop_first().inspect(|((at_ms, _), _)| since_ms.set(*at_ms));
            }
            Ok(())
        };
        self.ledger.each_open_from(0, |event| add(event).map(|()| true))?;
        let terms = selector.terms.as_deref().unwrap_or_default();
        self.ledger.each_receipt_with(terms, &|_, latest_ms| latest_ms >= since_ms.get(), &mut add)?;
        Ok(events.into_values().rev().collect())
    }

    fn rows_of(
        &self,
        event: &EventState,
        begun: i64,
        offsets: &Range<i64>,
    ) -> Result<Option<Vec<DraftRow>>, Fault> {
        let definitions = self.ledger.definitions()?;
        for from in LEADS.map(|lead| begun - lead) {
            let mut reader = match from > offsets.start {
                true => Reader::midway(from, offsets.start, definitions.clone()),
                false => Reader::at(offsets.start),
            };
            let (mut rows, mut is_whole) = (Vec::new(), false);
            self.read(reader.next_offset..offsets.end, &mut |offset, bytes| {
                let Ok(is_new) = reader.read(offset, bytes, 0) else { return Ok(false) };
                let new = reader.rows.take().filter(|_| is_new).into_iter().flatten();
                rows.extend(new.filter(|row| row.number == Some(event.number)));
                is_whole = reader.event(event.number) == Some(event);
                Ok(!is_whole && (offset < begun || !rows.is_empty()))
            })?;
            if rows.first().is_some_and(|first| first.row.kind == AuditKind::Read) {
                rows.retain(|row| self.filter.admits_in_time(row));
                return Ok(is_whole.then_some(rows));
            }
        }
        Ok(None)
    }

    /// The offset of the record in which the event begins.
    fn beginning(
        &self,
        number: u64,
        start: i64,
        marks: &mut BTreeMap<u64, i64>,
    ) -> Result<Option<i64>, Fault> {
        let before = marks.range(..=number).next_back().unwrap_or((&0, &start));
        let Some(after) = marks.range(number + 1..).next() else { return Ok(None) };
        let (mut numbers, mut offsets, mut step) = (*before.0..*after.0, *before.1..after.1 + 1, 0);
        while !offsets.is_empty() && numbers.contains(&number) && Instant::now() < self.deadline {
            // It guesses from the numbers, and halves every third time in case events came unevenly.
            let share =
                number.saturating_sub(numbers.start + NEAR / 2) as f64 / (numbers.end - numbers.start) as f64;
            step += 1;
            let share = if step % 3 == 0 { 0.5 } else { share };
            let guess = offsets.start + (share * (offsets.end - offsets.start) as f64) as i64;
            let mut found = None;
            self.read(guess..offsets.end, &mut |offset, bytes| {
                let is_telling = |begun: &Vec<u64>| {
                    begun.last().is_some_and(|last| *last >= number || last + NEAR < number)
                };
                found = Some((offset, begun_in(bytes))).filter(|(_, begun)| is_telling(begun));
                Ok(found.is_none())
            })?;
            marks.extend(found.iter().map(|(offset, begun)| (begun[0], *offset)));
            match found {
                Some((offset, begun)) if begun.contains(&number) => return Ok(Some(offset)),
                Some((offset, begun)) if begun[0] < number => {
                    (offsets.start, numbers.start) = (offset + 1, begun[0])
                }
                later => {
                    (offsets.end, numbers.end) = (guess, later.map_or(numbers.end, |(_, begun)| begun[0]))
                }
            }
        }
        Ok(None)
    }

    /// It stops at the deadline. It asks for a few records at first, since Kafka's client fetches far ahead in a long read.
    fn read(&self, mut offsets: Range<i64>, each: Browser<'_>) -> Result<(), Fault> {
        let (mut span, mut bookmark, mut goes_on) = (FIRST_SPAN, Bookmark::default(), true);
        while goes_on && !offsets.is_empty() {
            let end = offsets.end.min(offsets.start + span);
            self.journal.read_on(offsets.start..end, &mut bookmark, &mut |offset, bytes| {
                goes_on = each(offset, bytes)? && Instant::now() < self.deadline;
                Ok(goes_on)
            })?;
            (offsets.start, span) = (end, span * 8);
        }
        Ok(())
    }
}

/// The numbers of the events that a record begins.
fn begun_in(record: &[u8]) -> Vec<u64> {
    let entries = Frame::read(record).and_then(|frame| frame.entries()).unwrap_or_default();
    let number = |entry: Entry| if let Entry::Begin(event) = entry { Some(event.number) } else { None };
    entries.into_iter().filter_map(number).collect()
}
