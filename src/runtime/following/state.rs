//! What the threads and tasks that follow the journals share.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use crate::model::{Code, Problem, ShardId};

#[derive(Default)]
pub struct Following {
    /// Every journal that holds records, with its end at the last round.
    pub ends: Mutex<BTreeMap<ShardId, i64>>,
    /// Those that are being loaded, or wait to be tried again.
    pub(super) loading: Mutex<BTreeSet<ShardId>>,
    /// Those that the follower keeps up to date, or is about to, each with the offset at which it takes them up.
    pub(super) attached: Mutex<BTreeMap<ShardId, i64>>,
    /// The last fault that was logged of each.
    pub(super) reported: Mutex<BTreeMap<ShardId, Code>>,
    /// Why the round that is under way takes long, if it does.
    pub delay: Mutex<Option<Problem>>,
    is_wanted: Mutex<bool>,
    wanted: Condvar,
    last_round: watch::Sender<Option<Round>>,
}

/// The instance has read every journal to where it ended at some time after `began`.
#[derive(Clone, Copy)]
pub struct Round {
    pub began: Instant,
    /// Every journal ended in this instance's own writes.
    pub is_alone: bool,
    /// The journals are local, so no other round is needed.
    pub is_last: bool,
}

impl Following {
    /// A round that begins after this call.
    pub async fn next_round(&self) -> Round {
        let (asked, mut rounds) = (Instant::now(), self.last_round.subscribe());
        *self.is_wanted.lock() = true;
        self.wanted.notify_one();
        let round =
            rounds.wait_for(|round| round.is_some_and(|round| round.began >= asked || round.is_last)).await;
        round.ok().and_then(|round| *round).expect("the sender is kept here")
    }

    /// Says whether a round has been asked for, within `patience`. Blocks.
    pub(super) fn take_wish(&self, patience: Duration) -> bool {
        let mut is_wanted = self.is_wanted.lock();
        self.wanted.wait_while_for(&mut is_wanted, |is_wanted| !*is_wanted, patience);
        std::mem::take(&mut is_wanted)
    }

    pub(super) fn end_round(&self, round: Round) {
        self.delay.lock().take();
        self.last_round.send_replace(Some(round));
    }
}
