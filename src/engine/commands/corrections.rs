//! A request with other bytes is another operation. So a correction replaces the held operation in its run with a
//! new one, under the next generation's operation key, and the two name each other.

use serde_json::Value;

use super::{
    refusals::{or_refuse, refuse},
    resolution::Verb,
};
use crate::{
    engine::{
        catalog::Catalog,
        coordinator::{Engine, Parts},
        explain::may_have_happened,
        log::{transitions::Cause, writer::Writer},
        payloads::correction_lost,
        state::operation,
        store::Store,
        view::OperationView,
    },
    model::{
        Body, Case, Code, Decision, Entry, Event, Fault, Fields, Next, Operation, OperationKey,
        OperationState, Problem, Request, Slot, Version, value_at,
    },
};

/// Bounds the size of a receipt, which keeps every corrected operation.
const MAX_CORRECTIONS: usize = 32;

pub struct Correction {
    pub key: OperationKey,
    generation: u32,
    /// The workflow version for the corrected step, and for the later steps too if fields are corrected.
    versions: Vec<(usize, Version)>,
    /// These include the fields of earlier corrections.
    fields: Fields,
    request: Request,
}

impl<S: Store> Engine<S> {
    /// `Correct` if today's config renders another request and the old one surely took no effect. Otherwise `Retry`,
    /// which sends the same bytes under the same idempotency key.
    pub(in crate::engine) fn verb_for_replay(&mut self, slot: Slot) -> Result<Result<Verb, Problem>, Fault> {
        let operation = self.operation(slot);
        if operation.has_code(Code::HeldByPerson) {
            return Ok(Err(refuse(Code::WrongAction, "a person has held it; release it.")));
        }
        let today = todays_version(&self.catalog, operation);
        let step = today
            .and_then(|version| self.catalog.workflow(version).ok()?.step_of(operation))
            .map(|step| &**step);
        // A step that may not apply, or whose turn has not come, need not render.
        let must_render = operation.request.is_some()
            || step.is_some_and(|step| !step.is_conditional() && !step.is_list() && step.wait.is_none())
                && self.event(slot.event).run_allows(usize::from(slot.operation));
        let is_open_to_change = operation.state == OperationState::Held
            && !may_have_happened(operation, step)
            && operation.batch.is_none();
        let Some(today) = today.filter(|_| is_open_to_change && must_render) else {
            return Ok(Ok(Verb::Retry));
        };
        let Ok(event) = self.payloads().event_of(slot)? else { return Ok(Ok(Verb::Retry)) };
        let operation = self.operation(slot);
        let request = or_refuse!(render_under(&self.view().at(slot), today, &event, operation.key));
        Ok(Ok(if operation.request.is_none_or(|sent| sent == request.digest()) {
            Verb::Retry
        } else {
            Verb::Correct
        }))
    }

    pub(in crate::engine) fn correction(
        &mut self,
        slot: Slot,
        asked: &Fields,
    ) -> Result<Result<Correction, Problem>, Fault> {
        let as_read = or_refuse!(self.payloads().event_as_read(slot.event)?);
        let earlier = match self.payloads().corrected_fields(slot)? {
            Err(lost) if asked.is_empty() => return Ok(Err(lost)),
            earlier => earlier.ok().flatten().unwrap_or_default(),
        };
        let known = self.classifier().events_with(&as_read.id)?;
        // Another event with this ID may have been accepted as new, under keys of a later generation.
        let generations =
            known.iter().flat_map(|event| &event.operations).map(|operation| operation.generation);
        Ok(draft(&self.view().at(slot), &as_read, earlier, asked, generations.max().unwrap_or(0) + 1))
    }

    /// Writes one entry, so that no reader finds the old operation ended and the new one missing.
    pub(in crate::engine) fn correct(
        &mut self,
        slot: Slot,
        correction: Correction,
        decision: Decision,
    ) -> OperationState {
        let Correction { key, generation, versions, fields, request } = correction;
        self.payloads().park(slot.event);
        let (mut event, place) = (Box::new(self.event(slot.event).clone()), usize::from(slot.operation));
        let mut old = event.operations[place].clone();
        event.operations[place] = Operation {
            step: old.step,
            request: Some(request.digest()),
            decisions: vec![Decision { attempt: 0, ..decision.clone() }],
            run: old.run,
            undo_key: old.undo_key,
            undoes: old.undoes,
            item: old.item.clone(),
            on_failure: old.on_failure,
            intent: old.intent.take(),
            identity: old.identity.take(),
            gives_way_to: old.gives_way_to.take(),
            case: Some(Box::new(Case {
                assignee: old.assignee().map(str::to_owned),
                corrects: Some(old.key),
                ..Case::default()
            })),
            ..Operation::pending(key, old.workflow, generation)
        };
        let body = (!fields.is_empty()).then(|| self.keep(Body::new(&event, fields.to_body(key))));
        for (place, version) in versions {
            journal_definition(&mut self.writer(), version);
            event.operations[place].workflow = Some(version);
            event.operations[place].case_mut().fields = body;
        }
        // The old operation becomes a run of its own, so that cancelling it does not end the run that it leaves.
        (old.run, old.undo_key, old.case_mut().corrected_by) = (None, None, Some(key));
        operation::record_decision(&mut old, decision);
        let problem = old.problem.take();
        operation::go(&mut old, Next { problem, ..Next::state(OperationState::Cancelled) });
        let ended = Slot { operation: event.operations.len() as u16, ..slot };
        self.scheduler.forget_confirmation(old.key);
        event.operations.push(old);
        event.at_ms = self.now.wall_ms;
        self.emit(Entry::Replace { old: slot.event, event });
        self.payloads().park_request(slot, &request);
        let Parts { view, scheduler, batch, .. } = self.parts();
        scheduler.restart(&view.at(slot));
        batch.report(&view.at(ended), Cause::Other);
        self.review(slot.event);
        OperationState::Pending
    }
}

/// Today's version of its workflow, where the run can go on under that.
fn todays_version(catalog: &Catalog, operation: &Operation) -> Option<Version> {
    operation.workflow.map(|own| catalog.successor_of(own).unwrap_or(own))
}

fn draft(
    open: &OperationView,
    as_read: &Event,
    mut fields: Fields,
    asked: &Fields,
    generation: u32,
) -> Result<Correction, Problem> {
    let (state, old, place) = (open.event, open.operation, open.place());
    let is_corrected =
        |operation: &&Operation| operation.case.as_ref().is_some_and(|case| case.corrected_by.is_some());
    if state.operations.iter().filter(is_corrected).count() >= MAX_CORRECTIONS {
        return Err(refuse(
            Code::WrongAction,
            format!("its event has had {MAX_CORRECTIONS} corrections; cancel it."),
        ));
    }
    let (own, today) =
        old.workflow.zip(todays_version(open.shard.catalog, old)).expect("a record is not corrected");
    let before = fields.apply(as_read).map_err(|_| correction_lost())?;
    for (path, value) in checked_fields(open, today, &before, asked)?.0 {
        fields.0.shift_remove(&path);
        fields.0.insert(path, value);
    }
    let no_place = |path| refuse(Code::BadRequest, format!("the payload has no place for {path:?}."));
    let (event, workflow) = (fields.apply(as_read).map_err(no_place)?, open.shard.catalog.workflow(today)?);
    if !asked.is_empty() && workflow.admit(&event)? != workflow.admit(&before).unwrap_or_default() {
        return Err(refuse(Code::FieldNotCorrectable, "that would change the run's business identity."));
    }
    let step = workflow.step_of(old).expect("both versions have one shape");
    let key = OperationKey::derive(
        &open.shard.catalog.config().name,
        &workflow.id,
        &event.id,
        &step.id,
        generation,
    );
    let request = render_under(open, today, &event, key)?;
    let was_seen = !old.attempts.is_empty() || old.doubt.is_some();
    if was_seen
        && render_under(open, own, &before, old.key).is_ok_and(|old_request| old_request.key == request.key)
    {
        let why = "its step's own `key` would stay the same, so the target would take it for a repeat. Put \
                       `op.id` into that key, then correct it.";
        return Err(refuse(Code::WrongAction, why));
    }
    let mut versions = vec![(place, today)];
    if !fields.is_empty() {
        let later = state.after(place).filter(|(_, step)| step.undoes.is_none());
        for (other, operation) in later.filter(|(_, step)| !step.state.is_final()) {
            if !operation.is_untouched() {
                return Err(refuse(Code::Stale, "a later step may have gone by these fields already."));
            }
            versions.extend(operation.workflow.map(|version| (other, version)));
        }
    }
    Ok(Correction { key, generation, versions, fields, request })
}

/// Refuses fields that may not be corrected. Text given for a number or a boolean is converted to that type.
fn checked_fields(
    open: &OperationView,
    today: Version,
    event: &Event,
    asked: &Fields,
) -> Result<Fields, Problem> {
    let (operation, payload) = (open.operation, event.payload.json().unwrap_or_default());
    let listed = open
        .shard
        .catalog
        .id_of(operation)
        .and_then(|id| open.shard.catalog.config().workflow_by_id(id))
        .map(|workflow| &workflow.oversight);
    let may_lack_one = || render_under(open, today, event, operation.key).is_err();
    let checked = asked.0.iter().map(|(path, value)| {
        let (permitted, present) =
            (listed.and_then(|oversight| oversight.may_correct(path)), value_at(&payload, path));
        if permitted == Some(false) {
            let why = format!("{path:?} is not among its workflow's `correctable` fields.");
            return Err(refuse(Code::FieldNotCorrectable, why));
        }
        if present.is_none() && permitted.is_none() && !may_lack_one() {
            let why = format!("the payload has no field {path:?}. To add it, list it under `correctable`.");
            return Err(refuse(Code::BadRequest, why));
        }
        let value = match (present, value.as_str().and_then(|text| serde_json::from_str(text).ok())) {
            (Some(Value::Number(_)), Some(typed @ Value::Number(_)))
            | (Some(Value::Bool(_)), Some(typed @ Value::Bool(_))) => typed,
            _ => value.clone(),
        };
        Ok((path.clone(), value))
    });
    checked.collect::<Result<_, _>>().map(Fields)
}

fn render_under(
    open: &OperationView,
    version: Version,

    event: &Event,
    key: OperationKey,
) -> Result<Request, Problem> {
    let workflow = open.shard.catalog.workflow(version)?;
    let step = workflow.step_of(open.operation).expect("both versions have one shape");
    step.render(event, key, &workflow.earlier(open.event, open.place()))
}

fn journal_definition(writer: &mut Writer, version: Version) {
    let workflow = writer.catalog().workflow(version).ok();
    if let Some(new) = workflow.filter(|_| !writer.state().definitions.workflows.contains_key(&version)) {
        writer.emit(Entry::Workflow(new.definition().to_owned()));
    }
}

pub(super) fn adopt_todays_version(writer: &mut Writer, slot: Slot) {
    let operation = &writer.state().known_event(slot.event).operations[usize::from(slot.operation)];
    let (own, today) = (operation.workflow, todays_version(writer.catalog(), operation));
    if let Some(workflow) = today.filter(|_| today != own) {
        journal_definition(writer, workflow);
        writer.emit(Entry::Adopt { slot, workflow });
    }
}
