//! The work before a call that takes no permit: ending waits, the eligibility check, drafting batches, finding
//! tenants, and admitting preconditions.

use super::eligibility::{self, Timeliness};
use crate::{
    config::{Step, Workflow},
    engine::{
        coordinator::{Engine, Parts},
        intake::identities::{Ruling, holder_forgotten, take_identity},
        log::transitions::Cause,
        store::Store,
        view::OperationView,
    },
    model::{Code, Entry, Fault, Next, OperationState, Problem, Slot},
};

/// Each may take a read of the body store, and a restart can bring a million.
const SORTED_PER_TURN: usize = 2_048;

impl<S: Store> Engine<S> {
    /// Call this before asking what is [wanted](Self::wanted).
    pub fn prepare(&mut self) -> Result<(), Fault> {
        if self.is_halted() {
            return Ok(());
        }
        self.end_due_waits();
        loop {
            let Parts { view, scheduler, .. } = self.parts();
            match scheduler.next_for_eligibility(view) {
                Some((slot, true)) => {
                    self.check_eligibility(slot)?;
                    self.review(slot.event);
                }
                // A wall clock that is set back can make an event young again.
                Some((slot, false)) => self.offer(slot),
                None => break,
            }
        }
        for target in 0..self.config.targets.len() {
            loop {
                let Parts { view, scheduler, .. } = self.parts();
                let Some(slot) = scheduler.start_check(view, target) else { break };
                self.offer(slot);
            }
        }
        self.draft_batches()?;
        (0..self.config.targets.len()).try_for_each(|target| self.sort_by_tenant(target))
    }

    /// A tenant is read afresh each time, so that none is stored and an edit of `fair_by` applies at once.
    fn sort_by_tenant(&mut self, target: usize) -> Result<(), Fault> {
        for _ in 0..SORTED_PER_TURN {
            let Some((slot, priority)) = self.scheduler.next_unsorted(target) else { break };
            self.state.tidy();
            let event = self.payloads().event_if_readable(slot.event)?;
            let tenant = self.config.targets[target].tenant_of(event.as_ref());
            self.scheduler.queue_mut(target).push(Some(tenant), slot, priority);
        }
        self.scheduler.queue_mut(target).end_deferrals(self.now.monotonic_ms);
        Ok(())
    }

    /// Marks the operation as eligible; or skips it, holds it, or has it wait for its identity.
    fn check_eligibility(&mut self, slot: Slot) -> Result<(), Fault> {
        if !self.check_identity(slot)? {
            return Ok(());
        }
        self.break_up(slot);
        let (workflow, step) = self.view().at(slot).step().expect("only a step that can run is checked");
        let (workflow, step) = (workflow.clone(), step.clone());
        if let Some(next) = self.ineligibility(slot, &workflow, &step)? {
            self.move_on(slot, next);
            return Ok(());
        }
        if !eligibility::needs_approval(self.operation(slot), &step) {
            self.scheduler.mark_eligible(slot);
            return Ok(());
        }
        match self.payloads().request_for(slot)? {
            Err(problem) => self.move_on(slot, Next::held(problem)),
            Ok(request) => {
                let why = "its request waits for a person. `show` gives it exactly; approve or reject it.";
                let next = Next::held(Problem::new(Code::ApprovalRequired, why));
                self.emit(Entry::Propose { slot, request: request.digest(), next });
                self.payloads().park_request(slot, &request);
                self.follow_change(slot, Cause::Other);
            }
        }
        Ok(())
    }

    /// The next state of an operation that is late, does not apply, is a wait, or would undo a step that has changed.
    fn ineligibility(&mut self, slot: Slot, workflow: &Workflow, step: &Step) -> Result<Option<Next>, Fault> {
        let event = match self.payloads().event_of(slot)? {
            Ok(event) => event,
            Err(problem) => return Ok(Some(Next::held(problem))),
        };
        match eligibility::timeliness(&self.view().at(slot), workflow, &event, &self.store)? {
            Timeliness::Late(next) => return Ok(Some(next)),
            Timeliness::InTime(Some(memo)) => self.writer().write_memo(memo, 0),
            Timeliness::InTime(None) => {}
        }
        if step.is_list() && self.operation(slot).item.is_none() {
            match eligibility::count_items(&self.view().at(slot), workflow, step, &event) {
                Ok(count) => self.emit(Entry::Items { slot, count }),
                Err(next) => return Ok(Some(next)),
            }
        }
        if let Some(next) = eligibility::instead_of_a_call(&self.view().at(slot), workflow, step, &event) {
            return Ok(Some(next));
        }
        // These exist or apply only once they are called for, so `recover` could not mark them as doubtful.
        if step.is_doubted_at_its_turn() || self.operation(slot).undoes.is_some() {
            self.suspect(slot);
        }
        let Some(undone) = self.operation(slot).undoes else { return Ok(None) };
        if eligibility::is_checked_by_a_person(self.operation(slot)) {
            return Ok(None);
        }
        let undone = Slot { operation: undone, ..slot };
        let event = self.payloads().event_of(undone)?;
        let has_changed =
            event.is_ok_and(|event| eligibility::renders_differently(&self.view().at(undone), &event));
        Ok(has_changed.then(|| Next::held(eligibility::step_changed())))
    }

    /// Decides about a run that began while its business identity was taken, and says whether it may go on.
    fn check_identity(&mut self, slot: Slot) -> Result<bool, Fault> {
        let Some(intent) = self.operation(slot).intent.as_deref() else { return Ok(true) };
        let refusal = match self.classifier().rule_on(intent, Some(slot))? {
            Ruling::Own => return Ok(true),
            Ruling::Released => None,
            Ruling::InUse(holder, problem) => {
                self.scheduler.wait_for_identity(slot, holder);
                let operation = self.operation(slot);
                if operation.problem.as_deref() != Some(&problem) {
                    self.move_on(slot, Next { state: operation.state, ..Next::held(problem) });
                }
                return Ok(false);
            }
            Ruling::Refused(next) => Some(next),
            Ruling::Unused => Some(Next::held(holder_forgotten())),
        };
        // A run that waited for its identity got no doubt when it began, since it was likely to be skipped.
        if refusal.as_ref().is_none_or(|next| next.state == OperationState::Held) {
            let run = self.event(slot.event).run_of(slot.operation.into());
            let run = run.filter(|(_, step)| {
                !self.catalog.step_of(step).is_some_and(|it| it.is_doubted_at_its_turn())
            });
            for place in run.map(|(place, _)| place as u16).collect::<Vec<_>>() {
                self.suspect(Slot { operation: place, ..slot });
            }
        }
        if let Some(next) = refusal {
            self.move_on(slot, next);
            return Ok(false);
        }
        take_identity(&mut self.writer(), slot);
        let operation = self.operation(slot);
        if operation.has_code(Code::IdentityInUse) {
            self.move_on(slot, Next::state(operation.state));
        }
        self.bid(slot.event);
        Ok(!self.scheduler.bids.keeps_back(slot.event))
    }

    /// Marks an operation as doubtful if it may have been sent in a stretch that the journal has lost.
    fn suspect(&mut self, slot: Slot) {
        let OperationView { event, operation, route, .. } = self.view().at(slot);
        let is_new = !operation.state.is_final()
            && operation.doubt.is_none()
            && operation.look.is_none()
            && operation.decisions.is_empty();
        let (binding, offset) = (&self.state.meta.binding, event.offset.unwrap_or(0));
        let doubt = route.and_then(|route| route.lost_doubt(binding, offset, event.created_ms));
        if let Some(doubt) = doubt.filter(|_| is_new) {
            self.emit(Entry::Suspect { slot, doubt });
            self.expect_confirmation(slot);
        }
    }
}
