//! What a shard's driver asks about the other shards: to catch up with their journals, and what they know.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use tokio::task::JoinSet;

use super::rounds::NEW_JOURNAL_IS_KNOWN;
use crate::{
    config::JournalKind,
    engine::rivals::{
        board::LEASE_MS,
        findings::{Findings, Query},
    },
    model::{Fault, Problem, ShardId},
    runtime::{
        context::ShardContext,
        open::Engine,
        progress::Position,
        storage::{blocking, internal_error},
    },
};

const ASK_AGAIN: Duration = Duration::from_millis(25);

pub enum Outcome {
    CaughtUp,
    Answered(Vec<Findings>),
    SourceEnd(i64),
}

/// For one epoch of one shard.
pub struct Consulting {
    context: Arc<ShardContext>,
    shard: ShardId,
    /// Before this, another instance may still act as if this owner were not there.
    known_from: Instant,
    next_offset: i64,
    tasks: JoinSet<Outcome>,
}

impl Consulting {
    /// For an engine that has just read its `Open`.
    pub fn new(context: Arc<ShardContext>, shard: ShardId, engine: &Engine) -> Self {
        if let Some(progress) =
            context.storage.progress.get().filter(|_| context.storage.config.journal == JournalKind::Kafka)
        {
            progress.board.end_lease();
        }
        let has_called = engine.state().meta.totals.attempts > 0;
        let known_from =
            Instant::now() + if has_called { Duration::from_millis(LEASE_MS) } else { NEW_JOURNAL_IS_KNOWN };
        let mut consulting = Self { context, shard, known_from, next_offset: 0, tasks: JoinSet::new() };
        consulting.show_position(engine);
        consulting
    }

    /// After each durable write.
    pub fn show_position(&mut self, engine: &Engine) {
        self.next_offset = engine.cursor().offset + 1;
        self.context
            .storage
            .set_progress(&self.shard, Position { next_offset: self.next_offset, is_own: true });
    }

    pub fn catch_up(&mut self) {
        let (context, known_from) = (self.context.clone(), self.known_from);
        self.tasks.spawn(async move {
            let (storage, following) = (&context.storage, &context.following);
            let lease = || storage.progress.get()?.board.lease(storage.clock.now().monotonic_ms);
            while lease().is_none() {
                let round = following.next_round().await;
                if round.is_alone || round.began >= known_from {
                    break;
                }
                tokio::time::sleep(ASK_AGAIN).await;
            }
            Outcome::CaughtUp
        });
    }

    pub fn query(&mut self, query: Query) {
        let context = self.context.clone();
        self.tasks.spawn(async move {
            let asks =
                query.into_iter().map(|(shard, fingerprints)| findings(&context, shard, fingerprints.into()));
            Outcome::Answered(join_all(asks).await)
        });
    }

    /// Asks until Kafka answers.
    pub fn find_source_end(&mut self) {
        let (context, shard) = (self.context.clone(), self.shard.clone());
        self.tasks.spawn(async move {
            loop {
                let (cluster, shard) = (context.storage.cluster.clone(), shard.clone());
                let bounds =
                    move || cluster.map_or(Ok((0, 0)), |it| it.bounds(&shard.topic, shard.partition));
                match blocking(bounds).await {
                    Ok((_, end)) => return Outcome::SourceEnd(end),
                    Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
                }
            }
        });
    }

    /// Why the shard has been waiting for long, if it has.
    pub fn delay(&self) -> Option<Problem> {
        (!self.tasks.is_empty()).then(|| self.context.following.delay.lock().clone())?
    }

    pub fn take_outcome(&mut self) -> Result<Option<Outcome>, Fault> {
        self.tasks.try_join_next().transpose().map_err(internal_error)
    }

    /// `None` at once if nothing is under way.
    pub async fn next_outcome(&mut self) -> Option<Result<Outcome, Fault>> {
        Some(self.tasks.join_next().await?.map_err(internal_error))
    }
}

impl Drop for Consulting {
    fn drop(&mut self) {
        self.context
            .storage
            .set_progress(&self.shard, Position { next_offset: self.next_offset, is_own: false });
    }
}

/// From the shard's engine if this instance serves it, and otherwise from what it has followed.
async fn findings(context: &Arc<ShardContext>, shard: ShardId, fingerprints: Arc<[u64]>) -> Findings {
    loop {
        if let Some(own) = context.shards.get(&shard) {
            let fingerprints = fingerprints.clone();
            if let Ok(Some(findings)) = own.ask(move |engine| engine.findings(&fingerprints)).await {
                return findings;
            }
        }
        if let Ok(mut store_lock) =
            tokio::time::timeout(ASK_AGAIN, context.storage.store_lock(&shard).lock_owned()).await
        {
            let (context, shard, fingerprints) = (context.clone(), shard.clone(), fingerprints.clone());
            let found = blocking(move || {
                let ledger_number = context.storage.ledger.number();
                if !store_lock
                    .as_ref()
                    .is_some_and(|store| store.followed.is_some() && store.ledger_number == ledger_number)
                {
                    context.load(&shard, &mut store_lock)?;
                }
                let store = store_lock.as_ref().expect("it has been loaded");
                let state = &store.followed.as_ref().expect("it has been loaded").state;
                Findings::of(&shard, state, store, &fingerprints).inspect_err(|fault| {
                    context.storage.drop_if_broken(&mut store_lock, ledger_number, fault)
                })
            });
            match found.await {
                Ok(findings) => return findings,
                Err(_) => tokio::time::sleep(ASK_AGAIN).await,
            }
        }
    }
}
