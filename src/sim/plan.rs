//! What a seed decides before its run starts. Each run has only some kinds of fault, because with
//! all of them at once the rarer ones never get their turn.

use fastrand::Rng;

use super::{
    configs::{Deployment, Evidence, HOUR_MS, Retention, TYPES},
    coverage::Seen,
    receiver::Outage,
    saga::Saga,
};
use crate::{engine::Window, model::Verdict};

/// Outlasts the key's window.
pub const LONG_OUTAGE_MS: u64 = 26 * HOUR_MS;

/// Per thousand opportunities.
const RATES: [(Seen, u32); 25] = [
    (Seen::Crash, 12),
    (Seen::Freeze, 15),
    (Seen::LedgerLost, 400),
    (Seen::LedgerStale, 400),
    (Seen::WriteSlow, 30),
    (Seen::WriteDoubled, 60),
    (Seen::WriteReordered, 60),
    (Seen::WriteLost, 25),
    (Seen::WriteTorn, 60),
    (Seen::AckLost, 30),
    (Seen::Outage, 60),
    (Seen::BadVerdict, 200),
    (Seen::Handover, 10),
    (Seen::RollingRestart, 10),
    (Seen::Reload, 30),
    (Seen::ConfigEdit, 600),
    (Seen::Resend, 300),
    (Seen::Erase, 100),
    (Seen::Meddling, 150),
    (Seen::LookupFails, 250),
    (Seen::Tardy, 150),
    (Seen::ProviderFails, 100),
    (Seen::WebhookLate, 150),
    (Seen::WebhookTwice, 150),
    (Seen::WebhookNever, 150),
];

#[derive(Debug)]
pub struct Plan {
    pub deployment: Deployment,
    pub nodes: usize,
    pub shards: usize,
    pub from_file: bool,
    pub skewed: bool,
    pub rows: usize,
    pub types: &'static [&'static str],
    /// All rows come at the start and only once, and no person comes before the calm.
    pub scripted: bool,
    /// Of every target, from the start.
    pub long_outage: Option<Outage>,
    pub keys: u32,
    /// Per thousand rows.
    pub flaw_rate: u32,
    /// A wrong setting makes every row from this one on unreadable.
    pub bad_from_row: usize,
    pub window: Window,
    /// Gives each entry a journal record of its own, so that a write can be cut anywhere.
    pub tiny_records: bool,
    /// Faults stop at this time.
    pub calm_ms: u64,
    pub rates: Vec<(Seen, u32)>,
}

impl Plan {
    pub fn draw(random: &mut Rng) -> Self {
        let evidence = {
            use Evidence::*;
            [None, None, None, Lookups, Lookups, Confirmations, Both, Tardy][random.usize(..8)]
        };
        let long_outage = (random.u32(..150) == 0).then(|| long_outage(random));
        let day_long = long_outage.is_some();
        let mut one_in = |count: u32| random.u32(..count) == 0;
        let (from_file, long_backlog, bad_setting) = (one_in(10), one_in(25), one_in(150));
        let retention = match (one_in(6) && !day_long, from_file || one_in(2)) {
            (false, _) => Retention::Long,
            (true, true) => Retention::ShortAndHold,
            (true, false) => Retention::ShortAndSkip,
        };
        let (small_parking_cap, frugal, guarded) = (one_in(5), one_in(3), one_in(4));
        let deployment = Deployment {
            retention,
            small_parking_cap,
            frugal,
            evidence,
            guarded,
            day_long,
            declines: false,
            saga: None,
        };
        let (skewed, tiny_records, small_window, flawed) = (one_in(2), one_in(4), one_in(3), one_in(3));
        let shards = if !from_file && !bad_setting && one_in(5) { 2 } else { 1 };
        let rows = if long_backlog || bad_setting { random.usize(24..32) } else { random.usize(2..9) };
        let (kinds_in_six, intensity) = (random.u32(0..6), random.u32(1..4));
        // Only a backlog has the five keys that it takes to pause an unguarded target.
        let rates = RATES
            .iter()
            .filter(|(seen, _)| random.u32(..6) < kinds_in_six || long_backlog && *seen == Seen::Outage);
        Self {
            rates: rates.map(|(seen, rate)| (*seen, rate * intensity)).collect(),
            deployment,
            nodes: if from_file { 1 } else { random.usize(1..=3) },
            shards,
            from_file,
            skewed,
            rows,
            // A run of one workflow's events is what pauses it, and what meets its edit.
            types: [&["Shipped"], &["Placed"], &TYPES[..]][random.usize(..10).min(2)],
            scripted: false,
            long_outage,
            keys: if random.bool() { random.u32(1..3) } else { rows as u32 * 2 },
            flaw_rate: if flawed { 300 } else { 0 },
            bad_from_row: if bad_setting { 2 } else { usize::MAX },
            window: Window { events: if small_window { random.usize(1..4) } else { 2048 }, bytes: 16 << 20 },
            tiny_records,
            calm_ms: match retention {
                _ if day_long => LONG_OUTAGE_MS,
                Retention::Long => random.u64(2_000..25_000),
                Retention::ShortAndHold | Retention::ShortAndSkip => 40_000,
            },
        }
    }

    /// Few rows of few keys, since each has up to seven operations, and should meet the others.
    pub fn draw_saga(random: &mut Rng) -> Self {
        let mut plans = std::iter::repeat_with(|| Self::draw(random));
        let plan = plans.find(|plan| plan.long_outage.is_none()).expect("it never ends");
        let saga = random.choice([Saga::Plain, Saga::Holding, Saga::Skipping]);
        Self {
            deployment: Deployment { saga, ..plan.deployment },
            rows: random.usize(2..7),
            types: &["Ordered", "Ordered", "Paid"],
            keys: random.u32(1..4),
            bad_from_row: usize::MAX,
            tiny_records: random.bool(),
            ..plan
        }
    }

    /// Many rows of few keys for the keyed target, so that calls are claimed ahead when faults strike.
    pub fn draw_busy_keys(random: &mut Rng) -> Self {
        let mut plans = std::iter::repeat_with(|| Self::draw(random));
        let plan = plans.find(|plan| plan.long_outage.is_none()).expect("it never ends");
        let evidence =
            if plan.deployment.evidence.has_lookups() { Evidence::Lookups } else { Evidence::None };
        Self {
            deployment: Deployment { evidence, guarded: false, declines: random.bool(), ..plan.deployment },
            rows: random.usize(8..20),
            types: [&["Paid"][..], &["Paid", "Paid", "Paid", "Paid", "Moved", "Shipped"]][random.usize(..2)],
            keys: [1, 1, 2, 6][random.usize(..4)],
            bad_from_row: usize::MAX,
            ..plan
        }
    }

    /// For showing quickly that a checker can see what takes [`Self::draw`] thousands of seeds.
    pub fn draw_zombies_and_tardy_providers(random: &mut Rng) -> Self {
        let plan = Self::draw(random);
        Self {
            deployment: Deployment { evidence: Evidence::Tardy, ..plan.deployment },
            nodes: 3,
            from_file: false,
            types: &["Placed"],
            rates: vec![(Seen::Freeze, 60), (Seen::Tardy, 300)],
            ..plan
        }
    }

    pub fn rate(&self, of: Seen) -> u32 {
        self.rates.iter().find(|(seen, _)| *seen == of).map_or(0, |(_, rate)| *rate)
    }
}

/// Its `Retry-After` keeps a day to some hundreds of calls.
pub fn long_outage(random: &mut Rng) -> Outage {
    Outage {
        verdict: if random.bool() { Verdict::Unknown } else { Verdict::NotExecuted },
        until_ms: LONG_OUTAGE_MS,
        reads_too: random.u8(..4) > 0,
        retry_after_ms: Some(600_000),
    }
}
