//! `oncebox test`: the user's own cases, on the real engine with a virtual clock and scripted targets.
//!
//! It builds no client, reads no secret and no variable, opens no socket and writes no file.

mod case;
mod diff;
mod expectation;
mod names;
mod play;
mod report;
mod script;
mod values;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use self::report::{Outcome, Report};
use crate::{
    config::{Config, ConfigError, document},
    model::{Code, Problem},
    tools::{Failure, rehearsal::sample},
};

pub struct Options {
    pub config: PathBuf,
    /// By default, one beside the config.
    pub files: Vec<PathBuf>,
    /// A part of the name of each case to run.
    pub only: Option<String>,
}

pub fn run(options: Options) -> Result<Report, Failure> {
    let Options { config: config_file, mut files, only } = options;
    if files.is_empty() {
        files.push(config_file.with_extension("test.yaml"));
    }
    let mut outcomes = Vec::new();
    for file in &files {
        let config = Arc::new(config_for(file, &config_file)?);
        let cases = read(file, |root| case::read_all(root, &config))?;
        for case in cases.iter().filter(|case| only.as_ref().is_none_or(|part| case.name.contains(part))) {
            let diff = diff::between(&case.expectation, &play::play(&config, case)?);
            outcomes.push(Outcome::new(&case.name, format!("{}:{}", file.display(), case.line), diff));
        }
    }
    if outcomes.is_empty() {
        let why = "--only: no case has that in its name, so nothing was run. Capitals count.";
        return Err(Problem::new(Code::TestCasesInvalid, why).into());
    }
    Ok(Report::of(outcomes))
}

fn config_for(file: &Path, config_file: &Path) -> Result<Config, ConfigError> {
    // Without cases there are no variables, but a config that is missing too is the first thing to say.
    let variables = match config_file.exists() {
        true => read(file, case::read_variables)?,
        false => Default::default(),
    };
    let loaded = document::config_with(config_file, &|name| variables.get(name).cloned());
    let mut config = loaded.map_err(|mut error| {
        if error.problem.code == Code::ConfigEnvMissing {
            error.problem.message +=
                &format!(" A test takes variables only from `env` at the top of {}.", file.display());
        }
        error
    })?;
    config.decode = sample::rules(&config.decode);
    Ok(config)
}

fn read<T>(
    file: &Path,
    read: impl FnOnce(&document::Field) -> Result<T, document::Mistake>,
) -> Result<T, ConfigError> {
    document::load(file, "Write the cases there, or name their file.", read).map_err(|mut error| {
        error.problem.code = Code::TestCasesInvalid;
        error
    })
}
