use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Wake,
};

use super::*;
use crate::{
    config::Config,
    engine::{
        Setup,
        limits::limiter::Limiter,
        memory::{MemoryJournal, MemoryStore},
    },
    model::{Reply, ShardId, ShardMeta, SourceBinding, Verdict},
};

const CONFIG: &str = "
name: a
targets: { t: { type: http, url: 'http://t.invalid', concurrency: 2 } }
workflows: { w: { pause_after: 2, steps: [{ name: one, target: t }, { name: two, target: t }] } }
";

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Host {
    driver: Driver<MemoryStore>,
    journal: MemoryJournal,
    records: Vec<Record>,
    woken: Arc<Woken>,
}

/// Shards of one instance, each with this many events of different Kafka keys.
fn shards<const N: usize>(events: [i64; N]) -> ([Host; N], SharedLimits) {
    let config = Arc::new(Config::parse(CONFIG, "a.yaml".as_ref(), &|_| None).unwrap());
    let limits = SharedLimits::silent(&config, Limiter::new);
    let record = |offset: i64| Record {
        topic: "orders".into(),
        partition: 0,
        offset,
        timestamp_ms: None,
        key: Some(offset.to_string().into()),
        headers: [("id".into(), Some(offset.to_string().into())), ("eventType".into(), Some("Paid".into()))]
            .into(),
        value: Some("{}".into()),
    };
    let binding =
        SourceBinding { cluster: Some("cluster".into()), partitions: 2, ..SourceBinding::default() };
    let meta = ShardMeta { binding, ..ShardMeta::default() };
    let host = |events: i64| {
        let setup = Setup {
            config: config.clone(),
            shard: ShardId::new("orders", 0),
            environment: |_| None,
            seed: 0,
        };
        let (mut journal, woken) = (MemoryJournal::starting_with(meta.clone()), Arc::<Woken>::default());
        let engine = journal.open(setup, MemoryStore::default(), Default::default(), Now::default()).unwrap();
        let driver = Driver::new(engine, limits.clone(), &Waker::from(woken.clone()));
        Host { driver, journal, records: (0..events).map(record).collect(), woken }
    };
    (events.map(host), limits)
}

impl Host {
    /// Returns the calls that it permits.
    fn turn(&mut self) -> Vec<Call> {
        self.driver.turn(&mut self.records.as_slice(), Now::default).unwrap();
        self.journal.carry_out(&mut self.driver).unwrap().unwrap_or_default().calls
    }
}

#[test]
fn calls_follow_the_write_and_the_commit_and_answers_follow_the_checkpoint() {
    let ([Host { mut driver, mut journal, records, .. }], _) = shards([1]);
    driver.answer_when_durable(());
    driver.turn(&mut records.as_slice(), Now::default).unwrap();
    assert!(matches!(driver.next_effect(), Some(Effect::Commit(0, _))));
    let Some(Effect::Write(write)) = driver.next_effect() else { panic!("no write") };
    assert!(driver.next_effect().is_none());

    driver.written(&write.records.into_iter().map(|record| journal.push(record)).collect::<Vec<_>>(), 0);
    assert!(matches!(driver.next_effect(), Some(Effect::Send(calls)) if calls.len() == 1));
    assert!(matches!(driver.next_effect(), Some(Effect::Report(_))));
    let Some(Effect::Save(checkpoint)) = driver.next_effect() else { panic!("no checkpoint") };
    assert!(driver.next_effect().is_none());

    driver.saved(&checkpoint);
    assert!(matches!(driver.next_effect(), Some(Effect::Commit(..))));
    assert!(matches!(driver.next_effect(), Some(Effect::Answer(_))));
}

#[test]
fn a_turn_that_stops_for_a_key_goes_on_to_one_write() {
    struct Examining<'a>(&'a [Record]);
    impl Feed for Examining<'_> {
        const EXAMINES_KEYS: bool = true;

        fn look(&mut self, next_offset: i64) -> Ahead {
            self.0.look(next_offset)
        }

        fn take(&mut self, next_offset: i64) -> Option<Record> {
            self.0.take(next_offset)
        }
    }
    let ([Host { mut driver, mut journal, records, .. }], _) = shards([2]);
    driver.turn(&mut Examining(&records), Now::default).unwrap();
    assert!(matches!(driver.next_effect(), Some(Effect::Commit(..))));
    let Some(Effect::ExamineKey(record)) = driver.next_effect() else {
        panic!("the first key is unfamiliar")
    };
    assert!(driver.next_effect().is_none());
    driver.read(*record).unwrap();
    driver.turn(&mut Examining(&records), Now::default).unwrap();
    assert_eq!(journal.carry_out(&mut driver).unwrap().unwrap().calls.len(), 2);
}

#[test]
fn a_closed_shard_keeps_its_permits_until_its_calls_are_back() {
    let ([mut first, mut second], _) = shards([2, 1]);
    let calls = first.turn();
    assert_eq!((calls.len(), second.turn().len()), (2, 0));
    let (_, mut closing) = first.driver.close();
    assert!(second.turn().is_empty() && !second.woken.0.load(Relaxed));
    for call in calls {
        assert!(closing.awaits_calls());
        closing.returned(Returned::unsent(call), 0);
    }
    assert_eq!(closing.take_known().replies.len(), 2);
    assert!(second.woken.0.load(Relaxed));
    assert_eq!(second.turn().len(), 1);
}

#[test]
fn a_rejected_second_step_pauses_its_workflow_though_the_first_succeeds() {
    let ([mut host], limits) = shards([8]);
    let mut rejected = 0;
    while let calls @ [_, ..] = host.turn().as_slice() {
        for call in calls.iter().cloned() {
            let is_second = call.route.place == Some((0, 1));
            let reply = Reply::answered(
                if is_second { Verdict::Rejected } else { Verdict::Done },
                Default::default(),
            );
            rejected += usize::from(is_second);
            limits.observe(&call, &reply, 1, 0);
            host.driver.returned(Returned { reply: Some(reply), ..Returned::unsent(call) });
        }
    }
    assert_eq!((rejected, limits.workflows[0].paused_step()), (2, Some(1)));
    host.driver.engine_mut().want_checkpoint();
    host.turn();
    assert_eq!(Some(host.driver.next_wake_ms(0)), limits.workflows[0].trial_at_ms(false));
}
