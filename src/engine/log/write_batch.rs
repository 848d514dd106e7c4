//! Entries on their way to the journal, and what waits for them to be durable.
//!
//! One write is out at a time, and whatever is ready goes in the next, so the cost is one
//! replicated write per batch.

use std::ops::Range;

use bytes::Bytes;
use foldhash::HashMap;

use super::{
    chain::{Chunk, Unconfirmed},
    transitions::{Cause, Milestone, Transition},
};
use crate::{
    engine::{
        calls::call::{Call, Returned},
        commands::resolution::Verb,
        now::Now,
        store::{Checkpoint, Store},
        view::{OperationView, View},
    },
    model::{Body, BodyRef, Cursor, Digest, Entry, Fault, Tally, count_by_name, push_cbor},
};

/// Well under a broker's default limit of 1 MB.
const RECORD_BYTES: usize = 256 << 10;
/// Intake waits while this much is unwritten.
const UNWRITTEN_BYTES: usize = 2 << 20;
const CHECKPOINT_BUSY_MS: u64 = 1_000;
const CHECKPOINT_IDLE_MS: u64 = 100;
const CHECKPOINT_EVENTS: usize = 4_096;

/// Store the bodies, and only then append the records, in order.
pub struct Write {
    pub bodies: Vec<Body>,
    pub records: Vec<Bytes>,
}

/// What a durable write permits.
#[derive(Default)]
pub struct Durable {
    pub calls: Vec<Call>,
    /// Give it to the ledger with the engine's cursor, then to `Engine::saved`, and then commit.
    pub checkpoint: Option<Checkpoint>,
    pub transitions: Vec<Transition>,
    pub milestones: Vec<Milestone>,
    /// What people have done to operations.
    pub decisions: Vec<Verb>,
    pub tally: Tally,
}

/// The contents of one write.
#[derive(Default)]
struct Batch {
    chunks: Vec<Chunk>,
    bodies: Vec<Body>,
    bytes: usize,
    /// Kept until their outcomes are durable, for the next epoch if this one ends first.
    returned: Vec<Returned>,
    when_durable: Durable,
    /// The numbers of the events of which duplicates have been read.
    copies: Vec<u64>,
    /// It has an entry that must be durable before any further call leaves.
    bars_calls: bool,
}

pub struct WriteBatch {
    /// The last record that is known to be durable.
    cursor: Cursor,
    next: Batch,
    writing: Option<(Unconfirmed, Batch)>,
    writes_begun: u64,
    /// Calls that wait for no write, and that the driver has yet to take.
    free_calls: Vec<Call>,
    /// The bodies of `next` and `writing`, which the body store may not have yet.
    unstored: HashMap<Digest, Bytes>,
    /// Calls that wait for a write or have been released, and have not returned.
    calls_out: usize,
    /// Entries have been made since the last checkpoint was cut.
    unsaved: bool,
    checkpoint_wanted: bool,
    /// While entries are kept together: whether the first of them has been made.
    together: Option<bool>,
    last_checkpoint_ms: u64,
}

impl WriteBatch {
    pub fn new(cursor: Cursor, now: Now) -> Self {
        Self {
            cursor,
            next: Batch::default(),
            writing: None,
            writes_begun: 0,
            free_calls: Vec::new(),
            unstored: HashMap::default(),
            calls_out: 0,
            // The first checkpoint commits the journal's ID, before any call is made.
            unsaved: true,
            checkpoint_wanted: true,
            together: None,
            last_checkpoint_ms: now.monotonic_ms,
        }
    }

    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    pub fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    pub fn is_backed_up(&self) -> bool {
        self.next.bytes >= UNWRITTEN_BYTES
    }

    /// No call or write is out, and the last checkpoint covers everything.
    pub fn is_at_rest(&self) -> bool {
        self.calls_out == 0 && !self.unsaved && !self.is_writing() && self.tally().records == 0
    }

    /// Only a writer calls this, since it also applies the entry to the state.
    pub(super) fn push(&mut self, entry: &Entry) {
        let base = match entry {
            Entry::Base(meta) => Some(meta.segment),
            _ => None,
        };
        let chunks = &mut self.next.chunks;
        let is_full = chunks.last().is_none_or(|chunk| chunk.entries.len() >= RECORD_BYTES);
        #[cfg(test)]
        let is_full = is_full || crate::engine::sabotage::ONE_ENTRY_PER_RECORD.get();
        let has_begun = self.together.as_mut().is_some_and(|has_begun| std::mem::replace(has_begun, true));
        if base.is_some() || is_full && !has_begun {
            chunks.push(Chunk { base, entries: Vec::with_capacity(16 << 10) });
        }
        let entries = &mut chunks.last_mut().expect("one was just pushed").entries;
        let before = entries.len();
        push_cbor(entries, entry);
        self.next.bytes += entries.len() - before;
        self.unsaved = true;
    }

    /// While this is on, entries go into one record, so that no write can be cut between them.
    pub fn keep_together(&mut self, is_on: bool) {
        self.together = is_on.then_some(false);
    }

    /// Adds a body to the next write.
    pub fn keep(&mut self, body: Body) -> BodyRef {
        let reference = body.reference();
        self.unstored.insert(reference.digest, body.bytes.clone());
        self.next.bytes += body.bytes.len();
        self.next.bodies.push(body);
        reference
    }

    /// A body's bytes, whether or not they have reached the store.
    pub fn body(&self, store: &impl Store, body: BodyRef) -> Result<Option<Bytes>, Fault> {
        match self.unstored.get(&body.digest) {
            Some(bytes) => Ok(Some(bytes.clone())),
            None => store.body(body),
        }
    }

    /// The number of the write that entries go into now.
    pub fn next_write(&self) -> u64 {
        self.writes_begun + 1
    }

    /// The call is released once the write with its claim is durable, and every later one that bars calls.
    pub fn add_call(&mut self, call: Call, claim_write: u64) {
        self.calls_out += 1;
        match &mut self.writing {
            _ if claim_write > self.writes_begun || self.next.bars_calls => {
                self.next.when_durable.calls.push(call)
            }
            Some((_, batch)) if claim_write == self.writes_begun || batch.bars_calls => {
                batch.when_durable.calls.push(call)
            }
            _ => self.free_calls.push(call),
        }
    }

    pub fn take_free_calls(&mut self) -> Vec<Call> {
        std::mem::take(&mut self.free_calls)
    }

    pub(super) fn bar_calls(&mut self) {
        self.next.bars_calls = true;
    }

    /// Whether a call waits for the next write, or would have to.
    pub fn is_awaited(&self) -> bool {
        self.next.bars_calls || !self.next.when_durable.calls.is_empty()
    }

    pub fn count_returned_call(&mut self) {
        self.calls_out -= 1;
    }

    /// Keeps a reply whose outcome is in the next write, in case that write fails.
    pub fn keep_reply(&mut self, returned: Returned) {
        self.next.returned.push(returned);
    }

    pub fn report(&mut self, open: &OperationView, cause: Cause) {
        self.next.when_durable.transitions.push(Transition::of(open, cause));
    }

    pub(super) fn count_milestone(&mut self, milestone: Option<Milestone>) {
        self.next.when_durable.milestones.extend(milestone);
    }

    pub(super) fn count_decision(&mut self, verb: Option<Verb>) {
        self.next.when_durable.decisions.extend(verb);
    }

    /// The counts of the records that the next write covers.
    pub fn tally(&self) -> &Tally {
        &self.next.when_durable.tally
    }

    pub fn count_record(&mut self) {
        self.next.when_durable.tally.records += 1;
    }

    pub fn count_skip(&mut self, reason: &'static str) {
        count_by_name(&mut self.next.when_durable.tally.skipped, reason, 1);
    }

    pub fn count_duplicate(&mut self, of: u64) {
        self.next.when_durable.tally.duplicates += 1;
        self.next.copies.push(of);
    }

    pub(super) fn take_copies(&mut self) -> Option<Vec<u64>> {
        Some(std::mem::take(&mut self.next.copies)).filter(|copies| !copies.is_empty())
    }

    pub fn want_checkpoint(&mut self) {
        self.checkpoint_wanted = true;
    }

    /// When the next checkpoint is due, on the monotonic clock. A busy shard takes fewer, since each has a
    /// fixed cost.
    pub fn checkpoint_due_ms(&self, view: View, is_draining: bool) -> Option<u64> {
        if self.checkpoint_wanted || view.state.unsaved_events() >= CHECKPOINT_EVENTS {
            return Some(0);
        }
        self.unsaved.then(|| match self.calls_out {
            0 if is_draining => 0,
            0 if view.buffer.is_empty() => self.last_checkpoint_ms + CHECKPOINT_IDLE_MS,
            _ => self.last_checkpoint_ms + CHECKPOINT_BUSY_MS,
        })
    }

    /// Turns what has gathered into a write, unless there is nothing to write or to release.
    pub fn begin_write(&mut self, checkpoint: Option<Checkpoint>, now: Now) -> Option<Write> {
        let Batch { chunks, when_durable: Durable { calls, transitions, .. }, .. } = &self.next;
        if chunks.is_empty() && calls.is_empty() && transitions.is_empty() && checkpoint.is_none() {
            return None;
        }
        if checkpoint.is_some() {
            (self.unsaved, self.checkpoint_wanted) = (false, false);
            self.last_checkpoint_ms = now.monotonic_ms;
        }
        let mut batch = std::mem::take(&mut self.next);
        batch.when_durable.checkpoint = checkpoint;
        let (unconfirmed, records) = Unconfirmed::write(&self.cursor, std::mem::take(&mut batch.chunks));
        let write = Write { bodies: batch.bodies.clone(), records };
        self.writing = Some((unconfirmed, batch));
        self.writes_begun += 1;
        Some(write)
    }

    pub fn acknowledged(&mut self, offsets: &[i64]) -> Result<Durable, Range<i64>> {
        let (unconfirmed, _) = self.writing.as_ref().expect("a write is out");
        unconfirmed.confirm(&mut self.cursor, offsets)?;
        Ok(self.release())
    }

    pub fn stretch_read(&mut self, stretch: &[(i64, Bytes)]) -> Result<Durable, Fault> {
        let (unconfirmed, _) = self.writing.as_ref().expect("a write is out");
        unconfirmed.confirm_by_reading(&mut self.cursor, stretch)?;
        Ok(self.release())
    }

    /// Forgets the bases before this segment. If there were any, returns the offset at which the journal can
    /// be cut.
    pub fn forget_bases_before(&mut self, first_segment: u32) -> Option<i64> {
        let bases = &mut self.cursor.bases;
        let needless = bases.iter().position(|(segment, _)| *segment == first_segment)?;
        bases.drain(..needless);
        (needless > 0).then(|| bases[0].1)
    }

    /// The replies and the unsent claims that the journal may lack.
    pub fn abandon(self) -> Vec<Returned> {
        let batches = self.writing.map(|(_, batch)| batch).into_iter().chain([self.next]);
        let known = batches.flat_map(|batch| {
            batch.returned.into_iter().chain(batch.when_durable.calls.into_iter().map(Returned::unsent))
        });
        known.chain(self.free_calls.into_iter().map(Returned::unsent)).collect()
    }

    fn release(&mut self) -> Durable {
        let (_, batch) = self.writing.take().expect("a write is out");
        for body in &batch.bodies {
            self.unstored.remove(&body.id.digest);
        }
        batch.when_durable
    }
}
