//! What the config alone says of each workflow and step.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::{
    report::{Report, StepReport},
    runs, timeout,
};
use crate::{
    config::{Config, Service, Workflow, is_topic_name},
    engine::Route,
    model::{Code, Contract},
    tools::text::span,
};

/// A workflow's `match` and `identity` as they are written, from its definition.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Matching {
    pub topics: Vec<String>,
    pub types: Vec<String>,
    pub identity: Vec<String>,
}

impl Matching {
    pub fn of(workflow: &Workflow) -> Self {
        serde_json::from_str(workflow.definition()).expect("a definition is JSON with these members")
    }
}

pub fn check(config: &Config, report: &mut Report) {
    // Steps that share a target and a window share these warnings.
    let mut windows = BTreeSet::new();
    let mut cut_by_drain = BTreeSet::new();
    for workflow in &config.workflows {
        check_topics(workflow, config, report);
        for step in workflow.all_steps() {
            let part = if step.is_on_failure { "on_failure" } else { "steps" };
            let setting = format!("workflows.{}.{part}.{}", workflow.name, step.name);
            let without_call = StepReport {
                workflow: workflow.name.clone(),
                step: step.name.clone(),
                target: None,
                action: String::new(),
                contract: name_of(&Contract::None),
                timeout_ms: None,
                after_timeout: Vec::new(),
                notes: runs::notes(workflow, step),
            };
            if step.wait.is_some() {
                report.steps.push(without_call);
                continue;
            }
            let route = match Route::new(workflow, step, config) {
                Ok(route) => route,
                Err(problem) => {
                    report.fail(&setting, problem);
                    continue;
                }
            };
            report.steps.push(StepReport {
                target: Some(step.target.clone()),
                action: action(&route),
                contract: name_of(&route.terms.contract),
                timeout_ms: Some(route.terms.timeout_ms),
                after_timeout: timeout::sentences(&route),
                ..without_call
            });
            runs::check_irreversible(workflow, step, &setting, report);
            check_protection(&route, &setting, report);
            if let Some(window_ms) = route.terms.contract.window_ms()
                && windows.insert((route.target, window_ms))
            {
                check_window(&route, window_ms, config, report);
            }
            if route.terms.contract == Contract::None && route.service.timeout > config.drain_timeout {
                cut_by_drain.insert((route.service.timeout, &step.target));
            }
        }
    }
    if let Some((longest, target)) = cut_by_drain.last() {
        let longest = span(longest.as_millis() as u64);
        report.warn(
            Code::DrainTooShort,
            "drain_timeout",
            &format!("A call to {target} may take {longest} and has no key, so an ordinary restart can leave it in doubt."),
            &format!("Raise it above {longest}, or remove it."),
        );
    }
}

fn action(route: &Route) -> String {
    match route.service.service {
        _ if route.step.is_model() => "a question".to_owned(),
        Service::Http(_) => route.step.method().unwrap_or_else(|| "a request of any method".to_owned()),
        Service::Effect => "the program's own effect".to_owned(),
        Service::Smtp(_) => "an email".to_owned(),
        Service::Postgres(_) => "a statement".to_owned(),
        Service::Kafka(_) => {
            route.step.constant_topic().map_or("a record".to_owned(), |topic| format!("a record for {topic}"))
        }
    }
}

fn name_of(contract: &Contract) -> &'static str {
    match contract {
        Contract::None => "none",
        Contract::Natural => "natural",
        Contract::Conditional { .. } => "conditional",
        Contract::Transactional { .. } => "transactional",
        Contract::Key { .. } | Contract::QuotedKey { .. } | Contract::BodyKey { .. } => "key",
    }
}

fn check_protection(route: &Route, setting: &str, report: &mut Report) {
    let contract = &route.terms.contract;
    let may_create = route.step.method().is_none_or(|method| method == "POST" || method == "PATCH");
    match &route.inquiry {
        None if *contract == Contract::None && may_create => {
            let which = if route.confirm().is_some() { "that no webhook settles " } else { "" };
            let remedy = match route.service.service {
                Service::Http(_) | Service::Effect if route.step.batch.is_some() => {
                    "Declare `idempotency` if the target honours a key for a whole batch, or a repeat is harmless."
                }
                Service::Http(_) | Service::Effect | Service::Kafka(_) => {
                    "Declare `idempotency` if the target honours a key or a repeat is harmless, or add a `lookup`."
                }
                Service::Smtp(_) => {
                    "Declare `idempotency` if the provider honours a key in a mail header, or add a `lookup` at its HTTP API."
                }
                Service::Postgres(_) => "Set `idempotency: transactional`, or `natural` for an upsert.",
            };
            let why = format!(
                "It sends {} with no key and no lookup, so each timeout or crash in mid-call {which}needs a person.",
                route.step.method().map_or_else(|| action(route), |method| format!("a {method}"))
            );
            report.warn(Code::NoProtection, setting, &why, remedy);
        }
        Some(inquiry)
            if !inquiry.proves_absence
                && !timeout::may_land_later(route)
                && !matches!(contract, Contract::Natural | Contract::Conditional { .. }) =>
        {
            let when = if *contract == Contract::None { "" } else { " once the key's window has closed" };
            report.warn(
                Code::LookupWithoutAbsent,
                &format!("{setting}.lookup"),
                &format!(
                    "It can prove only that a call took effect, so one that never arrived is held{when}."
                ),
                "Add `absent`, with the `lag` after which the provider is sure to show a write.",
            );
        }
        _ => {}
    }
}

fn check_window(route: &Route, window_ms: u64, config: &Config, report: &mut Report) {
    let (target, window) = (&route.service.name, span(window_ms));
    let deadline_ms = route.service.retry.deadline.as_millis() as u64;
    if timeout::window_is_too_short(route) {
        report.warn(
            Code::KeyWindowTooShort,
            &format!("targets.{target}.timeout"),
            &format!(
                "After a timeout of {}, no resend could land inside the key's window of {window}, so the key never helps.",
                span(route.terms.timeout_ms)
            ),
            "Shorten the timeout, or check the unit of `idempotency.window`.",
        );
    } else if deadline_ms > window_ms {
        report.warn(
            Code::DeadlinePastKeyWindow,
            &format!("targets.{target}.retry.deadline"),
            &format!(
                "Retries may go on for {}, but the key protects for only {window}. Past that, a call in doubt is not sent again on the strength of its key.",
                span(deadline_ms)
            ),
            &format!("Set it to {window} or less."),
        );
    }
    let retention_ms = config.retention.window.as_millis() as u64;
    if retention_ms < window_ms {
        report.warn(
            Code::RetentionBelowKeyWindow,
            "retention.window",
            &format!(
                "Receipts are kept for {}, while {target} remembers a key for {window}. An event that comes back between the two is no longer known as done.",
                span(retention_ms)
            ),
            &format!("Set it to {window} or more."),
        );
    }
}

fn check_topics(workflow: &Workflow, config: &Config, report: &mut Report) {
    let (Some(kafka), Matching { topics, .. }) = (&config.kafka, Matching::of(workflow)) else { return };
    let misses_by_own_names =
        !topics.is_empty() && topics.iter().all(|topic| is_topic_name(topic) && !kafka.covers(topic));
    let misses_every_name =
        kafka.topics.iter().all(|topic| is_topic_name(topic) && !workflow.covers_topic(topic));
    if misses_by_own_names || misses_every_name {
        report.warn(
            Code::WorkflowUnreachable,
            &format!("workflows.{}.match.topic", workflow.name),
            "It matches no topic that `kafka.topics` reads, so the workflow never runs.",
            "Correct one of the two. Capitals count.",
        );
    }
}
