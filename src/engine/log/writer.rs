//! The one way to change a shard's state: an entry joins the next write, and is applied at once.

use strum::VariantArray;

use super::{
    transitions::{Milestone, Stage},
    write_batch::WriteBatch,
};
use crate::{
    engine::{
        catalog::Catalog, commands::resolution::Verb, now::Now, sabotage::Sabotage, state::fold::State,
    },
    model::{Action, Body, BodyRef, Digest, Entry, EventState, SourceBinding, Verdict},
};

pub struct Writer<'a> {
    state: &'a mut State,
    batch: &'a mut WriteBatch,
    catalog: &'a Catalog,
    now: Now,
}

impl<'a> Writer<'a> {
    pub fn new(state: &'a mut State, batch: &'a mut WriteBatch, catalog: &'a Catalog, now: Now) -> Self {
        Self { state, batch, catalog, now }
    }

    pub fn state(&self) -> &State {
        self.state
    }

    pub fn batch(&self) -> &WriteBatch {
        self.batch
    }

    pub fn catalog(&self) -> &'a Catalog {
        self.catalog
    }

    pub fn now(&self) -> Now {
        self.now
    }

    pub fn emit(&mut self, entry: Entry) {
        self.emit_with_fingerprint(entry, None);
    }

    /// See [`State::apply_with_fingerprint`].
    pub fn emit_with_fingerprint(&mut self, entry: Entry, fingerprint: Option<u64>) {
        if self.state.meta.clock_ms != self.now.wall_ms && !matches!(entry, Entry::Clock(_)) {
            self.emit(Entry::Clock(self.now.wall_ms));
        }
        if !(Sabotage::SkipClaim.is_on() && matches!(entry, Entry::Claim { .. })) {
            self.batch.push(&entry);
        }
        if !self.lets_calls_pass(&entry) && !Sabotage::OutrunVerdicts.is_on() {
            self.batch.bar_calls();
        }
        self.apply_and_count(entry, fingerprint);
    }

    /// Whether calls that were claimed ahead may leave before the entry is durable. If a crash loses such a *done*, its
    /// call is sent again and recognised. If it lost a rejection, that resend could take effect out of order.
    fn lets_calls_pass(&self, entry: &Entry) -> bool {
        match entry {
            Entry::Outcome { slot, outcome, .. } => {
                let route = self.state.operation(*slot).and_then(|it| self.catalog.known_route(it));
                outcome.verdict == Verdict::Done && route.is_some_and(|route| route.claims_ahead)
            }
            Entry::Clock(_)
            | Entry::Begin(_)
            | Entry::Claim { .. }
            | Entry::Read { .. }
            | Entry::Park { .. } => true,
            _ => false,
        }
    }

    /// Writes an open event again, for a base.
    pub fn carry(&mut self, number: u64) {
        self.emit(Entry::Carry(Box::new(self.state.known_event(number).clone())));
        self.state.tidy();
    }

    /// Adds a body to the next write.
    pub fn keep(&mut self, body: Body) -> BodyRef {
        self.batch.keep(body)
    }

    pub fn change_binding(&mut self, change: impl FnOnce(&mut SourceBinding)) {
        let mut binding = Box::new(self.state.meta.binding.clone());
        change(&mut binding);
        self.emit(Entry::SourceBinding(binding));
    }

    /// Gives the memo the next free number that is at least `from`.
    pub fn write_memo(&mut self, mut memo: Box<EventState>, from: u64) {
        (memo.number, memo.at_ms) = (self.state.meta.next_number.max(from), self.now.wall_ms);
        self.emit(Entry::Carry(memo));
    }

    /// Journals the source position, with the counts of the records that this write covers.
    pub fn emit_position(&mut self, next_offset: i64, last_record: Option<(i64, Digest)>) {
        let (tally, copies) = (self.batch.tally().clone(), self.batch.take_copies());
        self.emit(Entry::Read { next_offset, tally, last_record, copies });
    }

    /// Milestones are read off the entries, so no new way into a hold or out of doubt can go uncounted.
    fn apply_and_count(&mut self, entry: Entry, fingerprint: Option<u64>) {
        let changed = match &entry {
            Entry::Outcome { slot, .. } => Some((*slot, Some("resend"))),
            Entry::Look { slot, .. } => Some((*slot, Some("lookup"))),
            Entry::Confirm { slot, .. } => Some((*slot, Some("webhook"))),
            Entry::Decide { slot, decision, .. } => {
                self.batch.count_decision(verb_of(decision.action));
                Some((*slot, Some("person")))
            }
            Entry::Move { slot, note, .. } => {
                self.batch.count_decision(note.as_ref().and_then(|note| note.kind.parse::<Verb>().ok()));
                Some((*slot, None))
            }
            Entry::Propose { slot, .. } | Entry::Suspect { slot, .. } => Some((*slot, None)),
            Entry::Begin(event) => {
                self.count_new_event(event, None);
                None
            }
            Entry::Replace { old, event } => {
                self.count_new_event(event, Some(*old));
                None
            }
            _ => None,
        };
        let before = changed.and_then(|(slot, _)| self.state.operation(slot)).map(Stage::of);
        self.state
            .apply_with_fingerprint(entry, fingerprint)
            .expect("the engine makes only entries that apply");
        if let Some(((slot, settler), before)) = changed.zip(before)
            && let Some(operation) = self.state.operation(slot)
        {
            self.batch.count_milestone(Milestone::between(before, operation, settler, self.catalog));
        }
    }

    fn count_new_event(&mut self, event: &EventState, replaced: Option<u64>) {
        let old = replaced.and_then(|number| self.state.event(number)).map_or(&[][..], |old| &old.operations);
        for new in &event.operations {
            let before = old.iter().find(|old| old.key == new.key).map(Stage::of).unwrap_or_default();
            self.batch.count_milestone(Milestone::between(before, new, Some("person"), self.catalog));
        }
        // A replacement need not come of a decision: a readable copy replaces an invalid record by itself.
        let mut decisions = event.operations.iter().filter_map(|new| new.decisions.last());
        let decided =
            decisions.find(|new| replaced.is_some() && !old.iter().any(|old| old.decisions.contains(new)));
        self.batch.count_decision(decided.and_then(|decision| verb_of(decision.action)));
    }
}

fn verb_of(action: Action) -> Option<Verb> {
    Verb::VARIANTS.iter().copied().find(|verb| verb.decision() == Some(action))
}
