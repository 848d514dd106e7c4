//! `oncebox guard`

use std::path::PathBuf;

use super::{Failure, block_on};
use crate::guard::{Guard, Options, mcp};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// The policy file [default: the built-in policy]
    #[arg(long, value_name = "FILE", global = true)]
    policy: Option<PathBuf>,
    /// Where conversations are kept [default: oncebox/guard in $XDG_STATE_HOME or ~/.local/state]
    #[arg(long, value_name = "DIR", global = true)]
    state_dir: Option<PathBuf>,
    /// The project of a new conversation [default: $CLAUDE_PROJECT_DIR, else its first directory]
    #[arg(long, value_name = "DIR", global = true)]
    project: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Serve status, transitions, tests and effects over MCP, on standard input and output
    Mcp {
        /// Act on this conversation, whatever the hook has seen
        #[arg(long, value_name = "ID")]
        session: Option<String>,
    },
}

pub fn run(Args { command, policy, state_dir, project }: Args) -> Result<(), Failure> {
    let options = Options { policy, state_dir, project };
    match command {
        Command::Mcp { session } => block_on(mcp::serve(Guard::open(&options)?, session)),
    }
}
