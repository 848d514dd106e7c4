//! What happened in a run. The tests require each of these to occur, so none can quietly stop.

use std::fmt;

use strum::VariantArray;

#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
#[rustfmt::skip]
pub enum Seen {
    // Injected faults.
    Crash, Freeze, LedgerLost, LedgerStale, WriteSlow, WriteDoubled, WriteReordered, WriteLost, WriteTorn,
    AckLost, OpenMishandled, Outage, BadVerdict, LookupFails, Tardy, ProviderFails, WebhookLate, WebhookTwice,
    WebhookNever,
    // Planned changes.
    Handover, RollingRestart, Reload, ConfigEdit, Resend, Snapshot, Erase, Meddling,
    // Kinds of run.
    FileSource, SharedGate, ClockSkew, DayLongOutage,
    // The journal and its owners.
    Takeover, Fenced, ZombieCall, VoidRecord, RepeatedOpen, LateFirstRecord, GapRead, Recalled, SendByPassed,
    CallsTakenAlong, RepliesHandedOver,
    Drained, BaseCutShort, JournalCut, LedgerTrimmedAway, ReceiptCarried, ReplayCompared, ReplayComparedAfterCut,
    // Erasures.
    JournalCopied, JournalRewritten, SwitchVoid, SuccessorFollowed, OutputErased,
    // Events.
    Events, Duplicate, Unmatched, Conflict, Invalid, ExpiredHeld, ExpiredSkipped, Replaced, Parked, RecordGone,
    Rebound, ParkingCapReached, IntakePaused,
    // Calls.
    Calls, Done, NotExecuted, Rejected, Unauthorised, Unknown, LandedLate, RepeatRecognised, NaturalRepeat,
    KeyExpired, Failed, TardyLanded, TardyReplyLost, TardyReplayed,
    // Claiming ahead.
    SentAhead, SentDuringWrite, ClaimGivenBack,
    // Limits.
    TargetPaused, Suspected, KeptBack, ProbePassed, ProbeFailed, ProbeResumed, ProbeBlind, Paced, RetryAfter,
    WorkflowPaused, Trial, WorkflowResumed,
    // Lookups: what the receiver said, and what the journal made of it.
    HiddenByLag, AbsentBeforeLanding, AbsentWhileTardy, MarkMissing, LookupInPause, Found, ProvedAbsent,
    FoundBeforeSend, AbsentBeforeSend, Reconciled, AddedLookupSettled, ResentAfterAbsence, ResentPastWindow,
    // Confirmations.
    Awaiting, WebhookEarly, WebhookInTime, WebhookEndedDoubt, WebhookEndedHold, WebhookFailure, WebhookSetAside,
    WebhookAtZombie, WebhookRedelivered, WebhookForNobody,
    // Holds and people.
    HeldUncertain, HeldRejected, HeldUnauthorised, HeldExhausted, HeldFlawed, HeldAbsent, HeldLookupFailed,
    HeldConfirmedFailed, HeldOverdue, Confirmed, Retried, Cancelled, Accepted, Dismissed, RiskRefused,
    // Sagas.
    SagaSucceeded, StepDidNotApply, StepCancelled, OutputCarried, FailedByPerson, CompensateRefused, ThreeToUndo,
    Undone, UndoInDoubt, UndoRetried, UndoHeld, UndoCancelled, Adopted, HeldForApproval, Approved, ApprovalRejected,
    // A workflow's rules.
    SameIdentity, SecondTry, HeldIdentityConflict, SecondEffectAccepted, IdentityCarried, HeldLate, LateSkipped, LateOverruled,
    VersionCarried, PreconditionFlipped, HeldPreconditionFailed, HeldPreconditionUnknown, SkippedByPrecondition,
    FailedByPrecondition, PreconditionOverruled,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Coverage([u64; Seen::VARIANTS.len()]);

impl Default for Coverage {
    fn default() -> Self {
        Self([0; Seen::VARIANTS.len()])
    }
}

impl Coverage {
    pub fn note(&mut self, seen: Seen) {
        self.0[seen as usize] += 1;
    }

    pub fn note_if(&mut self, happened: bool, seen: Seen) {
        self.0[seen as usize] += u64::from(happened);
    }

    pub fn count(&self, seen: Seen) -> u64 {
        self.0[seen as usize]
    }

    pub fn add(&mut self, other: &Self) {
        for (total, count) in self.0.iter_mut().zip(other.0) {
            *total += count;
        }
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Seen::VARIANTS.iter().try_for_each(|seen| writeln!(out, "{:>12}  {seen:?}", self.count(*seen)))
    }
}
