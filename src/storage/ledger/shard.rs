//! One shard's part of the ledger, for its owner: atomic checkpoints in, receipts out.
//!
//! Receipts are packed into pages in arrival order. The [index](Index) maps a fingerprint to its pages, and each
//! page confirms it.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use super::{
    View, archiving,
    database::fault,
    format::{self, Head, Kind, PAGE_BYTES, Segment, seal, seal_packed},
    index::Index,
    pages::Page,
    sieve::Mark,
};
use crate::{
    engine::{Checkpoint, Receipt, Replay, State},
    model::{
        Classification, Cursor, EventState, Fault, SUPERSEDING, ShardId, Term, compression::Effort, to_cbor,
    },
};

/// Pages per step of a trim, which shares the shard's time with live traffic.
const TRIM_PAGES: u32 = 32;
const PAGES_AT_HAND: usize = 8;

pub struct ShardLedger {
    view: View,
    /// The instance's other shards look into it too.
    index: Arc<RwLock<Index>>,
    segments: Vec<Segment>,
    /// The last page, which is written again until it is full.
    tail: Vec<u8>,
    /// The full pages that were read last, newest first. Copies mostly come in the order of their events.
    at_hand: Mutex<VecDeque<(u32, Page)>>,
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
        let mut ledger = Self { definitions: view.definitions()?.count(), ..Self::empty(view.clone()) };
        match view.head()? {
            Some(head) => ledger.fill_sieve(&head).and_then(|()| ledger.open_index(head))?,
            None => view.scan(Kind::Page, &mut |_, _| Err(format::damaged("the head")))?,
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

    /// Adds the receipts that have come since the sieve was saved.
    fn fill_sieve(&self, head: &Head) -> Result<(), Fault> {
        let (View { directory, shard, .. }, journal) = (&self.view, head.cursor.journal);
        let reached =
            directory.sieve.mark(shard).filter(|mark| mark.journal == journal).map(|mark| mark.reached);
        let ((last_segment, count), mut pages) = (reached.unwrap_or_default(), self.view.own_pages()?);
        for Segment { segment, first_page, last_page, receipts, .. } in
            head.segments.iter().filter(|it| it.segment >= last_segment)
        {
            let mut missing = receipts.saturating_sub(if *segment == last_segment { count } else { 0 });
            for page in (*first_page..=*last_page).rev() {
                if missing == 0 {
                    break;
                }
                let page = pages.get(page)?;
                missing = missing.saturating_sub(page.len() as u64);
                directory.sieve.add(
                    shard,
                    journal,
                    *segment,
                    page.into_iter().map(|(fingerprint, _)| fingerprint),
                );
            }
        }
        self.mark_sieve(head);
        Ok(())
    }

    fn mark_sieve(&self, head: &Head) {
        let reached = head.segments.last().map_or((0, 0), |last| (last.segment, last.receipts));
        let mark = Mark { journal: head.cursor.journal, reached, first_segment: head.meta.first_segment };
        self.view.directory.sieve.advance(&self.view.shard, mark);
    }

    /// It has all that the journal had when it was last read, so other shards may go by its index.
    pub fn set_whole(&self) {
        self.index.write().is_whole = true;
    }

    /// See [`crate::engine::Store::shards_with`].
    pub fn shards_with(&self, fingerprint: u64, topic: Option<&str>) -> Vec<ShardId> {
        self.view.directory.shards_with(fingerprint, topic)
    }

    /// Reads the runs' filters, and the pages that are in no run. In a ledger of release 0.1.0 that is all of them.
    fn open_index(&mut self, mut head: Head) -> Result<(), Fault> {
        let (view, kept) = (self.view.clone(), head.pages());
        let mut pages = view.own_pages()?;
        if head.index.is_none() {
            let counts = kept.clone().map(|page| Ok(pages.get(page)?.len() as u64));
            if counts.sum::<Result<u64, Fault>>()? != head.receipts() {
                return Err(format::damaged("the number of receipts"));
            }
        }
        let saved = head.index.clone().unwrap_or_default();
        *self.index.write() = Index::open(&view, &saved, kept.start)?;
        self.segments = head.segments.clone();
        for number in saved.recent_from.max(kept.start)..kept.end {
            let (page, mut index) = (pages.get(number)?, self.index.write());
            page.iter().for_each(|(fingerprint, event)| index.add(event.own_term(*fingerprint), number));
            drop(index);
            self.archive_pages(number, &mut head)?;
        }
        if let Some(last) = self.last_page() {
            self.tail =
                view.get(Kind::Page, last.into(), |page| Ok(page.to_vec()))?.ok_or_else(format::lost_page)?;
        }
        if head.index.is_none() { self.apply(sled::Batch::default(), &mut head) } else { Ok(()) }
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
        let View { db, shard, .. } = &self.view;
        self.index.write().is_whole = false;
        // The head goes first: what a crash leaves after that fails the counts, and is thrown away.
        for kind in Kind::ALL {
            let db = &db.read().live;
            db.scan_prefix(kind.prefix(shard))
                .keys()
                .try_for_each(|key| db.remove(key?).map(drop))
                .map_err(fault)?;
        }
        *self = Self::empty(self.view.clone());
        self.trim_archive()
    }

    /// The entries' effects and the journal position enter sled in one atomic batch. After an error,
    /// open the shard's ledger again.
    pub fn store(&mut self, checkpoint: &Checkpoint, cursor: &Cursor) -> Result<(), Fault> {
        let (shard, mut batch) = (self.view.shard.clone(), sled::Batch::default());
        let first_page = self.last_page().unwrap_or(0);
        for receipts in checkpoint.receipts.chunk_by(|a, b| a.segment == b.segment) {
            let fingerprints = receipts.iter().map(|receipt| receipt.fingerprint);
            self.view.directory.sieve.add(&shard, cursor.journal, receipts[0].segment, fingerprints);
        }
        self.add_receipts(&checkpoint.receipts, &mut batch);
        let new_pages = first_page..self.last_page().unwrap_or(0);
        let has_forgotten = self.forget(checkpoint.meta.first_segment, &mut batch);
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
        let mut head = Head {
            cursor: cursor.clone(),
            meta: checkpoint.meta.clone(),
            position: checkpoint.position,
            open_events: checkpoint.pinned.len() as u64 + self.unpinned.count,
            segments: self.segments.clone(),
            definitions: self.definitions,
            index: None,
        };
        self.apply(batch, &mut head)?;
        self.mark_sieve(&head);
        let mut parked = checkpoint.unpinned.iter().filter(|(_, event)| event.is_some());
        parked.try_for_each(|(number, _)| self.view.settle(&Kind::Open.key(&shard, *number)))?;
        new_pages.into_iter().try_for_each(|page| self.view.settle(&Kind::Page.key(&shard, page.into())))?;
        if has_forgotten {
            self.trim_archive()?;
        }
        self.archive_pages(self.last_page().unwrap_or(0), &mut head)
    }

    /// Oldest first. Of those of which only the latest counts, it leaves out all but one page's.
    pub fn receipts(&self, fingerprint: u64) -> Result<Vec<EventState>, Fault> {
        let may_be_known = self.view.directory.sieve.may_have(fingerprint);
        if may_be_known { self.receipts_from(fingerprint, 0) } else { Ok(Vec::new()) }
    }

    pub fn receipt_count(&self) -> u64 {
        self.segments.iter().map(|segment| segment.receipts).sum()
    }

    /// See [`crate::engine::Store::aged`].
    pub fn aged(&self, segment: u32, from: u32) -> Result<Option<(u32, Vec<EventState>)>, Fault> {
        let old = || self.segments.iter().filter(|old| old.segment < segment);
        let Some((first, last)) = old().next().zip(old().next_back()) else { return Ok(None) };
        let from = from.max(first.first_page);
        let pages = from..(last.last_page + 1).min(from + TRIM_PAGES);
        let mut aged = Vec::new();
        for page in pages.clone() {
            for event in self.receipts_in(page, |_| true)? {
                let fingerprint = event.fingerprint();
                if event.classification != Classification::LastVersion {
                    let later = self.receipts_from(fingerprint, page + 1)?;
                    aged.extend(later.iter().all(|copy| copy.number != event.number).then_some(event));
                } else if self.latest_page(fingerprint)? == Some(page) {
                    aged.retain(|earlier: &EventState| earlier.id != event.id);
                    aged.push(event);
                }
            }
        }
        Ok((!pages.is_empty()).then_some((pages.end, aged)))
    }

    fn empty(view: View) -> Self {
        let (index, segments, tail, at_hand, unpinned) = Default::default();
        view.directory.register(&view.id, Arc::clone(&index));
        Self { view, index, segments, tail, at_hand, pinned_pages: 0, definitions: 0, unpinned }
    }

    /// The head enters with the batch, and then names the index as it is now.
    fn apply(&self, mut batch: sled::Batch, head: &mut Head) -> Result<(), Fault> {
        head.index = Some(self.index.read().head());
        batch.insert(Kind::Head.key(&self.view.shard, 0), format::seal_head(head));
        super::watched(|| self.view.db.read().live.apply_batch(batch)).map_err(fault)
    }

    /// Moves the full pages before `open_page` to the archive, a run's worth at a time. They can wait while it reopens.
    fn archive_pages(&self, open_page: u32, head: &mut Head) -> Result<(), Fault> {
        let due = || self.index.read().due_pages(open_page);
        while let Some(pages) = due().filter(|_| !self.view.db.read().archive.is_reopening()) {
            let mut batch = sled::Batch::default();
            let (run, filter) = archiving::archive(&self.view, &self.index.read(), pages, &mut batch)?;
            self.index.write().add_run(run, filter);
            self.apply(batch, head)?;
            run.live_keys(&self.view).try_for_each(|key| self.view.settle(&key))?;
        }
        Ok(())
    }

    fn trim_archive(&self) -> Result<(), Fault> {
        let first_run = self.index.read().runs().next().copied();
        archiving::trim(&self.view, first_run.zip(self.segments.first().map(|first| first.first_page)))
    }

    fn receipts_from(&self, fingerprint: u64, first_page: u32) -> Result<Vec<EventState>, Fault> {
        let mut pages: Vec<u32> =
            self.pages_with(&self.index.read(), Term::Event, fingerprint).collect::<Result<_, _>>()?;
        if fingerprint >= SUPERSEDING {
            pages.extend(self.latest_page(fingerprint)?);
        }
        pages.sort_unstable();
        pages.dedup();
        let mut receipts = Vec::new();
        for page in pages.into_iter().filter(|page| *page >= first_page) {
            receipts.append(&mut self.receipts_in(page, |other| other == fingerprint)?);
        }
        Ok(receipts)
    }

    fn latest_page(&self, fingerprint: u64) -> Result<Option<u32>, Fault> {
        self.pages_with(&self.index.read(), Term::LastVersion, fingerprint).next().transpose()
    }

    /// The pages that have the fingerprint as this kind of term, newest first.
    fn pages_with(
        &self,
        index: &Index,
        kind: fn(u64) -> Term,
        fingerprint: u64,
    ) -> impl Iterator<Item = Result<u32, Fault>> {
        let has_it = move |page: &Page| page.iter().any(|(other, _)| *other == fingerprint);
        let at_hand =
            move || self.at_hand.lock().iter().find(|(_, page)| has_it(page)).map(|(number, _)| *number);
        let confirm = move |number: u32| {
            Ok((!self.receipts_in(number, |other| other == fingerprint)?.is_empty()).then_some(number))
        };
        let hits = index.pages_with(&self.view, kind(fingerprint), at_hand);
        hits.filter_map(move |hit| hit.and_then(confirm).transpose())
    }

    /// Those whose fingerprints are wanted.
    fn receipts_in(&self, number: u32, wanted: impl Fn(u64) -> bool) -> Result<Vec<EventState>, Fault> {
        if self.last_page() == Some(number) {
            let found = format::page_receipts(&self.tail).filter(|(fingerprint, _)| wanted(*fingerprint));
            return found.map(|(_, event)| format::decode(event)).collect();
        }
        let select = |page: &Page| {
            page.iter()
                .filter(|(fingerprint, _)| wanted(*fingerprint))
                .map(|(_, event)| event.clone())
                .collect()
        };
        let mut at_hand = self.at_hand.lock();
        if let Some((_, page)) = at_hand.iter().find(|(other, _)| *other == number) {
            return Ok(select(page));
        }
        // No page is empty, and the owner asks for none that is forgotten.
        let page = Some(self.view.own_pages()?.get(number)?).filter(|page| !page.is_empty());
        at_hand.truncate(PAGES_AT_HAND - 1);
        at_hand.push_front((number, page.ok_or_else(format::lost_page)?));
        Ok(select(&at_hand[0].1))
    }

    fn last_page(&self) -> Option<u32> {
        self.segments.last().map(|last| last.last_page)
    }

    fn add_receipts(&mut self, receipts: &[Receipt], batch: &mut sled::Batch) {
        let shared = self.index.clone();
        let mut pages = shared.write();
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
                        last_page_bytes: None,
                    });
                    self.tail.clear();
                }
            }
            let last = self.segments.last_mut().expect("one was just chosen");
            last.receipts += 1;
            let page = last.last_page;
            format::add_to_page(&mut self.tail, receipt.fingerprint, &receipt.bytes);
            last.last_page_bytes = Some(self.tail.len() as u32);
            pages.add(receipt.term, page);
            let page_goes_on = receipts.get(index + 1).is_some_and(|next| next.segment == receipt.segment);
            if !page_goes_on || self.tail.len() >= PAGE_BYTES {
                batch.insert(
                    Kind::Page.key(&self.view.shard, page.into()),
                    seal_packed(&self.tail, Effort::Quick),
                );
            }
        }
    }

    /// Says whether there was anything to forget.
    fn forget(&mut self, first_segment: u32, batch: &mut sled::Batch) -> bool {
        let count = self.segments.iter().take_while(|old| old.segment < first_segment).count();
        let Some(last) = self.segments[..count].last() else { return false };
        let archived_until = self.index.read().runs().next_back().map_or(0, |run| run.pages().end);
        for page in self.segments[0].first_page.max(archived_until)..=last.last_page {
            batch.remove(Kind::Page.key(&self.view.shard, page.into()));
        }
        self.segments.drain(..count);
        // Pages count from 0 again once all are forgotten.
        self.at_hand.get_mut().clear();
        self.index.write().forget(&self.view, self.segments.first().map(|first| first.first_page), batch);
        true
    }

    fn replace_pinned(&mut self, events: &[Vec<u8>], batch: &mut sled::Batch) {
        let (mut page, mut count) = (Vec::new(), 0);
        for (place, event) in events.iter().enumerate() {
            format::add_to_page(&mut page, 0, event);
            if events.get(place + 1).is_none_or(|next| page.len() + next.len() > PAGE_BYTES) {
                batch.insert(Kind::Pinned.key(&self.view.shard, count), seal(&page));
                page.clear();
                count += 1;
            }
        }
        for number in count..self.pinned_pages {
            batch.remove(Kind::Pinned.key(&self.view.shard, number));
        }
        self.pinned_pages = count;
    }
}
