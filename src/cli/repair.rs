//! `oncebox repair` and `oncebox erase`. Both work through a running instance, or without one.

use super::{
    deployment::DeploymentArgs,
    preview::{Consent, time},
};
use crate::{
    admin::{Erase, Remedy, Repair, selector::Period},
    model::{Code, Problem},
    tools::{Failure, actor},
};

#[derive(clap::Args)]
pub struct RepairArgs {
    #[command(subcommand)]
    remedy: Choice,
    /// Only this topic's shards
    #[arg(long, global = true)]
    topic: Option<String>,
    /// Only this partition
    #[arg(long, value_name = "N", global = true)]
    partition: Option<i32>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    deployment: DeploymentArgs,
}

#[derive(clap::Subcommand)]
enum Choice {
    /// Go on past records that Kafka dropped before they were handled (SOURCE_GAP)
    AcceptGap,
    /// Move the source position. Known events are not called again (SOURCE_CHANGED)
    Move {
        /// Where to go on reading
        #[arg(long, value_name = "earliest|latest|OFFSET")]
        to: String,
    },
    /// Say where a topic with no journal starts (START_UNSTATED)
    Start {
        /// At the oldest record, after the newest, or where that consumer group has got to
        #[arg(long, value_name = "earliest|latest|group:NAME")]
        at: String,
    },
    /// Correct the journal topic's settings (JOURNAL_TOPIC_UNSAFE)
    Topic,
    /// Replace a missing, damaged or different journal, keeping what is left of it (JOURNAL_...)
    NewJournal {
        /// When the lost stretch began, such as 2026-01-31T09:00:00Z [default: the last time recorded]
        #[arg(long, value_name = "TIME", value_parser = time)]
        doubt_since: Option<i64>,
        /// When calls surely stopped. Events made later are not in doubt [default: now]
        #[arg(long, value_name = "TIME", value_parser = time)]
        doubt_until: Option<i64>,
    },
}

pub async fn repair(args: RepairArgs) -> Result<(), Failure> {
    let RepairArgs { remedy, topic, partition, consent, deployment } = args;
    let remedy = match remedy {
        Choice::AcceptGap => Remedy::AcceptGap,
        Choice::Move { to } => Remedy::Move { to },
        Choice::Start { at } => Remedy::Start { at },
        Choice::Topic => Remedy::Topic,
        Choice::NewJournal { doubt_since, doubt_until } => {
            Remedy::NewJournal { doubt_since_ms: doubt_since, doubt_until_ms: doubt_until }
        }
    };
    let question = Repair {
        remedy,
        topic,
        partition,
        apply: consent.yes,
        reason: consent.reason.clone(),
        actor: Some(actor()),
    };
    let answer = deployment.connect().await?.expecting_stops().ask(question).await?;
    consent.report(&answer.changes, &answer.unreachable)
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true))]
pub struct EraseArgs {
    /// Every event with this Kafka key as `oncebox decode` shows it, operation key, search field as NAME=VALUE, or
    /// event ID. An ID that is a whole number needs --event
    #[arg(long, group = "subject")]
    key: Option<String>,
    /// The event with this ID
    #[arg(long, value_name = "EVENT_ID", group = "subject")]
    event: Option<String>,
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    deployment: DeploymentArgs,
}

pub async fn erase(args: EraseArgs) -> Result<(), Failure> {
    let EraseArgs { key, event, period, consent, deployment } = args;
    let question = Erase {
        key,
        event,
        period,
        apply: consent.yes,
        reason: consent.reason.clone(),
        actor: Some(actor()),
    };
    let answer = deployment.connect().await?.ask(question).await?;
    if answer.changes.is_empty() && answer.unreachable.is_empty() {
        let why = "no stored event has this key or ID, so nothing was erased. Check its spelling \
                   against `oncebox decode`. An event whose receipt has expired has left nothing to erase.";
        return Err(Problem::new(Code::NothingMatches, why).into());
    }
    consent.report(&answer.changes, &answer.unreachable)
}
