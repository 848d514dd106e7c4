//! `oncebox backfill`

use std::{io, path::PathBuf};

use super::{
    deployment::DeploymentArgs,
    preview::{Consent, time},
};
use crate::{
    config::Rate,
    tools::{
        Failure,
        backfill::{self, Options, Summary},
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// The workflow to run. No other is run
    #[arg(long, value_name = "NAME")]
    workflow: String,
    /// Read past records from a file, or `-` for standard input, instead of Kafka
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Only events made at or after this time, such as 2026-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<i64>,
    /// Only events made before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<i64>,
    /// The most runs to begin, such as 200/s or 30/m
    #[arg(long, value_name = "N/s", default_value = "50/s", value_parser = rate)]
    rate: f64,
    /// Also run events of which nothing shows that they have not run: another consumer's, and forgotten ones
    #[arg(long)]
    include_unproven: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    deployment: DeploymentArgs,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    Rate::parse(text).map(Rate::per_second).ok_or("give a count per time, such as 200/s or 30/m")
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let Args { workflow, from, since, until, rate, include_unproven, consent, deployment } = args;
    let (name, apply, reason) = (workflow.clone(), consent.yes, consent.reason.clone());
    let options = Options { workflow, from, since, until, rate, include_unproven, apply, reason };
    let Summary { tally, gaps, is_offline, failures } = backfill::run(options, &deployment.locator()).await?;
    tally.write(&mut io::stdout().lock(), &gaps)?;
    let runs = tally.runs();
    let change = match (is_offline, consent.yes) {
        (true, _) => format!(
            "Record {runs} runs of `{name}`. No instance is running, so they wait for the next `oncebox run`, \
             where only their targets' own `rate` and `concurrency` limit them."
        ),
        (false, true) => format!("Begin {runs} runs of `{name}`. `oncebox status` shows how they end."),
        (false, false) => {
            format!("Begin {runs} runs of `{name}`, over {:.0} s at this --rate.", runs as f64 / rate)
        }
    };
    consent.report(Some(change).filter(|_| runs > 0).as_slice(), &failures)
}
