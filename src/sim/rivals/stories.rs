//! The rules between shards that chance does not reach, each as a short story of one instance.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;

use crate::{
    config::Config,
    engine::{
        Now, Resolution, Setup, Verb,
        driver::Driver,
        memory::{Forgetting, MemoryJournal, MemoryStore},
        rivals::board::Board,
    },
    model::{Code, Cutover, Fault, Record, ShardId, ShardMeta},
    sim::{
        bench::{HOUR_MS, done, kafka, parse},
        world::START_MS,
    },
};

const CONFIG: &str = "
name: stories
retention: { window: 8h }
targets:
  mail: { type: http, url: 'http://mail.invalid' }
workflows:
  thank:
    match: { type: Paid }
    steps: [{ name: call, target: mail, request: { path: '/thank' } }]
  refund:
    match: { type: Returned }
    identity: ['{{ event.payload.order }}']
    steps: [{ name: call, target: mail, request: { path: '/refund/{{ event.payload.amount }}' } }]
";
const UUID: &str = "7d7ab0b6-3b43-4b1d-9a51-6d0c3f0e7a11";

struct Story {
    config: Arc<Config>,
    board: Arc<Board>,
    store: MemoryStore,
    shards: BTreeMap<ShardId, (Driver<MemoryStore>, MemoryJournal)>,
    now: Now,
    /// The idempotency key of each call.
    calls: Vec<String>,
}

impl Story {
    fn new(settings: &str) -> Self {
        let (config, now) =
            (parse(&format!("{CONFIG}{settings}")), Now { wall_ms: START_MS, monotonic_ms: 0 });
        let (store, shards, calls) = Default::default();
        Self { config, board: Board::for_one_process(), store, shards, now, calls }
    }

    fn open(&mut self, shard: &str, cutover: Option<Cutover>) {
        let (id, mut meta) = (
            ShardId::parse(shard).unwrap(),
            ShardMeta { binding: kafka(), clock_ms: self.now.wall_ms, ..Default::default() },
        );
        meta.binding.cutover = cutover;
        let (mut journal, store) = (
            MemoryJournal::starting_with(meta),
            self.store.beside(&id, Forgetting::AtTrim, Some(&self.board)),
        );
        let setup = Setup { config: self.config.clone(), shard: id.clone(), environment: |_| None, seed: 0 };
        self.shards.insert(id, (journal.open_unlimited(setup, store, self.now).unwrap(), journal));
    }

    /// Delivers an event that was made when the story began, and lets every shard do what it can.
    fn deliver(&mut self, shard: &str, id: &str, kind: &str, payload: &str) -> Result<(), Fault> {
        let shard_id = ShardId::parse(shard).unwrap();
        if !self.shards.contains_key(&shard_id) {
            self.open(shard, None);
        }
        let (text, driver) = (
            |text: &str| Some(Bytes::copy_from_slice(text.as_bytes())),
            &mut self.shards.get_mut(&shard_id).unwrap().0,
        );
        let headers = [("id", id), ("eventType", kind), ("createdAt", &START_MS.to_string())];
        driver.read(Record {
            topic: shard_id.topic,
            partition: shard_id.partition,
            offset: driver.engine().next_offset(),
            timestamp_ms: Some(self.now.wall_ms),
            key: text("key"),
            headers: headers
                .iter()
                .map(|(name, value)| (Bytes::from(name.to_string()), text(value)))
                .collect(),
            value: text(payload),
        })?;
        self.settle()
    }

    fn settle(&mut self) -> Result<(), Fault> {
        for id in self.shards.keys().cloned().collect::<Vec<_>>() {
            loop {
                let (driver, journal) = self.shards.get_mut(&id).unwrap();
                driver.turn(&mut &[][..], || self.now)?;
                let Some(written) = journal.carry_out(driver)? else { break };
                for call in written.calls {
                    self.calls.push(call.request.key.clone());
                    driver.returned(done(call));
                }
                if let Some(query) = written.query {
                    let found = query
                        .iter()
                        .map(|(other, wanted)| self.shards[other].0.engine().findings(wanted).unwrap())
                        .collect();
                    self.shards.get_mut(&id).unwrap().0.answered(found)?;
                }
            }
        }
        Ok(())
    }

    fn wait_hours(&mut self, hours: u32) {
        for _ in 0..hours {
            self.now = Now {
                wall_ms: self.now.wall_ms + HOUR_MS,
                monotonic_ms: self.now.monotonic_ms + HOUR_MS as u64,
            };
            self.settle().unwrap();
        }
    }

    fn holds(&self) -> Vec<Code> {
        let states = self.shards.values().map(|(driver, _)| driver.engine().state());
        states
            .flat_map(|state| {
                state.held().map(|slot| state.operation(slot).unwrap().problem.as_ref().unwrap().code.clone())
            })
            .collect()
    }

    fn accept(&mut self, shard: &str) {
        let engine = self.shards.get_mut(&ShardId::parse(shard).unwrap()).unwrap().0.engine_mut();
        let key = engine.state().operation(engine.state().held().next().unwrap()).unwrap().key;
        engine.execute(Resolution::new(key, Verb::Accept, "ada", "it is another")).unwrap().unwrap().unwrap();
        self.settle().unwrap();
    }
}

#[test]
fn an_accepted_conflict_gets_keys_of_its_own_and_its_copies_are_known() {
    let mut story = Story::new("");
    story.deliver("orders-0", UUID, "Paid", "{}").unwrap();
    story.deliver("orders-1", UUID, "Paid", r#"{"other": 1}"#).unwrap();
    assert_eq!((story.calls.len(), story.holds()), (1, vec![Code::Conflict]));
    story.accept("orders-1");
    story.deliver("moved-0", UUID, "Paid", r#"{"other": 1}"#).unwrap();
    assert_eq!((story.calls.len(), story.holds()), (2, vec![]));
    assert_ne!(story.calls[0], story.calls[1]);
}

#[test]
fn an_identity_that_asks_for_something_else_is_held_and_can_be_accepted() {
    let mut story = Story::new("");
    story.deliver("orders-0", "a", "Returned", r#"{"order": 1, "amount": 5}"#).unwrap();
    story.deliver("returns-0", "b", "Returned", r#"{"order": 1, "amount": 5}"#).unwrap();
    story.deliver("orders-1", "c", "Returned", r#"{"order": 1, "amount": 7}"#).unwrap();
    assert_eq!((story.calls.len(), story.holds()), (1, vec![Code::IdentityConflict]));
    story.accept("orders-1");
    assert_eq!((story.calls.len(), story.holds()), (2, vec![]));
    assert_ne!(story.calls[0], story.calls[1]);
}

#[test]
fn a_serial_id_counts_within_its_topic_and_stops_a_new_topic_that_repeats_it() {
    let mut story = Story::new("");
    story.deliver("orders-0", "1", "Paid", "{}").unwrap();
    story.deliver("orders-1", "1", "Paid", "{}").unwrap();
    story.deliver("invoices-0", "1", "Paid", r#"{"other": 1}"#).unwrap();
    assert_eq!((story.calls.len(), story.holds()), (2, vec![]));
    let stop = story.deliver("moved-0", "1", "Paid", "{}").unwrap_err().into_problem();
    assert_eq!((story.calls.len(), stop.code), (2, Code::RouteChanged));

    let mut story = Story::new("changes: { new: [topic=moved] }");
    story.deliver("orders-0", "1", "Paid", "{}").unwrap();
    story.deliver("moved-0", "1", "Paid", "{}").unwrap();
    assert_eq!(story.calls.len(), 2);
}

#[test]
fn an_event_that_another_shard_has_forgotten_is_held() {
    let mut story = Story::new("");
    story.deliver("orders-0", UUID, "Paid", "{}").unwrap();
    story.wait_hours(12);
    story.deliver("moved-0", UUID, "Paid", "{}").unwrap();
    assert_eq!((story.calls.len(), story.holds()), (1, vec![Code::BeforeHorizon]));
    story.accept("moved-0");
    assert_eq!((story.calls.len(), story.holds()), (2, vec![]));
}

#[test]
fn what_another_consumer_has_done_is_known_on_a_new_topic() {
    let mut story = Story::new("");
    story.open("orders-0", Some(Cutover { first_offset: 1, backlog_end: 1, log_cut_ms: None }));
    story.deliver("orders-0", UUID, "Paid", "{}").unwrap();
    story.wait_hours(1);
    story.deliver("moved-0", UUID, "Paid", "{}").unwrap();
    assert_eq!((story.calls.len(), story.holds()), (0, vec![]));
    story.deliver("moved-0", &UUID.replace('7', "8"), "Paid", "{}").unwrap();
    assert_eq!((story.calls.len(), story.holds()), (0, vec![Code::BeforeHorizon]));
}
