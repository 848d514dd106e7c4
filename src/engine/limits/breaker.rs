//! The pause of a target, a tenant or a workflow: a run of failures begins it, and a later success ends it.
//!
//! "In a row" and "later" go by when calls left, not by when they ended. Timeouts come back late and
//! together though the target is well, and a slow success proves nothing about an outage after it.
//!
//! The failures may be those of a few bad keys. So a *newcomer*, an operation that has not failed and is newer
//! than those tried, need not wait for the next trial.

use super::observation::Observation;
use crate::model::Verdict;

const FIRST_PROBE_MS: u64 = 500;
const PROBE_MAX_MS: u64 = 5_000;
/// Where a trial costs nothing and another key may well pass, the wait grows by only this much.
const BAD_KEY_STEP_MS: u64 = 25;
/// Where each failed probe is one more case for a person. A newcomer's trial comes one wait early, which the longer
/// first wait makes up for.
const COSTLY_FIRST_PROBE_MS: u64 = 1_000;
const COSTLY_PROBE_MAX_MS: u64 = 60_000;
/// Each shard has its own newest operation, so this many newcomers follow each other with no wait, unless their
/// failures need a person or suggest overload.
const QUICK_TRIALS: u8 = 16;
/// A pause that a success ends this soon was a false alarm. Each doubles the failures that the next one takes, up
/// to a limit, until there has been no run of failures for a while.
const FALSE_ALARM_MS: u64 = 5_000;
const FALSE_ALARMS_MAX: u32 = 4;
const FORGET_FALSE_ALARMS_MS: u64 = 60_000;

#[derive(Clone, Copy, Debug)]
pub struct Pause {
    pub probe_at_ms: u64,
    /// A trial or a probe has failed.
    pub is_confirmed: bool,
    /// The latest failure, which decides how soon the next trial comes.
    cause: Observation,
    began_ms: u64,
    backoff_ms: u64,
    early: EarlyTrial,
    quick_trials_left: u8,
}

/// A newcomer's chance to go before `probe_at_ms`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum EarlyTrial {
    OpenFrom(u64),
    TakenAt(u64),
}

impl Pause {
    pub fn verdict(&self) -> Verdict {
        self.cause.verdict
    }

    /// When a newcomer may be tried, unless one is being tried.
    pub fn early_at_ms(&self) -> Option<u64> {
        match self.early {
            EarlyTrial::OpenFrom(at_ms) => Some(at_ms),
            EarlyTrial::TakenAt(_) => None,
        }
    }

    pub fn trial_at_ms(&self, has_newcomer: bool) -> u64 {
        self.early_at_ms().filter(|_| has_newcomer).unwrap_or(u64::MAX).min(self.probe_at_ms)
    }
}

pub struct Breaker {
    /// Failures in a row, each for another Kafka key, that begin a pause.
    threshold: Option<usize>,
    /// When the latest failed call of each lane left, and that lane. Oldest first, no more than a pause takes,
    /// and none from before the latest success.
    failures: Vec<(u64, u64)>,
    last_failure_us: u64,
    last_success_us: u64,
    false_alarms: u32,
    /// When `threshold` calls had last failed in a row.
    last_run_ms: u64,
    pause: Option<Pause>,
}

impl Breaker {
    pub fn new(threshold: Option<usize>) -> Self {
        Self {
            threshold,
            failures: Vec::new(),
            last_failure_us: 0,
            last_success_us: 0,
            false_alarms: 0,
            last_run_ms: 0,
            pause: None,
        }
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
        let earlier = self.failures.extract_if(.., |(failed_us, _)| *failed_us <= sent_us).count();
        let pause = self.pause;
        if sent_us >= self.last_failure_us {
            self.resume();
        } else if earlier > 0 {
            // It left among the failures, so they were not in a row after all.
            self.pause.take_if(|pause| !pause.is_confirmed);
        }
        if self.pause.is_none() && pause.is_some_and(|pause| sent_us / 1000 < pause.began_ms + FALSE_ALARM_MS)
        {
            self.false_alarms = (self.false_alarms + 1).min(FALSE_ALARMS_MAX);
        }
    }

    pub fn failed(&mut self, call: &Observation, now_ms: u64) {
        let Some(threshold) = self.threshold.filter(|_| call.sent_us >= self.last_success_us) else { return };
        self.last_failure_us = self.last_failure_us.max(call.sent_us);
        self.failures.retain(|(_, lane)| *lane != call.lane);
        let place = self.failures.partition_point(|(sent_us, _)| *sent_us <= call.sent_us);
        self.failures.insert(place, (call.sent_us, call.lane));
        if self.failures.len() >= threshold
            && now_ms >= std::mem::replace(&mut self.last_run_ms, now_ms) + FORGET_FALSE_ALARMS_MS
        {
            self.false_alarms = 0;
        }
        let threshold = if call.costly { threshold } else { threshold << self.false_alarms };
        self.failures.drain(..self.failures.len().saturating_sub(threshold));
        match self.pause {
            Some(pause @ Pause { early: EarlyTrial::TakenAt(at_ms), .. }) if call.sent_ms() >= at_ms => {
                self.early_trial_failed(pause, call, at_ms, now_ms)
            }
            Some(pause) if call.sent_ms() >= pause.probe_at_ms => self.back_off(call, now_ms),
            None if self.failures.len() == threshold => self.back_off(call, now_ms),
            Some(_) | None => {}
        }
    }

    /// Begins a pause, or lengthens the wait for its next probe.
    pub fn back_off(&mut self, cause: &Observation, from_ms: u64) {
        let last_ms = self.pause.map_or(0, |pause| pause.backoff_ms);
        let backoff_ms = match cause.suggests_bad_key {
            true => last_ms + BAD_KEY_STEP_MS,
            false if cause.costly => COSTLY_FIRST_PROBE_MS.max(last_ms * 2),
            false => FIRST_PROBE_MS.max(last_ms * 2),
        };
        let backoff_ms = backoff_ms.min(if cause.costly { COSTLY_PROBE_MAX_MS } else { PROBE_MAX_MS });
        self.pause = Some(Pause {
            probe_at_ms: from_ms + backoff_ms,
            is_confirmed: self.pause.is_some(),
            cause: *cause,
            began_ms: self.pause.map_or(from_ms, |pause| pause.began_ms),
            backoff_ms,
            early: self.pause.map_or(EarlyTrial::OpenFrom(from_ms), |pause| pause.early),
            quick_trials_left: self.pause.map_or(QUICK_TRIALS, |pause| pause.quick_trials_left),
        });
    }

    /// A newcomer goes now, ahead of `probe_at_ms`.
    pub fn take_early_trial(&mut self, now_ms: u64) {
        self.set_early(EarlyTrial::TakenAt(now_ms));
    }

    /// The early trial has tested nothing, so another may go.
    pub fn return_early_trial(&mut self) {
        if let Some(Pause { early: EarlyTrial::TakenAt(at_ms), .. }) = self.pause {
            self.set_early(EarlyTrial::OpenFrom(at_ms));
        }
    }

    /// For a tenant or a workflow, whose trials are spaced by time alone: whether one may go now.
    pub fn take_trial(&mut self, has_newcomer: bool, now_ms: u64) -> bool {
        match self.pause {
            Some(pause) if now_ms >= pause.probe_at_ms => self.back_off(&pause.cause, now_ms),
            Some(pause) if now_ms >= pause.trial_at_ms(has_newcomer) => self.take_early_trial(now_ms),
            _ => return false,
        }
        true
    }

    fn early_trial_failed(&mut self, pause: Pause, call: &Observation, taken_ms: u64, now_ms: u64) {
        let is_quick = pause.quick_trials_left > 0 && !call.suggests_overload;
        if !call.costly && (is_quick || call.verdict != Verdict::Unknown) {
            let early = EarlyTrial::OpenFrom(now_ms + if is_quick { 0 } else { FIRST_PROBE_MS });
            let quick_trials_left = pause.quick_trials_left - u8::from(is_quick);
            self.pause = Some(Pause { is_confirmed: true, early, quick_trials_left, ..pause });
            return;
        }
        // Doubt can end in a hold, so it counts as the next trial, and newcomers make no more of those than time does.
        let ended_ms = pause.probe_at_ms.max(taken_ms) + now_ms.saturating_sub(taken_ms);
        self.back_off(call, ended_ms);
        self.set_early(EarlyTrial::OpenFrom(ended_ms));
    }

    fn set_early(&mut self, early: EarlyTrial) {
        self.pause = self.pause.map(|pause| Pause { early, ..pause });
    }
}
