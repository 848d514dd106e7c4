//! Asks a running instance.

use std::{sync::Arc, time::Duration};

use reqwest::{RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;

use super::{
    Refusal,
    peers::{INSTANCE_HEADER, SCOPE_HEADER},
};
use crate::{
    config::{Config, Secret},
    kafka::Cluster,
    model::Problem,
    runtime::{
        blocking,
        desk::{Question, StatusQuery, bad_request},
    },
    source::member_address,
    target::install_tls,
};

const TOKEN_VARIABLE: &str = "ONCEBOX_TOKEN";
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

pub(super) struct Forwarding<'a> {
    pub headers: Vec<(&'static str, String)>,
    /// Replaces the one in the body, which a release without named callers would journal.
    pub actor: Option<&'a str>,
}

impl Client {
    /// With the config's `api.token`.
    pub fn new(config: &Config) -> Result<Self, Problem> {
        Self::with_token(config.api.token.clone())
    }

    pub fn token_in_environment() -> Option<Secret> {
        let variable = std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty());
        variable.map(|token| Secret::text(TOKEN_VARIABLE, token))
    }

    pub fn with_token(token: Option<Secret>) -> Result<Self, Problem> {
        install_tls();
        let builder = || {
            let plain = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
            plain.retry(reqwest::retry::never()).connect_timeout(CONNECT).pool_idle_timeout(CONNECT)
        };
        // Plain HTTP must work on a host that has no CA certificates.
        let http = builder().build().or_else(|_| builder().tls_certs_only([]).build());
        Ok(Self { http: http.map_err(|error| Problem::new("UNAVAILABLE", error.to_string()))?, token })
    }

    /// For the whole group.
    pub async fn ask<Q: Question>(&self, url: &str, question: &Q) -> Result<Q::Answer, Problem> {
        self.send(url, question, None).await
    }

    /// Sends an inbound event. Says whether this request is the one that stored it.
    #[cfg(feature = "guard")]
    pub async fn submit(&self, url: &str, id: &str, event: &serde_json::Value) -> Result<bool, Problem> {
        let request = self.http.post(format!("{}/v1/events", url.trim_end_matches('/')));
        let request = request.header("idempotency-key", id).json(event).timeout(PEER_CHANGE);
        Ok(self.answer::<serde_json::Value>(request, url, true).await?["status"] == "created")
    }

    /// Whether an instance of this deployment answers there. One that has named callers may refuse to say more.
    pub async fn finds(&self, url: &str, config: &Config) -> bool {
        let forwarding = Forwarding { headers: vec![(SCOPE_HEADER, config.name.clone())], actor: None };
        match self.send(url, &StatusQuery {}, Some(forwarding)).await {
            Ok(_) => true,
            Err(problem) if problem.code == "TOKEN_REQUIRED" => {
                config.api.is_guarded() && config.api.token.is_none()
            }
            Err(problem) => problem.code == "INSTANCES_ONLY",
        }
    }

    /// Where some instance of the consumer group answers.
    pub async fn live_member(&self, cluster: Arc<Cluster>, config: &Config) -> Option<String> {
        let group = config.name.clone();
        let members = blocking(move || cluster.members(&group)).await.ok()?;
        for url in members.iter().filter_map(|member| member_address(member)) {
            if self.finds(url, config).await {
                return Some(url.to_owned());
            }
        }
        None
    }

    /// The hash of that instance's secret.
    pub(super) async fn shown_hash(&self, url: &str) -> Option<blake3::Hash> {
        let response = self.http.get(format!("{url}/healthz")).timeout(CONNECT).send().await.ok()?;
        blake3::Hash::from_hex(response.headers().get(INSTANCE_HEADER)?).ok()
    }

    pub(super) async fn send<Q: Question>(
        &self,
        url: &str,
        question: &Q,
        forwarding: Option<Forwarding<'_>>,
    ) -> Result<Q::Answer, Problem> {
        let address = format!("{}{}", url.trim_end_matches('/'), question.path());
        let mut request = match forwarding.as_ref().and_then(|it| it.actor) {
            _ if !Q::CHANGES => self.http.get(address).query(question),
            None => self.http.post(address).json(question),
            Some(name) => {
                let mut body = serde_json::to_value(question).map_err(bad_request)?;
                if let Some(actor) = body.get_mut("actor") {
                    *actor = name.into();
                }
                self.http.post(address).json(&body)
            }
        };
        request = request.timeout(match forwarding {
            None => ANSWER,
            Some(_) if Q::CHANGES => PEER_CHANGE,
            Some(_) => PEER_READ,
        });
        for (name, value) in forwarding.into_iter().flat_map(|it| it.headers) {
            request = request.header(name, value);
        }
        self.answer(request, url, Q::CHANGES).await
    }

    async fn answer<T: DeserializeOwned>(
        &self,
        mut request: RequestBuilder,
        url: &str,
        changes: bool,
    ) -> Result<T, Problem> {
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.reveal_token()?);
        }
        let unavailable = |cause: &str, may_count: bool| {
            let fate = match changes && may_count {
                true => "The change may or may not count; look again",
                false => "Nothing was changed",
            };
            Problem::new("UNAVAILABLE", format!("the instance at {url} did not answer ({cause}). {fate}."))
        };
        let failed = |error: reqwest::Error| match error {
            _ if error.is_builder() => unavailable("that is no URL such as http://127.0.0.1:8686", false),
            _ if error.is_timeout() => unavailable("timed out", !error.is_connect()),
            _ if error.is_connect() => unavailable("cannot connect", false),
            _ => unavailable("no readable reply", true),
        };
        let response = request.send().await.map_err(failed)?;
        let status = response.status();
        if status.is_success() {
            return response.json().await.map_err(failed);
        }
        Err(match response.json::<Refusal>().await {
            Ok(refusal) => refusal.error,
            Err(_) if status == StatusCode::NOT_FOUND => unavailable("its release lacks this route", false),
            // A proxy's sign-in page, or its own error.
            Err(_) => unavailable(&format!("no readable reply, status {status}"), status.is_server_error()),
        })
    }
}
