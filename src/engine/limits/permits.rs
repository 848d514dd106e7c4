//! The send permits that one shard holds and waits for. Each call takes one, and brings it back.

use std::task::Waker;

use super::{limiter::LARGEST_TURN, shared::SharedLimits, target::Member};
use crate::{
    engine::{coordinator::Engine, store::Store},
    model::Fault,
};

/// A target that has given a waiting shard nothing for this long may hang, or have sent `Retry-After`.
const STALL_MS: u64 = 2_000;
/// How soon to ask again when permits are due, but another shard is first in line.
const RECHECK_MS: u64 = 10;
/// Operations to have ready beyond the permits that have come back, so that a shard's share can grow.
const SPARE_READY: usize = 16;

/// Dropping it gives every permit back, so keep it until the shard's last call has returned.
pub struct Permits {
    limits: SharedLimits,
    /// By target.
    accounts: Vec<Account>,
}

struct Account {
    member: Member,
    to_return: usize,
    /// While the shard is in the target's queue: when it joined, or last got a permit.
    waiting_since_ms: Option<u64>,
    /// For the simulator's check of the rate.
    #[cfg(test)]
    used: usize,
}

impl Permits {
    /// `waker` is woken when permits that the shard waits for are free.
    pub fn new(limits: SharedLimits, waker: &Waker) -> Self {
        let accounts = limits.targets.iter().map(|target| Account {
            member: target.join(waker.clone()),
            to_return: 0,
            waiting_since_ms: None,
            #[cfg(test)]
            used: 0,
        });
        Self { accounts: accounts.collect(), limits }
    }

    pub fn take_back(&mut self, target: usize) {
        self.accounts[target].to_return += 1;
    }

    /// How many of the target's permits have made a call since this was last asked.
    #[cfg(test)]
    pub fn take_count_of_used(&mut self, target: usize) -> usize {
        std::mem::take(&mut self.accounts[target].used)
    }

    pub fn is_stalled(&self, target: usize, now_ms: u64) -> bool {
        let waiting_since_ms = self.accounts[target].waiting_since_ms;
        self.limits.targets[target].is_paused()
            || waiting_since_ms.is_some_and(|since_ms| now_ms >= since_ms + STALL_MS)
    }

    /// Whether every target takes calls, and has as many ready as its next permits can use. To read further
    /// ahead would only push events out of the processor's cache before their calls are made.
    pub fn has_enough_ready(&self, engine: &Engine<impl Store>, now_ms: u64) -> bool {
        self.accounts.iter().enumerate().all(|(target, account)| {
            let enough = match account {
                // No permit is in sight, so new events would cost a journal write of their own.
                Account { to_return: 0, waiting_since_ms: Some(_), .. } => 1,
                _ => LARGEST_TURN.max(account.to_return + SPARE_READY),
            };
            engine.wanted(target) >= enough && !self.is_stalled(target, now_ms)
        })
    }

    /// Tells the engine which workflows are paused, and gets it as many permits as it can use.
    pub fn claim(&mut self, engine: &mut Engine<impl Store>, now_ms: u64) -> Result<(), Fault> {
        for (workflow, breaker) in self.limits.workflows.iter().enumerate() {
            engine.pause_workflow(workflow, breaker.paused_step());
            if engine.wants_trial(workflow) && breaker.take_trial(now_ms) {
                engine.allow_trial(workflow);
            }
        }
        engine.prepare()?;
        for (target, (limits, account)) in self.limits.targets.iter().zip(&mut self.accounts).enumerate() {
            let mut unused = 0;
            while account.to_return > 0 || account.waiting_since_ms.is_some() || engine.wanted(target) > 0 {
                let (wanted, returned) = (engine.wanted(target), std::mem::take(&mut account.to_return));
                let granted = limits.exchange(account.member, returned, unused, wanted, now_ms);
                let since_ms = account.waiting_since_ms.filter(|_| granted == 0).unwrap_or(now_ms);
                account.waiting_since_ms = (granted < wanted).then_some(since_ms);
                unused = granted - engine.claim(target, granted)?;
                account.to_return = unused;
                #[cfg(test)]
                {
                    account.used += granted - unused;
                }
                if unused == 0 {
                    break;
                }
            }
        }
        Ok(())
    }

    /// When to claim again, unless woken before.
    pub fn next_wake_ms(&self, engine: &Engine<impl Store>, now_ms: u64) -> u64 {
        let permit_ms = |(target, account): (usize, &Account)| match account.waiting_since_ms {
            Some(_) => self.limits.targets[target]
                .opens_at_ms()
                .map(|at_ms| if at_ms > now_ms { at_ms } else { now_ms + RECHECK_MS }),
            // Claiming for one target can make work for another whose turn has already passed.
            None => (engine.wanted(target) > 0).then_some(now_ms),
        };
        let waiting = self.limits.workflows.iter().enumerate().filter(|(at, _)| engine.wants_trial(*at));
        let trials_ms = waiting.map(|(_, breaker)| breaker.trial_at_ms().unwrap_or(now_ms));
        self.accounts.iter().enumerate().filter_map(permit_ms).chain(trials_ms).min().unwrap_or(u64::MAX)
    }
}

impl Drop for Permits {
    fn drop(&mut self) {
        for (limits, account) in self.limits.targets.iter().zip(&self.accounts) {
            limits.leave(account.member);
        }
    }
}
