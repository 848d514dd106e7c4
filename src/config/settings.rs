//! The top level of the file, and its small sections.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use super::{
    Api, Config, Expired, JournalKind, Kafka, Limits, Log, Mask, Names, Notices, Recognition, Registry,
    Retention, Target, Webhooks, Written,
    error::Mistake,
    field::{Field, Section},
    keys,
    target::read_url,
    workflow::read_workflows,
};
use crate::model::{self, DecodeRules, Shape};

const DRAIN_MARGIN: Duration = Duration::from_secs(10);

pub fn read(root: &Field) -> Result<Config, Mistake> {
    let top = root.section(&keys::TOP)?;
    let name = read_name(&top.required("name")?)?;
    // It is checked even if nothing uses it.
    super::Proxies::of(&top)?;
    let webhooks = Webhooks::read(&top)?;
    let inbound = read_inbound(&top, &webhooks)?;
    let kafka = top.optional("kafka", |field| Kafka::read(field, inbound))?;
    let targets = read_targets(&top.required("targets")?)?;
    let limits = top.section("limits", &keys::LIMITS)?;
    let longest_timeout = targets.iter().map(|target| target.timeout).max().unwrap_or_default();
    let workflows = read_workflows(&top.required("workflows")?, &targets, &webhooks)?;
    let data_dir = top.value("data_dir", Field::file_path)?;
    let registry = top.optional("registry", |field| Registry::read(field, Some(&data_dir)))?;
    let decode = read_decode(&top, &limits, registry.as_ref())?;
    Ok(Config {
        names: Names::read(&top, &name, &workflows, &webhooks)?,
        name,
        data_dir,
        listen: top.value("listen", read_listen)?,
        advertise: top.optional("advertise", read_advertise)?,
        api: Api::read(&top, &workflows)?,
        mask: Mask::read(&top)?,
        notices: Notices::read(&top, &targets)?,
        journal: read_journal(&top, kafka.is_some())?,
        recognition: top.value("recognition", |field| {
            field.choice(&[("deployment", Recognition::Deployment), ("partition", Recognition::Partition)])
        })?,
        kafka,
        inbound,
        decode,
        registry,
        workflows,
        targets,
        webhooks,
        retention: read_retention(&top)?,
        limits: Limits {
            response_bytes: limits.value("response", |field| field.size(1))? as usize,
            parked_bytes: limits.optional("parked", |field| field.size(1024))?,
            parked_total_bytes: limits.value("parked_total", |field| field.size(1024))?,
        },
        drain_timeout: top
            .optional("drain_timeout", Field::duration)?
            .unwrap_or(longest_timeout + DRAIN_MARGIN),
        log: read_log(&top)?,
        unused_proxy: super::target::unused_proxy_note(&top),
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

fn read_decode(top: &Section, limits: &Section, registry: Option<&Registry>) -> Result<DecodeRules, Mistake> {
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
    let section = top.section("decode", &keys::DECODE)?;
    let place = |key| {
        section.optional(key, |field| {
            model::Field::try_from(field.text()?).map_err(|fault| field.mistake(format!("{fault}.")))
        })
    };
    Ok(DecodeRules {
        shape: section.value("shape", |field| field.choice(&shapes))?,
        id: place("id")?,
        kind: place("type")?,
        key: place("key")?,
        payload: place("payload")?,
        created_at: place("created_at")?,
        logical_types: section.optional("logical_types", Field::boolean)?,
        schemas: registry.map(|registry| registry.schemas.clone() as _),
        max_record_bytes: limits.value("record", |field| field.size(1))? as usize,
        max_json_depth: limits.value("json_depth", |field| field.count(1..=120))? as usize,
    })
}

fn read_retention(top: &Section) -> Result<Retention, Mistake> {
    let section = top.section("retention", &keys::RETENTION)?;
    let choices = [("hold", Expired::Hold), ("skip", Expired::Skip)];
    Ok(Retention {
        window: section.value("window", Field::duration)?,
        bodies: section.value("bodies", Field::duration)?,
        outbox_purged: section.value("outbox_purged", Field::boolean)?,
        expired: section.value("expired", |field| field.choice(&choices))?,
    })
}

fn read_log(top: &Section) -> Result<Log, Mistake> {
    let section = top.section("log", &keys::LOG)?;
    let levels = ["error", "warn", "info", "debug", "trace"].map(|level| (level, level));
    Ok(Log {
        json: section.value("format", |field| field.choice(&[("text", false), ("json", true)]))?,
        level: section.value("level", |field| field.choice(&levels))?.to_owned(),
    })
}
