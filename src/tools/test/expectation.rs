//! A case's `expect`.

use std::{fmt, ops::RangeInclusive};

use strum::IntoEnumIterator;

use super::{
    names::{self, Caller},
    values::{Body, each, headers, milliseconds, text},
};
use crate::{
    config::{
        Config,
        document::{Field, Mistake, Section, suggest},
    },
    model::{Code, OperationState},
};

pub struct Expectation {
    /// All of them, in order.
    pub requests: Option<Vec<ExpectedRequest>>,
    /// For each step that is named, those of all its operations.
    pub states: Vec<(String, Vec<ExpectedState>)>,
    /// The events that are held before any workflow runs for them.
    pub held_events: Vec<Code>,
}

/// What is left out may be anything.
pub struct ExpectedRequest {
    pub step: String,
    pub at_ms: Option<RangeInclusive<u64>>,
    pub method: Option<String>,
    pub path: Option<String>,
    pub headers: Vec<(String, String)>,
    pub body: Option<Body>,
    pub contains: Vec<String>,
}

pub struct ExpectedState {
    pub state: OperationState,
    pub code: Option<Code>,
}

impl Expectation {
    pub fn read(case: &Section, config: &Config) -> Result<Self, Mistake> {
        let nothing = |field: &Field| {
            field.mistake("the case expects nothing, so it could never fail. Give `expect` some `requests` or `states`.")
        };
        let field = case.get("expect").ok_or_else(|| nothing(case.field()))?;
        let section = field.section_with(&["requests", "states", "held_events"])?;
        let callers = names::callers(config);
        let requests = |field: &Field| each(field, |field| ExpectedRequest::read(field, &callers));
        let codes = |field: &Field| each(field, |field| read_code(field, field.source()?));
        let expectation = Self {
            requests: section.optional("requests", requests)?,
            states: section.optional("states", |field| read_states(field, config))?.unwrap_or_default(),
            held_events: section.optional("held_events", codes)?.unwrap_or_default(),
        };
        let Self { requests, states, held_events } = &expectation;
        if requests.is_none() && states.is_empty() && held_events.is_empty() {
            return Err(nothing(&field));
        }
        Ok(expectation)
    }
}

impl ExpectedRequest {
    /// A map, or only the step's name.
    fn read(field: &Field, callers: &[Caller]) -> Result<Self, Mistake> {
        let name = |field: &Field| {
            Ok(names::find(callers, field.source()?).map_err(|why| field.mistake(why))?.name.clone())
        };
        if !field.is_map() {
            let (at_ms, method, path, headers, body, contains) = Default::default();
            return Ok(Self { step: name(field)?, at_ms, method, path, headers, body, contains });
        }
        let section =
            field.section_with(&["step", "at", "method", "path", "headers", "json", "text", "contains"])?;
        Ok(Self {
            step: name(&section.required("step")?)?,
            at_ms: section.optional("at", read_times)?,
            method: section.optional("method", text)?.map(|method| method.to_uppercase()),
            path: section.optional("path", text)?,
            headers: headers(&section)?,
            body: Body::read(&section)?,
            contains: section.optional("contains", |field| each(field, text))?.unwrap_or_default(),
        })
    }
}

fn read_times(field: &Field) -> Result<RangeInclusive<u64>, Mistake> {
    match each(field, milliseconds)?[..] {
        [exact] => Ok(exact..=exact),
        [first, last] if first <= last => Ok(first..=last),
        _ => Err(field.mistake("expected a time, or the earliest and the latest as in [1s, 2s].")),
    }
}

fn read_states(field: &Field, config: &Config) -> Result<Vec<(String, Vec<ExpectedState>)>, Mistake> {
    let (steps, mut states) = (names::steps(config), Vec::new());
    for entry in field.entries()? {
        let step = names::find(&steps, entry.key).map_err(|why| field.mistake_at(entry.at, why))?;
        states.push((step.name.clone(), each(&entry.value, ExpectedState::read)?));
    }
    Ok(states)
}

impl ExpectedState {
    /// `held`, or `held REJECTED`.
    fn read(field: &Field) -> Result<Self, Mistake> {
        let written = field.source()?.trim();
        let (name, code) = written.split_once(' ').map_or((written, None), |(name, code)| (name, Some(code)));
        let state = OperationState::iter().find(|state| state.name() == name).ok_or_else(|| {
            let names: Vec<_> = OperationState::iter().map(OperationState::name).collect();
            field.mistake(format!("`{name}` is no state. {}", suggest(name, &names)))
        })?;
        Ok(Self { state, code: code.map(|code| read_code(field, code.trim())).transpose()? })
    }
}

impl fmt::Display for ExpectedState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.state.name())?;
        self.code.iter().try_for_each(|code| write!(out, " {code}"))
    }
}

fn read_code(field: &Field, name: &str) -> Result<Code, Mistake> {
    match Code::from(name) {
        Code::Other(_) => Err(field.mistake(format!(
            "`{name}` is no code. Write one from the error reference, in capitals, such as REJECTED."
        ))),
        code => Ok(code),
    }
}
