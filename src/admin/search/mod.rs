//! `search`: the events that one text names, be it an event ID, an operation key, a Kafka key or a search field.

mod find;
mod open;

use std::{cmp::Reverse, collections::BTreeMap};

pub(super) use find::{Finds, find};
pub(super) use open::Gather;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Admin, AdminRequest, Caller, impl_answer,
    list::Row,
    selector::{Matched, Period, Selector},
};
use crate::{
    model::{EventState, Problem},
    runtime::{Instance, time_text},
};

const USUAL_EVENTS: usize = 50;
const MAX_EVENTS: usize = 1_000;

/// Finds the events that have this event ID, operation key, Kafka key or search field. The match is exact.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Search {
    /// An event ID, an operation key, a Kafka key, or a search field as `name=value`.
    pub q: String,
    #[serde(flatten)]
    pub period: Period,
    /// How many events: 50 by default, and at most 1,000.
    pub limit: Option<usize>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Found {
    /// The operations of `events`, in the same order.
    pub operations: Vec<Row>,
    /// Matches by ID or operation key first; then open events, oldest first; then finished ones, newest first.
    pub events: Vec<Hit>,
    /// There are more than the limit.
    pub more: bool,
    /// What could not be asked.
    pub unreachable: Vec<String>,
}

/// An event that was found. One that no workflow took has no operations.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Hit {
    pub event_id: Option<String>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// What it was taken for when it was read, such as `matched`, `unmatched` or `conflict`.
    #[serde(rename = "standing")]
    pub classification: String,
    pub topic: String,
    pub partition: i32,
    pub offset: Option<i64>,
    #[serde(flatten)]
    pub rank: Rank,
    /// The keys of its operations.
    pub keys: Vec<String>,
}

/// What puts an event in its place among those found.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rank {
    pub matched: Matched,
    /// None of its operations has anything left to do.
    pub finished: bool,
    pub changed_at: String,
}

impl Rank {
    pub(super) fn of(event: &EventState, matched: Matched) -> Self {
        Self { matched, finished: event.is_finished(), changed_at: time_text(event.at_ms) }
    }

    /// For a stable sort, which leaves open events in source order.
    pub(super) fn order(&self) -> impl Ord + use<> {
        let changed = self.changed_at.parse::<jiff::Timestamp>().ok().filter(|_| self.finished);
        (self.matched, self.matched.is_shared().then_some((self.finished, Reverse(changed))))
    }
}

impl Search {
    fn max_events(&self) -> usize {
        self.limit.unwrap_or(USUAL_EVENTS).clamp(1, MAX_EVENTS)
    }
}

impl AdminRequest for Search {
    type Answer = Found;
    const CHANGES: bool = false;
    const HONOURS_WORKFLOWS: bool = true;

    fn path(&self) -> String {
        "/v1/search".into()
    }

    async fn answer(self, Admin { instance, .. }: Admin, caller: Caller) -> Result<Found, Problem> {
        let selector =
            Selector::new(Some(self.q.as_str()), &self.period, instance.storage.clock.now().wall_ms)?;
        let (mut found, config) = (Found::default(), instance.storage.current_config());
        for Finds { shard, names, events } in
            find(&instance, selector, &caller, self.max_events() + 1).await?
        {
            for (event, matched) in events {
                let seen = (0..event.operations.len())
                    .filter(|place| names.is_seen_by(&caller, &event.operations[*place]));
                let rows: Vec<Row> =
                    seen.map(|place| Row::of(&shard, &event, place, &names, &config)).collect();
                found.events.push(Hit {
                    event_id: event.id.as_ref().map(ToString::to_string),
                    kind: event.kind.clone(),
                    classification: event.classification.name().to_owned(),
                    topic: shard.topic.to_string(),
                    partition: shard.partition,
                    offset: event.offset,
                    rank: Rank::of(&event, matched),
                    keys: rows.iter().map(|row| row.key.clone()).collect(),
                });
                found.operations.extend(rows);
            }
        }
        Ok(found)
    }

    fn finish(&self, found: &mut Found, _instance: &Instance) {
        found.events.sort_by_cached_key(|hit| hit.rank.order());
        found.more = found.events.len() > self.max_events();
        found.events.truncate(self.max_events());
        // Under a business identity, two events can have the same operation key.
        let mut rows: BTreeMap<String, Vec<Row>> = BTreeMap::new();
        for row in found.operations.drain(..) {
            rows.entry(row.key.clone()).or_default().push(row);
        }
        for hit in &found.events {
            for same in hit.keys.iter().filter_map(|key| rows.get(key)) {
                found.operations.extend(same.iter().find(|row| row.event_id == hit.event_id).cloned());
            }
        }
    }
}

impl_answer!(Found { operations, events });
