//! The send permits that one shard holds and waits for. Each call takes one, and brings it back.

use std::task::Waker;

use super::{
    limiter::{Exchange, LARGEST_TURN},
    shared::SharedLimits,
    target::Member,
    tenants::Admission,
};
use crate::{
    engine::{
        calls::call::Call,
        coordinator::Engine,
        schedule::{Supply, Turn},
        store::Store,
    },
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
}

impl Permits {
    /// `waker` is woken when permits that the shard waits for are free.
    pub fn new(limits: SharedLimits, waker: &Waker) -> Self {
        let accounts = limits.targets.iter().map(|target| Account {
            member: target.join(waker.clone()),
            to_return: 0,
            waiting_since_ms: None,
        });
        Self { accounts: accounts.collect(), limits }
    }

    pub fn take_back(&mut self, call: &Call) {
        let account = &mut self.accounts[call.target];
        account.to_return += 1;
        if let Some(tenant) = call.tenant {
            self.limits.targets[call.target].give_back_to_tenant(account.member, tenant);
        }
    }

    /// For a shard that claims no more: gives up the permits that have come back, and its places in the queues.
    pub fn release(&mut self, now_ms: u64) {
        for (limits, account) in self.limits.targets.iter().zip(&mut self.accounts) {
            if account.waiting_since_ms.take().is_some() || account.to_return > 0 {
                let returned = std::mem::take(&mut account.to_return);
                limits.exchange(account.member, Exchange { returned, ..Exchange::default() }, now_ms);
            }
        }
    }

    pub fn supply(&self, target: usize, now_ms: u64) -> Supply {
        match self.accounts[target].waiting_since_ms {
            _ if self.limits.targets[target].is_paused() => Supply::Paused,
            Some(since_ms) if now_ms >= since_ms + STALL_MS => Supply::Stalled,
            Some(_) => Supply::Scarce,
            None => Supply::Ample,
        }
    }

    /// See [`Limiter::is_calm`](super::limiter::Limiter::is_calm).
    pub fn is_calm(&self, target: usize) -> bool {
        self.limits.targets[target].is_calm()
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
            engine.wanted(target) >= enough + engine.wanted_ahead(target)
                && !engine.queue(target).has_failures()
                && self.supply(target, now_ms) <= Supply::Scarce
        })
    }

    /// Tells the engine which workflows are paused, and gets it as many permits as it can use.
    pub fn claim(&mut self, engine: &mut Engine<impl Store>, now_ms: u64) -> Result<(), Fault> {
        for (workflow, breaker) in self.limits.workflows.iter().enumerate() {
            engine.pause_workflow(workflow, breaker.paused_step());
            if engine.wanted_trial(workflow).is_some_and(|newcomer| breaker.take_trial(newcomer, now_ms)) {
                engine.allow_trial(workflow);
            }
        }
        engine.prepare()?;
        (0..self.accounts.len()).try_for_each(|target| self.claim_at(target, engine, now_ms))
    }

    /// When to claim again, unless woken before.
    pub fn next_wake_ms(&self, engine: &Engine<impl Store>, now_ms: u64) -> u64 {
        let permit_ms = |(target, account): (usize, &Account)| match account.waiting_since_ms {
            Some(_) => self.limits.targets[target]
                .read(|limiter| limiter.opens_at_ms(engine.queue(target).has_newcomer()))
                .map(|at_ms| if at_ms > now_ms { at_ms } else { now_ms + RECHECK_MS }),
            // Claiming for one target can make work for another whose turn has already passed.
            None => (engine.wanted(target) > 0).then_some(now_ms),
        };
        let trials_ms = self.limits.workflows.iter().enumerate().filter_map(|(workflow, breaker)| {
            Some(breaker.trial_at_ms(engine.wanted_trial(workflow)?).unwrap_or(now_ms))
        });
        self.accounts.iter().enumerate().filter_map(permit_ms).chain(trials_ms).min().unwrap_or(u64::MAX)
    }

    fn claim_at(&mut self, target: usize, engine: &mut Engine<impl Store>, now_ms: u64) -> Result<(), Fault> {
        let mut unused = 0;
        loop {
            let (account, wanted) = (&mut self.accounts[target], engine.wanted(target));
            if account.to_return == 0 && account.waiting_since_ms.is_none() && wanted == 0 {
                return Ok(());
            }
            let (returned, has_newcomer) =
                (std::mem::take(&mut account.to_return), engine.queue(target).has_newcomer());
            let exchange = Exchange { returned, unused, wanted, has_newcomer };
            let granted = self.limits.targets[target].exchange(account.member, exchange, now_ms);
            let since_ms = account.waiting_since_ms.filter(|_| granted == 0).unwrap_or(now_ms);
            account.waiting_since_ms = (granted < wanted).then_some(since_ms);
            unused = granted - self.spend(target, granted, engine, now_ms)?;
            self.accounts[target].to_return = unused;
            if unused == 0 {
                return Ok(());
            }
        }
    }

    /// Returns how many of the permits it has used.
    fn spend(
        &self,
        target: usize,
        permits: usize,
        engine: &mut Engine<impl Store>,
        now_ms: u64,
    ) -> Result<usize, Fault> {
        let (limits, member) = (&self.limits.targets[target], self.accounts[target].member);
        let turn = Turn { tenant: None, is_trial: limits.is_paused() };
        if engine.config().targets[target].fair_by.is_none() {
            return engine.claim(target, turn, permits);
        }
        let mut used = 0;
        while used < permits
            && let Some((tenant, has_newcomer)) = engine.next_tenant(target, turn.is_trial)
        {
            let is_trial = match limits.ask_for_tenant(member, tenant, has_newcomer, now_ms) {
                Admission::Call => turn.is_trial,
                Admission::Trial => true,
                Admission::AskAgainAt(at_ms) => {
                    engine.defer_tenant(target, tenant, at_ms);
                    continue;
                }
            };
            match engine.claim(target, Turn { tenant: Some(tenant), is_trial }, 1)? {
                0 => limits.give_back_to_tenant(member, tenant),
                _ => used += 1,
            }
        }
        Ok(used)
    }
}

impl Drop for Permits {
    fn drop(&mut self) {
        for (limits, account) in self.limits.targets.iter().zip(&self.accounts) {
            limits.leave(account.member);
        }
    }
}
