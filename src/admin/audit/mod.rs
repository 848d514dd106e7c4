//! `audit`: the journals as rows, in pages that a cursor joins with no row lost or repeated.

mod by_key;
mod cursor;
mod describe;
mod filter;
mod page;
mod reader;
mod redact;
mod row;
mod rows;
mod tail;

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

pub use cursor::CURSOR_PREFIX;
use cursor::{Cursor, Place};
use filter::Filter;
use page::Page;
pub use reader::Readers;
#[cfg(feature = "guard")]
pub use row::time;
pub use row::{AuditKind, AuditRow};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Admin, AdminRequest, Caller, OPENING, bad_request, impl_answer, not_serving,
    selector::{Period, Selector},
};
use crate::{
    config::JournalKind,
    model::{EventState, Fault, Problem, ShardId, Term},
    runtime::{Instance, Mode, Phase, blocking, storage::guarded},
};

const PAGE_ROWS: usize = 1_000;
pub const MAX_ROWS: usize = 10_000;
/// A page ends after this long, however few its rows, so that no instance gives up on another.
const PAGE_TIME: Duration = Duration::from_secs(3);

/// The audit trail: all that the journals hold, each shard's rows in order.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Audit {
    /// The `next` of the page before, or the `cursor` of an earlier export. Without it, from the start.
    pub cursor: Option<String>,
    /// The cursor stops at `until`.
    #[serde(flatten)]
    pub period: Period,
    /// An event ID, an operation key, a Kafka key, or a search field as `name=value`.
    pub key: Option<String>,
    /// Who decided, or was the second person.
    pub actor: Option<String>,
    /// A workflow's name or ID.
    pub workflow: Option<String>,
    /// Kinds of row, separated by commas.
    pub kind: Option<String>,
    /// At most this many rows: 1,000 by default, and up to 10,000.
    pub limit: Option<usize>,
    /// Only this many of each shard's last rows are needed, so earlier ones may be left out.
    pub latest: Option<usize>,
    /// Where the cursor's place is gone, give a `gap` row and go on, instead of refusing.
    #[serde(default)]
    pub accept_gap: bool,
}

/// One page of the audit trail.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Trail {
    pub rows: Vec<AuditRow>,
    /// The place after these rows. Keep it, to go on from there another time.
    pub cursor: String,
    /// Asks for the next page; null after the last. A page may be empty and still have one.
    pub next: Option<String>,
    /// What could not be read. Its part of the cursor stands still.
    pub unreachable: Vec<String>,
    /// What instances tell each other. `finish` makes the rest of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    parts: Vec<Part>,
}

/// One shard's share of a page.
#[derive(Serialize, Deserialize)]
struct Part {
    topic: String,
    partition: i32,
    rows: Vec<AuditRow>,
    /// `None` if the page was full before its turn.
    place: Option<Place>,
}

impl Part {
    fn of(shard: &ShardId, rows: Vec<AuditRow>, place: Option<Place>) -> Self {
        Self { topic: shard.topic.to_string(), partition: shard.partition, rows, place }
    }
}

impl Audit {
    fn rows(&self) -> usize {
        self.limit.unwrap_or(PAGE_ROWS).min(MAX_ROWS)
    }

    fn start(&self, instance: &Instance) -> Result<Cursor, Problem> {
        let (name, now_ms) = (&instance.storage.config.name, instance.storage.clock.now().wall_ms);
        Cursor::parse(self.cursor.as_deref().unwrap_or_default(), name, now_ms)
    }

    /// Blocks.
    fn read(
        &self,
        instance: &Instance,
        readers: &Readers,
        caller: &Caller,
        cursor: &Cursor,
        just_saved: &BTreeSet<ShardId>,
    ) -> Result<Trail, Problem> {
        let (filter, mut trail) =
            (Filter::of(self, caller, instance.storage.clock.now().wall_ms)?, Trail::default());
        let is_due = |shard: &ShardId| !cursor.places.get(shard).is_some_and(|place| place.is_done);
        let (own, gone) = audited_shards(instance, cursor).map_err(Fault::into_problem)?;
        let own: Vec<_> = own.union(&gone).filter(|shard| is_due(shard)).collect();
        // Each instance fills its share of the page, so that none reads rows that the merge must drop.
        let all = instance.all_shards().into_iter().filter(is_due).count().max(own.len()).max(1);
        let mut page = Page {
            instance,
            readers,
            goes_by_index: self.latest.is_some() && is_indexed(instance, &filter.selector),
            just_saved,
            filter,
            room: (self.rows() * own.len() / all).max(1),
            deadline: Instant::now() + PAGE_TIME,
            began_ms: cursor.began_ms,
            accept_gap: self.accept_gap,
            latest: self.latest,
        };
        // A shard that was begun goes on first, while its reader is warm.
        let is_begun =
            |shard: &&ShardId| cursor.places.get(*shard).is_some_and(|place| place.ends_at.is_some());
        let (begun, others): (Vec<_>, Vec<_>) = own.into_iter().partition(is_begun);
        for shard in begun.into_iter().chain(others) {
            if page.is_over() && !trail.parts.is_empty() {
                trail.parts.push(Part::of(shard, Vec::new(), None));
                break;
            }
            // An opening shard has not fetched its bodies yet, and its rows would lack their responses for good.
            if is_opening(instance, shard) {
                trail.unreachable.push(not_serving(shard));
                continue;
            }
            let place = cursor.places.get(shard).copied();
            match if gone.contains(shard) {
                page.without_journal(shard, place)
            } else {
                page.read(shard, place)
            } {
                Ok(part) => trail.parts.extend(part),
                Err(Fault::Stop(problem)) if page::is_gap(&problem) => return Err(problem),
                Err(fault) => trail.unreachable.push(format!("{shard}: {fault}")),
            }
        }
        Ok(trail)
    }
}

impl AdminRequest for Audit {
    type Answer = Trail;
    const CHANGES: bool = false;
    const HONOURS_WORKFLOWS: bool = true;

    fn path(&self) -> String {
        "/v1/audit".into()
    }

    async fn answer(
        self,
        Admin { instance, audit_readers: readers, .. }: Admin,
        caller: Caller,
    ) -> Result<Trail, Problem> {
        if self.rows() == 0 {
            return Err(bad_request("the limit is at least 1"));
        }
        let (cursor, began) = (self.start(&instance)?, Instant::now());
        while instance.shards().iter().any(|shard| is_opening(&instance, &shard.id))
            && began.elapsed() < OPENING / 2
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        readers.expire_later();
        let just_saved = if self.key.is_some() && self.latest.is_some() {
            instance.save_ledgers().await
        } else {
            BTreeSet::new()
        };
        blocking(move || Ok(self.read(&instance, &readers, &caller, &cursor, &just_saved)))
            .await
            .map_err(Fault::into_problem)?
    }

    fn finish(&self, trail: &mut Trail, instance: &Instance) {
        let Ok(mut cursor) = self.start(instance) else { return };
        let (mut seen, mut has_more) = (BTreeSet::new(), false);
        for Part { topic, partition, mut rows, place } in std::mem::take(&mut trail.parts) {
            let shard = ShardId::new(&topic, partition);
            // During a rebalance two instances can answer for one shard.
            match place.filter(|_| trail.rows.len() + rows.len() <= self.rows() && seen.insert(shard.clone()))
            {
                Some(place) => {
                    has_more |= !place.is_done;
                    trail.rows.append(&mut rows);
                    cursor.places.insert(shard, place);
                }
                None => has_more = true,
            }
        }
        trail.next = has_more.then(|| cursor.to_string());
        cursor.places.retain(|_, place| *place != Place::GONE);
        for place in cursor.places.values_mut() {
            (place.ends_at, place.is_done) = (None, false);
        }
        trail.cursor = cursor.to_string();
    }
}

impl_answer!(Trail { parts });

/// The key of a held record leaves the ledger once the record is read again, and then only the journal has it.
fn is_indexed(instance: &Instance, selector: &Selector) -> bool {
    let Some(terms) = &selector.terms else { return false };
    let is_known_on = |shard: &ShardId| {
        let (view, mut is_known) = (instance.storage.ledger.view(shard), false);
        let mut note = |event: EventState| {
            is_known |= selector.names(event.terms(event.fingerprint(), &event.operations));
            Ok(())
        };
        let read = guarded(|| {
            view.each_open_from(0, |event| note(event).map(|()| true))?;
            view.each_receipt_with(terms, &|term, _| matches!(term, Term::Operation(_)), &mut note)
        });
        read.is_ok() && is_known
    };
    !terms.iter().any(|term| matches!(term, Term::Operation(_)))
        || instance.storage.ledger.shards().unwrap_or_default().iter().any(is_known_on)
}

fn is_opening(instance: &Instance, shard: &ShardId) -> bool {
    instance
        .shard(shard)
        .is_some_and(|shard| matches!(shard.live.lock().phase, Phase::Opening | Phase::Replaying))
}

/// The shards that this instance reads, and those in the cursor that have no journal. A shard that nobody runs,
/// such as one of a topic that the config has dropped, is read by the owner of the first shard.
fn audited_shards(
    instance: &Instance,
    cursor: &Cursor,
) -> Result<(BTreeSet<ShardId>, BTreeSet<ShardId>), Fault> {
    let kind = instance.storage.config.journal;
    let mut own: BTreeSet<_> = instance.shards().iter().map(|shard| shard.id.clone()).collect();
    let is_shared = instance.mode == Mode::Kafka && kind == JournalKind::Kafka;
    let run = BTreeSet::from_iter(if is_shared { instance.all_shards() } else { Vec::new() });
    if is_shared && !run.first().is_some_and(|first| own.contains(first)) {
        return Ok((own, BTreeSet::new()));
    }
    own.extend(instance.storage.journaled_shards(kind)?.into_iter().filter(|shard| !run.contains(shard)));
    let gone = cursor
        .places
        .keys()
        .filter(|shard| !own.contains(*shard) && !run.contains(*shard))
        .cloned()
        .collect();
    Ok((own, gone))
}
