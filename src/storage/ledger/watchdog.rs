//! Wakes a write that sled has left waiting.
//!
//! When a background write fails, as on a full disk, sled 0.34 notes the error but may not tell the
//! threads that wait for that write. One of them can hold sled's process-wide lock, and then every
//! shard hangs. Any attempt to write tells them, and opening a new tree is the one attempt that does
//! not take the lock first.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use super::database::Shared;

const STALL_TIMEOUT: Duration = Duration::from_secs(2);

// These count for the whole process, because sled's lock does.
static WRITES_BEGUN: AtomicU64 = AtomicU64::new(0);
static WRITES_ENDED: AtomicU64 = AtomicU64::new(0);

/// Runs a write or a flush where the watchdog sees it.
pub fn watched<T>(write: impl FnOnce() -> T) -> T {
    struct Ended;
    impl Drop for Ended {
        fn drop(&mut self) {
            WRITES_ENDED.fetch_add(1, Relaxed);
        }
    }
    WRITES_BEGUN.fetch_add(1, Relaxed);
    let _also_after_a_panic = Ended;
    write()
}

/// Watches the database until it is dropped.
pub fn watch(database: &Shared) {
    let database = Arc::downgrade(database);
    thread::spawn(move || {
        while database.strong_count() > 0 {
            let begun = WRITES_BEGUN.load(Relaxed);
            thread::sleep(STALL_TIMEOUT);
            let stalled = database.upgrade().filter(|_| WRITES_ENDED.load(Relaxed) < begun);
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
