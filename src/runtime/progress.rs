//! How far this instance has read, or written, each journal of the deployment.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::{Condvar, Mutex};

use crate::{engine::rivals::board::Board, model::ShardId};

pub struct Progress {
    pub board: Arc<Board>,
    positions: Mutex<BTreeMap<ShardId, Position>>,
    moved: Condvar,
}

#[derive(Clone, Copy, Default)]
pub struct Position {
    /// The board and the ledger show all that lies before this offset.
    pub next_offset: i64,
    /// The instance serves the shard, and the last record before that offset is its own.
    pub is_own: bool,
}

impl Progress {
    pub fn new() -> Self {
        Self { board: Board::new(), positions: Mutex::default(), moved: Condvar::new() }
    }

    pub fn set(&self, shard: &ShardId, position: Position) {
        let old = self.positions.lock().insert(shard.clone(), position);
        if !position.is_own && old.is_none_or(|old| old.next_offset != position.next_offset) {
            self.board.note_change();
        }
        self.moved.notify_all();
    }

    pub fn of(&self, shard: &ShardId) -> Option<Position> {
        self.positions.lock().get(shard).copied()
    }

    pub fn own_shards(&self) -> Vec<ShardId> {
        self.positions
            .lock()
            .iter()
            .filter(|(_, position)| position.is_own)
            .map(|(shard, _)| shard.clone())
            .collect()
    }

    /// Waits at most `patience` for each journal to be read to that offset, and takes out those that are. Blocks.
    pub fn wait_for(&self, ends: &mut BTreeMap<ShardId, i64>, patience: Duration) {
        let is_behind = |positions: &mut BTreeMap<ShardId, Position>| {
            ends.retain(|shard, end| positions.get(shard).map_or(0, |position| position.next_offset) < *end);
            !ends.is_empty()
        };
        self.moved.wait_while_for(&mut self.positions.lock(), is_behind, patience);
    }
}
