//! Key order: a queue of open events for each Kafka key and ordering group. Only the first may be called.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::{
    engine::{catalog::Catalog, explain::keeps_key_order},
    model::EventState,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lane {
    pub key: u64,
    pub group: u64,
}

/// Each lane's event numbers, ascending, which is source order.
#[derive(Default)]
pub struct Lanes(HashMap<Lane, VecDeque<u64>>);

impl Lanes {
    pub(super) fn join(&mut self, lane: Lane, event: u64) {
        let queue = self.0.entry(lane).or_default();
        if let Err(place) = queue.binary_search(&event) {
            queue.insert(place, event);
        }
    }

    /// Returns the event that has become the lane's first, if one has.
    pub(super) fn leave(&mut self, lane: Lane, event: u64) -> Option<u64> {
        let queue = self.0.get_mut(&lane)?;
        let place = queue.binary_search(&event).ok()?;
        queue.remove(place);
        let first = queue.front().copied();
        if first.is_none() {
            self.0.remove(&lane);
        }
        first.filter(|_| place == 0)
    }

    /// Whether no earlier event of its Kafka key keeps the event's operation at `place` back.
    pub fn has_turn(&self, catalog: &Catalog, event: &EventState, place: usize) -> bool {
        let lane = event.key.zip(catalog.group(&event.operations[place]));
        lane.is_none_or(|(key, group)| self.first(Lane { key, group }) == Some(event.number))
    }

    pub fn first(&self, lane: Lane) -> Option<u64> {
        self.0.get(&lane)?.front().copied()
    }

    pub fn len(&self, lane: Lane) -> usize {
        self.0.get(&lane).map_or(0, VecDeque::len)
    }

    pub fn behind(&self, lane: Lane, event: u64) -> impl Iterator<Item = u64> {
        let queue = self.0.get(&lane).into_iter();
        queue.flat_map(move |queue| queue.range(queue.partition_point(|other| *other <= event)..).copied())
    }
}

/// The lanes in which the event still needs a place.
pub fn lanes_of<'a>(catalog: &'a Catalog, event: &'a EventState) -> impl Iterator<Item = Lane> + 'a {
    let groups = catalog.groups.iter().filter(move |group| needs_place(catalog, event, **group));
    groups.filter_map(move |&group| Some(Lane { key: event.key?, group }))
}

/// Whether the event keeps back the later ones of its Kafka key in this group.
pub fn needs_place(catalog: &Catalog, event: &EventState, group: u64) -> bool {
    let mut operations = event.operations.iter().enumerate();
    operations
        .any(|(place, operation)| keeps_key_order(event, place, || catalog.group(operation) == Some(group)))
}
