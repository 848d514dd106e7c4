//! The agent's own moves, and whose they are.

use std::io::{BufRead, BufReader};

use super::*;

impl Agent {
    fn announce(&self, session: &str, phase: &str) {
        let ids = json!({"session_id": session, "tool_use_id": format!("toolu_{session}")});
        self.send(&with(self.event("mcp__oncebox__transition", json!({"phase": phase})), &ids)).unwrap();
    }

    /// The answer of a new server, as text.
    fn go(&self, phase: &str, meta: Value) -> String {
        let mut server =
            self.program(BINARY, &[&["guard", "mcp"], &self.flags[..]].concat()).spawn().unwrap();
        let mut answers = BufReader::new(server.stdout.take().unwrap()).lines().map(Result::unwrap);
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        let call = json!({"name": "transition", "arguments": {"phase": phase}, "_meta": meta});
        for message in [
            json!({"id": 1, "method": "initialize", "params": hello}),
            json!({"method": "notifications/initialized"}),
            json!({"id": 2, "method": "tools/call", "params": call}),
        ] {
            writeln!(server.stdin.as_ref().unwrap(), "{}", with(message, &json!({"jsonrpc": "2.0"})))
                .unwrap();
        }
        let answer = answers.find(|line| serde_json::from_str::<Value>(line).unwrap()["id"] == 2).unwrap();
        server.wait().unwrap();
        answer
    }
}

#[test]
fn an_agent_moves_within_its_budget_and_then_only_asks() {
    let agent = Agent::under("phases: { a: { next: { b: { budget: 1 } } }, b: { next: a } }");
    for (to, is_spent) in [("b", false), ("a", false), ("b", true)] {
        agent.announce("s", to);
        assert_eq!(agent.go(to, json!({})).contains("GUARD_LOOPS_SPENT"), is_spent);
    }
    let status = agent.status();
    assert_eq!([&status["phase"], &status["asked"]], ["a", "b"]);
}

#[test]
fn the_same_call_of_two_conversations_is_never_guessed_at() {
    let agent = Agent::new();
    ["s", "other"].iter().for_each(|session| agent.announce(session, "implementation"));
    assert!(agent.go("implementation", json!({})).contains("GUARD_CALLER_UNCLEAR"));
    ["s", "other"].iter().for_each(|session| agent.announce(session, "implementation"));
    agent.go("implementation", json!({"claudecode/toolUseId": "toolu_s"}));
    let other = agent.rows("guard status --session other --json").remove(0);
    assert_eq!([&agent.status()["phase"], &other["phase"]], ["implementation", "planning"]);
}
