//! What surrounds a node's limits: the replies that they observe, the targets' probes, and the check
//! of the rate.

use super::{
    configs::PACE_MS,
    coverage::Seen,
    world::{Seat, Step, World},
};
use crate::{
    engine::{
        Call, Returned,
        limits::{limiter::Limiter, observation::Observation},
    },
    model::Verdict,
};

/// What the simulator remembers of one target at one node.
#[derive(Clone, Default)]
pub struct TargetWatch {
    /// A [`Step::Probe`] is on its way.
    probing: bool,
    last_sent_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Probe {
    node: usize,
    life: u32,
    target: usize,
    /// `None` until it is sent.
    answer: Option<Observation>,
}

impl World {
    /// Says whether the node's limits let the call leave now.
    pub fn lets_leave(&mut self, seat: Seat, call: &Call) -> bool {
        let (node, now_ms) = (self.place(seat).0, self.now_of(seat).monotonic_ms);
        let leaves = self.nodes[node].limits.send(call, now_ms);
        self.coverage.note_if(!leaves, Seen::KeptBack);
        if leaves && self.plan.deployment.guarded {
            let last_ms = self.nodes[node].targets[call.target].last_sent_ms.replace(now_ms);
            let gap_ms = last_ms.map_or(u64::MAX, |last_ms| now_ms - last_ms);
            self.coverage.note_if(gap_ms <= 2 * PACE_MS, Seen::Paced);
            if gap_ms < PACE_MS {
                self.violate("rate", format!("seat {seat} sent faster than a target's rate"));
            }
        }
        leaves
    }

    /// Grows when a shard of the node takes a paused workflow's trial.
    pub fn trial_times(&self, node: usize) -> u64 {
        self.nodes[node].limits.workflows.iter().filter_map(|breaker| breaker.trial_at_ms(false)).sum()
    }

    /// What a call's task does with its reply.
    pub fn observe(&mut self, seat: Seat, returned: &mut Returned) {
        let Returned { call, reply: Some(reply), took_ms, while_paused } = returned else { return };
        let (node, now_ms) = (self.place(seat).0, self.now_of(seat).monotonic_ms);
        let (limits, coverage) = (&self.nodes[node].limits, &mut self.coverage);
        let is_workflow_paused =
            || call.route.place.is_some_and(|(workflow, _)| limits.workflows[workflow].is_paused());
        let was_workflow_paused = is_workflow_paused();
        *while_paused = limits.observe(call, reply, now_ms.saturating_sub((*took_ms).into()) * 1000, now_ms);
        let target = &limits.targets[call.target];
        coverage.note_if(reply.retry_after_ms.is_some(), Seen::RetryAfter);
        coverage.note_if(call.is_lookup() && *while_paused, Seen::LookupInPause);
        coverage.note_if(!*while_paused && target.is_paused(), Seen::TargetPaused);
        coverage.note_if(target.read(Limiter::is_suspected), Seen::Suspected);
        if was_workflow_paused != is_workflow_paused() {
            coverage.note(if was_workflow_paused { Seen::WorkflowResumed } else { Seen::WorkflowPaused });
        }
        self.plan_probe(node, call.target);
    }

    pub fn probe(&mut self, probe: Probe) {
        let Probe { node, life, target, answer } = probe;
        if self.nodes[node].life != life {
            return;
        }
        if let Some(frozen_ms @ 1..) = self.nodes[node].frozen_until_ms.checked_sub(self.now_ms) {
            return self.after(frozen_ms, Step::Probe(probe));
        }
        let (now_ms, limits) = (self.monotonic_ms(node), &self.nodes[node].limits.targets[target]);
        if let Some(answer) = answer {
            let was_paused = limits.is_paused();
            limits.probed(&answer, now_ms);
            self.coverage.note(match (answer.verdict, was_paused, limits.is_paused()) {
                (Verdict::Done, true, false) => Seen::ProbeResumed,
                (Verdict::Done, true, true) => Seen::ProbeBlind,
                (Verdict::Done, false, _) => Seen::ProbePassed,
                _ => Seen::ProbeFailed,
            });
        } else if limits.read(Limiter::probe_at_ms).is_some_and(|due_ms| due_ms <= now_ms) {
            let outage = self.outage_at(&limits.name).filter(|outage| outage.reads_too);
            let answer = Some(Observation {
                retry_after_ms: outage.and_then(|outage| outage.retry_after_ms),
                ..Observation::new(outage.map_or(Verdict::Done, |outage| outage.verdict), now_ms * 1000)
            });
            let took_ms = self.random.u64(1..30);
            return self.after(took_ms, Step::Probe(Probe { answer, ..probe }));
        }
        self.nodes[node].targets[target].probing = false;
        self.plan_probe(node, target);
    }

    fn plan_probe(&mut self, node: usize, target: usize) {
        let (now_ms, life) = (self.monotonic_ms(node), self.nodes[node].life);
        if let Some(due_ms) = self.nodes[node].limits.targets[target].read(Limiter::probe_at_ms)
            && !std::mem::replace(&mut self.nodes[node].targets[target].probing, true)
        {
            self.after(
                due_ms.saturating_sub(now_ms),
                Step::Probe(Probe { node, life, target, answer: None }),
            );
        }
    }

    fn monotonic_ms(&self, node: usize) -> u64 {
        self.now_of(self.seat(node, 0)).monotonic_ms
    }
}
