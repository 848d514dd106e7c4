//! Key order: a queue of open events for each Kafka key and ordering group. Only the first may be called.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::{
    engine::{catalog::Catalog, explain::keeps_key_order},
    model::EventState,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane(u64);

impl Lane {
    /// Both are hashes already.
    pub fn new(key: u64, group: u64) -> Self {
        Self(key ^ group.rotate_left(32))
    }
}

/// Each lane's event numbers, ascending, which is source order.
#[derive(Default)]
pub struct Lanes {
    firsts: HashMap<Lane, u64>,
    /// Those behind the first. Most lanes have none, and are spared a queue.
    followers: HashMap<Lane, VecDeque<u64>>,
}

impl Lanes {
    pub(super) fn join(&mut self, lane: Lane, event: u64) {
        let first = self.firsts.entry(lane).or_insert(event);
        if *first == event {
            return;
        }
        let follower = if event < *first { std::mem::replace(first, event) } else { event };
        let queue = self.followers.entry(lane).or_default();
        if let Err(place) = queue.binary_search(&follower) {
            queue.insert(place, follower);
        }
    }

    /// Returns the event that has become the lane's first, if one has.
    pub(super) fn leave(&mut self, lane: Lane, event: u64) -> Option<u64> {
        let is_first = self.first(lane)? == event;
        let Some(queue) = self.followers.get_mut(&lane) else {
            if is_first {
                self.firsts.remove(&lane);
            }
            return None;
        };
        let taken = queue.remove(if is_first { 0 } else { queue.binary_search(&event).ok()? });
        if queue.is_empty() {
            self.followers.remove(&lane);
        }
        taken.filter(|_| is_first).inspect(|next| _ = self.firsts.insert(lane, *next))
    }

    /// Whether no earlier event of its Kafka key keeps the event's operation at `place` back.
    pub fn has_turn(&self, catalog: &Catalog, event: &EventState, place: usize) -> bool {
        lane_of(catalog, event, place).is_none_or(|lane| self.first(lane) == Some(event.number))
    }

    pub fn first(&self, lane: Lane) -> Option<u64> {
        self.firsts.get(&lane).copied()
    }

    pub fn len(&self, lane: Lane) -> usize {
        usize::from(self.firsts.contains_key(&lane)) + self.followers.get(&lane).map_or(0, VecDeque::len)
    }

    pub fn is_followed(&self, lane: Lane) -> bool {
        self.followers.contains_key(&lane)
    }

    pub fn members(&self, lane: Lane) -> impl Iterator<Item = u64> {
        self.first(lane).into_iter().chain(self.followers.get(&lane).into_iter().flatten().copied())
    }

    pub fn behind(&self, lane: Lane, event: u64) -> impl Iterator<Item = u64> {
        let queue = self.followers.get(&lane).into_iter();
        let followers =
            queue.flat_map(move |queue| queue.range(queue.partition_point(|other| *other <= event)..));
        self.first(lane).filter(|first| *first > event).into_iter().chain(followers.copied())
    }
}

/// The lane of the event's operation at `place`, if it keeps an order.
pub fn lane_of(catalog: &Catalog, event: &EventState, place: usize) -> Option<Lane> {
    Some(Lane::new(event.key?, catalog.group(&event.operations[place])?))
}

/// The lanes in which the event still needs a place.
pub fn lanes_of<'a>(catalog: &'a Catalog, event: &'a EventState) -> impl Iterator<Item = Lane> + 'a {
    let groups = catalog.groups.iter().filter(move |group| needs_place(catalog, event, **group));
    groups.filter_map(move |&group| Some(Lane::new(event.key?, group)))
}

/// Whether the event keeps back the later ones of its Kafka key in this group.
pub fn needs_place(catalog: &Catalog, event: &EventState, group: u64) -> bool {
    let mut operations = event.operations.iter().enumerate();
    operations
        .any(|(place, operation)| keeps_key_order(event, place, || catalog.group(operation) == Some(group)))
}
