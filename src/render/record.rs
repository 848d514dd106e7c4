//! A step's `message`: the record that it writes to a Kafka topic.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    definition::Tree,
    error::Mistake,
    http::invalid,
    template::{CompileContext, Scope, Source, Template, write_text},
    tree::TreeTemplate,
};
use crate::model::{Event, Payload, Problem, Request, is_topic_name};

/// Among a request's headers, the record's own key. No real header has this name.
pub const RECORD_KEY: &str = "(key)";
/// The header that carries the operation key, where Debezium puts an event's ID.
pub const ID_HEADER: &str = "id";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordDefinition {
    pub topic: Source,
    /// `None` is the event's.
    pub key: Option<Source>,
    pub headers: Vec<(String, Source)>,
    /// `None` is the payload.
    pub json: Option<Tree>,
}

pub struct RecordTemplate {
    topic: Template,
    /// With the key, if it is stated.
    headers: Vec<(String, Template)>,
    json: Option<TreeTemplate>,
}

impl RecordTemplate {
    pub fn compile(stored: &RecordDefinition, context: &CompileContext) -> Result<Self, Mistake> {
        let topic = Template::compile(&stored.topic, &context.child("topic"))?;
        if topic.constant().is_some_and(|name| !is_topic_name(&name)) {
            return Err(context.child("topic").mistake(&stored.topic, "not a topic name."));
        }
        let key = stored.key.iter().map(|source| (RECORD_KEY, source, context.child("key")));
        let headers = stored
            .headers
            .iter()
            .map(|(name, source)| (&**name, source, context.child("headers").child(name)));
        let compile =
            |(name, source, context)| Ok((str::to_owned(name), Template::compile(source, &context)?));
        Ok(Self {
            topic,
            headers: key.chain(headers).map(compile).collect::<Result<_, Mistake>>()?,
            json: stored
                .json
                .as_ref()
                .map(|tree| TreeTemplate::compile(tree, &context.child("json")))
                .transpose()?,
        })
    }

    pub fn constant_topic(&self) -> Option<String> {
        self.topic.constant()
    }

    pub fn uses_environment(&self) -> bool {
        self.topic.uses_environment()
            || self.headers.iter().any(|(_, template)| template.uses_environment())
            || self.json.iter().any(TreeTemplate::uses_environment)
    }

    pub fn render(&self, event: &Event, scope: &Scope) -> Result<Request, Problem> {
        let topic = self.topic.text(scope)?;
        if !scope.masked && !is_topic_name(&topic) {
            return Err(invalid(&self.topic, "must give up to 249 letters, digits, `.`, `_` and `-`."));
        }
        let states_key = self.headers.first().is_some_and(|(name, _)| name == RECORD_KEY);
        let own_key = event.key.clone().filter(|_| !states_key).map(|key| (RECORD_KEY.to_owned(), key));
        let mut headers = Vec::from_iter(own_key);
        for (name, template) in &self.headers {
            let mut text = String::new();
            let is_null = template.with_value(scope, |value| {
                if value.is_none() { Ok(true) } else { write_text(value, &mut text).map(|()| false) }
            })?;
            headers.extend((!is_null).then(|| (name.clone(), text)));
        }
        let body = match (&self.json, &event.payload) {
            (Some(tree), _) => {
                let mut json = String::new();
                tree.write_json(scope, &mut json).map(|()| json.into())?
            }
            (None, Payload::Null) => Bytes::new(),
            (None, Payload::Json(bytes) | Payload::Bytes(bytes)) => bytes.clone(),
        };
        Ok(Request {
            key: scope.keys().key.clone(),
            method: "PRODUCE".to_owned(),
            path: topic,
            headers,
            body,
        })
    }
}
