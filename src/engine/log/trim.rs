//! Retention. The journal is a row of segments, each starting with a base: the whole open state.
//! Once a base is older than the window, the receipts before it are forgotten or written again, and
//! the journal can be cut there.

use super::writer::Writer;
use crate::{
    config::is_inbound,
    engine::{
        now::Now,
        setup::Setup,
        state::{fold::State, history::events_with},
        store::{Checkpoint, Store},
    },
    model::{Classification, Entry, EventState, Fault},
};

/// The journal and the ledger hold the window, plus at most one segment.
const SEGMENTS_PER_WINDOW: i64 = 8;
/// A base writes every open event, so many of them space the bases out.
const OPEN_EVENTS_PER_MS: usize = 2;

pub struct Trim {
    window_ms: i64,
    /// The connector may send an old row again, as in a snapshot.
    rows_can_return: bool,
    /// The ledger has every receipt of the segments before this one.
    saved_segment: u32,
    sweep: Option<Sweep>,
    /// When the latest base was begun, whether or not it was completed.
    base_ms: i64,
}

/// A pass over the receipts that are about to be forgotten. Each write takes it one page further.
#[derive(Clone, Copy)]
struct Sweep {
    first_segment: u32,
    from: u32,
    /// The creation time of the newest event forgotten so far.
    horizon_ms: Option<i64>,
}

enum Fate {
    /// The receipt is written again, in the current segment.
    Carry,
    /// The receipt is forgotten, and the horizon moves up to its event's creation time.
    Expire,
    /// A later receipt has taken its place.
    Superseded,
}

impl Trim {
    pub fn new(setup: &Setup, state: &State) -> Self {
        let (retention, meta) = (&setup.config.retention, &state.meta);
        Self {
            window_ms: retention.window.as_millis().try_into().unwrap_or(i64::MAX),
            rows_can_return: !retention.outbox_purged && !is_inbound(&setup.shard.topic),
            saved_segment: if state.unsaved_receipts() == 0 { meta.segment } else { 0 },
            sweep: None,
            base_ms: meta.bases.last().map_or(0, |base| base.1),
        }
    }

    pub fn saved(&mut self, checkpoint: &Checkpoint) {
        self.saved_segment = checkpoint.meta.segment;
    }

    /// When [`Self::advance`] next has something to do, on the monotonic clock.
    pub fn due_ms(&self, state: &State, now: Now) -> u64 {
        if self.sweep.is_some() {
            return now.monotonic_ms;
        }
        let sweep_ms =
            self.sweepable_bases(state).next().map(|(_, at_ms)| at_ms.saturating_add(self.window_ms));
        let due_ms = sweep_ms.unwrap_or(i64::MAX).min(self.base_due_ms(state));
        now.monotonic_ms.saturating_add(due_ms.saturating_sub(now.wall_ms).max(0) as u64)
    }

    /// Writes a base if one is due, and sweeps one page of aged receipts. Returns true when a sweep has
    /// ended: the ledger forgets its segments at the next checkpoint, so take one now.
    pub fn advance(&mut self, writer: &mut Writer, store: &impl Store) -> Result<bool, Fault> {
        let now_ms = writer.now().wall_ms;
        if self.base_due_ms(writer.state()) <= now_ms {
            write_base(writer);
            self.base_ms = now_ms;
        }
        let cutoff_ms = now_ms.saturating_sub(self.window_ms);
        let aged = self.sweepable_bases(writer.state()).take_while(|(_, at_ms)| *at_ms <= cutoff_ms).last();
        let fresh = aged.map(|(first_segment, _)| Sweep { first_segment, from: 0, horizon_ms: None });
        let Some(mut sweep) = self.sweep.take().or(fresh) else { return Ok(false) };
        let Some((from, receipts)) = store.aged(sweep.first_segment, sweep.from)? else {
            writer.emit(Entry::Forget { first_segment: sweep.first_segment, horizon_ms: sweep.horizon_ms });
            return Ok(true);
        };
        for receipt in receipts {
            match self.fate_of(&receipt, cutoff_ms, writer.state(), store)? {
                Fate::Carry => writer.emit(Entry::Carry(Box::new(receipt))),
                Fate::Expire if receipt.memo.is_none() => {
                    sweep.horizon_ms = sweep.horizon_ms.max(receipt.created_ms)
                }
                Fate::Expire | Fate::Superseded => {}
            }
        }
        self.sweep = Some(Sweep { from, ..sweep });
        Ok(false)
    }

    fn fate_of(
        &self,
        receipt: &EventState,
        cutoff_ms: i64,
        state: &State,
        store: &impl Store,
    ) -> Result<Fate, Fault> {
        // A later version is still in memory. Carrying this one would put it after that one in the ledger.
        if receipt.classification == Classification::LastVersion
            && state.with_fingerprint(receipt.fingerprint()).next().is_some()
        {
            return Ok(Fate::Superseded);
        }
        let is_needed = match (&receipt.memo, &receipt.id) {
            // A memo lives as long as the event that it is about.
            (Some(memo), _) => {
                let holders = events_with(state, store, &memo.holder)?;
                holders.iter().any(|holder| !holder.is_finished() || holder.at_ms > cutoff_ms)
            }
            // Left alone, the event's own receipt would prove that the backfilled workflow has not run for it.
            (None, Some(id)) if receipt.classification == Classification::Backfilled => {
                events_with(state, store, id)?
                    .iter()
                    .any(|other| other.classification != Classification::Backfilled)
            }
            _ => false,
        };
        // The horizon cannot protect an event with no creation time, so its receipt stays while its row can
        // return.
        let cannot_return = receipt.id.is_none() || !self.rows_can_return;
        let is_aged = receipt.at_ms <= cutoff_ms
            && receipt.created_ms.map_or(cannot_return, |made_ms| made_ms <= cutoff_ms);
        Ok(if is_aged && !is_needed { Fate::Expire } else { Fate::Carry })
    }

    /// Complete bases that have a segment before them, oldest first.
    fn sweepable_bases<'a>(&self, state: &'a State) -> impl Iterator<Item = (u32, i64)> + use<'a> {
        let segments = state.meta.first_segment + 1..=self.saved_segment;
        state.meta.bases.iter().copied().filter(move |(segment, _)| segments.contains(segment))
    }

    fn base_due_ms(&self, state: &State) -> i64 {
        let cost_ms = (state.events_in_memory() / OPEN_EVENTS_PER_MS) as i64;
        self.base_ms.saturating_add((self.window_ms / SEGMENTS_PER_WINDOW).max(cost_ms).max(100))
    }
}

fn write_base(writer: &mut Writer) {
    let mut meta = Box::new(writer.state().meta.clone());
    meta.segment += 1;
    meta.clock_ms = writer.now().wall_ms;
    writer.emit(Entry::Base(meta));
    let definitions = writer.state().definitions.clone();
    let workflows = definitions.workflows.into_values().map(Entry::Workflow);
    for entry in workflows.chain(definitions.targets.into_values().map(Entry::Target)) {
        writer.emit(entry);
    }
    for number in writer.state().open_numbers() {
        writer.carry(number);
    }
    writer.emit(Entry::BaseEnd);
}
