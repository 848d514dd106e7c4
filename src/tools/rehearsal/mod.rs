//! What `test`, `drill` and the dry run share, to run the real engine without calling anything.

mod place;
pub mod sample;
mod stage;
mod wire;

pub use place::{Place, place_of};
pub use stage::{REST_WITHIN_TURNS, START_MS, Stage, Worker, clock};
pub use wire::with_key;

use crate::model::Code;

/// Whether a template or an expression of the config could not be used on an event.
pub fn is_unrenderable(code: &Code) -> bool {
    code.is_template_failure() || matches!(code, Code::ListInvalid | Code::WaitInvalid)
}
