//! Plays one case. Each topic is a shard, and all share a clock that jumps to whatever is next.

use std::sync::Arc;

use super::{
    case::{Case, Decision},
    names,
    script::Scripted,
};
use crate::{
    config::{Config, Recognition},
    engine::{
        Call, Resolution, Returned,
        memory::{Forgetting, MemoryStore},
        rivals::board::Board,
    },
    model::{Fault, Operation, Problem, Reply, Report, Request},
    targets::Ending,
    tools::{
        rehearsal::{REST_WITHIN_TURNS, Stage, clock, place_of, with_key},
        text::span,
    },
};

/// What came of a case.
#[derive(Default)]
pub struct Played {
    pub requests: Vec<Sent>,
    /// Each with its step's name, in the order of their events.
    pub operations: Vec<(String, Operation)>,
    /// Why each event was held before any workflow ran for it.
    pub held_events: Vec<Problem>,
    /// What kept the case from being played as it is written.
    pub obstacles: Vec<String>,
}

pub struct Sent {
    pub step: String,
    pub at_ms: u64,
    pub request: Request,
}

enum Arrival<'a> {
    /// Its place among the case's events.
    Event(usize),
    /// With the place of the shard that waits for it.
    Reply(usize, Box<Returned>),
    Webhook(Report),
    Decision(&'a Decision),
}

struct Play<'a> {
    config: &'a Config,
    case: &'a Case,
    now_ms: u64,
    topics: Vec<&'a str>,
    /// One for each topic.
    stages: Vec<Stage>,
    agenda: Vec<(u64, Arrival<'a>)>,
    /// The shard and the offset of each event so far.
    published: Vec<(usize, usize)>,
    played: Played,
}

pub fn play(config: &Arc<Config>, case: &Case) -> Result<Played, Fault> {
    let mut topics: Vec<&str> = case.events.iter().map(|(_, event)| &*event.topic).collect();
    topics.sort_unstable();
    topics.dedup();
    let board = (config.recognition == Recognition::Deployment).then(Board::for_one_process);
    let shared = MemoryStore::default();
    let open = |shard| {
        let store = shared.beside(&shard, Forgetting::Never, board.as_ref());
        Stage::open(config, shard, store, 0)
    };
    let stages = (0..topics.len()).map(Stage::shard).map(open).collect::<Result<_, _>>()?;
    let events = case.events.iter().enumerate().map(|(place, (at_ms, _))| (*at_ms, Arrival::Event(place)));
    let decisions = case.decisions.iter().map(|decision| (decision.at_ms, Arrival::Decision(decision)));
    let (agenda, published, played) = (events.chain(decisions).collect(), Vec::new(), Played::default());
    let mut play = Play { config, case, now_ms: 0, topics, stages, agenda, published, played };
    play.run()?;
    play.finish()
}

impl Play<'_> {
    fn run(&mut self) -> Result<(), Fault> {
        for _ in 0..REST_WITHIN_TURNS {
            if !self.turn()? && !self.take_decision()? {
                let Some(next_ms) = self.next_ms() else { return Ok(()) };
                self.now_ms = next_ms;
            }
        }
        self.note("It did not come to rest. Give it an earlier `until`.".to_owned());
        Ok(())
    }

    /// Says whether anything happened.
    fn turn(&mut self) -> Result<bool, Fault> {
        let now_ms = self.now_ms;
        self.stages.iter_mut().for_each(|stage| stage.worker.tick(clock(now_ms)));
        let mut busy = self.take_arrivals();
        for shard in 0..self.stages.len() {
            self.stages[shard].turn(now_ms)?;
            busy |= self.carry_out(shard)? || self.stages[shard].worker.is_due(now_ms);
        }
        Ok(busy)
    }

    fn next_ms(&self) -> Option<u64> {
        let wakes = self.stages.iter().map(|stage| stage.worker.next_wake_ms(self.now_ms));
        let next_ms = self.agenda.iter().map(|(at_ms, _)| *at_ms).chain(wakes).min()?.max(self.now_ms + 1);
        let goes_on = match self.case.until_ms {
            Some(until_ms) => next_ms <= until_ms,
            None => !self.agenda.is_empty() || !self.stages.iter().all(Stage::is_at_rest),
        };
        (goes_on && next_ms < u64::MAX).then_some(next_ms)
    }

    fn take_arrivals(&mut self) -> bool {
        let is_due = |(at_ms, arrival): &mut (u64, Arrival)| {
            *at_ms <= self.now_ms && !matches!(arrival, Arrival::Decision(_))
        };
        let due: Vec<_> = self.agenda.extract_if(.., is_due).collect();
        let any = !due.is_empty();
        for (_, arrival) in due {
            match arrival {
                Arrival::Event(place) => {
                    let event = &self.case.events[place].1;
                    let shard = self.topics.binary_search(&&*event.topic).expect("each topic has a shard");
                    self.published.push((shard, self.stages[shard].publish(event) as usize));
                }
                Arrival::Reply(shard, returned) => self.stages[shard].worker.returned(*returned),
                Arrival::Webhook(report) => {
                    self.stages.iter_mut().for_each(|stage| _ = stage.worker.engine_mut().confirm(&report));
                }
                Arrival::Decision(_) => unreachable!("it is left on the agenda"),
            }
        }
        any
    }

    /// A person acts once all else of that moment has happened. Says whether one did.
    fn take_decision(&mut self) -> Result<bool, Fault> {
        let Some(due) = self.agenda.iter().position(|(at_ms, _)| *at_ms <= self.now_ms) else {
            return Ok(false);
        };
        let (_, Arrival::Decision(Decision { step, action, at_ms })) = self.agenda.remove(due) else {
            unreachable!("the turn has taken all else that is due");
        };
        let (mut is_taken, mut refusal) = (false, "the step has no open operation.".to_owned());
        for stage in &mut self.stages {
            let open = stage.open_operations().filter(|(operation, place)| {
                !operation.state.is_final() && names::of_step(self.config, *place) == *step
            });
            for key in open.map(|(operation, _)| operation.key).collect::<Vec<_>>() {
                let resolution = Resolution::new(key, *action, "test", "the case says so");
                match stage.worker.engine_mut().execute(Resolution { accept_risk: true, ..resolution })? {
                    Some(Ok(_)) => is_taken = true,
                    Some(Err(problem)) => refusal = problem.to_string(),
                    None => {}
                }
            }
        }
        if !is_taken {
            self.note(format!("`{}` of {step} at {} was refused: {refusal}", action.name(), span(*at_ms)));
        }
        Ok(true)
    }

    /// Says whether the shard wrote.
    fn carry_out(&mut self, shard: usize) -> Result<bool, Fault> {
        let Some(written) = self.stages[shard].carry_out()? else { return Ok(false) };
        if let Some(query) = written.query {
            let found = query.iter().map(|(id, fingerprints)| {
                let other = (0..self.stages.len()).find(|other| Stage::shard(*other) == *id);
                self.stages[other.expect("it is one of them")].worker.engine().findings(fingerprints)
            });
            let found = found.collect::<Result<_, _>>()?;
            self.stages[shard].worker.answered(found)?;
        }
        written.calls.into_iter().for_each(|call| self.answer(shard, call));
        Ok(true)
    }

    fn answer(&mut self, shard: usize, call: Call) {
        let (mut reply, took_ms) = match with_key(&call, &call.request) {
            Ok(request) => self.send(&call, request),
            Err(why) => (Ending::Malformed.without_response(why), 0),
        };
        if !call.is_lookup() {
            call.route.classify(&call.request, &mut reply);
        }
        let returned = Returned { call, reply: Some(reply), took_ms: took_ms as u32, while_paused: false };
        self.agenda.push((self.now_ms + took_ms, Arrival::Reply(shard, Box::new(returned))));
    }

    fn send(&mut self, call: &Call, request: Request) -> (Reply, u64) {
        let (step, success) = (names::of_call(self.config, call), Scripted::default());
        let earlier = self.played.requests.iter().filter(|sent| sent.step == step).count();
        let scripted = self.case.script.response(&step, earlier);
        // No answer to a question is the usual one.
        if scripted.is_none() && call.is_lookup() {
            self.note(format!("{step} was asked, and has no answer. Give it one under `responses`."));
        }
        self.played.requests.push(Sent { step, at_ms: self.now_ms, request });
        let scripted = scripted.unwrap_or(&success);
        if let Some(((webhook, after_ms), confirm)) = scripted.webhook(call).zip(call.route.confirm()) {
            let reports = self
                .config
                .workflows
                .iter()
                .flat_map(|workflow| workflow.reports(&confirm.webhook, &webhook));
            self.agenda.extend(reports.map(|report| (self.now_ms + after_ms, Arrival::Webhook(report))));
        }
        scripted.reply(call, self.config, clock(self.now_ms).wall_ms)
    }

    fn note(&mut self, obstacle: String) {
        if !self.played.obstacles.contains(&obstacle) {
            self.played.obstacles.push(obstacle);
        }
    }

    fn finish(mut self) -> Result<Played, Fault> {
        // `until` may have stopped the clock before the last receipts were due in the ledger.
        for stage in &mut self.stages {
            stage.worker.engine_mut().want_checkpoint();
            stage.worker.write()?;
            stage.carry_out()?;
        }
        let mut events: Vec<_> = self.stages.iter().map(Stage::events).collect();
        let begun = self.published.iter().filter_map(|(shard, offset)| events[*shard][*offset].take());
        for operation in begun.flat_map(|event| event.operations) {
            match place_of(self.config, &operation) {
                Some(place) => self.played.operations.push((names::of_step(self.config, place), operation)),
                None => self.played.held_events.extend(operation.problem.map(|problem| *problem)),
            }
        }
        Ok(self.played)
    }
}
