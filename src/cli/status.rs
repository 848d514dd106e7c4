//! `oncebox status`

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use super::deployment::DeploymentArgs;
use crate::{
    admin::{
        Status, StatusQuery,
        status::{PauseStatus, TargetStatus},
    },
    model::PauseScope,
    tools::{
        Failure,
        text::{json_line, or_dash, printable, table, warn_of},
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    deployment: DeploymentArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let status = args.deployment.connect().await?.ask(StatusQuery {}).await?;
    if args.json {
        return Ok(json_line(&mut io::stdout(), &status)?);
    }
    print(&mut io::stdout().lock(), &status)?;
    warn_of(&status.unreachable);
    Ok(())
}

fn print(out: &mut impl Write, status: &Status) -> io::Result<()> {
    let Status { name, records, events, duplicates, conflicts, invalid, attempts, lag, .. } = status;
    let name = printable(name);
    writeln!(
        out,
        "{name}: {records} records, {events} events, {duplicates} duplicates prevented, lag {lag}"
    )?;
    writeln!(out, "{attempts} attempts, {conflicts} conflicts, {invalid} invalid records")?;
    for (label, counts) in
        [("operations", &status.operations), ("skipped", &status.skipped), ("unmatched", &status.unmatched)]
    {
        if let Some(counts) = nonzero(counts) {
            writeln!(out, "{label}: {counts}")?;
        }
    }
    writeln!(out)?;
    let shards = status.shards.iter().map(|shard| {
        let replay = shard.replay.as_ref().map(|replay| format!(" {}/{}", replay.read, replay.total));
        let state = format!("{}{}", shard.state.name(), replay.unwrap_or_default());
        [
            shard.topic.clone(),
            shard.partition.to_string(),
            state,
            shard.position.to_string(),
            or_dash(shard.lag),
            or_dash(shard.owner.as_ref()),
        ]
    });
    table(out, ["TOPIC", "PARTITION", "STATE", "POSITION", "LAG", "OWNER"], shards)?;
    for (shard, problem) in status.shards.iter().filter_map(|shard| Some((shard, shard.problem.as_ref()?))) {
        writeln!(out, "\n{}", printable(&format!("{}-{}: {problem}", shard.topic, shard.partition)))?;
    }
    for PauseStatus { scope, name, actor, reason, at } in &status.pauses {
        let pause = format!("{} {name} was paused by {actor} at {at}: {reason}", scope.name());
        writeln!(out, "\n{}", printable(&pause))?;
    }
    let is_by_person =
        |scope, name: &str| status.pauses.iter().any(|pause| pause.scope == scope && pause.name == name);
    let is_probed = |target: &&TargetStatus| {
        target.paused && (target.verdict.is_some() || !is_by_person(PauseScope::Target, &target.name))
    };
    let running = status.targets.iter().filter(|target| target.max_concurrency > 0);
    for (place, TargetStatus { name, concurrency, max_concurrency, paused_tenants, .. }) in
        running.enumerate()
    {
        let (gap, name) = (if place == 0 { "\n" } else { "" }, printable(name));
        let tenants =
            if *paused_tenants > 0 { format!("; tenants paused: {paused_tenants}") } else { String::new() };
        writeln!(
            out,
            "{gap}target {name} takes {concurrency} calls at once, of at most {max_concurrency}{tenants}"
        )?;
    }
    for target in status.targets.iter().filter(is_probed) {
        writeln!(
            out,
            "\ntarget {} is paused ({}), and is being probed",
            printable(&target.name),
            printable(&or_dash(target.verdict.as_ref()))
        )?;
    }
    for (instance, problem) in &status.refused_reloads {
        writeln!(out, "\n{}", printable(&format!("{instance} did not reload: {problem}")))?;
    }
    for workflow in status.paused_workflows.iter().filter(|name| !is_by_person(PauseScope::Workflow, name)) {
        let workflow = printable(workflow);
        writeln!(out, "\nworkflow {workflow} is paused, since its requests keep being rejected")?;
    }
    if status.operations.get("held").is_some_and(|held| *held > 0) {
        writeln!(out, "\nSome operations wait for a person: oncebox queue, or oncebox list --state held")?;
    }
    Ok(())
}

fn nonzero(counts: &BTreeMap<String, u64>) -> Option<String> {
    let counts: Vec<String> = counts
        .iter()
        .filter(|(_, count)| **count > 0)
        .map(|(name, count)| format!("{count} {}", printable(name)))
        .collect();
    (!counts.is_empty()).then(|| counts.join(", "))
}
