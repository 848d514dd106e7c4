//! The top level of the file, and its small sections.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use super::{
    Api, Config, Expired, JournalKind, Kafka, Limits, Log, Mask, Notices, Retention, Target, Webhooks,
    Written,
    error::Mistake,
    field::{Field, Section},
    target::read_url,
    units::DAY,
    workflow::read_workflows,
};
use crate::model::{self, DecodeRules, Shape};

const KEYS: [&str; 18] = [
    "name",
    "data_dir",
    "listen",
    "advertise",
    "api",
    "mask",
    "notices",
    "journal",
    "kafka",
    "inbound",
    "decode",
    "targets",
    "workflows",
    "webhooks",
    "retention",
    "limits",
    "drain_timeout",
    "log",
];
const DRAIN_MARGIN: Duration = Duration::from_secs(10);

pub fn read(root: &Field) -> Result<Config, Mistake> {
    let top = root.section(&KEYS)?;
    let name = read_name(&top.required("name")?)?;
    let webhooks = Webhooks::read(&top)?;
    let inbound = read_inbound(&top, &webhooks)?;
    let kafka = top.optional("kafka", |field| Kafka::read(field, inbound))?;
    let targets = read_targets(&top.required("targets")?)?;
    let limits = top.section("limits", &["record", "json_depth", "response", "parked"])?;
    let longest_timeout = targets.iter().map(|target| target.timeout).max().unwrap_or_default();
    let workflows = read_workflows(&top.required("workflows")?, &targets, &webhooks)?;
    Ok(Config {
        name,
        data_dir: top.optional("data_dir", Field::file_path)?.unwrap_or_else(|| root.beside_config("./data")),
        listen: top.optional("listen", read_listen)?.unwrap_or((Ipv4Addr::LOCALHOST, 8686).into()),
        advertise: top.optional("advertise", read_advertise)?,
        api: Api::read(&top, &workflows)?,
        mask: Mask::read(&top)?,
        notices: Notices::read(&top, &targets)?,
        journal: read_journal(&top, kafka.is_some())?,
        kafka,
        inbound,
        decode: read_decode(&top, &limits)?,
        workflows,
        targets,
        webhooks,
        retention: read_retention(&top)?,
        limits: Limits {
            response_bytes: limits.optional("response", |field| field.size(1))?.unwrap_or(1 << 20) as usize,
            parked_bytes: limits.optional("parked", |field| field.size(1024))?.unwrap_or(256 << 20),
        },
        drain_timeout: top
            .optional("drain_timeout", Field::duration)?
            .unwrap_or(longest_timeout + DRAIN_MARGIN),
        log: read_log(&top)?,
        written: Written::of(&top),
    })
}

/// No dots, or `_oncebox.<name>.<topic>` could be the same for two deployments.
fn read_name(field: &Field) -> Result<String, Mistake> {
    let expected = "up to 64 ASCII letters, digits, `-` and `_`, starting with a letter or digit, since it becomes part of topic names and paths";
    field.parsed(expected, |name| {
        let fits = name.len() <= 64
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        fits.then(|| name.to_owned())
    })
}

pub(super) fn read_listen(field: &Field) -> Result<SocketAddr, Mistake> {
    field.parsed("an IP address and port, such as 127.0.0.1:8686", |text| {
        text.replace("localhost:", "127.0.0.1:").parse().ok()
    })
}

fn read_advertise(field: &Field) -> Result<String, Mistake> {
    let url = read_url(field)?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(field.mistake("is written to the journal, so it cannot hold credentials or a query."));
    }
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

fn read_journal(top: &Section, has_kafka: bool) -> Result<JournalKind, Mistake> {
    let Some(field) = top.get("journal") else {
        return Ok(if has_kafka { JournalKind::Kafka } else { JournalKind::Local });
    };
    match field.choice(&[("kafka", JournalKind::Kafka), ("local", JournalKind::Local)])? {
        JournalKind::Kafka if !has_kafka => {
            Err(field.mistake("needs a `kafka` section. Add one, or use `local`."))
        }
        kind => Ok(kind),
    }
}

fn read_inbound(top: &Section, webhooks: &Webhooks) -> Result<bool, Mistake> {
    let has_events = webhooks.endpoints.iter().any(|endpoint| endpoint.events.is_some());
    let Some(field) = top.get("inbound") else { return Ok(has_events || top.get("kafka").is_none()) };
    match field.boolean()? {
        false if has_events => Err(field.mistake("cannot be false while a webhook endpoint has `events`.")),
        inbound => Ok(inbound),
    }
}

fn read_targets(field: &Field) -> Result<Vec<Arc<Target>>, Mistake> {
    let entries = field.named_entries()?;
    if entries.is_empty() {
        return Err(field.mistake("needs at least one target."));
    }
    entries.iter().map(|entry| Target::read(entry.key, &entry.value).map(Arc::new)).collect()
}

fn read_decode(top: &Section, limits: &Section) -> Result<DecodeRules, Mistake> {
    let shapes = [
        ("auto", Shape::Auto),
        ("router", Shape::Router),
        ("router_envelope", Shape::RouterEnvelope),
        ("change", Shape::Change),
        ("row", Shape::Row),
        ("cloudevents", Shape::Cloudevents),
        ("message", Shape::Message),
        ("opaque", Shape::Opaque),
    ];
    let section = top.section("decode", &["shape", "id", "type", "key", "payload", "created_at"])?;
    let place = |key| {
        section.optional(key, |field| {
            model::Field::try_from(field.text()?).map_err(|fault| field.mistake(format!("{fault}.")))
        })
    };
    let default = DecodeRules::default();
    Ok(DecodeRules {
        shape: section.optional("shape", |field| field.choice(&shapes))?.unwrap_or(default.shape),
        id: place("id")?,
        kind: place("type")?,
        key: place("key")?,
        payload: place("payload")?,
        created_at: place("created_at")?,
        max_record_bytes: limits
            .optional("record", |field| field.size(1))?
            .map_or(default.max_record_bytes, |bytes| bytes as usize),
        max_json_depth: limits
            .optional("json_depth", |field| field.count(1..=120))?
            .map_or(default.max_json_depth, |depth| depth as usize),
    })
}

fn read_retention(top: &Section) -> Result<Retention, Mistake> {
    let section = top.section("retention", &["window", "bodies", "outbox_purged", "expired"])?;
    let choices = [("hold", Expired::Hold), ("skip", Expired::Skip)];
    Ok(Retention {
        window: section.optional("window", Field::duration)?.unwrap_or(30 * DAY),
        bodies: section.optional("bodies", Field::duration)?.unwrap_or(7 * DAY),
        outbox_purged: section.optional("outbox_purged", Field::boolean)?.unwrap_or(false),
        expired: section.optional("expired", |field| field.choice(&choices))?.unwrap_or(Expired::Hold),
    })
}

fn read_log(top: &Section) -> Result<Log, Mistake> {
    let section = top.section("log", &["format", "level"])?;
    let levels = ["error", "warn", "info", "debug", "trace"].map(|level| (level, level));
    Ok(Log {
        json: section
            .optional("format", |field| field.choice(&[("text", false), ("json", true)]))?
            .unwrap_or(false),
        level: section.optional("level", |field| field.choice(&levels))?.unwrap_or("info").to_owned(),
    })
}
