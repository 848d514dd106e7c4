//! One node's work on one shard: the host of its driver, with every effect left to chance.

use std::{
    cell::RefCell,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Wake,
};

use super::{
    audit::Origin,
    checkers::Commit,
    coverage::Seen,
    opening::cut_while_reading,
    webhooks::{Answer, Round},
    world::{Seat, Shard, Step, World},
};
use crate::{
    engine::{
        Call, LateReceipt, Replay, Returned, Rewrite, Subject,
        driver::{Ahead, Driver, Effect, Feed},
        epochs::Closing,
        memory::{MemoryLedger, MemoryStore},
    },
    model::{Digest, Fault, Record},
};

#[derive(Debug)]
pub enum Input {
    /// Void unless it is the owner's latest, which this names by its time.
    Wake(u64),
    Acknowledged {
        session: u32,
        offsets: Vec<i64>,
    },
    CaughtUp {
        session: u32,
    },
    WriteFailed {
        session: u32,
    },
    /// A call's task gets its turn on the processor.
    Send(Box<Call>),
    Returned(Box<Returned>),
    Webhook(Round),
    Revoked,
    /// What an earlier owner could not record.
    LateReceipts(Vec<LateReceipt>),
}

#[derive(Default)]
pub struct Owner {
    pub phase: Phase,
    /// Counts its attempts to open, so that news of an earlier one's write is ignored.
    pub session: u32,
    pub ledger: Rc<RefCell<MemoryLedger>>,
    /// An earlier copy of the ledger.
    pub backup: Option<MemoryLedger>,
    /// The calls of its earlier epochs.
    pub closing: Closing,
    /// It knows that it must let go.
    pub revoked: bool,
    /// The group no longer waits for it. Names the fault in the history.
    pub eviction: Option<usize>,
    pub alarm: Arc<Alarm>,
    wake_ms: Option<u64>,
}

/// The driver's waker. It is rung when permits that the owner waits for are free.
#[derive(Default)]
pub struct Alarm(AtomicBool);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

#[derive(Default)]
pub enum Phase {
    #[default]
    Idle,
    /// Its `Open` is on its way, and it has read the journal up to `read`.
    Opening {
        replay: Box<Replay>,
        epoch: u64,
        read: i64,
    },
    /// An erasure's copy of the journal is on its way, and then the record that switches to it.
    Copying {
        rewrite: Box<Rewrite>,
        subject: Subject,
    },
    Switching,
    Running(Box<Running>),
    /// Its engine is gone. It waits for its calls, if it ever ran.
    Closing,
}

/// What an owner does once its next write is durable.
pub enum Deferred {
    AnswerWebhook(Answer),
    DeleteBodies(Vec<Digest>),
}

pub struct Running {
    pub driver: Driver<MemoryStore, Deferred>,
    opened_at: i64,
    records_written: u64,
    /// A file is fed from its start at each opening.
    file_position: i64,
}

impl Owner {
    /// A new process finds only what is on its disk.
    pub fn on_disk_of(old: &mut Self) -> Self {
        Self { ledger: old.ledger.clone(), backup: old.backup.take(), ..Self::default() }
    }

    fn close(&mut self) {
        if let Phase::Running(running) = std::mem::replace(&mut self.phase, Phase::Closing) {
            self.closing = running.driver.close().1;
        }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Idle)
    }

    pub fn running(&self) -> Option<&Running> {
        if let Phase::Running(running) = &self.phase { Some(running) } else { None }
    }
}

impl Running {
    pub fn new(driver: Driver<MemoryStore, Deferred>) -> Self {
        Self { opened_at: driver.engine().cursor().offset, driver, records_written: 0, file_position: 0 }
    }

    /// The place in the source of the record that it is given next.
    pub fn position(&self) -> i64 {
        let engine = self.driver.engine();
        if engine.state().meta.binding.cluster.is_none() { self.file_position } else { engine.next_offset() }
    }
}

struct SourceFeed<'a> {
    shard: &'a mut Shard,
    /// `None` for Kafka, where the engine's offset is the place.
    file_position: Option<&'a mut i64>,
}

impl SourceFeed<'_> {
    /// The place of the next record.
    fn find(&self, next_offset: i64) -> Option<usize> {
        let from = self.file_position.as_deref().copied().unwrap_or(next_offset) as usize;
        (from..self.shard.source.len()).find(|place| self.shard.source[*place].is_some())
    }
}

impl Feed for SourceFeed<'_> {
    fn look(&mut self, next_offset: i64) -> Ahead {
        match self.find(next_offset) {
            Some(_) => Ahead::Record,
            None if self.file_position.is_some() => Ahead::Nothing,
            None => Ahead::NothingBefore(self.shard.source.len() as i64),
        }
    }

    fn take(&mut self, next_offset: i64) -> Option<Record> {
        let (row, record) = self.shard.source[self.find(next_offset)?].clone()?;
        let offset = if self.file_position.is_some() { next_offset } else { record.offset };
        self.shard.fed.insert(offset, (row, record.offset));
        if let Some(position) = &mut self.file_position {
            **position += 1;
        }
        Some(record)
    }
}

impl World {
    pub fn tell(&mut self, seat: Seat, wait_ms: u64, input: Input) {
        let life = self.nodes[self.place(seat).0].life;
        self.after(wait_ms, Step::Input { seat, life, input });
    }

    pub fn wake(&mut self, seat: Seat, at_ms: u64) {
        let (owner, at_ms) = (&mut self.owners[seat], at_ms.max(self.now_ms));
        if owner.running().is_some() && owner.wake_ms.is_none_or(|wake_ms| at_ms < wake_ms) {
            owner.wake_ms = Some(at_ms);
            self.tell(seat, at_ms - self.now_ms, Input::Wake(at_ms));
        }
    }

    /// Wakes the owners whose alarms the last step has rung.
    pub fn answer_alarms(&mut self) {
        for seat in 0..self.owners.len() {
            if self.owners[seat].alarm.0.swap(false, Relaxed) {
                self.wake(seat, self.now_ms + 1);
            }
        }
    }

    pub fn hand_to_owner(&mut self, seat: Seat, life: u32, input: Input) {
        let node = self.place(seat).0;
        let is_void = matches!(input, Input::Wake(at_ms) if self.owners[seat].wake_ms != Some(at_ms));
        if is_void || self.nodes[node].life != life || self.nodes[node].config.is_none() {
            return;
        }
        if self.nodes[node].frozen_until_ms <= self.now_ms {
            self.disturb(seat);
        }
        if self.nodes[node].life != life {
            return;
        }
        if let Some(frozen_ms @ 1..) = self.nodes[node].frozen_until_ms.checked_sub(self.now_ms) {
            return self.tell(seat, frozen_ms, input);
        }
        let now = self.now_of(seat);
        if let Phase::Running(running) = &mut self.owners[seat].phase {
            running.driver.tick(now);
        }
        match self.take_input(seat, input).and_then(|()| self.with_engine(seat, Self::turn)) {
            Err(fault) => self.abandon(seat, fault),
            Ok(()) if self.reloads(seat) => {
                self.owners[seat].close();
                self.open(seat);
            }
            Ok(()) => self.leave_if_done(seat),
        }
    }

    /// Whether the owner opens the shard again now, and takes its calls along.
    fn reloads(&mut self, seat: Seat) -> bool {
        let (owner, is_kafka) = (&self.owners[seat], !self.plan.from_file);
        let is_between_writes = owner.running().is_some_and(|running| !running.driver.engine().is_writing());
        is_between_writes
            && is_kafka
            && !owner.revoked
            && owner.eviction.is_none()
            && self.strikes(Seen::Reload)
    }

    /// Runs `act` if the owner is running. The engine is lost if its process dies meanwhile.
    pub fn with_engine(
        &mut self,
        seat: Seat,
        act: impl FnOnce(&mut Self, Seat, &mut Running) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let node = self.place(seat).0;
        let life = self.nodes[node].life;
        match std::mem::replace(&mut self.owners[seat].phase, Phase::Closing) {
            Phase::Running(mut running) => {
                let result = act(self, seat, &mut running);
                if self.nodes[node].life == life {
                    let now_ms = self.now_of(seat).monotonic_ms;
                    let due_ms = running.driver.next_wake_ms(now_ms).saturating_sub(now_ms);
                    self.owners[seat].phase = Phase::Running(running);
                    self.wake(seat, self.now_ms.saturating_add(due_ms.max(1)));
                }
                result
            }
            other => {
                self.owners[seat].phase = other;
                Ok(())
            }
        }
    }

    pub fn abandon(&mut self, seat: Seat, fault: Fault) {
        self.trace(format_args!("seat {seat} abandons: {fault}"));
        match fault {
            Fault::Fenced => self.coverage.note(Seen::Fenced),
            Fault::Outage(_) | Fault::Rewritten(_) => {}
            // No fault here harms the journal, so nothing may stop a shard.
            Fault::Stop(_) | Fault::Ledger(_) | Fault::Registry(_) => {
                self.violate("progress", format!("seat {seat} stopped: {fault}"))
            }
        }
        let owner = &mut self.owners[seat];
        owner.session += 1;
        owner.close();
        self.leave_if_done(seat);
    }

    fn take_input(&mut self, seat: Seat, input: Input) -> Result<(), Fault> {
        let (now, owner) = (self.now_of(seat), &mut self.owners[seat]);
        match input {
            Input::Wake(_) => owner.wake_ms = None,
            Input::Acknowledged { session, .. }
            | Input::WriteFailed { session }
            | Input::CaughtUp { session }
                if session != owner.session => {}
            Input::WriteFailed { .. } => return Err(Fault::Outage("a write's fate is unknown".into())),
            Input::Acknowledged { offsets, .. } if owner.running().is_none() => {
                match std::mem::take(&mut owner.phase) {
                    Phase::Opening { replay, epoch, read } => {
                        self.finish_opening(seat, *replay, epoch, read..offsets[0] + 1)?
                    }
                    Phase::Copying { rewrite, subject } => self.switch_journal(seat, rewrite, &subject)?,
                    Phase::Switching => return Err(Fault::Outage("its erasure is over".into())),
                    _ => unreachable!("no other owner has a write out"),
                }
            }
            Input::Acknowledged { offsets, .. } => {
                self.with_engine(seat, |world, seat, running| {
                    running.driver.written(&offsets, now.monotonic_ms);
                    world.carry_out(seat, running)
                })?;
            }
            Input::CaughtUp { .. } => {
                if let Phase::Running(running) = &mut owner.phase {
                    running.driver.caught_up();
                }
            }
            Input::Send(call) if now.monotonic_ms > call.send_by_ms => {
                self.coverage.note(Seen::SendByPassed);
                self.take_back(seat, Returned::unsent(*call));
            }
            Input::Send(call) => {
                let is_zombie = owner.eviction.is_some();
                if !self.lets_leave(seat, &call) {
                    self.take_back(seat, Returned::unsent(*call));
                } else if call.is_lookup() {
                    self.ask(seat, call);
                } else {
                    self.coverage.note_if(is_zombie, Seen::ZombieCall);
                    self.send(seat, *call);
                }
            }
            Input::LateReceipts(receipts) => {
                if let Phase::Running(running) = &mut owner.phase {
                    self.coverage.note(Seen::RepliesHandedOver);
                    receipts
                        .iter()
                        .for_each(|receipt| running.driver.engine_mut().record_late_receipt(receipt));
                }
            }
            Input::Returned(returned) => self.take_back(seat, *returned),
            Input::Webhook(round) => self.hand_webhook(seat, round),
            Input::Revoked => {
                owner.revoked = !owner.is_idle();
                if let Phase::Running(running) = &mut owner.phase {
                    running.driver.drain();
                }
            }
        }
        Ok(())
    }

    fn take_back(&mut self, seat: Seat, mut returned: Returned) {
        self.observe(seat, &mut returned);
        let (now_ms, owner) = (self.now_of(seat).monotonic_ms, &mut self.owners[seat]);
        match &mut owner.phase {
            Phase::Running(running) => running.driver.returned(returned),
            _ => owner.closing.returned(returned, now_ms),
        }
    }

    pub fn turn(&mut self, seat: Seat, running: &mut Running) -> Result<(), Fault> {
        let ((node, shard), now) = (self.place(seat), self.now_of(seat));
        let (start, trial_times) = (running.position(), self.trial_times(node));
        let file_position = self.plan.from_file.then_some(&mut running.file_position);
        running.driver.turn(&mut SourceFeed { shard: &mut self.shards[shard], file_position }, || now)?;
        let has_filled_parking = running.position() > start && running.driver.engine().is_at_parking_cap();
        self.coverage.note_if(has_filled_parking, Seen::ParkingCapReached);
        if trial_times > 0 && self.trial_times(node) > trial_times {
            self.coverage.note(Seen::Trial);
        }
        self.carry_out(seat, running)
    }

    /// Stops short if the process dies.
    fn carry_out(&mut self, seat: Seat, running: &mut Running) -> Result<(), Fault> {
        let ((node, shard), driver) = (self.place(seat), &mut running.driver);
        while let Some(effect) = driver.next_effect() {
            match effect {
                Effect::ExamineKey(_) => unreachable!("this feed does not examine keys"),
                Effect::Stop(fault) => return Err(fault),
                Effect::Write(write) => {
                    driver.engine().store.keep_bodies(write.bodies);
                    if self.dies_here(node) {
                        break;
                    }
                    let (opened_at, written) = (running.opened_at, self.moment());
                    let origins = (running.records_written..).map(|ordinal| Origin::Owner {
                        opened_at,
                        ordinal,
                        written,
                    });
                    running.records_written += write.records.len() as u64;
                    self.append(seat, origins.zip(write.records).collect());
                }
                Effect::ReadJournal(offsets) => {
                    self.coverage.note(Seen::GapRead);
                    driver.journal_read(
                        &self.shards[shard].journal.read(offsets).ok_or_else(cut_while_reading)?,
                    )?;
                }
                Effect::Send(calls) => {
                    for call in calls {
                        self.coverage.note_if(call.is_claimed_ahead, Seen::SentAhead);
                        self.coverage.note_if(driver.engine().is_writing(), Seen::SentDuringWrite);
                        let wait_ms = self.random.u64(..3);
                        self.tell(seat, wait_ms, Input::Send(Box::new(call)));
                    }
                }
                Effect::CatchUp => {
                    let (wait_ms, session) = (self.random.u64(..5), self.owners[seat].session);
                    self.tell(seat, wait_ms, Input::CaughtUp { session });
                }
                Effect::FindSourceEnd => unreachable!("no workflow here has a wait"),
                Effect::Query(_) => unreachable!("no other shard is on its board"),
                Effect::Report(_) => {}
                Effect::Save(checkpoint) => {
                    let owner = &mut self.owners[seat];
                    if self.plan.rate(Seen::LedgerStale) > 0 && self.random.u8(..4) == 0 {
                        owner.backup = Some(owner.ledger.borrow().clone());
                    }
                    owner.ledger.borrow_mut().store(&checkpoint, driver.engine().cursor());
                    if self.dies_here(node) {
                        break;
                    }
                    driver.saved(&checkpoint);
                }
                Effect::Cut(offset) => {
                    self.coverage.note(Seen::JournalCut);
                    self.shards[shard].journal.cut(offset);
                }
                Effect::Commit(..) if self.plan.from_file => {}
                Effect::Commit(offset, mark) => {
                    let commit = Commit { shard: shard as u32, offset, at: self.moment() };
                    self.history.commits.push(commit);
                    self.shards[shard].mark = Some(mark);
                }
                Effect::Answer(all) => {
                    for deferred in all {
                        match deferred {
                            Deferred::AnswerWebhook(answer) => self.answer_webhook(answer),
                            Deferred::DeleteBodies(digests) => self.shards[shard]
                                .bodies
                                .borrow_mut()
                                .retain(|kept, _| !digests.contains(kept)),
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn leave_if_done(&mut self, seat: Seat) {
        let owner = &mut self.owners[seat];
        match &owner.phase {
            Phase::Running(running) if running.driver.is_drained() => self.coverage.note(Seen::Drained),
            Phase::Closing if !owner.closing.awaits_calls() => {}
            _ => return,
        }
        (owner.phase, owner.revoked) = (Phase::Idle, false);
        let receipts: Vec<_> = owner.closing.unrecorded().iter().filter_map(LateReceipt::of).collect();
        let shard = self.place(seat).1;
        let successor = self.seat(self.shards[shard].assignee, shard);
        if successor != seat && !receipts.is_empty() {
            let wait_ms = self.any_delay_ms();
            self.tell(successor, wait_ms, Input::LateReceipts(receipts));
        }
        self.trace(format_args!("seat {seat} is idle"));
        self.end_eviction(seat);
        let backoff_ms = self.random.u64(1..200);
        self.after(backoff_ms, Step::Regroup);
    }
}
