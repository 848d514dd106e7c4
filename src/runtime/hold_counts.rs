//! A count of a shard's held operations, kept fresh at a bounded cost, so that a scrape scans nothing.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::open::Engine;
use crate::{
    config::Config,
    engine::explain::{HoldSummary, HoldTally},
};

const SHORTEST_REST: Duration = Duration::from_millis(250);
/// Counting takes at most one part in this many of the shard's time.
const REST_PER_WORK: u32 = 100;

pub struct HoldCounts {
    pub holds: Arc<[HoldSummary]>,
    is_stale: bool,
    due: Instant,
}

impl HoldCounts {
    pub fn new() -> Self {
        Self { holds: Arc::default(), is_stale: true, due: Instant::now() }
    }

    pub fn keep_up(&mut self, engine: &Engine, config: &Config, has_changed: bool) {
        self.is_stale |= has_changed;
        let began = Instant::now();
        if self.is_stale && began >= self.due {
            let tally = HoldTally::of_holds(engine.state().active_events());
            let holds = tally.summaries(|operation| engine.workflow_of(operation).map(Arc::as_ref), config);
            (self.holds, self.is_stale) = (holds.into(), false);
            self.due = began + SHORTEST_REST.max(began.elapsed() * REST_PER_WORK);
        }
    }
}
