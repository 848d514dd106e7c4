//! Explains what the engine does with a call that timed out, in the order in which it does it.

use crate::{
    config::Service,
    engine::{Route, reserve_ms},
    model::{Contract, Reply, Verdict},
    tools::text::span,
};

/// For how long after the first attempt another may start, and still land inside the key's window.
fn resend_span_ms(window_ms: u64, timeout_ms: u64) -> u64 {
    window_ms.saturating_sub(reserve_ms(window_ms, timeout_ms))
}

/// Whether the key's window is over by the time that the first attempt has timed out.
pub fn window_is_too_short(route: &Route) -> bool {
    let timeout_ms = route.terms.timeout_ms;
    route.terms.contract.window_ms().is_some_and(|ms| resend_span_ms(ms, timeout_ms) <= timeout_ms)
}

/// Whether the rules say that the provider may carry out a timed-out call at any time.
pub fn may_land_later(route: &Route) -> bool {
    route.caution(&Reply::unanswered(Verdict::Unknown, "timeout")).may_land_later
}

pub fn sentences(route: &Route) -> Vec<String> {
    let (retry, mut said) = (route.service.retry, Vec::new());
    let deadline_ms = retry.deadline.as_millis() as u64;
    let has_budget = retry.attempts > 1 && deadline_ms > route.terms.timeout_ms;
    let resend =
        if has_budget { resend(route) } else { Err("`retry` leaves no room for a second attempt".into()) };
    let lookup = route.inquiry.as_ref().map(|inquiry| inquiry.lookup());
    let lands_later = may_land_later(route);
    let resends_if_absent =
        has_budget && !lands_later && lookup.is_some_and(|lookup| lookup.can_prove_absence());

    if let Some(lookup) = lookup {
        let (target, timing) = (&lookup.target, lookup.timing);
        let when = if resend.is_ok() {
            "before each resend".into()
        } else {
            format!("up to {} times", timing.attempts)
        };
        let also = if timing.before_send { " It also asks before the first send." } else { "" };
        let asks = match route.service.service {
            Service::Kafka(_) => {
                "A lookup searches the topic for a record whose header `id` is its operation key".into()
            }
            _ => format!("A lookup asks {target} whether it took effect"),
        };
        said.push(format!("{asks}, {when}. Found counts as done.{also}"));
    }
    said.push(match &resend {
        Ok(how) => format!("It is sent again {how}."),
        Err(why) if resends_if_absent => format!("It is not sent again blindly: {why}."),
        Err(why) => format!("It is not sent again: {why}."),
    });
    if let Some(lookup) = lookup.filter(|_| resend.is_err() || route.terms.contract.window_ms().is_some()) {
        let (lag, late) = (span(lookup.timing.lag_ms), if resend.is_ok() { "Past that, it" } else { "It" });
        if resends_if_absent {
            said.push(format!(
                "{late} is sent again only if the lookup says absent once the call can no longer land and a lag of {lag} has passed."
            ));
        } else if lands_later {
            said.push(
                "Absent never permits a resend: by the rules, the target may still carry it out.".to_owned(),
            );
        } else if !lookup.can_prove_absence() {
            said.push("The lookup has no `absent`, so it never permits a resend.".to_owned());
        }
    }
    if resend.is_ok() || resends_if_absent {
        said.push(format!("Retries end after {} attempts or {}.", retry.attempts, span(deadline_ms)));
    }
    if let Some(confirm) = route.confirm() {
        let (webhook, deadline) = (&confirm.webhook, span(confirm.deadline_ms));
        let also = if confirm.wait { " An accepted call waits for it as long." } else { "" };
        said.push(format!(
            "A webhook at the endpoint {webhook} settles it, and is awaited for {deadline} from the last attempt.{also}"
        ));
    }
    if route.step.batch.is_some() {
        said.push("All of this goes for its whole batch, which keeps its members and its bytes.".to_owned());
    }
    let held = if resend.is_ok() || route.can_learn() { "If it is still unsettled, it" } else { "It" };
    let recheck =
        lookup.map(|lookup| format!(", and looked up again every {}", span(lookup.timing.recheck_ms)));
    said.push(format!("{held} is held for a person{}.", recheck.unwrap_or_default()));
    said
}

/// How the contract makes a resend safe, or why it does not.
fn resend(route: &Route) -> Result<String, String> {
    let (place, window_ms) = match &route.terms.contract {
        Contract::None => return Err("the target honours no key".to_owned()),
        _ if route.step.is_model() => return Ok("as it is, since asking a model has no effect".to_owned()),
        Contract::Natural => return Ok("as it is, since a repeat is declared harmless".to_owned()),
        Contract::Conditional { expects_412 } => {
            let meaning = if *expects_412 { "counts as done" } else { "leaves it in doubt" };
            return Ok(format!("with the same precondition, and a 412 then {meaning}"));
        }
        Contract::Key { window_ms, .. } if matches!(route.service.service, Service::Effect) => {
            ("given to the effect".to_owned(), *window_ms)
        }
        Contract::Key { header, window_ms } | Contract::QuotedKey { header, window_ms } => {
            (format!("in the header {header}"), *window_ms)
        }
        Contract::BodyKey { field, window_ms } => (format!("in the body's field {field}"), *window_ms),
        Contract::Transactional { table, window_ms } => {
            (format!("written to {table} in the same transaction"), *window_ms)
        }
    };
    let (window, usable) = (span(window_ms), span(resend_span_ms(window_ms, route.terms.timeout_ms)));
    if window_is_too_short(route) {
        return Err(format!("the key's window of {window} has closed by then"));
    }
    Ok(format!("under the same key, {place}, for {usable} of the key's {window} window"))
}
