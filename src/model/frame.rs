//! One journal record: four fixed bytes, a header, then entries.

use std::fmt;

use bytes::Bytes;
use minicbor::{Decode, Decoder, Encode};

use super::{Code, Digest, Entry, Fault, push_cbor};

const MAGIC: &[u8; 3] = b"OBJ";
/// Version 2 only adds to version 1. Its number stops a reader that would ignore the additions.
pub const JOURNAL_VERSION: u8 = 2;

/// Stands in the journal, the ledger and the commit metadata, so that an empty or different
/// journal is never taken for a first start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct JournalId {
    /// Raised when a person replaces the journal. Evidence of an earlier one then counts no more.
    #[n(0)]
    pub generation: u32,
    #[n(1)]
    pub random: u64,
}

impl fmt::Display for JournalId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{:016x}", self.generation, self.random)
    }
}

impl JournalId {
    /// What a journal has in common with the copies that erasures make of it.
    pub fn lineage(self) -> u32 {
        (self.random >> 32) as u32
    }

    pub fn successor(self, random: u32) -> Self {
        let random = u64::from(self.lineage()) << 32 | u64::from(random);
        Self { generation: self.generation.saturating_add(1), random }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (generation, random) = text.split_once('-')?;
        Some(Self { generation: generation.parse().ok()?, random: u64::from_str_radix(random, 16).ok()? })
    }
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Header {
    #[n(0)]
    pub journal: JournalId,
    #[n(1)]
    pub epoch: u64,
    /// Its place among the valid records, from 1, as its writer counts.
    #[n(2)]
    pub sequence: u64,
    /// How many valid records its writer knew to be durable. A reader that has fewer has lost some.
    #[n(3)]
    pub confirmed: u64,
    /// The link of the valid record before it. An `Open` cannot know that, and has none until it is copied.
    #[n(4)]
    pub previous: Option<Digest>,
    /// The segment that this record starts. A reader may begin here.
    #[n(5)]
    pub base: Option<u32>,
    #[n(6)]
    pub open: Option<Owner>,
}

/// Who wrote an `Open`.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Owner {
    /// Where it answers, or the command that opened the journal.
    #[n(0)]
    pub address: String,
    #[n(1)]
    pub cluster: Option<String>,
}

pub struct Frame<'a> {
    pub header: Header,
    entries: &'a [u8],
}

impl<'a> Frame<'a> {
    /// `entries` are encoded, one after another.
    pub fn write(header: &Header, entries: &[u8]) -> Bytes {
        let mut bytes = Vec::with_capacity(96 + entries.len());
        bytes.extend_from_slice(MAGIC);
        bytes.push(JOURNAL_VERSION);
        push_cbor(&mut bytes, header);
        bytes.extend_from_slice(entries);
        bytes.into()
    }

    pub fn read(bytes: &'a [u8]) -> Result<Self, Fault> {
        match bytes.strip_prefix(MAGIC) {
            Some([1..=JOURNAL_VERSION, rest @ ..]) => {
                let mut decoder = Decoder::new(rest);
                let header = decoder.decode().map_err(unreadable)?;
                Ok(Self { header, entries: &rest[decoder.position()..] })
            }
            Some([version, ..]) => Err(Fault::stop(
                Code::JournalVersion,
                format!(
                    "the journal holds a record of format {version}, and this release reads formats up to \
                     {JOURNAL_VERSION}. Nothing was changed. Run the release that wrote it."
                ),
            )),
            _ => Err(Fault::journal_damaged("the journal holds a record that Oncebox did not write")),
        }
    }

    pub fn entries(&self) -> Result<Vec<Entry>, Fault> {
        self.each_entry().collect()
    }

    /// Go no further than the first error.
    pub fn each_entry(&self) -> impl Iterator<Item = Result<Entry, Fault>> {
        let mut decoder = Decoder::new(self.entries);
        std::iter::from_fn(move || {
            (decoder.position() < self.entries.len()).then(|| decoder.decode().map_err(unreadable))
        })
    }
}

fn unreadable(error: minicbor::decode::Error) -> Fault {
    Fault::journal_damaged(format_args!("a journal record cannot be read ({error})"))
}

/// A reader's place in a journal: the last valid record. Only the ledger stores it, since no entry
/// may refer to another by journal offset.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Cursor {
    #[n(0)]
    pub journal: JournalId,
    #[n(1)]
    pub epoch: u64,
    #[n(2)]
    pub sequence: u64,
    /// What the next record must name as `previous`.
    #[n(3)]
    pub link: Digest,
    #[n(4)]
    pub offset: i64,
    /// The digest of the record's bytes.
    #[n(5)]
    pub record: Digest,
    /// Each segment read, with the offset of its base: where a trim may cut.
    #[n(6)]
    pub bases: Vec<(u32, i64)>,
    /// From the latest `Open`.
    #[n(7)]
    pub owner: Owner,
}

impl Cursor {
    /// The offset at which a reader must start to have this segment.
    pub fn base_of(&self, segment: u32) -> Option<i64> {
        self.bases.iter().take_while(|(other, _)| *other <= segment).last().map(|(_, offset)| *offset)
    }

    /// The links before and of the record that it has just reached, as they were before any erasure
    /// copied it. `last` is the second of those for the record before, if that was read.
    pub fn first_links(&self, header: &Header, entries: &[Entry], last: Option<Digest>) -> (Digest, Digest) {
        match entries.last() {
            Some(Entry::Copied { previous, link }) => (*previous, *link),
            _ => (last.or(header.previous).unwrap_or_default(), self.link),
        }
    }
}
