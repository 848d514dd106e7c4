//! Inbound events, put to their shard if it is here.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Answer, Caller, Engine, Question, bad_request, list::Names, not_serving, show::outputs};
use crate::{
    config::Config,
    engine::Submitted,
    model::{Definitions, EventState, Fault, Operation, Problem, Record, ShardId},
    runtime::{Mode, Node, time_text},
};

/// A receipt keeps no more of a type, so two longer ones could not be told apart.
const TYPE_CHARS: usize = 128;
const KEY_BYTES: usize = 512;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Submit {
    pub events: Arc<[Submission]>,
    /// The answer is to describe each event's runs.
    pub with_runs: bool,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Submission {
    pub id: String,
    pub kind: String,
    pub key: Option<String>,
    /// `api`, or `webhooks/NAME`.
    pub source: String,
    #[serde(with = "in_base64")]
    #[schemars(with = "String")]
    pub payload: Bytes,
}

/// What became of one event, durably. A run is null unless it was asked for.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Created(Value),
    Replayed(Value),
    /// Its ID is known, with another type, key or payload.
    Mismatch,
    Refused(Problem),
    Full,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Fates {
    /// One for each event, from the owner alone.
    pub fates: Option<Vec<Fate>>,
    pub unreachable: Vec<String>,
}

impl Question for Submit {
    type Answer = Fates;
    const CHANGES: bool = true;

    fn path(&self) -> String {
        "/v1/submit".into()
    }

    async fn answer(self, node: Arc<Node>, _caller: Caller) -> Result<Fates, Problem> {
        let config = node.site.current_config();
        let id = ShardId::new(&config.inbound_topic(), 0);
        // A run from a file has no inbound shard until it is needed.
        let shard = if node.mode == Mode::File { node.start_shard(&id) } else { node.shard(&id) };
        let Some(shard) = shard else { return Ok(Fates::default()) };
        let (clock, today, with_runs) = (node.site.clock, config.clone(), self.with_runs);
        let errand = move |engine: &mut Engine| {
            let now_ms = clock.now().wall_ms;
            let each = self.events.iter().map(|event| event.put_to(engine, &shard.id, now_ms));
            let results = each.collect::<Result<Vec<_>, _>>()?;
            // Every answer but "created" writes nothing, and only the present owner can give it.
            engine.prove_ownership();
            // A draining shard is not full: it, or its next owner, takes them in a moment.
            let must_wait = shard.wants_drain() && results.iter().any(|it| matches!(it, Submitted::Full));
            let earlier = earlier_definitions(engine, &today, &results);
            Ok((!must_wait).then_some((results, earlier)))
        };
        let Some((results, earlier)) = node.change(&id, errand).await?.flatten() else {
            return Ok(Fates { fates: None, unreachable: vec![not_serving(&id)] });
        };
        let names = with_runs.then(|| Names::of(&earlier));
        let runs =
            |event: &EventState| names.as_ref().map_or(Value::Null, |names| runs(event, &config, names));
        let fates = results.into_iter().map(|result| match result {
            Submitted::New(event) => Fate::Created(runs(&event)),
            Submitted::Known(event) => Fate::Replayed(runs(&event)),
            Submitted::Conflict => Fate::Mismatch,
            Submitted::Invalid(problem) => Fate::Refused(problem),
            Submitted::Full => Fate::Full,
        });
        Ok(Fates { fates: Some(fates.collect()), unreachable: Vec::new() })
    }
}

impl Answer for Fates {
    fn merge(&mut self, mut other: Self) {
        self.fates = self.fates.take().or(other.fates);
        self.unreachable.append(&mut other.unreachable);
    }

    fn unreachable(&mut self) -> &mut Vec<String> {
        &mut self.unreachable
    }

    fn is_final(&self) -> bool {
        self.fates.is_some()
    }
}

impl Submission {
    pub fn check(&self) -> Result<(), Problem> {
        if self.kind.trim().is_empty() || self.kind.chars().count() > TYPE_CHARS {
            return Err(bad_request(format!(
                "an event's `type` is a string of 1 to {TYPE_CHARS} characters"
            )));
        }
        if self.key.as_ref().is_some_and(|key| key.is_empty() || key.len() > KEY_BYTES) {
            return Err(bad_request(format!("an event's `key` has 1 to {KEY_BYTES} bytes, or is left out")));
        }
        Ok(())
    }

    fn put_to(&self, engine: &mut Engine, shard: &ShardId, now_ms: i64) -> Result<Submitted, Fault> {
        let result = match engine.submit(self.record(shard, Some(now_ms)))? {
            // An ID of digits with another creation time is a conflict, and each copy is made at its own.
            Submitted::Conflict => engine.submit(self.record(shard, None))?,
            result => result,
        };
        Ok(match result {
            // The digest leaves the type out.
            Submitted::Known(event) if event.kind.as_ref().is_some_and(|kind| *kind != self.kind) => {
                Submitted::Conflict
            }
            result => result,
        })
    }

    fn record(&self, shard: &ShardId, created_ms: Option<i64>) -> Record {
        // As JSON strings, or a text such as `null` or `"a"` would be read as JSON.
        let quoted = |text: &str| Bytes::from(Value::from(text).to_string());
        let created = created_ms.map(time_text);
        let headers = [("id", &self.id), ("eventType", &self.kind), ("source", &self.source)];
        let headers = headers.into_iter().chain(created.iter().map(|time| ("createdAt", time)));
        Record {
            topic: shard.topic.clone(),
            partition: shard.partition,
            offset: 0,
            timestamp_ms: created_ms,
            key: self.key.as_deref().map(quoted),
            headers: headers.map(|(name, value)| (Bytes::from(name), Some(quoted(value)))).collect(),
            value: Some(self.payload.clone()).filter(|payload| **payload != *b"null"),
        }
    }
}

/// Those that the events ran under, and that today's config no longer has.
fn earlier_definitions(engine: &Engine, today: &Config, results: &[Submitted]) -> Definitions {
    let mut earlier = Definitions::default();
    for result in results {
        let (Submitted::New(event) | Submitted::Known(event)) = result else { continue };
        for version in event.operations.iter().filter_map(|operation| operation.workflow) {
            if today.workflows.iter().all(|workflow| workflow.version() != version)
                && let Some(text) = engine.state().definitions.workflows.get(&version)
            {
                earlier.workflows.entry(version).or_insert_with(|| text.clone());
            }
        }
    }
    earlier
}

fn runs(event: &EventState, today: &Config, earlier: &Names) -> Value {
    let describe = |operation: &Operation| {
        let of_today = today.workflows.iter().find(|it| Some(it.version()) == operation.workflow);
        let workflow = of_today.map(|it| &**it).or_else(|| earlier.workflow(operation));
        json!({
            "key": operation.key.to_string(),
            "workflow": workflow.map(|workflow| &workflow.name),
            "step": workflow.and_then(|workflow| workflow.step_of(operation)).map(|step| &step.name),
            "state": operation.state.name(),
            "provider_id": operation.provider_id,
            "outputs": outputs(operation.outputs.as_deref().unwrap_or_default()),
            "problem": operation.problem,
        })
    };
    json!({
        "event_id": event.id.as_ref().map(ToString::to_string),
        "finished": event.is_finished(),
        "operations": event.operations.iter().map(describe).collect::<Vec<_>>(),
    })
}

/// A webhook's body need not be text.
mod in_base64 {
    use serde::{Deserializer, Serializer, de::Error};

    use super::*;

    pub fn serialize<S: Serializer>(bytes: &Bytes, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(from)?).map(Bytes::from).map_err(D::Error::custom)
    }
}
