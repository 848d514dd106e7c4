//! Which events to park. One that may wait long would otherwise hold back the committed offset, and fill the
//! window.

use super::lanes::{Lane, Lanes, lanes_of};
use crate::{
    engine::{route::Route, view::View},
    model::{EventState, Operation, RecordLocation},
};

/// A new event behind a parked one stays in memory only while its lane is no longer than this.
const SHORT_LANE: usize = 32;

/// The events to park now that this unfinished one has changed.
pub fn after_change(view: View, lanes: &Lanes, event: &EventState) -> Vec<u64> {
    let is_troubled = |event: &EventState| event.operations.iter().any(Operation::is_troubled);
    if is_troubled(event) {
        // A busy key's lane can be far longer than the window. The part before the buffer is parked already.
        let parked_until = view.buffer.numbers().next().map_or(u64::MAX, |first| first.saturating_sub(1));
        let behind =
            lanes_of(view.catalog, event).flat_map(|lane| lanes.behind(lane, event.number.max(parked_until)));
        return [event.number].into_iter().chain(behind.filter(|other| view.buffer.has(*other))).collect();
    }
    let is_slow = |lane: Lane| {
        let first = lanes.first(lane).filter(|first| *first != event.number);
        first.map(|first| view.state.known_event(first)).is_some_and(|first| {
            is_troubled(first) || first.record != RecordLocation::Source && lanes.len(lane) > SHORT_LANE
        })
    };
    if lanes_of(view.catalog, event).any(is_slow) { vec![event.number] } else { Vec::new() }
}

/// The buffered events that wait for a blocked route, or behind an event that does. There are none if
/// every route is blocked, since reading on would then find no other work.
pub fn blocked(view: View, lanes: &Lanes, is_blocked: impl Fn(&Route) -> bool) -> Vec<u64> {
    let catalog = view.catalog;
    // A full window is the normal state under a backlog, so it must not cost a scan of the events.
    if !catalog.routes().any(|route| is_blocked(route)) || catalog.routes().all(|route| is_blocked(route)) {
        return Vec::new();
    }
    let is_stuck = |number: u64| {
        let operations = &view.state.known_event(number).operations;
        let unfinished = operations.iter().filter(|operation| !operation.state.is_final());
        unfinished.filter_map(|operation| catalog.known_route(operation)).any(|route| is_blocked(route))
    };
    let waits = |number: &u64| {
        let lanes_needed = lanes_of(catalog, view.state.known_event(*number));
        is_stuck(*number) || lanes_needed.filter_map(|lane| lanes.first(lane)).any(is_stuck)
    };
    view.buffer.numbers().filter(waits).collect()
}
