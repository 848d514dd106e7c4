//! One call's task. It always gives its call back, since a shard cannot drain until it has them all.

use std::panic::{AssertUnwindSafe, catch_unwind};

use futures_util::FutureExt;

use super::clock::Clock;
use crate::{
    engine::{Call, Returned, limits::shared::SharedLimits},
    model::{Reply, Verdict},
};

pub const PANICKED: &str = "Oncebox hit a bug during the call. Please report it, with the log";

/// The way to a target.
pub trait Transport {
    /// `None` if nothing was sent.
    fn perform(&self, call: &mut Call) -> impl Future<Output = Option<Reply>> + Send;
}

/// After a panic the request may have left, so the attempt is *unknown*.
pub async fn make_call(
    mut call: Call,
    transport: &impl Transport,
    limits: &SharedLimits,
    clock: Clock,
) -> Returned {
    let sent_us = clock.monotonic_us();
    if !limits.send(&call, sent_us / 1000) {
        return Returned::unsent(call);
    }
    let reply = match AssertUnwindSafe(transport.perform(&mut call)).catch_unwind().await {
        Ok(Some(reply)) => reply,
        Ok(None) => return Returned::unsent(call),
        Err(_) => Reply::unanswered(Verdict::Unknown, PANICKED),
    };
    let now_us = clock.monotonic_us();
    // The limits hear of a panic too, so that a bug that strikes every call pauses the target.
    let observed = catch_unwind(AssertUnwindSafe(|| limits.observe(&call, &reply, sent_us, now_us / 1000)));
    let took_ms = ((now_us - sent_us) / 1000) as u32;
    Returned { call, reply: Some(reply), took_ms, while_paused: observed.unwrap_or(false) }
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, task::Waker};

    use super::*;
    use crate::{
        config::Config,
        engine::{
            Setup,
            driver::Driver,
            limits::limiter::Limiter,
            memory::{MemoryJournal, MemoryStore},
        },
        model::{Finding, Operation, OperationState, Record, ShardId, ShardMeta},
    };

    struct Buggy;

    impl Transport for Buggy {
        async fn perform(&self, _: &mut Call) -> Option<Reply> {
            tokio::task::yield_now().await;
            panic!("a bug in a client")
        }
    }

    /// Drains a shard whose one call panics. Returns the call, and its operation as then recorded.
    async fn drain_past_a_panic(step_settings: &str) -> (Call, Operation) {
        let text = format!(
            "{{ name: a, targets: {{ t: {{ type: http, url: 'http://t.invalid' }} }}, \
               workflows: {{ w: {{ steps: [{{ name: s, target: t, {step_settings} }}] }} }} }}"
        );
        let config = Arc::new(Config::parse(&text, "a.yaml".as_ref(), &|_| None).unwrap());
        let (limits, clock) = (SharedLimits::silent(&config, Limiter::new), Clock::start());
        let mut journal = MemoryJournal::starting_with(ShardMeta::default());
        let setup = Setup { config, shard: ShardId::new("orders", 0), environment: |_| None, seed: 0 };
        let engine = journal.open(setup, MemoryStore::default(), Default::default(), clock.now()).unwrap();
        let mut driver = Driver::new(engine, limits.clone(), Waker::noop());
        let records = [Record {
            topic: "orders".into(),
            partition: 0,
            offset: 0,
            timestamp_ms: None,
            key: None,
            headers: [("id".into(), Some("1".into())), ("eventType".into(), Some("Paid".into()))].into(),
            value: Some("{}".into()),
        }];
        let mut turn = |driver: &mut Driver<MemoryStore>| {
            driver.turn(&mut records.as_slice(), || clock.now()).unwrap();
            journal.carry_out(driver).unwrap().map(|written| written.calls)
        };

        let call = turn(&mut driver).unwrap().remove(0);
        driver.drain();
        assert!(!driver.is_drained());
        let sent = call.clone();
        let returned =
            tokio::spawn(async move { make_call(sent, &Buggy, &limits, clock).await }).await.unwrap();
        assert_eq!(returned.reply.as_ref().map(|reply| reply.verdict), Some(Verdict::Unknown));
        driver.returned(returned);
        while turn(&mut driver).is_some() {}
        assert!(driver.is_drained());
        (call, driver.engine().state().active_events().next().unwrap().operations[0].clone())
    }

    #[tokio::test]
    async fn a_call_that_panics_is_an_unknown_attempt() {
        let (_, operation) = drain_past_a_panic("request: { path: /a }").await;
        let attempt = operation.attempts.last().unwrap();
        assert_eq!((attempt.verdict, attempt.cause.as_deref()), (Some(Verdict::Unknown), Some(PANICKED)));
        assert!(operation.state == OperationState::Held && operation.doubt.is_some());
    }

    #[tokio::test]
    async fn a_lookup_that_panics_cannot_tell() {
        let lookup = "lookup: { path: /a, found: response.status == 200, absent: response.status == 404, \
                      lag: 1s, before_send: true }";
        let (call, operation) = drain_past_a_panic(lookup).await;
        assert!(call.is_lookup() && operation.attempts.is_empty());
        assert_eq!(operation.fresh_look().map(|look| look.finding), Some(Finding::CannotTell));
    }

    #[tokio::test]
    async fn a_precondition_that_panics_has_not_passed() {
        let precondition = "precondition: { path: /a, require: response.status == 200, attempts: 1 }";
        let (call, operation) = drain_past_a_panic(precondition).await;
        assert!(call.is_precondition() && operation.attempts.is_empty());
        assert_eq!(operation.state, OperationState::Held);
    }
}
