//! When a target's OAuth2 access token is fetched and renewed. All of the target's calls share one
//! token, and one fetch at a time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use reqwest::{Client, Url, header::HeaderValue};
use tokio::time::{sleep_until, timeout_at};

use super::{clients::Clients, credentials::Credentials, failure, response};
use crate::{
    config::{Http, OAuth2, Target},
    model::{Code, Problem, Reply, Response, Secrecy, Secrets, Verdict},
    net::{
        oauth::{MAX_RESPONSE_BYTES, TokenRequest, TokenResponse},
        proxy, sensitive_header,
    },
};

/// The least time between two fetches, and the first wait after a failure.
const SPACING: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const MAX_FETCH: Duration = Duration::from_secs(20);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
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

/// An error becomes the reply of each call that needed the token. That reply has no response, so none
/// of the target's response rules applies to it.
type Fetched<T> = Result<T, Box<Reply>>;

pub struct Tokens {
    target: String,
    url: Url,
    timeout: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    token: Option<Arc<Token>>,
    fetch: Option<Shared<BoxFuture<'static, Fetched<Arc<Token>>>>>,
    last_fetch: Option<Instant>,
    failure: Option<Failure>,
}

struct Failure {
    reply: Box<Reply>,
    /// The backoff holds only for this request, so a replaced secret is tried at once.
    request: TokenRequest,
    backoff: Duration,
    until: Instant,
}

struct Token {
    text: String,
    header: HeaderValue,
    secrets: Secrets,
    renew_at: Instant,
    use_until: Instant,
    has_worked: AtomicBool,
    is_refused: AtomicBool,
}

/// The token that one call uses.
pub struct Lease {
    token: Arc<Token>,
    /// The token was fetched while this call waited.
    is_fresh: bool,
}

/// Tokens for a target that speaks no HTTP itself.
pub struct TokenEndpoint {
    clients: Clients,
    credentials: Credentials,
    tokens: Arc<Tokens>,
}

impl TokenEndpoint {
    pub fn new(target: &Target, endpoint: &Http) -> Result<Self, Problem> {
        let oauth2 = endpoint.oauth2().expect("a token endpoint has a client");
        Ok(Self {
            clients: Clients::new(target, endpoint)?,
            credentials: Credentials::new(endpoint)?,
            // A mail server's timeout is minutes, and a stalled fetch would block the next for that long.
            tokens: Tokens { timeout: target.timeout.min(MAX_FETCH), ..Tokens::new(target, oauth2) }.into(),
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
    pub fn new(target: &Target, oauth2: &OAuth2) -> Self {
        let (url, timeout) = (proxy::address(oauth2.proxy.as_deref(), &oauth2.token_url), target.timeout);
        Self { target: target.name.clone(), url, timeout, state: Mutex::default() }
    }

    /// Waits only if there is no usable token, and not past `by`.
    pub async fn lease(
        self: &Arc<Self>,
        client: &Client,
        request: &TokenRequest,
        by: Instant,
    ) -> Fetched<Lease> {
        let fetch = {
            let (mut state, now) = (self.state.lock(), Instant::now());
            let token =
                state.token.clone().filter(|token| now < token.use_until && !token.is_refused.load(Relaxed));
            let failure =
                state.failure.as_ref().filter(|failure| now < failure.until && failure.request == *request);
            let failure = failure.map(|failure| failure.reply_at(now));
            let needs_token = token.as_ref().is_none_or(|token| now >= token.renew_at);
            if needs_token && failure.is_none() && state.fetch.is_none() {
                let start = state.last_fetch.map_or(now, |last| now.max(last + SPACING));
                let fetch = self.clone().renew(client.clone(), request.clone(), start).boxed().shared();
                // A task of its own, so that a slow endpoint's token serves later calls.
                tokio::spawn(fetch.clone());
                (state.fetch, state.last_fetch) = (Some(fetch), Some(start));
            }
            match (token, state.fetch.clone()) {
                (Some(token), _) => return Ok(Lease { token, is_fresh: false }),
                (None, Some(fetch)) => fetch,
                (None, None) => return Err(failure.expect("only a failure keeps a fetch from starting")),
            }
        };
        let fetched = timeout_at(by.into(), fetch).await;
        let token = fetched
            .map_err(|_| no_token(Verdict::NotExecuted, "the token endpoint has not answered yet"))??;
        Ok(Lease { token, is_fresh: true })
    }

    async fn renew(
        self: Arc<Self>,
        client: Client,
        request: TokenRequest,
        start: Instant,
    ) -> Fetched<Arc<Token>> {
        sleep_until(start.into()).await;
        let fetched = self.fetch(&client, &request).await;
        if let Err(reply) = &fetched {
            tracing::warn!(
                target = self.target,
                "{}: {}. No call is sent without one.",
                Code::TokenUnavailable,
                reply.detail()
            );
        }
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.fetch = None;
        let earlier = state.failure.take();
        match fetched {
            Ok(token) => Ok(state.token.insert(token.into()).clone()),
            Err(reply) => {
                let backoff = earlier.map_or(SPACING, |earlier| MAX_BACKOFF.min(earlier.backoff * 2));
                let asked = Duration::from_millis(reply.retry_after_ms.unwrap_or(0)).min(MAX_RETRY_AFTER);
                let failure = Failure { reply, request, backoff, until: now + backoff.max(asked) };
                Err(state.failure.insert(failure).reply_at(now))
            }
        }
    }

    async fn fetch(&self, client: &Client, request: &TokenRequest) -> Fetched<Token> {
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

impl Failure {
    /// Says when the next fetch may be, so that calls do not spend their attempts before it.
    fn reply_at(&self, now: Instant) -> Box<Reply> {
        let retry_after_ms = Some((self.until - now).as_millis() as u64 + 1);
        Reply { retry_after_ms, ..*self.reply.clone() }.into()
    }
}

impl Token {
    fn read(response: &Response, asked: Instant) -> Fetched<Self> {
        let TokenResponse { access_token, lifetime, error } =
            TokenResponse::parse(response.status, &response.body);
        let refused = || refusal(response.status, &error);
        let text = access_token.filter(|_| !response.is_cut).ok_or_else(refused)?;
        let header = sensitive_header(&format!("Bearer {text}")).ok_or_else(refused)?;
        let before_expiry =
            |part: u32, most_s| asked + lifetime - (lifetime / part).min(Duration::from_secs(most_s));
        let mut secrets = Secrets::default();
        secrets.add(Secrecy::Credential, &text);
        Ok(Self {
            text: text.trim().to_owned(),
            header,
            secrets,
            renew_at: before_expiry(2, 300),
            use_until: before_expiry(10, 10),
            has_worked: false.into(),
            is_refused: false.into(),
        })
    }
}

impl Lease {
    pub fn header(&self) -> HeaderValue {
        self.token.header.clone()
    }

    pub fn text(&self) -> &str {
        &self.token.text
    }

    pub fn secrets(&self) -> &Secrets {
        &self.token.secrets
    }

    /// Notes the target's answer. True if the target refused this token and a new one may be accepted.
    /// The refusal is marked on this token, so that a late 401 cannot discard a newer one.
    pub fn turned_out_stale(&self, status: u16) -> bool {
        match status {
            200..300 => self.token.has_worked.store(true, Relaxed),
            401 => self.token.is_refused.store(true, Relaxed),
            _ => {}
        }
        status == 401 && (!self.is_fresh || self.token.has_worked.load(Relaxed))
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
