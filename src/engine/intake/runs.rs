//! The runs of a new event: one for each workflow that it matches, with an operation for each step.

use std::sync::Arc;

use super::{
    classifier::Classifier,
    classify::{Begun, Reading},
    identities::{Ruling, identity_memo, intent_of},
};
use crate::{
    config::{Earlier, Recognition, Step, Workflow},
    engine::{catalog::Catalog, state::operation, store::Store},
    model::{
        Classification, Code, Contract, Event, EventState, Fault, Next, Operation, OperationKey,
        OperationState, Problem, Record, Request,
    },
};

impl<S: Store> Classifier<'_, S> {
    pub(in crate::engine) fn begin_runs(
        &self,
        state: Box<EventState>,
        record: &Record,
        event: &Event,
        generation: u32,
        is_wanted: impl Fn(&Workflow) -> bool,
    ) -> Result<Reading, Fault> {
        if let Some(problem) = self.catalog.spelling.topic_problem() {
            return Ok(Reading::New(self.case(state, Classification::Invalid, problem.clone())));
        }
        let mut runs = Vec::with_capacity(1);
        for workflow in self.config.workflows.iter().filter(|workflow| is_wanted(workflow)) {
            match workflow
                .matches(event)
                .and_then(|matches| matches.then(|| workflow.admit(event)).transpose())
            {
                Ok(admitted) => runs.extend(admitted.map(|identity| (workflow, identity))),
                Err(problem) => return Ok(Reading::New(self.case(state, Classification::Invalid, problem))),
            }
        }
        // A type that a workflow has matched by name is no typo, so most events skip this check.
        if runs.iter().all(|(workflow, _)| workflow.types.is_empty())
            && let Some(problem) = event.kind.as_ref().and_then(|kind| {
                self.catalog.spelling.type_problem(&self.state.meta.binding, kind, !runs.is_empty())
            })
        {
            return Ok(Reading::New(self.case(state, Classification::Invalid, problem)));
        }
        let mut begun = Begun::bare(state);
        begun.event.operations.reserve_exact(runs.iter().map(|(workflow, _)| workflow.steps.len()).sum());
        for (workflow, identity) in runs {
            self.add_run(&mut begun, workflow, event, identity.as_deref(), generation)?;
        }
        let Begun { event: state, requests, .. } = &mut begun;
        let is_keyless = |operation: &Operation| {
            self.catalog.known_route(operation).is_some_and(|route| route.terms.contract == Contract::None)
        };
        let may_change_partition = record.key.is_none()
            && self.state.meta.binding.partitions > 1
            && self.config.recognition == Recognition::Partition;
        let unsafe_without_key = may_change_partition && state.operations.iter().any(is_keyless);
        let mut awaits_ruling = false;
        for operation in &mut state.operations {
            if operation.run.is_none() {
                awaits_ruling = operation.intent.is_some() && operation.state == OperationState::Pending;
            }
            if !awaits_ruling {
                requests.push(self.start(operation, record, event, unsafe_without_key));
                continue;
            }
            // It will most likely be skipped, so it is neither rendered nor doubted yet.
            requests.push(None);
            if unsafe_without_key && operation.run.is_none() {
                operation::go(operation, Next::held(no_key()));
            }
        }
        state.classification =
            if requests.is_empty() { Classification::Unmatched } else { Classification::Matched };
        Ok(Reading::New(begun))
    }

    fn add_run(
        &self,
        begun: &mut Begun,
        workflow: &Workflow,
        event: &Event,
        identity: Option<&str>,
        generation: u32,
    ) -> Result<(), Fault> {
        let (name, id) = (&self.config.name, &workflow.id);
        // The generation tells apart events that share an ID. An identity's keys have neither in them.
        let key_of = |identity: Option<&str>, step: &Step| match identity {
            Some(identity) => OperationKey::for_identity(name, id, identity, &step.id, 0),
            None => OperationKey::derive(name, id, &event.id, &step.id, generation),
        };
        let ask = |event: &Event, text: &str| {
            let requests = workflow.digest_of_requests(event, |step| key_of(Some(text), step));
            let intent = intent_of(workflow, text, requests);
            self.rule_on(&intent, None).map(|ruling| (Some(intent), ruling))
        };
        let (mut intent, mut ruling) =
            identity.map_or(Ok((None, Ruling::Unused)), |text| ask(event, text))?;
        // An identity may be made of the event's ID or key, which an earlier release may have decoded
        // otherwise.
        if let (Some(former), Some(_), Ruling::Unused) = (event.former.as_deref(), identity, &ruling)
            && let Ok(Some(text)) = workflow.admit(former)
            && let taken = ask(former, &text)?
            && !matches!(taken.1, Ruling::Unused)
        {
            (intent, ruling) = taken;
        }
        // The identity's keys belong to the first event that had it, so any other goes by its own.
        let identity = identity.filter(|_| matches!(ruling, Ruling::Unused));
        let generation = if identity.is_some() { 0 } else { generation };
        let first = begun.event.operations.len();
        begun.event.operations.extend((0..).zip(&workflow.steps).map(|(place, step)| Operation {
            step: place,
            run: (place > 0).then_some(first as u16),
            on_failure: step.is_on_failure.then_some(true),
            undo_key: step.compensation.as_ref().map(|undo| key_of(identity, undo)),
            ..Operation::pending(key_of(identity, step), Some(workflow.version()), generation)
        }));
        let Some(intent) = intent else { return Ok(()) };
        let operations = &mut begun.event.operations;
        match ruling {
            Ruling::Unused => {
                operations[first].identity = Some(intent.memo.fingerprint());
                begun.memos.push(*identity_memo(&begun.event, &begun.event.operations[first], &intent))
            }
            Ruling::Refused(next) if next.state == OperationState::Skipped => {
                operation::go(&mut operations[first], next);
                begun.event.advance_run(first);
            }
            Ruling::Refused(next) => {
                operations[first].intent = Some(Box::new(intent));
                operation::go(&mut operations[first], next);
            }
            // It is ruled on again when its turn comes.
            Ruling::Own | Ruling::Released | Ruling::InUse(..) => {
                operations[first].intent = Some(Box::new(intent))
            }
        }
        Ok(())
    }

    /// Holds the operation if it can be seen now that it must not be sent. Returns its request, if
    /// that can be rendered yet.
    fn start(
        &self,
        operation: &mut Operation,
        record: &Record,
        event: &Event,
        unsafe_without_key: bool,
    ) -> Option<Arc<Request>> {
        if operation.state == OperationState::Skipped {
            return None;
        }
        let route = self.catalog.known_route(operation);
        operation.doubt = route
            .filter(|route| !route.step.is_doubted_at_its_turn())
            .and_then(|route| route.lost_doubt(&self.state.meta.binding, record.offset, event.created_ms));
        if operation.state == OperationState::Held {
            return None;
        }
        if operation.doubt.is_some() {
            operation.state = OperationState::Uncertain;
        }
        let request = render_ahead(self.catalog, operation, event);
        let problem = match &request {
            _ if operation.run.is_some() => None,
            Some(Err(problem)) => Some(problem.clone()),
            _ => route
                .filter(|route| !route.can_learn())
                .and_then(|route| route.resend_problem(operation, &self.state.definitions, self.now.wall_ms))
                .or_else(|| unsafe_without_key.then(no_key)),
        };
        if let Some(problem) = problem {
            (operation.state, operation.problem) = (OperationState::Held, Some(Box::new(problem)));
        }
        request?.ok()
    }
}

fn no_key() -> Problem {
    Problem::new(
        Code::KeyMissing,
        "the record has no key, so a re-sent copy can reach another partition, and a target honours no key. \
         It was not called. Fill the column named by `table.field.event.key`; retry sends this one.",
    )
}

/// Renders a run's first request before its turn. `None` for a step that depends on earlier ones, or
/// that may not apply to the event at all.
pub fn render_ahead(
    catalog: &Catalog,
    operation: &Operation,
    event: &Event,
) -> Option<Result<Arc<Request>, Problem>> {
    let step = &catalog.known_route(operation).filter(|_| operation.run.is_none())?.step;
    (!step.is_conditional() && !step.is_list())
        .then(|| step.render(event, operation.key, &Earlier::default()).map(Arc::new))
}
