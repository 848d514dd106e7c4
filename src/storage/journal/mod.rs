//! The ordered, durable log of one shard, and the body store beside it. What the records mean, and
//! which are valid, is the engine's business.

mod body_files;
mod kafka;
mod local;

use std::{
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use body_files::{BodyFiles, StoredBody};
use bytes::Bytes;
use futures_util::future::BoxFuture;
pub use kafka::{KafkaJournal, journal_partition, journal_topic, own_topics};
pub use local::LocalJournal;
#[cfg(fuzzing)]
pub use local::{frame, scan_frames};
use parking_lot::Mutex;

use crate::model::{Body, BodyRef, Fault, ShardId};

/// How many records, or bytes of them, [`Journal::append_all`] has out at a time.
const BATCH: (usize, usize) = (2_000, 4 << 20);

pub type Reader<'a> = &'a mut dyn FnMut(i64, &[u8]) -> Result<(), Fault>;
pub type Writer<'a> = &'a mut dyn FnMut(Bytes) -> Result<(), Fault>;
/// Says whether to read on.
pub type Browser<'a> = &'a mut dyn FnMut(i64, &[u8]) -> Result<bool, Fault>;

/// Where a read of a local journal ended, so that the next need not pass over that file's start again.
#[derive(Clone, Copy, Default)]
pub struct Bookmark {
    /// The first offset of the file.
    file: i64,
    offset: i64,
    byte: u64,
}

/// The methods that return no future block.
pub trait Journal: Send + Sync {
    /// The offsets that it holds, as of now. Empty if it was never made.
    fn bounds(&self) -> Result<Range<i64>, Fault>;

    fn read(&self, offsets: Range<i64>, each: Reader<'_>) -> Result<(), Fault>;

    /// [`Self::bounds`], for a reader that must not hold up the writer.
    fn durable_bounds(&self) -> Result<Range<i64>, Fault> {
        self.bounds()
    }

    /// [`Self::read`], for a reader that stops and comes back.
    fn read_on(&self, offsets: Range<i64>, _: &mut Bookmark, each: Browser<'_>) -> Result<(), Fault> {
        until_refused(each, |each| self.read(offsets, each))
    }

    /// Makes it if need be, and checks that it will keep what it is given.
    fn prepare(&self, partitions: u32) -> Result<(), Fault>;

    /// Durable, in order, with each record's offset. After an error any of them may be there.
    fn append(self: Arc<Self>, records: Vec<Bytes>) -> BoxFuture<'static, Result<Vec<i64>, Fault>>;

    /// Durably appends all that `records` writes, which starts with a base and may not fit in memory.
    fn append_all(
        self: Arc<Self>,
        records: &mut dyn FnMut(Writer<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let append = |batch| tokio::runtime::Handle::current().block_on(self.clone().append(batch)).map(drop);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        records(&mut |record| {
            bytes += record.len();
            batch.push(record);
            if batch.len() < BATCH.0 && bytes < BATCH.1 {
                return Ok(());
            }
            bytes = 0;
            append(std::mem::take(&mut batch))
        })?;
        append(batch)
    }

    /// Lets a new journal be appended after this one, however damaged it is.
    fn start_afresh(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// Saves its bytes as they are into `dir`, before a person has it replaced.
    fn set_aside(&self, dir: &Path) -> Result<(), Fault>;

    /// Deletes what lies before the base at `offset`.
    fn cut(&self, offset: i64) -> Result<(), Fault>;

    /// The body store on this disk: the only copy for a local journal, else a copy of Kafka's.
    fn bodies(&self) -> &Mutex<BodyFiles>;

    /// Has the store reclaim the bytes of deleted bodies, where it would not by itself. It does not block.
    fn reclaim_bodies(&self) {}

    /// Brings [`Self::bodies`] up to date, with all of `needed` if the store has them.
    fn fetch_bodies(&self, needed: &mut dyn Iterator<Item = BodyRef>) -> Result<(), Fault>;

    fn store_bodies(&self, bodies: &[Body], now_ms: i64) -> Result<(), Fault>;

    fn delete_bodies(&self, bodies: &[StoredBody]) -> Result<(), Fault>;
}

/// Only a fault ends a read early, so this makes one and takes it back.
fn until_refused(each: Browser<'_>, read: impl FnOnce(Reader<'_>) -> Result<(), Fault>) -> Result<(), Fault> {
    let mut goes_on = true;
    let result = read(&mut |offset, bytes| {
        goes_on = each(offset, bytes)?;
        if goes_on { Ok(()) } else { Err(Fault::Fenced) }
    });
    if goes_on { result } else { Ok(()) }
}

/// The shards that have a folder in `dir`.
pub fn shards_in(dir: &Path) -> Vec<ShardId> {
    let names = std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| ShardId::parse(name.to_str()?)).collect()
}

/// The files of `dir` named `<number>.<extension>`, in order.
fn numbered_files(dir: &Path, extension: &str) -> std::io::Result<Vec<(u64, PathBuf)>> {
    let mut files = Vec::new();
    let entries = match std::fs::read_dir(dir) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(files),
        entries => entries?,
    };
    for entry in entries {
        let path = entry?.path();
        let number = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
        files.extend(
            number
                .filter(|_| path.extension().is_some_and(|found| found == extension))
                .map(|number| (number, path)),
        );
    }
    files.sort();
    Ok(files)
}

/// A new file survives a power loss only once the folders that name it are synced too.
fn create_durably(dir: &Path, name: &str) -> std::io::Result<std::fs::File> {
    let missing =
        dir.ancestors().take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists()).count();
    std::fs::create_dir_all(dir)?;
    let file =
        std::fs::File::options().read(true).write(true).create(true).truncate(true).open(dir.join(name))?;
    for folder in dir.ancestors().take(missing + 1).filter(|folder| !folder.as_os_str().is_empty()) {
        std::fs::File::open(folder)?.sync_all()?;
    }
    Ok(file)
}
