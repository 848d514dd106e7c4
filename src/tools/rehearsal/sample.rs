//! The plain sample, which states an event without the record around it, and the record that brings an event to
//! the engine.

use std::io::BufRead;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use crate::{
    config::Config,
    decode::file::{FileError, Records},
    model::{DecodeRules, Digest, Event, EventId, Field, Payload, Record, Shape},
    tools::check::{Matching, sole_topic},
};

const ID_HEADER: &str = "oncebox-sample-id";

/// An event as `POST /v1/events` takes it, which may also have a topic and headers.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plain {
    id: Option<Value>,
    r#type: Option<String>,
    key: Option<Value>,
    topic: Option<String>,
    headers: Option<Map<String, Value>>,
    payload: Box<RawValue>,
}

/// One entry of a file.
pub enum Entry {
    Plain(Event),
    Record(Record),
}

/// Reads a file in which each entry is a plain sample or a record.
pub fn entries(
    file: impl BufRead,
    config: &Config,
    created_ms: i64,
) -> impl Iterator<Item = Result<Entry, FileError>> {
    let (mut records, mut numbers) = (Records::new(file, config.decode.max_record_bytes), 1..);
    std::iter::from_fn(move || {
        let (entry, number) = records.next_with_text().zip(numbers.next())?;
        Some(entry.map(
            |(record, text)| match serde_json::from_slice(&text).ok().filter(Plain::is_no_record) {
                Some(plain) => Entry::Plain(plain.event(number, config, created_ms)),
                None => Entry::Record(record),
            },
        ))
    })
}

impl Plain {
    pub const MEMBERS: [&str; 6] = ["id", "type", "key", "topic", "headers", "payload"];

    /// A record can have a topic, headers, a key and a payload too, and a row an ID and a payload.
    fn is_no_record(&self) -> bool {
        let has_envelope = self.topic.is_some() || self.headers.is_some();
        self.r#type.is_some() || self.key.is_some() && (self.id.is_some() || !has_envelope)
    }

    /// `number` tells it from the other samples that have no `id`.
    pub fn event(&self, number: usize, config: &Config, created_ms: i64) -> Event {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let id = self.id.as_ref().map_or_else(|| format!("00000000-0000-4000-8000-{number:012}"), text);
        let (key, payload) = (self.key.as_ref().map(text), self.payload.get());
        let headers =
            self.headers.iter().flatten().map(|(name, value)| {
                (Bytes::from(name.clone()), (!value.is_null()).then(|| text(value).into()))
            });
        let on_topic = |topic: String| Event {
            id: EventId::new(&topic, &id),
            kind: self.r#type.clone(),
            key: key.clone(),
            topic: topic.into(),
            headers: headers.clone().chain([("id".into(), Some(id.clone().into()))]).collect(),
            payload: Payload::Json(payload.to_owned().into()),
            created_ms: Some(created_ms),
            digest: Digest::of_fields(
                [self.r#type.as_deref(), key.as_deref(), Some(payload)]
                    .map(|part| part.unwrap_or_default().as_bytes()),
            ),
            former: None,
        };
        if let Some(topic) = &self.topic {
            return on_topic(topic.clone());
        }
        // It gets the first topic on which a workflow would take it, or else the first that is read.
        let read = config.kafka.iter().flat_map(|kafka| kafka.topics.clone());
        let filters = read.chain(config.workflows.iter().flat_map(|workflow| Matching::of(workflow).topics));
        let topics =
            filters.filter_map(|filter| sole_topic(&filter.replace(".*", "x").replace(".+", "x"), true));
        let mut events: Vec<Event> = topics.chain([config.inbound_topic()]).map(on_topic).collect();
        let is_taken =
            |event: &Event| config.workflows.iter().any(|workflow| workflow.matches(event) != Ok(false));
        events.swap_remove(events.iter().position(is_taken).unwrap_or(0))
    }
}

/// How the engine reads what [`record`] makes. The user's own rules have been applied by then.
pub fn rules(own: &DecodeRules) -> DecodeRules {
    DecodeRules {
        shape: Shape::Opaque,
        id: Some(Field::Header(ID_HEADER.to_owned())),
        max_record_bytes: usize::MAX,
        max_json_depth: own.max_json_depth,
        ..DecodeRules::default()
    }
}

/// That of a plain sample can also be read by the rules for inbound events.
pub fn record(event: &Event, offset: i64) -> Record {
    let quoted = |text: &str| Bytes::from(Value::from(text).to_string());
    let own = [
        (ID_HEADER, Some(event.id.to_string())),
        ("eventtype", event.kind.clone()),
        ("createdat", event.created_ms.map(|ms| ms.to_string())),
    ];
    let own = own.into_iter().filter_map(|(name, text)| Some((name.into(), Some(quoted(&text?)))));
    Record {
        topic: event.topic.clone(),
        partition: 0,
        offset,
        timestamp_ms: None,
        key: event.key.as_deref().map(quoted),
        headers: event.headers.iter().cloned().chain(own).collect(),
        value: match &event.payload {
            Payload::Null => None,
            Payload::Json(bytes) | Payload::Bytes(bytes) => Some(bytes.clone()),
        },
    }
}
