//! How far each of a shard's bids has come, and which events wait for a rival. None of it is durable: a new owner
//! has every open event judged again.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use super::board::Lease;

/// To read further ahead of the other journals would only push events out of the processor's cache.
const PLACED_AT_ONCE: usize = 256;
const EVENTS_PER_QUERY: usize = 1_024;
/// The least time between two passes over the events that wait, and how many of them add a millisecond to it.
const PASS_PAUSE_MS: u64 = 50;
const WAITERS_PER_MS: usize = 10;

/// An event that has a stage may not be claimed.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// In the write with this number.
    Placed(u64),
    /// Another shard may know the event.
    Suspect,
    Asked,
    /// It has been judged, and must be judged again.
    Undecided,
}

#[derive(Default)]
pub struct Bids {
    stages: HashMap<u64, Stage>,
    writes_begun: u64,
    writes_durable: u64,
    /// Writes and events, ascending by write.
    placed: VecDeque<(u64, u64)>,
    /// The events that a lease has cleared at once: for the next write, and for the one that is out.
    leased: [Option<(Lease, Vec<u64>)>; 2],
    /// Every open event is to be looked at once this write is followed by a catching up.
    sweep_after: Option<u64>,
    /// Nothing may be claimed before the first sweep.
    awaits_first_sweep: bool,
    /// The last write that the catching up which is under way follows, and when that began.
    catching_up: Option<(u64, u64)>,
    catch_up_ms: u64,
    suspects: VecDeque<u64>,
    /// The events of the query that is out.
    asking: Option<Vec<u64>>,
    /// Those that have given way or are undecided, each with the time before which it does not bid again.
    waiters: BTreeMap<u64, u64>,
    /// The waiters that this pass has yet to ask about.
    pass: VecDeque<u64>,
    /// The board's count of changes when the last pass began. `None` if another is needed in any case.
    passed_at: Option<u64>,
    next_pass_ms: u64,
}

impl Bids {
    pub fn keeps_back(&self, event: u64) -> bool {
        !self.stages.is_empty() && self.stages.contains_key(&event)
    }

    pub fn awaits_first_sweep(&self) -> bool {
        self.awaits_first_sweep
    }

    pub fn has_room(&self) -> bool {
        self.placed.len() < PLACED_AT_ONCE
    }

    pub fn has_suspects(&self) -> bool {
        !self.suspects.is_empty() || self.asking.is_some()
    }

    /// Nothing is under way, though events may wait for their rivals.
    pub fn is_idle(&self) -> bool {
        self.placed.is_empty() && self.sweep_after.is_none() && !self.has_suspects() && self.pass.is_empty()
    }

    /// If events wait for their rivals: the board's count of changes when they were last asked about.
    pub fn waits_as_of(&self) -> Option<u64> {
        (!self.waiters.is_empty()).then(|| self.passed_at.unwrap_or(u64::MAX))
    }

    /// The event's bid is in the next write.
    pub fn place(&mut self, event: u64) {
        self.place_in(self.writes_begun + 1, event);
    }

    /// The same for a bid that no shard of the instance contests, while there is no other instance.
    pub fn clear_by_lease(&mut self, event: u64, lease: Lease) {
        self.leased[0].get_or_insert((lease, Vec::new())).1.push(event);
    }

    pub fn sweep_before_any_claim(&mut self) {
        (self.sweep_after, self.awaits_first_sweep) = (Some(0), true);
    }

    pub fn sweep_soon(&mut self) {
        self.sweep_after = Some(self.writes_durable);
    }

    pub fn begin_write(&mut self) {
        self.writes_begun += 1;
        self.leased[1] = self.leased[0].take();
    }

    /// If a lease ran out before the write was durable, the events that it cleared go the long way.
    pub fn end_write(&mut self, has_kept: impl FnOnce(Lease) -> bool) {
        self.writes_durable = self.writes_begun;
        if let Some((_, events)) = self.leased[1].take().filter(|(lease, _)| !has_kept(*lease)) {
            events.into_iter().for_each(|event| {
                self.place_in(self.writes_durable + u64::from(self.is_in_next_write(event)), event)
            });
        }
    }

    /// Says whether the other journals should now be read to their ends.
    pub fn begin_catching_up(&mut self, now_ms: u64) -> bool {
        let is_needed = self.catching_up.is_none()
            && (self.sweep_after.is_some()
                || self.placed.front().is_some_and(|(write, _)| *write <= self.writes_durable));
        if is_needed {
            self.catching_up = Some((self.writes_durable, now_ms));
        }
        is_needed
    }

    /// Returns the events whose bids that has followed, and whether all open events are to be looked at. They have
    /// no stage now.
    pub fn end_catching_up(&mut self, now_ms: u64) -> (Vec<u64>, bool) {
        let (last_write, began_ms) = self.catching_up.take().expect("it has been asked for");
        self.catch_up_ms = now_ms.saturating_sub(began_ms);
        let mut events = Vec::new();
        while let Some((write, event)) = self.placed.pop_front_if(|(write, _)| *write <= last_write) {
            if self.stages.get(&event) == Some(&Stage::Placed(write)) {
                self.stages.remove(&event);
                events.push(event);
            }
        }
        let sweeps = self.sweep_after.take_if(|write| *write <= last_write).is_some();
        self.awaits_first_sweep &= !sweeps;
        (events, sweeps)
    }

    /// Does nothing for an event that will be asked about anyway.
    pub fn suspect(&mut self, event: u64) {
        if matches!(self.stages.get(&event), None | Some(Stage::Asked)) {
            self.stages.insert(event, Stage::Suspect);
            self.suspects.push_back(event);
        }
    }

    /// The events to ask about now, if any. `changes` is the board's count.
    pub fn begin_query(&mut self, changes: u64, now_ms: u64) -> Option<&[u64]> {
        if self.asking.is_some() {
            return None;
        }
        if self.pass.is_empty()
            && now_ms >= self.next_pass_ms
            && self.waits_as_of().is_some_and(|then| then != changes)
        {
            self.pass.extend(self.waiters.keys());
            self.passed_at = Some(changes);
            self.next_pass_ms = now_ms + PASS_PAUSE_MS + (self.waiters.len() / WAITERS_PER_MS) as u64;
        }
        let mut events = Vec::new();
        while events.len() < EVENTS_PER_QUERY
            && let Some(event) = self.suspects.pop_front()
        {
            if let Some(stage @ Stage::Suspect) = self.stages.get_mut(&event) {
                *stage = Stage::Asked;
                events.push(event);
            }
        }
        events.extend(self.pass.drain(..self.pass.len().min(EVENTS_PER_QUERY - events.len())));
        // Earlier events are judged first, so that a key's next event finds its turn come.
        events.sort_unstable();
        events.dedup();
        self.asking = Some(events).filter(|events| !events.is_empty());
        self.asking.as_deref()
    }

    pub fn end_query(&mut self) -> Vec<u64> {
        self.asking.take().expect("a query is out")
    }

    /// Takes an event of the query that has ended, and says whether its bid is to be judged, or only its waiting.
    /// `None` if it has bid again since the query began.
    pub fn take_for_judging(&mut self, event: u64) -> Option<bool> {
        match self.stages.get(&event) {
            Some(Stage::Placed(_) | Stage::Suspect) => None,
            _ => Some(self.stages.remove(&event).is_some()),
        }
    }

    pub fn leave_undecided(&mut self, event: u64) {
        self.stages.entry(event).or_insert(Stage::Undecided);
        self.waiters.entry(event).or_default();
    }

    /// An event that has just given way does not bid for a random time, so that two shards do not collide for ever.
    pub fn back_off(&mut self, event: u64, now_ms: u64, random: &mut fastrand::Rng) {
        self.waiters.insert(event, now_ms + random.u64(..4 * self.catch_up_ms + 2 * PASS_PAUSE_MS));
        self.passed_at = None;
    }

    /// If it is too early, another pass follows.
    pub fn may_bid_again(&mut self, event: u64, now_ms: u64) -> bool {
        let is_early = self.waiters.get(&event).is_some_and(|at_ms| now_ms < *at_ms);
        self.passed_at = self.passed_at.filter(|_| !is_early);
        !is_early
    }

    pub fn set_waiting(&mut self, event: u64, has_given_way: bool) {
        if has_given_way {
            self.waiters.entry(event).or_default();
        } else if self.stages.get(&event) != Some(&Stage::Undecided) {
            self.waiters.remove(&event);
        }
    }

    /// The event's turn may have come, so if it waits, it is asked about next.
    pub fn hasten(&mut self, event: u64) {
        if self.waiters.contains_key(&event) {
            self.pass.push_front(event);
        }
    }

    /// Nothing tells a shard of another's progress, so one that has waiters looks at the board now and then.
    pub fn next_wake_ms(&self, now_ms: u64) -> Option<u64> {
        match self.asking {
            Some(_) => None,
            None if !self.suspects.is_empty() || !self.pass.is_empty() => Some(now_ms),
            None => (!self.waiters.is_empty()).then(|| self.next_pass_ms.max(now_ms + PASS_PAUSE_MS)),
        }
    }

    fn is_in_next_write(&self, event: u64) -> bool {
        self.stages.get(&event) == Some(&Stage::Placed(self.writes_begun + 1))
    }

    fn place_in(&mut self, write: u64, event: u64) {
        self.stages.insert(event, Stage::Placed(write));
        let place = self.placed.partition_point(|(other, _)| *other <= write);
        self.placed.insert(place, (write, event));
    }
}
