//! Calls to outside services. One `send` gives a service at most one request to act on.

pub mod effect;
mod http;
mod kafka;
mod postgres;
mod smtp;
#[cfg(test)]
mod tests;

use std::time::Instant;

use effect::EffectTarget;
use http::{HttpTarget, credentials::Credentials};
pub use http::{
    clients::{call_from_core, cores},
    contract::fulfil,
    verdict::{Ending, retry_after_ms},
};
use kafka::KafkaClient;
use postgres::PostgresTarget;
use smtp::SmtpTarget;

use crate::{
    config::{Channel, Limits, Service, Target},
    model::{Contract, OperationKey, Problem, Reply, Request, Secrets, Verdict, is_out_of_open_files},
};

/// The kind of an I/O error, in words. Its own text can name the host.
fn kind_of(error: &std::io::Error) -> String {
    match is_out_of_open_files(error) {
        true => "Oncebox has reached its limit on open files".to_owned(),
        false => error.kind().to_string(),
    }
}

/// One attempt of an operation.
pub struct Sending<'a> {
    pub request: &'a Request,
    /// The step's, which says where the request's key goes.
    pub contract: &'a Contract,
    pub operation: OperationKey,
    /// When the operation was first claimed, by the journal. It is the same on every attempt.
    pub first_ms: i64,
    /// Past this, nothing may be sent. The effect must be impossible once the target's timeout has
    /// passed as well.
    pub send_by: Instant,
    pub keep_headers: bool,
}

/// A request that belongs to no step, such as a notice or a question for an AI model.
pub fn json_post(key: String, path: &str, body: &serde_json::Value) -> Request {
    let headers = vec![("content-type".to_owned(), "application/json".to_owned())];
    Request { key, method: "POST".to_owned(), path: path.to_owned(), headers, body: body.to_string().into() }
}

/// The target's secrets, as they were at the first call of this function. That call may read files.
pub fn secrets_of(target: &Target) -> &Secrets {
    target.secrets.get_or_init(|| match &target.service {
        Service::Http(http) => {
            let revealed = Credentials::new(http).and_then(|credentials| credentials.current());
            revealed.map_or_else(|_| http.variables.clone(), |revealed| revealed.secrets.clone())
        }
        Service::Smtp(smtp) => smtp::secrets(smtp),
        Service::Postgres(postgres) => postgres::secrets(postgres),
        Service::Kafka(_) | Service::Effect => Secrets::default(),
    })
}

pub enum Client {
    Http(Box<HttpTarget>),
    Smtp(Box<SmtpTarget>),
    Postgres(Box<PostgresTarget>),
    Kafka(Box<KafkaClient>),
    Effect(EffectTarget),
}

impl Client {
    /// Connects to nothing yet.
    pub fn new(target: &Target, limits: &Limits) -> Result<Self, Problem> {
        Ok(match &target.service {
            Service::Http(http) => Self::Http(HttpTarget::new(target, http, limits)?.into()),
            Service::Kafka(kafka) => Self::Kafka(KafkaClient::new(target, kafka).into()),
            Service::Effect => Self::Effect(EffectTarget::new(target, limits)?),
            Service::Smtp(smtp) => Self::Smtp(SmtpTarget::new(target, smtp, limits)?.into()),
            Service::Postgres(postgres) => {
                Self::Postgres(PostgresTarget::new(target, postgres, limits)?.into())
            }
        })
    }

    pub fn of_channel(channel: &Channel, limits: &Limits) -> Result<Self, Problem> {
        Self::new(&channel.destination.as_target(&channel.name)?, limits)
    }

    /// Returns by `send_by` plus the target's timeout. `None` if `send_by` had passed and nothing was sent.
    pub async fn send(&self, sending: &Sending<'_>) -> Option<Reply> {
        // Boxed, or every HTTP call's task would be as large as the largest kind's.
        match self {
            Self::Http(http) => http.send(sending).await,
            Self::Smtp(smtp) => Box::pin(smtp.send(sending)).await,
            Self::Postgres(postgres) => Box::pin(postgres.send(sending)).await,
            Self::Kafka(kafka) => Box::pin(kafka.send(sending)).await,
            Self::Effect(effect) => Box::pin(effect.send(sending)).await,
        }
    }

    /// A lookup. It carries no key, and must change nothing. The effect cannot be from before `since_ms`.
    pub async fn ask(&self, request: &Request, since_ms: i64) -> Reply {
        match self {
            Self::Http(http) => http.ask(request).await,
            Self::Smtp(_) => Reply::unanswered(Verdict::Rejected, "SMTP has no way to ask"),
            Self::Postgres(postgres) => postgres.ask(request).await,
            Self::Kafka(kafka) => kafka.ask(request, since_ms).await,
            Self::Effect(effect) => effect.ask(request).await,
        }
    }

    /// For a target that [has a probe](Target::has_probe). *Done* means that it is up.
    pub async fn probe(&self) -> Reply {
        match self {
            Self::Http(http) => http.probe().await,
            Self::Smtp(smtp) => smtp.probe().await,
            Self::Postgres(postgres) => postgres.probe().await,
            Self::Kafka(_) | Self::Effect(_) => Reply::unanswered(Verdict::Rejected, "it has no probe"),
        }
    }
}
