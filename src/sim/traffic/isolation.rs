//! The guarantee `isolation`: a healthy key at a healthy target waits at most 2 s, whatever ails the keys before it.

use fastrand::Rng;
use strum::VariantArray;

use super::{Arrival, Outcome, Row, Site, run};
use crate::{
    engine::sabotage::{self, Sabotage},
    sim::number_from_environment,
};

const BOUND_MS: u64 = 2_000;
/// With `fair_by`.
const TENANT_BOUND_MS: u64 = 1_000;
/// Keys and tenants from this one on are healthy.
const HEALTHY: u64 = 1_000_000;
const KEYED: &str = "idempotency: { header: Idempotency-Key, window: 24h },";
const DEFAULT_SEEDS: u64 = 10 * Ailment::VARIANTS.len() as u64;
const SOAK_SEEDS: u64 = 5_000;

#[derive(Clone, Copy, Debug, PartialEq, VariantArray)]
enum Ailment {
    Unauthorised,
    /// At a target that honours a key.
    ServerError,
    /// With `on_reject: fail`.
    Declined,
    BusyKey,
    SlowTenant,
    FailingTenant,
    /// The healthy events go to another target.
    BusyTarget,
}

fn simulate(seed: u64) -> (Ailment, Vec<Row>, Outcome) {
    let (ailment, mut random) =
        (Ailment::VARIANTS[seed as usize % Ailment::VARIANTS.len()], Rng::with_seed(seed));
    let mut site = Site { shards: random.usize(1..=4), window: 64 << random.u8(..3), ..Site::new("") };
    if ailment == Ailment::ServerError && seed.is_multiple_of(2) {
        site.shards *= 4;
    }
    let backlog = (site.shards * site.window) as u64 * 3 / 2;
    if ailment == Ailment::ServerError || random.bool() {
        site.target += KEYED;
    }
    if random.u8(..4) == 0 {
        site.target += "probe: { path: /health },";
    }
    let (ailing, keys) = match ailment {
        Ailment::Unauthorised => (random.u64(5..400), random.u64(5..400)),
        Ailment::ServerError | Ailment::Declined => (random.u64(5..60), random.u64(5..=20)),
        Ailment::BusyKey => (backlog, random.u64(1..4)),
        Ailment::SlowTenant | Ailment::FailingTenant | Ailment::BusyTarget => {
            (backlog, random.u64(100..1_000))
        }
    };
    match ailment {
        Ailment::Declined => site.step = "on_reject: fail,",
        Ailment::SlowTenant | Ailment::FailingTenant => site.target += "fair_by: event.payload.tenant,",
        Ailment::BusyTarget => site.has_side = true,
        Ailment::Unauthorised | Ailment::ServerError | Ailment::BusyKey => {}
    }
    let mut rows: Vec<Row> = (0..ailing).map(|number| Row { key: number % keys, ..Row::default() }).collect();
    // They come with the others, while those are being tried, or once the waits between trials have grown.
    let mut produced_ms = [0, random.u64(..3_000), random.u64(..20_000)][random.usize(..3)];
    produced_ms = if ailment == Ailment::BusyKey { produced_ms / 8 } else { produced_ms };
    for key in HEALTHY..HEALTHY + random.u64(1..60) {
        rows.push(Row { produced_ms, key, tenant: key, is_side: site.has_side });
        produced_ms += if random.u8(..8) == 0 { random.u64(..500) } else { 0 };
    }
    let (usual_ms, status) = (random.u64(5..30), [401, 403, 429, 500, 503][random.usize(..5)]);
    let outcome = run(&site, &rows, produced_ms + 2 * BOUND_MS, seed, |Arrival { row, .. }| match ailment {
        _ if row.key >= HEALTHY => (200, usual_ms),
        Ailment::Unauthorised => (401, usual_ms),
        Ailment::ServerError => (500, usual_ms),
        Ailment::Declined => (402, usual_ms),
        Ailment::BusyKey => (200, 50),
        Ailment::SlowTenant | Ailment::BusyTarget => (200, 4_000),
        Ailment::FailingTenant => (status, usual_ms),
    });
    (ailment, rows, outcome)
}

/// The checker. Each healthy key has one event, so only other keys can delay it.
fn isolation(seed: u64) -> Result<(), (Ailment, String)> {
    let (ailment, rows, outcome) = simulate(seed);
    let bound_ms = if matches!(ailment, Ailment::SlowTenant | Ailment::FailingTenant) {
        TENANT_BOUND_MS
    } else {
        BOUND_MS
    };
    let mut healthy = rows.iter().zip(&outcome.done_ms).filter(|(row, _)| row.key >= HEALTHY);
    match healthy.find(|(row, done_ms)| done_ms.is_none_or(|done_ms| done_ms > row.produced_ms + bound_ms)) {
        Some((row, done_ms)) => {
            Err((ailment, format!("seed {seed}, {ailment:?}: {row:?} was done at {done_ms:?}")))
        }
        None if ailment == Ailment::Declined && outcome.pauses > 0 => {
            Err((ailment, format!("seed {seed}: a pause")))
        }
        None => Ok(()),
    }
}

fn survey(seeds: u64) {
    let failures: Vec<String> =
        (0..seeds).filter_map(|seed| Some(isolation(seed).err()?.1)).take(20).collect();
    assert!(failures.is_empty(), "isolation:\n{}", failures.join("\n"));
}

#[test]
fn no_key_waits_long_for_another() {
    survey(DEFAULT_SEEDS);
}

/// The first success ends the pause, and bad keys begin another before the last healthy key has had its turn.
#[test]
fn a_healthy_key_that_is_not_the_newest_is_not_lost_among_bad_ones() {
    assert_eq!(isolation(574), Ok(()));
}

/// A success has the oldest calls claimed ahead, and the next failure gives those back.
#[test]
fn a_claim_that_is_given_back_does_not_hide_a_healthy_key() {
    for seed in [1568, 1904, 2282] {
        assert_eq!(isolation(seed), Ok(()));
    }
}

#[test]
#[ignore = "a minute even in a release build"]
fn soak() {
    let seeds = number_from_environment("ONCEBOX_ISOLATION_SEEDS").unwrap_or(SOAK_SEEDS);
    survey(seeds);
    println!("{seeds} seeds, no healthy key delayed");
}

#[test]
fn each_sabotage_turns_it_red() {
    for (switch, ailment) in [
        (Sabotage::TryOldestOnly, Ailment::Unauthorised),
        (Sabotage::TryOldestOnly, Ailment::ServerError),
        (Sabotage::KeepBacklog, Ailment::BusyKey),
        (Sabotage::KeepBacklog, Ailment::SlowTenant),
        (Sabotage::KeepBacklog, Ailment::BusyTarget),
    ] {
        sabotage::ACTIVE.set(Some(switch));
        let mut seeds = (ailment as u64..DEFAULT_SEEDS).step_by(Ailment::VARIANTS.len());
        let red = seeds.find_map(|seed| isolation(seed).err());
        sabotage::ACTIVE.set(None);
        assert_eq!(red.map(|(ailment, _)| ailment), Some(ailment), "it stayed green with {switch:?}");
    }
}
