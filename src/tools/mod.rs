//! What the commands do, apart from parsing their arguments. Nothing here knows the command line.

pub mod audit;
pub mod backfill;
pub mod bulk;
pub mod check;
pub mod connection;
pub mod demo;
pub mod drill;
pub mod dry_run;
#[cfg(feature = "guard")]
pub mod guard_init;
pub mod init;
pub mod migrate;
mod rehearsal;
pub mod test;
pub mod text;
pub mod verify;

use std::{
    io::{self, BufRead, BufReader},
    path::Path,
};

use crate::model::{Code, Problem};

/// Why a command failed, worded for the person who ran it.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Opens a file, or standard input for `-`.
pub fn open_input(path: &Path) -> Result<Box<dyn BufRead + Send>, Failure> {
    if path == Path::new("-") {
        return Ok(Box::new(BufReader::new(io::stdin())));
    }
    let file = std::fs::File::open(path).map_err(|error| {
        Problem::new(
            Code::FileUnreadable,
            format!(
                "cannot open {}: {error}. Name a file of records, or `-` for standard input.",
                path.display()
            ),
        )
    })?;
    Ok(Box::new(BufReader::with_capacity(1 << 16, file)))
}

/// The name of the person who runs the command, for the journal.
pub fn actor() -> String {
    ["ONCEBOX_ACTOR", "SUDO_USER", "USER", "LOGNAME"]
        .iter()
        .find_map(|name| std::env::var(name).ok())
        .unwrap_or_else(|| "cli".into())
}
