//! A target's `rate`. Calls are evenly spaced, with no burst saved up from idle time, and no period holds more
//! than the rate's count.
//!
//! Spacing alone would not do. A call leaves only after a journal write and a connect, whose lengths vary, so
//! two calls can arrive closer together than their permits were.

use std::collections::VecDeque;

use crate::config::Rate;

/// How late a shard may come for its turn without losing it.
const SLACK_MS: f64 = 20.0;
/// A call has arrived when its reply comes. Until then it is taken to need a tenth of the period, up to this.
const LONGEST_WAY_MS: u64 = 1_000;

/// One instance's part of the group's rate.
pub struct Pace {
    rate: Rate,
    count: usize,
    interval_ms: f64,
    /// The turn that the latest call took.
    last_ms: f64,
    /// Permits whose calls have yet to leave.
    unsent: usize,
    /// For each call of the last period, when it left and by when it had arrived. Oldest first.
    sent: VecDeque<(u64, u64)>,
}

impl Pace {
    pub fn new(rate: Rate) -> Self {
        let (count, interval_ms) = (rate.count as usize, 1000.0 / rate.per_second());
        Self { rate, count, interval_ms, last_ms: f64::NEG_INFINITY, unsent: 0, sent: VecDeque::new() }
    }

    /// The rate's calls are dealt out to `all` shards, of which this instance has those at the `own` places.
    /// If that leaves it none, it still makes a call now and then.
    pub fn share(&mut self, own: &[usize], all: usize) {
        let (count, all) = (self.rate.count as usize, all.max(1));
        let dealt: usize = own.iter().map(|place| (place + 1) * count / all - place * count / all).sum();
        let share =
            if dealt > 0 { dealt as f64 / count as f64 } else { own.len().max(1) as f64 / all as f64 };
        self.count = if dealt > 0 { dealt } else { (count / all).max(1) };
        self.interval_ms = 1000.0 / (self.rate.per_second() * share);
    }

    /// `out` is the number of permits in use, which bounds those that may still send.
    pub fn available(&mut self, out: usize, now_ms: u64) -> usize {
        let period_ms = self.period_ms();
        while self.sent.pop_front_if(|(_, arrived_ms)| *arrived_ms + period_ms <= now_ms).is_some() {}
        self.unsent = self.unsent.min(out);
        // The margin keeps a rounding error from costing a turn.
        let turns = ((now_ms as f64 - self.counted_from_ms(now_ms)) / self.interval_ms + 1e-6) as usize;
        turns.min(self.count.saturating_sub(self.unsent + self.sent.len()))
    }

    pub fn spend(&mut self, calls: usize, now_ms: u64) {
        if calls > 0 {
            self.last_ms = self.counted_from_ms(now_ms) + calls as f64 * self.interval_ms;
            self.unsent += calls;
        }
    }

    pub fn refund(&mut self, calls: usize) {
        self.last_ms -= calls as f64 * self.interval_ms;
        self.unsent = self.unsent.saturating_sub(calls);
    }

    pub fn left(&mut self, sent_ms: u64) {
        self.unsent = self.unsent.saturating_sub(1);
        let sent_ms = self.sent.back().map_or(sent_ms, |last| last.0.max(sent_ms));
        self.sent.push_back((sent_ms, sent_ms + self.way_ms() + 1));
    }

    pub fn answered(&mut self, sent_ms: u64, now_ms: u64) {
        let (first, way_ms) = (self.sent.partition_point(|call| call.0 < sent_ms), self.way_ms());
        let mut same_time = self.sent.range_mut(first..).take_while(|call| call.0 == sent_ms);
        if let Some(call) = same_time.find(|call| call.1 > sent_ms + way_ms) {
            call.1 = call.1.min(now_ms + 1);
        }
    }

    /// When the next permit can be given. `None` while that waits for calls to leave.
    pub fn next_ms(&self) -> Option<u64> {
        let turn_ms = (self.last_ms + self.interval_ms).ceil() as u64;
        match (self.unsent + self.sent.len()).checked_sub(self.count) {
            None => Some(turn_ms),
            Some(excess) => self.sent.get(excess).map(|call| turn_ms.max(call.1 + self.period_ms())),
        }
    }

    fn period_ms(&self) -> u64 {
        self.rate.per.as_millis() as u64
    }

    fn way_ms(&self) -> u64 {
        (self.period_ms() / 10).min(LONGEST_WAY_MS)
    }

    fn counted_from_ms(&self, now_ms: u64) -> f64 {
        self.last_ms.max(now_ms as f64 - self.interval_ms - SLACK_MS)
    }
}
