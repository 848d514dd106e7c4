//! HTTP's basic authentication (RFC 7617).

use std::fmt::Display;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::HeaderValue;

use super::sensitive_header;

/// A user name and a password as the header spells them. It is as secret as they are.
#[derive(Clone, PartialEq)]
pub struct Basic(String);

impl Basic {
    pub fn new(username: impl Display, password: impl Display) -> Self {
        Self(BASE64_STANDARD.encode(format!("{username}:{password}")))
    }

    pub fn encoded(&self) -> &str {
        &self.0
    }

    pub fn header(&self) -> HeaderValue {
        sensitive_header(&format!("Basic {}", self.0)).expect("a header can carry base64")
    }
}
