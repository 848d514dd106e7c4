//! `status`: counts, shards and targets.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::Ordering,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use super::{Admin, AdminRequest, Caller, Merge, impl_answer, pause::pause_name};
use crate::{
    config::Workflow,
    engine::limits::limiter::Limiter,
    model::{Fault, Operation, OperationState, Pause, PauseScope, Problem, ShardId, Totals},
    runtime::{
        Instance, Mode, Phase,
        shard::Live,
        storage::{blocking, guarded},
        time_text,
    },
};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct StatusQuery {}

/// Counts are the journal's, so they last across restarts.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub name: String,
    pub records: u64,
    pub events: u64,
    pub duplicates: u64,
    pub conflicts: u64,
    pub invalid: u64,
    pub attempts: u64,
    pub skipped: BTreeMap<String, u64>,
    pub unmatched: BTreeMap<String, u64>,
    pub operations: BTreeMap<String, u64>,
    pub lag: u64,
    pub shards: Vec<ShardStatus>,
    pub targets: Vec<TargetStatus>,
    /// The names of those in the config.
    #[serde(default)]
    pub workflows: Vec<String>,
    /// On any instance.
    pub paused_workflows: BTreeSet<String>,
    /// What people have paused. It counts in `targets` and `paused_workflows` too.
    #[serde(default)]
    pub pauses: Vec<PauseStatus>,
    /// By the address of each instance whose latest reload was refused.
    #[serde(default)]
    pub refused_reloads: BTreeMap<String, Problem>,
    pub unreachable: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ShardStatus {
    pub topic: String,
    pub partition: i32,
    pub state: Phase,
    pub owner: Option<String>,
    pub position: i64,
    /// Records from the position to the end of the source, where that is known.
    pub lag: Option<u64>,
    pub problem: Option<Problem>,
    pub replay: Option<ReplayStatus>,
    pub parked_bytes: u64,
    pub receipts: u64,
    pub horizon: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReplayStatus {
    pub read: u64,
    pub total: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TargetStatus {
    pub name: String,
    /// On any instance.
    pub paused: bool,
    /// The verdict that keeps it paused.
    pub verdict: Option<String>,
    /// How many calls it may have in flight now, on all instances together.
    #[serde(default)]
    pub concurrency: u64,
    /// The most that this can grow to: its `concurrency` on each instance.
    #[serde(default)]
    pub max_concurrency: u64,
    /// The values of its `fair_by` that are paused, counted on each instance.
    #[serde(default)]
    pub paused_tenants: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PauseStatus {
    pub scope: PauseScope,
    pub name: String,
    pub actor: String,
    pub reason: String,
    pub at: String,
}

impl AdminRequest for StatusQuery {
    type Answer = Status;
    const CHANGES: bool = false;
    const NAMES_MISSING_SHARDS: bool = true;

    fn path(&self) -> String {
        "/v1/status".into()
    }

    async fn answer(self, Admin { instance, .. }: Admin, _caller: Caller) -> Result<Status, Problem> {
        let ids = instance.own_shards()?;
        blocking(move || Ok(instance.status_of(&ids))).await.map_err(Fault::into_problem)
    }

    fn finish(&self, status: &mut Status, instance: &Instance) {
        status.apply_pauses();
        status.shards.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        let answered = |id: &ShardId| {
            status.shards.iter().any(|shard| *shard.topic == *id.topic && shard.partition == id.partition)
        };
        let missing: Vec<String> =
            instance.all_shards().iter().filter(|id| !answered(id)).map(ToString::to_string).collect();
        if !missing.is_empty() {
            status.unreachable.push(format!("no instance answered for {}", missing.join(", ")));
        }
    }
}

impl_answer!(Status {
    records,
    events,
    duplicates,
    conflicts,
    invalid,
    attempts,
    skipped,
    unmatched,
    operations,
    lag,
    shards,
    paused_workflows,
    targets: merge_targets,
    pauses: merge_pauses,
    refused_reloads: BTreeMap::extend,
});

/// A target is paused if it is paused on any instance.
fn merge_targets(own: &mut Vec<TargetStatus>, other: Vec<TargetStatus>) {
    for target in other {
        let Some(known) = own.iter_mut().find(|known| known.name == target.name) else {
            own.push(target);
            continue;
        };
        known.paused |= target.paused;
        known.verdict = known.verdict.take().or(target.verdict);
        known.concurrency += target.concurrency;
        known.max_concurrency += target.max_concurrency;
        known.paused_tenants += target.paused_tenants;
    }
}

/// Every shard that a pause bears on reports it.
fn merge_pauses(own: &mut Vec<PauseStatus>, other: Vec<PauseStatus>) {
    for pause in other {
        if !own.iter().any(|known| known.scope == pause.scope && known.name == pause.name) {
            own.push(pause);
        }
    }
}

impl Status {
    /// Marks the targets and workflows that people have paused.
    fn apply_pauses(&mut self) {
        let paused = |scope| self.pauses.iter().filter(move |pause| pause.scope == scope);
        for target in &mut self.targets {
            target.paused |= paused(PauseScope::Target).any(|pause| pause.name == target.name);
        }
        self.paused_workflows.extend(paused(PauseScope::Workflow).map(|pause| pause.name.clone()));
    }
}

impl Instance {
    /// Of the shards here. It may read the ledger.
    pub fn own_status(&self) -> Status {
        self.status_of(&self.own_shards().unwrap_or_default())
    }

    /// Whether the breaker of an operation's target, or that of its workflow, keeps it from being sent.
    pub(super) fn open_breaker(&self, workflow: &Workflow, operation: &Operation) -> Option<PauseScope> {
        let (loaded_config, step) = (self.loaded_config(), workflow.step_of(operation)?);
        if loaded_config.limits.targets.iter().any(|target| target.name == step.target && target.is_paused())
        {
            return Some(PauseScope::Target);
        }
        let mut workflows = loaded_config.config.workflows.iter().zip(&loaded_config.limits.workflows);
        let (today, breaker) = workflows.find(|(today, _)| today.id == workflow.id)?;
        // A workflow's breaker lets runs go on that are past the rejected step.
        let waiting_steps = &today.steps[..=breaker.paused_step()?];
        waiting_steps.iter().any(|waiting| waiting.id == step.id).then_some(PauseScope::Workflow)
    }

    fn status_of(&self, ids: &[ShardId]) -> Status {
        let (loaded_config, refusal) = (self.loaded_config(), self.refused_reload.lock().clone());
        let config = &loaded_config.config;
        let targets = config.targets.iter().enumerate().map(|(index, target)| {
            // A stopped instance has no limits.
            let limits = loaded_config.limits.targets.get(index);
            let read = |limiter: &Limiter| (limiter.pause(), limiter.limit(), limiter.paused_tenants());
            let (pause, limit, paused_tenants) = limits.map(|limits| limits.read(read)).unwrap_or_default();
            TargetStatus {
                name: target.name.clone(),
                paused: pause.is_some(),
                verdict: pause.map(|pause| pause.verdict().name().to_owned()),
                concurrency: limit as u64,
                max_concurrency: limits.map_or(0, |_| target.concurrency as u64),
                paused_tenants: paused_tenants as u64,
            }
        });
        let mut status = Status {
            name: config.name.clone(),
            operations: OperationState::iter().map(|state| (state.name().to_owned(), 0)).collect(),
            targets: targets.collect(),
            workflows: config.workflows.iter().map(|workflow| workflow.name.clone()).collect(),
            refused_reloads: refusal
                .map(|problem| (self.storage.address.clone(), problem))
                .into_iter()
                .collect(),
            paused_workflows: loaded_config
                .limits
                .workflows
                .iter()
                .filter(|workflow| workflow.is_paused())
                .map(|workflow| workflow.name.clone())
                .collect(),
            ..Status::default()
        };
        let offline = self.storage.cluster.as_ref().filter(|_| self.mode == Mode::Offline);
        let ends = offline.and_then(|cluster| cluster.offsets_at(ids, None).ok()).unwrap_or_default();
        for id in ids {
            status.merge(self.status_of_one(id, ends.get(id).copied()));
        }
        status.apply_pauses();
        status
    }

    fn status_of_one(&self, id: &ShardId, end: Option<i64>) -> Status {
        let shard = self.shard(id);
        // It has just moved away, and its new owner counts it.
        if shard.is_none() && self.mode != Mode::Offline {
            return Status::default();
        }
        let mut live = shard
            .as_ref()
            .map_or(Live { phase: Phase::Offline, ..Live::default() }, |shard| shard.live.lock().clone());
        if live.totals.is_none()
            && let Ok(Some(saved)) = guarded(|| self.storage.ledger.view(id).saved())
        {
            live.pauses = saved.meta.binding.pauses.unwrap_or_default();
            live.problem = live.problem.or(saved.meta.binding.closed).or(saved.meta.binding.paused);
            (live.totals, live.position) = (Some(saved.meta.totals), saved.position);
            (live.receipts, live.horizon_ms) = (saved.receipts, saved.meta.horizon_ms);
        }
        let end = end
            .or(shard.as_ref().map(|shard| shard.end_offset.load(Ordering::Relaxed)))
            .filter(|end| *end >= 0);
        let lag = end
            .filter(|_| self.mode != Mode::File)
            .map(|end| (end.max(live.next_offset) - live.position).max(0) as u64);
        let Totals { tally, events, conflicts, invalid, attempts, unmatched, operations } =
            live.totals.unwrap_or_default();
        let pauses = live.pauses.into_iter().map(|Pause { scope, name, act }| PauseStatus {
            scope,
            name: pause_name(&self.storage.current_config(), scope, &name),
            actor: act.actor,
            reason: act.reason,
            at: time_text(act.at_ms),
        });
        Status {
            pauses: pauses.collect(),
            records: tally.records,
            events,
            duplicates: tally.duplicates,
            conflicts,
            invalid,
            attempts,
            skipped: tally.skipped,
            unmatched,
            operations: operations
                .into_iter()
                .map(|(state, count)| (state.name().to_owned(), count))
                .collect(),
            lag: lag.unwrap_or(0),
            shards: vec![ShardStatus {
                topic: id.topic.to_string(),
                partition: id.partition,
                state: live.phase,
                owner: shard.map(|_| self.storage.address.clone()),
                position: live.position,
                lag,
                problem: live.problem,
                replay: live.replay.map(|(read, total)| ReplayStatus { read, total }),
                parked_bytes: live.parked_bytes,
                receipts: live.receipts,
                horizon: live.horizon_ms.map(time_text),
            }],
            ..Status::default()
        }
    }
}

/// Why the instance is not ready, if it is not.
pub fn readiness(instance: &Instance) -> Result<(), String> {
    if instance.is_closing() {
        return Err("shutting down".into());
    }
    if instance.is_warming_up() {
        return Err("reading the journals before it joins the group".into());
    }
    if !instance.kafka.is_up() || !instance.has_joined() {
        return Err("not in the consumer group".into());
    }
    instance.shards().iter().try_for_each(|shard| match shard.live.lock().phase {
        Phase::Running | Phase::Paused => Ok(()),
        phase => Err(format!("{} is {}", shard.id, phase.name())),
    })
}
