//! What goes wrong in one rehearsal.

use crate::{config::Step, tools::rehearsal::Place};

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
}

impl Mishap {
    pub fn all_for(step: &Step) -> impl Iterator<Item = Self> {
        use Mishap::*;
        [Rejection, Transient, Timeout, CrashBeforeClaim, CrashAfterClaim, CrashAfterCall, TwoWorkers]
            .into_iter()
            .chain(step.precondition.is_some().then_some(PreconditionNo))
            .chain(step.approval.then_some(ApprovalRejected))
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
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Scenario<'a> {
    pub mishap: Option<(Mishap, Place<'a>)>,
    /// To reach compensations: this step is rejected, and if that holds it, a person says `compensate`.
    pub failing: Option<Place<'a>>,
    /// Each record comes twice in a row, and again after the end and a loss of the ledger.
    pub duplicates: bool,
}

impl Scenario<'_> {
    pub fn mishap_at(&self, place: Place) -> Option<Mishap> {
        let own = self.mishap.filter(|(_, at)| at.is(place)).map(|(mishap, _)| mishap);
        own.or(self.failing.filter(|at| at.is(place)).map(|_| Mishap::Rejection))
    }
}
