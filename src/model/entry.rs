//! The facts that a journal holds.
//!
//! A write can be cut short between any two entries, so each leaves a state that is safe by itself. Only the
//! entries about the members of one batch are kept together.

use minicbor::{Decode, Encode};

use super::{
    AdminAction, Batch, BodyRef, Budget, Caution, Confirmation, Decision, Details, Digest, Doubt, EventState,
    Look, Note, OpenClaim, OperationState, Problem, RecordLocation, ShardMeta, SourceBinding, Tally, Terms,
    Verdict, Version,
};

/// Names an operation within its shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Slot {
    #[n(0)]
    pub event: u64,
    #[n(1)]
    pub operation: u16,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum Entry {
    /// The time of the entries that follow.
    #[n(0)]
    Clock(#[n(0)] i64),
    #[n(1)]
    Workflow(#[n(0)] String),
    #[n(2)]
    Target(#[n(0)] Terms),
    /// An event's first entry: its offset, its digest and every workflow version that it matched.
    #[n(3)]
    Begin(#[n(0)] Box<EventState>),
    /// "About to call".
    #[n(4)]
    Claim {
        #[n(0)]
        slot: Slot,
        #[n(1)]
        terms: Version,
        #[n(2)]
        request: Digest,
        #[n(3)]
        claim: OpenClaim,
    },
    /// The receipt of an attempt, and what follows from it.
    #[n(5)]
    Outcome {
        #[n(0)]
        slot: Slot,
        #[n(1)]
        outcome: Outcome,
        #[n(2)]
        next: Next,
    },
    #[n(6)]
    Move {
        #[n(0)]
        slot: Slot,
        #[n(1)]
        next: Next,
        /// What a person or a model has to do with it. The operation may well stay where it is.
        #[n(2)]
        note: Option<Box<Note>>,
    },
    #[n(7)]
    Decide {
        #[n(0)]
        slot: Slot,
        #[n(1)]
        decision: Decision,
        #[n(2)]
        state: OperationState,
        #[n(3)]
        provider_id: Option<String>,
    },
    /// No unknown attempt of the operation can still be on its way.
    #[n(8)]
    LateArrivalWaitOver(#[n(0)] Slot),
    #[n(9)]
    Park {
        #[n(0)]
        event: u64,
        #[n(1)]
        record: RecordLocation,
    },
    #[n(10)]
    ParkRequest {
        #[n(0)]
        slot: Slot,
        #[n(1)]
        body: BodyRef,
    },
    /// A held record, read again, takes the place of what it was first taken for. Or, under
    /// the same number, an event has one of its operations corrected.
    #[n(11)]
    Replace {
        #[n(0)]
        old: u64,
        #[n(1)]
        event: Box<EventState>,
    },
    /// Runs that have not begun their first step take today's version of their workflow.
    #[n(12)]
    Rebind {
        #[n(0)]
        from: Version,
        #[n(1)]
        to: Version,
    },
    /// The source position.
    #[n(13)]
    Read {
        #[n(0)]
        next_offset: i64,
        #[n(1)]
        tally: Tally,
        #[n(2)]
        last_record: Option<(i64, Digest)>,
        /// For each duplicate in the tally, the number of the event that it repeats.
        #[n(3)]
        copies: Option<Vec<u64>>,
    },
    #[n(14)]
    SourceBinding(#[n(0)] Box<SourceBinding>),
    #[n(15)]
    AdminAction(#[n(0)] AdminAction),
    /// Starts a segment. With the definitions and `Carry` entries up to `BaseEnd`, it is the whole
    /// open state, so a reader needs nothing that came before.
    #[n(16)]
    Base(#[n(0)] Box<ShardMeta>),
    /// An event that is known already, written again so that it outlives a trim.
    #[n(17)]
    Carry(#[n(0)] Box<EventState>),
    #[n(18)]
    BaseEnd,
    /// Forgets the receipts of earlier segments.
    #[n(19)]
    Forget {
        #[n(0)]
        first_segment: u32,
        #[n(1)]
        horizon_ms: Option<i64>,
    },
    /// What a lookup found, and what follows from it.
    #[n(20)]
    Look {
        #[n(0)]
        slot: Slot,
        #[n(1)]
        look: Look,
        #[n(2)]
        details: Details,
        #[n(3)]
        next: Next,
    },
    /// What a webhook said. With a call in flight there is no `next`: its outcome brings that.
    #[n(21)]
    Confirm {
        #[n(0)]
        slot: Slot,
        #[n(1)]
        confirmation: Confirmation,
        #[n(2)]
        details: Details,
        #[n(3)]
        next: Option<Next>,
    },
    /// Puts a request up for approval, which fixes its bytes.
    #[n(22)]
    Propose {
        #[n(0)]
        slot: Slot,
        #[n(1)]
        request: Digest,
        #[n(2)]
        next: Next,
    },
    /// An operation that a person retries before it was ever sent takes today's version of its workflow.
    #[n(23)]
    Adopt {
        #[n(0)]
        slot: Slot,
        #[n(1)]
        workflow: Version,
    },
    /// A compensation may have been sent in a stretch that the journal has lost.
    #[n(24)]
    Suspect {
        #[n(0)]
        slot: Slot,
        #[n(1)]
        doubt: Doubt,
    },
    /// Ends this journal. An erasure's copy, which lies whole before this record, takes its place.
    #[n(25)]
    Rewritten(#[n(0)] super::JournalId),
    /// Ends a record of an erasure's copy, with the links by which the audit trail knows the record.
    #[n(26)]
    Copied {
        #[n(0)]
        previous: Digest,
        #[n(1)]
        link: Digest,
    },
    /// The run that begins at this slot leaves its event or identity to that shard, or with `None` bids for it again.
    #[n(27)]
    GiveWay {
        #[n(0)]
        slot: Slot,
        #[n(1)]
        to: Option<Box<str>>,
    },
    /// The step's list has this many items, of which the operation is the first.
    #[n(28)]
    Items {
        #[n(0)]
        slot: Slot,
        #[n(1)]
        count: u16,
    },
    /// The operation joins a batch, or with `None` leaves one. The entries for all members are in one record.
    #[n(29)]
    Batch {
        #[n(0)]
        slot: Slot,
        #[n(1)]
        batch: Option<Box<Batch>>,
        /// The target has given its one answer under the batch's key, so no earlier attempt is in doubt.
        #[n(2)]
        is_answered: bool,
    },
    /// The operation's first claim was made ahead of a call that never left, and is as if it had not been made.
    #[n(30)]
    Unclaim(#[n(0)] Slot),
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Outcome {
    #[n(0)]
    pub attempt: u32,
    #[n(1)]
    pub verdict: Verdict,
    #[n(2)]
    pub status: Option<u16>,
    #[n(3)]
    pub took_ms: Option<u32>,
    #[n(4)]
    pub provider_id: Option<String>,
    #[n(5)]
    pub outputs: Option<Vec<(String, String)>>,
    #[n(6)]
    pub cause: Option<String>,
    #[n(7)]
    pub excerpt: Option<BodyRef>,
    #[n(8)]
    pub caution: Option<Caution>,
}

/// Where an operation goes.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Next {
    #[n(0)]
    pub state: OperationState,
    #[n(1)]
    pub due_ms: Option<i64>,
    /// `None` leaves the budget as it is.
    #[n(2)]
    pub budget: Option<Budget>,
    #[n(3)]
    pub problem: Option<Box<Problem>>,
}

impl Next {
    pub fn state(state: OperationState) -> Self {
        Self { state, due_ms: None, budget: None, problem: None }
    }

    pub fn held(problem: Problem) -> Self {
        Self { problem: Some(Box::new(problem)), ..Self::state(OperationState::Held) }
    }

    pub fn skipped(why: Problem) -> Self {
        Self { problem: Some(Box::new(why)), ..Self::state(OperationState::Skipped) }
    }
}
