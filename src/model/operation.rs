//! One step of one run: its state, its attempts and its doubt.

use minicbor::{Decode, Encode};

use super::{
    Action, BodyRef, Case, Caution, Code, Confirmation, Decision, Digest, EventId, Finding, Look,
    OperationKey, Problem, Verdict, Version,
};

/// One step of one run. A held conflict or invalid record has one too, with no workflow, so that
/// people list and resolve everything in one way.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Operation {
    #[n(0)]
    pub key: OperationKey,
    #[n(1)]
    pub workflow: Option<Version>,
    #[n(2)]
    pub step: u16,
    #[n(3)]
    pub generation: u32,
    #[n(4)]
    pub state: OperationState,
    /// Fixed by the first claim, or when it is put up for approval.
    #[n(5)]
    pub request: Option<Digest>,
    /// The first attempt and the latest few.
    #[n(6)]
    pub attempts: Vec<Attempt>,
    #[n(7)]
    pub decisions: Vec<Decision>,
    #[n(8)]
    pub provider_id: Option<String>,
    /// Names and JSON texts.
    #[n(9)]
    pub outputs: Option<Vec<(String, String)>>,
    #[n(10)]
    pub claim: Option<OpenClaim>,
    #[n(11)]
    pub parked_request: Option<BodyRef>,
    #[n(12)]
    pub budget: Option<Budget>,
    #[n(13)]
    pub due_ms: Option<i64>,
    #[n(14)]
    pub doubt: Option<Doubt>,
    /// An unknown attempt may still land within this time, so the key's next event must wait.
    #[n(15)]
    pub late_arrival_wait_ms: Option<u64>,
    /// Why it is held or failed; or, while uncertain, why only evidence can settle it.
    #[n(16)]
    pub problem: Option<Box<Problem>>,
    #[n(17)]
    pub look: Option<Box<Look>>,
    #[n(18)]
    pub confirmation: Option<Box<Confirmation>>,
    /// The place among the event's operations of its run's first, unless it is that one.
    #[n(19)]
    pub run: Option<u16>,
    /// The key that its compensation will have, if its step has one.
    #[n(20)]
    pub undo_key: Option<OperationKey>,
    /// For a compensation: the place of the operation that it undoes, whose `step` it shares.
    #[n(21)]
    pub undoes: Option<u16>,
    #[n(22)]
    pub case: Option<Box<Case>>,
    /// On the first operation of a run whose business identity another event had first.
    #[n(23)]
    pub intent: Option<Box<Intent>>,
    /// On the first operation of a run that has its identity's keys: the fingerprint of the identity's memos.
    #[n(24)]
    pub identity: Option<u64>,
    /// On the first operation of a run that waits because this other shard has the same event or identity.
    #[n(25)]
    pub gives_way_to: Option<Box<str>>,
    /// For a step with `for_each` whose list has been read, and for its compensation.
    #[n(26)]
    pub item: Option<Box<Item>>,
    /// The call that it shares with others. A receipt keeps the one that carried it out.
    #[n(27)]
    pub batch: Option<Box<Batch>>,
    /// `Some(true)` for a step of `on_failure`.
    #[n(28)]
    pub on_failure: Option<bool>,
}

/// One of the items of a step's list. The step's own operation is the first, and each adds the next as it ends.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Item {
    /// From 0.
    #[n(0)]
    pub index: u16,
    #[n(1)]
    pub count: u16,
    /// The key of the first item when the list was read, from which those of the others are made.
    #[n(2)]
    pub list: OperationKey,
}

/// An operation's place in a call for many. The first member goes through the states of any operation, and the
/// others follow it.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Batch {
    /// What the target is given.
    #[n(0)]
    pub key: OperationKey,
    /// From 0.
    #[n(1)]
    pub place: u16,
    #[n(2)]
    pub size: u16,
    /// The operation key of the first member.
    #[n(3)]
    pub first: OperationKey,
    /// Of the whole request. Only the first member has it, from the first claim on.
    #[n(4)]
    pub request: Option<Digest>,
}

/// A business identity, and what one event asks for under it.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Intent {
    /// The ID of the identity's memos.
    #[n(0)]
    pub memo: EventId,
    #[n(1)]
    pub requests: Digest,
}

impl Operation {
    pub fn pending(key: OperationKey, workflow: Option<Version>, generation: u32) -> Self {
        Self {
            key,
            workflow,
            step: 0,
            generation,
            state: OperationState::Pending,
            request: None,
            attempts: Vec::new(),
            decisions: Vec::new(),
            provider_id: None,
            outputs: None,
            claim: None,
            parked_request: None,
            budget: None,
            due_ms: None,
            doubt: None,
            late_arrival_wait_ms: None,
            problem: None,
            look: None,
            confirmation: None,
            run: None,
            undo_key: None,
            undoes: None,
            case: None,
            intent: None,
            identity: None,
            gives_way_to: None,
            item: None,
            batch: None,
            on_failure: None,
        }
    }

    pub fn is_on_failure(&self) -> bool {
        self.on_failure.is_some()
    }

    /// Its batch, until it has ended.
    pub fn open_batch(&self) -> Option<&Batch> {
        self.batch.as_deref().filter(|_| !self.state.is_final())
    }

    /// For the first operation of a run that has a business identity: the fingerprint of that identity's memos.
    pub fn identity_fingerprint(&self) -> Option<u64> {
        self.identity.or_else(|| Some(self.intent.as_ref()?.memo.fingerprint()))
    }

    pub fn held(mut self, problem: Problem) -> Self {
        self.state = OperationState::Held;
        self.problem = Some(Box::new(problem));
        self
    }

    pub fn is_finished(&self) -> bool {
        self.state.is_final() && self.late_arrival_wait_ms.is_none()
    }

    pub fn attempt_count(&self) -> u32 {
        self.attempts.last().map_or(0, |attempt| attempt.number)
    }

    /// The latest lookup, unless an attempt has come after it.
    pub fn fresh_look(&self) -> Option<&Look> {
        self.look.as_deref().filter(|look| look.attempt == self.attempt_count())
    }

    /// What a webhook has said that still stands. A retry leaves a failure behind.
    pub fn fresh_confirmation(&self) -> Option<&Confirmation> {
        self.confirmation
            .as_deref()
            .filter(|confirmation| confirmation.succeeded || confirmation.attempt == self.attempt_count())
    }

    /// It has not succeeded, and yet sending it again could repeat it.
    pub fn may_have_happened(&self) -> bool {
        // The attempt that the target accepted need not be the last, if its reply was recorded late.
        let retried = self.decisions.iter().rfind(|decision| decision.action == Action::Retry);
        let stands = |attempt: &&Attempt| {
            attempt.number == self.attempt_count()
                || retried.is_none_or(|retry| retry.attempt < attempt.number)
        };
        self.may_have_happened_in(self.attempts.iter().filter(stands))
    }

    /// The same, where only these attempts' replies count.
    pub(super) fn may_have_happened_in<'a>(&self, attempts: impl IntoIterator<Item = &'a Attempt>) -> bool {
        let accepted = attempts.into_iter().any(|attempt| attempt.verdict == Some(Verdict::Done))
            || self.fresh_look().is_some_and(|look| look.finding == Finding::Found);
        let unconfirmed = accepted
            && !matches!(self.state, OperationState::Succeeded | OperationState::Compensated)
            && self.fresh_confirmation().is_none();
        self.doubt.is_some() || self.claim.is_some() || unconfirmed
    }

    pub fn has_code(&self, code: Code) -> bool {
        self.problem.as_ref().is_some_and(|problem| problem.code == code)
    }

    /// Whether a person's latest decision was to send it in spite of a hold with this code.
    pub fn overrules(&self, code: Code) -> bool {
        self.decisions.last().is_some_and(|decision| decision.overrules.as_ref() == Some(&code))
    }

    /// The same of any decision, for a hold whose cause can never pass.
    pub fn has_overruled(&self, code: Code) -> bool {
        self.decisions.iter().any(|decision| decision.overrules.as_ref() == Some(&code))
    }

    /// A person has asked for it, knowing of another event with its ID or identity.
    pub fn was_accepted(&self) -> bool {
        self.decisions.iter().any(|decision| decision.action == Action::Accept)
    }

    /// No request of it can have left or been put up for approval, so its definition may still change.
    pub fn is_untouched(&self) -> bool {
        self.request.is_none() && self.doubt.is_none() && self.batch.is_none() && !self.state.is_final()
    }

    /// Something went wrong with it, so whatever waits behind it may wait long.
    pub fn is_troubled(&self) -> bool {
        match self.state {
            _ if self.late_arrival_wait_ms.is_some() => true,
            state if self.gives_way_to.is_some() => !state.is_final(),
            OperationState::Pending => {
                !self.attempts.is_empty() || self.due_ms.is_some() || self.problem.is_some()
            }
            OperationState::InFlight => self.attempts.len() > 1,
            state => !state.is_final(),
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Encode,
    Decode,
    strum::IntoStaticStr,
    strum::EnumIter,
    strum::VariantNames,
)]
#[cbor(index_only)]
#[strum(serialize_all = "snake_case")]
pub enum OperationState {
    #[n(0)]
    Pending,
    #[n(1)]
    InFlight,
    #[n(2)]
    Retrying,
    #[n(3)]
    Uncertain,
    #[n(4)]
    Awaiting,
    #[n(5)]
    Held,
    #[n(6)]
    Succeeded,
    #[n(7)]
    Failed,
    #[n(8)]
    Skipped,
    #[n(9)]
    Cancelled,
    #[n(10)]
    Compensated,
    /// A `wait` step, until its `due_ms`.
    #[n(11)]
    Waiting,
    /// It goes as the first member of its batch does.
    #[n(12)]
    Batched,
}

impl OperationState {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Skipped | Self::Cancelled | Self::Compensated)
    }

    /// It will be sent when its turn and its time have come.
    pub fn is_sendable(self) -> bool {
        matches!(self, Self::Pending | Self::Retrying | Self::Uncertain)
    }
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Attempt {
    /// From 1.
    #[n(0)]
    pub number: u32,
    #[n(1)]
    pub at_ms: i64,
    /// The target's [`super::Terms`].
    #[n(2)]
    pub terms: Version,
    /// `None` while in flight.
    #[n(3)]
    pub verdict: Option<Verdict>,
    #[n(4)]
    pub status: Option<u16>,
    #[n(5)]
    pub took_ms: Option<u32>,
    #[n(6)]
    pub cause: Option<String>,
    #[n(7)]
    pub excerpt: Option<BodyRef>,
}

/// A claim that has no outcome yet.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct OpenClaim {
    #[n(0)]
    pub epoch: u64,
    /// How long after the claim the call may still leave.
    #[n(1)]
    pub send_within_ms: u64,
    #[n(2)]
    pub key_expires_ms: Option<i64>,
}

/// What retries have used up. Time counts calls and backoffs, so a pause spends none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
pub struct Budget {
    #[n(0)]
    pub attempts: u32,
    #[n(1)]
    pub time_ms: u64,
}

/// An attempt may have taken effect. Only *done*, a lookup, a confirmation or a person clears this.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Doubt {
    /// When the target may first have seen the key.
    #[n(0)]
    pub since_ms: i64,
    /// The target's terms at the first doubtful attempt.
    #[n(1)]
    pub terms: Version,
    #[n(2)]
    pub key_expires_ms: Option<i64>,
    #[n(3)]
    pub caution: Option<Caution>,
}
