//! Receipts that know an event by another name: under another spelling of its ID, or as an earlier
//! release read its record. An ordinary event has no other name, and costs no lookup here.

use super::{
    classifier::Classifier,
    classify::{Occasion, Reading, is_copy},
};
use crate::{
    engine::{schedule::lanes::Lane, store::Store},
    model::{Classification, Event, EventId, EventState, Fault, RecordLocation, short_hash},
};

impl Occasion {
    /// Whether a person has asked about this very event.
    pub(in crate::engine) fn is_about(self, event: &EventState) -> bool {
        matches!(self, Self::Retried(own) | Self::Accepted(own) if own == event.number)
    }
}

impl<S: Store> Classifier<'_, S> {
    /// The events, open or finished, under this ID and under its aliases.
    pub fn events_known_as(&self, id: &EventId, former: Option<&Event>) -> Result<Vec<EventState>, Fault> {
        let mut known = self.events_with(id)?;
        known.extend(self.events_under_aliases(id, former)?);
        Ok(known)
    }

    pub(in crate::engine) fn events_under_aliases(
        &self,
        id: &EventId,
        former: Option<&Event>,
    ) -> Result<Vec<EventState>, Fault> {
        let plain = id.plain_spelling();
        let mut known = plain.as_ref().map_or(Ok(Vec::new()), |plain| self.events_with(plain))?;
        if let Some(former) = former.filter(|former| former.id != *id && Some(&former.id) != plain.as_ref()) {
            // An ID that was taken from the wrong place, such as the order's, is shared by other events.
            let is_same_id = former.id.plain_spelling().as_ref() == Some(id);
            let found = self.events_with(&former.id)?;
            known.extend(found.into_iter().filter(|other| is_same_id || is_copy(former, other)));
        }
        Ok(known)
    }

    /// A record that is invalid is still a duplicate if its event was begun under its former reading.
    pub(in crate::engine) fn copy_as_formerly_read(
        &self,
        former: Option<&Event>,
        occasion: Occasion,
    ) -> Result<Option<Reading>, Fault> {
        let Some(former) = former else { return Ok(None) };
        let is_first = |other: &EventState| {
            other.classification != Classification::Backfilled
                && !occasion.is_about(other)
                && is_copy(former, other)
        };
        Ok(self.events_with(&former.id)?.into_iter().find(is_first).map(|first| Reading::Duplicate {
            of: first.number,
            is_awaited: first.record == RecordLocation::Gone && !first.is_finished(),
        }))
    }

    /// The hash of the key as it was formerly read, while events wait under it. A newer event of that
    /// key queues behind them, or it would overtake them.
    pub(in crate::engine) fn former_key_in_use(&self, event: &Event) -> Option<u64> {
        let key = short_hash(event.former.as_ref()?.key.as_ref()?.as_bytes());
        self.catalog.groups.iter().any(|&group| self.lanes.len(Lane::new(key, group)) > 0).then_some(key)
    }
}
