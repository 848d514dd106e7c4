//! What a contract asks of a request. One that cannot meet it is never sent, since a resend would
//! be taken for safe.

use std::collections::HashMap;

use bytes::Bytes;
use percent_encoding::percent_decode;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, IF_MATCH, IF_NONE_MATCH};
use serde::de::IgnoredAny;

use crate::{
    decode::text::without_bom,
    model::{Contract, Request},
    net::form,
};

pub const NOT_HTTP: &str = "the request is not valid HTTP";
const NO_CONDITION: &str = "not sent: a conditional write needs an If-Match or If-None-Match header; set one in the step's `request.headers`";
const NO_PLACE: &str = "not sent: `idempotency.field` needs a JSON object or a form as the body; build one with `request.json` or `request.form`";
const FIELD_TAKEN: &str = "not sent: the body already has the member that `idempotency.field` names; leave it out, and give its value as the step's `key` if it is the key";

/// Puts the key where the target looks for it, and returns the body to send or why none may be.
pub fn fulfil(
    contract: &Contract,
    request: &Request,
    headers: &mut HeaderMap,
) -> Result<Bytes, &'static str> {
    match contract {
        Contract::Key { header, .. } => set(headers, header, &request.key)?,
        Contract::QuotedKey { header, .. } => {
            set(headers, header, &format!("\"{}\"", request.key.replace('\\', r"\\").replace('"', "\\\"")))?;
        }
        Contract::BodyKey { field, .. } if is_form(request) => return add_to_form(request, field),
        Contract::BodyKey { field, .. } => return add_to_object(request, field),
        Contract::Conditional { .. } => {
            let is_set = |name| headers.get(name).is_some_and(|value| !value.is_empty());
            if !is_set(IF_MATCH) && !is_set(IF_NONE_MATCH) {
                return Err(NO_CONDITION);
            }
        }
        Contract::None | Contract::Natural | Contract::Transactional { .. } => {}
    }
    Ok(request.body.clone())
}

pub fn set(headers: &mut HeaderMap, name: &str, value: &str) -> Result<(), &'static str> {
    let name = HeaderName::try_from(name).or(Err(NOT_HTTP))?;
    headers.insert(name, HeaderValue::from_bytes(value.as_bytes()).or(Err(NOT_HTTP))?);
    Ok(())
}

fn is_form(request: &Request) -> bool {
    request.headers.iter().any(|(name, value)| {
        name == "content-type"
            && value
                .split(';')
                .next()
                .is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case(form::CONTENT_TYPE))
    })
}

fn add_to_form(request: &Request, field: &str) -> Result<Bytes, &'static str> {
    let body = &request.body[..];
    let is_field = |pair: &[u8]| {
        let name = percent_decode(pair).take_while(|byte| !matches!(byte, b'=' | b'['));
        name.eq(field.bytes())
    };
    if body.split(|byte| *byte == b'&').any(is_field) {
        return Err(FIELD_TAKEN);
    }
    let separator = if body.is_empty() { "" } else { "&" };
    Ok([body, separator.as_bytes(), form::pair(field, &request.key).as_bytes()].concat().into())
}

/// Spliced in, since serialising the body again could change its digits, escapes and order.
fn add_to_object(request: &Request, field: &str) -> Result<Bytes, &'static str> {
    let body = &request.body[..];
    let members: HashMap<String, IgnoredAny> = serde_json::from_slice(without_bom(body)).or(Err(NO_PLACE))?;
    if members.contains_key(field) {
        return Err(FIELD_TAKEN);
    }
    let (open, close) = body.split_at(body.trim_ascii_end().len() - 1);
    let (separator, string) = (if members.is_empty() { "" } else { "," }, serde_json::Value::from);
    let member = format!("{separator}{}:{}", string(field), string(request.key.as_str()));
    Ok([open, member.as_bytes(), close].concat().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_takes_any_text_but_a_line_break() {
        let mut headers = HeaderMap::new();
        assert_eq!(set(&mut headers, "x-name", "José"), Ok(()));
        assert_eq!(headers["x-name"].as_bytes(), "José".as_bytes());
        assert_eq!(set(&mut headers, "x-name", "a\r\nb: c"), Err(NOT_HTTP));
    }
}
