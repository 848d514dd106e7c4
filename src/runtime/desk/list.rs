//! `list`: a line per operation, in pages.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, Caller, Question, bad_request};
use crate::{
    config::Workflow,
    ledger::View,
    model::{Definitions, EventState, Fault, Operation, OperationState, Problem, ShardId, Version},
    runtime::Node,
};

const PAGE_ROWS: usize = 1_000;
const MOST_ROWS: usize = 100_000;

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct List {
    pub state: Option<String>,
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    pub operations: Vec<Row>,
    pub next: Option<String>,
    pub unreachable: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Row {
    pub key: String,
    pub event_id: Option<String>,
    pub workflow: Option<String>,
    pub step: Option<String>,
    pub state: String,
    pub attempts: u32,
    /// Why it is held or failed.
    pub code: Option<String>,
    pub topic: String,
    pub partition: i32,
    pub offset: Option<i64>,
    /// Its place in the listing: by shard, then in source order.
    pub cursor: String,
}

impl List {
    fn rows(&self) -> usize {
        self.limit.unwrap_or(PAGE_ROWS).clamp(1, MOST_ROWS)
    }
}

impl Question for List {
    type Answer = Listing;
    const CHANGES: bool = false;

    fn path(&self) -> String {
        "/v1/operations".into()
    }

    async fn answer(self, node: Arc<Node>, _caller: Caller) -> Result<Listing, Problem> {
        let named = |name: &String| OperationState::ALL.into_iter().find(|state| state.name() == name);
        let unknown = || {
            bad_request(format!(
                "a state is one of {}",
                OperationState::ALL.map(OperationState::name).join(", ")
            ))
        };
        let state = self.state.as_ref().map(|name| named(name).ok_or_else(unknown)).transpose()?;
        // One more than a page shows whether there is another.
        let (after, most) = (self.after.clone().unwrap_or_default(), self.rows() + 1);
        let rows = node.read_ledgers(BTreeMap::new(), move |rows, _, shard, view| {
            add_rows(rows, shard, view, state, &after, most)
        });
        Ok(Listing { operations: rows.await?.into_values().collect(), ..Listing::default() })
    }

    fn finish(&self, listing: &mut Listing, _node: &Node) {
        listing.operations.sort_by(|a, b| a.cursor.cmp(&b.cursor));
        listing.operations.dedup_by(|a, b| a.cursor == b.cursor);
        if listing.operations.len() > self.rows() {
            listing.operations.truncate(self.rows());
            listing.next = listing.operations.last().map(|row| row.cursor.clone());
        }
    }
}

impl Answer for Listing {
    fn merge(&mut self, mut other: Self) {
        self.operations.append(&mut other.operations);
        self.unreachable.append(&mut other.unreachable);
    }

    fn unreachable(&mut self) -> &mut Vec<String> {
        &mut self.unreachable
    }
}

/// Keeps in `rows` the first `most` after the cursor.
fn add_rows(
    rows: &mut BTreeMap<String, Row>,
    shard: &ShardId,
    view: &View,
    state: Option<OperationState>,
    after: &str,
    most: usize,
) -> Result<(), Fault> {
    let prefix = format!("{},{:06},", shard.topic, shard.partition);
    let page_is_full_before = |rows: &BTreeMap<String, Row>, cursor: &str| {
        rows.len() >= most && rows.last_key_value().is_some_and(|(last, _)| last.as_str() < cursor)
    };
    if page_is_full_before(rows, &prefix) || after > prefix.as_str() && !after.starts_with(&prefix) {
        return Ok(());
    }
    let names = Names::of(&view.definitions()?);
    let mut add = |event: EventState| {
        for (index, operation) in event.operations.iter().enumerate() {
            let cursor = format!("{prefix}{:016x},{index:04x}", event.number);
            if state.is_some_and(|state| state != operation.state) {
                // An earlier reading of it may have passed.
                rows.remove(&cursor);
            } else if cursor.as_str() > after && !page_is_full_before(rows, &cursor) {
                rows.insert(cursor.clone(), row(shard, &event, operation, &names, cursor));
                if rows.len() > most {
                    rows.pop_last();
                }
            }
        }
        Ok(())
    };
    view.open_events()?.into_iter().try_for_each(&mut add)?;
    if state.is_none_or(OperationState::is_final) { view.each_receipt(|_, _| true, add) } else { Ok(()) }
}

fn row(shard: &ShardId, event: &EventState, operation: &Operation, names: &Names, cursor: String) -> Row {
    let workflow = names.workflow(operation);
    Row {
        key: operation.key.to_string(),
        event_id: event.id.as_ref().map(ToString::to_string),
        workflow: workflow.map(|workflow| workflow.name.clone()),
        step: workflow.and_then(|workflow| workflow.step_of(operation)).map(|step| step.name.clone()),
        state: operation.state.name().to_owned(),
        attempts: operation.attempt_count(),
        code: operation.problem.as_ref().map(|problem| problem.code.clone()),
        topic: shard.topic.to_string(),
        partition: shard.partition,
        offset: event.offset,
        cursor,
    }
}

/// A shard's workflows, for their names and masked requests. A command may lack their variables.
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
}
