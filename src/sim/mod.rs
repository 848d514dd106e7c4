//! A deterministic simulator around the real driver, engine, replay and limits.
//!
//! A seed decides everything: the deployment, the rows, and which faults strike between which two
//! steps. Faults then stop, a person resolves the holds, and the checkers of `tests/checkers` judge
//! the receiver's log against an independent reading of the journal.
//!
//! `ONCEBOX_SEED=n` replays one seed with a trace. `ONCEBOX_SEEDS=n` sets the length of the soak.

mod audit;
mod bench;
#[path = "../../tests/checkers/mod.rs"]
mod checkers;
mod claiming_ahead;
mod configs;
mod coverage;
mod dossier;
mod erasure;
mod evidence_scenarios;
mod group;
mod histories;
mod jobs;
mod journal;
mod judge;
mod limits;
mod long_outage;
mod lookups;
mod migrations;
mod opening;
mod owner;
mod person;
mod plan;
mod receiver;
mod rivals;
mod run_scenarios;
mod saga;
mod saga_audit;
mod saga_histories;
mod scenarios;
mod source;
mod traffic;
mod webhooks;
mod world;

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use checkers::{RUNS, SAFETY};
use coverage::{Coverage, Seen};
use fastrand::Rng;
use plan::Plan;
use strum::VariantArray;
use world::World;

use crate::engine::sabotage::{self, Sabotage};

const DEFAULT_SEEDS: u64 = 3_000;
const SOAK_SEEDS: u64 = 1_000_000;

fn simulate(seed: u64, tracing: bool) -> World {
    let draw = match seed % 12 {
        5 | 11 => Plan::draw_saga,
        8 => Plan::draw_busy_keys,
        _ => Plan::draw,
    };
    simulate_with(draw, seed, tracing)
}

fn simulate_with(draw: impl FnOnce(&mut Rng) -> Plan, seed: u64, tracing: bool) -> World {
    let mut random = Rng::with_seed(seed);
    let mut world = World::new(draw(&mut random), random);
    world.tracing = tracing;
    if catch_unwind(AssertUnwindSafe(|| world.run())).is_err() {
        world.violate("panic", "see the message above".into());
    }
    if !world.finished {
        world.judge(SAFETY.into_iter().chain(RUNS));
    }
    world
}

fn number_from_environment(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

fn report(seed: u64, world: &World) -> Option<String> {
    let first = world.violations.first()?;
    let more: String =
        world.violations.iter().skip(1).take(5).map(|violation| format!("\n  {violation}")).collect();
    Some(format!(
        "seed {seed}: {first}{more}\n  replay: ONCEBOX_SEED={seed} cargo test --lib sim::every_guarantee -- --nocapture"
    ))
}

/// Runs the seeds on every core, and stops early after a few failures.
fn survey(seeds: Range<u64>) -> Coverage {
    const FAILURES_SHOWN: usize = 5;
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let (mut coverage, mut failures) = (Coverage::default(), Vec::new());
        while let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(|seed| seeds.contains(seed)) {
            let world = simulate(seed, false);
            coverage.add(&world.coverage);
            failures.extend(report(seed, &world));
            if failures.len() >= FAILURES_SHOWN {
                next.store(seeds.end, Relaxed);
            }
        }
        (coverage, failures)
    };
    let (mut total, mut all_failures) = (Coverage::default(), Vec::new());
    thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        for worker in (0..cores).map(|_| scope.spawn(work)).collect::<Vec<_>>() {
            let (coverage, failures) = worker.join().expect("a run's panic is caught");
            total.add(&coverage);
            all_failures.extend(failures);
        }
    });
    assert!(all_failures.is_empty(), "\n{}", all_failures.join("\n"));
    total
}

#[test]
fn every_guarantee_holds_and_every_fault_occurs() {
    if let Some(seed) = number_from_environment("ONCEBOX_SEED") {
        let failure = report(seed, &simulate(seed, true));
        return assert!(failure.is_none(), "{}", failure.unwrap_or_default());
    }
    let coverage = survey(0..DEFAULT_SEEDS);
    println!("{coverage}");
    let missing: Vec<_> = Seen::VARIANTS.iter().filter(|seen| coverage.count(**seen) == 0).collect();
    assert!(missing.is_empty(), "no seed had {missing:?}");
}

#[test]
#[ignore = "a million seeds take minutes even in a release build"]
fn soak() {
    let first = number_from_environment("ONCEBOX_FIRST_SEED").unwrap_or(0);
    let seeds = number_from_environment("ONCEBOX_SEEDS").unwrap_or(SOAK_SEEDS);
    println!("{}{seeds} seeds, no violation", survey(first..first + seeds));
}

#[test]
fn a_seed_replays_exactly() {
    let outcome = |seed| {
        let World { history, shards, .. } = simulate(seed, false);
        let journals = shards
            .iter()
            .map(|shard| shard.journal.read(shard.journal.first_offset..shard.journal.end_offset()));
        (format!("{history:?}"), journals.collect::<Vec<_>>())
    };
    let first: Vec<_> = (0..60).map(outcome).collect();
    // Another thread has other hash seeds, and this order has other runs before each.
    let again = thread::spawn(move || (0..60).rev().map(outcome).collect::<Vec<_>>()).join().unwrap();
    assert!(first.iter().eq(again.iter().rev()));
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]));
}

#[test]
fn each_sabotage_turns_its_checker_red() {
    type Draw = fn(&mut Rng) -> Plan;
    let [any, dense, saga]: [Draw; 3] = [Plan::draw, Plan::draw_zombies_and_tardy_providers, Plan::draw_saga];
    for (switch, checker, draw) in [
        (Sabotage::NoFence, "claim-first", any),
        (Sabotage::NoFence, "no-blind-repeat", any),
        (Sabotage::CommitEarly, "no-loss", any),
        (Sabotage::SkipClaim, "claim-first", any),
        (Sabotage::ForgetDoubt, "no-blind-repeat", any),
        (Sabotage::DropKeyOrder, "key-order", any),
        (Sabotage::OutrunVerdicts, "key-order", Plan::draw_busy_keys),
        (Sabotage::TrustEarlyAbsence, "no-blind-repeat", any),
        (Sabotage::TrustLostReply, "no-blind-repeat", dense),
        (Sabotage::SkipOwnershipProof, "no-loss", dense),
        (Sabotage::UndoWithoutWaiting, "saga-order", saga),
        (Sabotage::ForgetIdentity, "one-per-identity", saga),
        (Sabotage::ForgetVersion, "versions-go-forward", saga),
        (Sabotage::CheckOnlyOnce, "asked-first", saga),
    ] {
        sabotage::ACTIVE.set(Some(switch));
        let is_red = |seed: &u64| {
            simulate_with(draw, *seed, false).violations.iter().any(|violation| violation.checker == checker)
        };
        let seed = (0..DEFAULT_SEEDS).find(is_red);
        sabotage::ACTIVE.set(None);
        let seed = seed.unwrap_or_else(|| panic!("{checker} stayed green with {switch:?}"));
        assert!(!is_red(&seed), "seed {seed} is red without {switch:?} too");
        println!("{switch:?} turns {checker} red at seed {seed}");
    }
}
