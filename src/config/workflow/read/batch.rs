//! Reads a step's `batch`.

use super::http::tree;
use crate::{
    config::{
        error::Mistake,
        field::{Field, Section},
        keys,
        rules::read_rules,
    },
    render::{
        batch::BatchDefinition,
        definition::{BodyDefinition, StepDefinition},
    },
};

const MAX_BYTES: u64 = 4 << 20;
const MAX_WAIT_MS: u64 = 60_000;
/// Each of these is about one operation's call.
const NOT_WITH_A_BATCH: [(&str, &str); 5] = [
    ("for_each", "its items go one after another. To send a list in one call, put it into `request.json`"),
    ("key", "a batch has a key of its own"),
    ("lookup", "one event's lookup cannot settle a whole batch"),
    ("confirm", "one event's webhook cannot settle a whole batch"),
    ("precondition", "its answer would go stale while the batch fills"),
];

/// `call` is what the step sends for one event.
pub fn read_batch(field: &Field, step: &Section, call: &StepDefinition) -> Result<BatchDefinition, Mistake> {
    if let Some((other, why)) = NOT_WITH_A_BATCH.iter().find_map(|(key, why)| Some((step.get(key)?, why))) {
        return Err(other.mistake(format!("does not go with `batch`: {why}.")));
    }
    let section = field.section(&keys::BATCH)?;
    match call.request.as_ref().map(|request| &request.body) {
        Some(BodyDefinition::Json(_) | BodyDefinition::Payload) => {}
        _ if call.sql.is_some() => section.only(&["size", "wait", "bytes"])?,
        _ => return Err(field.mistake("needs a step that sends JSON or runs `sql`.")),
    }
    let ndjson = section.value("format", |field| field.choice(&[("json", false), ("ndjson", true)]))?;
    if let Some(json) = section.get("json").filter(|_| ndjson) {
        return Err(json.mistake("does not go with `format: ndjson`, which has nothing around its lines."));
    }
    if let Some(reader) =
        section.get("index").or(section.get("rules")).filter(|_| section.get("results").is_none())
    {
        return Err(reader.mistake("needs `results`, to say where each item's result is."));
    }
    if let Some(results) =
        section.get("results").filter(|_| section.get("rules").or(step.get("outputs")).is_none())
    {
        return Err(
            results.mistake("needs `rules` to say which results are failures, or all would pass for done.")
        );
    }
    let wait_ms = section.value("wait", Field::duration)?.as_millis() as u64;
    let bytes = section.value("bytes", |field| field.size(1))?;
    for (key, is_over, limit) in [("wait", wait_ms > MAX_WAIT_MS, "1m"), ("bytes", bytes > MAX_BYTES, "4MiB")]
    {
        if is_over {
            return Err(section.required(key)?.mistake(format!("is over the limit of {limit}.")));
        }
    }
    Ok(BatchDefinition {
        size: section.value("size", |field| field.count(1..=1_000))?,
        wait_ms,
        bytes,
        ndjson,
        json: section.optional("json", tree)?,
        results: section.optional("results", Field::template)?,
        index: section.optional("index", Field::template)?,
        rules: read_rules(&section)?,
    })
}
