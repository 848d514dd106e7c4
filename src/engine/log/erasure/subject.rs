//! Which events and bodies an erasure is about.

use std::collections::BTreeSet;

use crate::model::{BodyId, EventState, Term};

/// Whose data `erase` removes: Kafka keys and events, since those are all that a body is labelled with.
#[derive(Clone, Debug, Default)]
pub struct Subject(BTreeSet<Term>);

impl Subject {
    /// Takes those of the terms that name a Kafka key or an event.
    pub fn of(terms: impl IntoIterator<Item = Term>) -> Self {
        Self(terms.into_iter().filter(|term| matches!(term, Term::KafkaKey(_) | Term::Event(_))).collect())
    }

    pub fn add(&mut self, event: &EventState) {
        if !self.covers(event) {
            self.0.insert(Term::Event(event.fingerprint()));
        }
    }

    pub fn covers(&self, event: &EventState) -> bool {
        event.terms(event.fingerprint(), []).any(|term| self.0.contains(&term))
    }

    pub fn owns(&self, body: &BodyId) -> bool {
        self.0.contains(&Term::Event(body.event))
            || body.key.is_some_and(|key| self.0.contains(&Term::KafkaKey(key)))
    }
}
