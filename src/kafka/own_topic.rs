//! A topic that Oncebox needs, and the command that makes it where Oncebox may not.

use std::fmt::Display;

use super::{Cluster, client::MESSAGE_BYTES};
use crate::{
    config::{is_inbound, shell_word},
    model::{Fault, Problem},
};

const REPLICAS: usize = 3;

#[derive(Clone)]
pub struct OwnTopic {
    pub name: String,
    pub partitions: u32,
    pub settings: &'static [(&'static str, &'static str)],
}

impl OwnTopic {
    /// It stays empty, and is there so that the group gives the inbound shard an owner.
    pub fn inbound(name: String) -> Self {
        Self { name, partitions: 1, settings: &[] }
    }

    pub(super) fn all_settings(&self, replicas: usize) -> Vec<(&'static str, &'static str)> {
        let in_sync = if replicas > 1 { "2" } else { "1" };
        [self.settings, &[("min.insync.replicas", in_sync), ("max.message.bytes", MESSAGE_BYTES)]].concat()
    }
}

impl Cluster {
    /// One for each topic, for a shell.
    pub fn creation_commands(&self, topics: &[OwnTopic]) -> Result<Vec<String>, Fault> {
        let Some(first) = topics.first() else { return Ok(Vec::new()) };
        let (replicas, brokers) = (self.replicas_for(first)?, shell_word(&self.clients.brokers));
        let login = match self.clients.security.protocol() {
            "plaintext" => "",
            _ => " --command-config admin.properties",
        };
        let command = |topic: &OwnTopic| {
            let settings = topic.all_settings(replicas).into_iter();
            let settings: String = settings.map(|(key, value)| format!(" --config {key}={value}")).collect();
            format!(
                "kafka-topics --bootstrap-server {brokers}{login} --create --if-not-exists --topic {} --partitions {} \
                 --replication-factor {replicas}{settings}",
                shell_word(&topic.name),
                topic.partitions
            )
        };
        Ok(topics.iter().map(command).collect())
    }

    pub(super) fn replicas_for(&self, topic: &OwnTopic) -> Result<usize, Fault> {
        Ok(self.metadata(Some(&topic.name))?.brokers().len().clamp(1, REPLICAS))
    }

    pub(super) fn creation_refused(
        &self,
        topics: &[OwnTopic],
        error: impl Display,
    ) -> Result<Problem, Fault> {
        let message = format!(
            "Kafka would not create the topics that Oncebox needs: {error}. Nothing is lost, and a running instance goes \
             on by itself once they exist. Have someone who may run: `{}`",
            self.creation_commands(topics)?.join(" && ")
        );
        Ok(match topics.iter().any(|topic| is_inbound(&topic.name)) {
            true => Problem::new("INBOUND_TOPIC_REFUSED", message),
            false => Problem::new("JOURNAL_TOPIC_REFUSED", message),
        })
    }
}
