//! Becoming a shard's owner.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    catch_up::{Progress, needed_from, read_into},
    crash,
    schemas::load_for_command,
    storage::{ShardStore, Storage, random, wait},
    write::cut,
};
use crate::{
    config::Config,
    engine,
    engine::{
        Known, Replay, Setup, State,
        log::{
            startup,
            startup::{Mark, Source},
        },
    },
    kafka::{Cleanup, source_compacted},
    model::{Code, Cursor, Fault, JournalId, Owner, ShardId, ShardMeta},
};

pub type Engine = engine::Engine<ShardStore>;

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// Under this config.
    Run(&'a Arc<Config>),
    /// To record a decision or a repair. The source need not agree with the journal.
    Amend,
    /// To amend it, or if it is empty to begin it with this metadata.
    Begin(&'a ShardMeta),
}

impl Storage {
    /// Checks all that can be checked without writing, appends `Open`, and replays up to it. Takes
    /// the store from `store_lock`, and `known`, only if it succeeds.
    pub fn open(
        &self,
        shard: &ShardId,
        store_lock: &mut Option<ShardStore>,
        purpose: Purpose<'_>,
        known: &mut Known,
        progress: Progress<'_>,
    ) -> Result<(Engine, Source), Fault> {
        let mut replay = self.examine(shard, store_lock, progress)?;
        // After the replay: the last owner may still be reading, and must not seem past the end.
        let source = match purpose {
            Purpose::Amend => {
                Source { partitions: replay.state.meta.binding.partitions, ..Source::default() }
            }
            Purpose::Begin(meta) => Source { partitions: meta.binding.partitions, ..Source::default() },
            Purpose::Run(config) => {
                let source = self.source(shard)?;
                self.check_compaction(config, &shard.topic)?;
                source
            }
        };
        let check_binding = |replay: &Replay| match purpose {
            Purpose::Run(_) => startup::check_binding(shard, &replay.state.meta.binding, &source),
            Purpose::Amend | Purpose::Begin(_) => Ok(()),
        };
        // A command can begin runs too, so it is held to the same names.
        let config = if let Purpose::Run(config) = purpose { config.clone() } else { self.current_config() };
        engine::intake::renames::check(&config, shard, &replay.state)?;
        let (epoch, owner) = (random(), self.owner()?);
        let journal = JournalId { generation: 0, random: random() };
        let first_record = |meta| engine::first_record(journal, epoch, owner.clone(), meta, true);
        let record = match (replay.open_record(epoch, owner.clone()), purpose) {
            (Some(record), Purpose::Run(_)) => check_binding(&replay)
                .and(startup::check_position(&replay.state, &source))
                .map(|()| record)?,
            (Some(record), _) => record,
            (None, Purpose::Amend) => {
                return Err(Fault::stop(Code::NotStarted, format!("{shard} has no journal yet")));
            }
            (None, Purpose::Run(_)) => first_record(self.first_meta(shard, &source, None)?),
            (None, Purpose::Begin(meta)) => first_record(meta.clone()),
        };
        let store = store_lock.as_mut().expect("catching up has filled it");
        let ledger_number = store.ledger_number;
        let taken = take_over(store, &mut replay, record, epoch, source.partitions, progress);
        taken.inspect_err(|fault| self.drop_if_broken(store_lock, ledger_number, fault))?;
        check_binding(&replay)?;
        engine::intake::renames::check(&config, shard, &replay.state)?;
        // A gap found at a first start has been journaled, so that a person can accept it.
        if matches!(purpose, Purpose::Run(_)) && replay.state.position() < source.first_offset {
            startup::check_position(&replay.state, &source)?;
        }
        let (store, cursor) =
            (store_lock.take().expect("it is still there"), replay.cursor.expect("an `Open` was read"));
        let engine = self.engine(config, shard, replay.state, cursor, store, std::mem::take(known));
        if !matches!(purpose, Purpose::Run(_)) {
            load_for_command(&engine);
        }
        Ok((engine, source))
    }

    /// Replays the journal, and checks it against all that remembers one. It writes nothing to it.
    pub fn examine(
        &self,
        shard: &ShardId,
        store_lock: &mut Option<ShardStore>,
        progress: Progress<'_>,
    ) -> Result<Replay, Fault> {
        // Before the replay: the last owner may still be committing, and must not seem ahead.
        let committed = self.committed_mark(shard)?;
        let replay =
            self.catch_up(shard, store_lock, progress).map_err(|fault| self.explain(shard, fault))?;
        let end = replay.cursor.as_ref().map(Mark::of);
        let agreed =
            committed.map_or(Ok(()), |committed| startup::check_mark(end, committed, "the group's commit"));
        agreed.map_err(|fault| replay.state.meta.binding.closed.clone().map_or(fault, Fault::Stop))?;
        Ok(replay)
    }

    pub fn engine(
        &self,
        config: Arc<Config>,
        shard: &ShardId,
        state: State,
        cursor: Cursor,
        store: ShardStore,
        known: Known,
    ) -> Engine {
        let environment = |name: &str| std::env::var(name).ok();
        let setup = Setup { config, shard: shard.clone(), environment, seed: random() };
        Engine::open(setup, state, cursor, store, known, self.clock.now())
    }

    pub fn owner(&self) -> Result<Owner, Fault> {
        Ok(Owner {
            address: self.address.clone(),
            cluster: self.cluster.as_ref().map(|cluster| cluster.id()).transpose()?,
        })
    }

    /// What the group's commit metadata remembers of the shard's journal.
    pub fn committed_mark(&self, shard: &ShardId) -> Result<Option<Mark>, Fault> {
        let Some(cluster) = &self.cluster else { return Ok(None) };
        let committed = cluster.committed(None, std::slice::from_ref(shard))?.remove(shard);
        Ok(committed.and_then(|committed| Mark::from_metadata(&committed.metadata)))
    }

    /// Compaction leaves no sign in the position, so only the topic's policy can stop the shard in time.
    fn check_compaction(&self, config: &Config, topic: &str) -> Result<(), Fault> {
        let (Some(cluster), Some(kafka)) = (&self.cluster, &config.kafka) else { return Ok(()) };
        if !kafka.accepts_compaction_of(topic) && cluster.cleanup_of(topic)? == Cleanup::Compact {
            return Err(Fault::Stop(source_compacted(topic)));
        }
        Ok(())
    }

    /// A changed `name`, or a command that was cut short, says more than the mismatch that it causes.
    fn explain(&self, shard: &ShardId, fault: Fault) -> Fault {
        let cause = match &fault {
            Fault::Stop(problem) if problem.code == Code::JournalMissing => self.check_alongside(shard).err(),
            Fault::Stop(_) => {
                let first = self.first_binding_among(std::slice::from_ref(shard)).ok().flatten();
                first.and_then(|binding| binding.closed).map(Fault::Stop)
            }
            _ => None,
        };
        cause.unwrap_or(fault)
    }
}

fn take_over(
    store: &mut ShardStore,
    replay: &mut Replay,
    open: Bytes,
    epoch: u64,
    partitions: u32,
    progress: Progress<'_>,
) -> Result<(), Fault> {
    let journal = store.journal.clone();
    journal.prepare(partitions)?;
    progress(0, 0)?;
    let offset = wait(journal.clone().append(vec![open]))?[0];
    crash::point("opened");
    let from = replay.cursor.as_ref().map_or(0, |cursor| cursor.offset + 1);
    read_into(store, replay, from..offset + 1, progress)?;
    if !replay.is_owned_by(epoch) {
        return Err(Fault::Fenced);
    }
    // The last owner may have stopped between forgetting a segment and cutting it off.
    if let Some(needed) = needed_from(replay).filter(|needed| *needed > 0)
        && journal.bounds()?.start < needed
    {
        cut(&*journal, needed);
    }
    journal.fetch_bodies(&mut replay.state.open_bodies())
}
