//! The calls of epochs that have ended. Each keeps its permit until it is back, and if the same process opens the
//! shard again, each reply spares a person a case.

use super::{
    calls::call::{Call, Known, Returned},
    limits::permits::Permits,
};

pub struct EpochCalls {
    pub epoch: u64,
    pub out: usize,
    pub permits: Permits,
}

#[derive(Default)]
pub struct Closing {
    unrecorded: Vec<Returned>,
    /// Only those with calls out.
    epochs: Vec<EpochCalls>,
}

impl Closing {
    pub fn returned(&mut self, returned: Returned, now_ms: u64) {
        self.take_back(&returned.call, now_ms);
        self.unrecorded.push(returned);
    }

    pub fn awaits_calls(&self) -> bool {
        !self.epochs.is_empty()
    }

    #[cfg(test)]
    pub fn unrecorded(&self) -> &[Returned] {
        &self.unrecorded
    }

    /// Takes out the replies and unsent claims that the journal may lack, for [`Engine::open`](super::Engine::open).
    pub fn take_known(&mut self) -> Known {
        let live_epochs = self.epochs.iter().map(|calls| calls.epoch).collect();
        Known { replies: std::mem::take(&mut self.unrecorded), live_epochs }
    }

    pub(super) fn add(&mut self, mut calls: EpochCalls, unrecorded: Vec<Returned>, now_ms: u64) {
        self.unrecorded.extend(unrecorded);
        calls.permits.release(now_ms);
        self.epochs.extend(Some(calls).filter(|calls| calls.out > 0));
    }

    pub(super) fn take_back(&mut self, call: &Call, now_ms: u64) {
        let calls =
            self.epochs.iter_mut().find(|calls| calls.epoch == call.epoch).expect("its epoch awaits it");
        calls.out -= 1;
        calls.permits.take_back(call);
        calls.permits.release(now_ms);
        self.epochs.retain(|calls| calls.out > 0);
    }
}
