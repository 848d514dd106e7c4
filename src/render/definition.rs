//! A workflow as the journal stores it: everything that decides its requests, with `${VAR}` unexpanded.
//!
//! Journals keep this text for ever, and its hash is the workflow's version. So a field is never
//! renamed or reordered, and a new one is left out of the text while it has its default.

use serde::{Deserialize, Serialize};

use super::{
    ai::AiDefinition, batch::BatchDefinition, confirm::ConfirmDefinition, email::EmailDefinition,
    lateness::LatenessDefinition, lookup::LookupDefinition, precondition::PreconditionDefinition,
    record::RecordDefinition, rules::RuleDefinition, schema::SchemaDefinition, sql::SqlDefinition,
    template::Source, wait::WaitDefinition,
};
use crate::model::Contract;

pub const FORMAT: u32 = 1;
/// Format 2 is the same text under another number. Release 0.1.0 wrote it for corrected operations.
pub const READABLE_FORMATS: [u32; 2] = [FORMAT, 2];

/// Read first, since the rest of a later format may mean something else.
#[derive(Deserialize)]
pub struct Format {
    pub format: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WorkflowDefinition {
    pub format: u32,
    pub name: String,
    pub id: String,
    pub ordering: Ordering,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topics: Vec<Source>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub types: Vec<Source>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<Source>,
    pub steps: Vec<StepDefinition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<SchemaDefinition>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub identity: Vec<Source>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lateness: Option<LatenessDefinition>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub on_failure: Vec<StepDefinition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ordering {
    Shared,
    Group(String),
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnReject {
    #[default]
    Hold,
    Fail,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StepDefinition {
    pub name: String,
    pub id: String,
    /// Empty for a `wait`.
    pub target: String,
    pub on_reject: OnReject,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Source>,
    /// A step has one of `request`, `email`, `sql`, `ai`, `message` and `wait`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<RequestDefinition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<EmailDefinition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sql: Option<SqlDefinition>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<(String, Source)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency: Option<Contract>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleDefinition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lookup: Option<LookupDefinition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confirm: Option<ConfirmDefinition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ai: Option<AiDefinition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<Source>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub precondition: Option<PreconditionDefinition>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub approval: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub irreversible: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compensate: Option<Box<StepDefinition>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<RecordDefinition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<WaitDefinition>,
    /// A compensation goes by its step's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub for_each: Option<Source>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<BatchDefinition>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RequestDefinition {
    pub method: Source,
    pub path: Source,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<Tree>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<(String, Source)>,
    pub body: BodyDefinition,
    /// Whether values in the body are escaped for Slack.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub slack: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BodyDefinition {
    Payload,
    Json(Tree),
    Form(Tree),
    Text(Source),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tree {
    Null,
    /// A number or a boolean if it reads as one once its variables are expanded, and else text.
    Plain(Source),
    Text(Source),
    List(Vec<Tree>),
    Map(Vec<(String, Tree)>),
}

impl StepDefinition {
    /// The outputs that later steps can read, whether they come from the reply, the lookup or the webhook.
    pub fn output_names(&self) -> Vec<String> {
        let of_lookup = self.lookup.iter().flat_map(|lookup| &lookup.outputs);
        let of_webhook = self.confirm.iter().flat_map(|confirm| &confirm.outputs);
        let declared = self.outputs.iter().chain(of_lookup).chain(of_webhook).map(|(name, _)| name.clone());
        let mut names: Vec<String> =
            declared.chain(self.ai.iter().flat_map(AiDefinition::output_names)).collect();
        names.sort();
        names.dedup();
        names
    }
}
