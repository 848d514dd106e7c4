//! The sled databases in one numbered folder, and what sled needs around it.

use std::{io, panic::catch_unwind, path::Path, sync::Arc};

use parking_lot::RwLock;

use super::{archive::Archive, format::Kind};
use crate::model::{Fault, ShardId};

/// sled's real use is a few times this.
const CACHE_BYTES: u64 = 4 << 20;
/// A node of sled's tree has eight values or more, so eight accesses to each make 64. See [`settle`].
const SETTLING_READS: usize = 7;

/// Locked for writing only while [`Ledger::purge`](super::Ledger::purge) puts a copy in its place.
pub type Shared = Arc<RwLock<Database>>;

pub struct Database {
    /// All that changes. It alone says which values of the archive count.
    pub live: sled::Db,
    pub archive: Arc<Archive>,
}

impl Database {
    pub fn open(folder: &Path) -> Result<Self, Fault> {
        std::thread::scope(|scope| {
            let archive = scope.spawn(|| Archive::open(folder.join("archive")));
            let live = open_sled(folder)?;
            Ok(Self { live, archive: archive.join().expect("sled's panics are caught")? })
        })
    }

    pub fn copy_without(&self, shard: &ShardId, folder: &Path) -> Result<Self, Fault> {
        let (copy, left_out) = (Self::open(folder)?, Kind::ALL.map(|kind| kind.prefix(&shard.to_string())));
        for found in self.live.iter() {
            let (key, value) = found.map_err(fault)?;
            if !left_out.iter().any(|prefix| key.starts_with(prefix)) {
                copy.live.insert(&key, value).map_err(fault)?;
                settle(&self.live, &key).and(settle(&copy.live, &key)).map_err(fault)?;
            }
        }
        copy.live.flush().map_err(fault)?;
        self.archive.copy_to(&copy.archive, &left_out).map(|()| copy)
    }
}

pub fn open_sled(path: &Path) -> Result<sled::Db, Fault> {
    let opened = catch_unwind(|| sled::Config::new().path(path).cache_capacity(CACHE_BYTES).open());
    opened.map_err(|_| Fault::Ledger("sled panicked".into()))?.map_err(fault)
}

/// sled counts a node against its cache only after 64 accesses to that 256th of the cache. Nodes that are
/// used once would pile up by the thousand before any was evicted, so this makes up the accesses.
pub fn settle(tree: &sled::Tree, key: &[u8]) -> sled::Result<()> {
    (0..SETTLING_READS).try_for_each(|_| tree.get(key).map(drop))
}

pub fn fault(error: sled::Error) -> Fault {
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
