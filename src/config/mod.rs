//! Reads and validates the config file. What it builds to make requests and read replies is in `render`.
//!
//! No error made here quotes a value or a line of the file, since either may be a secret.

mod api;
#[cfg(feature = "aws")]
mod aws;
pub mod document;
mod error;
mod field;
mod headers;
mod inventory;
mod kafka;
mod kafka_security;
mod keys;
mod mask;
mod names;
mod notices;
mod oversight;
mod registry;
mod reload;
mod rules;
mod secret;
mod settings;
mod target;
#[cfg(test)]
mod tests;
mod units;
mod webhook_events;
mod webhooks;
mod workflow;
mod yaml;

use std::{
    fs::File,
    io::Read,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

#[cfg(feature = "aws")]
pub use self::aws::{Aws, is_aws_name};
#[cfg(fuzzing)]
pub use self::yaml::text_of;
pub use self::{
    api::*,
    error::ConfigError,
    inventory::*,
    kafka::*,
    kafka_security::*,
    keys::{json_schema, reference_page},
    mask::*,
    names::*,
    notices::*,
    oversight::*,
    registry::*,
    reload::Written,
    secret::*,
    target::*,
    units::duration,
    webhooks::*,
    workflow::*,
};
// The types that a loaded config is made of.
pub use crate::render::{
    ai::completion_text,
    batch::{Batching, SQL_BATCH},
    confirm::Confirm,
    definition::{OnReject, Ordering},
    lateness::is_older,
    lookup::{Answer, Lookup, Timing},
    precondition::{Otherwise, Precondition},
    record::{ID_HEADER, RECORD_KEY},
    step::Step,
    template::Earlier,
    wait::Wait as WaitStep,
    webhook_events::{EventLabels, SameBody, WebhookEvents},
};
use crate::{
    model::{DecodeRules, Shape},
    render::environment::Env,
};

/// What `oncebox init` writes.
pub const STARTER: &str = include_str!("starter.yaml");

const INBOUND_PREFIX: &str = "_oncebox._inbound.";

pub fn is_inbound(topic: &str) -> bool {
    topic.starts_with(INBOUND_PREFIX)
}

/// The `name` of the deployment whose inbound topic this is.
pub fn inbound_owner(topic: &str) -> Option<&str> {
    topic.strip_prefix(INBOUND_PREFIX)
}

/// One word of a command that is printed to be pasted.
pub fn shell_word(text: &str) -> String {
    match !text.is_empty() && text.chars().all(|next| next.is_alphanumeric() || "/._-:,".contains(next)) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

pub struct Config {
    pub name: String,
    pub data_dir: PathBuf,
    pub listen: SocketAddr,
    /// The base URL at which other instances reach this one.
    pub advertise: Option<String>,
    pub api: Api,
    pub mask: Mask,
    pub notices: Notices,
    pub journal: JournalKind,
    pub recognition: Recognition,
    pub kafka: Option<Kafka>,
    /// Whether it takes inbound events. Default: without Kafka, or with an endpoint that has `events`.
    pub inbound: bool,
    pub decode: DecodeRules,
    pub registry: Option<Registry>,
    pub targets: Vec<Arc<Target>>,
    pub workflows: Vec<Arc<Workflow>>,
    pub webhooks: Webhooks,
    pub names: Names,
    pub retention: Retention,
    pub limits: Limits,
    /// Default: the longest target timeout plus 10 s.
    pub drain_timeout: Duration,
    pub log: Log,
    pub written: Written,
    /// Says so if the environment names a proxy that the file ignores.
    pub unused_proxy: Option<String>,
}

impl Config {
    /// The shard that inbound events belong to. No record is ever written to it.
    pub fn inbound_topic(&self) -> String {
        format!("{INBOUND_PREFIX}{}", self.name)
    }

    /// Inbound events are written by Oncebox, in a shape that `decode` has no say in. It is opaque, so
    /// that no payload is taken for something that Debezium has wrapped.
    pub fn decode_rules(&self, topic: &str) -> std::borrow::Cow<'_, DecodeRules> {
        let DecodeRules { max_record_bytes, max_json_depth, .. } = self.decode;
        match is_inbound(topic) {
            true => std::borrow::Cow::Owned(DecodeRules {
                shape: Shape::Opaque,
                max_record_bytes,
                max_json_depth,
                ..DecodeRules::default()
            }),
            false => std::borrow::Cow::Borrowed(&self.decode),
        }
    }

    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(&read_text(path)?, path, &|name| std::env::var(name).ok())
    }

    /// Also lists the file's secrets.
    pub fn load_with_inventory(path: &Path) -> Result<(Self, Inventory), ConfigError> {
        let (text, env) = (read_text(path)?, |name: &str| std::env::var(name).ok());
        with_root(&text, path, &env, |root| Ok((settings::read(root)?, Inventory::of(root))))
    }

    /// Reads nothing but `env`. `path` names the file in errors and anchors relative paths.
    pub fn parse(text: &str, path: &Path, env: &dyn Fn(&str) -> Option<String>) -> Result<Self, ConfigError> {
        with_root(text, path, env, settings::read)
    }
}

fn read_text(path: &Path) -> Result<String, ConfigError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(yaml::MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| ConfigError::unreadable(path, &error))?;
    yaml::text_of(&bytes).map_err(|mistake| ConfigError::in_file(mistake, path))
}

fn with_root<T>(
    text: &str,
    path: &Path,
    env: Env,
    read: impl FnOnce(&field::Field) -> Result<T, error::Mistake>,
) -> Result<T, ConfigError> {
    let directory = path.parent().unwrap_or(Path::new(""));
    yaml::parse(text)
        .and_then(|root| read(&field::Field::root(&root, env, directory)))
        .map_err(|mistake| ConfigError::in_file(mistake, path))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JournalKind {
    Kafka,
    Local,
}

/// Where an event ID or a business identity counts as known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recognition {
    Deployment,
    Partition,
}

pub struct Retention {
    /// Default 30d.
    pub window: Duration,
    /// Default 7d.
    pub bodies: Duration,
    /// The user declares that outbox rows are deleted within the window.
    pub outbox_purged: bool,
    /// For an unknown event at or before the horizon. Default hold.
    pub expired: Expired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expired {
    Hold,
    Skip,
}

/// `limits.record` and `limits.json_depth` end up in `Config::decode`.
pub struct Limits {
    /// `limits.response`, default 1 MiB.
    pub response_bytes: usize,
    /// `limits.parked`, for each shard.
    pub parked_bytes: Option<u64>,
    /// `limits.parked_total`, for the instance.
    pub parked_total_bytes: u64,
}

impl Limits {
    /// What one of an instance's `shards` may park, while the others have parked `elsewhere`. An eighth of the total
    /// is kept in equal parts, so that one shard's trouble cannot stop the others from reading.
    pub fn parking_cap(&self, shards: usize, elsewhere: u64) -> u64 {
        let (total, kept) = (self.parked_total_bytes, self.parked_total_bytes / 8);
        let left = (total - kept).saturating_sub(elsewhere).max(kept / shards.max(1) as u64).max(1);
        self.parked_bytes.unwrap_or(u64::MAX).min(left)
    }
}

pub struct Log {
    pub json: bool,
    pub level: String,
}
