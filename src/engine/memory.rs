//! One shard's journal, ledger and body store in memory, for the simulator, `drill` and the dry run.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    rc::Rc,
    sync::Arc,
    task::Waker,
};

use bytes::Bytes;

use super::{
    calls::call::{Call, Known},
    coordinator::Engine,
    driver::{Driver, Effect},
    limits::{limiter::Limiter, shared::SharedLimits},
    log::replay::{Replay, first_record},
    now::Now,
    rivals::{
        board::{Board, Place},
        findings::Query,
    },
    setup::Setup,
    state::fold::State,
    store::{Checkpoint, Receipt, Store},
};
use crate::model::{
    Body, BodyRef, Classification, Cursor, Definitions, Digest, EventState, Fault, JournalId, ShardId,
    ShardMeta, Tally,
};

/// Small, so that a sweep takes several writes and the simulator can cut it short.
const RECEIPTS_PER_PAGE: usize = 2;

#[derive(Clone, Default)]
pub struct MemoryJournal {
    pub first_offset: i64,
    records: VecDeque<Bytes>,
}

/// What came of [`MemoryJournal::carry_out`].
#[derive(Default)]
pub struct Written {
    pub calls: Vec<Call>,
    pub tally: Tally,
    pub receipts: Vec<Receipt>,
    pub bodies: Vec<Digest>,
    /// The driver waits for its answer.
    pub query: Option<Query>,
}

impl MemoryJournal {
    pub fn starting_with(meta: ShardMeta) -> Self {
        let first = first_record(JournalId { generation: 0, random: 1 }, 0, Default::default(), meta, true);
        Self { first_offset: 0, records: VecDeque::from([first]) }
    }

    pub fn end_offset(&self) -> i64 {
        self.first_offset + self.records.len() as i64
    }

    /// Returns the record's offset.
    pub fn push(&mut self, record: Bytes) -> i64 {
        self.records.push_back(record);
        self.end_offset() - 1
    }

    /// `None` if the start of the range has been cut off.
    pub fn read(&self, offsets: Range<i64>) -> Option<Vec<(i64, Bytes)>> {
        let skipped = usize::try_from(offsets.start - self.first_offset).ok()?;
        Some(offsets.zip(self.records.iter().skip(skipped).cloned()).collect())
    }

    /// Drops the records before `offset`.
    pub fn cut(&mut self, offset: i64) {
        self.records.drain(..(offset - self.first_offset).max(0) as usize);
        self.first_offset = self.first_offset.max(offset);
    }

    /// Takes the shard over with an `Open`, and replays what the store's ledger lacks.
    pub fn open(
        &mut self,
        setup: Setup,
        store: MemoryStore,
        known: Known,
        now: Now,
    ) -> Result<Engine<MemoryStore>, Fault> {
        let mut replay = store.ledger.borrow().restore(store.place.clone());
        let from = replay.cursor.as_ref().map_or(self.first_offset, |cursor| cursor.offset + 1);
        for (offset, bytes) in self.read(from..self.end_offset()).ok_or_else(Fault::journal_truncated)? {
            replay.read(offset, &bytes)?;
        }
        let open = replay.open_record(self.end_offset() as u64, Default::default());
        let open = open.expect("the journal has its first record");
        replay.read(self.push(open.clone()), &open)?;
        store.ledger.borrow_mut().catch_up_with(&mut replay);
        let cursor = replay.cursor.expect("the `Open` has been read");
        Ok(Engine::open(setup, replay.state, cursor, store, known, now))
    }

    /// As [`Self::open`], with a driver that makes every call as soon as it is due.
    pub fn open_unlimited(
        &mut self,
        setup: Setup,
        store: MemoryStore,
        now: Now,
    ) -> Result<Driver<MemoryStore>, Fault> {
        let limits = SharedLimits::silent(&setup.config, |_| Limiter::unlimited());
        Ok(Driver::new(self.open(setup, store, Known::default(), now)?, limits, Waker::noop()))
    }

    /// Carries out the driver's effects as a host whose writes land at once, and which never cuts its
    /// journal. The calls are left to the caller. `None` if there was nothing to write or to send.
    pub fn carry_out(&mut self, driver: &mut Driver<MemoryStore>) -> Result<Option<Written>, Fault> {
        let (mut written, mut has_written) = (Written::default(), false);
        while let Some(effect) = driver.next_effect() {
            let store = &driver.engine().store;
            match effect {
                Effect::Stop(fault) => return Err(fault),
                Effect::Write(write) => {
                    has_written = true;
                    written.bodies.extend(write.bodies.iter().map(|body| body.id.digest));
                    store.keep_bodies(write.bodies);
                    let offsets: Vec<i64> =
                        write.records.into_iter().map(|record| self.push(record)).collect();
                    driver.written(&offsets, driver.engine().now.monotonic_ms);
                }
                Effect::ReadJournal(offsets) => {
                    driver.journal_read(&self.read(offsets).unwrap_or_default())?
                }
                Effect::Send(calls) => written.calls.extend(calls),
                Effect::Report(durable) => written.tally.add(&durable.tally),
                Effect::Save(checkpoint) => {
                    store.ledger.borrow_mut().store(&checkpoint, driver.engine().cursor());
                    driver.saved(&checkpoint);
                    written.receipts.extend(checkpoint.receipts);
                }
                Effect::ExamineKey(record) => driver.read(*record)?,
                Effect::FindSourceEnd => driver.source_ends_at(driver.engine().next_offset()),
                Effect::CatchUp => driver.caught_up(),
                Effect::Query(query) => written.query = Some(query),
                Effect::Cut(_) | Effect::Commit(..) | Effect::Answer(_) => {}
            }
        }
        Ok((has_written || written.query.is_some() || !written.calls.is_empty()).then_some(written))
    }
}

/// When a ledger lets go of a receipt.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Forgetting {
    /// With its segment, as the real ledger does.
    #[default]
    AtTrim,
    /// For a drill, which judges by every receipt.
    Never,
    /// For a dry run, which calls [`MemoryLedger::forget_oldest`]. No receipt expires.
    OnRequest,
}

#[derive(Clone, Default)]
pub struct MemoryLedger {
    pub cursor: Option<Cursor>,
    forgetting: Forgetting,
    meta: ShardMeta,
    definitions: Definitions,
    pinned: Vec<Vec<u8>>,
    unpinned: BTreeMap<u64, Vec<u8>>,
    /// By place, which counts receipts as they are stored.
    receipts: BTreeMap<u64, Receipt>,
    /// Each receipt's fingerprint and place.
    index: BTreeSet<(u64, u64)>,
    /// Those that have been given out, less those that [`Self::forget_oldest`] has passed.
    places: Range<u64>,
}

impl MemoryLedger {
    pub fn store(&mut self, checkpoint: &Checkpoint, cursor: &Cursor) {
        for receipt in &checkpoint.receipts {
            if self.forgetting == Forgetting::OnRequest {
                self.forget_versions_before(receipt);
            }
            self.index.insert((receipt.fingerprint, self.places.end));
            self.receipts.insert(self.places.end, receipt.clone());
            self.places.end += 1;
        }
        if self.forgetting == Forgetting::AtTrim && checkpoint.meta.first_segment > 0 {
            let is_trimmed = |_: &u64, receipt: &mut Receipt| receipt.segment < checkpoint.meta.first_segment;
            for (place, receipt) in self.receipts.extract_if(.., is_trimmed) {
                self.index.remove(&(receipt.fingerprint, place));
            }
        }
        for (number, bytes) in &checkpoint.unpinned {
            match bytes {
                Some(bytes) => self.unpinned.insert(*number, bytes.clone()),
                None => self.unpinned.remove(number),
            };
        }
        if let Some(definitions) = &checkpoint.definitions {
            self.definitions = definitions.clone();
        }
        (self.meta, self.pinned) = (checkpoint.meta.clone(), checkpoint.pinned.clone());
        self.cursor = Some(cursor.clone());
    }

    /// Stores all that `replay` has read.
    pub fn catch_up_with(&mut self, replay: &mut Replay) {
        if let Some(cursor) = &replay.cursor {
            let checkpoint = replay.state.checkpoint();
            self.store(&checkpoint, cursor);
            replay.state.saved(&checkpoint);
        }
    }

    /// A replay that stands where the last checkpoint did.
    pub fn restore(&self, place: Option<Place>) -> Replay {
        let mut state = State::restore(self.meta.clone(), self.definitions.clone());
        state.show_at(place);
        state.show_horizons();
        for bytes in self.pinned.iter().chain(self.unpinned.values()) {
            state.restore_event(decode_event(bytes));
        }
        Replay { state, cursor: self.cursor.clone() }
    }

    /// The latest receipt of each event, by its number.
    pub fn receipts(&self) -> BTreeMap<u64, &[u8]> {
        self.receipts.values().map(|receipt| (receipt.number, receipt.bytes.as_slice())).collect()
    }

    /// Forgets the oldest receipt that it has not been asked to forget before.
    pub fn forget_oldest(&mut self) {
        if let Some(place) = self.places.next() {
            self.forget(place);
        }
    }

    fn forget(&mut self, place: u64) {
        if let Some(receipt) = self.receipts.remove(&place) {
            self.index.remove(&(receipt.fingerprint, place));
        }
    }

    /// Each event of a busy Kafka key would otherwise read every version before its own.
    fn forget_versions_before(&mut self, receipt: &Receipt) {
        let is_superseded = |old: &Receipt| {
            let new = decode_event(&receipt.bytes);
            new.classification == Classification::LastVersion
                && old.number < receipt.number
                && decode_event(&old.bytes).id == new.id
        };
        let superseded = self.with_fingerprint(receipt.fingerprint, 0).filter(|(_, old)| is_superseded(old));
        for place in superseded.map(|(place, _)| place).collect::<Vec<_>>() {
            self.forget(place);
        }
    }

    /// In the order of storing, from the place `from` on.
    fn with_fingerprint(&self, fingerprint: u64, from: u64) -> impl Iterator<Item = (u64, &Receipt)> {
        let found = self.index.range((fingerprint, from)..=(fingerprint, u64::MAX));
        found.map(|(_, place)| (*place, &self.receipts[place]))
    }

    /// The receipt's event, unless a later segment has it too or a later version has replaced it.
    /// "Later" goes by place and not by number, as in the real ledger.
    fn if_latest(&self, place: u64, receipt: &Receipt) -> Option<EventState> {
        let event = decode_event(&receipt.bytes);
        let is_replaced = self.with_fingerprint(receipt.fingerprint, place + 1).any(|(_, later)| {
            event.classification == Classification::LastVersion
                || later.number == receipt.number && later.segment > receipt.segment
        });
        (!is_replaced).then_some(event)
    }
}

pub fn decode_event(bytes: &[u8]) -> EventState {
    minicbor::decode(bytes).expect("the engine has encoded it")
}

/// Shared, since they outlive each owner's ledger.
pub type MemoryBodies = Rc<RefCell<BTreeMap<Digest, Body>>>;

#[derive(Clone, Default)]
pub struct MemoryStore {
    pub ledger: Rc<RefCell<MemoryLedger>>,
    pub bodies: MemoryBodies,
    pub place: Option<Place>,
    /// The ledgers of all the instance's shards, if they are to recognise each other's events.
    pub all_ledgers: Rc<RefCell<BTreeMap<ShardId, Rc<RefCell<MemoryLedger>>>>>,
}

impl MemoryStore {
    pub fn new(forgetting: Forgetting) -> Self {
        let ledger = MemoryLedger { forgetting, ..MemoryLedger::default() };
        Self { ledger: Rc::new(RefCell::new(ledger)), ..Self::default() }
    }

    /// An empty store for another shard of the same instance.
    pub fn beside(&self, shard: &ShardId, forgetting: Forgetting, board: Option<&Arc<Board>>) -> Self {
        let (place, all_ledgers) = (board.map(|board| board.place_of(shard)), self.all_ledgers.clone());
        let store = Self { place, all_ledgers, ..Self::new(forgetting) };
        store.all_ledgers.borrow_mut().insert(shard.clone(), store.ledger.clone());
        store
    }

    /// What is left after the loss of a disk: the same bodies, and an empty ledger.
    pub fn without_ledger(&self) -> Self {
        Self { bodies: self.bodies.clone(), ..Self::new(self.ledger.borrow().forgetting) }
    }

    pub fn keep_bodies(&self, bodies: Vec<Body>) {
        self.bodies.borrow_mut().extend(bodies.into_iter().map(|body| (body.id.digest, body)));
    }
}

impl Store for MemoryStore {
    fn receipts(&self, fingerprint: u64) -> Result<Vec<EventState>, Fault> {
        let ledger = self.ledger.borrow();
        Ok(ledger.with_fingerprint(fingerprint, 0).map(|(_, receipt)| decode_event(&receipt.bytes)).collect())
    }

    fn shards_with(&self, fingerprint: u64, _: Option<&str>) -> Vec<ShardId> {
        let ledgers = self.all_ledgers.borrow();
        let having = ledgers
            .iter()
            .filter(|(_, ledger)| ledger.borrow().with_fingerprint(fingerprint, 0).next().is_some());
        having.map(|(shard, _)| shard.clone()).collect()
    }

    fn aged(&self, segment: u32, from: u32) -> Result<Option<(u32, Vec<EventState>)>, Fault> {
        let ledger = self.ledger.borrow();
        if ledger.forgetting == Forgetting::OnRequest {
            return Ok(None);
        }
        let old = ledger.receipts.range(u64::from(from)..).filter(|(_, receipt)| receipt.segment < segment);
        let page: Vec<_> = old.take(RECEIPTS_PER_PAGE).collect();
        let events = page.iter().filter_map(|(place, receipt)| ledger.if_latest(**place, receipt));
        Ok(page.last().map(|(last, _)| (**last as u32 + 1, events.collect())))
    }

    fn body(&self, body: BodyRef) -> Result<Option<Bytes>, Fault> {
        Ok(self.bodies.borrow().get(&body.digest).map(|body| body.bytes.clone()))
    }
}
