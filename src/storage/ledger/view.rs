//! Reads one shard's part of the ledger, by what is on disk alone. It is safe while the shard's owner writes,
//! though two reads may then see different checkpoints.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use super::{
    Database,
    directory::Directory,
    fault,
    format::{self, Head, IndexHead, Kind},
    run::Hash,
};
use crate::model::{Cursor, Definitions, EventState, Fault, ShardId, ShardMeta, Term};

/// A node of sled's tree has eight values or more, so eight accesses to each make 64. See [`settle`].
const SETTLING_READS: usize = 7;

/// Is given each value of a scan, with its number.
type Visitor<'a> = dyn FnMut(u64, &[u8]) -> Result<(), Fault> + 'a;
/// The same for pages of receipts. It says whether to go on.
type PageVisitor<'a> = dyn FnMut(u32, &[u8]) -> Result<bool, Fault> + 'a;

#[derive(Clone)]
pub struct View {
    pub(super) db: Database,
    pub(super) directory: Arc<Directory>,
    pub(super) id: ShardId,
    /// As it stands in keys.
    pub(super) shard: String,
}

/// What the last checkpoint said of the shard as a whole.
pub struct Saved {
    pub cursor: Cursor,
    pub meta: ShardMeta,
    pub position: i64,
    pub receipts: u64,
}

impl View {
    pub(super) fn new(db: Database, directory: Arc<Directory>, shard: &ShardId) -> Self {
        Self { db, directory, id: shard.clone(), shard: shard.to_string() }
    }

    pub fn saved(&self) -> Result<Option<Saved>, Fault> {
        Ok(self.head()?.map(|head| Saved {
            receipts: head.receipts(),
            cursor: head.cursor,
            meta: head.meta,
            position: head.position,
        }))
    }

    pub fn definitions(&self) -> Result<Definitions, Fault> {
        self.get(Kind::Definitions, 0, |bytes| format::decode(bytes)).map(Option::unwrap_or_default)
    }

    /// In source order.
    pub fn open_events(&self) -> Result<Vec<EventState>, Fault> {
        let mut events = Vec::new();
        self.each_open_from(0, |event| {
            events.push(event);
            Ok(true)
        })?;
        Ok(events)
    }

    /// Visits the open events in source order from number `first` on, until `each` returns false.
    pub fn each_open_from(
        &self,
        first: u64,
        mut each: impl FnMut(EventState) -> Result<bool, Fault>,
    ) -> Result<(), Fault> {
        self.merge_open_from(first, &mut each)
    }

    /// Merges the pinned and the parked events. It is not generic, so that it is compiled only once.
    fn merge_open_from(
        &self,
        first: u64,
        each: &mut dyn FnMut(EventState) -> Result<bool, Fault>,
    ) -> Result<(), Fault> {
        let mut pinned: BTreeMap<u64, EventState> = BTreeMap::new();
        self.scan(Kind::Pinned, &mut |_, page| {
            format::page_receipts(page).try_for_each(|(_, bytes)| {
                format::decode(bytes).map(|event: EventState| drop(pinned.insert(event.number, event)))
            })
        })?;
        let mut pinned = pinned.split_off(&first).into_values().peekable();
        for found in self.range(Kind::Open.key(&self.shard, first)..Kind::Open.key(&self.shard, u64::MAX)) {
            let (key, value) = found.map_err(fault)?;
            self.settle(&key)?;
            let parked: EventState = format::decode(&format::unseal(&value)?)?;
            while let Some(earlier) = pinned.next_if(|event| event.number <= parked.number) {
                // An event parked between the two scans is in both, and the later reading is the newer.
                if earlier.number < parked.number && !each(earlier)? {
                    return Ok(());
                }
            }
            if !each(parked)? {
                return Ok(());
            }
        }
        for event in pinned {
            if !each(event)? {
                break;
            }
        }
        Ok(())
    }

    /// As [`Self::each_receipt`], for the receipts that have any of the terms. It reads only their pages, and the
    /// few that are in no run yet.
    pub fn each_receipt_with(
        &self,
        terms: &[Term],
        each: &mut dyn FnMut(EventState) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut visit = |_, page: &[u8]| {
            for (fingerprint, bytes) in format::page_receipts(page) {
                let event: EventState = format::decode(bytes)?;
                if event.terms(fingerprint, &event.operations).any(|term| terms.contains(&term)) {
                    each(event)?;
                }
            }
            Ok(true)
        };
        let (indexed, recent_from) = self.pages_with(terms)?;
        for page in indexed {
            self.with_page(page, &mut |bytes| visit(page, bytes).map(drop))?;
        }
        self.each_page_from(recent_from, &mut visit)
    }

    /// The pages in runs that may have any of the terms, and the first page that is in no run.
    fn pages_with(&self, terms: &[Term]) -> Result<(BTreeSet<u32>, u32), Fault> {
        let index = || Ok::<IndexHead, Fault>(self.head()?.and_then(|head| head.index).unwrap_or_default());
        loop {
            let IndexHead { runs, recent_from, .. } = index()?;
            let found =
                runs.iter().flat_map(|run| terms.iter().map(|term| run.pages_with(self, Hash::of(*term))));
            match found.collect::<Result<Vec<_>, _>>() {
                // The owner has merged or dropped a run meanwhile.
                Err(_) if index()?.runs != runs => {}
                found => return Ok((found?.into_iter().flatten().collect(), recent_from)),
            }
        }
    }

    /// Every receipt whose encoded bytes pass `wanted`, oldest first. One that a
    /// trim is carrying forward can come twice.
    pub fn each_receipt(
        &self,
        wanted: impl Fn(&[u8]) -> bool,
        mut each: impl FnMut(EventState) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.each_page_from(0, &mut |_, page| {
            let mut found = format::page_receipts(page).filter(|(_, event)| wanted(event));
            found.try_for_each(|(_, event)| each(format::decode(event)?)).map(|()| true)
        })
    }

    /// Adds whole pages, from this one on, until there are `enough`. Returns the page to go on from.
    pub fn receipts_from(
        &self,
        first: u32,
        enough: usize,
        into: &mut Vec<EventState>,
    ) -> Result<Option<u32>, Fault> {
        let mut next = None;
        self.each_page_from(first, &mut |number, page| {
            next = (into.len() >= enough).then_some(number);
            for (_, event) in format::page_receipts(page).filter(|_| next.is_none()) {
                into.push(format::decode(event)?);
            }
            Ok(next.is_none())
        })?;
        Ok(next)
    }

    /// Visits the pages of receipts from this one on, until `each` returns false. A start reads no old page, so
    /// this is where the loss of one is noticed.
    pub(super) fn each_page_from(&self, first: u32, each: &mut PageVisitor) -> Result<(), Fault> {
        let Some(head) = self.head()? else { return Ok(()) };
        let check_forgotten = |page: u32| match self.head()? {
            Some(head) if head.pages().contains(&page) => Err(format::lost_page()),
            _ => Ok(()),
        };
        let mut next = first.max(head.pages().start);
        for found in
            self.range(Kind::Page.key(&self.shard, next.into())..Kind::Page.key(&self.shard, u64::MAX))
        {
            let (key, value) = found.map_err(fault)?;
            let (number, page) = (number_of(&key)? as u32, format::unseal(&value)?);
            (next..number).next_back().map_or(Ok(()), check_forgotten)?;
            format::check_whole(&head.segments, number, &page)?;
            self.settle(&key)?;
            if !each(number, &page)? {
                return Ok(());
            }
            next = number + 1;
        }
        (next..head.pages().end).next_back().map_or(Ok(()), check_forgotten)
    }

    /// An encoded event's number, which is its first field.
    pub fn number_in(event: &[u8]) -> Option<u64> {
        let mut decoder = minicbor::Decoder::new(event);
        decoder.array().and_then(|_| decoder.u64()).ok()
    }

    /// Stops when `goes_on` returns false.
    pub fn each_receipt_from_newest(&self, mut goes_on: impl FnMut(EventState) -> bool) -> Result<(), Fault> {
        let mut is_over = false;
        for number in self.head()?.map_or(0..0, |head| head.pages()).rev() {
            self.with_page(number, &mut |page| {
                for (_, event) in format::page_receipts(page).collect::<Vec<_>>().into_iter().rev() {
                    is_over = is_over || !goes_on(format::decode(event)?);
                }
                Ok(())
            })?;
            if is_over {
                break;
            }
        }
        Ok(())
    }

    /// Does nothing if the page has been forgotten.
    pub(super) fn with_page(
        &self,
        number: u32,
        read: &mut dyn FnMut(&[u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.each_page_from(number, &mut |first, page| {
            if first == number { read(page) } else { Ok(()) }.map(|()| false)
        })
    }

    pub(super) fn head(&self) -> Result<Option<Head>, Fault> {
        self.get(Kind::Head, 0, |bytes| format::decode(bytes))
    }

    pub(super) fn get<T>(
        &self,
        kind: Kind,
        number: u64,
        read: impl FnOnce(&[u8]) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        let value = self.db.read().get(kind.key(&self.shard, number)).map_err(fault)?;
        value.map(|value| read(&format::unseal(&value)?)).transpose()
    }

    pub(super) fn scan(&self, kind: Kind, each: &mut Visitor) -> Result<(), Fault> {
        for found in self.all_of(kind) {
            let (key, value) = found.map_err(fault)?;
            self.settle(&key)?;
            each(number_of(&key)?, &format::unseal(&value)?)?;
        }
        Ok(())
    }

    pub(super) fn settle(&self, key: &[u8]) -> Result<(), Fault> {
        settle(&self.db.read(), key)
    }

    /// It holds no lock, so whoever goes through it may use the ledger meanwhile.
    pub(super) fn range(&self, keys: Range<Vec<u8>>) -> sled::Iter {
        self.db.read().range(keys)
    }

    fn all_of(&self, kind: Kind) -> sled::Iter {
        self.db.read().scan_prefix(kind.prefix(&self.shard))
    }
}

/// sled counts a node against its cache only after 64 accesses to that 256th of the cache. Nodes that are
/// used once would pile up by the thousand before any was evicted, so this makes up the accesses.
pub(super) fn settle(db: &sled::Db, key: &[u8]) -> Result<(), Fault> {
    (0..SETTLING_READS).try_for_each(|_| db.get(key).map(drop)).map_err(fault)
}

fn number_of(key: &[u8]) -> Result<u64, Fault> {
    key.last_chunk().map(|number| u64::from_be_bytes(*number)).ok_or_else(|| format::damaged("a key"))
}
