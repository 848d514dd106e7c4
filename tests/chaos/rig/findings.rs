//! The figures of a run.

use std::{collections::BTreeMap, fmt};

use crate::support::checkers::{Time, Violation};

pub struct Findings {
    pub seed: u64,
    pub events: u64,
    pub resent_records: u64,
    pub sagas: u64,
    pub compensated_sagas: u64,
    /// Those that were uncertain or held at some time.
    pub troubled_saga_steps: u64,
    pub troubled_compensations: u64,
    pub faults: BTreeMap<String, u64>,
    /// Faults that met a claim with no outcome yet.
    pub faults_in_flight: u64,
    /// Operations that were uncertain, and sent again under their key.
    pub doubted: u64,
    /// Operations that were claimed while the one before them in their key had no outcome.
    pub claimed_ahead: u64,
    pub claims_given_back: u64,
    pub held: u64,
    pub queued_behind_holds: u64,
    pub confirmed: u64,
    pub void_records: u64,
    /// Calls that a frozen process sent on waking, after the takeover. The design admits these.
    pub late_calls: u64,
    pub effects: u64,
    pub violations: Vec<Violation>,
    pub violations_after_resolving: Vec<Violation>,
    pub took: Time,
}

impl fmt::Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, events, resent_records, held, confirmed, took, .. } = self;
        let counts = |violations: &[Violation]| {
            let of = |checker| violations.iter().filter(|it| it.checker == checker).count();
            let [lost, repeated, disordered] = ["no-loss", "no-blind-repeat", "key-order"].map(of);
            let others = violations.len() - lost - repeated - disordered;
            format!(
                "{lost} lost, {repeated} blindly repeated, {disordered} out of key order, {others} other violations"
            )
        };
        let kinds: Vec<_> = self.faults.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        writeln!(out, "seed {seed}, {took:.0?}: {events} events and {resent_records} re-sent records")?;
        writeln!(
            out,
            "  {} sagas, {} of them compensated; faults left {} of their steps and {} compensations in doubt",
            self.sagas, self.compensated_sagas, self.troubled_saga_steps, self.troubled_compensations
        )?;
        let faults: u64 = self.faults.values().sum();
        writeln!(
            out,
            "  {faults} faults, {} with calls in flight: {}",
            self.faults_in_flight,
            kinds.join(", ")
        )?;
        writeln!(
            out,
            "  {} doubts settled under a key, {} journal records fenced off, {} calls landed after a takeover",
            self.doubted, self.void_records, self.late_calls
        )?;
        writeln!(
            out,
            "  {} calls claimed ahead, and {} claims given back",
            self.claimed_ahead, self.claims_given_back
        )?;
        writeln!(
            out,
            "  {}; {held} held, {} queued behind them",
            counts(&self.violations),
            self.queued_behind_holds
        )?;
        write!(
            out,
            "  after {confirmed} confirmed and {} retried: {} effects, {}",
            held - confirmed,
            self.effects,
            counts(&self.violations_after_resolving)
        )
    }
}
