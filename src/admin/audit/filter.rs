//! Which rows a query wants, and its caller may see.

use serde::{Deserialize, de::IntoDeserializer};

use super::{Audit, AuditKind, rows::DraftRow};
use crate::{
    admin::{Caller, bad_request, selector::Selector},
    model::Problem,
};

pub struct Filter<'a> {
    query: &'a Audit,
    caller: &'a Caller,
    pub selector: Selector,
    kinds: Vec<AuditKind>,
}

impl<'a> Filter<'a> {
    pub fn of(query: &'a Audit, caller: &'a Caller, now_ms: i64) -> Result<Self, Problem> {
        let kind = |name: &str| {
            AuditKind::deserialize(name.trim().into_deserializer())
                .map_err(|why: serde::de::value::Error| bad_request(format!("kind: {why}")))
        };
        Ok(Self {
            query,
            caller,
            selector: Selector::new(query.key.as_deref(), &query.period, now_ms)?,
            kinds: query.kind.iter().flat_map(|list| list.split(',')).map(kind).collect::<Result<_, _>>()?,
        })
    }

    pub fn admits_in_time(&self, row: &DraftRow) -> bool {
        row.at_ms < self.selector.time_ms.end && self.admits(row)
    }

    /// Whatever the end of the period, at which a reading in order stops.
    pub fn admits(&self, DraftRow { row, at_ms, workflow_id, terms, .. }: &DraftRow) -> bool {
        let among = |wanted: &Option<String>, columns: &[&Option<String>]| {
            wanted.is_none() || columns.contains(&wanted)
        };
        *at_ms >= self.selector.time_ms.start
            && self.caller.sees(workflow_id.as_deref())
            && (self.kinds.is_empty() || self.kinds.contains(&row.kind))
            && self.selector.names(terms.iter().copied())
            && among(&self.query.actor, &[&row.actor, &row.second_person])
            && among(&self.query.workflow, &[&row.workflow, workflow_id])
    }
}
