//! Refuses a whole start or reload under which a shard would stop as `CHANGE_UNCLEAR`. Each shard checks
//! again as it opens, so one that cannot be looked at from here repeats nothing either.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::future::join_all;

use super::{
    instance::Instance,
    storage::{Storage, guarded, wait},
};
use crate::{
    config::{Config, JournalKind, is_inbound},
    engine::{State, intake::renames},
    model::{Fault, Problem, ShardId},
};

/// For a running shard's answer, which waits for a journal write.
const SHARD_TIMEOUT: Duration = Duration::from_secs(10);

impl Instance {
    /// Blocks.
    pub(super) fn check_names(&self, config: &Arc<Config>) -> Result<(), Problem> {
        let answers = self.shards().into_iter().map(|shard| {
            let (config, id) = (config.clone(), shard.id.clone());
            async move {
                let asked = shard.ask(move |engine| Ok(renames::check(&config, &id, engine.state())));
                tokio::time::timeout(SHARD_TIMEOUT, asked).await.ok()?.ok()?
            }
        });
        let running = wait(join_all(answers)).into_iter().flatten();
        let others = self.storage.shards_with_names(config).into_iter().filter(|id| self.shard(id).is_none());
        let mut verdicts = running.chain(others.map(|id| self.storage.check_names_of(&id, config)));
        verdicts.try_for_each(|verdict| verdict).map_err(Fault::into_problem)
    }
}

impl Storage {
    /// Those of which the data directory knows, and the inbound shard: every instance gives IDs to webhooks,
    /// whichever owns that shard.
    fn shards_with_names(&self, config: &Config) -> BTreeSet<ShardId> {
        let mut shards = BTreeSet::from_iter(guarded(|| self.ledger.shards()).unwrap_or_default());
        if config.journal == JournalKind::Local {
            shards.extend(self.journaled_shards(JournalKind::Local).unwrap_or_default());
        } else if has_webhook_events(config) {
            let journaled = self.journaled_shards(JournalKind::Kafka).unwrap_or_default();
            shards.extend(journaled.into_iter().filter(|shard| is_inbound(&shard.topic)));
        }
        let kafka = config.kafka.as_ref().filter(|_| self.cluster.is_some());
        shards
            .retain(|shard| is_inbound(&shard.topic) || kafka.is_none_or(|kafka| kafka.covers(&shard.topic)));
        shards
    }

    /// For a shard that this process does not run.
    fn check_names_of(&self, shard: &ShardId, config: &Config) -> Result<(), Fault> {
        let by_ledger = self.saved_state(shard).map(|state| renames::check(config, shard, &state));
        let is_of_another_name = is_inbound(&shard.topic) && *shard.topic != config.inbound_topic();
        // The ledger spares most starts a replay, but it is stale if another instance has had the shard since.
        let needs_journal = match &by_ledger {
            // The Kafka journal of another `name` is not this deployment's to read.
            _ if is_of_another_name => config.journal == JournalKind::Local,
            Some(Err(_)) => true,
            _ => is_inbound(&shard.topic) && has_webhook_events(config),
        };
        if !needs_journal {
            return by_ledger.unwrap_or(Ok(()));
        }
        let store_lock = self.store_lock(shard);
        let Ok(mut store_lock) = store_lock.try_lock() else { return Ok(()) };
        let examined = self.examine(shard, &mut store_lock, &|_, _| Ok(()));
        *store_lock = None;
        self.close_journal(shard);
        // Any other fault is the shard's to report.
        examined.map_or(Ok(()), |replay| renames::check(config, shard, &replay.state))
    }

    fn saved_state(&self, shard: &ShardId) -> Option<State> {
        let view = self.ledger.view(shard);
        let (saved, definitions) = guarded(|| Ok((view.saved()?, view.definitions()?))).ok()?;
        Some(State::restore(saved?.meta, definitions))
    }
}

fn has_webhook_events(config: &Config) -> bool {
    config.webhooks.endpoints.iter().any(|endpoint| endpoint.events.is_some())
}
