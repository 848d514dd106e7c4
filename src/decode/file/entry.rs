//! Reads one entry of a file as a record.

use std::str::FromStr;

use bytes::Bytes;

use super::Cause;
use crate::{
    decode::{
        converter::from_base64,
        json::{Json, Object, minify},
    },
    model::Record,
};

/// The topic of an entry that names none.
const DEFAULT_TOPIC: &str = "file";
/// Kafka's own limit.
const MAX_TOPIC_BYTES: usize = 249;

type Header = (Bytes, Option<Bytes>);

pub fn record(text: &[u8], place: i64) -> Result<Record, Cause> {
    let bare = |value| Record {
        topic: DEFAULT_TOPIC.into(),
        partition: 0,
        offset: place,
        timestamp_ms: None,
        key: None,
        headers: Default::default(),
        value,
    };
    if text == b"null" {
        return Ok(bare(None));
    }
    let text = std::str::from_utf8(text).map_err(|_| Cause::NotUtf8)?;
    let entry = Object::try_parse(text).map_err(Cause::Syntax)?;
    if entry.members.len() == 1 && entry.has("id") {
        return Err(Cause::LoneKey);
    }
    if !is_record(&entry) {
        return Ok(bare(Some(minify(text.as_bytes()).into())));
    }
    let member = |names| entry.column(names).map(|(_, value)| value);
    let given = |names| member(names).filter(|value| !value.is_null());
    let topic = given(&["topic"]).map_or(Some(DEFAULT_TOPIC.into()), Json::string);
    let topic = topic.filter(|topic| (1..=MAX_TOPIC_BYTES).contains(&topic.len()));
    let whole = |name| Cause::Member(name, "a whole number, 0 or more");
    let mut all_headers = given(&["headers"]).map_or(Ok(Vec::new()), headers)?;
    for (name, value) in given(&["headersbase64"]).map_or(Ok(Vec::new()), headers)? {
        all_headers.push((name, binary("headers_base64", value)?));
    }
    let key = match given(&["keybase64"]) {
        Some(text) => binary("key_base64", content("key_base64", text)?)?,
        None => content("key", member(&["key"]).unwrap_or(Json::NULL))?,
    };
    let value = match given(&["valuebase64"]) {
        Some(text) => binary("value_base64", content("value_base64", text)?)?,
        None => content("value", member(&["value", "payload", "valuebase64"]).ok_or(Cause::NoValue)?)?,
    };
    Ok(Record {
        topic: topic.ok_or(Cause::Member("topic", "a topic's name"))?.into(),
        partition: given(&["partition"]).map_or(Some(0), natural).ok_or_else(|| whole("partition"))?,
        offset: given(&["offset"]).map_or(Some(place), natural).ok_or_else(|| whole("offset"))?,
        // Nothing is decided by it, so an odd one is no reason to refuse the record.
        timestamp_ms: given(&["timestamp", "ts"]).and_then(natural),
        key,
        headers: all_headers.into(),
        value,
    })
}

/// A bare row may have a `topic`, `headers` or `value` column, but then it also has an ID.
fn is_record(entry: &Object<'_>) -> bool {
    let has = |names: &[&str]| entry.column(names).is_some();
    if has(&["id", "_id", "eventid"]) {
        has(&["topic"]) && (has(&["offset"]) || (has(&["value"]) && has(&["key", "headers"])))
    } else {
        has(&["topic", "headers", "value", "valuebase64"])
    }
}

/// Also `"7"` and `7.0`, as other tools save a number.
fn natural<T: FromStr + Default + PartialOrd>(json: Json<'_>) -> Option<T> {
    let text = json.text().trim_matches('"');
    text.strip_suffix(".0").unwrap_or(text).parse().ok().filter(|number| *number >= T::default())
}

/// A string gives its text, and any other JSON gives itself.
fn content(name: &'static str, json: Json<'_>) -> Result<Option<Bytes>, Cause> {
    match json.string() {
        Some(text) => Ok(Some(text.into_owned().into())),
        None if json.is_string() => Err(Cause::Member(name, "free of unpaired \\uD800 to \\uDFFF escapes")),
        None => Ok((!json.is_null()).then(|| minify(json.text().as_bytes()).into())),
    }
}

fn binary(name: &'static str, text: Option<Bytes>) -> Result<Option<Bytes>, Cause> {
    let bytes = |text: Bytes| from_base64(str::from_utf8(&text).ok()?).map(Bytes::from);
    text.map(|text| bytes(text).ok_or(Cause::Member(name, "padded base64"))).transpose()
}

fn headers(json: Json<'_>) -> Result<Vec<Header>, Cause> {
    let pairs = header_pairs(json).ok_or(Cause::Member(
        "headers",
        "a list of [name, value] pairs, a flat list of names and values, or an object",
    ))?;
    pairs.into_iter().map(|(name, value)| Ok((name.into(), content("headers", value)?))).collect()
}

fn header_pairs(json: Json<'_>) -> Option<Vec<(String, Json<'_>)>> {
    if let Some(object) = json.object() {
        return Some(object.members.into_iter().map(|(name, value)| (name.into_owned(), value)).collect());
    }
    let items = json.items()?;
    if items.first().is_some_and(|first| first.is_string()) {
        return items.chunks(2).map(pair).collect();
    }
    let pairs = items.into_iter().map(|item| match item.object() {
        Some(named) => pair(&[named.column(&["key", "name"])?.1, named.get("value")?]),
        None => pair(&item.items()?),
    });
    pairs.collect()
}

fn pair<'a>(items: &[Json<'a>]) -> Option<(String, Json<'a>)> {
    let [name, value] = items else { return None };
    Some((name.string()?.into_owned(), *value))
}
