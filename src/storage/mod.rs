//! Where a shard's history is kept: the journal, which is the truth, and the ledger, which is its index.

pub mod journal;
pub mod ledger;
pub mod shelf;
