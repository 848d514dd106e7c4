//! Folds journal entries, and describes what each has done as rows. The rows of a record depend on
//! nothing before the last whole base, so every reader gives them the same IDs.

use std::{cell::OnceCell, sync::Arc};

use super::{AuditKind as Kind, AuditRow, cursor::RowPosition, describe, redact::Unmasked, row::time};
use crate::{
    admin::list::Names,
    config::Workflow,
    engine::{
        State,
        explain::{may_have_happened, may_quote},
    },
    model::{
        Classification, Definitions, Digest, Entry, EventState, Fault, Operation, OperationKey,
        OperationState, Owner, RecordLocation, Term, Version,
    },
};

/// Bounds the finished events in memory.
const RECEIPTS_KEPT: usize = 4_096;

/// A row before it is filtered and masked.
#[derive(Clone, Default)]
pub struct DraftRow {
    pub row: AuditRow,
    pub unmasked: Unmasked,
    pub spot: RowPosition,
    pub at_ms: i64,
    pub workflow_id: Option<String>,
    /// The number of its event.
    pub number: Option<u64>,
    /// Those of its event and its operation.
    pub terms: Vec<Term>,
}

impl DraftRow {
    pub fn new(kind: Kind, what: Option<&str>) -> Self {
        Self {
            row: AuditRow { kind, what: what.map(str::to_owned), ..AuditRow::default() },
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub struct RowWriter {
    state: State,
    /// Emptied when the definitions change.
    names: OnceCell<Names>,
    /// A base repeats the open state, which is no history and makes no rows.
    is_in_base: bool,
    pub is_midway: bool,
    /// How many rows of the last record come before an entry that it could not describe, if it had one.
    pub gap: Option<usize>,
}

impl RowWriter {
    /// For a reader that begins at no base. An entry whose rows depend on what came before is a gap.
    pub fn midway(definitions: Definitions) -> Self {
        Self { state: State::restore(Default::default(), definitions), is_midway: true, ..Self::default() }
    }

    /// Folds the valid record with this sequence and link. Returns its rows if it `makes_rows`.
    pub fn record(
        &mut self,
        record: (u64, Digest),
        opener: Option<Owner>,
        entries: Vec<Entry>,
        makes_rows: bool,
    ) -> Result<Option<Vec<DraftRow>>, Fault> {
        if self.state.unsaved_receipts() >= RECEIPTS_KEPT {
            let checkpoint = self.state.checkpoint();
            self.state.saved(&checkpoint);
        }
        self.is_in_base &= opener.is_none();
        let mut all = Vec::new();
        self.gap = None;
        for (index, entry) in (1..).zip(entries) {
            self.is_in_base = matches!(entry, Entry::Base(_)) || self.is_in_base && entry != Entry::BaseEnd;
            if matches!(&entry, Entry::Workflow(text) if !self.knows(text)) {
                self.names.take();
            }
            if makes_rows {
                let needs_the_past = self.state.meta.clock_ms == 0
                    || matches!(entry, Entry::Workflow(_) | Entry::SourceBinding(_));
                let rows = self.rows_of(entry);
                if self.is_midway && (needs_the_past || rows.is_err()) {
                    self.gap = Some(all.len() + usize::from(opener.is_some()));
                    continue;
                }
                let rows = rows?;
                all.extend((0..).zip(rows).map(|(part, draft)| self.stamp(draft, record, index, part)));
            } else {
                self.state.apply(entry)?;
            }
        }
        // The owner's row is stamped last, since a journal's first record gives the time only in its base.
        if let Some(owner) = opener {
            all.insert(0, self.stamp(DraftRow::new(Kind::Owner, Some(&owner.address)), record, 0, 0));
        }
        // Events are attached only now, since a record is parked after the outcome that causes the parking.
        for draft in all.iter_mut().filter(|draft| draft.needs_mask()) {
            // An event that has been replaced since has no record, so its rows are withheld.
            let gone = |number| EventState::blank(number, Classification::Matched, 0);
            let event =
                draft.number.map(|number| self.state.event(number).cloned().unwrap_or_else(|| gone(number)));
            draft.unmasked.event = event.map(Arc::new);
        }
        Ok(makes_rows.then_some(all))
    }

    /// As the entries so far have made it, if it is open or has just finished.
    pub fn event(&self, number: u64) -> Option<&EventState> {
        self.state.event(number)
    }

    fn knows(&self, definition: &str) -> bool {
        self.state.definitions.workflows.contains_key(&Version::of(definition))
    }

    fn stamp(&self, mut draft: DraftRow, (sequence, link): (u64, Digest), entry: u32, part: u32) -> DraftRow {
        let link = u128::from_be_bytes(link.0) as u64;
        (draft.spot, draft.at_ms) = ((sequence, entry, part), self.state.meta.clock_ms);
        draft.row.id = format!("{sequence}-{entry}-{part}-{link:016x}");
        draft.row.at = time(draft.at_ms);
        draft
    }

    fn rows_of(&mut self, entry: Entry) -> Result<Vec<DraftRow>, Fault> {
        if let Some((slot, draft)) = describe::about_operation(&entry) {
            let before = self.operations_of(slot.event);
            self.state.apply(entry)?;
            return Ok(self.changes(slot.event, &before, usize::from(slot.operation), draft));
        }
        let (number, before) =
            match &entry {
                Entry::Begin(event) => (event.number, None),
                Entry::Replace { old, event } => (event.number, self.state.event(*old).cloned()),
                Entry::Park { event, record: RecordLocation::Erased } => {
                    let event = self.state.event(*event).cloned();
                    self.state.apply(entry)?;
                    let erased =
                        |event: &EventState| {
                            let draft = || DraftRow::new(Kind::Transition, Some("erased"));
                            Vec::from_iter(event.operations.iter().map(|operation| {
                                self.about(draft(), event, operation, Some(operation.state))
                            }))
                        };
                    return Ok(event.as_ref().map(erased).unwrap_or_default());
                }
                Entry::Workflow(text) if !self.is_in_base && !self.knows(text) => {
                    let (mut draft, version) = (DraftRow::new(Kind::Definition, None), Version::of(text));
                    draft.workflow_id = Workflow::id_in(text);
                    self.state.apply(entry)?;
                    let probe = Operation::pending(OperationKey([0; 16]), Some(version), 0);
                    draft.row.workflow = self.names().workflow(&probe).map(|workflow| workflow.name.clone());
                    draft.row.workflow_version = Some(version_text(version));
                    return Ok(vec![draft]);
                }
                _ => {
                    let rows = describe::about_shard(&entry, &self.state.meta.binding);
                    return self.state.apply(entry).map(|()| rows);
                }
            };
        self.state.apply(entry)?;
        Ok(self.arrival(number, before))
    }

    /// The row of the operation that an entry names, and then those of what the fold has done to its run.
    fn changes(
        &self,
        number: u64,
        before: &[OperationState],
        place: usize,
        draft: DraftRow,
    ) -> Vec<DraftRow> {
        let Some(event) = self.state.event(number) else { return Vec::new() };
        let mut rows = vec![self.about(draft, event, &event.operations[place], before.get(place).copied())];
        for (other, operation) in event.operations.iter().enumerate() {
            let was = before.get(other).copied();
            if other != place && was != Some(operation.state) {
                let what = match (was, operation.undoes) {
                    (None, Some(_)) => "compensation",
                    (None, None) => "next_item",
                    (Some(_), _) => "follows",
                };
                rows.push(self.about(DraftRow::new(Kind::Transition, Some(what)), event, operation, was));
            }
        }
        rows
    }

    /// An event that is new, or that takes the place of `old`.
    fn arrival(&self, number: u64, old: Option<EventState>) -> Vec<DraftRow> {
        let Some(event) = self.state.event(number) else { return Vec::new() };
        let (olds, classification) =
            (old.as_ref().map_or(&[][..], |old| &old.operations), event.classification.name());
        let (mut earlier, mut new) = (Vec::new(), Vec::new());
        for operation in &event.operations {
            let was = olds.iter().find(|was| was.key == operation.key);
            let is_correction =
                old.is_some() && operation.case.as_ref().is_some_and(|case| case.corrects.is_some());
            // An event that `migrate` hands over brings decisions that already have rows in its old shard.
            let decision = operation.decisions.last().filter(|_| old.is_some());
            let draft = match (
                was,
                decision.filter(|latest| was.and_then(|was| was.decisions.last()) != Some(*latest)),
            ) {
                (None, _) if is_correction => {
                    let mut draft = DraftRow::new(Kind::Transition, Some("correction"));
                    draft.unmasked.fields = operation.case.as_ref().and_then(|case| case.fields);
                    draft
                }
                (_, Some(decision)) => describe::decision(decision),
                (None, None) => DraftRow::new(Kind::Read, Some(classification)),
                (Some(was), None) if was.state != operation.state => {
                    DraftRow::new(Kind::Transition, Some("follows"))
                }
                (Some(_), None) => continue,
            };
            let rows = if was.is_some() { &mut earlier } else { &mut new };
            rows.push(self.about(draft, event, operation, was.map(|was| was.state)));
        }
        for gone in olds.iter().filter(|was| event.operations.iter().all(|kept| kept.key != was.key)) {
            let what = if event.operations.is_empty() { classification } else { "replaced" };
            let draft = DraftRow::new(Kind::Transition, Some(what));
            let mut draft = self.about(draft, old.as_ref().unwrap_or(event), gone, Some(gone.state));
            (draft.row.to, draft.number) = (None, Some(number));
            earlier.push(draft);
        }
        if event.operations.is_empty() && old.is_none() {
            new.push(about_event(DraftRow::new(Kind::Read, Some(classification)), event));
        }
        earlier.into_iter().chain(new).collect()
    }

    /// Adds what every row says of its operation.
    fn about(
        &self,
        draft: DraftRow,
        event: &EventState,
        operation: &Operation,
        was: Option<OperationState>,
    ) -> DraftRow {
        let (mut draft, names) = (about_event(draft, event), self.names());
        let (row, workflow, state) = (&mut draft.row, names.workflow(operation), operation.state);
        let step = workflow.and_then(|workflow| workflow.step_of(operation));
        let (case, problem) = (operation.case.as_deref(), operation.problem.as_deref());
        row.key = Some(operation.key.to_string());
        row.workflow = workflow.map(|workflow| workflow.name.clone());
        row.workflow_version = operation.workflow.map(version_text);
        (row.step, row.target) =
            (step.map(|it| it.name.clone()), step.and_then(|it| it.called_target()).cloned());
        (row.from, row.to) = (was.map(|was| was.name().to_owned()), Some(state.name().to_owned()));
        row.outcome = (state.is_final() && was != Some(state)).then(|| state.name().to_owned());
        row.may_have_happened = Some(may_have_happened(operation, step.map(|step| &**step)));
        row.attempt = Some(operation.attempt_count()).filter(|count| *count > 0);
        row.code = problem.map(|problem| problem.code.clone());
        draft.unmasked.is_quoting |= row.detail.is_none() && may_quote(operation);
        row.detail = row.detail.take().or_else(|| problem.map(|problem| problem.message.clone()));
        row.provider_id = operation.provider_id.clone();
        row.corrects = case.and_then(|case| case.corrects).map(String::from);
        row.corrected_by = case.and_then(|case| case.corrected_by).map(String::from);
        row.undoes = operation
            .undoes
            .and_then(|place| event.operations.get(usize::from(place)))
            .map(|undone| undone.key.into());
        row.request_digest = operation.request.map(|digest| digest.to_string());
        draft.workflow_id = workflow.map(|workflow| workflow.id.clone());
        draft.terms.push(Term::operation(operation.key));
        draft
    }

    fn operations_of(&self, number: u64) -> Vec<OperationState> {
        self.state
            .event(number)
            .iter()
            .flat_map(|event| &event.operations)
            .map(|operation| operation.state)
            .collect()
    }

    fn names(&self) -> &Names {
        self.names.get_or_init(|| Names::of(&self.state.definitions))
    }
}

fn about_event(mut draft: DraftRow, event: &EventState) -> DraftRow {
    draft.number = Some(event.number);
    draft.terms = event.terms(event.fingerprint(), []).collect();
    draft.row.offset = event.offset;
    draft.row.event_id = event.id.as_ref().map(ToString::to_string);
    draft.row.event_type = event.kind.clone();
    draft.row.event_digest = event.digest.map(|digest| digest.to_string());
    draft
}

fn version_text(version: Version) -> String {
    format!("{:016x}", version.0)
}
