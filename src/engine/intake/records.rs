//! Records from the source, one by one and in order.

use std::sync::Arc;

use super::{
    classify::{Begun, Occasion, Reading, record_digest},
    key_encoding::{Ends, KnownKeys, compare_encoding, is_unfamiliar, weigh_keys},
    misspellings::is_misspelt,
    runs::render_ahead,
};
use crate::{
    engine::{
        buffer::Buffered,
        coordinator::{Engine, Parts},
        log::transitions::Cause,
        store::Store,
    },
    model::{
        Body, Classification, Code, Decoded, Entry, Event, EventId, EventState, Fault, OperationState,
        PauseScope, Record, RecordLocation,
    },
};

impl<S: Store> Engine<S> {
    /// The source offset to read next.
    pub fn next_offset(&self) -> i64 {
        self.source.next_offset()
    }

    /// Whether the record there is unread, or belongs to an open event that is not parked.
    pub fn needs_record_at(&self, offset: i64) -> bool {
        offset >= self.next_offset() || self.state.pins().within(offset..=offset).next().is_some()
    }

    pub fn wants_record(&self) -> bool {
        let binding = &self.state.meta.binding;
        let is_paused =
            binding.paused.is_some() || binding.pauses().iter().any(|pause| pause.scope == PauseScope::Shard);
        let has_room = !self.is_at_parking_cap() && self.buffer.has_room(self.window);
        // Events that are already begun must get their records back, whatever else is full or paused.
        !self.draining
            && !self.is_backed_up()
            && (!is_paused && has_room || self.source.owes_records(&self.state))
    }

    /// After a fault the position is still before the record, so the engine may drain and record.
    pub fn read(&mut self, record: Record) -> Result<(), Fault> {
        // A file's offsets mean nothing from one run to the next, so its records are counted instead.
        let offset = if self.state.can_read_source_again() { record.offset } else { self.next_offset() };
        if offset < self.next_offset() {
            return Ok(());
        }
        self.pass(offset);
        let record = Arc::new(record);
        if offset < self.state.meta.read {
            self.read_again(record)?;
            self.source.advance_to(offset + 1);
            return Ok(());
        }
        let decoded = self.catalog.decode(&record)?;
        let is_event = matches!(decoded, Decoded::Event(_));
        if let Decoded::Event(event) = &decoded {
            self.note_type(event.kind.as_deref())?;
        }
        let mut reading = self.classifier().classify(&record, decoded, Occasion::Delivered)?;
        if is_event {
            reading = self.classifier().check_cutover(reading)?;
            let encodings = compare_encoding(&mut self.writer(), &record);
            reading = self.classifier().check_key(&record, encodings, reading)?;
        }
        self.source.advance_past(offset, record.clone());
        self.batch.count_record();
        match reading {
            Reading::Skip(reason) => self.batch.count_skip(reason),
            Reading::Duplicate { of, is_awaited } => {
                self.batch.count_duplicate(of);
                if is_awaited {
                    self.restore_record(of, &record);
                }
            }
            Reading::New(mut begun) => {
                begun.event.offset = Some(offset);
                let number = self.begin(begun, record);
                if let Some(problem) = self.source.note_new_event(self.state.known_event(number)) {
                    self.writer().change_binding(|binding| binding.paused = Some(problem));
                }
            }
        }
        Ok(())
    }

    /// Begins a record that `migrate` has taken from another shard's backlog, and leaves the position
    /// alone. Returns its receipt if it has nothing to run.
    pub(in crate::engine) fn adopt(
        &mut self,
        record: Record,
        before_start: bool,
    ) -> Result<Option<EventState>, Fault> {
        let decoded = self.catalog.decode(&record)?;
        match self.classifier().classify(&record, decoded, Occasion::Adopted { before_start })? {
            Reading::New(mut begun) => {
                begun.event.offset = None;
                let number = self.begin(begun, record);
                return Ok(Some(self.event(number)).filter(|event| event.is_finished()).cloned());
            }
            Reading::Duplicate { of, is_awaited: true } => self.restore_record(of, &record),
            Reading::Duplicate { .. } | Reading::Skip(_) => {}
        }
        Ok(None)
    }

    /// The source has no record left before `offset`, only transaction markers or compacted holes.
    pub fn pass(&mut self, offset: i64) {
        let skipped = self.next_offset()..offset;
        if !skipped.is_empty() {
            for number in self.payloads().give_up_offsets(skipped) {
                self.review(number);
            }
            self.source.advance_to(offset);
        }
    }

    /// Whether an unread event has the shard's first key, or one in another encoding than the known one.
    /// Ask the topic about it before reading it, with [`Self::expect_keys`] and [`Self::weigh_keys`].
    pub fn has_unfamiliar_key(&self, record: &Record) -> bool {
        is_unfamiliar(&self.state, &self.catalog, record)
    }

    pub fn expect_keys(&mut self, known: KnownKeys) {
        self.writer().change_binding(|binding| {
            (binding.key_encoding, binding.lone_key) = (Some(known.encoding), known.lone_key)
        });
    }

    /// Fails if the topic's keys show that this record has come through another converter.
    pub fn weigh_keys(&mut self, record: &Record, topic: &[Ends]) -> Result<(), Fault> {
        weigh_keys(&mut self.writer(), record, topic)
    }

    /// The events, open or finished, under this ID and under its aliases.
    pub fn events_known_as(&self, id: &EventId, former: Option<&Event>) -> Result<Vec<EventState>, Fault> {
        self.classifier().events_known_as(id, former)
    }

    /// Journals a new event, and schedules its runs. Returns its number.
    pub(in crate::engine) fn begin(&mut self, begun: Begun, record: impl Into<Arc<Record>>) -> u64 {
        let record = record.into();
        let Begun { mut event, requests, replaces, memos, fingerprint } = begun;
        // This goes before the event's own entry too, since a record that has one is not judged again.
        self.cancel_waits(&event, &record, replaces.is_some());
        // The memos go first, or a write cut short could leave a run whose identity is still free.
        for memo in memos {
            self.writer().write_memo(Box::new(memo), event.number + 1);
        }
        let is_held = event.operations.iter().any(|operation| operation.state == OperationState::Held);
        // Only an event whose offset is its place in this shard's order can be read from the source again.
        let is_parked = (is_held || replaces.is_some() || event.offset.is_none()) && !event.is_finished();
        if is_parked {
            event.record = RecordLocation::Parked(self.batch.keep(Body::new(&event, record.to_body())));
        }
        let mut freed = Vec::new();
        if let Some(old) = replaces.map(|number| self.state.known_event(number)) {
            event.submitter = event.submitter.or(old.submitter);
            // Only an invalid record has kept its key waiting, and so has a place in the order to pass on.
            if old.classification == Classification::Invalid && old.key == event.key {
                event.number = old.number;
            }
            freed = self.scheduler.leave_lanes(&self.catalog, old);
        }
        let number = event.number;
        self.scheduler.join_lanes(&self.catalog, &event);
        match replaces {
            Some(old) => self.emit(Entry::Replace { old, event }),
            None => self.writer().emit_with_fingerprint(Entry::Begin(event), fingerprint),
        }
        if !is_parked {
            self.buffer.insert(number, Buffered { record, requests });
        }
        self.bid(number);
        let may_be_doubtful = self.state.meta.binding.lost.is_some();
        if may_be_doubtful || is_held {
            let Parts { view, scheduler, batch, .. } = self.parts();
            for open in view.state.slots(number).map(|slot| view.at(slot)) {
                if may_be_doubtful {
                    scheduler.expect_confirmation(&open, batch.cursor().epoch);
                }
                if open.operation.state == OperationState::Held {
                    batch.report(&open, Cause::Other);
                }
            }
        }
        for number in [number].into_iter().chain(freed) {
            self.review(number);
        }
        number
    }

    /// Another copy has arrived of an open event whose record was gone.
    pub(in crate::engine) fn restore_record(&mut self, number: u64, record: &Record) {
        self.payloads().restore_record(number, record);
        self.bid(number);
        self.review(number);
    }

    /// The first event of a named type proves that the name is no typo, so the near misses that were held are
    /// read again.
    pub(super) fn note_type(&mut self, kind: Option<&str>) -> Result<(), Fault> {
        let is_first = |kind: &&str| self.catalog.spelling.is_first_of_type(&self.state.meta.binding, kind);
        let Some(kind) = kind.filter(is_first) else { return Ok(()) };
        self.writer()
            .change_binding(|binding| binding.seen_types.get_or_insert_default().push(kind.to_owned()));
        let held = self.state.active_events().filter(|event| is_misspelt(event));
        for number in held.map(|event| event.number).collect::<Vec<_>>() {
            let Ok(record) = self.payloads().record_of(number)? else { continue };
            let Ok(decoded) = self.catalog.decode(&record) else { continue };
            let reading = self.classifier().classify(&record, decoded, Occasion::Retried(number))?;
            if let Reading::New(mut begun) = reading
                && !is_misspelt(&begun.event)
            {
                begun.event.offset = self.event(number).offset;
                self.begin(Begun { replaces: Some(number), ..begun }, record);
            }
        }
        Ok(())
    }

    /// Takes a record that the journal has seen. If its event is still open, that gets its bytes back and
    /// goes on.
    fn read_again(&mut self, record: Arc<Record>) -> Result<(), Fault> {
        let last = self.state.meta.last_record.filter(|(offset, _)| *offset == record.offset);
        if last.is_some_and(|(_, digest)| digest != record_digest(&record)) {
            return Err(Fault::stop(
                Code::SourceChanged,
                format!(
                    "offset {} holds another record than the one that was read there: the topic was recreated, or \
                     lost its tail. Receipts are kept. Preview `oncebox repair move --to earliest`.",
                    record.offset
                ),
            ));
        }
        let Some((_, number)) = self.state.pins().within(record.offset..=record.offset).next() else {
            return Ok(());
        };
        let begun = self.event(number);
        match self.catalog.decode_again(begun, &record)? {
            Ok(event) => {
                let render = |operation| render_ahead(&self.catalog, operation, &event)?.ok();
                let requests = begun.operations.iter().map(render).collect();
                self.buffer.insert(number, Buffered { record, requests });
            }
            // Its bytes are kept, since it may be only today's `decode` settings that misread them.
            Err(_) => {
                self.buffer.insert(number, Buffered { record, requests: Vec::new() });
                self.payloads().park(number);
            }
        }
        self.review(number);
        Ok(())
    }
}
