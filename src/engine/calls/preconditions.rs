//! What a precondition's answer means. A precondition is a read that must say yes just before each
//! attempt, so that a late send does not do what is no longer wanted.

use std::time::Duration;

use super::{call::Question, policy};
use crate::{
    config::Otherwise,
    engine::{route::Route, view::OperationView},
    model::{Code, Next, OperationState, Problem},
};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// A correction of an earlier step may have changed what there is to ask.
pub fn wants_answer(open: &OperationView, route: &Route, question: &Question) -> bool {
    open.operation.state.is_sendable() && question.earlier == open.earlier(route)
}

pub fn after_no(open: &OperationView, otherwise: Option<Otherwise>) -> Next {
    let follows_an_effect = open.run().any(|step| open.shard.catalog.may_have_had_effect(step));
    let (state, consequence) = match otherwise {
        // It may be the doubtful attempt itself that has changed the answer.
        _ if open.operation.doubt.is_some() => {
            (OperationState::Uncertain, "so it was not sent again. An earlier attempt may have taken effect.")
        }
        _ if open.operation.may_have_happened() => (
            OperationState::Held,
            "so it was not sent again. The target accepted an earlier attempt. Confirm or cancel it.",
        ),
        None if follows_an_effect => (
            OperationState::Held,
            "so it was not sent, and an earlier step has taken effect. Retry to send it all the same, \
             `compensate` to undo the earlier steps, or cancel to leave them.",
        ),
        None | Some(Otherwise::Skip) => (OperationState::Skipped, "so its run ends here."),
        Some(Otherwise::Fail) => (OperationState::Failed, "so its run has failed."),
        Some(Otherwise::Hold) => {
            (OperationState::Held, "so it was not sent. Retry to send it all the same, or cancel it.")
        }
    };
    let problem =
        Problem::new(Code::PreconditionFailed, format!("its precondition does not hold, {consequence}"));
    Next { problem: Some(Box::new(problem)), ..Next::state(state) }
}

/// The precondition gave no answer, after `failures` earlier times in a row.
pub fn ask_later(open: &OperationView, failures: u32, jitter: f64) -> Next {
    let wait_ms = policy::backoff_ms(FIRST_RETRY, LONGEST_RETRY, failures, jitter);
    Next {
        due_ms: Some(open.shard.now.wall_ms.saturating_add_unsigned(wait_ms)),
        ..Next::state(open.operation.state)
    }
}

/// The precondition gave no answer, and has no attempts left.
pub fn give_up(cause: &str) -> Next {
    let why = format!(
        "its precondition could not be checked ({cause}), so it was not sent. Retry checks it again."
    );
    Next::held(Problem::new(Code::PreconditionUnknown, why))
}
