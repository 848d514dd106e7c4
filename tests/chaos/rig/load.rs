//! A steady stream of events with re-sends among them, and the receiver that they end at.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use super::saga::{Part, Share};
use crate::support::*;

/// Shorter than the receiver's delay, so that some call is always in flight.
const TICK: Duration = Duration::from_millis(40);
const DELAY_MS: u64 = 50;
const TRICKLE_PER_TICK: u64 = 8;
const EVENTS_PER_KEY: u64 = 10;
/// A key gets its events over this long, and then gives way to a new one. Holds would otherwise end
/// up blocking every key.
const KEY_SECONDS: u64 = 5;

/// Both targets are one receiver, which honours a key when it is sent one. It refuses a few first
/// attempts, so that faults also meet retries and parked events.
pub fn receiver() -> Receiver {
    let receiver = Receiver::start(Mode::Keyed);
    receiver.script(|call| {
        let behaviour = match Part::of(call) {
            _ if is_refused(call) => Behaviour::status(429),
            part if part.is_rejected() => Behaviour::status(422),
            part => Behaviour::accept().with_body(part.answer().to_string()),
        };
        behaviour.after_ms(DELAY_MS)
    });
    receiver
}

pub fn is_refused(call: &Call) -> bool {
    call.attempt == 1 && call.number % 61 == 60
}

/// Of the event's first step. A key has events of both kinds.
pub fn is_keyed(number: u64) -> bool {
    checkers::fingerprint(number).is_multiple_of(2)
}

/// Events come in pairs of one key, so that order is always at stake.
fn event(number: u64, per_second: u64, sagas: Share) -> Record {
    let span = per_second * KEY_SECONDS;
    let key = format!("key-{}-{}", number / span, number / 2 % span.div_ceil(EVENTS_PER_KEY));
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
    pub fn start(scene: Arc<Scene>, per_second: u64, enough: u64, sagas: Share, seed: u64) -> Self {
        let (events, stopped) = (Arc::<AtomicU64>::default(), Arc::<AtomicBool>::default());
        let (sent, stop) = (events.clone(), stopped.clone());
        let thread = thread::spawn(move || {
            let (producer, mut random) = (scene.kafka.producer(&[]), fastrand::Rng::with_seed(seed));
            let (began, per_tick) = (Instant::now(), (per_second as f64 * TICK.as_secs_f64()).ceil() as u64);
            while !stop.load(SeqCst) {
                let (tick, first) = (Instant::now(), sent.load(SeqCst));
                // After an outage it catches up, at twice the pace.
                let most = if first < enough { 2 * per_tick } else { TRICKLE_PER_TICK };
                let due = (began.elapsed().as_secs_f64() * per_second as f64) as u64;
                let end = if producer.queued() > per_second { first } else { due.clamp(first, first + most) };
                // A restarted connector sends its latest rows again, and a snapshot sends old ones.
                let again = match random.u8(..40) {
                    0 => end.saturating_sub(3 * per_tick)..end,
                    1 => Some(random.u64(..=end)).map(|old| old..end.min(old + per_tick)).unwrap(),
                    _ => 0..0,
                };
                producer
                    .queue(&scene.topic, (first..end).chain(again).map(|it| event(it, per_second, sagas)));
                sent.store(end, SeqCst);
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
