//! One process, with a ledger of every shard, as the runtime keeps it.

use std::{collections::VecDeque, sync::Arc, task::Waker};

use bytes::Bytes;

use crate::{
    config::Config,
    engine::{
        Call, Known, MAX_CLAIMS_AHEAD, Now, Replay, Returned, Setup,
        driver::Driver,
        limits::{limiter::Limiter, shared::SharedLimits},
        memory::{Forgetting, MemoryBodies, MemoryJournal, MemoryStore},
        rivals::{
            board::{Board, LEASE_MS},
            findings::{Findings, Query},
        },
    },
    model::ShardId,
};

pub struct Instance {
    pub board: Arc<Board>,
    /// By shard.
    pub stores: Vec<MemoryStore>,
    pub seats: Vec<Seat>,
    /// It does nothing before this time.
    pub stalled_until_ms: u64,
}

pub enum Seat {
    /// With the offset that it reads next.
    Followed(Box<Replay>, i64),
    Owned(Box<Owner>),
}

/// An answer on its way to the shard of this instance that asked, in its query with this number.
pub type Answer = (usize, u64, Findings);

pub struct Owner {
    pub driver: Driver<MemoryStore, Answer>,
    pub known_from_ms: u64,
    pub write: Option<Write>,
    /// With the journals' ends, once it has looked.
    pub catching_up: Option<Option<Vec<i64>>>,
    /// Its number, the shards that have yet to answer, and the answers so far.
    pub query: Option<(u64, Query, Vec<Findings>)>,
    pub calls: VecDeque<Call>,
    pub replies: VecDeque<Returned>,
}

pub enum Write {
    OnItsWay(Vec<Bytes>),
    Stored(Vec<i64>),
}

impl Instance {
    /// `disk` has the ledgers that its last process left, if they are not lost.
    pub fn start(shards: &[ShardId], bodies: &[MemoryBodies], disk: Option<&[MemoryStore]>) -> Self {
        let (board, shared) = (Board::new(), MemoryStore::default());
        let stores: Vec<MemoryStore> = (0..shards.len())
            .map(|shard| {
                let store = shared.beside(&shards[shard], Forgetting::AtTrim, Some(&board));
                store
                    .ledger
                    .replace(disk.map(|disk| disk[shard].ledger.borrow().clone()).unwrap_or_default());
                MemoryStore { bodies: bodies[shard].clone(), ..store }
            })
            .collect();
        Self { board, seats: stores.iter().map(Seat::following).collect(), stores, stalled_until_ms: 0 }
    }

    pub fn open(&mut self, shard: usize, journal: &mut MemoryJournal, setup: Setup, now: Now) {
        let config: Arc<Config> = setup.config.clone();
        let mut engine = journal.open(setup, self.stores[shard].clone(), Known::default(), now).unwrap();
        engine.max_claims_ahead = MAX_CLAIMS_AHEAD;
        self.board.end_lease();
        let driver =
            Driver::new(engine, SharedLimits::silent(&config, |_| Limiter::unlimited()), Waker::noop());
        let (write, catching_up, query, calls, replies) = Default::default();
        let known_from_ms = now.monotonic_ms + LEASE_MS;
        self.seats[shard] =
            Seat::Owned(Box::new(Owner { driver, known_from_ms, write, catching_up, query, calls, replies }));
    }

    /// The ledger lags behind what the owner knew, so the shard is loaded to its journal's end before anybody asks it.
    pub fn let_go(&mut self, shard: usize, journal: &MemoryJournal) {
        self.seats[shard] = Seat::following(&self.stores[shard]);
        self.follow(shard, journal, journal.end_offset());
    }

    /// Reads at most this many records, unless it owns the shard.
    pub fn follow(&mut self, shard: usize, journal: &MemoryJournal, records: i64) {
        let Seat::Followed(replay, next_offset) = &mut self.seats[shard] else { return };
        for (offset, bytes) in journal.read(*next_offset..*next_offset + records).unwrap() {
            replay.read(offset, &bytes).unwrap();
            *next_offset = offset + 1;
            self.board.note_change();
        }
    }

    pub fn owner(&mut self, shard: usize) -> Option<&mut Owner> {
        if let Seat::Owned(owner) = &mut self.seats[shard] { Some(owner) } else { None }
    }

    pub fn has_read(&self, ends: &[i64]) -> bool {
        self.seats.iter().zip(ends).all(|(seat, end)| seat.next_offset() >= *end)
    }

    pub fn is_alone(&self, ends: &[i64]) -> bool {
        self.has_read(ends) && self.seats.iter().all(|seat| matches!(seat, Seat::Owned(_)))
    }
}

impl Seat {
    fn following(store: &MemoryStore) -> Self {
        let replay = store.ledger.borrow().restore(store.place.clone());
        let next_offset = replay.cursor.as_ref().map_or(0, |cursor| cursor.offset + 1);
        Self::Followed(Box::new(replay), next_offset)
    }

    pub fn next_offset(&self) -> i64 {
        match self {
            Self::Followed(_, next_offset) => *next_offset,
            Self::Owned(owner) => owner.driver.engine().cursor().offset + 1,
        }
    }
}
