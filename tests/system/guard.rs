//! The policy, the hook, the store and the audit of `oncebox guard`.

mod audit;
mod bad_input;
mod init;
mod moves;
mod phases;
mod state;

use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Command, Output, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::files_under;

const BINARY: &str = env!("CARGO_BIN_EXE_oncebox");
/// A loaded machine must not meet the usual deadline.
const HOOK: [&str; 4] = ["guard", "hook", "--deadline", "120"];

const GATED: &str = "
phases:
  work: { tools: [Read, Edit], shell: [read, tests], next: check }
  check:
    tools: Read
    shell: [read, tests]
    on_failed_tests: work
    next: { work: , release: { needs: [tests, approval] } }
  release: { commands: [./deploy] }
tests: [cargo test *]
budgets: { loops: 2, repeats: 3 }
effects:
  refund: { description: Refund an order., phases: release, arguments: { type: object } }
";

/// A home directory with a project in it.
struct Agent {
    home: TempDir,
    flags: Vec<&'static str>,
}

impl Agent {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join("project")).unwrap();
        Self { home, flags: Vec::new() }
    }

    fn under(policy: impl AsRef<[u8]>) -> Self {
        let agent = Self { flags: vec!["--policy", "rules.yaml"], ..Self::new() };
        fs::write(agent.file("rules.yaml"), policy).unwrap();
        agent
    }

    fn file(&self, name: &str) -> PathBuf {
        self.home.path().join("project").join(name)
    }

    fn state_dir(&self) -> PathBuf {
        self.home.path().join(".local/state/oncebox/guard")
    }

    fn logs(&self) -> Vec<PathBuf> {
        files_under(&self.state_dir().join("conversations"))
    }

    fn program(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).env_clear().env("HOME", self.home.path()).env("ONCEBOX_ACTOR", "ada");
        command
            .current_dir(self.file(""))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    fn run(&self, line: &str) -> Output {
        self.program(BINARY, &Vec::from_iter(line.split(' '))).output().unwrap()
    }

    /// The output of a command that must succeed.
    fn ask(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(output.status.success(), "{line}: {}", said(&output));
        String::from_utf8(output.stdout).unwrap()
    }

    fn rows(&self, line: &str) -> Vec<Value> {
        self.ask(line).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn status(&self) -> Value {
        self.rows("guard status --session s --json").remove(0)
    }

    fn move_to(&self, phase: &str) {
        self.ask(&[&["guard transition --session s", phase], &self.flags[..]].concat().join(" "));
    }

    fn hook(&self) -> Command {
        self.program(BINARY, &[&HOOK[..], &self.flags].concat())
    }

    fn event(&self, tool: &str, input: Value) -> Value {
        json!({"session_id": "s", "cwd": self.file(""), "hook_event_name": "PreToolUse", "tool_name": tool,
            "tool_input": input, "tool_use_id": "toolu_1"})
    }

    fn send(&self, event: &Value) -> Result<(), String> {
        verdict(fed(&mut self.hook(), event.to_string()))
    }

    fn read(&self, file: &str) -> Result<(), String> {
        self.send(&self.event("Read", json!({"file_path": self.file(file)})))
    }

    fn edit(&self, file: &str) -> Result<(), String> {
        self.send(
            &self.event("Edit", json!({"file_path": self.file(file), "old_string": "a", "new_string": "b"})),
        )
    }

    fn shell(&self, command: &str) -> Result<(), String> {
        self.send(&self.event("Bash", json!({"command": command})))
    }
}

fn fed(command: &mut Command, input: impl AsRef<[u8]>) -> Output {
    let mut child = command.spawn().unwrap();
    // It may refuse before it has read all.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    child.wait_with_output().unwrap()
}

fn said(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// The hook has only two ways to end.
fn verdict(output: Output) -> Result<(), String> {
    match (output.status.code(), output.stdout.is_empty(), said(&output)) {
        (Some(0), true, nothing) if nothing.is_empty() => Ok(()),
        (Some(2), true, reason) => Err(reason),
        _ => panic!("{output:?}"),
    }
}

#[track_caller]
fn assert_refused(verdict: Result<(), String>, words: &[&str]) {
    let reason = verdict.expect_err(&format!("allowed, and not refused with {words:?}"));
    assert!(words.iter().all(|word| reason.contains(word)), "{words:?} in {reason}");
}

fn with(mut event: Value, changes: &Value) -> Value {
    event.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    event
}
