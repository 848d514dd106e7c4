//! Several shards on several instances, with copies of one event, or events with one identity, on more than one of
//! them. Followers lag, and instances die, freeze and hand shards over. The receiver's log is judged across shards.
//!
//! `ONCEBOX_SEED=n` replays one seed with a trace. `ONCEBOX_RIVAL_SEEDS=n` sets the length of the soak.

mod instance;
mod stories;
mod truth;
mod world;

use std::collections::BTreeMap;

use parking_lot::Mutex;
use world::World;

use super::number_from_environment;
use crate::engine::sabotage::{self, Sabotage};

const DEFAULT_SEEDS: u64 = 500;
const FAILURES_SHOWN: usize = 5;
const SOAK_SEEDS: u64 = 100_000;

fn simulate(seed: u64, is_traced: bool) -> (World, Result<(), String>) {
    let mut world = World::new(seed, is_traced);
    let result = world.run();
    (world, result)
}

/// Returns how often each thing was seen.
fn survey(seeds: u64) -> BTreeMap<String, u64> {
    let (counts, failures) = (Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()));
    let half = |first: u64| {
        for seed in (first..seeds).step_by(2).take_while(|_| failures.lock().len() < FAILURES_SHOWN) {
            let (world, result) = simulate(seed, false);
            failures.lock().extend(result.err().map(|violation| format!("seed {seed}: {violation}")));
            world.seen.into_iter().for_each(|what| *counts.lock().entry(what).or_default() += 1);
        }
    };
    std::thread::scope(|scope| {
        [0, 1].map(|first| scope.spawn(move || half(first))).map(|it| it.join().unwrap())
    });
    let (failures, replay) =
        (failures.into_inner(), "ONCEBOX_SEED=N cargo test --lib sim::rivals::each_effect -- --nocapture");
    assert!(failures.is_empty(), "\n{}\n  replay: {replay}", failures.join("\n"));
    counts.into_inner()
}

#[test]
fn each_effect_happens_once_across_shards() {
    if let Some(seed) = number_from_environment("ONCEBOX_SEED") {
        return simulate(seed, true).1.unwrap();
    }
    let seen = survey(DEFAULT_SEEDS);
    let expected = [
        "gave way",
        "bid again",
        "lease",
        "claim given back",
        "zombie",
        "other keys",
        "SAME_EVENT",
        "SAME_IDENTITY",
        "CONFLICT",
        "UNCERTAIN",
    ];
    assert!(expected.iter().all(|what| seen.contains_key(*what)), "{seen:?}");
}

#[test]
#[ignore = "minutes even in a release build"]
fn soak() {
    let seeds = number_from_environment("ONCEBOX_RIVAL_SEEDS").unwrap_or(SOAK_SEEDS);
    println!("{seeds} seeds, each effect once across shards; seeds with: {:?}", survey(seeds));
}

#[test]
fn each_sabotage_turns_it_red() {
    for switch in [Sabotage::IgnoreRivals, Sabotage::SkipCatchingUp, Sabotage::OutliveLease] {
        let is_red = |seed: &u64| {
            simulate(*seed, false).1.is_err_and(|violation| violation.starts_with("no-blind-repeat"))
        };
        sabotage::ACTIVE.set(Some(switch));
        let seed = (0..4 * DEFAULT_SEEDS).find(is_red);
        sabotage::ACTIVE.set(None);
        let seed = seed.unwrap_or_else(|| panic!("no-blind-repeat stayed green with {switch:?}"));
        assert!(!is_red(&seed), "seed {seed} is red without {switch:?} too");
    }
}
