//! What a shard knows, as its journal tells it.
mod events;
pub mod fold;
pub mod history;
pub mod numbered;
pub mod offsets;
pub mod operation;
mod packed;
pub mod tagged;
