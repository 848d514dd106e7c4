//! One sorted run of the index: for some neighbouring pages of receipts, which page has which term.
//!
//! It is written once, as the parts of its filter and then blocks of entries (`docs/reference/formats.md`).

use std::ops::Range;

use minicbor::{Decode, Encode};
use xorf::{Filter, Xor8};

use super::{
    View,
    format::{self, Kind, PAGE_BYTES, seal},
};
use crate::model::{Fault, Term};

/// How many pages a run can be for. Each run is for one aligned stretch, and replaces the smaller ones in it.
pub const SIZES: [u32; 3] = [64, 512, 1 << PAGE_BITS];
const PAGE_BITS: u32 = 13;
const HASH_BITS: u32 = 30;
const ENTRIES_PER_BLOCK: usize = 512;

/// The part of a term that the index keeps. Others may share it, so a hit is checked against the receipt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hash(u32);

impl Hash {
    pub fn of(term: Term) -> Self {
        // The odd kinds are those that a record is looked up by.
        let (hash, kind) = match term {
            Term::Event(hash) => (hash, 1),
            Term::LastVersion(hash) => (hash, 3),
            Term::Operation(hash) => (hash, 0),
            Term::KafkaKey(hash) | Term::Field(hash) => (hash, 2),
        };
        Self(((hash << 2 | kind) % (1 << HASH_BITS)) as u32)
    }

    /// Only these are in a run's filter. A search by a key is rare enough to read a block of each run.
    pub fn is_filtered(self) -> bool {
        self.0 & 1 == 1
    }

    /// For a hash table, which takes its tags from the top bits and its slots from the bottom ones.
    pub fn spread(self) -> u64 {
        (self.wide() >> 2).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    /// What a filter holds beside the hash if several pages have it.
    fn repeated(self) -> u64 {
        self.wide() | 1 << HASH_BITS
    }

    fn wide(self) -> u64 {
        self.0.into()
    }
}

/// A hash, and a page that has it.
pub type Entry = (Hash, u32);

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Run {
    #[n(0)]
    first_page: u32,
    #[n(1)]
    size: u32,
    #[n(2)]
    filter_parts: u32,
    #[n(3)]
    blocks: u32,
    /// Of its pages in the archive. See [`Series`](super::archive::Series).
    #[n(4)]
    pub era: u32,
    /// No receipt in its pages, or in earlier ones, has changed after this.
    #[n(5)]
    pub latest_ms: i64,
}

/// Which filtered hashes a run has. It is wrong about one in 256 of those that the run lacks, which is
/// enough behind the [sieve](super::sieve).
pub struct RunFilter(Xor8);

impl RunFilter {
    pub fn may_have(&self, hash: Hash) -> bool {
        self.0.contains(&hash.wide())
    }

    pub fn may_repeat(&self, hash: Hash) -> bool {
        self.0.contains(&hash.repeated())
    }

    /// The entries are sorted and distinct.
    fn of(entries: &[Entry]) -> Self {
        let mut keys = Vec::new();
        for same in entries.chunk_by(|a, b| a.0 == b.0).filter(|same| same[0].0.is_filtered()) {
            keys.push(same[0].0.wide());
            keys.extend((same.len() > 1).then(|| same[0].0.repeated()));
        }
        Self(Xor8::from(keys))
    }

    fn to_bytes(&self) -> Vec<u8> {
        [&self.0.seed.to_le_bytes(), &self.0.fingerprints[..]].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (seed, cells) = bytes.split_first_chunk()?;
        let fingerprints: Box<[u8]> = cells.into();
        let block_length = Some(fingerprints.len() / 3).filter(|length| *length > 0)?;
        Some(Self(Xor8 { seed: u64::from_le_bytes(*seed), block_length, fingerprints }))
    }
}

impl Run {
    /// Stores a run for `pages`: one of the largest size in the archive, and any other with the batch.
    pub fn write(
        view: &View,
        pages: Range<u32>,
        (era, latest_ms): (u32, i64),
        mut entries: Vec<Entry>,
        batch: &mut sled::Batch,
    ) -> Result<(Self, RunFilter), Fault> {
        entries.sort_unstable_by_key(|(hash, page)| hash.wide() << u32::BITS | u64::from(*page));
        entries.dedup();
        let filter = RunFilter::of(&entries);
        let bytes = filter.to_bytes();
        let run = Self {
            first_page: pages.start,
            size: pages.len() as u32,
            filter_parts: bytes.len().div_ceil(PAGE_BYTES) as u32,
            blocks: entries.len().div_ceil(ENTRIES_PER_BLOCK).max(1) as u32,
            era,
            latest_ms,
        };
        let mut rest = &entries[..];
        let blocks = (0..run.blocks).map(|block| {
            let own;
            (own, rest) = rest.split_at(rest.partition_point(|(hash, _)| run.block_of(*hash) <= block));
            seal(&run.encode(own))
        });
        let values = bytes.chunks(PAGE_BYTES).map(seal).chain(blocks);
        if run.is_archived() {
            view.in_archive(Kind::Run, era, |archive, series| {
                archive.put(series, run.number(0), values.collect())
            })?;
        } else {
            run.live_keys(view).zip(values).for_each(|(key, value)| batch.insert(key, value));
        }
        Ok((run, filter))
    }

    pub fn pages(&self) -> Range<u32> {
        self.first_page..self.first_page + self.size
    }

    pub fn most_entries(&self) -> usize {
        self.blocks as usize * ENTRIES_PER_BLOCK
    }

    /// Of its values, unless they are in the archive.
    pub fn live_keys(&self, view: &View) -> impl Iterator<Item = Vec<u8>> {
        let places = if self.is_archived() { 0 } else { self.filter_parts + self.blocks };
        (0..places).map(|place| Kind::Run.key(&view.shard, self.number(place)))
    }

    /// If this is the first run, the archive needs no value of a run before this number.
    pub fn first_archived_number(&self) -> u64 {
        Self { size: SIZES[2], first_page: self.first_page - self.first_page % SIZES[2], ..*self }.number(0)
    }

    fn is_archived(&self) -> bool {
        self.size == SIZES[2]
    }

    pub fn filter(&self, view: &View) -> Result<RunFilter, Fault> {
        let parts = (0..self.filter_parts).map(|part| self.value(view, part, |bytes| Ok(bytes.to_vec())));
        RunFilter::from_bytes(&parts.collect::<Result<Vec<_>, _>>()?.concat()).ok_or_else(missing)
    }

    /// Ascending.
    pub fn pages_with(&self, view: &View, hash: Hash) -> Result<Vec<u32>, Fault> {
        let entries = self.block(view, self.block_of(hash))?;
        Ok(entries.into_iter().filter(|(other, _)| *other == hash).map(|(_, page)| page).collect())
    }

    pub fn add_entries_to(&self, view: &View, entries: &mut Vec<Entry>) -> Result<(), Fault> {
        (0..self.blocks).try_for_each(|block| self.block(view, block).map(|block| entries.extend(block)))
    }

    fn block_of(&self, hash: Hash) -> u32 {
        ((hash.wide() * u64::from(self.blocks)) >> HASH_BITS) as u32
    }

    /// Each entry is one number, and is stored as its distance from the one before.
    fn encode(&self, entries: &[Entry]) -> Vec<u8> {
        let (mut bytes, mut last) = (Vec::with_capacity(4 * entries.len()), 0);
        for number in
            entries.iter().map(|(hash, page)| hash.wide() << PAGE_BITS | u64::from(page - self.first_page))
        {
            let distance = number - std::mem::replace(&mut last, number);
            leb128::write::unsigned(&mut bytes, distance).expect("a vector takes everything");
        }
        bytes
    }

    fn block(&self, view: &View, block: u32) -> Result<Vec<Entry>, Fault> {
        self.value(view, self.filter_parts + block, |mut bytes| {
            let (mut entries, mut number) = (Vec::with_capacity(bytes.len() / 2), 0u64);
            while !bytes.is_empty() {
                number = number.wrapping_add(leb128::read::unsigned(&mut bytes).map_err(|_| missing())?);
                entries.push((
                    Hash((number >> PAGE_BITS) as u32),
                    self.first_page + (number % (1 << PAGE_BITS)) as u32,
                ));
            }
            Ok(entries)
        })
    }

    fn value<T>(
        &self,
        view: &View,
        place: u32,
        read: impl FnOnce(&[u8]) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let value = match self.is_archived() {
            true => view.get_archived(Kind::Run, self.era, self.number(place), read),
            false => view.get(Kind::Run, self.number(place), read),
        };
        value?.ok_or_else(missing)
    }

    /// Runs of one size lie together, so that the small ones, which come and go, do not disturb the large.
    fn number(&self, place: u32) -> u64 {
        u64::from(self.size.trailing_zeros()) << 56 | u64::from(self.first_page) << 24 | u64::from(place)
    }
}

fn missing() -> Fault {
    format::damaged("a run of the index")
}
