//! Turns an event and a step's definition into a request, and a reply into a verdict and outputs.
//!
//! A definition is what the journal stores of a workflow. `config` reads one from YAML or from the journal, and
//! has it compiled here. Nothing here does I/O, and the same definition and event always give the same bytes.

pub mod ai;
pub mod batch;
pub mod confirm;
pub mod definition;
pub mod email;
pub mod environment;
pub mod error;
pub mod headers;
pub mod http;
pub mod identity;
pub mod lateness;
pub mod list;
pub mod lookup;
mod message;
pub mod outputs;
pub mod precondition;
pub mod record;
pub mod rules;
pub mod schema;
pub mod search;
pub mod sql;
pub mod step;
pub mod target;
pub mod template;
pub mod tree;
pub mod wait;
pub mod webhook_events;
