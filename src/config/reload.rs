//! What differs between the running config and the file as it is now.

use std::collections::BTreeMap;

use super::{
    Config, Login,
    field::Section,
    yaml::{Kind, Node},
};
use crate::model::Digest;

/// Digests of the sections that hold secrets or compiled code, and so cannot be compared as values.
#[derive(Clone, Default)]
pub struct Written {
    api_token: Option<Digest>,
    kafka_tls: Option<Digest>,
    kafka_sasl: Option<Digest>,
    proxy: Option<Digest>,
    targets: BTreeMap<String, Digest>,
}

impl Written {
    pub(super) fn of(top: &Section) -> Self {
        let entries = |key| top.get(key).and_then(|field| field.entries().ok()).unwrap_or_default();
        let part = |section, key| {
            entries(section).iter().find(|entry| entry.key == key).map(|entry| digest(entry.value.node))
        };
        let targets = entries("targets");
        Self {
            api_token: part("api", "token"),
            kafka_tls: part("kafka", "tls"),
            kafka_sasl: part("kafka", "sasl"),
            proxy: top.get("proxy").map(|field| digest(field.node)),
            targets: targets.iter().map(|entry| (entry.key.to_owned(), digest(entry.value.node))).collect(),
        }
    }
}

impl Config {
    /// The keys that `newer` changes, and that only a start reads.
    pub fn changes_that_need_a_restart(&self, newer: &Self) -> Vec<&'static str> {
        let mut changes = vec![
            ("name", self.name != newer.name),
            ("data_dir", self.data_dir != newer.data_dir),
            ("listen", self.listen != newer.listen),
            ("advertise", self.advertise != newer.advertise),
            ("api.token", self.written.api_token != newer.written.api_token),
            ("journal", self.journal != newer.journal),
            ("recognition", self.recognition != newer.recognition),
            ("kafka", self.kafka.is_some() != newer.kafka.is_some()),
            ("webhooks.listen", self.webhooks.listen != newer.webhooks.listen),
            ("log.format", self.log.json != newer.log.json),
            ("log.level", self.log.level != newer.log.level),
        ];
        if let (Some(old), Some(new)) = (&self.kafka, &newer.kafka) {
            let login = old.security.sasl.as_ref().map(|sasl| &sasl.login);
            let fetches_tokens = login.is_some_and(Login::may_use_proxy);
            changes.extend([
                ("kafka.brokers", old.brokers != new.brokers),
                ("kafka.topics", old.topics != new.topics),
                ("kafka.start", old.start != new.start),
                ("kafka.alongside", old.alongside != new.alongside),
                ("kafka.two_replicas", old.two_replicas != new.two_replicas),
                ("kafka.tls", self.written.kafka_tls != newer.written.kafka_tls),
                ("kafka.sasl", self.written.kafka_sasl != newer.written.kafka_sasl),
                ("proxy", fetches_tokens && self.written.proxy != newer.written.proxy),
                ("kafka.properties", old.properties != new.properties),
            ]);
        }
        changes.into_iter().filter_map(|(key, differs)| differs.then_some(key)).collect()
    }

    /// Whether both files say the same of the target.
    pub fn has_same_target(&self, other: &Self, name: &str) -> bool {
        self.written.targets.get(name) == other.written.targets.get(name)
    }
}

/// Positions are left out, so that an edit further up changes nothing.
pub(super) fn digest(node: &Node) -> Digest {
    let (kind, parts) = match &node.kind {
        Kind::Null => ("null", Vec::new()),
        Kind::Scalar { text, plain } => {
            (if *plain { "plain" } else { "quoted" }, vec![Digest::of(text.as_bytes())])
        }
        Kind::List(items) => ("list", items.iter().map(digest).collect()),
        Kind::Map(members) => (
            "map",
            members
                .iter()
                .flat_map(|member| [Digest::of(member.key.as_bytes()), digest(&member.value)])
                .collect(),
        ),
    };
    Digest::of_fields([kind.as_bytes()].into_iter().chain(parts.iter().map(|part| &part.0[..])))
}
