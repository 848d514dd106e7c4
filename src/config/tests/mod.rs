mod definition;
mod keys;
mod loading;
mod refusals;
mod rendering;

use std::{path::Path, sync::Arc};

use bytes::Bytes;

use super::{Config, Workflow};
use crate::model::{Digest, Event, EventId, OperationKey, Payload, Problem, Request};

const KEY: &str = "11111111-2222-8333-8444-555555555555";
const SECRET: &str = "hunter2";

fn env(name: &str) -> Option<String> {
    let value = match name {
        "TOKEN" => SECRET,
        "COUNT" => "7",
        "EMPTY" => "",
        "YAML" => "a\"\nname: other # {{ 1 + 1 }}",
        _ => return None,
    };
    Some(value.to_owned())
}

fn parse(text: &str) -> Result<Config, String> {
    Config::parse(text, Path::new("etc/o.yaml"), &env).map_err(|error| error.to_string())
}

/// A config with `top` on line 4, and more members for its target (line 2) and its step (line 3).
fn file(top: &str, target: &str, step: &str) -> String {
    format!(
        "name: shop\n\
         targets: {{ billing: {{ type: http, url: 'http://127.0.0.1:1', {target} }} }}\n\
         workflows: {{ paid: {{ steps: [{{ name: charge, target: billing, {step} }}] }} }}\n\
         {top}\n"
    )
}

fn workflow(step: &str) -> Arc<Workflow> {
    parse(&file("", "", step)).unwrap_or_else(|error| panic!("{step}: {error}")).workflows.remove(0)
}

fn event(payload: &str) -> Event {
    Event {
        id: EventId::new("orders", "e1"),
        kind: Some("OrderPaid".to_owned()),
        key: Some("order-1".to_owned()),
        topic: "orders".into(),
        headers: [("tenant".into(), Some("old".into())), ("tenant".into(), Some("\"acme\"".into()))].into(),
        payload: Payload::Json(Bytes::copy_from_slice(payload.as_bytes())),
        created_ms: None,
        digest: Digest::default(),
        former: None,
    }
}

fn key() -> OperationKey {
    KEY.parse().unwrap()
}

/// Renders `request`, and checks that the journaled definition renders the same.
fn render(request: &str, event: &Event) -> Result<Request, Problem> {
    let loaded = workflow(&format!("request: {{ {request} }}"));
    let journaled = Workflow::from_definition(loaded.definition(), &env).unwrap();
    let rendered = loaded.steps[0].render(event, key(), &Default::default());
    assert_eq!(journaled.steps[0].render(event, key(), &Default::default()), rendered, "{request}");
    rendered
}
