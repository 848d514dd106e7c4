//! Changes to operations that are logged and counted, once the write that records them is durable.

use crate::{
    engine::{catalog::Catalog, view::OperationView},
    model::{Classification, EventId, Finding, Operation, OperationKey, OperationState, Problem, Verdict},
};

/// An operation has changed in a way worth a log line and a count.
#[derive(Clone, Debug)]
pub struct Transition {
    pub key: OperationKey,
    pub event: Option<EventId>,
    pub classification: Classification,
    pub target: Option<usize>,
    pub is_of_wait: bool,
    pub state: OperationState,
    pub problem: Option<Box<Problem>>,
    pub cause: Cause,
    /// Why its latest attempt had no response, or what else its transport said.
    pub detail: Option<String>,
    /// Since the row was made, or else since its record was.
    pub age_ms: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Attempt {
        verdict: Verdict,
        status: Option<u16>,
        took_ms: Option<u32>,
    },
    /// `was` is the state before, which evidence may leave as it is.
    Lookup {
        finding: Finding,
        was: OperationState,
    },
    Confirmation {
        succeeded: bool,
        was: OperationState,
    },
    /// A record was read, a deadline passed or a person decided.
    Other,
}

impl Transition {
    pub(in crate::engine) fn of(open: &OperationView, cause: Cause) -> Self {
        let OperationView { shard, event, operation, route, .. } = *open;
        let made_ms = event.created_ms.or_else(|| shard.buffer.record(event.number)?.timestamp_ms);
        Self {
            key: operation.key,
            event: event.id.clone(),
            classification: event.classification,
            target: route.map(|route| route.target),
            is_of_wait: route.is_none() && open.step().is_some(),
            state: operation.state,
            problem: operation.problem.clone(),
            cause,
            detail: operation.attempts.last().and_then(|last| last.cause.clone()),
            age_ms: made_ms.map(|made_ms| shard.now.wall_ms.saturating_sub(made_ms)),
        }
    }

    pub fn is_a_change(&self) -> bool {
        !matches!(self.cause, Cause::Lookup { was, .. } | Cause::Confirmation { was, .. } if was == self.state)
    }
}

/// What one entry has done to one operation.
#[derive(Default, PartialEq)]
pub struct Milestone {
    pub target: Option<usize>,
    pub held: bool,
    pub doubted: bool,
    /// What ended its doubt: `resend`, `lookup`, `webhook` or `person`.
    pub settled_by: Option<&'static str>,
    /// It has ended, after this many attempts.
    pub ended_after: Option<u32>,
}

impl Milestone {
    /// What has happened to the operation since it was at the stage `before`, if that is worth a count.
    pub(super) fn between(
        before: Stage,
        operation: &Operation,
        settler: Option<&'static str>,
        catalog: &Catalog,
    ) -> Option<Self> {
        let after = Stage::of(operation);
        let milestone = Self {
            target: None,
            held: after.held && !before.held,
            doubted: after.doubted && !before.doubted,
            settled_by: settler.filter(|_| before.doubted && !after.doubted),
            ended_after: Some(operation.attempt_count())
                .filter(|count| after.ended && !before.ended && *count > 0),
        };
        let target = || catalog.known_route(operation).map(|route| route.target);
        (milestone != Self::default()).then(|| Self { target: target(), ..milestone })
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Stage {
    held: bool,
    doubted: bool,
    ended: bool,
}

impl Stage {
    pub fn of(operation: &Operation) -> Self {
        let ended = operation.state.is_final();
        // A cancelled operation's receipt keeps its doubt, but nobody waits for the answer any more.
        Self {
            held: operation.state == OperationState::Held,
            doubted: operation.doubt.is_some() && !ended,
            ended,
        }
    }
}
