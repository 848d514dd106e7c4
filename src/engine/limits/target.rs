//! One target's [`Limiter`], shared by shards on different threads. A shard takes its lock once for
//! each batch of calls, and a successful call does not take it at all.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    task::Waker,
};

use parking_lot::Mutex;

use super::{breaker::Observation, limiter::Limiter};
use crate::model::Verdict;

/// What the limiter needs the outside world to know.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TargetSignal {
    Paused(Verdict),
    Resumed,
    /// [`TargetLimits::probe_at_ms`] has a time, which may be new.
    ProbeWanted,
}

/// A shard's name at one target.
#[derive(Clone, Copy, PartialEq)]
pub struct Member(u64);

pub struct TargetLimits {
    pub name: String,
    locked: Mutex<Locked>,
    paused: AtomicBool,
    /// While set, a success need only leave its time in `last_success_us`.
    calm: AtomicBool,
    last_success_us: AtomicU64,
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

impl TargetLimits {
    /// `listener` is called with the lock held, so it must not call back.
    pub fn new(
        name: &str,
        limiter: Limiter,
        listener: impl Fn(TargetSignal) + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.to_owned(),
            locked: Mutex::new(Locked { limiter, wakers: BTreeMap::new(), next_member: 0, next_turn: None }),
            paused: false.into(),
            calm: true.into(),
            last_success_us: 0.into(),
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

    /// See [`Limiter::exchange`]. `unused` of the returned permits made no call.
    pub fn exchange(
        &self,
        member: Member,
        returned: usize,
        unused: usize,
        wanted: usize,
        now_ms: u64,
    ) -> usize {
        self.change(Some(member), |limiter| {
            limiter.refund(unused);
            limiter.exchange(member.0, returned, wanted, now_ms)
        })
    }

    /// See [`Limiter::set_rate_share`].
    pub fn set_rate_share(&self, share: f64) {
        self.change(None, |limiter| limiter.set_rate_share(share));
    }

    /// Says whether the target was paused.
    pub fn resume(&self) -> bool {
        let was_paused = self.is_paused();
        self.change(None, Limiter::resume);
        was_paused
    }

    pub fn is_paused(&self) -> bool {
        self.paused.load(Relaxed)
    }

    /// The verdict that keeps the target paused.
    pub fn pause(&self) -> Option<Verdict> {
        self.is_paused().then(|| self.locked.lock().limiter.pause())?.map(|pause| pause.verdict)
    }

    /// See [`Limiter::opens_at_ms`].
    pub fn opens_at_ms(&self) -> Option<u64> {
        self.locked.lock().limiter.opens_at_ms()
    }

    /// See [`Limiter::admits`].
    pub fn admits(&self) -> bool {
        self.calm.load(Relaxed) || self.locked.lock().limiter.admits()
    }

    /// See [`Limiter::observe`].
    pub fn observe(&self, call: &Observation, now_ms: u64) -> bool {
        if call.verdict == Verdict::Done && self.calm.load(Relaxed) {
            self.last_success_us.fetch_max(call.sent_us, Relaxed);
            return false;
        }
        self.change(None, |limiter| {
            match self.last_success_us.swap(0, Relaxed) {
                0 => {}
                sent_us => limiter.succeeded(sent_us),
            }
            limiter.observe(call, now_ms)
        })
    }

    /// See [`Limiter::observe_lookup`].
    pub fn observe_lookup(&self, call: &Observation, now_ms: u64) -> bool {
        self.change(None, |limiter| limiter.observe_lookup(call, now_ms))
    }

    /// See [`Limiter::probe_at_ms`].
    pub fn probe_at_ms(&self) -> Option<u64> {
        self.locked.lock().limiter.probe_at_ms()
    }

    pub fn probed(&self, probe: &Observation, now_ms: u64) {
        self.change(None, |limiter| limiter.probed(probe, now_ms));
    }

    /// Applies `change`, then tells everyone whom it concerns. The shard that asks needs no waking.
    fn change<T>(&self, asker: Option<Member>, change: impl FnOnce(&mut Limiter) -> T) -> T {
        let Locked { limiter, wakers, next_turn, .. } = &mut *self.locked.lock();
        let (result, pause) = (change(limiter), limiter.pause());
        self.calm.store(limiter.is_calm(), Relaxed);
        if self.paused.swap(pause.is_some(), Relaxed) != pause.is_some() {
            (self.listener)(pause.map_or(TargetSignal::Resumed, |pause| TargetSignal::Paused(pause.verdict)));
        }
        if limiter.probe_at_ms().is_some() {
            (self.listener)(TargetSignal::ProbeWanted);
        }
        // A shard hears of its turn once. A woken shard asks every target that it waits for, so two that are
        // each first in line at one target would otherwise wake each other without end.
        let turn = limiter.next_in_line().zip(limiter.opens_at_ms());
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
        limits.observe(&Observation { lane: 1, verdict, sent_us: 0, retry_after_ms, costly: false }, 0);
        for member in [first, second, second, first, second] {
            assert_eq!(limits.exchange(member, 0, 0, 1, 1), 0);
        }
        assert_eq!(wakes.0.load(Relaxed), 0);
        limits.resume();
        assert_eq!(wakes.0.load(Relaxed), 1);
    }
}
