//! What the shards of one instance, owned or followed, know of each other without asking.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use hashbrown::HashTable;
use parking_lot::{Mutex, RwLock};

use crate::model::{ShardId, ShardMeta};

/// An instance that is seen to own every journal need not read them for this long. So a new owner of any journal
/// waits as long before it trusts what it has read of the others.
pub const LEASE_MS: u64 = 500;

/// So that two cores seldom want the same lock.
const STRIPES: usize = 64;
/// An entry is the low bits of a fingerprint, and then the place of a shard in this many.
const PLACE_BITS: u32 = 20;

pub struct Board {
    /// Which shard has which event in memory: open, or finished and not yet in the ledger. An entry can outlast
    /// its event, which costs only a query.
    in_memory: [Mutex<HashTable<u64>>; STRIPES],
    /// By place, with the shard's horizons: by retention, and by a cut-over.
    shards: RwLock<Vec<(ShardId, [Option<i64>; 2])>>,
    changes: AtomicU64,
    term: AtomicU64,
    alone_until_ms: AtomicU64,
}

/// Until that time on the monotonic clock, no other instance clears a bid.
#[derive(Clone, Copy, PartialEq)]
pub struct Lease {
    /// Leases of one term follow each other with no other owner in between.
    term: u64,
    until_ms: u64,
}

impl Board {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            in_memory: std::array::from_fn(|_| Mutex::default()),
            shards: RwLock::default(),
            changes: 0.into(),
            term: 0.into(),
            alone_until_ms: 0.into(),
        })
    }

    /// With a lease that never ends.
    pub fn for_one_process() -> Arc<Self> {
        let board = Self::new();
        board.keep_lease_for_good();
        board
    }

    /// For journals to which no other process can write.
    pub fn keep_lease_for_good(&self) {
        self.alone_until_ms.store(u64::MAX, SeqCst);
    }

    pub fn place_of(self: &Arc<Self>, shard: &ShardId) -> Place {
        let mut shards = self.shards.write();
        let place = shards.iter().position(|(other, _)| other == shard).unwrap_or_else(|| {
            shards.push((shard.clone(), [None; 2]));
            shards.len() - 1
        });
        Place { board: self.clone(), place: place as u64 }
    }

    /// Counts the journal writes that the instance has made or read.
    pub fn changes(&self) -> u64 {
        self.changes.load(SeqCst)
    }

    pub fn note_change(&self) {
        self.changes.fetch_add(1, SeqCst);
    }

    /// The lease, if it holds now.
    pub fn lease(&self, now_ms: u64) -> Option<Lease> {
        let until_ms = self.alone_until_ms.load(SeqCst);
        (now_ms < until_ms).then(|| Lease { term: self.term(), until_ms })
    }

    /// Whether this lease, or one that has continued it, holds now.
    pub fn has_kept(&self, lease: Lease, now_ms: u64) -> bool {
        now_ms < lease.until_ms || self.lease(now_ms).is_some_and(|latest| latest.term == lease.term)
    }

    /// Read it before looking at the journals' ends, for [`Self::renew_lease`].
    pub fn term(&self) -> u64 {
        self.term.load(SeqCst)
    }

    /// A look that began at `began_ms` has found that every journal ends in this instance's own writes.
    pub fn renew_lease(&self, term: u64, began_ms: u64) {
        let _turn = self.shards.write();
        if self.term() == term {
            self.alone_until_ms.store(began_ms + LEASE_MS, SeqCst);
        }
    }

    /// For each `Open` by this instance, since the journal may have had another owner before it.
    pub fn end_lease(&self) {
        let _turn = self.shards.write();
        self.alone_until_ms.store(0, SeqCst);
        self.term.fetch_add(1, SeqCst);
    }

    fn stripe(&self, fingerprint: u64) -> &Mutex<HashTable<u64>> {
        &self.in_memory[(fingerprint >> (u64::BITS - PLACE_BITS)) as usize % STRIPES]
    }
}

/// One shard's place on the board.
#[derive(Clone)]
pub struct Place {
    pub board: Arc<Board>,
    place: u64,
}

impl Place {
    pub fn add(&self, fingerprint: u64) {
        let entry = self.entry(fingerprint);
        self.board
            .stripe(fingerprint)
            .lock()
            .entry(hash(&entry), |other| *other == entry, hash)
            .or_insert(entry);
    }

    /// Only once the ledger has the event.
    pub fn remove(&self, fingerprint: u64) {
        let entry = self.entry(fingerprint);
        if let Ok(found) =
            self.board.stripe(fingerprint).lock().find_entry(hash(&entry), |other| *other == entry)
        {
            found.remove();
        }
    }

    /// The other shards that may have the fingerprint in memory. Ask this before the ledger, since events move from
    /// here to there.
    pub fn others_with(&self, fingerprint: u64) -> Vec<ShardId> {
        let own = self.entry(fingerprint);
        let is_other = |entry: &&u64| **entry != own && **entry >> PLACE_BITS == own >> PLACE_BITS;
        let others: Vec<u64> =
            self.board.stripe(fingerprint).lock().iter_hash(hash(&own)).filter(is_other).copied().collect();
        let shard_of = |entry: u64| self.board.shards.read()[(entry % (1 << PLACE_BITS)) as usize].0.clone();
        others.into_iter().map(shard_of).collect()
    }

    /// Before the ledger forgets anything.
    pub fn show_horizons(&self, meta: &ShardMeta) {
        self.board.shards.write()[self.place as usize].1 = [meta.horizon_ms, meta.cutover_horizon_ms()];
    }

    /// The latest horizon of any other shard.
    pub fn horizon_elsewhere_ms(&self, with_cutovers: bool) -> Option<i64> {
        let shards = self.board.shards.read();
        let others = (0..).zip(shards.iter()).filter(|(place, _)| *place != self.place);
        others
            .filter_map(|(_, (_, [by_retention, by_cutover]))| {
                (*by_retention).max(by_cutover.filter(|_| with_cutovers))
            })
            .max()
    }

    fn entry(&self, fingerprint: u64) -> u64 {
        fingerprint << PLACE_BITS | self.place
    }
}

/// The same for every shard's entry of a fingerprint.
fn hash(entry: &u64) -> u64 {
    (entry >> PLACE_BITS).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_sees_the_entries_of_the_others() {
        let (board, shards) = (Board::new(), [0, 1].map(|partition| ShardId::new("orders", partition)));
        let [first, second] = shards.each_ref().map(|shard| board.place_of(shard));
        first.add(7);
        first.add(7);
        assert_eq!([first.others_with(7), second.others_with(8)], [[], []]);
        assert_eq!(second.others_with(7), shards[..1]);
        second.remove(7);
        assert_eq!(second.others_with(7), shards[..1]);
        board.place_of(&shards[0]).remove(7);
        assert_eq!(second.others_with(7), []);
    }

    #[test]
    fn a_lease_is_not_continued_across_an_open() {
        let board = Board::new();
        board.renew_lease(board.term(), 0);
        let lease = board.lease(0).unwrap();
        assert!(!board.has_kept(lease, LEASE_MS));
        board.renew_lease(board.term(), 100);
        assert!(board.has_kept(lease, LEASE_MS));

        let before = board.term();
        board.end_lease();
        board.renew_lease(before, 200);
        assert!(board.lease(200).is_none(), "a look from before the `Open` proves nothing");
        board.renew_lease(board.term(), 300);
        assert!(board.has_kept(lease, LEASE_MS - 1) && !board.has_kept(lease, LEASE_MS));
    }
}
