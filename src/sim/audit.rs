//! What is durable, by a reading of the journal that shares no logic with the engine's. It tells
//! valid records by knowing who wrote them and when, not by their hashes, and keeps its own small
//! account of each event.

use std::collections::{BTreeMap, BTreeSet};

use strum::VariantArray;

use super::{
    checkers::{Claim, Hold, OperationId, Reason, State, Time, Turn},
    configs::{self, Edition, Retention},
    coverage::Seen,
    person::RISK_ACCEPTED,
    saga::SAGA,
    source::{RowId, place_of},
    world::World,
};
use crate::model::{
    Action, Classification, Code, Entry, EventState, Finding, Frame, JournalId, Note, OperationState,
    Problem, Record, RecordLocation, Slot, Version,
};

/// Who wrote a record.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    Open,
    /// An erasure, as part of its copy of the journal.
    Copy,
    /// The `ordinal`th record of the owner that read up to the `Open` at this offset.
    Owner {
        opened_at: i64,
        ordinal: u64,
        written: Time,
    },
}

#[derive(Default)]
pub struct Audit {
    /// Where the latest copy that took the journal's place begins.
    pub start: i64,
    /// The offset of the last valid record.
    pub end: i64,
    journal: Option<JournalId>,
    /// Every `Open`'s, the latest last.
    epochs: Vec<u64>,
    opened_at: i64,
    records_since_open: u64,
    events: BTreeMap<u64, Tracked>,
    read: i64,
    last_place: i64,
    horizon_ms: Option<i64>,
    in_base: bool,
    memos: BTreeSet<u64>,
}

struct Tracked {
    row: RowId,
    offset: Option<i64>,
    is_case: bool,
    /// Each with its latest claim.
    operations: Vec<(OperationId, Option<usize>)>,
}

impl Audit {
    pub fn row_and_operation(&self, event: u64, operation: usize) -> Option<(RowId, OperationId)> {
        let tracked = self.events.get(&event)?;
        Some((tracked.row, tracked.operations.get(operation)?.0))
    }

    fn admits_open(&self, frame: &Frame) -> bool {
        let Some(journal) = self.journal else { return true };
        // Only the start of a journal has a first record.
        journal == frame.header.journal
            && frame.header.base.is_none()
            && self.epochs.last() != Some(&frame.header.epoch)
    }
}

impl World {
    pub fn audit(&mut self, shard: usize, offset: i64, origin: Origin, bytes: &[u8]) {
        let frame = Frame::read(bytes).expect("owners write whole records");
        let (audit, epoch) = (&mut self.shards[shard].audit, frame.header.epoch);
        match origin {
            Origin::Open if audit.admits_open(&frame) => {
                self.coverage.note_if(audit.epochs.contains(&epoch), Seen::RepeatedOpen);
                self.coverage.note_if(std::mem::take(&mut audit.in_base), Seen::BaseCutShort);
                audit.epochs.push(epoch);
                audit.journal = Some(frame.header.journal);
                (audit.end, audit.opened_at, audit.records_since_open) = (offset, offset, 0);
                self.trace(format_args!("shard {shard} @{offset} Open {epoch}"));
            }
            Origin::Owner { opened_at, ordinal, written }
                if (opened_at, ordinal) == (audit.opened_at, audit.records_since_open) =>
            {
                (audit.end, audit.records_since_open) = (offset, ordinal + 1);
                for entry in frame.entries().expect("owners write whole entries") {
                    self.trace(format_args!("shard {shard} @{offset} {entry:?}"));
                    self.take_in(shard, entry, written);
                }
            }
            Origin::Copy => {}
            _ => {
                let is_switch = matches!(frame.entries().as_deref(), Ok([Entry::Rewritten(_)]));
                self.coverage.note_if(is_switch, Seen::SwitchVoid);
                let is_first = matches!(origin, Origin::Open) && frame.header.base.is_some();
                self.coverage.note_if(is_first && audit.epochs.len() > 1, Seen::LateFirstRecord);
                self.coverage.note(Seen::VoidRecord);
                self.trace(format_args!("shard {shard} @{offset} void, of epoch {epoch}"));
            }
        }
    }

    fn take_in(&mut self, shard: usize, entry: Entry, written: Time) {
        let now = self.moment();
        match entry {
            Entry::Items { .. } | Entry::Batch { .. } => unreachable!("only `jobs` has lists and batches"),
            Entry::Begin(event) => {
                let offset = event.offset.expect("it was delivered");
                self.pass_to(shard, offset);
                let (row, offset) = self.shards[shard].fed[&offset];
                // A file is fed from its start again, so a forgotten row can come after later ones.
                let place = place_of(offset).max(self.shards[shard].audit.last_place + 1);
                self.track(shard, row, &event, place);
            }
            Entry::Replace { old, event } => {
                let was = self.shards[shard].audit.events.remove(&old).expect("it was begun");
                if !was.is_case {
                    let place = self.shards[shard].audit.last_place + 1;
                    return self.track(shard, was.row, &event, place);
                }
                let case = &mut self.history.operations[was.operations[0].0];
                case.state = State::NotDone;
                let delivered = event.offset.filter(|_| event.offset != was.offset);
                let delivered = delivered.map(|offset| self.shards[shard].fed[&offset]);
                // Only a record that kept its key waiting has a place in the order to pass on.
                let place = case.turn.map_or(self.shards[shard].audit.last_place + 1, |turn| turn.offset);
                self.coverage.note(Seen::Replaced);
                self.track(shard, delivered.map_or(was.row, |(row, _)| row), &event, place);
            }
            Entry::Claim { slot, .. } => {
                let index = self.history.claims.len();
                let (operation, claim) = self.tracked_operation(shard, slot);
                *claim = Some(index);
                let claim = Claim { operation: *operation, durable: now, flight: written..Time::MAX };
                self.dossiers[claim.operation].state = Some(OperationState::InFlight);
                self.history.claims.push(claim);
            }
            Entry::Unclaim(slot) => {
                let (operation, claim) = self.tracked_operation(shard, slot);
                let (operation, claim) = (*operation, claim.take().expect("it was claimed"));
                // It permits no call, and is no ground for doubt.
                self.history.claims[claim].durable = Time::MAX;
                self.history.claims[claim].flight = Time::MAX..Time::MAX;
                self.dossiers[operation].state = Some(OperationState::Pending);
                self.coverage.note(Seen::ClaimGivenBack);
            }
            Entry::Outcome { slot, next, .. } => {
                if let Some(claim) = self.tracked_operation(shard, slot).1.take() {
                    self.history.claims[claim].flight.end = now;
                }
                let operation = self.tracked_operation(shard, slot).0;
                let spent = &mut self.dossiers[operation].attempts_spent;
                *spent = next.budget.map_or(0, |budget| budget.attempts).max(*spent);
                self.change(shard, slot, next.state, next.problem.as_deref());
            }
            Entry::Look { slot, look, next, .. } => {
                let operation = self.tracked_operation(shard, slot).0;
                self.note_look(operation, &look);
                // A lookup that cannot tell leaves a hold as it is.
                if look.finding != Finding::CannotTell {
                    self.change(shard, slot, next.state, next.problem.as_deref());
                }
            }
            Entry::Confirm { slot, confirmation, next, .. } => {
                let operation = self.tracked_operation(shard, slot).0;
                self.note_confirmation(operation, confirmation.succeeded);
                if let Some(next) = next {
                    self.change(shard, slot, next.state, next.problem.as_deref());
                }
            }
            Entry::Move { slot, next, note: Some(note) } => {
                let (operation, at) = (self.tracked_operation(shard, slot).0, self.moment());
                if self.dossiers[operation].state != Some(next.state) {
                    self.set_state(operation, next.state);
                }
                // A person needs no cause.
                self.history.holds.extend((note.kind == Note::HOLD).then_some(Hold {
                    operation,
                    at,
                    reason: Reason::Person,
                }));
            }
            Entry::Move { slot, next, .. } => self.change(shard, slot, next.state, next.problem.as_deref()),
            Entry::Decide { slot, decision, state, .. } => {
                let operation = self.tracked_operation(shard, slot).0;
                // A provider's word that it failed leaves no risk to accept.
                let has_failed = self
                    .history
                    .webhooks
                    .iter()
                    .any(|webhook| webhook.operation == operation && !webhook.succeeded);
                if decision.action == Action::Retry && (decision.reason == RISK_ACCEPTED || has_failed) {
                    self.history.retries.push((operation, now));
                }
                self.note_decision(operation, decision.action);
                self.change(shard, slot, state, None);
            }
            Entry::Park { event, record } => {
                self.note_bytes(shard, self.shards[shard].audit.events[&event].row, record)
            }
            Entry::Read { next_offset, tally, .. } => {
                self.coverage.note_if(tally.duplicates > 0, Seen::Duplicate);
                self.coverage.note_if(tally.skipped.contains_key("expired"), Seen::ExpiredSkipped);
                self.pass_to(shard, next_offset);
            }
            Entry::Forget { horizon_ms, .. } => {
                let audit = &mut self.shards[shard].audit;
                audit.horizon_ms = audit.horizon_ms.max(horizon_ms);
            }
            Entry::Rewritten(successor) => {
                self.coverage.note(Seen::JournalRewritten);
                let (start, audit) = (self.start_of(shard, successor), &mut self.shards[shard].audit);
                (audit.journal, audit.start) = (Some(successor), start);
            }
            Entry::Copied { .. } => unreachable!("only a copy has it"),
            Entry::Base(_) => self.shards[shard].audit.in_base = true,
            Entry::BaseEnd => self.shards[shard].audit.in_base = false,
            Entry::Carry(event) if event.memo.is_some() => {
                let is_new = self.shards[shard].audit.memos.insert(event.number);
                self.note_memo(event.classification, !is_new);
            }
            Entry::Propose { slot, request, next } => {
                let operation = self.tracked_operation(shard, slot).0;
                self.dossiers[operation].proposed.get_or_insert(request);
                self.change(shard, slot, next.state, next.problem.as_deref());
            }
            Entry::GiveWay { .. } => {
                self.violate("progress", "a run gave way, though it has no rival".into())
            }
            Entry::Adopt { .. } => self.coverage.note(Seen::Adopted),
            Entry::Carry(event) => self.coverage.note_if(event.is_finished(), Seen::ReceiptCarried),
            Entry::Rebind { .. } => self.coverage.note(Seen::Rebound),
            Entry::SourceBinding(binding) => {
                self.coverage.note_if(binding.paused.is_some(), Seen::IntakePaused)
            }
            Entry::Clock(_)
            | Entry::Workflow(_)
            | Entry::Target(_)
            | Entry::LateArrivalWaitOver(_)
            | Entry::ParkRequest { .. }
            | Entry::Suspect { .. }
            | Entry::AdminAction(_) => {}
        }
    }

    /// A flawed row that lies before the horizon may be skipped with no entry of its own.
    fn pass_to(&mut self, shard: usize, offset: i64) {
        let audit = &mut self.shards[shard].audit;
        let (passed, horizon_ms) = (audit.read.min(offset)..offset, audit.horizon_ms);
        audit.read = offset;
        let now = self.moment();
        for (_, (row, _)) in self.shards[shard].fed.range(passed) {
            let row = &mut self.rows[*row];
            let expired = row.created_ms.is_some() && row.created_ms <= horizon_ms;
            if let Some(placeholder) = row.placeholder.filter(|_| expired)
                && self.plan.deployment.retention == Retention::ShortAndSkip
            {
                self.history.operations[placeholder].state = State::NotDone;
                row.receipt.get_or_insert(now);
            }
        }
    }

    fn track(&mut self, shard: usize, row: RowId, event: &EventState, place: i64) {
        let audit = &mut self.shards[shard].audit;
        audit.last_place = audit.last_place.max(place);
        if let Some(placeholder) = self.rows[row].placeholder {
            self.rows[row].place = place;
            self.history.operations[placeholder].state = State::NotDone;
        }
        let mut operations = Vec::new();
        for operation in &event.operations {
            let id = match operation.workflow.map(|version| self.flow_of(version)) {
                Some(SAGA) => self.track_step(row, operation, place),
                Some(flow) => self.operation_of(row, flow),
                None => self.new_case(row, event, place),
            };
            operations.push((id, None));
        }
        let is_case = event.operations.iter().any(|operation| operation.workflow.is_none());
        let tracked = Tracked { row, offset: event.offset, is_case, operations };
        self.shards[shard].audit.events.insert(event.number, tracked);
        self.rows[row].ran |=
            matches!(event.classification, Classification::Matched | Classification::Unmatched);
        if event.classification == Classification::Unmatched {
            self.coverage.note(Seen::Unmatched);
            self.note_receipt(row);
        }
        for (index, operation) in event.operations.iter().enumerate() {
            let slot = Slot { event: event.number, operation: index as u16 };
            self.change(shard, slot, operation.state, operation.problem.as_deref());
        }
        self.note_bytes(shard, row, event.record);
    }

    /// A held record. A sound row becomes one only once its receipt is forgotten, or its ID reused.
    fn new_case(&mut self, row: RowId, event: &EventState, place: i64) -> OperationId {
        let of = &self.rows[row];
        let id_is_reused = self.rows.iter().filter(|other| other.id == of.id).count() > 1;
        let (seen, has_cause) = match event.classification {
            Classification::Conflict => (Seen::Conflict, id_is_reused),
            Classification::Expired => {
                (Seen::ExpiredHeld, of.ran && self.plan.deployment.retention != Retention::Long)
            }
            _ => (Seen::Invalid, false),
        };
        let waits_for_it = event.classification == Classification::Invalid && event.key.is_some();
        let turn = of.turn(None).filter(|_| waits_for_it).map(|turn| Turn { offset: place, ..turn });
        let case = self.new_operation(row, format!("row {row} as {:?}", event.classification), turn);
        self.history.operations[case].flawed |= has_cause;
        self.coverage.note(seen);
        case
    }

    pub fn set_state(&mut self, operation: OperationId, state: OperationState) {
        self.history.operations[operation].state = match state {
            OperationState::Held => State::Held,
            OperationState::Succeeded => State::Succeeded,
            OperationState::Failed | OperationState::Skipped => State::NotDone,
            OperationState::Cancelled => State::Cancelled,
            _ => State::Open,
        };
        let now = self.moment();
        let dossier = &mut self.dossiers[operation];
        (dossier.state, dossier.settled) = (Some(state), dossier.settled.or(state.is_final().then_some(now)));
        dossier.held_as = None;
    }

    fn change(&mut self, shard: usize, slot: Slot, state: OperationState, problem: Option<&Problem>) {
        let operation = self.tracked_operation(shard, slot).0;
        self.set_state(operation, state);
        let undos = self.follow_up(operation, problem).into_iter().map(|undo| (undo, None));
        self.shards[shard].audit.events.get_mut(&slot.event).expect("it was begun").operations.extend(undos);
        self.coverage.note_if(state == OperationState::Failed, Seen::Failed);
        self.coverage.note_if(state == OperationState::Awaiting, Seen::Awaiting);
        if state == OperationState::Held {
            self.note_hold(operation, &problem.expect("a hold says why").code);
        }
        let tracked = &self.shards[shard].audit.events[&slot.event];
        let is_over = |(id, _): &(OperationId, _)| {
            matches!(self.history.operations[*id].state, State::Succeeded | State::NotDone | State::Cancelled)
        };
        if tracked.operations.iter().all(is_over) {
            self.note_receipt(tracked.row);
        }
    }

    fn note_hold(&mut self, operation: OperationId, code: &Code) {
        let (reason, at) = (Reason::of(code.as_str()), self.moment());
        self.dossiers[operation].held_as = Some(reason);
        // A file cannot be read again, so a fault leaves its unparked events without their bytes.
        let lost_with_file =
            *code == Code::RecordMissing && self.plan.from_file && !self.history.faults.is_empty();
        let erased = code.is_record_failure() && self.rows[self.row_of[operation]].erased;
        if !lost_with_file && !erased {
            self.history.holds.push(Hold { operation, at, reason });
        }
        self.coverage.note(match reason {
            Reason::Uncertain => Seen::HeldUncertain,
            Reason::Rejected => Seen::HeldRejected,
            Reason::Unauthorised => Seen::HeldUnauthorised,
            Reason::RetriesExhausted => Seen::HeldExhausted,
            Reason::ProvedAbsent => Seen::HeldAbsent,
            Reason::LookupFailed => Seen::HeldLookupFailed,
            Reason::ConfirmedFailed => Seen::HeldConfirmedFailed,
            Reason::ConfirmationOverdue => Seen::HeldOverdue,
            Reason::Approval => Seen::HeldForApproval,
            Reason::SameIdentity | Reason::IdentityConflict => Seen::HeldIdentityConflict,
            Reason::Late => Seen::HeldLate,
            Reason::PreconditionFailed => Seen::HeldPreconditionFailed,
            Reason::PreconditionUnknown => Seen::HeldPreconditionUnknown,
            Reason::Flaw | Reason::Person => Seen::HeldFlawed,
        });
    }

    /// Parking is a receipt only if the body store has the row's full bytes by now.
    fn note_bytes(&mut self, shard: usize, row: RowId, record: RecordLocation) {
        let is_kept = match record {
            RecordLocation::Parked(body) => {
                self.coverage.note(Seen::Parked);
                let shard = &self.shards[shard];
                let stored = shard
                    .bodies
                    .borrow()
                    .get(&body.digest)
                    .and_then(|stored| Record::from_body(&stored.bytes));
                stored
                    .is_some_and(|record| shard.source[record.offset as usize] == Some((row, record.clone())))
            }
            RecordLocation::Gone => {
                self.coverage.note(Seen::RecordGone);
                false
            }
            RecordLocation::Source | RecordLocation::Erased => false,
        };
        if is_kept || record != RecordLocation::Source && self.rows[row].erased {
            self.note_receipt(row);
        }
    }

    fn note_receipt(&mut self, row: RowId) {
        let now = self.moment();
        self.rows[row].receipt.get_or_insert(now);
    }

    fn tracked_operation(&mut self, shard: usize, slot: Slot) -> &mut (OperationId, Option<usize>) {
        let event = self.shards[shard].audit.events.get_mut(&slot.event).expect("it was begun");
        &mut event.operations[usize::from(slot.operation)]
    }

    fn flow_of(&self, version: Version) -> usize {
        let find = |edition| {
            let config = configs::config(self.plan.deployment, edition);
            config.workflows.iter().find(|workflow| workflow.version() == version)?.id[1..]
                .parse::<usize>()
                .ok()
        };
        Edition::VARIANTS.iter().copied().find_map(find).expect("it is of some edition")
    }
}
