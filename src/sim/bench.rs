//! One engine with no chance around it, for short stories.

use std::{path::Path, sync::Arc};

use bytes::Bytes;

use super::{source::TOPIC, world::START_MS};
use crate::{
    config::Config,
    engine::{
        Call, Engine, Known, Now, Returned, Setup,
        memory::{MemoryJournal, MemoryStore},
    },
    model::{OperationState, Record, Reply, ShardId, ShardMeta, SourceBinding, Verdict},
};

pub const HOUR_MS: i64 = 3_600_000;
pub const CONFIG: &str = "
name: bench
targets:
  billing: { type: http, url: 'http://billing.invalid', idempotency: { header: Idempotency-Key, window: 24h } }
  mail: { type: http, url: 'http://mail.invalid' }
workflows:
  charge:
    match: { type: Paid }
    steps: [{ name: call, target: billing, request: { path: '/{{ event.id }}' } }]
  thank:
    match: { type: Shipped }
    steps: [{ name: call, target: mail, request: { path: '/{{ event.id }}' } }]
";
pub const BILLING: usize = 0;
pub const MAIL: usize = 1;

/// An engine with no driver, so that a story chooses each claim and write. Every write lands at once.
pub struct Bench {
    pub engine: Engine<MemoryStore>,
    pub config: Arc<Config>,
    pub journal: MemoryJournal,
    pub now: Now,
    delivered: i64,
}

pub fn kafka() -> SourceBinding {
    SourceBinding { cluster: Some("cluster".into()), partitions: 1, ..SourceBinding::default() }
}

pub fn file() -> SourceBinding {
    SourceBinding { cluster: None, ..kafka() }
}

pub fn parse(text: &str) -> Arc<Config> {
    Arc::new(Config::parse(text, Path::new("bench.yaml"), &|_| None).unwrap())
}

pub fn done(call: Call) -> Returned {
    let reply = Reply::answered(Verdict::Done, Default::default());
    Returned { reply: Some(reply), ..Returned::unsent(call) }
}

fn setup(config: &Arc<Config>) -> Setup {
    Setup { config: config.clone(), shard: ShardId::new(TOPIC, 0), environment: |_| None, seed: 0 }
}

impl Bench {
    pub fn new(binding: SourceBinding, settings: &str) -> Self {
        let config = parse(&format!("{CONFIG}{settings}"));
        let mut journal =
            MemoryJournal::starting_with(ShardMeta { binding, clock_ms: START_MS, ..ShardMeta::default() });
        let now = Now { wall_ms: START_MS, monotonic_ms: 0 };
        let engine = journal.open(setup(&config), MemoryStore::default(), Known::default(), now).unwrap();
        Self { engine, config, journal, now, delivered: 0 }
    }

    /// A kill that takes the ledger with it.
    pub fn restart(&mut self) {
        self.reopen(Vec::new());
    }

    /// A new epoch with an empty ledger, and with replies that the last one did not record.
    pub fn reopen(&mut self, replies: Vec<Returned>) {
        let known = Known { replies, ..Known::default() };
        let store = self.engine.store.without_ledger();
        self.engine = self.journal.open(setup(&self.config), store, known, self.now).unwrap();
    }

    /// Each event has a key of its own.
    pub fn record(&self, id: &str, kind: &str, created_ms: Option<i64>) -> Record {
        let text = |text: &str| Some(Bytes::copy_from_slice(text.as_bytes()));
        let mut headers = vec![("id".into(), text(id)), ("eventType".into(), text(kind))];
        headers.extend(created_ms.map(|created_ms| ("createdAt".into(), text(&created_ms.to_string()))));
        let (offset, key, value) = (self.delivered, text(id), text("{}"));
        Record {
            topic: TOPIC.into(),
            partition: 0,
            offset,
            timestamp_ms: None,
            key,
            headers: headers.into(),
            value,
        }
    }

    /// Says whether the engine wanted it.
    pub fn deliver(&mut self, id: &str, kind: &str, created_ms: Option<i64>) -> bool {
        let wanted = self.engine.wants_record();
        if wanted {
            self.engine.read(self.record(id, kind, created_ms)).unwrap();
            self.delivered += 1;
        }
        wanted
    }

    /// A kill in the middle of a write, of which only the bodies and the first records are stored.
    pub fn write_only(&mut self, records: usize) {
        let write = self.engine.begin_write().unwrap().unwrap();
        self.engine.store.keep_bodies(write.bodies);
        for record in write.records.into_iter().take(records) {
            self.journal.push(record);
        }
        self.restart();
    }

    /// Writes all that is ready, and returns the calls that this permits.
    pub fn write(&mut self) -> Vec<Call> {
        let mut calls = Vec::new();
        self.engine.want_checkpoint();
        while let Some(write) = self.engine.begin_write().unwrap() {
            self.engine.store.keep_bodies(write.bodies);
            let offsets: Vec<i64> =
                write.records.into_iter().map(|record| self.journal.push(record)).collect();
            let durable = self.engine.acknowledged(&offsets).unwrap();
            if let Some(checkpoint) = durable.checkpoint {
                self.engine.store.ledger.borrow_mut().store(&checkpoint, self.engine.cursor());
                if let Some(offset) = self.engine.saved(&checkpoint) {
                    self.journal.cut(offset);
                }
            }
            calls.extend(durable.calls);
        }
        calls
    }

    /// Makes every call that is due at these targets, and returns their events' IDs.
    pub fn call(&mut self, targets: &[usize]) -> Vec<String> {
        for target in targets {
            self.engine.claim(*target, Default::default(), usize::MAX).unwrap();
        }
        let calls = self.write();
        let ids = calls.iter().map(|call| call.request.path[1..].to_owned()).collect();
        for call in calls {
            self.engine.returned(done(call));
        }
        self.write();
        ids
    }

    pub fn wait_hours(&mut self, hours: u32) {
        for _ in 0..hours {
            self.now.wall_ms += HOUR_MS;
            self.now.monotonic_ms += HOUR_MS as u64;
            self.engine.tick(self.now);
            for _ in 0..5 {
                self.write();
            }
        }
    }

    /// Each held event's ID and code.
    pub fn holds(&self) -> Vec<String> {
        let held = self.engine.state().active_events().flat_map(|event| {
            let held = event.operations.iter().filter(|operation| operation.state == OperationState::Held);
            held.map(|operation| {
                format!("{} {}", event.id.as_ref().unwrap(), operation.problem.as_ref().unwrap().code)
            })
        });
        held.collect()
    }
}
