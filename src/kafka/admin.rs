//! Making, describing and trimming the topics that Oncebox owns.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use rdkafka::{
    Offset,
    admin::{
        AdminClient, AdminOptions, AlterConfig, ConfigSource, NewPartitions, NewTopic, ResourceSpecifier,
        TopicReplication,
    },
    error::{KafkaResult, RDKafkaErrorCode},
};

use super::{Admin, Cluster, Need, Operation, OwnTopic, Quiet, TIMEOUT, acls_missing, partition_list};
use crate::model::{Fault, Problem, ShardId};

#[derive(Default)]
pub struct TopicSettings {
    /// With the broker's defaults filled in.
    pub values: BTreeMap<String, String>,
    /// Those set on the topic itself.
    own: BTreeMap<String, String>,
    /// Of the partition that has fewest.
    pub replicas: usize,
    pub brokers: usize,
}

impl Cluster {
    /// Makes those that are missing, and returns each one's partition count.
    pub fn ensure_topics(&self, topics: &[OwnTopic]) -> Result<Vec<u32>, Fault> {
        let found: Vec<_> =
            topics.iter().map(|topic| self.partitions(&topic.name)).collect::<Result<_, _>>()?;
        let missing = topics.iter().zip(&found).filter(|(_, found)| found.is_none());
        if let Some(refusal) =
            self.create(&missing.map(|(topic, _)| topic.clone()).collect::<Vec<_>>(), false)?
        {
            return Err(Fault::Stop(refusal));
        }
        let count = |(topic, found): (&OwnTopic, Option<u32>)| {
            found.map_or_else(|| self.await_partitions(&topic.name, 1), Ok)
        };
        topics.iter().zip(found).map(count).collect()
    }

    /// Why Kafka would not make these topics, if it would not. It makes none.
    pub fn would_refuse(&self, topics: &[OwnTopic]) -> Result<Option<Problem>, Fault> {
        self.create(topics, true)
    }

    fn create(&self, topics: &[OwnTopic], only_asking: bool) -> Result<Option<Problem>, Fault> {
        let Some(first) = topics.first() else { return Ok(None) };
        let replicas = self.replicas_for(first)?;
        let new = topics.iter().map(|topic| NewTopic {
            config: topic.all_settings(replicas),
            ..NewTopic::new(&topic.name, topic.partitions as i32, TopicReplication::Fixed(replicas as i32))
        });
        let new: Vec<_> = new.collect();
        let made = self.administer(&format!("create {}", first.name), &first.name, async |admin| {
            admin.create_topics(&new, &options().validate_only(only_asking)).await
        })?;
        let errors = made.into_iter().filter_map(Result::err);
        let refusal =
            errors.map(|(_, error)| error).find(|error| *error != RDKafkaErrorCode::TopicAlreadyExists);
        refusal.map(|error| self.creation_refused(topics, error)).transpose()
    }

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
        if self.is_embedded()? {
            return Ok(None);
        }
        let doing = format!("read the settings of {topic}");
        let described = self.administer(&doing, topic, async |admin| {
            admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options()).await
        })?;
        let entries: Vec<_> = described.into_iter().flatten().flat_map(|resource| resource.entries).collect();
        if entries.is_empty() {
            self.require(Operation::DescribeConfigs, topic, "checking its settings")?;
            return Err(Fault::outage(&doing, "the broker gave none; DescribeConfigs may not be allowed"));
        }
        let pairs = |own_only: bool| {
            let chosen =
                entries.iter().filter(|entry| !own_only || entry.source == ConfigSource::DynamicTopic);
            chosen.filter_map(|entry| Some((entry.name.clone(), entry.value.clone()?))).collect()
        };
        let metadata = self.metadata(Some(topic))?;
        let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
        let replicas = partitions.map(|partition| partition.replicas().len()).min().unwrap_or(0);
        Ok(Some(TopicSettings {
            values: pairs(false),
            own: pairs(true),
            replicas,
            brokers: metadata.brokers().len(),
        }))
    }

    pub fn change_settings(
        &self,
        topic: &str,
        now: &TopicSettings,
        changes: &[(&str, String)],
    ) -> Result<(), Fault> {
        self.require(Operation::AlterConfigs, topic, "`repair topic`")?;
        // This request replaces every setting of the topic, so the others go with it.
        let kept = now.own.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let mut change = AlterConfig::new(ResourceSpecifier::Topic(topic));
        change.entries = kept.chain(changes.iter().map(|(key, value)| (*key, value.as_str()))).collect();
        let doing = format!("change the settings of {topic}");
        let changed =
            self.administer(&doing, topic, async |admin| admin.alter_configs([&change], &options()).await)?;
        changed
            .into_iter()
            .try_for_each(|result| result.map(drop).map_err(|(_, error)| Fault::outage(&doing, error)))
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
        let known = admin.inner().fetch_metadata(Some(topic), TIMEOUT);
        let result = known.and_then(|_| tokio::runtime::Handle::current().block_on(request(&admin)));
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
        // Closing a client can hang without a broker.
        std::thread::spawn(move || drop(failed));
        Ok(())
    }

    /// The controller answers before every broker knows.
    fn await_partitions(&self, topic: &str, at_least: u32) -> Result<u32, Fault> {
        let began = Instant::now();
        loop {
            match self.partitions(topic) {
                Ok(Some(found)) if found >= at_least => return Ok(found),
                _ if began.elapsed() > TIMEOUT => {
                    return Err(Fault::outage(&format!("find {topic}"), "not there yet"));
                }
                _ => std::thread::sleep(TIMEOUT / 200),
            }
        }
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}
