//! Bytes to events. Pure, apart from [`file`], which reads what it is handed.
//!
//! `shapes` finds the row in a record, `fields` picks the event's parts from it, and `body` makes
//! the payload and its digest. `docs/sources/decoding.md` states the rules.

mod body;
mod canonical;
mod converter;
pub mod done_ids;
mod envelope;
mod fields;
pub mod file;
mod json;
mod lost;
mod problem;
pub mod schema;
mod shapes;
pub mod text;
pub mod time;

#[cfg(test)]
mod tests;

use std::borrow::Cow;

#[cfg(fuzzing)]
pub use canonical::write as write_canonical;
#[cfg(any(test, fuzzing))]
pub use converter::key_encoding;
pub use converter::{encoding_of, header_text};
pub use json::minify;
pub use time::epoch_ms;

use self::converter::Schema;
use crate::model::{DecodeRules, Decoded, Event, Invalid, Record, Revision};

/// One record, and the rules that it is read by.
#[derive(Clone, Copy)]
struct Reader<'a> {
    record: &'a Record,
    rules: &'a DecodeRules,
    revision: &'a Revision,
    /// That of the row, envelope or payload that the event's parts are taken from, if it has decimals.
    schema: Option<&'a Schema<'a>>,
}

impl<'a> Reader<'a> {
    fn new(record: &'a Record, rules: &'a DecodeRules, revision: &'a Revision) -> Self {
        Self { record, rules, revision, schema: None }
    }

    fn under(self, schema: Option<&'a Schema<'a>>) -> Self {
        Self { schema: schema.filter(|schema| schema.may_have_decimals()), ..self }
    }
}

/// Never panics, whatever the bytes.
pub fn decode(record: &Record, rules: &DecodeRules) -> Decoded {
    let revision = Revision::current();
    let mut decoded = read(record, rules, &revision);
    if revision.has_mattered()
        && let Decoded::Event(earlier) = read(record, rules, &Revision::former())
        && !matches!(&decoded, Decoded::Event(event) if *event == earlier)
        && let Decoded::Event(Event { former, .. }) | Decoded::Invalid(Invalid { former, .. }) = &mut decoded
    {
        *former = Some(Box::new(earlier));
    }
    decoded
}

fn read(record: &Record, rules: &DecodeRules, revision: &Revision) -> Decoded {
    if let Some(decoded) = rules.schemas.as_ref().and_then(|schemas| schemas.read(record, rules, revision)) {
        return decoded;
    }
    let (reader, size) = (Reader::new(record, rules, revision), record.size());
    if size > rules.max_record_bytes {
        return reader.refuse(problem::record_too_large(size, rules.max_record_bytes));
    }
    schema::read_json(reader)
}

/// The encoding that a shard records for this record's key. See [`encoding_of`].
pub fn key_encoding_of(record: &Record, rules: &DecodeRules) -> Option<Cow<'static, str>> {
    let by_schema = rules.schemas.as_ref().and_then(|schemas| schemas.key_encoding(record, rules));
    by_schema.map(Cow::Owned).or_else(|| encoding_of(record.key.as_deref()?).map(Cow::Borrowed))
}
