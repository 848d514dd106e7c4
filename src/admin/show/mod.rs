//! `show`: all that is known of one event, for the person who must decide about it.

mod answer;
mod bodies;
mod describe;
mod neighbours;
mod words;

use std::time::{Duration, Instant};

pub use answer::*;
use describe::EventView;
use neighbours::Neighbours;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Admin, AdminRequest, Caller, impl_answer,
    mask::Masker,
    search::{Finds, find},
    selector::{Period, Selector},
};
use crate::{
    model::{Fault, Problem, RecordLocation},
    runtime::Instance,
    storage::ledger::View,
};

/// The most events shown for one Kafka key or search field.
const MAX_EVENTS: usize = 20;
/// After this, no more records are fetched from a slow source.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(2);

/// Shows events with their runs.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Show {
    /// An event ID or an operation key; failing those, a Kafka key, or a search field as `name=value`.
    pub id: String,
    #[serde(flatten)]
    pub period: Period,
}

impl Show {
    pub fn of(id: &str) -> Self {
        Self { id: id.to_owned(), period: Period::default() }
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Shown {
    /// Several can share an ID: conflicts, and serial IDs on other topics.
    pub events: Vec<ShownEvent>,
    /// The Kafka key or search field has more than the 20 events shown.
    #[serde(default)]
    pub more: bool,
    /// What could not be asked.
    pub unreachable: Vec<String>,
}

impl AdminRequest for Show {
    type Answer = Shown;
    const CHANGES: bool = false;
    const HONOURS_WORKFLOWS: bool = true;

    fn path(&self) -> String {
        "/v1/events".into()
    }

    async fn answer(self, Admin { instance, .. }: Admin, caller: Caller) -> Result<Shown, Problem> {
        let selector = Selector::new(Some(&self.id), &self.period, instance.storage.clock.now().wall_ms)?;
        let [naming, sharing] = selector.split_by_sharing();
        let mut found = find(&instance, naming, &caller, MAX_EVENTS + 1).await?;
        if found.is_empty() {
            found = find(&instance, sharing, &caller, MAX_EVENTS + 1).await?;
        }
        let mut shards = Vec::new();
        for finds in found {
            let mut neighbours: Vec<_> =
                finds.events.iter().map(|(event, _)| Neighbours::of(event)).collect();
            if finds.events.iter().any(|(event, _)| !event.is_finished()) {
                neighbours = instance.gather_open(&finds.shard, neighbours).await?.0;
            }
            shards.push((finds, neighbours));
        }
        let began = Instant::now();
        let shown = instance.read_ledgers(Shown::default(), move |shown, instance, shard, view| {
            if let Some((finds, neighbours)) = shards.iter().find(|(finds, _)| finds.shard == *shard) {
                shown.events.extend(describe(instance, view, &caller, finds, neighbours, began)?);
            }
            Ok(())
        });
        shown.await
    }

    fn finish(&self, shown: &mut Shown, _instance: &Instance) {
        if shown.events.iter().any(|event| !event.rank.matched.is_shared()) {
            return shown.events.retain(|event| !event.rank.matched.is_shared());
        }
        shown.events.sort_by_cached_key(|event| event.rank.order());
        shown.more = shown.events.len() > MAX_EVENTS;
        shown.events.truncate(MAX_EVENTS);
    }
}

impl_answer!(Shown { events });

fn describe(
    instance: &Instance,
    view: &View,
    caller: &Caller,
    Finds { shard, names, events }: &Finds,
    neighbours: &[Neighbours],
    began: Instant,
) -> Result<Vec<ShownEvent>, Fault> {
    let config = instance.storage.current_config();
    let pauses = view.saved()?.and_then(|saved| saved.meta.binding.pauses).unwrap_or_default();
    let described = events.iter().zip(neighbours).map(|((event, matched), neighbours)| {
        // A finished event may have been erased since, so Kafka's copy is not shown. It only gives the values to mask.
        let is_shown = event.record != RecordLocation::Source || !event.is_finished();
        let is_fetched = (is_shown || !config.mask.is_empty()) && began.elapsed() < SOURCE_TIMEOUT;
        let record = instance
            .parked_record(shard, event)
            .or_else(|| is_fetched.then(|| instance.fetch_record(shard, event))?);
        // Without its schema, a record is shown as its bytes, or withheld if there are masks.
        instance.storage.load_schemas(&record).ok();
        let masker = Masker::with_record(instance, shard, event, || record.clone());
        let (record, config, pauses) = (record.filter(|_| is_shown), &*config, &pauses[..]);
        let event = &masker.messages(event);
        let shown =
            EventView { instance, config, caller, shard, names, pauses, event, neighbours, record, masker };
        Ok(shown.event(*matched, view.copies(event.number)?))
    });
    described.collect()
}

/// Names and JSON texts as an object, unmasked.
pub fn outputs(named: &[(String, String)]) -> Value {
    named
        .iter()
        .map(|(name, json)| (name.clone(), serde_json::from_str(json).unwrap_or(Value::Null)))
        .collect()
}
