//! `tests/run soak`: every fault that suits one broker, among three instances, at length.

use serde_json::json;

use crate::{
    rig::{Damage::*, Fault::*, *},
    support::*,
};

const FAULTS_PER_REPORT: u64 = 10;

/// Each fault comes once per deck, so that no kind is left to chance.
fn deck() -> Vec<Fault> {
    let often = [Kill, Kill, Kill, Freeze, Freeze];
    let once = [KillForLong, KillTwice, KillAll, DiskFull(Shortage::FileSizeLimit), BrokerRestart];
    let (data, links) = ([Wiped, Stale, Corrupted].map(Data), [Break::Closed, Break::Stalled].map(Link));
    [&often[..], &often, &once, &data, &links, &[Overload, RefusedTenant, BusyKey], &STEPS.map(Crash)]
        .concat()
}

#[test]
#[ignore = "minutes even in a release build: tests/run soak"]
fn soak() {
    let events = setting("ONCEBOX_SOAK_EVENTS").unwrap_or(1_000_000);
    let faults = setting("ONCEBOX_SOAK_FAULTS").unwrap_or(200);
    // A fault and the recovery from it take three to four seconds.
    let events_per_second = setting("ONCEBOX_SOAK_RATE").unwrap_or((events * 2 / faults / 7).max(150));
    let config = json!({ "kafka": { "properties": { "session.timeout.ms": 1_500 } } });
    let mut rig = Rig::start(
        "soak",
        Plan {
            instances: 3,
            brokers: 1,
            events_per_second,
            enough_events: events,
            has_jobs: true,
            config,
            ..Plan::default()
        },
    );
    let (mut left, mut lossy) = (Vec::new(), 0);
    for injected in 1..=faults {
        if left.is_empty() {
            left = deck();
            rig.random().shuffle(&mut left);
        }
        let fault = left.pop().unwrap();
        lossy += u64::from(fault.can_lose_replies());
        rig.inject(fault);
        wait_until("this fault's share of the events", || rig.events() >= events * injected / faults);
        if injected % FAULTS_PER_REPORT == 0 {
            report(format!(
                "{injected} faults, {} events, {} effects",
                rig.events(),
                rig.scene.receiver.effects()
            ));
        }
    }
    let findings = rig.finish();
    // A crash while opening can come before the first claim, and so may meet none.
    assert!(findings.faults_in_flight * 10 >= lossy * 9, "too many faults met an idle system");
    assert!(findings.claimed_ahead > 0, "no call was claimed ahead");
}
