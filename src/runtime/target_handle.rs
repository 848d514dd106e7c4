//! One target as all shards share it: its client, its traces and its probe.

use std::{panic::AssertUnwindSafe, sync::Arc};

use arc_swap::ArcSwap;
use futures_util::FutureExt;
use tokio::sync::Notify;

use super::{
    calls::{PANICKED, Transport},
    clock::Clock,
    crash,
};
use crate::{
    config::{Limits, Target},
    engine::{
        Call,
        limits::{
            limiter::Limiter,
            observation::Observation,
            target::{TargetLimits, TargetSignal},
        },
    },
    model::{Code, Problem, Reply, Request, Verdict},
    targets::{Client, Sending},
    telemetry::Tracing,
};

pub struct TargetHandle {
    pub limits: Arc<TargetLimits>,
    client: ArcSwap<Client>,
    tracing: Tracing,
    clock: Clock,
    probe_wanted: Arc<Notify>,
}

impl TargetHandle {
    pub fn new(target: &Target, limits: &Limits, clock: Clock) -> Result<Self, Problem> {
        let probe_wanted = Arc::new(Notify::new());
        let (name, prober) = (target.name.clone(), probe_wanted.clone());
        let listener = move |signal| match signal {
            TargetSignal::Paused(verdict) => tracing::warn!(
                target = name,
                verdict = verdict.name(),
                "{}: it keeps failing. Work waits and spends no attempts while it is probed.",
                Code::TargetPaused
            ),
            TargetSignal::Resumed => tracing::info!(target = name, "the target is no longer paused"),
            TargetSignal::ProbeWanted => prober.notify_one(),
        };
        Ok(Self {
            limits: Arc::new(TargetLimits::new(&target.name, Limiter::new(target), listener)),
            client: ArcSwap::from_pointee(Client::new(target, limits)?),
            tracing: Tracing::new(target),
            clock,
            probe_wanted,
        })
    }

    /// For the same target, whose secrets and certificates `newer` has read afresh.
    pub fn take_client_of(&self, newer: &Self) {
        self.client.store(newer.client());
    }

    /// Sends the target's harmless probe whenever its limiter wants one. Never returns.
    pub async fn keep_probing(&self) {
        loop {
            match self.limits.read(Limiter::probe_at_ms) {
                None => self.probe_wanted.notified().await,
                Some(due_ms) if due_ms > self.clock.now().monotonic_ms => {
                    let due = self.clock.instant(due_ms).into();
                    tokio::time::timeout_at(due, self.probe_wanted.notified()).await.ok();
                }
                Some(_) => self.probe().await,
            }
        }
    }

    fn client(&self) -> Arc<Client> {
        self.client.load_full()
    }

    async fn probe(&self) {
        let sent_us = self.clock.monotonic_us();
        // A panic counts as a refusal, after which operations test the target in the probe's place.
        let probed = AssertUnwindSafe(self.client().probe()).catch_unwind().await;
        let reply = probed.unwrap_or_else(|_| Reply::unanswered(Verdict::Rejected, PANICKED));
        if reply.verdict == Verdict::Rejected {
            let detail = reply.detail();
            tracing::warn!(
                target = self.limits.name,
                "its `probe` was refused ({detail}); check that setting"
            );
        }
        self.limits.probed(&Observation::of(&reply, sent_us), self.clock.now().monotonic_ms);
    }

    async fn attempt(&self, call: &Call, request: &Request) -> Option<Reply> {
        let sending = Sending {
            request,
            contract: &call.route.terms.contract,
            operation: call.batch.as_ref().map_or(call.key, |batch| batch.key),
            first_ms: call.first_ms,
            send_by: self.clock.instant(call.send_by_ms),
            keep_headers: call.route.reads_headers,
        };
        let mut reply = self.client().send(&sending).await;
        crash::point("replied");
        if let Some(reply) = &mut reply {
            call.route.classify(request, reply);
        }
        reply
    }
}

impl Transport for TargetHandle {
    async fn perform(&self, call: &mut Call) -> Option<Reply> {
        let traced = self.tracing.begin(call);
        let request = self.tracing.request(call, traced.as_deref());
        let reply = if call.is_lookup() {
            Some(Box::pin(self.client().ask(&request, call.first_ms)).await)
        } else {
            self.attempt(call, &request).await
        };
        if let Some(traced) = traced {
            self.tracing.end(call, *traced, reply.as_ref());
        }
        reply
    }
}
