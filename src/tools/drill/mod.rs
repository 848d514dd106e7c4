//! `oncebox drill`: the real engine on a virtual clock, with everything around it in memory.
//!
//! It builds no client, reads no secret, opens no socket and writes no file.

mod judge;
mod programme;
mod report;
mod samples;
mod scenario;
mod stand_in;
mod world;

use std::{path::PathBuf, sync::Arc};

use samples::Samples;
pub use stand_in::Casting;

use self::report::Report;
use crate::{
    config::Config,
    tools::{Failure, rehearsal::sample},
};

pub struct Options {
    pub config: PathBuf,
    /// By default, a file beside the config.
    pub samples: Option<PathBuf>,
    /// Values for steps' outputs, each under its `STEP.NAME`.
    pub outputs: Vec<(String, serde_json::Value)>,
    /// The targets whose stand-ins ignore their contracts.
    pub distrust: Vec<String>,
}

pub fn run(options: Options) -> Result<Report, Failure> {
    let mut config = Config::load(&options.config)?;
    let casting = Casting::new(&config, options.outputs, options.distrust)?;
    let path = options.samples.map_or_else(|| samples::beside(&options.config, &config), Ok)?;
    let samples = Samples::read(&path, &config)?;
    config.decode = sample::rules(&config.decode);
    Ok(programme::rehearse(&Arc::new(config), &casting, samples)?)
}
