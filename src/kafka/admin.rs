//! Describing, growing and trimming the topics that Oncebox owns.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use rdkafka::{
    Offset,
    admin::{
        AdminClient, AdminOptions, ConfigEntry, ConfigSource, NewPartitions, OwnedResourceSpecifier,
        ResourceSpecifier,
    },
    error::KafkaResult,
};

use super::{ASK_AGAIN, Admin, Cluster, Need, Operation, Quiet, TIMEOUT, acls_missing, partition_list};
use crate::model::{Fault, ShardId};

#[derive(Default)]
pub struct TopicSettings {
    /// With the broker's defaults filled in.
    pub values: BTreeMap<String, String>,
    /// Those set on the topic itself.
    pub own: BTreeMap<String, String>,
    /// Of the partition that has fewest.
    pub replicas: usize,
    pub brokers: usize,
}

impl Cluster {
    pub fn grow_topic(&self, topic: &str, partitions: u32) -> Result<(), Fault> {
        self.require(Operation::Alter, topic, "`migrate`")?;
        let doing = format!("add partitions to {topic}");
        let grown = self.administer(&doing, topic, async |admin| {
            admin.create_partitions([&NewPartitions::new(topic, partitions as usize)], &options()).await
        })?;
        grown
            .into_iter()
            .try_for_each(|result| result.map(drop).map_err(|(_, error)| Fault::outage(&doing, error)))?;
        self.await_partitions(topic, partitions).map(drop)
    }

    /// `None` on the embedded broker of the demo, which has no admin API.
    pub fn settings(&self, topic: &str) -> Result<Option<TopicSettings>, Fault> {
        if self.is_embedded {
            return Ok(None);
        }
        let doing = format!("read the settings of {topic}");
        let described = self.descriptions.ask([(topic.to_owned(), ())], |topics| {
            self.describe_configs(
                "read the settings of topics",
                &Vec::from_iter(topics.keys().map(String::as_str)),
            )
        })?;
        let entries = described.get(topic).map_or(&[][..], Vec::as_slice);
        if entries.is_empty() {
            self.require(Operation::DescribeConfigs, topic, "checking its settings")?;
            return Err(Fault::outage(&doing, "the broker gave none; DescribeConfigs may not be allowed"));
        }
        let pairs = |own_only: bool| {
            let chosen =
                entries.iter().filter(|entry| !own_only || entry.source == ConfigSource::DynamicTopic);
            chosen.filter_map(|entry| Some((entry.name.clone(), entry.value.clone()?))).collect()
        };
        let (replicas, brokers) = self.replicas_and_brokers(topic)?;
        Ok(Some(TopicSettings { values: pairs(false), own: pairs(true), replicas, brokers }))
    }

    /// A topic that the broker will not describe has no entries.
    pub(super) fn describe_configs(
        &self,
        doing: &str,
        topics: &[&str],
    ) -> Result<BTreeMap<String, Vec<ConfigEntry>>, Fault> {
        let Some(first) = topics.first() else { return Ok(BTreeMap::new()) };
        let resources: Vec<_> = topics.iter().copied().map(ResourceSpecifier::Topic).collect();
        let described = self
            .administer(doing, first, async |admin| admin.describe_configs(&resources, &options()).await)?;
        let of_topics = described.into_iter().flatten().filter_map(|resource| match resource.specifier {
            OwnedResourceSpecifier::Topic(topic) => Some((topic, resource.entries)),
            _ => None,
        });
        Ok(of_topics.collect())
    }

    /// The replicas of the topic's partition that has fewest, and the brokers that are up.
    pub(super) fn replicas_and_brokers(&self, topic: &str) -> Result<(usize, usize), Fault> {
        let metadata = self.metadata(Some(topic))?;
        let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
        let replicas = partitions.map(|partition| partition.replicas().len()).min().unwrap_or(0);
        Ok((replicas, metadata.brokers().len()))
    }

    pub fn delete_before(&self, shard: &ShardId, offset: i64) -> Result<(), Fault> {
        let doing = format!("trim {shard}");
        let cut = partition_list([(shard, Offset::Offset(offset))]);
        let done = self
            .administer(&doing, &shard.topic, async |admin| admin.delete_records(&cut, &options()).await)?;
        done.elements().iter().try_for_each(|element| element.error()).map_err(|error| {
            match self.is_watched_denial(&error) {
                true => {
                    Fault::Stop(acls_missing(&[Need::topic(&[Operation::Delete], &shard.topic, "trimming")]))
                }
                false => Fault::outage(&doing, error),
            }
        })
    }

    /// The client sends to the broker that it last heard named as controller, and goes on waiting for
    /// that one when it has died. So it is made to ask again first, and replaced if it still fails.
    fn administer<T>(
        &self,
        doing: &str,
        topic: &str,
        request: impl AsyncFnOnce(&AdminClient<Quiet>) -> KafkaResult<T>,
    ) -> Result<T, Fault> {
        let admin = self.admin.read().clone();
        let client = admin.get()?;
        let known = client.inner().fetch_metadata(Some(topic), TIMEOUT);
        let result = known.and_then(|_| tokio::runtime::Handle::current().block_on(request(&client)));
        if result.is_err() {
            self.replace_admin(admin)?;
        }
        result.map_err(|error| Fault::outage(doing, error))
    }

    pub(super) fn replace_admin(&self, failed: Admin) -> Result<(), Fault> {
        let mut current = self.admin.write();
        if Arc::ptr_eq(&current, &failed) {
            *current = Arc::new(self.clients.create(&self.clients.base()).map_err(Fault::Stop)?);
        }
        Ok(())
    }

    /// The controller answers before every broker knows.
    pub(super) fn await_partitions(&self, topic: &str, at_least: u32) -> Result<u32, Fault> {
        let began = Instant::now();
        loop {
            match self.partitions(topic) {
                Ok(Some(found)) if found >= at_least => return Ok(found),
                _ if began.elapsed() > TIMEOUT => {
                    return Err(Fault::outage(&format!("find {topic}"), "not there yet"));
                }
                _ => std::thread::sleep(ASK_AGAIN),
            }
        }
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}
