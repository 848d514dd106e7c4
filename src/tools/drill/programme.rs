//! Which scenarios are played for which sample, and what is noted of each.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    judge::judge,
    report::{Outcome, Report, Row, Table},
    samples::{Sample, Samples, what_to_supply},
    scenario::{Aim, Mishap, Scenario},
    stand_in::Casting,
    world::{Ending, play},
};
use crate::{
    config::{Config, Workflow},
    model::{Code, Fault, Operation, OperationState, Problem},
    tools::rehearsal::{Place, START_MS, is_unrenderable, place_of},
};

const DAY_MS: u64 = 86_400_000;

struct Programme<'a> {
    config: &'a Arc<Config>,
    casting: &'a Casting,
    report: Report,
    /// The labels of the steps that were put through their mishaps.
    tested: BTreeSet<String>,
}

pub fn rehearse(config: &Arc<Config>, casting: &Casting, samples: Samples) -> Result<Report, Fault> {
    let mut programme = Programme { config, casting, report: Report::default(), tested: BTreeSet::new() };
    for (number, problem) in &samples.unreadable {
        programme.report.note_unusable(*number, problem.to_string());
    }
    let mut matched = Vec::new();
    for sample in &samples.events {
        if programme.rehearse_sample(sample)? {
            matched.push(sample);
        }
    }
    programme.rehearse_together(&mut matched)?;
    let Programme { mut report, tested, .. } = programme;
    (report.samples, report.unread_from) = (matched.len(), samples.cut_at);
    for place in Place::all(config) {
        match tested.contains(&place.label()) {
            true => report.trust(place, config, casting),
            false => report.untested.push(place.label()),
        }
    }
    if tested.is_empty() {
        let why = format!("no sample reaches any step, so nothing was rehearsed. {}", what_to_supply(config));
        report.refusal = Some(Problem::new(Code::NoSamples, why));
    }
    Ok(report)
}

impl<'a> Programme<'a> {
    fn play(&self, scenario: Scenario, samples: &[&Sample]) -> Result<Ending, Fault> {
        play(self.config, self.casting, scenario, samples)
    }

    /// Says whether any workflow runs for it.
    fn rehearse_sample(&mut self, sample: &Sample) -> Result<bool, Fault> {
        let (config, calm) = (self.config, self.play(Scenario::default(), &[sample])?);
        let operations = || calm.events.iter().flatten().flat_map(|event| &event.operations);
        match operations().next().map(|first| (first.workflow, &first.problem)) {
            None => self.report.unmatched.push(sample.number),
            Some((None, Some(problem))) => self.report.note_unusable(sample.number, problem.to_string()),
            Some(_) => {
                for workflow in &config.workflows {
                    if operations().any(|operation| operation.workflow == Some(workflow.version())) {
                        self.rehearse_run(workflow, sample, &calm)?;
                    }
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn rehearse_run(&mut self, workflow: &'a Workflow, sample: &Sample, calm: &Ending) -> Result<(), Fault> {
        let mut table = Table::new(workflow, vec![sample.number]);
        let twice = self.play(Scenario { duplicates: true, ..Scenario::default() }, &[sample])?;
        let mut old = sample.clone();
        let age_ms = workflow.lateness.max_age_ms.unwrap_or(0).saturating_add(DAY_MS);
        // An earlier time than 1973 would not be read as one.
        let made_ms = START_MS.saturating_sub_unsigned(age_ms).max(100_000_000_000);
        old.event.created_ms = old.event.created_ms.and(Some(made_ms));
        let late = self.play(Scenario::default(), &[&old])?;
        for (name, ending) in [("no fault", calm), ("duplicate delivery", &twice), ("late event", &late)] {
            self.note(&mut table, Row::new(name, None), ending, &[(0, sample)]);
        }
        if let Some(newer) = sample.successor(workflow) {
            let overtaken = self.play(Scenario::default(), &[&newer, sample])?;
            self.note(&mut table, Row::new("after a newer version", None), &overtaken, &[(1, sample)]);
        }
        let steps = self.reached(workflow, calm);
        for aim in &steps {
            self.rehearse_step(&mut table, *aim, None, sample)?;
        }
        // The failure of the last call brings every compensation that any can. But the `when` of a step of
        // `on_failure` may ask for another's.
        let mut known = steps.clone();
        for failing in steps.into_iter().rev().filter(|aim| aim.place.step.wait.is_none()) {
            if known.len() == workflow.all_steps().count() {
                break;
            }
            let failed = self.play(Scenario { failing: Some(failing), ..Scenario::default() }, &[sample])?;
            let mut aftermath = self.reached(workflow, &failed);
            aftermath.retain(|aim| !known.iter().any(|other| other.place.is(aim.place)));
            // A step of `on_failure` that does not render is reached by no call, and must still be told of.
            let operations = failed.events.iter().flatten().flat_map(|event| &event.operations);
            operations
                .filter_map(template_failure)
                .for_each(|why| self.report.note_unusable(sample.number, why));
            if !aftermath.is_empty() {
                self.note(
                    &mut table,
                    Row::new("failure for good", Some(failing.place)),
                    &failed,
                    &[(0, sample)],
                );
            }
            for aim in aftermath {
                self.rehearse_step(&mut table, aim, Some(failing), sample)?;
                known.push(aim);
            }
        }
        self.report.add(table);
        Ok(())
    }

    fn rehearse_step(
        &mut self,
        table: &mut Table,
        aim: Aim,
        failing: Option<Aim>,
        sample: &Sample,
    ) -> Result<(), Fault> {
        let place = aim.place;
        self.tested.insert(place.label());
        for mishap in Mishap::all_for(place.step) {
            let scenario = Scenario { mishap: Some((mishap, aim)), failing, duplicates: false };
            let ending = self.play(scenario, &[sample])?;
            self.note(table, Row::new(mishap.name(), Some(place)), &ending, &[(0, sample)]);
        }
        Ok(())
    }

    /// Only here can events, or workflows, get in each other's way.
    fn rehearse_together(&mut self, samples: &mut [&Sample]) -> Result<(), Fault> {
        if samples.len() < 2 {
            return Ok(());
        }
        let config = self.config;
        let mut tables: Vec<Table> =
            config.workflows.iter().map(|workflow| Table::new(workflow, Vec::new())).collect();
        for name in ["in order", "in reverse"] {
            let ending = self.play(Scenario::default(), samples)?;
            let all: Vec<_> = samples.iter().copied().enumerate().collect();
            for table in &mut tables {
                self.note(table, Row::new(name, None), &ending, &all);
            }
            for (event, sample) in ending.events.iter().zip(&*samples).filter(|_| name == "in order") {
                let case = event
                    .iter()
                    .flat_map(|event| &event.operations)
                    .find(|operation| operation.workflow.is_none());
                match (event, case.and_then(|case| case.problem.as_ref())) {
                    (None, _) => {
                        self.report.note_unusable(sample.number, "it waits behind held ones.".to_owned())
                    }
                    (_, Some(problem)) => self.report.note_unusable(sample.number, problem.to_string()),
                    _ => {}
                }
            }
            samples.reverse();
        }
        self.rehearse_batches(&mut tables, samples)?;
        self.report.tables.extend(tables.into_iter().filter(|table| !table.rows.is_empty()));
        Ok(())
    }

    /// A sample alone makes a batch of one.
    fn rehearse_batches(&mut self, tables: &mut [Table], samples: &[&Sample]) -> Result<(), Fault> {
        let all: Vec<_> = samples.iter().copied().enumerate().collect();
        let is_batched = |place: &Place| place.step.batch.is_some() && !place.step.is_on_failure;
        for place in Place::all(self.config).filter(is_batched) {
            for mishap in Mishap::all_for(place.step) {
                let scenario =
                    Scenario { mishap: Some((mishap, Aim::first_of(place))), ..Scenario::default() };
                let ending = self.play(scenario, samples)?;
                for table in tables.iter_mut().filter(|table| table.workflow == place.workflow.name) {
                    self.note(table, Row::new(mishap.name(), Some(place)), &ending, &all);
                }
            }
        }
        Ok(())
    }

    /// The workflow's steps and compensations that made a call or waited, in their order. Of a list it is the last
    /// item, whose mishaps have the most before them to undo or to repeat.
    fn reached(&self, workflow: &Workflow, ending: &Ending) -> Vec<Aim<'a>> {
        let mut reached: Vec<Aim> = Vec::new();
        for operation in ending.events.iter().flatten().flat_map(|event| &event.operations) {
            let has_run = !operation.attempts.is_empty() || operation.state == OperationState::Succeeded;
            let place = place_of(self.config, operation);
            let Some(place) = place.filter(|place| has_run && place.workflow.id == workflow.id) else {
                continue;
            };
            match reached.iter_mut().find(|known| known.place.is(place)) {
                Some(known) => *known = Aim::at(operation, place),
                None => reached.push(Aim::at(operation, place)),
            }
        }
        reached
    }

    /// Judges the table's workflow for these samples, each given with its place in the rehearsal.
    fn note(&mut self, table: &mut Table, mut row: Row, ending: &Ending, samples: &[(usize, &Sample)]) {
        for (at, sample) in samples {
            for operation in ending.events[*at].iter().flat_map(|event| &event.operations) {
                let place =
                    place_of(self.config, operation).filter(|place| place.workflow.name == table.workflow);
                let Some(place) = place else { continue };
                if let Some((breach, why)) = judge(operation, place, ending) {
                    self.report.note_breach(breach, place, why, &row, sample.number);
                }
                if let Some(why) = template_failure(operation) {
                    self.report.note_unusable(sample.number, why);
                }
                row.outcomes.push(Outcome {
                    step: place.step.name.clone(),
                    effects: ending.log.effects_of(operation.key).count(),
                    attempts: operation.attempt_count(),
                    state: operation.state.name(),
                    code: operation.problem.as_ref().map(|problem| problem.code.clone()),
                });
            }
        }
        if !row.outcomes.is_empty() {
            table.rows.push(row);
        }
    }
}

/// Of its request, its `when`, its list, its wait, its precondition or its lookup.
fn template_failure(operation: &Operation) -> Option<String> {
    let causes = [
        operation.problem.as_ref().map(ToString::to_string),
        operation.look.as_ref().and_then(|look| look.cause.clone()),
    ];
    // The journal stores a lookup's cause as text, which starts with a code if a template failed.
    let is_from_template =
        |cause: &String| cause.split_once(':').is_some_and(|(code, _)| is_unrenderable(&Code::from(code)));
    causes.into_iter().flatten().find(is_from_template)
}
