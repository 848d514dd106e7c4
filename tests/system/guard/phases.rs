//! Refusals, transitions, test runs and budgets.

use super::*;

fn passed() -> Value {
    json!({"hook_event_name": "PostToolUse", "tool_response": {"stdout": "", "stderr": "", "interrupted": false}})
}

fn failed() -> Value {
    json!({"hook_event_name": "PostToolUseFailure", "error": "Exit code 101", "is_interrupt": false})
}

impl Agent {
    fn end(&self, command: &str, end: &Value) {
        self.send(&with(self.event("Bash", json!({"command": command})), end)).unwrap();
    }

    fn test(&self, end: &Value) {
        self.shell("cargo test").unwrap();
        self.end("cargo test", end);
    }

    fn standing(&self) -> (String, bool) {
        let status = self.status();
        (status["phase"].as_str().unwrap().to_owned(), status["tests_passed"] == true)
    }
}

#[test]
fn a_refusal_teaches_and_its_command_works() {
    let agent = Agent { flags: vec!["--state-dir", "my state"], ..Agent::new() };
    let event =
        with(agent.event("Write", json!({"file_path": "a.rs"})), &json!({"session_id": "-it's $(me)"}));
    let lesson =
        ["GUARD_TOOL_REFUSED", "Write", "`planning`", "Read, Grep", "git diff", "mcp__oncebox__transition"];
    assert_refused(agent.send(&event), &lesson);

    let reason = agent.send(&event).unwrap_err();
    let command = reason.split('`').find_map(|part| part.strip_prefix("oncebox ")).unwrap();
    let output =
        agent.program("/bin/sh", &["-c", &format!("cd / && \"$0\" {command}"), BINARY]).output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "-it's $(me): planning -> implementation. Its budgets are renewed.\n"
    );
    agent.send(&event).unwrap();
}

#[test]
fn the_default_policy_loops_on_failed_tests() {
    let agent = Agent::new();
    assert!(said(&agent.run("guard transition testing --session s")).contains("GUARD_NO_TRANSITION"));
    assert!(
        said(&agent.run("guard transition done --session s"))
            .contains("only planning, implementation, testing.")
    );
    agent.move_to("implementation");
    agent.edit("a.rs").unwrap();
    agent.move_to("testing");
    assert_refused(agent.edit("a.rs"), &["`testing`", "cargo test", "`implementation`"]);
    agent.test(&failed());
    assert_eq!(agent.standing(), ("implementation".into(), false));
    agent.move_to("testing");
    agent.test(&passed());
    let table = agent.ask("guard status");
    assert_eq!(
        Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace().take(3)),
        ["s", "testing", "passed"]
    );
}

#[test]
fn only_the_exit_status_of_a_whole_run_counts() {
    let response = |response: Value| with(passed(), &json!({"tool_response": response}));
    for (command, end, phase, has_passed) in [
        ("cargo test", passed(), "check", true),
        ("cargo test", failed(), "work", false),
        ("cargo test", response(json!({"exit_code": 1})), "work", false),
        ("cargo test", response(json!({"returnCodeInterpretation": "No matches found"})), "work", false),
        ("cargo test", response(json!({"interrupted": true})), "check", false),
        ("cargo test", response(json!({"backgroundTaskId": "b1"})), "check", false),
        ("cargo test", with(failed(), &json!({"is_interrupt": true})), "check", false),
        ("cargo test", with(passed(), &json!({"tool_use_id": "toolu_2"})), "check", false),
        ("cargo test | tail", passed(), "check", false),
        ("cargo test || true", passed(), "check", false),
        ("cargo test --no-run", passed(), "check", false),
        ("echo cargo test", passed(), "check", false),
        ("ls missing", failed(), "check", false),
    ] {
        let agent = Agent::under(GATED);
        agent.move_to("check");
        agent.shell(command).unwrap();
        agent.end(command, &end);
        assert_eq!(agent.standing(), (phase.into(), has_passed), "{command}, {end}");
    }
}

#[test]
fn a_gate_needs_a_pass_since_the_last_edit() {
    let agent = Agent::under(GATED);
    let late_edit = with(agent.event("Edit", json!({"file_path": "a.rs"})), &passed());
    let stories: [(&str, &dyn Fn()); 3] = [
        ("an edit after the run", &|| {
            agent.test(&passed());
            agent.edit("a.rs").unwrap();
        }),
        ("an edit during the run", &|| {
            agent.shell("cargo test").unwrap();
            agent.edit("a.rs").unwrap();
            agent.end("cargo test", &passed());
        }),
        ("an edit that was allowed before the run, and made after it", &|| {
            agent.edit("a.rs").unwrap();
            agent.test(&passed());
            agent.send(&late_edit).unwrap();
        }),
    ];
    for (story, act) in stories {
        act();
        agent.move_to("check");
        assert!(
            said(&agent.run("guard transition release --session s")).contains("GUARD_TESTS_NEEDED"),
            "{story}"
        );
        agent.move_to("work");
    }
    agent.move_to("check");
    let refund = agent.event("mcp__oncebox__refund", json!({}));
    assert_refused(
        agent.send(&refund),
        &["`release`, which needs a passing test run", "a person's approval"],
    );
    agent.test(&passed());
    agent.ask("guard transition release --session s");
    agent.send(&refund).unwrap();
    agent.shell("./deploy").unwrap();
    assert_refused(agent.shell("ls"), &["GUARD_COMMAND_REFUSED"]);
    agent.ask("guard transition work --session s --force");
    assert_eq!(agent.standing().0, "work");
}

#[test]
fn repeats_are_renewed_by_a_new_edit_or_a_person() {
    let agent = Agent::under(GATED);
    let spend = || {
        (0..3).for_each(|_| agent.read("a.rs").unwrap());
        assert_refused(agent.read("a.rs"), &["GUARD_REPEATS_SPENT", "3 times"]);
    };
    spend();
    agent.read("b.rs").unwrap();
    assert_refused(agent.read("a.rs"), &["GUARD_REPEATS_SPENT"]);
    agent.edit("a.rs").unwrap();
    spend();
    agent.edit("a.rs").unwrap();
    assert_refused(agent.read("a.rs"), &["GUARD_REPEATS_SPENT"]);
    agent.move_to("work");
    spend();
}

#[test]
fn a_loop_ends_with_its_budget_until_a_person_moves() {
    let agent = Agent::under(
        "phases:
  a: { shell: tests, on_failed_tests: b, next: b }
  b: { shell: tests, on_failed_tests: a, next: { a: { budget: 9 } } }
tests: cargo test
budgets: { loops: 2 }",
    );
    let phases = [(); 5].map(|()| {
        agent.test(&failed());
        agent.standing().0
    });
    assert_eq!(phases, ["b", "a", "b", "a", "a"]);
    assert_refused(agent.read("a.rs"), &["`b`, which needs a person's approval"]);
    agent.move_to("a");
    agent.test(&failed());
    assert_eq!(agent.standing().0, "b");
}

#[test]
fn edits_stay_inside_the_first_project_and_off_the_guards_files() {
    let agent = Agent::under(format!("{GATED}protected: [ci]"));
    fs::write(agent.file("oncebox.yaml"), "data_dir: receipts").unwrap();
    agent.edit("src/a.rs").unwrap();
    for file in
        ["rules.yaml", "oncebox.yaml", "receipts/journal", "ci/run", ".claude/settings.json", "../a.rs"]
    {
        assert_refused(agent.edit(file), &["GUARD_PATH_REFUSED"]);
    }
    let from_above =
        with(agent.event("Edit", json!({"file_path": "a.rs"})), &json!({"cwd": agent.home.path()}));
    assert_refused(agent.send(&from_above), &["GUARD_PATH_REFUSED"]);
    // Another conversation has the wider project, in which the state lies.
    let other = with(from_above, &json!({"session_id": "other"}));
    agent.send(&other).unwrap();
    let at_state = with(other, &json!({"tool_input": {"file_path": agent.logs()[0]}}));
    assert_refused(agent.send(&at_state), &["GUARD_PATH_REFUSED"]);
}

#[test]
fn a_phase_that_the_policy_has_lost_allows_nothing() {
    let agent = Agent::under(GATED);
    agent.read("a.rs").unwrap();
    fs::write(agent.file("rules.yaml"), "phases: { all: { tools: '*' } }").unwrap();
    assert_refused(agent.read("a.rs"), &["GUARD_PHASE_UNKNOWN", "guard transition all"]);
    agent.move_to("all");
    agent.read("a.rs").unwrap();
    assert_refused(agent.shell("ls"), &["GUARD_COMMAND_REFUSED"]);
}
