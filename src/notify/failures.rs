//! Counts a shard's failed runs by cause. The journal's total says how many are new, and only then are
//! the newest receipts read to see which.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::{cadence::Failures, memory_file::MemoryFile};
use crate::{
    config::Config,
    engine::{
        commands::SaveNow,
        explain::{HoldSummary, HoldTally},
    },
    model::{EventState, Operation, OperationKey, OperationState},
    runtime::{
        Storage,
        shard::Shard,
        storage::{blocking, guarded},
    },
};

/// How far back one search reads.
const MAX_RECEIPTS: usize = 500_000;

/// Brings the memory's count for the shard up to date. `None` if the shard is not serving.
pub async fn count_failures(
    storage: &Storage,
    memory: &MemoryFile,
    shard: &Shard,
    config: &Arc<Config>,
) -> Option<()> {
    let name = shard.id.to_string();
    let known = memory.with(|memory| memory.failures.get(&name).cloned()).await;
    // A first count goes back only a little: older failures are no news.
    let (is_first, since_ms) =
        (known.is_none(), storage.clock.now().wall_ms - config.notices.cadence.ageing_ms);
    let mut count = known.unwrap_or(Failures { since_ms, until_ms: since_ms, ..Failures::default() });
    let (counted, from_ms) = (count.total, count.until_ms);
    let meta = shard.ask(move |engine| {
        let state = engine.state();
        let total = state.meta.totals.operations.get(&OperationState::Failed).copied().unwrap_or(0);
        let (clock_ms, mut open) = (state.meta.clock_ms, BTreeMap::new());
        if total > counted {
            open.extend(state.active_events().filter(|event| event.at_ms >= from_ms).flat_map(failed_in));
        }
        Ok((total, clock_ms, open))
    });
    let (total, clock_ms, mut found) = meta.await.ok()??;
    let new = total.saturating_sub(counted) as usize;
    if new > 0 {
        shard.execute(SaveNow).await.ok()??;
        let view = storage.ledger.view(&shard.id);
        let reading = blocking(move || {
            let mut read = 0;
            guarded(|| {
                view.each_receipt_from_newest(|event| {
                    // A trim writes old receipts again, so an old one alone does not end the search.
                    let is_old = event.at_ms < from_ms;
                    found.extend(failed_in(&event).filter(|(_, (_, at_ms))| !is_old && *at_ms <= clock_ms));
                    read += 1;
                    read < MAX_RECEIPTS && !(is_old && (is_first || found.len() >= new))
                })
            })?;
            Ok(found)
        });
        let mut found: Vec<(Operation, i64)> = reading.await.ok()?.into_values().collect();
        found.sort_by_key(|(_, at_ms)| Reverse(*at_ms));
        found.truncate(new);
        let mut tally = HoldTally::default();
        for (operation, at_ms) in &found {
            tally.add(operation, *at_ms, *at_ms);
        }
        let config = config.clone();
        let named = shard.ask(move |engine| {
            Ok(tally.summaries(|operation| engine.workflow_of(operation).map(Arc::as_ref), &config))
        });
        // Failures that the search did not reach are still counted, with no cause.
        let missing = if is_first { 0 } else { (new - found.len()) as u64 };
        let unnamed =
            HoldSummary { count: missing, oldest_ms: from_ms, newest_ms: clock_ms, ..Default::default() };
        let all = named.await.ok()??.into_iter().chain(count.troubles).chain([unnamed]);
        count.troubles = HoldSummary::merged(all.filter(|summary| summary.count > 0));
    }
    (count.total, count.until_ms) = (total, clock_ms.max(from_ms));
    memory.with(|memory| memory.count(name, count)).await;
    Some(())
}

/// The event's failed operations, each with the time at which it failed. The event's own time will not do, since
/// it changes again as compensations end.
fn failed_in(event: &EventState) -> impl Iterator<Item = (OperationKey, (Operation, i64))> {
    event.operations.iter().filter(|operation| operation.state == OperationState::Failed).map(|failed| {
        let times = [
            failed.attempts.last().map(|last| last.at_ms + i64::from(last.took_ms.unwrap_or(0))),
            failed.decisions.last().map(|last| last.at_ms),
            failed.look.as_ref().map(|look| look.at_ms),
            failed.confirmation.as_ref().map(|confirmation| confirmation.at_ms),
        ];
        let at_ms = times.into_iter().flatten().max().unwrap_or(event.at_ms).min(event.at_ms);
        (failed.key, (failed.clone(), at_ms))
    })
}
