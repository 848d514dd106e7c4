//! Phases that bound what an AI agent can do, enforced by a hook and by an MCP server.
//!
//! `machine` decides, with no I/O. `Guard` reads a conversation under its lock, asks the machine, and
//! records the decision before anyone acts on it.

mod effects;
mod keeper;
pub mod mcp;
mod paths;
mod policy;
mod shell;

pub use self::{keeper::*, policy::*};
