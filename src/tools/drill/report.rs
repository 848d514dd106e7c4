//! What a drill found, as JSON and as text.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use serde::Serialize;

use super::{judge::Breach, stand_in::Casting};
use crate::{
    config::{Config, Workflow},
    model::{Code, Contract, Problem},
    tools::{
        rehearsal::Place,
        text::{counted, listed, printable, span},
    },
};

#[derive(Default, Serialize)]
pub struct Report {
    ok: bool,
    /// How many a workflow ran for.
    pub samples: usize,
    scenarios: usize,
    pub tables: Vec<Table>,
    failures: Vec<Finding>,
    unusable: Vec<Unusable>,
    pub unmatched: Vec<usize>,
    pub unread_from: Option<usize>,
    pub untested: Vec<String>,
    trusted: Vec<Trust>,
    #[serde(skip)]
    pub refusal: Option<Problem>,
}

#[derive(Serialize)]
pub struct Table {
    pub workflow: String,
    /// Each of these alone came out this way. With none, it is of all samples together.
    samples: Vec<usize>,
    #[serde(skip)]
    steps: Vec<String>,
    pub rows: Vec<Row>,
}

#[derive(PartialEq, Serialize)]
pub struct Row {
    scenario: &'static str,
    at: Option<String>,
    pub outcomes: Vec<Outcome>,
}

#[derive(PartialEq, Serialize)]
pub struct Outcome {
    pub step: String,
    pub effects: usize,
    pub attempts: u32,
    pub state: &'static str,
    pub code: Option<Code>,
}

#[derive(Serialize)]
struct Finding {
    kind: Breach,
    step: String,
    message: String,
    scenarios: Vec<String>,
    samples: BTreeSet<usize>,
}

#[derive(Serialize)]
struct Unusable {
    samples: BTreeSet<usize>,
    message: String,
}

#[derive(Serialize)]
struct Trust {
    step: String,
    kind: &'static str,
    message: String,
}

impl Row {
    pub fn new(scenario: &'static str, at: Option<Place>) -> Self {
        Self { scenario, at: at.map(|place| place.step.name.clone()), outcomes: Vec::new() }
    }

    fn title(&self) -> String {
        self.at.as_ref().map_or_else(|| self.scenario.to_owned(), |at| format!("{at}: {}", self.scenario))
    }

    /// Sums up the step's outcomes, of which there are several when samples run together.
    fn cell(&self, step: &str) -> String {
        let (mut effects, mut attempts, mut ends) = (0, 0, BTreeMap::<_, usize>::new());
        for outcome in self.outcomes.iter().filter(|outcome| outcome.step == step) {
            (effects, attempts) = (effects + outcome.effects, attempts + outcome.attempts);
            let code = outcome.code.as_ref().map(|code| format!(" {code}")).unwrap_or_default();
            *ends.entry(format!("{}{code}", outcome.state)).or_default() += 1;
        }
        let said = |(end, count): (&String, &usize)| match ends.len() {
            1 => end.clone(),
            _ => format!("{end} ({count})"),
        };
        let ends: Vec<String> = ends.iter().map(said).collect();
        if ends.is_empty() { "-".to_owned() } else { format!("{effects}/{attempts} {}", ends.join(", ")) }
    }
}

impl Table {
    pub fn new(workflow: &Workflow, samples: Vec<usize>) -> Self {
        let (on_failure, own): (Vec<_>, Vec<_>) = workflow.steps.iter().partition(|step| step.is_on_failure);
        let undoings = workflow.steps.iter().rev().flat_map(|step| &step.compensation);
        let steps = own.into_iter().chain(undoings).chain(on_failure).map(|step| step.name.clone()).collect();
        Self { workflow: workflow.name.clone(), samples, steps, rows: Vec::new() }
    }

    fn lines(&self) -> Vec<String> {
        let mut columns = vec![[String::new()].into_iter().chain(self.rows.iter().map(Row::title)).collect()];
        columns.extend(self.steps.iter().map(|step| {
            [step.clone()].into_iter().chain(self.rows.iter().map(|row| row.cell(step))).collect::<Vec<_>>()
        }));
        let mut lines = vec![String::new(); self.rows.len() + 1];
        for column in columns {
            let width = column.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
            for (line, cell) in lines.iter_mut().zip(column) {
                *line += &format!("{cell:width$}  ");
            }
        }
        lines
    }
}

impl Report {
    pub fn add(&mut self, table: Table) {
        match self
            .tables
            .iter_mut()
            .find(|known| known.workflow == table.workflow && known.rows == table.rows)
        {
            Some(known) => known.samples.extend(table.samples),
            None => self.tables.push(table),
        }
    }

    pub fn note_breach(&mut self, kind: Breach, place: Place, message: String, row: &Row, sample: usize) {
        let (step, title) = (place.label(), row.title());
        let at = self.failures.iter().position(|failure| failure.step == step && failure.message == message);
        let at = at.unwrap_or_else(|| {
            self.failures.push(Finding {
                kind,
                step,
                message,
                scenarios: Vec::new(),
                samples: BTreeSet::new(),
            });
            self.failures.len() - 1
        });
        let finding = &mut self.failures[at];
        finding.samples.insert(sample);
        if !finding.scenarios.contains(&title) {
            finding.scenarios.push(title);
        }
    }

    pub fn note_unusable(&mut self, sample: usize, message: String) {
        match self.unusable.iter_mut().find(|known| known.message == message) {
            Some(known) => _ = known.samples.insert(sample),
            None => self.unusable.push(Unusable { samples: [sample].into(), message }),
        }
    }

    /// Notes all that the step's stand-in did only because the config says so.
    pub fn trust(&mut self, place: Place, config: &Config, casting: &Casting) {
        let (step, name) = (place.step, &place.step.target);
        let mut add = |kind, message| self.trusted.push(Trust { step: place.label(), kind, message });
        let target = config.targets.iter().find(|target| target.name == *name);
        if let Some(promise) =
            target.and_then(|target| promise(step.contract(target))).filter(|_| !step.is_model())
        {
            match casting.distrusts(place) {
                true => add("distrusted", format!("not, for --distrust, that {name} {promise}.")),
                false => add("contract", format!("{name} {promise}.")),
            }
        }
        if let Some(lookup) = &step.lookup {
            let (target, lag) = (&lookup.target, span(lookup.timing.lag_ms));
            add(
                "lookup",
                format!("its lookup reads {target} rightly, and an effect shows there within {lag}."),
            );
        }
        if step.batch.as_ref().is_some_and(|batch| batch.reads_results()) {
            add("batch", format!("its `results` and `rules` read each member's fate at {name} rightly."));
        }
        if let Some(confirm) = &step.confirm {
            let (webhook, deadline) = (&confirm.webhook, span(confirm.deadline_ms));
            add("confirmation", format!("the webhook {webhook} reports each effect within {deadline}."));
        }
        if let Some(precondition) = &step.precondition {
            add("precondition", format!("its precondition reads {} rightly.", precondition.target));
        }
        let made_up = step.output_names.iter().filter(|name| casting.output(place, name).is_none());
        let made_up: Vec<&str> = made_up.map(String::as_str).collect();
        if !made_up.is_empty() {
            add(
                "outputs",
                format!("placeholder text will do for {}. --output gives real values.", made_up.join(", ")),
            );
        }
    }

    pub fn conclude(&mut self, strict: bool) -> Result<(), Problem> {
        self.scenarios = self.tables.iter().map(|table| table.rows.len() * table.samples.len().max(1)).sum();
        let has_gaps = !self.untested.is_empty() || !self.unusable.is_empty();
        let failed = (!self.failures.is_empty() || strict && has_gaps)
            .then(|| Problem::new(Code::DrillFailed, format!("{} No target was called.", self.summary())));
        let problem = self.refusal.take().or(failed);
        self.ok = problem.is_none();
        problem.map_or(Ok(()), Err)
    }

    fn summary(&self) -> String {
        let count = |kind| self.failures.iter().filter(|finding| finding.kind == kind).count();
        let losses = count(Breach::Loss);
        format!(
            "{} on {}: {}, {losses} {}, {}, {}.",
            counted(self.scenarios, "scenario"),
            counted(self.samples, "sample"),
            counted(count(Breach::Repeat), "repeat"),
            if losses == 1 { "loss" } else { "losses" },
            counted(self.untested.len(), "untested step"),
            counted(self.unusable.len(), "other problem"),
        )
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let mut block = |head: &str, lines: Vec<String>| {
            if lines.is_empty() {
                return Ok(());
            }
            writeln!(out, "{}", printable(head))?;
            lines.iter().try_for_each(|line| writeln!(out, "  {}", printable(line.trim_end())))?;
            writeln!(out)
        };
        for table in &self.tables {
            let whose = if table.samples.is_empty() {
                "all samples together".to_owned()
            } else {
                named(&table.samples)
            };
            block(&format!("{}, {whose} (effects/attempts, final state):", table.workflow), table.lines())?;
        }
        for Finding { kind, step, message, scenarios, samples } in &self.failures {
            let kind = if *kind == Breach::Repeat { "REPEAT" } else { "LOSS" };
            let seen = format!("Seen with {} in: {}.", named(samples), listed(scenarios));
            block(&format!("{kind} at {step}:"), vec![message.clone(), seen])?;
        }
        block(
            "Problems:",
            self.unusable
                .iter()
                .map(|sample| format!("{}: {}", named(&sample.samples), sample.message))
                .collect(),
        )?;
        let untested = self.untested.iter().map(|step| format!("{step}: no sample reaches it."));
        let unmatched =
            (!self.unmatched.is_empty()).then(|| format!("{}: no workflow matches.", named(&self.unmatched)));
        let unread =
            self.unread_from.map(|number| format!("sample {number} and those after it: over the limit."));
        block("Untested:", untested.chain(unmatched).chain(unread).collect())?;
        block(
            "Taken on trust:",
            self.trusted.iter().map(|note| format!("{}: {}", note.step, note.message)).collect(),
        )?;
        // A failure is summed up on standard error.
        if self.ok { writeln!(out, "The drill passed. {}", self.summary()) } else { Ok(()) }
    }
}

fn named<'a>(samples: impl IntoIterator<Item = &'a usize>) -> String {
    let numbers: Vec<String> = samples.into_iter().map(usize::to_string).collect();
    format!("sample{} {}", if numbers.len() == 1 { "" } else { "s" }, listed(&numbers))
}

fn promise(contract: &Contract) -> Option<String> {
    let window = contract.window_ms().map(span).unwrap_or_default();
    Some(match contract {
        Contract::None => return None,
        Contract::Natural => "ends in the same state after a repeat".to_owned(),
        Contract::Conditional { .. } => "answers a repeat with a 412, and does nothing".to_owned(),
        Contract::Key { header, .. } | Contract::QuotedKey { header, .. } => {
            format!("honours the key in the header {header} for {window}")
        }
        Contract::BodyKey { field, .. } => format!("honours the key in the field {field} for {window}"),
        Contract::Transactional { table, .. } => {
            format!("commits all of the effect with its key in {table}, and keeps that for {window}")
        }
    })
}
