//! What one call or probe says about the health of its target.

use crate::model::{Reply, Verdict};

/// Of HTTP, and SMTP's 421. Other statuses are about the request, such as 409 or a greylisted recipient's 450.
const OVERLOAD_STATUSES: [u16; 7] = [408, 421, 429, 502, 503, 504, 529];
/// A longer `Retry-After` still delays its own operation.
const RETRY_AFTER_MAX_MS: u64 = 600_000;

#[derive(Clone, Copy, Debug)]
pub struct Observation {
    /// Tells one Kafka key from another.
    pub lane: u64,
    /// A hash of the call's value of `fair_by`.
    pub tenant: Option<u64>,
    pub verdict: Verdict,
    /// On the monotonic clock.
    pub sent_us: u64,
    pub retry_after_ms: Option<u64>,
    /// Its operation cannot simply be sent again.
    pub costly: bool,
    /// It failed in a way that too many calls at once could explain.
    pub suggests_overload: bool,
    /// It was refused in a way that leaves no doubt, and may well concern its key alone.
    pub suggests_bad_key: bool,
}

impl Observation {
    /// Of a request that belongs to no Kafka key and is harmless to repeat, such as a probe.
    pub fn new(verdict: Verdict, sent_us: u64) -> Self {
        let (tenant, retry_after_ms) = (None, None);
        Self {
            lane: 0,
            tenant,
            verdict,
            sent_us,
            retry_after_ms,
            costly: false,
            suggests_overload: false,
            suggests_bad_key: false,
        }
    }

    pub fn of(reply: &Reply, sent_us: u64) -> Self {
        let suggests_overload = matches!(reply.verdict, Verdict::NotExecuted | Verdict::Unknown)
            && reply.status().is_none_or(|status| OVERLOAD_STATUSES.contains(&status));
        Self { retry_after_ms: reply.retry_after_ms, suggests_overload, ..Self::new(reply.verdict, sent_us) }
    }

    pub fn sent_ms(&self) -> u64 {
        self.sent_us / 1000
    }

    /// The time before which its `Retry-After` wants no other call; 0 if it has none.
    pub fn not_before_ms(&self, now_ms: u64) -> u64 {
        self.retry_after_ms.map_or(0, |wait_ms| now_ms + wait_ms.min(RETRY_AFTER_MAX_MS))
    }
}
