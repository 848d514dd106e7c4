//! The ledger's keys and values (`docs/reference/formats.md`).

use std::{borrow::Cow, ops::Range};

use minicbor::{Decode, Encode};

use super::{fault, run::Run};
use crate::model::{
    Cursor, Fault, ShardId, ShardMeta,
    compression::{Effort, compress, decompress},
    to_cbor,
};

/// The versions of a value: its content as it is, or as one zstd frame.
const PLAIN: u8 = 1;
const PACKED: u8 = 2;
/// A plain head of a shard whose journal has format 2. A release that knows only format 1 must not go on from
/// such a ledger; it rebuilds it, and stops at the journal.
const HEAD: u8 = 4;
/// What values are cut to. A node of sled has up to 17, and one of over 128 KiB gets a file of its own. If that file cannot
/// be written, sled waits for ever at the next flush, and holds a lock that all its databases share.
pub const PAGE_BYTES: usize = 6 << 10;
/// A larger content stays plain, so no value can make its reader allocate more.
const MAX_PACKED_BYTES: usize = 1 << 20;

/// The first byte of a key. The shard's name, a zero and a big-endian number follow.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Kind {
    /// How many duplicates of some neighbouring events were seen in one segment.
    Copies = b'c',
    Definitions = b'd',
    Head = b'h',
    /// Open events that pin their offsets, a page to a value.
    Pinned = b'i',
    /// One open event, by its number.
    Open = b'o',
    /// Receipts in arrival order. One key per receipt would halve the throughput.
    Page = b'r',
    /// A part of a run of the index.
    Run = b'x',
}

impl Kind {
    pub const ALL: [Self; 7] =
        [Self::Head, Self::Copies, Self::Definitions, Self::Pinned, Self::Open, Self::Run, Self::Page];

    pub fn prefix(self, shard: &str) -> Vec<u8> {
        [&[self as u8], shard.as_bytes(), &[0]].concat()
    }

    pub fn key(self, shard: &str, number: u64) -> Vec<u8> {
        [&[self as u8], shard.as_bytes(), &[0], &number.to_be_bytes()].concat()
    }
}

pub fn shards(db: &sled::Db) -> Result<Vec<ShardId>, Fault> {
    let name = |key: &[u8]| ShardId::parse(str::from_utf8(key.get(1..key.len().checked_sub(9)?)?).ok()?);
    let keys = db.scan_prefix([Kind::Head as u8]).keys();
    keys.map(|key| name(&key.map_err(fault)?).ok_or_else(|| damaged("a key"))).collect()
}

/// A shard's root value. The counts show whether sled has lost any of the others.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Head {
    #[n(0)]
    pub cursor: Cursor,
    #[n(1)]
    pub meta: ShardMeta,
    #[n(2)]
    pub position: i64,
    #[n(3)]
    pub open_events: u64,
    #[n(4)]
    pub segments: Vec<Segment>,
    #[n(5)]
    pub definitions: u64,
    /// `None` in a ledger that release 0.1.0 wrote. Its owner then indexes every page.
    #[n(7)]
    pub index: Option<IndexHead>,
}

impl Head {
    /// Those that have not been forgotten.
    pub fn pages(&self) -> Range<u32> {
        let ends = self.segments.first().zip(self.segments.last());
        ends.map_or(0..0, |(first, last)| first.first_page..last.last_page + 1)
    }

    /// Ascending. Their pages are in the archive.
    pub fn runs(&self) -> &[Run] {
        self.index.as_ref().map_or(&[], |index| &index.runs)
    }

    pub fn receipts(&self) -> u64 {
        self.segments.iter().map(|segment| segment.receipts).sum()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct IndexHead {
    #[n(0)]
    pub runs: Vec<Run>,
    /// The first page that is in no run.
    #[n(1)]
    pub recent_from: u32,
}

/// The pages of one journal segment.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct Segment {
    #[n(0)]
    pub segment: u32,
    #[n(1)]
    pub first_page: u32,
    #[n(2)]
    pub last_page: u32,
    #[n(3)]
    pub receipts: u64,
    /// The length of its last page. Release 0.1.0 kept none.
    #[n(4)]
    pub last_page_bytes: Option<u32>,
}

/// After damage, sled can give a page as it was before its last receipts were added.
pub fn check_whole(segments: &[Segment], number: u32, page: &[u8]) -> Result<(), Fault> {
    let least_bytes = segments.iter().find(|segment| number <= segment.last_page).map_or(0, |segment| {
        if number < segment.last_page { PAGE_BYTES } else { segment.last_page_bytes.unwrap_or(0) as usize }
    });
    if page.len() >= least_bytes { Ok(()) } else { Err(lost_page()) }
}

pub fn lost_page() -> Fault {
    damaged("a page of receipts")
}

/// Every value is a version, a checksum and its content.
pub fn seal(content: &[u8]) -> Vec<u8> {
    seal_as(PLAIN, content)
}

pub fn seal_head(head: &Head) -> Vec<u8> {
    seal_as(HEAD, &to_cbor(head))
}

/// For receipts.
pub fn seal_packed(content: &[u8], effort: Effort) -> Vec<u8> {
    match compress(content, effort) {
        frame if frame.len() <= content.len() && content.len() <= MAX_PACKED_BYTES => seal_as(PACKED, &frame),
        _ => seal(content),
    }
}

fn seal_as(version: u8, stored: &[u8]) -> Vec<u8> {
    [&[version], &crc32fast::hash(stored).to_le_bytes()[..], stored].concat()
}

pub fn unseal(value: &[u8]) -> Result<Cow<'_, [u8]>, Fault> {
    let whole = value.split_first_chunk::<5>();
    let content = match whole.filter(|([_, sum @ ..], stored)| *sum == crc32fast::hash(stored).to_le_bytes())
    {
        Some(([PLAIN | HEAD, ..], content)) => Some(Cow::Borrowed(content)),
        Some(([PACKED, ..], frame)) => decompress(frame, MAX_PACKED_BYTES).map(Cow::Owned),
        _ => None,
    };
    content.ok_or_else(|| damaged("a value's version or checksum"))
}

pub fn decode<'a, T: Decode<'a, ()>>(bytes: &'a [u8]) -> Result<T, Fault> {
    minicbor::decode(bytes).map_err(|_| damaged("a value"))
}

pub fn damaged(what: &str) -> Fault {
    Fault::Ledger(format!("{what} is not what was written"))
}

/// A page is a row of fingerprint, length and encoded event.
pub fn add_to_page(page: &mut Vec<u8>, fingerprint: u64, event: &[u8]) {
    page.extend_from_slice(&fingerprint.to_le_bytes());
    page.extend_from_slice(&(event.len() as u32).to_le_bytes());
    page.extend_from_slice(event);
}

pub fn page_receipts(mut page: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        let (fingerprint, rest) = page.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (event, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        page = rest;
        Some((u64::from_le_bytes(*fingerprint), event))
    })
}
