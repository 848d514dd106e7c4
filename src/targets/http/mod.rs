//! The HTTP target.

#[cfg(feature = "aws")]
mod aws;
pub(super) mod clients;
pub(super) mod contract;
pub(super) mod credentials;
mod failure;
mod issuer;
pub(super) mod oauth;
pub(super) mod renewal;
mod response;
mod sign;
pub(super) mod verdict;

use std::time::{Duration, Instant, SystemTime};

use clients::Clients;
use contract::NOT_HTTP;
use credentials::{Credentials, Revealed};
use issuer::Issuer;
use reqwest::{
    Method, Url,
    header::{CONTENT_LENGTH, HeaderValue},
};
use tokio::time::timeout_at;
use verdict::Ending;

use super::Sending;
use crate::{
    config::{Http, Limits, Target},
    model::{Contract, Problem, Reply, Request},
    net::proxy,
};

/// How often one attempt offers its request to a server that keeps turning it away.
const MAX_OFFERS: usize = 8;
const TURNED_AWAY: &str = "the server turned the request away without reading it";

pub struct HttpTarget {
    clients: Clients,
    url: Url,
    credentials: Credentials,
    issuer: Option<Issuer>,
    probe: Option<Request>,
    timeout: Duration,
    response_bytes: usize,
}

struct Exchange<'a> {
    request: &'a Request,
    /// `None` for a lookup or a probe, which carry no key and no webhook's signature.
    contract: Option<&'a Contract>,
    send_by: Instant,
    keep_headers: bool,
}

impl HttpTarget {
    pub fn new(target: &Target, http: &Http, limits: &Limits) -> Result<Self, Problem> {
        Ok(Self {
            credentials: Credentials::new(http)?,
            clients: Clients::new(target, http)?,
            issuer: Issuer::of(target, http),
            url: proxy::address(http.proxy.as_deref(), &http.url),
            probe: http.probe.clone(),
            timeout: target.timeout,
            response_bytes: limits.response_bytes,
        })
    }

    /// One attempt. `None` if `send_by` had passed and nothing was sent.
    pub async fn send(&self, sending: &Sending<'_>) -> Option<Reply> {
        let Sending { request, contract, send_by, keep_headers, .. } = *sending;
        self.exchange(Exchange { request, contract: Some(contract), send_by, keep_headers }).await
    }

    pub async fn ask(&self, request: &Request) -> Reply {
        let send_by = Instant::now() + self.timeout;
        let reply = self.exchange(Exchange { request, contract: None, send_by, keep_headers: true }).await;
        reply.unwrap_or_else(|| failure(Ending::NeverSent, "not sent in time"))
    }

    pub async fn probe(&self) -> Reply {
        self.ask(self.probe.as_ref().expect("only a target with a probe is probed")).await
    }

    async fn exchange(&self, exchange: Exchange<'_>) -> Option<Reply> {
        let Exchange { contract, send_by, keep_headers, .. } = exchange;
        let credentials = match self.credentials.current() {
            Ok(credentials) => credentials,
            Err(problem) => return Some(failure(Ending::NeverSent, problem.to_string())),
        };
        let mut outgoing = match self.build(&exchange, &credentials) {
            Ok(outgoing) => outgoing,
            Err(why) => return Some(failure(Ending::Malformed, why)),
        };
        let (pools, mut lease) = (self.clients.current(), None);
        if let Some(issuer) = &self.issuer {
            if Instant::now() >= send_by {
                return None;
            }
            match issuer.lease(&pools.tokens, &credentials.token_request, send_by).await {
                Ok(issued) => lease = Some(issued),
                Err(reply) => return Some(*reply),
            }
        }
        let client = if contract == Some(&Contract::None) { &pools.keyless } else { &pools.repeatable };
        let authorise = |outgoing: &mut _| lease.as_ref().map_or(Ok(()), |lease| lease.authorise(outgoing));
        if let Err(why) = authorise(&mut outgoing) {
            return Some(failure(Ending::Malformed, why));
        }
        // Building it again is rare, and spares every call a copy.
        let spares = (1..MAX_OFFERS).map_while(|_| {
            let mut spare = self.build(&exchange, &credentials).ok()?;
            authorise(&mut spare).ok().and(Some(spare))
        });
        let offers = std::iter::once(outgoing).chain(spares);
        let (incoming, deadline) = match self.offer(client, offers, send_by).await {
            Ok(answered) => answered,
            Err(ended) => return ended.map(|(ending, cause)| failure(ending, cause)),
        };
        let (status, retry_after_ms) = (incoming.status().as_u16(), response::retry_after_ms(&incoming));
        let is_token_stale = lease.as_ref().is_some_and(|lease| lease.turned_out_stale(status));
        let mut secrets = credentials.secrets.clone();
        if let Some(lease) = &lease {
            secrets.extend(lease.secrets());
        }
        let response = response::read(incoming, self.response_bytes, deadline, keep_headers).await;
        let ending = if is_token_stale { Ending::StaleToken } else { Ending::of_status(status, contract) };
        let cause = is_token_stale.then(|| "the access token is no longer accepted".to_owned());
        Some(Reply { retry_after_ms, cause, secrets, ..ending.with_response(response) })
    }

    /// Sends each copy of a request only if the server has turned the one before away. Returns the response with
    /// the deadline for its body. The error is `None` if `send_by` had passed before the first.
    async fn offer(
        &self,
        client: &reqwest::Client,
        copies: impl Iterator<Item = reqwest::Request>,
        send_by: Instant,
    ) -> Result<(reqwest::Response, tokio::time::Instant), Option<(Ending, String)>> {
        let (mut deadline, mut ended) = (None, None);
        for outgoing in copies {
            let has_body = outgoing.body().is_some();
            // Nothing that can take time may come between this check and the call.
            let now = Instant::now();
            if now >= send_by {
                break;
            }
            let deadline = *deadline.get_or_insert((now + self.timeout).into());
            match timeout_at(deadline, client.execute(outgoing)).await {
                Ok(Ok(incoming)) => return Ok((incoming, deadline)),
                Ok(Err(error)) if failure::is_turned_away(&error, has_body) => {
                    ended = Some((Ending::NeverSent, TURNED_AWAY.to_owned()));
                }
                Ok(Err(error)) => return Err(Some(failure::explain(&error))),
                Err(_) => {
                    return Err(Some((Ending::NoAnswer, format!("no reply within {:?}", self.timeout))));
                }
            }
        }
        Err(ended)
    }

    fn build(&self, exchange: &Exchange, credentials: &Revealed) -> Result<reqwest::Request, &'static str> {
        let request = exchange.request;
        let method = Method::from_bytes(request.method.as_bytes()).or(Err(NOT_HTTP))?;
        let expects_body = [Method::POST, Method::PUT, Method::PATCH].contains(&method);
        let mut outgoing = reqwest::Request::new(method, self.url_for(&request.path).ok_or(NOT_HTTP)?);
        let headers = outgoing.headers_mut();
        // With room for the contract's and the client's own, since growing the map means hashing it again.
        headers.reserve(credentials.headers.len() + request.headers.len() + 6);
        for (name, value) in &credentials.headers {
            headers.append(name, value.clone());
        }
        for (name, value) in &request.headers {
            contract::set(headers, name, value)?;
        }
        let mut body = request.body.clone();
        if let Some(contract) = exchange.contract {
            body = contract::fulfil(contract, request, headers)?;
            credentials.signer.sign(&request.key, &body, SystemTime::now(), headers)?;
        }
        if !body.is_empty() {
            *outgoing.body_mut() = Some(body.into());
        } else if expects_body {
            // Some servers answer 411 without it.
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        Ok(outgoing)
    }

    /// Sets only the path and the query, so nothing in a request can reach the host.
    fn url_for(&self, path_and_query: &str) -> Option<Url> {
        let (path, query) = path_and_query.split_once('?').unwrap_or((path_and_query, ""));
        let mut url = self.url.clone();
        if !path.is_empty() {
            url.set_path(&[self.url.path().trim_end_matches('/'), "/", path.strip_prefix('/')?].concat());
        }
        match (self.url.query(), query) {
            (_, "") => {}
            (None | Some(""), query) => url.set_query(Some(query)),
            (Some(own), query) => url.set_query(Some(&format!("{own}&{query}"))),
        }
        Some(url)
    }
}

fn failure(ending: Ending, cause: impl Into<String>) -> Reply {
    ending.without_response(cause)
}
