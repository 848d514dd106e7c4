//! What is done about an operation short of deciding it: hold, release, assign, reconcile and advice.

use super::{
    command::{Command, Sealed},
    decide::find,
    resolution::{Decided, Resolution, Verb},
};
use crate::{
    engine::{
        calls::outcomes::await_again,
        coordinator::{Engine, Parts},
        log::transitions::Cause,
        store::Store,
        view::OperationView,
    },
    model::{
        Body, BodyRef, Code, Entry, EventState, Fault, Finding, Next, Note, Operation, OperationKey,
        OperationState, Problem, RecordLocation, Slot, text_to_body,
    },
};

/// The command that stores a model's reading of a held operation. It is shown to people, and decides nothing.
#[derive(Clone, Debug)]
pub struct Advice {
    pub key: OperationKey,
    /// The number of the operation's event.
    pub event: u64,
    pub model: String,
    pub class: String,
    pub summary: String,
    /// The operation's revision that the model read.
    pub revision: String,
}

impl Sealed for Advice {}

impl Command for Advice {
    type Output = ();

    /// Does nothing unless the operation is still held as the model saw it.
    fn apply<S: Store>(self, engine: &mut Engine<S>) -> Result<(), Fault> {
        let is_current = |slot: &Slot| {
            let operation = engine.operation(*slot);
            operation.state == OperationState::Held
                && Operation::own_part(&operation.revision()) == Operation::own_part(&self.revision)
                && engine.event(slot.event).record != RecordLocation::Erased
        };
        if let Some(slot) = find(&engine.state, self.key, Some(self.event)).filter(is_current) {
            let note = Note {
                detail: Some(self.class),
                body: Some(engine.keep_text(slot, &self.summary)),
                ..engine.blank_note(slot, Note::ADVICE, &self.model, "")
            };
            engine.add_note(slot, note);
        }
        Ok(())
    }
}

impl<S: Store> Engine<S> {
    /// `None` while the lookup that a person asked for is under way. After that, the operation's state, and the
    /// finding if a lookup was really made.
    pub fn reconciled(&self, asked: &Decided) -> Result<Option<(OperationState, Option<Finding>)>, Fault> {
        let Decided { slot, fingerprint, at_ms: asked_ms, .. } = *asked;
        if self.scheduler.is_reconciling(slot) {
            return Ok(None);
        }
        let answer = |event: &EventState| {
            let operation = event.operations.get(usize::from(slot.operation))?;
            let look = operation.look.as_ref().filter(|look| look.at_ms >= asked_ms);
            Some((operation.state, look.map(|look| look.finding)))
        };
        Ok(match self.state.event(slot.event) {
            Some(event) => answer(event),
            None => self
                .store
                .receipts(fingerprint)?
                .iter()
                .find(|event| event.number == slot.event)
                .and_then(answer),
        })
    }

    pub(in crate::engine) fn take_note(&mut self, slot: Slot, asked: &Resolution) -> OperationState {
        let note = self.blank_note(slot, &asked.action.name(), &asked.actor, &asked.reason);
        let was = self.operation(slot).state;
        match asked.action {
            Verb::Hold => {
                let why = "a person has held it. Release it to let it go on, or decide it.";
                let next = Next::held(Problem::new(Code::HeldByPerson, why));
                self.move_by_hand(slot, next, Note { detail: Some(was.name().to_owned()), ..note })
            }
            // Only a wait can be released from anything but a person's hold.
            Verb::Release if !self.operation(slot).has_code(Code::HeldByPerson) => {
                self.move_by_hand(slot, Next::state(OperationState::Succeeded), note)
            }
            Verb::Release => self.move_by_hand(slot, before_hold(&self.view().at(slot)), note),
            Verb::Reconcile => {
                self.add_note(slot, note);
                let Parts { view, scheduler, .. } = self.parts();
                scheduler.reconcile(&view.at(slot));
                was
            }
            _ => {
                self.add_note(slot, Note { detail: asked.owner.clone(), ..note });
                was
            }
        }
    }

    pub(in crate::engine) fn blank_note(&self, slot: Slot, kind: &str, actor: &str, reason: &str) -> Note {
        Note {
            kind: kind.to_owned(),
            actor: actor.to_owned(),
            reason: reason.to_owned(),
            at_ms: self.now.wall_ms,
            attempt: self.operation(slot).attempt_count(),
            detail: None,
            body: None,
        }
    }

    pub(in crate::engine) fn keep_text(&mut self, slot: Slot, text: &str) -> BodyRef {
        self.keep(Body::new(self.event(slot.event), text_to_body(self.operation(slot).key, text)))
    }

    /// Leaves the operation's state as it is.
    pub(in crate::engine) fn add_note(&mut self, slot: Slot, note: Note) {
        let operation = self.operation(slot);
        let next = Next {
            due_ms: operation.due_ms,
            problem: operation.problem.clone(),
            ..Next::state(operation.state)
        };
        self.emit(Entry::Move { slot, next, note: Some(Box::new(note)) });
    }

    fn move_by_hand(&mut self, slot: Slot, next: Next, note: Note) -> OperationState {
        let state = next.state;
        self.emit(Entry::Move { slot, next, note: Some(Box::new(note)) });
        self.follow_change(slot, Cause::Other);
        self.review(slot.event);
        state
    }
}

/// The state that `release` returns the operation to. Any doubt stays, so the target's contract still decides
/// whether it may be sent again.
fn before_hold(open: &OperationView) -> Next {
    let operation = open.operation;
    let hold = operation.case.iter().flat_map(|case| &case.notes).rfind(|note| note.kind == Note::HOLD);
    let was_awaiting = hold.map_or(operation.may_have_happened(), |hold| {
        hold.detail.as_deref() == Some(OperationState::Awaiting.name())
    });
    match operation.doubt {
        Some(_) => Next::state(OperationState::Uncertain),
        None if was_awaiting => await_again(open),
        None => Next::state(OperationState::Pending),
    }
}
