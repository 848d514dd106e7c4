//! `oncebox audit`

mod table;

use std::{num::NonZeroUsize, path::PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::deployment::DeploymentArgs;
#[cfg(feature = "guard")]
use crate::tools::audit::GuardQuery;
use crate::{
    admin::{
        audit::{Audit, Trail},
        selector::Period,
    },
    tools::{
        Failure,
        audit::{Export, Format, Query},
        text::warn_of,
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    deployment: DeploymentArgs,
    #[command(flatten)]
    period: Period,
    /// Only this event ID, operation key or Kafka key, or search field as NAME=VALUE
    #[arg(long, visible_alias = "event", value_name = "KEY|EVENT_ID")]
    key: Option<String>,
    /// Only what this person did or seconded
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// Only this workflow
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Only these kinds of row, such as decision,note,act
    #[arg(long)]
    kind: Vec<String>,
    /// At most this many rows [default: the latest 200 in a table, all in an export]
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// The same as --format jsonl
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Export instead of showing a table [default with a cursor or a file: csv for *.csv, else jsonl]
    #[arg(long, value_parser = format_parser())]
    format: Option<Format>,
    /// Append to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Go on from this cursor, or `start`, and print the next on standard error
    #[arg(long, value_name = "TEXT", conflicts_with = "cursor_file")]
    cursor: Option<String>,
    /// Go on from the cursor in this file, and keep the next there
    #[arg(long, value_name = "FILE")]
    cursor_file: Option<PathBuf>,
    /// Where the cursor's place is gone, write a `gap` row and go on
    #[arg(long)]
    accept_gap: bool,
    #[cfg(feature = "guard")]
    #[command(flatten)]
    agents: GuardArgs,
}

#[cfg(feature = "guard")]
#[derive(clap::Args)]
struct GuardArgs {
    /// Show the decisions of `oncebox guard` instead. It needs no config
    #[arg(long, conflicts_with = "url")]
    guard: bool,
    /// Where the guard keeps its conversations. It implies --guard
    #[arg(long, value_name = "DIR", conflicts_with = "url")]
    state_dir: Option<PathBuf>,
    /// Only this conversation of an agent. It implies --guard
    #[arg(long, value_name = "ID", conflicts_with = "url")]
    session: Option<String>,
}

fn format_parser() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(["jsonl", "csv"])
        .map(|name| if name == "csv" { Format::Csv } else { Format::Jsonl })
}

impl Args {
    /// `None` for a table.
    fn format(&self) -> Option<Format> {
        let extension = self.output.as_ref().and_then(|path| path.extension());
        let implied = if extension.is_some_and(|extension| extension.eq_ignore_ascii_case("csv")) {
            Format::Csv
        } else {
            Format::Jsonl
        };
        let exports = self.output.is_some() || self.cursor.is_some() || self.cursor_file.is_some();
        self.format.or(self.json.then_some(Format::Jsonl)).or(exports.then_some(implied))
    }

    fn query(&self) -> Query {
        let filter = Audit {
            period: self.period.clone(),
            key: self.key.clone(),
            actor: self.actor.clone(),
            workflow: self.workflow.clone(),
            kind: (!self.kind.is_empty()).then(|| self.kind.join(",")),
            accept_gap: self.accept_gap,
            cursor: None,
            limit: None,
            latest: None,
        };
        Query {
            locator: self.deployment.locator(),
            filter,
            #[cfg(feature = "guard")]
            guard: GuardQuery {
                is_asked_for: self.agents.guard,
                state_dir: self.agents.state_dir.clone(),
                session: self.agents.session.clone(),
            },
        }
    }
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let (mut query, limit) = (args.query(), args.limit.map(usize::from));
    let Some(format) = args.format() else {
        let mut latest = table::Latest::new(limit);
        // One more shows whether there are earlier ones.
        query.filter.latest = Some(latest.most + 1);
        let add = |page: Trail| {
            latest.add(page.rows);
            Ok(())
        };
        warn_of(&query.pages(None, usize::MAX, add).await?);
        return Ok(latest.print()?);
    };
    let export =
        Export { format, output: args.output, cursor: args.cursor, cursor_file: args.cursor_file, limit };
    query.export(export).await
}
