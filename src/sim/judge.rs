//! When a run is judged, and by what.

use super::{
    checkers::{self, Checker, EACH_EFFECT_ONCE, KEY_ORDER, OperationId, PROGRESS, RUNS, SAFETY, State},
    configs::{ASKING_FLOWS, Evidence},
    coverage::Seen,
    owner::Running,
    saga::{LAST, PARTS, SAGA},
    source::Flaw,
    world::{Seat, Step, World},
};
use crate::{
    engine::{self, Replay, memory::MemoryLedger},
    model::{Code, Cursor, Fault},
};

/// Longer than any call can take to land.
const VISITS_EVERY_MS: u64 = 4_100;

impl World {
    /// Judges the run whenever `run --drain` would exit, and sends for a person until nothing is open.
    pub fn judge_if_at_rest(&mut self) {
        let seats = (0..self.plan.shards).map(|shard| self.seat(self.shards[shard].assignee, shard));
        let is_drained = |seat: Seat| {
            self.owners[seat].running().is_some_and(|running| {
                running.driver.is_settled()
                    && (self.has_read_all(seat, running) || !running.driver.engine().wants_record())
            })
        };
        if !seats.clone().all(is_drained) || !self.is_quiet() {
            return;
        }
        let (mut all_done, mut is_paused, mut stalled) = (true, false, Vec::new());
        for seat in seats.collect::<Vec<_>>() {
            let (running, shard) = (self.owners[seat].running().expect("it is drained"), self.place(seat).1);
            // An idle owner would learn of a late `Open` from its next write.
            if running.driver.engine().cursor().offset != self.shards[shard].audit.end {
                return self.abandon(seat, Fault::Fenced);
            }
            let engine = running.driver.engine();
            let has_read_all = self.has_read_all(seat, running);
            all_done &= has_read_all && engine.state().open_events().next().is_none();
            is_paused |= !engine.state().meta.binding.pauses().is_empty();
            if engine.is_at_parking_cap() || engine.state().meta.binding.paused.is_some() {
                stalled.push(shard);
            }
            let _ = self.with_engine(seat, |world, seat, running| {
                world.compare_with_replay(
                    seat,
                    running.driver.engine().state(),
                    running.driver.engine().cursor(),
                );
                world.check_records_came_back(running, has_read_all);
                Ok(())
            });
        }
        self.mark_stalled(&stalled);
        // The next visit ends a person's pause.
        self.judge((!is_paused || all_done).then_some(PROGRESS));
        if all_done {
            self.judge(SAFETY.into_iter().chain(RUNS).chain([EACH_EFFECT_ONCE]));
            self.finished = true;
        } else {
            self.judge([KEY_ORDER]);
            self.after(VISITS_EVERY_MS, Step::Visit);
        }
    }

    pub fn give_up(&mut self) {
        self.violate("progress", "the run never came to rest".into());
    }

    pub fn judge(&mut self, checkers: impl IntoIterator<Item = Checker>) {
        let copies = self.shards.iter().flat_map(|shard| shard.source.iter().flatten());
        let records = copies.map(|(row, record)| checkers::Record {
            shard: record.partition as u32,
            offset: record.offset,
            receipt: self.rows[*row].receipt,
        });
        self.history.records = records.collect();
        self.history.askable = self.askable();
        self.violations.extend(checkers::check(&self.history, checkers));
    }

    /// A reader with no ledger must reach the state and the receipts that this owner has.
    pub fn compare_with_replay(&mut self, seat: Seat, live: &engine::State, cursor: &Cursor) {
        let (shard, mut replay) = (self.place(seat).1, Replay::default());
        let start = self.shards[shard].journal.first_offset.max(self.shards[shard].audit.start);
        let read =
            self.replay(shard, &mut replay, start..cursor.offset + 1).and_then(|()| replay.check_whole());
        // A successor has cut the journal since, on the strength of records that lie further on.
        if cursor.offset < self.shards[shard].audit.end && start > 0 {
            return;
        }
        let (mut ledger, state) = (MemoryLedger::default(), &mut replay.state);
        ledger.store(&state.checkpoint(), cursor);
        let agreements = [
            (
                "link",
                replay
                    .cursor
                    .is_some_and(|read| (read.link, read.sequence) == (cursor.link, cursor.sequence)),
            ),
            ("open events", state.open_events().eq(live.open_events())),
            ("meta", state.meta == live.meta),
            ("definitions", state.definitions == live.definitions),
            ("pins", state.pins() == live.pins()),
            ("parked bytes", state.parked_bytes() == live.parked_bytes()),
            ("receipts", ledger.receipts() == self.owners[seat].ledger.borrow().receipts()),
        ];
        self.coverage.note(Seen::ReplayCompared);
        self.coverage.note_if(start > 0, Seen::ReplayComparedAfterCut);
        if let Some((what, _)) = agreements.iter().find(|(_, agrees)| !agrees || read.is_err()) {
            self.violate("replay", format!("seat {seat} and a replay ({read:?}) differ in {what}"));
        }
    }

    /// A lookup needs the record, the account that was called, and a provider whose "absent" is final.
    fn askable(&self) -> Vec<OperationId> {
        let lost_with_file = self.plan.from_file && !self.history.faults.is_empty();
        let works = matches!(self.plan.deployment.evidence, Evidence::Lookups | Evidence::Both)
            && !self.urls_changed
            && !lost_with_file;
        let sound = self.rows.iter().filter(|row| works && row.flaw.is_none() && !row.erased);
        let asking = || ASKING_FLOWS.into_iter().chain((SAGA..PARTS).filter(|part| *part != LAST));
        sound.flat_map(|row| asking().filter_map(|flow| row.operations[flow])).collect()
    }

    fn has_read_all(&self, seat: Seat, running: &Running) -> bool {
        running.position() >= self.shards[self.place(seat).1].source.len() as i64
    }

    /// Feeding a file again must resume its events with no person's help.
    fn check_records_came_back(&mut self, running: &Running, has_read_all: bool) {
        let operations = running.driver.engine().state().active_events().flat_map(|event| &event.operations);
        let missing = operations
            .filter_map(|operation| operation.problem.as_ref())
            .any(|problem| problem.code == Code::RecordMissing);
        // A config edit can lower `limits.record`, and the copy is then held by name instead.
        let refused = self.rows.iter().any(|row| row.erased || row.flaw == Some(Flaw::Oversize));
        // A row that now reads as expired or as a conflict is parked, and the cap outranks the wait for copies.
        let meta = &running.driver.engine().state().meta;
        let full = running.driver.engine().is_at_parking_cap()
            && (meta.horizon_ms.is_some() || meta.totals.conflicts > 0);
        if missing && self.plan.from_file && !refused && !full {
            self.violate("progress", format!("an event still lacks its record; all read: {has_read_all}"));
        }
    }

    fn mark_stalled(&mut self, shards: &[usize]) {
        for (operation, row) in self.history.operations.iter_mut().zip(&self.row_of) {
            if matches!(operation.state, State::Unread | State::Stalled) {
                operation.state =
                    if shards.contains(&self.rows[*row].shard) { State::Stalled } else { State::Unread };
            }
        }
    }
}
