//! What a record is to this shard: new, a duplicate, a conflict, or something for a person.
//!
//! A record is a duplicate if a known event has its ID and [`is_copy`] finds nothing that tells the two apart. A
//! known ID with other content is a conflict. An unknown ID is new, unless the event is older than the
//! [horizon](horizon_ms), before which the shard may have forgotten it.

use std::sync::Arc;

use super::classifier::Classifier;
use crate::{
    config::{Expired, Workflow},
    engine::store::Store,
    model::{
        Classification, Code, Decoded, Digest, Event, EventId, EventState, Fault, Invalid, Operation,
        OperationKey, Problem, Record, RecordLocation, Request, ShardMeta, placement, short_hash,
    },
};

/// A record that is produced later than this after its event was made may be a copy.
const USUAL_LAG_MS: u128 = 60_000;

pub enum Reading {
    Skip(&'static str),
    /// Of the event with this number, which may be open and waiting for a copy of its record.
    Duplicate {
        of: u64,
        is_awaited: bool,
    },
    New(Begun),
}

pub struct Begun {
    pub event: Box<EventState>,
    pub requests: Vec<Option<Arc<Request>>>,
    /// An unreadable copy of the same event, held until now.
    pub replaces: Option<u64>,
    /// The business identities that it takes.
    pub memos: Vec<EventState>,
    /// The event's fingerprint, if looking for its copies has worked it out already.
    pub fingerprint: Option<u64>,
}

impl Begun {
    pub fn bare(event: Box<EventState>) -> Self {
        Self { event, requests: Vec::new(), replaces: None, memos: Vec::new(), fingerprint: None }
    }
}

/// Who asks.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    Delivered,
    /// It lay unread on another shard, where it may have been from before a cut-over.
    Adopted {
        before_start: bool,
    },
    /// A person has this held record read again.
    Retried(u64),
    /// A person says that this held record is a new event, whatever the ledger knows.
    Accepted(u64),
}

impl<S: Store> Classifier<'_, S> {
    pub(in crate::engine) fn classify(
        &self,
        record: &Record,
        decoded: Decoded,
        occasion: Occasion,
    ) -> Result<Reading, Fault> {
        let before_start = match occasion {
            Occasion::Delivered => {
                self.state.meta.binding.cutover.is_some_and(|cutover| record.offset < cutover.first_offset)
            }
            Occasion::Adopted { before_start } => before_start,
            Occasion::Retried(_) | Occasion::Accepted(_) => false,
        };
        match decoded {
            Decoded::Skip(reason) => Ok(Reading::Skip(reason.name())),
            Decoded::Invalid(_) if before_start => Ok(Reading::Skip(Classification::BeforeStart.name())),
            Decoded::Invalid(invalid) => self.classify_invalid(record, invalid, occasion),
            Decoded::Event(event) => self.classify_event(record, &event, occasion, before_start),
        }
    }

    fn classify_invalid(
        &self,
        record: &Record,
        invalid: Invalid,
        occasion: Occasion,
    ) -> Result<Reading, Fault> {
        let mut state = self.sketch(record, invalid.id, invalid.key.as_deref());
        // With no ID, equal bytes may be two events. Only the very same record is a duplicate.
        let place = if state.id.is_none() { record.offset } else { 0 };
        state.digest = Some(Digest::of_fields([&record_digest(record).0[..], &place.to_be_bytes()]));
        if let Some(duplicate) = self.copy_as_formerly_read(invalid.former.as_deref(), occasion)? {
            return Ok(duplicate);
        }
        let known = self.known(&state, state.fingerprint(), None, occasion)?;
        if let Some(first) = known.iter().find(|other| other.digest.is_none() || other.digest == state.digest)
        {
            return Ok(Reading::Duplicate { of: first.number, is_awaited: false });
        }
        let classification =
            if known.is_empty() { Classification::Invalid } else { Classification::Conflict };
        Ok(Reading::New(self.case(state, classification, invalid.problem)))
    }

    fn classify_event(
        &self,
        record: &Record,
        event: &Event,
        occasion: Occasion,
        before_start: bool,
    ) -> Result<Reading, Fault> {
        let mut state = self.sketch_event(record, event);
        let fingerprint = state.fingerprint();
        let mut known = self.known(&state, fingerprint, event.former.as_deref(), occasion)?;
        known.extend(self.copies_under_former_settings(record, event, occasion)?);
        // A backfill may have come to an event before the source did. Only its own workflow is then done.
        let (backfills, known): (Vec<_>, Vec<_>) =
            known.into_iter().partition(|other| other.classification == Classification::Backfilled);
        let is_wanted = |workflow: &Workflow| {
            !backfills.iter().any(|backfill| is_copy(event, backfill) && self.has_run(backfill, workflow))
        };
        let copy_of =
            known.iter().find(|other| is_copy(event, other) || self.catalog.was_read_as_bytes(record, other));
        if before_start {
            state.classification = Classification::BeforeStart;
            let receipt = Reading::New(Begun::bare(state));
            return Ok(if copy_of.is_some() {
                Reading::Skip(Classification::BeforeStart.name())
            } else {
                receipt
            });
        }
        if let Occasion::Accepted(own) = occasion {
            // One record can be held twice, as read under two configs. Accepting both makes one event.
            if let Some(first) = known
                .iter()
                .find(|it| is_copy(event, it) && it.operations.iter().any(Operation::was_accepted))
            {
                return Ok(Reading::Duplicate { of: first.number, is_awaited: false });
            }
            // The target may remember the keys of the event that first had this ID.
            let generations = known
                .iter()
                .chain(&backfills)
                .map(|other| other.operations.iter().map(|operation| operation.generation + 1).max());
            // If that event is on another shard, the held record says which generation is free.
            let least = self.state.known_event(own).operations[0].generation;
            let generation = generations.map(|next| next.unwrap_or(1)).fold(least, u32::max);
            return self.begin_runs(state, record, event, generation, |_| true);
        }
        if let Some(first) = copy_of {
            let is_awaited = first.record == RecordLocation::Gone && !first.is_finished();
            return Ok(Reading::Duplicate { of: first.number, is_awaited });
        }
        let unreadable =
            |other: &EventState| other.classification == Classification::Invalid && !other.is_finished();
        let replaces = match known.as_slice() {
            [] => None,
            [other] if unreadable(other) && other.record != RecordLocation::Erased => Some(other.number),
            _ => return Ok(Reading::New(self.case(state, Classification::Conflict, conflict()))),
        };
        if is_before_horizon(event.created_ms, horizon_ms(&self.state.meta, record.offset)) {
            return Ok(match self.config.retention.expired {
                Expired::Skip => Reading::Skip(Classification::Expired.name()),
                Expired::Hold => Reading::New(self.case(state, Classification::Expired, expired())),
            });
        }
        Ok(match self.begin_runs(state, record, event, 0, is_wanted)? {
            Reading::New(begun) if begun.event.classification != Classification::Invalid => {
                Reading::New(Begun { replaces, fingerprint: Some(fingerprint), ..begun })
            }
            other => other,
        })
    }

    pub(in crate::engine) fn has_run(&self, event: &EventState, workflow: &Workflow) -> bool {
        event.operations.iter().any(|operation| self.catalog.is_of(operation, workflow))
    }

    pub(in crate::engine) fn sketch_event(&self, record: &Record, event: &Event) -> Box<EventState> {
        let mut state = self.sketch(record, Some(event.id.clone()), event.key.as_deref());
        state.key = self.former_key_in_use(event).or(state.key);
        state.digest = Some(event.digest);
        state.created_ms = event.created_ms;
        state.kind = event.stored_kind().map(str::to_owned);
        state.search = self.search_hashes(event);
        let usual_lag_ms = USUAL_LAG_MS.min(self.config.retention.window.as_millis() / 2) as i64;
        let is_late = |sent_ms: &i64| {
            event.created_ms.is_some_and(|made_ms| sent_ms.saturating_sub(made_ms) > usual_lag_ms)
        };
        state.resent_ms = Some(record.timestamp_ms.unwrap_or(self.now.wall_ms)).filter(is_late);
        state
    }

    fn search_hashes(&self, event: &Event) -> Option<Vec<u64>> {
        let searchable = self.config.workflows.iter().filter(|workflow| !workflow.search.is_empty());
        let matched = searchable.filter(|workflow| workflow.matches(event) == Ok(true));
        let mut hashes: Vec<u64> = matched.flat_map(|workflow| workflow.search.hashes(event)).collect();
        hashes.sort_unstable();
        hashes.dedup();
        Some(hashes).filter(|hashes| !hashes.is_empty())
    }

    /// The events, open or finished, with the same ID; or with none, the same digest.
    fn known(
        &self,
        new: &EventState,
        fingerprint: u64,
        former: Option<&Event>,
        occasion: Occasion,
    ) -> Result<Vec<EventState>, Fault> {
        let mut known: Vec<EventState> = self.state.with_fingerprint(fingerprint).cloned().collect();
        known.extend(self.store.receipts(fingerprint)?);
        known.retain(|other| match (occasion, &new.id) {
            (Occasion::Retried(own) | Occasion::Accepted(own), _) if own == other.number => false,
            (_, Some(id)) => other.has_id(id),
            (_, None) => other.id.is_none() && other.digest == new.digest,
        });
        if let Some(id) = &new.id {
            let aliases = self.events_under_aliases(id, former)?;
            known.extend(aliases.into_iter().filter(|other| !occasion.is_about(other)));
        }
        Ok(known)
    }

    fn sketch(&self, record: &Record, id: Option<EventId>, key: Option<&str>) -> Box<EventState> {
        Box::new(EventState {
            offset: Some(record.offset),
            id,
            key: key.map(|key| short_hash(key.as_bytes())),
            placement: record.key.as_deref().map(placement),
            record: RecordLocation::Source,
            ..EventState::blank(self.state.meta.next_number, Classification::Matched, self.now.wall_ms)
        })
    }

    pub(in crate::engine) fn case(
        &self,
        mut event: Box<EventState>,
        classification: Classification,
        problem: Problem,
    ) -> Begun {
        let (shard, digest) = (&self.shard, event.digest.unwrap_or_default());
        let key =
            OperationKey::for_case(&self.config.name, &shard.topic, shard.partition, event.number, digest);
        event.classification = classification;
        event.operations = vec![Operation::pending(key, None, 0).held(problem)];
        Begun::bare(event)
    }
}

/// What tells apart events that have the same ID. `D` is the digest, which the API gives as text.
#[derive(Clone, Copy)]
pub struct EventTraits<'a, D = Digest> {
    pub id: Option<&'a EventId>,
    pub digest: Option<D>,
    pub created_ms: Option<i64>,
    pub kind: Option<&'a str>,
}

impl<D: PartialEq> EventTraits<'_, D> {
    /// Whether this is a copy of `known`, which has the same ID or another spelling of it.
    ///
    /// A trait counts only where both sides have it. An imported ID has no digest, and a copy may gain or lose its
    /// type when the connector's settings are edited.
    pub fn is_copy_of(&self, known: &EventTraits<'_, D>) -> bool {
        fn differ<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
            one.zip(other).is_some_and(|(one, other)| one != other)
        }
        !(differ(self.digest.as_ref(), known.digest.as_ref())
            || differ(self.kind, known.kind)
            || differ(self.telling_time_ms(), known.created_ms))
    }

    /// The creation time counts only for a serial ID, because a restored database hands out those again.
    fn telling_time_ms(&self) -> Option<i64> {
        self.created_ms.filter(|_| self.id.is_some_and(EventId::is_serial))
    }
}

impl<'a> EventTraits<'a> {
    pub fn of_event(event: &'a Event) -> Self {
        let (id, digest) = (Some(&event.id), Some(event.digest));
        Self { id, digest, created_ms: event.created_ms, kind: event.stored_kind() }
    }

    pub fn of_state(event: &'a EventState) -> Self {
        let (id, kind) = (event.id.as_ref(), event.kind.as_deref());
        Self { id, digest: event.digest, created_ms: event.created_ms, kind }
    }

    /// A key for sets of events. Equal keys mean copies. A copy that lacks some trait has another key.
    pub fn key(&self) -> Digest {
        let created = self.telling_time_ms().filter(|_| self.digest.is_some()).map(i64::to_be_bytes);
        let fields = [
            self.id.map(EventId::local_bytes),
            self.digest.as_ref().map(|digest| &digest.0[..]),
            created.as_ref().map(|bytes| &bytes[..]),
            self.kind.map(str::as_bytes),
        ];
        Digest::of_fields(fields.map(Option::unwrap_or_default))
    }
}

/// Whether `event` is a copy of `known`, as it is read today or as an earlier release read it.
pub(in crate::engine) fn is_copy(event: &Event, known: &EventState) -> bool {
    let is_copy_as_formerly_read = |former: &Event| {
        // A former reading that only lacks a type or a time proves no more than today's.
        let had_other_type = former.kind.is_some() && former.kind != event.kind;
        let differs = former.id != event.id || former.digest != event.digest || had_other_type;
        differs && known.has_id(&former.id) && is_copy(former, known)
    };
    event.former.as_deref().is_some_and(is_copy_as_formerly_read)
        || EventTraits::of_event(event).is_copy_of(&EventTraits::of_state(known))
}

/// Tells one receipt from all others. An event can have several: its own, and one for each backfill. So can a
/// business identity, with one memo for each run that took it.
pub fn receipt_key(event: &EventState) -> Digest {
    let own = EventTraits::of_state(event).key();
    match (&event.memo, event.operations.first()) {
        (Some(memo), _) => Digest::of_fields([&own.0[..], memo.holder.local_bytes()]),
        (_, Some(first)) if event.classification == Classification::Backfilled => {
            Digest::of_fields([&own.0[..], &first.key.0])
        }
        _ => own,
    }
}

/// The horizon for the record at `offset`: an unknown event made at or before this time cannot be proved new.
/// Its receipt may have expired, or it may have been handled by the consumer that Oncebox took over from.
pub fn horizon_ms(meta: &ShardMeta, offset: i64) -> Option<i64> {
    let of_cutover = match meta.binding.cutover {
        // The other consumer's backlog was its next work, even where one transaction wrote both.
        Some(cutover) if offset < cutover.backlog_end => {
            cutover.log_cut_ms.and(meta.before_start_ms).map(|(oldest_ms, _)| oldest_ms - 1)
        }
        _ => meta.cutover_horizon_ms(),
    };
    meta.horizon_ms.max(of_cutover)
}

/// False if there is no horizon, or the event has no creation time.
pub fn is_before_horizon(created_ms: Option<i64>, horizon_ms: Option<i64>) -> bool {
    created_ms.zip(horizon_ms).is_some_and(|(created_ms, horizon_ms)| created_ms <= horizon_ms)
}

/// Over the bytes that a mirror keeps and a recreated topic would not.
pub fn record_digest(record: &Record) -> Digest {
    let headers = record.headers.iter().filter(|(name, _)| **name == *b"id").map(|(_, value)| value);
    let parts = [&record.key, &record.value].into_iter().chain(headers);
    Digest::of_fields(parts.map(|part| part.as_deref().unwrap_or_default()))
}

pub(in crate::engine) fn conflict() -> Problem {
    Problem::new(
        Code::Conflict,
        "another event has this ID, with another payload, type, key or creation time. This one was not called. A \
         restored database or a change to `table.expand.json.payload` causes this. Dismiss it, or accept it \
         as a new event.",
    )
}

pub(in crate::engine) fn expired() -> Problem {
    Problem::new(
        Code::BeforeHorizon,
        "the event is older than the receipts that are kept, so it cannot be proved new. It was not called \
         now. Dismiss it, or accept it as a new event; `retention.expired: skip` skips all such events.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Cutover;

    #[test]
    fn a_copy_differs_in_no_trait_that_both_sides_have() {
        let (serial, random) = (EventId::new("orders", "17"), EventId::new("orders", "order-e1"));
        let traits =
            |id| EventTraits { id: Some(id), digest: Some("a"), created_ms: Some(1), kind: Some("Paid") };
        let (serial, random) = (traits(&serial), traits(&random));
        for (story, new, known, expected) in [
            ("the same", serial, serial, true),
            ("another payload", random, EventTraits { digest: Some("b"), ..random }, false),
            ("an imported ID", random, EventTraits { digest: None, ..random }, true),
            ("another type", random, EventTraits { kind: Some("Refunded"), ..random }, false),
            ("a type gained", random, EventTraits { kind: None, ..random }, true),
            ("a type lost", EventTraits { kind: None, ..random }, random, true),
            ("another time", random, EventTraits { created_ms: Some(2), ..random }, true),
            ("a serial ID given out again", serial, EventTraits { created_ms: Some(2), ..serial }, false),
        ] {
            assert_eq!(new.is_copy_of(&known), expected, "{story}");
        }
    }

    #[test]
    fn the_horizon_spares_the_backlog_of_a_cutover() {
        let (in_backlog, later) = (19, 20);
        for (expired_ms, skipped_ms, log_cut_ms, expected) in [
            (None, None, None, [None, None]),
            (None, Some((100, 200)), None, [None, Some(200)]),
            (None, Some((100, 200)), Some(300), [Some(99), Some(200)]),
            (None, None, Some(300), [None, Some(300)]),
            (Some(150), Some((100, 200)), Some(300), [Some(150), Some(200)]),
        ] {
            let mut meta =
                ShardMeta { horizon_ms: expired_ms, before_start_ms: skipped_ms, ..Default::default() };
            meta.binding.cutover = Some(Cutover { first_offset: 10, backlog_end: later, log_cut_ms });
            assert_eq!([in_backlog, later].map(|offset| horizon_ms(&meta, offset)), expected);
        }
    }
}
