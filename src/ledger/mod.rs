//! The sled store that answers "have I seen this event?". It is an index of the journal and never
//! the truth: whatever is wrong with it, it is thrown away and built again.

mod copies;
mod format;
mod shard;
#[cfg(test)]
mod tests;
mod view;

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
};

#[cfg(fuzzing)]
pub use format::{add_to_page, page_receipts};
use parking_lot::Mutex;
pub use shard::ShardLedger;
pub use view::View;

use crate::model::{Fault, ShardId};

/// sled's real use is a few times this.
const CACHE_BYTES: u64 = 16 << 20;

/// Less free space than this is not worth a rebuild.
const ROOM_BYTES: usize = 4 << 20;

/// Folders so named, beside the databases, last only as long as the command that made them.
pub const SCRATCH_PREFIX: &str = "scratch";

/// Each sled database has a numbered folder. A damaged one cannot be closed while shards hold it,
/// so its successor takes the next number.
pub struct Ledger {
    dir: PathBuf,
    current: Mutex<(u64, sled::Db)>,
}

impl Ledger {
    pub fn open(dir: PathBuf) -> Result<Self, Fault> {
        if dir.is_file() {
            std::fs::remove_file(&dir)?;
        }
        std::fs::create_dir_all(&dir)?;
        let names = std::fs::read_dir(&dir)?.flatten().map(|entry| entry.file_name());
        let number = names.filter_map(|name| name.to_str()?.parse::<u64>().ok()).max().unwrap_or(0);
        let is_scratch =
            |entry: &std::fs::DirEntry| entry.file_name().to_string_lossy().starts_with(SCRATCH_PREFIX);
        for left_by_a_kill in std::fs::read_dir(&dir)?.flatten().filter(is_scratch) {
            std::fs::remove_dir_all(left_by_a_kill.path())?;
        }
        // sled can abort or hang on damaged files, so a start that never got past it counts as damage.
        let opening = dir.join("opening");
        let opened = if opening.exists() {
            Err(Fault::Ledger("the last start ended while opening it".into()))
        } else {
            std::fs::write(&opening, "")?;
            open_sled(&dir.join(number.to_string()))
        };
        let current = match opened {
            Err(Fault::Ledger(cause)) => {
                tracing::warn!(%cause, "the ledger cannot be opened; it will be rebuilt from the journal");
                start_over(&dir, number + 1)
            }
            opened => opened.map(|db| (number, db)),
        };
        std::fs::remove_file(opening).ok();
        Ok(Self { dir, current: Mutex::new(current?) })
    }

    /// Which database [`Self::view`] now gives out.
    pub fn number(&self) -> u64 {
        self.current.lock().0
    }

    pub fn view(&self, shard: &ShardId) -> View {
        View::new(self.current.lock().1.clone(), shard)
    }

    pub fn shards(&self) -> Result<Vec<ShardId>, Fault> {
        format::shards(&self.current.lock().1)
    }

    /// Throws database `number` away, unless another shard already has.
    pub fn discard(&self, number: u64) -> Result<(), Fault> {
        let mut current = self.current.lock();
        if current.0 == number {
            let damaged = std::mem::replace(&mut *current, start_over(&self.dir, number + 1)?);
            // Dropping it syncs, and panics if that fails.
            std::thread::spawn(move || drop(damaged));
        }
        Ok(())
    }

    /// One failed write makes sled refuse all others, so once there is room again it starts over.
    pub fn reopen_if_failed(&self) {
        let (number, db) = self.current.lock().clone();
        let has_failed =
            !catch_unwind(AssertUnwindSafe(|| db.insert([0], &[]).and_then(|_| db.flush()).is_ok()))
                .unwrap_or(false);
        let probe = self.dir.join("room");
        if has_failed && std::fs::write(&probe, vec![1; ROOM_BYTES]).is_ok() {
            self.discard(number).ok();
        }
        std::fs::remove_file(probe).ok();
    }

    /// Saves the next start a replay. Nothing depends on it.
    pub fn flush(&self) {
        let db = self.current.lock().1.clone();
        db.flush().inspect_err(|error| tracing::warn!(%error, "the ledger was not flushed")).ok();
    }
}

fn start_over(dir: &Path, number: u64) -> Result<(u64, sled::Db), Fault> {
    for entry in std::fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) }?;
    }
    Ok((number, open_sled(&dir.join(number.to_string()))?))
}

fn open_sled(path: &Path) -> Result<sled::Db, Fault> {
    let opened = catch_unwind(|| sled::Config::new().path(path).cache_capacity(CACHE_BYTES).open());
    opened.map_err(|_| Fault::Ledger("sled panicked".into()))?.map_err(fault)
}

fn fault(error: sled::Error) -> Fault {
    use io::ErrorKind::{FileTooLarge, PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    match error {
        sled::Error::Io(error)
            if matches!(
                error.kind(),
                StorageFull | QuotaExceeded | FileTooLarge | PermissionDenied | ReadOnlyFilesystem
            ) =>
        {
            // sled keeps only the debug form of the system's message.
            io::Error::from(error.kind()).into()
        }
        error => Fault::Ledger(error.to_string()),
    }
}
