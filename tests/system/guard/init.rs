//! `oncebox guard init`

use super::*;

const SETTINGS: &str = ".claude/settings.json";

impl Agent {
    fn json(&self, file: &str) -> Value {
        serde_json::from_slice(&fs::read(self.file(file)).unwrap()).unwrap()
    }

    fn all_files(&self) -> Vec<Vec<u8>> {
        let mut files = files_under(self.home.path());
        files.sort();
        files.iter().map(|file| fs::read(file).unwrap()).collect()
    }
}

#[test]
fn init_adds_a_working_hook_and_keeps_what_is_there() {
    let agent = Agent::new();
    let theirs = json!({"matcher": "Bash", "hooks": [{"type": "command", "command": "lint"}]});
    let settings = json!({"model": "any", "hooks": {"PreToolUse": [theirs]}});
    fs::create_dir(agent.file(".claude")).unwrap();
    fs::write(agent.file(SETTINGS), format!("\u{feff}{settings:#}").replace('\n', "\r\n")).unwrap();
    fs::write(agent.file(".mcp.json"), r#"{"mcpServers": {"docs": {"command": "docs"}}}"#).unwrap();
    agent.ask("guard init");

    let (settings, servers) = (agent.json(SETTINGS), agent.json(".mcp.json")["mcpServers"].take());
    assert_eq!([&settings["model"], &settings["hooks"]["PreToolUse"][0]], [&json!("any"), &theirs]);
    assert_eq!(servers["docs"]["command"], "docs");
    assert_eq!(servers["oncebox"]["args"], json!(["guard", "mcp", "--policy", "oncebox-guard.yaml"]));
    let command = settings["hooks"]["PreToolUse"][1]["hooks"][0]["command"].as_str().unwrap();
    for event in ["PostToolUse", "PostToolUseFailure"] {
        assert_eq!(settings["hooks"][event][0]["hooks"][0]["command"], command);
    }
    let run = |command: &str, tool| {
        let mut shell = agent.program("/bin/sh", &["-c", &command.replace(" ||", " --deadline 120 ||")]);
        shell.current_dir(&agent.home).env("CLAUDE_PROJECT_DIR", agent.file(""));
        verdict(fed(&mut shell, agent.event(tool, json!({"file_path": "a.rs"})).to_string()))
    };
    run(command, "Read").unwrap();
    assert_refused(run(command, "Write"), &["`planning`"]);
    assert_refused(run(&command.replacen(" guard", "-is-gone guard", 1), "Read"), &["not found"]);

    fs::write(agent.file("oncebox-guard.yaml"), GATED).unwrap();
    let before = agent.all_files();
    assert_eq!(agent.ask("guard init").matches("Kept").count(), 3);
    assert!(said(&agent.run("guard init --state-dir elsewhere")).contains("set up in another way"));
    assert_eq!(agent.all_files(), before);
}

#[test]
fn init_writes_nothing_beside_a_file_that_it_cannot_read() {
    for (file, text, code) in [
        (SETTINGS, "{ // mine\n}", "GUARD_INIT_FAILED"),
        (SETTINGS, r#"{"hooks": []}"#, "GUARD_INIT_FAILED"),
        (".mcp.json", "[]", "GUARD_INIT_FAILED"),
        ("oncebox-guard.yaml", "phase: a", "GUARD_POLICY_INVALID"),
    ] {
        let agent = Agent::new();
        fs::create_dir(agent.file(".claude")).unwrap();
        fs::write(agent.file(file), text).unwrap();
        let output = agent.run("guard init");
        assert!(output.status.code() == Some(1) && said(&output).contains(code), "{output:?}");
        assert_eq!(agent.all_files(), [text.as_bytes()]);
    }
}
