//! One shard in memory, on a virtual clock. Its host moves the clock and answers the calls.

use std::sync::Arc;

use super::{
    place::{Place, place_of},
    sample,
};
use crate::{
    config::Config,
    engine::{
        Now, Setup,
        driver::Driver,
        memory::{MemoryJournal, MemoryStore, Written, decode_event},
    },
    model::{Event, EventState, Fault, Operation, OperationState, Record, ShardId, ShardMeta, SourceBinding},
};

/// 2026-01-01. Any fixed time will do, and makes every rehearsal come out the same.
pub const START_MS: i64 = 1_767_225_600_000;
/// A rehearsal that takes more is taken for endless.
pub const REST_WITHIN_TURNS: usize = 1_000_000;

pub type Worker = Driver<MemoryStore>;

pub fn clock(now_ms: u64) -> Now {
    Now { wall_ms: START_MS.saturating_add_unsigned(now_ms), monotonic_ms: now_ms }
}

pub struct Stage {
    pub worker: Worker,
    pub journal: MemoryJournal,
    setup: Setup,
    source: Vec<Record>,
}

impl Stage {
    /// The config must have the [samples' rules](sample::rules).
    pub fn open(
        config: &Arc<Config>,
        shard: ShardId,
        store: MemoryStore,
        now_ms: u64,
    ) -> Result<Self, Fault> {
        // No workflow is ever read back from this journal.
        let setup = Setup { config: config.clone(), shard, environment: |_| None, seed: 0 };
        let binding = SourceBinding {
            cluster: Some("rehearsal".to_owned()),
            partitions: 1,
            ..SourceBinding::default()
        };
        let mut journal =
            MemoryJournal::starting_with(ShardMeta { binding, clock_ms: START_MS, ..ShardMeta::default() });
        let worker = journal.open_unlimited(setup.clone(), store, clock(now_ms))?;
        Ok(Self { worker, journal, setup, source: Vec::new() })
    }

    /// A shard is not named after its topic, since the inbound one would be read by rules of its own.
    pub fn shard(number: usize) -> ShardId {
        ShardId::new(&format!("rehearsal{number}"), 0)
    }

    /// Returns the record's offset.
    pub fn publish(&mut self, event: &Event) -> i64 {
        let offset = self.source.len() as i64;
        self.source.push(sample::record(event, offset));
        offset
    }

    pub fn turn(&mut self, now_ms: u64) -> Result<(), Fault> {
        self.worker.turn(&mut self.source.as_slice(), || clock(now_ms))
    }

    /// `None` if the worker had nothing to write.
    pub fn carry_out(&mut self) -> Result<Option<Written>, Fault> {
        self.journal.carry_out(&mut self.worker)
    }

    /// A new worker opens the journal, with no ledger. Returns the old one.
    pub fn take_over(&mut self, now_ms: u64) -> Result<Worker, Fault> {
        let store = self.worker.engine().store.without_ledger();
        let successor = self.journal.open_unlimited(self.setup.clone(), store, clock(now_ms))?;
        Ok(std::mem::replace(&mut self.worker, successor))
    }

    /// Time alone will change nothing more, unless a held operation is looked up again.
    pub fn is_at_rest(&self) -> bool {
        let is_timed = |operation: &Operation| {
            operation.late_arrival_wait_ms.is_some() || operation.state == OperationState::Waiting
        };
        self.worker.engine().is_settled() && !self.open_operations().any(|(operation, _)| is_timed(operation))
    }

    pub fn open_operations(&self) -> impl Iterator<Item = (&Operation, Place<'_>)> {
        let operations = self.open_events().flat_map(|event| &event.operations);
        operations.filter_map(|operation| Some((operation, place_of(&self.setup.config, operation)?)))
    }

    /// For each record, the event that it began, if it began one.
    pub fn events(&self) -> Vec<Option<EventState>> {
        let finished: Vec<EventState> =
            self.worker.engine().store.ledger.borrow().receipts().into_values().map(decode_event).collect();
        let begun_at =
            |offset| self.open_events().chain(&finished).find(|event| event.offset == Some(offset)).cloned();
        (0..self.source.len() as i64).map(begun_at).collect()
    }

    fn open_events(&self) -> impl Iterator<Item = &EventState> {
        let state = self.worker.engine().state();
        state.open_numbers().into_iter().filter_map(|number| state.event(number))
    }
}
