//! One target's send permits: how many there are, who gets them, at what rate, and when none are given.
//!
//! An outage must not become ten thousand holds, so a run of failures pauses the target. Its harmless
//! probe, or else one operation at a time, then tries the target until it answers.

mod shares;

pub use self::shares::LARGEST_TURN;
use self::shares::Shares;
use super::{
    breaker::{Breaker, Pause},
    concurrency::{Concurrency, Strain},
    observation::Observation,
    rate::Pace,
    tenants::{Admission, Standing, Tenants},
};
use crate::{config::Target, engine::sabotage::Sabotage, model::Verdict};

pub struct Limiter {
    concurrency: Concurrency,
    shares: Shares,
    tenants: Tenants,
    breaker: Breaker,
    pace: Option<Pace>,
    /// From `Retry-After`.
    not_before_ms: u64,
    /// `None` for a target with no harmless probe.
    probing: Option<Probing>,
    /// Permits that were granted during the pause, and are still out.
    trials_out: usize,
    /// A reply that takes this long is near the timeout.
    slow_ms: u64,
    fastest_ms: u64,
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

/// What a shard brings back, and what it wants.
#[derive(Clone, Copy, Default)]
pub struct Exchange {
    pub returned: usize,
    /// Those of the returned permits that made no call.
    pub unused: usize,
    pub wanted: usize,
    /// See [`super::breaker`].
    pub has_newcomer: bool,
}

/// Calls that ended in *done* and were not slow, told of together.
#[derive(Clone, Copy)]
pub struct Successes {
    pub count: u64,
    pub last_sent_us: u64,
    pub fastest_ms: u64,
}

impl Limiter {
    pub fn new(target: &Target) -> Self {
        Self {
            concurrency: Concurrency::new(target),
            tenants: Tenants::new(target.pause_after),
            breaker: Breaker::new(target.pause_after),
            pace: target.rate.map(Pace::new),
            probing: target.has_probe().then(Probing::default),
            slow_ms: target.timeout.as_millis() as u64 / 2,
            ..Self::unlimited()
        }
    }

    /// Grants every permit at once, and never pauses.
    pub fn unlimited() -> Self {
        Self {
            concurrency: Concurrency::unlimited(),
            shares: Shares::default(),
            tenants: Tenants::new(None),
            breaker: Breaker::new(None),
            pace: None,
            not_before_ms: 0,
            probing: None,
            trials_out: 0,
            slow_ms: u64::MAX,
            fastest_ms: u64::MAX,
        }
    }

    pub fn limit(&self) -> usize {
        self.concurrency.limit()
    }

    pub fn slow_ms(&self) -> u64 {
        self.slow_ms
    }

    pub fn pause(&self) -> Option<Pause> {
        self.breaker.pause()
    }

    pub fn paused_tenants(&self) -> usize {
        self.tenants.paused()
    }

    /// Whether every call may leave, and its success need not be told of at once.
    pub fn is_calm(&self) -> bool {
        self.breaker.is_calm() && !self.is_suspected() && self.pace.is_none()
    }

    /// Says whether a call that has its permit leaves now. If its failure would be costly, it stays back once
    /// calls have begun to fail.
    pub fn send(&mut self, tenant: Option<u64>, is_costly: bool, now_ms: u64) -> bool {
        let is_safe = !self.is_suspected()
            && (self.pause().is_none() || self.trials_out > 0)
            && tenant.is_none_or(|tenant| self.tenants.admits(tenant));
        let leaves = is_safe || !is_costly;
        match &mut self.pace {
            Some(pace) if leaves => pace.left(now_ms),
            Some(pace) => pace.refund(1),
            None => {}
        }
        leaves
    }

    /// Ends every pause, and forgets which level failed. Says whether the target or a tenant was paused.
    pub fn resume(&mut self, now_ms: u64) -> bool {
        let was_paused = self.pause().is_some();
        self.end_outage(now_ms);
        self.tenants.resume() || was_paused
    }

    /// See [`Pace::share`].
    pub fn share_rate(&mut self, own: &[usize], all: usize) {
        if let Some(pace) = &mut self.pace {
            pace.share(own, all);
        }
    }

    /// Returns how many permits the shard gets.
    pub fn exchange(&mut self, shard: u64, exchange: Exchange, now_ms: u64) -> usize {
        let Exchange { returned, unused, wanted, has_newcomer } = exchange;
        let has_newcomer = has_newcomer && wanted > 0 && !Sabotage::TryOldestOnly.is_on();
        self.shares.take_back(shard, returned, has_newcomer);
        self.trials_out = self.trials_out.saturating_sub(unused).min(self.shares.out());
        if self.trials_out == 0 {
            self.breaker.return_early_trial();
        }
        let paced = self.pace.as_mut().map_or(usize::MAX, |pace| {
            pace.refund(unused);
            pace.available(self.shares.out(), now_ms)
        });
        let allowed = if now_ms >= self.not_before_ms { wanted.min(paced) } else { 0 };
        let granted = match self.pause() {
            _ if allowed == 0 || self.is_suspected() => 0,
            Some(_) => usize::from(self.take_trial(shard, has_newcomer, now_ms)),
            None => {
                if allowed > self.room() {
                    self.concurrency.press(now_ms);
                }
                allowed.min(self.shares.left_for(shard, self.room().min(paced), self.limit()))
            }
        };
        self.shares.grant(shard, granted, wanted);
        if let Some(pace) = &mut self.pace {
            pace.spend(granted, now_ms);
        }
        granted
    }

    /// Whether the shard may spend a permit on this tenant. See [`Tenants::ask`].
    pub fn ask_for_tenant(&mut self, shard: u64, tenant: u64, has_newcomer: bool, now_ms: u64) -> Admission {
        if self.pause().is_none() && self.tenants.is_at_share(tenant, self.limit()) {
            self.concurrency.press(now_ms);
        }
        self.tenants.ask(shard, tenant, has_newcomer, self.limit(), now_ms)
    }

    pub fn give_back_to_tenant(&mut self, shard: u64, tenant: u64) {
        self.tenants.give_back(shard, tenant);
    }

    /// Takes back all that a shard holds.
    pub fn leave(&mut self, shard: u64) {
        self.exchange(shard, Exchange { returned: self.shares.held_by(shard), ..Exchange::default() }, 0);
        self.tenants.leave(shard);
    }

    /// The waiting shard that is next to get a permit, and when.
    pub fn next_turn(&self) -> Option<(u64, u64)> {
        let early = self.early_at_ms().and_then(|at_ms| Some((self.shares.first_with_newcomer()?, at_ms)));
        let usual =
            self.usual_at_ms().and_then(|at_ms| Some((self.shares.first_in_line(self.limit())?, at_ms)));
        early.into_iter().chain(usual).min_by_key(|(_, at_ms)| *at_ms)
    }

    /// When a shard can next get a permit, if only time stands in its way.
    pub fn opens_at_ms(&self, has_newcomer: bool) -> Option<u64> {
        let early_ms = self.early_at_ms().filter(|_| has_newcomer && !Sabotage::TryOldestOnly.is_on());
        early_ms.into_iter().chain(self.usual_at_ms()).min()
    }

    pub fn succeeded(&mut self, successes: Successes, now_ms: u64) {
        self.fastest_ms = self.fastest_ms.min(successes.fastest_ms);
        self.concurrency.served(successes.count, successes.last_sent_us / 1000, now_ms);
        self.answered(successes.last_sent_us, now_ms);
    }

    /// Notes an attempt's verdict, and says whether its target or its tenant was already paused.
    pub fn observe(&mut self, call: &Observation, now_ms: u64) -> bool {
        let (was_paused, tenant) = (self.pause().is_some(), self.weigh(call, false, now_ms));
        if call.verdict.is_an_answer() {
            self.answered(call.sent_us, now_ms);
        } else if was_paused || !tenant.was_paused {
            // With `fair_by` it takes several tenants to pause the target, and not several keys.
            self.breaker.failed(&Observation { lane: call.tenant.unwrap_or(call.lane), ..*call }, now_ms);
            if let Some(probing) = &mut self.probing {
                probing.suspected |= call.costly && !was_paused && self.breaker.may_pause();
                probing.passed = false;
            }
        }
        was_paused || tenant.was_paused
    }

    /// The same for a lookup. It begins and ends no pause, since reads can be well while writes fail.
    pub fn observe_lookup(&mut self, call: &Observation, now_ms: u64) -> bool {
        let (was_paused, tenant) = (self.pause().is_some(), self.weigh(call, true, now_ms));
        if was_paused && !call.verdict.is_an_answer() {
            self.breaker.failed(call, now_ms);
        }
        was_paused || tenant.was_paused
    }

    /// When the harmless probe should be sent, if it should.
    pub fn probe_at_ms(&self) -> Option<u64> {
        let probing = self.probing.filter(|probing| !probing.passed)?;
        // Until the probe has failed, bad keys may be the cause, and a newcomer must not wait for it.
        let in_pause_ms = || self.pause().map(|pause| pause.trial_at_ms(!probing.sees_outage));
        let due_ms = if probing.suspected { Some(0) } else { in_pause_ms() };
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
            self.not_before_ms = self.not_before_ms.max(probe.not_before_ms(now_ms));
            self.breaker.failed(probe, now_ms);
            if self.pause().is_none_or(|pause| pause.probe_at_ms <= now_ms) {
                self.breaker.back_off(probe, now_ms);
            }
        } else if probing.sees_outage && probe.verdict == Verdict::Done {
            self.end_outage(now_ms);
        } else {
            probing.passed = is_paused;
        }
    }

    /// What any reply means for the rate, the tenant and the number of calls at once.
    fn weigh(&mut self, call: &Observation, is_lookup: bool, now_ms: u64) -> Standing {
        let (is_answer, took_ms) = (call.verdict.is_an_answer(), now_ms.saturating_sub(call.sent_ms()));
        if let Some(pace) = &mut self.pace {
            pace.answered(call.sent_ms(), now_ms);
        }
        if is_answer {
            self.fastest_ms = self.fastest_ms.min(took_ms);
        } else if call.tenant.is_none() {
            self.not_before_ms = self.not_before_ms.max(call.not_before_ms(now_ms));
        }
        // A target that has never been much quicker is not slowed by the load.
        let is_slow = is_answer && took_ms >= self.slow_ms && took_ms / 3 * 2 > self.fastest_ms;
        let tenant = self.tenants.observe(call, is_lookup, is_slow, now_ms);
        let strain = match call.costly {
            _ if is_slow => Some(Strain::Slow),
            true => call.suggests_overload.then_some(Strain::Costly),
            false => call.suggests_overload.then_some(Strain::Failure),
        };
        match strain {
            Some(_) if tenant.was_struggling || self.pause().is_some() => {}
            Some(strain) => self.concurrency.strained(strain, call.sent_ms(), self.shares.out(), now_ms),
            None if is_answer => self.concurrency.served(1, call.sent_ms(), now_ms),
            None => {}
        }
        tenant
    }

    /// The target has answered a call that left at this time.
    fn answered(&mut self, sent_us: u64, now_ms: u64) {
        let before = self.pause();
        self.breaker.succeeded(sent_us);
        let Some(ended) = before.filter(|_| self.pause().is_none()) else { return };
        self.probing = self.probing.map(|_| Probing::default());
        if std::mem::take(&mut self.trials_out) > 0 {
            self.concurrency.restart(ended.is_confirmed, now_ms);
        }
    }

    fn end_outage(&mut self, now_ms: u64) {
        if self.pause().is_some() {
            self.concurrency.restart(true, now_ms);
        }
        self.breaker.resume();
        (self.not_before_ms, self.trials_out) = (0, 0);
        self.probing = self.probing.map(|_| Probing::default());
    }

    fn take_trial(&mut self, shard: u64, has_newcomer: bool, now_ms: u64) -> bool {
        let is_due = |at_ms: Option<u64>| at_ms.is_some_and(|at_ms| at_ms <= now_ms);
        let is_usual = is_due(self.usual_at_ms()) && self.shares.left_for(shard, 1, self.limit()) > 0;
        let is_early = !is_usual
            && has_newcomer
            && is_due(self.early_at_ms())
            && self.shares.first_with_newcomer().is_none_or(|first| first == shard);
        if is_early {
            self.breaker.take_early_trial(now_ms);
        }
        self.trials_out += usize::from(is_usual || is_early);
        is_usual || is_early
    }

    /// When a permit can next be given, other than to a newcomer.
    fn usual_at_ms(&self) -> Option<u64> {
        self.not_before(match self.pause() {
            Some(pause) => (self.shares.out() == 0 && self.may_try()).then_some(pause.probe_at_ms)?,
            None if self.room() > 0 => 0,
            None => self.concurrency.grows_at_ms()?,
        })
    }

    fn early_at_ms(&self) -> Option<u64> {
        let (pause, out) = (self.pause().filter(|_| self.may_try())?, self.shares.out());
        // Calls from before the pause may be what overloads the target, and then the trial would be left in doubt.
        let is_clear = out == self.trials_out || pause.verdict() != Verdict::Unknown;
        self.not_before(pause.early_at_ms().filter(|_| is_clear && out < self.concurrency.ceiling())?)
    }

    /// Puts a time off for `Retry-After` and the rate.
    fn not_before(&self, at_ms: u64) -> Option<u64> {
        let paced_ms = self.pace.as_ref().map_or(Some(0), Pace::next_ms)?;
        (!self.is_suspected()).then(|| at_ms.max(paced_ms).max(self.not_before_ms))
    }

    /// Whether an operation, rather than the probe, is to test the pause.
    fn may_try(&self) -> bool {
        self.probing.is_none_or(|probing| probing.passed)
    }

    pub fn is_suspected(&self) -> bool {
        self.probing.is_some_and(|probing| probing.suspected)
    }

    fn room(&self) -> usize {
        self.limit().saturating_sub(self.shares.out())
    }
}

#[cfg(test)]
mod tests;
