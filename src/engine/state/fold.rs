//! A shard's state: the fold of its journal. The owner and every replay run this same code.

use std::{borrow::Cow, collections::BTreeSet};

use super::{
    events::{Events, Indexed},
    offsets::Pins,
    operation,
};
use crate::{
    engine::{
        rivals::board::Place,
        store::{Checkpoint, Receipt, Shelf},
    },
    model::{
        Action, BodyRef, Classification, Definitions, Entry, EventState, Fault, Item, Operation,
        OperationKey, OperationState, RecordLocation, ShardMeta, Slot, Tally, Totals, Version, count_by_name,
        to_cbor,
    },
};

/// What a parked event costs besides its bodies, so that the cap bounds memory too.
const PARKED_OVERHEAD_BYTES: u64 = 1024;
/// The same for one that only waits, and so is packed.
const WAITING_OVERHEAD_BYTES: u64 = 256;
const COPIES_PER_RECEIPT: usize = 16;
const ADMIN_ACTIONS_KEPT: usize = 50;

#[derive(Default)]
pub struct State {
    pub meta: ShardMeta,
    pub definitions: Definitions,
    events: Events,
    pins: Pins,
    parked_bytes: u64,
    unsaved: Unsaved,
    /// Where the instance's other shards see which events it has in memory.
    place: Option<Place>,
}

/// What has changed since the last checkpoint.
#[derive(Default)]
struct Unsaved {
    receipts: Vec<Receipt>,
    unpinned: BTreeSet<u64>,
    definitions: bool,
    copies: Vec<(u32, u64)>,
}

/// What an event adds to the shard's indexes.
#[derive(Clone, Copy, Default)]
struct Footprint {
    pin: Option<i64>,
    /// It is open, and the ledger keeps it by itself.
    is_unpinned: bool,
    parked_bytes: u64,
    only_waits: bool,
}

impl Footprint {
    fn of(event: &EventState) -> Self {
        let pin = event.pin();
        if pin.is_some() || event.is_finished() {
            return Self { pin, ..Self::default() };
        }
        let only_waits = event.only_waits();
        let overhead = if only_waits { WAITING_OVERHEAD_BYTES } else { PARKED_OVERHEAD_BYTES };
        // A run at a `wait` is healthy work. If it filled the cap, reading would stop for as long as it waits.
        let is_asleep = only_waits && event.operations.iter().any(|it| it.state == OperationState::Waiting);
        let parked_bytes =
            if is_asleep { 0 } else { event.bodies().fold(overhead, |sum, body| sum + body.size) };
        Self { pin, is_unpinned: true, parked_bytes, only_waits }
    }
}

impl State {
    /// The state that a ledger saved, once it has been given each open event.
    pub fn restore(meta: ShardMeta, definitions: Definitions) -> Self {
        Self { meta, definitions, ..Self::default() }
    }

    /// An empty state, which will keep its waiting events there rather than in memory.
    pub fn with_shelf(shelf: impl Shelf + 'static) -> Self {
        Self { events: Events::with_shelf(Box::new(shelf)), ..Self::default() }
    }

    /// From now on, other shards see its events. Call it before the state has any.
    pub fn show_at(&mut self, place: Option<Place>) {
        self.place = place;
    }

    pub fn place(&self) -> Option<&Place> {
        self.place.as_ref()
    }

    /// Lets other shards see how far back this one has forgotten.
    pub fn show_horizons(&self) {
        self.place.iter().for_each(|place| place.show_horizons(&self.meta));
    }

    pub fn fingerprint_of(&self, number: u64) -> Option<u64> {
        self.events.fingerprint_of(number)
    }

    pub fn restore_event(&mut self, event: EventState) {
        self.insert(Box::new(event), None);
        self.unsaved = Unsaved::default();
        self.tidy();
    }

    pub fn event(&self, number: u64) -> Option<&EventState> {
        self.events.get(number)
    }

    /// Reading a packed event takes memory, which this frees. Call it in any loop over many events.
    pub fn tidy(&mut self) {
        self.events.tidy();
    }

    /// For a number that comes from this state, and whose event cannot have left memory since.
    pub(in crate::engine) fn known_event(&self, number: u64) -> &EventState {
        self.event(number).expect("the engine names only events that changed has")
    }

    /// The slots of the operations that the event has now.
    pub(in crate::engine) fn slots(&self, number: u64) -> impl Iterator<Item = Slot> + use<> {
        let count = self.event(number).map_or(0, |event| event.operations.len());
        (0..count as u16).map(move |operation| Slot { event: number, operation })
    }

    /// True of Kafka, and false of a file of records.
    pub fn can_read_source_again(&self) -> bool {
        self.meta.binding.cluster.is_some()
    }

    pub fn operation(&self, slot: Slot) -> Option<&Operation> {
        self.event(slot.event)?.operations.get(usize::from(slot.operation))
    }

    /// In source order. It decodes every packed event, so prefer [`Self::active_events`].
    pub fn open_events(&self) -> impl Iterator<Item = Cow<'_, EventState>> {
        self.events.open()
    }

    /// The open events in source order, where any that [only waits](EventState::only_waits) may be left out.
    pub fn active_events(&self) -> impl Iterator<Item = &EventState> {
        self.events.active()
    }

    /// Ascending.
    pub fn open_numbers(&self) -> Vec<u64> {
        self.events.open_numbers()
    }

    /// Every body that an open event names.
    pub fn open_bodies(&self) -> impl Iterator<Item = BodyRef> {
        self.open_events().flat_map(|event| event.bodies().collect::<Vec<_>>())
    }

    /// The number of the open event that has this operation.
    pub fn number_with(&self, key: OperationKey) -> Option<u64> {
        self.events.number_with(key)
    }

    /// In source order.
    pub fn held(&self) -> impl Iterator<Item = Slot> {
        self.active_events().flat_map(|event| {
            let held =
                (0..).zip(&event.operations).filter(|(_, operation)| operation.state == OperationState::Held);
            held.map(|(operation, _)| Slot { event: event.number, operation })
        })
    }

    pub fn events_in_memory(&self) -> usize {
        self.events.count()
    }

    pub fn packed_events(&self) -> usize {
        self.events.packed_count()
    }

    pub fn with_fingerprint(&self, fingerprint: u64) -> impl Iterator<Item = &EventState> {
        self.events.with_fingerprint(fingerprint)
    }

    /// It unpacks no event.
    pub fn has_fingerprint(&self, fingerprint: u64) -> bool {
        self.events.has_fingerprint(fingerprint)
    }

    pub fn pins(&self) -> &Pins {
        &self.pins
    }

    /// Where a new owner starts reading, and what may be committed once this state is durable.
    pub fn position(&self) -> i64 {
        self.pins.position(self.meta.read)
    }

    pub fn parked_bytes(&self) -> u64 {
        self.parked_bytes
    }

    pub fn unsaved_receipts(&self) -> usize {
        // Duplicates count too, so that a long run of them leads to a checkpoint.
        self.unsaved.receipts.len() + self.unsaved.copies.len() / COPIES_PER_RECEIPT
    }

    /// What the next checkpoint would store, counted in events.
    pub fn unsaved_events(&self) -> usize {
        self.unsaved_receipts() + self.unsaved.unpinned.len()
    }

    pub fn apply(&mut self, entry: Entry) -> Result<(), Fault> {
        self.apply_with_fingerprint(entry, None)
    }

    /// A caller that knows the fingerprint of a `Begin`'s event passes it, and spares a hash.
    pub(in crate::engine) fn apply_with_fingerprint(
        &mut self,
        entry: Entry,
        fingerprint: Option<u64>,
    ) -> Result<(), Fault> {
        check_numbers(&entry)?;
        self.tidy();
        let now_ms = self.meta.clock_ms;
        match entry {
            Entry::Clock(at_ms) => self.meta.clock_ms = at_ms,
            Entry::Workflow(text) => {
                self.definitions.workflows.insert(Version::of(&text), text);
                self.unsaved.definitions = true;
            }
            Entry::Target(terms) => {
                self.definitions.targets.insert(terms.version(), terms);
                self.unsaved.definitions = true;
            }
            Entry::Begin(event) => {
                self.meta.read = event.offset.map_or(self.meta.read, |at| self.meta.read.max(at + 1));
                self.begin(event, fingerprint);
            }
            Entry::Replace { old, event } => {
                let replaced = self.remove(old).ok_or_else(|| unknown_event(old))?;
                for operation in &replaced.operations {
                    let count = self.meta.totals.operations.entry(operation.state).or_default();
                    *count = count.saturating_sub(1);
                }
                // An accepted identity conflict was counted when it was read.
                let events = &mut self.meta.totals.events;
                *events =
                    events.saturating_sub(u64::from(replaced.classification == Classification::Matched));
                self.begin(event, None);
            }
            // A base repeats every open event, and the ledger need not store those again.
            Entry::Carry(event) if event.only_waits() && self.event(event.number) == Some(&event) => {}
            Entry::Carry(event) => {
                if event.classification == Classification::Imported {
                    self.meta.binding.needs_import = None;
                }
                self.remove(event.number);
                self.insert(event, None);
            }
            Entry::Claim { slot, terms, request, claim } => {
                self.meta.totals.attempts += 1;
                self.change_operation(slot, |changed, _| {
                    operation::claim(changed, terms, request, claim, now_ms)
                })?;
            }
            Entry::Unclaim(slot) => {
                self.meta.totals.attempts = self.meta.totals.attempts.saturating_sub(1);
                self.change_operation(slot, |changed, _| operation::unclaim(changed))?;
            }
            Entry::Outcome { slot, outcome, next } => {
                self.change_operation(slot, |changed, definitions| {
                    operation::conclude(changed, outcome, definitions);
                    operation::go(changed, next);
                })?
            }
            Entry::Look { slot, look, details, next } => {
                self.change_operation(slot, |changed, definitions| {
                    operation::look(changed, look, details, definitions);
                    operation::go(changed, next);
                })?
            }
            Entry::Confirm { slot, confirmation, details, next } => {
                self.change_operation(slot, |changed, definitions| {
                    operation::confirm(changed, confirmation, details, definitions);
                    if let Some(next) = next {
                        operation::go(changed, next);
                    }
                })?
            }
            Entry::Move { slot, next, note } => self.change_operation(slot, |changed, _| {
                operation::go(changed, next);
                if let Some(note) = note {
                    changed.case_mut().add(*note);
                }
            })?,
            Entry::Decide { slot, decision, .. } if decision.action == Action::Correct => {
                self.change_run(slot, |event, place, _| {
                    operation::record_decision(&mut event.operations[place], decision);
                    event.reset_steps_after(place);
                })?;
            }
            Entry::Propose { slot, request, next } => self.change_operation(slot, |changed, _| {
                changed.request = Some(request);
                operation::go(changed, next);
            })?,
            Entry::Adopt { slot, workflow } => {
                self.change_operation(slot, |changed, _| changed.workflow = Some(workflow))?
            }
            Entry::GiveWay { slot, to } => {
                self.change_operation(slot, |changed, _| changed.gives_way_to = to)?
            }
            Entry::Items { slot, count } => self.change_operation(slot, |changed, _| {
                changed.item = Some(Box::new(Item { index: 0, count, list: changed.key }));
            })?,
            Entry::Batch { slot, batch, is_answered } => {
                self.change_operation(slot, |changed, definitions| {
                    changed.batch = batch;
                    if is_answered {
                        operation::settle(changed, definitions);
                    }
                })?
            }
            Entry::Suspect { slot, doubt } => self.change_operation(slot, |changed, _| {
                (changed.doubt, changed.state) = (Some(doubt), OperationState::Uncertain);
            })?,
            Entry::Decide { slot, decision, state, provider_id } => {
                self.change_operation(slot, |changed, _| {
                    operation::decide(changed, decision, state, provider_id)
                })?;
            }
            Entry::LateArrivalWaitOver(slot) => {
                self.change_operation(slot, |changed, _| changed.late_arrival_wait_ms = None)?
            }
            Entry::ParkRequest { slot, body } => {
                self.change_operation(slot, |changed, _| changed.parked_request = Some(body))?;
            }
            Entry::Park { event, record } => self.change(event, |event, _| {
                event.record = record;
                if record == RecordLocation::Erased {
                    for erased in &mut event.operations {
                        operation::erase(erased);
                    }
                }
            })?,
            Entry::Rebind { from, to } => self.rebind(from, to)?,
            Entry::Read { next_offset, tally, last_record, copies } => {
                let segment = self.meta.segment;
                self.unsaved.copies.extend(copies.into_iter().flatten().map(|number| (segment, number)));
                self.meta.read = next_offset;
                self.meta.last_record = last_record;
                self.meta.totals.tally.add(&tally);
            }
            Entry::SourceBinding(binding) => self.meta.binding = *binding,
            Entry::AdminAction(act) => {
                self.meta.acts.push(act);
                self.meta.acts.drain(..self.meta.acts.len().saturating_sub(ADMIN_ACTIONS_KEPT));
            }
            Entry::Rewritten(successor) => return Err(Fault::Rewritten(successor)),
            Entry::Copied { .. } => {}
            Entry::Base(meta) => self.meta = *meta,
            Entry::BaseEnd => self.meta.bases.push((self.meta.segment, now_ms)),
            Entry::Forget { first_segment, horizon_ms } => {
                self.meta.first_segment = first_segment;
                self.meta.horizon_ms = self.meta.horizon_ms.max(horizon_ms);
                self.meta.bases.retain(|(segment, _)| *segment >= first_segment);
            }
        }
        Ok(())
    }

    /// What the ledger needs in order to hold this state. Once it has it, call [`Self::saved`].
    pub fn checkpoint(&mut self) -> Checkpoint {
        self.show_horizons();
        let Unsaved { receipts, unpinned, definitions, copies } = std::mem::take(&mut self.unsaved);
        let stored = |number: u64| {
            self.tidy();
            let event = self.event(number).filter(|event| event.pin().is_none() && !event.is_finished());
            (number, event.map(to_cbor))
        };
        let unpinned = unpinned.into_iter().map(stored).collect();
        Checkpoint {
            meta: self.meta.clone(),
            definitions: definitions.then(|| self.definitions.clone()),
            pinned: self.pins.within(..).filter_map(|(_, number)| self.event(number)).map(to_cbor).collect(),
            unpinned,
            receipts,
            copies,
            position: self.position(),
        }
    }

    /// Drops the finished events that the ledger now answers for.
    pub fn saved(&mut self, checkpoint: &Checkpoint) {
        for receipt in &checkpoint.receipts {
            self.events.remove(receipt.number);
            if let Some(place) =
                self.place.as_ref().filter(|_| !self.events.has_fingerprint(receipt.fingerprint))
            {
                place.remove(receipt.fingerprint);
            }
        }
    }

    fn count(&mut self, event: &EventState) {
        let ShardMeta { totals, before_start_ms, .. } = &mut self.meta;
        for operation in &event.operations {
            *totals.operations.entry(operation.state).or_default() += 1;
        }
        match event.classification {
            Classification::Matched => totals.events += 1,
            Classification::Unmatched => {
                totals.events += 1;
                count_by_name(&mut totals.unmatched, event.kind.as_deref().unwrap_or("none"), 1);
            }
            Classification::BeforeStart => {
                count_by_name(&mut totals.tally.skipped, event.classification.name(), 1);
                if let Some(created) = event.created_ms {
                    let (oldest, newest) = before_start_ms.unwrap_or((created, created));
                    *before_start_ms = Some((oldest.min(created), newest.max(created)));
                }
            }
            Classification::Conflict => totals.conflicts += 1,
            Classification::Invalid => totals.invalid += 1,
            Classification::Imported
            | Classification::Moved
            | Classification::Expired
            | Classification::Backfilled
            | Classification::Identity
            | Classification::LastVersion => {}
        }
    }

    fn rebind(&mut self, from: Version, to: Version) -> Result<(), Fault> {
        let follows = |event: &EventState, place: usize| {
            event.operations[place].workflow == Some(from)
                && event.run_of(place).all(|(_, step)| step.is_untouched() && step.item.is_none())
        };
        for number in self.open_numbers() {
            self.tidy();
            let event = self.known_event(number);
            let places: Vec<usize> =
                (0..event.operations.len()).filter(|place| follows(event, *place)).collect();
            if !places.is_empty() {
                self.change(number, |event, _| {
                    for place in places {
                        event.operations[place].workflow = Some(to);
                    }
                })?;
            }
        }
        Ok(())
    }

    fn begin(&mut self, event: Box<EventState>, fingerprint: Option<u64>) {
        self.count(&event);
        self.insert(event, fingerprint);
    }

    fn insert(&mut self, mut event: Box<EventState>, fingerprint: Option<u64>) {
        // A hold that has no time of its own began when the event last changed.
        for operation in &mut event.operations {
            operation.keep_case(operation.state, event.at_ms);
        }
        let (number, fingerprint) = (event.number, fingerprint.unwrap_or_else(|| event.fingerprint()));
        debug_assert_eq!(fingerprint, event.fingerprint());
        self.meta.next_number = self.meta.next_number.max(number + 1);
        if event.is_finished() {
            self.unsaved.receipts.push(Receipt::of(&event, fingerprint, self.meta.segment));
        }
        self.account(number, Footprint::default(), Footprint::of(&event));
        self.place.iter().for_each(|place| place.add(fingerprint));
        self.events.insert(event, fingerprint);
    }

    fn remove(&mut self, number: u64) -> Option<Box<EventState>> {
        let event = self.events.remove(number)?;
        self.account(number, Footprint::of(&event), Footprint::default());
        Some(event)
    }

    fn account(&mut self, number: u64, before: Footprint, after: Footprint) {
        self.pins.change(number, before.pin, after.pin);
        if before.is_unpinned || after.is_unpinned {
            self.parked_bytes = self.parked_bytes + after.parked_bytes - before.parked_bytes;
            self.unsaved.unpinned.insert(number);
        }
        if after.only_waits {
            self.events.note_waiting(number);
        }
    }

    fn change(&mut self, number: u64, edit: impl FnOnce(&mut EventState, &Definitions)) -> Result<(), Fault> {
        let open = self.events.get_mut(number).filter(|indexed| !indexed.event.is_finished());
        let Indexed { event, fingerprint } = open.ok_or_else(|| unknown_event(number))?;
        let before = Footprint::of(event);
        edit(event, &self.definitions);
        event.at_ms = self.meta.clock_ms;
        if event.is_finished() {
            self.unsaved.receipts.push(Receipt::of(event, *fingerprint, self.meta.segment));
        }
        let after = Footprint::of(event);
        self.account(number, before, after);
        Ok(())
    }

    fn change_operation(
        &mut self,
        slot: Slot,
        edit: impl FnOnce(&mut Operation, &Definitions),
    ) -> Result<(), Fault> {
        self.change_run(slot, |event, place, definitions| edit(&mut event.operations[place], definitions))
    }

    /// One operation's end can end, or call for, others of its run.
    fn change_run(
        &mut self,
        slot: Slot,
        edit: impl FnOnce(&mut EventState, usize, &Definitions),
    ) -> Result<(), Fault> {
        let (place, mut counts) =
            (usize::from(slot.operation), std::mem::take(&mut self.meta.totals.operations));
        let (mut exists, now_ms) = (false, self.meta.clock_ms);
        let result = self.change(slot.event, |event, definitions| {
            exists = place < event.operations.len();
            if !exists {
                return;
            }
            for operation in &event.operations {
                counts.entry(operation.state).and_modify(|count| *count = count.saturating_sub(1));
            }
            let was = event.operations[place].state;
            edit(event, place, definitions);
            if event.operations.len() > 1 || event.operations[place].item.is_some() {
                event.advance_run(place);
            }
            for (other, operation) in event.operations.iter_mut().enumerate() {
                // The earlier state of the others is not kept. Only one that is held now cannot have changed.
                operation.keep_case(if other == place { was } else { OperationState::Held }, now_ms);
                *counts.entry(operation.state).or_default() += 1;
            }
        });
        self.meta.totals.operations = counts;
        result?;
        if exists { Ok(()) } else { Err(unknown_event(slot.event)) }
    }
}

/// Refuses counts and sizes that no writer can reach, so that no sum over them overflows.
fn check_numbers(entry: &Entry) -> Result<(), Fault> {
    const LARGEST: u64 = 1 << 48;
    let of_tally = |tally: &Tally| {
        tally.skipped.values().fold(tally.records | tally.duplicates, |all, count| all | count)
    };
    let bits = match entry {
        Entry::Begin(event) | Entry::Carry(event) | Entry::Replace { event, .. } => {
            let offset = event.offset.map_or(0, |offset| u64::from(offset == i64::MAX) * LARGEST);
            let mut places = event.operations.iter().flat_map(|step| step.run.into_iter().chain(step.undoes));
            let place = u64::from(places.any(|place| usize::from(place) >= event.operations.len())) * LARGEST;
            event.bodies().fold(event.number | offset | place, |all, body| all | body.size)
        }
        Entry::Park { record: RecordLocation::Parked(body), .. } | Entry::ParkRequest { body, .. } => {
            body.size
        }
        Entry::Outcome { outcome, .. } => outcome.excerpt.map_or(0, |body| body.size),
        Entry::Move { note: Some(note), .. } => note.body.map_or(0, |body| body.size),
        Entry::Read { tally, copies, .. } => {
            copies.iter().flatten().fold(of_tally(tally), |all, number| all | number)
        }
        Entry::Base(meta) => {
            let Totals { tally, events, conflicts, invalid, attempts, unmatched, operations } = &meta.totals;
            let counts =
                unmatched.values().chain(operations.values()).chain([events, conflicts, invalid, attempts]);
            counts.fold(of_tally(tally) | meta.next_number, |all, count| all | count)
        }
        _ => 0,
    };
    if bits < LARGEST { Ok(()) } else { Err(Fault::journal_damaged("an entry holds an impossible number")) }
}

fn unknown_event(number: u64) -> Fault {
    Fault::journal_damaged(format_args!("an entry names event {number}, which is not open"))
}
