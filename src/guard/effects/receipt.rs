//! What the journal says of a run, in words for an agent: what happened, and what to do.

use serde::Serialize;

use crate::{
    admin::show::{ShownEvent, ShownOperation, Values},
    model::{Code, Problem},
};

#[derive(Clone, Copy, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    Running,
    Uncertain,
    Held,
    Rejected,
    Cancelled,
    Skipped,
}

/// How a call stands to the first one with its identity.
#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    First,
    Same,
    Different,
    /// The first was no tool call, so there are no arguments to compare.
    AfterOtherEvent,
}

#[derive(Serialize)]
pub struct Receipt {
    pub outcome: Outcome,
    pub repeat: bool,
    pub arguments_differ: Option<bool>,
    pub message: String,
    /// Of the operation that the outcome rests on.
    pub key: String,
    event_id: Option<String>,
    steps: Vec<Step>,
    /// Only a person can change it now.
    #[serde(skip)]
    pub is_settled: bool,
}

#[derive(Serialize)]
struct Step {
    step: Option<String>,
    key: String,
    state: String,
    may_have_happened: bool,
    provider_id: Option<String>,
    outputs: Values,
    problem: Option<Problem>,
}

const UNDER_WAY: [&str; 6] = ["in_flight", "retrying", "awaiting", "waiting", "batched", "pending"];

impl Receipt {
    /// `None` if the event has no run of the workflow.
    pub fn of(event: ShownEvent, workflow: &str, key: &str, turn: Turn) -> Option<Self> {
        // The run may have begun before the workflow was renamed.
        let first = event.operations.iter().find(|step| step.key == key);
        let workflow = first.and_then(|step| step.workflow.clone()).unwrap_or_else(|| workflow.to_owned());
        let mut run = event.operations;
        run.retain(|step| step.workflow.as_ref() == Some(&workflow) && step.corrected_by.is_none());
        let (outcome, operation) = judge(&run)?;
        let is_open = |step: &ShownOperation| step.state == "uncertain" || UNDER_WAY.contains(&&*step.state);
        Some(Self {
            outcome,
            repeat: turn != Turn::First,
            arguments_differ: (turn != Turn::AfterOtherEvent).then_some(turn == Turn::Different),
            message: format!("{}{}", turn.words(), outcome.words(operation)),
            key: operation.key.clone(),
            event_id: event.event_id,
            is_settled: operation.state == "held" || !run.iter().any(is_open),
            steps: run.into_iter().map(Step::from).collect(),
        })
    }
}

/// Doubt comes first, since it is what an agent must not act on.
fn judge(run: &[ShownOperation]) -> Option<(Outcome, &ShownOperation)> {
    let found = |outcome, test: &dyn Fn(&ShownOperation) -> bool| {
        Some((outcome, run.iter().find(|step| test(step))?))
    };
    let was_rejected = |step: &ShownOperation| {
        step.history.last().is_some_and(|last| last.verdict.as_deref() == Some("rejected"))
    };
    // A first attempt that is still out, or that the target has accepted, raises no doubt yet.
    let is_expected = |step: &ShownOperation| step.state == "awaiting" || step.state == "in_flight";
    let is_overdue = |step: &ShownOperation| {
        step.state == "held"
            && step.problem.as_ref().is_some_and(|problem| problem.code == Code::ConfirmationOverdue)
    };
    found(Outcome::Uncertain, &|step| step.may_have_happened && !is_expected(step) || is_overdue(step))
        .or_else(|| found(Outcome::Rejected, &|step| step.state == "held" && was_rejected(step)))
        .or_else(|| found(Outcome::Held, &|step| step.state == "held"))
        .or_else(|| UNDER_WAY.iter().find_map(|state| found(Outcome::Running, &|step| step.state == *state)))
        .or_else(|| found(Outcome::Rejected, &|step| step.state == "failed"))
        .or_else(|| {
            found(Outcome::Cancelled, &|step| step.state == "cancelled" || step.state == "compensated")
        })
        // A step that its own `when` leaves out has no problem, and the run goes on.
        .or_else(|| found(Outcome::Skipped, &|step| step.state == "skipped" && step.problem.is_some()))
        .or_else(|| found(Outcome::Succeeded, &|step| step.state == "succeeded"))
        .or_else(|| found(Outcome::Skipped, &|_| true))
}

impl Turn {
    fn words(self) -> &'static str {
        match self {
            Self::First => "",
            Self::Same => "This is a repeat, and caused no second effect. The receipt is the first call's. ",
            Self::Different => {
                "This is a repeat with other arguments, which were not used. It caused no second effect, and \
                 the receipt is the first call's. "
            }
            Self::AfterOtherEvent => {
                "This is a repeat: an event from elsewhere has the same identity. Your arguments were not \
                 used, and the receipt is that event's. "
            }
        }
    }
}

impl Outcome {
    pub fn name(self) -> &'static str {
        self.into()
    }

    fn words(self, operation: &ShownOperation) -> String {
        let (key, step) = (&operation.key, operation.step.as_deref().unwrap_or("-"));
        let cause =
            operation.problem.as_ref().map_or(String::new(), |problem| format!(" ({})", problem.code));
        let happened = operation.happened.join(" ");
        let advice = match (self, operation.waits_for.as_deref()) {
            (Self::Succeeded, _) => return "It succeeded.".to_owned(),
            (_, Some(what)) if operation.state == "held" => format!(
                "It waits for {what}, which you cannot give. Tell the user: `oncebox show {key}` has the \
                 evidence, and `oncebox resolve` decides. Calling again then gives the result."
            ),
            (_, Some(what)) => format!("It waits for {what}. Call again later for the result; that is safe."),
            (_, None) => format!(
                "This is final for this identity, whatever the arguments. Tell the user: `oncebox show {key}` \
                 has the details."
            ),
        };
        let name = self.name();
        format!("It is {name} at step `{step}`{cause}. {happened} {advice} Do not try to do it another way.")
    }
}

impl From<ShownOperation> for Step {
    fn from(operation: ShownOperation) -> Self {
        let ShownOperation { step, key, state, may_have_happened, provider_id, outputs, problem, .. } =
            operation;
        Self { step, key, state, may_have_happened, provider_id, outputs, problem }
    }
}
