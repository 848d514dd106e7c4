//! What `show` answers with. Whatever the config's `mask` names is masked in all of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{admin::search::Rank, model::Problem};

/// Names, each with any JSON value.
pub type Values = Map<String, Value>;

/// One event, with its runs.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ShownEvent {
    pub event_id: Option<String>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// What it was taken for when it was read, such as `matched`, `unmatched`, `conflict` or `invalid`.
    #[serde(rename = "standing")]
    pub classification: String,
    pub topic: String,
    pub partition: i32,
    pub offset: Option<i64>,
    /// When its row was made.
    pub created_at: Option<String>,
    pub digest: Option<String>,
    /// The instance that has its shard.
    pub owner: Option<String>,
    /// How many later events of its key are open.
    pub waiting_behind: u64,
    /// The first few of them.
    pub behind: Vec<Neighbour>,
    /// Copies of it that have arrived since, none of which had an effect.
    pub duplicates: u64,
    #[serde(flatten)]
    pub rank: Rank,
    /// Some of what is shown of it is masked or withheld.
    pub masked: bool,
    /// Kept while it waits, and for `retention.bodies` after that.
    pub record: Option<ShownRecord>,
    pub operations: Vec<ShownOperation>,
}

/// Another event of the same key, by its first unfinished operation.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Neighbour {
    pub event_id: Option<String>,
    pub key: String,
    pub state: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShownRecord {
    pub key: Option<String>,
    /// Names and values.
    pub headers: Vec<(String, Option<String>)>,
    /// If it has a masked field, the payload without Debezium's wrapping.
    pub value: Option<String>,
}

/// One step of one run, or a record that is held.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ShownOperation {
    pub key: String,
    pub workflow: Option<String>,
    pub step: Option<String>,
    pub target: Option<String>,
    /// For a step with `for_each`.
    pub item: Option<ShownItem>,
    pub batch: Option<ShownBatch>,
    /// When its wait ends, or its next attempt is due.
    pub due_at: Option<String>,
    pub state: String,
    pub attempts: u32,
    /// It has not succeeded, and yet sending it again could repeat it.
    pub may_have_happened: bool,
    /// Why it is held or failed.
    pub problem: Option<Problem>,
    pub provider_id: Option<String>,
    pub outputs: Values,
    /// Those that earlier steps of its run did not give, as `STEP.NAME`. `retry` takes them.
    pub missing_outputs: Vec<String>,
    pub request_digest: Option<String>,
    /// What it sends, with any corrections, and without the target's address and credentials.
    pub request: Option<ShownRequest>,
    /// The first attempt and the latest few.
    pub history: Vec<ShownAttempt>,
    pub lookup: Option<ShownLookup>,
    pub confirmation: Option<ShownConfirmation>,
    pub decisions: Vec<ShownDecision>,
    /// The recommended next step.
    pub next: Option<String>,
    /// The key of its run's first operation, which all of the run share.
    pub run: String,
    /// For a compensation, the key of the operation that it undoes.
    pub undoes: Option<String>,
    /// The key of the operation that this one corrects.
    pub corrects: Option<String>,
    /// The key of the correction that has taken its place.
    pub corrected_by: Option<String>,
    /// The person or team that answers for it.
    pub owner: Option<String>,
    pub runbook: Option<String>,
    /// Since when it has been held, if it is.
    pub held_at: Option<String>,
    /// Give it with a decision, which is then refused if the operation has changed.
    pub revision: String,
    /// In plain words, what has or may have happened: a sentence on it, then one on each effect of its run.
    pub happened: Vec<String>,
    /// In plain words, what it waits for.
    pub waits_for: Option<String>,
    /// The earlier event of its key that must finish first.
    pub blocked_by: Option<Neighbour>,
    /// The actions that fit it now.
    pub actions: Vec<FittingAction>,
    /// What `correct` may change, by dotted path, with the present values.
    pub correctable: Values,
    /// What corrections have changed, by dotted path.
    pub corrected_fields: Values,
    /// What people have noted without deciding it, oldest first.
    pub notes: Vec<ShownNote>,
    /// A decision that waits for a second person.
    pub awaits_second: Option<WaitingRequest>,
    /// A model's opinion. It may be wrong, and nothing acts on it.
    pub advice: Option<ShownAdvice>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShownItem {
    /// From 0.
    pub index: u16,
    pub count: u16,
}

/// The call that an operation shares with others. The operation's `request` is its own item.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShownBatch {
    /// What the target is given.
    pub key: String,
    pub size: u16,
    /// The key of the operation that stands for them all.
    pub first: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShownRequest {
    /// An HTTP method, `MAIL`, `SQL` or `PRODUCE`.
    pub method: String,
    /// With its query; or the SQL statement, or the topic.
    pub path: String,
    /// Names and values.
    pub headers: Vec<(String, String)>,
    pub body: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShownAttempt {
    pub number: u32,
    pub at: String,
    /// `done`, `not_executed`, `rejected`, `unauthorised` or `unknown`. Null while it is in flight.
    pub verdict: Option<String>,
    pub status: Option<u16>,
    pub took_ms: Option<u32>,
    pub cause: Option<String>,
    /// The first 2 KiB.
    pub response: Option<String>,
}

/// The latest lookup.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShownLookup {
    /// `found`, `absent` or `cannot_tell`.
    pub finding: String,
    pub at: String,
    /// The attempt that it followed.
    pub attempt: u32,
    pub cause: Option<String>,
}

/// What the provider's webhook said.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShownConfirmation {
    pub succeeded: bool,
    pub at: String,
    pub webhook: String,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ShownDecision {
    pub action: String,
    pub actor: String,
    pub reason: String,
    pub at: String,
    /// The attempt that it answers.
    pub attempt: u32,
    /// The outputs that the person gave.
    pub outputs: Option<Values>,
    /// The outputs that they replaced.
    pub replaced: Option<Values>,
    /// The second person, where one was needed.
    pub seconder: Option<String>,
    pub seconder_reason: Option<String>,
    pub accepted_risk: bool,
    pub in_bulk: bool,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct FittingAction {
    pub action: String,
    /// It could repeat an effect, so it needs `accept_risk`.
    pub needs_accept_risk: bool,
    /// It only takes effect once a second person agrees.
    pub needs_second: bool,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShownNote {
    /// Such as `hold`, `assign`, `reconcile` or `request`.
    pub kind: String,
    pub actor: String,
    pub reason: String,
    pub at: String,
    /// The attempt that it followed.
    pub attempt: u32,
    /// Such as the new owner, or the action asked for.
    pub detail: Option<String>,
}

/// Another person carries it out with the action `second`.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct WaitingRequest {
    pub action: Option<String>,
    pub actor: String,
    pub reason: String,
    pub at: String,
    pub accept_risk: bool,
    pub provider_id: Option<String>,
    pub outputs: Values,
    /// The payload fields that it would change, by dotted path.
    pub fields: Values,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShownAdvice {
    pub model: String,
    pub at: String,
    /// The kind of failure that the model takes it for.
    pub class: Option<String>,
    pub summary: Option<String>,
}
