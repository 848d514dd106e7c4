//! `oncebox guard mcp`. Only `protocol` knows the SDK, and only it may write to standard output.

mod catalog;
mod protocol;
mod test_run;
mod tools;

use std::{sync::Arc, time::Duration};

use tokio::signal::unix::{SignalKind, signal};

use self::tools::Tools;
use super::Guard;
use crate::telemetry;

/// How soon a client hears of a phase that the hook or a person has changed.
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// Serves on standard input and output until the client leaves. `session` is `--session`.
pub async fn serve(
    guard: Guard,
    session: Option<String>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    telemetry::start_logs("warn", false);
    let tools = Arc::new(Tools::new(guard, session)?);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let watching = async {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            tools.look();
        }
    };
    let served = tokio::select! {
        served = protocol::serve(tools.clone()) => served,
        () = watching => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        _ = hangup.recv() => Ok(()),
    };
    tools.close().await;
    Ok(served?)
}
