//! What an agent is told with each refusal: its phase, what that allows, and how to move on.

use super::{Phase, Policy, SERVER, TRANSITION, Transition, record::Conversation};
use crate::config::shell_word;

/// `flags` are those that a person's command needs to find the conversation.
pub fn guidance(policy: &Policy, state: &Conversation, flags: &str) -> String {
    let by_hand = |phase: &str| {
        format!("`oncebox guard transition {phase} --session={}{flags}`", shell_word(&state.session))
    };
    let Some(phase) = policy.phase(&state.phase) else {
        return format!("Nothing is allowed until a person runs {}.", by_hand(&policy.phases[0].name));
    };
    let mcp_tools = policy.mcp_tools(&phase.name).into_iter().map(|tool| format!("mcp__{SERVER}__{tool}"));
    let tools = Vec::from_iter(phase.tools.iter().cloned().chain(mcp_tools));
    let ways = Vec::from_iter(phase.next.iter().map(|way| way_in_words(way, state)));
    let mut lines = vec![
        format!("The phase is `{}`. {}", phase.name, phase.description.as_deref().unwrap_or_default()),
        format!("Allowed tools: {}.", tools.join(", ")),
        format!("Allowed in the shell: {}.", shell_in_words(policy, phase)),
    ];
    if phase.shell.tests {
        lines
            .push("A test run is recorded only if it is unfiltered, alone, in the foreground and at the top of the project.".into());
    }
    lines.extend(phase.on_failed_tests.iter().map(|back| format!("A failed test run leads to `{back}`.")));
    lines.push(match ways.is_empty() {
        true => "No transition leads on from here.".into(),
        false => format!("To move on, call the tool mcp__{SERVER}__{TRANSITION} with: {}.", ways.join("; ")),
    });
    let wanted = state.asked.as_ref().or(phase.next.first().map(|way| &way.to)).unwrap_or(&phase.name);
    lines.push(format!(
        "Or ask a person to run {} in their own terminal. Their transition, even to the same phase, renews the budgets.",
        by_hand(wanted)
    ));
    lines.join("\n")
}

fn shell_in_words(policy: &Policy, phase: &Phase) -> String {
    let kinds = [
        (phase.shell.read, "programs that only read, such as ls, cat, grep, find and git diff".to_owned()),
        (
            phase.shell.edit,
            "mkdir, touch, cp, mv and the like inside the project, but no writing by redirect".into(),
        ),
        (!phase.commands.written.is_empty(), phase.commands.written.join(", ")),
        (phase.shell.tests, format!("the tests: {}", policy.tests.written.join(", "))),
    ];
    let allowed = Vec::from_iter(kinds.into_iter().filter_map(|(holds, words)| holds.then_some(words)));
    if allowed.is_empty() { "nothing".to_owned() } else { allowed.join("; ") }
}

fn way_in_words(way: &Transition, state: &Conversation) -> String {
    let needs = [
        (way.needs_tests && !state.tests_passed, "a passing test run since the last edit"),
        (way.needs_approval || state.is_spent(way), "a person's approval"),
    ];
    match Vec::from_iter(needs.iter().filter(|(lacks, _)| *lacks).map(|(_, what)| *what)).join(" and ") {
        nothing if nothing.is_empty() => format!("`{}`", way.to),
        needs => format!("`{}`, which needs {needs}", way.to),
    }
}
