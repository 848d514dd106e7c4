//! What a step's place in its run means: what comes before its call, and what undoes it.

use super::report::Report;
use crate::{
    config::{OnReject, Otherwise, Step, Workflow},
    model::Code,
    tools::text::{listed, span},
};

/// Whether it can fail, and so begin compensation, without a `resolve KEY compensate`.
fn can_fail(step: &Step) -> bool {
    step.on_reject == OnReject::Fail
        || step.approval
        || step
            .precondition
            .as_ref()
            .is_some_and(|precondition| precondition.otherwise == Some(Otherwise::Fail))
}

/// The later calls that could fail its run. None for a compensation, or once the run has failed.
fn steps_after<'a>(workflow: &'a Workflow, step: &Step) -> Vec<&'a Step> {
    let later = workflow.steps.iter().skip_while(|other| other.id != step.id).skip(1);
    later.map(|other| &**other).filter(|other| other.wait.is_none() && !other.is_on_failure).collect()
}

fn when_it_runs(workflow: &Workflow) -> String {
    let failing = workflow.steps.iter().filter(|step| !step.is_on_failure && can_fail(step));
    let failing: Vec<&str> = failing.map(|step| step.name.as_str()).collect();
    let how = match failing[..] {
        [] => "No step fails by itself: a rejected one is held, and `resolve KEY compensate` then fails it."
            .into(),
        _ => format!("That can happen at {}.", listed(failing)),
    };
    format!("It runs only once the run has failed and its compensations have ended. {how}")
}

fn of_wait(step: &Step) -> Vec<String> {
    let Some(wait) = &step.wait else { return Vec::new() };
    let length = match wait.until {
        Some(_) => "until the time that its `until` gives".to_owned(),
        None => format!("for {}", span(wait.length_ms)),
    };
    let own = format!(
        "It sends nothing and waits {length}, also across restarts. `resolve KEY release` ends that early."
    );
    let unless = wait.unless.as_ref().map(|unless| {
        let kind = if unless.types.is_empty() { "event".to_owned() } else { unless.types.join(" or ") };
        format!("A later {kind} with the same topic and Kafka key that meets its `unless` skips the rest of the run.")
    });
    [own].into_iter().chain(unless).collect()
}

fn of_batch(step: &Step) -> Option<String> {
    let batch = step.batch.as_ref()?;
    let verdicts = match batch.reads_results() {
        true => "Each gets its own verdict from the response's results.",
        false => "A success counts for all of them.",
    };
    Some(format!(
        "Up to {} events share one call, and each waits up to {} for others. {verdicts} A batch that is rejected \
         whole is halved until the event at fault is alone.",
        batch.size,
        span(batch.wait_ms)
    ))
}

pub fn notes(workflow: &Workflow, step: &Step) -> Vec<String> {
    let mut said = Vec::from_iter(step.is_on_failure.then(|| when_it_runs(workflow)));
    said.extend(of_wait(step).into_iter().chain(of_batch(step)));
    if step.is_list() {
        said.push(match workflow.steps.iter().any(|other| other.id == step.id) {
            true => {
                "Each item of its list is an operation with its own key, sent once the one before has ended."
                    .into()
            }
            false => "It undoes each item that has succeeded, last first.".to_owned(),
        });
    }
    if step.is_model() {
        said.push("The model's answer is recorded once, and no retry of a later step asks again.".to_owned());
    }
    if step.approval {
        said.push(match step.is_model() {
            true => "Its answer is held until a person approves, corrects or rejects it.".to_owned(),
            false => "Its request is held until a person approves it.".to_owned(),
        });
    }
    if let Some(precondition) = &step.precondition {
        let (target, valid_for) = (&precondition.target, span(precondition.valid_for_ms));
        let otherwise = match precondition.otherwise {
            None if workflow.steps[0].id != step.id => {
                "holds it for a person if an earlier step has had an effect, and else skips the rest of the run"
            }
            None | Some(Otherwise::Skip) => "skips the rest of the run, and undoes nothing",
            Some(Otherwise::Hold) => "holds it for a person",
            Some(Otherwise::Fail) => "fails the run",
        };
        said.push(format!(
            "Each attempt needs a yes from {target} that is at most {valid_for} old. A no {otherwise}; after a \
             timeout, it only ends the resends."
        ));
    }
    if step.compensation.is_some() {
        // A later item of its own list counts as a later step.
        let later: Vec<_> =
            step.is_list().then_some(step).into_iter().chain(steps_after(workflow, step)).collect();
        let failing: Vec<&str> =
            later.iter().filter(|step| can_fail(step)).map(|step| step.name.as_str()).collect();
        said.push(match (&later[..], &failing[..]) {
            ([], _) if workflow.steps.last().is_some_and(|last| last.id == step.id) => {
                "It is never compensated, since no step comes after it.".to_owned()
            }
            ([], _) => "It is never compensated automatically, since no later step can fail its run.".to_owned(),
            _ if step.is_list() && !failing.is_empty() => {
                format!("Its items are compensated if a later item or step fails, as {} can.", listed(failing))
            }
            (_, []) => "It is never compensated automatically, since no later step can fail. A rejected one is held, \
                        and `resolve KEY compensate` then undoes this one."
                .to_owned(),
            _ => format!("It is compensated if a later step fails, as {} can.", listed(failing)),
        });
    }
    said
}

pub fn check_irreversible(workflow: &Workflow, step: &Step, setting: &str, report: &mut Report) {
    // Of two irreversible steps one must come first, so that alone is nothing to warn of.
    let later = steps_after(workflow, step).into_iter().filter(|step| !step.irreversible || can_fail(step));
    let later: Vec<&str> = later.map(|step| step.name.as_str()).collect();
    if step.irreversible && !later.is_empty() {
        report.warn(
            Code::IrreversibleTooEarly,
            setting,
            &format!(
                "Nothing can undo it, yet the run can still be rejected or fail after it, at {}. It would then stay done.",
                listed(later)
            ),
            "Move it after the steps that can be rejected.",
        );
    }
}
