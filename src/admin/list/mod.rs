//! `list`: a line per operation, in pages.

mod filter;

use std::{cell::RefCell, collections::BTreeMap};

pub use filter::{Filter, Selection};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Admin, AdminRequest, Caller, impl_answer};
use crate::{
    config::{Config, Step, Steward, Workflow},
    engine::explain,
    model::{Code, Definitions, EventState, Fault, Operation, Problem, ShardId, Version},
    runtime::{Instance, time_text},
    storage::ledger::View,
};

const PAGE_ROWS: usize = 1_000;
const MAX_ROWS: usize = 100_000;

/// Lists operations by shard, and then in source order.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct List {
    #[serde(flatten)]
    pub filter: Filter,
    /// Rows in a page: 1,000 by default, and at most 100,000.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    pub operations: Vec<Row>,
    /// The `after` of the following page, if there is one.
    pub next: Option<String>,
    /// What could not be asked.
    pub unreachable: Vec<String>,
}

/// One operation.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Row {
    pub key: String,
    pub event_id: Option<String>,
    pub workflow: Option<String>,
    pub step: Option<String>,
    pub state: String,
    pub attempts: u32,
    /// Why it is held or failed.
    pub code: Option<Code>,
    pub topic: String,
    pub partition: i32,
    pub offset: Option<i64>,
    /// Its place in the listing: by shard, then in source order.
    pub cursor: String,
    pub target: Option<String>,
    /// The person or team that answers for it.
    pub owner: Option<String>,
    /// Since when it has been held, if it is.
    pub held_at: Option<String>,
    /// It has not succeeded, and yet sending it again could repeat it.
    pub may_have_happened: bool,
    /// Give it with a decision, which is then refused if the operation has changed.
    pub revision: String,
}

impl List {
    fn rows(&self) -> usize {
        self.limit.unwrap_or(PAGE_ROWS).clamp(1, MAX_ROWS)
    }
}

impl AdminRequest for List {
    type Answer = Listing;
    const CHANGES: bool = false;
    const HONOURS_WORKFLOWS: bool = true;

    fn path(&self) -> String {
        "/v1/operations".into()
    }

    async fn answer(self, Admin { instance, .. }: Admin, caller: Caller) -> Result<Listing, Problem> {
        let selection = self.filter.select(&instance, &caller)?;
        // One more than a page shows whether there is another.
        let page =
            Page { rows: BTreeMap::new(), capacity: self.rows() + 1, after: self.after.unwrap_or_default() };
        let page = instance.read_ledgers(page, move |page, instance, shard, view| {
            page.read(shard, view, &selection, &instance.storage.current_config())
        });
        Ok(Listing { operations: page.await?.rows.into_values().collect(), ..Listing::default() })
    }

    fn finish(&self, listing: &mut Listing, _instance: &Instance) {
        listing.operations.sort_by(|a, b| a.cursor.cmp(&b.cursor));
        listing.operations.dedup_by(|a, b| a.cursor == b.cursor);
        if listing.operations.len() > self.rows() {
            listing.operations.truncate(self.rows());
            listing.next = listing.operations.last().map(|row| row.cursor.clone());
        }
    }
}

impl_answer!(Listing { operations });

/// The first `capacity` rows after a cursor.
struct Page {
    rows: BTreeMap<String, Row>,
    capacity: usize,
    after: String,
}

impl Page {
    fn is_full_before(&self, cursor: &str) -> bool {
        self.rows.len() >= self.capacity
            && self.rows.last_key_value().is_some_and(|(last, _)| **last < *cursor)
    }

    fn read(
        &mut self,
        shard: &ShardId,
        view: &View,
        wanted: &Selection,
        config: &Config,
    ) -> Result<(), Fault> {
        let prefix = cursor_prefix(shard);
        let within = self.after.strip_prefix(&prefix);
        if !wanted.covers(shard) || self.is_full_before(&prefix) || self.after > prefix && within.is_none() {
            return Ok(());
        }
        let from = within.and_then(|rest| u64::from_str_radix(rest.get(..16)?, 16).ok()).unwrap_or(0);
        let (names, page) = (Names::of(&view.definitions()?), RefCell::new(self));
        let has_room_for = |number: u64| !page.borrow().is_full_before(&cursor(shard, number, 0));
        let add = |event: &EventState| {
            let mut page = page.borrow_mut();
            for place in 0..event.operations.len() {
                let cursor = cursor(shard, event.number, place);
                if !wanted.admits(event, place, &names) {
                    // An earlier reading of it may have passed.
                    page.rows.remove(&cursor);
                } else if cursor > page.after && !page.is_full_before(&cursor) {
                    page.rows.insert(cursor, Row::of(shard, event, place, &names, config));
                    if page.rows.len() > page.capacity {
                        page.rows.pop_last();
                    }
                }
            }
        };
        view.each_open_from(from, |event| {
            add(&event);
            Ok(has_room_for(event.number + 1))
        })?;
        let mut add_receipt = |event: EventState| {
            add(&event);
            Ok(())
        };
        // Receipts lie in the order in which they finished, so each is looked at, but few are decoded.
        let is_in_page = |number: u64| number >= from && has_room_for(number);
        let is_in_time = |_, latest_ms: i64| latest_ms >= wanted.selector.time_ms.start;
        match &wanted.selector.terms {
            _ if wanted.state.is_some_and(|state| !state.is_final()) => Ok(()),
            Some(terms) => view.each_receipt_with(terms, &is_in_time, &mut add_receipt),
            None => view.each_receipt(&is_in_page, &mut add_receipt),
        }
    }
}

pub(super) fn cursor_prefix(shard: &ShardId) -> String {
    format!("{},{:06},", shard.topic, shard.partition)
}

pub(super) fn cursor(shard: &ShardId, number: u64, place: usize) -> String {
    format!("{}{number:016x},{place:04x}", cursor_prefix(shard))
}

impl Row {
    pub fn of(shard: &ShardId, event: &EventState, place: usize, names: &Names, config: &Config) -> Self {
        let operation = &event.operations[place];
        let step = names.step(operation);
        Self {
            key: operation.key.to_string(),
            event_id: event.id.as_ref().map(ToString::to_string),
            workflow: names.workflow(operation).map(|workflow| workflow.name.clone()),
            step: step.map(|step| step.name.clone()),
            state: operation.state.name().to_owned(),
            attempts: operation.attempt_count(),
            code: operation.problem.as_ref().map(|problem| problem.code.clone()),
            topic: shard.topic.to_string(),
            partition: shard.partition,
            offset: event.offset,
            cursor: cursor(shard, event.number, place),
            target: step.and_then(|step| step.called_target()).cloned(),
            owner: names.steward(operation, config).owner,
            held_at: event.held_ms(place).map(time_text),
            may_have_happened: names.may_have_happened(operation),
            revision: operation.revision(),
        }
    }
}

/// A shard's journaled workflows, for their names and masked requests. An environment variable that is missing, as
/// it may be for a command, stands for itself.
pub struct Names(BTreeMap<Version, Workflow>);

impl Names {
    pub fn of(definitions: &Definitions) -> Self {
        let lenient = |name: &str| Some(std::env::var(name).unwrap_or_else(|_| name.to_owned()));
        let read = |(version, text): (&Version, &String)| {
            Some((*version, Workflow::from_definition(text, &lenient).ok()?))
        };
        Self(definitions.workflows.iter().filter_map(read).collect())
    }

    pub fn workflow(&self, operation: &Operation) -> Option<&Workflow> {
        self.0.get(&operation.workflow?)
    }

    pub fn step(&self, operation: &Operation) -> Option<&Step> {
        explain::step_of(operation, self.workflow(operation))
    }

    pub fn is_seen_by(&self, caller: &Caller, operation: &Operation) -> bool {
        caller.sees(self.workflow(operation).map(|workflow| workflow.id.as_str()))
    }

    pub fn steward(&self, operation: &Operation, config: &Config) -> Steward {
        explain::steward(operation, self.workflow(operation), config)
    }

    pub fn may_have_happened(&self, operation: &Operation) -> bool {
        explain::may_have_happened(operation, self.step(operation))
    }
}
