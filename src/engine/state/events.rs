//! A shard's events in memory: the open ones, and finished ones that the ledger does not have yet.

use std::borrow::Cow;

use hashbrown::HashTable;

use super::{numbered::Numbered, packed::Packed, tagged::Tagged};
use crate::{
    engine::store::Shelf,
    model::{EventState, OperationKey},
};

/// Waiting events are packed this many at a time, so that a page is seldom packed twice.
const PACKED_TOGETHER: usize = 1_024;

#[derive(Default)]
pub struct Events {
    unpacked: Numbered<Indexed>,
    packed: Packed,
    /// Them all, by fingerprint.
    index: HashTable<Tagged>,
    /// Events that were last seen to only wait.
    to_pack: Vec<u64>,
}

pub struct Indexed {
    pub event: Box<EventState>,
    /// Kept, since working it out takes a hash of the event's ID.
    pub fingerprint: u64,
}

impl Events {
    pub fn with_shelf(shelf: Box<dyn Shelf>) -> Self {
        let mut events = Self::default();
        events.packed.shelf = Some(shelf);
        events
    }

    pub fn get(&self, number: u64) -> Option<&EventState> {
        self.unpacked.get(number).map(|indexed| &*indexed.event).or_else(|| self.packed.get(number))
    }

    pub fn fingerprint_of(&self, number: u64) -> Option<u64> {
        let kept = self.unpacked.get(number).map(|indexed| indexed.fingerprint);
        kept.or_else(|| self.packed.get(number).map(EventState::fingerprint))
    }

    pub fn get_mut(&mut self, number: u64) -> Option<&mut Indexed> {
        if !self.unpacked.has(number) {
            let event = Box::new(self.packed.take(number)?);
            self.unpacked.insert(number, Indexed { fingerprint: event.fingerprint(), event });
        }
        self.unpacked.get_mut(number)
    }

    pub fn insert(&mut self, event: Box<EventState>, fingerprint: u64) {
        let entry = Tagged::new(fingerprint, event.number);
        self.index.insert_unique(entry.bucket(), entry, Tagged::bucket);
        self.unpacked.insert(event.number, Indexed { event, fingerprint });
    }

    pub fn remove(&mut self, number: u64) -> Option<Box<EventState>> {
        let Indexed { event, fingerprint } = self.unpacked.remove(number).or_else(|| {
            let event = Box::new(self.packed.take(number)?);
            Some(Indexed { fingerprint: event.fingerprint(), event })
        })?;
        let entry = Tagged::new(fingerprint, number);
        if let Ok(found) = self.index.find_entry(entry.bucket(), |other| *other == entry) {
            found.remove();
        }
        Some(event)
    }

    pub fn count(&self) -> usize {
        self.unpacked.len() + self.packed.count()
    }

    pub fn packed_count(&self) -> usize {
        self.packed.count()
    }

    pub fn with_fingerprint(&self, fingerprint: u64) -> impl Iterator<Item = &EventState> {
        let alike = Tagged::all_of(fingerprint);
        let found = self.index.iter_hash(alike.start().bucket()).filter(move |entry| alike.contains(entry));
        found
            .filter(move |entry| self.fingerprint_of(entry.number()) == Some(fingerprint))
            .filter_map(|entry| self.get(entry.number()))
    }

    pub fn has_fingerprint(&self, fingerprint: u64) -> bool {
        self.with_fingerprint(fingerprint).next().is_some()
    }

    /// The open events that are not packed, in source order.
    pub fn active(&self) -> impl Iterator<Item = &EventState> {
        self.unpacked.values().map(|indexed| &*indexed.event).filter(|event| !event.is_finished())
    }

    /// In source order.
    pub fn open(&self) -> impl Iterator<Item = Cow<'_, EventState>> {
        let (mut active, mut packed) = (self.active().peekable(), self.packed.events().peekable());
        std::iter::from_fn(move || {
            let next_packed = packed.peek().map_or(u64::MAX, |event| event.number);
            let earlier = active.next_if(|event| event.number < next_packed);
            earlier.map(Cow::Borrowed).or_else(|| packed.next().map(Cow::Owned))
        })
    }

    /// Ascending.
    pub fn open_numbers(&self) -> Vec<u64> {
        let mut numbers: Vec<u64> =
            self.active().map(|event| event.number).chain(self.packed.numbers()).collect();
        numbers.sort();
        numbers
    }

    /// The number of the open event that has this operation.
    pub fn number_with(&self, key: OperationKey) -> Option<u64> {
        let number = |event: &EventState| event.place_to_decide(key).map(|_| event.number);
        self.active()
            .find_map(number)
            .or_else(|| self.packed.events_near(&key.0).find_map(|event| number(&event)))
    }

    /// The event [only waits](EventState::only_waits) now.
    pub fn note_waiting(&mut self, number: u64) {
        self.to_pack.push(number);
    }

    /// Packs the events that only wait, once they are many, and frees what reading has unpacked.
    pub fn tidy(&mut self) {
        self.packed.tidy();
        let is_due = self.to_pack.len() >= PACKED_TOGETHER;
        #[cfg(test)]
        let is_due = is_due || crate::engine::sabotage::PACK_AT_ONCE.get();
        if is_due {
            self.to_pack.sort_unstable();
            let waiting = self.to_pack.drain(..).filter_map(|number| {
                self.unpacked.get(number).filter(|indexed| indexed.event.only_waits())?;
                self.unpacked.remove(number).map(|indexed| *indexed.event)
            });
            self.packed.add(&waiting.collect::<Vec<_>>());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Classification;

    #[test]
    fn fingerprints_with_the_same_tag_are_told_apart() {
        let (mut events, alike) = (Events::default(), [7, 7 | 1 << 40]);
        let numbers = [3, 3 | 1 << 40];
        for (number, fingerprint) in numbers.into_iter().zip(alike) {
            assert!(!events.has_fingerprint(fingerprint));
            events.insert(Box::new(EventState::blank(number, Classification::Matched, 0)), fingerprint);
        }
        assert!(events.with_fingerprint(alike[1]).map(|event| event.number).eq([numbers[1]]));
        events.remove(numbers[0]);
        assert_eq!(alike.map(|fingerprint| events.has_fingerprint(fingerprint)), [false, true]);
    }
}
