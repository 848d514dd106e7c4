//! What a policy says.

use std::path::PathBuf;

use serde_json::Value;

use super::shell::Pattern;

/// The MCP server's name in a client's settings, which makes its tools `mcp__oncebox__NAME` to the hook.
pub const SERVER: &str = "oncebox";
/// The server's own tools. No effect may have one of these names.
pub const STATUS: &str = "status";
pub const TRANSITION: &str = "transition";
pub const RUN_TESTS: &str = "run_tests";

pub struct Policy {
    /// A conversation starts in the first.
    pub phases: Vec<Phase>,
    pub tests: Commands,
    pub effects: Vec<Effect>,
    /// How often one call may be made with no progress in between.
    pub repeats: u32,
    /// More that no agent may write.
    pub protected: Vec<PathBuf>,
}

pub struct Phase {
    pub name: String,
    pub description: Option<String>,
    /// Names, or starts of names before a `*`.
    pub tools: Vec<String>,
    pub shell: Shell,
    pub commands: Commands,
    pub next: Vec<Transition>,
    /// Where a failed test run leads.
    pub on_failed_tests: Option<String>,
}

/// Which built-in kinds of command a phase allows.
#[derive(Clone, Copy, Default)]
pub struct Shell {
    pub read: bool,
    pub edit: bool,
    pub tests: bool,
}

#[derive(Default)]
pub struct Commands {
    pub written: Vec<String>,
    pub patterns: Vec<Pattern>,
}

pub struct Transition {
    pub to: String,
    pub needs_tests: bool,
    pub needs_approval: bool,
    /// How often it may be taken before a person must.
    pub budget: u32,
}

/// An Oncebox workflow, offered as an MCP tool.
pub struct Effect {
    pub tool: String,
    pub description: String,
    pub workflow: String,
    /// The Oncebox config that has the workflow. Absolute.
    pub config: PathBuf,
    /// A JSON Schema of `type: object`, not yet compiled.
    pub arguments: Value,
    pub phases: Vec<String>,
}
