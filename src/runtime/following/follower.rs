//! Keeps the shards that other instances own up to date, record by record.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use rdkafka::{
    Message, Offset,
    consumer::{BaseConsumer, Consumer},
    error::RDKafkaErrorCode::AutoOffsetReset,
};

use crate::{
    kafka::{Quiet, Reading, is_damage, partition_list},
    model::{Fault, ShardId},
    runtime::{
        context::ShardContext,
        storage::{ShardStore, wait},
    },
    storage::journal::journal_partition,
};

const POLL: Duration = Duration::from_millis(50);
const SAVE: Duration = Duration::from_secs(1);
/// A query holds a store for about a millisecond. Whoever holds it longer will change the ledger.
const LOCK_PATIENCE: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Follower {
    /// Made only once there is something to follow.
    consumer: Option<Reading>,
    /// By the journal's own partition.
    journals: BTreeMap<ShardId, Followed>,
}

struct Followed {
    shard: ShardId,
    /// When it read the first record that the ledger lacks.
    unsaved_since: Option<Instant>,
}

/// Runs until the process closes. Blocks.
pub fn follow(context: &Weak<ShardContext>) {
    let mut follower = Follower::default();
    while let Some(context) = context.upgrade().filter(|context| !context.shards.is_closing()) {
        if let Err(fault) = follower.take_up_journals(&context) {
            tracing::debug!("{fault}");
        }
        match follower.consumer.as_ref().and_then(|consumer| consumer.get().ok()) {
            Some(consumer) => follower.read(&context, &consumer),
            None => std::thread::sleep(POLL),
        }
    }
}

impl Follower {
    /// Has every journal loaded that nobody here reads, and assigns itself those that have been.
    fn take_up_journals(&mut self, context: &Arc<ShardContext>) -> Result<(), Fault> {
        let listed: Vec<ShardId> = context.following.ends.lock().keys().cloned().collect();
        listed
            .iter()
            .filter(|shard| context.follows_in_kafka(shard))
            .for_each(|shard| context.load_soon(shard));
        for (shard, offset) in context.following.attached.lock().iter() {
            let log = journal_partition(&context.storage.config.name, shard);
            if self.journals.contains_key(&log) {
                continue;
            }
            let clients = &context.storage.cluster()?.clients;
            let consumer = match &mut self.consumer {
                Some(consumer) => consumer,
                none => none.insert(clients.create(&clients.consumer()).map_err(Fault::Stop)?),
            };
            let start = partition_list([(&log, Offset::Offset(*offset))]);
            consumer
                .get()?
                .incremental_assign(&start)
                .map_err(|error| Fault::outage("follow a journal", error))?;
            self.journals.insert(log, Followed { shard: shard.clone(), unsaved_since: None });
        }
        Ok(())
    }

    /// Reads for the time of one poll, saves what is due, and lets go of the journals that it cannot go on with.
    fn read(&mut self, context: &ShardContext, consumer: &BaseConsumer<Quiet>) {
        let (began, mut ended) = (Instant::now(), Vec::new());
        while let Some(polled) = POLL.checked_sub(began.elapsed()).and_then(|left| consumer.poll(left)) {
            match polled {
                Ok(message) => {
                    let log = ShardId::new(message.topic(), message.partition());
                    let Some(followed) = self.journals.get_mut(&log).filter(|_| !ended.contains(&log)) else {
                        continue;
                    };
                    let (shard, bytes) = (&followed.shard, message.payload().unwrap_or_default());
                    followed.unsaved_since.get_or_insert_with(Instant::now);
                    let read = |store: &mut ShardStore| {
                        context.storage.follow_record(shard, store, message.offset(), bytes)
                    };
                    ended.extend((!with_store(context, shard, read)).then_some(log));
                }
                // An error does not say which journal it is about. Loading each again finds that out.
                Err(error) if is_damage(&error) || error.rdkafka_error_code() == Some(AutoOffsetReset) => {
                    ended.extend(self.journals.keys().cloned());
                }
                Err(_) => {}
            }
        }
        self.journals.retain(|log, Followed { shard, unsaved_since }| {
            let is_due = unsaved_since.take_if(|since| since.elapsed() >= SAVE).is_some();
            let goes_on = !ended.contains(log)
                && context.follows_in_kafka(shard)
                && (!is_due || with_store(context, shard, ShardStore::save_followed));
            if !goes_on {
                consumer.incremental_unassign(&partition_list([(log, Offset::Invalid)])).ok();
                context.following.attached.lock().remove(shard);
            }
            goes_on
        });
    }
}

/// Says whether the work was done. After a fault the shard must be loaded again, which also reports it.
fn with_store(
    context: &ShardContext,
    shard: &ShardId,
    work: impl FnOnce(&mut ShardStore) -> Result<(), Fault>,
) -> bool {
    let (storage, lock) = (&context.storage, context.storage.store_lock(shard));
    let patiently = || wait(async { tokio::time::timeout(LOCK_PATIENCE, lock.lock()).await.ok() });
    let Some(mut store_lock) =
        lock.try_lock().ok().or_else(|| context.follows_in_kafka(shard).then(patiently)?)
    else {
        return false;
    };
    let ledger_number = storage.ledger.number();
    let Some(store) = store_lock.as_mut().filter(|store| store.ledger_number == ledger_number) else {
        return false;
    };
    let Err(fault) = work(store) else { return true };
    store.followed = None;
    storage.drop_if_broken(&mut store_lock, ledger_number, &fault);
    false
}
