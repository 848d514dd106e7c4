//! One rehearsal: a source, workers, stand-ins and a person, on a clock that jumps to whatever is next.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    samples::Sample,
    scenario::{Aim, Mishap, Scenario},
    stand_in::{Casting, Log, reply},
};
use crate::{
    config::{Answer, Config},
    engine::{
        Call, Resolution, Returned, Verb,
        memory::{Forgetting, MemoryStore},
    },
    model::{Code, EventState, Fault, Operation, OperationState, Record, Reply, Report, Verdict},
    tools::rehearsal::{Place, REST_WITHIN_TURNS, Stage, Worker, clock},
};

const REPLY_MS: u64 = 1;

pub struct Ending {
    /// One for each sample. `None` if it was never read.
    pub events: Vec<Option<EventState>>,
    pub log: Log,
}

/// Each topic is a shard. They take turns, and share the stand-ins.
pub fn play(
    config: &Arc<Config>,
    casting: &Casting,
    scenario: Scenario,
    samples: &[&Sample],
) -> Result<Ending, Fault> {
    let (mut ending, mut now_ms) = (Ending { events: vec![None; samples.len()], log: Log::default() }, 0);
    let mut topics: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (at, sample) in samples.iter().enumerate() {
        topics.entry(&*sample.event.topic).or_default().push(at);
    }
    for places in topics.into_values() {
        let stage = Stage::open(config, Stage::shard(0), MemoryStore::new(Forgetting::Never), now_ms)?;
        let (agenda, log) = (Vec::new(), &mut ending.log);
        let mut world = World { config, casting, scenario, has_struck: false, now_ms, stage, agenda, log };
        let own: Vec<&Sample> = places.iter().map(|at| samples[*at]).collect();
        world.run(&own)?;
        for (event, at) in world.stage.events().into_iter().zip(places) {
            ending.events[at] = event;
        }
        now_ms = world.now_ms;
    }
    Ok(ending)
}

enum Arrival {
    Reply(Box<Returned>),
    Webhook(Report),
    /// The call of a worker that does not know yet that it has been replaced.
    LateCall(Box<(Worker, Call)>),
}

struct World<'a> {
    config: &'a Config,
    casting: &'a Casting,
    scenario: Scenario<'a>,
    has_struck: bool,
    now_ms: u64,
    stage: Stage,
    agenda: Vec<(u64, Arrival)>,
    log: &'a mut Log,
}

impl World<'_> {
    fn run(&mut self, samples: &[&Sample]) -> Result<(), Fault> {
        self.publish(samples);
        if self.scenario.duplicates {
            self.publish(samples);
            self.settle()?;
            self.take_over()?;
            self.publish(samples);
        }
        self.settle()
    }

    fn publish(&mut self, samples: &[&Sample]) {
        for sample in samples {
            self.stage.publish(&sample.event);
        }
    }

    fn settle(&mut self) -> Result<(), Fault> {
        for _ in 0..REST_WITHIN_TURNS {
            self.stage.worker.tick(clock(self.now_ms));
            if !self.turn()? {
                let Some(next_ms) = self.next_ms() else { return Ok(()) };
                self.now_ms = next_ms.max(self.now_ms + 1);
            }
        }
        Err(Fault::stop(Code::DrillStuck, "a scenario did not come to rest. No target was called."))
    }

    /// Says whether anything happened.
    fn turn(&mut self) -> Result<bool, Fault> {
        let mut busy = self.take_arrivals()? | self.decide()?;
        // Before any claim, so that a crash at a claim loses no reply and no decision.
        self.stage.worker.write()?;
        busy |= self.carry_out()?;
        self.stage.turn(self.now_ms)?;
        // A wait that has only just begun may not be durable yet.
        let has_waited = |operation: &Operation| operation.state == OperationState::Waiting && !busy;
        let is_doomed = |(operation, place): (&Operation, Place)| match self
            .scenario
            .mishap_at(Aim::at(operation, place))
        {
            Some(Mishap::CrashBeforeClaim) => operation.claim.is_some(),
            Some(Mishap::CrashInWait) => has_waited(operation),
            _ => false,
        };
        if !self.has_struck && self.stage.open_operations().any(is_doomed) {
            self.has_struck = true;
            self.take_over()?;
            busy = true;
        }
        Ok(self.carry_out()? || busy || self.stage.worker.is_due(self.now_ms))
    }

    /// `None` once only a person could change anything.
    fn next_ms(&self) -> Option<u64> {
        // A held operation gets the time in which its rechecks must find whatever there is to find.
        let is_awaited = |(operation, place): (&Operation, Place)| {
            let rechecked = place.step.lookup.as_ref().zip(operation.doubt.and(operation.attempts.last()));
            rechecked.is_some_and(|(lookup, last)| {
                let told_ms = last.at_ms.saturating_add_unsigned(self.visible_within_ms(place));
                clock(self.now_ms).wall_ms <= told_ms.saturating_add_unsigned(lookup.timing.recheck_ms)
            })
        };
        let goes_on = !self.agenda.is_empty()
            || !self.stage.is_at_rest()
            || self.stage.open_operations().any(is_awaited);
        goes_on.then(|| {
            self.agenda
                .iter()
                .map(|(at_ms, _)| *at_ms)
                .fold(self.stage.worker.next_wake_ms(self.now_ms), u64::min)
        })
    }

    /// From a claim until its absence can be believed, with a minute to spare.
    fn visible_within_ms(&self, place: Place) -> u64 {
        let target = self.config.targets.iter().find(|target| target.name == place.step.target);
        let timeout_ms = target.map_or(0, |target| target.timeout.as_millis() as u64);
        timeout_ms + place.step.lookup.as_ref().map_or(0, |lookup| lookup.timing.lag_ms) + 60_000
    }

    /// Returns the old worker, whose replies are lost.
    fn take_over(&mut self) -> Result<Worker, Fault> {
        self.agenda.retain(|(_, arrival)| !matches!(arrival, Arrival::Reply(_)));
        self.stage.take_over(self.now_ms)
    }

    /// Says whether the worker wrote.
    fn carry_out(&mut self) -> Result<bool, Fault> {
        let Some(written) = self.stage.carry_out()? else { return Ok(false) };
        let mut fatal = None;
        for call in written.calls {
            let own = self.stage.open_operations().find(|(operation, _)| operation.key == call.key);
            match own.and_then(|(operation, place)| self.scenario.mishap_at(Aim::at(operation, place))) {
                mishap if call.is_lookup() => self.answer(call, mishap),
                Some(Mishap::Rejection) => self.reply(call, reply(Verdict::Rejected, 422), REPLY_MS),
                Some(mishap) if !self.has_struck => fatal = self.strike(call, mishap).or(fatal),
                _ => self.serve(call),
            }
        }
        // Only now, since the rest of the batch had left too.
        if let Some((call, mishap)) = fatal {
            let (replaced, lands_ms) = (self.take_over()?, self.now_ms + call.route.terms.timeout_ms / 2);
            if mishap == Mishap::TwoWorkers {
                self.agenda.push((lands_ms, Arrival::LateCall(Box::new((replaced, call)))));
            }
        }
        Ok(true)
    }

    /// Gives the call back if the mishap ends its worker's ownership.
    fn strike(&mut self, mut call: Call, mishap: Mishap) -> Option<(Call, Mishap)> {
        self.has_struck = true;
        match mishap {
            Mishap::Transient => self.reply(call, reply(Verdict::NotExecuted, 429), REPLY_MS),
            Mishap::Timeout => {
                self.perform(&mut call);
                let timeout_ms = call.route.terms.timeout_ms;
                self.reply(call, Reply::unanswered(Verdict::Unknown, "timed out"), timeout_ms);
            }
            Mishap::CrashAfterCall => {
                self.perform(&mut call);
                return Some((call, mishap));
            }
            Mishap::CrashAfterClaim | Mishap::TwoWorkers => return Some((call, mishap)),
            Mishap::Rejection
            | Mishap::CrashBeforeClaim
            | Mishap::PreconditionNo
            | Mishap::ApprovalRejected
            | Mishap::CrashInWait => self.serve(call),
        }
        None
    }

    fn serve(&mut self, mut call: Call) {
        let reply = self.perform(&mut call);
        self.reply(call, reply, REPLY_MS);
    }

    fn perform(&mut self, call: &mut Call) -> Reply {
        let before = self.log.effects.len();
        let reply = self.log.perform(call, self.casting, self.now_ms);
        if let Some((effect, confirm)) = self.log.effects.get(before).zip(call.route.confirm()) {
            let report = Report {
                key: call.key,
                workflow: call.route.definition.id.clone(),
                step: call.route.step.id.clone(),
                webhook: confirm.webhook.clone(),
                succeeded: true,
                details: effect.details.clone(),
            };
            // Late enough to come after a timeout, where the deadline allows.
            let delay_ms = (2 * call.route.terms.timeout_ms).min(confirm.deadline_ms / 2);
            self.agenda.push((self.now_ms + delay_ms, Arrival::Webhook(report)));
        }
        reply
    }

    fn answer(&mut self, mut call: Call, mishap: Option<Mishap>) {
        call.staged = Some(Box::new(match call.is_precondition() {
            true if mishap == Some(Mishap::PreconditionNo) => Answer::Absent,
            true => Answer::Found(Default::default()),
            false => self.log.look_up(&call, self.now_ms),
        }));
        self.reply(call, reply(Verdict::Done, 200), REPLY_MS);
    }

    fn reply(&mut self, call: Call, reply: Reply, took_ms: u64) {
        let returned = Returned { call, reply: Some(reply), took_ms: took_ms as u32, while_paused: false };
        self.agenda.push((self.now_ms + took_ms, Arrival::Reply(Box::new(returned))));
    }

    fn take_arrivals(&mut self) -> Result<bool, Fault> {
        let due: Vec<_> = self.agenda.extract_if(.., |(at_ms, _)| *at_ms <= self.now_ms).collect();
        let any = !due.is_empty();
        for (_, arrival) in due {
            match arrival {
                Arrival::Reply(returned) => self.stage.worker.returned(*returned),
                Arrival::Webhook(report) => _ = self.stage.worker.engine_mut().confirm(&report),
                Arrival::LateCall(late) => self.land(late.0, late.1)?,
            }
        }
        Ok(any)
    }

    /// The replaced worker tries to go on with its run. Only the journal's fence stops it.
    fn land(&mut self, mut replaced: Worker, mut call: Call) -> Result<(), Fault> {
        let reply = Some(self.perform(&mut call));
        replaced.tick(clock(self.now_ms));
        replaced.returned(Returned { reply, ..Returned::unsent(call) });
        let mut no_more: &[Record] = &[];
        replaced.turn(&mut no_more, || clock(self.now_ms))?;
        let calls = match self.stage.journal.carry_out(&mut replaced) {
            Err(Fault::Fenced) => Vec::new(),
            written => written?.unwrap_or_default().calls,
        };
        for mut call in calls.into_iter().filter(|call| !call.is_lookup()) {
            self.perform(&mut call);
        }
        Ok(())
    }

    /// The person approves, and fails the step that the scenario wants failed. Every other hold stays.
    fn decide(&mut self) -> Result<bool, Fault> {
        let decision = |(operation, place): (&Operation, Place)| {
            let aim = Aim::at(operation, place);
            let rejects = self.scenario.mishap_at(aim) == Some(Mishap::ApprovalRejected);
            let action = match operation.has_code(Code::ApprovalRequired) {
                _ if operation.state != OperationState::Held => return None,
                // A compensation cannot fail, so it is cancelled instead.
                true if rejects && operation.undoes.is_some() => Verb::Cancel,
                true if rejects => Verb::Reject,
                true => Verb::Approve,
                false => self.scenario.failing.filter(|at| at.is(aim)).map(|_| Verb::Compensate)?,
            };
            Some((operation.key, action))
        };
        let (decisions, mut any) =
            (self.stage.open_operations().filter_map(decision).collect::<Vec<_>>(), false);
        for (key, action) in decisions {
            let resolution = Resolution::new(key, action, "drill", "a rehearsal");
            any |= matches!(self.stage.worker.engine_mut().execute(resolution)?, Some(Ok(_)));
        }
        Ok(any)
    }
}
