//! The Kafka clients that the source and the journal share. All but `produce` block.

mod acl;
mod admin;
mod batcher;
mod client;
mod compaction;
mod connect;
mod damage;
mod describe;
mod finder;
mod heartbeats;
mod lifetime;
mod login;
mod own_topic;
mod publisher;
mod reader;
mod refusal;
mod token;

use std::{
    collections::{BTreeMap, BTreeSet},
    future::Future,
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, Instant},
};

pub use acl::{Need, Operation, acls_missing};
pub use admin::TopicSettings;
use batcher::Batcher;
pub use client::{Clients, record_of};
use compaction::Policies;
pub use compaction::{Cleanup, source_compacted};
pub use damage::is_damage;
pub use describe::Rights;
pub use finder::{Finder, Sought};
pub use heartbeats::Heartbeats;
pub use lifetime::{ClientScope, Kept};
pub use own_topic::OwnTopic;
use own_topic::Refusals;
use parking_lot::{Mutex, RwLock};
pub use publisher::{Outgoing, Publisher};
use rdkafka::{
    Offset, TopicPartitionList,
    admin::{AdminClient, ConfigEntry},
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
    metadata::Metadata,
    producer::{FutureProducer, FutureRecord, Producer},
};
use reader::Readers;
pub use refusal::Quiet;

use crate::{
    config::{Kafka, TwoReplicas},
    model::{Fault, Problem, ShardId},
};

const TIMEOUT: Duration = Duration::from_secs(10);
const ASK_AGAIN: Duration = Duration::from_millis(50);

/// A consumer that is no member of the group.
pub type Reading = Kept<BaseConsumer<Quiet>>;
type Admin = Arc<Kept<AdminClient<Quiet>>>;

pub struct Cluster {
    pub clients: Clients,
    /// Asks for metadata and offsets. It never joins the group.
    probe: Reading,
    admin: RwLock<Admin>,
    producer: RwLock<Kept<FutureProducer<Quiet>>>,
    readers: Readers,
    acls_watched: AtomicBool,
    two_replicas: TwoReplicas,
    is_embedded: bool,
    policies: Policies,
    listings: Batcher<(), BTreeMap<String, u32>>,
    creations: Batcher<OwnTopic, Refusals>,
    descriptions: Batcher<(), BTreeMap<String, Vec<ConfigEntry>>>,
    /// The topics for which [`Self::is_first_look_at`] has said yes.
    looked_at: Mutex<BTreeSet<String>>,
}

/// A group's offset for one partition.
#[derive(Clone, Debug)]
pub struct Committed {
    pub offset: i64,
    pub metadata: String,
}

impl Cluster {
    pub fn connect(kafka: &Kafka, group: &str, patience: Duration) -> Result<Arc<Self>, Problem> {
        let clients = Clients::new(kafka, group).log_in()?;
        let probe = connect::first_contact(&clients, patience)?;
        let (admin, producer) = (clients.create(&clients.base())?, clients.create(&clients.producer())?);
        Ok(Arc::new(Self {
            probe,
            admin: RwLock::new(Arc::new(admin)),
            producer: RwLock::new(producer),
            readers: Readers::default(),
            acls_watched: false.into(),
            two_replicas: kafka.two_replicas,
            is_embedded: kafka.is_embedded,
            policies: Policies::default(),
            listings: Batcher::new(),
            creations: Batcher::new(),
            descriptions: Batcher::new(),
            looked_at: Mutex::default(),
            clients,
        }))
    }

    pub fn id(&self) -> Result<String, Fault> {
        self.probe
            .get()?
            .client()
            .fetch_cluster_id(TIMEOUT)
            .ok_or_else(|| Fault::outage("read the cluster's ID", "no answer"))
    }

    /// Whether the broker is the demo's. It has no admin API, so no settings or ACLs can be checked.
    pub fn is_embedded(&self) -> bool {
        self.is_embedded
    }

    /// True only the first time for each topic, so that one shard can do the topic's checks for all.
    pub fn is_first_look_at(&self, topic: &str) -> bool {
        self.looked_at.lock().insert(topic.to_owned())
    }

    /// Why a broker has refused one of the clients, if that happened recently.
    pub fn refusal(&self) -> Option<Problem> {
        self.clients.quiet.refusal().map(|refusal| refusal.problem(&self.clients.security))
    }

    /// Whether a consumer's error is one that the instance's watches report: a lost broker, a refused
    /// connection or a denial.
    pub fn is_reported_elsewhere(&self, error: &KafkaError) -> bool {
        use RDKafkaErrorCode::{AllBrokersDown, Authentication, BrokerTransportFailure, SSL};
        match error.rdkafka_error_code() {
            Some(AllBrokersDown | BrokerTransportFailure | Authentication) => true,
            Some(SSL) => self.clients.quiet.refusal().is_some(),
            _ => self.is_watched_denial(error),
        }
    }

    /// Every topic, with its partition count.
    pub fn topics(&self) -> Result<BTreeMap<String, u32>, Fault> {
        let listing = self.listings.ask([], |_| {
            let metadata = self.metadata(None)?;
            let topics = metadata.topics().iter().filter(|topic| !topic.partitions().is_empty());
            Ok(topics.map(|topic| (topic.name().to_owned(), topic.partitions().len() as u32)).collect())
        });
        listing.map(Arc::unwrap_or_clone)
    }

    /// `None` if there is no such topic.
    pub fn partitions(&self, topic: &str) -> Result<Option<u32>, Fault> {
        let metadata = self.metadata(Some(topic))?;
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        match found.error().map(RDKafkaErrorCode::from) {
            None => Ok(Some(found.partitions().len() as u32)),
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(None),
            Some(error) => Err(Fault::outage(&format!("describe {topic}"), error)),
        }
    }

    /// The first offset, and the one after the last.
    pub fn bounds(&self, topic: &str, partition: i32) -> Result<(i64, i64), Fault> {
        use RDKafkaErrorCode::{LeaderNotAvailable, NotLeaderForPartition};
        let began = Instant::now();
        loop {
            let error = match self.probe.get()?.fetch_watermarks(topic, partition, TIMEOUT) {
                Ok(bounds) => return Ok(bounds),
                Err(error) => error,
            };
            // A new partition is listed before its leader serves it.
            let awaits_leader =
                matches!(error.rdkafka_error_code(), Some(LeaderNotAvailable | NotLeaderForPartition));
            if !awaits_leader || began.elapsed() > TIMEOUT {
                return Err(Fault::outage(&format!("read the offsets of {topic}-{partition}"), error));
            }
            std::thread::sleep(ASK_AGAIN);
        }
    }

    /// For each shard, the first offset stamped at or after `time_ms`; with none given, or none
    /// found, the end. One request per broker.
    pub fn offsets_at(
        &self,
        shards: &[ShardId],
        time_ms: Option<i64>,
    ) -> Result<BTreeMap<ShardId, i64>, Fault> {
        if shards.is_empty() {
            return Ok(BTreeMap::new());
        }
        let query =
            partition_list(shards.iter().map(|shard| (shard, time_ms.map_or(Offset::End, Offset::Offset))));
        let found = self
            .probe
            .get()?
            .offsets_for_times(query, TIMEOUT)
            .map_err(|error| Fault::outage("read offsets", error))?;
        let offsets = found.elements().into_iter().map(|element| {
            let shard = ShardId::new(element.topic(), element.partition());
            element.error().map_err(|error| Fault::outage(&format!("read the offsets of {shard}"), error))?;
            match element.offset() {
                Offset::Offset(offset) => Ok((shard, offset)),
                _ => self.bounds(&shard.topic, shard.partition).map(|(_, end)| (shard, end)),
            }
        });
        offsets.collect()
    }

    /// The offsets of `group`, or of this deployment's own.
    pub fn committed(
        &self,
        group: Option<&str>,
        shards: &[ShardId],
    ) -> Result<BTreeMap<ShardId, Committed>, Fault> {
        if shards.is_empty() {
            return Ok(BTreeMap::new());
        }
        let other: Option<Reading> = group
            .map(|group| self.clients.create(self.clients.consumer().set("group.id", group)))
            .transpose()
            .map_err(Fault::Stop)?;
        let failed = |error: KafkaError| match (group, error.rdkafka_error_code()) {
            (Some(group), Some(RDKafkaErrorCode::GroupAuthorizationFailed)) => {
                Fault::Stop(acls_missing(&[Need::group(Operation::Describe, group, "`kafka.start`")]))
            }
            _ => Fault::outage("read the group's offsets", error),
        };
        let query = partition_list(shards.iter().map(|shard| (shard, Offset::Invalid)));
        let found =
            other.as_ref().unwrap_or(&self.probe).get()?.committed_offsets(query, TIMEOUT).map_err(failed)?;
        let mut offsets = BTreeMap::new();
        for element in found.elements() {
            element.error().map_err(failed)?;
            if let Offset::Offset(offset) = element.offset() {
                let committed = Committed { offset, metadata: element.metadata().to_owned() };
                offsets.insert(ShardId::new(element.topic(), element.partition()), committed);
            }
        }
        Ok(offsets)
    }

    /// The client IDs of the members of `group`.
    pub fn members(&self, group: &str) -> Result<Vec<String>, Fault> {
        let view = self.describe_group(group)?;
        match Need::group(Operation::Describe, group, "`name`").unmet(Some(&view.rights)) {
            Some(unmet) => Err(Fault::Stop(acls_missing(&[unmet]))),
            None => Ok(view.members.into_iter().map(|(client_id, _)| client_id).collect()),
        }
    }

    /// Queues the record at once, so that calls keep their order. Any error leaves its fate unknown.
    pub fn produce(
        &self,
        topic: &str,
        partition: i32,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> impl Future<Output = Result<i64, Fault>> + Send + use<> {
        let record = FutureRecord { key, payload: value, ..FutureRecord::to(topic).partition(partition) };
        let failed = |error: KafkaError| Fault::outage("write to the journal", error);
        let producer = self.producer.read().get();
        let queued =
            producer.and_then(|producer| producer.send_result(record).map_err(|(error, _)| failed(error)));
        async move {
            match queued?.await {
                Ok(Ok(delivery)) if delivery.offset >= 0 => Ok(delivery.offset),
                Ok(Err((error, _))) => Err(failed(error)),
                // A retry that the broker had already stored can be acknowledged with no offset.
                Ok(Ok(_)) | Err(_) => Err(failed(KafkaError::Canceled)),
            }
        }
    }

    /// An idempotent producer that has lost its sequence fails for good, and needs replacing.
    pub fn renew_producer(&self) -> Result<(), Fault> {
        let mut producer = self.producer.write();
        if producer.get()?.client().fatal_error().is_some() {
            *producer = self.clients.create(&self.clients.producer()).map_err(Fault::Stop)?;
        }
        Ok(())
    }

    fn metadata(&self, topic: Option<&str>) -> Result<Metadata, Fault> {
        // Nobody else polls the probe, and its errors would pile up.
        let probe = self.probe.get()?;
        while probe.poll(Duration::from_millis(1)).is_some() {}
        probe.fetch_metadata(topic, TIMEOUT).map_err(|error| {
            Fault::outage(
                "read the cluster's metadata",
                self.refusal().map_or(error.to_string(), |problem| problem.message),
            )
        })
    }
}

pub fn partition_list<'a>(offsets: impl IntoIterator<Item = (&'a ShardId, Offset)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (shard, offset) in offsets {
        let mut element = list.add_partition(&shard.topic, shard.partition);
        // Only a negative offset is refused, and the element then keeps `Invalid`.
        element.set_offset(offset).ok();
    }
    list
}

pub fn shards_of(list: &TopicPartitionList) -> Vec<ShardId> {
    list.elements().iter().map(|element| ShardId::new(element.topic(), element.partition())).collect()
}
