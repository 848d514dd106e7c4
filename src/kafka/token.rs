//! A token for OAUTHBEARER, from a secret, by the client credentials grant or signed with AWS's credentials.

use std::{error::Error, io::Read, time::Duration};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::blocking::{Client, ClientBuilder};
use serde_json::Value;

use crate::{
    config::{OAuth2, Secret, Tls},
    model::{Code, Problem},
    net::{
        oauth::{MAX_RESPONSE_BYTES, TokenRequest, TokenResponse},
        proxy,
        tls::{TlsError, https_config, install_tls},
    },
};

const TIMEOUT: Duration = Duration::from_secs(5);
/// The year 2100. librdkafka counts in microseconds, and would overflow on much more.
const NEVER_MS: i64 = 4_102_444_800_000;

pub struct Token {
    /// Printable ASCII.
    pub text: String,
    pub expires_ms: i64,
}

impl Token {
    pub fn time_left(&self) -> Duration {
        Duration::from_millis(self.expires_ms.saturating_sub(now_ms()).max(0) as u64)
    }

    /// The token expires at `by_ms`, or earlier if it is a JWT that says so.
    fn new(text: &str, by_ms: i64) -> Result<Self, &'static str> {
        let text = text.trim();
        let claims = text.split('.').nth(1).and_then(|claims| BASE64_URL_SAFE_NO_PAD.decode(claims).ok());
        let claims: Value = serde_json::from_slice(&claims.unwrap_or_default()).unwrap_or_default();
        let own_ms = claims["exp"].as_f64().map_or(NEVER_MS, |seconds| (seconds * 1000.0) as i64);
        let token = Self { text: text.to_owned(), expires_ms: own_ms.min(by_ms).min(NEVER_MS) };
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            Err("is not one word of ASCII")
        } else if token.time_left().is_zero() {
            Err("has expired, by this host's clock")
        } else {
            Ok(token)
        }
    }
}

pub fn read(secret: &Secret) -> Result<Token, Problem> {
    Token::new(&secret.reveal()?, NEVER_MS).map_err(|why| {
        unavailable(format!("the token in `{}` {why}. Put a valid one there.", secret.setting()))
    })
}

/// Blocks, and must not run on a thread of the async runtime.
pub fn fetch(grant: &OAuth2, ca: Option<&Secret>) -> Result<Token, Problem> {
    let request = TokenRequest::new(grant, &grant.client_id.reveal()?, &grant.client_secret.reveal()?);
    let post = client(grant, ca)?
        .post(proxy::address(grant.proxy.as_deref(), &grant.token_url))
        .headers(request.headers());
    let asked_ms = now_ms();
    let incoming = post.body(request.body).send().map_err(no_answer)?;
    let (status, mut body) = (incoming.status(), Vec::new());
    incoming.take(MAX_RESPONSE_BYTES as u64).read_to_end(&mut body).ok();
    let response = TokenResponse::parse(status.as_u16(), &body);
    let Some(text) = response.access_token else {
        let remedy = match (status.as_u16(), response.error.as_str()) {
            (_, "invalid_scope") => "It does not grant the `scope`.".to_owned(),
            (400 | 401 | 403, _) => {
                format!("Check `{}` and `{}`.", grant.client_id.setting(), grant.client_secret.setting())
            }
            _ => "Check its URL, and that it is up.".to_owned(),
        };
        return Err(unavailable(format!("the token endpoint answered {status}, with no token. {remedy}")));
    };
    Token::new(&text, asked_ms + response.lifetime.as_millis() as i64)
        .map_err(|why| unavailable(format!("the token endpoint gave a token that {why}.")))
}

/// Blocks, and must not run on a thread of the async runtime.
#[cfg(feature = "aws")]
pub fn sign(aws: &crate::config::Aws) -> Result<Token, Problem> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime =
        runtime.map_err(|error| unavailable(format!("AWS's credentials cannot be fetched ({error}).")))?;
    let session = runtime.block_on(crate::net::aws::Session::fetch(aws));
    // Dropping it would wait for a DNS query that has stalled.
    runtime.shutdown_background();
    let (text, lifetime) = session?.msk_token();
    Ok(Token { text, expires_ms: now_ms() + lifetime.as_millis() as i64 })
}

fn client(grant: &OAuth2, ca: Option<&Secret>) -> Result<Client, Problem> {
    install_tls();
    let builder =
        reqwest::Client::builder().user_agent("oncebox").redirect(reqwest::redirect::Policy::none());
    let builder = ClientBuilder::from(proxy::through(grant.proxy.as_deref(), &grant.token_url, builder)?)
        .timeout(TIMEOUT);
    if ca.is_none() && grant.token_url.scheme() == "http" {
        // Plain HTTP must work on a host that has no CA certificates.
        return builder.tls_certs_only([]).build().map_err(no_answer);
    }
    let tls = https_config(&Tls { ca: ca.cloned(), identity: None }).map_err(|error| match error {
        TlsError::Unreadable(problem) => problem,
        TlsError::NotPem { .. } => unavailable(format!("{error}.")),
        TlsError::NoSystemRoots(_) => {
            unavailable(format!("{error}. Install them, or set `kafka.sasl.oauth2_ca`."))
        }
    })?;
    builder.tls_backend_preconfigured(tls).build().map_err(no_answer)
}

/// Only the innermost cause, since the others quote the URL.
fn no_answer(error: reqwest::Error) -> Problem {
    let error = error.without_url();
    let cause = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
    unavailable(format!(
        "the token endpoint cannot be reached ({}). Check its URL, and for a private CA set `kafka.sasl.oauth2_ca` or \
         the property `https.ca.location`.",
        cause.unwrap_or(&error)
    ))
}

fn unavailable(why: String) -> Problem {
    Problem::new(Code::KafkaTokenUnavailable, why)
}

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
