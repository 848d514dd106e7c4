//! Kafka and the data directory in memory, as the engine's migrations see them.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    ops::Range,
    sync::Arc,
};

use crate::{
    config::Config,
    decode::decode,
    engine::{
        Call, Engine, Now, Replay, Setup, first_record,
        log::startup::{self, Source},
        memory::{MemoryJournal, MemoryLedger, MemoryStore, decode_event},
        migrate::{EachReceipt, Host, Receipts},
    },
    model::{Decoded, Fault, JournalId, Record, ShardId, ShardMeta},
    sim::world::START_MS,
};

/// A source partition.
#[derive(Default)]
pub struct Partition {
    pub first_offset: i64,
    /// Each with its row.
    pub records: Vec<(usize, Record)>,
}

impl Partition {
    pub fn offsets(&self) -> Range<i64> {
        self.first_offset..self.first_offset + self.records.len() as i64
    }

    pub fn within(&self, offsets: Range<i64>) -> impl Iterator<Item = &(usize, Record)> {
        self.records.iter().filter(move |(_, record)| offsets.contains(&record.offset))
    }
}

#[derive(Default)]
pub struct Stored {
    pub journal: MemoryJournal,
    pub store: MemoryStore,
}

impl Stored {
    /// Reads the whole journal into a new ledger.
    pub fn replay(&self) -> Result<(Replay, MemoryLedger), Fault> {
        let (mut replay, mut ledger, journal) = (Replay::default(), MemoryLedger::default(), &self.journal);
        for (offset, bytes) in journal.read(journal.first_offset..journal.end_offset()).unwrap_or_default() {
            replay.read(offset, &bytes)?;
        }
        ledger.catch_up_with(&mut replay);
        Ok((replay, ledger))
    }
}

pub struct MemoryHost {
    pub config: Arc<Config>,
    pub cluster: String,
    pub partitions: BTreeMap<ShardId, Partition>,
    pub shards: RefCell<BTreeMap<ShardId, Stored>>,
    pub now_ms: u64,
    /// The process is killed once it has appended this many more journal records.
    pub appends_until_kill: Cell<Option<usize>>,
    /// Stands in for random epochs and journal IDs.
    serial: Cell<u64>,
}

impl MemoryHost {
    pub fn new(config: Arc<Config>) -> Self {
        let (partitions, shards, appends_until_kill, serial) = Default::default();
        Self { config, cluster: "first".into(), partitions, shards, now_ms: 0, appends_until_kill, serial }
    }

    pub fn now(&self) -> Now {
        Now { wall_ms: START_MS + self.now_ms as i64, monotonic_ms: self.now_ms }
    }

    pub fn shards_of(&self, topic: &str) -> Vec<ShardId> {
        self.partitions.keys().filter(|shard| *shard.topic == *topic).cloned().collect()
    }

    pub fn source(&self, shard: &ShardId) -> Source {
        let (offsets, partitions) =
            (self.partitions[shard].offsets(), self.shards_of(&shard.topic).len() as u32);
        Source {
            cluster: Some(self.cluster.clone()),
            partitions,
            first_offset: offsets.start,
            end_offset: offsets.end,
        }
    }

    pub fn setup(&self, shard: &ShardId) -> Setup {
        Setup {
            config: self.config.clone(),
            shard: shard.clone(),
            environment: |_| None,
            seed: self.next_serial(),
        }
    }

    pub fn examine(&self, shard: &ShardId) -> Result<Replay, Fault> {
        let (replay, _) = self.shards.borrow_mut().entry(shard.clone()).or_default().replay()?;
        replay.check_whole().map(|()| replay)
    }

    /// The checks that a shard must pass before it runs.
    pub fn check(&self, shard: &ShardId) -> Result<(), Fault> {
        let (state, source) = (self.examine(shard)?.state, self.source(shard));
        startup::check_binding(shard, &state.meta.binding, &source)?;
        startup::check_position(&state, &source)
    }

    /// Appends the first record of a journal, and returns a replay that has read only that.
    pub fn begin_journal(
        &self,
        shard: &ShardId,
        generation: u32,
        meta: ShardMeta,
        whole: bool,
    ) -> Result<Replay, Fault> {
        let id = JournalId { generation, random: self.next_serial() };
        let record = first_record(id, self.next_serial(), Default::default(), meta, whole);
        let mut replay = Replay::default();
        replay.read(self.append(shard, &record)?, &record).map(|()| replay)
    }

    /// Writes all that the engine has ready, and returns the calls that this permits.
    pub fn write(&self, engine: &mut Engine<MemoryStore>) -> Result<Vec<Call>, Fault> {
        let (shard, mut calls) = (self.shard_of(engine), Vec::new());
        engine.tick(self.now());
        while let Some(write) = engine.begin_write()? {
            engine.store.keep_bodies(write.bodies);
            let offsets = write.records.iter().map(|record| self.append(&shard, record));
            let offsets = offsets.collect::<Result<Vec<_>, _>>()?;
            let durable = engine.acknowledged(&offsets).expect("the journal has no other writer");
            if let Some(checkpoint) = durable.checkpoint {
                engine.store.ledger.borrow_mut().store(&checkpoint, engine.cursor());
                engine.saved(&checkpoint);
            }
            calls.extend(durable.calls);
        }
        Ok(calls)
    }

    fn append(&self, shard: &ShardId, record: &bytes::Bytes) -> Result<i64, Fault> {
        if let Some(left) = self.appends_until_kill.get() {
            self.appends_until_kill.set(Some(left.checked_sub(1).ok_or(Fault::Outage("killed".into()))?));
        }
        Ok(self.shards.borrow_mut().entry(shard.clone()).or_default().journal.push(record.clone()))
    }

    /// Each shard has a body store of its own.
    fn shard_of(&self, engine: &Engine<MemoryStore>) -> ShardId {
        let shards = self.shards.borrow();
        let found =
            shards.iter().find(|(_, stored)| std::rc::Rc::ptr_eq(&stored.store.bodies, &engine.store.bodies));
        found.expect("the engine was opened here").0.clone()
    }

    fn next_serial(&self) -> u64 {
        self.serial.replace(self.serial.get() + 1)
    }
}

impl Receipts for MemoryLedger {
    fn visit(&self, each: EachReceipt<'_>) -> Result<(), Fault> {
        self.receipts().into_values().map(decode_event).try_for_each(each)
    }
}

impl Host for MemoryHost {
    type Store = MemoryStore;

    fn offsets(&self, shard: &ShardId) -> Result<Range<i64>, Fault> {
        Ok(self.partitions[shard].offsets())
    }

    fn read_records(
        &self,
        shard: &ShardId,
        offsets: Range<i64>,
        each: impl FnMut(Record) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.partitions[shard].within(offsets).map(|(_, record)| record.clone()).try_for_each(each)
    }

    fn decode(&self, record: &Record) -> Result<Decoded, Fault> {
        Ok(decode(record, &self.config.decode_rules(&record.topic)))
    }

    fn each_receipt(&self, shard: &ShardId, each: EachReceipt<'_>) -> Result<(), Fault> {
        let ledger = self.shards.borrow()[shard].store.ledger.borrow().clone();
        ledger.visit(each)
    }

    fn open(&self, shard: &ShardId, first: Option<&ShardMeta>) -> Result<Engine<MemoryStore>, Fault> {
        let (mut replay, mut ledger) = self.shards.borrow_mut().entry(shard.clone()).or_default().replay()?;
        match replay.open_record(self.next_serial(), Default::default()) {
            Some(open) => replay.read(self.append(shard, &open)?, &open)?,
            None => replay = self.begin_journal(shard, 0, first.expect("it has no journal").clone(), true)?,
        }
        ledger.catch_up_with(&mut replay);
        let store = self.shards.borrow()[shard].store.clone();
        store.ledger.replace(ledger);
        let cursor = replay.cursor.expect("it has read its `Open`");
        Ok(Engine::open(self.setup(shard), replay.state, cursor, store, Default::default(), self.now()))
    }

    fn flush(&self, engine: &mut Engine<MemoryStore>) -> Result<(), Fault> {
        engine.want_checkpoint();
        let calls = self.write(engine)?;
        assert!(calls.is_empty(), "a command makes no calls");
        Ok(())
    }

    fn crash_point(&self, _step: &str) {}
}
