//! The engine: it holds a shard's parts, and passes work between them.
//!
//! The parts own their state, and the rules are functions of read-only views. A method of [`Engine`] asks a
//! rule, journals the answer, and tells the parts about it.

use std::sync::Arc;

use super::{
    buffer::Buffer,
    calls::call::Known,
    catalog::Catalog,
    intake::{classifier::Classifier, position::SourcePosition, renames::note_names},
    log::{trim::Trim, write_batch::WriteBatch, writer::Writer},
    now::Now,
    payloads::Payloads,
    sabotage::Sabotage,
    schedule::{BUSY_MS, scheduler::Scheduler},
    setup::{Setup, Window},
    state::fold::State,
    store::Store,
    view::View,
};
use crate::{
    config::{Config, Step, Workflow},
    model::{Cursor, Entry, EventState, Operation, ShardId, Slot},
};

pub struct Engine<S> {
    pub store: S,
    pub window: Window,
    /// The parked bytes at which it stops reading. A host with several shards lowers it, to share their budget.
    pub parking_cap: u64,
    /// 0 suits a host whose writes take no time.
    pub max_claims_ahead: usize,
    pub(super) config: Arc<Config>,
    pub(super) shard: ShardId,
    pub(super) catalog: Catalog,
    /// Changed only by entries, through a [`Writer`], and by checkpoints.
    pub(super) state: State,
    pub(super) batch: WriteBatch,
    pub(super) buffer: Buffer,
    pub(super) scheduler: Scheduler,
    pub(super) source: SourcePosition,
    pub(super) trim: Trim,
    pub(super) now: Now,
    pub(super) random: fastrand::Rng,
    pub(super) draining: bool,
}

/// The parts that can be changed while the rest of the shard is being read.
pub(super) struct Parts<'a> {
    pub view: View<'a>,
    pub scheduler: &'a mut Scheduler,
    pub batch: &'a mut WriteBatch,
    pub random: &'a mut fastrand::Rng,
}

impl<S: Store> Engine<S> {
    /// Takes over from a replay that has reached this owner's `Open`.
    pub fn open(setup: Setup, state: State, cursor: Cursor, store: S, known: Known, now: Now) -> Self {
        let mut engine = Self {
            store,
            window: Window { events: 2048, bytes: 16 << 20 },
            parking_cap: setup.config.limits.parking_cap(1, 0),
            max_claims_ahead: 0,
            catalog: Catalog::new(&setup, &state),
            batch: WriteBatch::new(cursor, now),
            buffer: Buffer::default(),
            scheduler: Scheduler::new(&setup.config, now),
            source: SourcePosition::new(&state),
            trim: Trim::new(&setup, &state),
            now,
            random: fastrand::Rng::with_seed(setup.seed),
            draining: false,
            config: setup.config,
            shard: setup.shard,
            state,
        };
        // The names go first. Once today's workflows are journaled, they would pass for ones that have run
        // here.
        let former_rules = note_names(&mut engine.writer());
        engine.catalog.set_former_rules(former_rules);
        for entry in engine.catalog.news(&engine.state) {
            engine.emit(entry);
        }
        if !engine.state.can_read_source_again() {
            engine.payloads().give_up_offsets(i64::MIN..i64::MAX);
            engine.source.start_file(&engine.state);
        }
        let open = engine.state.open_numbers();
        for &number in &open {
            engine.state.tidy();
            let Parts { view, scheduler, batch, .. } = engine.parts();
            scheduler.restore(view, number, batch.cursor().epoch);
        }
        engine.lead_batches();
        engine.settle_old_claims(known);
        if engine.state.place().is_some() && !open.is_empty() && !Sabotage::IgnoreRivals.is_on() {
            engine.scheduler.bids.sweep_before_any_claim();
        }
        for number in open {
            engine.review(number);
        }
        engine
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// The config by which it numbers targets and workflows. A reload may have replaced it elsewhere.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The version of its workflow that the operation runs under.
    pub fn workflow_of(&self, operation: &Operation) -> Option<&Arc<Workflow>> {
        self.catalog.workflow_of(operation)
    }

    pub fn step_of(&self, operation: &Operation) -> Option<&Arc<Step>> {
        self.catalog.step_of(operation)
    }

    /// The last journal record that is known to be durable.
    pub fn cursor(&self) -> &Cursor {
        self.batch.cursor()
    }

    /// The source offset that may be committed now. The state's own position runs ahead of it, even
    /// straight after `open`, which records what an earlier epoch knew.
    pub fn durable_position(&self) -> i64 {
        self.source.durable()
    }

    /// Sets the time for the inputs that follow, and does what has fallen due.
    pub fn tick(&mut self, now: Now) {
        self.now = now;
        self.state.tidy();
        while let Some(slot) = self.scheduler.take_ended_wait(now) {
            self.review(slot.event);
        }
        let Parts { view, scheduler, .. } = self.parts();
        scheduler.queue_due_rechecks(view);
        while let Some(slot) = self.scheduler.take_ended_late_arrival_wait(now) {
            self.emit(Entry::LateArrivalWaitOver(slot));
            self.review(slot.event);
        }
    }

    /// When `tick`, `prepare` and `begin_write` next have something to do, on the monotonic clock.
    pub fn next_wake_ms(&self) -> u64 {
        if !self.is_halted() && self.scheduler.has_work_to_prepare() {
            return 0;
        }
        let trim_ms = (!self.draining).then(|| self.trim.due_ms(&self.state, self.now));
        let due = [self.checkpoint_due_ms(), trim_ms, self.scheduler.ahead.next_look_ms()];
        let write_ms = self.lingers_until_ms().or_else(|| due.into_iter().flatten().min());
        let writes = write_ms.into_iter().filter(|_| !self.is_writing());
        let look_ms = self.scheduler.crowding.next_look_ms(BUSY_MS, self.now.monotonic_ms);
        let scheduler = &self.scheduler;
        let to_prepare =
            [scheduler.next_deferred_ms(), scheduler.batches.next_ms(), scheduler.sleepers.next_ms(self.now)];
        let prepare_ms = to_prepare.into_iter().flatten().min().filter(|_| !self.is_halted());
        let work = [prepare_ms, look_ms, self.scheduler.bids.next_wake_ms(self.now.monotonic_ms)]
            .into_iter()
            .flatten()
            .filter(|_| !self.draining);
        writes.chain(work).chain(self.scheduler.next_timer_ms()).min().unwrap_or(u64::MAX)
    }

    /// Stops reading and claiming. Calls in flight still finish.
    pub fn drain(&mut self) {
        self.draining = true;
        if !self.state.can_read_source_again() {
            for number in self.buffer.numbers().collect::<Vec<_>>() {
                self.payloads().park(number);
            }
        }
    }

    /// No call is out, and the ledger has everything.
    pub fn is_at_rest(&self) -> bool {
        self.batch.is_at_rest() && !self.has_claims_ahead()
    }

    /// At rest, and every event read is finished, held, or queued behind a held one.
    pub fn is_settled(&self) -> bool {
        self.is_at_rest()
            && !self.source.has_records_to_read_again(&self.state)
            && self.scheduler.is_idle(self.view())
    }

    /// Journals an entry of a repair or a migration, which the scheduler does not follow. The shard must be opened
    /// again before it runs.
    pub(super) fn overwrite(&mut self, entry: Entry) {
        // A record that is adopted next may cancel its wait.
        if let Entry::Carry(event) | Entry::Begin(event) = &entry {
            self.scheduler.note_waits(&self.catalog, event);
        }
        self.emit(entry);
        // No timer may fire for an operation that the entry has replaced.
        self.scheduler.cancel_timers();
        self.source.rewind_to(self.state.meta.read);
    }

    pub(super) fn event(&self, number: u64) -> &EventState {
        self.state.known_event(number)
    }

    pub(super) fn operation(&self, slot: Slot) -> &Operation {
        &self.event(slot.event).operations[usize::from(slot.operation)]
    }

    pub(super) fn emit(&mut self, entry: Entry) {
        self.writer().emit(entry);
    }

    pub(super) fn view(&self) -> View<'_> {
        View { state: &self.state, catalog: &self.catalog, buffer: &self.buffer, now: self.now }
    }

    pub(super) fn parts(&mut self) -> Parts<'_> {
        let Self { state, catalog, buffer, now, scheduler, batch, random, .. } = self;
        Parts { view: View { state, catalog, buffer, now: *now }, scheduler, batch, random }
    }

    pub(super) fn writer(&mut self) -> Writer<'_> {
        Writer::new(&mut self.state, &mut self.batch, &self.catalog, self.now)
    }

    pub(super) fn payloads(&mut self) -> Payloads<'_, S> {
        let writer = Writer::new(&mut self.state, &mut self.batch, &self.catalog, self.now);
        Payloads::new(writer, &mut self.buffer, &self.store)
    }

    pub(super) fn classifier(&self) -> Classifier<'_, S> {
        let Self { state, store, catalog, config, shard, now, scheduler, .. } = self;
        Classifier { state, store, catalog, config, shard, now: *now, lanes: scheduler.lanes() }
    }
}
