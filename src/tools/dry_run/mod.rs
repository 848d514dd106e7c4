//! `oncebox run --dry-run`: the real engine on the real records, with its journal and its targets in memory.
//!
//! It builds no target's client, joins no group, commits nothing, opens no listener and writes no file.

mod feed;
mod lines;
mod receipt_cap;
mod request;
mod shard;

use std::{path::PathBuf, sync::Arc, time::Duration};

use feed::Feed;
use lines::Printer;
use parking_lot::Mutex;

use super::drill::Casting;
use crate::{
    config::{Config, Start},
    model::{Code, Problem},
    tools::{Failure, open_input},
};

pub struct Options {
    /// A file of records, in place of Kafka.
    pub from: Option<PathBuf>,
    /// End once every record is read.
    pub drain: bool,
    pub json: bool,
    /// In place of `kafka.start`.
    pub start: Option<Start>,
    /// Values for steps' outputs, each under its `STEP.NAME`.
    pub outputs: Vec<(String, serde_json::Value)>,
    /// How many receipts to keep in memory.
    pub remember: usize,
}

/// Ends early once `stopped` is ready.
pub async fn run(options: Options, config: Config, stopped: impl Future<Output = ()>) -> Result<(), Failure> {
    let Options { from, drain, json, start, outputs, remember } = options;
    let casting = Casting::new(&config, outputs, Vec::new())?;
    let file = from.as_deref().map(open_input).transpose()?;
    let printer = Arc::new(Mutex::new(Printer::new(json)));
    let (shared, must_end) = (printer.clone(), drain || file.is_some());
    let work = tokio::task::spawn_blocking(move || {
        let mut feed = Feed::new(Arc::new(config), casting, remember, shared);
        match file {
            Some(file) => feed.read_file(file),
            None => feed.follow_kafka(start, drain),
        }
    });
    let has_ended = tokio::select! {
        ended = work => ended?.map(|()| true)?,
        () = stopped => false,
    };
    // A pager that has stopped reading keeps the lock.
    let verdict = printer.try_lock_for(Duration::from_secs(1)).map_or(Ok(()), |mut printer| {
        eprintln!("{}", printer.close());
        printer.verdict()
    });
    if must_end && !has_ended {
        return Err(Problem::new(Code::Interrupted, "the dry run was stopped before the end.").into());
    }
    Ok(verdict?)
}
