//! One instance under traffic, with no faults: who waits for whom, and how hard a target is pressed.
//!
//! The rest of the simulator has a few events and every fault. This has thousands of events, and a target that
//! answers by their keys or by its load.

mod isolation;
mod pressure;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Wake, Waker},
};

use fastrand::Rng;

use super::{bench, source::TOPIC, world::START_MS};
use crate::{
    engine::{
        Call, MAX_CLAIMS_AHEAD, Now, Returned, Setup, Window,
        driver::Driver,
        limits::{limiter::Limiter, observation::Observation, shared::SharedLimits},
        memory::{MemoryJournal, MemoryStore},
    },
    model::{Record, Reply, Response, ShardId, ShardMeta, Verdict},
};

/// Workflow `main` sends events of the type `Main` to the target `t`, and `side` sends `Side` to `u`.
#[derive(Clone, Debug)]
struct Site {
    /// Settings of the target `t`, each followed by a comma.
    target: String,
    /// The same of its step.
    step: &'static str,
    has_side: bool,
    shards: usize,
    window: usize,
    /// A write takes from 1 ms to this long.
    longest_write_ms: u64,
}

impl Site {
    fn new(target: &str) -> Self {
        Self { target: target.into(), step: "", has_side: false, shards: 4, window: 256, longest_write_ms: 3 }
    }

    fn yaml(&self) -> String {
        let flow = |name: &str, kind: &str, target: &str, step: &str| {
            format!(
                "{name}: {{ match: {{ type: {kind} }}, \
                 steps: [{{ {step} name: s, target: {target}, request: {{ path: '/{{{{ event.id }}}}' }} }}] }},"
            )
        };
        let (side_target, side) = match self.has_side {
            true => ("u: { type: http, url: 'http://u.invalid' }", flow("side", "Side", "u", "")),
            false => Default::default(),
        };
        format!(
            "{{ name: traffic, targets: {{ t: {{ {} type: http, url: 'http://t.invalid' }}, {side_target} }}, \
             workflows: {{ {} {side} }} }}",
            self.target,
            flow("main", "Main", "t", self.step)
        )
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Row {
    produced_ms: u64,
    key: u64,
    tenant: u64,
    is_side: bool,
}

/// What the target knows when a call arrives.
struct Arrival {
    row: Row,
    now_ms: u64,
    /// The calls that it is serving.
    busy: usize,
}

/// The status, and how long the reply takes.
type Answer = (u16, u64);

#[derive(Default)]
struct Outcome {
    /// By row: when its effect was answered.
    done_ms: Vec<Option<u64>>,
    /// When each call arrived, and how many the target was then serving.
    arrivals: Vec<(u64, usize)>,
    held: usize,
    pauses: usize,
    ended_ms: u64,
    parked_bytes: u64,
}

enum Step {
    Leave(Call),
    Reply { call: Call, status: u16, sent_ms: u64 },
}

#[derive(Default)]
struct Alarm(AtomicBool);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Shard {
    driver: Driver<MemoryStore>,
    journal: MemoryJournal,
    records: Vec<Record>,
    returned: Vec<Returned>,
    alarm: Arc<Alarm>,
    wake_ms: u64,
    /// It waits for a write until then.
    busy_until_ms: u64,
}

impl Shard {
    fn open(setup: Setup, limits: &SharedLimits, window: usize) -> Self {
        let meta = ShardMeta { binding: bench::kafka(), clock_ms: START_MS, ..ShardMeta::default() };
        let (mut journal, alarm) = (MemoryJournal::starting_with(meta), Arc::<Alarm>::default());
        let mut engine = journal.open(setup, MemoryStore::default(), Default::default(), at(0)).unwrap();
        engine.window = Window { events: window, bytes: 16 << 20 };
        engine.max_claims_ahead = MAX_CLAIMS_AHEAD;
        let driver = Driver::new(engine, limits.clone(), &Waker::from(alarm.clone()));
        Self {
            driver,
            journal,
            records: Vec::new(),
            returned: Vec::new(),
            alarm,
            wake_ms: 0,
            busy_until_ms: 0,
        }
    }

    fn add(&mut self, number: usize, row: &Row) {
        let text = |text: String| Some(text.into());
        let kind = if row.is_side { "Side" } else { "Main" };
        self.records.push(Record {
            topic: TOPIC.into(),
            partition: 0,
            offset: self.records.len() as i64,
            timestamp_ms: None,
            key: text(row.key.to_string()),
            headers: [("id".into(), text(number.to_string())), ("eventType".into(), text(kind.into()))]
                .into(),
            value: text(format!(r#"{{"tenant":{}}}"#, row.tenant)),
        });
        self.wake_ms = 0;
    }

    /// Returns the calls of the write that it has made, if it has made one.
    fn turn(&mut self, now_ms: u64) -> Option<Vec<Call>> {
        let is_due = now_ms >= self.wake_ms || !self.returned.is_empty() || self.alarm.0.load(Relaxed);
        if now_ms < self.busy_until_ms || !is_due {
            return None;
        }
        self.alarm.0.store(false, Relaxed);
        self.driver.tick(at(now_ms));
        self.returned.drain(..).for_each(|returned| self.driver.returned(returned));
        self.driver.turn(&mut self.records.as_slice(), || at(now_ms)).unwrap();
        let written = self.journal.carry_out(&mut self.driver).unwrap();
        self.wake_ms = self.driver.next_wake_ms(now_ms);
        written.map(|written| written.calls)
    }
}

fn at(now_ms: u64) -> Now {
    Now { wall_ms: START_MS + now_ms as i64, monotonic_ms: now_ms }
}

fn reply(status: u16) -> Reply {
    let verdict = match status {
        200 => Verdict::Done,
        401 | 403 => Verdict::Unauthorised,
        400 | 402 | 422 => Verdict::Rejected,
        421 | 429 => Verdict::NotExecuted,
        _ => Verdict::Unknown,
    };
    Reply::answered(verdict, Response { status, ..Response::default() })
}

/// Runs until all is at rest, or `until_ms`. The rows are in the order of producing.
fn run(
    site: &Site,
    rows: &[Row],
    until_ms: u64,
    seed: u64,
    mut target: impl FnMut(Arrival) -> Answer,
) -> Outcome {
    let (config, mut random) = (bench::parse(&site.yaml()), Rng::with_seed(seed));
    let limits = SharedLimits::silent(&config, Limiter::new);
    let setup = Setup { config, shard: ShardId::new(TOPIC, 0), environment: |_| None, seed };
    let mut shards: Vec<Shard> =
        (0..site.shards).map(|_| Shard::open(setup.clone(), &limits, site.window)).collect();
    let mut outcome = Outcome { done_ms: vec![None; rows.len()], ..Outcome::default() };
    let (mut steps, mut unproduced) =
        (BTreeMap::<u64, Vec<(usize, Step)>>::new(), rows.iter().enumerate().peekable());
    let (mut busy, mut was_paused) = (0, false);
    for now_ms in 1..until_ms {
        while let Some((number, row)) = unproduced.next_if(|(_, row)| row.produced_ms <= now_ms) {
            shards[row.key as usize % site.shards].add(number, row);
        }
        for (shard, step) in steps.remove(&now_ms).unwrap_or_default() {
            let number = |call: &Call| call.request.path[1..].parse::<usize>().unwrap();
            match step {
                Step::Leave(call) if !limits.send(&call, now_ms) => {
                    shards[shard].returned.push(Returned::unsent(call))
                }
                Step::Leave(call) => {
                    let (status, took_ms) = target(Arrival { row: rows[number(&call)], now_ms, busy });
                    outcome.arrivals.push((now_ms, busy));
                    busy += usize::from(status == 200);
                    let step = Step::Reply { call, status, sent_ms: now_ms };
                    steps.entry(now_ms + took_ms).or_default().push((shard, step));
                }
                Step::Reply { call, status, sent_ms } => {
                    if status == 200 {
                        busy -= 1;
                        assert_eq!(
                            outcome.done_ms[number(&call)].replace(now_ms),
                            None,
                            "an effect was repeated"
                        );
                    }
                    let (reply, took_ms) = (reply(status), (now_ms - sent_ms) as u32);
                    let while_paused = limits.observe(&call, &reply, sent_ms * 1000, now_ms);
                    shards[shard].returned.push(Returned { call, reply: Some(reply), took_ms, while_paused });
                }
            }
        }
        let is_paused = limits.targets[0].is_paused() || limits.workflows[0].is_paused();
        outcome.pauses += usize::from(!std::mem::replace(&mut was_paused, is_paused) && is_paused);
        // The probe, if there is one, sees nothing wrong.
        if limits.targets[0].read(Limiter::probe_at_ms).is_some_and(|due_ms| due_ms <= now_ms) {
            limits.targets[0].probed(&Observation::new(Verdict::Done, now_ms * 1000), now_ms);
        }
        for (place, shard) in shards.iter_mut().enumerate() {
            if let Some(calls) = shard.turn(now_ms) {
                shard.busy_until_ms = now_ms + random.u64(1..=site.longest_write_ms);
                let leaving = calls.into_iter().map(|call| (place, Step::Leave(call)));
                steps.entry(shard.busy_until_ms).or_default().extend(leaving);
                outcome.parked_bytes = outcome.parked_bytes.max(shard.driver.engine().state().parked_bytes());
            }
        }
        outcome.ended_ms = now_ms;
        let is_over = |shard: &Shard| {
            shard.driver.is_settled() && shard.driver.engine().next_offset() == shard.records.len() as i64
        };
        if now_ms % 16 == 0 && steps.is_empty() && unproduced.peek().is_none() && shards.iter().all(is_over) {
            break;
        }
    }
    outcome.held = shards.iter().map(|shard| shard.driver.engine().state().held().count()).sum();
    outcome
}

/// Rows that are all there at the start, each with a key of its own.
fn backlog(rows: u64) -> Vec<Row> {
    (0..rows).map(|key| Row { key, ..Row::default() }).collect()
}
