//! What the clients of Kafka, of targets and of the API share: TLS set-up, proxies and logins.

#[cfg(feature = "aws")]
pub mod aws;
pub mod basic;
pub mod form;
pub mod oauth;
pub mod proxy;
pub mod tls;

use reqwest::header::HeaderValue;

/// A header's value that is kept out of `Debug` output and HTTP/2's compression table.
/// `None` if a header cannot carry `text`.
pub fn sensitive_header(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text.trim()).ok()?;
    value.set_sensitive(true);
    Some(value)
}
