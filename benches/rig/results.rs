//! What was measured, kept as one JSON file for each scenario.

use std::{collections::BTreeMap, fs, path::Path};

use serde::{Deserialize, Serialize};

use crate::{
    Options, Result,
    plan::{Scenario, Trial},
};

/// In the order of a report's columns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    Receipts,
    Rate,
    CallRate,
    P50Ms,
    P99Ms,
    LongestWaitMs,
    LaterWaitMs,
    CpuUs,
    MachineUs,
    CorePercent,
    PeakMib,
    RestartPeakMib,
    FirstStartSeconds,
    StartSeconds,
    JoinSeconds,
    TakeoverSeconds,
    IdSearchMs,
    KeySearchMs,
    ShowMs,
    AuditMs,
    IdAuditMs,
    KeyAuditMs,
    DecodeRate,
    ImportRate,
    VerifyRate,
    BackfillRate,
    ReplayRate,
    AuditRate,
    LedgerMib,
    ReceiptBytes,
    LedgerGrowth,
    JournalGrowth,
    Effects,
    Lost,
    Repeated,
    Held,
    HeldButDone,
}

impl Figure {
    pub fn title(self) -> &'static str {
        match self {
            Self::Receipts => "Receipts",
            Self::Rate => "Per second",
            Self::CallRate => "Calls/s",
            Self::P50Ms => "p50 ms",
            Self::P99Ms => "p99 ms",
            Self::LongestWaitMs => "Longest wait ms",
            Self::LaterWaitMs => "Once read, ms",
            Self::RestartPeakMib => "Peak MiB at a restart",
            Self::FirstStartSeconds => "First start s",
            Self::CpuUs => "CPU µs each",
            Self::MachineUs => "Machine µs each",
            Self::CorePercent => "% of a core",
            Self::PeakMib => "Peak MiB",
            Self::StartSeconds => "Start-up s",
            Self::JoinSeconds => "Until a new instance serves, s",
            Self::TakeoverSeconds => "Takeover s",
            Self::AuditMs => "Latest audit page, ms",
            Self::IdSearchMs => "Search by ID, ms",
            Self::KeySearchMs => "By key, ms",
            Self::ShowMs => "Show, ms",
            Self::IdAuditMs => "Audit by ID, ms",
            Self::KeyAuditMs => "Audit by key, ms",
            Self::DecodeRate => "`decode`, per second",
            Self::ImportRate => "`import`, per second",
            Self::VerifyRate => "`verify`, per second",
            Self::BackfillRate => "`backfill`, per second",
            Self::ReplayRate => "`replay`, per second",
            Self::AuditRate => "`audit`, per second",
            Self::LedgerMib => "Ledger MiB",
            Self::ReceiptBytes => "Ledger bytes per receipt",
            Self::LedgerGrowth => "Ledger growth",
            Self::JournalGrowth => "Journal growth",
            Self::Effects => "Distinct effects",
            Self::Lost => "Lost",
            Self::Repeated => "Repeated",
            Self::Held => "Held",
            Self::HeldButDone => "Held, and had happened",
        }
    }
}

pub type Figures = BTreeMap<Figure, f64>;
pub type Saved<'a> = [(&'a Scenario, Results)];

/// The figures of one invocation. Ratios are never taken across two.
#[derive(Clone, Serialize, Deserialize)]
pub struct Results {
    pub conditions: String,
    /// By the trial's label, one for each round.
    rounds: BTreeMap<String, Vec<Figures>>,
    pub failures: BTreeMap<String, String>,
}

impl Results {
    pub fn new(options: &Options) -> Self {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let conditions = format!(
            "{}, {} cores of {}; --rounds {} --events {} --concurrency {} --window {} --history {}{}",
            jiff::Timestamp::now().strftime("%F %R UTC"),
            std::thread::available_parallelism().map_or(0, usize::from),
            model.map_or(std::env::consts::ARCH, |(_, model)| model),
            options.rounds,
            options.events,
            options.concurrency,
            options.window,
            options.history,
            if options.replicated { " --replicated" } else { "" },
        );
        Self { conditions, rounds: BTreeMap::new(), failures: BTreeMap::new() }
    }

    pub fn add(&mut self, trial: Trial, outcome: Result<Figures>) {
        match outcome {
            Ok(figures) if figures.values().all(|value| value.is_finite()) => {
                self.rounds.entry(trial.label()).or_default().push(figures);
            }
            Ok(_) => drop(self.failures.insert(trial.label(), "a figure was divided by zero".into())),
            Err(error) => drop(self.failures.insert(trial.label(), error.to_string())),
        }
    }

    /// Empty for a trial that failed in any round.
    pub fn rounds(&self, trial: Trial) -> &[Figures] {
        let label = trial.label();
        self.rounds.get(&label).filter(|_| !self.failures.contains_key(&label)).map_or(&[], Vec::as_slice)
    }

    pub fn values(&self, trial: Trial, figure: Figure) -> Vec<f64> {
        self.rounds(trial).iter().filter_map(|figures| figures.get(&figure).copied()).collect()
    }

    pub fn save(&self, dir: &Path, scenario: &Scenario) -> Result<()> {
        let (mut own, labels) = (self.clone(), Vec::from_iter(scenario.trials.iter().map(|it| it.label())));
        own.rounds.retain(|label, _| labels.contains(label));
        own.failures.retain(|label, _| labels.contains(label));
        Ok(fs::write(dir.join(scenario.name).with_extension("json"), serde_json::to_vec_pretty(&own)?)?)
    }

    /// Those of the scenarios that have been run.
    pub fn load<'a>(dir: &Path, scenarios: &[&'a Scenario]) -> Result<Vec<(&'a Scenario, Self)>> {
        let mut saved = Vec::new();
        for &scenario in scenarios {
            let path = dir.join(scenario.name).with_extension("json");
            if path.exists() {
                let results = serde_json::from_slice(&fs::read(&path)?);
                saved.push((scenario, results.map_err(|error| format!("{}: {error}", path.display()))?));
            }
        }
        if saved.is_empty() {
            return Err(format!("{} has no results of these scenarios", dir.display()).into());
        }
        Ok(saved)
    }
}

pub struct Spread {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

impl Spread {
    pub fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let (least, most, count) = (*values.first()?, *values.last()?, values.len());
        Some(Self { median: values[(count - 1) / 2].midpoint(values[count / 2]), least, most })
    }
}
