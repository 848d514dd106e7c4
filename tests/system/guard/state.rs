//! The store under parallel calls, kills and damage.

use std::thread;

use super::*;
use crate::support::repository_file;

#[test]
fn parallel_calls_share_one_budget_and_lose_no_decision() {
    let agent = Agent::under(GATED.replace("repeats: 3", "repeats: 10"));
    let allowed = thread::scope(|scope| {
        let calls = [(); 24].map(|()| scope.spawn(|| agent.read("a.rs")));
        calls.into_iter().flat_map(|call| call.join().unwrap()).count()
    });
    assert_eq!((allowed, agent.rows("audit --json").len(), agent.logs().len()), (10, 24, 1));
}

#[test]
fn any_session_id_has_a_file_of_its_own() {
    let agent = Agent::new();
    let sessions =
        ["../../up", "/a/b", "a/b", "A/B", ".", "nul\0", "line\n", "日本語", &"\u{1}".repeat(4096)];
    for session in sessions.repeat(2) {
        agent.send(&with(agent.event("Read", json!({})), &json!({"session_id": session}))).unwrap();
    }
    assert_eq!((agent.logs().len(), files_under(agent.home.path()).len()), (sessions.len(), sessions.len()));
    let listed = agent.rows("guard status --json");
    assert!(sessions.iter().all(|session| listed.iter().any(|status| status["session"] == *session)));
}

#[test]
fn a_kill_leaves_a_whole_decision_or_none() {
    let agent = Agent::new();
    agent.read("a.rs").unwrap();
    let mut killed = agent.program(BINARY, &["guard", "transition", "implementation", "--session", "s"]);
    assert_eq!(killed.env("ONCEBOX_CRASH_AT", "guard_appended:1").output().unwrap().status.code(), None);
    let log = &agent.logs()[0];
    let whole = fs::read(log).unwrap();
    for (cut, phase, rows) in [(0, "implementation", 3), (1, "planning", 2), (100, "planning", 2)] {
        fs::write(log, &whole[..whole.len() - cut]).unwrap();
        agent.read("b.rs").unwrap();
        assert_eq!((&agent.status()["phase"], agent.rows("audit --json").len()), (&json!(phase), rows));
    }
}

#[test]
fn damaged_or_newer_state_is_refused_and_kept() {
    let agent = Agent::new();
    agent.read("a.rs").unwrap();
    agent.move_to("implementation");
    let log = &agent.logs()[0];
    let whole = fs::read_to_string(log).unwrap();
    for (text, why) in [
        (String::new(), "first line"),
        ("{}".into(), "first line"),
        (whole[..whole.len() - 1].into(), "its end"),
        (whole.split_inclusive('\n').take(2).collect(), "its end"),
        (format!("{whole}junk"), "its end"),
        (whole.replace("implementation", "implementatiom"), "last record"),
        (whole.replace("oncebox-guard 1", "oncebox-guard 2"), "a later release"),
    ] {
        fs::write(log, &text).unwrap();
        assert_refused(agent.read("a.rs"), &["GUARD_STATE_UNUSABLE", why]);
        for line in ["guard status", "guard transition planning --session s", "audit --json"] {
            let complaint = said(&agent.run(line));
            assert!(complaint.contains("damaged") || complaint.contains(why), "{line}: {complaint}");
        }
        assert_eq!(fs::read_to_string(log).unwrap(), text);
    }
}

#[test]
fn the_frozen_format_still_reads() {
    let (agent, frozen) = (Agent::under(GATED), repository_file("tests/fixtures/formats/guard-1"));
    let (name, folder) = ("s_3d1d92230feb6db469532f26d9e2d7ab.log", agent.state_dir().join("conversations"));
    fs::create_dir_all(&folder).unwrap();
    fs::copy(frozen.join(name), folder.join(name)).unwrap();
    assert_eq!(agent.ask("audit --json"), fs::read_to_string(frozen.join("audit.jsonl")).unwrap());
    let status = agent.rows("guard status --session s --json --policy rules.yaml").remove(0);
    assert_eq!([&status["phase"], &status["tests_passed"]], [&json!("check"), &json!(true)]);
    assert_refused(agent.shell("ls"), &["GUARD_REPEATS_SPENT"]);
}
