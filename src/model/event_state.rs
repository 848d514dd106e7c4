//! All that is known of one event and its operations. Once finished, this is its receipt.

use minicbor::{Decode, Encode};

use super::{BodyRef, Digest, EventId, Operation, OperationKey, OperationState};

/// Set in the fingerprint of each receipt of which only the latest counts, and by chance in a few others.
pub const SUPERSEDING: u64 = 0xff << 56;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct EventState {
    /// Counts the shard's events in source order. Entries name an event by it.
    #[n(0)]
    pub number: u64,
    /// `None` for an event that was imported, or moved here from another shard or cluster.
    #[n(1)]
    pub offset: Option<i64>,
    #[n(2)]
    pub id: Option<EventId>,
    /// `None` for an imported ID, which matches any payload.
    #[n(3)]
    pub digest: Option<Digest>,
    /// A hash of the event's key. Keys can be personal data, so the text stays out of the journal.
    #[n(4)]
    pub key: Option<u64>,
    /// See [`super::placement`]. It lets `migrate` find the key's new partition.
    #[n(5)]
    pub placement: Option<u32>,
    #[n(6)]
    pub created_ms: Option<i64>,
    #[n(7)]
    pub kind: Option<String>,
    /// When it last changed.
    #[n(8)]
    pub at_ms: i64,
    #[n(9)]
    pub classification: Classification,
    #[n(10)]
    pub record: RecordLocation,
    #[n(11)]
    pub operations: Vec<Operation>,
    /// Only with the classifications `Identity` and `LastVersion`.
    #[n(12)]
    pub memo: Option<Box<Memo>>,
    /// Of an inbound event, a hash of the name of the caller who stored it, if that caller had one.
    #[n(13)]
    pub submitter: Option<u64>,
    /// [Hashes](super::field_hash) of the `search` fields of the workflows that it matched.
    #[n(14)]
    pub search: Option<Vec<u64>>,
    /// When its record was produced, if that was long after the event was made.
    #[n(15)]
    pub resent_ms: Option<i64>,
}

/// What a shard remembers across events. It is kept as a receipt of its own, under an ID that no
/// event has, so that it expires and moves as receipts do.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Memo {
    /// The event that it is about, and the first operation of that event's run.
    #[n(0)]
    pub holder: EventId,
    #[n(1)]
    pub operation: OperationKey,
    #[n(2)]
    pub version: Option<String>,
    /// The version applied before, which stands if the holder's run comes to nothing.
    #[n(3)]
    pub previous: Option<String>,
    /// For an identity: any later run that took it has a memo too. Journal format 1 wrote none for a conflict that
    /// a person accepted.
    #[n(4)]
    pub has_no_unlisted_successor: Option<bool>,
}

impl Memo {
    pub fn about(holder: EventId, operation: OperationKey) -> Self {
        Self { holder, operation, version: None, previous: None, has_no_unlisted_successor: None }
    }
}

impl EventState {
    /// A receipt with nothing in it but its classification.
    pub fn blank(number: u64, classification: Classification, at_ms: i64) -> Self {
        Self {
            number,
            offset: None,
            id: None,
            digest: None,
            key: None,
            placement: None,
            created_ms: None,
            kind: None,
            at_ms,
            classification,
            record: RecordLocation::Gone,
            operations: Vec::new(),
            memo: None,
            submitter: None,
            search: None,
            resent_ms: None,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.operations.iter().all(Operation::is_finished)
    }

    /// Whether the run of the operation at `place` has left its work to another shard, for now.
    pub fn gives_way(&self, place: usize) -> bool {
        self.operations[self.first_of_run(place)].gives_way_to.is_some()
    }

    /// The place of the operation that a person means by this key. A run that has given way shares its keys with
    /// its rival, which is the one to decide about.
    pub fn place_to_decide(&self, key: OperationKey) -> Option<usize> {
        self.operations
            .iter()
            .position(|operation| operation.key == key)
            .filter(|place| !self.gives_way(*place))
    }

    /// It is parked, and its operations only wait for their turn or their time, or have ended well.
    pub fn only_waits(&self) -> bool {
        let is_plain = |operation: &Operation| match operation.state {
            OperationState::Pending => operation.is_untouched() && !operation.is_troubled(),
            OperationState::Waiting => operation.gives_way_to.is_none(),
            OperationState::Succeeded | OperationState::Skipped => operation.is_finished(),
            _ => false,
        };
        matches!(self.record, RecordLocation::Parked(_))
            && self.operations.iter().all(is_plain)
            && !self.is_finished()
    }

    /// What indexes know it by. A record with no ID goes by its digest.
    pub fn fingerprint(&self) -> u64 {
        match &self.id {
            Some(id) if self.classification == Classification::LastVersion => id.fingerprint() | SUPERSEDING,
            Some(id) => id.fingerprint(),
            None => super::short_hash(&self.digest.unwrap_or_default().0),
        }
    }

    pub fn has_id(&self, id: &EventId) -> bool {
        self.id.as_ref().is_some_and(|own| own.local_bytes() == id.local_bytes())
    }

    /// The offset that must not be committed yet, because only Kafka has the bytes.
    pub fn pin(&self) -> Option<i64> {
        self.offset.filter(|_| self.record == RecordLocation::Source && !self.is_finished())
    }

    /// Every body that it names.
    pub fn bodies(&self) -> impl Iterator<Item = BodyRef> + '_ {
        let record = match self.record {
            RecordLocation::Parked(body) => Some(body),
            _ => None,
        };
        let of_operations = self.operations.iter().flat_map(|operation| {
            let excerpts = operation.attempts.iter().filter_map(|attempt| attempt.excerpt);
            let of_case = operation.case.iter().flat_map(|case| case.bodies());
            operation.parked_request.into_iter().chain(excerpts).chain(of_case)
        });
        record.into_iter().chain(of_operations)
    }
}

/// What an event was taken for when it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, strum::IntoStaticStr)]
#[cbor(index_only)]
#[strum(serialize_all = "snake_case")]
pub enum Classification {
    #[n(0)]
    Matched,
    #[n(1)]
    Unmatched,
    /// It lies before `kafka.start`, so it was another consumer's.
    #[n(2)]
    BeforeStart,
    #[n(3)]
    Imported,
    /// Another shard runs it.
    #[n(4)]
    Moved,
    #[n(5)]
    Conflict,
    #[n(6)]
    Invalid,
    /// Unknown, and no newer than the horizon.
    #[n(7)]
    Expired,
    /// It has one workflow's run, which `backfill` began. The event's own entry is another.
    #[n(8)]
    Backfilled,
    /// No event, but a memo: a business identity is taken, and the digest is that of the run's requests. Or
    /// a webhook's signed body has been received.
    #[n(9)]
    Identity,
    /// No event, but a memo: the latest version that a workflow has let through for a key.
    #[n(10)]
    LastVersion,
}

impl Classification {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Where an event's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum RecordLocation {
    #[n(0)]
    Source,
    #[n(1)]
    Parked(#[n(0)] BodyRef),
    /// Nowhere, until another copy of the event arrives.
    #[n(2)]
    Gone,
    /// Removed on purpose. Another copy is not kept.
    #[n(3)]
    Erased,
}
