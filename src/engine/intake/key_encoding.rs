//! How a topic's keys are written. Another key converter sends a key to another partition, where its events
//! could overtake earlier ones. A single key that looks different is no evidence of that, and must not stop its partition.

use std::{borrow::Cow, collections::BTreeSet};

use super::{
    classifier::Classifier,
    classify::{Occasion, Reading},
};
use crate::{
    config::Recognition,
    decode::{header_text, key_encoding_of},
    engine::{catalog::Catalog, log::writer::Writer, state::fold::State, store::Store},
    model::{Classification, Code, Decoded, Fault, Invalid, Problem, Record, short_hash},
};

const PLAIN: &str = "plain";
/// This many different keys in another encoding, with none in the known one after them, are another converter.
pub const KEYS_AS_EVIDENCE: usize = 2;

/// What a shard that meets its first key is told of its topic's keys.
#[derive(Clone)]
pub struct KnownKeys {
    pub encoding: String,
    /// As in [`SourceBinding::lone_key`](crate::model::SourceBinding::lone_key).
    pub lone_key: Option<u64>,
}

/// The key of one event in the topic.
pub struct Key {
    pub bytes: Vec<u8>,
    pub encoding: String,
    pub timestamp_ms: i64,
}

/// The keys at both ends of one partition, each list in the partition's order.
pub struct Ends {
    pub oldest: Vec<Key>,
    pub latest: Vec<Key>,
    /// Kafka has dropped records before `oldest`.
    pub is_trimmed: bool,
    /// No record follows `oldest`.
    pub is_short: bool,
}

/// Whether the key is a JSON object that wraps no simpler key. No converter turns a plain key into one. So in a
/// topic of plain keys it is just another text, and its copies reach the same partition.
pub fn is_json_object(key: &[u8], encoding: &str) -> bool {
    encoding == "json" && key.starts_with(b"{")
}

/// Whether the topic ends in several keys that are not written as `known`.
fn has_changed(topic: &[Ends], known: &str) -> bool {
    let familiar = topic.iter().flat_map(|ends| &ends.latest).filter(|key| key.encoding == known);
    let last_familiar_ms = familiar.map(|key| key.timestamp_ms).max();
    let last = topic.iter().flat_map(|ends| ends.latest.iter().rev().take_while(|key| key.encoding != known));
    let since = last.filter(|key| Some(key.timestamp_ms) >= last_familiar_ms);
    since.map(|key| &key.bytes).collect::<BTreeSet<_>>().len() >= KEYS_AS_EVIDENCE
}

/// The key that `known` was learnt from, if it is the only one before the topic's plain keys.
fn lone_key<'a>(topic: &'a [Ends], known: &str) -> Option<&'a Key> {
    let keys = || topic.iter().flat_map(|ends| ends.oldest.iter().chain(&ends.latest));
    let lone = keys().filter(|key| key.encoding == known).min_by_key(|key| key.timestamp_ms)?;
    let first_plain_ms = keys().filter(|key| key.encoding == PLAIN).map(|key| key.timestamp_ms).min()?;
    let text = header_text(&lone.bytes);
    let is_alone = keys().filter(|key| key.bytes != lone.bytes).all(|key| match key.encoding.as_str() {
        PLAIN => key.bytes != text.as_bytes(),
        other => is_json_object(&key.bytes, other) && key.timestamp_ms >= first_plain_ms,
    });
    // Records that were not looked at could hold more keys from before a change of converter.
    let is_seen_whole = |ends: &Ends| {
        !ends.is_trimmed && (ends.is_short || ends.oldest.last().is_some_and(|key| key.encoding == PLAIN))
    };
    (is_alone && (is_json_object(&lone.bytes, known) || topic.iter().all(is_seen_whole))).then_some(lone)
}

/// The encoding that the shard knows, and a record's other one.
pub(super) type Encodings = (String, Cow<'static, str>);

/// Whether the record is an unread event whose key is not in the shard's known encoding.
pub(super) fn is_unfamiliar(state: &State, catalog: &Catalog, record: &Record) -> bool {
    let known = state.meta.binding.key_encoding.as_deref();
    encoding_in(state, catalog, record).is_some_and(|found| Some(&*found) != known)
        && record.offset >= state.meta.read
        && matches!(catalog.decode(record), Ok(Decoded::Event(_)))
}

/// Fails if the topic's keys show that this record has come through another converter.
pub(super) fn weigh_keys(writer: &mut Writer, record: &Record, topic: &[Ends]) -> Result<(), Fault> {
    let Some((known, found)) = compare_encoding(writer, record) else { return Ok(()) };
    if let Some(lone) = lone_key(topic, &known).filter(|_| found == PLAIN) {
        let text = (!is_json_object(&lone.bytes, &known)).then(|| header_text(&lone.bytes));
        writer.change_binding(|binding| {
            binding.key_encoding = Some(PLAIN.to_owned());
            binding.lone_key = text.map(|text| short_hash(text.as_bytes()));
        });
    } else if has_changed(topic, &known) {
        return Err(Fault::stop(
            Code::KeyEncodingChanged,
            format!(
                "the key at offset {} is written as `{found}`, and earlier keys as `{known}`. The topic's latest \
                     keys differ too, so their events could overtake earlier ones on other partitions. Nothing is lost. Preview \
                     `oncebox migrate --topic {}`.",
                record.offset,
                writer.catalog().shard().topic
            ),
        ));
    }
    Ok(())
}

/// `None` unless the record's encoding differs from the known one. The shard learns its first encoding here.
pub(super) fn compare_encoding(writer: &mut Writer, record: &Record) -> Option<Encodings> {
    let found = encoding_in(writer.state(), writer.catalog(), record)?;
    match writer.state().meta.binding.key_encoding.as_deref() {
        Some(known) if known == found => return None,
        // This is how the same encoding was recorded before a registry was configured.
        Some("registry")
            if found.starts_with("registry:")
                && record.key.as_ref().is_some_and(|key| key.starts_with(b"\0")) => {}
        Some(known) => return Some((known.to_owned(), found)),
        None => {}
    }
    writer.change_binding(|binding| binding.key_encoding = Some(found.into_owned()));
    None
}

/// `None` for a topic with one partition, where no encoding can move a key.
fn encoding_in(state: &State, catalog: &Catalog, record: &Record) -> Option<Cow<'static, str>> {
    (state.meta.binding.partitions > 1).then(|| key_encoding_of(record, &catalog.config().decode))?
}

impl<S: Store> Classifier<'_, S> {
    /// Holds a new event if its key may have been on another partition under another encoding, and that
    /// partition's events do not count here.
    pub(in crate::engine) fn check_key(
        &self,
        record: &Record,
        other: Option<Encodings>,
        reading: Reading,
    ) -> Result<Reading, Fault> {
        let (Reading::New(begun), Some(key)) = (&reading, record.key.as_deref()) else { return Ok(reading) };
        let may_have_moved = match other {
            Some((known, found)) => !(known == PLAIN && is_json_object(key, &found)),
            None => self.state.meta.binding.lone_key.is_some_and(|lone| lone == short_hash(key)),
        };
        if !may_have_moved
            || self.config.recognition == Recognition::Deployment
            || begun.event.classification != Classification::Matched
        {
            return Ok(reading);
        }
        let Decoded::Event(event) = self.catalog.decode(record)? else { return Ok(reading) };
        let why = format!(
            "its key is written in another way than the topic's other keys, or than this key was before. If the key \
             converter has changed, another partition may have called this event. It was not called now. If the key \
             is meant as it stands, retry. If the converter has changed, first run `oncebox migrate --topic {}`.",
            self.shard.topic
        );
        let invalid = Invalid {
            problem: Problem::new(Code::KeyUnusual, why),
            id: Some(event.id),
            key: event.key,
            former: None,
        };
        self.classify(record, Decoded::Invalid(invalid), Occasion::Delivered)
    }
}
