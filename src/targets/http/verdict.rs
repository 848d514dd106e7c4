//! What an HTTP attempt's ending proves. Whatever is not proved is unknown.

use std::time::SystemTime;

use crate::model::{Caution, Contract, Reply, Response, Verdict};

/// A longer `Retry-After` is more likely a mistake than a plan.
const MAX_RETRY_AFTER_MS: u64 = 24 * 3600 * 1000;

#[derive(Clone, Copy, Debug)]
pub enum Ending {
    /// The request could not be put into HTTP, or cannot meet its contract.
    Malformed,
    /// There were no credentials, address, connection or TLS session, or the server turned it away unread.
    NeverSent,
    /// It may have been written, and no status came back.
    NoAnswer,
    Status(u16),
    /// A write got a 207, whose body says which of its parts worked.
    MultiStatus,
    /// A 401 for an access token that a new one may well replace.
    StaleToken,
    /// A conditional write got a 412, which may be declared to mean that the write is there.
    ConditionFailed {
        is_expected: bool,
    },
}

impl Ending {
    /// `contract` is `None` for a lookup or a probe.
    pub fn of_status(status: u16, contract: Option<&Contract>) -> Self {
        match (status, contract) {
            (412, Some(&Contract::Conditional { expects_412 })) => {
                Self::ConditionFailed { is_expected: expects_412 }
            }
            (207, Some(_)) => Self::MultiStatus,
            _ => Self::Status(status),
        }
    }

    pub fn with_response(self, response: Response) -> Reply {
        // That one part of a batch is absent does not make all of it safe to send again.
        let caution = Caution { may_land_later: matches!(self, Self::MultiStatus), no_resend: false };
        Reply { caution, ..Reply::answered(verdict(self), response) }
    }

    pub fn without_response(self, cause: impl Into<String>) -> Reply {
        Reply::unanswered(verdict(self), cause)
    }
}

pub fn verdict(ending: Ending) -> Verdict {
    match ending {
        Ending::Status(200..=299) | Ending::ConditionFailed { is_expected: true } => Verdict::Done,
        Ending::NeverSent | Ending::StaleToken | Ending::Status(408 | 429) => Verdict::NotExecuted,
        Ending::Status(401 | 403) => Verdict::Unauthorised,
        // Each of these refuses the request itself. 409 and 412 are left out because they often
        // mean that an earlier attempt worked, and 499 and its like because proxies make them up.
        Ending::Malformed
        | Ending::ConditionFailed { is_expected: false }
        | Ending::Status(400 | 402 | 404 | 405 | 406 | 410 | 411 | 413 | 414 | 415 | 422 | 428 | 431) => {
            Verdict::Rejected
        }
        // A 303 often follows a finished POST, and a proxy answers 503 for a reset in mid-request.
        Ending::NoAnswer | Ending::MultiStatus | Ending::Status(_) => Verdict::Unknown,
    }
}

/// Reads `Retry-After` as whole seconds or a date. A past date means now.
pub fn retry_after_ms(value: &str, now: SystemTime) -> Option<u64> {
    let value = value.trim();
    let wait_ms = if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
        value.parse().unwrap_or(u64::MAX).saturating_mul(1000)
    } else {
        httpdate::parse_http_date(value).ok()?.duration_since(now).unwrap_or_default().as_millis() as u64
    };
    Some(wait_ms.min(MAX_RETRY_AFTER_MS))
}
