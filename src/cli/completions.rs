//! `oncebox completions`

use std::{
    io::{self, Write},
    path::PathBuf,
};

use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will load it
    shell: Shell,
}

pub fn run(args: Args, mut commands: clap::Command) -> Result<(), super::Failure> {
    // A program built on the library has a name of its own.
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let name = program.file_name().and_then(|name| name.to_str()).unwrap_or("oncebox");
    // Written to a closed pipe, it would panic.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut commands, name, &mut script);
    Ok(io::stdout().write_all(&script)?)
}
