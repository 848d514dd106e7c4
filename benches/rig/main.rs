//! The benchmark: Oncebox beside a ceiling and its peers, on a real broker. `benches/README.md` has the method.

mod ceiling;
mod chart;
mod contender;
mod database;
mod deployment;
mod kafka;
mod link;
mod plan;
mod process;
mod receiver;
mod report;
mod results;
mod steady;
mod tally;
mod targets;
mod trials;
mod workload;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    sync::atomic::{AtomicU32, Ordering},
    time::Instant,
};

use clap::{Parser, builder::PossibleValuesParser, value_parser};

use crate::{
    contender::Contender,
    kafka::Kafka,
    plan::{SCENARIOS, Scenario, Trial},
    results::{Figures, Results},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Measures Oncebox against its performance targets.
#[derive(Parser)]
#[command(name = "benches/run", bin_name = "benches/run")]
struct Options {
    /// What to measure; by default all but history-40m
    #[arg(value_parser = PossibleValuesParser::new(SCENARIOS.iter().map(|scenario| scenario.name)))]
    scenarios: Vec<String>,
    /// How often each trial is repeated
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// Distinct events in a backlog
    #[arg(long, default_value_t = 120_000, value_parser = value_parser!(u64).range(1000..))]
    events: u64,
    /// Only these, separated by commas
    #[arg(long, value_delimiter = ',')]
    contenders: Vec<Contender>,
    /// Calls in flight to an instant receiver, for Oncebox and the ceiling
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(1..=10_000))]
    concurrency: u32,
    /// Seconds for which Spring is measured; its longest warm-up and the timed scenarios are multiples of this
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u64).range(1..))]
    window: u64,
    /// Receipts in the small history; the others have 10 and 100 times as many
    #[arg(long, default_value_t = 400_000, value_parser = value_parser!(u64).range(1000..))]
    history: u64,
    /// Measure nothing: report the saved results
    #[arg(long)]
    report: bool,
    /// Where to write the chart, if not beside the results
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Where results are saved
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    out: PathBuf,
    /// The first port of the running tests/stack/stack
    #[arg(long, env = "STACK_PORT", default_value_t = 21500, hide = true)]
    stack_port: u16,
    /// The binary to measure, if not this checkout's
    #[arg(long, env = "ONCEBOX_BIN", value_name = "FILE")]
    oncebox: Option<PathBuf>,
    #[arg(long, env = "SPRING_DIR", default_value = "target/bench/spring", hide = true)]
    spring_dir: PathBuf,
    #[arg(long, env = "BENTO_BIN", default_value = "target/bench/bento/bento", hide = true)]
    bento: PathBuf,
    /// Use three brokers that replicate every topic, and that contenders reach with a delay
    #[arg(long)]
    replicated: bool,
    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

/// What every trial needs.
struct Site {
    options: Options,
    kafka: Kafka,
    /// Where contenders find Kafka.
    brokers: String,
}

/// Fit for a topic, a group or a table. None is part of another, so that topics can be found by it.
fn unique_name() -> String {
    static MADE: AtomicU32 = AtomicU32::new(0);
    format!("bench{}n{}x", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed))
}

/// Whether `text` holds a unique name from a rig that was killed before it could clean up.
fn is_left_over(text: &str) -> bool {
    let maker = text.split_once("bench").and_then(|(_, rest)| rest.split_once('n')?.0.parse::<u32>().ok());
    maker.is_some_and(|pid| !Path::new(&format!("/proc/{pid}")).exists())
}

fn main() -> ExitCode {
    #[expect(deprecated, reason = "ring is the provider that this build links")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match arguments.as_slice() {
        [role, settings] if role == receiver::ROLE => receiver::serve(settings),
        [role, settings] if role == ceiling::ROLE => ceiling::run(settings),
        [role, settings] if role == link::ROLE => link::serve(settings),
        [role, settings] if role == trials::mail::ROLE => trials::mail::send(settings),
        _ => benchmark(Options::parse()),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("bench: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn benchmark(options: Options) -> Result<()> {
    let is_chosen = |scenario: &&Scenario| match options.scenarios.as_slice() {
        [] => options.report || scenario.by_default,
        names => names.iter().any(|name| name == scenario.name),
    };
    let scenarios: Vec<_> = SCENARIOS.iter().filter(is_chosen).collect();
    let out = options.out.clone();
    let chart = options.chart.clone().unwrap_or_else(|| out.join("throughput.svg"));
    if !options.report {
        let kafka = Kafka::connect(options.stack_port)?;
        let link = options.replicated.then(|| link::start(options.stack_port)).transpose()?;
        let brokers = link.as_ref().map_or(&kafka.brokers, |(_, brokers)| brokers).clone();
        measure(Box::leak(Box::new(Site { options, kafka, brokers })), &scenarios)?;
    }
    let saved = Results::load(&out, &scenarios)?;
    print!("{}", report::markdown(&saved));
    if let Some(svg) = chart::svg(&saved) {
        std::fs::write(&chart, svg)?;
        eprintln!("wrote {}", chart.display());
    }
    match saved.iter().any(|(_, results)| !results.failures.is_empty()) {
        true => Err("a trial failed; the report says which".into()),
        false => Ok(()),
    }
}

/// A round runs each trial once, however many scenarios want it, so that drift reaches all contenders alike.
fn measure(site: &'static Site, scenarios: &[&Scenario]) -> Result<()> {
    let options = &site.options;
    let mut wanted = Vec::new();
    for trial in scenarios.iter().flat_map(|scenario| scenario.trials) {
        let takes_part = options.contenders.is_empty() || options.contenders.contains(&trial.contender());
        if takes_part && !wanted.contains(trial) {
            wanted.push(*trial);
        }
    }
    let (began, mut results) = (Instant::now(), Results::new(options));
    let mut record = |trial: Trial, outcome: Result<Figures>| {
        let line = outcome.as_ref().map_or_else(|error| format!("FAILED: {error}"), report::line);
        eprintln!("[{:>4} s] {}: {line}", began.elapsed().as_secs(), trial.label());
        results.add(trial, outcome);
        let mut affected = scenarios.iter().filter(|scenario| scenario.trials.contains(&trial));
        affected.try_for_each(|scenario| results.save(&options.out, scenario))
    };
    let (kills, timed): (Vec<_>, Vec<_>) = wanted.into_iter().partition(|it| matches!(it, Trial::Kill(..)));
    let mut shared = trials::Shared::default();
    for round in 0..options.rounds {
        for &trial in timed.iter().filter(|trial| round == 0 || trial.repeats()) {
            record(trial, trials::run(site, &mut shared, trial))?;
        }
    }
    drop(shared);
    // These only count, so they can share the machine.
    std::thread::scope(|scope| {
        let start = |trial| (trial, scope.spawn(move || trials::run(site, &mut Default::default(), trial)));
        let threads: Vec<_> = kills.into_iter().map(start).collect();
        threads.into_iter().try_for_each(|(trial, thread)| record(trial, thread.join().expect("no panic")))
    })
}
