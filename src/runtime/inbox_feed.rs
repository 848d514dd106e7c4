//! A shard's inbox as the driver reads it. A record waits until the registry has given its schemas.

use std::{collections::VecDeque, sync::Arc, time::Instant};

use crate::{
    engine::driver::{Ahead, Feed},
    model::{Problem, Record},
    registry::SchemaGate,
    source::Inbox,
};

/// The inbox has a lock, so records leave it in batches.
const RECORDS_PER_BATCH: usize = 64;

pub struct InboxFeed {
    inbox: Arc<Inbox>,
    batch: VecDeque<Record>,
    schemas: SchemaGate,
    taken: u64,
    /// For a file, which cannot be read again: the records taken that a next epoch may need, in order.
    kept: Option<Vec<Kept>>,
}

struct Kept {
    offset: i64,
    record: Record,
    /// The latest write ends or parks its event.
    is_written: bool,
}

impl InboxFeed {
    /// `taken` counts the records of earlier epochs.
    pub fn new(inbox: Arc<Inbox>, schemas: SchemaGate, taken: u64, is_file: bool) -> Self {
        Self { inbox, batch: VecDeque::new(), schemas, taken, kept: is_file.then(Vec::new) }
    }

    pub fn taken(&self) -> u64 {
        self.taken
    }

    pub fn is_closed(&self) -> bool {
        self.inbox.is_closed()
    }

    /// Why the registry keeps the next record back, if it has failed.
    pub fn registry_problem(&self) -> Option<&Problem> {
        self.schemas.problem.as_ref()
    }

    /// Why the source can be read no further, and since when, once every record before that is taken.
    pub fn failure(&self) -> Option<(Problem, Instant)> {
        if self.batch.is_empty() { self.inbox.failure() } else { None }
    }

    /// Call it as a write begins, which shows that the last one is durable.
    pub fn note_write(&mut self, is_needed_after_it: impl Fn(i64) -> bool) {
        let Some(kept) = &mut self.kept else { return };
        kept.retain_mut(|kept| !std::mem::replace(&mut kept.is_written, !is_needed_after_it(kept.offset)));
    }

    /// Tells the fetcher to stop. A file's unread records are left for the next epoch, and after a fault so are those
    /// that the journal may lack. Returns how many stay taken.
    pub fn close(self, has_failed: bool) -> u64 {
        let Some(kept) = self.kept else {
            self.inbox.close();
            return self.taken;
        };
        let again = if has_failed { kept } else { Vec::new() };
        let taken = self.taken - again.len() as u64;
        self.inbox.put_back(again.into_iter().map(|kept| kept.record).chain(self.batch).collect());
        taken
    }
}

impl Feed for InboxFeed {
    const EXAMINES_KEYS: bool = true;

    fn look(&mut self, _: i64) -> Ahead {
        if self.batch.is_empty()
            && let Some(offset) = self.inbox.take(&mut self.batch, RECORDS_PER_BATCH)
        {
            return Ahead::NothingBefore(offset);
        }
        if self.batch.is_empty() { Ahead::Nothing } else { Ahead::Record }
    }

    fn take(&mut self, offset: i64) -> Option<Record> {
        let record = self.batch.pop_front_if(|record| self.schemas.admits(record))?;
        self.taken += 1;
        if let Some(kept) = &mut self.kept {
            kept.push(Kept { offset, record: record.clone(), is_written: false });
        }
        Some(record)
    }
}
