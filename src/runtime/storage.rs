//! A data directory with its Kafka cluster: where shards keep things. Instances and commands both
//! work through it.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use super::{
    clock::Clock,
    lock::DataLock,
    per_topic::PerTopic,
    progress::{Position, Progress},
};
use crate::{
    config::{Config, JournalKind},
    engine::{
        Replay, Store,
        intake::key_encoding::KnownKeys,
        log::{first_start::Beginning, startup::Source},
    },
    kafka::{Cluster, OwnTopic},
    model::{BodyRef, Code, EventState, Fault, ShardId, SourceBinding},
    storage::{
        journal::{
            BodyFiles, Journal, KafkaJournal, LocalJournal, journal_partition, journal_topic, shards_in,
        },
        ledger::{Ledger, ShardLedger},
    },
};

/// Whoever has it locked may open the shard. It keeps the ledger's index between epochs.
pub type StoreLock = Arc<tokio::sync::Mutex<Option<ShardStore>>>;

pub struct Storage {
    /// As at the start, for the settings that no reload changes. See [`Self::current_config`] for the others.
    pub config: Arc<Config>,
    current: RwLock<Arc<Config>>,
    pub ledger: Ledger,
    /// `None` for a file of records, and for a command that could not reach Kafka.
    pub cluster: Option<Arc<Cluster>>,
    pub clock: Clock,
    /// Where this process answers, or which command it is.
    pub address: String,
    /// Every topic that was there when this process started.
    pub(super) topics_at_start: BTreeSet<String>,
    pub(super) beginnings: PerTopic<Beginning>,
    /// The binding that each topic's journal starts with.
    pub(super) first_bindings: PerTopic<SourceBinding>,
    pub(super) known_keys: PerTopic<KnownKeys>,
    /// Only in an instance whose shards recognise each other's events.
    pub(super) progress: OnceLock<Progress>,
    journals: Mutex<BTreeMap<ShardId, Arc<dyn Journal>>>,
    store_locks: Mutex<BTreeMap<ShardId, StoreLock>>,
    _lock: DataLock,
}

impl Storage {
    /// The config as last loaded.
    pub fn current_config(&self) -> Arc<Config> {
        self.current.read().clone()
    }

    pub(super) fn set_current_config(&self, config: Arc<Config>) {
        *self.current.write() = config;
    }

    pub fn new(
        config: Arc<Config>,
        lock: DataLock,
        cluster: Option<Arc<Cluster>>,
        address: String,
    ) -> Result<Arc<Self>, Fault> {
        let topics = cluster.as_ref().map(|cluster| cluster.topics()).transpose()?;
        Ok(Arc::new(Self {
            ledger: Ledger::open(config.data_dir.join("ledger"), &config.name)?,
            current: RwLock::new(config.clone()),
            config,
            cluster,
            clock: Clock::start(),
            address,
            topics_at_start: topics.unwrap_or_default().into_keys().collect(),
            beginnings: PerTopic::empty(),
            first_bindings: PerTopic::empty(),
            known_keys: PerTopic::empty(),
            progress: OnceLock::new(),
            journals: Mutex::default(),
            store_locks: Mutex::default(),
            _lock: lock,
        }))
    }

    pub fn store_lock(&self, shard: &ShardId) -> StoreLock {
        self.store_locks.lock().entry(shard.clone()).or_default().clone()
    }

    pub(super) fn progress_of(&self, shard: &ShardId) -> Option<Position> {
        self.progress.get()?.of(shard)
    }

    pub(super) fn set_progress(&self, shard: &ShardId, position: Position) {
        self.progress.get().inspect(|progress| progress.set(shard, position));
    }

    pub fn cluster(&self) -> Result<&Arc<Cluster>, Fault> {
        self.cluster
            .as_ref()
            .ok_or_else(|| Fault::outage("reach Kafka", "it is not configured, or did not answer"))
    }

    /// The journal that the config names.
    pub fn journal(&self, shard: &ShardId) -> Result<Arc<dyn Journal>, Fault> {
        let mut journals = self.journals.lock();
        if !journals.contains_key(shard) {
            journals.insert(shard.clone(), self.journal_of_kind(shard, self.config.journal)?);
        }
        Ok(journals[shard].clone())
    }

    /// Makes the next [`Self::journal`] look at the disk again.
    pub fn close_journal(&self, shard: &ShardId) {
        self.journals.lock().remove(shard);
    }

    pub fn journal_of_kind(&self, shard: &ShardId, kind: JournalKind) -> Result<Arc<dyn Journal>, Fault> {
        Ok(match kind {
            JournalKind::Kafka => Arc::new(self.kafka_journal(shard)?),
            JournalKind::Local => {
                Arc::new(LocalJournal::open(self.config.data_dir.join("journal").join(shard.to_string()))?)
            }
        })
    }

    pub fn kafka_journal(&self, shard: &ShardId) -> Result<KafkaJournal, Fault> {
        KafkaJournal::open(self.cluster()?.clone(), &self.config.name, shard, self.body_copy(shard))
    }

    /// Where the bodies of a Kafka journal are copied to.
    pub fn body_copy(&self, shard: &ShardId) -> std::path::PathBuf {
        self.config.data_dir.join("bodies").join(shard.to_string())
    }

    /// A body as this disk has it, even with Kafka out of reach.
    pub fn body(&self, shard: &ShardId, body: BodyRef) -> Result<Option<Bytes>, Fault> {
        match self.journal(shard) {
            Ok(journal) => Ok(journal.bodies().lock().get(body.digest)?),
            Err(_) => Ok(BodyFiles::open(self.body_copy(shard))?.get(body.digest)?),
        }
    }

    /// The shards that have, or may have, a journal of this kind.
    pub fn journaled_shards(&self, kind: JournalKind) -> Result<Vec<ShardId>, Fault> {
        if kind == JournalKind::Local {
            let mut shards = shards_in(&self.config.data_dir.join("journal"));
            shards.sort();
            return Ok(shards);
        }
        let prefix = journal_topic(&self.config.name, "");
        let topics = self.cluster()?.topics()?;
        Ok(shards_of(topics.iter().filter_map(|(topic, count)| Some((topic.strip_prefix(&prefix)?, *count)))))
    }

    /// Where these shards' journals end. Only this process writes a local one, so it is enough to have read that once.
    pub(super) fn journal_ends(&self, shards: &[ShardId]) -> Result<BTreeMap<ShardId, i64>, Fault> {
        if self.config.journal == JournalKind::Local {
            return Ok(shards
                .iter()
                .map(|shard| (shard.clone(), i64::from(self.progress_of(shard).is_none())))
                .collect());
        }
        let logs: Vec<ShardId> =
            shards.iter().map(|shard| journal_partition(&self.config.name, shard)).collect();
        let ends = self.cluster()?.offsets_at(&logs, None)?;
        Ok(shards.iter().zip(&logs).map(|(shard, log)| (shard.clone(), ends[log])).collect())
    }

    /// The source topics that the config covers now, with their partition counts. The inbound topic is one
    /// whenever it exists, so that its open runs still finish once `inbound` is turned off.
    pub fn source_topics(&self) -> Result<BTreeMap<String, u32>, Fault> {
        let (mut topics, inbound) = (self.cluster()?.topics()?, self.config.inbound_topic());
        topics.retain(|topic, _| {
            *topic == inbound || self.config.kafka.as_ref().is_some_and(|kafka| kafka.covers(topic))
        });
        Ok(topics)
    }

    pub fn ensure_inbound_topic(&self) -> Result<(), Fault> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        cluster.ensure_topics(&[OwnTopic::inbound(self.config.inbound_topic())]).map(drop)
    }

    pub fn source(&self, shard: &ShardId) -> Result<Source, Fault> {
        let Some(cluster) = &self.cluster else { return Ok(Source { partitions: 1, ..Source::default() }) };
        let partitions = cluster.partitions(&shard.topic)?;
        let partitions =
            partitions.ok_or_else(|| Fault::outage(&format!("find {}", shard.topic), "no such topic"))?;
        let exists = shard.partition < partitions as i32;
        let (first_offset, end_offset) =
            if exists { cluster.bounds(&shard.topic, shard.partition)? } else { (0, 0) };
        Ok(Source { cluster: Some(cluster.id()?), partitions, first_offset, end_offset })
    }
}

pub fn shards_of<'a>(topics: impl IntoIterator<Item = (&'a str, u32)>) -> Vec<ShardId> {
    let partitions = |(topic, count): (&'a str, u32)| {
        (0..count as i32).map(move |partition| ShardId::new(topic, partition))
    };
    topics.into_iter().flat_map(partitions).collect()
}

/// One shard's ledger and journal.
pub struct ShardStore {
    pub ledger: ShardLedger,
    /// Which of the ledger's databases that is part of.
    pub ledger_number: u64,
    pub journal: Arc<dyn Journal>,
    /// The shard's state, while it is followed and not served.
    pub followed: Option<Replay>,
}

impl Store for ShardStore {
    fn receipts(&self, fingerprint: u64) -> Result<Vec<EventState>, Fault> {
        guarded(|| self.ledger.receipts(fingerprint))
    }

    fn shards_with(&self, fingerprint: u64, topic: Option<&str>) -> Vec<ShardId> {
        self.ledger.shards_with(fingerprint, topic)
    }

    fn aged(&self, segment: u32, from: u32) -> Result<Option<(u32, Vec<EventState>)>, Fault> {
        guarded(|| self.ledger.aged(segment, from))
    }

    fn body(&self, body: BodyRef) -> Result<Option<Bytes>, Fault> {
        Ok(self.journal.bodies().lock().get(body.digest)?)
    }
}

/// sled panics on some kinds of damage.
pub fn guarded<T>(use_ledger: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    catch_unwind(AssertUnwindSafe(use_ledger)).unwrap_or_else(|_| Err(Fault::Ledger("sled panicked".into())))
}

/// Runs blocking work off the runtime's threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    let result = blocking_erased(Box::new(move || Ok(Box::new(work()?)))).await?;
    Ok(*result.downcast().expect("`work` has returned it"))
}

type Erased = Box<dyn Any + Send>;

/// Not generic, so that tokio's task code is compiled once and not for every caller of [`blocking`].
async fn blocking_erased(work: Box<dyn FnOnce() -> Result<Erased, Fault> + Send>) -> Result<Erased, Fault> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(internal_error(error)))
}

pub fn internal_error(cause: impl std::fmt::Display) -> Fault {
    Fault::stop(
        Code::InternalError,
        format!(
            "Oncebox has hit a bug ({cause}). The journal has all that was recorded. Please report it, with the log."
        ),
    )
}

/// Waits for a future from a thread that may block.
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(future)
}

pub fn random() -> u64 {
    getrandom::u64().expect("the system has randomness")
}
