//! One checker per guarantee. The simulator and the tests on real processes share this code, so it
//! knows nothing of the crate. Each checker makes a pass or a sort over the history, no more.
#![allow(dead_code, reason = "each test crate uses a part")]

mod history;
mod holds;
mod runs;

use std::{
    collections::{HashMap, HashSet},
    fmt,
};

pub use history::*;
pub use holds::holds_are_justified;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub checker: &'static str,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.checker, self.detail)
    }
}

pub type Checker = (&'static str, fn(&History) -> Vec<String>);

/// True at any moment of any run.
pub const SAFETY: [Checker; 6] = [
    ("no-loss", no_loss),
    ("no-blind-repeat", no_blind_repeat),
    ("claim-first", claim_first),
    ("same-key-same-bytes", same_key_same_bytes),
    KEY_ORDER,
    ("holds-are-justified", holds_are_justified),
];
/// True at any moment of a workflow with steps or rules of its own, once its requests have all arrived.
pub const RUNS: [Checker; 5] = [
    ("saga-order", runs::saga_order),
    ("sagas-end-whole", runs::sagas_end_whole),
    ("one-per-identity", runs::one_per_identity),
    ("asked-first", runs::asked_first),
    ("versions-go-forward", runs::versions_go_forward),
];
pub const KEY_ORDER: Checker = ("key-order", key_order);
/// True once faults have stopped and Oncebox has come to rest.
pub const PROGRESS: Checker = ("progress", progress);
/// True once a person has also resolved every hold from the receiver's log.
pub const EACH_EFFECT_ONCE: Checker = ("each-effect-once", each_effect_once);

pub fn check(history: &History, checkers: impl IntoIterator<Item = Checker>) -> Vec<Violation> {
    let run =
        |(checker, run): Checker| run(history).into_iter().map(move |detail| Violation { checker, detail });
    checkers.into_iter().flat_map(run).collect()
}

/// An offset is committed only when every record before it has a durable receipt, a receipt that
/// says `succeeded` has its effect at the receiver, and a webhook is acknowledged only once recorded.
pub fn no_loss(history: &History) -> Vec<String> {
    let mut commits: Vec<&Commit> = history.commits.iter().collect();
    commits.sort_by_key(|commit| commit.at);
    // Per shard, the commits that went further than any before.
    let mut advances: HashMap<u32, Vec<&Commit>> = HashMap::new();
    for commit in commits {
        let advances = advances.entry(commit.shard).or_default();
        if advances.last().is_none_or(|last| last.offset < commit.offset) {
            advances.push(commit);
        }
    }
    let passed = history.records.iter().filter_map(|Record { shard, offset, receipt }| {
        let advances = advances.get(shard)?;
        let first = advances.get(advances.partition_point(|commit| commit.offset <= *offset))?;
        receipt.is_none_or(|receipt| receipt > first.at).then(|| {
            format!("offset {offset} of shard {shard} was passed at {:?}; its receipt: {receipt:?}", first.at)
        })
    });
    let unfounded = (history.operations.iter().zip(effect_counts(history)))
        .filter(|(operation, (effects, _))| operation.state == State::Succeeded && *effects == 0)
        .map(|(operation, _)| {
            format!("{} has succeeded, and the receiver has no effect of it", operation.name)
        });
    passed.chain(unfounded).chain(lost_webhooks(history)).collect()
}

fn lost_webhooks(history: &History) -> impl Iterator<Item = String> {
    history.webhooks.iter().filter_map(|webhook| {
        let at = webhook.acknowledged.filter(|at| webhook.recorded.is_none_or(|recorded| recorded > *at))?;
        // A failure names no attempt, so among several it may be set aside.
        let claims = history.claims.iter().filter(|it| it.operation == webhook.operation && it.durable <= at);
        let name = &history.operations[webhook.operation].name;
        (webhook.succeeded || claims.count() <= 1)
            .then(|| format!("{name} had a webhook acknowledged at {at:?} that the journal lacked"))
    })
}

/// A call that may have taken effect is sent again only if the contract makes that safe, a lookup
/// proved it absent, or a person decided so. An effect that was there before needs a person too.
pub fn no_blind_repeat(history: &History) -> Vec<String> {
    let mut retries = history.retries.clone();
    retries.sort_by_key(|(_, at)| *at);
    let mut retries = retries.into_iter().peekable();
    let mut absences = history.lookups.iter().filter(|it| it.finding == Finding::Absent).peekable();
    let mut prior_effects: HashSet<_> = history.prior_effects.iter().collect();
    // Per operation, the calls that may have taken effect and that nothing has answered for.
    let mut doubts: Vec<Vec<&Call>> = vec![Vec::new(); history.operations.len()];
    // Per operation, the calls that a receiver has accepted under a key. It drops their repeats, whatever a person
    // has had sent elsewhere since.
    let mut accepted = doubts.clone();
    let mut found = Vec::new();
    for call in in_order_sent(history) {
        while let Some((operation, _)) = retries.next_if(|(_, at)| *at <= call.sent) {
            doubts[operation].clear();
            prior_effects.remove(&operation);
        }
        while let Some(absence) = absences.next_if(|lookup| lookup.at <= call.sent) {
            doubts[absence.operation].retain(|call| !is_ruled_out(call, absence, history));
        }
        let (name, doubts) = (&history.operations[call.operation].name, &mut doubts[call.operation]);
        let accepted = &mut accepted[call.operation];
        let is_dropped =
            accepted.iter().any(|first| first.arrived <= call.sent && is_safe_repeat(first, call));
        if call.verdict == Verdict::Done && matches!(call.contract, Contract::Key { .. }) {
            accepted.push(call);
        }
        if prior_effects.contains(&call.operation) {
            found.push(format!("{name} was sent at {:?}, though its effect was there before", call.sent));
        } else if let Some(first) = doubts.first().filter(|first| !is_dropped && !is_safe_repeat(first, call))
        {
            found.push(format!(
                "{name} was sent at {:?}, though its call of {:?} may have taken effect",
                call.sent, first.sent
            ));
        }
        if call.took_effect || matches!(call.verdict, Verdict::Done | Verdict::Unknown) {
            doubts.push(call);
        }
    }
    found
}

/// By then the call could no longer land, and would have shown.
fn is_ruled_out(call: &Call, absence: &Lookup, history: &History) -> bool {
    let Declared { timeout, lag, .. } = history.declared;
    call.receiver == absence.receiver
        && !call.took_effect
        && call.arrived.max(call.sent + timeout) + lag <= absence.at
        && !history.open_ended.contains(&(call.operation, call.sent))
}

fn is_safe_repeat(first: &Call, again: &Call) -> bool {
    first.receiver == again.receiver
        && match (first.contract, again.contract) {
            (Contract::Natural, Contract::Natural) => true,
            (Contract::Key { window: then }, Contract::Key { window }) => {
                first.key == again.key && again.arrived <= first.arrived + window.min(then)
            }
            _ => false,
        }
}

/// At no time do an operation's calls outnumber its durable claims.
pub fn claim_first(history: &History) -> Vec<String> {
    let mut claims: Vec<&Claim> = history.claims.iter().collect();
    claims.sort_by_key(|claim| claim.durable);
    let mut claims = claims.into_iter().peekable();
    let mut unused = vec![0u32; history.operations.len()];
    let mut found = Vec::new();
    for call in in_order_sent(history) {
        while let Some(claim) = claims.next_if(|claim| claim.durable <= call.sent) {
            unused[claim.operation] += 1;
        }
        match unused[call.operation].checked_sub(1) {
            Some(left) => unused[call.operation] = left,
            None => found.push(format!(
                "{} was sent at {:?} with no durable claim",
                history.operations[call.operation].name, call.sent
            )),
        }
    }
    found
}

/// Every attempt of an operation carries the same key and the same bytes.
pub fn same_key_same_bytes(history: &History) -> Vec<String> {
    let mut firsts = vec![None; history.operations.len()];
    let differing = history.calls.iter().filter_map(|call| {
        let (key, bytes) = *firsts[call.operation].get_or_insert((call.key, call.bytes));
        let what =
            if key != call.key { "another key" } else { (bytes != call.bytes).then_some("other bytes")? };
        Some(format!("{} was sent at {:?} with {what}", history.operations[call.operation].name, call.sent))
    });
    differing.collect()
}

/// Events with one key take effect in partition order, and none while an earlier one is unfinished. One that a target has
/// accepted under its idempotency key may have lost its receipt in a crash, unless it had a webhook to wait for.
pub fn key_order(history: &History) -> Vec<String> {
    let is_accepted =
        |call: &&Call| call.verdict == Verdict::Done && matches!(call.contract, Contract::Key { .. });
    let mut accepted: HashSet<_> =
        history.calls.iter().filter(is_accepted).map(|call| call.operation).collect();
    history.webhooks.iter().for_each(|webhook| _ = accepted.remove(&webhook.operation));
    let unfinished = Queues::of(history, |operation, state| {
        matches!(state, State::Unread | State::Open | State::Held) && !accepted.contains(&operation)
    });
    let mut newest = HashMap::new();
    let late = history.calls.iter().filter(|call| call.took_effect).filter_map(|call| {
        let Operation { name, turn, .. } = &history.operations[call.operation];
        let turn = (*turn)?;
        let newest = newest.entry((turn.key, turn.group)).or_insert(turn.offset);
        *newest = turn.offset.max(*newest);
        if turn.offset < *newest {
            Some(format!("{name} took effect at {:?}, after the event at offset {newest}", call.arrived))
        } else {
            unfinished.ahead_of(turn).then(|| format!("{name} took effect ahead of an unfinished event"))
        }
    });
    late.collect()
}

/// Every operation is finished, held, or queued behind a held one of its own key or run.
pub fn progress(history: &History) -> Vec<String> {
    let held = Queues::of(history, |_, state| state == State::Held);
    let has_hold = |run: &&Run| run.operations().any(|it| history.operations[it].state == State::Held);
    let in_held_run: HashSet<_> = history.runs.iter().filter(has_hold).flat_map(Run::operations).collect();
    let stuck = history.operations.iter().enumerate().filter(|(id, operation)| match operation.state {
        State::Unread => true,
        State::Open => !operation.turn.is_some_and(|turn| held.ahead_of(turn)) && !in_held_run.contains(id),
        State::Stalled | State::Held | State::Succeeded | State::NotDone | State::Cancelled => false,
    });
    stuck.map(|(_, it)| format!("{} is {:?}, and no hold is ahead of it", it.name, it.state)).collect()
}

/// Everything is finished, and the receiver has what each receipt says, once.
pub fn each_effect_once(history: &History) -> Vec<String> {
    let wrong =
        history.operations.iter().zip(effect_counts(history)).filter_map(|(operation, (all, harmless))| {
            let effects = all - harmless;
            let right = match operation.state {
                State::Succeeded => effects == 1,
                State::NotDone => effects == 0,
                State::Cancelled => effects <= 1,
                State::Unread | State::Stalled | State::Open | State::Held => false,
            };
            (!right).then(|| format!("{} is {:?}, with {effects} effects", operation.name, operation.state))
        });
    wrong.collect()
}

/// Per operation: its effects, and how many of them only repeated one at a naturally idempotent target.
fn effect_counts(history: &History) -> Vec<(u32, u32)> {
    let mut counts = vec![(0, 0); history.operations.len()];
    history.prior_effects.iter().for_each(|operation| counts[*operation].0 = 1);
    for call in history.calls.iter().filter(|call| call.took_effect) {
        let (all, harmless) = &mut counts[call.operation];
        *harmless += u32::from(*all > 0 && call.contract == Contract::Natural);
        *all += 1;
    }
    counts
}

fn in_order_sent(history: &History) -> Vec<&Call> {
    let mut calls: Vec<&Call> = history.calls.iter().collect();
    calls.sort_by_key(|call| call.sent);
    calls
}

/// Per key and ordering group, the first offset among some of the operations.
struct Queues(HashMap<(u64, Option<u32>), i64>);

impl Queues {
    fn of(history: &History, counts: impl Fn(OperationId, State) -> bool) -> Self {
        let mut firsts = HashMap::new();
        let counted = history.operations.iter().enumerate().filter(|(id, it)| counts(*id, it.state));
        for turn in counted.filter_map(|(_, it)| it.turn) {
            let first = firsts.entry((turn.key, turn.group)).or_insert(turn.offset);
            *first = turn.offset.min(*first);
        }
        Self(firsts)
    }

    fn ahead_of(&self, turn: Turn) -> bool {
        let is_ahead = |group| self.0.get(&(turn.key, group)).is_some_and(|first| *first < turn.offset);
        is_ahead(turn.group) || is_ahead(None)
    }
}
