//! One run of the jobs: a source, one owner after another, the shop and a person.

use std::{
    collections::{BTreeMap, BTreeSet},
    task::Waker,
};

use bytes::Bytes;
use fastrand::Rng;

use super::{
    rows::{self, Row, TIMEOUT_MS},
    shop::{Manner, Shop},
};
use crate::{
    engine::{
        Call, Known, MAX_CLAIMS_AHEAD, Now, Resolution, Returned, Setup, Verb, Window,
        driver::{Driver, Effect},
        limits::{limiter::Limiter, shared::SharedLimits},
        memory::{MemoryJournal, MemoryStore},
        sabotage,
    },
    model::{Fault, Record, Reply, ShardId, ShardMeta, SourceBinding, Verdict},
};

const START_MS: i64 = 1_800_000_000_000;
const GIVE_UP_MS: u64 = 600_000;

/// A number names the owner that it is for, by its count.
enum Step {
    Insert(usize),
    /// A request reaches the shop. Its reply is lost if the flag is set.
    Arrive(u32, Box<Call>, bool),
    Return(u32, Box<Returned>),
    Land(u32, Vec<Bytes>),
    SourceEnd(u32, i64),
}

struct World {
    random: Rng,
    is_traced: bool,
    now_ms: u64,
    calm_ms: u64,
    /// Of a thousand steps, and of a thousand calls.
    crash_rate: u32,
    mishap_rate: u32,
    rows: Vec<Row>,
    source: Vec<Record>,
    /// Until then, the owner sees no more of the source than this.
    fetched: (u64, usize),
    setup: Setup,
    window: Window,
    journal: MemoryJournal,
    store: MemoryStore,
    driver: Driver<MemoryStore>,
    owner: u32,
    agenda: BTreeMap<(u64, u64), Step>,
    planned: u64,
    shop: Shop,
}

/// Returns what has occurred, or the violation.
pub fn simulate(seed: u64, is_traced: bool) -> Result<BTreeSet<&'static str>, String> {
    let mut world = World::new(seed, is_traced);
    while !world.is_at_rest() {
        if world.now_ms > GIVE_UP_MS {
            let open: Vec<_> = world.driver.engine().state().open_events().collect();
            return Err(format!("it did not come to rest: {open:?}"));
        }
        world.step()?;
    }
    let World { rows, shop: Shop { effects, mut seen, .. }, .. } = world;
    rows::judge(&rows, &effects, &mut seen).map(|()| seen)
}

fn clock(now_ms: u64) -> Now {
    Now { wall_ms: START_MS + now_ms as i64, monotonic_ms: now_ms }
}

fn open(
    journal: &mut MemoryJournal,
    setup: &Setup,
    store: &MemoryStore,
    known: Known,
    now: Now,
) -> Driver<MemoryStore> {
    let engine = journal.open(setup.clone(), store.clone(), known, now).expect("the journal is sound");
    Driver::new(engine, SharedLimits::silent(&setup.config, Limiter::new), Waker::noop())
}

impl World {
    fn new(seed: u64, is_traced: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let (manner, tiny_records) =
            (Manner { is_keyed: random.bool(), has_results: random.bool() }, random.bool());
        sabotage::ONE_ENTRY_PER_RECORD.set(tiny_records);
        sabotage::PACK_AT_ONCE.set(tiny_records);
        let setup = Setup {
            config: rows::config(manner),
            shard: ShardId::new("orders", 0),
            environment: |_| None,
            seed,
        };
        let binding =
            SourceBinding { cluster: Some("sim".into()), partitions: 1, ..SourceBinding::default() };
        let mut journal =
            MemoryJournal::starting_with(ShardMeta { binding, clock_ms: START_MS, ..Default::default() });
        let (rows, store) = (rows::draw(&mut random), MemoryStore::default());
        let mut world = Self {
            driver: open(&mut journal, &setup, &store, Known::default(), clock(0)),
            calm_ms: rows.last().map_or(0, |last| last.at_ms) + random.u64(..15_000),
            crash_rate: [0, 10, 40][random.usize(..3)],
            mishap_rate: [0, 100, 300][random.usize(..3)],
            window: Window {
                events: if random.u8(..4) == 0 { random.usize(1..6) } else { 2048 },
                bytes: 1 << 20,
            },
            shop: Shop::new(manner),
            source: Vec::new(),
            agenda: BTreeMap::new(),
            fetched: (0, 0),
            now_ms: 0,
            owner: 0,
            planned: 0,
            random,
            is_traced,
            rows,
            setup,
            journal,
            store,
        };
        for row in 0..world.rows.len() {
            world.after(world.rows[row].at_ms, Step::Insert(row));
        }
        world
    }

    fn is_at_rest(&self) -> bool {
        let engine = self.driver.engine();
        self.agenda.is_empty()
            && engine.next_offset() == self.source.len() as i64
            && engine.state().open_numbers().is_empty()
            && self.driver.is_settled()
    }

    fn after(&mut self, wait_ms: u64, step: Step) {
        self.planned += 1;
        self.agenda.insert((self.now_ms + wait_ms, self.planned), step);
    }

    fn strikes(&mut self, rate: u32) -> bool {
        self.now_ms < self.calm_ms && self.random.u32(..1000) < rate
    }

    fn trace(&self, line: std::fmt::Arguments) {
        if self.is_traced {
            println!("{:>7} {line}", self.now_ms);
        }
    }

    fn step(&mut self) -> Result<(), String> {
        let next_ms = self.agenda.first_key_value().map_or(u64::MAX, |((at_ms, _), _)| *at_ms);
        let wake_ms = self.driver.next_wake_ms(self.now_ms).clamp(self.now_ms + 1, self.now_ms + 400);
        self.now_ms = next_ms.min(wake_ms).max(self.now_ms);
        self.driver.tick(clock(self.now_ms));
        while let Some(due) = self.agenda.first_entry().filter(|first| first.key().0 <= self.now_ms) {
            let step = due.remove();
            self.take(step)?;
        }
        if self.strikes(self.crash_rate) {
            self.replace_owner();
        }
        self.look_after_holds()?;
        if self.fetched.0 <= self.now_ms {
            let stall_ms = if self.strikes(self.mishap_rate / 10) { self.random.u64(..6_000) } else { 0 };
            self.fetched = (self.now_ms + stall_ms, self.source.len());
        }
        self.driver.engine_mut().window = self.window;
        self.driver.engine_mut().max_claims_ahead = MAX_CLAIMS_AHEAD;
        let now = clock(self.now_ms);
        self.driver.turn(&mut &self.source[..self.fetched.1], || now).map_err(|fault| fault.to_string())?;
        self.carry_out().map_err(|fault| fault.to_string())
    }

    fn take(&mut self, step: Step) -> Result<(), String> {
        match step {
            Step::Insert(row) => {
                let again = self.strikes(100).then(|| self.random.usize(..=row));
                for row in [row].into_iter().chain(again) {
                    self.source.push(self.rows[row].record(self.source.len() as i64));
                }
            }
            Step::Arrive(owner, call, is_lost) => {
                let reply = self.shop.serve(&call, self.now_ms, &mut self.random)?;
                self.trace(format_args!("{:?}: {:?}, lost: {is_lost}", call.request, reply.response));
                self.reply(
                    owner,
                    *call,
                    if is_lost { Reply::unanswered(Verdict::Unknown, "no reply") } else { reply },
                );
            }
            Step::Return(owner, returned) if owner == self.owner => self.driver.returned(*returned),
            Step::Land(owner, records) if owner == self.owner => {
                let offsets: Vec<i64> = records.into_iter().map(|record| self.journal.push(record)).collect();
                self.driver.written(&offsets, self.now_ms);
                self.carry_out().map_err(|fault| fault.to_string())?;
            }
            Step::SourceEnd(owner, offset) if owner == self.owner => self.driver.source_ends_at(offset),
            Step::Return(..) | Step::Land(..) | Step::SourceEnd(..) => {}
        }
        Ok(())
    }

    fn reply(&mut self, owner: u32, call: Call, mut reply: Reply) {
        if !call.is_lookup() {
            call.route.classify(&call.request, &mut reply);
        }
        let (wait_ms, returned) =
            (self.random.u64(1..20), Returned { reply: Some(reply), ..Returned::unsent(call) });
        self.after(wait_ms, Step::Return(owner, Box::new(returned)));
    }

    fn carry_out(&mut self) -> Result<(), Fault> {
        while let Some(effect) = self.driver.next_effect() {
            let (owner, wait_ms) = (self.owner, self.random.u64(1..10));
            match effect {
                Effect::Write(write) => {
                    self.store.keep_bodies(write.bodies);
                    self.after(wait_ms, Step::Land(owner, write.records));
                }
                Effect::Send(calls) => calls.into_iter().for_each(|call| self.send(call)),
                Effect::Save(checkpoint) => {
                    self.store.ledger.borrow_mut().store(&checkpoint, self.driver.engine().cursor());
                    self.driver.saved(&checkpoint);
                }
                Effect::FindSourceEnd => {
                    self.after(wait_ms, Step::SourceEnd(owner, self.source.len() as i64))
                }
                Effect::Cut(offset) => self.journal.cut(offset),
                Effect::Stop(fault) => return Err(fault),
                Effect::Report(_) | Effect::Commit(..) | Effect::Answer(_) => {}
                _ => unreachable!("it has no other shard, and no other writer"),
            }
        }
        Ok(())
    }

    fn send(&mut self, call: Call) {
        let (owner, wait_ms) = (self.owner, self.random.u64(1..TIMEOUT_MS / 5));
        match self.strikes(self.mishap_rate).then(|| self.random.u8(..4)) {
            Some(0) => self.reply(owner, call, Reply::unanswered(Verdict::NotExecuted, "refused")),
            Some(1) => self.reply(owner, call, Reply::unanswered(Verdict::Unknown, "it never arrived")),
            mishap => self.after(wait_ms, Step::Arrive(owner, Box::new(call), mishap.is_some())),
        }
    }

    /// Any part of the write that is out may have been stored.
    fn replace_owner(&mut self) {
        let writes = self.agenda.values().filter_map(|step| match step {
            Step::Land(owner, records) if *owner == self.owner => Some(records.clone()),
            _ => None,
        });
        for records in writes.collect::<Vec<_>>() {
            let stored = self.random.usize(..=records.len());
            self.shop.seen.extend((1..records.len()).contains(&stored).then_some("torn write"));
            records.into_iter().take(stored).for_each(|record| _ = self.journal.push(record));
        }
        let (is_crash, is_ledger_lost) = (self.random.u8(..4) > 0, self.random.u8(..3) == 0);
        self.shop.seen.insert(if is_crash { "crash" } else { "reload" });
        if is_crash && is_ledger_lost {
            self.shop.seen.insert("ledger lost");
            self.store = self.store.without_ledger();
        }
        self.trace(format_args!("a new owner; crash: {is_crash}"));
        self.owner += 1;
        // The driver can only be taken out for another, which opens a copy of the journal and is thrown away.
        let now = clock(self.now_ms);
        let spare =
            open(&mut self.journal.clone(), &self.setup, &self.store.without_ledger(), Known::default(), now);
        let (_, closing) = std::mem::replace(&mut self.driver, spare).close();
        let replies = if is_crash { Vec::new() } else { closing.unrecorded().to_vec() };
        let known = Known { replies, live_epochs: Vec::new() };
        self.driver = open(&mut self.journal, &self.setup, &self.store, known, now);
    }

    /// A person confirms what the shop has accepted, and retries the rest once it can no longer arrive.
    fn look_after_holds(&mut self) -> Result<(), String> {
        let engine = self.driver.engine();
        let held: Vec<_> =
            engine.state().held().filter_map(|slot| engine.state().operation(slot).cloned()).collect();
        let mut batches = BTreeSet::new();
        for operation in held {
            let batch = operation.open_batch();
            if operation.doubt.is_none() || operation.is_on_failure() {
                return Err(format!("it was held for nothing: {operation:?}"));
            }
            if batch.is_some_and(|batch| !batches.insert(batch.key)) {
                return Err("one batch is held as several cases".to_owned());
            }
            if operation.late_arrival_wait_ms.is_some() {
                continue;
            }
            self.shop.seen.extend(batch.filter(|batch| batch.size > 1).map(|_| "batch held"));
            let accepted = self.shop.accepted.get(&batch.map_or(operation.key, |batch| batch.key));
            let verb = if accepted.is_some() { Verb::Confirm } else { Verb::Retry };
            let has_output = operation.item.is_some() && operation.undoes.is_none();
            let output = accepted
                .filter(|_| has_output)
                .map(|(_, result)| ("id".to_owned(), result["id"].to_string()));
            let resolution = Resolution {
                accept_risk: true,
                outputs: output.into_iter().collect(),
                ..Resolution::new(operation.key, verb, "person", "a look at the books")
            };
            self.trace(format_args!("a person decides {verb:?} for {}", operation.key));
            let answer = self.driver.engine_mut().execute(resolution).map_err(|fault| fault.to_string())?;
            answer.ok_or("it is not open")?.map_err(|refusal| refusal.to_string())?;
        }
        Ok(())
    }
}
