//! A file of cases: what happens in each, and when.

use std::collections::BTreeMap;

use serde_json::json;
use strum::VariantArray;

use super::{
    expectation::Expectation,
    names,
    script::Script,
    values::{each, milliseconds, text},
};
use crate::{
    config::{
        Config,
        document::{Field, Mistake, Section, json_in},
        is_topic_name,
    },
    engine::Verb,
    model::Event,
    tools::rehearsal::{START_MS, sample::Plain},
};

const TOP: [&str; 2] = ["env", "cases"];

pub struct Case {
    pub name: String,
    pub line: usize,
    /// Each with its time, in the order of those.
    pub events: Vec<(u64, Event)>,
    pub script: Script,
    pub decisions: Vec<Decision>,
    /// When the clock stops. By default, once only a person could change anything.
    pub until_ms: Option<u64>,
    pub expectation: Expectation,
}

/// What a person does with the step's open operations.
pub struct Decision {
    pub at_ms: u64,
    pub step: String,
    pub action: Verb,
}

/// For the config's `${NAME}`.
pub fn read_variables(root: &Field) -> Result<BTreeMap<String, String>, Mistake> {
    let entries = root.section_with(&TOP)?.optional("env", Field::entries)?.unwrap_or_default();
    entries.iter().map(|entry| Ok((entry.key.to_owned(), text(&entry.value)?))).collect()
}

pub fn read_all(root: &Field, config: &Config) -> Result<Vec<Case>, Mistake> {
    let mut cases: Vec<Case> = Vec::new();
    for field in root.section_with(&TOP)?.required("cases")?.one_or_more()? {
        let case = read(&field, config)?;
        if let Some(first) = cases.iter().find(|other| other.name == case.name) {
            return Err(
                field.mistake(format!("the case on line {} has this name too. Rename one.", first.line))
            );
        }
        cases.push(case);
    }
    Ok(cases)
}

fn read(field: &Field, config: &Config) -> Result<Case, Mistake> {
    let section = field.section_with(&["name", "events", "responses", "decisions", "until", "expect"])?;
    let until_ms = section.optional("until", milliseconds)?;
    let decisions = |field: &Field| each(field, |field| read_decision(field, config, until_ms));
    Ok(Case {
        name: text(&section.required("name")?)?,
        line: field.node.at.line,
        events: read_events(&section.required("events")?, config, until_ms)?,
        script: section.optional("responses", |field| Script::read(field, config))?.unwrap_or_default(),
        decisions: section.optional("decisions", decisions)?.unwrap_or_default(),
        until_ms,
        expectation: Expectation::read(&section, config)?,
    })
}

fn read_time(section: &Section, until_ms: Option<u64>) -> Result<Option<u64>, Mistake> {
    section.optional("at", |field| match milliseconds(field)? {
        at_ms if until_ms.is_some_and(|until_ms| at_ms > until_ms) => {
            Err(field.mistake("is after the case's `until`, so it would never come. Change one of them."))
        }
        at_ms => Ok(at_ms),
    })
}

fn read_events(field: &Field, config: &Config, until_ms: Option<u64>) -> Result<Vec<(u64, Event)>, Mistake> {
    let mut events: Vec<(u64, Event)> = Vec::new();
    for (number, field) in (1..).zip(field.one_or_more()?) {
        let section = field.section_with(&[&Plain::MEMBERS[..], &["at", "age"]].concat())?;
        let last_ms = events.last().map_or(0, |(at_ms, _)| *at_ms);
        let at_ms = read_time(&section, until_ms)?.unwrap_or(last_ms);
        if at_ms < last_ms {
            return Err(
                field.mistake("comes before the event above it. List events in the order of their times.")
            );
        }
        let age_ms = section.optional("age", milliseconds)?;
        let created_ms = START_MS + at_ms as i64 - age_ms.unwrap_or(0) as i64;
        let mut event = read_plain(&section)?.event(number, config, created_ms);
        // A second delivery is of the same row.
        if let Some((_, first)) = events.iter().find(|(_, first)| first.id == event.id && age_ms.is_none()) {
            event.created_ms = first.created_ms;
        }
        events.push((at_ms, event));
    }
    Ok(events)
}

fn read_plain(section: &Section) -> Result<Plain, Mistake> {
    section.optional("topic", |field| {
        field.parsed("a topic's name", |name| is_topic_name(name).then_some(()))
    })?;
    section.optional("headers", Field::entries)?;
    let mut plain = json!({ "payload": {} });
    for member in Plain::MEMBERS {
        if let Some(field) = section.get(member) {
            let is_json = matches!(member, "headers" | "payload");
            plain[member] = if is_json { json_in(&field) } else { text(&field)?.into() };
        }
    }
    Ok(serde_json::from_str(&plain.to_string()).expect("each member has been checked"))
}

fn read_decision(field: &Field, config: &Config, until_ms: Option<u64>) -> Result<Decision, Mistake> {
    let section = field.section_with(&["at", "step", "action"])?;
    section.required("at")?;
    let (step, steps) = (section.required("step")?, names::steps(config));
    // The others need more than a word, or change no state.
    let fits = |verb: &&Verb| {
        use Verb::*;
        matches!(verb, Confirm | Retry | Reconcile | Cancel | Compensate | Hold | Release | Approve | Reject)
    };
    let verbs: Vec<(&str, Verb)> =
        Verb::VARIANTS.iter().filter(fits).map(|verb| (verb.into(), *verb)).collect();
    Ok(Decision {
        at_ms: read_time(&section, until_ms)?.unwrap_or_default(),
        step: names::find(&steps, step.source()?).map_err(|why| step.mistake(why))?.name.clone(),
        action: section.required("action")?.choice(&verbs)?,
    })
}
