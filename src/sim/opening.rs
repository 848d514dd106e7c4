//! Taking a shard over, step for step as the runtime does.

use std::task::Waker;

use super::{
    audit::Origin,
    coverage::Seen,
    owner::{Phase, Running},
    source::TOPIC,
    world::{Seat, World},
};
use crate::{
    engine::{
        Engine, MAX_CLAIMS_AHEAD, Replay, Setup,
        driver::Driver,
        first_record,
        log::{
            startup,
            startup::{Mark, Source},
        },
        memory::MemoryStore,
        rivals::board::{Board, Place},
    },
    model::{Digest, Fault, JournalId, Owner, ShardId, ShardMeta},
};

impl World {
    pub fn open(&mut self, seat: Seat) {
        self.owners[seat].session += 1;
        if let Err(fault) = self.append_open(seat) {
            self.abandon(seat, fault);
        }
    }

    /// The `Open` was stored at the last of the `unread` offsets.
    pub fn finish_opening(
        &mut self,
        seat: Seat,
        mut replay: Replay,
        epoch: u64,
        unread: std::ops::Range<i64>,
    ) -> Result<(), Fault> {
        let (node, shard) = self.place(seat);
        self.replay(shard, &mut replay, unread)?;
        replay.check_whole()?;
        if !replay.is_owned_by(epoch) {
            return Err(Fault::Fenced);
        }
        startup::check_position(&replay.state, &self.source_of(shard))?;
        self.owners[seat].ledger.borrow_mut().catch_up_with(&mut replay);
        let (state, cursor) = (replay.state, replay.cursor.expect("it has read its `Open`"));
        if self.dies_here(node) {
            return Ok(());
        }
        if self.random.u8(..8) == 0 {
            self.compare_with_replay(seat, &state, &cursor);
        }
        if let Some(subject) = self.shards[shard].erasures.pop() {
            return self.copy_journal(seat, subject, &state, &cursor);
        }
        let setup = Setup {
            config: self.config_of(node),
            shard: ShardId::new(TOPIC, shard as i32),
            environment: |_| None,
            seed: self.random.u64(..),
        };
        let (now, owner) = (self.now_of(seat), &mut self.owners[seat]);
        let known = owner.closing.take_known();
        self.coverage.note_if(!known.replies.is_empty(), Seen::Recalled);
        self.coverage.note_if(!known.live_epochs.is_empty(), Seen::CallsTakenAlong);
        let store = MemoryStore {
            ledger: owner.ledger.clone(),
            bodies: self.shards[shard].bodies.clone(),
            ..MemoryStore::default()
        };
        let mut engine = Engine::open(setup, state, cursor, store, known, now);
        (engine.window, engine.max_claims_ahead) = (self.plan.window, MAX_CLAIMS_AHEAD);
        let mut driver =
            Driver::new(engine, self.nodes[node].limits.clone(), &Waker::from(owner.alarm.clone()));
        driver.inherit(std::mem::take(&mut owner.closing));
        if owner.revoked {
            driver.drain();
        }
        self.owners[seat].phase = Phase::Running(Box::new(Running::new(driver)));
        self.trace(format_args!("seat {seat} runs in epoch {epoch}"));
        Ok(())
    }

    pub fn replay(
        &self,
        shard: usize,
        replay: &mut Replay,
        offsets: std::ops::Range<i64>,
    ) -> Result<(), Fault> {
        let records = self.shards[shard].journal.read(offsets).ok_or_else(cut_while_reading)?;
        records.iter().try_for_each(|(offset, bytes)| replay.read(*offset, bytes))
    }

    /// A long replay is saved as it goes, so a ledger can stand at any record.
    fn catch_up(
        &mut self,
        seat: Seat,
        replay: &mut Replay,
        offsets: std::ops::Range<i64>,
    ) -> Result<(), Fault> {
        let (shard, midway) = (self.place(seat).1, self.random.i64(offsets.start..=offsets.end));
        self.replay(shard, replay, offsets.start..midway)?;
        self.owners[seat].ledger.borrow_mut().catch_up_with(replay);
        self.replay(shard, replay, midway..offsets.end)
    }

    fn append_open(&mut self, seat: Seat) -> Result<(), Fault> {
        let (shard, ledger) = (self.place(seat).1, self.owners[seat].ledger.clone());
        let journal = &self.shards[shard].journal;
        let mut remembered = ledger.borrow().cursor.clone();
        if remembered.take_if(|cursor| cursor.offset < journal.first_offset).is_some() {
            self.coverage.note(Seen::LedgerTrimmedAway);
            ledger.take();
        }
        if let Some(cursor) = &remembered {
            let found = journal.read(cursor.offset..cursor.offset + 1).unwrap_or_default();
            if found.first().map(|(_, bytes)| Digest::of(bytes)) != Some(cursor.record) {
                return Err(startup::journal_differs("the ledger"));
            }
        }
        let place = self.draw_place(seat);
        let journal = &self.shards[shard].journal;
        let (mut replay, end) = (Box::new(ledger.borrow().restore(place.clone())), journal.end_offset());
        let mut start = remembered.as_ref().map_or(journal.first_offset, |cursor| cursor.offset + 1);
        while let Err(fault) = self.catch_up(seat, &mut replay, start..end) {
            let Fault::Rewritten(successor) = fault else { return Err(fault) };
            self.coverage.note(Seen::SuccessorFollowed);
            (start, *replay) = (self.start_of(shard, successor), Replay::default());
            replay.state.show_at(place.clone());
            ledger.take();
            // Nothing may depend on the cut.
            if self.random.bool() {
                self.shards[shard].journal.cut(start);
            }
        }
        replay.check_whole()?;
        for mark in remembered.iter().map(Mark::of).chain(self.shards[shard].mark) {
            startup::check_mark(replay.cursor.as_ref().map(Mark::of), mark, "a witness")?;
        }
        let (epoch, source) = (self.random.u64(..), self.source_of(shard));
        let owner = Owner { address: format!("seat {seat}"), cluster: source.cluster.clone() };
        let record = replay.open_record(epoch, owner.clone()).unwrap_or_else(|| {
            let clock_ms = self.now_of(seat).wall_ms;
            let (binding, read) = startup::first_binding(&source, Default::default(), None, clock_ms);
            let journal = JournalId { generation: 0, random: self.random.u64(..) };
            first_record(
                journal,
                epoch,
                owner,
                ShardMeta { binding, read, clock_ms, ..ShardMeta::default() },
                true,
            )
        });
        self.owners[seat].phase = Phase::Opening { replay, epoch, read: end };
        self.append(seat, vec![(Origin::Open, record)]);
        Ok(())
    }

    /// These shards share no event, so each has a board of its own. It has no lease, one that runs out, or one that lasts.
    fn draw_place(&mut self, seat: Seat) -> Option<Place> {
        let (board, now_ms) = (Board::new(), self.now_of(seat).monotonic_ms);
        match if self.plan.scripted { 0 } else { self.random.u8(..4) } {
            0 => return None,
            1 => board.keep_lease_for_good(),
            2 => board.renew_lease(board.term(), now_ms),
            _ => {}
        }
        Some(board.place_of(&ShardId::new(TOPIC, self.place(seat).1 as i32)))
    }

    fn source_of(&self, shard: usize) -> Source {
        Source {
            cluster: (!self.plan.from_file).then(|| "cluster".into()),
            partitions: self.plan.shards as u32,
            first_offset: 0,
            end_offset: self.shards[shard].source.len() as i64,
        }
    }
}

pub fn cut_while_reading() -> Fault {
    Fault::Outage("another owner has cut the journal".into())
}
