//! The `notices` section: who is told of holds and failed runs, and which model advises on holds.

use std::{sync::Arc, time::Duration};

use super::{
    Destination, Service, Target,
    error::Mistake,
    field::{Entry, Field, Section},
    keys,
    target::{Rate, read_url},
};

pub struct Notices {
    pub channels: Vec<Channel>,
    /// Where people open the console.
    pub console: Option<String>,
    pub cadence: Cadence,
    pub advice: Option<Adviser>,
}

#[derive(Clone, Copy)]
pub struct Cadence {
    /// How long a notice waits, so that similar ones go out together.
    pub wait_ms: i64,
    /// The gap that ends an outage.
    pub quiet_ms: i64,
    pub ageing_ms: i64,
    pub remind_ms: i64,
}

pub struct Channel {
    pub name: String,
    pub is_slack: bool,
    /// With `None`, the channel gets every notice.
    pub owners: Option<Vec<String>>,
    pub destination: Destination,
}

pub struct Adviser {
    pub target: Arc<Target>,
    pub model: String,
    /// The least time between two calls.
    pub gap: Duration,
}

impl Notices {
    pub(super) fn read(top: &Section, targets: &[Arc<Target>]) -> Result<Self, Mistake> {
        let section = top.section("notices", &keys::NOTICES)?;
        let ms = |key| section.value(key, Field::duration).map(|time| time.as_millis() as i64);
        let channels = section.optional("channels", Field::named_entries)?.unwrap_or_default();
        Ok(Self {
            channels: channels.iter().map(Channel::read).collect::<Result<_, _>>()?,
            console: section.optional("console", read_console)?,
            cadence: Cadence {
                wait_ms: ms("wait")?,
                quiet_ms: ms("quiet")?,
                ageing_ms: ms("ageing")?,
                remind_ms: ms("remind")?,
            },
            advice: section.optional("advice", |field| Adviser::read(field, targets))?,
        })
    }

    /// How often to look for something to send: a few times within the shortest wait.
    pub fn interval(&self) -> Duration {
        let Cadence { wait_ms, ageing_ms, remind_ms, .. } = self.cadence;
        Duration::from_millis((wait_ms.min(ageing_ms).min(remind_ms) / 4).clamp(50, 5_000) as u64)
    }
}

impl Channel {
    fn read(entry: &Entry) -> Result<Self, Mistake> {
        let section = entry.value.section(&keys::CHANNEL)?;
        let is_slack = section.required("type")?.choice(&[("webhook", false), ("slack", true)])?;
        if let Some(odd) = section.get("sign").or(section.get("auth")).filter(|_| is_slack) {
            return Err(odd.mistake("does not go with `type: slack`, whose URL is its only credential."));
        }
        let owners = |field: &Field| field.one_or_more()?.iter().map(Field::text).collect();
        Ok(Self {
            name: entry.key.to_owned(),
            is_slack,
            owners: section.optional("owners", owners)?,
            destination: Destination::read(&section)?,
        })
    }
}

impl Adviser {
    fn read(field: &Field, targets: &[Arc<Target>]) -> Result<Self, Mistake> {
        let section = field.section(&keys::ADVICE)?;
        let http = |name: &str| {
            targets
                .iter()
                .find(|target| target.name == name && matches!(target.service, Service::Http(_)))
                .cloned()
        };
        let rate = section
            .value("rate", |field| field.parsed("a count per time, such as 6/m", Rate::parse))?
            .per_second();
        Ok(Self {
            target: section.required("target")?.parsed("the name of a target with `type: http`", http)?,
            model: section.required("model")?.text()?,
            gap: Duration::from_secs_f64(1.0 / rate),
        })
    }
}

fn read_console(field: &Field) -> Result<String, Mistake> {
    let url = read_url(field)?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(field.mistake("goes into every notice, so it cannot hold credentials."));
    }
    Ok(url.into())
}
