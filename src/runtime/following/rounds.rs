//! A round asks Kafka where every journal ends, and waits until the instance has read that far. All shards that
//! wait for one share it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use super::state::Round;
use crate::{
    config::JournalKind,
    engine::rivals::board::LEASE_MS,
    model::{Code, Fault, Problem, ShardId},
    runtime::{context::ShardContext, progress::Progress},
};

/// A round may go by a list of the journals that is this old.
const LISTING_GOOD_FOR: Duration = Duration::from_secs(1);
/// So every instance knows of a new journal after this long, with time for the brokers to agree on it.
pub const NEW_JOURNAL_IS_KNOWN: Duration = Duration::from_millis(2_000);
const RENEW_LEASE: Duration = Duration::from_millis(LEASE_MS / 4);
/// An idle instance lets its lease lapse, and looks only this often.
const IDLE: Duration = Duration::from_secs(3);
/// Between two looks at why a round has not ended.
const LOOK_AGAIN: Duration = Duration::from_millis(100);
const TRY_AGAIN: Duration = Duration::from_millis(50);
const LONG: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Listing {
    shards: Vec<ShardId>,
    made: Option<Instant>,
}

/// Runs until the process closes. Blocks.
pub fn make_rounds(context: &Weak<ShardContext>) {
    let (mut listing, mut last_began, mut is_alone) = (Listing::default(), Instant::now(), false);
    let (mut changes, mut changed) = (0, Instant::now());
    while let Some(context) = context.upgrade().filter(|context| !context.shards.is_closing()) {
        let Some(progress) = context.storage.progress.get() else { return };
        let is_wanted = context.following.take_wish(RENEW_LEASE);
        if std::mem::replace(&mut changes, progress.board.changes()) != changes {
            changed = Instant::now();
        }
        if is_wanted || is_alone && changed.elapsed() < IDLE || last_began.elapsed() >= IDLE {
            let Some(round) = context.make_round(progress, &mut listing) else { return };
            (last_began, is_alone) = (round.began, round.is_alone);
            context.following.end_round(round);
            if round.is_last {
                return;
            }
        }
    }
}

impl ShardContext {
    /// `None` if the process closes first.
    fn make_round(self: &Arc<Self>, progress: &Progress, listing: &mut Listing) -> Option<Round> {
        let (began, began_ms, term) =
            (Instant::now(), self.storage.clock.now().monotonic_ms, progress.board.term());
        let own = progress.own_shards();
        listing.made.take_if(|_| !own.iter().all(|shard| listing.shards.binary_search(shard).is_ok()));
        let ends = self.find_ends(listing, began)?;
        let (mut behind, mut looked) = (ends.clone(), Instant::now());
        progress.wait_for(&mut behind, Duration::ZERO);
        while !behind.is_empty() {
            for shard in behind.keys() {
                match self
                    .shards
                    .get(shard)
                    .filter(|_| progress.of(shard).is_some_and(|position| position.is_own))
                {
                    // Somebody else has written to its journal, which the shard finds out when it next writes.
                    Some(own) if began.elapsed() >= LOOK_AGAIN => own.make_it_write(),
                    Some(_) => {}
                    None => self.load_soon(shard),
                }
            }
            if self.shards.is_closing() {
                return None;
            }
            // A journal can be deleted or replaced meanwhile.
            if looked.elapsed() >= LISTING_GOOD_FOR {
                let today = self.find_ends(listing, began)?;
                behind
                    .iter_mut()
                    .for_each(|(shard, end)| *end = today.get(shard).map_or(0, |today| *today.min(end)));
                looked = Instant::now();
            }
            behind.keys().next().inspect(|shard| {
                self.note_delay(began, &format!("it has yet to read the journal of {shard}"))
            });
            progress.wait_for(&mut behind, LOOK_AGAIN);
        }
        if self.storage.config.journal == JournalKind::Local {
            progress.board.keep_lease_for_good();
            return Some(Round { began, is_alone: true, is_last: true });
        }
        let is_alone =
            ends.keys().all(|shard| own.contains(shard) && progress.of(shard).is_some_and(|it| it.is_own));
        let is_alone = is_alone && progress.board.term() == term;
        if is_alone {
            progress.board.renew_lease(term, began_ms);
        }
        Some(Round { began, is_alone, is_last: false })
    }

    /// Of the journals that hold records. It tries until it has them, or the process closes.
    fn find_ends(&self, listing: &mut Listing, began: Instant) -> Option<BTreeMap<ShardId, i64>> {
        while !self.shards.is_closing() {
            match self.try_to_find_ends(listing) {
                Ok(mut ends) => {
                    ends.retain(|_, end| *end > 0);
                    self.following.ends.lock().clone_from(&ends);
                    return Some(ends);
                }
                Err(fault) => self.note_delay(began, &fault.to_string()),
            }
            listing.made = None;
            std::thread::sleep(TRY_AGAIN.max(began.elapsed().min(LONG) / 8));
        }
        None
    }

    fn try_to_find_ends(&self, listing: &mut Listing) -> Result<BTreeMap<ShardId, i64>, Fault> {
        if listing.made.is_none_or(|made| made.elapsed() >= LISTING_GOOD_FOR) {
            let made = Some(Instant::now());
            *listing = Listing { shards: self.storage.journaled_shards(self.storage.config.journal)?, made };
        }
        self.storage.journal_ends(&listing.shards)
    }

    fn note_delay(&self, began: Instant, cause: &str) {
        if began.elapsed() >= LONG {
            let message = format!(
                "new events wait until this instance knows what the other shards have done, and {cause}. Nothing is \
                 lost, and work goes on by itself."
            );
            *self.following.delay.lock() = Some(Problem::new(Code::CatchingUp, message));
        }
    }
}
