//! Reads what is left of a shard's history: its ledger, and journals that may be damaged or short.

use std::ops::Range;

use super::rewrite::ScratchLedger;
use crate::{
    engine::{
        Replay,
        migrate::{EachReceipt, Receipts, Salvage, Witness},
    },
    model::{Code, Fault, Frame, ShardId},
    runtime::{Storage, catch_up::start_of, storage::guarded},
    storage::{
        journal::Journal,
        ledger::{ShardLedger, View},
    },
};

/// The receipts that were read from a journal, with the ledger that holds them.
struct ScratchReceipts {
    view: View,
    _ledger: ScratchLedger,
}

impl Receipts for ScratchReceipts {
    fn visit(&self, each: EachReceipt<'_>) -> Result<(), Fault> {
        self.view.visit(each)
    }
}

impl Storage {
    pub(super) fn salvage(&self, shard: &ShardId, journals: &[&dyn Journal]) -> Result<Salvage, Fault> {
        let own = self.ledger.view(shard);
        // Opening reads no old page, and a ledger that has lost one is no witness.
        let check_pages = || own.each_receipt(&|_| false, &mut |_| Ok(()));
        let saved = guarded(|| check_pages().and_then(|()| ShardLedger::open(own.clone())?.replay())).ok();
        let mut witnesses = Vec::from_iter(saved.and_then(|replay| Witness::new(replay, own)));
        for journal in journals {
            let mut offsets = match journal.bounds() {
                Err(Fault::Stop(_)) => 0..i64::MAX,
                bounds => bounds?,
            };
            witnesses.extend(loop {
                let scratch = self.scratch_ledger()?;
                let view = scratch.ledger.view(shard);
                match read_leniently(*journal, offsets.clone(), view.clone()) {
                    Err(Fault::Rewritten(id)) => offsets.start = start_of(*journal, id, offsets.clone())?,
                    replay => break Witness::new(replay?, ScratchReceipts { view, _ledger: scratch }),
                }
            });
        }
        Salvage::new(witnesses, self.committed_mark(shard)?)
    }
}

/// Passes over what cannot be read, and takes up again at the next base.
fn read_leniently(journal: &dyn Journal, offsets: Range<i64>, view: View) -> Result<Replay, Fault> {
    let (mut ledger, mut replay) = (ShardLedger::open(view)?, Replay::default());
    let mut save = |replay: &mut Replay| {
        let (Some(cursor), checkpoint) = (&replay.cursor, replay.state.checkpoint()) else { return Ok(()) };
        ledger.store(&checkpoint, cursor).map(|()| replay.state.saved(&checkpoint))
    };
    let read = journal.read(offsets.clone(), &mut |offset, bytes| {
        let is_base = || Frame::read(bytes).is_ok_and(|frame| frame.header.base.is_some());
        match replay.read(offset, bytes) {
            // Without its copy, the old journal is still the best witness.
            Err(Fault::Rewritten(id)) if start_of(journal, id, offsets.start..offset).is_ok() => {
                return Err(Fault::Rewritten(id));
            }
            Err(_) if is_base() => {
                save(&mut replay)?;
                replay = Replay::default();
                replay.read(offset, bytes).ok();
            }
            _ => {}
        }
        if replay.state.unsaved_receipts() >= 8_192 { save(&mut replay) } else { Ok(()) }
    });
    match read {
        Err(Fault::Stop(problem)) if problem.code == Code::JournalDamaged => {}
        read => read?,
    }
    save(&mut replay).map(|()| replay)
}
