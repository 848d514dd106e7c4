//! What the hook, the MCP server and the command line ask. Every method blocks briefly, and each that
//! decides has recorded its decision when it returns. A `Problem` is a refusal, worded for the agent.

use std::path::PathBuf;

use serde::Serialize;
use serde_json::Value;

use super::{Effect, Policy};
use crate::model::Problem;

#[derive(Clone, Default)]
pub struct Options {
    pub policy: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub project: Option<PathBuf>,
}

/// `Send + Sync`. It keeps no conversation in memory.
pub struct Guard {
    pub policy: Policy,
}

/// Where a conversation stands.
#[derive(Serialize)]
pub struct Status {
    pub session: String,
    pub phase: String,
    pub project: PathBuf,
    /// Whether a run has passed since the last edit.
    pub tests_passed: bool,
    /// The phase that the agent has asked a person for.
    pub asked: Option<String>,
    /// The MCP tools of this phase: `status`, `transition`, perhaps `run_tests`, and effects.
    pub mcp_tools: Vec<String>,
    /// In words: the phase, what it allows, and how to move on.
    pub guidance: String,
}

/// A test run that was allowed, and is not over.
pub struct TestRun {
    /// Where to run it, with `bash -c` or `sh -c`.
    pub project: PathBuf,
}

impl Guard {
    pub fn open(_options: &Options) -> Result<Self, Problem> {
        todo!()
    }

    /// Whose call this is. The hook leaves a ticket for each call of the server's that it lets through, and
    /// this takes it. `arguments` are as received (`{}` for none), and `tool_use_id` is the request's
    /// `_meta["claudecode/toolUseId"]`. `None` if no hook saw the call.
    ///
    /// No tool takes a session as an argument. A server with `--session` always acts on that, and does not ask.
    /// Another asks on every call, and on `None`, or to list tools, uses the last answer, else
    /// $CLAUDE_CODE_SESSION_ID, else an ID that it made up at its start.
    pub fn caller(
        &self,
        _tool: &str,
        _arguments: &Value,
        _tool_use_id: Option<&str>,
    ) -> Result<Option<String>, Problem> {
        todo!()
    }

    /// Writes nothing, so it can be polled. A conversation that was never seen is in the first phase.
    pub fn status(&self, _session: &str) -> Result<Status, Problem> {
        todo!()
    }

    /// The agent's move. Where a person must approve, it notes the request and refuses.
    pub fn transition(&self, _session: &str, _phase: &str) -> Result<Status, Problem> {
        todo!()
    }

    /// Allows `command` if the phase may run tests, and the line's exit status is that of one of the policy's.
    pub fn begin_tests(&self, _session: &str, _command: &str) -> Result<TestRun, Problem> {
        todo!()
    }

    /// A failure may move the conversation. A pass counts only if nothing was edited since the run began.
    pub fn end_tests(&self, _run: TestRun, _passed: bool) -> Result<Status, Problem> {
        todo!()
    }

    /// Checks the phase and the budget of repeats, but not the arguments.
    pub fn begin_effect(&self, _session: &str, _tool: &str, _arguments: &Value) -> Result<&Effect, Problem> {
        todo!()
    }

    /// For the audit: `outcome` is a word such as `succeeded` or `uncertain`, and `key` an operation's key.
    pub fn end_effect(
        &self,
        _session: &str,
        _tool: &str,
        _outcome: &str,
        _key: Option<&str>,
    ) -> Result<(), Problem> {
        todo!()
    }
}
