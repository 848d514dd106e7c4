//! What a call that got no response proves, and its cause in words fit for the journal.

use std::{error::Error, io};

use rustls::AlertDescription;

use super::{contract::NOT_HTTP, verdict::Ending};
use crate::{net::proxy, targets::kind_of};

/// A server sends these only while it judges a client's certificate. This client never renegotiates
/// or authenticates late, so that is before the server can read a request.
const CERTIFICATE_REFUSALS: [AlertDescription; 9] = [
    AlertDescription::CertificateRequired,
    AlertDescription::BadCertificate,
    AlertDescription::UnsupportedCertificate,
    AlertDescription::CertificateRevoked,
    AlertDescription::CertificateExpired,
    AlertDescription::CertificateUnknown,
    AlertDescription::UnknownCA,
    AlertDescription::AccessDenied,
    AlertDescription::DecryptError,
];

pub fn explain(error: &reqwest::Error) -> (Ending, String) {
    if error.is_builder() {
        (Ending::Malformed, NOT_HTTP.to_owned())
    } else if let Some(alert) = certificate_refusal(error) {
        // In TLS 1.3 the client's handshake ends first, so this is not always a connect error.
        (
            Ending::NeverSent,
            format!("TLS handshake failed: the server wants a client certificate that it trusts ({alert:?})"),
        )
    } else if error.is_connect() {
        (Ending::NeverSent, connect_cause(error))
    } else {
        (Ending::NoAnswer, lost_reply_cause(error))
    }
}

/// Whether the connection ended, or turned the request away, before the server could act on it. Servers do
/// that in their ordinary work, as when they recycle a connection or reload.
pub fn is_turned_away(error: &reqwest::Error, has_body: bool) -> bool {
    // RFC 9113, section 8.7. The library gives GOAWAY only to the streams after the last one that was accepted.
    let is_refusal = |error: &h2::Error| match error.reason().filter(|_| error.is_remote()) {
        Some(h2::Reason::NO_ERROR) => error.is_go_away(),
        Some(h2::Reason::REFUSED_STREAM) => error.is_reset(),
        _ => false,
    };
    // hyper cancels a request only before it has begun the body. On HTTP/2 the head may have left by then, and
    // that is the whole of a request with no body.
    let is_unsent = |error: &hyper::Error| error.is_canceled() && has_body;
    causes(error).any(|cause| {
        cause.downcast_ref().is_some_and(is_refusal) || cause.downcast_ref().is_some_and(is_unsent)
    })
}

/// Compares texts, since the HTTP/2 library keeps nothing else of an I/O error.
fn certificate_refusal(error: &reqwest::Error) -> Option<AlertDescription> {
    let mut errors = causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>());
    let text = errors.find(|error| error.kind() == io::ErrorKind::InvalidData)?.to_string();
    CERTIFICATE_REFUSALS.into_iter().find(|alert| rustls::Error::AlertReceived(*alert).to_string() == text)
}

/// `io::Error::source` skips the error that it wraps, which is where rustls's is.
fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(error.source(), |&cause| {
        match cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped as &(dyn Error + 'static)),
            None => cause.source(),
        }
    })
}

fn io_kind(error: &reqwest::Error) -> Option<String> {
    causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>()).last().map(kind_of)
}

// Causes are worded here rather than taken from the error, whose text can hold the URL.
fn connect_cause(error: &reqwest::Error) -> String {
    if let Some(refusal) = causes(error).find_map(proxy::refusal) {
        return refusal.to_owned();
    }
    match causes(error).find_map(|cause| cause.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            "TLS handshake failed: the certificate is untrusted, expired or for another name".to_owned()
        }
        Some(_) => "TLS handshake failed".to_owned(),
        None if error.is_dns() => "the host name did not resolve".to_owned(),
        None if error.is_timeout() => "timed out while connecting".to_owned(),
        None => {
            io_kind(error).map_or("could not connect".to_owned(), |kind| format!("could not connect: {kind}"))
        }
    }
}

fn lost_reply_cause(error: &reqwest::Error) -> String {
    match io_kind(error) {
        Some(kind) => format!("the connection failed before a reply: {kind}"),
        None => "the connection closed without a valid reply".to_owned(),
    }
}
