//! The life of one write: it is begun, then acknowledged, and then its checkpoint is saved.

use std::ops::Range;

use bytes::Bytes;

use super::{
    write_batch::{Durable, Write},
    writer::Writer,
};
use crate::{
    engine::{
        calls::call::Returned,
        coordinator::Engine,
        sabotage::Sabotage,
        store::{Checkpoint, Store},
    },
    model::{Body, BodyRef, Fault},
};

impl<S: Store> Engine<S> {
    pub fn is_writing(&self) -> bool {
        self.batch.is_writing()
    }

    /// Too much is unwritten to take on more.
    pub fn is_backed_up(&self) -> bool {
        self.batch.is_backed_up()
    }

    /// Makes the next write end in a checkpoint.
    pub fn want_checkpoint(&mut self) {
        self.batch.want_checkpoint();
    }

    /// Adds a body to the next write.
    pub(in crate::engine) fn keep(&mut self, body: Body) -> BodyRef {
        self.batch.keep(body)
    }

    /// The next write, if there is one and none is out. It may have no records, and only release a checkpoint
    /// or a lookup.
    pub fn begin_write(&mut self) -> Result<Option<Write>, Fault> {
        if self.is_writing() {
            return Ok(None);
        }
        let mut writer = Writer::new(&mut self.state, &mut self.batch, &self.catalog, self.now);
        let has_forgotten = !self.draining && self.trim.advance(&mut writer, &self.store)?;
        self.source.journal(&mut writer);
        let is_due =
            has_forgotten || self.checkpoint_due_ms().is_some_and(|due_ms| due_ms <= self.now.monotonic_ms);
        let mut checkpoint = is_due.then(|| self.state.checkpoint());
        if let Some(checkpoint) = checkpoint.as_mut().filter(|_| Sabotage::CommitEarly.is_on()) {
            checkpoint.position = checkpoint.meta.read;
        }
        Ok(self.batch.begin_write(checkpoint, self.now).inspect(|_| self.scheduler.bids.begin_write()))
    }

    /// The write's records were stored at `offsets`. If that leaves room for another owner's `Open`,
    /// the result is the stretch of the journal to give to [`Self::stretch_read`].
    pub fn acknowledged(&mut self, offsets: &[i64]) -> Result<Durable, Range<i64>> {
        self.batch.acknowledged(offsets)
    }

    pub fn stretch_read(&mut self, stretch: &[(i64, Bytes)]) -> Result<Durable, Fault> {
        self.batch.stretch_read(stretch)
    }

    /// The ledger has the checkpoint. Returns the journal offset before which nothing is needed any more.
    pub fn saved(&mut self, checkpoint: &Checkpoint) -> Option<i64> {
        self.state.saved(checkpoint);
        self.source.saved(checkpoint);
        self.trim.saved(checkpoint);
        self.batch.forget_bases_before(checkpoint.meta.first_segment)
    }

    /// Ends the epoch after a fault. Returns the store, and the replies and unsent claims that the
    /// journal may lack.
    pub fn abandon(self) -> (S, Vec<Returned>) {
        let mut unrecorded = self.batch.abandon();
        unrecorded.extend(self.scheduler.ahead.into_calls().map(Returned::unsent));
        (self.store, unrecorded)
    }

    pub(in crate::engine) fn checkpoint_due_ms(&self) -> Option<u64> {
        self.batch.checkpoint_due_ms(self.view(), self.draining)
    }
}
