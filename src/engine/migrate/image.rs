//! Filling a new journal with all that another one says, and closing a journal that must no longer run.

use std::borrow::Cow;

use super::host::{Host, Receipts};
use crate::{
    engine::{
        commands::command::{Command, Sealed},
        coordinator::Engine,
        state::fold::State,
        store::Store,
    },
    model::{AdminAction, Code, Definitions, Entry, EventState, Fault, Problem, ShardMeta, SourceBinding},
};

/// All that a journal says.
pub struct Image<'a> {
    pub(super) meta: ShardMeta,
    pub(super) definitions: Definitions,
    pub(super) open: Vec<EventState>,
    pub(super) receipts: &'a dyn Receipts,
}

impl<'a> Image<'a> {
    /// A copy of a shard.
    pub fn of(state: &State, receipts: &'a dyn Receipts) -> Self {
        let meta = state.meta.clone();
        Self {
            meta,
            definitions: state.definitions.clone(),
            open: state.open_events().map(Cow::into_owned).collect(),
            receipts,
        }
    }

    pub fn partitions(&self) -> u32 {
        self.meta.binding.partitions
    }

    pub fn open_events(&self) -> &[EventState] {
        &self.open
    }

    /// For a closed journal that goes first where there is none. With nothing before it, half of the new journal
    /// would be read as the truth.
    pub fn placeholder_meta(&self, act: &AdminAction, now_ms: i64) -> ShardMeta {
        let command = act.what.split(':').next().unwrap_or_default();
        let binding = SourceBinding { closed: Some(unfinished(command)), ..self.meta.binding.clone() };
        ShardMeta { binding, clock_ms: now_ms, ..ShardMeta::default() }
    }

    /// For the new journal's first record.
    pub fn first_meta(&self, now_ms: i64) -> ShardMeta {
        ShardMeta { segment: 0, first_segment: 0, bases: Vec::new(), clock_ms: now_ms, ..self.meta.clone() }
    }

    /// Completes the base that the first record began. `engine` has read only that record.
    pub fn write<H: Host>(
        self,
        host: &H,
        mut engine: Engine<H::Store>,
        act: AdminAction,
    ) -> Result<(), Fault> {
        engine.drain();
        for text in self.definitions.workflows.into_values() {
            engine.overwrite(Entry::Workflow(text));
        }
        for terms in self.definitions.targets.into_values() {
            engine.overwrite(Entry::Target(terms));
        }
        let mut carry = |event| {
            engine.overwrite(Entry::Carry(Box::new(event)));
            host.flush_if_full(&mut engine)
        };
        self.receipts.visit(&mut carry)?;
        self.open.into_iter().try_for_each(carry)?;
        host.flush(&mut engine)?;
        host.crash_point("rewriting");
        engine.overwrite(Entry::AdminAction(act));
        engine.overwrite(Entry::BaseEnd);
        host.flush(&mut engine)?;
        host.crash_point("rewritten");
        Ok(())
    }
}

/// Makes every later owner stop with this problem.
pub struct CloseJournal(pub Problem);

impl Sealed for CloseJournal {}

impl Command for CloseJournal {
    type Output = ();

    fn apply<S: Store>(self, engine: &mut Engine<S>) -> Result<(), Fault> {
        let binding = SourceBinding { closed: Some(self.0), ..engine.state().meta.binding.clone() };
        engine.overwrite(Entry::SourceBinding(Box::new(binding)));
        Ok(())
    }
}

/// Why a journal is closed while a command is at work on it.
pub(super) fn unfinished(command: &str) -> Problem {
    Problem::new(
        Code::MoveUnfinished,
        format!("`oncebox {command}` did not finish. Nothing is lost and nothing is called. Run it again."),
    )
}
