//! One filter over the receipts of all shards, so that a new event is seen to be new without asking each shard's
//! index.
//!
//! It is a row of Bloom filters, of which only the last still grows. They are saved as files now and then, with a
//! mark of how far each shard is in them, and a shard that opens adds what came after its mark.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufWriter, Write},
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use minicbor::{Decode, Encode};
use parking_lot::{Mutex, RwLock};

use super::format;
use crate::model::{JournalId, to_cbor};

/// A fingerprint sets one bit in each word of one block, so a look costs one miss of the processor's cache.
const WORDS: usize = 8;
/// That is 2 bytes for each. A full filter is wrong about one in 1,100 of the fingerprints that it lacks.
const FINGERPRINTS_PER_BLOCK: u64 = 32;
/// A new filter takes as many fingerprints as the others have together, within these bounds.
const CAPACITIES: (u64, u64) = (if cfg!(test) { 1 << 10 } else { 1 << 18 }, 1 << 23);
/// How often a filter is saved while it fills.
const SAVES_PER_FILTER: u64 = 16;
const LIST: &str = "list";

pub struct Sieve {
    dir: PathBuf,
    /// In the order of the list's filters.
    bits: RwLock<Vec<Bits>>,
    list: Mutex<List>,
}

/// How far the sieve has one shard's receipts. The journal alone decides these numbers, so they outlast a rebuild.
#[derive(Clone, Copy, PartialEq, Encode, Decode)]
pub struct Mark {
    #[n(0)]
    pub journal: JournalId,
    /// A segment, and how many of its receipts.
    #[n(1)]
    pub reached: (u32, u64),
    /// The receipts of earlier segments are forgotten.
    #[n(2)]
    pub first_segment: u32,
}

#[derive(Default, Encode, Decode)]
struct List {
    #[n(0)]
    filters: Vec<Filter>,
    #[n(1)]
    marks: BTreeMap<String, Mark>,
    #[cbor(skip)]
    is_changed: bool,
}

#[derive(Encode, Decode)]
struct Filter {
    #[n(0)]
    number: u64,
    #[n(1)]
    capacity: u64,
    #[n(2)]
    count: u64,
    /// For each shard that has receipts in it, the lineage of its journal and the last segment that they are from.
    #[n(3)]
    shards: BTreeMap<String, (u32, u32)>,
    /// The count and the checksum of its file.
    #[n(4)]
    saved: Option<(u64, u32)>,
}

impl Filter {
    fn file_name(&self, count: u64) -> String {
        format!("{}-{count}", self.number)
    }
}

#[derive(Default)]
#[repr(align(64))]
struct Block([AtomicU64; WORDS]);

struct Bits(Vec<Block>);

impl Bits {
    fn with_capacity(capacity: u64) -> Self {
        Self((0..capacity / FINGERPRINTS_PER_BLOCK).map(|_| Block::default()).collect())
    }

    fn places(&self, fingerprint: u64) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let (block, mixed) =
            (fingerprint as usize & (self.0.len() - 1), fingerprint.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        (0..).zip(&self.0[block].0).map(move |(word, bits)| (bits, 1 << (mixed >> (58 - 6 * word) & 63)))
    }

    fn has(&self, fingerprint: u64) -> bool {
        self.places(fingerprint).fold(0, |missing, (word, bit)| missing | bit & !word.load(Relaxed)) == 0
    }

    /// There is one writer at a time.
    fn add(&self, fingerprint: u64) {
        self.places(fingerprint).for_each(|(word, bit)| word.store(word.load(Relaxed) | bit, Relaxed));
    }

    fn words(&self) -> impl Iterator<Item = &AtomicU64> {
        self.0.iter().flat_map(|block| &block.0)
    }
}

impl Sieve {
    /// If any file is missing or damaged it starts empty, and each shard adds all its receipts again.
    pub fn open(dir: PathBuf) -> Self {
        let read_bits = |filter: &Filter| {
            let (count, sum) = filter.saved?;
            let bytes = std::fs::read(dir.join(filter.file_name(count)))
                .ok()
                .filter(|bytes| crc32fast::hash(bytes) == sum)?;
            let bits = Bits::with_capacity(filter.capacity);
            bits.words()
                .zip(bytes.as_chunks().0)
                .for_each(|(word, bytes)| word.store(u64::from_le_bytes(*bytes), Relaxed));
            Some(bits)
        };
        let read = || {
            let list: List =
                format::decode(&format::unseal(&std::fs::read(dir.join(LIST)).ok()?).ok()?).ok()?;
            Some((list.filters.iter().map(read_bits).collect::<Option<Vec<_>>>()?, list))
        };
        let (bits, list) = read().unwrap_or_default();
        Self { dir, bits: RwLock::new(bits), list: Mutex::new(list) }
    }

    pub fn may_have(&self, fingerprint: u64) -> bool {
        self.bits.read().iter().fold(false, |found, bits| found | bits.has(fingerprint))
    }

    pub fn mark(&self, shard: &str) -> Option<Mark> {
        self.list.lock().marks.get(shard).copied()
    }

    /// Adds the fingerprints of receipts from one segment of the shard's journal.
    pub fn add(
        &self,
        shard: &str,
        journal: JournalId,
        segment: u32,
        fingerprints: impl Iterator<Item = u64>,
    ) {
        let (mut list, mut fingerprints) = (self.list.lock(), fingerprints.peekable());
        while fingerprints.peek().is_some() {
            if list.filters.last().is_none_or(|last| last.count >= last.capacity) {
                let capacity =
                    list.filters.iter().map(|filter| filter.count).sum::<u64>().next_power_of_two();
                let capacity = capacity.clamp(CAPACITIES.0, CAPACITIES.1);
                let number = list.filters.last().map_or(0, |last| last.number + 1);
                list.filters.push(Filter {
                    number,
                    capacity,
                    count: 0,
                    shards: BTreeMap::new(),
                    saved: None,
                });
                self.bits.write().push(Bits::with_capacity(capacity));
            }
            // A rebuild adds every receipt again. It need not be in two filters that both outlive it.
            let outlives = |filter: &Filter| {
                filter
                    .shards
                    .get(shard)
                    .is_some_and(|(lineage, last)| *lineage == journal.lineage() && *last >= segment)
            };
            let last = list.filters.last_mut().expect("one has room");
            if !outlives(last) {
                last.shards.insert(shard.to_owned(), (journal.lineage(), segment));
            }
            let all = self.bits.read();
            let lasting: Vec<&Bits> =
                all.iter().zip(&list.filters).filter(|(_, it)| outlives(it)).map(|(bits, _)| bits).collect();
            let (last, bits) = list.filters.last_mut().zip(all.last()).expect("one has room");
            let new = fingerprints
                .by_ref()
                .filter(|fingerprint| !lasting.iter().any(|bits| bits.has(*fingerprint)));
            for fingerprint in new.take((last.capacity - last.count) as usize) {
                bits.add(fingerprint);
                last.count += 1;
            }
        }
    }

    /// All the shard's receipts up to the mark have been added.
    pub fn advance(&self, shard: &str, mut mark: Mark) {
        let mut list = self.list.lock();
        let old = list.marks.get(shard).copied().filter(|old| old.journal == mark.journal);
        mark.reached = old.map_or(mark.reached, |old| old.reached.max(mark.reached));
        if old == Some(mark) {
            return;
        }
        list.marks.insert(shard.to_owned(), mark);
        list.is_changed = true;
        let List { filters, marks, .. } = &mut *list;
        let is_forgotten = |(shard, (lineage, last)): (&String, &(u32, u32))| {
            marks
                .get(shard)
                .is_some_and(|mark| mark.journal.lineage() != *lineage || mark.first_segment > *last)
        };
        let full = filters.len().saturating_sub(1);
        if let Some(place) = filters[..full].iter().position(|filter| filter.shards.iter().all(is_forgotten))
        {
            filters.remove(place);
            self.bits.write().remove(place);
        }
        let unsaved = |filter: &Filter| filter.count - filter.saved.map_or(0, |(count, _)| count);
        if filters.iter().any(|filter| unsaved(filter) >= filter.capacity / SAVES_PER_FILTER) {
            self.write(&mut list).ok();
        }
    }

    /// Spares the next start some reading. Nothing depends on it.
    pub fn save(&self) -> io::Result<()> {
        let mut list = self.list.lock();
        if list.is_changed { self.write(&mut list) } else { Ok(()) }
    }

    fn write(&self, list: &mut List) -> io::Result<()> {
        std::fs::create_dir_all(&self.dir)?;
        let mut kept = vec![LIST.to_owned()];
        for (filter, bits) in list.filters.iter_mut().zip(self.bits.read().iter()) {
            kept.push(filter.file_name(filter.count));
            if filter.saved.is_some_and(|(count, _)| count == filter.count) {
                continue;
            }
            let mut file = BufWriter::with_capacity(
                1 << 16,
                File::create(self.dir.join(filter.file_name(filter.count)))?,
            );
            let mut sum = crc32fast::Hasher::new();
            for block in &bits.0 {
                let bytes = block.0.each_ref().map(|word| word.load(Relaxed).to_le_bytes());
                sum.update(bytes.as_flattened());
                file.write_all(bytes.as_flattened())?;
            }
            file.flush()?;
            filter.saved = Some((filter.count, sum.finalize()));
        }
        let unfinished = self.dir.join("unfinished");
        std::fs::write(&unfinished, format::seal(&to_cbor(&*list)))?;
        std::fs::rename(unfinished, self.dir.join(LIST))?;
        list.is_changed = false;
        let files = std::fs::read_dir(&self.dir)?.flatten();
        files
            .filter(|file| !kept.iter().any(|name| file.file_name() == **name))
            .try_for_each(|file| std::fs::remove_file(file.path()))
    }
}
