//! Making a topic that Oncebox needs, and the command that makes it where Oncebox may not.

use std::collections::{BTreeMap, btree_map::Entry};

use rdkafka::error::RDKafkaErrorCode::{self, InvalidConfig, InvalidReplicationFactor, PolicyViolation};

use super::{Cluster, client::MESSAGE_BYTES};
use crate::{
    config::{TwoReplicas, is_inbound, shell_word},
    model::{Code, Fault, Problem},
};

const REPLICAS: usize = 3;
/// Kafka refuses a request for over 10,000, and answers a large one late.
const PARTITIONS_PER_REQUEST: u32 = 1_000;
/// No topic is made without these. A managed service may refuse the others, and the journal then judges
/// the values that it gave.
const ESSENTIAL: [&str; 4] = ["cleanup.policy", "retention.ms", "retention.bytes", "max.message.bytes"];

type Settings = Vec<(&'static str, &'static str)>;
/// Kafka's reason for each topic that it would not make.
pub(super) type Refusals = BTreeMap<String, String>;

#[derive(Clone)]
pub struct OwnTopic {
    pub name: String,
    /// The topic that it serves, whose replicas show how many brokers the cluster has at least.
    pub source: Option<String>,
    pub partitions: u32,
    pub settings: &'static [(&'static str, &'static str)],
}

/// What is asked of Kafka for one topic.
pub(super) struct Draft<'a> {
    pub topic: &'a OwnTopic,
    pub replicas: usize,
    pub settings: Settings,
}

impl OwnTopic {
    /// It stays empty, and is there so that the group gives the inbound shard an owner.
    pub fn inbound(name: String) -> Self {
        Self { name, source: None, partitions: 1, settings: &[] }
    }
}

impl Cluster {
    /// Makes those that are missing, and returns each one's partition count.
    pub fn ensure_topics(&self, topics: &[OwnTopic]) -> Result<Vec<u32>, Fault> {
        let found: Vec<_> =
            topics.iter().map(|topic| self.partitions(&topic.name)).collect::<Result<_, _>>()?;
        let missing = topics.iter().zip(&found).filter(|(_, found)| found.is_none());
        let missing: Vec<_> = missing.map(|(topic, _)| (topic.name.clone(), topic.clone())).collect();
        if !missing.is_empty() {
            let refusals = self.creations.ask(missing, |all| self.create(all.values(), false))?;
            self.creation_refused(topics, &refusals)?.map_or(Ok(()), |refusal| Err(Fault::Stop(refusal)))?;
        }
        let count = |(topic, found): (&OwnTopic, Option<u32>)| {
            found.map_or_else(|| self.await_partitions(&topic.name, 1), Ok)
        };
        topics.iter().zip(found).map(count).collect()
    }

    /// Why Kafka would not make these topics, if it would not. It makes none.
    pub fn would_refuse(&self, topics: &[OwnTopic]) -> Result<Option<Problem>, Fault> {
        self.creation_refused(topics, &self.create(topics.iter(), true)?)
    }

    /// One for each topic, for a shell.
    pub fn creation_commands(&self, topics: &[OwnTopic]) -> Result<Vec<String>, Fault> {
        topics.iter().map(|topic| self.creation_command(topic)).collect()
    }

    /// For a shell.
    pub fn change_command(&self, topic: &str, key: &str, value: &str) -> String {
        format!(
            "kafka-configs {} --alter --topic {} --add-config {key}={value}",
            self.reach(),
            shell_word(topic)
        )
    }

    /// All that the topic needs, if it has this many replicas.
    pub fn settings_for(&self, topic: &OwnTopic, replicas: usize) -> Settings {
        let durability: &[_] = match (replicas, self.two_replicas) {
            // Kafka leaves flushing to the system and relies on replicas, so a lone copy must be synced.
            (..=1, _) | (2, TwoReplicas::Either) => &[("min.insync.replicas", "1"), ("flush.messages", "1")],
            _ => &[("min.insync.replicas", "2")],
        };
        [topic.settings, durability, &[("max.message.bytes", MESSAGE_BYTES)]].concat()
    }

    /// Asks for three replicas and every setting, and then for less of whatever Kafka refuses. Only the
    /// controller knows of a broker that is restarting, so the brokers that are up are no guide.
    fn create<'a>(
        &self,
        topics: impl Iterator<Item = &'a OwnTopic>,
        only_asking: bool,
    ) -> Result<Refusals, Fault> {
        let mut drafts: Vec<_> = topics.map(|topic| self.draft(topic, REPLICAS)).collect();
        let (mut refusals, mut least_by_source) = (Refusals::new(), BTreeMap::new());
        while !drafts.is_empty() {
            let largest = drafts.iter().map(|draft| draft.topic.partitions).fold(1, u32::max);
            let count = ((PARTITIONS_PER_REQUEST / largest) as usize).clamp(1, drafts.len());
            let asked: Vec<_> = drafts.drain(..count).collect();
            let mut verdicts = self.create_topics(&asked, only_asking)?;
            for draft in asked {
                let verdict = verdicts.remove(&draft.topic.name);
                let (code, reason) =
                    verdict.ok_or_else(|| Fault::outage("create topics", "an empty answer"))?;
                if matches!(code, RDKafkaErrorCode::NoError | RDKafkaErrorCode::TopicAlreadyExists) {
                    continue;
                }
                let least = match least_by_source.entry(&draft.topic.source) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(place) => *place.insert(self.least_replicas(draft.topic)?),
                };
                match self.lessen(&draft, code, &reason, least) {
                    Some(lesser) => drafts.push(lesser),
                    None => {
                        refusals.insert(
                            draft.topic.name.clone(),
                            format!("{code}: {}", reason.trim_end_matches('.')),
                        );
                    }
                }
            }
        }
        Ok(refusals)
    }

    /// What to ask for after this refusal, if anything.
    fn lessen<'a>(
        &self,
        draft: &Draft<'a>,
        code: RDKafkaErrorCode,
        reason: &str,
        least: usize,
    ) -> Option<Draft<'a>> {
        let without = |is_dropped: &dyn Fn(&str) -> bool| {
            let mut settings = draft.settings.clone();
            settings.retain(|(key, _)| ESSENTIAL.contains(key) || !is_dropped(key));
            (settings != draft.settings).then_some(Draft { settings, ..*draft })
        };
        let fewer_replicas = || (draft.replicas > least).then(|| self.draft(draft.topic, draft.replicas - 1));
        match code {
            InvalidReplicationFactor => fewer_replicas(),
            PolicyViolation | InvalidConfig => {
                without(&|key| reason.contains(key)).or_else(|| without(&|_| true)).or_else(fewer_replicas)
            }
            _ => None,
        }
    }

    fn draft<'a>(&self, topic: &'a OwnTopic, replicas: usize) -> Draft<'a> {
        Draft { topic, replicas, settings: self.settings_for(topic, replicas) }
    }

    /// As many as the cluster is known to have brokers, up to three.
    fn least_replicas(&self, topic: &OwnTopic) -> Result<usize, Fault> {
        let (of_source, brokers_up) =
            self.replicas_and_brokers(topic.source.as_ref().unwrap_or(&topic.name))?;
        Ok(of_source.max(brokers_up).clamp(1, REPLICAS))
    }

    fn creation_command(&self, topic: &OwnTopic) -> Result<String, Fault> {
        let Draft { replicas, settings, .. } = self.draft(topic, self.least_replicas(topic)?);
        let settings: String =
            settings.iter().map(|(key, value)| format!(" --config {key}={value}")).collect();
        Ok(format!(
            "kafka-topics {} --create --if-not-exists --topic {} --partitions {} --replication-factor {replicas}{settings}",
            self.reach(),
            shell_word(&topic.name),
            topic.partitions
        ))
    }

    /// How Kafka's own tools reach the cluster.
    fn reach(&self) -> String {
        let login = match self.clients.security.protocol() {
            "plaintext" => "",
            _ => " --command-config admin.properties",
        };
        format!("--bootstrap-server {}{login}", shell_word(&self.clients.brokers))
    }

    /// `None` if Kafka has refused none of these topics.
    fn creation_refused(&self, topics: &[OwnTopic], refusals: &Refusals) -> Result<Option<Problem>, Fault> {
        let refused: Vec<_> =
            topics.iter().filter(|topic| refusals.contains_key(&topic.name)).cloned().collect();
        let Some(cause) = refused.first().map(|topic| &refusals[&topic.name]) else { return Ok(None) };
        let commands = self.creation_commands(&refused)?;
        let message = format!(
            "Kafka would not create the topics that Oncebox needs: {cause}. Nothing is lost, and a running instance goes \
             on by itself once they exist. Have someone who may run: `{}`",
            commands.join(" && ")
        );
        let is_for_inbound = refused.iter().any(|topic| is_inbound(&topic.name));
        Ok(Some(Problem::new(
            if is_for_inbound { Code::InboundTopicRefused } else { Code::JournalTopicRefused },
            message,
        )))
    }
}
