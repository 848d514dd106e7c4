//! A person's pauses. They are in the shard's journal, so they outlast a restart.

use super::command::{Command, Sealed};
use crate::{
    engine::{coordinator::Engine, store::Store},
    model::{AdminAction, Entry, Fault, Pause, PauseScope, Problem},
};

/// Pauses a target, a workflow or the shard, unless it is paused already.
pub struct AddPause(pub Pause);

impl Sealed for AddPause {}

impl Command for AddPause {
    type Output = ();

    fn apply<S: Store>(self, engine: &mut Engine<S>) -> Result<(), Fault> {
        engine.pause(self.0);
        Ok(())
    }
}

pub struct EndPauses {
    /// The targets and workflows to resume, or `None` for all of them.
    pub named: Option<Vec<(PauseScope, String)>>,
    /// Also resumes the shard itself, whether a person or a run of bad records has paused it.
    pub of_shard: bool,
    pub act: AdminAction,
}

impl Sealed for EndPauses {}

impl Command for EndPauses {
    /// The scope and the name of each pause that it has ended.
    type Output = Vec<(PauseScope, String)>;

    fn apply<S: Store>(self, engine: &mut Engine<S>) -> Result<Self::Output, Fault> {
        let is_chosen = |pause: &Pause| match pause.scope {
            PauseScope::Shard => self.of_shard,
            scope => self.named.as_ref().is_none_or(|named| named.contains(&(scope, pause.name.clone()))),
        };
        let ended = engine.end_pauses(is_chosen, &self.act);
        let mut ended: Vec<_> = ended.into_iter().map(|pause| (pause.scope, pause.name)).collect();
        if self.of_shard && engine.resume(self.act) {
            ended.push((PauseScope::Shard, engine.shard.to_string()));
        }
        Ok(ended)
    }
}

impl<S: Store> Engine<S> {
    /// Calls that are claimed already still leave.
    pub fn pause(&mut self, pause: Pause) {
        if !self
            .state
            .meta
            .binding
            .pauses()
            .iter()
            .any(|known| known.scope == pause.scope && known.name == pause.name)
        {
            self.emit(Entry::AdminAction(pause.act.clone()));
            self.writer().change_binding(|binding| binding.pauses.get_or_insert_default().push(pause));
        }
    }

    /// Returns the pauses that it has ended.
    fn end_pauses(&mut self, chosen: impl Fn(&Pause) -> bool, act: &AdminAction) -> Vec<Pause> {
        let (ended, kept): (Vec<_>, Vec<_>) =
            self.state.meta.binding.pauses().iter().cloned().partition(chosen);
        for pause in &ended {
            let what = format!("{} {} {}", act.what, pause.scope.name(), pause.name);
            self.emit(Entry::AdminAction(AdminAction { what, ..act.clone() }));
        }
        if !ended.is_empty() {
            self.writer()
                .change_binding(|binding| binding.pauses = Some(kept).filter(|kept| !kept.is_empty()));
            for number in self.state.open_numbers() {
                self.review(number);
            }
        }
        ended
    }

    /// Goes on reading after a run of bad records. Says whether it was paused.
    fn resume(&mut self, act: AdminAction) -> bool {
        let was_paused = self.state.meta.binding.paused.is_some();
        if was_paused {
            self.emit(Entry::AdminAction(act));
            self.writer().change_binding(|binding| binding.paused = None);
        }
        was_paused
    }

    /// The person's pause that keeps the shard from reading, if there is one.
    pub fn stopping_pause(&self) -> Option<Problem> {
        let pause = self.state.meta.binding.pauses().iter().max_by_key(|pause| pause.scope)?;
        let is_jammed = || {
            !self.buffer.has_room(self.window)
                && self.catalog.routes().all(|route| self.view().is_withheld(route))
        };
        (pause.scope == PauseScope::Shard || is_jammed()).then(|| pause.problem())
    }
}
