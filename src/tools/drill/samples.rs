//! The user's sample events, and the variants that a drill makes of them.

use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{
    config::{Config, Workflow, is_older},
    model::{Code, Decoded, Event, EventId, Payload, Problem},
    tools::{
        Failure,
        check::Matching,
        open_input,
        rehearsal::{
            START_MS,
            sample::{self, Entry},
        },
    },
};

const MAX_SAMPLES: usize = 200;
/// How many values of a payload are tried, in search of its version.
const MAX_VALUES: usize = 2000;

#[derive(Clone)]
pub struct Sample {
    /// Its place in the file, from 1.
    pub number: usize,
    pub event: Event,
}

#[derive(Default)]
pub struct Samples {
    pub events: Vec<Sample>,
    pub unreadable: Vec<(usize, Problem)>,
    /// The first entry that was left out for the limit.
    pub cut_at: Option<usize>,
}

pub fn beside(config_file: &Path, config: &Config) -> Result<PathBuf, Problem> {
    let own = config_file.with_extension("jsonl");
    [own.clone(), config_file.with_file_name("samples.jsonl")]
        .into_iter()
        .find(|path| path.is_file())
        .ok_or_else(|| {
            let why =
                format!("there are no sample events. Name a file of them, or save one as {}.", own.display());
            Problem::new(Code::NoSamples, format!("{why} {}", what_to_supply(config)))
        })
}

pub fn what_to_supply(config: &Config) -> String {
    let kind = config.workflows.iter().flat_map(|workflow| Matching::of(workflow).types).next();
    let line =
        serde_json::json!({ "type": kind.as_deref().unwrap_or("OrderPaid"), "key": "42", "payload": {} });
    format!(
        "Each line is a record as `kcat -J` prints it, or is like {line} with the fields that your steps read."
    )
}

impl Samples {
    pub fn read(path: &Path, config: &Config) -> Result<Self, Failure> {
        let mut samples = Self::default();
        for (number, item) in (1..).zip(sample::entries(open_input(path)?, config, START_MS)) {
            if samples.events.len() + samples.unreadable.len() == MAX_SAMPLES {
                samples.cut_at = Some(number);
                break;
            }
            let entry =
                item.map_err(|error| Problem::new(error.code(), format!("{}, {error}", path.display())))?;
            let decoded = match entry {
                Entry::Plain(event) => Decoded::Event(event),
                Entry::Record(record) => crate::registry::decode(&record, config)?,
            };
            match decoded {
                Decoded::Event(event) => samples.add(number, event),
                Decoded::Invalid(invalid) => samples.unreadable.push((number, invalid.problem)),
                Decoded::Skip(_) => {}
            }
        }
        Ok(samples)
    }

    fn add(&mut self, number: usize, mut event: Event) {
        if !self.events.iter().any(|known| (&known.event.id, known.event.digest) == (&event.id, event.digest))
        {
            // Or last month's export would be late in every scenario.
            event.created_ms = event.created_ms.and(Some(START_MS));
            self.events.push(Sample { number, event });
        }
    }
}

impl Sample {
    /// Another event for the same key, with one value raised so that its version is higher.
    pub fn successor(&self, workflow: &Workflow) -> Option<Self> {
        let version = |event: &Event| workflow.lateness.version_of(&workflow.name, event).ok().flatten();
        let own = version(&self.event)?;
        let base = Event { id: EventId::new(&self.event.topic, "a newer event"), ..self.event.clone() };
        let payload = match &base.payload {
            Payload::Json(bytes) => serde_json::from_slice(bytes).unwrap_or_default(),
            _ => Value::Null,
        };
        let in_payload = each_raised(&payload)
            .map(|changed| Event { payload: Payload::Json(changed.to_string().into()), ..base.clone() });
        let in_headers = base.headers.iter().enumerate().filter_map(|(at, (_, value))| {
            let mut event = base.clone();
            std::sync::Arc::make_mut(&mut event.headers)[at].1 =
                Some(raised(str::from_utf8(value.as_ref()?).ok()?)?.into());
            Some(event)
        });
        let is_newer = |event: &Event| {
            workflow.matches(event) == Ok(true)
                && version(event).is_some_and(|other| is_older(&own, &other) == Some(true))
        };
        in_payload.take(MAX_VALUES).chain(in_headers).find(is_newer).map(|event| Self { number: 0, event })
    }
}

/// Copies of the value, each with one whole number or time in it raised.
fn each_raised(value: &Value) -> Box<dyn Iterator<Item = Value> + '_> {
    fn within<'a>(
        whole: &'a Value,
        index: impl serde_json::value::Index + Copy + 'a,
    ) -> impl Iterator<Item = Value> + 'a {
        each_raised(&whole[index]).map(move |part| {
            let mut copy = whole.clone();
            copy[index] = part;
            copy
        })
    }
    match value {
        Value::Object(members) => Box::new(members.keys().flat_map(move |name| within(value, name))),
        Value::Array(items) => Box::new((0..items.len()).flat_map(move |at| within(value, at))),
        Value::String(text) => Box::new(raised(text).map(Value::from).into_iter()),
        other => Box::new(other.as_u64().map(|number| Value::from(number.saturating_add(1))).into_iter()),
    }
}

fn raised(text: &str) -> Option<String> {
    let time = || text.parse::<Timestamp>().ok()?.checked_add(SignedDuration::from_secs(1)).ok();
    let number = text.parse::<u128>().ok().map(|number| number.saturating_add(1).to_string());
    number.or_else(|| time().map(|time| time.to_string()))
}
