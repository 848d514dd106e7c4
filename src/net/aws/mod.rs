//! AWS's credentials, and the signatures that they make.
//!
//! AWS's crates run with their logs off, since those can quote a request or a credential process's output.

mod chain;
mod sign;
mod transport;

pub use chain::Session;
