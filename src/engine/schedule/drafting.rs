//! Sorting the operations of steps with `batch` into drafts, and queueing those.

use super::{batches::Candidate, lanes::lanes_of};
use crate::{
    engine::{coordinator::Engine, store::Store},
    model::{Fault, Slot, short_hash, to_cbor},
};

/// Each may take a read of the body store.
const DRAFTED_PER_TURN: usize = 4_096;

impl<S: Store> Engine<S> {
    pub(super) fn draft_batches(&mut self) -> Result<(), Fault> {
        for _ in 0..DRAFTED_PER_TURN {
            let Some(slot) = self.scheduler.batches.next_undrafted() else { break };
            self.state.tidy();
            match self.scheduler.is_for_a_draft(self.view(), slot) {
                true => self.draft(slot)?,
                false => self.offer(slot),
            }
        }
        // Nothing more can be read until some of the window has been sent.
        let now_ms = if self.buffer.has_room(self.window) { self.now.monotonic_ms } else { u64::MAX };
        self.scheduler.queue_drafts(now_ms);
        Ok(())
    }

    /// Queues every draft as it is, for a host that will give no further record until they have been sent.
    pub fn flush_batches(&mut self) -> Result<(), Fault> {
        self.draft_batches().map(|()| self.scheduler.queue_drafts(u64::MAX))
    }

    fn draft(&mut self, slot: Slot) -> Result<(), Fault> {
        let route = self.view().at(slot).route.expect("it is ready to be sent").clone();
        let batching = route.step.batch.as_ref().expect("it is for a draft");
        let sized = self.payloads().request_for(slot)?.and_then(|item| Ok((batching.size_of(&item)?, item)));
        let (bytes, item) = match sized {
            Ok(sized) => sized,
            Err(problem) => {
                self.hold_and_review(slot, problem);
                return Ok(());
            }
        };
        let event = route.service.fair_by.as_ref().map(|_| self.payloads().event_if_readable(slot.event));
        let tenant = route.service.tenant_of(event.transpose()?.flatten().as_ref());
        let open = self.view().at(slot);
        // The members of a batch share their doubt, so one that has some already goes alone.
        let alone = open.operation.doubt.map(|_| slot);
        let step = (open.operation.workflow, open.operation.step);
        let kind = short_hash(&to_cbor(&(step, &item.method, &item.path, &item.headers, tenant, alone)));
        let is_followed = |lane| self.scheduler.lanes().behind(lane, slot.event).next().is_some();
        let is_urgent = alone.is_some() || lanes_of(&self.catalog, open.event).any(is_followed);
        let candidate = Candidate { slot, kind, target: route.target, bytes, is_urgent };
        self.scheduler.batches.draft(candidate, batching, self.now.monotonic_ms);
        Ok(())
    }
}
