//! Lists, waits, batches, failure steps and Kafka records, through crashes, torn writes and lost replies.
//!
//! The shop keeps its own books, and they are held against what the rows ask for.
//! `ONCEBOX_SEED=n cargo test --lib sim::jobs::each_job -- --nocapture` replays one seed with a trace.

mod rows;
mod shop;
mod world;

use std::collections::BTreeMap;

use super::number_from_environment;
use crate::engine::sabotage::{self, Sabotage};

const DEFAULT_SEEDS: u64 = 400;
const SOAK_SEEDS: u64 = 50_000;
const MUST_OCCUR: [&str; 12] = [
    "batch held",
    "batch resent",
    "batch split",
    "compensated list",
    "crash",
    "item retried",
    "ledger lost",
    "record found",
    "reload",
    "reminder cancelled",
    "reminder sent",
    "torn write",
];

/// How many seeds had each thing.
fn survey(seeds: u64) -> BTreeMap<&'static str, u64> {
    let mut coverage = BTreeMap::new();
    for seed in 0..seeds {
        let seen =
            world::simulate(seed, false).unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
        seen.into_iter().for_each(|what| *coverage.entry(what).or_default() += 1);
    }
    coverage
}

#[test]
fn each_job_is_done_once_and_every_fault_occurs() {
    if let Some(seed) = number_from_environment("ONCEBOX_SEED") {
        return drop(world::simulate(seed, true).unwrap());
    }
    let coverage = survey(DEFAULT_SEEDS);
    assert!(MUST_OCCUR.iter().all(|what| coverage.contains_key(what)), "{coverage:?}");
}

#[test]
#[ignore = "minutes even in a release build"]
fn soak() {
    let seeds = number_from_environment("ONCEBOX_JOB_SEEDS").unwrap_or(SOAK_SEEDS);
    println!("{seeds} seeds, each job done once; seeds with: {:?}", survey(seeds));
}

#[test]
fn each_sabotage_turns_it_red() {
    for (switch, words) in [(Sabotage::RenameBatch, "tracked"), (Sabotage::WakeUnread, "was cancelled")] {
        sabotage::ACTIVE.set(Some(switch));
        let is_red =
            |seed: &u64| world::simulate(*seed, false).is_err_and(|violation| violation.contains(words));
        let seed = (0..DEFAULT_SEEDS).find(is_red);
        sabotage::ACTIVE.set(None);
        assert!(seed.is_some(), "it stayed green with {switch:?}");
    }
}
