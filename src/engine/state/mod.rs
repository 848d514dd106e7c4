//! What a shard knows, as its journal tells it.
pub mod fold;
pub mod history;
pub mod numbered;
pub mod offsets;
pub mod operation;
