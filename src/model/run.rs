//! The operations of one run, and what follows for the others when one of them ends.
//!
//! This is part of the fold of the journal, so a step's failure and the compensations that it calls
//! for become durable in one entry, and it can never change for entries already written.

use super::{Case, Code, EventState, Item, Operation, OperationKey, OperationState, Problem};

/// The parts of a run, in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Steps,
    Compensations,
    OnFailure,
}

fn phase_of(operation: &Operation) -> Phase {
    match operation.undoes {
        Some(_) => Phase::Compensations,
        None if operation.is_on_failure() => Phase::OnFailure,
        None => Phase::Steps,
    }
}

impl EventState {
    /// The operations of that operation's run, each with its place: its steps, and then the items and compensations
    /// that were added later.
    pub fn run_of(&self, place: usize) -> impl DoubleEndedIterator<Item = (usize, &Operation)> + Clone {
        let first = self.first_of_run(place);
        self.operations.iter().enumerate().filter(move |(other, _)| self.first_of_run(*other) == first)
    }

    pub fn first_of_run(&self, place: usize) -> usize {
        self.operations[place].run.map_or(place, usize::from)
    }

    /// The place of the operation with this key, or of the latest correction that has replaced it.
    pub fn place_after_corrections(&self, key: OperationKey) -> Option<usize> {
        let place_of = |key: OperationKey| self.operations.iter().position(|operation| operation.key == key);
        let correction_of = |place: &usize| place_of(self.operations[*place].case.as_ref()?.corrected_by?);
        std::iter::successors(place_of(key), correction_of).take(self.operations.len()).last()
    }

    /// Operations of one run go in the order of their ranks. A place never changes, so it cannot say that alone.
    pub fn rank(&self, place: usize) -> impl Ord + Copy + use<> {
        let (operation, phase) = (&self.operations[place], phase_of(&self.operations[place]));
        (phase, if phase == Phase::Compensations { 0 } else { operation.step }, place)
    }

    /// The operations of its run that go before it, by place.
    pub fn before(&self, place: usize) -> impl DoubleEndedIterator<Item = (usize, &Operation)> + Clone {
        let own = self.rank(place);
        self.run_of(place).filter(move |(other, _)| self.rank(*other) < own)
    }

    /// Those that go after it.
    pub fn after(&self, place: usize) -> impl Iterator<Item = (usize, &Operation)> + Clone {
        let own = self.rank(place);
        self.run_of(place).filter(move |(other, _)| self.rank(*other) > own)
    }

    /// Whether its run is at a `wait` step.
    pub fn is_waiting(&self, place: usize) -> bool {
        self.run_of(place).any(|(_, step)| step.state == OperationState::Waiting)
    }

    /// The place of the step at which its run has failed.
    pub fn failure_in(&self, place: usize) -> Option<usize> {
        let mut steps = self.in_phase(place, Phase::Steps);
        steps.find(|(_, step)| step.state == OperationState::Failed).map(|(place, _)| place)
    }

    /// Whether the rest of its run lets the operation be sent.
    pub fn run_allows(&self, place: usize) -> bool {
        let (operation, phase) = (&self.operations[place], phase_of(&self.operations[place]));
        let lets_go = |(_, step): (usize, &Operation)| match phase_of(step) {
            own if own == phase && own != Phase::Compensations => {
                step.state.is_final() && !ends_run(step) && !may_land_again(step)
            }
            // That includes the wait for a late arrival, or a request could land after its own undoing.
            _ => step.is_finished(),
        };
        // A list can have a thousand compensations, and nearly each is kept back by its neighbour.
        let is_behind_neighbour = || {
            let neighbour = &self.operations[place.saturating_sub(1)];
            operation.undoes.and(neighbour.undoes).is_some()
                && neighbour.run == operation.run
                && !neighbour.is_finished()
        };
        operation.run.is_none() || !is_behind_neighbour() && self.before(place).all(lets_go)
    }

    /// Follows up a change to the operation at `place`.
    pub fn advance_run(&mut self, place: usize) {
        let Operation { state, undoes, .. } = self.operations[place];
        if let Some(undone) = undoes {
            let undone =
                self.operations.get_mut(usize::from(undone)).filter(|_| state == OperationState::Succeeded);
            if let Some(undone) = undone {
                undone.state = OperationState::Compensated;
            }
            return;
        }
        // A run that only repeats another keeps just its first step, unless later places are in use.
        let is_spare = |step: &Operation| step.run == Some(place as u16) && step.is_untouched();
        if self.operations[place].has_code(Code::SameIdentity)
            && self.operations[place + 1..].iter().all(is_spare)
        {
            return self.operations.truncate(place + 1);
        }
        self.operations.extend(self.next_item(place));
        for phase in [Phase::Steps, Phase::OnFailure] {
            let ends = self.in_phase(place, phase).filter(|(_, step)| ends_run(step));
            if let Some(end) = ends.map(|(end, _)| end).min_by_key(|end| self.rank(*end)) {
                self.abandon_after(end, phase);
            }
        }
        if !self.in_phase(place, Phase::Steps).all(|(_, step)| step.state.is_final()) {
            return;
        }
        if self.failure_in(place).is_none() {
            self.abandon_after(self.first_of_run(place), Phase::OnFailure);
        } else if self.in_phase(place, Phase::Compensations).next().is_none() {
            self.operations.extend(self.compensations(place));
        }
    }

    fn in_phase(&self, place: usize, phase: Phase) -> impl Iterator<Item = (usize, &Operation)> {
        self.run_of(place).filter(move |(_, step)| phase_of(step) == phase)
    }

    fn abandon_after(&mut self, place: usize, phase: Phase) {
        let later = self.after(place).filter(|(_, step)| phase_of(step) == phase && !step.state.is_final());
        for later in later.map(|(later, _)| later).collect::<Vec<_>>() {
            abandon(&mut self.operations[later]);
        }
    }

    /// The operation for the item after the one at `place`, once that has ended well. It inherits corrections.
    fn next_item(&self, place: usize) -> Option<Operation> {
        let last = &self.operations[place];
        let item = last.item.as_deref().filter(|_| last.state.is_final() && !ends_run(last))?;
        let item = Item { index: item.index.saturating_add(1), ..*item };
        let is_added = self.after(place).any(|(_, other)| other.step == last.step && other.undoes.is_none());
        let fields = last.case.as_ref().and_then(|case| case.fields);
        (item.index < item.count && !is_added).then(|| Operation {
            step: last.step,
            run: Some(self.first_of_run(place) as u16),
            undo_key: last.undo_key.map(|_| item.list.for_item(item.index, true)),
            case: fields.map(|_| Box::new(Case { fields, ..Case::default() })),
            item: Some(Box::new(item)),
            on_failure: last.on_failure,
            ..Operation::pending(item.list.for_item(item.index, false), last.workflow, last.generation)
        })
    }

    /// For what the run has done, the latest first.
    fn compensations(&self, place: usize) -> Vec<Operation> {
        let done =
            self.in_phase(place, Phase::Steps).filter(|(_, step)| step.state == OperationState::Succeeded);
        let mut done: Vec<(usize, &Operation)> = done.collect();
        done.sort_by_key(|(undone, _)| std::cmp::Reverse(self.rank(*undone)));
        let undo = |(undone, step): (usize, &Operation)| {
            Some(Operation {
                step: step.step,
                run: Some(self.first_of_run(place) as u16),
                undoes: Some(undone as u16),
                item: step.item.clone(),
                ..Operation::pending(step.undo_key?, step.workflow, step.generation)
            })
        };
        done.into_iter().filter_map(undo).collect()
    }

    /// Starts afresh the steps after `place`, none of which has been attempted, as its outputs have changed.
    pub fn reset_steps_after(&mut self, place: usize) {
        let decision = self.operations[place].decisions.last().cloned();
        let later = self.after(place).filter(|(_, step)| !step.state.is_final());
        for other in later.map(|(other, _)| other).collect::<Vec<_>>() {
            let step = &mut self.operations[other];
            step.item.take_if(|item| item.index == 0);
            step.decisions.extend(decision.clone().filter(|_| step.request.is_some()));
            (step.request, step.parked_request, step.look, step.problem, step.due_ms) = Default::default();
            step.state = OperationState::Pending;
        }
    }
}

/// A step that its own `when` skipped has no problem, and lets the next one go.
fn ends_run(step: &Operation) -> bool {
    match step.state {
        OperationState::Failed | OperationState::Cancelled => true,
        OperationState::Skipped => step.problem.is_some(),
        _ => false,
    }
}

/// One attempt has worked, and another may still be on its way to overwrite what the next step does.
fn may_land_again(step: &Operation) -> bool {
    step.late_arrival_wait_ms.is_some() && step.attempt_count() > 1
}

fn abandon(step: &mut Operation) {
    // Only the last attempt counts here, as it did when stored journals were written.
    if !step.may_have_happened_in(step.attempts.last()) {
        (step.state, step.problem, step.due_ms) = (OperationState::Skipped, None, None);
    } else if step.state.is_sendable() {
        // Only after `recover` can a step be in doubt before its turn.
        let why = "its run has ended at an earlier step, yet it may have taken effect while the journal was lost. \
                   Look at the target, then confirm or cancel.";
        (step.state, step.problem) =
            (OperationState::Held, Some(Box::new(Problem::new(Code::Uncertain, why))));
    }
}
