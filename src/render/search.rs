//! A workflow's `search`: the fields by which a person finds its events.

use super::{
    outputs,
    template::{Scope, Snippet},
};
use crate::model::{Event, field_hash};

/// Names and expressions.
#[derive(Default)]
pub struct SearchFields(pub Vec<(String, Snippet)>);

impl SearchFields {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A field that gives no text or number is left out, since it must not keep the event from running.
    pub fn hashes(&self, event: &Event) -> impl Iterator<Item = u64> {
        let scope = Scope::event(event);
        self.0
            .iter()
            .filter_map(move |(name, code)| Some(field_hash(name, &outputs::identifier(code, &scope)?)))
    }
}
