//! An outage of 26 hours at a target whose keys last 24, with no other fault and nobody on call.

use std::time::Duration;

use fastrand::Rng;

use super::{
    checkers::{Reason, State, Verdict},
    configs::{Deployment, Evidence, HOUR_MS, Retention},
    coverage::{Coverage, Seen},
    plan::{self, LONG_OUTAGE_MS, Plan},
    simulate_with,
    world::World,
};

const SEEDS: u64 = 24;
/// Has no probe and no `Retry-After`, so an operation is tried every five seconds, which is slow.
const PLAIN_SEED: u64 = 0;
const WINDOW: Duration = Duration::from_millis(24 * HOUR_MS);

fn run(seed: u64, evidence: Evidence) -> World {
    let draw = |random: &mut Rng| {
        let (mut outage, frugal, guarded) = (plan::long_outage(random), random.bool(), random.bool());
        let guarded = guarded && seed != PLAIN_SEED;
        // A harmless probe is cheap enough to send every five seconds.
        outage.retry_after_ms.take_if(|_| guarded && outage.reads_too || seed == PLAIN_SEED);
        let (retention, small_parking_cap) = (Retention::Long, false);
        Plan {
            deployment: Deployment {
                retention,
                small_parking_cap,
                frugal,
                evidence,
                guarded,
                day_long: true,
                declines: false,
                saga: None,
            },
            from_file: false,
            rows: 12,
            types: &["Paid"],
            scripted: true,
            long_outage: Some(outage),
            nodes: 1,
            keys: u32::MAX,
            flaw_rate: 0,
            bad_from_row: usize::MAX,
            window: crate::engine::Window { events: 2048, bytes: 16 << 20 },
            calm_ms: LONG_OUTAGE_MS,
            rates: Vec::new(),
            ..Plan::draw(random)
        }
    };
    let world = simulate_with(draw, seed, super::number_from_environment("ONCEBOX_SEED") == Some(seed));
    assert!(world.finished && world.violations.is_empty(), "seed {seed}: {:?}", world.violations);
    world
}

#[test]
fn doubt_that_outlasts_its_key_is_held_and_the_rest_goes_through() {
    let (mut held, mut spared) = (0, 0);
    for seed in 0..SEEDS {
        let World { history, dossiers, .. } = run(seed, Evidence::None);
        for (id, operation) in history.operations.iter().enumerate() {
            let story = format!("seed {seed}, {}", operation.name);
            let mut calls = history.calls.iter().filter(|call| call.operation == id);
            let first_sent = calls.clone().map(|call| call.sent).min().expect(&story);
            let hold = history.holds.iter().find(|hold| hold.operation == id);
            // Only the two rounds of calls that it takes to pause the target count against a budget.
            assert!(dossiers[id].attempts_spent <= 2, "{story}");
            if !calls.clone().any(|call| call.verdict == Verdict::Unknown) {
                assert!(hold.is_none() && operation.state == State::Succeeded, "{story}");
                spared += 1;
            } else if first_sent + WINDOW < Duration::from_millis(LONG_OUTAGE_MS) {
                assert_eq!(hold.map(|hold| hold.reason), Some(Reason::Uncertain), "{story}");
                let retry = history.retries.iter().find(|(retried, _)| *retried == id);
                let by_a_person = |sent| retry.is_some_and(|(_, at)| *at < sent);
                assert!(
                    calls.all(|call| call.arrived < first_sent + WINDOW || by_a_person(call.sent)),
                    "{story}"
                );
                held += 1;
            }
        }
    }
    println!("{held} held, {spared} never in doubt");
    assert!(held >= SEEDS && spared >= SEEDS, "{held} held, {spared} never in doubt");
}

#[test]
fn with_a_lookup_each_effect_happens_once_unaided() {
    let mut coverage = Coverage::default();
    for seed in 0..SEEDS {
        let world = run(seed, Evidence::Lookups);
        assert!(world.history.holds.is_empty(), "seed {seed}: {:?}", world.history.holds);
        assert!(
            world.history.operations.iter().all(|operation| operation.state == State::Succeeded),
            "seed {seed}"
        );
        coverage.add(&world.coverage);
    }
    for seen in [Seen::Found, Seen::ResentPastWindow, Seen::ProbeResumed, Seen::LookupInPause] {
        assert!(coverage.count(seen) > 0, "no seed had {seen:?}");
    }
}
