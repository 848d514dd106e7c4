//! One running process: it starts and releases shards as the group assigns them.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::{Mutex, RwLock};
use tokio::{sync::Semaphore, task::JoinSet};

use super::{
    context::{SHARDS_OPENING_AT_ONCE, ShardContext},
    following::{follower::follow, rounds::make_rounds, state::Following},
    kafka_link::KafkaLink,
    loaded_config::LoadedConfig,
    progress::Progress,
    shard::Shard,
    shard_set::ShardSet,
    shard_task::ShardTask,
    storage::Storage,
    unrecorded::Unrecorded,
};
use crate::{
    config::{JournalKind, Recognition},
    model::{Fault, Problem, ShardId},
    source::{Assignee, Fetcher, Group},
    telemetry::Metrics,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Kafka,
    /// No Kafka: a file of records, inbound events, or both.
    File,
    /// A command on a stopped instance's data. It runs no shard and calls no target.
    Offline,
}

pub struct Instance {
    pub storage: Arc<Storage>,
    pub mode: Mode,
    pub(super) context: Arc<ShardContext>,
    probes: Mutex<JoinSet<()>>,
    pub(super) is_warming_up: AtomicBool,
    /// Why the latest reload was refused, if it was.
    pub refused_reload: Mutex<Option<Problem>>,
    pub metrics: Arc<Metrics>,
    pub kafka: Arc<KafkaLink>,
    pub runtime: tokio::runtime::Handle,
}

impl Instance {
    pub fn new(storage: Arc<Storage>, mode: Mode) -> Result<Arc<Self>, Problem> {
        let (config, metrics) = (storage.config.clone(), Arc::new(Metrics::default()));
        let loaded_config = match mode {
            Mode::Offline => LoadedConfig::without_targets(config, &metrics),
            Mode::Kafka | Mode::File => LoadedConfig::new(config, storage.clock, &metrics)?,
        };
        let kafka = Arc::new(KafkaLink::new(storage.cluster.clone()));
        Ok(Arc::new(Self {
            context: Arc::new(ShardContext {
                unrecorded: Unrecorded::default(),
                following: Following::default(),
                parked_bytes: 0.into(),
                openings: Arc::new(Semaphore::new(SHARDS_OPENING_AT_ONCE)),
                storage: storage.clone(),
                metrics: metrics.clone(),
                kafka: kafka.clone(),
                shards: ShardSet::default(),
                loaded_config: RwLock::new(Arc::new(loaded_config)),
            }),
            probes: Mutex::default(),
            is_warming_up: false.into(),
            refused_reload: Mutex::default(),
            metrics,
            runtime: tokio::runtime::Handle::current(),
            kafka,
            mode,
            storage,
        }))
    }

    /// The config as last loaded, with its targets' clients and limits.
    pub fn loaded_config(&self) -> Arc<LoadedConfig> {
        self.context.loaded_config.read().clone()
    }

    /// Each shard takes it up when it next opens.
    pub(super) fn set_loaded_config(&self, loaded_config: LoadedConfig) {
        // Before any shard can use it, or a new target would begin with the whole group's rate.
        self.share_rates_of(&loaded_config);
        self.storage.set_current_config(loaded_config.config.clone());
        *self.context.loaded_config.write() = Arc::new(loaded_config);
    }

    /// Starts a probe task for each target that has a probe, and stops those of the previous config.
    pub(super) fn start_probes(&self) {
        let (loaded_config, mut probes) = (self.loaded_config(), JoinSet::new());
        for (target, handle) in loaded_config.config.targets.iter().zip(&loaded_config.targets) {
            if target.has_probe() {
                let handle = handle.clone();
                probes.spawn_on(async move { handle.keep_probing().await }, &self.runtime);
            }
        }
        *self.probes.lock() = probes;
    }

    pub fn unrecorded(&self) -> &Unrecorded {
        &self.context.unrecorded
    }

    pub(super) fn expire_unrecorded_replies(&self) {
        self.context.unrecorded.expire(|id| self.shard(id).is_some(), Instant::now());
    }

    pub(super) fn share_rates(&self) {
        self.share_rates_of(&self.loaded_config());
    }

    fn share_rates_of(&self, loaded_config: &LoadedConfig) {
        loaded_config
            .limits
            .share_rates(&loaded_config.config, &self.all_shards(), |id| self.shard(id).is_some());
    }

    /// Makes its shards recognise each other's events, and those of other instances, unless the config says not to.
    pub(super) fn start_following(&self) {
        let config = &self.storage.config;
        if config.recognition == Recognition::Partition || self.storage.progress.set(Progress::new()).is_err()
        {
            return;
        }
        let start = |name: &str, work: fn(&Weak<ShardContext>)| {
            let (context, runtime) = (Arc::downgrade(&self.context), self.runtime.clone());
            let in_runtime = move || {
                let _entered = runtime.enter();
                work(&context);
            };
            std::thread::Builder::new().name(name.into()).spawn(in_runtime).expect("a thread starts");
        };
        start("rounds", make_rounds);
        if config.journal == JournalKind::Kafka {
            start("follow", follow);
        }
    }

    /// Whether it keeps the shard's ledger up to date, and so erases from it when the shard's owner does.
    pub fn follows(&self, shard: &ShardId) -> bool {
        self.context.follows_in_kafka(shard)
    }

    /// Whether no journal has moved since the board's count of changes was this.
    pub(super) fn is_unchanged_since(&self, changes: u64) -> bool {
        self.storage.progress.get().is_none_or(|progress| progress.board.changes() == changes)
    }

    pub fn is_warming_up(&self) -> bool {
        self.is_warming_up.load(Ordering::SeqCst)
    }

    /// Whether the group has given it its shards, if any. True if there is no group.
    pub fn has_joined(&self) -> bool {
        !self.is_warming_up() && self.group().is_none_or(|group| group.has_joined())
    }

    pub(super) fn join_group(self: &Arc<Self>) -> Result<(), Problem> {
        let cluster = self.storage.cluster().map_err(Fault::into_problem)?;
        let assignee = Arc::downgrade(self);
        let group = Group::join(cluster, &self.storage.address, self.drain_timeout(), assignee)?;
        self.kafka.set_clients(group, Fetcher::start(cluster.clone())?);
        Ok(())
    }

    pub fn group(&self) -> Option<&Arc<Group>> {
        self.kafka.group()
    }

    pub fn is_closing(&self) -> bool {
        self.context.shards.is_closing()
    }

    pub fn shards(&self) -> Vec<Arc<Shard>> {
        self.context.shards.all()
    }

    pub fn shard(&self, id: &ShardId) -> Option<Arc<Shard>> {
        self.context.shards.get(id)
    }

    pub fn shard_count(&self) -> usize {
        self.context.shards.count()
    }

    /// Every shard of the deployment's topics, whoever owns it.
    pub fn all_shards(&self) -> Vec<ShardId> {
        self.kafka.shards()
    }

    /// Starts the shard unless it is running. `None` once the process is closing.
    pub fn start_shard(&self, id: &ShardId) -> Option<Arc<Shard>> {
        self.context.shards.get_or_start(id, |shard| ShardTask::spawn(shard, self.context.clone()))
    }

    /// Drains every shard, for good.
    pub async fn close(&self) {
        self.release(self.context.shards.close(), self.drain_timeout()).await;
    }

    async fn release(&self, shards: Vec<Arc<Shard>>, patience: Duration) {
        for shard in &shards {
            shard.release();
        }
        let at_rest = futures_util::future::join_all(shards.iter().map(|shard| shard.at_rest()));
        if tokio::time::timeout(patience, at_rest).await.is_err() {
            tracing::warn!(
                "the drain has run out of time; the next owner will find the calls still in flight uncertain"
            );
        }
    }

    fn drain_timeout(&self) -> Duration {
        self.storage.current_config().drain_timeout
    }
}

impl Assignee for Instance {
    fn assigned(self: Arc<Self>, shards: Vec<ShardId>) {
        for id in &shards {
            self.start_shard(id);
        }
        self.share_rates();
    }

    fn revoked(&self, ids: &[ShardId]) {
        let shards = self.context.shards.remove(ids);
        self.share_rates();
        let longest = self.group().map_or(Duration::MAX, |group| group.longest_drain());
        self.runtime.block_on(self.release(shards, self.drain_timeout().min(longest)));
    }
}
