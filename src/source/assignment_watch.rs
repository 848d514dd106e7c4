//! When to ask for the partitions to be dealt again, and when to say that dealing them takes too long.
//!
//! Under the classic protocol, the leader deals from one metadata answer. If that lacks a topic, the group
//! settles without it, and librdkafka sees no change later that would make it join again.

use std::time::{Duration, Instant};

/// Longer than the metadata refresh, so that the client has had its own chance to notice a new partition.
const BETWEEN_LOOKS: Duration = Duration::from_secs(10);
/// Joining again drains this instance's shards, so it gets rarer while it does not help.
const MAX_SHORT_LOOKS: u32 = 64;
/// About a minute.
const UNSETTLED_LOOKS: u32 = 6;

pub struct AssignmentWatch {
    looked: Instant,
    short_looks: u32,
    short_looks_needed: u32,
    unsettled_looks: u32,
}

impl AssignmentWatch {
    pub fn new(now: Instant) -> Self {
        Self { looked: now, short_looks: 0, short_looks_needed: 2, unsettled_looks: 0 }
    }

    pub fn begin_look(&mut self, now: Instant) -> bool {
        let is_due = now >= self.looked + BETWEEN_LOOKS;
        if is_due {
            self.looked = now;
        }
        is_due
    }

    /// True once for each rebalance that lasts. `dealt` is as below.
    pub fn is_stuck(&mut self, dealt: Option<usize>) -> bool {
        self.unsettled_looks = if dealt.is_none() { self.unsettled_looks + 1 } else { 0 };
        self.unsettled_looks == UNSETTLED_LOOKS
    }

    /// `dealt` is the sum over a stable group's members, and `None` while it is not known to be stable.
    pub fn calls_for_joining_again(&mut self, dealt: Option<usize>, partitions: usize) -> bool {
        match dealt {
            None => self.short_looks = 0,
            Some(dealt) if dealt >= partitions => *self = Self::new(self.looked),
            Some(_) => self.short_looks += 1,
        }
        let has_lasted = self.short_looks >= self.short_looks_needed;
        if has_lasted {
            (self.short_looks, self.short_looks_needed) = (0, MAX_SHORT_LOOKS.min(self.short_looks * 2));
        }
        has_lasted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which looks, counted from 1, end in joining again, when there are four partitions.
    fn joins(looks: impl IntoIterator<Item = Option<usize>>) -> Vec<usize> {
        let mut assignment_watch = AssignmentWatch::new(Instant::now());
        let numbered = (1..).zip(looks);
        numbered
            .filter(|(_, dealt)| assignment_watch.calls_for_joining_again(*dealt, 4))
            .map(|(look, _)| look)
            .collect()
    }

    #[test]
    fn a_rebalance_or_one_short_look_is_left_alone() {
        assert_eq!(joins([Some(2), None, Some(2), Some(4), Some(0), Some(9), Some(9), None, None]), [0; 0]);
    }

    #[test]
    fn a_shortfall_that_lasts_is_met_less_and_less_often() {
        assert_eq!(joins([Some(3); 200]), [2, 6, 14, 30, 62, 126, 190]);
    }

    #[test]
    fn a_whole_deal_restores_the_first_patience() {
        assert_eq!(joins([Some(0), Some(0), Some(4), Some(0), Some(0)]), [2, 5]);
    }

    #[test]
    fn a_rebalance_that_lasts_is_reported_once() {
        let mut assignment_watch = AssignmentWatch::new(Instant::now());
        let looks = [&[None; 5][..], &[Some(4)], &[None; 20], &[Some(0)], &[None; 6]].concat();
        let stuck = (1..).zip(looks).filter(|(_, dealt)| assignment_watch.is_stuck(*dealt));
        assert_eq!(stuck.map(|(look, _)| look).collect::<Vec<_>>(), [12, 33]);
    }

    #[test]
    fn looks_are_spaced() {
        let began = Instant::now();
        let mut assignment_watch = AssignmentWatch::new(began);
        let due = (0..30).filter(|second| assignment_watch.begin_look(began + Duration::from_secs(*second)));
        assert_eq!(due.collect::<Vec<_>>(), [10, 20]);
    }
}
