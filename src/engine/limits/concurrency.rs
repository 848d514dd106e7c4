//! How many calls a target gets at once, up to its `concurrency`.
//!
//! The limit starts low, and grows in small timed steps while work waits, so that it passes a target's capacity by
//! only a call or two. Overload cuts it, and the level that failed is left alone for longer each time. Some calls
//! fail whatever the load, so failures that several cuts have not stopped are put up with for a while.

use crate::{config::Target, model::Contract};

const START: usize = 4;
const STEP_MS: u64 = 10;
/// With no reply to go by. Otherwise a few calls that hang would keep back all others.
const BLIND_STEP_MS: u64 = 250;
/// What a cut leaves of the level that failed.
const KEPT_PERCENT: usize = 90;
/// The same where replies were slow, and how many usual cuts that amounts to.
const SLOW_CUT: (usize, u32) = (70, 3);
const FIRST_REST_MS: u64 = 1_000;
/// A rest lasts this many times as long as a slow call that led to it, so that its level is tested.
const CALLS_PER_REST: u64 = 4;
const REST_MAX_MS: u64 = 30_000;
/// Where each failure is a case for a person.
const COSTLY_REST_MAX_MS: u64 = 30 * 60_000;
/// A level has passed once it has gone this long without a failure, and each permit has made this many calls.
const PASSED: (u64, u64) = (1_000, 4);
/// The cuts before this one have halved the limit.
const FUTILE_CUT: u32 = 7;
const CUTS_PER_LONE_FAILURE: u32 = 2;
const TOLERATE_MS: u64 = 30_000;
/// Failures that may come beyond their tolerated share, by chance.
const TOLERATED_BURST: f64 = 6.0;

/// A sign of overload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strain {
    /// A good reply that came near the timeout.
    Slow,
    /// A failure after which the call is sent again.
    Failure,
    /// A failure that a person must settle.
    Costly,
}

impl Strain {
    /// The largest share of calls that may end so, before the limit is cut whether or not that helps.
    fn bearable_share(self) -> f64 {
        match self {
            Self::Slow => 1.0,
            Self::Failure => 0.67,
            Self::Costly => 0.25,
        }
    }
}

pub struct Concurrency {
    ceiling: usize,
    limit: usize,
    /// It grows by half as much, since each call too many may be a hold.
    is_keyless: bool,
    /// How far the good replies so far let it grow, and when it got there.
    reach: usize,
    reached_ms: u64,
    /// `None` until work has waited.
    changed_ms: Option<u64>,
    overload: Option<Overload>,
    tolerance: Option<Tolerance>,
}

/// What is remembered of the level that failed.
#[derive(Clone, Copy, Default)]
struct Overload {
    /// The limit stays at or under this until `rest_ms` after the cut.
    level: usize,
    cut_ms: u64,
    rest_ms: u64,
    /// Of the calls that were out at the cut, those that have not failed.
    survivors: usize,
    /// They bring `level` down no further than this, since a proxy's restart can fail them all.
    least_level: usize,
    /// Good replies since the rest ended.
    passes: u64,
    run: Run,
}

/// Cuts in a row, with no growth past a cut's level between them.
#[derive(Clone, Copy, Default)]
struct Run {
    cuts: u32,
    began_ms: u64,
    first_level: usize,
    strains: u64,
    successes: u64,
}

/// Failures that fewer calls do not cure.
struct Tolerance {
    share: f64,
    until_ms: u64,
    /// The good replies that it would take to bring the recent failures down to their share.
    debt: f64,
}

impl Concurrency {
    pub fn new(target: &Target) -> Self {
        Self { is_keyless: target.contract == Contract::None, ..Self::from(START, target.concurrency) }
    }

    pub fn unlimited() -> Self {
        Self::from(usize::MAX, usize::MAX)
    }

    pub(super) fn from(start: usize, ceiling: usize) -> Self {
        let (limit, changed_ms, overload, tolerance) = (start.min(ceiling), None, None, None);
        Self {
            ceiling,
            limit,
            is_keyless: false,
            reach: limit,
            reached_ms: 0,
            changed_ms,
            overload,
            tolerance,
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn ceiling(&self) -> usize {
        self.ceiling
    }

    /// When the limit can next grow. `None` at the ceiling.
    pub fn grows_at_ms(&self) -> Option<u64> {
        let step_ms = if self.limit < self.reach { STEP_MS } else { BLIND_STEP_MS };
        let resting = self.overload.filter(|overload| self.limit >= overload.level);
        let at_ms = self.changed_ms.map_or(0, |changed_ms| changed_ms + step_ms);
        (self.limit < self.ceiling).then(|| at_ms.max(resting.map_or(0, |overload| overload.rested_ms())))
    }

    /// Work waits that only the limit keeps back.
    pub fn press(&mut self, now_ms: u64) {
        self.changed_ms.get_or_insert(now_ms);
        if self.grows_at_ms().is_none_or(|at_ms| at_ms > now_ms) {
            return;
        }
        self.changed_ms = Some(now_ms);
        if self.limit >= self.reach {
            self.limit += 1;
            return;
        }
        let resting = self.overload.filter(|overload| now_ms < overload.rested_ms());
        let step = (self.limit / if self.is_keyless { 16 } else { 8 }).max(1);
        self.limit = (self.limit + step).min(self.reach).min(resting.map_or(usize::MAX, |it| it.level));
        self.reached_ms = now_ms;
    }

    /// Notes good replies, of which the last to leave did so at `sent_ms`.
    pub fn served(&mut self, calls: u64, sent_ms: u64, now_ms: u64) {
        if self.limit >= self.reach && sent_ms >= self.reached_ms {
            let further = match self.overload {
                Some(overload) if self.limit >= overload.level => (self.limit / 8).max(1),
                Some(overload) => self.limit.min(overload.level - self.limit),
                None => self.limit.saturating_mul(if self.is_keyless { 1 } else { 3 }),
            };
            self.reach = self.limit.saturating_add(further).min(self.ceiling);
        } else if self.limit >= self.reach {
            // Replies are coming, so it need not grow blind.
            self.changed_ms = Some(now_ms);
        }
        if let Some(tolerance) = &mut self.tolerance {
            tolerance.debt = (tolerance.debt - calls as f64).max(0.0);
        }
        let Some(overload) = &mut self.overload else { return };
        overload.run.successes += calls;
        if self.limit > overload.level {
            overload.passes += calls;
            if overload.passes >= PASSED.1 * self.limit as u64 && now_ms >= overload.rested_ms() + PASSED.0 {
                self.overload = None;
            }
        }
    }

    /// Notes a sign of overload, while `out` permits are in use.
    pub fn strained(&mut self, strain: Strain, sent_ms: u64, out: usize, now_ms: u64) {
        if let Some(overload) = self.overload.as_mut().filter(|overload| sent_ms < overload.cut_ms) {
            overload.run.strains += 1;
            if strain != Strain::Slow {
                overload.survivors = overload.survivors.saturating_sub(1);
                overload.level = overload.level.min(overload.survivors).max(overload.least_level);
                let limit = self.limit.min(overload.survivors);
                self.lower_to(limit, now_ms);
            }
            return;
        }
        // One call in a quiet time cannot have been too many.
        let is_alone = out <= 1 && self.limit > 1;
        if !is_alone && !self.tolerates(strain, now_ms) {
            self.cut(strain, out.min(self.limit), now_ms.saturating_sub(sent_ms), now_ms);
        }
    }

    /// Starts low again after a pause. In an outage calls fail at any level, so those cuts say nothing.
    pub fn restart(&mut self, was_outage: bool, now_ms: u64) {
        self.overload = self.overload.filter(|_| !was_outage).map(|overload| Overload {
            level: overload.run.first_level,
            run: Run { first_level: overload.run.first_level, ..Run::default() },
            ..overload
        });
        self.tolerance = None;
        self.lower_to(START.min(self.overload.map_or(self.ceiling, |overload| overload.level)), now_ms);
    }

    fn tolerates(&mut self, strain: Strain, now_ms: u64) -> bool {
        let Some(tolerance) = self.tolerance.as_mut().filter(|tolerance| now_ms < tolerance.until_ms) else {
            return false;
        };
        let weight = 1.0 / tolerance.share.min(strain.bearable_share()) - 1.0;
        tolerance.debt += weight;
        weight == 0.0 || tolerance.debt <= TOLERATED_BURST * weight
    }

    fn cut(&mut self, strain: Strain, out: usize, took_ms: u64, now_ms: u64) {
        let recent = self.overload.filter(|last| now_ms < last.rested_ms() + PASSED.0);
        // One failure in light traffic must not take away all the room that was not in use.
        let failed_level = if recent.is_some() { out } else { self.limit };
        let (kept_percent, cuts) = if strain == Strain::Slow { SLOW_CUT } else { (KEPT_PERCENT, 1) };
        let level = (failed_level * kept_percent / 100).max(1);
        let longest_ms = if strain == Strain::Costly { COSTLY_REST_MAX_MS } else { REST_MAX_MS };
        let (rest_ms, mut run) = match (self.overload, recent) {
            (Some(last), _) if self.limit > last.level => {
                ((last.rest_ms * 4).min(longest_ms), Run::default())
            }
            (_, Some(last)) => (last.rest_ms, last.run),
            (_, None) => (FIRST_REST_MS, Run::default()),
        };
        if run.cuts == 0 {
            (run.began_ms, run.first_level) = (now_ms, level);
        }
        // A call that fails though it is alone says more.
        let cuts = if self.limit == 1 { cuts.max(CUTS_PER_LONE_FAILURE) } else { cuts };
        (run.cuts, run.strains) = (run.cuts + cuts, run.strains + 1);
        let share = run.strains as f64 / (run.strains + run.successes) as f64;
        if run.cuts >= FUTILE_CUT && share <= strain.bearable_share() {
            // Finding this out again costs as long at a low limit, so it is put off for several times that.
            let until_ms = now_ms + TOLERATE_MS.max(4 * now_ms.saturating_sub(run.began_ms));
            (self.overload, self.tolerance) =
                (None, Some(Tolerance { share: 2.0 * share, until_ms, debt: 0.0 }));
            return;
        }
        let tested_ms = if strain == Strain::Slow { (CALLS_PER_REST * took_ms).min(REST_MAX_MS) } else { 0 };
        self.overload = Some(Overload {
            level,
            cut_ms: now_ms,
            rest_ms: rest_ms.max(tested_ms),
            survivors: out.saturating_sub(1),
            least_level: (out / 2).max(1),
            passes: 0,
            run,
        });
        self.tolerance = None;
        self.lower_to(level, now_ms);
    }

    fn lower_to(&mut self, limit: usize, now_ms: u64) {
        self.limit = limit.max(1);
        (self.reach, self.reached_ms, self.changed_ms) = (self.limit, now_ms, Some(now_ms));
    }
}

impl Overload {
    fn rested_ms(&self) -> u64 {
        self.cut_ms + self.rest_ms
    }
}
