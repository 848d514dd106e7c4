//! Moves a shard's pages into the archive, and drops what retention has forgotten from it.
//!
//! The two databases cannot change in one step. So the archive has a value before any head names it, and keeps it until
//! no head that could outlast a kill does.

use std::ops::Range;

use super::{
    View,
    bundle::{Bundle, KeyRecipes, PAGES_PER_BUNDLE},
    database::fault,
    format::{Kind, seal},
    index::Index,
    pages::Page,
    run::{Hash, Run, RunFilter},
    watched,
};
use crate::model::Fault;

/// Copies the pages to the archive, and writes their run. The batch completes the move.
pub fn archive(
    view: &View,
    index: &Index,
    numbers: Range<u32>,
    batch: &mut sled::Batch,
) -> Result<(Run, RunFilter), Fault> {
    let last_run = index.runs().next_back();
    let (era, mut latest_ms) =
        last_run.map_or_else(|| (fastrand::u32(..), i64::MIN), |run| (run.era, run.latest_ms));
    let (mut live, definitions) = (view.own_pages()?, view.definitions()?);
    let (mut entries, mut bundles) = (Vec::new(), Vec::new());
    for first in numbers.clone().step_by(PAGES_PER_BUNDLE as usize) {
        let own = first..first + PAGES_PER_BUNDLE;
        let pages: Vec<Page> = own.clone().map(|number| live.get(number)).collect::<Result<_, _>>()?;
        for (number, page) in own.zip(&pages) {
            for (fingerprint, event) in page {
                entries.extend(
                    event.terms(*fingerprint, &event.operations).map(|term| (Hash::of(term), number)),
                );
                latest_ms = latest_ms.max(event.at_ms);
            }
            batch.remove(Kind::Page.key(&view.shard, number.into()));
        }
        let keys = KeyRecipes::for_pages(&pages, &view.directory.name, &definitions);
        bundles.push(seal(&Bundle::pack(pages, keys, latest_ms)));
    }
    let first = (numbers.start / PAGES_PER_BUNDLE).into();
    view.in_archive(Kind::Page, era, |archive, series| archive.put(series, first, bundles))?;
    index.write_run(view, entries, (era, latest_ms), batch)
}

/// `first` is the first run and the first page that the stored head keeps, if it keeps any run.
pub fn trim(view: &View, first: Option<(Run, u32)>) -> Result<(), Fault> {
    let (era, bundle, run) = first.map_or((0, u64::MAX, u64::MAX), |(run, page)| {
        (run.era, (page / PAGES_PER_BUNDLE).into(), run.first_archived_number())
    });
    watched(|| view.db.read().live.flush()).map_err(fault)?;
    for (kind, first) in [(Kind::Page, bundle), (Kind::Run, run)] {
        view.in_archive(kind, era, |archive, series| archive.keep_only(series, first))?;
    }
    Ok(())
}
