//! One run: the outbox table, the shards at work, the receiver and the person who resolves holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use fastrand::Rng;

use super::host::MemoryHost;
use crate::{
    engine::{
        Call, Engine, Resolution, Returned, Verb, log::startup, memory::MemoryStore, migrate::Host, sabotage,
    },
    model::{Code, Fault, OperationState, Record, Reply, ShardId, ShardMeta, Verdict, placement},
    sim::{
        bench::{BILLING, CONFIG, MAIL, parse},
        checkers::{self, Checker, Contract, EACH_EFFECT_ONCE, History, KEY_ORDER, State, Turn, fingerprint},
    },
};

/// The checkers that need only the receiver's log.
const CHECKERS: [Checker; 5] = [
    ("no-loss", checkers::no_loss),
    ("no-blind-repeat", checkers::no_blind_repeat),
    ("same-key-same-bytes", checkers::same_key_same_bytes),
    KEY_ORDER,
    EACH_EFFECT_ONCE,
];
const KEY_WINDOW: Duration = Duration::from_secs(24 * 3_600);
/// At a minute each, they stay well within the idempotency key's window.
const MAX_ROUNDS_TO_SETTLE: usize = 300;

/// What happened in a run. The test requires each of these to occur in some run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Seen {
    // Repairs.
    GapWithUnreadRecords,
    GapWithBegunEvents,
    MovedBack,
    MovedForward,
    RecreatedTopicStopped,
    RepairKilled,
    // Resharding.
    MorePartitions,
    NewRoute,
    NewKeyEncoding,
    OpenEventsResharded,
    BacklogAdopted,
    ReceiptsCopiedEverywhere,
    ReceiptsCopiedByKey,
    EventWithoutRecordResharded,
    OldPartitionReadAgain,
    ReshardKilled,
    // Recovery.
    Failover,
    JournalTailLost,
    JournalMissing,
    NothingLeft,
    OperationsDoubted,
    RecordsDoubted,
    RecoveryKilled,
    // Afterwards.
    RepeatRecognised,
    PersonConfirmed,
    PersonRetried,
}

struct Row {
    key: u32,
    kind: &'static str,
    created_ms: Option<i64>,
}

pub struct Run {
    pub random: Rng,
    pub host: MemoryHost,
    /// Where the connector writes now, and whether it writes Kafka keys as JSON strings.
    pub topic: String,
    pub quotes_keys: bool,
    /// Whether events have a creation time.
    pub is_dated: bool,
    /// Those of the shards that are running.
    pub engines: BTreeMap<ShardId, Engine<MemoryStore>>,
    /// Row `n` is its operation `n`.
    pub history: History,
    pub incidents: Vec<Seen>,
    pub seen: BTreeSet<Seen>,
    rows: Vec<Row>,
    keys: u32,
    tracing: bool,
}

impl Run {
    pub fn new(seed: u64, tracing: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            host: MemoryHost::new(parse(CONFIG)),
            topic: "orders".into(),
            quotes_keys: false,
            is_dated: random.u8(..4) > 0,
            engines: BTreeMap::new(),
            history: History::default(),
            incidents: Vec::new(),
            seen: BTreeSet::new(),
            rows: Vec::new(),
            // Few keys make events wait for each other. It takes many to prove where each key belongs.
            keys: if random.u8(..3) == 0 { 1_000 } else { random.u32(1..8) },
            tracing,
            random,
        }
    }

    pub fn play(&mut self) -> Result<(), String> {
        sabotage::ONE_ENTRY_PER_RECORD.set(self.random.bool());
        self.work_through_incidents().map_err(|fault| fault.to_string())?;
        self.judge()?;
        self.trace(format_args!("the connector sends every row again"));
        self.send_again(0);
        self.settle().map_err(|fault| fault.to_string())?;
        self.judge()
    }

    fn work_through_incidents(&mut self) -> Result<(), Fault> {
        let partitions = self.random.u32(1..4);
        self.create_partitions(partitions);
        for shard in self.host.shards_of(&self.topic) {
            let clock_ms = self.host.now().wall_ms;
            let (binding, read) =
                startup::first_binding(&self.host.source(&shard), Default::default(), None, clock_ms);
            self.host.open(&shard, Some(&ShardMeta { binding, read, clock_ms, ..ShardMeta::default() }))?;
        }
        if self.keys > 100 {
            self.insert_rows(24);
        }
        for _ in 0..self.random.usize(1..4) {
            self.work_a_while()?;
            self.incident()?;
        }
        self.work_a_while()?;
        self.settle()
    }

    pub fn trace(&self, line: std::fmt::Arguments) {
        if self.tracing {
            println!("{:>8} {line}", self.host.now_ms);
        }
    }

    pub fn note_if(&mut self, happened: bool, kind: Seen) {
        if happened {
            self.seen.insert(kind);
        }
    }

    /// Makes the connector's topic have this many.
    pub fn create_partitions(&mut self, count: u32) {
        for partition in 0..count as i32 {
            self.host.partitions.entry(ShardId::new(&self.topic, partition)).or_default();
        }
    }

    pub fn insert_rows(&mut self, count: usize) {
        for _ in 0..count {
            self.host.now_ms += 1;
            let (row, key) = (self.rows.len(), self.random.u32(..self.keys));
            let kind = if self.random.bool() { "Paid" } else { "Shipped" };
            self.rows.push(Row { key, kind, created_ms: self.is_dated.then_some(self.host.now().wall_ms) });
            let turn = Some(Turn { key: key.into(), group: Some(0), offset: row as i64 });
            self.history.operations.push(checkers::Operation {
                name: format!("row {row}"),
                turn,
                ..Default::default()
            });
            self.deliver(row);
        }
    }

    /// The connector starts again from an earlier row.
    pub fn send_again(&mut self, from: usize) {
        for row in from..self.rows.len() {
            self.deliver(row);
        }
    }

    /// New rows, and sometimes copies of old ones.
    pub fn produce(&mut self) {
        let count = self.random.usize(..4);
        self.insert_rows(count);
        if self.random.u8(..5) == 0 {
            let from = self.rows.len().saturating_sub(self.random.usize(..8));
            self.send_again(from);
        }
    }

    pub fn deliver(&mut self, row: usize) {
        let Row { key, kind, created_ms } = self.rows[row];
        let key = if self.quotes_keys { format!("\"order-{key}\"") } else { format!("order-{key}") };
        let shards = self.host.shards_of(&self.topic);
        let shard = &shards[placement(key.as_bytes()) as usize % shards.len()];
        let id = if row.is_multiple_of(2) {
            format!("00000000-0000-4000-8000-{row:012}")
        } else {
            row.to_string()
        };
        let created = created_ms.map(|created_ms| ("createdAt", created_ms.to_string()));
        let headers = [("id", id), ("eventType", kind.into())].into_iter().chain(created);
        let record = Record {
            topic: shard.topic.clone(),
            partition: shard.partition,
            offset: self.host.partitions[shard].offsets().end,
            timestamp_ms: Some(self.host.now().wall_ms),
            key: Some(key.into()),
            headers: headers.map(|(name, value)| (Bytes::from(name), Some(Bytes::from(value)))).collect(),
            value: Some("{}".into()),
        };
        self.trace(format_args!("row {row} ({kind}, {:?}) lands at {shard} @{}", record.key, record.offset));
        self.host.partitions.get_mut(shard).expect("it exists").records.push((row, record));
    }

    /// Leaves events unread, queued, in flight, retrying and held.
    pub fn work_a_while(&mut self) -> Result<(), Fault> {
        for _ in 0..self.random.usize(1..4) {
            self.produce();
            self.host.now_ms += self.random.u64(1..20_000);
            for shard in self.host.shards_of(&self.topic) {
                self.step(&shard, false)?;
            }
        }
        Ok(())
    }

    /// With no more faults, until every record is read and every event is finished.
    pub fn settle(&mut self) -> Result<(), Fault> {
        for _ in 0..MAX_ROUNDS_TO_SETTLE {
            self.host.now_ms += 60_000;
            for shard in self.host.shards_of(&self.topic) {
                self.step(&shard, true)?;
            }
            let is_done = |(shard, engine): (&ShardId, &Engine<MemoryStore>)| {
                engine.next_offset() == self.host.partitions[shard].offsets().end
                    && engine.state().open_events().next().is_none()
            };
            if self.engines.iter().all(is_done) {
                return Ok(());
            }
        }
        let open: Vec<_> = self.engines.values().flat_map(|engine| engine.state().open_events()).collect();
        Err(Fault::stop(Code::InternalError, format!("the run never came to rest: {:?}", open.first())))
    }

    /// One turn of a shard: read, resolve holds, claim, call and record.
    fn step(&mut self, shard: &ShardId, is_calm: bool) -> Result<(), Fault> {
        let mut engine = match self.engines.remove(shard) {
            Some(engine) => engine,
            None => self.host.check(shard).and_then(|()| self.host.open(shard, None))?,
        };
        let [records, permits] = [12, 4].map(|most| if is_calm { 1_000 } else { self.random.usize(..most) });
        let partition = &self.host.partitions[shard];
        engine.tick(self.host.now());
        engine.pass(partition.first_offset);
        for (_, record) in partition.within(engine.next_offset()..i64::MAX).take(records) {
            if engine.wants_record() {
                engine.read(record.clone())?;
            }
        }
        if is_calm || self.random.u8(..3) == 0 {
            self.resolve_holds(shard, &mut engine)?;
        }
        engine.prepare()?;
        for target in [BILLING, MAIL] {
            engine.claim(target, Default::default(), permits)?;
        }
        for call in self.host.write(&mut engine)? {
            let reply = Some(self.receive(shard, &call, is_calm));
            engine.returned(Returned { reply, ..Returned::unsent(call) });
        }
        // Otherwise it is killed with its calls in flight.
        if is_calm || self.random.u8(..5) > 0 {
            self.host.write(&mut engine)?;
            self.engines.insert(shard.clone(), engine);
        }
        Ok(())
    }

    /// `billing` recognises a repeat by its idempotency key, and `mail` does not.
    fn receive(&mut self, shard: &ShardId, call: &Call, is_calm: bool) -> Reply {
        use checkers::Verdict as Logged;
        let (verdict, logged, is_carried_out) = match if is_calm { u8::MAX } else { self.random.u8(..10) } {
            0 => (Verdict::Rejected, Logged::Rejected, false),
            1 => (Verdict::NotExecuted, Logged::NotExecuted, false),
            2 | 3 => (Verdict::Unknown, Logged::Unknown, self.random.bool()),
            _ => (Verdict::Done, Logged::Done, true),
        };
        let (row, key, at) = (row_of(&call.request.path[1..]), fingerprint(&call.request.key), self.moment());
        let is_repeat =
            call.target == BILLING && self.history.calls.iter().any(|old| old.key == key && old.took_effect);
        self.note_if(is_repeat && is_carried_out, Seen::RepeatRecognised);
        self.trace(format_args!("{shard} sends row {row}: {verdict:?}, carried out: {is_carried_out}"));
        self.history.calls.push(checkers::Call {
            operation: row,
            sent: at,
            arrived: at,
            receiver: call.target as u32,
            contract: if call.target == BILLING {
                Contract::Key { window: KEY_WINDOW }
            } else {
                Contract::None
            },
            key,
            bytes: fingerprint((&call.request.path, &call.request.headers, &call.request.body)),
            verdict: logged,
            took_effect: is_carried_out && !is_repeat,
        });
        Reply::answered(verdict, Default::default())
    }

    /// A person looks at the receiver's log, and confirms or retries each held operation.
    fn resolve_holds(&mut self, shard: &ShardId, engine: &mut Engine<MemoryStore>) -> Result<(), Fault> {
        for event in engine.state().open_events().map(|event| event.into_owned()).collect::<Vec<_>>() {
            let (operation, row) =
                (&event.operations[0], row_of(&event.id.expect("each row has one").to_string()));
            if operation.state != OperationState::Held || operation.late_arrival_wait_ms.is_some() {
                continue;
            }
            assert!(operation.workflow.is_some(), "the sound row {row} is held as {:?}", operation.problem);
            let has_effect = self.history.calls.iter().any(|call| call.operation == row && call.took_effect);
            let verb = if has_effect { Verb::Confirm } else { Verb::Retry };
            let resolution =
                Resolution { accept_risk: true, ..Resolution::new(operation.key, verb, "person", "") };
            let answer = engine.execute(resolution)?.expect("it is open");
            self.trace(format_args!(
                "{shard}: {verb:?} row {row}, held as {:?}: {answer:?}",
                operation.problem
            ));
            match answer {
                Ok(_) if has_effect => self.note_if(true, Seen::PersonConfirmed),
                Ok(_) => {
                    let at = self.moment();
                    self.history.retries.push((row, at));
                    self.note_if(true, Seen::PersonRetried);
                }
                // As the hold advises, the person has the connector send the row again.
                Err(refusal) if refusal.code == Code::RecordMissing => self.deliver(row),
                Err(refusal) => return Err(Fault::Stop(refusal)),
            }
        }
        Ok(())
    }

    /// Later than every moment before it.
    fn moment(&mut self) -> Duration {
        self.host.now_ms += 1;
        Duration::from_millis(self.host.now_ms)
    }

    /// With nothing left to do, Oncebox in effect says that every row has succeeded.
    fn judge(&mut self) -> Result<(), String> {
        for operation in &mut self.history.operations {
            operation.state = State::Succeeded;
        }
        checkers::check(&self.history, CHECKERS)
            .first()
            .map_or(Ok(()), |violation| Err(violation.to_string()))
    }
}

/// Each row's event ID ends in its number.
fn row_of(event_id: &str) -> usize {
    let digits = event_id.rsplit(|letter: char| !letter.is_ascii_digit()).next();
    digits.and_then(|digits| digits.parse().ok()).expect("it is a row's ID")
}
