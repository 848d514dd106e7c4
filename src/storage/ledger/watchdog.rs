//! Wakes a write that sled has left waiting, or ends the process if nothing can.
//!
//! When a background write fails, as on a full disk, sled 0.34 notes the error but may not tell the
//! threads that wait for that write. One of them can hold sled's process-wide lock, and then every
//! shard hangs. Any attempt to write tells them, and opening a new tree is the one attempt that does
//! not take the lock first.
//!
//! A read of a damaged tree can also go round for ever with that lock. No thread can be made to give it up.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use super::database::Shared;
use crate::model::Code;

const STALL_TIMEOUT: Duration = Duration::from_secs(2);
const HANG_TIMEOUT: Duration = Duration::from_secs(20);
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// It counts for the whole process, because sled's lock does.
static WRITES: Writes = Writes { begun: AtomicU64::new(0), ended: AtomicU64::new(0) };

#[derive(Default)]
struct Writes {
    begun: AtomicU64,
    ended: AtomicU64,
}

impl Writes {
    fn count<T>(&self, write: impl FnOnce() -> T) -> T {
        struct Ended<'a>(&'a AtomicU64);
        impl Drop for Ended<'_> {
            fn drop(&mut self) {
                self.0.fetch_add(1, Relaxed);
            }
        }
        self.begun.fetch_add(1, Relaxed);
        let _also_after_a_panic = Ended(&self.ended);
        write()
    }

    /// Returns false if writes wait for `patience`, and none ends, before `is_over`.
    fn go_on_until(&self, is_over: impl Fn() -> bool, patience: Duration) -> bool {
        let (mut last_ended, mut moved) = (0, Instant::now());
        while !is_over() {
            let ended = self.ended.load(Relaxed);
            if ended != last_ended || ended == self.begun.load(Relaxed) {
                (last_ended, moved) = (ended, Instant::now());
            } else if moved.elapsed() >= patience {
                return false;
            }
            thread::sleep(LOOK_AGAIN);
        }
        true
    }
}

/// Runs a write or a flush where the watchdog sees it.
pub fn watched<T>(write: impl FnOnce() -> T) -> T {
    WRITES.count(write)
}

/// Returns once nobody else uses a database that was thrown away. Its files are gone, so a restart ends a hang in it.
pub fn wait_until_unused(damaged: &Shared) {
    if !WRITES.go_on_until(|| Arc::strong_count(damaged) == 1, HANG_TIMEOUT) {
        tracing::error!(
            code = Code::LedgerDamaged.as_str(),
            "sled hangs in the damaged ledger, so Oncebox ends. Nothing is lost. Start it again, and it rebuilds the ledger."
        );
        // SAFETY: it takes no pointer. Exit handlers must not run under the threads of the Kafka clients.
        unsafe { libc::_exit(1) }
    }
}

/// Watches the database until it is dropped.
pub fn watch(database: &Shared) {
    let database = Arc::downgrade(database);
    thread::spawn(move || {
        while database.strong_count() > 0 {
            let begun = WRITES.begun.load(Relaxed);
            thread::sleep(STALL_TIMEOUT);
            let stalled = database.upgrade().filter(|_| WRITES.ended.load(Relaxed) < begun);
            let both = stalled.and_then(|database| {
                database.try_read().map(|database| [Some(database.live.clone()), database.archive.if_open()])
            });
            for db in both.into_iter().flatten().flatten() {
                // If the disk is only slow, dropping the tree waits behind the write.
                let name = format!("wake-{}", fastrand::u64(..));
                thread::spawn(move || db.open_tree(&name).and_then(|_| db.drop_tree(&name)));
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn only_a_write_that_never_ends_is_a_hang() {
        let (writes, looks) = (Writes::default(), Cell::new(0));
        let is_third_look = || looks.replace(looks.get() + 1) % 3 == 2;
        assert!(writes.go_on_until(is_third_look, Duration::ZERO));
        writes.count(|| {
            assert!(writes.go_on_until(|| writes.count(is_third_look), Duration::ZERO));
            assert!(!writes.go_on_until(is_third_look, Duration::ZERO));
        });
    }
}
