//! The records and requests of unfinished events, for as long as they are in memory.

use std::sync::Arc;

use super::{setup::Window, state::numbered::Numbered};
use crate::model::{Code, Problem, Record, RecordLocation, Request, Slot};

/// The bytes of an event that is not parked.
pub struct Buffered {
    pub record: Arc<Record>,
    /// By operation. `None` for a request that is rendered only when its turn comes.
    pub requests: Vec<Option<Arc<Request>>>,
}

impl Buffered {
    fn size(&self) -> usize {
        self.record.size() + self.requests.iter().flatten().map(|request| request.body.len()).sum::<usize>()
    }
}

#[derive(Default)]
pub struct Buffer {
    events: Numbered<Buffered>,
    bytes: usize,
}

impl Buffer {
    pub fn insert(&mut self, number: u64, buffered: Buffered) {
        self.bytes += buffered.size();
        self.events.insert(number, buffered);
    }

    pub fn remove(&mut self, number: u64) -> Option<Buffered> {
        let buffered = self.events.remove(number)?;
        self.bytes -= buffered.size();
        Some(buffered)
    }

    pub fn has(&self, number: u64) -> bool {
        self.events.has(number)
    }

    pub fn record(&self, number: u64) -> Option<&Arc<Record>> {
        self.events.get(number).map(|buffered| &buffered.record)
    }

    pub fn request(&self, slot: Slot) -> Option<&Arc<Request>> {
        self.events.get(slot.event)?.requests.get(usize::from(slot.operation))?.as_ref()
    }

    /// The numbers of its events, ascending.
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.events.numbers()
    }

    pub fn count(&self) -> usize {
        self.events.len()
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn has_room(&self, window: Window) -> bool {
        self.events.len() < window.events && self.bytes < window.bytes
    }
}

pub fn record_missing(location: RecordLocation) -> Problem {
    match location {
        RecordLocation::Erased => Problem::new(
            Code::RecordErased,
            "its bytes were erased, so it cannot be sent. Confirm or cancel it.",
        ),
        _ => Problem::new(
            Code::RecordMissing,
            "its record can no longer be read from the source. It goes on by itself when another copy of the \
             event arrives: feed the file again, or have the connector send the row again.",
        ),
    }
}
