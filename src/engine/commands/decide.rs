//! What people decide about one operation.

use super::{
    command::{Command, Sealed},
    corrections::{Correction, adopt_todays_version},
    missing_outputs::{Supplied, outputs_to_supply, supply_outputs},
    refusals::{or_refuse, refusal, refuse, staleness},
    resolution::{Answer, Decided, Resolution, Verb},
    two_person::wants_second,
};
use crate::{
    engine::{
        calls::lookups::can_reconcile,
        coordinator::{Engine, Parts},
        explain::may_have_happened,
        intake::{classify::Reading, identities::take_identity},
        log::transitions::Cause,
        state::fold::State,
        store::Store,
        view::View,
    },
    model::{
        Action, Code, Decision, EventState, Fault, OperationKey, OperationState, Problem, Record, Seconder,
        Slot,
    },
};

/// A resolution that has passed every check, with all that carrying it out needs.
struct Plan {
    slot: Slot,
    /// With `replay` and `second` replaced by what they stand for, and in the name of whoever asked first.
    resolution: Resolution,
    seconder: Option<Seconder>,
    awaits_second: bool,
    work: Work,
}

enum Work {
    Plain,
    Correction(Box<Correction>),
    Reading(Box<(Record, Reading)>),
    SecondEffect(Box<Record>),
    Outputs(Vec<Supplied>),
}

impl Sealed for Resolution {}

impl Command for Resolution {
    /// `None` if no open event has the operation.
    type Output = Option<Answer>;

    fn apply<S: Store>(self, engine: &mut Engine<S>) -> Result<Option<Answer>, Fault> {
        engine.resolve(&self)
    }
}

impl<S: Store> Engine<S> {
    fn resolve(&mut self, resolution: &Resolution) -> Result<Option<Answer>, Fault> {
        let Some(slot) = find(&self.state, resolution.key, resolution.near) else { return Ok(None) };
        Ok(Some(self.plan(slot, resolution)?.map(|plan| {
            let decided = outlook(self.view(), &plan);
            let state = if plan.awaits_second {
                self.request_second(slot, resolution);
                decided.state
            } else {
                self.carry_out(plan)
            };
            Decided { state, ..decided }
        })))
    }

    /// What [`Self::resolve`] would answer, with the state as it is now.
    pub(super) fn foresee(&mut self, resolution: &Resolution) -> Result<Option<Answer>, Fault> {
        let Some(slot) = find(&self.state, resolution.key, resolution.near) else { return Ok(None) };
        Ok(Some(self.plan(slot, resolution)?.map(|plan| outlook(self.view(), &plan))))
    }

    fn plan(&mut self, slot: Slot, asked: &Resolution) -> Result<Result<Plan, Problem>, Fault> {
        let (operation, place) = (self.operation(slot), usize::from(slot.operation));
        let is_own =
            |ids: &Vec<String>| ids.iter().any(|id| Some(id.as_str()) == self.catalog.id_of(operation));
        if !asked.workflows.as_ref().is_none_or(is_own) {
            return Ok(Err(refuse(Code::Forbidden, "your role is limited to other workflows.")));
        }
        or_refuse!(staleness(operation, asked, self.now.wall_ms));
        let (mut resolution, seconder) = or_refuse!(self.join_request(slot, asked)?);
        if resolution.action == Verb::Replay {
            resolution.action = or_refuse!(self.verb_for_replay(slot)?);
        }
        let operation = self.operation(slot);
        let step = self.step_of(operation).map(|step| &**step);
        or_refuse!(refusal(self.event(slot.event), place, step, &resolution));
        resolution.accept_risk &= may_have_happened(operation, step);
        let awaits_second = seconder.is_none() && wants_second(&self.catalog, operation, &resolution);
        let work = match resolution.action {
            Verb::Correct if resolution.outputs.is_empty() => {
                Work::Correction(Box::new(or_refuse!(self.correction(slot, &resolution.fields)?)))
            }
            Verb::Accept if operation.has_code(Code::IdentityConflict) => {
                Work::SecondEffect(Box::new(or_refuse!(self.payloads().record_of(slot.event)?)))
            }
            Verb::Retry if !resolution.outputs.is_empty() => {
                Work::Outputs(or_refuse!(outputs_to_supply(&self.view().at(slot), &resolution.outputs)))
            }
            Verb::Retry | Verb::Accept if operation.workflow.is_none() => {
                Work::Reading(Box::new(or_refuse!(self.reread(slot, resolution.action)?)))
            }
            Verb::Reconcile if !can_reconcile(&self.view().at(slot)) => {
                let why = "no lookup can be made for it: its step has no `lookup`, its record is gone, or its target has moved.";
                return Ok(Err(refuse(Code::WrongAction, why)));
            }
            _ => Work::Plain,
        };
        Ok(Ok(Plan { slot, resolution, seconder, awaits_second, work }))
    }

    fn carry_out(&mut self, plan: Plan) -> OperationState {
        let Plan { slot, resolution, seconder, work, .. } = plan;
        let Some(action) = resolution.action.decision() else { return self.take_note(slot, &resolution) };
        let operation = self.operation(slot);
        let may_overrule = action == Action::Retry && !resolution.in_bulk;
        // The outputs that go with a retry are an earlier step's.
        let outputs =
            Some(resolution.outputs).filter(|outputs| !outputs.is_empty() && action != Action::Retry);
        let decision = Decision {
            action,
            actor: resolution.actor,
            reason: resolution.reason,
            at_ms: self.now.wall_ms,
            attempt: operation.attempt_count(),
            overrules: [
                Code::LateEvent,
                Code::PreconditionFailed,
                Code::LookupFailed,
                Code::RequestChanged,
                Code::CalledTwice,
            ]
            .into_iter()
            .find(|code| may_overrule && operation.has_code(code.clone())),
            replaced: operation.outputs.clone().filter(|_| outputs.is_some()),
            outputs,
            seconder: seconder.map(Box::new),
            accepted_risk: resolution.accept_risk.then_some(true),
            in_bulk: resolution.in_bulk.then_some(true),
        };
        match work {
            Work::Correction(correction) => return self.correct(slot, *correction, decision),
            Work::Reading(reading) => return self.begin_reread(slot, reading.0, reading.1, decision),
            Work::SecondEffect(record) => return self.accept_second_effect(slot, *record, decision),
            Work::Outputs(outputs) => supply_outputs(&mut self.writer(), slot, outputs, &decision),
            Work::Plain if action == Action::Confirm => take_identity(&mut self.writer(), slot),
            Work::Plain => {}
        }
        let operation = self.operation(slot);
        let state = match action {
            Action::Confirm => OperationState::Succeeded,
            Action::Approve if self.step_of(operation).is_some_and(|step| step.is_model()) => {
                OperationState::Succeeded
            }
            Action::Approve if operation.doubt.is_some() => OperationState::Uncertain,
            Action::Approve | Action::Retry | Action::Accept => OperationState::Pending,
            Action::Cancel | Action::Dismiss => OperationState::Cancelled,
            Action::Reject | Action::Compensate => OperationState::Failed,
            Action::Correct => operation.state,
        };
        if action == Action::Retry && operation.is_untouched() {
            adopt_todays_version(&mut self.writer(), slot);
        }
        self.decide(slot, decision, state, resolution.provider_id.filter(|_| action == Action::Confirm))
    }

    pub(in crate::engine) fn decide(
        &mut self,
        slot: Slot,
        decision: Decision,
        state: OperationState,
        provider_id: Option<String>,
    ) -> OperationState {
        let is_correction = decision.action == Action::Correct;
        let followers = self.decide_for_batch(slot, decision, state, provider_id);
        if is_correction {
            // Later steps have started afresh, and must pass the eligibility check again.
            let Parts { view, scheduler, .. } = self.parts();
            for slot in view.state.slots(slot.event) {
                scheduler.restart(&view.at(slot));
            }
        } else {
            self.follow_change(slot, Cause::Other);
        }
        self.scheduler.join_lanes(&self.catalog, self.state.known_event(slot.event));
        self.review(slot.event);
        followers.into_iter().for_each(|follower| self.review(follower.event));
        state
    }
}

pub(super) fn find(state: &State, key: OperationKey, near: Option<u64>) -> Option<Slot> {
    let within = |event: &EventState| {
        let index = event.operations.iter().position(|operation| operation.key == key)?;
        Some(Slot { event: event.number, operation: index as u16 })
    };
    state
        .event(near.or_else(|| state.number_with(key))?)
        .filter(|event| !event.is_finished())
        .and_then(within)
}

fn outlook(view: View, plan: &Plan) -> Decided {
    let open = view.at(plan.slot);
    Decided {
        at_ms: view.now.wall_ms,
        slot: plan.slot,
        fingerprint: open.event.fingerprint(),
        verb: plan.resolution.action,
        state: open.operation.state,
        new_key: match &plan.work {
            Work::Correction(correction) if !plan.awaits_second => Some(correction.key),
            _ => None,
        },
        awaits_second: plan.awaits_second,
    }
}
