//! How many calls a target may get, how fast, and when a target, a tenant or a workflow is paused.

pub mod breaker;
pub mod concurrency;
pub mod limiter;
pub mod observation;
pub mod permits;
pub mod rate;
pub mod shared;
pub mod target;
pub mod tenants;
pub mod workflow;
