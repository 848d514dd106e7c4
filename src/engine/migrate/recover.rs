//! `recover` and `repair new-journal`: what a new journal says, given what is left of the old one. Whatever may
//! have been called in the stretch of time that the journal has lost becomes uncertain.

use std::sync::Arc;

use foldhash::HashSet;

use super::{
    host::{Host, Receipts},
    image::Image,
    salvage::Salvage,
};
use crate::{
    config::Workflow,
    engine::{
        commands::refusals::refuse,
        intake::classify::{EventTraits, is_before_horizon, receipt_key},
        log::startup::Source,
        route::Route,
        setup::Setup,
    },
    model::{
        Code, Decoded, Definitions, Digest, Doubt, Event, EventId, Fault, LostStretch, Operation,
        OperationState, RecordLocation, ShardId, ShardMeta, Terms,
    },
};

/// The stretch of time that the journal has lost, as a person states it.
#[derive(Clone, Copy)]
pub struct Doubted {
    /// By default, the last time that any witness has recorded.
    pub since_ms: Option<i64>,
    /// By default, now.
    pub until_ms: Option<i64>,
}

pub struct Recovery {
    pub lost: LostStretch,
    pub receipts: u64,
    /// Where the shard will read on.
    pub offset: i64,
    pub doubtful_operations: usize,
    /// Unknown records in the source whose events existed during the lost stretch.
    pub doubtful_records: u64,
    salvage: Salvage,
    meta: ShardMeta,
}

impl Recovery {
    pub fn new(
        host: &impl Host,
        setup: &Setup,
        source: &Source,
        salvage: Salvage,
        doubted: Doubted,
        now_ms: i64,
    ) -> Result<Self, Fault> {
        let mut meta = salvage.meta.clone().unwrap_or_else(|| blank_meta(source));
        let lost = lost_stretch(doubted, &meta, source, now_ms)?;
        meta.horizon_ms = meta.horizon_ms.max(meta.cutover_horizon_ms());
        let mut recovery = Self {
            lost,
            receipts: 0,
            offset: meta.read,
            doubtful_operations: 0,
            doubtful_records: 0,
            salvage,
            meta,
        };
        recovery.doubt_open_events(setup);
        recovery.find_offset(host, &setup.shard, source)?;
        let meta = &mut recovery.meta;
        (meta.read, meta.last_record) = (recovery.offset, None);
        let binding = &mut meta.binding;
        (binding.cluster, binding.cutover, binding.closed, binding.lost) =
            (source.cluster.clone(), None, None, Some(lost));
        Ok(recovery)
    }

    pub fn generation(&self) -> u32 {
        self.salvage.generation
    }

    pub fn image(&self) -> Image<'_> {
        let Salvage { definitions, open, .. } = &self.salvage;
        Image {
            meta: self.meta.clone(),
            definitions: definitions.clone(),
            open: open.clone(),
            receipts: &self.salvage,
        }
    }

    /// Even an operation that was held or queued may have been resolved and sent in the lost stretch.
    fn doubt_open_events(&mut self, setup: &Setup) {
        let Salvage { open, definitions, .. } = &mut self.salvage;
        let (counts, lost_since_ms) = (&mut self.meta.totals.operations, self.lost.since_ms);
        for event in open {
            // Its offset may now hold another record.
            if event.record == RecordLocation::Source {
                event.record = RecordLocation::Gone;
            }
            for operation in &mut event.operations {
                if operation.workflow.is_none() || operation.state.is_final() {
                    continue;
                }
                let workflow = workflow_of(setup, operation, definitions);
                let step =
                    workflow.as_ref().and_then(|workflow| Some((workflow, workflow.step_of(operation)?)));
                if operation.is_untouched() && step.is_some_and(|(_, step)| step.is_doubted_at_its_turn()) {
                    continue;
                }
                // It may have gone in any other batch since.
                if operation.batch.take().is_some() && operation.state == OperationState::Batched {
                    operation.state = OperationState::Pending;
                }
                self.doubtful_operations += 1;
                let route = step.and_then(|(workflow, step)| Route::new(workflow, step, &setup.config).ok());
                let today = route.map(|route| route.terms);
                let terms =
                    operation.attempts.last().map(|last| last.terms).or(today.as_ref().map(Terms::version));
                definitions.targets.extend(today.map(|terms| (terms.version(), terms)));
                let since_ms =
                    operation.attempts.first().map_or(lost_since_ms, |first| first.at_ms.min(lost_since_ms));
                let terms = terms.unwrap_or_default();
                operation.doubt.get_or_insert(Doubt { since_ms, terms, key_expires_ms: None, caution: None });
                if operation.state.is_sendable() {
                    counts.entry(operation.state).and_modify(|count| *count = count.saturating_sub(1));
                    operation.state = OperationState::Uncertain;
                    *counts.entry(operation.state).or_default() += 1;
                }
            }
        }
    }

    /// Offsets may have shifted, so the position is found by event ID: just after the last known event that comes
    /// before any record that is still needed.
    fn find_offset(&mut self, host: &impl Host, shard: &ShardId, source: &Source) -> Result<(), Fault> {
        let open = &self.salvage.open;
        let with_bytes = open.iter().filter(|event| event.record != RecordLocation::Gone);
        let mut known: HashSet<Digest> = with_bytes.map(receipt_key).collect();
        self.salvage.visit(&mut |receipt| {
            known.insert(receipt_key(&receipt));
            self.receipts += 1;
            Ok(())
        })?;
        if source.cluster.is_none() {
            return Ok(());
        }
        let begun: HashSet<Digest> = open.iter().map(receipt_key).collect();
        let is_imported = |id: &EventId| {
            known.contains(&EventTraits { id: Some(id), digest: None, created_ms: None, kind: None }.key())
        };
        let is_known = |event: &Event| {
            is_among(&known, event)
                || is_imported(&event.id)
                || event.id.plain_spelling().is_some_and(|id| is_imported(&id))
        };
        let mut has_met_needed_record = false;
        self.offset = source.first_offset;
        host.read_records(shard, source.first_offset..source.end_offset, |record| {
            let decoded = host.decode(&record)?;
            if decoded.readings().any(is_known) {
                if !has_met_needed_record {
                    self.offset = record.offset + 1;
                }
            } else if decoded.readings().any(|event| is_among(&begun, event)) {
                has_met_needed_record = true;
            } else if let Decoded::Event(Event { created_ms, .. }) = decoded
                && !is_before_horizon(created_ms, self.meta.horizon_ms)
            {
                has_met_needed_record = true;
                self.doubtful_records +=
                    u64::from(created_ms.is_none_or(|made_ms| made_ms <= self.lost.until_ms));
            }
            Ok(())
        })
    }
}

/// A receipt may be from before the connector sent types, so the event is also tried without its type.
fn is_among(keys: &HashSet<Digest>, event: &Event) -> bool {
    let traits = EventTraits::of_event(event);
    keys.contains(&traits.key()) || keys.contains(&EventTraits { kind: None, ..traits }.key())
}

/// It covers any earlier lost stretch too, because the events of that one may still be unread.
fn lost_stretch(
    doubted: Doubted,
    meta: &ShardMeta,
    source: &Source,
    now_ms: i64,
) -> Result<LostStretch, Fault> {
    let until_ms = doubted.until_ms.unwrap_or(now_ms);
    let since_ms = doubted.since_ms.unwrap_or(meta.clock_ms.min(until_ms));
    if since_ms > until_ms {
        return Err(Fault::Stop(refuse(Code::BadRequest, "the doubted stretch ends before it begins.")));
    }
    let earlier = meta.binding.lost.unwrap_or(LostStretch { since_ms, until_ms, until_offset: 0 });
    Ok(LostStretch {
        since_ms: since_ms.min(earlier.since_ms),
        until_ms: until_ms.max(earlier.until_ms),
        until_offset: source.end_offset,
    })
}

fn workflow_of(setup: &Setup, operation: &Operation, definitions: &Definitions) -> Option<Arc<Workflow>> {
    let text = definitions.workflows.get(&operation.workflow?)?;
    Workflow::from_definition(text, &setup.environment).ok().map(Arc::new)
}

fn blank_meta(source: &Source) -> ShardMeta {
    let mut meta = ShardMeta::default();
    meta.binding.partitions = source.partitions;
    meta
}
