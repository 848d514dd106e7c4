//! The `kafka` section.

use std::collections::BTreeMap;

use regex_lite::Regex;
use reqwest::Url;

use super::{
    Security,
    error::Mistake,
    field::{Entry, Field, Section},
    keys,
    target::read_url,
};
use crate::model::Code;
pub use crate::model::is_topic_name;

pub const OWN_TOPIC_PREFIX: &str = "_oncebox.";
const DEBEZIUM_HEARTBEATS: &str = r"^__debezium-heartbeat\..*";
const MAX_METADATA_REFRESH_MS: u32 = 30_000;

/// librdkafka properties that the user may not set, with their aliases, and why.
const REFUSED: &[(&[&str], &str)] = &[
    (
        &[
            "enable.auto.commit",
            "auto.commit.enable",
            "auto.commit.interval.ms",
            "enable.auto.offset.store",
            "offset.store.method",
            "offset.store.path",
            "offset.store.sync.interval.ms",
        ],
        "Oncebox commits an offset only once its receipt is durable; an earlier commit could lose events",
    ),
    (
        &["auto.offset.reset"],
        "a silent reset would skip events or read old ones; `kafka.start` says where to begin",
    ),
    (&["acks", "request.required.acks"], "a claim must reach every in-sync replica before its call is made"),
    (
        &[
            "enable.idempotence",
            "enable.gapless.guarantee",
            "max.in.flight",
            "max.in.flight.requests.per.connection",
            "retries",
            "message.send.max.retries",
            "queuing.strategy",
        ],
        "journal writes must be idempotent and stay in order",
    ),
    (&["delivery.report.only.error"], "Oncebox waits for the acknowledgement of every journal write"),
    (&["isolation.level"], "records of an aborted transaction must never cause an effect"),
    (&["group.id"], "the consumer group is the config's `name`"),
    (&["client.id"], "Oncebox derives the client ID from the config's `name`"),
    (
        &["partition.assignment.strategy", "group.protocol.type"],
        "Oncebox relies on cooperative rebalancing to drain a shard before it moves",
    ),
    (&["transactional.id"], "the journal is fenced by log order, not by Kafka transactions"),
    (&["allow.auto.create.topics"], "a topic made with the broker's defaults could expire the journal"),
    (&["bootstrap.servers", "metadata.broker.list"], "the brokers are given in `kafka.brokers`"),
    (&["check.crcs"], "a damaged record must never be read as an event"),
    (&["enable.partition.eof"], "Oncebox decides for itself how it learns that it has caught up"),
    (&["topic.blacklist"], "it could hide a journal; narrow `kafka.topics` instead"),
];

/// They start at the config file, like every other path.
const PATHS: [&str; 5] = [
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.keystore.location",
    "ssl.crl.location",
];

pub struct Kafka {
    pub brokers: String,
    /// Names, or patterns starting with `^`. Empty if inbound events are the only source.
    pub topics: Vec<String>,
    pub start: Option<Start>,
    pub alongside: bool,
    pub two_replicas: TwoReplicas,
    /// Checked: nothing here weakens a guarantee.
    pub properties: BTreeMap<String, String>,
    pub security: Security,
    /// Kafka Connect's REST API, for `check --live`. Its userinfo is a secret.
    pub connect: Option<Url>,
    /// The broker is librdkafka's mock cluster, as in `demo`. No setting turns this on: only the
    /// hidden flag `--embedded-broker` does.
    pub is_embedded: bool,
    filters: Vec<TopicFilter>,
    accept_compaction: Vec<(String, TopicFilter)>,
    /// As written, and as read.
    heartbeats: Vec<(String, TopicFilter)>,
}

/// `earliest`, `latest` or `{ group: NAME }`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
    Group(String),
}

/// Which replicas must have a write, on a topic of Oncebox's own that has only two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TwoReplicas {
    Both,
    Either,
}

/// Whether `topics`, as `kafka.topics` once stated them, cover `topic`.
pub fn topics_cover(topics: &[String], topic: &str) -> bool {
    !topic.starts_with(OWN_TOPIC_PREFIX)
        && topics.iter().flat_map(|text| TopicFilter::new(text)).any(|filter| filter.covers(topic))
}

impl Kafka {
    /// Never true of a topic that starts with `_oncebox.`.
    pub fn covers(&self, topic: &str) -> bool {
        !topic.starts_with(OWN_TOPIC_PREFIX) && self.filters.iter().any(|filter| filter.covers(topic))
    }

    /// Always true of Oncebox's own inbound topic, which holds no records.
    pub fn accepts_compaction_of(&self, topic: &str) -> bool {
        topic.starts_with(OWN_TOPIC_PREFIX)
            || self.accept_compaction.iter().any(|(_, filter)| filter.covers(topic))
    }

    pub fn watches_heartbeats(&self) -> bool {
        !self.heartbeats.is_empty()
    }

    /// Whether `kafka.heartbeats` says which, and so they are meant to be readable.
    pub fn names_heartbeats(&self) -> bool {
        self.heartbeats.iter().any(|(text, _)| text != DEBEZIUM_HEARTBEATS)
    }

    pub fn has_heartbeats_on(&self, topic: &str) -> bool {
        self.heartbeats.iter().any(|(_, filter)| filter.covers(topic))
    }

    /// The entries of `kafka.heartbeats` that match none of `topics`.
    pub fn heartbeats_without(&self, topics: &[&String]) -> Vec<String> {
        let unmatched =
            self.heartbeats.iter().filter(|(_, filter)| !topics.iter().any(|topic| filter.covers(topic)));
        unmatched.map(|(text, _)| text.clone()).collect()
    }

    /// A cluster that is only written to.
    pub(super) fn of_target(section: &Section) -> Result<Self, Mistake> {
        let brokers: Vec<_> =
            section.required("brokers")?.one_or_more()?.iter().map(read_brokers).collect::<Result<_, _>>()?;
        Ok(Self {
            brokers: brokers.join(","),
            topics: Vec::new(),
            start: None,
            alongside: false,
            two_replicas: TwoReplicas::Both,
            properties: section.optional("properties", read_properties)?.unwrap_or_default(),
            security: Security::read(section)?,
            connect: None,
            is_embedded: false,
            filters: Vec::new(),
            accept_compaction: Vec::new(),
            heartbeats: Vec::new(),
        })
    }

    pub(super) fn read(field: &Field, inbound: bool) -> Result<Self, Mistake> {
        let section = field.section(&keys::KAFKA)?;
        let cluster = Self::of_target(&section)?;
        let stated = if inbound { section.get("topics") } else { Some(section.required("topics")?) };
        let (topics, filters): (Vec<_>, _) =
            stated.as_ref().map(read_filters).transpose()?.unwrap_or_default().into_iter().unzip();
        let heartbeats = match section.get("heartbeats").map(|field| field.boolean().map_err(|_| field)) {
            Some(Err(field)) => read_filters(&field)?,
            Some(Ok(false)) => Vec::new(),
            // Inbound events come from no Debezium.
            None if topics.is_empty() => Vec::new(),
            Some(Ok(true)) | None => {
                let filter = TopicFilter::new(DEBEZIUM_HEARTBEATS).expect("it is a valid pattern");
                vec![(DEBEZIUM_HEARTBEATS.to_owned(), filter)]
            }
        };
        Ok(Self {
            topics,
            start: section.optional("start", read_start)?,
            alongside: section.value("alongside", Field::boolean)?,
            two_replicas: section.value("two_replicas", |field| {
                field.choice(&[("both", TwoReplicas::Both), ("either", TwoReplicas::Either)])
            })?,
            accept_compaction: section.optional("accept_compaction", read_filters)?.unwrap_or_default(),
            connect: section.optional("connect", read_url)?,
            filters,
            heartbeats,
            ..cluster
        })
    }
}

pub(super) enum TopicFilter {
    Name(String),
    Pattern(Regex),
}

impl TopicFilter {
    pub fn new(text: &str) -> Result<Self, String> {
        if text.starts_with('^') {
            Regex::new(text).map(Self::Pattern).map_err(|error| format!("not a valid pattern: {error}."))
        } else if text.starts_with(OWN_TOPIC_PREFIX) {
            Err(format!("topics that start with `{OWN_TOPIC_PREFIX}` are Oncebox's own, and never a source."))
        } else if is_topic_name(text) {
            Ok(Self::Name(text.to_owned()))
        } else {
            Err(r"not a topic name. Write several as a list, and start a pattern with `^`, as in '^outbox\.event\..*'.".to_owned())
        }
    }

    pub fn covers(&self, topic: &str) -> bool {
        match self {
            Self::Name(name) => name == topic,
            Self::Pattern(pattern) => pattern.is_match(topic),
        }
    }
}

fn read_filters(field: &Field) -> Result<Vec<(String, TopicFilter)>, Mistake> {
    let read = |topic: &Field| {
        let text = topic.text()?;
        let filter = TopicFilter::new(&text).map_err(|fault| topic.mistake(fault))?;
        Ok((text, filter))
    };
    field.one_or_more()?.iter().map(read).collect()
}

fn read_brokers(field: &Field) -> Result<String, Mistake> {
    // The list appears in logs and errors, so it must not carry a password.
    field.parsed("host:port, or several separated by commas; credentials go in `kafka.sasl`", |text| {
        let brokers: Vec<_> = text.split([',', ' ']).filter(|broker| !broker.is_empty()).collect();
        (!brokers.is_empty() && !text.contains('@')).then(|| brokers.join(","))
    })
}

fn read_start(field: &Field) -> Result<Start, Mistake> {
    if field.is_map() {
        return Ok(Start::Group(field.section(&keys::START)?.required("group")?.text()?));
    }
    let choices =
        [("earliest", Some(Start::Earliest)), ("latest", Some(Start::Latest)), ("{ group: NAME }", None)];
    field.choice(&choices)?.ok_or_else(|| field.mistake("write `{ group: NAME }` without quotes."))
}

fn read_properties(field: &Field) -> Result<BTreeMap<String, String>, Mistake> {
    let mut properties = BTreeMap::new();
    let entries = field.named_entries()?;
    let protocols = ["classic", "consumer"].map(|name| (name, name));
    let stated = entries.iter().find(|entry| entry.key == "group.protocol");
    let protocol = stated.map_or(Ok("classic"), |entry| entry.value.choice(&protocols))?;
    for Entry { key, at, value } in entries {
        // librdkafka also takes each topic property with the prefix `topic.`.
        let spellings = [key, key.strip_prefix("topic.").unwrap_or(key)];
        let refusal =
            REFUSED.iter().find(|(names, _)| spellings.iter().any(|spelling| names.contains(spelling)));
        let refuse = |message: String| field.mistake_at(at, message).coded(Code::ConfigUnsafeProperty);
        if let Some((_, reason)) = refusal {
            return Err(refuse(format!("`{key}` cannot be set: {reason}. Remove it.")));
        }
        let mut text = match (key, protocol) {
            ("group.protocol", _) => protocol.to_owned(),
            // An empty one would quietly make the member a dynamic one.
            ("group.instance.id", _) if !value.source()?.is_empty() => value.text()?,
            ("group.remote.assignor", "classic") => {
                return Err(refuse(format!(
                    "`{key}` needs `group.protocol: consumer`. Set that, or remove it."
                )));
            }
            ("session.timeout.ms" | "heartbeat.interval.ms", "consumer") => {
                return Err(value.mistake_at(
                    at,
                    format!("with `group.protocol: consumer` the broker sets it, as `group.consumer.{key}`. Remove it."),
                ));
            }
            _ => value.exact_text()?,
        };
        if PATHS.contains(&key) && !["", "probe"].contains(&text.as_str()) {
            text = value.file_path()?.display().to_string();
        }
        if key == "topic.metadata.refresh.interval.ms" {
            let too_slow = format!(
                "`{key}` must be from 1 to {MAX_METADATA_REFRESH_MS}, so that a new topic is noticed within 30 s."
            );
            text = value.count(1..=MAX_METADATA_REFRESH_MS).map_err(|_| refuse(too_slow))?.to_string();
        }
        properties.insert(key.to_owned(), text);
    }
    Ok(properties)
}
