//! One run. At each step, chance picks one seat and one thing that may happen there.

use std::{collections::BTreeSet, sync::Arc};

use fastrand::Rng;

use super::{
    instance::{Answer, Instance, Seat, Write},
    truth::{CONFIG, Truth},
};
use crate::{
    config::Config,
    engine::{
        Now, Resolution, Returned, Setup, Verb,
        driver::Effect,
        memory::{MemoryBodies, MemoryJournal},
        rivals::findings::Findings,
        sabotage,
    },
    model::{Code, Entry, Fault, Frame, Record, Reply, ShardId, ShardMeta, SourceBinding, Verdict},
    sim::{
        bench::{kafka, parse},
        world::START_MS,
    },
};

const KEYED: &str = "{ header: Idempotency-Key, window: 24h }";
const PATIENCE_MS: u64 = 30_000;
const STEPS_AFTER_THE_CALM: u64 = 400_000;

pub struct World {
    pub config: Arc<Config>,
    pub shards: Vec<ShardId>,
    pub truth: Truth,
    pub sources: Vec<Vec<Record>>,
    pub journals: Vec<MemoryJournal>,
    pub seen: BTreeSet<String>,
    /// Faults, and the receiver's failures, end at this time.
    pub calm_ms: u64,
    pub now_ms: u64,
    instances: Vec<Instance>,
    /// By shard: the instance that the group has given it to.
    assignees: Vec<usize>,
    bodies: Vec<MemoryBodies>,
    /// Of a thousand steps, how many bring a fault; and of as many chances, how many a follower takes.
    fault_rate: u32,
    follow_rate: u32,
    /// One step in this many brings a record.
    trickle: u16,
    /// Of 256 steps, how many take time.
    pace: u8,
    queries: u64,
    /// When a person last had something sent again.
    retried_ms: u64,
    random: Rng,
    is_traced: bool,
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let all = [("first", 0), ("second", 0), ("first", 1), ("second", 1)];
        let shards: Vec<_> =
            all[..random.usize(2..=4)].iter().map(|(topic, at)| ShardId::new(topic, *at)).collect();
        let bodies: Vec<MemoryBodies> = shards.iter().map(|_| MemoryBodies::default()).collect();
        let binding = SourceBinding { partitions: 2, ..kafka() };
        let journal =
            MemoryJournal::starting_with(ShardMeta { binding, clock_ms: START_MS, ..ShardMeta::default() });
        let instances: Vec<_> =
            (0..random.usize(1..=3)).map(|_| Instance::start(&shards, &bodies, None)).collect();
        // An instance that begins alone has a lease when the faults strike.
        let first_owners = if random.bool() { 1 } else { instances.len() };
        sabotage::ONE_ENTRY_PER_RECORD.set(random.u8(..4) == 0);
        sabotage::PACK_AT_ONCE.set(random.bool());
        Self {
            config: parse(&CONFIG.replace("CONTRACT", if seed % 3 == 2 { KEYED } else { "none" })),
            truth: Truth::draw(&shards, &mut random),
            sources: vec![Vec::new(); shards.len()],
            journals: vec![journal; shards.len()],
            seen: BTreeSet::new(),
            calm_ms: random.u64(1_000..8_000),
            now_ms: 0,
            assignees: shards.iter().map(|_| random.usize(..first_owners)).collect(),
            fault_rate: [0, 1, 3, 8][random.usize(..4)],
            follow_rate: [50, 300, 1_000][random.usize(..3)],
            pace: [2, 4, 10][random.usize(..3)],
            trickle: [1, 16, 100][random.usize(..3)],
            queries: 0,
            retried_ms: 0,
            instances,
            bodies,
            shards,
            random,
            is_traced,
        }
    }

    pub fn run(&mut self) -> Result<(), String> {
        let mut calm_steps = 0;
        while calm_steps < STEPS_AFTER_THE_CALM {
            calm_steps += u64::from(self.is_calm());
            self.now_ms += if self.random.u8(..) < self.pace { self.random.u64(..100) } else { 0 };
            if calm_steps % 64 == 63 && self.is_over() {
                return self.truth.check_nothing_is_lost();
            }
            let (instance, shard) =
                (self.random.usize(..self.instances.len()), self.random.usize(..self.shards.len()));
            if !self.is_calm() && self.random.u32(..1_000) < self.fault_rate {
                self.strike(instance, shard);
            }
            if self.random.u16(..self.trickle) == 0 || self.is_calm() {
                self.produce(shard);
            }
            if self.instances[instance].stalled_until_ms <= self.now_ms {
                self.step(instance, shard)?;
            }
        }
        Err("progress: the run never came to an end".into())
    }

    fn is_calm(&self) -> bool {
        self.now_ms >= self.calm_ms
    }

    fn now(&self) -> Now {
        Now { wall_ms: START_MS + self.now_ms as i64, monotonic_ms: self.now_ms }
    }

    fn ends(&self) -> Vec<i64> {
        self.journals.iter().map(MemoryJournal::end_offset).collect()
    }

    fn trace(&self, line: std::fmt::Arguments) {
        if self.is_traced {
            println!("{:>7} {line}", self.now_ms);
        }
    }

    fn is_over(&mut self) -> bool {
        (0..self.shards.len()).all(|shard| {
            let (length, end) = (self.sources[shard].len() as i64, self.journals[shard].end_offset());
            self.truth.unsent[shard].is_empty()
                && self.instances[self.assignees[shard]].owner(shard).is_some_and(|owner| {
                    let engine = owner.driver.engine();
                    engine.is_at_rest()
                        && engine.cursor().offset + 1 == end
                        && engine.next_offset() == length
                        && engine.state().open_numbers().is_empty()
                })
        })
    }

    fn produce(&mut self, shard: usize) {
        let next = self.truth.unsent[shard]
            .pop()
            .map(|row| row.record(&self.shards[shard], self.sources[shard].len()));
        self.sources[shard].extend(next);
    }

    fn strike(&mut self, instance: usize, shard: usize) {
        let (other, stall_ms) = (self.random.usize(..self.instances.len()), self.random.u64(..2_000));
        let fault = self.random.u8(..4);
        self.trace(format_args!(
            "! fault {fault} at instance {instance}, shard {shard}; {other} may take over"
        ));
        if fault == 0 {
            let disk = Some(&self.instances[instance].stores[..]).filter(|_| self.random.bool());
            self.instances[instance] = Instance::start(&self.shards, &self.bodies, disk);
        }
        // It has died or is frozen, and the group gives away one of its shards, or none. It is not told.
        if fault < 3 {
            self.instances[instance].stalled_until_ms = self.now_ms + stall_ms;
        } else if let Some(owner) = self.instances[self.assignees[shard]].owner(shard) {
            owner.driver.drain();
        }
        if fault != 2 {
            self.assignees[shard] = other;
        }
    }

    /// The worst time to freeze is with a write out, and the worst loss is that of the other shards.
    fn maybe_outlast_the_lease(&mut self, instance: usize, shard: usize) {
        let has_lease = self.instances[instance].board.lease(self.now_ms).is_some();
        if has_lease && !self.is_calm() && self.random.u32(..40) < self.fault_rate {
            self.instances[instance].stalled_until_ms = self.now_ms + self.random.u64(..2_500);
            let (other, kept) = (self.random.usize(..self.instances.len()), self.assignees[shard]);
            self.assignees.fill(other);
            self.assignees[shard] = kept;
        }
    }

    fn step(&mut self, instance: usize, shard: usize) -> Result<(), String> {
        let (now, is_assigned) = (self.now(), self.assignees[shard] == instance);
        let own = &mut self.instances[instance];
        match &mut own.seats[shard] {
            Seat::Followed(..) if is_assigned && self.random.u8(..4) == 0 => {
                let (config, id, seed) =
                    (self.config.clone(), self.shards[shard].clone(), self.random.u64(..));
                own.open(
                    shard,
                    &mut self.journals[shard],
                    Setup { config, shard: id, environment: |_| None, seed },
                    now,
                );
                self.trace(format_args!("instance {instance} opens shard {shard}"));
            }
            Seat::Followed(replay, _) if self.random.u32(..1_000) < self.follow_rate => {
                if self.random.u8(..4) == 0 {
                    own.stores[shard].ledger.borrow_mut().catch_up_with(replay);
                }
                own.follow(shard, &self.journals[shard], self.random.i64(1..9));
            }
            Seat::Followed(..) => {}
            Seat::Owned(owner) => {
                owner.driver.tick(now);
                match self.act(instance, shard)?.and_then(|()| self.carry_out(instance, shard)) {
                    Ok(()) if !self.instances[instance].owner(shard).unwrap().driver.is_drained() => {}
                    Ok(()) => self.instances[instance].let_go(shard, &self.journals[shard]),
                    Err(Fault::Fenced) => {
                        self.seen.insert("zombie".into());
                        self.instances[instance].let_go(shard, &self.journals[shard]);
                    }
                    Err(fault) => return Err(format!("progress: {fault}")),
                }
            }
        }
        Ok(())
    }

    /// One of the things that an owner waits for happens. The outer error is a violation.
    fn act(&mut self, instance: usize, shard: usize) -> Result<Result<(), Fault>, String> {
        let (now, is_flaky) = (self.now(), !self.is_calm());
        let owner = self.instances[instance].owner(shard).unwrap();
        match self.random.u8(..10) {
            0 | 1 => return Ok(owner.driver.turn(&mut &self.sources[shard][..], || now)),
            2 | 3 => match owner.write.take() {
                Some(Write::OnItsWay(records)) => {
                    records.iter().for_each(|record| self.note(shard, record));
                    let offsets =
                        records.into_iter().map(|record| self.journals[shard].push(record)).collect();
                    self.instances[instance].owner(shard).unwrap().write = Some(Write::Stored(offsets));
                }
                Some(Write::Stored(offsets)) => owner.driver.written(&offsets, now.monotonic_ms),
                None => {}
            },
            4 => match owner.calls.pop_front() {
                Some(call) if now.monotonic_ms > call.send_by_ms => {
                    owner.driver.returned(Returned::unsent(call))
                }
                Some(call) => {
                    let (path, verdict) = (
                        call.request.path.clone(),
                        self.truth.receive(&call, shard, is_flaky, &mut self.random),
                    );
                    let reply = match verdict.clone().unwrap_or(Verdict::Done) {
                        Verdict::Unknown => Reply::unanswered(Verdict::Unknown, "timeout"),
                        verdict => Reply::answered(verdict, Default::default()),
                    };
                    owner.replies.push_back(Returned { reply: Some(reply), ..Returned::unsent(call) });
                    self.trace(format_args!("shard {shard} on {instance} calls {path}: {verdict:?}"));
                    verdict?;
                }
                None => {}
            },
            5 => owner.replies.pop_front().into_iter().for_each(|returned| owner.driver.returned(returned)),
            6 | 7 => self.catch_up(instance, shard),
            8 => return Ok(self.ask(instance, shard)),
            _ => self.decide(instance, shard)?,
        }
        Ok(Ok(()))
    }

    fn catch_up(&mut self, instance: usize, shard: usize) {
        let (ends, now_ms, own) = (self.ends(), self.now_ms, &mut self.instances[instance]);
        let is_alone = own.is_alone(&ends);
        if is_alone {
            own.board.renew_lease(own.board.term(), now_ms);
            self.seen.insert("lease".into());
        }
        let has_lease = own.board.lease(now_ms).is_some();
        let owner = own.owner(shard).unwrap();
        // A shard that has been written to by somebody else finds that out when it next writes.
        if owner.write.is_none()
            && owner.driver.engine().cursor().offset + 1 < ends[shard]
            && self.random.u8(..16) == 0
        {
            owner.driver.engine_mut().write_something();
        }
        match owner.catching_up.clone() {
            Some(None) if !has_lease && now_ms >= owner.known_from_ms => owner.catching_up = Some(Some(ends)),
            Some(ends) if ends.as_ref().map_or(has_lease, |ends| own.has_read(ends)) => {
                let owner = own.owner(shard).unwrap();
                owner.catching_up = None;
                owner.driver.caught_up();
            }
            _ => {}
        }
    }

    /// Asks one more shard of the owner's query, or ends the query.
    fn ask(&mut self, instance: usize, shard: usize) -> Result<(), Fault> {
        let own = &mut self.instances[instance];
        let owner = own.owner(shard).unwrap();
        let Some((number, unanswered, _)) = &owner.query else { return Ok(()) };
        let Some((id, fingerprints)) = unanswered.first_key_value().map(|(id, it)| (id.clone(), it.clone()))
        else {
            return owner.driver.answered(owner.query.take().unwrap().2);
        };
        let (number, other) = (*number, self.shards.iter().position(|other| *other == id).unwrap());
        match &mut own.seats[other] {
            Seat::Followed(replay, _) => {
                let findings = Findings::of(&id, &replay.state, &own.stores[other], &fingerprints)?;
                self.deliver(instance, (shard, number, findings));
            }
            Seat::Owned(asked) => asked.driver.answer_when_durable((
                shard,
                number,
                asked.driver.engine().findings(&fingerprints)?,
            )),
        }
        Ok(())
    }

    fn deliver(&mut self, instance: usize, (shard, number, findings): Answer) {
        if let Some((own, unanswered, found)) =
            self.instances[instance].owner(shard).and_then(|owner| owner.query.as_mut())
            && *own == number
            && unanswered.remove(&findings.shard).is_some()
        {
            found.push(findings);
        }
    }

    /// A person looks at the receiver, and decides about one hold.
    fn decide(&mut self, instance: usize, shard: usize) -> Result<(), String> {
        let engine = self.instances[instance].owner(shard).unwrap().driver.engine_mut();
        let Some(slot) = self
            .random
            .choice(engine.state().held().collect::<Vec<_>>())
            .filter(|_| self.random.u8(..8) == 0)
        else {
            return Ok(());
        };
        let (event, operation) =
            (engine.state().event(slot.event).unwrap(), engine.state().operation(slot).unwrap());
        let (id, code) =
            (event.id.as_ref().unwrap().to_string(), operation.problem.as_ref().unwrap().code.clone());
        let has_effect = || {
            let (workflow, step) = engine.workflow_of(operation).zip(engine.step_of(operation)).unwrap();
            let row = self.truth.row(&id);
            self.truth.has_effect(&if row.is_refund {
                format!("/{}/{}", step.name, row.order)
            } else {
                format!("/{}/{id}", workflow.name)
            })
        };
        let verb = match code {
            _ if operation.late_arrival_wait_ms.is_some() => return Ok(()),
            Code::IdentityConflict if self.truth.risked.contains(&self.truth.row(&id).order) => Verb::Dismiss,
            Code::Conflict if self.truth.is_disputed(&id) => Verb::Dismiss,
            Code::Uncertain | Code::CalledTwice if has_effect() => Verb::Confirm,
            // The other shard may be about to send it.
            Code::CalledTwice if self.now_ms < self.calm_ms.max(self.retried_ms) + PATIENCE_MS => {
                return Ok(());
            }
            Code::Uncertain | Code::CalledTwice => Verb::Retry,
            _ => {
                return Err(format!(
                    "holds-are-justified: {id} is held on shard {shard}: {:?}",
                    operation.problem
                ));
            }
        };
        let resolution = Resolution {
            accept_risk: true,
            attempt: Some(operation.attempt_count()),
            ..Resolution::new(operation.key, verb, "ada", "looked")
        };
        engine.execute(resolution).unwrap();
        if verb == Verb::Retry {
            self.truth.risked.insert(self.truth.row(&id).order);
            self.retried_ms = self.now_ms;
        }
        self.seen.insert(code.to_string());
        Ok(())
    }

    fn carry_out(&mut self, instance: usize, shard: usize) -> Result<(), Fault> {
        loop {
            let owner = self.instances[instance].owner(shard).unwrap();
            let Some(effect) = owner.driver.next_effect() else { return Ok(()) };
            let driver = &mut owner.driver;
            match effect {
                Effect::FindSourceEnd => unreachable!("no wait here has `unless`"),
                Effect::Stop(fault) => return Err(fault),
                Effect::Write(write) => {
                    driver.engine().store.keep_bodies(write.bodies);
                    owner.write = Some(Write::OnItsWay(write.records));
                    self.maybe_outlast_the_lease(instance, shard);
                }
                Effect::ReadJournal(offsets) => {
                    driver.journal_read(&self.journals[shard].read(offsets).unwrap())?
                }
                Effect::Send(calls) => owner.calls.extend(calls),
                Effect::CatchUp => owner.catching_up = Some(None),
                Effect::Query(query) => {
                    self.queries += 1;
                    owner.query = Some((self.queries, query, Vec::new()));
                }
                Effect::Save(checkpoint) => {
                    driver.engine().store.ledger.borrow_mut().store(&checkpoint, driver.engine().cursor());
                    driver.saved(&checkpoint);
                }
                Effect::Answer(answers) => {
                    answers.into_iter().for_each(|answer| self.deliver(instance, answer))
                }
                Effect::ExamineKey(_) | Effect::Report(_) | Effect::Cut(_) | Effect::Commit(..) => {}
            }
        }
    }

    /// Notes what a journal record shows to have happened.
    fn note(&mut self, shard: usize, record: &[u8]) {
        for entry in Frame::read(record).unwrap().entries().unwrap() {
            let what = match &entry {
                Entry::GiveWay { to, .. } => {
                    Some(if to.is_some() { "gave way" } else { "bid again" }.to_owned())
                }
                Entry::Replace { event, .. } if event.operations[0].intent.is_some() => {
                    Some("other keys".to_owned())
                }
                Entry::Unclaim(_) => Some("claim given back".to_owned()),
                Entry::Move { next, .. } => next.problem.as_ref().map(|problem| problem.code.to_string()),
                _ => None,
            };
            self.seen.extend(what);
            match &entry {
                Entry::Clock(_)
                | Entry::Read { .. }
                | Entry::Workflow(_)
                | Entry::Target(_)
                | Entry::Carry(_) => {}
                Entry::Begin(event) | Entry::Replace { event, .. } => {
                    let id = event.id.as_ref().unwrap().to_string();
                    self.trace(format_args!(
                        "shard {shard} has {} as {:?}, {:?}",
                        event.number,
                        event.classification,
                        self.truth.row(&id)
                    ));
                }
                _ => self.trace(format_args!("shard {shard}: {entry:.200?}")),
            }
        }
    }
}
