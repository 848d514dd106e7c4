//! Reads a shard's receipts, whether their pages are live or in the archive.

use std::collections::BTreeSet;

use super::{
    View,
    bundle::{Bundle, PAGES_PER_BUNDLE},
    format::{self, Head, Kind},
    run::{Hash, Run},
};
use crate::model::{EventState, Fault, Term};

/// Receipts in arrival order, each with its fingerprint.
pub type Page = Vec<(u64, EventState)>;

/// Says whether receipts with this term are of use, if none of them has changed after that time.
pub type IsOfUse<'a> = &'a dyn Fn(Term, i64) -> bool;

/// The pages as one head has them. A start reads no old page, so this is where the loss of one is noticed.
pub(super) struct Pages<'a> {
    view: &'a View,
    head: Head,
    /// The one that was read last, with its number.
    bundle: Option<(u32, Bundle)>,
}

impl Pages<'_> {
    /// It is empty if it has been forgotten.
    pub fn get(&mut self, number: u32) -> Result<Page, Fault> {
        self.select(number, &|_| true)
    }

    /// Only the events whose numbers are wanted.
    fn select(&mut self, number: u32, wanted: &dyn Fn(u64) -> bool) -> Result<Page, Fault> {
        if let Some(page) = self.find(number, wanted)? {
            return Ok(page);
        }
        // The owner may have archived or forgotten it meanwhile.
        let Some(mut later) = self.view.pages()? else { return Ok(Page::new()) };
        let page = later.find(number, wanted)?.ok_or_else(format::lost_page)?;
        self.head = later.head;
        Ok(page)
    }

    fn find(&mut self, number: u32, wanted: &dyn Fn(u64) -> bool) -> Result<Option<Page>, Fault> {
        if !self.head.pages().contains(&number) {
            return Ok(Some(Page::new()));
        }
        let Some(run) = self.head.runs().iter().rfind(|run| run.pages().contains(&number)) else {
            return self.view.get(Kind::Page, number.into(), |page| {
                format::check_whole(&self.head.segments, number, page)?;
                let found =
                    format::page_receipts(page).filter(|(_, event)| number_in(event).is_none_or(wanted));
                found.map(|(fingerprint, event)| Ok((fingerprint, format::decode(event)?))).collect()
            });
        };
        let (bundle, place) = (number / PAGES_PER_BUNDLE, (number % PAGES_PER_BUNDLE) as usize);
        if self.bundle.as_ref().is_none_or(|(last, _)| *last != bundle) {
            let found = self.view.get_archived(Kind::Page, run.era, bundle.into(), Bundle::unpack)?;
            self.bundle = found.map(|found| (bundle, found));
        }
        self.bundle.as_ref().map(|(_, bundle)| bundle.page(place, wanted)).transpose()
    }

    /// Going back from the newest pages: no receipt that is yet to be read in this run has changed after this.
    fn latest_ms(&self, run: &Run) -> i64 {
        self.bundle.as_ref().map_or(run.latest_ms, |(_, bundle)| bundle.latest_ms().min(run.latest_ms))
    }
}

impl View {
    /// `None` if the shard has no head.
    fn pages(&self) -> Result<Option<Pages<'_>>, Fault> {
        Ok(self.head()?.map(|head| Pages { view: self, head, bundle: None }))
    }

    /// For the shard's owner, which knows that it has a head.
    pub(super) fn own_pages(&self) -> Result<Pages<'_>, Fault> {
        self.pages()?.ok_or_else(|| format::damaged("the head"))
    }

    /// Every receipt whose number is wanted, oldest first. One that a trim is carrying forward can come twice.
    pub fn each_receipt(
        &self,
        wanted: &dyn Fn(u64) -> bool,
        each: &mut dyn FnMut(EventState) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Some(mut pages) = self.pages()? else { return Ok(()) };
        for number in pages.head.pages() {
            pages.select(number, wanted)?.into_iter().try_for_each(|(_, event)| each(event))?;
        }
        Ok(())
    }

    /// Stops when `goes_on` returns false.
    pub fn each_receipt_from_newest(&self, mut goes_on: impl FnMut(EventState) -> bool) -> Result<(), Fault> {
        let Some(mut pages) = self.pages()? else { return Ok(()) };
        for number in pages.head.pages().rev() {
            if !pages.get(number)?.into_iter().rev().all(|(_, event)| goes_on(event)) {
                break;
            }
        }
        Ok(())
    }

    /// Adds whole pages, from this one on, until there are `enough`. Returns the page to go on from.
    pub fn receipts_from(
        &self,
        first: u32,
        enough: usize,
        into: &mut Vec<EventState>,
    ) -> Result<Option<u32>, Fault> {
        let Some(mut pages) = self.pages()? else { return Ok(None) };
        for number in first.max(pages.head.pages().start)..pages.head.pages().end {
            if into.len() >= enough {
                return Ok(Some(number));
            }
            into.extend(pages.get(number)?.into_iter().map(|(_, event)| event));
        }
        Ok(None)
    }

    /// The last receipt of each event that has any of the terms, newest first. It reads the few pages that are in no
    /// run yet, and of the others only those that have a term and are of use.
    pub fn each_receipt_with(
        &self,
        terms: &[Term],
        is_of_use: IsOfUse,
        each: &mut dyn FnMut(EventState) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut seen = BTreeSet::new();
        let mut visit = |page: Page| {
            let mut found = page.into_iter().rev().filter(|(fingerprint, event)| {
                event.terms(*fingerprint, &event.operations).any(|term| terms.contains(&term))
                    && seen.insert((event.number, *fingerprint))
            });
            found.try_for_each(|(_, event)| each(event))
        };
        while let Some(pages) = self.pages()? {
            let runs = pages.head.runs().to_vec();
            match self.search(pages, terms, is_of_use, &mut visit) {
                // The owner has merged or dropped a run meanwhile.
                Err(_) if self.head()?.is_none_or(|head| head.runs() != runs) => {}
                result => return result,
            }
        }
        Ok(())
    }

    fn search(
        &self,
        mut pages: Pages,
        terms: &[Term],
        is_of_use: IsOfUse,
        visit: &mut dyn FnMut(Page) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (runs, kept) = (pages.head.runs().to_vec(), pages.head.pages());
        for number in (runs.last().map_or(kept.start, |run| run.pages().end)..kept.end).rev() {
            visit(pages.get(number)?)?;
        }
        let index = self.directory.index_of(&self.id);
        for run in runs.iter().rev() {
            let may_have =
                |term: Term| index.as_ref().is_none_or(|it| !it.read().rules_out(run, Hash::of(term)));
            let mut hits = BTreeSet::new();
            for term in
                terms.iter().filter(|term| is_of_use(**term, pages.latest_ms(run)) && may_have(**term))
            {
                hits.extend(run.pages_with(self, Hash::of(*term))?.into_iter().map(|page| (page, *term)));
            }
            for (number, term) in hits.into_iter().rev() {
                if is_of_use(term, pages.latest_ms(run)) {
                    visit(pages.get(number)?)?;
                }
            }
        }
        Ok(())
    }
}

/// An encoded event's number, which is its first field.
fn number_in(event: &[u8]) -> Option<u64> {
    let mut decoder = minicbor::Decoder::new(event);
    decoder.array().and_then(|_| decoder.u64()).ok()
}
