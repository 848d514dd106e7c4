//! The command line.

use std::{ffi::OsStr, io, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{
    config::Config,
    kafka::ClientScope,
    tools::{Failure, init::DEFAULT_FILE, text},
};

mod audit;
mod backfill;
mod bulk;
mod check;
mod completions;
mod config_schema;
mod decide;
mod decode;
mod demo;
mod deployment;
mod drill;
mod dry_run;
#[cfg(feature = "guard")]
mod guard;
mod help;
mod init;
mod list;
mod migrate;
mod pause;
mod preview;
mod queue;
mod repair;
mod run;
mod show;
mod status;
mod test;
mod verify;

/// Turns Debezium's at-least-once outbox stream into effects that happen once.
#[derive(Parser)]
#[command(name = "oncebox", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// In the order of `--help`, whose headings are in `help::GROUPS`.
#[derive(Subcommand)]
enum Command {
    /// Watch Oncebox beside a plain consumer under faults, with nothing to set up
    Demo(demo::Args),
    /// Write a commented, working config file
    Init(init::Args),
    /// Validate a config, say what each step does after a timeout, and warn of risks
    Check(check::Args),
    /// Read records and perform their effects
    Run(run::Args),

    /// Show what Oncebox reads in each record of a file
    Decode(decode::Args),
    /// Run your own cases: events, scripted responses, and the requests and states to expect
    Test(test::Args),
    /// Rehearse a config on sample events, under faults, against built-in stand-ins
    Drill(drill::Args),

    /// Show counts, pauses, and the state of each shard (source partition) and target
    Status(status::Args),
    /// Sum what waits for a person, by owner, workflow, target, cause and age
    Queue(queue::Args),
    /// List operations, each of which is one step for one event
    List(list::Args),
    /// Show all that is known of an operation or event, and what to do next
    Show(show::Args),
    /// Export what happened, and who decided what
    Audit(audit::Args),
    /// Compare the outbox table with the receipts, both ways
    Verify(verify::Args),

    /// Confirm, retry, correct, cancel or otherwise decide about one operation
    Resolve(decide::ResolveArgs),
    /// Do one action to many operations
    Bulk(bulk::BulkArgs),
    /// After a config fix, read held records and render rejected operations again
    Replay(bulk::ReplayArgs),
    /// Pause a target, a workflow or a topic
    Pause(pause::Args),
    /// Resume paused shards, targets and workflows
    Resume(pause::Args),

    /// Run one new workflow on past events
    Backfill(backfill::Args),
    /// Note the event IDs that another consumer has done, so that they are not run
    Import(migrate::ImportArgs),
    /// Follow more partitions, another route or key encoding; move or back up the journal
    Migrate(migrate::MigrateArgs),
    /// Get a stopped shard going again
    Repair(repair::RepairArgs),
    /// Go on from a mirrored cluster or a backup
    Recover(migrate::RecoverArgs),
    /// Delete one key's or event's stored bytes
    Erase(repair::EraseArgs),

    /// Bound what an AI agent can do, phase by phase
    #[cfg(feature = "guard")]
    Guard(guard::Args),

    /// Print the JSON Schema of the config file, for editors
    Schema(config_schema::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

/// Ends a command that has already said why. `process::exit` would leave its Kafka clients open.
#[derive(Debug, thiserror::Error)]
#[error("exit status {0}")]
struct ExitWith(u8);

#[derive(clap::Args)]
struct ConfigArg {
    /// The config file. $ONCEBOX_CONFIG sets the default
    #[arg(short, long = "config", value_name = "FILE", default_value_os_t = usual_config(), global = true)]
    config: PathBuf,
    /// The config's broker is the one that `demo` runs, which has no admin API
    #[arg(long, hide = true, global = true)]
    embedded_broker: bool,
}

/// Not clap's `env`, which refuses a variable that is set but empty.
fn usual_config() -> PathBuf {
    let named = std::env::var_os("ONCEBOX_CONFIG").filter(|path| !path.is_empty());
    named.map_or(DEFAULT_FILE.into(), PathBuf::from)
}

impl ConfigArg {
    fn load(&self) -> Result<Config, Failure> {
        let mut config = Config::load(&self.config)?;
        if let Some(kafka) = &mut config.kafka {
            kafka.is_embedded = self.embedded_broker;
        }
        Ok(config)
    }
}

/// Runs the `oncebox` command line with this process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&help::added_to(Cli::command()).get_matches());
    match dispatch(cli.unwrap_or_else(|error| error.exit()).command) {
        Ok(()) => ExitCode::SUCCESS,
        // `oncebox list | head` is no failure.
        Err(failure)
            if failure
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(failure) => match failure.downcast_ref() {
            Some(ExitWith(status)) => ExitCode::from(*status),
            None => {
                eprintln!("error: {}", text::printable_lines(&failure.to_string()));
                ExitCode::FAILURE
            }
        },
    }
}

/// Runs one command line, given without the program's name.
pub fn execute(arguments: &[&OsStr]) -> Result<(), Failure> {
    dispatch(Cli::try_parse_from([&[OsStr::new("oncebox")], arguments].concat())?.command)
}

fn dispatch(command: Command) -> Result<(), Failure> {
    let _closed_at_the_end = ClientScope::begin();
    match command {
        Command::Demo(args) => block_on(demo::run(args)),
        Command::Init(args) => init::run(args),
        Command::Check(args) => block_on(check::run(args)),
        Command::Decode(args) => decode::run(args),
        Command::Test(args) => test::run(args),
        Command::Drill(args) => drill::run(args),
        Command::Backfill(args) => block_on(backfill::run(args)),
        Command::Run(args) => block_on(run::run(args)),
        Command::Status(args) => block_on(status::run(args)),
        Command::Queue(args) => block_on(queue::run(args)),
        Command::List(args) => block_on(list::run(args)),
        Command::Show(args) => block_on(show::run(args)),
        Command::Resolve(args) => block_on(decide::resolve(args)),
        Command::Bulk(args) => block_on(bulk::run(args)),
        Command::Replay(args) => block_on(bulk::replay(args)),
        Command::Pause(args) => block_on(pause::pause(args)),
        Command::Resume(args) => block_on(pause::resume(args)),
        Command::Audit(args) => block_on(audit::run(args)),
        Command::Verify(args) => block_on(verify::run(args)),
        #[cfg(feature = "guard")]
        Command::Guard(args) => guard::run(args),
        Command::Schema(args) => config_schema::run(args),
        Command::Completions(args) => completions::run(args, Cli::command()),
        Command::Repair(args) => block_on(repair::repair(args)),
        Command::Erase(args) => block_on(repair::erase(args)),
        Command::Import(args) => block_on(migrate::import(args)),
        Command::Migrate(args) => block_on(migrate::migrate(args)),
        Command::Recover(args) => block_on(migrate::recover(args)),
    }
}

fn block_on(command: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    // Dropping it would wait for calls to Kafka, which can hang without a broker.
    std::mem::forget(runtime);
    result
}
