//! A call's life: its claim, its outcome, and the lookups, preconditions and confirmations around it.
//!
//! `policy`, `outcomes`, `lookups` and `preconditions` are rules with no state. `claims`, `ahead`, `batches`, `questions`
//! and `confirmations` are the engine's methods that journal their answers.

mod ahead;
mod batches;
pub mod call;
mod claims;
mod confirmations;
pub mod late_replies;
pub mod lookups;
pub mod outcomes;
pub mod policy;
mod preconditions;
mod questions;
