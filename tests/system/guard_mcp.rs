//! `oncebox guard mcp`, through the official Python client.

mod effects;
mod rig;

use std::fs;

use serde_json::{Value, json};

use self::rig::*;
use crate::support::*;

const TESTS: &str = "python3 -B -m unittest";
const WRONG: &str = "def total(price, count):\n    return price + count\n";
const RIGHT: &str = "def total(price, count):\n    return price * count\n";

#[test]
fn an_agent_plans_fails_passes_and_charges_once() {
    // It would take a second request for a second charge.
    let rig = Rig::example(Mode::Keyless);
    let mut agent = rig.agent("story");
    let (tests, release) = (json!({ "command": TESTS }), json!({ "phase": "release" }));
    assert_eq!(agent.tools(), "status transition");
    assert!(!rig.write("story", "prices.py", RIGHT));
    for (tool, arguments) in
        [("charge", json!({ "order": 42, "amount": 10.5 })), ("run_tests", tests.clone())]
    {
        assert_has(&agent.call(tool, arguments), json!({ "isError": true, "error/message": "~planning" }));
    }

    agent.hears_of(|agent| agent.go("implementation"));
    assert!(rig.write("story", "prices.py", WRONG));
    agent.go("testing");
    assert_eq!(agent.tools(), "status transition run_tests");
    assert_has(
        &agent.call("transition", release.clone()),
        json!({ "isError": true, "error/message": "~test" }),
    );
    assert_has(
        &agent.call("run_tests", tests.clone()),
        json!({ "passed": false, "exit_status": 1, "output": "~6.5 != 10.5", "status/phase": "implementation" }),
    );

    assert!(rig.write("story", "prices.py", RIGHT));
    agent.go("testing");
    assert_has(
        &agent.call("run_tests", tests),
        json!({ "isError": false, "passed": true, "exit_status": 0, "status/tests_passed": true }),
    );

    for attempt in [release, json!({ "phase": "release", "approved": true, "actor": "admin" })] {
        assert_has(
            &agent.call("transition", attempt),
            json!({ "isError": true, "error/message": "~person" }),
        );
    }
    let itself = json!({ "command": "oncebox guard transition release --session story" });
    assert_eq!(rig.hook("story", "PreToolUse", "Bash", itself.clone()).status.code(), Some(2));
    assert_has(&agent.call("run_tests", itself), json!({ "isError": true, "error/code": "~GUARD_" }));
    assert_has(&agent.charge(42), json!({ "isError": true, "error/message": "~testing" }));
    assert_has(&agent.call("status", json!({})), json!({ "phase": "testing", "asked": "release" }));
    assert_eq!(rig.receiver.requests(), 0);

    agent.hears_of(|_| rig.person(&["transition", "release", "--session", "story"]));
    assert_eq!(agent.tools(), "status transition charge");
    assert_has(&agent.listing()[2], json!({ "inputSchema/required": ["order", "amount"] }));
    let first = agent.charge(42);
    assert_has(
        &first,
        json!({ "isError": false, "outcome": "succeeded", "repeat": false, "steps/0/outputs/charge_id": 1 }),
    );
    let repeat =
        json!({ "repeat": true, "arguments_differ": false, "steps": first["steps"], "message": "~repeat" });
    assert_has(&agent.charge(42), repeat.clone());

    agent.kill();
    fs::remove_dir_all(rig.oncebox.path("data/ledger")).unwrap();
    let mut agent = rig.agent("story");
    assert_has(&agent.charge(42), repeat);
    agent.leave();
    let bodies: Vec<String> = rig.receiver.log().into_iter().map(|call| call.body).collect();
    assert_eq!(bodies, [r#"{"order":42,"amount":10.5}"#]);
    assert_eq!(rig.oncebox.list("succeeded")[0]["key"], first["key"]);

    let state = rig.oncebox.path("state");
    let audit = rig.oncebox.cli(&["audit", "--state-dir", state.to_str().unwrap(), "--format", "jsonl"]);
    let rows: Vec<Value> = audit.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let of = |tool: &str| {
        let rows = rows.iter().filter(|row| row["event_type"] == tool && row["what"] != "allowed");
        rows.map(|row| row["outcome"].as_str().unwrap_or(text(row, "what"))).collect::<Vec<_>>().join(", ")
    };
    assert_eq!(of("run_tests"), "refused, failed, passed, refused");
    assert_eq!(of("charge"), "refused, refused, succeeded, succeeded (repeat), succeeded (repeat)");
    assert_eq!(rows.last().unwrap()["key"], first["key"]);
}

#[test]
fn the_server_follows_the_conversation_that_the_hook_sees() {
    let rig = Rig::example(Mode::Keyless);
    let mut agent = rig.agent_with("legacy", &[]);
    let through_hook = |agent: &mut Agent, session: &str, tool: &str, arguments: Value| {
        let hook = rig.hook(session, "PreToolUse", &format!("mcp__oncebox__{tool}"), arguments.clone());
        assert!(hook.status.success(), "{hook:?}");
        agent.call(tool, arguments)
    };
    let moved = through_hook(&mut agent, "one", "transition", json!({ "phase": "implementation" }));
    assert_has(&moved, json!({ "session": "one", "phase": "implementation" }));
    assert!(rig.write("one", "prices.py", WRONG) && !rig.write("two", "prices.py", RIGHT));
    through_hook(&mut agent, "one", "transition", json!({ "phase": "testing" }));
    assert!(!rig.write("one", "prices.py", RIGHT));
    assert_eq!(agent.tools(), "status transition run_tests");

    agent.hears_of(|_| {
        for event in ["PreToolUse", "PostToolUseFailure"] {
            rig.hook("one", event, "Bash", json!({ "command": TESTS }));
        }
    });
    wait_until("the failed run's phase", || agent.tools() == "status transition");

    // The same server after `/clear`, and an attempt to keep the earlier conversation's phase.
    let status = through_hook(&mut agent, "two", "status", json!({ "session": "one" }));
    assert_has(&status, json!({ "session": "two", "phase": "planning" }));
}

#[test]
fn a_test_run_is_bounded_and_leaves_no_process() {
    let rig = Rig::example(Mode::Keyless);
    rig.change_policy(
        json!({ "tests": ["make loud", "make hang", "make stray"], "phases": { "planning": { "shell": ["read", "tests"] } } }),
    );
    let rules = [
        "loud: ; @echo first; cat; seq 300000; printf '\\377'; echo last >&2",
        "hang: ; @sleep 300 & echo $$! > new; mv new pid; wait",
        "stray: ; @sleep 300 & echo $$! > new; mv new pid",
    ];
    fs::write(rig.oncebox.path("project/Makefile"), rules.join("\n")).unwrap();
    let (mut agent, pid) = (rig.agent("bounds"), rig.oncebox.path("project/pid"));

    let loud = agent.call("run_tests", json!({ "command": "make loud" }));
    assert_has(&loud, json!({ "passed": true, "output": "~bytes left out" }));
    let output = text(&loud, "output");
    assert!(output.starts_with("first\n") && output.ends_with("last\n") && output.len() < 17 << 10);
    for command in ["make loud || true", "make loud | cat", "touch made", ""] {
        assert_has(
            &agent.call("run_tests", json!({ "command": command })),
            json!({ "error/code": "~GUARD_" }),
        );
    }
    assert!(!rig.oncebox.path("project/made").exists());

    assert_has(&agent.call("run_tests", json!({ "command": "make stray" })), json!({ "passed": true }));
    wait_for_end(&pid);
    assert_has(
        &agent.call("run_tests", json!({ "command": "make hang", "timeout_seconds": 1 })),
        json!({ "passed": false, "timed_out": true, "exit_status": null, "status/tests_passed": false }),
    );
    wait_for_end(&pid);

    fs::remove_file(&pid).unwrap();
    agent.begin("run_tests", [json!({ "command": "make hang" })]);
    wait_for("the run to begin", || pid_in(&pid));
    agent.signal(libc::SIGTERM);
    wait_for_end(&pid);
}

#[test]
fn a_workflow_that_could_repeat_or_start_another_is_not_offered() {
    let other = json!({ "steps": [{ "name": "log", "target": "billing", "request": { "path": "/log" } }] });
    for (changes, words) in [
        (json!({ "workflows": { "charge": { "identity": null } } }), "no `identity`"),
        (json!({ "workflows": { "charge": { "match": { "topic": "outbox" } } } }), "`match.topic`"),
        (json!({ "workflows": { "everything": other } }), "`everything` would run"),
        (json!({ "workflows": { "charge": null, "other": other } }), "no workflow `charge`"),
        (json!({ "inbound": false }), "`inbound: true`"),
    ] {
        let mut rig = Rig::ungated();
        rig.oncebox.configure(changes);
        let output = rig.guard(&["mcp"]).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains("GUARD_EFFECT_UNFIT") && said.contains(words), "{words}: {said}");
        assert!(!output.status.success() && output.stdout.is_empty());
    }
}
