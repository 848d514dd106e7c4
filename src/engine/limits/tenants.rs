//! The values of one target's `fair_by`, called *tenants*: how many calls each has out, and which are paused.

use foldhash::HashMap;

use super::{breaker::Breaker, observation::Observation};

/// A tenant may hold this many permits for each that is free. So one alone gets three quarters, and however many
/// are slow, some permits stay free for the others.
const HELD_PER_FREE: usize = 3;
/// How soon a shard asks again for a tenant that has its share, and for one that is paused. Only the end of the
/// shard's own calls wakes it sooner.
const ASK_AGAIN_MS: u64 = 20;
const ASK_AGAIN_IN_PAUSE_MS: u64 = 250;
/// A tenant that has failed is forgotten once nobody has asked for it for this long.
const FORGET_MS: u64 = 600_000;

pub struct Tenants {
    pause_after: Option<usize>,
    /// Only those that have calls out, are waited for, or have just failed.
    by_value: HashMap<u64, Tenant>,
    /// Of all tenants together.
    held: usize,
    swept_ms: u64,
}

struct Tenant {
    /// For each call that is out, its shard.
    holders: Vec<u64>,
    /// Shards that have none of its calls out and were refused, with when they last asked. A place is kept for each.
    starved: Vec<(u64, u64)>,
    breaker: Breaker,
    not_before_ms: u64,
    /// Its latest call failed or was slow.
    is_struggling: bool,
    /// The calls that are out were admitted during its pause.
    is_on_trial: bool,
    asked_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    Call,
    /// One call, to test its pause.
    Trial,
    AskAgainAt(u64),
}

/// A tenant's condition before a reply.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    pub was_paused: bool,
    pub was_struggling: bool,
}

impl Tenants {
    pub fn new(pause_after: Option<usize>) -> Self {
        Self { pause_after, by_value: HashMap::default(), held: 0, swept_ms: 0 }
    }

    pub fn paused(&self) -> usize {
        self.by_value.values().filter(|tenant| tenant.breaker.pause().is_some()).count()
    }

    /// Whether a call that it has admitted should still leave, if its failure would be costly.
    pub fn admits(&self, value: u64) -> bool {
        self.by_value.get(&value).is_none_or(|tenant| tenant.breaker.pause().is_none() || tenant.is_on_trial)
    }

    /// Whether only the target's `limit` keeps the tenant from having more calls out.
    pub fn is_at_share(&self, value: u64, limit: usize) -> bool {
        self.by_value.get(&value).is_some_and(|tenant| {
            tenant.breaker.pause().is_none()
                && !has_room(tenant.holders.len(), limit.saturating_sub(self.held))
        })
    }

    /// Unless it is refused, the shard must [give the place back](Self::give_back).
    pub fn ask(
        &mut self,
        shard: u64,
        value: u64,
        has_newcomer: bool,
        limit: usize,
        now_ms: u64,
    ) -> Admission {
        self.forget_idle(now_ms);
        let free = limit.saturating_sub(self.held);
        let tenant = self.by_value.entry(value).or_insert_with(|| Tenant::new(self.pause_after));
        let admission = tenant.ask(shard, has_newcomer, free, now_ms);
        if !matches!(admission, Admission::AskAgainAt(_)) {
            tenant.is_on_trial = admission == Admission::Trial;
            tenant.holders.push(shard);
            self.held += 1;
        }
        admission
    }

    pub fn give_back(&mut self, shard: u64, value: u64) {
        let Some(tenant) = self.by_value.get_mut(&value) else { return };
        if let Some(place) = tenant.holders.iter().position(|holder| *holder == shard) {
            tenant.holders.swap_remove(place);
            self.held -= 1;
        }
        if tenant.holders.is_empty() {
            tenant.breaker.return_early_trial();
            if tenant.starved.is_empty() && !tenant.is_struggling && tenant.breaker.is_calm() {
                self.by_value.remove(&value);
            }
        }
    }

    /// Takes back all that a shard holds.
    pub fn leave(&mut self, shard: u64) {
        for tenant in self.by_value.values_mut() {
            self.held -= tenant.holders.extract_if(.., |holder| *holder == shard).count();
        }
    }

    /// Says whether any was paused.
    pub fn resume(&mut self) -> bool {
        let were_paused = self.paused() > 0;
        for tenant in self.by_value.values_mut() {
            tenant.breaker.resume();
            tenant.not_before_ms = 0;
        }
        were_paused
    }

    /// A lookup begins and ends no pause, since reads can be well while writes fail.
    pub fn observe(&mut self, call: &Observation, is_lookup: bool, is_slow: bool, now_ms: u64) -> Standing {
        let Some(tenant) = call.tenant.and_then(|value| self.by_value.get_mut(&value)) else {
            return Standing::default();
        };
        let (was_paused, is_answer) = (tenant.breaker.pause().is_some(), call.verdict.is_an_answer());
        let was_struggling = std::mem::replace(&mut tenant.is_struggling, is_slow || !is_answer);
        if !is_answer {
            tenant.not_before_ms = tenant.not_before_ms.max(call.not_before_ms(now_ms));
            if was_paused || !is_lookup {
                tenant.breaker.failed(call, now_ms);
            }
        } else if !is_lookup {
            tenant.breaker.succeeded(call.sent_us);
        }
        Standing { was_paused, was_struggling }
    }

    fn forget_idle(&mut self, now_ms: u64) {
        if now_ms >= self.swept_ms + FORGET_MS {
            self.swept_ms = now_ms;
            self.by_value
                .retain(|_, tenant| !tenant.holders.is_empty() || now_ms < tenant.asked_ms + FORGET_MS);
        }
    }
}

impl Tenant {
    fn new(pause_after: Option<usize>) -> Self {
        Self {
            holders: Vec::new(),
            starved: Vec::new(),
            breaker: Breaker::new(pause_after),
            not_before_ms: 0,
            is_struggling: false,
            is_on_trial: false,
            asked_ms: 0,
        }
    }

    fn ask(&mut self, shard: u64, has_newcomer: bool, free: usize, now_ms: u64) -> Admission {
        self.asked_ms = now_ms;
        if now_ms < self.not_before_ms || self.breaker.pause().is_some() {
            let may_try = now_ms >= self.not_before_ms && self.holders.is_empty();
            return match may_try && self.breaker.take_trial(has_newcomer, now_ms) {
                true => Admission::Trial,
                false => Admission::AskAgainAt(now_ms + ASK_AGAIN_IN_PAUSE_MS),
            };
        }
        // A shard that has stopped asking has no more work for it.
        self.starved.retain(|(_, asked_ms)| now_ms < asked_ms + ASK_AGAIN_IN_PAUSE_MS);
        let place = self.starved.iter().position(|(starved, _)| *starved == shard);
        let ahead = place.unwrap_or(self.starved.len());
        if has_room(self.holders.len() + ahead, free.saturating_sub(ahead)) {
            place.map(|place| self.starved.remove(place));
            return Admission::Call;
        }
        match place {
            Some(place) => self.starved[place].1 = now_ms,
            None if !self.holders.contains(&shard) => self.starved.push((shard, now_ms)),
            None => {}
        }
        Admission::AskAgainAt(now_ms + ASK_AGAIN_MS)
    }
}

/// The last free permit is only for a tenant that has none.
fn has_room(held: usize, free: usize) -> bool {
    held == 0 || free > 1 && held < free.saturating_mul(HELD_PER_FREE)
}
