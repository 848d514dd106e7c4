//! The runs that are at a `wait`, or have one with `unless` ahead. There can be millions, so each costs few bytes.
//!
//! Times are on the wall clock, since a wait outlasts its owner.

use std::{collections::BTreeSet, ops::Range};

use foldhash::HashMap;

use crate::engine::{now::Now, sabotage::Sabotage, state::tagged::Tagged};

/// Events share a timer with the neighbours that they are packed with.
const NUMBERS_PER_TIMER: u64 = 32;
const ASK_EVERY_MS: u64 = 100;

#[derive(Default)]
pub struct Sleepers {
    /// Without `unless`, and with it.
    timers: [Timers; 2],
    /// The events that have a wait with `unless` yet to end, by Kafka key.
    cancellable: BTreeSet<Tagged>,
    /// Every record that the source had at this time has been read. A wait with `unless` ends by this clock, or it
    /// would overlook an event in the backlog.
    read_until_ms: i64,
    end: SourceEnd,
}

#[derive(Default)]
struct Timers {
    by_group: HashMap<u64, i64>,
    by_time: BTreeSet<(i64, u64)>,
}

#[derive(Clone, Copy)]
enum SourceEnd {
    /// With the monotonic time before which it is not asked for.
    Unasked(u64),
    Asked {
        at_ms: i64,
    },
    Known {
        at_ms: i64,
        offset: i64,
    },
}

impl Default for SourceEnd {
    fn default() -> Self {
        Self::Unasked(0)
    }
}

/// Among these events, the waits of this kind that end by this time are over.
pub struct Alarm {
    pub numbers: Range<u64>,
    pub has_unless: bool,
    pub due_ms: i64,
}

impl Sleepers {
    pub fn wake_at(&mut self, number: u64, has_unless: bool, due_ms: i64) {
        let (timers, group) = (&mut self.timers[usize::from(has_unless)], number / NUMBERS_PER_TIMER);
        let earliest_ms = timers.by_group.entry(group).or_insert(i64::MAX);
        if due_ms < *earliest_ms {
            timers.by_time.remove(&(std::mem::replace(earliest_ms, due_ms), group));
            timers.by_time.insert((due_ms, group));
        }
    }

    /// The earliest first. The caller must give back the group's later waits.
    pub fn take_alarm(&mut self, now: Now) -> Option<Alarm> {
        let has_unless = [false, true].into_iter().find(|has_unless| self.is_due(*has_unless, now))?;
        let timers = &mut self.timers[usize::from(has_unless)];
        let (due_ms, group) = timers.by_time.pop_first()?;
        timers.by_group.remove(&group);
        Some(Alarm {
            numbers: group * NUMBERS_PER_TIMER..(group + 1) * NUMBERS_PER_TIMER,
            has_unless,
            due_ms,
        })
    }

    pub fn set_cancellable(&mut self, key: u64, number: u64, is_cancellable: bool) {
        if is_cancellable {
            self.cancellable.insert(Tagged::new(key, number))
        } else {
            self.cancellable.remove(&Tagged::new(key, number))
        };
    }

    /// A few may be of another key.
    pub fn cancellable(&self, key: u64) -> Vec<u64> {
        self.cancellable.range(Tagged::all_of(key)).map(|entry| entry.number()).collect()
    }

    /// Says whether to find out where the source ends now.
    pub fn ask_for_end(&mut self, now: Now) -> bool {
        let is_time = self.ask_at_ms(now).is_some_and(|at_ms| at_ms <= now.monotonic_ms);
        if is_time {
            self.end = SourceEnd::Asked { at_ms: now.wall_ms };
        }
        is_time
    }

    pub fn source_ends_at(&mut self, offset: i64) {
        if let SourceEnd::Asked { at_ms } = self.end {
            self.end = SourceEnd::Known { at_ms, offset };
        }
    }

    pub fn has_read_to(&mut self, next_offset: i64, now: Now) {
        if let SourceEnd::Known { at_ms, offset } = self.end
            && offset <= next_offset
        {
            (self.read_until_ms, self.end) = (at_ms, SourceEnd::Unasked(now.monotonic_ms + ASK_EVERY_MS));
        }
    }

    /// When there is next a wait to end or a question to ask, on the monotonic clock.
    pub fn next_ms(&self, now: Now) -> Option<u64> {
        let guarded_ms = if self.is_due(true, now) { Some(0) } else { self.ask_at_ms(now) };
        self.first_ms(false).map(|due_ms| monotonic_ms(due_ms, now)).into_iter().chain(guarded_ms).min()
    }

    /// Whether a wait's time has come, and it has not ended yet.
    pub fn has_overdue(&self, now: Now) -> bool {
        [false, true].into_iter().filter_map(|it| self.first_ms(it)).any(|due_ms| due_ms <= now.wall_ms)
    }

    fn first_ms(&self, has_unless: bool) -> Option<i64> {
        self.timers[usize::from(has_unless)].by_time.first().map(|(due_ms, _)| *due_ms)
    }

    fn is_due(&self, has_unless: bool, now: Now) -> bool {
        let is_read = |due_ms| !has_unless || due_ms <= self.read_until_ms || Sabotage::WakeUnread.is_on();
        self.first_ms(has_unless).is_some_and(|due_ms| due_ms <= now.wall_ms && is_read(due_ms))
    }

    fn ask_at_ms(&self, now: Now) -> Option<u64> {
        let SourceEnd::Unasked(not_before_ms) = self.end else { return None };
        Some(monotonic_ms(self.first_ms(true)?, now).max(not_before_ms))
    }
}

fn monotonic_ms(wall_ms: i64, now: Now) -> u64 {
    now.monotonic_ms.saturating_add(wall_ms.saturating_sub(now.wall_ms).max(0) as u64)
}
