//! What the engine asks to have sent, and what comes back.

use std::sync::Arc;

use crate::{
    config::{Answer, Earlier},
    engine::{route::Route, view::OperationView},
    model::{Event, EventId, OperationKey, Record, Reply, Request, Slot},
};

/// A durable claim's permission to send once; or a question, which needs no claim.
#[derive(Clone, Debug)]
pub struct Call {
    pub key: OperationKey,
    pub attempt: u32,
    /// The target whose permit it holds. A question may go to another target than its step's.
    pub target: usize,
    pub route: Arc<Route>,
    pub request: Arc<Request>,
    /// On the monotonic clock. Past it, return the call unsent.
    pub send_by_ms: u64,
    /// When the operation was first claimed; for a lookup, since when it has been in doubt.
    pub first_ms: i64,
    /// Tells one Kafka key from another, for the target's breaker.
    pub lane: u64,
    /// At a target with `fair_by`, a hash of the value under which it has its permit.
    pub tenant: Option<u64>,
    /// What the step's expressions are taken to read in the reply. A drill sets it, since its stand-ins
    /// cannot know what a provider's responses look like.
    pub staged: Option<Box<Answer>>,
    /// This and `record` are only for tracing.
    pub event: Option<EventId>,
    pub record: Option<Arc<Record>>,
    /// `key` and `attempt` are then those of the first member.
    pub batch: Option<Arc<BatchCall>>,
    pub is_claimed_ahead: bool,
    pub(super) question: Option<Box<Question>>,
    pub(in crate::engine) slot: Slot,
    pub(in crate::engine) epoch: u64,
}

#[derive(Debug)]
pub struct BatchCall {
    pub key: OperationKey,
    /// In the order of their items.
    pub members: Vec<OperationKey>,
}

impl Call {
    /// A call with the operation's own target and no deadline, for its maker to adjust.
    pub(super) fn new(
        open: &OperationView,
        route: &Arc<Route>,
        request: Arc<Request>,
        record: Option<Arc<Record>>,
        epoch: u64,
    ) -> Self {
        Self {
            key: open.operation.key,
            attempt: open.operation.attempt_count(),
            target: route.target,
            route: route.clone(),
            request,
            send_by_ms: u64::MAX,
            first_ms: open.shard.now.wall_ms,
            lane: open.event.key.unwrap_or(open.event.number),
            tenant: None,
            staged: None,
            event: open.event.id.clone(),
            record,
            batch: None,
            is_claimed_ahead: false,
            question: None,
            slot: open.slot,
            epoch,
        }
    }

    /// True of a precondition too, which is just as harmless.
    pub fn is_lookup(&self) -> bool {
        self.question.is_some()
    }

    pub fn is_precondition(&self) -> bool {
        self.question.as_ref().is_some_and(|question| question.purpose == Purpose::Precondition)
    }
}

#[derive(Clone, Debug)]
pub struct Returned {
    pub call: Call,
    /// `None` if it was never sent.
    pub reply: Option<Reply>,
    pub took_ms: u32,
    /// Its target was already paused, so it spends no budget.
    pub while_paused: bool,
}

impl Returned {
    pub fn unsent(call: Call) -> Self {
        Self { call, reply: None, took_ms: 0, while_paused: false }
    }
}

/// What a process knows of the calls of its earlier epochs on a shard, beyond the journal.
#[derive(Default)]
pub struct Known {
    /// Replies and unsent claims that it could not record.
    pub replies: Vec<Returned>,
    /// Epochs that still have calls out. Their claims stay open, since the replies are yet to come.
    pub live_epochs: Vec<u64>,
}

/// A read of a target that is made for an operation, with what is needed to understand its reply.
#[derive(Clone, Debug)]
pub struct Question {
    pub purpose: Purpose,
    pub event: Event,
    pub earlier: Earlier,
    /// On the monotonic clock. The provider cannot have seen the question before this.
    pub asked_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// Is the operation's effect there?
    Lookup,
    /// Is the operation still wanted?
    Precondition,
}

/// What the reply to a question says.
pub struct Heard {
    pub answer: Answer,
    /// The target was paused and gave no answer, so the question spends no budget.
    pub in_outage: bool,
    pub retry_after_ms: u64,
}
