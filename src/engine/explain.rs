//! Three questions about an operation, each answered once: may it have happened, what does it wait for, and
//! how is it summed up with others like it.
//!
//! The scheduler acts on these answers, and `show`, `queue`, the notices and the metrics report them, so what
//! people read is what the engine does.

use std::{cmp::Reverse, collections::BTreeMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    config::{Config, Ordering, Step, Steward, Workflow},
    model::{
        Classification, Code, EventState, Note, Operation, OperationKey, OperationState, Pause, PauseScope,
        Version, short_hash,
    },
};

/// The ordering group of workflows that name none.
pub const SHARED_GROUP: u64 = 0;
/// How many operation keys a summary gives as examples.
const EXAMPLES: usize = 3;

/// Whether the operation has not succeeded, and yet sending it again could repeat its effect. A person must
/// then accept that risk to retry it. Asking a model has no effect to repeat.
pub fn may_have_happened(operation: &Operation, step: Option<&Step>) -> bool {
    // An overdue webhook shows that the target accepted an attempt, even one from before a person's retry.
    let is_unsettled = operation.may_have_happened() || operation.has_code(Code::ConfirmationOverdue);
    is_unsettled && !step.is_some_and(Step::is_model)
}

/// Whether the effect may exist at the target, whoever caused it. After a failed lookup before the first
/// attempt it may, although Oncebox has sent nothing.
pub fn is_doubtful(operation: &Operation, step: Option<&Step>) -> bool {
    may_have_happened(operation, step) || operation.has_code(Code::LookupFailed)
}

/// The pause, set by a person, that keeps a step from being sent. A step also waits while the target of its
/// precondition is paused.
pub fn pause_against<'a>(pauses: &'a [Pause], workflow: &Workflow, step: &Step) -> Option<&'a Pause> {
    pauses.iter().find(|Pause { scope, name, .. }| match scope {
        PauseScope::Target => {
            step.target == *name || step.precondition.as_ref().is_some_and(|check| check.target == *name)
        }
        PauseScope::Workflow => workflow.id == *name,
        PauseScope::Shard => true,
    })
}

/// Runs that share a Kafka key and an ordering group go one after another. `None` is no order.
///
/// Today's config decides for every version of a workflow, or an edit would let newer runs overtake older ones.
pub fn ordering_group(workflow: &Workflow, config: &Config) -> Option<u64> {
    match &config.workflow_by_id(&workflow.id).map_or(workflow, |today| today).ordering {
        Ordering::Shared => Some(SHARED_GROUP),
        Ordering::Group(name) => Some(short_hash(name.as_bytes())),
        Ordering::None => None,
    }
}

/// Whether the operation at `place` keeps back the later events of its Kafka key in some ordering group.
/// `is_in_group` says whether its workflow belongs to that group.
pub fn keeps_key_order(event: &EventState, place: usize, is_in_group: impl FnOnce() -> bool) -> bool {
    let has_identity_conflict =
        || event.operations[event.first_of_run(place)].has_code(Code::IdentityConflict);
    let is_asleep = || !event.operations[place].state.is_final() && event.is_waiting(place);
    // Nobody knows which workflows an invalid record is for, so it keeps back every group.
    !event.operations[place].is_finished()
        && (event.classification == Classification::Invalid
            || is_in_group() && !has_identity_conflict() && !is_asleep())
}

/// What can keep an operation back, and cannot be seen in its own event.
#[derive(Clone, Copy, Default)]
pub struct Obstacles<'a> {
    /// An earlier event of its Kafka key [keeps it back](keeps_key_order).
    pub is_behind_earlier_event: bool,
    /// See [`pause_against`].
    pub pause: Option<&'a Pause>,
    /// The breaker of its target or of its workflow is open.
    pub breaker: Option<PauseScope>,
}

/// What must happen next for an operation to move on.
#[derive(Debug, PartialEq)]
pub enum Wait<'a> {
    SecondPerson {
        requester: &'a str,
    },
    Approval,
    Decision,
    Reply,
    Webhook,
    EarlierEvent,
    EarlierStep(&'a Operation),
    /// Another event's run has its business identity.
    Identity,
    /// This other shard has the same event or identity.
    Rival(&'a str),
    Pause(&'a Pause),
    Breaker(PauseScope),
    /// A safe resend, a lookup or a webhook.
    Evidence,
    NextAttempt {
        due_ms: i64,
    },
    Permit,
    /// The end of a `wait`.
    Time {
        due_ms: i64,
    },
    /// The first member of its batch.
    Batch(OperationKey),
}

/// `None` if the operation at `place` has ended.
pub fn waits_for<'a>(event: &'a EventState, place: usize, obstacles: Obstacles<'a>) -> Option<Wait<'a>> {
    let operation = &event.operations[place];
    let earlier_step = || {
        event
            .before(place)
            .filter(|(_, step)| !step.is_finished())
            .min_by_key(|(other, _)| event.rank(*other))
    };
    Some(match operation.state {
        state if state.is_final() => return None,
        _ if let Some(request) = operation.waiting_request() => {
            Wait::SecondPerson { requester: &request.actor }
        }
        OperationState::Held if operation.has_code(Code::ApprovalRequired) => Wait::Approval,
        OperationState::Held => Wait::Decision,
        OperationState::InFlight => Wait::Reply,
        OperationState::Awaiting => Wait::Webhook,
        _ if let Some(shard) = &event.operations[event.first_of_run(place)].gives_way_to => {
            Wait::Rival(shard)
        }
        OperationState::Waiting if let Some(due_ms) = operation.due_ms => Wait::Time { due_ms },
        OperationState::Batched if let Some(batch) = &operation.batch => Wait::Batch(batch.first),
        _ if obstacles.is_behind_earlier_event && !event.is_waiting(place) => Wait::EarlierEvent,
        _ if !event.run_allows(place)
            && let Some((_, earlier)) = earlier_step() =>
        {
            Wait::EarlierStep(earlier)
        }
        _ if operation.has_code(Code::IdentityInUse) => Wait::Identity,
        _ if let Some(pause) = obstacles.pause => Wait::Pause(pause),
        OperationState::Uncertain => Wait::Evidence,
        _ if let Some(scope) = obstacles.breaker => Wait::Breaker(scope),
        _ if let Some(due_ms) = operation.due_ms => Wait::NextAttempt { due_ms },
        _ => Wait::Permit,
    })
}

/// The step that an operation runs, under the version of the workflow that it began with.
pub fn step_of<'a>(operation: &Operation, workflow: Option<&'a Workflow>) -> Option<&'a Step> {
    workflow?.step_of(operation).map(|step| &**step)
}

/// Who answers for an operation: its assignee, or else the owner in today's config. The runbook is today's.
pub fn steward(operation: &Operation, workflow: Option<&Workflow>, config: &Config) -> Steward {
    let target = step_of(operation, workflow).map(|step| step.target.as_str());
    let usual = config.steward(workflow.map(|workflow| workflow.id.as_str()), target);
    Steward { owner: operation.assignee().map(str::to_owned).or(usual.owner), ..usual }
}

/// Whether the message of an operation's problem may quote a payload or a target's response. Messages about the
/// record itself never do.
pub fn may_quote(operation: &Operation) -> bool {
    let is_about_record = |code: &Code| operation.workflow.is_none() || code.is_record_failure();
    operation.problem.as_ref().is_some_and(|problem| !is_about_record(&problem.code))
}

/// What like operations have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "TroubleCause")]
pub struct HoldCause {
    pub owner: Option<String>,
    pub runbook: Option<String>,
    pub workflow: Option<String>,
    pub target: Option<String>,
    pub code: Option<Code>,
}

/// Like operations that are held, or have failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Trouble")]
pub struct HoldSummary {
    pub cause: HoldCause,
    /// The problem of one of them.
    pub message: Option<String>,
    pub count: u64,
    pub may_have_happened: u64,
    pub oldest_ms: i64,
    /// When the latest was held, assigned or failed.
    pub newest_ms: i64,
    /// The times and keys of the latest few, newest first.
    pub examples: Vec<(i64, String)>,
}

impl HoldSummary {
    /// Adds up the summaries that have the same cause.
    pub fn merged(summaries: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut summaries: Vec<Self> = summaries.into_iter().collect();
        summaries.sort_by(|a, b| (&a.cause, b.newest_ms).cmp(&(&b.cause, a.newest_ms)));
        summaries.dedup_by(|older, kept| {
            let has_same_cause = older.cause == kept.cause;
            if has_same_cause {
                kept.count += older.count;
                kept.may_have_happened += older.may_have_happened;
                kept.oldest_ms = kept.oldest_ms.min(older.oldest_ms);
                kept.examples.append(&mut older.examples);
                kept.examples.sort_by_key(|(at_ms, _)| Reverse(*at_ms));
                kept.examples.truncate(EXAMPLES);
            }
            has_same_cause
        });
        summaries
    }
}

/// Counts operations in buckets of like ones. It needs no config and looks up no name, so a shard can fill it
/// quickly, and each bucket is described once afterwards.
#[derive(Clone, Default)]
pub struct HoldTally(BTreeMap<BucketKey, Bucket>);

/// All that [`Bucket::summary`] reads of an operation, apart from its message.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct BucketKey {
    workflow: Option<Version>,
    step: u16,
    is_compensation: bool,
    code: Option<Code>,
    assignee: Option<String>,
    is_unsettled: bool,
}

#[derive(Clone)]
pub struct Bucket {
    /// The first operation counted, which stands for them all.
    pub sample: Operation,
    count: u64,
    oldest_ms: i64,
    /// Newest first, and never empty.
    latest: Vec<(i64, OperationKey)>,
}

impl HoldTally {
    /// Counts the held operations of these events.
    pub fn of_holds<'a>(events: impl Iterator<Item = &'a EventState>) -> Self {
        let mut tally = Self::default();
        for event in events {
            for (place, operation) in event.operations.iter().enumerate() {
                if let Some(held_ms) = event.held_ms(place) {
                    tally.add_hold(operation, held_ms);
                }
            }
        }
        tally
    }

    /// An assignment counts as news of a hold, so that the new owner is told of it.
    pub fn add_hold(&mut self, operation: &Operation, held_ms: i64) {
        let notes = operation.case.iter().flat_map(|case| &case.notes);
        let assignments = notes.filter(|note| note.kind == Note::ASSIGN);
        self.add(operation, held_ms, assignments.map(|note| note.at_ms).fold(held_ms, i64::max));
    }

    /// Counts an operation that was held or failed at `since_ms`, and whose latest news is from `news_ms`.
    pub fn add(&mut self, operation: &Operation, since_ms: i64, news_ms: i64) {
        let key = BucketKey {
            workflow: operation.workflow,
            step: operation.step,
            is_compensation: operation.undoes.is_some(),
            code: operation.problem.as_ref().map(|problem| problem.code.clone()),
            assignee: operation.assignee().map(str::to_owned),
            is_unsettled: may_have_happened(operation, None),
        };
        let empty =
            || Bucket { sample: operation.clone(), count: 0, oldest_ms: since_ms, latest: Vec::new() };
        let bucket = self.0.entry(key).or_insert_with(empty);
        bucket.count += 1;
        bucket.oldest_ms = bucket.oldest_ms.min(since_ms);
        let rank = bucket.latest.partition_point(|(at_ms, _)| *at_ms >= news_ms);
        bucket.latest.insert(rank, (news_ms, operation.key));
        bucket.latest.truncate(EXAMPLES);
    }

    pub fn buckets(&self) -> impl Iterator<Item = &Bucket> {
        self.0.values()
    }

    /// One summary for each cause. `workflow_of` gives the version that an operation runs under.
    pub fn summaries<'a>(
        &self,
        workflow_of: impl Fn(&Operation) -> Option<&'a Workflow>,
        config: &Config,
    ) -> Vec<HoldSummary> {
        HoldSummary::merged(self.buckets().map(|bucket| bucket.summary(workflow_of(&bucket.sample), config)))
    }
}

impl Bucket {
    /// `workflow` is the version that the sample runs under.
    pub fn summary(&self, workflow: Option<&Workflow>, config: &Config) -> HoldSummary {
        let (sample, problem) = (&self.sample, self.sample.problem.as_deref());
        let step = step_of(sample, workflow);
        let Steward { owner, runbook } = steward(sample, workflow, config);
        // Masking a message needs its event's record, which a summary does not have.
        let shows_message = config.mask.is_empty() || !may_quote(sample);
        HoldSummary {
            cause: HoldCause {
                owner,
                runbook,
                workflow: workflow.map(|workflow| workflow.name.clone()),
                target: step.and_then(Step::called_target).cloned(),
                code: problem.map(|problem| problem.code.clone()),
            },
            message: problem.filter(|_| shows_message).map(|problem| problem.message.clone()),
            count: self.count,
            may_have_happened: if may_have_happened(sample, step) { self.count } else { 0 },
            oldest_ms: self.oldest_ms,
            newest_ms: self.latest[0].0,
            examples: self.latest.iter().map(|(at_ms, key)| (*at_ms, key.to_string())).collect(),
        }
    }
}

#[cfg(test)]
mod tests;
