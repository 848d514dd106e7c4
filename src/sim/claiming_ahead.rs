//! Short stories of one busy Kafka key, in which each write lands only when the story says so.

use std::task::Waker;

use super::bench::{Bench, done, kafka, parse};
use crate::{
    engine::{
        Call, Known, MAX_CLAIMS_AHEAD, Now, Returned, Setup, Write,
        driver::{Driver, Effect},
        limits::{limiter::Limiter, shared::SharedLimits},
        memory::{MemoryJournal, MemoryStore},
    },
    model::{AdminAction, OperationState, Pause, PauseScope, Record, Reply, ShardId, ShardMeta, Verdict},
};

const KEYED: &str = "idempotency: { header: Idempotency-Key, window: 24h }";

struct Story {
    driver: Driver<MemoryStore>,
    journal: MemoryJournal,
    records: Vec<Record>,
    now: Now,
    write: Option<Write>,
    calls: Vec<Call>,
}

impl Story {
    /// Its first call is out.
    fn new(step_settings: &str) -> Self {
        let config = parse(&format!(
            "{{ name: a, targets: {{ t: {{ type: http, url: 'http://t.invalid' }} }}, workflows: {{ w: {{ steps: \
             [{{ name: s, target: t, request: {{ path: '/{{{{ event.id }}}}' }}, {step_settings} }}] }} }} }}"
        ));
        let bench = Bench::new(kafka(), "");
        let record = |offset: i64| Record {
            offset,
            key: Some("busy".into()),
            ..bench.record(&offset.to_string(), "Paid", None)
        };
        let records: Vec<Record> = (0..40).map(record).collect();
        let mut journal =
            MemoryJournal::starting_with(ShardMeta { binding: kafka(), ..ShardMeta::default() });
        let limits = SharedLimits::silent(&config, Limiter::new);
        let setup =
            Setup { config, shard: ShardId::new(&records[0].topic, 0), environment: |_| None, seed: 0 };
        let mut engine = journal.open(setup, MemoryStore::default(), Known::default(), bench.now).unwrap();
        engine.max_claims_ahead = MAX_CLAIMS_AHEAD;
        let driver = Driver::new(engine, limits, Waker::noop());
        let mut story = Self { driver, journal, records, now: bench.now, write: None, calls: Vec::new() };
        story.turn_after(0);
        story.land();
        story
    }

    /// The second call is out, and two more are claimed.
    fn under_way(step_settings: &str) -> Self {
        let mut story = Self::new(&format!("{KEYED}, {step_settings}"));
        story.answer(Verdict::Done);
        story.land();
        assert_eq!((story.out(), story.count(OperationState::InFlight)), (vec!["/1"], 3));
        story
    }

    fn turn_after(&mut self, wait_ms: u64) {
        self.now =
            Now { wall_ms: self.now.wall_ms + wait_ms as i64, monotonic_ms: self.now.monotonic_ms + wait_ms };
        self.driver.turn(&mut self.records.as_slice(), || self.now).unwrap();
        self.carry_out();
    }

    fn carry_out(&mut self) {
        while let Some(effect) = self.driver.next_effect() {
            match effect {
                Effect::Write(write) => self.write = Some(write),
                Effect::Send(calls) => self.calls.extend(calls),
                Effect::Save(checkpoint) => {
                    let engine = self.driver.engine();
                    engine.store.ledger.borrow_mut().store(&checkpoint, engine.cursor());
                    self.driver.saved(&checkpoint);
                }
                _ => {}
            }
        }
    }

    fn land(&mut self) {
        let write = self.write.take().expect("a write is out");
        self.driver.engine().store.keep_bodies(write.bodies);
        let offsets: Vec<i64> = write.records.into_iter().map(|record| self.journal.push(record)).collect();
        self.driver.written(&offsets, self.now.monotonic_ms);
        self.carry_out();
    }

    fn answer(&mut self, verdict: Verdict) {
        let reply = Some(Reply::answered(verdict, Default::default()));
        self.driver.returned(Returned { reply, ..Returned::unsent(self.calls.remove(0)) });
        self.turn_after(5);
    }

    fn out(&self) -> Vec<&str> {
        self.calls.iter().map(|call| call.request.path.as_str()).collect()
    }

    fn count(&self, state: OperationState) -> u64 {
        self.driver.engine().state().meta.totals.operations.get(&state).copied().unwrap_or(0)
    }

    #[track_caller]
    fn assert_rest_is_untouched(&self) {
        let state = self.driver.engine().state();
        let rest: Vec<_> = state.open_events().skip(1).map(|event| event.operations[0].clone()).collect();
        assert_eq!(rest.len(), 38);
        assert!(rest.iter().all(|it| it.is_untouched() && it.attempts.is_empty() && !it.may_have_happened()));
        assert_eq!(state.meta.totals.attempts, 2);
    }
}

#[test]
fn after_a_done_the_next_call_waits_for_no_write() {
    let mut story = Story::under_way("");
    story.answer(Verdict::Done);
    assert!(story.write.is_some() && story.out() == ["/2"]);
    story.answer(Verdict::Done);
    assert_eq!(story.out(), ["/3"]);
    story.answer(Verdict::Done);
    assert!(story.out().is_empty(), "the next claim is in the write that is out");
    story.land();
    assert_eq!(story.out(), ["/4"]);
}

#[test]
fn after_a_rejection_it_waits_until_that_is_durable() {
    let mut story = Story::under_way("on_reject: fail");
    story.answer(Verdict::Rejected);
    assert!(story.out().is_empty());
    story.land();
    assert_eq!(story.out(), ["/2"]);
}

#[test]
fn offsets_follow_durable_receipts_and_not_calls() {
    let mut story = Story::under_way("");
    story.driver.engine_mut().want_checkpoint();
    story.answer(Verdict::Done);
    story.answer(Verdict::Done);
    story.land();
    assert_eq!((story.out(), story.driver.engine().durable_position()), (vec!["/3"], 2));
}

#[test]
fn trouble_gives_back_the_claims_behind_it() {
    for verdict in [Verdict::Rejected, Verdict::NotExecuted, Verdict::Unknown] {
        let mut story = Story::under_way("");
        story.answer(verdict);
        story.land();
        assert!(story.out().is_empty());
        story.assert_rest_is_untouched();
    }
}

#[test]
fn so_do_a_drain_a_pause_and_a_call_that_takes_long() {
    let act = AdminAction { what: "pause".into(), actor: "ops".into(), reason: "a test".into(), at_ms: 0 };
    let pause = Pause { scope: PauseScope::Target, name: "t".into(), act };
    let causes: [&dyn Fn(&mut Story); 3] =
        [&|story| story.driver.drain(), &|story| story.driver.engine_mut().pause(pause.clone()), &|story| {
            story.now.monotonic_ms += 1_000
        }];
    for cause in causes {
        let mut story = Story::under_way("");
        cause(&mut story);
        story.turn_after(0);
        story.land();
        story.assert_rest_is_untouched();
    }
}

#[test]
fn nothing_is_claimed_ahead_where_a_resend_is_unsafe_or_something_comes_first() {
    let precondition = "precondition: { path: /ok, require: response.status == 200 }";
    for (settings, is_ahead) in [
        (KEYED.to_owned(), true),
        ("idempotency: none".to_owned(), false),
        ("idempotency: natural".to_owned(), false),
        (format!("{KEYED}, when: event.id != 'x'"), false),
        (format!("{KEYED}, {precondition}"), false),
    ] {
        let (mut story, mut most) = (Story::new(&settings), 0);
        while story.count(OperationState::Succeeded) < 5 {
            for call in std::mem::take(&mut story.calls) {
                let mut returned = done(call);
                returned
                    .reply
                    .iter_mut()
                    .flat_map(|reply| &mut reply.response)
                    .for_each(|it| it.status = 200);
                story.driver.returned(returned);
            }
            story.turn_after(5);
            story.land();
            most = most.max(story.count(OperationState::InFlight));
        }
        assert_eq!(most > 1, is_ahead, "{settings}");
    }
}

#[test]
fn nor_for_a_call_that_is_far_slower_than_a_write() {
    let mut story = Story::new(KEYED);
    story.driver.returned(Returned { took_ms: 100, ..done(story.calls.remove(0)) });
    story.turn_after(100);
    assert_eq!(story.count(OperationState::InFlight), 1);
}
