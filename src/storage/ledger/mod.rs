//! The sled store that answers "have I seen this event?". It is an index of the journal and never
//! the truth: whatever is wrong with it, it is thrown away and built again.

mod archive;
mod archiving;
mod bundle;
mod copies;
mod database;
mod directory;
mod format;
mod index;
mod pages;
mod run;
mod shard;
mod sieve;
#[cfg(test)]
mod tests;
mod view;
mod watchdog;

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::Arc,
};

use database::{Database, Shared, fault};
use directory::Directory;
#[cfg(fuzzing)]
pub use format::{add_to_page, page_receipts};
use parking_lot::{Mutex, RwLock};
pub use shard::ShardLedger;
pub use view::View;
use watchdog::watched;

use crate::model::{Fault, ShardId};

/// Less free space than this is not worth a rebuild.
const ROOM_BYTES: usize = 4 << 20;

/// Folders so named, beside the databases, last only as long as the command that made them.
pub const SCRATCH_PREFIX: &str = "scratch";

/// Each [`Database`] has a numbered folder. A damaged one cannot be closed while shards hold it,
/// so its successor takes the next number.
pub struct Ledger {
    dir: PathBuf,
    /// The number of the folder in use. Locked while that changes.
    folder: Mutex<u64>,
    current: Mutex<(u64, Shared)>,
    directory: Arc<Directory>,
}

impl Ledger {
    /// `name` is the deployment's.
    pub fn open(dir: PathBuf, name: &str) -> Result<Self, Fault> {
        if dir.is_file() {
            std::fs::remove_file(&dir)?;
        }
        std::fs::create_dir_all(&dir)?;
        // A folder with no `db` was being thrown away, and a later one is a copy that was not finished.
        let folders = std::fs::read_dir(&dir)?.flatten().filter(|entry| entry.path().join("db").exists());
        let number =
            folders.filter_map(|entry| entry.file_name().to_str()?.parse::<u64>().ok()).min().unwrap_or(0);
        let is_left_over = |entry: &std::fs::DirEntry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            name.starts_with(SCRATCH_PREFIX) || name.parse().is_ok_and(|other: u64| other != number)
        };
        for left_by_a_kill in std::fs::read_dir(&dir)?.flatten().filter(is_left_over) {
            std::fs::remove_dir_all(left_by_a_kill.path())?;
        }
        let (sieve, name) = (dir.join("sieve"), name.to_owned());
        let directory = std::thread::spawn(move || Directory::open(sieve, &name));
        // sled can abort or hang on damaged files, so a start that never got past it counts as damage.
        let opening = dir.join("opening");
        let opened = if opening.exists() {
            Err(Fault::Ledger("the last start ended while opening it".into()))
        } else {
            std::fs::write(&opening, "")?;
            Database::open(&dir.join(number.to_string()))
        };
        let mut directory = directory.join().expect("a sieve that cannot be read starts empty");
        let current = match opened {
            Err(Fault::Ledger(cause)) => {
                tracing::warn!(%cause, "the ledger cannot be opened; it will be rebuilt from the journal");
                // That removes the sieve's files too.
                let fresh = start_over(&dir, number + 1);
                directory = Directory::open(dir.join("sieve"), &directory.name);
                fresh
            }
            opened => opened.map(|db| (number, db)),
        };
        std::fs::remove_file(opening).ok();
        let (number, db) = current?;
        let directory = Arc::new(directory);
        Ok(Self { dir, directory, folder: Mutex::new(number), current: Mutex::new((number, share(db))) })
    }

    /// Which database [`Self::view`] now gives out.
    pub fn number(&self) -> u64 {
        self.current.lock().0
    }

    pub fn view(&self, shard: &ShardId) -> View {
        View::new(self.database(), self.directory.clone(), shard)
    }

    pub fn shards(&self) -> Result<Vec<ShardId>, Fault> {
        format::shards(&self.database().read().live)
    }

    /// Throws database `number` away, unless another shard already has.
    pub fn discard(&self, number: u64) -> Result<(), Fault> {
        let (mut folder, mut current) = (self.folder.lock(), self.current.lock());
        if current.0 == number {
            let [old, new] = [*folder, *folder + 1].map(|number| self.dir.join(number.to_string()));
            remove_files(&old)?;
            std::fs::remove_dir_all(&new).ok();
            let db = Database::open(&new)?;
            *folder += 1;
            let (_, damaged) = std::mem::replace(&mut *current, (number + 1, share(db)));
            std::thread::spawn(move || {
                watchdog::wait_until_unused(&damaged);
                close(damaged, &old);
            });
        }
        Ok(())
    }

    /// Removes the shard from the disk. sled keeps removed values in its files, so all else is copied to
    /// a new database, while the other shards wait.
    pub fn purge(&self, shard: &ShardId) -> Result<(), Fault> {
        let (mut folder, database) = (self.folder.lock(), self.database());
        let mut db = database.write();
        let [old, new] = [*folder, *folder + 1].map(|number| self.dir.join(number.to_string()));
        // Removing the old database's file is the single step that switches them over.
        let copy = db.copy_without(shard, &new).and_then(|copy| {
            watched(|| db.live.flush()).map_err(fault)?;
            std::fs::remove_file(old.join("db"))?;
            Ok(copy)
        });
        let copy = copy.inspect_err(|_| drop(std::fs::remove_dir_all(&new)))?;
        *folder += 1;
        let (unused, removed) = (std::mem::replace(&mut *db, copy), remove_files(&old));
        std::thread::spawn(move || close(unused, &old));
        Ok(removed?)
    }

    /// One failed write makes sled refuse all others, so once there is room again it starts over.
    pub fn reopen_if_failed(&self) {
        let (number, database) = self.current.lock().clone();
        let db = database.read().live.clone();
        let can_write = || watched(|| db.insert([0], &[]).and_then(|_| db.flush()).is_ok());
        let has_failed = !catch_unwind(AssertUnwindSafe(can_write)).unwrap_or(false);
        let probe = self.dir.join("room");
        if has_failed && std::fs::write(&probe, vec![1; ROOM_BYTES]).is_ok() {
            self.discard(number).ok();
        }
        std::fs::remove_file(probe).ok();
    }

    /// Saves the next start a replay. Nothing depends on it.
    pub fn flush(&self) {
        let db = self.database().read().live.clone();
        if let Err(error) = watched(|| db.flush()).and_then(|_| Ok(self.directory.sieve.save()?)) {
            tracing::warn!(%error, "the ledger was not flushed");
        }
    }

    fn database(&self) -> Shared {
        self.current.lock().1.clone()
    }
}

fn share(db: Database) -> Shared {
    let database = Arc::new(RwLock::new(db));
    watchdog::watch(&database);
    database
}

/// The folders stay while the database is open, or sled could fail to write a large node. See `PAGE_BYTES`.
fn remove_files(folder: &Path) -> io::Result<()> {
    let mut paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.try_for_each(|path| if path.is_dir() { remove_files(&path) } else { std::fs::remove_file(path) })
}

fn close(database: impl Sized, folder: &Path) {
    // Dropping it syncs, and panics if that fails.
    catch_unwind(AssertUnwindSafe(|| drop(database))).ok();
    std::fs::remove_dir_all(folder).ok();
}

fn start_over(dir: &Path, number: u64) -> Result<(u64, Database), Fault> {
    for entry in std::fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) }?;
    }
    Ok((number, Database::open(&dir.join(number.to_string()))?))
}
