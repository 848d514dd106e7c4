//! The one loop around an [`Engine`]: read records, claim calls, write, and only then act.
//!
//! The driver does no I/O. Its host gives it inputs, calls [`Driver::turn`], and carries out each
//! [`Effect`] in order. Production, the simulator, `drill` and the dry run are such hosts, so they share
//! the order of writes, calls and commits, and the permits, rates and breakers.

use std::{collections::VecDeque, ops::Range, task::Waker};

use bytes::Bytes;

use super::{
    calls::call::{Call, Returned},
    coordinator::Engine,
    epochs::{Closing, EpochCalls},
    limits::{permits::Permits, shared::SharedLimits},
    log::{
        startup::Mark,
        write_batch::{Durable, Write},
    },
    now::Now,
    rivals::findings::{Findings, Query},
    sabotage::Sabotage,
    store::{Checkpoint, Store},
};
use crate::model::{Fault, Record, Slot};

/// So that replies do not wait long behind a backlog.
const RECORDS_PER_TURN: usize = 512;

/// What the host must do. `A` is its answer to whoever gave the engine a command.
pub enum Effect<A> {
    /// Look at the topic's other keys, give the record to [`Driver::read`], and take the turn again.
    ExamineKey(Box<Record>),
    /// A record cannot be read, so the driver has begun to drain. Report this once it has drained.
    Stop(Fault),
    /// Make it durable, then call [`Driver::written`]. If its fate is unknown, call [`Driver::close`]. Turns may go on
    /// meanwhile.
    Write(Write),
    /// Another owner may have written here. Give these records to [`Driver::journal_read`].
    ReadJournal(Range<i64>),
    /// Make each call that [`SharedLimits::send`] lets leave, let the limits [observe](SharedLimits::observe) its
    /// reply, and give every call back to [`Driver::returned`].
    Send(Vec<Call>),
    /// Read every other journal of the deployment to where it ends from now on, then call [`Driver::caught_up`]. Turns
    /// go on meanwhile. See [`LEASE_MS`](super::rivals::board::LEASE_MS) for a new owner.
    CatchUp,
    /// Give these shards' findings to [`Driver::answered`]. Turns go on meanwhile.
    Query(Query),
    /// Ask where the source ends from now on, and give that to [`Driver::source_ends_at`]. Turns go on meanwhile.
    FindSourceEnd,
    /// What a write has made durable, for logs and metrics. Its calls and checkpoint are taken out.
    Report(Box<Durable>),
    /// Store it in the ledger with the engine's cursor, then call [`Driver::saved`].
    Save(Box<Checkpoint>),
    /// The journal before this offset is no longer needed.
    Cut(i64),
    /// Commit this source offset, with the mark as its metadata.
    Commit(i64, Mark),
    /// All that these commands did is durable.
    Answer(Vec<A>),
}

/// What a source has for its reader.
pub enum Ahead {
    Record,
    /// No record lies before this offset, only transaction markers or compacted holes.
    NothingBefore(i64),
    Nothing,
}

/// A shard's records. `next_offset` is where the engine stands, for a source that keeps no place itself.
pub trait Feed {
    /// Whether the host carries out [`Effect::ExamineKey`]. If not, the engine judges each key alone.
    const EXAMINES_KEYS: bool = false;

    fn look(&mut self, next_offset: i64) -> Ahead;

    /// The record that `look` has found, unless it cannot be read yet.
    fn take(&mut self, next_offset: i64) -> Option<Record>;
}

/// Records whose offsets are their places in the slice.
impl Feed for &[Record] {
    fn look(&mut self, next_offset: i64) -> Ahead {
        if (next_offset as usize) < self.len() { Ahead::Record } else { Ahead::Nothing }
    }

    fn take(&mut self, next_offset: i64) -> Option<Record> {
        self.get(next_offset as usize).cloned()
    }
}

/// One owner's work on one shard, from its `Open` until it has drained or met a fault.
pub struct Driver<S, A = ()> {
    engine: Engine<S>,
    permits: Permits,
    effects: VecDeque<Effect<A>>,
    /// Calls that the host has taken and not returned.
    calls_out: usize,
    /// The calls that are still out from before a reload.
    earlier: Closing,
    /// These wait for the next write.
    answers: Vec<A>,
    /// These wait for the write that is out.
    answers_in_write: Vec<A>,
    /// Records read so far in a turn that [`Effect::ExamineKey`] has interrupted.
    records_read: usize,
    /// The last turn stopped reading by choice, so records may be waiting.
    left_records: bool,
    write_began_ms: u64,
    /// When the last write was acknowledged.
    written_ms: u64,
    draining: bool,
}

impl<S: Store, A> Driver<S, A> {
    /// `waker` is woken when permits that the shard waits for are free.
    pub fn new(engine: Engine<S>, limits: SharedLimits, waker: &Waker) -> Self {
        // The group must know the journal's ID before any call, or a lost journal could pass for a
        // first start.
        let commit = Effect::Commit(engine.durable_position(), Mark::of(engine.cursor()));
        Self {
            engine,
            permits: Permits::new(limits, waker),
            effects: VecDeque::from([commit]),
            calls_out: 0,
            earlier: Closing::default(),
            answers: Vec::new(),
            answers_in_write: Vec::new(),
            records_read: 0,
            left_records: false,
            write_began_ms: 0,
            written_ms: 0,
            draining: false,
        }
    }

    pub fn engine(&self) -> &Engine<S> {
        &self.engine
    }

    /// For commands and settings. Calls, writes and draining go through the driver.
    pub fn engine_mut(&mut self) -> &mut Engine<S> {
        &mut self.engine
    }

    /// Takes on the calls of the epochs that were live when the engine was opened.
    pub fn inherit(&mut self, earlier: Closing) {
        self.earlier = earlier;
    }

    /// Sets the time for the inputs that follow, and does what has fallen due.
    pub fn tick(&mut self, now: Now) {
        self.engine.tick(now);
    }

    pub fn returned(&mut self, returned: Returned) {
        if returned.call.epoch != self.engine.cursor().epoch {
            self.earlier.take_back(&returned.call, self.engine.now.monotonic_ms);
            return self.engine.returned_late(returned);
        }
        self.calls_out -= 1;
        self.permits.take_back(&returned.call);
        self.engine.returned(returned);
    }

    /// `answer` comes back in an [`Effect::Answer`] once all that the engine has done so far is durable.
    pub fn answer_when_durable(&mut self, answer: A) {
        self.answers.push(answer);
    }

    /// Stops reading and claiming. Calls in flight still finish, and are recorded.
    pub fn drain(&mut self) {
        self.draining = true;
        self.engine.drain();
    }

    pub fn is_draining(&self) -> bool {
        self.draining
    }

    /// No call is out and everything is recorded, so the next owner will find nothing uncertain.
    pub fn is_drained(&self) -> bool {
        self.draining && self.engine.is_at_rest() && !self.earlier.awaits_calls()
    }

    /// See [`Engine::is_settled`].
    pub fn is_settled(&self) -> bool {
        self.engine.is_settled() && !self.earlier.awaits_calls()
    }

    /// Reads, claims and begins a write, each as far as it can go. `clock` is read again before the
    /// claims, because a claim's time to send counts from it.
    pub fn turn<F: Feed>(&mut self, feed: &mut F, clock: impl Fn() -> Now) -> Result<(), Fault> {
        if let Some(record) = self.read_from(feed, clock().monotonic_ms)? {
            self.effects.push_back(Effect::ExamineKey(Box::new(record)));
            return Ok(());
        }
        self.records_read = 0;
        let now = clock();
        self.engine.tick(now);
        self.permits.claim(&mut self.engine, now.monotonic_ms)?;
        let calls = self.engine.batch.take_free_calls();
        if !calls.is_empty() {
            self.effects.push_back(Effect::Send(calls));
        }
        let asks = !self.draining && self.engine.scheduler.sleepers.ask_for_end(now);
        if asks && self.engine.state.can_read_source_again() {
            self.effects.push_back(Effect::FindSourceEnd);
        }
        self.consult();
        self.write()
    }

    pub fn read(&mut self, record: Record) -> Result<(), Fault> {
        let result = self.engine.read(record);
        self.drain_before_a_stop(result)
    }

    /// Ends an [`Effect::CatchUp`].
    pub fn caught_up(&mut self) {
        self.engine.caught_up();
        self.consult();
    }

    /// Ends an [`Effect::FindSourceEnd`], with the offset after the last record. Take a turn after it.
    pub fn source_ends_at(&mut self, offset: i64) {
        let (read_to, now) = (self.engine.next_offset(), self.engine.now);
        self.engine.scheduler.sleepers.source_ends_at(offset);
        self.engine.scheduler.sleepers.has_read_to(read_to, now);
    }

    /// Ends an [`Effect::Query`].
    pub fn answered(&mut self, found: Vec<Findings>) -> Result<(), Fault> {
        let result = self.engine.answered(found);
        self.drain_before_a_stop(result)
    }

    fn drain_before_a_stop(&mut self, result: Result<(), Fault>) -> Result<(), Fault> {
        match result {
            // To close at once would leave the calls in flight without their receipts.
            Err(stop @ Fault::Stop(_)) => {
                self.effects.push_back(Effect::Stop(stop));
                self.drain();
            }
            result => result?,
        }
        Ok(())
    }

    /// Begins a write of whatever is ready, unless one is out. Every turn ends with this.
    pub fn write(&mut self) -> Result<(), Fault> {
        if self.engine.is_writing() || self.answers.is_empty() && self.engine.lingers_until_ms().is_some() {
            return Ok(());
        }
        self.engine.claim_ahead(|target| self.permits.is_calm(target))?;
        let write = self.engine.begin_write()?;
        self.write_began_ms = self.engine.now.monotonic_ms;
        self.answers_in_write = std::mem::take(&mut self.answers);
        match write {
            Some(write) => self.effects.push_back(Effect::Write(write)),
            None => self.release_answers(),
        }
        Ok(())
    }

    /// The write's records were stored at `offsets`. `now_ms` is the monotonic time, read after that was known.
    pub fn written(&mut self, offsets: &[i64], now_ms: u64) {
        self.written_ms = now_ms;
        if !offsets.is_empty() {
            self.engine.scheduler.ahead.note_write(now_ms.saturating_sub(self.write_began_ms));
        }
        match self.engine.acknowledged(offsets) {
            Ok(durable) => self.release(durable),
            Err(gap) => self.effects.push_back(Effect::ReadJournal(gap)),
        }
    }

    /// Fails with [`Fault::Fenced`] if another owner's `Open` lies before the write.
    pub fn journal_read(&mut self, records: &[(i64, Bytes)]) -> Result<(), Fault> {
        self.engine.stretch_read(records).map(|durable| self.release(durable))
    }

    /// The ledger has the checkpoint, so the source offset may move.
    pub fn saved(&mut self, checkpoint: &Checkpoint) {
        self.effects.extend(self.engine.saved(checkpoint).map(Effect::Cut));
        self.effects.push_back(Effect::Commit(checkpoint.position, Mark::of(self.engine.cursor())));
        self.release_answers();
    }

    pub fn next_effect(&mut self) -> Option<Effect<A>> {
        let effect = self.effects.pop_front()?;
        if let Effect::Send(calls) = &effect {
            self.calls_out += calls.len();
        }
        Some(effect)
    }

    /// Whether the next turn should follow without any wait, to read on.
    pub fn wants_to_read_on(&self, now_ms: u64) -> bool {
        self.left_records && !self.permits.has_enough_ready(&self.engine, now_ms)
    }

    /// When the next turn is due on the monotonic clock, unless an input or the waker comes first.
    pub fn next_wake_ms(&self, now_ms: u64) -> u64 {
        if self.wants_to_read_on(now_ms) {
            return now_ms;
        }
        self.engine.next_wake_ms().min(self.permits.next_wake_ms(&self.engine, now_ms))
    }

    /// Whether a turn now would have something to do.
    pub fn is_due(&self, now_ms: u64) -> bool {
        self.next_wake_ms(now_ms) <= now_ms
    }

    /// Ends the epoch: once it has drained, for a reload, or after any fault. Commands that wait get no answer.
    pub fn close(mut self) -> (S, Closing) {
        let (epoch, now_ms) = (self.engine.cursor().epoch, self.engine.now.monotonic_ms);
        let (store, mut unrecorded) = self.engine.abandon();
        for effect in self.effects {
            if let Effect::Send(calls) = effect {
                unrecorded.extend(calls.into_iter().map(Returned::unsent));
            }
        }
        self.earlier.add(
            EpochCalls { epoch, out: self.calls_out, permits: self.permits },
            unrecorded,
            now_ms,
        );
        (store, self.earlier)
    }

    /// Returns a record that the host must examine before it is read.
    fn read_from<F: Feed>(&mut self, feed: &mut F, now_ms: u64) -> Result<Option<Record>, Fault> {
        self.left_records = true;
        while self.records_read < RECORDS_PER_TURN {
            let next_offset = self.engine.next_offset();
            let record = match feed.look(next_offset) {
                Ahead::Record if self.permits.has_enough_ready(&self.engine, now_ms) => {
                    self.engine.end_crowding();
                    break;
                }
                Ahead::Record if !self.engine.scheduler.bids.has_room() => None,
                Ahead::Record => self.finds_room(now_ms).then(|| feed.take(next_offset)).flatten(),
                Ahead::NothingBefore(offset) => {
                    self.engine.pass(offset);
                    self.engine.end_crowding();
                    None
                }
                Ahead::Nothing => {
                    // A file has no end to ask for, and may be a pipe.
                    if !self.engine.state.can_read_source_again() {
                        self.engine.scheduler.sleepers.ask_for_end(self.engine.now);
                        self.source_ends_at(next_offset);
                    }
                    self.engine.end_crowding();
                    None
                }
            };
            let Some(record) = record else {
                self.left_records = false;
                break;
            };
            self.records_read += 1;
            if F::EXAMINES_KEYS && self.engine.has_unfamiliar_key(&record) {
                return Ok(Some(record));
            }
            self.read(record)?;
        }
        Ok(None)
    }

    fn finds_room(&mut self, now_ms: u64) -> bool {
        self.engine.wants_record()
            || self.engine.make_room(|target| self.permits.supply(target, now_ms))
                && self.engine.wants_record()
    }

    /// Lets out what a durable write permits.
    fn release(&mut self, mut durable: Durable) {
        let (mut calls, checkpoint) = (std::mem::take(&mut durable.calls), durable.checkpoint.take());
        self.engine.bids_are_durable(self.written_ms);
        // A lease may have run out since they were claimed.
        let kept_back = |call: &mut Call| {
            let is_kept = |slot: &Slot| self.engine.scheduler.bids.keeps_back(slot.event);
            let has_kept_member = || self.engine.members_with(call.slot).iter().any(is_kept);
            !call.is_lookup() && (is_kept(&call.slot) || call.batch.is_some() && has_kept_member())
        };
        for call in calls.extract_if(.., kept_back).collect::<Vec<_>>() {
            self.permits.take_back(&call);
            self.engine.returned(Returned::unsent(call));
        }
        self.effects.extend([Effect::Send(calls), Effect::Report(Box::new(durable))]);
        self.consult();
        match checkpoint {
            // The answers wait for it, since their askers may go on to read the ledger.
            Some(checkpoint) => self.effects.push_back(Effect::Save(Box::new(checkpoint))),
            None => self.release_answers(),
        }
    }

    /// Asks for what the shard's bids wait for.
    fn consult(&mut self) {
        if self.draining {
            return;
        }
        if self.engine.scheduler.bids.begin_catching_up(self.engine.now.monotonic_ms) {
            match Sabotage::SkipCatchingUp.is_on() {
                true => self.engine.caught_up(),
                false => self.effects.push_back(Effect::CatchUp),
            }
        }
        self.effects.extend(self.engine.next_query().map(Effect::Query));
    }

    fn release_answers(&mut self) {
        if !self.answers_in_write.is_empty() {
            self.effects.push_back(Effect::Answer(std::mem::take(&mut self.answers_in_write)));
        }
    }
}

#[cfg(test)]
mod tests;
