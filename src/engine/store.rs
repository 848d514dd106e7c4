//! What the engine asks of the ledger and the body store, and what it hands them.

use bytes::Bytes;

use crate::model::{BodyRef, Definitions, EventState, Fault, ShardId, ShardMeta, Term, to_cbor};

/// Read-only, so the engine stays a function of its inputs.
pub trait Store {
    /// At least the receipts with this fingerprint.
    fn receipts(&self, fingerprint: u64) -> Result<Vec<EventState>, Fault>;

    /// At least the shards whose part of this instance's ledger has a receipt with this fingerprint, among those
    /// of one topic or of all.
    fn shards_with(&self, fingerprint: u64, topic: Option<&str>) -> Vec<ShardId>;

    /// The next page of receipts from the segments before `segment`, or `None` after the last page. `from` is 0
    /// at first, and then the number that the previous page came with.
    ///
    /// It leaves out receipts that a later segment has too, and all versions of a Kafka key but the last.
    fn aged(&self, segment: u32, from: u32) -> Result<Option<(u32, Vec<EventState>)>, Fault>;

    fn body(&self, body: BodyRef) -> Result<Option<Bytes>, Fault>;
}

/// One atomic change to the ledger. Events are already encoded.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub meta: ShardMeta,
    /// All of them, if any is new.
    pub definitions: Option<Definitions>,
    /// Every open event that pins its offset. Most finish within a second, so they are stored
    /// together and replaced as a whole.
    pub pinned: Vec<Vec<u8>>,
    /// The other open events that have changed, by number. `None` removes one.
    pub unpinned: Vec<(u64, Option<Vec<u8>>)>,
    pub receipts: Vec<Receipt>,
    /// For each duplicate seen: the segment, and the number of the event that it repeats.
    pub copies: Vec<(u32, u64)>,
    /// The source offset to commit once this is stored.
    pub position: i64,
}

/// A finished event, encoded.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub segment: u32,
    pub number: u64,
    pub fingerprint: u64,
    /// What a record looks it up by.
    pub term: Term,
    pub bytes: Vec<u8>,
}

impl Receipt {
    pub fn of(event: &EventState, fingerprint: u64, segment: u32) -> Self {
        let term = event.own_term(fingerprint);
        Self { segment, number: event.number, fingerprint, term, bytes: to_cbor(event) }
    }
}

/// Room outside memory for the state of events that only wait. Nothing on it outlasts the state that uses it.
pub trait Shelf: Send + Sync {
    /// Returns where the bytes are, or `None` if it has no room.
    fn put(&mut self, bytes: &[u8]) -> Option<Box<[u32]>>;

    /// Panics if they cannot be read, which ends the epoch.
    fn get(&self, places: &[u32], length: usize) -> Vec<u8>;

    fn free(&mut self, places: &[u32]);
}
