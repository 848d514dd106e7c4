//! Which page of receipts has which term, for a shard's owner.
//!
//! The newest pages are indexed in memory. The others are in [runs](Run) on disk, of which only the filters are in
//! memory.

use std::ops::Range;

use hashbrown::HashTable;

use super::{
    View,
    format::IndexHead,
    run::{Entry, Hash, Run, RunFilter, SIZES},
};
use crate::model::{Fault, Term};

#[derive(Default)]
pub struct Index {
    /// Ascending.
    runs: Vec<(Run, RunFilter)>,
    /// The first page that is in no run.
    recent_from: u32,
    /// The entries of that page and the later ones that a record is looked up by.
    recent: HashTable<Entry>,
    /// The pages before this one are forgotten, though a run may still name them.
    first_page: u32,
    /// It is not being rebuilt, so what it lacks is not in the part of the journal that has been read.
    pub is_whole: bool,
}

impl Index {
    /// Next, [`Self::add`] the receipts of the pages that are in no run.
    pub fn open(view: &View, head: &IndexHead, first_page: u32) -> Result<Self, Fault> {
        let runs = head.runs.iter().map(|run| Ok((*run, run.filter(view)?))).collect::<Result<_, Fault>>()?;
        let recent_from = head.recent_from.max(start_of_run(first_page));
        Ok(Self { runs, recent_from, first_page, ..Self::default() })
    }

    pub fn head(&self) -> IndexHead {
        IndexHead { runs: self.runs().copied().collect(), recent_from: self.recent_from }
    }

    /// Takes a receipt's [own term](crate::model::EventState::own_term).
    pub fn add(&mut self, term: Term, page: u32) {
        let hash = Hash::of(term);
        if self.recent.find(hash.spread(), |entry| *entry == (hash, page)).is_none() {
            self.recent.insert_unique(hash.spread(), (hash, page), |(hash, _)| hash.spread());
        }
    }

    /// The pages that have the hash of an event's or a version's term, newest first. Runs are read only as far as
    /// the caller goes. `at_hand` may know a page with the term, which spares a read if its run has no other.
    pub fn pages_with(
        &self,
        view: &View,
        term: Term,
        at_hand: impl Fn() -> Option<u32>,
    ) -> impl Iterator<Item = Result<u32, Fault>> {
        let hash = Hash::of(term);
        let recent = self.recent.iter_hash(hash.spread()).filter(|(other, _)| *other == hash);
        let mut recent: Vec<u32> = recent.map(|(_, page)| *page).collect();
        recent.sort_unstable();
        let runs = self.runs.iter().rev().filter(move |(_, filter)| filter.may_have(hash));
        let older = runs.flat_map(move |(run, filter)| {
            let only = at_hand().filter(|page| run.pages().contains(page) && !filter.may_repeat(hash));
            match only.map_or_else(|| run.pages_with(view, hash), |page| Ok(vec![page])) {
                Ok(pages) => {
                    pages.into_iter().rev().filter(|page| *page >= self.first_page).map(Ok).collect()
                }
                Err(fault) => vec![Err(fault)],
            }
        });
        recent.into_iter().rev().map(Ok).chain(older)
    }

    /// For an event's or a version's term. It reads nothing from disk.
    pub fn may_have(&self, term: Term) -> bool {
        let hash = Hash::of(term);
        !self.is_whole
            || self.recent.iter_hash(hash.spread()).any(|(other, _)| *other == hash)
            || self.runs.iter().any(|(_, filter)| filter.may_have(hash))
    }

    /// Whether the run's filter shows that it lacks the hash.
    pub fn rules_out(&self, run: &Run, hash: Hash) -> bool {
        hash.is_filtered() && self.runs.iter().any(|(own, filter)| own == run && !filter.may_have(hash))
    }

    /// The pages for the next run, if enough before `open_page` are full.
    pub fn due_pages(&self, open_page: u32) -> Option<Range<u32>> {
        Some(self.recent_from..self.recent_from + SIZES[0]).filter(|pages| pages.end <= open_page)
    }

    /// Ascending.
    pub fn runs(&self) -> impl DoubleEndedIterator<Item = &Run> {
        self.runs.iter().map(|(run, _)| run)
    }

    /// Writes the run for the due pages, which have these entries. If it ends a larger stretch, it takes in the runs
    /// of that stretch. Next, [`Self::add_run`].
    pub fn write_run(
        &self,
        view: &View,
        mut entries: Vec<Entry>,
        era_and_latest_ms: (u32, i64),
        batch: &mut sled::Batch,
    ) -> Result<(Run, RunFilter), Fault> {
        let end = self.recent_from + SIZES[0];
        let start = end - SIZES.into_iter().rfind(|size| end.is_multiple_of(*size)).unwrap_or(SIZES[0]);
        let merged = || self.runs().filter(|run| run.pages().start >= start);
        entries.reserve_exact(merged().map(Run::most_entries).sum());
        for run in merged() {
            run.add_entries_to(view, &mut entries)?;
            run.live_keys(view).for_each(|key| batch.remove(key));
        }
        entries.retain(|(_, page)| *page >= self.first_page);
        Run::write(view, start..end, era_and_latest_ms, entries, batch)
    }

    pub fn add_run(&mut self, run: Run, filter: RunFilter) {
        self.runs.retain(|(other, _)| other.pages().start < run.pages().start);
        self.runs.push((run, filter));
        self.recent_from = run.pages().end;
        self.recent.retain(|(_, page)| *page >= run.pages().end);
    }

    /// Forgets the pages before this one; or with `None` all of them, and then pages count from 0 again.
    pub fn forget(&mut self, view: &View, first_page: Option<u32>, batch: &mut sled::Batch) {
        let is_gone = |run: &Run| first_page.is_none_or(|first| run.pages().end <= first);
        for (run, _) in self.runs.extract_if(.., |(run, _)| is_gone(run)) {
            run.live_keys(view).for_each(|key| batch.remove(key));
        }
        let Some(first_page) = first_page else {
            return *self = Self { is_whole: self.is_whole, ..Self::default() };
        };
        self.recent.retain(|(_, page)| *page >= first_page);
        (self.first_page, self.recent_from) = (first_page, self.recent_from.max(start_of_run(first_page)));
    }
}

fn start_of_run(page: u32) -> u32 {
    page - page % SIZES[0]
}
