//! The limits that all the shards of one instance share, and what each call tells them.

use std::sync::Arc;

use super::{breaker::Observation, limiter::Limiter, target::TargetLimits, workflow::WorkflowBreaker};
use crate::{
    config::{Config, Target},
    engine::calls::call::Call,
    model::{Contract, Reply, ShardId, Verdict},
};

/// In the order of the config's targets and workflows.
#[derive(Clone, Default)]
pub struct SharedLimits {
    pub targets: Vec<Arc<TargetLimits>>,
    pub workflows: Vec<Arc<WorkflowBreaker>>,
}

impl SharedLimits {
    /// Limits whose pauses and probes nobody listens for.
    pub fn silent(config: &Config, limiter: impl Fn(&Target) -> Limiter) -> Self {
        let targets =
            config.targets.iter().map(|target| TargetLimits::new(&target.name, limiter(target), |_| {}));
        let workflows = config.workflows.iter().map(|workflow| WorkflowBreaker::new(workflow, |_| {}));
        Self { targets: targets.map(Arc::new).collect(), workflows: workflows.map(Arc::new).collect() }
    }

    /// Whether a claimed call should still leave. If a call without an idempotency key timed out, a
    /// person would have to settle it, so it stays back once its target has begun to fail.
    pub fn admits(&self, call: &Call) -> bool {
        !is_keyless(call) || self.targets[call.target].admits()
    }

    /// Notes a reply, and says whether the target was already paused. Call it as soon as the reply is
    /// there: the shard may be waiting for a write while more of its calls leave.
    pub fn observe(&self, call: &Call, reply: &Reply, sent_us: u64, now_ms: u64) -> bool {
        // A model that answers badly is up. In a pause it would be asked, and billed, without end.
        let is_bad_answer = call.route.step.is_model()
            && reply.verdict == Verdict::NotExecuted
            && reply.status().is_some_and(|status| status < 300);
        let seen = Observation {
            verdict: if is_bad_answer { Verdict::Done } else { reply.verdict },
            lane: call.lane,
            costly: is_keyless(call) && reply.verdict == Verdict::Unknown,
            ..Observation::of(reply, sent_us)
        };
        if call.is_lookup() {
            return self.targets[call.target].observe_lookup(&seen, now_ms);
        }
        if let Some((workflow, step)) = call.route.place {
            self.workflows[workflow].observe(step, &seen, now_ms);
        }
        self.targets[call.target].observe(&seen, now_ms)
    }

    /// Instances share a target's `rate` by the shards that can feed it. With `100/s`, an instance that
    /// owns 3 of 4 may make 75 calls a second, so the parts add up with no word between instances.
    pub fn share_rates(&self, config: &Config, all: &[ShardId], is_own: impl Fn(&ShardId) -> bool) {
        for (target, limits) in
            config.targets.iter().zip(&self.targets).filter(|(target, _)| target.rate.is_some())
        {
            let users = || config.workflows.iter().filter(|workflow| workflow.calls(&target.name));
            let feeders = || all.iter().filter(|id| users().any(|workflow| workflow.covers_topic(&id.topic)));
            // Runs from before a config edit can be on any shard, so the part is never nothing.
            let own = feeders().filter(|id| is_own(id)).count().max(1);
            limits.set_rate_share(own as f64 / feeders().count().max(1) as f64);
        }
    }
}

fn is_keyless(call: &Call) -> bool {
    call.route.terms.contract == Contract::None && !call.is_lookup()
}
