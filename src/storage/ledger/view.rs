//! Reads one shard's part of the ledger, by what is on disk alone. It is safe while the shard's owner writes,
//! though two reads may then see different checkpoints.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use super::{
    archive::{Archive, Series},
    database::{Shared, fault, settle},
    directory::Directory,
    format::{self, Head, Kind},
};
use crate::model::{Cursor, Definitions, EventState, Fault, ShardId, ShardMeta};

/// Is given each value of a scan, with its number.
type Visitor<'a> = dyn FnMut(u64, &[u8]) -> Result<(), Fault> + 'a;

#[derive(Clone)]
pub struct View {
    pub(super) db: Shared,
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
    pub(super) fn new(db: Shared, directory: Arc<Directory>, shard: &ShardId) -> Self {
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

    pub(super) fn head(&self) -> Result<Option<Head>, Fault> {
        self.get(Kind::Head, 0, |bytes| format::decode(bytes))
    }

    pub(super) fn get<T>(
        &self,
        kind: Kind,
        number: u64,
        read: impl FnOnce(&[u8]) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        let key = kind.key(&self.shard, number);
        let value = self.db.read().live.get(&key).map_err(fault)?;
        self.settle(&key)?;
        value.map(|value| read(&format::unseal(&value)?)).transpose()
    }

    pub(super) fn get_archived<T>(
        &self,
        kind: Kind,
        era: u32,
        number: u64,
        read: impl FnOnce(&[u8]) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        let value = self.in_archive(kind, era, |archive, series| archive.get(series, number))?;
        value.map(|value| read(&format::unseal(&value)?)).transpose()
    }

    /// No copy takes the database's place while `work` runs.
    pub(super) fn in_archive<T>(
        &self,
        kind: Kind,
        era: u32,
        work: impl FnOnce(&Arc<Archive>, Series) -> T,
    ) -> T {
        work(&self.db.read().archive, Series { kind, shard: &self.shard, era })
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
        settle(&self.db.read().live, key).map_err(fault)
    }

    /// It holds no lock, so whoever goes through it may use the ledger meanwhile.
    pub(super) fn range(&self, keys: Range<Vec<u8>>) -> sled::Iter {
        self.db.read().live.range(keys)
    }

    fn all_of(&self, kind: Kind) -> sled::Iter {
        self.db.read().live.scan_prefix(kind.prefix(&self.shard))
    }
}

fn number_of(key: &[u8]) -> Result<u64, Fault> {
    key.last_chunk().map(|number| u64::from_be_bytes(*number)).ok_or_else(|| format::damaged("a key"))
}
