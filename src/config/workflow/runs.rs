//! What a workflow needs to begin a run for an event, and to render that run's later steps.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Workflow;
use crate::{
    model::{Code, Digest, Event, EventState, Operation, OperationKey, OperationState, Problem, Verdict},
    render::{
        step::{Step, digest_of_requests},
        template::{Earlier, Named},
    },
};

/// The output under which a rejected operation keeps the start of its response, for `failure.response`.
pub const FAILURE_RESPONSE: &str = "(response)";

/// An output that a step declares, and that it succeeded without.
pub struct MissingOutput {
    /// The step's place among its event's operations.
    pub place: usize,
    /// With its index, for an item.
    step: String,
    pub name: String,
}

impl MissingOutput {
    /// As in `charge.id`.
    pub fn path(&self) -> String {
        format!("{}.{}", self.step, self.name)
    }
}

impl Workflow {
    /// Checks an event that it matches. Returns the run's business identity, if it names one.
    pub fn admit(&self, event: &Event) -> Result<Option<String>, Problem> {
        self.schema.as_ref().map_or(Ok(()), |schema| schema.check(event))?;
        self.lateness.version_of(&self.name, event)?;
        self.identity.as_ref().map(|identity| identity.render(event)).transpose()
    }

    pub fn has_identity(&self) -> bool {
        self.identity.is_some()
    }

    /// A type that an event can have, to match it.
    #[cfg(feature = "guard")]
    pub fn event_type(&self) -> &str {
        self.types.first().unwrap_or(&self.name)
    }

    #[cfg(feature = "guard")]
    pub fn schema_json(&self) -> Option<&str> {
        self.schema.as_ref().map(|schema| schema.json())
    }

    /// Equal for two events that ask for the same requests.
    pub fn digest_of_requests(&self, event: &Event, key_of: impl Fn(&Step) -> OperationKey) -> Digest {
        digest_of_requests(&self.steps, event, key_of)
    }

    /// Its steps, each followed by its compensation.
    pub fn all_steps(&self) -> impl Iterator<Item = &Arc<Step>> {
        self.steps.iter().flat_map(|step| std::iter::once(step).chain(&step.compensation))
    }

    pub fn step_of(&self, operation: &Operation) -> Option<&Arc<Step>> {
        let step = self.steps.get(usize::from(operation.step))?;
        if operation.undoes.is_some() { step.compensation.as_ref() } else { Some(step) }
    }

    /// The outputs that the operation at `place` can read.
    pub fn earlier(&self, event: &EventState, place: usize) -> Earlier {
        self.outputs_before(event, place, |_| true)
    }

    /// The outputs that the operation at `place` could read, if the earlier steps had given them.
    pub fn missing_outputs(&self, event: &EventState, place: usize) -> Vec<MissingOutput> {
        let mut missing = Vec::new();
        for (other, operation) in event.before(place) {
            let is_done = operation.state == OperationState::Succeeded && operation.undoes.is_none();
            let Some(step) = self.step_of(operation).filter(|_| is_done) else { continue };
            let is_given =
                |name: &&String| operation.outputs.iter().flatten().any(|(given, _)| given == *name);
            let lacking = step.output_names.iter().filter(|name| !is_given(name));
            missing.extend(lacking.map(|name| {
                MissingOutput {
                    place: other,
                    step: operation
                        .item
                        .as_ref()
                        .map_or(step.name.clone(), |item| format!("{}[{}]", step.name, item.index)),
                    name: name.clone(),
                }
            }));
        }
        missing
    }

    /// Like [`Self::earlier`], but without the answers of models, which a lookup may not read.
    pub fn earlier_without_models(&self, event: &EventState, place: usize) -> Earlier {
        self.outputs_before(event, place, |step| !step.is_model())
    }

    /// Whether an operation of one version can go on under the other: both give the same operation keys, and
    /// have the same compensations, lists and waits.
    pub fn has_shape_of(&self, other: &Self) -> bool {
        fn shape(step: &Arc<Step>) -> impl PartialEq {
            (&step.id, step.is_on_failure, step.is_list(), step.wait.is_some())
        }
        self.id == other.id && self.all_steps().map(shape).eq(other.all_steps().map(shape))
    }

    fn outputs_before(&self, event: &EventState, place: usize, wanted: impl Fn(&Step) -> bool) -> Earlier {
        let own = &event.operations[place];
        let item = own.item.as_ref().map(|item| (item.index.into(), item.count.into()));
        let mut earlier = Earlier { item, ..Earlier::default() };
        for (other, operation) in event.before(place).filter(|(_, operation)| operation.undoes.is_none()) {
            let Some(step) = self.step_of(operation).filter(|step| wanted(step)) else { continue };
            let outputs =
                operation.outputs.iter().flatten().filter(|(name, _)| name != FAILURE_RESPONSE).cloned();
            if !step.is_list() || own.undoes == Some(other as u16) {
                earlier.steps.push((step.name.clone(), outputs.collect()));
            } else if operation.step != own.step {
                if earlier.lists.iter().all(|(name, _)| *name != step.name) {
                    earlier.lists.push((step.name.clone(), Vec::new()));
                }
                let was_done =
                    matches!(operation.state, OperationState::Succeeded | OperationState::Compensated);
                let list = earlier.lists.iter_mut().find(|(name, _)| was_done && *name == step.name);
                list.into_iter().for_each(|(_, items)| items.push(outputs.clone().collect()));
            }
        }
        let failed = own.on_failure.and_then(|_| event.failure_in(place));
        earlier.failure = failed.map(|failed| self.failure_of(&event.operations[failed])).unwrap_or_default();
        earlier
    }

    /// `failure` in a template. Every member is there, so that a failure of any kind can be reported.
    fn failure_of(&self, failed: &Operation) -> Named {
        let last = failed.attempts.last().filter(|last| last.verdict == Some(Verdict::Rejected));
        let code = match &failed.problem {
            Some(problem) => problem.code.as_str(),
            None if last.is_some() => Code::Rejected.as_str(),
            None => "FAILED_BY_PERSON",
        };
        let kept =
            failed.outputs.iter().flatten().find(|(name, _)| name == FAILURE_RESPONSE && last.is_some());
        let text: String = kept.and_then(|(_, json)| serde_json::from_str(json).ok()).unwrap_or_default();
        let body: Value = serde_json::from_str(&text).unwrap_or_default();
        let members = [
            ("step", json!(self.step_of(failed).map(|step| &step.name))),
            ("index", json!(failed.item.as_ref().map(|item| item.index))),
            ("code", json!(code)),
            ("response", json!({ "status": last.and_then(|last| last.status), "text": text, "json": body })),
        ];
        members.map(|(name, value)| (name.to_owned(), value.to_string())).into()
    }
}

/// Whether these steps may read the body of `failure.response`. It errs towards yes.
pub(super) fn reads_failure_response(definitions: &str) -> bool {
    let harmless = [".step", ".index", ".code", ".response.status"];
    definitions.match_indices("failure").any(|(at, name)| {
        let (before, after) = (&definitions[..at], &definitions[at + name.len()..]);
        !before.ends_with(['.', '/', '_'])
            && !after.starts_with(char::is_alphanumeric)
            && !harmless.iter().any(|member| after.starts_with(member))
    })
}
