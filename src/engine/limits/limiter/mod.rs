//! One target's send permits, shared fairly between shards; its rate; and its pause.
//!
//! An outage must not become ten thousand holds, so a run of failures pauses the target. Its harmless
//! probe, or else one operation at a time, then tries the target until it answers.

use std::collections::{BTreeMap, VecDeque};

use super::{
    breaker::{Breaker, Observation, Pause},
    rate::Pace,
};
use crate::{config::Target, model::Verdict};

const RETRY_AFTER_MAX_MS: u64 = 600_000;
/// Among many shards an equal share is a permit or two, and each would cost a journal write. So they take turns
/// with a quarter of the permits, but no more than this.
pub const LARGEST_TURN: usize = 64;

pub struct Limiter {
    concurrency: usize,
    out: usize,
    /// Only shards that hold or want permits.
    shares: BTreeMap<u64, Share>,
    /// Shards that got fewer than they wanted, longest wait first.
    queue: VecDeque<u64>,
    breaker: Breaker,
    /// The group's rate, and this instance's part of it.
    rate: Option<(f64, Pace)>,
    /// From `Retry-After`.
    not_before_ms: u64,
    /// `None` for a target with no harmless probe.
    probing: Option<Probing>,
    /// The one permit that is out was granted during the pause.
    trial_is_out: bool,
}

#[derive(Clone, Copy, Default)]
struct Probing {
    /// A call has left a doubt that no resend settles. Nothing more is risked until a probe passes.
    suspected: bool,
    /// The probe has failed during this pause, so its success will show that the outage is over.
    sees_outage: bool,
    /// The probe passes though calls fail, so only an operation can show that the outage is over.
    passed: bool,
}

#[derive(Clone, Copy, Default)]
struct Share {
    held: usize,
    wanted: usize,
}

impl Limiter {
    pub fn new(target: &Target) -> Self {
        Self {
            concurrency: target.concurrency,
            breaker: Breaker::new(target.pause_after),
            rate: target.rate.map(|rate| (rate, Pace::new(rate))),
            probing: target.has_probe().then(Probing::default),
            ..Self::unlimited()
        }
    }

    /// Grants every permit at once, and never pauses.
    pub fn unlimited() -> Self {
        Self {
            concurrency: usize::MAX,
            out: 0,
            shares: BTreeMap::new(),
            queue: VecDeque::new(),
            breaker: Breaker::new(None),
            rate: None,
            not_before_ms: 0,
            probing: None,
            trial_is_out: false,
        }
    }

    pub fn pause(&self) -> Option<Pause> {
        self.breaker.pause()
    }

    /// See [`Breaker::is_calm`].
    pub fn is_calm(&self) -> bool {
        self.breaker.is_calm() && !self.is_suspected()
    }

    /// Whether a call that has its permit should still leave, if its failure would be costly.
    pub fn admits(&self) -> bool {
        !self.is_suspected() && (self.pause().is_none() || self.trial_is_out)
    }

    pub fn resume(&mut self) {
        self.breaker.resume();
        self.not_before_ms = 0;
        self.probing = self.probing.map(|_| Probing::default());
    }

    /// This instance's part of the group's rate, from 0 to 1.
    pub fn set_rate_share(&mut self, share: f64) {
        if let Some((rate, pace)) = &mut self.rate {
            pace.set_rate(*rate * share);
        }
    }

    /// Permits that were granted and made no call do not count against the rate.
    pub fn refund(&mut self, permits: usize) {
        if let Some((_, pace)) = &mut self.rate {
            pace.refund(permits);
        }
    }

    /// Takes back `returned` permits from the shard, and grants it up to `wanted`.
    pub fn exchange(&mut self, shard: u64, returned: usize, wanted: usize, now_ms: u64) -> usize {
        self.out -= returned;
        self.shares.entry(shard).or_default().held -= returned;
        let mut available = self.free(now_ms);
        for waiter in self.queue.iter().take_while(|waiter| **waiter != shard) {
            if available == 0 {
                break;
            }
            available = available.saturating_sub(self.owed(*waiter));
        }
        let granted = wanted.min(available);
        self.out += granted;
        self.trial_is_out = self.pause().is_some() && (granted > 0 || self.trial_is_out && self.out > 0);
        if let Some((_, pace)) = &mut self.rate {
            pace.spend(granted, now_ms);
        }
        let share = self.shares.entry(shard).or_default();
        let was_queued = share.wanted > 0;
        *share = Share { held: share.held + granted, wanted: wanted - granted };
        let Share { held, wanted: unmet } = *share;
        let keeps_place = was_queued && unmet > 0 && granted == 0;
        if was_queued && !keeps_place {
            self.queue.retain(|waiter| *waiter != shard);
        }
        if unmet > 0 && !keeps_place {
            self.queue.push_back(shard);
        }
        if held + unmet == 0 {
            self.shares.remove(&shard);
        }
        granted
    }

    /// Takes back all that a shard holds.
    pub fn leave(&mut self, shard: u64) {
        let held = self.shares.get(&shard).map_or(0, |share| share.held);
        self.exchange(shard, held, 0, 0);
    }

    /// The shard that should ask again, because permits are free or the next probe is its own.
    pub fn next_in_line(&self) -> Option<u64> {
        let open = self.room() > 0;
        let owed = || self.queue.iter().find(|waiter| self.owed(**waiter) > 0);
        open.then(|| owed().or(self.queue.front()).copied()).flatten()
    }

    /// When permits are next given, if only time stands in their way.
    pub fn opens_at_ms(&self) -> Option<u64> {
        let probe_ms = self.pause().map(|pause| pause.probe_at_ms);
        let pace_ms = self.rate.as_ref().map(|(_, pace)| pace.next_ms());
        (self.room() > 0).then(|| probe_ms.max(pace_ms).unwrap_or(0).max(self.not_before_ms))
    }

    /// The target answered a call that left at this time.
    pub fn succeeded(&mut self, sent_us: u64) {
        let was_paused = self.pause().is_some();
        self.breaker.succeeded(sent_us);
        if was_paused && self.pause().is_none() {
            self.probing = self.probing.map(|_| Probing::default());
        }
    }

    /// Notes an attempt's verdict, and says whether the target was already paused.
    pub fn observe(&mut self, call: &Observation, now_ms: u64) -> bool {
        let was_paused = self.pause().is_some();
        if call.verdict.is_an_answer() {
            self.succeeded(call.sent_us);
            return was_paused;
        }
        self.slow_down(call.retry_after_ms, now_ms);
        self.breaker.failed(call, now_ms);
        if let Some(probing) = &mut self.probing {
            probing.suspected |= call.costly && !was_paused && self.breaker.may_pause();
            probing.passed = false;
        }
        was_paused
    }

    /// The same for a lookup. It begins and ends no pause, since reads can be well while writes fail.
    pub fn observe_lookup(&mut self, call: &Observation, now_ms: u64) -> bool {
        let was_paused = self.pause().is_some();
        if !call.verdict.is_an_answer() {
            self.slow_down(call.retry_after_ms, now_ms);
            if was_paused {
                self.breaker.failed(call, now_ms);
            }
        }
        was_paused
    }

    /// When the harmless probe should be sent, if it should.
    pub fn probe_at_ms(&self) -> Option<u64> {
        let probing = self.probing.filter(|probing| !probing.passed)?;
        let due_ms = if probing.suspected { Some(0) } else { self.pause().map(|pause| pause.probe_at_ms) };
        due_ms.map(|due_ms| due_ms.max(self.not_before_ms))
    }

    pub fn probed(&mut self, probe: &Observation, now_ms: u64) {
        let is_paused = self.pause().is_some();
        let Some(probing) = self.probing.as_mut().filter(|probing| probing.suspected || is_paused) else {
            return;
        };
        probing.suspected = false;
        // A probe that is itself refused, say for a wrong path, must not keep the target paused for ever.
        if !probe.verdict.is_an_answer() {
            probing.sees_outage = true;
            self.slow_down(probe.retry_after_ms, now_ms);
            self.breaker.failed(probe, now_ms);
            if self.pause().is_none_or(|pause| pause.probe_at_ms <= now_ms) {
                self.breaker.back_off(probe.verdict, false, now_ms);
            }
        } else if probing.sees_outage && probe.verdict == Verdict::Done {
            self.resume();
        } else {
            probing.passed = is_paused;
        }
    }

    fn slow_down(&mut self, retry_after_ms: Option<u64>, now_ms: u64) {
        let until_ms = retry_after_ms.map_or(0, |wait_ms| now_ms + wait_ms.min(RETRY_AFTER_MAX_MS));
        self.not_before_ms = self.not_before_ms.max(until_ms);
    }

    fn is_suspected(&self) -> bool {
        self.probing.is_some_and(|probing| probing.suspected)
    }

    /// Permits that could be given once their time has come.
    fn room(&self) -> usize {
        match self.pause() {
            _ if self.is_suspected() => 0,
            Some(_) => usize::from(self.out == 0 && self.probing.is_none_or(|probing| probing.passed)),
            None => self.concurrency - self.out,
        }
    }

    fn free(&self, now_ms: u64) -> usize {
        let is_time =
            now_ms >= self.not_before_ms && self.pause().is_none_or(|pause| now_ms >= pause.probe_at_ms);
        let paced = self.rate.as_ref().map_or(usize::MAX, |(_, pace)| pace.available(now_ms));
        if is_time { self.room().min(paced) } else { 0 }
    }

    /// What a waiting shard lacks of an equal share, or of a turn if it holds nothing.
    fn owed(&self, shard: u64) -> usize {
        let Some(&Share { held, wanted }) = self.shares.get(&shard) else { return 0 };
        let fair = self.concurrency.div_ceil(self.shares.len());
        let turn = if held == 0 { (self.concurrency / 4).min(LARGEST_TURN) } else { 0 };
        wanted.min(fair.max(turn).saturating_sub(held))
    }
}

#[cfg(test)]
mod tests;
