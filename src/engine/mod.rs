//! Every decision about one shard, as a state machine with no I/O and no clock.
//!
//! Entries change the state at once, but nothing that depends on them leaves the engine (a call, an
//! offset, a count) until [`Engine::acknowledged`] has shown that they are durable. After any fault
//! the engine is dropped, and a new one is opened from the journal.

mod buffer;
pub mod calls;
mod catalog;
pub mod commands;
mod coordinator;
pub mod driver;
pub mod epochs;
pub mod explain;
pub mod intake;
pub mod limits;
pub mod log;
pub mod memory;
pub mod migrate;
mod now;
mod payloads;
pub mod rivals;
mod route;
pub mod sabotage;
pub mod schedule;
mod setup;
mod state;
mod store;
mod view;

pub use calls::{
    call::{Call, Known, Returned},
    late_replies::LateReceipt,
    policy::reserve_ms,
};
pub use commands::{
    notes::Advice,
    refusals::fitting_verbs,
    resolution::{Decided, PendingDecision, Resolution, Verb},
    two_person::needs_second,
};
pub use coordinator::Engine;
pub use explain::is_doubtful;
pub use intake::{backfill::Backfill, inbound::Submitted, signed_bodies::SignedBody};
pub use log::{
    chain::follow,
    erasure::{Rewrite, Subject},
    replay::{Replay, first_record},
    transitions::{Cause, Transition},
    write_batch::{Durable, Write},
};
pub use now::Now;
pub use route::Route;
pub use schedule::ahead::MAX_CLAIMS_AHEAD;
pub use setup::{Setup, Window};
pub use state::fold::State;
pub use store::{Checkpoint, Receipt, Shelf, Store};
