//! Events that are handed to the shard, and do not come from its source.
//! They have no offset, so they are parked from the start. Each answer holds once the next write is durable.

use super::{
    classify::{Begun, Occasion, Reading, expired, is_copy},
    misspellings::is_misspelt,
    signed_bodies::{SignedBody, same_body},
};
use crate::{
    config::SameBody,
    decode::decode,
    engine::{coordinator::Engine, store::Store},
    model::{Classification, Code, Decoded, EventState, Fault, Problem, Record, RecordLocation},
};

/// Where an inbound event is from.
#[derive(Clone, Copy, Default)]
pub struct Origin<'a> {
    /// See [`EventState::submitter`].
    pub submitter: Option<u64>,
    /// Only for a webhook whose ID may not be signed.
    pub body: Option<&'a SignedBody>,
}

/// What became of an inbound event. Only `New` has begun anything.
pub enum Submitted {
    New(Box<EventState>),
    Known(Box<EventState>),
    /// Its ID is that of an event with other content.
    Conflict,
    Invalid(Problem),
    /// The shard is draining, paused or at its parking cap.
    Full,
}

impl<S: Store> Engine<S> {
    pub fn submit(&mut self, record: Record, origin: Origin) -> Result<Submitted, Fault> {
        let event = match decode(&record, &self.config.decode_rules(&self.shard.topic)) {
            Decoded::Event(event) => event,
            Decoded::Invalid(invalid) => return Ok(Submitted::Invalid(invalid.problem)),
            Decoded::Skip(reason) => {
                return Ok(Submitted::Invalid(Problem::new(Code::BadRequest, reason.name())));
            }
        };
        let known = self.classifier().events_with(&event.id)?;
        let with_same_body =
            origin.body.map(|body| self.classifier().first_with_body(body)).transpose()?.flatten();
        let memo = origin.body.filter(|_| with_same_body.is_none()).map(|body| body.memo(event.id.clone()));
        // A known ID can bring an unknown body: one rendered afresh, or one stored with no memo.
        if let Some(memo) = memo.clone().filter(|_| !known.is_empty()) {
            self.writer().write_memo(Box::new(memo), 0);
        }
        if let Some(first) = known
            .iter()
            .find(|other| is_copy(&event, other) && other.classification != Classification::Backfilled)
        {
            if first.record == RecordLocation::Gone && !first.is_finished() {
                self.restore_record(first.number, &record);
            }
            return Ok(Submitted::Known(Box::new(first.clone())));
        }
        if let Some((body, first)) = origin.body.zip(with_same_body).filter(|_| known.is_empty()) {
            match body.again {
                SameBody::Replay => return Ok(Submitted::Known(Box::new(first))),
                SameBody::Hold
                    if self.config.workflows.iter().any(|workflow| workflow.matches(&event) != Ok(false)) =>
                {
                    let classifier = self.classifier();
                    let held = classifier.case(
                        classifier.sketch_event(&record, &event),
                        Classification::Conflict,
                        same_body(&first),
                    );
                    return Ok(self.take_inbound(held, record));
                }
                SameBody::Hold | SameBody::Run => {}
            }
        }
        self.note_type(event.kind.as_deref())?;
        // The event is no copy, so the only reason to skip it is that it is older than the horizon.
        let Reading::New(mut begun) = self.classifier().classify(
            &record,
            Decoded::Event(event),
            Occasion::Adopted { before_start: false },
        )?
        else {
            return Ok(Submitted::Invalid(expired()));
        };
        begun.event.submitter = origin.submitter;
        begun.memos.extend(memo.filter(|_| known.is_empty()));
        Ok(match begun.event.classification {
            Classification::Conflict => Submitted::Conflict,
            // A typo is the config's fault and not the sender's, who may never send the event again.
            Classification::Invalid | Classification::Expired if !is_misspelt(&begun.event) => {
                Submitted::Invalid(*begun.event.operations.remove(0).problem.expect("a case has its problem"))
            }
            _ => self.take_inbound(begun, record),
        })
    }

    fn take_inbound(&mut self, mut begun: Begun, record: Record) -> Submitted {
        if self.is_full() {
            return Submitted::Full;
        }
        begun.event.offset = None;
        let number = self.begin(begun, record);
        Submitted::New(Box::new(self.event(number).clone()))
    }

    /// Whether it can take no event that has to be parked.
    pub fn is_full(&self) -> bool {
        self.draining
            || self.is_backed_up()
            || self.is_at_parking_cap()
            || self.state.meta.binding.paused.is_some()
    }
}
