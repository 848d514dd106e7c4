//! The `targets` section: what every kind of target has.

mod contract;
mod destination;
mod http;
mod kafka;
mod login;
mod postgres;
mod preset;
mod proxy;
mod smtp;
mod tls;

use std::{sync::OnceLock, time::Duration};

pub use self::{destination::*, http::*, kafka::*, login::*, postgres::*, proxy::*, smtp::*, tls::*};
use super::{
    Steward,
    error::Mistake,
    field::{Field, Section},
    keys,
    rules::read_rules,
    units,
    yaml::Node,
};
use crate::{
    model::{Contract, Digest, Event, Secrets, short_hash},
    render::{
        outputs::identifier,
        rules::Rules,
        target::{Protocol, StepTarget},
        template::{self, CompileContext, Scope, Snippet},
    },
};

pub struct Target {
    pub name: String,
    pub timeout: Duration,
    pub concurrency: usize,
    /// For the whole group.
    pub rate: Option<Rate>,
    pub fair_by: Option<Snippet>,
    /// Failures in a row that pause it. `None` never does.
    pub pause_after: Option<usize>,
    /// For the steps that state none of their own.
    pub contract: Contract,
    rules: Rules,
    provider_id: Option<Snippet>,
    pub retry: Retry,
    pub service: Service,
    pub steward: Steward,
    /// Whether its calls carry `traceparent`.
    pub propagates_trace: bool,
    /// Filled by `secrets_of` when it is first asked, since reading a config reads no secret's file.
    pub secrets: OnceLock<Secrets>,
    account: Option<String>,
}

pub enum Service {
    Http(Http),
    Smtp(Smtp),
    Postgres(Postgres),
    Kafka(KafkaTarget),
    /// One that the program has registered under the target's name.
    Effect,
}

#[derive(Clone, Copy, Debug)]
pub struct Rate {
    pub count: u32,
    pub per: Duration,
}

impl Rate {
    /// Reads a rate such as `6/m`.
    pub fn parse(text: &str) -> Option<Self> {
        let (count, per) = text.split_once('/')?;
        let count = count.trim().parse::<u32>().ok().filter(|count| *count > 0)?;
        let per = units::duration(per.trim()).or_else(|| units::duration(&format!("1{}", per.trim())))?;
        (!per.is_zero()).then_some(Self { count, per })
    }

    pub fn per_second(self) -> f64 {
        f64::from(self.count) / self.per.as_secs_f64()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Retry {
    pub attempts: u32,
    pub initial: Duration,
    pub max: Duration,
    pub deadline: Duration,
}

impl Target {
    /// A hex digest of what decides where a call lands: the URL and the optional `account` label, never a credential.
    pub fn address(&self) -> String {
        let location = match &self.service {
            Service::Http(http) => http.url.to_string(),
            Service::Smtp(smtp) => smtp.location(),
            Service::Postgres(postgres) => postgres.location(),
            // A cluster's list of brokers changes, and a lookup must go on through that.
            Service::Kafka(_) => format!("kafka:{}", self.name),
            Service::Effect => format!("effect:{}", self.name),
        };
        let account = self.account.as_deref().unwrap_or_default();
        Digest::of_fields([b"oncebox address 1", location.as_bytes(), account.as_bytes()]).to_string()
    }

    /// Whether it can be asked if it is up without risking an operation.
    pub fn has_probe(&self) -> bool {
        !matches!(
            &self.service,
            Service::Http(Http { probe: None, .. }) | Service::Effect | Service::Kafka(_)
        )
    }

    /// A hash of the event's value of `fair_by`. Events that give no text or number are one tenant together.
    pub fn tenant_of(&self, event: Option<&Event>) -> u64 {
        let value =
            self.fair_by.as_ref().zip(event).and_then(|(code, event)| identifier(code, &Scope::event(event)));
        value.map_or(0, |value| short_hash(value.as_bytes()))
    }

    pub(super) fn read(name: &str, field: &Field) -> Result<Self, Mistake> {
        let merged: Node = preset::apply(field)?;
        let field = &field.with_node(&merged);
        let kinds = [
            ("http", (Protocol::Http, &keys::HTTP_TARGET)),
            ("smtp", (Protocol::Smtp, &keys::SMTP_TARGET)),
            ("postgres", (Protocol::Postgres, &keys::POSTGRES_TARGET)),
            ("kafka", (Protocol::Kafka, &keys::KAFKA_TARGET)),
            ("effect", (Protocol::Effect, &keys::EFFECT_TARGET)),
        ];
        let any_kind = field.section(&keys::ANY_TARGET)?;
        let (kind, table) = any_kind.required("type")?.choice(&kinds)?;
        let is_effect = matches!(kind, Protocol::Effect);
        if let Some(extra) =
            ["url", "tls"].into_iter().find_map(|key| any_kind.get(key)).filter(|_| is_effect)
        {
            return Err(
                extra.mistake("does not go with `type: effect`: the program makes its own connections.")
            );
        }
        let section = field.section(table)?;
        let read_contract = if is_effect { contract::read_of_effect } else { contract::read };
        let has_contract = !matches!(kind, Protocol::Kafka);
        let contract =
            if has_contract { section.value("idempotency", read_contract)? } else { Contract::None };
        let service = match kind {
            Protocol::Http => {
                let preset = section.optional("preset", Field::text)?;
                let is_slack = preset.is_some_and(|name| name.eq_ignore_ascii_case("slack"));
                Service::Http(Http { is_slack, ..Http::read(&section, &contract)? })
            }
            Protocol::Smtp => Service::Smtp(Smtp::read(&section)?),
            Protocol::Effect => Service::Effect,
            Protocol::Kafka => Service::Kafka(KafkaTarget::read(&section)?),
            Protocol::Postgres => Service::Postgres(Postgres::read(&section)?),
        };
        let context = CompileContext {
            label: field.path.clone(),
            names: Scope::RESPONSE,
            extra: &[],
            steps: &[],
            env: field.env,
        };
        let provider_id =
            |field: &Field| template::compile_expression(&field.template()?, &context.child("provider_id"));
        let fair_by = |field: &Field| {
            let context = CompileContext { names: Scope::EVENT, ..context.child("fair_by") };
            template::compile_expression(&field.template()?, &context)
        };
        let target = Self {
            name: name.to_owned(),
            timeout: section.value("timeout", Field::duration)?,
            concurrency: section.value("concurrency", |field| field.count(1..=10_000))? as usize,
            rate: section.optional("rate", read_rate)?,
            fair_by: section.optional("fair_by", fair_by)?,
            pause_after: read_pause_after(&section)?,
            contract,
            rules: Rules::compile(&read_rules(&section)?, &context)?,
            provider_id: section.optional("provider_id", provider_id)?,
            retry: read_retry(&section)?,
            service,
            steward: Steward::read(&section)?,
            propagates_trace: matches!(kind, Protocol::Http | Protocol::Effect)
                && section.value("propagate_trace", Field::boolean)?,
            secrets: OnceLock::new(),
            account: section.optional("account", Field::text)?,
        };
        if has_contract {
            section.value("idempotency", |field| target.read_contract(field))?;
        }
        Ok(target)
    }

    /// A contract that this kind of target can have.
    pub(super) fn read_contract(&self, field: &Field) -> Result<Contract, Mistake> {
        if matches!(self.service, Service::Effect) {
            return contract::read_of_effect(field);
        }
        let contract = contract::read(field)?;
        let objection = match (&self.service, &contract) {
            (Service::Http(http), contract) => http.objection(contract),
            (Service::Kafka(_), contract) => (*contract != Contract::None).then_some(
                "a Kafka target takes none: Oncebox reads the topic to see whether a record is there.",
            ),
            (_, Contract::None | Contract::Natural)
            | (Service::Effect, _)
            | (Service::Smtp(_), Contract::Key { .. })
            | (Service::Postgres(_), Contract::Transactional { .. }) => None,
            (Service::Smtp(_), _) => Some("an SMTP target takes `none`, `natural` or a mail `header`."),
            (Service::Postgres(_), _) => {
                Some("a Postgres target takes `none`, `natural` or `transactional`.")
            }
        };
        objection.map_or(Ok(contract), |why| Err(field.mistake(why)))
    }
}

impl StepTarget for Target {
    fn protocol(&self) -> Protocol {
        match self.service {
            Service::Http(_) => Protocol::Http,
            Service::Smtp(_) => Protocol::Smtp,
            Service::Postgres(_) => Protocol::Postgres,
            Service::Kafka(_) => Protocol::Kafka,
            Service::Effect => Protocol::Effect,
        }
    }

    fn contract(&self) -> &Contract {
        &self.contract
    }

    fn rules(&self) -> &Rules {
        &self.rules
    }

    fn provider_id(&self) -> Option<&Snippet> {
        self.provider_id.as_ref()
    }
}

/// Reads the `pause_after` of a target or a workflow.
pub(super) fn read_pause_after(section: &Section) -> Result<Option<usize>, Mistake> {
    section.value("pause_after", |field| {
        field.parsed("a whole number from 1 to 1000, or `never`", |text| {
            match text.strip_suffix(".0").unwrap_or(text) {
                word if word.eq_ignore_ascii_case("never") => Some(None),
                number => number.parse().ok().filter(|count| (1..=1000).contains(count)).map(Some),
            }
        })
    })
}

fn read_rate(field: &Field) -> Result<Rate, Mistake> {
    field.parsed("a count per time, such as 100/s, 6/m or 190/10s", Rate::parse)
}

fn read_retry(target: &Section) -> Result<Retry, Mistake> {
    let section = target.section("retry", &keys::RETRY)?;
    let (initial, max) = (section.value("initial", Field::duration)?, section.value("max", Field::duration)?);
    // A default gives way to the bound that the user did state.
    let (initial, max) = match (section.get("initial"), section.get("max")) {
        (None, _) => (initial.min(max), max),
        (_, Some(field)) if max < initial => return Err(field.mistake("is shorter than `initial`.")),
        _ => (initial, max.max(initial)),
    };
    Ok(Retry {
        attempts: section.value("attempts", |field| field.count(1..=10_000))?,
        initial,
        max,
        deadline: section.value("deadline", Field::duration)?,
    })
}
