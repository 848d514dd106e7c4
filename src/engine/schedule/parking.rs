//! Which events to park. One that may wait long would otherwise hold back the committed offset, and fill the
//! window.

use foldhash::HashSet;

use super::{
    crowding::SLOW_MS,
    lanes::{Lane, Lanes, lanes_of},
    scheduler::Scheduler,
};
use crate::{
    config::Workflow,
    engine::{route::Route, sabotage::Sabotage, setup::Window, view::View},
    model::{EventState, Operation, RecordLocation},
};

/// A lane that is longer than this is a backlog of its own.
const SHORT_LANE: usize = 32;
/// A busy target's backlog is parked only after this long, since the processor may be what is busy.
pub const BUSY_MS: u64 = 1_000;

/// How a target's permits come to this shard, from best to worst.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Supply {
    Ample,
    /// The shard has more work than permits.
    Scarce,
    /// It has had none for a while.
    Stalled,
    Paused,
}

/// Whether events that merely wait their turn may be parked. The rest of the cap is left for those in trouble, so a
/// backlog alone never pauses the shard.
pub fn has_room_for_backlog(view: View, cap: u64) -> bool {
    view.state.parked_bytes() < cap - cap / 8 && !Sabotage::KeepBacklog.is_on()
}

/// The events to park now that this unfinished one has changed.
pub fn after_change(view: View, lanes: &Lanes, event: &EventState, cap: u64) -> Vec<u64> {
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
            let is_parked_backlog = first.record != RecordLocation::Source && lanes.len(lane) > SHORT_LANE;
            is_troubled(first) || is_parked_backlog && has_room_for_backlog(view, cap)
        })
    };
    if lanes_of(view.catalog, event).any(is_slow) { vec![event.number] } else { Vec::new() }
}

/// A full window with a record waiting behind it.
pub struct Jam<'a> {
    pub view: View<'a>,
    pub scheduler: &'a Scheduler,
    pub window: Window,
    pub cap: u64,
    /// By target.
    pub supplies: &'a [Supply],
    /// See [`super::crowding`].
    pub crowded_ms: u64,
}

impl Jam<'_> {
    /// The buffered events to park, so that other work can be read. They wait for a blocked target or workflow,
    /// for a tenant that has its share, or in a busy key's lane; or they are behind an event that does.
    pub fn to_park(&self) -> Vec<u64> {
        let Self { view, scheduler, window, .. } = *self;
        let (catalog, lanes) = (view.catalog, scheduler.lanes());
        let is_slow = self.crowded_ms >= SLOW_MS && has_room_for_backlog(view, self.cap);
        let worst = self.worst_supply_to_wait_for();
        let is_blocked = |route: &Route| worst.is_some_and(|worst| self.is_blocked(route, worst));
        let can_work = || catalog.routes().any(|route| !self.is_blocked(route, Supply::Scarce));
        if !(is_slow && can_work() || catalog.routes().any(|route| is_blocked(route))) {
            return Vec::new();
        }
        let deferred: HashSet<u64> =
            scheduler.deferred_slots(window.events).filter(|_| is_slow).map(|slot| slot.event).collect();
        let is_stuck = |event: &EventState| {
            let unfinished = event.operations.iter().filter(|operation| !operation.state.is_final());
            deferred.contains(&event.number)
                || unfinished
                    .filter_map(|operation| catalog.known_route(operation))
                    .any(|route| is_blocked(route))
        };
        let longest_lane = SHORT_LANE.min(window.events / 16).max(1);
        let is_stuck_lane = |lane: Lane| {
            let first = lanes.first(lane).map(|first| view.state.known_event(first));
            first.is_some_and(is_stuck)
                || is_slow
                    && (lanes.len(lane) > longest_lane
                        || first.is_some_and(|it| it.record != RecordLocation::Source))
        };
        let waits = |number: &u64| {
            let event = view.state.known_event(*number);
            is_stuck(event) || lanes_of(catalog, event).any(is_stuck_lane)
        };
        view.buffer.numbers().filter(waits).collect()
    }

    /// Work that gets a worse supply than this is parked. `None` if reading on would find no other work.
    fn worst_supply_to_wait_for(&self) -> Option<Supply> {
        let (catalog, parked_bytes) = (self.view.catalog, self.view.state.parked_bytes());
        let has_idle_workflow = || {
            let mut workflows = catalog.config().workflows.iter();
            workflows.any(|workflow| workflow.covers_topic(&catalog.shard().topic) && self.is_idle(workflow))
        };
        // Only other keys can show that a pause comes of bad keys, so a few more are read to be tried.
        let seeks_other_keys = || {
            parked_bytes < self.cap / 64
                && !Sabotage::TryOldestOnly.is_on()
                && catalog
                    .routes()
                    .any(|route| self.supplies[route.target] == Supply::Paused && !self.is_kept(route))
        };
        if self.crowded_ms >= BUSY_MS && has_room_for_backlog(self.view, self.cap) && has_idle_workflow() {
            return Some(Supply::Ample);
        }
        let has_other_route = catalog.routes().any(|route| !self.is_blocked(route, Supply::Scarce));
        (has_other_route || seeks_other_keys()).then_some(Supply::Scarce)
    }

    fn is_idle(&self, workflow: &Workflow) -> bool {
        let mut routes = self.view.catalog.routes().filter(|route| route.definition.id == workflow.id);
        routes.all(|route| !self.is_blocked(route, Supply::Ample))
    }

    fn is_blocked(&self, route: &Route, worst: Supply) -> bool {
        [route.target].into_iter().chain(route.check_target).any(|target| self.supplies[target] > worst)
            || self.is_kept(route)
    }

    /// By its workflow's breaker, or by a person.
    fn is_kept(&self, route: &Route) -> bool {
        self.scheduler.is_paused(route) || self.view.is_withheld(route)
    }
}
