//! Which operation goes next.
//!
//! The `Scheduler` owns the state: `lanes` for key order, `queues` for what is ready, and `waits` for
//! timers. `need`, `eligibility` and `parking` are rules with no state. `review`, `prepare` and `dispatch`
//! are the engine's methods that act on the answers.

mod dispatch;
mod eligibility;
pub mod lanes;
mod need;
mod parking;
mod prepare;
mod queues;
mod review;
pub mod scheduler;
mod waits;
