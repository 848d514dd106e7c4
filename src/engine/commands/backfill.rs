//! Runs one workflow for a batch of past records.

use super::command::{Command, RecordAction, Sealed};
use crate::{
    engine::{coordinator::Engine, intake::backfill::Backfill, store::Store},
    model::{AdminAction, Classification, EventId, Fault, Record, Version},
};

pub struct BackfillBatch {
    /// The workflow's name, and the version of it that the person has in front of them.
    pub workflow: String,
    pub version: Version,
    /// Events of which it is only asked whether the shard knows them.
    pub ids: Vec<EventId>,
    pub records: Vec<Record>,
    pub include_unproven: bool,
    pub max_runs: usize,
    /// Without it, this is a preview.
    pub act: Option<AdminAction>,
}

pub struct BatchResult {
    /// Records from this offset on get the workflow in the usual way.
    pub read: i64,
    pub partitions: u32,
    /// By ID.
    pub known: Vec<bool>,
    /// By record, as far as the shard has taken them.
    pub fates: Vec<Backfill>,
    pub is_full: bool,
}

impl Sealed for BackfillBatch {}

impl Command for BackfillBatch {
    /// `None` if the shard does not run that version of the workflow.
    type Output = Option<BatchResult>;

    fn apply<S: Store>(self, engine: &mut Engine<S>) -> Result<Self::Output, Fault> {
        let mut workflows = engine.config().workflows.iter();
        let Some(workflow) = workflows
            .position(|workflow| workflow.name == self.workflow && workflow.version() == self.version)
        else {
            return Ok(None);
        };
        let meta = &engine.state().meta;
        let mut result = BatchResult {
            read: meta.read.max(engine.next_offset()),
            partitions: meta.binding.partitions.max(1),
            known: self.ids.iter().map(|id| knows(engine, id)).collect::<Result<_, _>>()?,
            fates: Vec::new(),
            is_full: false,
        };
        let mut runs = 0;
        for record in self.records {
            let fate = engine.backfill(record.clone(), workflow, self.include_unproven, false)?;
            if let (Backfill::Runs, Some(act)) = (&fate, &self.act) {
                if runs == self.max_runs {
                    break;
                }
                runs += 1;
                // At the parking cap the shard would stop reading, so live traffic keeps half of the room.
                result.is_full = engine.is_full() || engine.state().parked_bytes() >= engine.parking_cap / 2;
                if result.is_full {
                    break;
                }
                // A shard keeps only its latest actions, and one backfill must not push out all the others.
                if !engine.state().meta.acts.iter().any(|earlier| is_same_action(earlier, act)) {
                    engine.execute(RecordAction(act.clone()))?;
                }
                engine.backfill(record, workflow, self.include_unproven, true)?;
            }
            result.fates.push(fate);
        }
        Ok(Some(result))
    }
}

/// Whether the shard has the event itself, and not only a note from `migrate` that another shard has it.
fn knows<S: Store>(engine: &Engine<S>, id: &EventId) -> Result<bool, Fault> {
    use Classification::{Backfilled, Moved};
    let known: Vec<_> = engine.events_known_as(id, None)?.iter().map(|event| event.classification).collect();
    let was_read_here = known.iter().any(|classification| !matches!(classification, Moved | Backfilled));
    Ok(was_read_here || !known.is_empty() && !known.contains(&Moved))
}

fn is_same_action(a: &AdminAction, b: &AdminAction) -> bool {
    (&a.what, &a.actor, &a.reason) == (&b.what, &b.actor, &b.reason)
}
