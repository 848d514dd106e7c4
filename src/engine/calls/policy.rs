//! What follows from a verdict: whether a call may be sent again, or must be held. `outcomes.rs` applies this
//! table, and keeps a doubtful operation open while a lookup or a webhook could still settle it.

use std::time::Duration;

use crate::{
    config::{OnReject, Retry},
    model::{Budget, Code, Contract, Doubt, Next, OperationState, Problem, Terms, Verdict},
};

/// How long after its claim a call may still leave.
pub const SEND_WITHIN_MS: u64 = 3_000;
/// The most by which two hosts' clocks, or ours and a provider's, are taken to differ.
const CLOCK_MARGIN_MS: u64 = 10 * 60 * 1000;

/// Whether a doubtful call may be sent again at `at_ms`, by the stricter of the contract under
/// which it was made and today's.
pub fn may_resend(doubt: &Doubt, then: Option<&Terms>, today: &Terms, at_ms: i64) -> Result<(), Problem> {
    let uncertain = |why: &str| Err(uncertain(why));
    let Some(then) = then.filter(|then| then.address == today.address) else {
        return uncertain("the target's URL or account has changed since");
    };
    if then.contract == Contract::None {
        return uncertain("the target honours no key, so a resend could repeat it");
    }
    if !then.contract.is_same_kind(&today.contract) {
        return uncertain("the target's contract has changed since");
    }
    if doubt.caution.is_some_and(|caution| caution.no_resend) {
        return uncertain("the target's answer rules out a resend");
    }
    let Some(window_ms) = today.contract.window_ms() else { return Ok(()) };
    let by_today = doubt.since_ms.saturating_add_unsigned(window_ms);
    let expires_ms = doubt.key_expires_ms.map_or(by_today, |then| then.min(by_today));
    let lands_by_ms =
        at_ms.saturating_add_unsigned(reserve_ms(expires_ms.abs_diff(doubt.since_ms), today.timeout_ms));
    if lands_by_ms <= expires_ms { Ok(()) } else { uncertain("the target's key window has closed") }
}

pub fn uncertain(why: &str) -> Problem {
    let message = format!(
        "the call may have taken effect, and {why}. Look at the target, then confirm, retry or cancel."
    );
    Problem::new(Code::Uncertain, message)
}

/// How long before an idempotency key's window closes the last resend must start, to be sure of landing in it.
pub fn reserve_ms(window_ms: u64, timeout_ms: u64) -> u64 {
    SEND_WITHIN_MS + timeout_ms + (window_ms / 10).min(CLOCK_MARGIN_MS)
}

/// The wait after `failures` earlier ones. `jitter` is from 0 to 1.
pub fn backoff_ms(initial: Duration, max: Duration, failures: u32, jitter: f64) -> u64 {
    initial.saturating_mul(1 << failures.min(31)).min(max).mul_f64(0.5 + jitter / 2.0).as_millis() as u64
}

/// An attempt that did not end in *done*.
pub struct Setback<'a> {
    pub verdict: Verdict,
    /// The status or the cause, for people.
    pub detail: &'a str,
    pub retry_after_ms: Option<u64>,
    pub took_ms: u64,
    /// The target is paused, or the call never left, so the attempt spends no budget.
    pub free: bool,
    pub doubtful: bool,
    pub budget: Budget,
    pub retry: Retry,
    pub on_reject: OnReject,
    pub now_ms: i64,
    /// From 0 to 1.
    pub jitter: f64,
}

/// The next state, before asking whether a resend is safe.
pub fn after(setback: &Setback) -> Next {
    let Setback { detail, doubtful, .. } = *setback;
    let earlier = if doubtful { "An earlier attempt may have taken effect" } else { "It took no effect" };
    let problem = |code: Code, what: &str| Problem::new(code, format!("{what} ({detail}). {earlier}."));
    match setback.verdict {
        Verdict::Done => Next::state(OperationState::Succeeded),
        Verdict::Rejected => {
            let held = Next::held(problem(Code::Rejected, "the target rejected the request"));
            match setback.on_reject {
                OnReject::Fail if !doubtful => Next { state: OperationState::Failed, ..held },
                OnReject::Fail | OnReject::Hold => held,
            }
        }
        Verdict::Unauthorised if !setback.free => {
            Next::held(problem(Code::Unauthorised, "the target refused the credentials"))
        }
        Verdict::Unauthorised | Verdict::NotExecuted | Verdict::Unknown => again(setback)
            .unwrap_or_else(|| Next::held(problem(Code::RetriesExhausted, "the retry budget is spent"))),
    }
}

fn again(setback: &Setback) -> Option<Next> {
    let Setback { retry, mut budget, .. } = *setback;
    let deadline_ms = retry.deadline.as_millis() as u64;
    let mut wait_ms = setback.retry_after_ms.unwrap_or(0).min(deadline_ms);
    if !setback.free {
        wait_ms = wait_ms.max(backoff_ms(retry.initial, retry.max, budget.attempts, setback.jitter));
        budget =
            Budget { attempts: budget.attempts + 1, time_ms: budget.time_ms + setback.took_ms + wait_ms };
        if budget.attempts >= retry.attempts || budget.time_ms > deadline_ms {
            return None;
        }
    }
    Some(Next {
        state: if setback.doubtful { OperationState::Uncertain } else { OperationState::Retrying },
        due_ms: Some(setback.now_ms.saturating_add_unsigned(wait_ms)),
        budget: Some(budget),
        problem: None,
    })
}

#[cfg(test)]
mod tests {
    use OperationState::*;

    use super::*;
    use crate::model::Version;

    const HOUR: i64 = 3_600_000;

    fn setback(verdict: Verdict) -> Setback<'static> {
        let seconds = Duration::from_secs;
        Setback {
            verdict,
            detail: "status",
            retry_after_ms: None,
            took_ms: 0,
            free: false,
            doubtful: verdict == Verdict::Unknown,
            budget: Budget::default(),
            retry: Retry { attempts: 10, initial: seconds(1), max: seconds(8), deadline: seconds(60) },
            on_reject: OnReject::Fail,
            now_ms: 0,
            jitter: 1.0,
        }
    }

    #[test]
    fn each_setback_has_its_next_state() {
        let (refused, rejected) = (|| setback(Verdict::NotExecuted), || setback(Verdict::Rejected));
        let spent = |attempts, time_ms| Budget { attempts, time_ms };
        for (story, setback, state, due_ms) in [
            ("first refusal", refused(), Retrying, Some(1000)),
            ("least jitter", Setback { jitter: 0.0, ..refused() }, Retrying, Some(500)),
            ("backoff has a top", Setback { budget: spent(7, 0), ..refused() }, Retrying, Some(8000)),
            ("Retry-After", Setback { retry_after_ms: Some(20_000), ..refused() }, Retrying, Some(20_000)),
            ("last attempt", Setback { budget: spent(9, 0), ..refused() }, Held, None),
            ("deadline", Setback { budget: spent(1, 59_000), ..refused() }, Held, None),
            (
                "a pause spends nothing",
                Setback { free: true, budget: spent(9, 0), ..refused() },
                Retrying,
                Some(0),
            ),
            ("unknown", setback(Verdict::Unknown), Uncertain, Some(1000)),
            ("a refusal keeps doubt", Setback { doubtful: true, ..refused() }, Uncertain, Some(1000)),
            ("rejected", rejected(), Failed, None),
            ("rejected, to hold", Setback { on_reject: OnReject::Hold, ..rejected() }, Held, None),
            ("doubt never fails", Setback { doubtful: true, ..rejected() }, Held, None),
            ("unauthorised", setback(Verdict::Unauthorised), Held, None),
            (
                "unauthorised probe",
                Setback { free: true, ..setback(Verdict::Unauthorised) },
                Retrying,
                Some(0),
            ),
        ] {
            let next = after(&setback);
            assert_eq!((next.state, next.due_ms), (state, due_ms), "{story}");
        }
    }

    #[test]
    fn a_resend_needs_both_contracts() {
        let key = |header: &str, hours: i64| Contract::Key {
            header: header.into(),
            window_ms: (hours * HOUR) as u64,
        };
        let terms = |address: &str, contract| Terms {
            target: "t".into(),
            address: address.into(),
            contract,
            timeout_ms: 1,
        };
        let quoted = || Contract::QuotedKey { header: "k".into(), window_ms: 24 * HOUR as u64 };
        let field = |name: &str| Contract::BodyKey { field: name.into(), window_ms: 24 * HOUR as u64 };
        let table = |name: &str| Contract::Transactional { table: name.into(), window_ms: 24 * HOUR as u64 };
        let conditional = |expects_412| Contract::Conditional { expects_412 };
        let doubt = Doubt { since_ms: 0, terms: Version(0), key_expires_ms: Some(24 * HOUR), caution: None };
        for (story, then, today, address, at_ms, safe) in [
            ("inside the window", key("k", 24), key("K", 24), "a", 23 * HOUR, true),
            ("inside the clock margin", key("k", 24), key("k", 24), "a", 24 * HOUR - 60_000, false),
            ("window lengthened since", key("k", 24), key("k", 48), "a", 25 * HOUR, false),
            ("window shortened since", key("k", 24), key("k", 1), "a", 2 * HOUR, false),
            ("another header", key("k", 24), key("other", 24), "a", 0, false),
            ("another URL", key("k", 24), key("k", 24), "b", 0, false),
            ("key added since", Contract::None, key("k", 24), "a", 0, false),
            ("key removed since", key("k", 24), Contract::None, "a", 0, false),
            ("natural", Contract::Natural, Contract::Natural, "a", 999 * HOUR, true),
            ("quoted", quoted(), quoted(), "a", 0, true),
            ("quotes added since", key("k", 24), quoted(), "a", 0, false),
            ("in the body", field("k"), field("k"), "a", 0, true),
            ("in the body, past the window", field("k"), field("k"), "a", 24 * HOUR, false),
            ("another field", field("k"), field("K"), "a", 0, false),
            ("in a transaction", table("t"), table("t"), "a", 0, true),
            ("another table", table("t"), table("u"), "a", 0, false),
            ("conditional", conditional(false), conditional(true), "a", 999 * HOUR, true),
            ("no contract", Contract::None, Contract::None, "a", 0, false),
        ] {
            let answer = may_resend(&doubt, Some(&terms("a", then)), &terms(address, today), at_ms);
            assert_eq!(answer.is_ok(), safe, "{story}");
        }
    }
}
