//! The identities that decide whether an effect repeats. Test vectors freeze all of them: a change
//! would repeat every effect in flight at an upgrade.

use std::{fmt, str::FromStr};

use base64::prelude::{BASE64_STANDARD, Engine};
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// One outbox row, however often it is delivered.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum EventId {
    #[n(0)]
    Uuid(#[cbor(n(0), with = "minicbor::bytes")] [u8; 16]),
    /// Scoped to its topic, since two tables may both count from 1.
    #[n(1)]
    Text {
        #[n(0)]
        topic: String,
        #[n(1)]
        text: String,
    },
}

impl EventId {
    /// `text` has already lost its wrapper and quotes. Only the hyphenated form counts as a UUID.
    pub fn new(topic: &str, text: &str) -> Self {
        match Uuid::try_parse(text) {
            Ok(uuid) if text.len() == 36 => Self::Uuid(uuid.into_bytes()),
            _ => Self::Text { topic: topic.to_owned(), text: text.to_owned() },
        }
    }

    /// The same ID in its usual form, if this is another one: a UUID in any spelling, or a counter in the
    /// base64 that `JsonConverter` makes of a decimal. Receipts are looked for under both.
    pub fn plain_spelling(&self) -> Option<Self> {
        let Self::Text { topic, text } = self else { return None };
        let counter =
            || Some(Self::Text { topic: topic.clone(), text: counter_in_base64(text)?.to_string() });
        uuid_in(text).map(|uuid| Self::Uuid(uuid.into_bytes())).or_else(counter)
    }

    /// For a memo. No event's ID holds a NUL.
    pub fn of_memo<'a>(subject: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self::Text { topic: String::new(), text: format!("\0{}", Digest::of_fields(subject)) }
    }

    pub fn is_uuid(&self) -> bool {
        matches!(self, Self::Uuid(_))
    }

    /// A counter's value, which a restored database may hand out again.
    pub fn is_serial(&self) -> bool {
        matches!(self, Self::Text { text, .. } if text.bytes().all(|byte| byte.is_ascii_digit()))
    }

    /// What names the event within one shard. The topic is left out so that receipts still match
    /// after `migrate` has moved them to another route.
    pub fn local_bytes(&self) -> &[u8] {
        match self {
            Self::Uuid(bytes) => bytes,
            Self::Text { text, .. } => text.as_bytes(),
        }
    }

    /// A short hash of [`Self::local_bytes`], for indexes. A match must be confirmed.
    pub fn fingerprint(&self) -> u64 {
        short_hash(self.local_bytes())
    }
}

/// With or without hyphens, in braces, as a URN, or as MySQL and Postgres print 16 bytes.
fn uuid_in(text: &str) -> Option<Uuid> {
    let after = |prefix: &str| {
        text.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix))
    };
    let prefixed = ["urn:uuid:", "0x", "\\x", "\\\\x"].into_iter().find_map(after).map(|(_, rest)| rest);
    Uuid::try_parse(prefixed.or_else(|| text.strip_prefix('{')?.strip_suffix('}')).unwrap_or(text)).ok()
}

/// Only as Connect writes a positive number: in two's complement, in no more bytes than it needs.
fn counter_in_base64(text: &str) -> Option<u64> {
    if !matches!(text.len(), 4 | 8 | 12) || !text.starts_with(|first| matches!(first, 'A'..='Z' | 'a'..='f'))
    {
        return None;
    }
    let bytes = BASE64_STANDARD.decode(text).ok().filter(|bytes| !matches!(bytes[..], [0, 0..=0x7f, ..]))?;
    bytes.iter().try_fold(0u64, |number, byte| number.checked_mul(256).map(|high| high + u64::from(*byte)))
}

impl fmt::Display for EventId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uuid(bytes) => Uuid::from_bytes(*bytes).fmt(out),
            Self::Text { text, .. } => out.pad(text),
        }
    }
}

/// The first 128 bits of a BLAKE3 hash.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Digest(#[cbor(n(0), with = "minicbor::bytes")] pub [u8; 16]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let hash = blake3::hash(bytes);
        Self(std::array::from_fn(|at| hash.as_bytes()[at]))
    }

    /// Each field is length-prefixed, so that moving a byte between two fields changes the result.
    pub fn of_fields<'a>(fields: impl IntoIterator<Item = &'a [u8]>) -> Self {
        // One call is quicker than many small updates.
        let mut bytes = Vec::with_capacity(1 << 10);
        for field in fields {
            bytes.extend_from_slice(&(field.len() as u64).to_be_bytes());
            bytes.extend_from_slice(field);
        }
        Self::of(&bytes)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// The first 64 bits of a BLAKE3 hash.
pub fn short_hash(bytes: &[u8]) -> u64 {
    (u128::from_be_bytes(Digest::of(bytes).0) >> 64) as u64
}

/// One effect downstream. Every attempt carries it, so that the receiver can spot a repeat.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode, Serialize, Deserialize)]
#[cbor(transparent)]
#[serde(into = "String", try_from = "String")]
pub struct OperationKey(#[cbor(n(0), with = "minicbor::bytes")] pub [u8; 16]);

impl OperationKey {
    pub fn derive(name: &str, workflow: &str, event: &EventId, step: &str, generation: u32) -> Self {
        let (kind, topic): (&[u8], &[u8]) = match event {
            EventId::Uuid(_) => (b"uuid", b""),
            EventId::Text { topic, .. } => (b"text", topic.as_bytes()),
        };
        Self::of_run(name, workflow, [kind, topic, event.local_bytes()], step, generation)
    }

    /// For a workflow that names a business identity, which stands where the event's ID would.
    pub fn for_identity(name: &str, workflow: &str, identity: &str, step: &str, generation: u32) -> Self {
        Self::of_run(name, workflow, [b"identity", b"", identity.as_bytes()], step, generation)
    }

    fn of_run(
        name: &str,
        workflow: &str,
        [kind, scope, run]: [&[u8]; 3],
        step: &str,
        generation: u32,
    ) -> Self {
        let (name, workflow, step) = (name.as_bytes(), workflow.as_bytes(), step.as_bytes());
        let fields =
            [b"oncebox operation 1", name, workflow, kind, scope, run, step, &generation.to_be_bytes()];
        Self::from_digest(Digest::of_fields(fields))
    }

    /// For an item after the first of the list that has this key, or for that item's compensation.
    pub fn for_item(self, index: u16, undoes: bool) -> Self {
        let fields = [b"oncebox item 1", &self.0[..], &index.to_be_bytes(), &[u8::from(undoes)]];
        Self::from_digest(Digest::of_fields(fields))
    }

    /// Each member comes with its count of attempts, so that a later batch of the same members has another key.
    pub fn for_batch(members: impl IntoIterator<Item = (Self, u32)>) -> Self {
        let mut bytes = Vec::new();
        for (key, attempts) in members {
            bytes.extend(key.0.into_iter().chain(attempts.to_be_bytes()));
        }
        Self::from_digest(Digest::of_fields([b"oncebox batch 1", &bytes[..]]))
    }

    /// The handle of a held record that has no operation. It is never sent to a target.
    pub fn for_case(name: &str, topic: &str, partition: i32, number: u64, record: Digest) -> Self {
        Self::from_digest(Digest::of_fields([
            b"oncebox case 1",
            name.as_bytes(),
            topic.as_bytes(),
            &partition.to_be_bytes(),
            &number.to_be_bytes(),
            &record.0,
        ]))
    }

    /// Every key is a UUID of version 8, which event IDs seldom are.
    pub fn is_well_formed(&self) -> bool {
        *self == Self::from_digest(Digest(self.0))
    }

    fn from_digest(digest: Digest) -> Self {
        Self(uuid::Builder::from_custom_bytes(digest.0).into_uuid().into_bytes())
    }
}

impl fmt::Display for OperationKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Uuid::from_bytes(self.0).fmt(out)
    }
}

impl fmt::Debug for OperationKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl FromStr for OperationKey {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Uuid::try_parse(text).map(|uuid| Self(uuid.into_bytes()))
    }
}

impl From<OperationKey> for String {
    fn from(key: OperationKey) -> Self {
        key.to_string()
    }
}

impl TryFrom<String> for OperationKey {
    type Error = uuid::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// Names one version of a workflow's or target's definition: the hash of its journaled text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Version(#[n(0)] pub u64);

impl Version {
    pub fn of(definition: &str) -> Self {
        Self(short_hash(definition.as_bytes()))
    }
}

pub fn is_topic_name(text: &str) -> bool {
    (1..=249).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// One source partition with its journal partition and its part of the ledger.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId {
    pub topic: std::sync::Arc<str>,
    pub partition: i32,
}

impl ShardId {
    pub fn new(topic: &str, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }

    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let (topic, partition) = text.rsplit_once('-')?;
        Some(Self::new(topic, partition.parse().ok()?))
    }
}

impl fmt::Display for ShardId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.topic, self.partition)
    }
}

/// The murmur2 hash by which Kafka's Java producer, and so Debezium, places a key: the partition
/// is this number modulo the partition count.
pub fn placement(key: &[u8]) -> u32 {
    const MIX: u32 = 0x5bd1_e995;
    let (words, rest) = key.as_chunks::<4>();
    let mut hash = words.iter().fold(0x9747_b28c ^ key.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash.wrapping_mul(MIX) ^ (word ^ (word >> 24)).wrapping_mul(MIX)
    });
    if !rest.is_empty() {
        let word = rest.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = (hash ^ word).wrapping_mul(MIX);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MIX);
    (hash ^ (hash >> 15)) & 0x7fff_ffff
}
