//! Finding what a text names, among open events and receipts.

use std::{cell::Cell, collections::BTreeMap, sync::Arc};

use super::Gather;
use crate::{
    admin::{
        Caller,
        list::Names,
        selector::{Matched, Selector},
    },
    config::Workflow,
    model::{EventState, Fault, Operation, Problem, ShardId, Term, Version},
    runtime::Instance,
    storage::ledger::View,
};

/// What one shard has.
pub struct Finds {
    pub shard: ShardId,
    pub names: Names,
    /// In source order.
    pub events: Vec<(EventState, Matched)>,
}

/// The events that a selector names and a caller may see, by number.
#[derive(Clone)]
struct Matches {
    selector: Selector,
    caller: Caller,
    /// The ID of each workflow version, for a caller who is limited to some.
    workflows: Arc<BTreeMap<Version, String>>,
    /// How many open events, and how many finished ones, are kept of those found by something that they share.
    limit: usize,
    named: BTreeMap<u64, (EventState, Matched)>,
    open_sharing: BTreeMap<u64, (EventState, Matched)>,
    finished_sharing: BTreeMap<(i64, u64), (EventState, Matched)>,
}

impl Gather for Matches {
    fn add(&mut self, event: &EventState) {
        let is_seen = |operation: &Operation| {
            self.caller
                .sees(operation.workflow.and_then(|version| self.workflows.get(&version)).map(String::as_str))
        };
        let matched =
            self.selector.matched(event, event.operations.iter().filter(|operation| is_seen(operation)));
        let is_shown = || self.caller.sees(None) || event.operations.iter().any(is_seen);
        let Some(matched) = matched.filter(|_| is_shown()) else { return };
        if !matched.is_shared() {
            self.named.insert(event.number, (event.clone(), matched));
        } else if event.is_finished() {
            self.open_sharing.remove(&event.number);
            self.finished_sharing.insert((event.at_ms, event.number), (event.clone(), matched));
            if self.finished_sharing.len() > self.limit {
                self.finished_sharing.pop_first();
            }
        } else if self.open_sharing.len() < self.limit {
            self.open_sharing.insert(event.number, (event.clone(), matched));
        }
    }
}

impl Matches {
    /// It reads back only as far as receipts can still be in time, or among the newest `limit`.
    fn add_receipts(&mut self, view: &View, terms: &[Term]) -> Result<(), Fault> {
        let since_ms = self.selector.time_ms.start;
        let sharing_since_ms = Cell::new(since_ms);
        let is_of_use = |term: Term, latest_ms: i64| {
            latest_ms >= if Matched::of(term).is_shared() { sharing_since_ms.get() } else { since_ms }
        };
        view.each_receipt_with(terms, &is_of_use, &mut |event| {
            self.add(&event);
            if let Some((at_ms, _)) = self.finished_sharing.keys().next()
                && self.finished_sharing.len() == self.limit
            {
                sharing_since_ms.set(*at_ms);
            }
            Ok(())
        })
    }
}

pub async fn find(
    instance: &Arc<Instance>,
    selector: Selector,
    caller: &Caller,
    limit: usize,
) -> Result<Vec<Finds>, Problem> {
    let mut workflows = BTreeMap::new();
    if !caller.sees(None) {
        workflows = instance
            .read_ledgers(workflows, |workflows, _, _, view| {
                let known = view.definitions()?.workflows.into_iter();
                workflows
                    .extend(known.filter_map(|(version, text)| Some((version, Workflow::id_in(&text)?))));
                Ok(())
            })
            .await?;
    }
    let (named, open_sharing, finished_sharing) = Default::default();
    let (terms, caller, workflows) =
        (selector.terms.clone().unwrap_or_default(), caller.clone(), Arc::new(workflows));
    let empty = Matches { selector, caller, workflows, limit, named, open_sharing, finished_sharing };
    let mut shards = instance.gather_all_open(empty).await?;
    // The person on call asks about an open operation, which needs no look at the receipts.
    let mut named = shards.iter().flat_map(|(_, matches, _)| matches.named.values());
    if !named.any(|(_, matched)| *matched == Matched::OperationKey) {
        shards = instance
            .read_ledgers(shards, move |shards, _, shard, view| {
                let Some((_, matches, _)) = shards.iter_mut().find(|(id, ..)| id == shard) else {
                    return Ok(());
                };
                matches.add_receipts(view, &terms)
            })
            .await?;
    }
    let finds = shards.into_iter().filter_map(|(shard, mut matches, definitions)| {
        let sharing = matches.open_sharing.into_values().chain(matches.finished_sharing.into_values());
        matches.named.extend(sharing.map(|found| (found.0.number, found)));
        let events: Vec<_> = matches.named.into_values().collect();
        (!events.is_empty()).then(|| Finds { shard, names: Names::of(&definitions), events })
    });
    Ok(finds.collect())
}
