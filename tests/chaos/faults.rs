//! Each test injects its faults in turn. Half of the events go to a target that honours a key,
//! and some are sagas.

use serde_json::json;

use crate::{
    rig::{Damage::*, Fault::*, *},
    support::*,
};

fn survives(plan: Plan, faults: impl IntoIterator<Item = Fault>) -> Findings {
    let mut rig = Rig::start("chaos", plan);
    faults.into_iter().for_each(|fault| rig.inject(fault));
    rig.finish()
}

fn instances(instances: usize) -> Plan {
    Plan { instances, ..Plan::default() }
}

fn local_journal() -> Plan {
    Plan { config: json!({ "journal": "local" }), ..Plan::default() }
}

#[test]
#[ignore = "slow: tests/run full"]
fn sigkill_at_each_protocol_step() {
    survives(instances(1), STEPS.map(Crash));
}

#[test]
fn sigkill_and_sigstop_among_three_instances() {
    survives(instances(3), [Kill, Freeze, KillForLong]);
}

#[test]
#[ignore = "slow: tests/run full"]
fn wiped_stale_and_corrupted_data_directories() {
    survives(instances(2), [Stale, Corrupted, Wiped].map(Data));
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_full_disk() {
    survives(instances(1), [DiskFull(Shortage::Volume)]);
}

#[test]
#[ignore = "slow: tests/run full"]
fn an_overloaded_target_a_refused_tenant_and_a_busy_key() {
    survives(Plan { events_per_second: 250, ..instances(2) }, [Overload, RefusedTenant, BusyKey, Kill]);
}

#[test]
fn sigkill_with_a_local_journal() {
    survives(local_journal(), [Kill, KillTwice]);
}

#[test]
fn a_hold_with_no_fault_behind_it_does_not_pass() {
    let mut rig = Rig::start("denied", instances(1));
    while count(&rig.instances[0].status(), "/operations/held") == 0 {
        rig.inject(Kill);
    }
    rig.deny_the_faults();
    let findings = rig.judge();
    let failed: Vec<_> = findings.violations.iter().map(|violation| violation.checker).collect();
    assert_eq!(failed, vec!["holds-are-justified"; findings.held as usize]);
}

#[test]
fn a_record_that_stops_its_shard_leaves_no_call_without_a_receipt() {
    let scene = Scene::new("stop_in_flight", Mode::Keyless);
    scene.receiver.script(|_| Behaviour::accept().after_ms(2_000));
    scene.produce(events(0..20, 20));
    let producer = scene.kafka.producer(&[]);
    let mut oncebox = scene.start(target(json!({ "timeout": "30s" })));
    scene.wait_for_effects(20);
    let quoted = |record: Record| Record { key: format!("\"{}\"", record.key), ..record };
    producer.send(&scene.topic, events(20..40, 20).map(quoted));
    oncebox
        .wait_for_status("the stop", |status| status["shards"].to_string().contains("KEY_ENCODING_CHANGED"));
    oncebox.terminate();
    assert_eq!(count(&oncebox.status(), "/operations/succeeded"), 20);
}

#[test]
#[ignore = "slow: tests/run full"]
fn faults_meet_compensations_when_every_event_is_a_saga() {
    let plan = Plan { sagas: Share(1), events_per_second: 60, ..instances(2) };
    let mut rig = Rig::start("sagas", plan);
    for fault in [Crash("replied"), Freeze, Data(Wiped)] {
        rig.inject(fault);
    }
    // Which calls a fault meets is chance.
    for _ in 0..10 {
        if !rig.has_troubled_compensation() {
            rig.inject(Kill);
        }
    }
    let findings = rig.finish();
    assert!(findings.troubled_compensations > 0, "no fault met a compensation");
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_cut_link_and_a_restarted_broker() {
    let faults = [Link(Break::Stalled), Link(Break::Closed), BrokerRestart];
    survives(Plan { brokers: 1, ..instances(2) }, faults);
}

#[test]
#[ignore = "slow: tests/run full"]
fn the_journals_leader_is_killed_among_three_brokers() {
    survives(Plan { brokers: 3, ..instances(2) }, [JournalLeaderKill; 2]);
}

#[test]
#[ignore = "slow: tests/run full"]
fn sigkill_while_the_journal_is_trimmed() {
    let plan = Plan { config: json!({ "retention": { "window": "5s" } }), ..instances(2) };
    survives(plan, [Crash("before_cut"), Data(Stale), Kill, Data(Wiped)]);
}

#[test]
#[ignore = "slow: tests/run full"]
fn each_protocol_step_and_a_full_disk_with_a_local_journal() {
    survives(local_journal(), STEPS.map(Crash).into_iter().chain([DiskFull(Shortage::Volume)]));
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_lone_instance_is_frozen_and_refused_every_write() {
    survives(instances(1), [Freeze, DiskFull(Shortage::FileSizeLimit), Data(Corrupted), KillTwice]);
}

#[test]
#[ignore = "slow: tests/run full"]
fn two_instances_are_frozen_and_killed_in_turn() {
    survives(instances(2), [Freeze, Crash("opened"), Freeze, KillAll, Crash("claimed"), Freeze]);
}
