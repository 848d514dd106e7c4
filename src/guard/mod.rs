//! Phases that bound what an AI agent can do, enforced by a hook and by an MCP server.
//!
//! `machine` decides, with no I/O. `Guard` reads a conversation under its lock, asks the machine, and
//! records the decision before anyone acts on it.

mod advice;
pub mod audit;
mod call;
mod effects;
pub mod hook;
mod keeper;
mod machine;
pub mod mcp;
mod paths;
mod policy;
mod record;
mod shell;
mod store;
mod tickets;

pub use self::{call::EDIT_TOOLS, keeper::*, policy::*, store::Store};
