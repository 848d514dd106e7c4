//! One target's [`Limiter`], shared by shards on different threads. A shard takes its lock once for
//! each batch of calls, and a successful call does not take it at all.

use std::{
    collections::BTreeMap,
    sync::atomic::{
        AtomicBool, AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
    task::Waker,
};

use parking_lot::Mutex;

use super::{
    limiter::{Exchange, Limiter, Successes},
    observation::Observation,
    tenants::Admission,
};
use crate::model::Verdict;

/// What the limiter needs the outside world to know.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TargetSignal {
    Paused(Verdict),
    Resumed,
    /// [`Limiter::probe_at_ms`] has a time, which may be new.
    ProbeWanted,
}

/// A shard's name at one target.
#[derive(Clone, Copy, PartialEq)]
pub struct Member(u64);

pub struct TargetLimits {
    pub name: String,
    locked: Mutex<Locked>,
    paused: AtomicBool,
    /// See [`Limiter::is_calm`].
    calm: AtomicBool,
    slow_ms: u64,
    untold: Untold,
    listener: Box<dyn Fn(TargetSignal) + Send + Sync>,
}

struct Locked {
    limiter: Limiter,
    /// By member.
    wakers: BTreeMap<u64, Waker>,
    next_member: u64,
    /// Who was next in line after the last change, and from when.
    next_turn: Option<(u64, u64)>,
}

/// The [`Successes`] of a calm time, which the limiter hears of when it is next locked.
struct Untold {
    count: AtomicU64,
    last_sent_us: AtomicU64,
    fastest_ms: AtomicU64,
}

impl Untold {
    fn add(&self, sent_us: u64, took_ms: u64) {
        self.last_sent_us.fetch_max(sent_us, Relaxed);
        self.fastest_ms.fetch_min(took_ms, Relaxed);
        self.count.fetch_add(1, Release);
    }

    fn take(&self) -> Option<Successes> {
        let count = Some(self.count.swap(0, Acquire)).filter(|count| *count > 0)?;
        let (last_sent_us, fastest_ms) = (self.last_sent_us.load(Relaxed), self.fastest_ms.load(Relaxed));
        Some(Successes { count, last_sent_us, fastest_ms })
    }
}

impl TargetLimits {
    /// `listener` is called with the lock held, so it must not call back.
    pub fn new(
        name: &str,
        limiter: Limiter,
        listener: impl Fn(TargetSignal) + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.to_owned(),
            paused: false.into(),
            calm: limiter.is_calm().into(),
            slow_ms: limiter.slow_ms(),
            untold: Untold { count: 0.into(), last_sent_us: 0.into(), fastest_ms: u64::MAX.into() },
            locked: Mutex::new(Locked { limiter, wakers: BTreeMap::new(), next_member: 0, next_turn: None }),
            listener: Box::new(listener),
        }
    }

    /// `waker` is woken when the shard becomes next in line for permits, and when the time of its turn changes.
    pub fn join(&self, waker: Waker) -> Member {
        let mut locked = self.locked.lock();
        let member = locked.next_member;
        locked.next_member += 1;
        locked.wakers.insert(member, waker);
        Member(member)
    }

    /// Takes back every permit that the shard holds.
    pub fn leave(&self, member: Member) {
        self.change(Some(member), |limiter| limiter.leave(member.0));
        self.locked.lock().wakers.remove(&member.0);
    }

    pub fn read<T>(&self, question: impl FnOnce(&Limiter) -> T) -> T {
        question(&self.locked.lock().limiter)
    }

    /// See [`Limiter::exchange`].
    pub fn exchange(&self, member: Member, exchange: Exchange, now_ms: u64) -> usize {
        self.change_at(now_ms, Some(member), |limiter| limiter.exchange(member.0, exchange, now_ms))
    }

    /// See [`Limiter::ask_for_tenant`].
    pub fn ask_for_tenant(&self, member: Member, tenant: u64, has_newcomer: bool, now_ms: u64) -> Admission {
        self.change(Some(member), |limiter| limiter.ask_for_tenant(member.0, tenant, has_newcomer, now_ms))
    }

    pub fn give_back_to_tenant(&self, member: Member, tenant: u64) {
        self.locked.lock().limiter.give_back_to_tenant(member.0, tenant);
    }

    /// See [`Limiter::share_rate`].
    pub fn share_rate(&self, own: &[usize], all: usize) {
        self.change(None, |limiter| limiter.share_rate(own, all));
    }

    /// See [`Limiter::resume`].
    pub fn resume(&self, now_ms: u64) -> bool {
        self.change(None, |limiter| limiter.resume(now_ms))
    }

    pub fn is_paused(&self) -> bool {
        self.paused.load(Relaxed)
    }

    pub fn is_calm(&self) -> bool {
        self.calm.load(Relaxed)
    }

    /// See [`Limiter::send`].
    pub fn send(&self, tenant: Option<u64>, is_costly: bool, now_ms: u64) -> bool {
        tenant.is_none() && self.is_calm()
            || self.change(None, |limiter| limiter.send(tenant, is_costly, now_ms))
    }

    /// See [`Limiter::observe`].
    pub fn observe(&self, call: &Observation, now_ms: u64) -> bool {
        let took_ms = now_ms.saturating_sub(call.sent_ms());
        let is_plain = call.verdict == Verdict::Done && call.tenant.is_none() && took_ms < self.slow_ms;
        if is_plain && self.is_calm() {
            self.untold.add(call.sent_us, took_ms);
            return false;
        }
        self.change_at(now_ms, None, |limiter| limiter.observe(call, now_ms))
    }

    /// See [`Limiter::observe_lookup`].
    pub fn observe_lookup(&self, call: &Observation, now_ms: u64) -> bool {
        self.change_at(now_ms, None, |limiter| limiter.observe_lookup(call, now_ms))
    }

    pub fn probed(&self, probe: &Observation, now_ms: u64) {
        self.change(None, |limiter| limiter.probed(probe, now_ms));
    }

    /// As [`Self::change`], for what depends on the successes so far.
    fn change_at<T>(&self, now_ms: u64, asker: Option<Member>, change: impl FnOnce(&mut Limiter) -> T) -> T {
        self.change(asker, |limiter| {
            if let Some(successes) = self.untold.take() {
                limiter.succeeded(successes, now_ms);
            }
            change(limiter)
        })
    }

    /// Applies `change`, then tells everyone whom it concerns. The shard that asks needs no waking.
    fn change<T>(&self, asker: Option<Member>, change: impl FnOnce(&mut Limiter) -> T) -> T {
        let Locked { limiter, wakers, next_turn, .. } = &mut *self.locked.lock();
        let (result, pause) = (change(limiter), limiter.pause());
        self.calm.store(limiter.is_calm(), Relaxed);
        if self.paused.swap(pause.is_some(), Relaxed) != pause.is_some() {
            (self.listener)(
                pause.map_or(TargetSignal::Resumed, |pause| TargetSignal::Paused(pause.verdict())),
            );
        }
        if limiter.probe_at_ms().is_some() {
            (self.listener)(TargetSignal::ProbeWanted);
        }
        // A shard hears of its turn once. A woken shard asks every target that it waits for, so two that are
        // each first in line at one target would otherwise wake each other without end.
        let turn = limiter.next_turn();
        let is_news = std::mem::replace(next_turn, turn) != turn;
        let next = turn.filter(|(next, _)| is_news && Some(Member(*next)) != asker);
        if let Some(waker) = next.and_then(|(next, _)| wakers.get(&next)) {
            waker.wake_by_ref();
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, task::Wake};

    use super::*;

    #[derive(Default)]
    struct Wakes(AtomicU64);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    #[test]
    fn a_waiting_shard_is_woken_only_when_its_turn_changes() {
        let (limits, wakes) =
            (TargetLimits::new("t", Limiter::unlimited(), |_| {}), Arc::new(Wakes::default()));
        let (first, second) = (limits.join(wakes.clone().into()), limits.join(Waker::noop().clone()));
        let (verdict, retry_after_ms) = (Verdict::NotExecuted, Some(60_000));
        limits.observe(&Observation { retry_after_ms, ..Observation::new(verdict, 0) }, 0);
        for member in [first, second, second, first, second] {
            assert_eq!(limits.exchange(member, Exchange { wanted: 1, ..Exchange::default() }, 1), 0);
        }
        assert_eq!(wakes.0.load(Relaxed), 0);
        limits.resume(1);
        assert_eq!(wakes.0.load(Relaxed), 1);
    }
}
