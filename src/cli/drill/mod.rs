//! `oncebox drill`: the real engine on a virtual clock, with everything around it in memory.
//!
//! It builds no client, reads no secret, opens no socket and writes no file.

mod judge;
mod memory;
mod programme;
mod report;
mod samples;
mod scenario;
mod stand_in;
mod world;

use std::{io, path::PathBuf, sync::Arc};

use self::samples::Samples;
pub(super) use self::{scenario::Place, stand_in::Casting};
use super::{ConfigArg, Failure, text::json_line};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Sample events: records, or lines of {"type","key","payload"}; `-` reads standard input.
    /// For shop.yaml, the default is shop.jsonl or samples.jsonl beside it
    samples: Option<PathBuf>,
    /// The same as SAMPLES
    #[arg(long, value_name = "FILE", conflicts_with = "samples")]
    from: Option<PathBuf>,
    /// A step's output, in place of a placeholder: STEP.NAME=TEXT, or STEP.NAME:=JSON for any other type
    #[arg(long = "output", value_name = "STEP.NAME=TEXT", value_parser = super::decide::read_output)]
    outputs: Vec<(String, serde_json::Value)>,
    /// Have this target's stand-in ignore its contract, to see what a wrong declaration would cost
    #[arg(long, value_name = "TARGET", value_delimiter = ',')]
    distrust: Vec<String>,
    /// Also fail if a step is untested, or a sample or a template cannot be used
    #[arg(long)]
    strict: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let mut config = args.config.load()?;
    let casting = Casting::new(&config, args.outputs, args.distrust)?;
    let path =
        args.samples.or(args.from).map_or_else(|| samples::beside(&args.config.config, &config), Ok)?;
    let samples = Samples::read(&path, &config)?;
    config.decode = samples::rules(&config.decode);
    let mut report = programme::rehearse(&Arc::new(config), &casting, samples)?;
    let (out, verdict) = (&mut io::stdout().lock(), report.conclude(args.strict));
    match if args.json { json_line(out, &report) } else { report.write(out) } {
        // `drill | head` must still fail.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        printed => printed?,
    }
    Ok(verdict?)
}
