//! Whatever goes wrong, the hook exits 2.

use std::{fs::File, io::pipe};

use super::*;

#[test]
fn malformed_input_is_refused() {
    let agent = Agent::new();
    let good = agent.event("Read", json!({"file_path": "a.rs"}));
    let changed = [
        json!({"session_id": null}),
        json!({"session_id": ""}),
        json!({"session_id": "s".repeat(4097)}),
        json!({"tool_name": 7}),
        json!({"tool_input": "hunter2"}),
        json!({"hook_event_name": "hunter2"}),
        json!({"cwd": "relative"}),
        json!({"tool_name": "Bash", "tool_input": {"command": ["ls"]}}),
    ];
    let texts = [
        "".into(),
        "null".into(),
        "[".repeat(100_000),
        format!("{good}{good}"),
        good.to_string()[..40].into(),
    ];
    let others = [b"\xff\xfe{".to_vec(), format!("{good}{}", " ".repeat(16 << 20)).into_bytes()];
    let changed = changed.map(|change| with(good.clone(), &change).to_string());
    for input in texts.into_iter().chain(changed).map(String::into_bytes).chain(others) {
        let refusal = verdict(fed(&mut agent.hook(), input));
        assert!(!format!("{refusal:?}").contains("hunter2"));
        assert_refused(refusal, &["GUARD_INPUT_INVALID"]);
    }
    verdict(fed(&mut agent.hook(), format!("\u{feff}{good:#}\r\n"))).unwrap();
}

#[test]
fn a_broken_policy_is_refused_with_its_place() {
    for (policy, words) in [
        ("", ":1:1: the file is empty. Every"),
        ("phases: [", "not valid YAML"),
        ("phases: {}", "at least one phase"),
        ("phases:\n  a:\n    tols: [Read]", ":3:5: phases.a: unknown key `tols`. Did you mean `tools`?"),
        (
            "phases:\n  plan: { next: plna }",
            ":2:17: phases.plan.next: there is no such phase. Did you mean `plan`?",
        ),
        ("phases: { a: { next: { a: { needs: aproval } } } }", "Did you mean `approval`?"),
        ("phases: { a: { next: { a: { needs: tests } } } }", "no test command is named"),
        ("phases: { a: { tools: Bash } }", "the shell is not allowed by name"),
        ("phases: { a: { tools: Read Grep } }", "expected one tool's name"),
        ("phases: { a: { commands: [make && deploy] } }", "phases.a.commands[0]"),
        ("phases: { a: }\nbudgets: { loops: 0 }", "budgets.loops: expected a whole number"),
        ("phases: { a: }\neffects: { status: {} }", "a tool's name is"),
        ("phases: { a: }\neffects: { pay: { description: x } }", "`phases` is missing"),
        (
            "phases: { a: }\neffects: { pay: { description: x, phases: a, arguments: { type: array } } }",
            "type: object",
        ),
    ] {
        assert_refused(Agent::under(policy).read("a.rs"), &["GUARD_POLICY_INVALID", "rules.yaml:", words]);
    }
    let lost = Agent { flags: vec!["--policy", "lost.yaml"], ..Agent::new() };
    assert_refused(lost.read("a.rs"), &["GUARD_POLICY_UNREADABLE", "lost.yaml"]);
}

#[test]
fn a_policy_reads_as_people_save_it() {
    let windows = format!("\u{feff}{}", GATED.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.into_bytes(), utf16] {
        Agent::under(bytes).edit("a.rs").unwrap();
    }
}

#[test]
fn a_crash_or_a_wrong_command_line_is_a_refusal() {
    let agent = Agent::new();
    let good = agent.event("Read", json!({})).to_string();
    for fault in ["hook_panic", "hook_abort", "hook_overflow"] {
        assert_refused(verdict(fed(agent.hook().env("ONCEBOX_CRASH_AT", fault), &good)), &["GUARD_CRASHED"]);
    }
    assert_refused(verdict(fed(agent.hook().arg("--polcy"), &good)), &["--policy"]);
    assert_refused(
        verdict(fed(agent.hook().env_remove("HOME"), &good)),
        &["GUARD_STATE_UNUSABLE", "--state-dir"],
    );
    fs::write(agent.file("taken"), "").unwrap();
    assert_refused(
        verdict(fed(agent.hook().args(["--state-dir", "taken"]), &good)),
        &["GUARD_STATE_UNUSABLE"],
    );
}

#[test]
fn a_refusal_needs_no_listener() {
    let agent = Agent::new();
    let (unread, (_, broken)) = (File::options().write(true).open("/dev/full").unwrap(), pipe().unwrap());
    for stderr in [Stdio::from(unread), broken.into()] {
        assert_eq!(fed(agent.hook().stderr(stderr), "{").status.code(), Some(2));
    }
    let mut closed = agent.program("/bin/sh", &["-c", "\"$0\" guard hook 2>&- >&-", BINARY]);
    assert_eq!(fed(&mut closed, "{").status.code(), Some(2));
}

#[test]
fn the_deadline_ends_a_wait_for_input_or_for_the_lock() {
    let agent = Agent::new();
    let hurried = || agent.program(BINARY, &["guard", "hook", "--deadline", "1"]);
    let mut waiting = hurried().spawn().unwrap();
    let _kept_open = waiting.stdin.take();

    agent.read("a.rs").unwrap();
    let log = File::open(&agent.logs()[0]).unwrap();
    log.lock().unwrap();
    assert_refused(
        verdict(fed(&mut hurried(), agent.event("Read", json!({})).to_string())),
        &["GUARD_DEADLINE"],
    );
    assert_refused(verdict(waiting.wait_with_output().unwrap()), &["GUARD_DEADLINE"]);
}
