//! What Kafka delivers, and what Oncebox reads in it.

use std::{cell::Cell, sync::Arc};

use bytes::Bytes;
use minicbor::{Decode, Encode};

use super::{Code, Digest, EventId, EventState};

/// A record and its event share them.
pub type Headers = Arc<[(Bytes, Option<Bytes>)]>;

/// What Kafka, or a file of records, delivers.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub topic: Arc<str>,
    pub partition: i32,
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    pub key: Option<Bytes>,
    /// In wire order. A name can repeat, and the last one counts.
    pub headers: Headers,
    pub value: Option<Bytes>,
}

impl Record {
    /// The bytes of its key, headers and value.
    pub fn size(&self) -> usize {
        let size = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let headers: usize = self.headers.iter().map(|(name, value)| name.len() + size(value)).sum();
        size(&self.key) + headers + size(&self.value)
    }
}

/// One outbox row.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub id: EventId,
    /// The event type. Stock Debezium sends none.
    pub kind: Option<String>,
    /// The aggregate's ID, without wrapper or quotes. Events that share it keep their order.
    pub key: Option<String>,
    pub topic: Arc<str>,
    /// The record's headers, untouched.
    pub headers: Headers,
    pub payload: Payload,
    /// When the row was made, from a column. Never the record's timestamp, which each re-send renews.
    pub created_ms: Option<i64>,
    /// Over the key and the payload in canonical form.
    pub digest: Digest,
    /// The record as release 0.1.0 read it, if that was as another event. Stored receipts may know it so.
    pub former: Option<Box<Event>>,
}

impl Event {
    /// Its type as a receipt keeps it, since a receipt must stay small.
    pub fn stored_kind(&self) -> Option<&str> {
        const KIND_CHARS: usize = 128;
        let kind = self.kind.as_deref()?;
        Some(&kind[..kind.char_indices().nth(KIND_CHARS).map_or(kind.len(), |(end, _)| end)])
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Payload {
    Null,
    /// Valid JSON text, as the database held it.
    Json(Bytes),
    Bytes(Bytes),
}

/// The reading of one record.
#[derive(Clone, Debug, PartialEq)]
pub enum Decoded {
    Event(Event),
    Skip(SkipReason),
    Invalid(Invalid),
}

impl Decoded {
    /// The event that the record is, and then the one that it was [formerly](Event::former).
    pub fn readings(&self) -> impl Iterator<Item = &Event> {
        let (event, former) = match self {
            Self::Event(event) => (Some(event), event.former.as_deref()),
            Self::Invalid(invalid) => (None, invalid.former.as_deref()),
            Self::Skip(_) => (None, None),
        };
        event.into_iter().chain(former)
    }

    /// The reading under which `begun` was begun, so that its requests render as they did then.
    pub fn reading_of(&self, begun: &EventState) -> Option<&Event> {
        let same = self
            .readings()
            .filter(|reading| begun.has_id(&reading.id) && begun.digest == Some(reading.digest));
        same.min_by_key(|reading| {
            (reading.kind.is_some() != begun.kind.is_some(), reading.created_ms != begun.created_ms)
        })
    }
}

/// Which release's rules a record is read by. Every rule that 0.1.0 lacks asks [`Self::applies`] last, so
/// only a record that meets such a rule is read a second time, for its [former](Event::former) reading.
pub struct Revision {
    is_current: bool,
    was_asked: Cell<bool>,
}

impl Revision {
    pub fn current() -> Self {
        Self { is_current: true, was_asked: Cell::new(false) }
    }

    pub fn former() -> Self {
        Self { is_current: false, ..Self::current() }
    }

    pub fn applies(&self) -> bool {
        self.was_asked.set(true);
        self.is_current
    }

    pub fn has_mattered(&self) -> bool {
        self.was_asked.get()
    }
}

/// Why a record is not an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum SkipReason {
    Heartbeat,
    TransactionMarker,
    SchemaChange,
    Update,
    Delete,
    Truncate,
    Tombstone,
    /// A logical message that is not an outbox event.
    Message,
}

impl SkipReason {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A record that cannot be read as an event, with what could be read.
#[derive(Clone, Debug, PartialEq)]
pub struct Invalid {
    pub problem: Problem,
    pub id: Option<EventId>,
    pub key: Option<String>,
    /// The event that release 0.1.0 took it for.
    pub former: Option<Box<Event>>,
}

/// Why something is held. It is journaled, so it names fields and settings but quotes no payload.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    Encode,
    Decode,
    serde::Serialize,
    serde::Deserialize,
    schemars::JsonSchema,
    thiserror::Error,
)]
#[error("{code}: {message}")]
pub struct Problem {
    /// Searchable, such as `EVENT_ID_MISSING`. Each has an entry in `docs/reference/errors.md`.
    #[n(0)]
    pub code: Code,
    /// The cause, and what to change.
    #[n(1)]
    pub message: String,
}

impl Problem {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

/// How records are read. The default detects everything.
#[derive(Clone, Debug, PartialEq)]
pub struct DecodeRules {
    pub shape: Shape,
    pub id: Option<Field>,
    pub kind: Option<Field>,
    pub key: Option<Field>,
    pub payload: Option<Field>,
    pub created_at: Option<Field>,
    pub max_record_bytes: usize,
    pub max_json_depth: usize,
    /// Whether a payload's decimals and times are spelled out. By default, only under a registry's schema.
    pub logical_types: Option<bool>,
    pub schemas: Option<Arc<dyn SchemaReader>>,
}

/// Reads Avro, Protobuf and JSON Schema with the schemas that it has been given. It does no I/O.
pub trait SchemaReader: std::fmt::Debug + Send + Sync {
    /// `None` if neither the key nor the value needs a schema.
    fn read(&self, record: &Record, rules: &DecodeRules, revision: &Revision) -> Option<Decoded>;
    /// `None` if the key needs no schema.
    fn key_encoding(&self, record: &Record, rules: &DecodeRules) -> Option<String>;
}

impl PartialEq for dyn SchemaReader {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::addr_eq(self, other)
    }
}

impl Default for DecodeRules {
    fn default() -> Self {
        Self {
            shape: Shape::Auto,
            id: None,
            kind: None,
            key: None,
            payload: None,
            created_at: None,
            max_record_bytes: 8 << 20,
            max_json_depth: 64,
            logical_types: None,
            schemas: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    #[default]
    Auto,
    /// The outbox router: the ID is in a header and the value is the payload.
    Router,
    /// The outbox router with `envelope` placement: the payload is the value's `payload` member.
    RouterEnvelope,
    /// A raw change envelope, with the row in `after`. MongoDB's too.
    Change,
    /// A flat row, as `ExtractNewRecordState` leaves it.
    Row,
    Cloudevents,
    /// A Postgres logical message.
    Message,
    /// The ID is in a header, and the value is carried byte for byte and never unwrapped.
    Opaque,
}

/// Where a part of an event is found: `header:NAME`, or a dotted path into the row or value.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum Field {
    Header(String),
    Path(Vec<String>),
}

impl TryFrom<String> for Field {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.strip_prefix("header:").map(str::trim) {
            Some(name) if !name.is_empty() => Ok(Self::Header(name.to_owned())),
            None if text.split('.').all(|part| !part.is_empty()) => {
                Ok(Self::Path(text.split('.').map(str::to_owned).collect()))
            }
            _ => Err("expected `header:NAME`, a column name, or a dotted path such as `meta.id`"),
        }
    }
}
