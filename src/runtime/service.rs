//! `oncebox run`, from start-up to shutdown.

use std::{
    io::BufRead,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::sync::oneshot;

use super::{
    instance::{Instance, Mode},
    lock::DataLock,
    open_files::raise_open_file_limit,
    shard::Phase,
    storage::{Storage, blocking},
};
use crate::{
    config::{Config, JournalKind, is_inbound},
    kafka::Cluster,
    model::{Code, Fault, OperationState, Pause, Problem, ShardId},
    net::tls::install_tls,
    source::read_file,
    telemetry,
};

const CONNECT: Duration = Duration::from_secs(5);
const LEAVE: Duration = Duration::from_secs(5);
const DRAIN_CHECK: Duration = Duration::from_millis(50);
/// Each has open files and a window of its own.
const FILE_TOPICS: usize = 256;

pub enum Input {
    /// Or inbound events alone, if the config has no `kafka` section.
    Kafka,
    File(Box<dyn BufRead + Send>),
}

pub struct Service {
    pub instance: Arc<Instance>,
    /// Whether the file was read to its end.
    file_read: Option<oneshot::Receiver<Result<bool, Problem>>>,
}

impl Service {
    /// Fails on whatever can be found wrong before the first record. Returns the main listener, and the
    /// webhooks' if they have their own. Blocks.
    pub fn start(config: Config, input: Input) -> Result<(Self, TcpListener, Option<TcpListener>), Problem> {
        raise_open_file_limit();
        let config = Arc::new(config);
        let kafka = match (&input, &config.kafka) {
            (Input::Kafka, None) if !config.inbound => {
                return Err(Problem::new(
                    Code::NoSource,
                    "the config has no `kafka` section, and `inbound` is false. Change either, or give records with `--from FILE`.",
                ));
            }
            (Input::File(_), _) if config.journal == JournalKind::Kafka => {
                return Err(Problem::new(
                    Code::FileBesideKafka,
                    "this config keeps its receipts in Kafka, where a run from a file would not see them, so it could repeat \
                     effects. Nothing was sent. Use a config with no `kafka` section, or with `journal: local`.",
                ));
            }
            (Input::Kafka, kafka) => kafka.as_ref(),
            (Input::File(_), _) => None,
        };
        config.webhooks.check_secrets()?;
        config.api.check_secrets()?;
        crate::registry::check_secrets(&config)?;
        let lock = DataLock::take_alone(&config.data_dir)?;
        let (listener, bound) = bind("listen", config.listen)?;
        let for_webhooks =
            config.webhooks.listen.map(|address| bind("webhooks.listen", address)).transpose()?;
        let (for_webhooks, webhooks) =
            for_webhooks.map(|(listener, bound)| (listener, bound.to_string())).unzip();
        lock.announce(&local_url(bound))?;
        let cluster = kafka.map(|kafka| Cluster::connect(kafka, &config.name, CONNECT)).transpose()?;
        let address = config.advertise.clone().unwrap_or_else(|| public_url(bound));
        let mode = if cluster.is_some() { Mode::Kafka } else { Mode::File };
        let instance =
            Instance::new(Storage::new(config, lock, cluster, address).map_err(Fault::into_problem)?, mode)?;
        instance.check_names(&instance.storage.config)?;
        install_tls();
        instance.storage.config.unused_proxy.iter().for_each(|note| tracing::info!("{note}"));
        telemetry::start_export(&instance.storage.config.name);
        instance.start_probes();
        instance.start_following();
        let file_read = match input {
            Input::Kafka if mode == Mode::Kafka => subscribe(&instance).map(|()| None)?,
            Input::Kafka => {
                tracing::info!("the config has no `kafka` section, so only inbound events are taken");
                instance.start_shard(&ShardId::new(&instance.storage.config.inbound_topic(), 0));
                resume_local_shards(&instance).map(|()| None)?
            }
            Input::File(file) => Some(feed(&instance, file)?),
        };
        tracing::info!(name = instance.storage.config.name, listen = %bound, webhooks, "started");
        Ok((Self { instance, file_read }, listener, for_webhooks))
    }

    /// Returns once all is read and every event is finished, held, or queued behind a held one; or
    /// with the reason why some shard cannot get there.
    pub async fn drained(&mut self) -> Result<(), Problem> {
        loop {
            tokio::time::sleep(DRAIN_CHECK).await;
            let reading = match self.file_read.as_mut().map(oneshot::Receiver::try_recv) {
                Some(Ok(read)) => {
                    self.file_read = None;
                    read.map(|_| false)?
                }
                Some(Err(oneshot::error::TryRecvError::Empty)) => true,
                Some(Err(oneshot::error::TryRecvError::Closed)) => {
                    return Err(Problem::new(Code::FileUnreadable, "its reader failed"));
                }
                None => false,
            };
            self.instance.kafka.access_problem().map_or(Ok(()), Err)?;
            let instance = self.instance.clone();
            if !self.instance.looks_drained()
                || !blocking(move || instance.is_drained()).await.unwrap_or(false)
            {
                continue;
            }
            match self.stuck() {
                Some(problem) => return Err(problem),
                None if reading => {}
                None => return Ok(()),
            }
        }
    }

    /// Stops claiming, lets calls in flight finish, records them and commits.
    pub async fn shut_down(self) {
        self.instance.close().await;
        let closed = blocking(move || {
            if let Some(group) = self.instance.group() {
                group.leave(LEAVE);
            }
            self.instance.storage.ledger.flush();
            telemetry::finish_export();
            Ok(())
        });
        closed.await.ok();
    }

    fn stuck(&self) -> Option<Problem> {
        self.instance.shards().iter().find_map(|shard| {
            let live = shard.live.lock();
            let stuck =
                live.phase == Phase::Stopped || live.phase == Phase::Paused && shard.unread(&live) > 0;
            let waits = |(state, count): (&OperationState, &u64)| state.is_sendable() && *count > 0;
            let has_work = live.totals.iter().flat_map(|totals| &totals.operations).any(waits);
            let withheld =
                live.pauses.first().filter(|_| has_work && self.file_read.is_none()).map(Pause::problem);
            let problem = live.problem.clone().filter(|_| stuck).or(withheld)?;
            Some(Problem::new(problem.code.clone(), format!("{}: {}", shard.id, problem.message)))
        })
    }
}

fn subscribe(instance: &Arc<Instance>) -> Result<(), Problem> {
    let config = &instance.storage.config;
    instance.first_survey()?;
    instance.join_group()?;
    let is_warming_up = instance.must_warm_up();
    instance.find_topics().map_err(Fault::into_problem)?;
    if is_warming_up {
        instance.runtime.spawn(instance.clone().warm_up_and_subscribe());
    }
    let wants_topics = config.kafka.as_ref().is_some_and(|kafka| !kafka.topics.is_empty());
    if wants_topics && instance.kafka.topics().iter().all(|topic| is_inbound(topic)) {
        tracing::warn!("no topic matches `kafka.topics` yet, of those that Kafka's ACLs let this client see");
    }
    instance.runtime.spawn(instance.clone().watch_kafka());
    instance.runtime.spawn(instance.clone().watch_kafka_access());
    Ok(())
}

/// Earlier runs may have left retries behind.
fn resume_local_shards(instance: &Arc<Instance>) -> Result<(), Problem> {
    let earlier = instance.storage.journaled_shards(JournalKind::Local).map_err(Fault::into_problem)?;
    for id in &earlier {
        instance.start_shard(id);
    }
    Ok(())
}

fn feed(
    instance: &Arc<Instance>,
    file: Box<dyn BufRead + Send>,
) -> Result<oneshot::Receiver<Result<bool, Problem>>, Problem> {
    resume_local_shards(instance)?;
    let (instance, (done, file_read)) = (instance.clone(), oneshot::channel());
    std::thread::spawn(move || {
        let read = read_file(file, instance.storage.config.decode.max_record_bytes, |id| {
            let room = instance.shard_count() < FILE_TOPICS;
            let shard = instance.shard(id).or_else(|| room.then(|| instance.start_shard(id))?).ok_or_else(|| {
                let why = format!("a data directory takes records of at most {FILE_TOPICS} topics from files. The rest were not read.");
                Problem::new(Code::TooManyTopics, why)
            })?;
            shard.file_records.fetch_add(1, Ordering::Relaxed);
            Ok(shard.file_inbox.clone())
        });
        done.send(read).ok();
    });
    Ok(file_read)
}

/// Also returns the address, with the port that the system chose for 0.
fn bind(setting: &str, address: SocketAddr) -> Result<(TcpListener, SocketAddr), Problem> {
    let bound =
        TcpListener::bind(address).and_then(|listener| listener.local_addr().map(|at| (listener, at)));
    bound.map_err(|error| {
        let code =
            if error.kind() == std::io::ErrorKind::AddrInUse { Code::PortTaken } else { Code::CannotListen };
        let remedy = format!("Nothing was read or sent. Free it, or change `{setting}`.");
        Problem::new(code, format!("cannot listen on {address} ({error}). {remedy}"))
    })
}

/// Where a command on this host finds a listener.
pub fn local_url(mut bound: SocketAddr) -> String {
    match bound.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => bound.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => bound.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    format!("http://{bound}")
}

/// Where other hosts find it.
fn public_url(bound: SocketAddr) -> String {
    let host = std::env::var("HOSTNAME").or_else(|_| std::fs::read_to_string("/etc/hostname")).ok();
    match host.filter(|_| bound.ip().is_unspecified()) {
        Some(host) => format!("http://{}:{}", host.trim(), bound.port()),
        None => local_url(bound),
    }
}
