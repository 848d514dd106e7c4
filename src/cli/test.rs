//! `oncebox test`

use std::{io, path::PathBuf};

use super::ConfigArg;
use crate::tools::{
    Failure,
    test::{self, Options},
    text::{json_line, unless_closed},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Files of cases. For shop.yaml, the default is shop.test.yaml beside it
    cases: Vec<PathBuf>,
    /// Run only the cases whose names contain this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let Args { config, cases, only, json } = args;
    let report = test::run(Options { config: config.config, files: cases, only })?;
    let out = &mut io::stdout().lock();
    unless_closed(if json { json_line(out, &report) } else { report.write(out) })?;
    Ok(report.verdict()?)
}
