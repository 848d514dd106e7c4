//! What an event can be found by. Each is a hash, since keys and fields can be personal data.

use super::{Classification, EventState, Operation, OperationKey, short_hash};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Term {
    /// An event's [fingerprint](EventState::fingerprint).
    Event(u64),
    /// The same of a receipt of which only the latest counts.
    LastVersion(u64),
    Operation(u64),
    KafkaKey(u64),
    /// A field of a workflow's `search`, with its value.
    Field(u64),
}

impl Term {
    pub fn operation(key: OperationKey) -> Self {
        let key = u128::from_be_bytes(key.0);
        Self::Operation((key >> 64) as u64 ^ key as u64)
    }

    pub fn kafka_key(key: &str) -> Self {
        Self::KafkaKey(short_hash(key.as_bytes()))
    }
}

/// Receipts keep it, so its form never changes. No field's name holds `=`.
pub fn field_hash(name: &str, value: &str) -> u64 {
    short_hash(format!("{}={}", name.trim(), value.trim()).as_bytes())
}

impl EventState {
    /// `fingerprint` is its own, which the caller may have at hand.
    pub fn own_term(&self, fingerprint: u64) -> Term {
        match self.classification {
            Classification::LastVersion => Term::LastVersion(fingerprint),
            _ => Term::Event(fingerprint),
        }
    }

    /// All its own terms, and those of these operations.
    pub fn terms<'a>(
        &self,
        fingerprint: u64,
        operations: impl IntoIterator<Item = &'a Operation>,
    ) -> impl Iterator<Item = Term> {
        let key = self.key.filter(|_| self.memo.is_none()).map(Term::KafkaKey);
        let fields = self.search.iter().flatten().copied().map(Term::Field);
        let operations = operations.into_iter().map(|operation| Term::operation(operation.key));
        [self.own_term(fingerprint)].into_iter().chain(key).chain(fields).chain(operations)
    }
}
