//! A person who resolves holds by looking at the receiver's log, and now and then slips.

use super::{
    checkers::OperationId,
    configs::Evidence,
    coverage::Seen,
    owner::{Deferred, Running},
    saga::{LAST, output_of},
    world::{Seat, World},
};
use crate::{
    engine::{
        Resolution, Subject, Verb,
        commands::{AddPause, EndPauses, EraseSubject},
    },
    model::{
        AdminAction, Classification, Code, EventState, Fault, Operation, OperationState, Pause, PauseScope,
        Term,
    },
};

/// The reason given with a decision that accepts the risk of a repeat.
pub const RISK_ACCEPTED: &str = "the receiver has nothing";

impl World {
    /// Any owner that believes it runs a shard may be asked, a zombie too.
    pub fn visit(&mut self) {
        for seat in 0..self.owners.len() {
            if self.is_available(self.place(seat).0)
                && !self.owners[seat].revoked
                && let Err(fault) = self.with_engine(seat, Self::look_after)
            {
                self.abandon(seat, fault);
            }
        }
    }

    fn look_after(&mut self, seat: Seat, running: &mut Running) -> Result<(), Fault> {
        let now = self.now_of(seat);
        let act = AdminAction {
            what: "visit".into(),
            actor: "person".into(),
            reason: String::new(),
            at_ms: now.wall_ms,
        };
        running.driver.tick(now);
        running.driver.engine_mut().execute(EndPauses { named: None, of_shard: true, act: act.clone() })?;
        if self.strikes(Seen::Meddling) {
            let pause = Pause { scope: PauseScope::Shard, name: String::new(), act: act.clone() };
            running.driver.engine_mut().execute(AddPause(pause))?;
        }
        if !self.rows.is_empty() && self.strikes(Seen::Erase) {
            self.erase(seat, running, act);
        }
        for event in
            running.driver.engine().state().open_events().map(|event| event.into_owned()).collect::<Vec<_>>()
        {
            for (index, operation) in event.operations.iter().enumerate() {
                // A person sees only what is durable.
                let seen = self.shards[self.place(seat).1].audit.row_and_operation(event.number, index);
                let Some((row, id)) = seen else { continue };
                // Where a request may land at any time, only the provider's staff can say that it will not.
                let may_land = self.dossiers[id].traces.is_owed
                    || self.plan.deployment.evidence == Evidence::Tardy
                        && operation.late_arrival_wait_ms.is_some();
                if self.strikes(Seen::Meddling) {
                    let note = [Verb::Assign, Verb::Reconcile, Verb::Hold][self.random.usize(..3)];
                    if self.resolve(running, operation, id, note, false)? {
                        continue;
                    }
                }
                let actions: &[_] = match operation.state {
                    _ if operation.has_code(Code::HeldByPerson) => &[(Verb::Release, false)],
                    _ if may_land => &[],
                    OperationState::Held if self.history.prior_effects.contains(&id) => {
                        &[(Verb::Confirm, false)]
                    }
                    OperationState::Held if operation.workflow.is_none() => self.judge_record(&event, row),
                    OperationState::Held if self.strikes(Seen::Meddling) => match self.part_of(id) {
                        Some(_) => &[(Verb::Compensate, false), (Verb::Retry, false)],
                        None => &[(Verb::Retry, false)],
                    },
                    OperationState::Held if self.part_of(id).is_some() => self.judge_step(operation, id),
                    OperationState::Held => self.judge_operation(operation, self.has_effect(id)),
                    _ if self.strikes(Seen::Meddling) => &[(Verb::Cancel, false)],
                    _ => &[],
                };
                for (action, accept_risk) in actions {
                    if self.resolve(running, operation, id, *action, *accept_risk)? {
                        break;
                    }
                }
            }
        }
        self.turn(seat, running)
    }

    /// What to try, until one is not refused.
    fn judge_record(&mut self, event: &EventState, row: usize) -> &'static [(Verb, bool)] {
        match event.classification {
            Classification::Invalid => &[(Verb::Retry, false), (Verb::Dismiss, false)],
            _ if self.rows[row].ran || self.random.bool() => &[(Verb::Dismiss, false)],
            _ => &[(Verb::Accept, false), (Verb::Dismiss, false)],
        }
    }

    fn judge_step(&mut self, operation: &Operation, id: OperationId) -> &'static [(Verb, bool)] {
        use Verb::*;
        match (operation.problem.as_ref().map(|problem| &problem.code), self.random.u8(..4)) {
            (Some(Code::IdentityConflict), 0) => &[(Dismiss, false)],
            (Some(Code::IdentityConflict), _) => &[(Accept, false), (Dismiss, false)],
            (Some(Code::ApprovalRequired), 0) => &[(Reject, false), (Cancel, false)],
            (Some(Code::ApprovalRequired), _) => &[(Approve, false)],
            // Without a look at the receiver, so it is for the engine to refuse.
            (_, 0) => &[(Compensate, false)],
            _ => self.judge_operation(operation, self.has_effect(id)),
        }
    }

    fn judge_operation(&mut self, operation: &Operation, has_effect: bool) -> &'static [(Verb, bool)] {
        if has_effect {
            &[(Verb::Confirm, false)]
        } else if operation.decisions.len() >= 3 || self.random.u8(..10) == 0 {
            &[(Verb::Cancel, false)]
        } else if operation.late_arrival_wait_ms.is_some() {
            // The call may yet land, so the log proves nothing.
            &[]
        } else {
            &[(Verb::Retry, true), (Verb::Cancel, false)]
        }
    }

    /// Says whether the decision was taken.
    fn resolve(
        &mut self,
        running: &mut Running,
        operation: &Operation,
        id: OperationId,
        action: Verb,
        accept_risk: bool,
    ) -> Result<bool, Fault> {
        let has_output = action == Verb::Confirm && self.part_of(id).is_some_and(|part| part <= LAST);
        let resolution = Resolution {
            accept_risk,
            owner: Some("other".into()).filter(|_| action == Verb::Assign),
            attempt: Some(operation.attempt_count()),
            outputs: has_output.then(|| output_of(id)).into_iter().collect(),
            ..Resolution::new(operation.key, action, "person", if accept_risk { RISK_ACCEPTED } else { "" })
        };
        let answer = running.driver.engine_mut().execute(resolution)?;
        self.trace(format_args!("a person decides {action:?} for {}: {answer:?}", operation.key));
        match (&answer, action) {
            (Some(Err(refusal)), Verb::Compensate) => {
                self.coverage.note_if(refusal.code == Code::RiskNotAccepted, Seen::CompensateRefused)
            }
            (_, Verb::Approve | Verb::Reject | Verb::Compensate | Verb::Correct) => {}
            (Some(Err(refusal)), _) => {
                self.coverage.note_if(refusal.code == Code::RiskNotAccepted, Seen::RiskRefused)
            }
            (None, _) => {}
            (_, Verb::Confirm) => self.coverage.note(Seen::Confirmed),
            (_, Verb::Retry) => self.coverage.note(Seen::Retried),
            (_, Verb::Cancel) => self.coverage.note(Seen::Cancelled),
            (_, Verb::Accept) => self.coverage.note(Seen::Accepted),
            (_, Verb::Dismiss) => self.coverage.note(Seen::Dismissed),
            _ => {}
        }
        Ok(matches!(answer, Some(Ok(_))))
    }

    fn erase(&mut self, seat: Seat, running: &mut Running, act: AdminAction) {
        let row = self.rows[self.random.usize(..self.rows.len())].clone();
        let Some(key) = row.key_text().filter(|_| row.shard == self.place(seat).1) else { return };
        let subject = Subject::of([Term::kafka_key(&key)]);
        self.rows.iter_mut().filter(|it| it.key == row.key).for_each(|it| it.erased = true);
        let command = EraseSubject { subject: subject.clone(), act };
        running.driver.engine_mut().execute(command).expect("it reads nothing from the store");
        let bodies = self.shards[row.shard].bodies.borrow();
        let owned = bodies.values().filter(|body| subject.owns(&body.id)).map(|body| body.id.digest);
        running.driver.answer_when_durable(Deferred::DeleteBodies(owned.collect()));
        drop(bodies);
        self.shards[row.shard].erasures.push(subject);
        self.tell(seat, 0, super::owner::Input::Revoked);
    }
}
