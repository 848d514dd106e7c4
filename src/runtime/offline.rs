//! Executing commands on a shard that is not running. Everything here blocks.

use super::{
    open::{Engine, Purpose},
    storage::{ShardStore, Storage},
};
use crate::{
    engine::{commands::Command, intake::renames},
    model::{Fault, ShardId},
};

impl Storage {
    /// Takes the shard over, and returns the command's output once it is in the journal and the ledger.
    pub fn execute<C: Command>(
        &self,
        shard: &ShardId,
        store_lock: &mut Option<ShardStore>,
        purpose: Purpose<'_>,
        command: C,
    ) -> Result<C::Output, Fault> {
        Ok(self.execute_all(shard, store_lock, purpose, [command])?.remove(0))
    }

    /// Like [`Self::execute`], with a write after each command.
    pub fn execute_all<C: Command>(
        &self,
        shard: &ShardId,
        store_lock: &mut Option<ShardStore>,
        purpose: Purpose<'_>,
        commands: impl IntoIterator<Item = C>,
    ) -> Result<Vec<C::Output>, Fault> {
        let (mut engine, _) =
            self.open(shard, store_lock, purpose, &mut Default::default(), &|_, _| Ok(()))?;
        engine.drain();
        let execute = |command: C| {
            let output = engine.execute(command)?;
            self.flush(&mut engine).map(|()| output)
        };
        let outputs = commands.into_iter().map(execute).collect();
        self.close(engine, store_lock, outputs)
    }

    /// Executes the command as a running shard would: it may begin runs, and a closed journal refuses it. Unless it
    /// `writes`, the journal gets nothing, not even an `Open`. `None` if the shard has no journal.
    pub fn execute_as_if_running<C: Command>(
        &self,
        shard: &ShardId,
        writes: bool,
        command: C,
    ) -> Result<Option<C::Output>, Fault> {
        if !self.ledger.shards()?.contains(shard)
            && !self.journaled_shards(self.current_config().journal)?.contains(shard)
        {
            return Ok(None);
        }
        let store_lock = self.store_lock(shard);
        let store_lock = &mut *store_lock.blocking_lock();
        let replay = self.examine(shard, store_lock, &|_, _| Ok(()))?;
        let Some(cursor) = replay.cursor else { return Ok(None) };
        if let Some(closed) = &replay.state.meta.binding.closed {
            return Err(Fault::Stop(closed.clone()));
        }
        renames::check(&self.current_config(), shard, &replay.state)?;
        let mut engine = if writes {
            self.open(shard, store_lock, Purpose::Amend, &mut Default::default(), &|_, _| Ok(()))?.0
        } else {
            let store = store_lock.take().expect("examining has filled it");
            self.engine(self.current_config(), shard, replay.state, cursor, store, Default::default())
        };
        let output = engine.execute(command).and_then(|output| {
            if writes {
                engine.drain();
                self.flush(&mut engine)?;
            }
            Ok(Some(output))
        });
        self.close(engine, store_lock, output)
    }

    /// Puts the engine's store back for the next owner, unless the result shows that its ledger is damaged.
    fn close<T>(
        &self,
        engine: Engine,
        store_lock: &mut Option<ShardStore>,
        result: Result<T, Fault>,
    ) -> Result<T, Fault> {
        let ledger_number = engine.store.ledger_number;
        *store_lock = Some(engine.abandon().0);
        if let Err(fault) = &result {
            self.drop_if_broken(store_lock, ledger_number, fault);
        }
        result
    }
}
