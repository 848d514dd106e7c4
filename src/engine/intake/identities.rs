//! Business identities: whether a run may go ahead when other events have had its identity.
//!
//! Each run that takes an identity leaves a memo, and a later run is judged by how all of those ended.
//! While one of them is unfinished nothing can be said, so the later run waits.

use super::{classifier::Classifier, memos::memo_about};
use crate::{
    config::Workflow,
    engine::{log::writer::Writer, sabotage::Sabotage, state::history::events_by_fingerprint, store::Store},
    model::{
        Classification, Code, Digest, EventId, EventState, Fault, Intent, Memo, Next, Operation,
        OperationState, Problem, Slot,
    },
};

/// What the earlier runs of an identity mean for another.
pub enum Ruling {
    /// No run is known to have had it.
    Unused,
    /// The run that asks has taken it already.
    Own,
    /// Every run that had it has provably had no effect.
    Released,
    /// The run that begins at this slot has it, and is unfinished.
    InUse(Slot, Problem),
    /// Skipped or held.
    Refused(Next),
}

/// How a run that took an identity stands.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Unfinished,
    /// It is at a `wait`, which may last too long for another run to wait for its end.
    Waiting,
    NoEffect,
    Completed,
    /// It was cancelled or compensated, or stopped after an effect.
    Incomplete,
}

/// A run that has taken an identity.
pub struct Holder {
    memo: Memo,
    /// It asked for what the run that is being judged asks for.
    is_same: bool,
    first: Slot,
    pub ending: Ending,
}

pub fn intent_of(workflow: &Workflow, identity: &str, requests: Digest) -> Intent {
    Intent { memo: EventId::of_memo([b"identity", workflow.id.as_bytes(), identity.as_bytes()]), requests }
}

/// Says that the event's run which begins with `first` has the identity.
pub fn identity_memo(event: &EventState, first: &Operation, intent: &Intent) -> Box<EventState> {
    let mut receipt =
        memo_about(event, intent.memo.clone(), Classification::Identity, intent.requests, first.key);
    if let Some(memo) = &mut receipt.memo {
        memo.has_no_unlisted_successor = Some(true);
    }
    receipt
}

impl<S: Store> Classifier<'_, S> {
    /// `own` is the first operation of the run that asks, once that run has begun.
    pub(in crate::engine) fn rule_on(&self, intent: &Intent, own: Option<Slot>) -> Result<Ruling, Fault> {
        let (mut holders, mut was_given_up) = (Vec::new(), false);
        for receipt in
            self.events_with(&intent.memo)?.into_iter().filter(|_| !Sabotage::ForgetIdentity.is_on())
        {
            let Some(memo) = &receipt.memo else { continue };
            // A write can be cut between a memo and its event, which may then come with no such run, or never.
            let events = self.events_with(&memo.holder)?;
            match events.iter().rev().find_map(|event| self.holder_in(event, &receipt, intent)) {
                Some(holder) if Some(holder.first) == own => return Ok(Ruling::Own),
                Some(holder) => holders.push(holder),
                None => was_given_up |= !events.is_empty(),
            }
        }
        Ok(match self.rule_among(&holders, own) {
            // The run that it waited for has met another shard's, and has other operations now.
            Ruling::Unused if was_given_up && own.is_some() => Ruling::Released,
            ruling => ruling,
        })
    }

    /// The identity that the event's run at `place` has taken, if it has.
    pub(in crate::engine) fn identity_taken_by(
        &self,
        event: &EventState,
        place: usize,
    ) -> Result<Option<Intent>, Fault> {
        let Some(fingerprint) = event.operations[place].identity_fingerprint() else { return Ok(None) };
        let is_own = |memo: &Memo| {
            event.has_id(&memo.holder) && event.place_after_corrections(memo.operation) == Some(place)
        };
        let mut memos = events_by_fingerprint(self.state, self.store, fingerprint)?.into_iter();
        let own = memos.rfind(|receipt| receipt.memo.as_deref().is_some_and(is_own));
        Ok(own.and_then(|receipt| Some(Intent { memo: receipt.id?, requests: receipt.digest? })))
    }

    /// `receipt` is the memo of the event's run at `first`.
    pub(in crate::engine) fn holder(
        &self,
        receipt: &EventState,
        intent: &Intent,
        event: &EventState,
        first: usize,
    ) -> Holder {
        Holder {
            memo: receipt.memo.as_deref().expect("it is a memo").clone(),
            is_same: receipt.digest == Some(intent.requests),
            first: Slot { event: event.number, operation: first as u16 },
            // Another shard runs a moved event, so its end is not known here.
            ending: if event.operations.is_empty() {
                Ending::Completed
            } else {
                self.ending_of(event, first)
            },
        }
    }

    /// Those that are unfinished must be this shard's.
    pub(in crate::engine) fn rule_among(&self, holders: &[Holder], own: Option<Slot>) -> Ruling {
        if let Some(Holder { memo, .. }) = holders
            .iter()
            .find(|holder| holder.is_same && matches!(holder.ending, Ending::Completed | Ending::Waiting))
        {
            let problem =
                about(memo, Code::SameIdentity, "It did what this one asks for, so this one was not called.");
            return Ruling::Refused(Next::skipped(problem));
        }
        let has_turn = |first: Slot| {
            self.lanes.has_turn(self.catalog, self.state.known_event(first.event), first.operation.into())
        };
        let mut ruling = if holders.is_empty() { Ruling::Unused } else { Ruling::Released };
        for Holder { memo, first, ending, .. } in holders {
            let why = match ending {
                Ending::NoEffect if memo.has_no_unlisted_successor == Some(true) => continue,
                Ending::Unfinished if own.is_none_or(|own| first.event < own.event || has_turn(*first)) => {
                    let why = "This one waits to see whether that run takes effect.";
                    return Ruling::InUse(*first, about(memo, Code::IdentityInUse, why));
                }
                // Waiting could be for ever, since that run may be waiting for this one.
                Ending::Unfinished => "That run is queued behind this event",
                Ending::NoEffect => {
                    "That run had no effect, but release 0.1 kept no note of whether a later one did"
                }
                Ending::Completed | Ending::Waiting => "It asked for something else",
                Ending::Incomplete => "That run was cancelled, was compensated, or ended after an effect",
            };
            let why =
                format!("{why}, so this one was not called. Dismiss it, or accept it to run it as well.");
            ruling = Ruling::Refused(Next::held(about(memo, Code::IdentityConflict, &why)));
        }
        ruling
    }

    fn holder_in(&self, event: &EventState, receipt: &EventState, intent: &Intent) -> Option<Holder> {
        let first = event.place_after_corrections(receipt.memo.as_ref()?.operation);
        let first = first.or((event.classification == Classification::Moved).then_some(0))?;
        (!has_lost_identity(event, first)).then(|| self.holder(receipt, intent, event, first))
    }

    fn ending_of(&self, event: &EventState, first: usize) -> Ending {
        use OperationState::{Cancelled, Skipped, Succeeded};
        // To report a failure is no effect that a second try would repeat.
        let run = || event.run_of(first).map(|(_, operation)| operation).filter(|step| !step.is_on_failure());
        if run().any(|step| step.state == OperationState::Waiting) {
            Ending::Waiting
        } else if !run().all(|operation| operation.state.is_final()) {
            Ending::Unfinished
        } else if !run()
            .any(|operation| operation.state == Cancelled || self.catalog.may_have_had_effect(operation))
        {
            Ending::NoEffect
        } else if run().all(|step| step.state == Succeeded || step.state == Skipped && step.problem.is_none())
        {
            Ending::Completed
        } else {
            Ending::Incomplete
        }
    }
}

/// Whether the run at `first` took its identity, and then found that another shard had it. It is for a person now, so
/// no other run may wait for its end.
pub fn has_lost_identity(event: &EventState, first: usize) -> bool {
    event
        .operations
        .get(first)
        .is_some_and(|it| it.has_code(Code::IdentityConflict) && !it.may_have_happened())
}

/// Journals that the run which begins at `first` has its identity. Later events are then judged by this run
/// too.
pub fn take_identity(writer: &mut Writer, first: Slot) {
    let event = writer.state().known_event(first.event);
    let operation = &event.operations[usize::from(first.operation)];
    if let Some(intent) = &operation.intent {
        let memo = identity_memo(event, operation, intent);
        writer.write_memo(memo, 0);
    }
}

/// For a run that waited for its identity, of which no earlier run is known any more.
pub fn holder_forgotten() -> Problem {
    Problem::new(
        Code::IdentityConflict,
        "another event had this identity, and its receipt has expired or moved to another shard, so this \
         one was not called. Dismiss it, or accept it to run it as well.",
    )
}

fn about(memo: &Memo, code: Code, why: &str) -> Problem {
    let Memo { holder, operation, .. } = memo;
    let first =
        format!("event {holder} has the same identity, and its run begins with operation {operation}");
    Problem::new(code, format!("{first}. {why}"))
}
