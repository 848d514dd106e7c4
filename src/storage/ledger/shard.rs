//! One shard's part of the ledger, for its owner: atomic checkpoints in, receipts out.
//!
//! Receipts are packed into pages in arrival order. A small index in memory maps a fingerprint to
//! its page, and the page confirms it.

use foldhash::HashMap;
use hashbrown::HashTable;
use parking_lot::Mutex;

use super::{
    View, fault,
    format::{self, Head, Kind, Segment, seal, seal_packed},
};
use crate::{
    engine::{Checkpoint, Receipt, Replay, State},
    model::{Classification, Cursor, EventState, Fault, SUPERSEDING, to_cbor},
};

const PAGE_BYTES: usize = 6 << 10;
/// Pages per step of a trim, which shares the shard's time with live traffic.
const TRIM_PAGES: u32 = 32;

pub struct ShardLedger {
    view: View,
    /// Half of a fingerprint, and a page number.
    index: HashTable<(u32, u32)>,
    /// The same for receipts of which only the latest counts. A busy key has too many for `index`.
    latest: HashMap<u64, u32>,
    segments: Vec<Segment>,
    /// The last page, which is written again until it is full.
    tail: Vec<u8>,
    /// The full page that was read last. Copies mostly come in the order of their events.
    last_read: Mutex<Option<(u32, Vec<u8>)>>,
    pinned_pages: u64,
    definitions: u64,
    unpinned: Numbers,
}

/// A set of event numbers, which mostly come in runs: a bit for each, by their 64ths.
#[derive(Default)]
struct Numbers {
    words: HashMap<u64, u64>,
    count: u64,
}

impl Numbers {
    /// Returns whether it was there before.
    fn set(&mut self, number: u64, is_there: bool) -> bool {
        let (word, bit) = (self.words.entry(number / 64).or_default(), 1 << (number % 64));
        let was_there = *word & bit != 0;
        *word = if is_there { *word | bit } else { *word & !bit };
        if *word == 0 {
            self.words.remove(&(number / 64));
        }
        self.count = self.count + u64::from(is_there) - u64::from(was_there);
        was_there
    }
}

impl ShardLedger {
    pub fn open(view: View) -> Result<Self, Fault> {
        let segments = view.head()?.map(|head| head.segments).unwrap_or_default();
        let receipts: u64 = segments.iter().map(|segment| segment.receipts).sum();
        let mut ledger =
            Self { segments, definitions: view.definitions()?.count(), ..Self::empty(view.clone()) };
        let mut found = 0;
        view.scan(Kind::Page, &mut |page, bytes| {
            for (fingerprint, receipt) in format::page_receipts(bytes) {
                ledger.index_receipt(fingerprint, receipt, page as u32);
                found += 1;
            }
            bytes.clone_into(&mut ledger.tail);
            Ok(())
        })?;
        if found != receipts {
            return Err(format::damaged("the number of receipts"));
        }
        view.scan(Kind::Pinned, &mut |page, _| {
            ledger.pinned_pages = page + 1;
            Ok(())
        })?;
        view.scan(Kind::Open, &mut |number, _| {
            ledger.unpinned.set(number, true);
            Ok(())
        })?;
        Ok(ledger)
    }

    /// The state and the journal position of the last checkpoint.
    pub fn replay(&self) -> Result<Replay, Fault> {
        self.replay_into(State::default())
    }

    /// The same, in a state that is empty so far.
    pub fn replay_into(&self, mut state: State) -> Result<Replay, Fault> {
        let (head, mut open) = (self.view.head()?, 0);
        if let Some(head) = &head {
            (state.meta, state.definitions) = (head.meta.clone(), self.view.definitions()?);
        }
        self.view.each_open_from(0, |event| {
            state.restore_event(event);
            open += 1;
            Ok(true)
        })?;
        match head {
            None if open == 0 => Ok(Replay { state, cursor: None }),
            Some(head) if head.open_events == open && head.definitions == state.definitions.count() => {
                Ok(Replay { state, cursor: Some(head.cursor) })
            }
            _ => Err(format::damaged("the number of open events or definitions")),
        }
    }

    pub fn clear(&mut self) -> Result<(), Fault> {
        let View { db, shard } = &self.view;
        // The head goes first: what a crash leaves after that fails the counts, and is thrown away.
        for kind in Kind::ALL {
            let db = db.read();
            db.scan_prefix(kind.prefix(shard))
                .keys()
                .try_for_each(|key| db.remove(key?).map(drop))
                .map_err(fault)?;
        }
        *self = Self::empty(self.view.clone());
        Ok(())
    }

    /// The entries' effects and the journal position enter sled in one atomic batch. After an error,
    /// open the shard's ledger again.
    pub fn store(&mut self, checkpoint: &Checkpoint, cursor: &Cursor) -> Result<(), Fault> {
        let (shard, mut batch) = (self.view.shard.clone(), sled::Batch::default());
        let first_page = self.last_page().unwrap_or(0);
        self.add_receipts(&checkpoint.receipts, &mut batch);
        let new_pages = first_page..self.last_page().unwrap_or(0);
        self.forget(checkpoint.meta.first_segment, &mut batch);
        self.view.count_copies(&checkpoint.copies, checkpoint.meta.first_segment, &mut batch)?;
        self.replace_pinned(&checkpoint.pinned, &mut batch);
        for (number, event) in &checkpoint.unpinned {
            let key = Kind::Open.key(&shard, *number);
            match (self.unpinned.set(*number, event.is_some()), event) {
                (_, Some(event)) => batch.insert(key, seal(event)),
                (true, None) => batch.remove(key),
                (false, None) => {}
            }
        }
        if let Some(definitions) = &checkpoint.definitions {
            self.definitions = definitions.count();
            batch.insert(Kind::Definitions.key(&shard, 0), seal(&to_cbor(definitions)));
        }
        let head = Head {
            cursor: cursor.clone(),
            meta: checkpoint.meta.clone(),
            position: checkpoint.position,
            open_events: checkpoint.pinned.len() as u64 + self.unpinned.count,
            segments: self.segments.clone(),
            definitions: self.definitions,
        };
        batch.insert(Kind::Head.key(&shard, 0), format::seal_head(&head));
        super::watched(|| self.view.db.read().apply_batch(batch)).map_err(fault)?;
        let mut parked = checkpoint.unpinned.iter().filter(|(_, event)| event.is_some());
        parked.try_for_each(|(number, _)| self.view.settle(&Kind::Open.key(&shard, *number)))?;
        new_pages.into_iter().try_for_each(|page| self.view.settle(&Kind::Page.key(&shard, page.into())))
    }

    pub fn receipts(&self, fingerprint: u64) -> Result<Vec<EventState>, Fault> {
        self.receipts_from(fingerprint, 0)
    }

    pub fn receipt_count(&self) -> u64 {
        self.index.len() as u64
    }

    /// See [`crate::engine::Store::aged`].
    pub fn aged(&self, segment: u32, from: u32) -> Result<Option<(u32, Vec<EventState>)>, Fault> {
        let old = || self.segments.iter().filter(|old| old.segment < segment);
        let Some((first, last)) = old().next().zip(old().next_back()) else { return Ok(None) };
        let from = from.max(first.first_page);
        let pages = from..(last.last_page + 1).min(from + TRIM_PAGES);
        let mut aged = Vec::new();
        for page in pages.clone() {
            for event in self.read_page(page, |_| true)? {
                let fingerprint = event.fingerprint();
                if event.classification != Classification::LastVersion {
                    let later = self.receipts_from(fingerprint, page + 1)?;
                    aged.extend(later.iter().all(|copy| copy.number != event.number).then_some(event));
                } else if self.latest.get(&fingerprint) == Some(&page) {
                    aged.retain(|earlier: &EventState| earlier.id != event.id);
                    aged.push(event);
                }
            }
        }
        Ok((!pages.is_empty()).then_some((pages.end, aged)))
    }

    fn empty(view: View) -> Self {
        let (index, latest, segments, tail, last_read, unpinned) = Default::default();
        Self { view, index, latest, segments, tail, last_read, pinned_pages: 0, definitions: 0, unpinned }
    }

    fn receipts_from(&self, fingerprint: u64, first_page: u32) -> Result<Vec<EventState>, Fault> {
        let half = fingerprint as u32;
        let found =
            self.index.iter_hash(spread(half)).filter(|entry| entry.0 == half && entry.1 >= first_page);
        let mut pages: Vec<u32> = found.map(|entry| entry.1).collect();
        if fingerprint >= SUPERSEDING {
            pages.extend(self.latest.get(&fingerprint).filter(|page| **page >= first_page));
        }
        pages.sort_unstable();
        pages.dedup();
        let mut receipts = Vec::new();
        for page in pages {
            receipts.append(&mut self.read_page(page, |other| other == fingerprint)?);
        }
        Ok(receipts)
    }

    fn read_page(&self, page: u32, wanted: impl Fn(u64) -> bool) -> Result<Vec<EventState>, Fault> {
        let receipts_in = |bytes: &[u8]| {
            let found = format::page_receipts(bytes).filter(|(fingerprint, _)| wanted(*fingerprint));
            found.map(|(_, event)| format::decode(event)).collect()
        };
        if self.last_page() == Some(page) {
            return receipts_in(&self.tail);
        }
        let mut last_read = self.last_read.lock();
        if let Some((_, bytes)) = last_read.as_ref().filter(|(number, _)| *number == page) {
            return receipts_in(bytes);
        }
        let bytes = self.view.get(Kind::Page, page.into(), |bytes| Ok(bytes.to_vec()))?;
        let bytes = bytes.ok_or_else(|| format::damaged("a page of receipts"))?;
        self.view.settle(&Kind::Page.key(&self.view.shard, page.into()))?;
        receipts_in(&last_read.insert((page, bytes)).1)
    }

    fn last_page(&self) -> Option<u32> {
        self.segments.last().map(|last| last.last_page)
    }

    fn index_receipt(&mut self, fingerprint: u64, receipt: &[u8], page: u32) {
        if fingerprint >= SUPERSEDING
            && format::decode(receipt)
                .is_ok_and(|event: EventState| event.classification == Classification::LastVersion)
        {
            self.latest.insert(fingerprint, page);
            return;
        }
        let half = fingerprint as u32;
        self.index.insert_unique(spread(half), (half, page), |entry| spread(entry.0));
    }

    fn add_receipts(&mut self, receipts: &[Receipt], batch: &mut sled::Batch) {
        for (index, receipt) in receipts.iter().enumerate() {
            let next_page = self.last_page().map_or(0, |last| last + 1);
            match self.segments.last_mut().filter(|last| last.segment == receipt.segment) {
                Some(_) if self.tail.len() < PAGE_BYTES => {}
                Some(last) => {
                    last.last_page = next_page;
                    self.tail.clear();
                }
                None => {
                    self.segments.push(Segment {
                        segment: receipt.segment,
                        first_page: next_page,
                        last_page: next_page,
                        receipts: 0,
                    });
                    self.tail.clear();
                }
            }
            let last = self.segments.last_mut().expect("one was just chosen");
            last.receipts += 1;
            let page = last.last_page;
            format::add_to_page(&mut self.tail, receipt.fingerprint, &receipt.bytes);
            self.index_receipt(receipt.fingerprint, &receipt.bytes, page);
            let page_goes_on = receipts.get(index + 1).is_some_and(|next| next.segment == receipt.segment);
            if !page_goes_on || self.tail.len() >= PAGE_BYTES {
                batch.insert(Kind::Page.key(&self.view.shard, page.into()), seal_packed(&self.tail));
            }
        }
    }

    fn forget(&mut self, first_segment: u32, batch: &mut sled::Batch) {
        let count = self.segments.iter().take_while(|old| old.segment < first_segment).count();
        let Some(last_page) = count.checked_sub(1).map(|last| self.segments[last].last_page) else { return };
        for page in self.segments[0].first_page..=last_page {
            batch.remove(Kind::Page.key(&self.view.shard, page.into()));
        }
        self.segments.drain(..count);
        // Pages count from 0 again once all are forgotten.
        *self.last_read.get_mut() = None;
        self.index.retain(|entry| entry.1 > last_page);
        self.latest.retain(|_, page| *page > last_page);
    }

    fn replace_pinned(&mut self, events: &[Vec<u8>], batch: &mut sled::Batch) {
        let pages = events.chunks(64);
        let count = pages.len() as u64;
        for (number, events) in (0..).zip(pages) {
            let mut page = Vec::new();
            for event in events {
                format::add_to_page(&mut page, 0, event);
            }
            batch.insert(Kind::Pinned.key(&self.view.shard, number), seal(&page));
        }
        for number in count..self.pinned_pages {
            batch.remove(Kind::Pinned.key(&self.view.shard, number));
        }
        self.pinned_pages = count;
    }
}

/// The table takes its tags from the top bits and its slots from the bottom ones.
fn spread(half: u32) -> u64 {
    u64::from(half).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
