//! `oncebox verify`

use std::path::PathBuf;

use super::{ExitWith, deployment::DeploymentArgs};
use crate::{
    admin::selector::moment,
    tools::{
        Failure,
        verify::{self, Options, Table},
    },
};

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 they agree, 1 error, 3 they differ, 4 nothing differs but some is unproven."
)]
pub struct Args {
    /// postgres://USER@HOST/DATABASE or mysql://USER@HOST/DATABASE. The password may be in $ONCEBOX_OUTBOX_PASSWORD
    // Text, since clap would quote a URL that it refuses, password and all.
    #[arg(long, value_name = "URL", env = "ONCEBOX_OUTBOX", hide_env_values = true)]
    outbox: String,
    /// Rows made at or after this time: 2026-01-02T03:04:05Z, a date in UTC, or a time ago such as 24h
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: i64,
    /// Rows made before this time. The default leaves out those that may still be on their way
    #[arg(long, value_name = "TIME", value_parser = time, default_value = "5m")]
    until: i64,
    /// The purge's limit, such as 7d. By default, all before the table's oldest row counts as purged
    #[arg(long, value_name = "TIME", value_parser = time)]
    purged_before: Option<i64>,
    /// The router's route.topic.replacement
    #[arg(long, value_name = "TEXT", default_value = "outbox.event.${routedByValue}")]
    route: String,
    /// Compare only this topic, which no other table feeds. Repeat it for more
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,
    /// Compare only IDs, for a connector that changes keys or payloads
    #[arg(long, conflicts_with = "write_missing")]
    ids_only: bool,
    /// Write the missing rows to this new file of records, for `oncebox backfill --from`
    #[arg(long, value_name = "FILE")]
    write_missing: Option<PathBuf>,
    /// Print a line of JSON for each finding, and then one that sums up
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    deployment: DeploymentArgs,
    #[command(flatten)]
    table: TableArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The table")]
struct TableArgs {
    /// Its name as the database spells it, with or without SCHEMA. before it
    #[arg(long, value_name = "NAME", default_value = "outbox")]
    table: String,
    /// The event's ID
    #[arg(long, value_name = "NAME", default_value = "id")]
    id_column: String,
    /// The router's route.by.field
    #[arg(long, value_name = "NAME", default_value = "aggregatetype")]
    route_column: String,
    /// The Kafka key
    #[arg(long, value_name = "NAME", default_value = "aggregateid")]
    key_column: String,
    /// The event's type
    #[arg(long, value_name = "NAME", default_value = "type")]
    type_column: String,
    /// The payload
    #[arg(long, value_name = "NAME", default_value = "payload")]
    payload_column: String,
    /// The creation time. One with no zone is read as UTC, as Debezium reads it
    #[arg(long, value_name = "NAME", default_value = "created_at")]
    created_column: String,
    /// Orders the rows of one instant in --write-missing [default: the ID]
    #[arg(long, value_name = "NAME")]
    order_column: Option<String>,
}

fn time(text: &str) -> Result<i64, &'static str> {
    let now_ms = jiff::Timestamp::now().as_millisecond();
    let time = moment(text, now_ms).ok().filter(|ms| *ms >= 0);
    time.ok_or("give a time since 1970, such as 2026-01-02T03:04:05Z or 2026-01-02, or 24h for a day ago")
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let options = Options {
        outbox: args.outbox,
        table: Table {
            name: args.table.table,
            id_column: args.table.id_column,
            route_column: args.table.route_column,
            key_column: args.table.key_column,
            type_column: args.table.type_column,
            payload_column: args.table.payload_column,
            created_column: args.table.created_column,
            order_column: args.table.order_column,
        },
        since: args.since,
        until: args.until,
        purged_before: args.purged_before,
        route: args.route,
        topics: args.topic,
        ids_only: args.ids_only,
        write_missing: args.write_missing,
        json: args.json,
    };
    match verify::compare(&options, &args.deployment.locator()).await? {
        0 => Ok(()),
        status => Err(ExitWith(status as u8).into()),
    }
}
