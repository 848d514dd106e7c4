//! The limits that all the shards of one instance share, and what each call tells them.

use std::{collections::BTreeSet, sync::Arc};

use super::{limiter::Limiter, observation::Observation, target::TargetLimits, workflow::WorkflowBreaker};
use crate::{
    config::{Config, OnReject, Target},
    engine::calls::call::Call,
    model::{Contract, Reply, ShardId, Verdict},
};

/// These say that a request is malformed or goes to the wrong place, and nothing about its customer.
const WRONG_REQUEST_STATUSES: [u16; 9] = [400, 404, 405, 406, 411, 414, 415, 428, 431];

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

    /// Says whether a claimed call leaves now. If a call without an idempotency key timed out, a person would
    /// have to settle it, so it stays back once its target has begun to fail.
    pub fn send(&self, call: &Call, now_ms: u64) -> bool {
        self.targets[call.target].send(call.tenant, is_keyless(call), now_ms)
    }

    /// Notes a reply, and says whether the target was already paused. Call it as soon as the reply is
    /// there: the shard may be waiting for a write while more of its calls leave.
    pub fn observe(&self, call: &Call, reply: &Reply, sent_us: u64, now_ms: u64) -> bool {
        // A model that answers badly is up. In a pause it would be asked, and billed, without end.
        let is_bad_answer = call.route.step.is_model()
            && reply.verdict == Verdict::NotExecuted
            && reply.status().is_some_and(|status| status < 300);
        let plain = if is_bad_answer {
            Observation::new(Verdict::Done, sent_us)
        } else {
            Observation::of(reply, sent_us)
        };
        let seen = Observation {
            lane: call.lane,
            tenant: call.tenant,
            costly: is_keyless(call) && reply.verdict == Verdict::Unknown,
            // An operation that fails again says more about its key than about the load.
            suggests_overload: plain.suggests_overload && call.attempt <= 1,
            suggests_bad_key: reply.verdict == Verdict::Unauthorised,
            ..plain
        };
        if call.is_lookup() {
            return self.targets[call.target].observe_lookup(&seen, now_ms);
        }
        // A rejected batch is split, and only its bad members say anything of the workflow.
        let is_split =
            reply.verdict == Verdict::Rejected && call.batch.as_ref().is_some_and(|it| it.members.len() > 1);
        if let Some((workflow, step)) = call.route.place.filter(|_| !is_split) {
            let breaker = &self.workflows[workflow];
            let is_normal = is_normal_rejection(call, reply, breaker.has_succeeded(step));
            breaker.observe(
                step,
                &if is_normal { Observation::new(Verdict::Done, sent_us) } else { seen },
                now_ms,
            );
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
            let feeders = all.iter().filter(|id| users().any(|workflow| workflow.covers_topic(&id.topic)));
            let feeders: BTreeSet<&ShardId> = feeders.collect();
            let own: Vec<usize> =
                (0..).zip(&feeders).filter(|(_, id)| is_own(id)).map(|(at, _)| at).collect();
            limits.share_rate(&own, feeders.len());
        }
    }
}

fn is_keyless(call: &Call) -> bool {
    call.route.terms.contract == Contract::None && !call.is_lookup()
}

/// `on_reject: fail` declares rejections normal, as declined cards are. But a wrong template would then fail every
/// event for good, so a rejection that blames the request is normal only once the step has been seen to work.
fn is_normal_rejection(call: &Call, reply: &Reply, has_worked: bool) -> bool {
    let blames_request = || reply.status().is_some_and(|status| WRONG_REQUEST_STATUSES.contains(&status));
    reply.verdict == Verdict::Rejected
        && call.route.step.on_reject == OnReject::Fail
        && (has_worked || !blames_request())
}
