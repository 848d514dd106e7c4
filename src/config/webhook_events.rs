//! Reads an endpoint's `events`.

use crate::{
    config::{error::Mistake, field::Field, keys},
    render::{
        template::{self, CompileContext, Scope, Source},
        webhook_events::{SameBody, WebhookEvents},
    },
};

/// The one that the signature covers.
const STANDARD_ID: &str =
    "webhook.headers['webhook-id'] if 'webhook-signature' in webhook.headers else webhook.headers['svix-id']";

pub fn read_webhook_events(field: &Field, verify: &str) -> Result<WebhookEvents, Mistake> {
    let section = field.section(&keys::WEBHOOK_EVENTS)?;
    let (usual_id, usual_type) = match verify {
        "standard" => Some((STANDARD_ID, "webhook.json.type")),
        "stripe" => Some(("webhook.json.id", "webhook.json.type")),
        "github" => Some(("webhook.headers['x-github-delivery']", "webhook.headers['x-github-event']")),
        "sendgrid" => Some(("webhook.json.sg_event_id", "webhook.json.event")),
        _ => None,
    }
    .unzip();
    let context = CompileContext {
        label: field.path.clone(),
        names: Scope::WEBHOOK,
        extra: &[],
        steps: &[],
        env: field.env,
    };
    let code = |key: &str, usual: Option<&str>| {
        let usual = usual.map(|text| Source { text: text.to_owned(), at: field.node.at });
        let source = section.optional(key, Field::template)?.or(usual);
        source.map(|source| template::compile_expression(&source, &context.child(key))).transpose()
    };
    let no_id = || {
        field.mistake("`id` is missing. Give an expression for the delivery's ID, such as `webhook.json.id`.")
    };
    // By its text, since an expression may read a header only when a replay adds one.
    let id_reads_headers = match section.optional("id", Field::template)? {
        Some(id) => id.text.contains("headers"),
        None => verify == "github",
    };
    // GitHub's bodies name their subject and its times, and Standard Webhooks signs an ID with the body.
    // Another provider may send one body for two events.
    let usual = if matches!(verify, "github" | "standard") { SameBody::Replay } else { SameBody::Hold };
    let choices = [("replay", SameBody::Replay), ("hold", SameBody::Hold), ("run", SameBody::Run)];
    let same_body = section.optional("same_body", |field| field.choice(&choices))?.unwrap_or(usual);
    Ok(WebhookEvents {
        same_body: id_reads_headers.then_some(same_body),
        id: code("id", usual_id)?.ok_or_else(no_id)?,
        kind: code("type", usual_type)?,
        key: code("key", None)?,
    })
}
