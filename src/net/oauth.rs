//! The request and the response of OAuth2's client credentials grant (RFC 6749, section 4.4).
//!
//! Callers send the request themselves and decide when to renew: a target does so as its calls need a
//! token, and Kafka's clients on a thread of their own.

use std::time::Duration;

use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use serde_json::Value;

use super::{basic::Basic, form};
use crate::{
    config::{ClientAuth, OAuth2},
    decode::text::without_bom,
};

pub const MAX_RESPONSE_BYTES: usize = 64 << 10;
const UNSTATED_LIFETIME_S: f64 = 3600.0;
const MAX_LIFETIME_S: f64 = 30.0 * 24.0 * 3600.0;

/// What is posted to the token endpoint. It holds the client's secret.
#[derive(Clone, Default, PartialEq)]
pub struct TokenRequest {
    /// The client's ID and secret, unless they are in the body.
    pub basic_credentials: Option<Basic>,
    pub body: String,
}

impl TokenRequest {
    pub fn new(grant: &OAuth2, client_id: &str, client_secret: &str) -> Self {
        let (id, secret) = (client_id.trim(), client_secret.trim());
        let mut fields: Vec<_> = grant.form.iter().map(|(name, value)| form::pair(name, value)).collect();
        let basic_credentials = match grant.client_auth {
            // RFC 6749 has both escaped first, unlike plain basic auth.
            ClientAuth::Basic => Some(Basic::new(form::escape(id), form::escape(secret))),
            ClientAuth::Body => {
                fields.extend([form::pair("client_id", id), form::pair("client_secret", secret)]);
                None
            }
        };
        Self { basic_credentials, body: fields.join("&") }
    }

    pub fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(form::CONTENT_TYPE));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        if let Some(credentials) = &self.basic_credentials {
            headers.insert(AUTHORIZATION, credentials.header());
        }
        headers
    }
}

/// What the token endpoint answered. Never quote any of it, since an endpoint may echo the request.
pub struct TokenResponse {
    /// `None` unless the status is 2xx and the body has a token that is not blank.
    pub access_token: Option<String>,
    /// Count it from when the token was asked for, which errs on the short side.
    pub lifetime: Duration,
    /// The `error` member, such as `invalid_scope`. Empty if there is none.
    pub error: String,
}

impl TokenResponse {
    pub fn parse(status: u16, body: &[u8]) -> Self {
        let json: Value = serde_json::from_slice(without_bom(body)).unwrap_or_default();
        let is_success = (200..300).contains(&status);
        let token = json["access_token"].as_str().filter(|token| is_success && !token.trim().is_empty());
        // Some providers send the number as a string.
        let stated = &json["expires_in"];
        let seconds = stated.as_f64().or_else(|| stated.as_str()?.parse().ok());
        let seconds = seconds.filter(|seconds| *seconds > 0.0).unwrap_or(UNSTATED_LIFETIME_S);
        Self {
            access_token: token.map(str::to_owned),
            lifetime: Duration::from_secs_f64(seconds.min(MAX_LIFETIME_S)),
            error: json["error"].as_str().unwrap_or_default().to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose::STANDARD};

    use super::*;
    use crate::config::Secret;

    #[test]
    fn the_client_is_named_in_the_header_or_in_the_body() {
        let request = |client_auth| {
            let unused = || Secret::text("unused", String::new());
            let grant = OAuth2 {
                token_url: "http://127.0.0.1/token".parse().unwrap(),
                proxy: None,
                client_id: unused(),
                client_secret: unused(),
                form: vec![("scope".to_owned(), "a b".to_owned())],
                client_auth,
            };
            TokenRequest::new(&grant, "id:1", "s&t\n")
        };
        let (basic, in_body) = (request(ClientAuth::Basic), request(ClientAuth::Body));
        assert_eq!(basic.headers()[AUTHORIZATION], format!("Basic {}", STANDARD.encode("id%3A1:s%26t")));
        assert_eq!(basic.body, "scope=a%20b");
        assert!(!in_body.headers().contains_key(AUTHORIZATION));
        assert_eq!(in_body.body, "scope=a%20b&client_id=id%3A1&client_secret=s%26t");
    }

    #[test]
    fn only_a_success_with_a_token_gives_one() {
        for (status, body, token) in [
            (200, "\u{feff}{\"access_token\": \"t\"}", Some("t")),
            (200, r#"{"access_token": " "}"#, None),
            (200, "<html>", None),
            (400, r#"{"access_token": "t"}"#, None),
        ] {
            assert_eq!(
                TokenResponse::parse(status, body.as_bytes()).access_token.as_deref(),
                token,
                "{body}"
            );
        }
    }
}
