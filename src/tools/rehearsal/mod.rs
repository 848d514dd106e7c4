//! What `test`, `drill` and the dry run share, to run the real engine without calling anything.

mod place;
pub mod sample;
mod stage;
mod wire;

pub use place::{Place, place_of};
pub use stage::{REST_WITHIN_TURNS, START_MS, Stage, Worker, clock};
pub use wire::with_key;
