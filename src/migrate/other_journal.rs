//! `migrate --journal`: from the local journal to Kafka or back, and the backup, which is the same
//! copy with the original left running.

use std::sync::Arc;

use crate::{
    config::JournalKind,
    engine::{
        Replay, State,
        migrate::{CloseJournal, Image},
    },
    model::{AdminAction, Body, Code, Fault, Problem, ShardId},
    runtime::{Storage, catch_up::first_header, crash, open::Purpose, storage::ShardStore},
    storage::journal::{Journal, StoredBody},
};

impl Storage {
    /// Moves each journal from the kind that the config names to the kind `to`.
    pub fn move_journals(&self, to: JournalKind, act: Option<&AdminAction>) -> Result<Vec<String>, Fault> {
        self.require_stopped_group(act)?;
        let name = if to == JournalKind::Kafka { "kafka" } else { "local" };
        let mut changes = Vec::new();
        for shard in self.journaled_shards(self.config.journal)? {
            let (old, new) = (self.journal(&shard)?, self.journal_of_kind(&shard, to)?);
            let Some(generation) = generation_of(&*old)? else { continue };
            if generation_of(&*new)? <= Some(generation) {
                let mut store_lock = None;
                let mut replay = self.examine(&shard, &mut store_lock, &|_, _| Ok(()))?;
                let binding = replay.state.meta.binding.clone();
                if binding.cluster.is_none() {
                    continue;
                }
                let change =
                    describe(&shard, &replay, &store_lock, "move") + &format!(" to the {name} journal");
                changes.push(change.clone());
                let Some(act) = act else { continue };
                // A journal that another move has closed stays closed.
                let closed = binding.closed.clone().filter(|problem| problem.code != Code::JournalMoved);
                let moved = format!(
                    "`oncebox migrate --journal {name}` has moved this journal, or was cut short. Run it until it has nothing to do, and set `journal: {name}`."
                );
                let why = closed.clone().unwrap_or_else(|| Problem::new(Code::JournalMoved, moved));
                self.execute(&shard, &mut store_lock, Purpose::Amend, CloseJournal(why))?;
                crash::point("closed");
                replay = self.catch_up(&shard, &mut store_lock, &|_, _| Ok(()))?;
                replay.state.meta.binding.closed = closed;
                self.copy_journal(
                    &shard,
                    &replay.state,
                    &*old,
                    new,
                    generation + 1,
                    AdminAction { what: format!("migrate --journal {name}: {change}"), ..act.clone() },
                )?;
            }
            // No erasure would reach the bodies in a store that is no longer used.
            if act.is_some() {
                old.fetch_bodies(&mut std::iter::empty())?;
                old.delete_bodies(&all_bodies(&*old)?)?;
            }
        }
        Ok(changes)
    }

    /// Copies the Kafka journal into the data directory. It only reads, so instances with
    /// other data directories go on running.
    pub fn back_up(&self, act: Option<&AdminAction>) -> Result<Vec<String>, Fault> {
        let mut changes = Vec::new();
        for shard in self.journaled_shards(JournalKind::Kafka)? {
            let mut store_lock = None;
            let mut replay = self.examine(&shard, &mut store_lock, &|_, _| Ok(()))?;
            let Some(generation) = replay.cursor.as_ref().map(|cursor| cursor.journal.generation) else {
                continue;
            };
            let change = describe(&shard, &replay, &store_lock, "copy");
            changes.push(change.clone());
            let Some(act) = act else { continue };
            let why = "this journal is a backup, and effects may have happened since. Preview `oncebox recover --doubt-since TIME`, with the time of the backup.";
            replay.state.meta.binding.closed = Some(Problem::new(Code::Backup, why));
            let (journal, copy) = (self.journal(&shard)?, self.journal_of_kind(&shard, JournalKind::Local)?);
            journal.fetch_bodies(&mut replay.state.open_bodies())?;
            self.copy_journal(
                &shard,
                &replay.state,
                &*journal,
                copy.clone(),
                generation,
                AdminAction { what: format!("migrate --backup: {change}"), ..act.clone() },
            )?;
            let mut deleted = Vec::new();
            for body in all_bodies(&*copy)? {
                if !journal.bodies().lock().contains(body.id.digest)? {
                    deleted.push(body);
                }
            }
            copy.delete_bodies(&deleted)?;
        }
        Ok(changes)
    }

    fn copy_journal(
        &self,
        shard: &ShardId,
        state: &State,
        from: &dyn Journal,
        to: Arc<dyn Journal>,
        generation: u32,
        act: AdminAction,
    ) -> Result<(), Fault> {
        to.prepare(state.meta.binding.partitions)?;
        for stored in all_bodies(from)?.chunks(64) {
            let files = from.bodies().lock();
            let read = |body: &StoredBody| {
                files.get(body.id.digest).map(|bytes| Some(Body { id: body.id, bytes: bytes? })).transpose()
            };
            to.store_bodies(&stored.iter().filter_map(read).collect::<Result<Vec<_>, _>>()?, act.at_ms)?;
        }
        self.rewrite(shard, to, generation, Image::of(state, &self.ledger.view(shard)), act)
    }
}

/// `None` if it is empty. A local journal that a rewrite left half done counts as its older part.
fn generation_of(journal: &dyn Journal) -> Result<Option<u32>, Fault> {
    Ok(first_header(journal, &journal.bounds()?)?.map(|header| header.journal.generation))
}

fn all_bodies(journal: &dyn Journal) -> Result<Vec<StoredBody>, Fault> {
    Ok(journal.bodies().lock().list()?)
}

fn describe(shard: &ShardId, replay: &Replay, store_lock: &Option<ShardStore>, verb: &str) -> String {
    let receipts = store_lock.as_ref().map_or(0, |store| store.ledger.receipt_count());
    format!("{shard}: {verb} {receipts} receipts and {} open events", replay.state.open_events().count())
}
