//! How many calls a target may get, how fast, and when a target or a workflow is paused.

pub mod breaker;
pub mod limiter;
pub mod permits;
pub mod rate;
pub mod shared;
pub mod target;
pub mod workflow;
