//! A second sled database, for the values that never change: bundles of old receipts, and the largest runs.
//!
//! They are nearly all of a ledger. Among values that change every second, sled would keep them in files that are half
//! empty, and would read them all again at a start.

use std::{
    fs::File,
    ops::RangeBounds,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::RwLock;

use super::{
    database::{fault, open_sled, settle},
    format::Kind,
    watched,
};
use crate::model::Fault;

/// sled reads again all that was written since it was last opened. So the archive is opened anew once that is this
/// much, and this part of its size.
const REOPEN_AFTER: (u64, u64) = (if cfg!(test) { 1 << 16 } else { 32 << 20 }, 32);
/// A node of sled's tree is written again when it splits, and after ten changes. So keys are made ahead, with empty
/// values. That leaves eight in each node, and then each value is written just once.
const KEYS_AHEAD: u64 = 256;
const KEYS_PER_NODE: u64 = 16;

pub struct Archive {
    path: PathBuf,
    /// `None` until it is needed.
    db: RwLock<Option<sled::Db>>,
    written_bytes: AtomicU64,
}

/// One shard's values of one kind, by number.
#[derive(Clone, Copy)]
pub struct Series<'a> {
    pub kind: Kind,
    pub shard: &'a str,
    /// Pages count from 0 again after a rebuild. What is left from before has another era, so it cannot be misread.
    pub era: u32,
}

impl Series<'_> {
    fn key(&self, number: u64) -> Vec<u8> {
        [&self.era.to_be_bytes()[..], &number.to_be_bytes()].concat()
    }

    fn tree(&self, db: &sled::Db) -> sled::Result<sled::Tree> {
        db.open_tree(self.kind.prefix(self.shard))
    }
}

impl Archive {
    pub fn open(path: PathBuf) -> Result<Arc<Self>, Fault> {
        let db = path.exists().then(|| open_sled(&path)).transpose()?;
        Ok(Arc::new(Self { path, db: RwLock::new(db), written_bytes: 0.into() }))
    }

    /// Whoever uses it now has to wait.
    pub fn is_reopening(&self) -> bool {
        self.db.is_locked_exclusive()
    }

    pub fn if_open(&self) -> Option<sled::Db> {
        self.db.try_read()?.clone()
    }

    #[cfg(test)]
    pub fn sled(&self) -> sled::Db {
        self.read(|db| Ok(db.clone())).unwrap()
    }

    /// It counts as reopening until the result is dropped.
    #[cfg(test)]
    pub fn hold(&self) -> impl Sized {
        self.db.write()
    }

    pub fn get(&self, series: Series, number: u64) -> Result<Option<sled::IVec>, Fault> {
        self.read(|db| {
            let (tree, key) = (series.tree(db)?, series.key(number));
            settle(&tree, &key)?;
            Ok(tree.get(key)?.filter(|value| !value.is_empty()))
        })
    }

    /// Stores the values under the numbers from `first` on. They outlast a kill once this returns.
    pub fn put(self: &Arc<Self>, series: Series, first: u64, values: Vec<Vec<u8>>) -> Result<(), Fault> {
        let (end, bytes) = (first + values.len() as u64, values.iter().map(Vec::len).sum::<usize>() as u64);
        let is_due = self.write(|db| {
            let tree = series.tree(db)?;
            if !tree.contains_key(series.key(end + KEYS_PER_NODE))? {
                for key in (first..end + KEYS_AHEAD).map(|number| series.key(number)) {
                    tree.compare_and_swap(key, None::<&[u8]>, Some(&[]))?.ok();
                }
            }
            for (key, value) in (first..).map(|number| series.key(number)).zip(values) {
                tree.insert(&key, value).and_then(|_| settle(&tree, &key))?;
            }
            let written = self.written_bytes.fetch_add(bytes, Relaxed) + bytes;
            Ok(written >= REOPEN_AFTER.0 && written >= db.size_on_disk()? / REOPEN_AFTER.1)
        })?;
        if is_due {
            self.reopen_soon();
        }
        Ok(())
    }

    /// Removes all of the shard's values of that kind, but for those of the series from number `first` on.
    pub fn keep_only(self: &Arc<Self>, series: Series, first: u64) -> Result<(), Fault> {
        if !self.path.exists() {
            return Ok(());
        }
        self.write(|db| {
            let tree = series.tree(db)?;
            remove(&tree, ..series.key(first)).and_then(|()| remove(&tree, series.key(u64::MAX)..))
        })
    }

    /// Copies all but the trees with these names.
    pub fn copy_to(&self, copy: &Arc<Self>, left_out: &[Vec<u8>]) -> Result<(), Fault> {
        if !self.path.exists() {
            return Ok(());
        }
        let copy_trees = |from: &sled::Db, to: &sled::Db| {
            for name in from.tree_names().iter().filter(|name| !left_out.iter().any(|it| **name == *it)) {
                let (from, to) = (from.open_tree(name)?, to.open_tree(name)?);
                for is_filled in [false, true] {
                    for found in &from {
                        let (key, value) = found?;
                        to.insert(&key, if is_filled { value } else { sled::IVec::default() })?;
                        settle(&from, &key).and_then(|()| settle(&to, &key))?;
                    }
                }
            }
            Ok(())
        };
        self.read(|from| Ok(copy.write(|to| copy_trees(from, to))))?.map(|()| copy.reopen_soon())
    }

    fn read<T>(&self, work: impl FnOnce(&sled::Db) -> sled::Result<T>) -> Result<T, Fault> {
        loop {
            if let Some(db) = &*self.db.read() {
                return work(db).map_err(fault);
            }
            self.open_into(&mut self.db.write())?;
        }
    }

    fn write<T>(self: &Arc<Self>, work: impl FnOnce(&sled::Db) -> sled::Result<T>) -> Result<T, Fault> {
        let result = self.read(|db| watched(|| work(db).and_then(|done| db.flush().map(|_| done))));
        // One failed write makes sled refuse all others.
        result.inspect_err(|_| self.reopen_soon())
    }

    fn reopen_soon(self: &Arc<Self>) {
        self.written_bytes.store(0, Relaxed);
        let archive = Arc::downgrade(self);
        let reopening = std::thread::spawn(move || {
            let Some(archive) = archive.upgrade() else { return };
            let mut db = archive.db.write();
            // Dropping it syncs, and panics if that fails.
            catch_unwind(AssertUnwindSafe(|| drop(db.take()))).ok();
            // Its next user tries again, and reports the fault.
            archive.open_into(&mut db).ok();
        });
        // Pages wait meanwhile, so where a unit test finds them would otherwise depend on timing.
        if cfg!(test) {
            reopening.join().ok();
        }
    }

    fn open_into(&self, db: &mut Option<sled::Db>) -> Result<(), Fault> {
        if db.is_none() {
            // sled's threads let go of the file a moment after the database is dropped.
            if let Ok(file) = File::open(self.path.join("db")) {
                file.lock().and_then(|()| file.unlock())?;
            }
            *db = Some(open_sled(&self.path)?);
        }
        Ok(())
    }
}

fn remove(tree: &sled::Tree, keys: impl RangeBounds<Vec<u8>>) -> sled::Result<()> {
    tree.range(keys).keys().try_for_each(|key| key.and_then(|key| tree.remove(&key).and(settle(tree, &key))))
}
