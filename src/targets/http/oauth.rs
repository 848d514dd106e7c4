//! A target's OAuth2 access tokens.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use reqwest::{Client, Url, header::HeaderValue};
use tokio::time::timeout_at;

use super::{
    clients::Clients,
    credentials::Credentials,
    failure,
    renewal::{self, Expiring, Fetched, Renewer},
    response,
};
use crate::{
    config::{Http, OAuth2, Target},
    model::{Code, Problem, Reply, Response, Secrecy, Secrets, Verdict},
    net::{
        oauth::{MAX_RESPONSE_BYTES, TokenRequest, TokenResponse},
        proxy, sensitive_header,
    },
};

const MAX_FETCH: Duration = Duration::from_secs(20);
/// RFC 6749's errors. Nothing else that the endpoint says is quoted, since causes are journaled.
const REFUSALS: [&str; 7] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "invalid_scope",
    "unauthorized_client",
    "unsupported_grant_type",
    "access_denied",
];
const OUTAGES: [&str; 2] = ["temporarily_unavailable", "server_error"];

pub struct Tokens {
    endpoint: Arc<Endpoint>,
    renewer: Renewer<Token, TokenRequest>,
}

struct Endpoint {
    target: String,
    url: Url,
    timeout: Duration,
}

pub struct Token {
    text: String,
    header: HeaderValue,
    secrets: Secrets,
}

pub type Lease = renewal::Lease<Token>;

/// Tokens for a target that speaks no HTTP itself.
pub struct TokenEndpoint {
    clients: Clients,
    credentials: Credentials,
    tokens: Tokens,
}

impl TokenEndpoint {
    pub fn new(target: &Target, endpoint: &Http) -> Result<Self, Problem> {
        let oauth2 = endpoint.oauth2().expect("a token endpoint has a client");
        Ok(Self {
            clients: Clients::new(target, endpoint)?,
            credentials: Credentials::new(endpoint)?,
            // A mail server's timeout is minutes, and a stalled fetch would block the next for that long.
            tokens: Tokens::new(target, oauth2, target.timeout.min(MAX_FETCH)),
        })
    }

    pub async fn lease(&self, by: Instant) -> Fetched<Lease> {
        let unusable =
            |problem: Problem| Box::new(Reply::unanswered(Verdict::NotExecuted, problem.to_string()));
        let (credentials, pools) = (self.credentials.current().map_err(unusable)?, self.clients.current());
        self.tokens.lease(&pools.tokens, &credentials.token_request, by).await
    }
}

impl Tokens {
    pub fn new(target: &Target, oauth2: &OAuth2, timeout: Duration) -> Self {
        let url = proxy::address(oauth2.proxy.as_deref(), &oauth2.token_url);
        Self {
            endpoint: Endpoint { target: target.name.clone(), url, timeout }.into(),
            renewer: Renewer::default(),
        }
    }

    /// Waits only if there is no usable token, and not past `by`.
    pub async fn lease(&self, client: &Client, request: &TokenRequest, by: Instant) -> Fetched<Lease> {
        let fetch = || self.endpoint.clone().fetch(client.clone(), request.clone());
        let lease = self.renewer.lease(request, by, fetch).await;
        lease
            .unwrap_or_else(|| Err(no_token(Verdict::NotExecuted, "the token endpoint has not answered yet")))
    }
}

impl Endpoint {
    async fn fetch(self: Arc<Self>, client: Client, request: TokenRequest) -> Fetched<Expiring<Token>> {
        self.ask(&client, &request).await.inspect_err(|reply| {
            tracing::warn!(
                target = self.target,
                "{}: {}. No call is sent without one.",
                Code::TokenUnavailable,
                reply.detail()
            );
        })
    }

    async fn ask(&self, client: &Client, request: &TokenRequest) -> Fetched<Expiring<Token>> {
        let outgoing = client.post(self.url.clone()).headers(request.headers()).body(request.body.clone());
        let asked = Instant::now();
        let deadline = (asked + self.timeout).into();
        let unreachable =
            |cause: &str| no_token(Verdict::NotExecuted, &format!("at the token endpoint, {cause}"));
        let incoming =
            timeout_at(deadline, outgoing.send()).await.map_err(|_| unreachable("no reply in time"))?;
        let incoming = incoming.map_err(|error| unreachable(&failure::explain(&error).1))?;
        let retry_after_ms = response::retry_after_ms(&incoming);
        let response = response::read(incoming, MAX_RESPONSE_BYTES, deadline, false).await;
        Token::read(&response, asked).map_err(|reply| Reply { retry_after_ms, ..*reply }.into())
    }
}

impl Token {
    fn read(response: &Response, asked: Instant) -> Fetched<Expiring<Self>> {
        let TokenResponse { access_token, lifetime, error } =
            TokenResponse::parse(response.status, &response.body);
        let refused = || refusal(response.status, &error);
        let text = access_token.filter(|_| !response.is_cut).ok_or_else(refused)?;
        let header = sensitive_header(&format!("Bearer {text}")).ok_or_else(refused)?;
        let mut secrets = Secrets::default();
        secrets.add(Secrecy::Credential, &text);
        Ok(Expiring::new(Self { text: text.trim().to_owned(), header, secrets }, asked, lifetime))
    }
}

impl Lease {
    pub fn header(&self) -> HeaderValue {
        self.value().header.clone()
    }

    pub fn text(&self) -> &str {
        &self.value().text
    }

    pub fn secrets(&self) -> &Secrets {
        &self.value().secrets
    }
}

fn refusal(status: u16, error: &str) -> Box<Reply> {
    let (verdict, reason) = match status {
        _ if OUTAGES.contains(&error) => (Verdict::NotExecuted, error),
        200..300 | 400 | 401 | 403 if REFUSALS.contains(&error) => (Verdict::Unauthorised, error),
        400 | 401 | 403 => (Verdict::Unauthorised, "a refusal"),
        _ => (Verdict::NotExecuted, "no usable token"),
    };
    no_token(verdict, &format!("the token endpoint answered {status} with {reason}"))
}

fn no_token(verdict: Verdict, why: &str) -> Box<Reply> {
    Reply::unanswered(verdict, format!("no access token: {why}")).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_and_then_given_up_before_it_expires() {
        for (expires_in, renew_s, use_s) in [
            ("3600", 3300, 3590),
            (r#""60""#, 30, 54),
            ("20.0", 10, 18),
            ("null", 3300, 3590),
            ("-1", 3300, 3590),
            (r#""NaN""#, 3300, 3590),
            ("1e99", 2_591_700, 2_591_990),
        ] {
            let body = format!(r#"{{"access_token": "t", "expires_in": {expires_in}}}"#).into();
            let asked = Instant::now();
            let token = Token::read(&Response { status: 200, body, ..Response::default() }, asked).unwrap();
            let found = [token.renew_at, token.use_until].map(|at| (at - asked).as_secs());
            assert_eq!(found, [renew_s, use_s], "{expires_in}");
        }
    }
}
