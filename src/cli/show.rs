//! `oncebox show`

use std::io::{self, Write};

use serde_json::Value;

use super::deployment::DeploymentArgs;
use crate::{
    admin::{
        Show,
        selector::Period,
        show::{ShownEvent, ShownOperation, Values},
    },
    model::{Code, Problem},
    tools::{
        Failure,
        text::{ago, json_line, or_dash, printable, warn_of},
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// An operation key, an event ID, a Kafka key, or a search field as NAME=VALUE
    #[arg(value_name = "KEY|EVENT_ID")]
    id: String,
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    deployment: DeploymentArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let shown = args
        .deployment
        .connect()
        .await?
        .ask(Show { id: args.id.clone(), period: args.period.clone() })
        .await?;
    warn_of(&shown.unreachable);
    if shown.events.is_empty() {
        let id = printable(&args.id);
        let when = if args.period == Period::default() { "" } else { " in that time" };
        let why = format!(
            "no event, operation or key is known as {id}{when}. It has not been read yet, or its receipt has expired."
        );
        return Err(Problem::new(Code::NotFound, why).into());
    }
    let out = &mut io::stdout().lock();
    if args.json {
        json_line(out, &shown)?;
    } else {
        let mut sheet = Sheet::default();
        for event in &shown.events {
            sheet.event(event);
        }
        out.write_all(sheet.0.as_bytes())?;
    }
    if shown.more {
        eprintln!("The key has more events. `oncebox list --key` lists them all.");
    }
    Ok(())
}

/// Every line passes through here, so that nothing in it reaches the terminal as a command.
#[derive(Default)]
struct Sheet(String);

impl Sheet {
    fn heading(&mut self, text: String) {
        let gap = if self.0.is_empty() { "" } else { "\n" };
        self.0 += &format!("{gap}{}\n", printable(&text));
    }

    /// Only the first line has the label, and with no lines there is none.
    fn lines(&mut self, mut label: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        for line in lines {
            self.0 += &format!("  {:12} {}\n", std::mem::take(&mut label), printable(line.as_ref()));
        }
    }

    fn event(&mut self, event: &ShownEvent) {
        self.heading(format!("Event {} ({})", or_dash(event.event_id.as_ref()), event.classification));
        self.lines("type", &event.kind);
        let offset = or_dash(event.offset);
        self.lines("source", [format!("{} partition {} offset {offset}", event.topic, event.partition)]);
        self.lines("created", &event.created_at);
        self.lines("instance", &event.owner);
        if let Some(record) = &event.record {
            self.lines("key", &record.key);
            self.lines("value", &record.value);
        }
        self.lines(
            "masked",
            event.masked.then_some("*** stands for a masked value; what is sent is not masked"),
        );
        let copies = event.duplicates;
        self.lines("duplicates", (copies > 0).then(|| format!("{copies} seen, and not acted on")));
        if event.waiting_behind > 0 {
            let first = event
                .behind
                .iter()
                .map(|later| format!("{} ({})", or_dash(later.event_id.as_ref()), later.state));
            let count = format!("{} more of its key", event.waiting_behind);
            self.lines("behind it", [count].into_iter().chain(first));
        }
        for (place, operation) in event.operations.iter().enumerate() {
            let is_later = event.operations[..place]
                .iter()
                .any(|other| other.run == operation.run && other.next.is_some());
            self.operation(operation, is_later && operation.state == "pending");
        }
    }

    /// What is wrong comes first and what to do comes last, where the eye lands in a terminal.
    /// A step that `is_later` than an unfinished one is kept short, so that it does not bury that one.
    fn operation(&mut self, operation: &ShownOperation, is_later: bool) {
        let doubt = if operation.may_have_happened { ", and may have taken effect" } else { "" };
        self.heading(format!("Operation {} is {}{doubt}", operation.key, operation.state));
        if let Some((step, workflow)) = operation.step.as_ref().zip(operation.workflow.as_ref()) {
            let at = operation.target.as_ref().map(|target| format!(", at {target}")).unwrap_or_default();
            self.lines("step", [format!("{step} of {workflow}{at}")]);
        }
        self.lines(
            "item",
            operation.item.as_ref().map(|item| format!("{} of {}", item.index + 1, item.count)),
        );
        self.lines(
            "batch",
            operation.batch.as_ref().map(|batch| format!("{}, one of {}", batch.key, batch.size)),
        );
        self.lines("why", operation.problem.as_ref().map(ToString::to_string));
        self.lines("held since", operation.held_at.as_ref().map(|at| format!("{at} ({} ago)", ago(at))));
        self.lines("undoes", &operation.undoes);
        self.lines("corrects", &operation.corrects);
        self.lines("corrected by", &operation.corrected_by);
        self.lines("corrected", assignments(&operation.corrected_fields));
        if let Some(request) = &operation.request {
            let headers = request.headers.iter().map(|(name, value)| format!("{name}: {value}"));
            let start = format!("{} {}", request.method, request.path);
            self.lines(
                "request",
                [start].into_iter().chain(headers).chain(request.body.lines().map(Into::into)),
            );
        }
        self.timeline(operation);
        self.lines("provider ID", &operation.provider_id);
        self.lines("output", assignments(&operation.outputs));
        if is_later {
            return self.lines("waits for", &operation.waits_for);
        }
        // For a finished step, the heading already says this.
        if operation.next.is_some() || operation.may_have_happened {
            self.lines("so far", &operation.happened);
        }
        if operation.next.is_some() {
            self.outlook(operation);
        }
    }

    /// Attempts, evidence and what people did, in the order of time.
    fn timeline(&mut self, operation: &ShownOperation) {
        let mut entries: Vec<(&String, String, String, Vec<String>)> = Vec::new();
        for attempt in &operation.history {
            let status = attempt.status.map(|status| format!("status {status}"));
            let verdict = attempt.verdict.clone().unwrap_or_else(|| "in flight".into());
            let parts = [
                Some(verdict),
                status,
                attempt.cause.clone(),
                attempt.took_ms.map(|ms| format!("after {ms} ms")),
            ];
            let response = attempt.response.iter().flat_map(|text| text.lines()).map(Into::into).collect();
            let summary = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
            entries.push((&attempt.at, format!("attempt {}", attempt.number), summary, response));
        }
        if let Some(lookup) = &operation.lookup {
            entries.push((
                &lookup.at,
                "lookup".into(),
                lookup.finding.clone(),
                Vec::from_iter(lookup.cause.clone()),
            ));
        }
        if let Some(confirmation) = &operation.confirmation {
            let outcome = if confirmation.succeeded { "succeeded" } else { "failed" };
            entries.push((
                &confirmation.at,
                "webhook".into(),
                format!("{outcome}, says {}", confirmation.webhook),
                Vec::new(),
            ));
        }
        for note in &operation.notes {
            let detail = note.detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default();
            let summary = format!("{}{detail} by {}: {}", note.kind, note.actor, note.reason);
            entries.push((&note.at, "note".into(), summary, Vec::new()));
        }
        for decision in &operation.decisions {
            let seconder = decision.seconder.as_ref().map(|name| format!(" and {name}")).unwrap_or_default();
            let risk = if decision.accepted_risk { ", accepting the risk" } else { "" };
            let bulk = if decision.in_bulk { ", in bulk" } else { "" };
            let given = decision.outputs.iter().flatten().map(|(name, given)| {
                let was = decision.replaced.as_ref().and_then(|replaced| replaced.get(name));
                let was = was.map(|was| format!(", in place of {}", plain(was))).unwrap_or_default();
                format!("{name} = {}{was}", plain(given))
            });
            let summary = format!(
                "{} by {}{seconder}{risk}{bulk}: {}",
                decision.action, decision.actor, decision.reason
            );
            entries.push((&decision.at, "decision".into(), summary, given.collect()));
        }
        entries.sort_by_cached_key(|(at, ..)| at.parse::<jiff::Timestamp>().ok());
        for (at, label, summary, more) in entries {
            self.lines(&label, [format!("{at} {summary}")].into_iter().chain(more));
        }
    }

    fn outlook(&mut self, operation: &ShownOperation) {
        self.lines("waits for", &operation.waits_for);
        if let Some(asked) = &operation.awaits_second {
            let risk = if asked.accept_risk { ", accepting the risk" } else { "" };
            let what =
                format!("{}{risk}, by {}: {}", or_dash(asked.action.as_ref()), asked.actor, asked.reason);
            let values = assignments(&asked.fields).chain(assignments(&asked.outputs));
            self.lines("asked for", [what].into_iter().chain(values));
        }
        if let Some(advice) = &operation.advice {
            let class = or_dash(advice.class.as_ref());
            let mark = format!("from the model {}, which may be wrong: {class}", advice.model);
            self.lines("advice", [&mark].into_iter().chain(&advice.summary));
        }
        self.lines("owner", &operation.owner);
        self.lines("runbook", &operation.runbook);
        self.lines("correctable", assignments(&operation.correctable));
        let actions = operation.actions.iter().map(|offer| {
            let risk = if offer.needs_accept_risk { " --accept-risk" } else { "" };
            format!("{}{risk}{}", offer.action, if offer.needs_second { " (two people)" } else { "" })
        });
        self.lines("actions", Some(actions.collect::<Vec<_>>().join(", ")).filter(|all| !all.is_empty()));
        let command = format!(
            "oncebox resolve {} ACTION --revision {} --reason TEXT",
            operation.key, operation.revision
        );
        self.lines("next", operation.next.iter().chain(operation.held_at.is_some().then_some(&command)));
    }
}

fn assignments(values: &Values) -> impl Iterator<Item = String> {
    values.iter().map(|(name, value)| format!("{name} = {}", plain(value)))
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
