//! A rate limit: calls evenly spaced, with no burst saved up from idle time.

/// How late a shard may come for its turn without losing it.
const SLACK_MS: f64 = 20.0;

pub struct Pace {
    interval_ms: f64,
    /// The turn that the latest call took.
    last_ms: f64,
}

impl Pace {
    pub fn new(per_second: f64) -> Self {
        Self { interval_ms: 1000.0 / per_second, last_ms: f64::NEG_INFINITY }
    }

    pub fn set_rate(&mut self, per_second: f64) {
        self.interval_ms = 1000.0 / per_second;
    }

    pub fn available(&self, now_ms: u64) -> usize {
        // The margin keeps a rounding error from costing a turn.
        ((now_ms as f64 - self.counted_from_ms(now_ms)) / self.interval_ms + 1e-6) as usize
    }

    pub fn spend(&mut self, calls: usize, now_ms: u64) {
        if calls > 0 {
            self.last_ms = self.counted_from_ms(now_ms) + calls as f64 * self.interval_ms;
        }
    }

    pub fn refund(&mut self, calls: usize) {
        self.last_ms -= calls as f64 * self.interval_ms;
    }

    pub fn next_ms(&self) -> u64 {
        (self.last_ms + self.interval_ms).ceil() as u64
    }

    fn counted_from_ms(&self, now_ms: u64) -> f64 {
        self.last_ms.max(now_ms as f64 - self.interval_ms - SLACK_MS)
    }
}
