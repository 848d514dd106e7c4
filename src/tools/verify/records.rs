//! From a row to the record that Debezium's router would make of it, and from those to a file.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{Failure, judge::Missing, outbox::Row, sorter::lines_of};
use crate::{
    config::{Config, is_topic_name},
    decode::decode,
    model::{Code, DecodeRules, Decoded, Field, Problem, Record, Shape, placement},
    registry,
};

const ROUTED_BY: &str = "${routedByValue}";

/// The router's `route.topic.replacement`.
pub struct Route {
    before: String,
    /// `None` where every row goes to one topic.
    after: Option<String>,
}

impl Route {
    pub fn new(text: &str) -> Result<Self, Failure> {
        let (before, after) =
            text.split_once(ROUTED_BY).map_or((text, None), |(before, after)| (before, Some(after)));
        if is_topic_name(&text.replacen(ROUTED_BY, "x", 1)) && !text.ends_with('.') {
            return Ok(Self { before: before.to_owned(), after: after.map(str::to_owned) });
        }
        Err(Problem::new(
            Code::BadRequest,
            format!("--route is a topic's name, which may hold {ROUTED_BY} once. Put it in single quotes."),
        )
        .into())
    }

    pub fn topic(&self, value: &str) -> String {
        let Self { before, after } = self;
        after.as_ref().map_or_else(|| before.clone(), |after| format!("{before}{value}{after}"))
    }

    pub fn may_give(&self, topic: &str) -> bool {
        let rest = topic.strip_prefix(&self.before);
        rest.is_some_and(|rest| self.after.as_ref().map_or(rest.is_empty(), |after| rest.ends_with(after)))
    }
}

/// What is compared of a row.
#[derive(Serialize, Deserialize)]
pub struct Seen {
    /// Its place among the rows.
    pub number: usize,
    pub id: String,
    pub created_ms: Option<i64>,
    /// `None` if the config's `decode` expects another shape than the router's.
    pub digest: Option<String>,
    pub placement: Option<u32>,
    /// The IDs of the workflows that take it. `None` where that cannot be told.
    pub workflows: Option<Vec<String>>,
}

/// Also returns its record, if the config can read that.
pub fn read(
    row: Row,
    topic: &str,
    number: usize,
    config: &Config,
    key_encoding: Option<&str>,
) -> Result<(Seen, Option<Record>), Problem> {
    let header = |name: &str, value: Option<Vec<u8>>| (Bytes::from(name.to_owned()), value.map(Bytes::from));
    let mut record = Record {
        topic: topic.into(),
        partition: 0,
        offset: 0,
        timestamp_ms: None,
        key: None,
        headers: [header("id", row.id)].into(),
        value: None,
    };
    let Decoded::Event(bare) =
        decode(&record, &DecodeRules { shape: Shape::Opaque, ..DecodeRules::default() })
    else {
        let message =
            "a row's ID is null, empty, binary or too long, so it is no event's. Check --id-column.";
        return Err(Problem::new(Code::OutboxUnreadable, message));
    };
    let id = bare.id.to_string();
    let named = |stated: &Option<Field>, usual: &str, value| match stated {
        Some(Field::Header(name)) => header(name, value),
        _ => header(usual, value),
    };
    let created = row.created.map(|time| time.to_string().into_bytes());
    record.headers = [
        named(&config.decode.id, "id", Some(id.clone().into_bytes())),
        named(&config.decode.kind, "eventType", row.kind),
        named(&config.decode.created_at, "createdAt", created),
    ]
    .into();
    // Beside a key in JSON, a string in the value is taken for one that the converter has quoted.
    let is_json = matches!(key_encoding, Some("json" | "json_schema"));
    record.value = row
        .payload
        .map(|bytes| if is_json && bytes.starts_with(b"\"") { quoted(&bytes) } else { bytes }.into());
    record.key = row.key.map(|key| encoded(key, key_encoding).into());

    let event = match registry::decode(&record, config)? {
        Decoded::Event(event) => Some(event),
        _ => None,
    };
    let seen = Seen {
        number,
        id: event.as_ref().map_or(id, |event| event.id.to_string()),
        created_ms: row.created.map(|time| time.as_millisecond()),
        digest: event.as_ref().map(|event| event.digest.to_string()),
        placement: record.key.as_deref().map(placement),
        workflows: event.as_ref().map(|event| {
            let taking = config.workflows.iter().filter(|workflow| workflow.matches(event) != Ok(false));
            taking.map(|workflow| workflow.id.clone()).collect()
        }),
    };
    Ok((seen, event.map(|_| record)))
}

/// As the topic's other keys are written, since those bytes choose the partition.
fn encoded(key: Vec<u8>, encoding: Option<&str>) -> Vec<u8> {
    match encoding {
        Some("json") => quoted(&key),
        Some("json_schema") => {
            [br#"{"schema":{"type":"string","optional":false},"payload":"#, &quoted(&key)[..], b"}"].concat()
        }
        _ => key,
    }
}

fn quoted(text: &[u8]) -> Vec<u8> {
    Value::from(String::from_utf8_lossy(text)).to_string().into_bytes()
}

/// Every row's line, until it is known which are missing.
pub struct Spool<'a> {
    lines: BufWriter<File>,
    /// Gets its name once it is whole.
    out: NamedTempFile,
    path: &'a Path,
}

impl<'a> Spool<'a> {
    pub fn new(path: &'a Path) -> Result<Self, Problem> {
        if path.symlink_metadata().is_ok() {
            return Err(not_written(path, "it exists already. Name a new file"));
        }
        let out = NamedTempFile::new_in(path.parent().unwrap_or(path))
            .map_err(|error| not_written(path, error.kind()))?;
        Ok(Self { lines: BufWriter::new(tempfile::tempfile().map_err(super::no_room)?), out, path })
    }

    /// The line is empty where no file of records could hold the row.
    pub fn add(&mut self, record: Option<&Record>) -> io::Result<()> {
        writeln!(self.lines, "{}", record.and_then(line).unwrap_or_default())
    }

    pub fn write(self, missing: &Missing) -> Result<(), Problem> {
        let Self { lines, out, path } = self;
        if let Some(topic) = &missing.misplaced {
            let why = format!(
                "the keys of {topic} are written in a way that it cannot copy, so a row could run on two shards. {SNAPSHOT}"
            );
            return Err(not_written(path, why));
        }
        let failed = |error: io::Error| not_written(path, error);
        let mut file = BufWriter::new(out.as_file());
        for (number, line) in lines_of(lines).map_err(failed)?.enumerate() {
            let line = line.map_err(failed)?;
            if missing.has(number) && line.is_empty() {
                let why = format!(
                    "a missing row is binary, is over the config's limits, or lacks what its `decode` expects. {SNAPSHOT}"
                );
                return Err(not_written(path, why));
            } else if missing.has(number) {
                writeln!(file, "{line}").map_err(failed)?;
            }
        }
        file.into_inner().map_err(|error| failed(error.into()))?;
        out.persist_noclobber(path).map(drop).map_err(|error| failed(error.error))
    }
}

const SNAPSHOT: &str = "Have Debezium take a snapshot instead";

fn line(record: &Record) -> Option<String> {
    fn text(bytes: &Option<Bytes>) -> Option<Option<&str>> {
        bytes.as_deref().map(str::from_utf8).transpose().ok()
    }
    let headers = record.headers.iter().map(|(name, value)| Some((str::from_utf8(name).ok()?, text(value)?)));
    let headers: Vec<_> = headers.collect::<Option<_>>()?;
    let (key, value) = (text(&record.key)?, text(&record.value)?);
    Some(json!({ "topic": record.topic, "key": key, "headers": headers, "value": value }).to_string())
}

fn not_written(path: &Path, why: impl std::fmt::Display) -> Problem {
    Problem::new(Code::MissingNotWritten, format!("{} was not written: {why}.", path.display()))
}
