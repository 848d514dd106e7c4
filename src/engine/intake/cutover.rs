//! A cut-over from a topic that Kafka had already trimmed. The dropped records have no receipts, so only
//! a creation time, imported IDs or a purged outbox keeps a snapshot from calling their rows again.

use super::{classifier::Classifier, classify::Reading};
use crate::{
    engine::store::Store,
    model::{Classification, Code, Fault, Problem},
};

impl<S: Store> Classifier<'_, S> {
    /// Whether Kafka had already dropped records that the previous consumer handled.
    pub(in crate::engine) fn cutover_missed_records(&self) -> bool {
        self.state.meta.binding.cutover.is_some_and(|cutover| cutover.log_cut_ms.is_some())
    }

    /// Lets an unknown event with no creation time pass only if the dropped rows cannot pass for new.
    pub(in crate::engine) fn check_cutover(&self, reading: Reading) -> Result<Reading, Fault> {
        let meta = &self.state.meta;
        let is_exposed = meta.binding.needs_import == Some(true) && !self.config.retention.outbox_purged;
        let begun = match reading {
            Reading::New(begun) if is_exposed && begun.event.created_ms.is_none() => begun,
            other => return Ok(other),
        };
        let has_dated_events = meta.totals.events > 0 || meta.before_start_ms.is_some();
        match begun.event.classification {
            // Where other events have a creation time, this one alone waits for a person.
            Classification::Matched if has_dated_events => {
                let why = "the event has no creation time, and Kafka had dropped records before the cut-over, so it \
                           cannot be proved new. It was not called. Dismiss it, or accept it as a new event.";
                Ok(Reading::New(self.case(
                    begun.event,
                    Classification::Expired,
                    Problem::new(Code::BeforeHorizon, why),
                )))
            }
            Classification::Unmatched if has_dated_events => Ok(Reading::New(begun)),
            Classification::BeforeStart | Classification::Matched | Classification::Unmatched => {
                Err(Fault::stop(
                    Code::CutoverUnprotected,
                    "its events have no creation time, and Kafka had dropped some of the old consumer's records \
                     before the cut-over, so a snapshot would call those rows again. Nothing was called, and the \
                     start position is kept. Stop Oncebox and run `oncebox import FILE` with the IDs that are done, \
                     or set `retention.outbox_purged: true` if the outbox table no longer has those rows.",
                ))
            }
            _ => Ok(Reading::New(begun)),
        }
    }
}
