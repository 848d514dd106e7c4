//! Erasing one subject from one shard: its bodies, and what the journal and the ledger have of it.

use bytes::Bytes;

use crate::{
    engine::{Replay, Rewrite, Subject, commands::EraseSubject},
    model::{AdminAction, Code, Fault, ShardId},
    runtime::{
        Storage,
        catch_up::needed_from,
        crash,
        open::Purpose,
        storage::{ShardStore, random, wait},
    },
    storage::journal::{Bookmark, Journal, StoredBody},
};

impl Storage {
    pub fn erase(
        &self,
        shard: &ShardId,
        store_lock: &mut Option<ShardStore>,
        subject: &Subject,
        act: AdminAction,
    ) -> Result<(), Fault> {
        let command = EraseSubject { subject: subject.clone(), act };
        let epoch = self.execute(shard, store_lock, Purpose::Amend, command)?;
        let journal = self.journal(shard)?;
        journal.delete_bodies(&self.bodies_of(shard, subject)?)?;
        let mut replay = self.catch_up(shard, store_lock, &|_, _| Ok(()))?;
        let end = replay.cursor.clone().filter(|cursor| cursor.epoch == epoch).ok_or(Fault::Fenced)?;
        let rewrite = || Rewrite::new(subject, &replay.state, &end, random() as u32);
        if removes_anything(rewrite()?, &*journal)? {
            let mut rewrite = rewrite()?;
            check_replaceable(&replay, &*journal)?;
            let offsets = rewrite.offsets();
            journal.clone().append_all(&mut |append| {
                journal.read(offsets.clone(), &mut |offset, bytes| {
                    rewrite.copy(offset, bytes)?.map_or(Ok(()), |record: Bytes| append(record))
                })
            })?;
            crash::point("rewriting");
            let copy = offsets.end..journal.bounds()?.end;
            journal.read(copy, &mut |offset, bytes| rewrite.read_back(offset, bytes))?;
            wait(journal.clone().append(vec![rewrite.switch()?]))?;
            crash::point("rewritten");
            replay = self.catch_up(shard, store_lock, &|_, _| Ok(()))?;
            if replay.cursor.as_ref().is_none_or(|cursor| cursor.journal != rewrite.successor()) {
                return Err(Fault::Fenced);
            }
            crash::point("switched");
        }
        // This runs even with nothing to remove, because an earlier erasure may have been killed just before its cut.
        match needed_from(&replay) {
            Some(needed) if journal.bounds()?.start < needed => journal.cut(needed),
            _ => Ok(()),
        }
    }

    pub fn bodies_of(&self, shard: &ShardId, subject: &Subject) -> Result<Vec<StoredBody>, Fault> {
        let journal = self.journal(shard)?;
        let bodies = journal.bodies().lock().list()?;
        Ok(bodies.into_iter().filter(|body| subject.owns(&body.id)).collect())
    }
}

fn removes_anything(mut trial: Rewrite, journal: &dyn Journal) -> Result<bool, Fault> {
    journal.read_on(trial.offsets(), &mut Bookmark::default(), &mut |offset, bytes| {
        trial.copy(offset, bytes).map(|_| !trial.has_removed())
    })?;
    Ok(trial.has_removed())
}

fn check_replaceable(replay: &Replay, journal: &dyn Journal) -> Result<(), Fault> {
    // `migrate` tells a moved journal or a backup from the one in use by generation, which a copy raises.
    match replay.state.meta.binding.closed.clone().filter(|closed| closed.code != Code::RouteMoved) {
        Some(closed) => Err(Fault::Stop(closed)),
        // An empty cut proves that cutting is permitted. Without that, the copy would only double the journal.
        None => journal.cut(journal.bounds()?.start),
    }
}
