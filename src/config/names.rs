//! The values of a config that go into event IDs, operation keys and memos, and what its `changes`
//! section says of them.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::{
    Webhooks, Workflow,
    error::Mistake,
    field::{Field, Section},
    keys, reload,
};
use crate::model::{self, DecodeRules, Name, NameKind, Shape, short_hash};

/// The keys of `decode` that [`Decoding`] has.
const DECODING_KEYS: [&str; 4] = ["shape", "id", "key", "payload"];

pub struct Names {
    /// Those that count on the shards of topics.
    pub of_topics: Vec<Name>,
    /// Those that count on the shard of inbound events.
    pub of_inbound: Vec<Name>,
    same: Vec<String>,
    new: Vec<String>,
}

/// The value of a [`NameKind::Decoding`].
#[derive(Deserialize)]
struct Decoding {
    #[serde(default)]
    shape: Shape,
    id: Option<model::Field>,
    key: Option<model::Field>,
    payload: Option<model::Field>,
}

impl Names {
    pub(super) fn read(
        top: &Section,
        deployment: &str,
        workflows: &[Arc<Workflow>],
        webhooks: &Webhooks,
    ) -> Result<Self, Mistake> {
        let changes = top.section("changes", &keys::CHANGES)?;
        let texts =
            |field: &Field| field.one_or_more()?.iter().map(Field::text).collect::<Result<Vec<_>, _>>();
        let same = changes.optional("same", texts)?.unwrap_or_default();
        let new = changes.optional("new", texts)?.unwrap_or_default();
        if let Some(field) = changes.get("new").filter(|_| new.iter().any(|change| same.contains(change))) {
            return Err(field.mistake("has a change that `same` has too. Keep it in one of them."));
        }
        let of_workflows: Vec<Name> =
            workflows.iter().flat_map(|workflow| names_in_definition(workflow.definition())).collect();
        let deployment = vec![Name::new(NameKind::Deployment, "", deployment)];
        Ok(Self {
            of_topics: [decode_names(top)?, of_workflows.clone()].concat(),
            of_inbound: [deployment, endpoint_names(top, webhooks)?, of_workflows].concat(),
            same,
            new,
        })
    }

    pub fn is_declared_same(&self, name: &Name) -> bool {
        self.same.contains(&name.to_string())
    }

    pub fn is_declared_new(&self, name: &Name) -> bool {
        self.new.contains(&name.to_string())
    }

    /// Whether the topic is declared to have events of its own, however like another topic's they are.
    pub fn is_new_topic(&self, topic: &str) -> bool {
        self.new.iter().any(|change| change.strip_prefix("topic=") == Some(topic))
    }
}

/// Those of a workflow's definition, from the config or from a journal of any release.
pub fn names_in_definition(definition: &str) -> Vec<Name> {
    let Ok(Value::Object(mut workflow)) = serde_json::from_str(definition) else { return Vec::new() };
    let Some(Value::String(id)) = workflow.remove("id") else { return Vec::new() };
    workflow.retain(|key, _| !["format", "name", "ordering"].contains(&key.as_str()));
    let workflow = Value::Object(workflow);
    let list = |key: &str| workflow[key].as_array().map(Vec::as_slice).unwrap_or_default();
    let hash = |value: &Value| short_hash(value.to_string().as_bytes());

    let types = list("types").iter().map(hash).collect();
    let targets = list("steps").iter().map(|step| hash(&step["target"])).collect();
    let mut names = vec![Name {
        traits: vec![types, targets],
        content: Some(hash(&workflow)),
        ..Name::new(NameKind::Workflow, "", &id)
    }];
    // Without an identity, one event has one run, and a receipt stops its copies whatever the steps are called.
    if !list("identity").is_empty() {
        names.push(Name::new(NameKind::Identity, &id, &code_digest(&workflow["identity"].to_string())));
        names.extend(list("steps").iter().map(|step| Name {
            traits: vec![vec![hash(&step["target"])]],
            ..Name::new(NameKind::Step, &id, step["id"].as_str().unwrap_or_default())
        }));
    }
    names
}

/// Today's rules, with the settings that a [`NameKind::Decoding`] has recorded.
pub fn rules_under(decoding: &Name, today: &DecodeRules) -> Option<DecodeRules> {
    let Decoding { shape, id, key, payload } = serde_json::from_str(&decoding.value).ok()?;
    Some(DecodeRules { shape, id, key, payload, kind: None, created_at: None, ..today.clone() })
}

fn decode_names(top: &Section) -> Result<Vec<Name>, Mistake> {
    let (section, mut settings) = (top.section("decode", &keys::DECODE)?, serde_json::Map::new());
    for key in DECODING_KEYS {
        if let Some(field) = section.get(key) {
            settings.insert(key.to_owned(), field.text()?.into());
        }
    }
    let id =
        Name::new(NameKind::EventId, "", settings.get("id").and_then(Value::as_str).unwrap_or("detected"));
    Ok(vec![id, Name::new(NameKind::Decoding, "", &Value::Object(settings).to_string())])
}

fn endpoint_names(top: &Section, webhooks: &Webhooks) -> Result<Vec<Name>, Mistake> {
    let written = top.section("webhooks", &keys::WEBHOOKS)?.optional("endpoints", Field::entries)?;
    let mut names = Vec::new();
    for (endpoint, entry) in webhooks.endpoints.iter().zip(written.unwrap_or_default()) {
        let section = entry.value.section(&keys::ANY_ENDPOINT)?;
        let Some(events) = section.get("events") else { continue };
        let verify = section.required("verify")?.text()?;
        // A secret that stands in the file must not reach the journal, even as a hash.
        let secret_place = section.get("secret").filter(Field::is_map);
        names.push(Name {
            traits: vec![vec![short_hash(verify.as_bytes())]],
            content: secret_place.map(|place| short_hash(&reload::digest(place.node).0)),
            ..Name::new(NameKind::Endpoint, "", &endpoint.id)
        });
        let id = events.section(&keys::WEBHOOK_EVENTS)?.optional("id", Field::source)?;
        names.push(Name::new(NameKind::DeliveryId, &endpoint.id, &id.map_or(verify, code_digest)));
    }
    Ok(names)
}

/// Short enough to type. A space just inside `{{ }}` changes no value, so it does not count.
fn code_digest(code: &str) -> String {
    let tight = code.replace("{{ ", "{{").replace(" }}", "}}");
    format!("{:08x}", short_hash(tight.as_bytes()) >> 32)
}
