//! Every instance follows the journals that it does not own, into the same ledger as those that it does. So its
//! shards recognise every event of the deployment, and a takeover has nothing to replay.
//!
//! `state` is what the parts share. `loading` brings one shard up to its journal's end, and `follower` keeps it
//! there. `rounds` finds out when the instance has read all journals to their ends, and `consulting` answers a
//! shard's driver.

pub mod consulting;
pub mod follower;
mod loading;
pub mod rounds;
pub mod state;
