//! One operation in the whole deployment: how shards agree on which of them runs an event or a business identity.
//!
//! An event's first entry is a *bid*. Its runs are claimed only after the bid is durable, and the instance has then
//! read every other journal to its end. So of two shards that bid for the same thing, at least one sees the other,
//! its *rival*, and gives way. If both have, one bids again when its turn comes.
//!
//! `board` is what an instance's shards share, and `bids` is how far each bid has come. `findings` is what one shard
//! tells another, `verdict` has the rules, and `contest` has the engine's methods that act on them.

pub mod bids;
pub mod board;
mod contest;
pub mod findings;
mod verdict;
