//! Logs, metrics and traces. One transition makes both its log line and its count, so they cannot disagree.

pub mod context;
mod export;
mod metrics;
mod spans;
pub mod terminal;

use std::io::IsTerminal;

pub use export::{finish_export, start_export};
pub use metrics::{Delivery, Gauges, Metrics, TargetMetrics};
pub use spans::Tracing;
use tracing_subscriber::EnvFilter;

use crate::{
    engine::{Cause, Transition},
    model::{OperationState, ShardId},
};

/// Logs go to stderr. `RUST_LOG` overrides `level`.
pub fn start_logs(level: &str, json: bool) {
    // The libraries' debug lines can quote a URL, which may hold a secret.
    // A consumer that its group has put out complains when it closes, and `run` has already said why.
    let own = || EnvFilter::new(format!("error,rdkafka::consumer=off,oncebox={level},librdkafka={level}"));
    let has_colour = !json && std::io::stderr().is_terminal();
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| own()))
        .with_writer(move || terminal::LogWriter { has_colour })
        .log_internal_errors(false)
        .with_target(false);
    if json {
        logs.json().flatten_event(true).try_init().ok();
    } else {
        logs.with_ansi(has_colour).try_init().ok();
    }
}

pub fn log(shard: &ShardId, transition: &Transition) {
    let (mut attempt, mut lookup, mut confirmed) = (None, None, None);
    match transition.cause {
        Cause::Attempt { verdict, status, .. } => attempt = Some((verdict.name(), status)),
        Cause::Lookup { finding, .. } => lookup = Some(finding.name()),
        Cause::Confirmation { succeeded, .. } => confirmed = Some(succeeded),
        Cause::Other => {}
    }
    macro_rules! log_at {
        ($level:ident) => {
            tracing::$level!(
                %shard,
                event_id = transition.event.as_ref().map(ToString::to_string),
                key = %transition.key,
                trace_id = spans::trace_of(transition.key),
                verdict = attempt.map(|(verdict, _)| verdict),
                status = attempt.and_then(|(_, status)| status),
                cause = transition.detail.as_deref().filter(|_| attempt.is_some()),
                lookup,
                confirmed,
                code = transition.problem.as_ref().map(|problem| problem.code.as_str()),
                why = transition.problem.as_ref().map(|problem| problem.message.as_str()),
                "{}",
                transition.state.name()
            )
        };
    }
    match transition.state {
        _ if !transition.is_a_change() => log_at!(debug),
        OperationState::Succeeded | OperationState::Awaiting if attempt.is_some() => log_at!(debug),
        OperationState::Succeeded
            if matches!(transition.cause, Cause::Confirmation { was: OperationState::Awaiting, .. }) =>
        {
            log_at!(debug)
        }
        // A batch's first member speaks for it, and a wait that begins or ends is no news.
        OperationState::Batched | OperationState::Waiting => log_at!(debug),
        OperationState::Succeeded | OperationState::Skipped if transition.is_of_wait => log_at!(debug),
        OperationState::Held | OperationState::Failed | OperationState::Uncertain => log_at!(warn),
        _ => log_at!(info),
    }
}
