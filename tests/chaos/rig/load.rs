//! A steady stream of events with re-sends among them, and the receiver that they end at.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    Plan,
    saga::{Part, Share},
};
use crate::support::*;

/// Shorter than the receiver's delay, so that some call is always in flight.
const TICK: Duration = Duration::from_millis(40);
const DELAY_MS: u64 = 50;
/// The journal counts whole milliseconds, so a quicker reply could seem to come before its call.
const LEAST_DELAY_MS: u64 = 3;
const TRICKLE_PER_TICK: u64 = 8;
const EVENTS_PER_KEY: u64 = 10;
/// A key gets its events over this long, and then gives way to a new one. Holds would otherwise end
/// up blocking every key.
const KEY_SECONDS: u64 = 5;

/// The keyed target's `fair_by`.
pub const TENANT: &str = "event.payload.n // 2 % 7";

/// What ails the traffic itself just now.
#[derive(Default)]
pub struct Troubles {
    /// The receiver serves this many calls at once, and answers 503 to the rest.
    pub capacity: Option<usize>,
    /// The keyed target answers 429 to one tenant.
    pub refuses_tenant: bool,
    /// The events of each of these have one key.
    pub busy: Vec<Range<u64>>,
}

impl Troubles {
    fn busy_key(&self, number: u64) -> Option<usize> {
        self.busy.iter().position(|busy| busy.contains(&number))
    }
}

/// Both targets are one receiver, which honours a key when it is sent one. It refuses a few first
/// attempts, so that faults also meet retries and parked events.
pub fn receiver(troubles: Arc<Mutex<Troubles>>) -> Receiver {
    let (receiver, mut serving_until) = (Receiver::start(Mode::Keyed), Vec::<Instant>::new());
    receiver.script(move |call| {
        let troubles = troubles.lock();
        serving_until.retain(|end| *end > call.arrived);
        if troubles.capacity.is_some_and(|capacity| serving_until.len() >= capacity) {
            return Behaviour::status(503).after_ms(LEAST_DELAY_MS);
        }
        let is_of_refused_tenant =
            troubles.refuses_tenant && call.idempotency_key.is_some() && (call.number / 2).is_multiple_of(7);
        let behaviour = match Part::of(call) {
            _ if is_of_refused_tenant || call.attempt == 1 && call.number % 61 == 60 => {
                Behaviour::status(429)
            }
            part if part.is_rejected() => Behaviour::status(422),
            part => Behaviour::accept().with_body(part.answer().to_string()),
        };
        // A busy key's backlog goes one call at a time, and must be over within the run.
        let delay_ms = if troubles.busy_key(call.number).is_some() { LEAST_DELAY_MS } else { DELAY_MS };
        serving_until.push(call.arrived + Duration::from_millis(delay_ms));
        behaviour.after_ms(delay_ms)
    });
    receiver
}

/// Of the event's first step. A key has events of both kinds.
pub fn is_keyed(number: u64) -> bool {
    checkers::fingerprint(number).is_multiple_of(2)
}

/// Events come in pairs of one key, so that order is always at stake.
fn event(number: u64, per_second: u64, sagas: Share, troubles: &Troubles) -> Record {
    let span = per_second * KEY_SECONDS;
    let key = match troubles.busy_key(number) {
        Some(busy) => format!("busy-{busy}"),
        None => format!("key-{}-{}", number / span, number / 2 % span.div_ceil(EVENTS_PER_KEY)),
    };
    let kind = match (sagas.is_saga(number), is_keyed(number)) {
        (false, true) => "keyed",
        (false, false) => "keyless",
        (true, true) => "keyed-saga",
        (true, false) => "keyless-saga",
    };
    // With no creation time a receipt is never forgotten, even by a run that trims its journal.
    Record::event(number, &key).with_header("eventType", kind).without_header("createdAt")
}

pub struct Load {
    events: Arc<AtomicU64>,
    stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Load {
    pub fn start(scene: Arc<Scene>, plan: &Plan, troubles: Arc<Mutex<Troubles>>, seed: u64) -> Self {
        let Plan { events_per_second: per_second, enough_events: enough, sagas, .. } = *plan;
        let (events, stopped) = (Arc::<AtomicU64>::default(), Arc::<AtomicBool>::default());
        let (sent, stop) = (events.clone(), stopped.clone());
        let thread = thread::spawn(move || {
            let (producer, mut random) = (scene.kafka.producer(&[]), fastrand::Rng::with_seed(seed));
            let (began, per_tick) = (Instant::now(), (per_second as f64 * TICK.as_secs_f64()).ceil() as u64);
            while !stop.load(SeqCst) {
                let (tick, first) = (Instant::now(), sent.load(SeqCst));
                // After an outage it catches up, at twice the pace.
                let most =
                    if first < enough { 2 * per_tick } else { TRICKLE_PER_TICK.min(per_tick.div_ceil(3)) };
                let due = (began.elapsed().as_secs_f64() * per_second as f64) as u64;
                let end = if producer.queued() > per_second { first } else { due.clamp(first, first + most) };
                // A restarted connector sends its latest rows again, and a snapshot sends old ones.
                let again = match random.u8(..40) {
                    0 => end.saturating_sub(3 * per_tick)..end,
                    1 => Some(random.u64(..=end)).map(|old| old..end.min(old + per_tick)).unwrap(),
                    _ => 0..0,
                };
                // Under the lock, so that a busy key begins only with events that are not yet made.
                let records: Vec<Record> = {
                    let troubles = troubles.lock();
                    sent.store(end, SeqCst);
                    (first..end).chain(again).map(|it| event(it, per_second, sagas, &troubles)).collect()
                };
                producer.queue(&scene.topic, records);
                thread::sleep(TICK.saturating_sub(tick.elapsed()));
            }
            producer.flush();
        });
        Self { events, stopped, thread: Some(thread) }
    }

    /// They are numbered from 0. Once it has stopped, Kafka has them all.
    pub fn events(&self) -> u64 {
        self.events.load(SeqCst)
    }

    pub fn stop(&mut self) {
        self.stopped.store(true, SeqCst);
        self.thread.take().expect("still running").join().expect("the load was delivered");
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stopped.store(true, SeqCst);
    }
}
