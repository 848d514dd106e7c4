//! `/metrics`: this instance's counters, and gauges read off its status.

use std::collections::BTreeMap;

use super::status::{ShardStatus, TargetStatus};
use crate::{
    runtime::{Instance, Phase},
    telemetry::Gauges,
};

pub fn metrics_text(instance: &Instance) -> String {
    let (status, gauges) = (instance.own_status(), Gauges::default());
    let operations = status.operations.iter().map(|(state, count)| ([state.clone()], *count as f64));
    gauges.family("oncebox_operations", "Operations of the shards here, by state.", ["state"], operations);
    let unmatched = status.unmatched.iter().map(|(kind, count)| ([kind.clone()], *count as f64));
    gauges.family(
        "oncebox_unmatched_events",
        "Events that matched no workflow, by type.",
        ["type"],
        unmatched,
    );
    let per_target = |name: &str, help: &str, value: fn(&TargetStatus) -> u64| {
        let rows = status.targets.iter().map(|target| ([target.name.clone()], value(target) as f64));
        gauges.family(name, help, ["target"], rows);
    };
    per_target("oncebox_target_paused", "1 while the target is paused.", |target| target.paused.into());
    per_target("oncebox_target_concurrency", "Calls that it may have in flight now.", |target| {
        target.concurrency
    });
    per_target("oncebox_target_paused_tenants", "Values of fair_by that are paused.", |target| {
        target.paused_tenants
    });
    let loaded_config = instance.loaded_config();
    let workflows = loaded_config.config.workflows.iter().map(|workflow| &workflow.name);
    let workflows = workflows.map(|name| ([name.clone()], f64::from(status.paused_workflows.contains(name))));
    gauges.family("oncebox_workflow_paused", "1 while the workflow is paused.", ["workflow"], workflows);
    let pauses = status.pauses.iter().map(|pause| ([pause.scope.name().to_owned(), pause.name.clone()], 1.0));
    gauges.family("oncebox_paused_by_person", "1 while a person's pause lasts.", ["scope", "name"], pauses);
    gauges.one("oncebox_kafka_up", "0 while Kafka does not answer.", f64::from(instance.kafka.is_up()));
    gauges.one(
        "oncebox_reload_refused",
        "1 from a refused reload until one is applied.",
        f64::from(!status.refused_reloads.is_empty()),
    );

    let per_shard = |name: &str, help: &str, value: fn(&ShardStatus) -> Option<u64>| {
        let rows = status.shards.iter().filter_map(|shard| {
            Some(([shard.topic.clone(), shard.partition.to_string()], value(shard)? as f64))
        });
        gauges.family(name, help, ["topic", "partition"], rows);
    };
    per_shard("oncebox_lag_records", "Records past the position that may be committed.", |shard| shard.lag);
    per_shard("oncebox_parked_bytes", "What counts towards limits.parked_total.", |shard| {
        Some(shard.parked_bytes)
    });
    per_shard("oncebox_receipts", "Receipts kept in the ledger.", |shard| Some(shard.receipts));
    per_shard("oncebox_replay_remaining_records", "Journal records still to replay.", |shard| {
        Some(shard.replay.as_ref().map_or(0, |replay| replay.total - replay.read))
    });
    for (name, help, phase) in [
        ("oncebox_shard_stopped", "1 while the shard is stopped, with the reason.", Phase::Stopped),
        ("oncebox_shard_paused", "1 while the shard reads nothing new, with the reason.", Phase::Paused),
    ] {
        let rows = status.shards.iter().filter(|shard| shard.state == phase).filter_map(|shard| {
            Some((
                [shard.topic.clone(), shard.partition.to_string(), shard.problem.as_ref()?.code.to_string()],
                1.0,
            ))
        });
        gauges.family(name, help, ["topic", "partition", "code"], rows);
    }
    let shards =
        [Phase::Opening, Phase::Replaying, Phase::Running, Phase::Paused, Phase::Stopped].map(|phase| {
            (
                [phase.name().to_owned()],
                status.shards.iter().filter(|shard| shard.state == phase).count() as f64,
            )
        });
    gauges.family("oncebox_shards", "Shards here, by state.", ["state"], shards.into_iter());
    add_queue(instance, &gauges);
    add_heartbeats(instance, &gauges);
    instance.metrics.text(&gauges)
}

fn seconds_since(instance: &Instance, then_ms: i64) -> f64 {
    instance.storage.clock.now().wall_ms.saturating_sub(then_ms).max(0) as f64 / 1000.0
}

fn add_queue(instance: &Instance, gauges: &Gauges) {
    let config = instance.storage.current_config();
    let of_workflows = config.workflows.iter().map(|workflow| &workflow.oversight.steward);
    let stewards = of_workflows.chain(config.targets.iter().map(|target| &target.steward));
    let named: Vec<&str> = stewards.filter_map(|steward| steward.owner.as_deref()).collect();
    let mut in_doubt: BTreeMap<[String; 1], f64> =
        named.iter().chain(&["none", "other"]).map(|owner| ([owner.to_string()], 0.0)).collect();
    let (mut oldest, mut sizes) = (in_doubt.clone(), BTreeMap::<[String; 2], f64>::new());
    for shard in instance.shards() {
        let holds = shard.live.lock().holds.clone();
        for holds in holds.iter() {
            // An assignee is free text, and may be a person's address.
            let owner = holds
                .cause
                .owner
                .as_deref()
                .map_or("none", |owner| if named.contains(&owner) { owner } else { "other" });
            let code = holds.cause.code.as_ref().map(ToString::to_string).unwrap_or_default();
            *sizes.entry([owner.to_owned(), code]).or_default() += holds.count as f64;
            *in_doubt.entry([owner.to_owned()]).or_default() += holds.may_have_happened as f64;
            let oldest = oldest.entry([owner.to_owned()]).or_default();
            *oldest = oldest.max(seconds_since(instance, holds.oldest_ms));
        }
    }
    gauges.family("oncebox_queue_operations", "Held operations.", ["owner", "code"], sizes.into_iter());
    let help = "Held operations that may have happened.";
    gauges.family("oncebox_queue_in_doubt", help, ["owner"], in_doubt.into_iter());
    gauges.family(
        "oncebox_queue_oldest_seconds",
        "The age of the oldest hold.",
        ["owner"],
        oldest.into_iter(),
    );
}

fn add_heartbeats(instance: &Instance, gauges: &Gauges) {
    let topics = instance.kafka.heartbeats_ms();
    let seen = topics.iter().map(|(topic, at_ms)| ([topic.clone()], f64::from(at_ms.is_some())));
    gauges.family(
        "oncebox_heartbeat_seen",
        "0 until a heartbeat of Debezium has been read.",
        ["topic"],
        seen,
    );
    let ages =
        topics.into_iter().filter_map(|(topic, at_ms)| Some(([topic], seconds_since(instance, at_ms?))));
    gauges.family("oncebox_heartbeat_age_seconds", "Since Debezium's last heartbeat.", ["topic"], ages);
}
