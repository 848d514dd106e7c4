//! Puts to a shard the replies that its last owner could not record.

use super::command::{Command, Sealed};
use crate::{
    engine::{calls::late_replies::LateReceipt, coordinator::Engine, store::Store},
    model::Fault,
};

pub struct RecordLateReceipts(pub Vec<LateReceipt>);

impl Sealed for RecordLateReceipts {}

impl Command for RecordLateReceipts {
    type Output = ();

    fn apply<S: Store>(self, engine: &mut Engine<S>) -> Result<(), Fault> {
        for receipt in &self.0 {
            engine.record_late_receipt(receipt);
        }
        // Only the current owner can know that a reply is no news.
        engine.prove_ownership();
        Ok(())
    }
}
