//! `migrate --topic`: after more partitions, another route or another key encoding, each event must be known on
//! the shard where its Kafka key now arrives.
//!
//! Every step only adds what is missing, and starts once the step before is durable on every shard. So the command
//! can be killed anywhere and run again.

use std::collections::BTreeMap;

use super::{
    host::Host,
    image::unfinished,
    salvage::known_as,
    survey::{OldShard, Survey},
};
use crate::{
    engine::{coordinator::Engine, intake::classify::receipt_key, store::Store},
    model::{
        AdminAction, Body, Classification, Code, Decoded, Entry, EventId, EventState, Fault, LostStretch,
        Operation, OperationState, Problem, Record, RecordLocation, ShardId, ShardMeta, SourceBinding, Tally,
    },
};

/// Carries out the move that `survey` describes.
pub fn reshard<H: Host>(host: &H, survey: &Survey, act: &AdminAction) -> Result<(), Fault> {
    let mut work = Reshard { host, survey, engines: BTreeMap::new() };
    work.close_shards(act)?;
    work.copy_receipts()?;
    work.for_each_old_shard(Reshard::hand_over_open_events)?;
    // A Kafka key's records from before the change go first, on whichever partition they lie.
    work.for_each_old_shard(|work, old| work.adopt_backlog(old, true))?;
    work.for_each_old_shard(|work, old| work.adopt_backlog(old, false))?;
    work.announce_open_events()?;
    work.for_each_old_shard(Reshard::note_adopted_records)?;
    work.for_each_old_shard(Reshard::let_go)?;
    work.reopen_shards()
}

struct Reshard<'a, H: Host> {
    host: &'a H,
    survey: &'a Survey<'a>,
    /// Those of the old shards and the destinations.
    engines: BTreeMap<ShardId, Engine<H::Store>>,
}

impl<H: Host> Reshard<'_, H> {
    /// Takes over every shard concerned, and keeps instances from running them until the end.
    fn close_shards(&mut self, act: &AdminAction) -> Result<(), Fault> {
        let (host, Survey { to, old_shards, .. }) = (self.host, self.survey);
        let closed = Some(unfinished(&format!("migrate --topic {}", to.name)));
        let old_meta = || old_shards.iter().map(|old| &old.state.meta);
        let horizon_ms = old_meta().filter_map(|meta| meta.horizon_ms).max();
        let lost = old_meta().filter_map(|meta| meta.binding.lost).reduce(widest);
        for shard in old_shards.iter().map(|old| old.shard.clone()).chain(to.shards()) {
            if self.engines.contains_key(&shard) {
                continue;
            }
            let mut engine = if is_old(self.survey, &shard) {
                host.open(&shard, None)?
            } else {
                let binding = SourceBinding {
                    partitions: to.partitions,
                    closed: closed.clone(),
                    cutover: None,
                    paused: None,
                    key_encoding: None,
                    ..old_shards[0].state.meta.binding.clone()
                };
                let read = host.offsets(&shard)?.start;
                host.open(
                    &shard,
                    Some(&ShardMeta { binding, read, clock_ms: act.at_ms, ..ShardMeta::default() }),
                )?
            };
            engine.drain();
            engine.overwrite(Entry::AdminAction(act.clone()));
            let ShardMeta { mut binding, first_segment, .. } = engine.state().meta.clone();
            binding.lost = binding.lost.into_iter().chain(lost).reduce(widest);
            binding.closed = closed.clone();
            engine.overwrite(Entry::SourceBinding(Box::new(binding)));
            engine.overwrite(Entry::Forget { first_segment, horizon_ms });
            for old in old_shards {
                copy_definitions(old, &mut engine);
            }
            host.flush(&mut engine)?;
            self.engines.insert(shard, engine);
            host.crash_point("resharding");
        }
        Ok(())
    }

    fn for_each_old_shard(
        &mut self,
        step: impl Fn(&mut Self, &OldShard) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        for old in &self.survey.old_shards {
            step(self, old)?;
        }
        self.flush_all()
    }

    /// A shard keeps the first receipt that it is given for an event, so those with details go before the notes
    /// that earlier migrations have left.
    fn copy_receipts(&mut self) -> Result<(), Fault> {
        let (host, Survey { to, old_shards, .. }) = (self.host, self.survey);
        // A shard that goes on running keeps the details. The copies on other shards only stop repeats.
        let moves_details = |old: &OldShard| *old.shard.topic != *to.name;
        for old in old_shards.iter().filter(|old| moves_details(old)) {
            host.each_receipt(&old.shard, &mut |receipt| match is_note(&receipt) {
                true => Ok(()),
                false => self.spread(&old.shard, receipt, true),
            })?;
        }
        for old in old_shards {
            host.each_receipt(&old.shard, &mut |receipt| match moves_details(old) && !is_note(&receipt) {
                true => Ok(()),
                false => self.spread(&old.shard, receipt, false),
            })?;
        }
        self.flush_all()
    }

    /// Gives a receipt to each shard where a copy of its event could arrive. At most the first gets the details.
    fn spread(
        &mut self,
        from: &ShardId,
        mut receipt: EventState,
        mut with_details: bool,
    ) -> Result<(), Fault> {
        let (topic, sure) = (self.survey.to, self.survey.router.sure_of(receipt.placement));
        receipt.placement = receipt.placement.filter(|_| sure.is_some());
        for partition in sure.map_or(0..topic.partitions as i32, |only| only..only + 1) {
            let to = ShardId::new(topic.name, partition);
            if to != *from {
                self.give_receipt(&to, &receipt, with_details)?;
            }
            with_details = false;
        }
        Ok(())
    }

    /// Does nothing if the shard knows the event already.
    fn give_receipt(&mut self, to: &ShardId, receipt: &EventState, with_details: bool) -> Result<(), Fault> {
        let (host, engine, key) = (self.host, self.engine(to), receipt_key(receipt));
        if known_as(engine, receipt.fingerprint())?.iter().any(|known| receipt_key(known) == key) {
            return Ok(());
        }
        let copy = renumbered(receipt.clone(), engine);
        let copy = match copy.classification {
            Classification::Backfilled if !copy.is_finished() => backfilled_elsewhere(copy),
            Classification::Backfilled => copy,
            _ if with_details || copy.memo.is_some() => copy,
            _ => moved(copy),
        };
        engine.overwrite(Entry::Carry(Box::new(copy)));
        host.flush_if_full(engine)
    }

    /// Begins each open event on its new shard, with its record and its bodies.
    fn hand_over_open_events(&mut self, old: &OldShard) -> Result<(), Fault> {
        let (host, pinned) = (self.host, self.pinned_records(old)?);
        for number in self.open_numbers(&old.shard) {
            let from = &self.engines[&old.shard];
            let mut event = from.state().event(number).expect("it is open").clone();
            let record = record_of(&from.store, &event, &pinned)?;
            let to = self.home_of_event(&old.shard, &event, record.as_ref());
            if to == old.shard || self.has_event(&to, &event)? {
                continue;
            }
            let mut bodies = Vec::new();
            for body in event.bodies() {
                bodies.extend(from.store.body(body)?.map(|bytes| Body::new(&event, bytes)));
            }
            let engine = self.engine(&to);
            if event.record == RecordLocation::Source {
                let body = record.map(|record| engine.keep(Body::new(&event, record.to_body())));
                event.record = body.map_or(RecordLocation::Gone, RecordLocation::Parked);
            }
            for body in bodies {
                engine.keep(body);
            }
            // Its new owner judges it afresh.
            event.operations.iter_mut().for_each(|operation| operation.gives_way_to = None);
            engine.overwrite(Entry::Begin(Box::new(renumbered(event, engine))));
            host.flush_if_full(engine)?;
        }
        Ok(())
    }

    /// Begins the old shard's unread records on their new shards: either those from before the change, or the rest.
    fn adopt_backlog(&mut self, old: &OldShard, from_before: bool) -> Result<(), Fault> {
        let (host, cutover) = (self.host, old.state.meta.binding.cutover);
        host.read_records(&old.shard, old.backlog(), |record| {
            if self.survey.is_from_before(&old.shard, &record) != from_before {
                return Ok(());
            }
            let id = match host.decode(&record)? {
                Decoded::Event(event) => Some(event.id),
                Decoded::Invalid(invalid) => invalid.id,
                Decoded::Skip(_) => return Ok(()),
            };
            // Where Kafka keys cannot be placed, two copies of one event may lie on two partitions.
            let holder =
                id.filter(|_| !self.survey.keeps_order()).and_then(|id| self.destination_running(&id));
            let to = holder.unwrap_or_else(|| self.destination(&old.shard, self.survey.home_of(&record)));
            let before_start = cutover.is_some_and(|cutover| record.offset < cutover.first_offset);
            let engine = self.engine(&to);
            let finished = engine.adopt(record, before_start)?;
            host.flush_if_full(engine)?;
            finished.map_or(Ok(()), |receipt| self.spread(&to, receipt, false))
        })
    }

    /// Other shards may take an open event as handled only now that it is durable on its own shard.
    fn announce_open_events(&mut self) -> Result<(), Fault> {
        for shard in self.survey.to.shards() {
            for number in self.open_numbers(&shard) {
                let event = self.engines[&shard].state().event(number).expect("it is open").clone();
                if self.has_event(&shard, &event)? {
                    self.spread(&shard, event, false)?;
                }
            }
        }
        self.flush_all()
    }

    /// The adopted records still lie in the old shard's partition. Without receipts for them, that shard would run
    /// them a second time after a `repair move` or a `recover` had set it back.
    fn note_adopted_records(&mut self, old: &OldShard) -> Result<(), Fault> {
        if *old.shard.topic != *self.survey.to.name || self.survey.copies_receipts_everywhere() {
            return Ok(());
        }
        self.host.read_records(&old.shard, old.backlog(), |record| {
            let Decoded::Event(event) = self.host.decode(&record)? else { return Ok(()) };
            let home = self.destination(&old.shard, self.survey.home_of(&record));
            for known in known_as(&self.engines[&home], event.id.fingerprint())? {
                if known.has_id(&event.id) && known.classification != Classification::Backfilled {
                    self.give_receipt(&old.shard, &known, false)?;
                }
            }
            Ok(())
        })
    }

    /// Ends the events that another shard has taken over, and moves the position past the adopted records.
    fn let_go(&mut self, old: &OldShard) -> Result<(), Fault> {
        let pinned = self.pinned_records(old)?;
        for number in self.open_numbers(&old.shard) {
            let from = &self.engines[&old.shard];
            let event = from.state().event(number).expect("it is open").clone();
            let to =
                self.home_of_event(&old.shard, &event, record_of(&from.store, &event, &pinned)?.as_ref());
            if to != old.shard && self.has_event(&to, &event)? {
                self.engine(&old.shard)
                    .overwrite(Entry::Replace { old: number, event: Box::new(moved(event)) });
            }
        }
        let engine = self.engine(&old.shard);
        let ShardMeta { read, last_record, .. } = engine.state().meta;
        let tally = Tally { records: (old.boundary - read) as u64, ..Tally::default() };
        engine.overwrite(Entry::Read { next_offset: old.boundary, tally, last_record, copies: None });
        Ok(())
    }

    /// The destinations go first: while any old shard is still closed, running the command again does everything.
    fn reopen_shards(&mut self) -> Result<(), Fault> {
        let Survey { to, router, .. } = self.survey;
        let horizon_ms =
            self.engines.values().filter_map(|engine| engine.state().meta.cutover_horizon_ms()).max();
        let mut engines: Vec<_> = self.engines.iter_mut().collect();
        engines.sort_by_key(|(shard, _)| is_old(self.survey, shard));
        for (shard, engine) in engines {
            let ShardMeta { mut binding, first_segment, .. } = engine.state().meta.clone();
            if *shard.topic == *to.name {
                // A shard with a cut-over of its own has its own horizon, which spares its backlog.
                let horizon_ms = horizon_ms.filter(|_| binding.cutover.is_none());
                engine.overwrite(Entry::Forget { first_segment, horizon_ms });
                (binding.partitions, binding.key_encoding, binding.closed) =
                    (to.partitions, router.encoding.clone(), None);
            } else {
                let why = format!(
                    "its events have moved to {}. Delete this topic, or take it out of `kafka.topics`.",
                    to.name
                );
                binding.closed = Some(Problem::new(Code::RouteMoved, why));
            }
            engine.overwrite(Entry::SourceBinding(Box::new(binding)));
            self.host.flush(engine)?;
            self.host.crash_point("resharding");
        }
        Ok(())
    }

    /// An event that has lost its record goes where the next copy of that record will arrive.
    fn home_of_event(&self, shard: &ShardId, event: &EventState, record: Option<&Record>) -> ShardId {
        let partition = match record {
            Some(record) => self.survey.home_of(record),
            None => event.placement.and_then(|placement| self.survey.router.home_of_placement(placement)),
        };
        self.destination(shard, partition)
    }

    /// An event whose Kafka key cannot be placed keeps its partition number, as far as the new topic allows.
    fn destination(&self, from: &ShardId, partition: Option<i32>) -> ShardId {
        let topic = self.survey.to;
        ShardId::new(topic.name, partition.unwrap_or(from.partition % topic.partitions as i32))
    }

    /// The destination that has an open event with this ID, if any.
    fn destination_running(&self, id: &EventId) -> Option<ShardId> {
        self.survey.to.shards().find(|shard| {
            let mut events = self.engines[shard].state().with_fingerprint(id.fingerprint());
            events.any(|event| event.has_id(id) && !event.is_finished())
        })
    }

    /// Whether the shard has the event itself, and not only a note that another shard has it.
    fn has_event(&self, shard: &ShardId, event: &EventState) -> Result<bool, Fault> {
        let known = known_as(&self.engines[shard], event.fingerprint())?;
        Ok(known.iter().any(|known| !is_note(known) && receipt_key(known) == receipt_key(event)))
    }

    /// The records of the open events that are not parked, by offset.
    fn pinned_records(&self, old: &OldShard) -> Result<BTreeMap<i64, Record>, Fault> {
        let (state, mut records) = (&old.state, BTreeMap::new());
        self.host.read_records(
            &old.shard,
            state.position().max(old.log.start)..state.meta.read,
            |record| {
                if state.pins().within(record.offset..=record.offset).next().is_some() {
                    records.insert(record.offset, record);
                }
                Ok(())
            },
        )?;
        Ok(records)
    }

    fn open_numbers(&self, shard: &ShardId) -> Vec<u64> {
        self.engines[shard].state().open_numbers()
    }

    fn engine(&mut self, shard: &ShardId) -> &mut Engine<H::Store> {
        self.engines.get_mut(shard).expect("every shard of the move is open")
    }

    fn flush_all(&mut self) -> Result<(), Fault> {
        for engine in self.engines.values_mut() {
            self.host.flush(engine)?;
            self.host.crash_point("resharding");
        }
        Ok(())
    }
}

fn is_old(survey: &Survey, shard: &ShardId) -> bool {
    survey.old_shards.iter().any(|old| old.shard == *shard)
}

fn copy_definitions<S: Store>(from: &OldShard, to: &mut Engine<S>) {
    for (version, text) in &from.state.definitions.workflows {
        if !to.state().definitions.workflows.contains_key(version) {
            to.overwrite(Entry::Workflow(text.clone()));
        }
    }
    for (version, terms) in &from.state.definitions.targets {
        if !to.state().definitions.targets.contains_key(version) {
            to.overwrite(Entry::Target(terms.clone()));
        }
    }
}

/// The event as the next one of another shard, where its offset means nothing.
fn renumbered<S: Store>(event: EventState, shard: &Engine<S>) -> EventState {
    EventState { number: shard.state().meta.next_number, offset: None, ..event }
}

/// A receipt that says only that another shard has the event.
fn moved(event: EventState) -> EventState {
    EventState {
        classification: Classification::Moved,
        record: RecordLocation::Gone,
        operations: Vec::new(),
        ..event
    }
}

/// A receipt that says that another shard runs this backfill. It keeps the workflow, so that the backfill is not
/// begun here again, and leaves nothing to send.
fn backfilled_elsewhere(event: EventState) -> EventState {
    let operations = event.operations.iter().map(|operation| Operation {
        step: operation.step,
        state: OperationState::Skipped,
        ..Operation::pending(operation.key, operation.workflow, operation.generation)
    });
    EventState { record: RecordLocation::Gone, operations: operations.collect(), ..event }
}

/// Whether the receipt may be one that [`moved`] or [`backfilled_elsewhere`] has made.
fn is_note(event: &EventState) -> bool {
    let sent_nothing = || event.operations.iter().all(|operation| operation.state == OperationState::Skipped);
    event.classification == Classification::Moved
        || event.classification == Classification::Backfilled && event.is_finished() && sent_nothing()
}

fn record_of(
    store: &impl Store,
    event: &EventState,
    pinned: &BTreeMap<i64, Record>,
) -> Result<Option<Record>, Fault> {
    Ok(match event.record {
        RecordLocation::Parked(body) => store.body(body)?.and_then(|bytes| Record::from_body(&bytes)),
        _ => event.pin().and_then(|offset| pinned.get(&offset).cloned()),
    })
}

fn widest(a: LostStretch, b: LostStretch) -> LostStretch {
    LostStretch {
        since_ms: a.since_ms.min(b.since_ms),
        until_ms: a.until_ms.max(b.until_ms),
        until_offset: a.until_offset.max(b.until_offset),
    }
}
