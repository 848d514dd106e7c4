//! What a person asks for one operation, and what comes of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Action, Fields, OperationKey, OperationState, Problem, Slot};

/// What to do about an operation.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::EnumMessage,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verb {
    /// It happened
    Confirm,
    /// Send it again, with the same key and bytes; or read an invalid record again
    Retry,
    /// Look it up at the target now
    Reconcile,
    /// Replace it by a new operation with a new key; or change a model's recorded answer
    Correct,
    /// After a config fix: `correct` if today's config renders another request, and else `retry`
    Replay,
    /// Give it up with the rest of its run, and let its key's next event go
    Cancel,
    /// Give up a held step that took no effect, and compensate the earlier ones
    Compensate,
    /// Keep it from being sent
    Hold,
    /// Undo a `hold`, or end a wait now
    Release,
    /// Hand it to another owner
    Assign,
    /// Send the request that waits for approval, or use the model's answer
    Approve,
    /// Refuse it. The run fails, and its earlier steps are compensated
    Reject,
    /// Run a conflict or an expired record as a new event
    Accept,
    /// Close a held record without running it
    Dismiss,
    /// Carry out what another person has requested
    Second,
}

impl Verb {
    pub fn name(self) -> String {
        <&str>::from(self).to_owned()
    }

    /// `None` for a verb that only leaves a note, or that stands for another verb.
    pub(in crate::engine) fn decision(self) -> Option<Action> {
        Some(match self {
            Self::Confirm => Action::Confirm,
            Self::Retry => Action::Retry,
            Self::Correct => Action::Correct,
            Self::Cancel => Action::Cancel,
            Self::Compensate => Action::Compensate,
            Self::Approve => Action::Approve,
            Self::Reject => Action::Reject,
            Self::Accept => Action::Accept,
            Self::Dismiss => Action::Dismiss,
            Self::Reconcile | Self::Hold | Self::Release | Self::Assign | Self::Replay | Self::Second => {
                return None;
            }
        })
    }
}

/// The command that decides, or takes a note on, one operation.
#[derive(Clone, Debug)]
pub struct Resolution {
    pub key: OperationKey,
    pub action: Verb,
    pub actor: String,
    pub reason: String,
    pub accept_risk: bool,
    /// The attempt count that the person saw. Another count makes the decision stale.
    pub attempt: Option<u32>,
    /// The revision that the person saw. Another revision makes the decision stale.
    pub revision: Option<String>,
    pub provider_id: Option<String>,
    /// Names and JSON texts, for `confirm`, `correct` and `retry`.
    pub outputs: Vec<(String, String)>,
    /// For `correct`.
    pub fields: Fields,
    /// For `assign`.
    pub owner: Option<String>,
    /// Nobody has looked at this particular case, so the decision overrules no check.
    pub in_bulk: bool,
    /// The event's number, which spares a search.
    pub near: Option<u64>,
    /// The IDs of the only workflows that the person may touch.
    pub workflows: Option<Vec<String>>,
}

/// What a second person agrees to. Its JSON is stored, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingDecision {
    pub action: Verb,
    pub accept_risk: bool,
    pub in_bulk: bool,
    pub provider_id: Option<String>,
    pub outputs: Vec<(String, String)>,
    pub fields: Fields,
}

impl Resolution {
    pub fn new(key: OperationKey, action: Verb, actor: impl Into<String>, reason: impl Into<String>) -> Self {
        Self {
            key,
            action,
            actor: actor.into(),
            reason: reason.into(),
            accept_risk: false,
            attempt: None,
            revision: None,
            provider_id: None,
            outputs: Vec::new(),
            fields: Fields::default(),
            owner: None,
            in_bulk: false,
            near: None,
            workflows: None,
        }
    }

    pub(in crate::engine) fn to_pending(&self) -> PendingDecision {
        let Self { action, accept_risk, in_bulk, provider_id, outputs, fields, .. } = self.clone();
        PendingDecision { action, accept_risk, in_bulk, provider_id, outputs, fields }
    }

    pub(in crate::engine) fn with(self, pending: PendingDecision) -> Self {
        let PendingDecision { action, accept_risk, in_bulk, provider_id, outputs, fields } = pending;
        Self { action, accept_risk, in_bulk, provider_id, outputs, fields, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decided {
    pub at_ms: i64,
    pub slot: Slot,
    /// That of the operation's event.
    pub fingerprint: u64,
    /// What `replay` or `second` stood for, and otherwise the verb that was asked for.
    pub verb: Verb,
    pub state: OperationState,
    /// The key of the operation that a correction makes.
    pub new_key: Option<OperationKey>,
    /// Only a request has been recorded, which a second person must carry out.
    pub awaits_second: bool,
}

/// What was decided, or why the resolution was refused and changed nothing.
pub type Answer = Result<Decided, Problem>;
