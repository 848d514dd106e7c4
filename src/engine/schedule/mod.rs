//! Which operation goes next.
//!
//! The `Scheduler` owns the state: `lanes` for key order, `target_queue` and `queues` for what is ready,
//! `paused_work`, `crowding`, `batches`, `ahead`, `waits` for timers, and `sleepers` for `wait` steps. `need`, `eligibility` and
//! `parking` are rules with no state. `review`, `prepare`, `drafting`, `waking` and `dispatch` are the engine's methods that act on the answers.

pub mod ahead;
mod batches;
mod crowding;
mod dispatch;
mod drafting;
mod eligibility;
pub mod lanes;
mod need;
mod parking;
mod paused_work;
mod prepare;
mod queues;
mod review;
pub mod scheduler;
mod sleepers;
mod target_queue;
mod waits;
mod waking;

pub use parking::{BUSY_MS, Supply};
pub use target_queue::Turn;
