//! An event's record and requests, wherever they are: in the buffer, or parked in the body store.
//!
//! To park an event is to move its bytes to the body store, so that its offset can be committed and its
//! memory freed. `schedule/parking.rs` chooses which events to park.
//!
//! A `Fault` here ends the epoch. A `Problem` concerns one event, and the caller holds that event.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;

use super::{
    buffer::{Buffer, Buffered, record_missing},
    log::writer::Writer,
    store::Store,
    view::{OperationView, View},
};
use crate::model::{
    Body, BodyRef, Code, Entry, Event, EventState, Fault, Fields, Next, OperationState, Problem, Record,
    RecordLocation, Request, Slot,
};

pub struct Payloads<'a, S> {
    writer: Writer<'a>,
    buffer: &'a mut Buffer,
    store: &'a S,
}

impl<'a, S: Store> Payloads<'a, S> {
    pub fn new(writer: Writer<'a>, buffer: &'a mut Buffer, store: &'a S) -> Self {
        Self { writer, buffer, store }
    }

    /// Does nothing unless the event's bytes are in the buffer.
    pub fn park(&mut self, number: u64) {
        let Some(Buffered { record, requests }) = self.buffer.remove(number) else { return };
        self.park_record(number, &record);
        for (slot, request) in self.writer.state().slots(number).zip(requests) {
            if let Some(request) = request {
                self.park_request(slot, &request);
            }
        }
    }

    /// Stores the bytes that were claimed, so that no upgrade can change what a retry sends.
    pub fn park_request(&mut self, slot: Slot, request: &Request) {
        let OperationView { event, operation, route, .. } = self.view().at(slot);
        let is_wanted = !operation.state.is_final() && operation.parked_request.is_none();
        // A value from the environment may be a secret. Such a request is rendered again instead.
        let is_storable = || {
            route.is_some_and(|route| !route.step.uses_environment())
                && event.record != RecordLocation::Erased
        };
        if is_wanted && is_storable() && operation.request == Some(request.digest()) {
            let body = Body::new(event, request.to_body());
            let body = self.writer.keep(body);
            self.writer.emit(Entry::ParkRequest { slot, body });
        }
    }

    /// Notes that the source will not deliver these offsets again. Returns the events that have lost their
    /// records.
    pub fn give_up_offsets(&mut self, offsets: Range<i64>) -> Vec<u64> {
        let numbers: Vec<u64> =
            self.writer.state().pins().within(offsets).map(|(_, number)| number).collect();
        for &event in &numbers {
            self.writer.emit(Entry::Park { event, record: RecordLocation::Gone });
        }
        numbers
    }

    /// Gives an open event its lost record back, from another copy, and lifts the holds that the loss caused.
    pub fn restore_record(&mut self, number: u64, record: &Record) {
        for slot in self.writer.state().slots(number) {
            let operation = self.view().at(slot).operation;
            if operation.problem.as_ref().is_some_and(|problem| problem.code == Code::RecordMissing) {
                let state = if operation.doubt.is_some() {
                    OperationState::Uncertain
                } else {
                    OperationState::Pending
                };
                self.writer.emit(Entry::Move { slot, next: Next::state(state), note: None });
            }
        }
        // This entry goes last. If a write were cut short after it, no further copy would lift the holds.
        self.park_record(number, record);
    }

    /// The event's record. If the body store has lost it, that is journaled.
    pub fn record_of(&mut self, number: u64) -> Result<Result<Record, Problem>, Fault> {
        if let Some(record) = self.buffer.record(number) {
            return Ok(Ok(Record::clone(record)));
        }
        if let Some(record) = self.parked_record(number)? {
            return Ok(Ok(record));
        }
        if let RecordLocation::Parked(_) = self.event(number).record {
            self.writer.emit(Entry::Park { event: number, record: RecordLocation::Gone });
        }
        Ok(Err(record_missing(self.event(number).record)))
    }

    /// Unlike [`Self::record_of`], this changes nothing and cannot fail, since no call may depend on its trace.
    pub fn record_to_trace(&self, number: u64) -> Option<Arc<Record>> {
        self.buffer.record(number).cloned().or_else(|| self.parked_record(number).ok()?.map(Arc::new))
    }

    /// The operation's request: the one that was rendered or sent before, or else a new one.
    pub fn request_for(&mut self, slot: Slot) -> Result<Result<Arc<Request>, Problem>, Fault> {
        if let Some(request) = self.buffer.request(slot) {
            return Ok(Ok(request.clone()));
        }
        if let Some(body) = self.view().at(slot).operation.parked_request
            && let Some(request) = self.body(body)?.and_then(|bytes| Request::from_body(&bytes))
        {
            return Ok(Ok(Arc::new(request)));
        }
        Ok(self.event_of(slot)?.and_then(|event| {
            let open = self.view().at(slot);
            let route = open.required_route()?;
            route.step.render(&event, open.operation.key, &open.earlier(route)).map(Arc::new)
        }))
    }

    /// The event as the operation's templates see it, with any fields that a person has corrected.
    pub fn event_of(&mut self, slot: Slot) -> Result<Result<Event, Problem>, Fault> {
        let (event, fields) = (self.event_as_read(slot.event)?, self.corrected_fields(slot)?);
        Ok(event.and_then(|event| match fields? {
            Some(fields) => fields.apply(&event).map_err(|_| correction_lost()),
            None => Ok(event),
        }))
    }

    pub fn event_as_read(&mut self, number: u64) -> Result<Result<Event, Problem>, Fault> {
        match self.record_of(number)? {
            Ok(record) => self.writer.catalog().decode_again(self.event(number), &record),
            Err(missing) => Ok(Err(missing)),
        }
    }

    /// Unlike [`Self::event_as_read`], this changes nothing. `None` also if the event has left memory.
    pub fn event_if_readable(&self, number: u64) -> Result<Option<Event>, Fault> {
        let Some(state) = self.writer.state().event(number) else { return Ok(None) };
        let Some(record) = self.record_to_trace(number) else { return Ok(None) };
        Ok(self.writer.catalog().decode_again(state, &record)?.ok())
    }

    pub fn corrected_fields(&self, slot: Slot) -> Result<Result<Option<Fields>, Problem>, Fault> {
        let open = self.view().at(slot);
        let Some(body) = open.event.fields_of(open.place()) else { return Ok(Ok(None)) };
        let bytes = self.body(body)?;
        Ok(bytes.and_then(|bytes| Fields::from_body(&bytes)).map(Some).ok_or_else(correction_lost))
    }

    fn park_record(&mut self, number: u64, record: &Record) {
        let body = Body::new(self.event(number), record.to_body());
        let record = RecordLocation::Parked(self.writer.keep(body));
        self.writer.emit(Entry::Park { event: number, record });
    }

    fn parked_record(&self, number: u64) -> Result<Option<Record>, Fault> {
        let RecordLocation::Parked(body) = self.event(number).record else { return Ok(None) };
        Ok(self.body(body)?.and_then(|bytes| Record::from_body(&bytes)))
    }

    fn body(&self, body: BodyRef) -> Result<Option<Bytes>, Fault> {
        self.writer.batch().body(self.store, body)
    }

    fn event(&self, number: u64) -> &EventState {
        self.writer.state().known_event(number)
    }

    fn view(&self) -> View<'_> {
        let writer = &self.writer;
        View { state: writer.state(), catalog: writer.catalog(), buffer: self.buffer, now: writer.now() }
    }
}

pub fn correction_lost() -> Problem {
    let why =
        "its corrected fields are no longer stored, so it was not sent. Correct it again, giving them all.";
    Problem::new(Code::CorrectionLost, why)
}
