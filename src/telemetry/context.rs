//! The W3C trace context in a record. Whatever is malformed counts as absent: a trace never holds an event.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceId};
use serde_json::value::RawValue;

use crate::{decode::header_text, model::Record};

pub const TRACEPARENT: &str = "traceparent";
pub const TRACESTATE: &str = "tracestate";
/// Debezium's column, which holds both.
const COLUMN: &str = "tracingspancontext";
/// What converters, change envelopes, CloudEvents and logical messages put around a row.
const WRAPPERS: [&str; 5] = ["after", "payload", "data", "message", "content"];
const MAX_WRAPPERS: usize = 6;
const MAX_STATE_BYTES: usize = 1024;

type Members<'a> = BTreeMap<String, &'a RawValue>;

/// Headers come first, since Debezium's own span is in them and is a child of the column's.
pub fn of_record(record: &Record) -> Option<SpanContext> {
    let header = |wanted: &str| {
        let (_, value) = record.headers.iter().rfind(|(name, _)| is_named(name, wanted))?;
        value.as_deref().map(header_text)
    };
    in_fields(header).or_else(|| {
        let value = str::from_utf8(record.value.as_deref()?).ok()?;
        // The usual record ends here, unparsed. A logical message hides its content in base64.
        let may_have_one = value.contains(TRACEPARENT) || value.contains(r#""op":"m""#);
        may_have_one.then(|| in_json(value, MAX_WRAPPERS))?
    })
}

/// The headers that pass a context on.
pub fn headers(context: &SpanContext) -> impl Iterator<Item = (String, String)> + use<> {
    let parent =
        format!("00-{}-{}-{:02x}", context.trace_id(), context.span_id(), context.trace_flags().to_u8());
    let both = [(TRACEPARENT, parent), (TRACESTATE, context.trace_state().header())];
    both.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.to_owned(), value))
}

/// From whatever gives the values of `traceparent` and `tracestate`.
pub fn parse(field: impl Fn(&str) -> Option<String>) -> Option<SpanContext> {
    let parent = field(TRACEPARENT)?;
    let mut parts = parent.trim().split('-');
    let mut number = |digits: usize| {
        let is_hex = |part: &&str| part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        u128::from_str_radix(parts.next().filter(|part| part.len() == digits).filter(is_hex)?, 16).ok()
    };
    let (version, trace, span, flags) = (number(2)?, number(32)?, number(16)?, number(2)?);
    // A later version may have more parts.
    if version == 0xff || version == 0 && parts.next().is_some() {
        return None;
    }
    // The SDK lets control characters through, and no request could be made with one.
    let is_sendable = |state: &String| {
        state.len() <= MAX_STATE_BYTES && state.bytes().all(|byte| matches!(byte, b' '..=b'~'))
    };
    let state =
        field(TRACESTATE).filter(is_sendable).and_then(|state| state.parse().ok()).unwrap_or_default();
    // Only "sampled" and "random" are defined, and the rest must not be passed on.
    let flags = TraceFlags::new(flags as u8 & 0b11);
    Some(SpanContext::new(TraceId::from(trace), SpanId::from(span as u64), flags, true, state))
        .filter(SpanContext::is_valid)
}

fn in_fields(field: impl Fn(&str) -> Option<String>) -> Option<SpanContext> {
    parse(&field).or_else(|| {
        let column = field(COLUMN)?;
        match serde_json::from_str::<Members>(&column) {
            Ok(members) => parse(|name| member(&members, name)),
            Err(_) => parse(|name| property(&column, name)),
        }
    })
}

fn in_json(text: &str, wrappers: usize) -> Option<SpanContext> {
    let inside = |text: &str| in_json(text, wrappers.checked_sub(1)?);
    if let Ok(text) = serde_json::from_str::<String>(text) {
        let decoded = BASE64_STANDARD.decode(&text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        return inside(&decoded.unwrap_or(text));
    }
    let members: Members = serde_json::from_str(text).ok()?;
    in_fields(|name| member(&members, name))
        .or_else(|| WRAPPERS.iter().find_map(|name| inside(members.get(*name)?.get())))
}

fn member(members: &Members, wanted: &str) -> Option<String> {
    let (_, value) = members.iter().find(|(name, _)| is_named(name.as_bytes(), wanted))?;
    Some(serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned()))
}

/// Java's `Properties.store` writes `name=value` lines, with a backslash before `=` and `:`.
fn property(text: &str, wanted: &str) -> Option<String> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(['=', ':']));
    pairs.rfind(|(name, _)| name.trim() == wanted).map(|(_, value)| value.trim().replace('\\', ""))
}

/// Apart from capitals, `_`, `-` and the prefix of CloudEvents' Kafka headers.
fn is_named(found: &[u8], wanted: &str) -> bool {
    let letters =
        found.strip_prefix(b"ce_").unwrap_or(found).iter().filter(|byte| !matches!(byte, b'_' | b'-'));
    letters.map(u8::to_ascii_lowercase).eq(wanted.bytes())
}
