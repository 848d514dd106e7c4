//! Fills a page from one shard after another, and tells when a cursor's place is gone.

use std::{collections::BTreeSet, ops::Range, time::Instant};

use super::{
    AuditKind, AuditRow, PAGE_TIME, Part,
    by_key::Search,
    cursor::Place,
    filter::Filter,
    reader::{Reader, Readers},
    redact::redact,
    row::time,
    rows::DraftRow,
    tail::last_rows,
};
use crate::{
    model::{Code, Entry, Fault, Frame, Header, Problem, ShardId, short_hash, to_cbor},
    runtime::{Instance, Mode},
    storage::journal::{Bookmark, Journal},
};

pub struct Page<'a> {
    pub instance: &'a Instance,
    pub readers: &'a Readers,
    pub filter: Filter<'a>,
    /// How many more rows it takes.
    pub room: usize,
    pub deadline: Instant,
    pub began_ms: i64,
    pub accept_gap: bool,
    /// See [`super::Audit::latest`].
    pub latest: Option<usize>,
    /// The query has a text, and the ledger knows all that it can name.
    pub goes_by_index: bool,
    /// The shards whose ledgers have all that was recorded before the query.
    pub just_saved: &'a BTreeSet<ShardId>,
}

/// Why a shard's reading ended before its journal did.
#[derive(Clone, Copy, PartialEq)]
enum Halt {
    PageIsOver,
    Until,
}

impl Page<'_> {
    pub fn is_over(&self) -> bool {
        self.room == 0 || Instant::now() >= self.deadline
    }

    /// `None` if the shard has no journal yet. Blocks.
    pub fn read(&mut self, shard: &ShardId, place: Option<Place>) -> Result<Option<Part>, Fault> {
        let journal = self.instance.storage.journal(shard)?;
        let offsets = journal.durable_bounds()?;
        if offsets.is_empty() {
            return self.without_journal(shard, place);
        }
        if self.instance.mode == Mode::Offline && place.is_none_or(|place| place.ends_at.is_none()) {
            journal.fetch_bodies(&mut std::iter::empty())?;
        }
        if let Some(count) = self.latest.filter(|count| place.is_none() && *count <= self.room)
            && let Some((rows, place)) = self.last_rows(shard, &*journal, &offsets, count)?
        {
            self.room -= rows.len();
            return Ok(Some(Part::of(shard, redact(self.instance, shard, rows), Some(place))));
        }
        // An erasure between two pages moves every record to a later offset.
        let place =
            place.map(|place| Place { ends_at: place.ends_at.filter(|end| *end > offsets.start), ..place });
        let reader = self.reader(shard, &*journal, &offsets, place);
        match reader.and_then(|reader| self.fill(shard, &*journal, reader, offsets.end, place, Vec::new())) {
            Err(Fault::Stop(problem)) if self.accept_gap && is_gap(&problem) => {
                let gap = self.gap(shard, place, problem);
                self.fill(shard, &*journal, Reader::at(offsets.start), offsets.end, None, vec![gap])
            }
            part => part,
        }
    }

    /// `None` if the journal must be read from its start.
    fn last_rows(
        &self,
        shard: &ShardId,
        journal: &dyn Journal,
        offsets: &Range<i64>,
        count: usize,
    ) -> Result<Option<(Vec<DraftRow>, Place)>, Fault> {
        let (filter, deadline) = (&self.filter, self.deadline);
        self.instance.read_ledger(shard, |ledger| {
            let is_current = self.just_saved.contains(shard)
                || ledger.saved()?.is_some_and(|saved| saved.cursor.offset + 1 >= offsets.end);
            if self.goes_by_index && is_current {
                // It has its own time, since to give up means reading the whole journal.
                let deadline = Instant::now() + PAGE_TIME;
                return Search { journal, ledger, filter, deadline }.last_rows(offsets.start, count);
            }
            // Half of the time that is left, so that reading from the start can still get somewhere.
            let deadline = deadline - deadline.saturating_duration_since(Instant::now()) / 2;
            last_rows(journal, offsets, ledger, (filter, count), deadline)
        })
    }

    /// For a shard that has no journal, whatever the cursor says.
    pub fn without_journal(&mut self, shard: &ShardId, place: Option<Place>) -> Result<Option<Part>, Fault> {
        match (place, replaced(shard)) {
            (None, _) => Ok(None),
            (Some(_), Fault::Stop(problem)) if self.accept_gap => {
                self.room = self.room.saturating_sub(1);
                let rows = redact(self.instance, shard, vec![self.gap(shard, place, problem)]);
                Ok(Some(Part::of(shard, rows, Some(Place::GONE))))
            }
            (Some(_), fault) => Err(fault),
        }
    }

    fn gap(&self, shard: &ShardId, place: Option<Place>, problem: Problem) -> DraftRow {
        let lost =
            to_cbor(&(shard.to_string(), place.map(|place| (place.journal, place.spot)), self.began_ms));
        let row = AuditRow {
            id: format!("gap-{:016x}", short_hash(&lost)),
            at: time(self.instance.storage.clock.now().wall_ms),
            kind: AuditKind::Gap,
            detail: problem.message.strip_suffix(REMEDY).map(str::to_owned),
            code: Some(problem.code),
            ..AuditRow::default()
        };
        DraftRow { row, ..DraftRow::default() }
    }

    /// A reader kept from an earlier page, or else a new one at the last base before `place`.
    fn reader(
        &self,
        shard: &ShardId,
        journal: &dyn Journal,
        offsets: &Range<i64>,
        place: Option<Place>,
    ) -> Result<Reader, Fault> {
        let warm = place.and_then(|place| self.readers.take(shard, &place, offsets));
        if let Some(reader) = warm.filter(|reader| place.is_some_and(|place| reader.next_offset > place.base))
        {
            return Ok(reader);
        }
        let trimmed = |base_ms| {
            let what = format!(
                "retention has removed rows of {shard} from before {} that the cursor had not reached.",
                time(base_ms)
            );
            Fault::stop(Code::CursorTrimmed, what + REMEDY)
        };
        let start = match (base_at(journal, offsets, offsets.start)?, place) {
            (None, _) => return Err(Fault::journal_truncated()),
            (Some((first, base_ms)), None) if first.sequence > 1 && base_ms > self.began_ms => {
                return Err(trimmed(base_ms));
            }
            (_, None) => offsets.start,
            (Some((first, base_ms)), Some(place)) if place.is_in(first.journal) => {
                if first.sequence > place.spot.0 {
                    return Err(trimmed(base_ms));
                }
                let fits = |(base, _): &(Header, i64)| {
                    base.journal == first.journal && base.sequence <= place.spot.0
                };
                base_at(journal, offsets, place.base)?.filter(fits).map_or(offsets.start, |_| place.base)
            }
            (_, Some(_)) => return Err(replaced(shard)),
        };
        Ok(Reader::at(start))
    }

    fn fill(
        &mut self,
        shard: &ShardId,
        journal: &dyn Journal,
        mut reader: Reader,
        end: i64,
        from: Option<Place>,
        mut rows: Vec<DraftRow>,
    ) -> Result<Option<Part>, Fault> {
        let end = from.and_then(|place| place.ends_at).map_or(end, |ends_at| ends_at.min(end));
        let (spot, mut place) = (from.map(|place| place.spot).unwrap_or_default(), from);
        let mut take = |reader: &Reader| {
            if from.is_some_and(|from| reader.contradicts(&from)) {
                return Err(replaced(shard));
            }
            let Some(drafts) = reader.rows.as_ref().filter(|_| reader.sequence() >= spot.0) else {
                return Ok(None);
            };
            let (halt, at) = self.take(drafts.iter().filter(|draft| draft.spot >= spot), &mut rows).unzip();
            place = reader.place(at);
            Ok(halt)
        };
        let (mut halt, mut bookmark) = (take(&reader)?, reader.bookmark);
        if halt.is_none() {
            journal.read_on(reader.next_offset..end, &mut bookmark, &mut |offset, bytes| {
                if reader.read(offset, bytes, spot.0)? {
                    halt = take(&reader)?;
                }
                halt = halt.or((Instant::now() >= self.deadline).then_some(Halt::PageIsOver));
                Ok(halt.is_none())
            })?;
        }
        if halt.is_none() && reader.sequence() + 1 < spot.0 {
            return Err(replaced(shard));
        }
        let is_midway = halt == Some(Halt::PageIsOver);
        reader.bookmark = bookmark;
        self.readers.keep(shard, reader, is_midway);
        self.room = self.room.saturating_sub(rows.len());
        let place =
            place.map(|place| Place { is_done: !is_midway, ends_at: is_midway.then_some(end), ..place });
        Ok(place.map(|place| Part::of(shard, redact(self.instance, shard, rows), Some(place))))
    }

    /// Adds the rows that are wanted. Returns the first that it could not pass.
    fn take<'a>(
        &self,
        drafts: impl Iterator<Item = &'a DraftRow>,
        rows: &mut Vec<DraftRow>,
    ) -> Option<(Halt, &'a DraftRow)> {
        for draft in drafts {
            if draft.at_ms >= self.filter.selector.time_ms.end {
                return Some((Halt::Until, draft));
            }
            if self.filter.admits(draft) {
                if rows.len() >= self.room {
                    return Some((Halt::PageIsOver, draft));
                }
                rows.push(draft.clone());
            }
        }
        None
    }
}

const REMEDY: &str = " The cursor has not moved. To note the gap and go on with what is left, add --accept-gap (`accept_gap=true`).";

pub fn is_gap(problem: &Problem) -> bool {
    matches!(problem.code, Code::CursorTrimmed | Code::CursorReplaced)
}

fn replaced(shard: &ShardId) -> Fault {
    let what = format!(
        "the journal of {shard} has been replaced, restored or deleted since the cursor was made, so the old one's last \
         rows may be missing."
    );
    Fault::stop(Code::CursorReplaced, what + REMEDY)
}

/// The header and the time of the base at `offset`, if one is there.
fn base_at(journal: &dyn Journal, offsets: &Range<i64>, offset: i64) -> Result<Option<(Header, i64)>, Fault> {
    let mut found = None;
    if offsets.contains(&offset) {
        journal.read_on(offset..offset + 1, &mut Bookmark::default(), &mut |_, bytes| {
            let frame = Frame::read(bytes)?;
            if let Some(Entry::Base(meta)) = frame.entries()?.first() {
                found = Some((frame.header, meta.clock_ms));
            }
            Ok(false)
        })?;
    }
    Ok(found)
}
