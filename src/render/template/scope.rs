//! What templates see of an event or a response. Nothing is built until code runs.

use std::{
    cell::{Cell, OnceCell},
    collections::BTreeMap,
    sync::Arc,
};

use bytes::Bytes;
use minijinja::{
    Value,
    value::{Enumerator, Object},
};

use super::{
    Earlier, Names,
    fault::{Fault, MAX_RENDERED_BYTES},
    json::Item,
};
use crate::{
    decode::{header_text, text::without_bom},
    model::{Event, Headers, OperationKey, Payload, Problem, Request, Response, Webhook},
};

const EVENT_MEMBERS: &[&str] = &["id", "type", "key", "topic", "headers", "payload", CREATED_AT];
const CREATED_AT: &str = "created_at";
const OPERATION_MEMBERS: &[&str] = &["key", "id"];
const RESPONSE_MEMBERS: &[&str] = &["status", "headers", "json", "text"];

pub struct Scope<'a> {
    subject: Subject<'a>,
    /// Show `${NAME}` in place of each value from the environment.
    pub masked: bool,
    context: OnceCell<Value>,
    rendered_bytes: Cell<usize>,
}

enum Subject<'a> {
    Event(&'a Event),
    Operation(&'a Event, &'a Keys),
    Response(&'a Response),
    Rule(&'a Request, &'a Response),
    Lookup(&'a Event, &'a Keys, &'a Response),
    Webhook(&'a Webhook),
    /// Its key, and the JSON list of its items.
    Batch(&'a str, &'a Bytes),
}

/// `op` in a template.
pub struct Keys {
    /// What the target is given: `id`, unless the step templates its own.
    pub key: String,
    pub id: OperationKey,
    pub earlier: Earlier,
    /// For a step with `for_each`.
    pub item: Option<Value>,
}

impl Keys {
    pub fn new(id: OperationKey, earlier: Earlier) -> Self {
        Self { key: id.to_string(), id, earlier, item: None }
    }
}

impl<'a> Scope<'a> {
    pub const EVENT: Names = &[("event", EVENT_MEMBERS)];
    pub const OPERATION: Names = &[("event", EVENT_MEMBERS), ("op", OPERATION_MEMBERS), ("steps", &[])];
    pub const LOOKUP: Names = &[
        ("event", EVENT_MEMBERS),
        ("op", OPERATION_MEMBERS),
        ("steps", &[]),
        ("response", RESPONSE_MEMBERS),
    ];
    pub const LIST: Names = &[("event", EVENT_MEMBERS), ("steps", &[])];
    pub const BATCH: Names = &[("batch", &["items", "key"])];
    pub const RESULT: Names = &[("result", &[])];
    pub const WEBHOOK: Names = &[("webhook", &["headers", "json", "text"])];
    pub const RESPONSE: Names = &[("response", RESPONSE_MEMBERS)];
    pub const RULE: Names = &[("request", &["method", "path", "text"]), ("response", RESPONSE_MEMBERS)];

    /// What a step has beyond [`Self::OPERATION`].
    pub fn extra(has_item: bool, is_on_failure: bool) -> Names {
        const ALL: Names =
            &[("item", &[]), ("index", &[]), ("failure", &["step", "index", "code", "response"])];
        &ALL[if has_item { 0 } else { 2 }..if is_on_failure { 3 } else { 2 }]
    }

    pub fn batch(key: &'a str, items: &'a Bytes, masked: bool) -> Self {
        Self::new(Subject::Batch(key, items), masked)
    }

    pub fn event(event: &'a Event) -> Self {
        Self::new(Subject::Event(event), false)
    }

    pub fn operation(event: &'a Event, keys: &'a Keys, masked: bool) -> Self {
        Self::new(Subject::Operation(event, keys), masked)
    }

    pub fn lookup(event: &'a Event, keys: &'a Keys, response: &'a Response) -> Self {
        Self::new(Subject::Lookup(event, keys, response), false)
    }

    pub fn webhook(webhook: &'a Webhook) -> Self {
        Self::new(Subject::Webhook(webhook), false)
    }

    /// Of the operation that a request is being rendered for.
    pub fn keys(&self) -> &'a Keys {
        match self.subject {
            Subject::Operation(_, keys) | Subject::Lookup(_, keys, _) => keys,
            _ => unreachable!("a request is rendered only in an operation's scope"),
        }
    }

    pub fn response(response: &'a Response) -> Self {
        Self::new(Subject::Response(response), false)
    }

    pub fn rule(request: &'a Request, response: &'a Response) -> Self {
        Self::new(Subject::Rule(request, response), false)
    }

    fn new(subject: Subject<'a>, masked: bool) -> Self {
        Self { subject, masked, context: OnceCell::new(), rendered_bytes: Cell::new(0) }
    }

    /// Counts text towards the limit on one request.
    pub fn spend(&self, bytes: usize, label: &str) -> Result<(), Problem> {
        self.rendered_bytes.set(self.rendered_bytes.get() + bytes);
        if self.rendered_bytes.get() > MAX_RENDERED_BYTES {
            Err(Fault::TooLarge.problem(label, "it"))
        } else {
            Ok(())
        }
    }

    pub(super) fn context(&self) -> Value {
        let build = || match self.subject {
            Subject::Event(event) => Value::from_pairs([("event", event_value(event))]),
            Subject::Operation(event, keys) => Value::from_pairs(of_operation(event, keys)),
            Subject::Response(response) => Value::from_pairs(of_response(response)),
            Subject::Rule(request, response) => {
                Value::from_pairs(of_response(response).chain([("request", request_value(request))]))
            }
            Subject::Lookup(event, keys, response) => {
                Value::from_pairs(of_operation(event, keys).chain(of_response(response)))
            }
            Subject::Batch(key, items) => {
                let batch = Members::value([("items", Some(Item::of(items.clone()))), ("key", ready(key))]);
                Value::from_pairs([("batch", batch)])
            }
            Subject::Webhook(webhook) => {
                Value::from_pairs([("webhook", message_value(None, &webhook.headers, &webhook.body))])
            }
        };
        self.context.get_or_init(build).clone()
    }
}

/// A few named members. An absent one is undefined, so that reading it is an error.
#[derive(Debug)]
struct Members(Vec<(&'static str, Item)>);

impl Members {
    fn of<const N: usize>(members: [(&'static str, Option<Item>); N]) -> Self {
        Self(members.into_iter().filter_map(|(name, item)| Some((name, item?))).collect())
    }

    fn value<const N: usize>(members: [(&'static str, Option<Item>); N]) -> Value {
        Value::from_object(Self::of(members))
    }
}

impl Object for Members {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.iter().find(|(name, _)| key.as_str() == Some(name)).map(|(_, item)| item.value())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.iter().map(|(name, _)| Value::from(*name)).collect())
    }
}

fn ready(value: impl Into<Value>) -> Option<Item> {
    Some(Item::Ready(value.into()))
}

fn event_value(event: &Event) -> Value {
    let payload = match &event.payload {
        Payload::Null => ready(()),
        Payload::Json(text) => Some(Item::of(text.clone())),
        Payload::Bytes(bytes) => {
            ready(std::str::from_utf8(bytes).map_or_else(|_| Value::from_bytes(bytes.to_vec()), Value::from))
        }
    };
    let members = Members::of([
        ("id", ready(event.id.to_string())),
        ("type", event.kind.as_deref().and_then(ready)),
        ("key", event.key.as_deref().and_then(ready)),
        ("topic", ready(&*event.topic)),
        ("headers", ready(Value::from_object(RecordHeaders(event.headers.clone())))),
        ("payload", payload),
    ]);
    Value::from_object(EventMembers { members: members.into(), created_ms: event.created_ms })
}

/// The time is formatted only when it is read. It is not among the members that `{{ event }}` writes,
/// since the bytes of a stored workflow's request must not change.
#[derive(Debug)]
struct EventMembers {
    members: Arc<Members>,
    created_ms: Option<i64>,
}

impl Object for EventMembers {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        if key.as_str() != Some(CREATED_AT) {
            return self.members.get_value(key);
        }
        Some(format!("{:.3}", jiff::Timestamp::from_millisecond(self.created_ms?).ok()?).into())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.members.enumerate()
    }
}

#[derive(Debug)]
struct RecordHeaders(Headers);

impl Object for RecordHeaders {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let wanted = key.as_str()?;
        let (_, value) = self.0.iter().rfind(|(name, _)| String::from_utf8_lossy(name) == wanted)?;
        Some(value.as_ref().map_or(Value::from(()), |value| Value::from(header_text(value))))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let names: std::collections::BTreeSet<_> =
            self.0.iter().map(|(name, _)| String::from_utf8_lossy(name)).collect();
        Enumerator::Values(names.iter().map(|name| Value::from(&**name)).collect())
    }
}

fn of_operation(event: &Event, keys: &Keys) -> impl Iterator<Item = (&'static str, Value)> {
    let Keys { earlier, item, .. } = keys;
    let index = item.as_ref().map(|_| ("index", Value::from(earlier.index())));
    [("event", event_value(event)), ("op", operation_value(keys)), ("steps", earlier.steps_value())]
        .into_iter()
        .chain(item.clone().map(|item| ("item", item)))
        .chain(index)
        .chain(earlier.failure_value().map(|failure| ("failure", failure)))
}

/// Each member of a batch gets its own result as its response, where `result` is short for `response.json`.
fn of_response(response: &Response) -> impl Iterator<Item = (&'static str, Value)> {
    let response = message_value(Some(response.status), &response.headers, &response.body);
    [("result", response.get_attr("json").unwrap_or_default()), ("response", response)].into_iter()
}

fn operation_value(keys: &Keys) -> Value {
    Members::value([("key", ready(keys.key.as_str())), ("id", ready(keys.id.to_string()))])
}

fn request_value(request: &Request) -> Value {
    Members::value([
        ("method", ready(request.method.as_str())),
        ("path", ready(request.path.as_str())),
        ("text", ready(&*String::from_utf8_lossy(&request.body))),
    ])
}

fn message_value(status: Option<u16>, headers: &[(String, String)], body: &Bytes) -> Value {
    let headers: BTreeMap<_, _> = headers.iter().cloned().collect();
    let body = body.slice_ref(without_bom(body));
    let is_json = serde_json::from_slice::<&serde_json::value::RawValue>(&body).is_ok();
    Members::value([
        ("status", status.and_then(ready)),
        ("headers", ready(Value::from_pairs(headers))),
        ("json", is_json.then(|| Item::of(body.clone()))),
        ("text", ready(&*String::from_utf8_lossy(&body))),
    ])
}
