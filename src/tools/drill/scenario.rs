//! What goes wrong in one rehearsal.

use crate::{config::Step, model::Operation, tools::rehearsal::Place};

/// What happens to one step. A rejection or a refusal lasts; the others strike its first attempt.
#[derive(Clone, Copy, PartialEq)]
pub enum Mishap {
    Rejection,
    Transient,
    Timeout,
    CrashBeforeClaim,
    CrashAfterClaim,
    CrashAfterCall,
    TwoWorkers,
    PreconditionNo,
    ApprovalRejected,
    CrashInWait,
}

impl Mishap {
    pub fn all_for(step: &Step) -> Vec<Self> {
        use Mishap::*;
        if step.wait.is_some() {
            return vec![CrashInWait];
        }
        [Rejection, Transient, Timeout, CrashBeforeClaim, CrashAfterClaim, CrashAfterCall, TwoWorkers]
            .into_iter()
            .chain(step.precondition.is_some().then_some(PreconditionNo))
            .chain(step.approval.then_some(ApprovalRejected))
            .collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Rejection => "rejection",
            Self::Transient => "transient failure",
            Self::Timeout => "timeout after acceptance",
            Self::CrashBeforeClaim => "crash before the claim",
            Self::CrashAfterClaim => "crash after the claim",
            Self::CrashAfterCall => "crash after the call",
            Self::TwoWorkers => "two workers",
            Self::PreconditionNo => "precondition says no",
            Self::ApprovalRejected => "approval rejected",
            Self::CrashInWait => "crash while it waits",
        }
    }
}

/// A step, and which of its items if it has a list.
#[derive(Clone, Copy)]
pub struct Aim<'a> {
    pub place: Place<'a>,
    item: u16,
}

impl<'a> Aim<'a> {
    pub fn first_of(place: Place<'a>) -> Self {
        Self { place, item: 0 }
    }

    pub fn at(operation: &Operation, place: Place<'a>) -> Self {
        Self { place, item: operation.item.as_ref().map_or(0, |item| item.index) }
    }

    pub fn is(&self, other: Aim) -> bool {
        self.place.is(other.place) && self.item == other.item
    }
}

#[derive(Clone, Copy, Default)]
pub struct Scenario<'a> {
    pub mishap: Option<(Mishap, Aim<'a>)>,
    /// To reach compensations and `on_failure`: this is rejected, and if that holds it, a person says `compensate`.
    pub failing: Option<Aim<'a>>,
    /// Each record comes twice in a row, and again after the end and a loss of the ledger.
    pub duplicates: bool,
}

impl Scenario<'_> {
    pub fn mishap_at(&self, aim: Aim) -> Option<Mishap> {
        let own = self.mishap.filter(|(_, at)| at.is(aim)).map(|(mishap, _)| mishap);
        own.or(self.failing.filter(|at| at.is(aim)).map(|_| Mishap::Rejection))
    }
}
