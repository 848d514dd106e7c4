//! Reads a step's `message`.

use super::http::tree;
use crate::{
    config::{
        KafkaTarget,
        error::Mistake,
        field::{Entry, Field, Section},
        keys,
    },
    render::{
        definition::Tree,
        lookup::{LookupDefinition, Timing},
        record::{ID_HEADER, RecordDefinition},
        template::Source,
    },
};

/// With the lookup that every Kafka step has. The target gives its answer as a status.
pub fn read_record(
    step: &Section,
    target: &str,
    kafka: &KafkaTarget,
) -> Result<(RecordDefinition, LookupDefinition), Mistake> {
    if let Some(extra) = ["lookup", "idempotency", "key"].into_iter().find_map(|key| step.get(key)) {
        return Err(extra.mistake(
            "does not go with `message`: Oncebox looks for the operation key on the topic itself. The record's key \
             is `message.key`.",
        ));
    }
    let section = step.required("message")?.section(&keys::MESSAGE)?;
    let topic = section.required("topic")?;
    let header = |Entry { key, at, value }: Entry| match key {
        ID_HEADER => Err(value.mistake_at(at, "carries the operation key. Give this header another name.")),
        _ => Ok((key.to_owned(), value.template()?)),
    };
    let headers = |field: &Field| field.named_entries()?.into_iter().map(header).collect();
    let record = RecordDefinition {
        topic: topic.template()?,
        key: section.optional("key", Field::template)?,
        headers: section.optional("headers", headers)?.unwrap_or_default(),
        json: section.optional("json", tree)?,
    };
    let by_status = |status: u16| Source { text: format!("response.status == {status}"), at: topic.node.at };
    let question =
        RecordDefinition { topic: topic.template()?, key: None, headers: Vec::new(), json: Some(Tree::Null) };
    let lookup = LookupDefinition {
        target: target.to_owned(),
        request: None,
        sql: None,
        found: by_status(200),
        absent: Some(by_status(404)),
        provider_id: None,
        outputs: Vec::new(),
        timing: Timing {
            lag_ms: kafka.lag.as_millis() as u64,
            before_send: false,
            attempts: 100,
            initial_ms: 500,
            max_ms: 10_000,
            recheck_ms: 60_000,
        },
        message: Some(question),
    };
    Ok((record, lookup))
}
