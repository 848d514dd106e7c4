//! The pause of a target or a workflow: a run of failures begins it, and a later success ends it.
//!
//! "In a row" and "later" go by when calls left, not by when they ended. Timeouts come back late and
//! together though the target is well, and a slow success proves nothing about an outage after it.

use crate::model::{Reply, Verdict};

const FIRST_PROBE_MS: u64 = 500;
const PROBE_MAX_MS: u64 = 5_000;
/// Where each failed probe is one more case for a person.
const COSTLY_PROBE_MAX_MS: u64 = 60_000;

/// What one call or probe says about the health of its target.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    /// Tells one Kafka key from another.
    pub lane: u64,
    pub verdict: Verdict,
    /// On the monotonic clock.
    pub sent_us: u64,
    pub retry_after_ms: Option<u64>,
    /// Its operation cannot simply be sent again.
    pub costly: bool,
}

impl Observation {
    /// Of a request that belongs to no Kafka key and is harmless to repeat, such as a probe.
    pub fn of(reply: &Reply, sent_us: u64) -> Self {
        Self { lane: 0, verdict: reply.verdict, sent_us, retry_after_ms: reply.retry_after_ms, costly: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pause {
    pub verdict: Verdict,
    pub probe_at_ms: u64,
    backoff_ms: u64,
}

pub struct Breaker {
    /// Failures in a row, each for another Kafka key, that begin a pause.
    threshold: Option<usize>,
    /// By lane, when its latest failed call left. None left before the latest success.
    failures: Vec<(u64, u64)>,
    last_failure_us: u64,
    last_success_us: u64,
    pause: Option<Pause>,
}

impl Breaker {
    pub fn new(threshold: Option<usize>) -> Self {
        Self { threshold, failures: Vec::new(), last_failure_us: 0, last_success_us: 0, pause: None }
    }

    pub fn pause(&self) -> Option<Pause> {
        self.pause
    }

    pub fn may_pause(&self) -> bool {
        self.threshold.is_some()
    }

    /// A success would change nothing but the time of the latest.
    pub fn is_calm(&self) -> bool {
        self.failures.is_empty() && self.pause.is_none()
    }

    pub fn resume(&mut self) {
        self.pause = None;
        self.failures.clear();
    }

    pub fn succeeded(&mut self, sent_us: u64) {
        self.last_success_us = self.last_success_us.max(sent_us);
        self.failures.retain(|(_, failed_us)| *failed_us > sent_us);
        if sent_us >= self.last_failure_us {
            self.resume();
        }
    }

    pub fn failed(&mut self, call: &Observation, now_ms: u64) {
        let Some(threshold) = self.threshold.filter(|_| call.sent_us >= self.last_success_us) else { return };
        self.last_failure_us = self.last_failure_us.max(call.sent_us);
        match self.pause {
            Some(pause) if call.sent_us / 1000 >= pause.probe_at_ms => {
                self.back_off(call.verdict, call.costly, now_ms)
            }
            Some(_) => {}
            None => {
                self.failures.retain(|(lane, _)| *lane != call.lane);
                self.failures.push((call.lane, call.sent_us));
                if self.failures.len() >= threshold {
                    self.back_off(call.verdict, call.costly, now_ms);
                }
            }
        }
    }

    /// Begins a pause, or doubles the wait for its next probe.
    pub fn back_off(&mut self, verdict: Verdict, costly: bool, now_ms: u64) {
        let longest_ms = if costly { COSTLY_PROBE_MAX_MS } else { PROBE_MAX_MS };
        let backoff_ms = self.pause.map_or(FIRST_PROBE_MS, |pause| (pause.backoff_ms * 2).min(longest_ms));
        self.pause = Some(Pause { verdict, probe_at_ms: now_ms + backoff_ms, backoff_ms });
    }

    /// For a workflow, whose trials are spaced by time alone: whether one may go now.
    pub fn take_trial(&mut self, now_ms: u64) -> bool {
        let Some(pause) = self.pause.filter(|pause| now_ms >= pause.probe_at_ms) else { return false };
        self.back_off(pause.verdict, true, now_ms);
        true
    }
}
