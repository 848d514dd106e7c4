//! Wires the parts: shards, permits, timers and shutdown.

mod brake;
mod catch_up;
mod census;
mod clock;
pub mod crash;
pub mod desk;
mod first_start;
mod instance;
mod janitor;
mod key_encoding;
mod lock;
pub mod moving;
mod node;
mod obstacles;
mod open;
mod permits;
mod port;
mod reload;
mod schemas;
mod serve;
mod shard;
mod site;
mod watch;
mod wiring;

use brake::Brake;
use clock::Clock;
pub use clock::time_text;
pub use first_start::handled_until;
pub use instance::{Input, Instance, local_url};
pub use lock::{DataLock, Locking};
pub use node::{Mode, Node};
pub use obstacles::Obstacles;
use port::Port;
pub use shard::Phase;
pub use site::{Site, blocking};
use wiring::Wiring;
