//! Bringing a shard's ledger up to the end of its journal. It writes nothing to the journal.

use std::ops::Range;

use super::{
    crash,
    progress::Position,
    storage::{ShardStore, Storage, guarded},
};
use crate::{
    engine::{
        Replay, State,
        log::{startup, startup::Mark},
    },
    model::{Cursor, Digest, Fault, Frame, Header, JournalId, ShardId},
    storage::{
        journal::{Bookmark, Journal},
        ledger::ShardLedger,
        shelf::FileShelf,
    },
};

/// Bounds the memory of a replay.
const EVENTS_PER_CHECKPOINT: usize = 4_096;
const LEDGER: &str = "the ledger";

/// Told how many of how many journal records have been read. An error ends the replay.
pub type Progress<'a> = &'a dyn Fn(u64, u64) -> Result<(), Fault>;

impl Storage {
    /// Replays only what the ledger lacks, or everything if the ledger is missing or damaged.
    pub fn catch_up(
        &self,
        shard: &ShardId,
        store_lock: &mut Option<ShardStore>,
        progress: Progress<'_>,
    ) -> Result<Replay, Fault> {
        match self.try_catch_up(shard, store_lock, progress) {
            Err(Fault::Ledger(cause)) => {
                tracing::warn!(%shard, %cause, "the ledger is damaged; rebuilding it from the journal");
                self.try_catch_up(shard, store_lock, progress)
            }
            result => result,
        }
    }

    /// After a fault, lets go of a store that can no longer be trusted.
    pub fn drop_if_broken(&self, store_lock: &mut Option<ShardStore>, ledger_number: u64, fault: &Fault) {
        let disk_failed = matches!(fault, Fault::Stop(problem) if problem.code.is_disk_failure());
        if disk_failed || matches!(fault, Fault::Ledger(_)) {
            *store_lock = None;
        }
        if matches!(fault, Fault::Ledger(_)) {
            self.ledger.discard(ledger_number).inspect_err(|fault| tracing::error!("{fault}")).ok();
        } else if disk_failed {
            self.ledger.reopen_if_failed();
        }
    }

    fn try_catch_up(
        &self,
        shard: &ShardId,
        store_lock: &mut Option<ShardStore>,
        progress: Progress<'_>,
    ) -> Result<Replay, Fault> {
        let ledger_number = self.ledger.number();
        store_lock.take_if(|store| store.ledger_number != ledger_number);
        let result = (|| {
            let journal = self.journal(shard)?;
            let ledger = match store_lock.take() {
                Some(store) => store.ledger,
                None => guarded(|| ShardLedger::open(self.ledger.view(shard)))?,
            };
            self.replay_into(
                shard,
                store_lock.insert(ShardStore { ledger, ledger_number, journal, followed: None }),
                progress,
            )
        })();
        result.inspect_err(|fault| self.drop_if_broken(store_lock, ledger_number, fault))
    }

    fn replay_into(
        &self,
        shard: &ShardId,
        store: &mut ShardStore,
        progress: Progress<'_>,
    ) -> Result<Replay, Fault> {
        let empty = || self.empty_state(shard);
        store.save_followed()?;
        let mut replay =
            store.followed.take().map_or_else(|| guarded(|| store.ledger.replay_into(empty())), Ok)?;
        let remembered = replay.cursor.as_ref().map(Mark::of);
        let bounds = store.journal.bounds()?;
        if let Some(cursor) = &replay.cursor
            && !has_record(&*store.journal, &bounds, cursor)?
        {
            self.check_superseded(&replay, cursor, &*store.journal, &bounds)?;
            let first = first_header(&*store.journal, &bounds)?.map(|first| first.journal);
            if first.is_some_and(|id| id != cursor.journal && id.lineage() == cursor.journal.lineage()) {
                guarded(|| self.ledger.purge(shard))?;
            }
            guarded(|| store.ledger.clear())?;
            replay = Replay { state: empty(), cursor: None };
        }
        let mut from = replay.cursor.as_ref().map_or(bounds.start, |cursor| cursor.offset + 1);
        while let Err(fault) = read_into(store, &mut replay, from..bounds.end, progress) {
            let Fault::Rewritten(successor) = fault else { return Err(fault) };
            from = start_of(&*store.journal, successor, from..bounds.end)?;
            guarded(|| self.ledger.purge(shard).and_then(|()| store.ledger.clear()))?;
            crash::point("purged");
            replay = Replay { state: empty(), cursor: None };
        }
        if replay.cursor.is_some() {
            self.check_cluster(&replay)?;
        }
        replay.check_whole()?;
        if bounds.start > needed_from(&replay).unwrap_or(0) {
            return Err(Fault::journal_truncated());
        }
        remembered.map_or(Ok(()), |remembered| {
            startup::check_mark(replay.cursor.as_ref().map(Mark::of), remembered, LEDGER)
        })?;
        self.show(shard, store, &replay, bounds.end);
        Ok(replay)
    }

    /// For a shard whose journal, which ends at `end`, cannot be read: other shards go by what its ledger has.
    pub(super) fn make_do_with_ledger(
        &self,
        shard: &ShardId,
        store_lock: &mut Option<ShardStore>,
        end: i64,
    ) -> Result<(), Fault> {
        // Only a fault of the ledger or the disk leaves no store, and then the shard is loaded again.
        let Some(store) = store_lock else { return Ok(()) };
        let replay = guarded(|| store.ledger.replay_into(self.empty_state(shard)))?;
        self.show(shard, store, &replay, end);
        store.followed = Some(replay);
        Ok(())
    }

    /// Takes the next record of a journal that is followed.
    pub(super) fn follow_record(
        &self,
        shard: &ShardId,
        store: &mut ShardStore,
        offset: i64,
        bytes: &[u8],
    ) -> Result<(), Fault> {
        let replay = store.followed.as_mut().ok_or(Fault::Fenced)?;
        // Somebody else may have loaded the shard since.
        if replay.cursor.as_ref().is_some_and(|cursor| offset > cursor.offset) {
            replay.read(offset, bytes)?;
            self.set_progress(shard, Position { next_offset: offset + 1, is_own: false });
        }
        if replay.state.unsaved_events() >= EVENTS_PER_CHECKPOINT { store.save_followed() } else { Ok(()) }
    }

    fn empty_state(&self, shard: &ShardId) -> State {
        let mut state = State::with_shelf(FileShelf::new(&self.config.data_dir));
        state.show_at(self.progress.get().map(|progress| progress.board.place_of(shard)));
        state
    }

    /// Lets the instance's other shards go by this one, as far as `next_offset`.
    fn show(&self, shard: &ShardId, store: &ShardStore, replay: &Replay, next_offset: i64) {
        replay.state.show_horizons();
        store.ledger.set_whole();
        self.set_progress(shard, Position { next_offset, is_own: false });
    }

    /// The ledger's last record is not in the journal. That is in order only if it was trimmed, or
    /// a person has replaced the journal. Otherwise the ledger is evidence, and is kept.
    fn check_superseded(
        &self,
        replay: &Replay,
        cursor: &Cursor,
        journal: &dyn Journal,
        bounds: &Range<i64>,
    ) -> Result<(), Fault> {
        let first = first_header(journal, bounds)?;
        if first.as_ref().is_some_and(|first| first.journal.generation > cursor.journal.generation) {
            return Ok(());
        }
        self.check_cluster(replay)?;
        match first {
            None if bounds.start > 0 => Err(Fault::journal_truncated()),
            None => startup::check_mark(None, Mark::of(cursor), LEDGER),
            Some(first) if first.journal != cursor.journal => Err(startup::journal_differs(LEDGER)),
            Some(first) if first.base.is_none() => Err(Fault::journal_truncated()),
            Some(first) if cursor.offset < bounds.start && first.sequence > cursor.sequence => Ok(()),
            Some(_) if cursor.offset >= bounds.end => Err(startup::journal_behind(LEDGER)),
            Some(_) => Err(startup::journal_differs(LEDGER)),
        }
    }

    /// Comes before the other checks, since a failover explains them all.
    fn check_cluster(&self, replay: &Replay) -> Result<(), Fault> {
        let binding = &replay.state.meta.binding;
        match self.cluster.as_ref().filter(|_| binding.cluster.is_some()) {
            Some(cluster) => startup::check_cluster(binding, Some(&cluster.id()?)),
            None => Ok(()),
        }
    }
}

impl ShardStore {
    /// Puts what has been followed into the ledger.
    pub(super) fn save_followed(&mut self) -> Result<(), Fault> {
        let Some(mut replay) = self.followed.take() else { return Ok(()) };
        save(self, &mut replay).map(|()| self.followed = Some(replay))
    }
}

/// The offset of the base at which a reader with no ledger must start.
pub fn needed_from(replay: &Replay) -> Option<i64> {
    replay.cursor.as_ref()?.base_of(replay.state.meta.first_segment)
}

/// The offset of the first record of the journal with this ID.
pub fn start_of(journal: &dyn Journal, id: JournalId, offsets: Range<i64>) -> Result<i64, Fault> {
    let mut found = None;
    journal.read_on(offsets, &mut Bookmark::default(), &mut |offset, bytes| {
        found = Frame::read(bytes).is_ok_and(|frame| frame.header.journal == id).then_some(offset);
        Ok(found.is_none())
    })?;
    found.ok_or_else(|| Fault::journal_damaged("the copy that an erasure has made of the journal is missing"))
}

pub fn read_into(
    store: &mut ShardStore,
    replay: &mut Replay,
    offsets: Range<i64>,
    progress: Progress<'_>,
) -> Result<(), Fault> {
    let (journal, total) = (store.journal.clone(), offsets.end.saturating_sub(offsets.start) as u64);
    let before = replay.cursor.as_ref().map(|cursor| cursor.offset);
    journal.read(offsets.clone(), &mut |offset, bytes| {
        replay.read(offset, bytes)?;
        if replay.state.unsaved_events() >= EVENTS_PER_CHECKPOINT {
            save(store, replay)?;
        }
        progress((offset + 1 - offsets.start) as u64, total)
    })?;
    if replay.cursor.as_ref().map(|cursor| cursor.offset) == before { Ok(()) } else { save(store, replay) }
}

fn save(store: &mut ShardStore, replay: &mut Replay) -> Result<(), Fault> {
    let Some(cursor) = &replay.cursor else { return Ok(()) };
    let checkpoint = replay.state.checkpoint();
    guarded(|| store.ledger.store(&checkpoint, cursor))?;
    replay.state.saved(&checkpoint);
    Ok(())
}

fn has_record(journal: &dyn Journal, bounds: &Range<i64>, cursor: &Cursor) -> Result<bool, Fault> {
    let found = bounds.contains(&cursor.offset).then(|| record_at(journal, cursor.offset)).transpose()?;
    Ok(found.flatten().is_some_and(|bytes| Digest::of(&bytes) == cursor.record))
}

pub fn first_header(journal: &dyn Journal, bounds: &Range<i64>) -> Result<Option<Header>, Fault> {
    first_bytes(journal, bounds)?.map(|bytes| Frame::read(&bytes).map(|frame| frame.header)).transpose()
}

pub fn first_bytes(journal: &dyn Journal, bounds: &Range<i64>) -> Result<Option<Vec<u8>>, Fault> {
    if bounds.is_empty() { Ok(None) } else { record_at(journal, bounds.start) }
}

fn record_at(journal: &dyn Journal, offset: i64) -> Result<Option<Vec<u8>>, Fault> {
    let mut found = None;
    journal.read(offset..offset + 1, &mut |_, bytes| {
        found = Some(bytes.to_vec());
        Ok(())
    })?;
    Ok(found)
}
