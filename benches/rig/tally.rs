//! The receiver's counts, which owe nothing to what a contender believes.

use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Counts {
    /// On the receiver's clock.
    pub seconds: f64,
    pub calls: u64,
    pub distinct: u64,
    pub repeated: u64,
    /// Effects that first came after a later one of their key.
    pub out_of_order: u64,
    /// Effects still missing though a later one of their key has come. They show a loss in a run that is cut short.
    pub passed_over: u64,
}

impl Counts {
    pub fn check(&self, may_repeat: bool) -> Result<()> {
        let Self { passed_over, out_of_order, repeated, .. } = *self;
        if passed_over + out_of_order > 0 || repeated > 0 && !may_repeat {
            return Err(
                format!("{passed_over} lost, {repeated} repeated, {out_of_order} out of order").into()
            );
        }
        Ok(())
    }
}

pub struct Tally {
    /// Earlier events are history: any call for one is a repeat.
    first: u64,
    steps: u64,
    /// For each effect, a hash of the idempotency key that it came with, which is 0 for none.
    effects: Vec<Option<u32>>,
    /// For each key, the place after its latest effect.
    reached: Vec<u64>,
    pub counts: Counts,
}

impl Tally {
    pub fn new(first: u64, steps: u64, keys: u64) -> Self {
        Self { first, steps, effects: Vec::new(), reached: vec![0; keys as usize], counts: Counts::default() }
    }

    pub fn has(&self, number: u64) -> bool {
        let index = number.checked_sub(self.first).map(|event| (event * self.steps) as usize);
        index.and_then(|index| self.effects.get(index)).is_some_and(Option::is_some)
    }

    pub fn add(&mut self, number: u64, step: u64, honoured_key: Option<&[u8]>) {
        let counts = &mut self.counts;
        counts.calls += 1;
        let Some(event) = number.checked_sub(self.first) else {
            counts.repeated += 1;
            return;
        };
        let (index, key) = ((event * self.steps + step) as usize, honoured_key.map_or(0, crc32fast::hash));
        self.effects.resize(self.effects.len().max(index + 1), None);
        if let Some(earlier_key) = self.effects[index] {
            counts.repeated += u64::from(key == 0 || key != earlier_key);
            return;
        }
        self.effects[index] = Some(key);
        counts.distinct += 1;
        let keys = self.reached.len() as u64;
        let (place, reached) = (event / keys * self.steps + step, &mut self.reached[(event % keys) as usize]);
        if place < *reached {
            counts.out_of_order += 1;
            counts.passed_over -= 1;
        } else {
            counts.passed_over += place - *reached;
            *reached = place + 1;
        }
    }
}
