//! Asks a running instance.

use std::time::Duration;

use serde::Deserialize;

use super::SCOPE_HEADER;
use crate::{
    config::{Config, Secret},
    model::Problem,
    runtime::desk::Question,
    target::install_tls,
};

const CONNECT: Duration = Duration::from_secs(2);
/// Long enough for a scan of the receipts, or a repair.
const ANSWER: Duration = Duration::from_secs(600);
/// For a forwarded question that changes nothing: a frozen instance must not hang `status`.
const PEER_READ: Duration = Duration::from_secs(10);
const PEER_CHANGE: Duration = Duration::from_secs(60);

pub struct Client {
    http: reqwest::Client,
    token: Option<Secret>,
}

impl Client {
    pub fn new(config: &Config) -> Result<Self, Problem> {
        install_tls();
        let builder = || {
            let plain = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
            plain.retry(reqwest::retry::never()).connect_timeout(CONNECT).pool_idle_timeout(CONNECT)
        };
        // Plain HTTP must work on a host that has no CA certificates.
        let http = builder().build().or_else(|_| builder().tls_certs_only([]).build());
        Ok(Self {
            http: http.map_err(|error| Problem::new("UNAVAILABLE", error.to_string()))?,
            token: config.api.token.clone(),
        })
    }

    /// For the whole group.
    pub async fn ask<Q: Question>(&self, url: &str, question: &Q) -> Result<Q::Answer, Problem> {
        self.send(url, question, None).await
    }

    /// For that instance's own shards, if it belongs to the deployment `name`.
    pub async fn forward<Q: Question>(
        &self,
        url: &str,
        question: &Q,
        name: &str,
    ) -> Result<Q::Answer, Problem> {
        self.send(url, question, Some(name)).await
    }

    async fn send<Q: Question>(
        &self,
        url: &str,
        question: &Q,
        scope: Option<&str>,
    ) -> Result<Q::Answer, Problem> {
        let address = format!("{}{}", url.trim_end_matches('/'), question.path());
        let mut request = if Q::CHANGES {
            self.http.post(address).json(question)
        } else {
            self.http.get(address).query(question)
        };
        request = match scope {
            Some(name) => {
                request.header(SCOPE_HEADER, name).timeout(if Q::CHANGES { PEER_CHANGE } else { PEER_READ })
            }
            None => request.timeout(ANSWER),
        };
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.reveal()?);
        }
        let unavailable = |error: reqwest::Error| {
            let fate = if Q::CHANGES && !error.is_connect() {
                "The change may or may not count; look again"
            } else {
                "Nothing was changed"
            };
            let cause = if error.is_timeout() {
                "timed out"
            } else if error.is_connect() {
                "cannot connect"
            } else {
                "no readable reply"
            };
            Problem::new("UNAVAILABLE", format!("the instance at {url} did not answer ({cause}). {fate}."))
        };
        let response = request.send().await.map_err(unavailable)?;
        if response.status().is_success() {
            return response.json().await.map_err(unavailable);
        }
        #[derive(Deserialize)]
        struct Refusal {
            error: Problem,
        }
        Err(response.json::<Refusal>().await.map_err(unavailable)?.error)
    }
}
