//! When to ask for the partitions to be dealt again, and when to say that dealing them takes too long.
//!
//! Under the classic protocol, the leader deals from one metadata answer. If that lacks a topic, the group
//! settles without it, and librdkafka sees no change later that would make it join again.

use std::time::{Duration, Instant};

/// Longer than the metadata refresh, so that the client has had its own chance to notice a new partition.
const BETWEEN_LOOKS: Duration = Duration::from_secs(10);
/// Joining again drains this instance's shards, so it gets rarer while it does not help.
const MAX_SHORT_LOOKS: u32 = 64;
/// Half a minute or more. That is longer than a default drain, and shorter than a default wait for a dead member.
const UNSETTLED_LOOKS: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Finding {
    /// A rebalance lasts. This is found once for each.
    Stuck,
    /// The group has settled without some partitions, and joining again may mend that.
    Short,
}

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

    /// `dealt` is the sum over a stable group's members, and `None` while it is not known to be stable.
    pub fn look(&mut self, dealt: Option<usize>, partitions: usize) -> Option<Finding> {
        match dealt {
            None => (self.short_looks, self.unsettled_looks) = (0, self.unsettled_looks + 1),
            Some(dealt) if dealt >= partitions => *self = Self::new(self.looked),
            Some(_) => (self.short_looks, self.unsettled_looks) = (self.short_looks + 1, 0),
        }
        if self.short_looks >= self.short_looks_needed {
            (self.short_looks, self.short_looks_needed) = (0, MAX_SHORT_LOOKS.min(self.short_looks * 2));
            return Some(Finding::Short);
        }
        (self.unsettled_looks == UNSETTLED_LOOKS).then_some(Finding::Stuck)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which looks, counted from 1, end in this finding, when there are four partitions.
    fn found(finding: Finding, looks: impl IntoIterator<Item = Option<usize>>) -> Vec<usize> {
        let mut assignment_watch = AssignmentWatch::new(Instant::now());
        let numbered = (1..).zip(looks);
        numbered
            .filter(|(_, dealt)| assignment_watch.look(*dealt, 4) == Some(finding))
            .map(|(look, _)| look)
            .collect()
    }

    fn joins(looks: impl IntoIterator<Item = Option<usize>>) -> Vec<usize> {
        found(Finding::Short, looks)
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
        let looks = [&[None; 3][..], &[Some(4)], &[None; 20], &[Some(0)], &[None; 4]].concat();
        assert_eq!(found(Finding::Stuck, looks), [8, 29]);
    }

    #[test]
    fn looks_are_spaced() {
        let began = Instant::now();
        let mut assignment_watch = AssignmentWatch::new(began);
        let due = (0..30).filter(|second| assignment_watch.begin_look(began + Duration::from_secs(*second)));
        assert_eq!(due.collect::<Vec<_>>(), [10, 20]);
    }
}
