//! What only a Kafka target has.

use std::{sync::Arc, time::Duration};

use super::{Service, Target};
use crate::config::{
    Kafka, OWN_TOPIC_PREFIX, Workflow,
    error::Mistake,
    field::{Field, Section},
};

pub struct KafkaTarget {
    pub cluster: Arc<Kafka>,
    /// The `kafka` section, if that reads from the same brokers.
    source: Option<Arc<Kafka>>,
    /// The longest that a stored record can stay hidden from readers.
    pub lag: Duration,
}

impl KafkaTarget {
    pub(super) fn read(section: &Section) -> Result<Self, Mistake> {
        let source =
            section.field().top_level()?.optional("kafka", |field| Kafka::read(field, true))?.map(Arc::new);
        let own = ["tls", "sasl", "properties"].into_iter().find_map(|key| section.get(key));
        let cluster = match (section.get("brokers"), &source, own) {
            (Some(_), ..) => Arc::new(Kafka::of_target(section)?),
            (None, _, Some(own)) => {
                return Err(own.mistake("needs `brokers`. Without it, all is as in `kafka`."));
            }
            (None, Some(source), None) => source.clone(),
            (None, None, None) => {
                return Err(section.field().mistake("needs `brokers`, since there is no `kafka`."));
            }
        };
        let is_same = |source: &Arc<Kafka>| {
            source
                .brokers
                .split(',')
                .any(|one| cluster.brokers.split(',').any(|it| it.eq_ignore_ascii_case(one)))
        };
        Ok(Self { source: source.filter(is_same), cluster, lag: section.value("lag", Field::duration)? })
    }
}

impl Target {
    /// Why a step of the workflow may not write to this topic, as the end of a sentence about that step.
    pub fn objection_to(&self, topic: &str, workflow: &Workflow) -> Option<&'static str> {
        let Service::Kafka(kafka) = &self.service else { return None };
        if topic.starts_with(OWN_TOPIC_PREFIX) {
            return Some("writes to one of Oncebox's own topics. Name another.");
        }
        (kafka.source.as_ref().is_some_and(|source| source.covers(topic)) && workflow.covers_topic(topic)).then_some(
            "writes to a topic that its own workflow reads, so it could run without end. Name another topic, or \
             narrow `kafka.topics` or the workflow's `match.topic`.",
        )
    }
}
