//! Writing a whole new journal for a shard.
//!
//! The new journal is appended after the old one, under another ID, so every reader ignores it. Cutting off the old
//! one is the single step that switches readers over.

use std::sync::Arc;

use super::host::StorageHost;
use crate::{
    engine::{self, Replay, migrate::Image},
    model::{AdminAction, Fault, JournalId, ShardId},
    runtime::{
        Storage, crash,
        storage::{ShardStore, random, wait},
    },
    storage::{
        journal::Journal,
        ledger::{Ledger, SCRATCH_PREFIX, ShardLedger},
    },
};

/// A ledger for a journal that is not the shard's own. It is deleted when dropped.
pub struct ScratchLedger {
    pub ledger: Ledger,
    _dir: tempfile::TempDir,
}

impl Storage {
    pub(super) fn scratch_ledger(&self) -> Result<ScratchLedger, Fault> {
        let dir = tempfile::Builder::new()
            .prefix(SCRATCH_PREFIX)
            .tempdir_in(self.config.data_dir.join("ledger"))?;
        Ok(ScratchLedger { ledger: Ledger::open(dir.path().into(), &self.config.name)?, _dir: dir })
    }

    /// The bodies that `image` names must be in `journal`'s store already.
    pub(super) fn rewrite(
        &self,
        shard: &ShardId,
        journal: Arc<dyn Journal>,
        generation: u32,
        image: Image<'_>,
        act: AdminAction,
    ) -> Result<(), Fault> {
        let now_ms = self.clock.now().wall_ms;
        let begin_journal = |generation, meta, whole| {
            let id = JournalId { generation, random: random() };
            let record = engine::first_record(id, random(), self.owner()?, meta, whole);
            journal.start_afresh()?;
            Ok::<_, Fault>((wait(journal.clone().append(vec![record.clone()]))?[0], record))
        };
        if journal.bounds().is_ok_and(|bounds| bounds.is_empty()) {
            begin_journal(0, image.placeholder_meta(&act, now_ms), true)?;
        }
        let (offset, record) = begin_journal(generation, image.first_meta(now_ms), false)?;
        let (mut replay, scratch) = (Replay::default(), self.scratch_ledger()?);
        replay.read(offset, &record)?;
        let ledger = ShardLedger::open(scratch.ledger.view(shard))?;
        let store = ShardStore { ledger, ledger_number: 0, journal: journal.clone(), followed: None };
        let cursor = replay.cursor.expect("a record was read");
        let engine =
            self.engine(self.current_config(), shard, replay.state, cursor, store, Default::default());
        image.write(&StorageHost(self), engine, act)?;
        journal.cut(offset)?;
        crash::point("switched");
        Ok(())
    }
}
