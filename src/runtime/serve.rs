//! One epoch of a shard: the host that gives its driver inputs, and does the I/O that the driver asks for.

use std::{
    sync::Arc,
    task::{Wake, Waker},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::{Notify, mpsc};

use super::{
    body_gc::BodyGc,
    calls::make_call,
    clock::Clock,
    context::ShardContext,
    crash,
    following::consulting::{Consulting, Outcome},
    hold_counts::HoldCounts,
    inbox_feed::InboxFeed,
    key_encoding::KeyWatch,
    loaded_config::LoadedConfig,
    open::Engine,
    parking_budget::ParkedShare,
    shard::{Live, Phase, SendAnswer, Shard, ShardCommand},
    storage::{ShardStore, blocking},
    write,
};
use crate::{
    engine::{
        Call, Durable, MAX_CLAIMS_AHEAD, Returned,
        driver::{Driver, Effect},
        epochs::Closing,
        log::startup::Source,
    },
    model::{Code, Fault, Problem, Record},
    registry::SchemaGate,
    source::{Commit, Inbox},
    telemetry,
};

const LONGEST_SLEEP_MS: u64 = 1_000;
/// How long the events before an unreadable record get to finish. A `repair move` would hold the rest.
const FINISH_BEFORE_STOP: Duration = Duration::from_secs(10);

/// The way back for a shard's calls, which outlasts an epoch.
pub struct Returns {
    sender: mpsc::UnboundedSender<Returned>,
    receiver: mpsc::UnboundedReceiver<Returned>,
    /// The epochs that have ended.
    pub closing: Closing,
}

impl Returns {
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self { sender, receiver, closing: Closing::default() }
    }

    /// Waits until every call of the epochs that have ended is back.
    pub async fn collect(&mut self, clock: Clock) {
        while self.closing.awaits_calls() {
            let returned = self.receiver.recv().await.expect("a sender is kept here");
            self.closing.returned(returned, clock.now().monotonic_ms);
        }
    }
}

pub struct Serving<'a> {
    context: &'a ShardContext,
    shard: &'a Shard,
    loaded_config: &'a Arc<LoadedConfig>,
    clock: Clock,
    driver: Driver<ShardStore, SendAnswer>,
    feed: InboxFeed,
    keys: KeyWatch,
    consulting: Consulting,
    returns: &'a mut Returns,
    /// Taken from `returns`, and not yet given to the driver.
    returned: Vec<Returned>,
    commands: mpsc::UnboundedReceiver<ShardCommand>,
    /// Durable, and sent once the shard's status shows what they did.
    answers: Vec<SendAnswer>,
    body_gc: BodyGc,
    parked: ParkedShare<'a>,
    hold_counts: HoldCounts,
    /// The status as of the write that is out, if replies may change the state before that is durable.
    written_status: Option<Live>,
    /// Why the shard is draining, if a record has stopped it.
    stop: Option<Fault>,
}

/// The write that is out, which gives its records' offsets.
type Append = BoxFuture<'static, Result<Vec<i64>, Fault>>;

struct WakeShard(Arc<Notify>);

impl Wake for WakeShard {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl<'a> Serving<'a> {
    pub fn new(
        context: &'a Arc<ShardContext>,
        shard: &'a Shard,
        loaded_config: &'a Arc<LoadedConfig>,
        mut engine: Engine,
        source: &Source,
        returns: &'a mut Returns,
    ) -> Self {
        let config = &loaded_config.config;
        let consulting = Consulting::new(context.clone(), shard.id.clone(), &engine);
        context.pass_on_pauses(&mut engine);
        engine.max_claims_ahead = MAX_CLAIMS_AHEAD;
        let inbox = match context.kafka.fetcher() {
            Some(fetcher) => {
                let inbox = Inbox::new(shard.wake.clone());
                engine.pass(source.first_offset);
                let accepts_compaction =
                    config.kafka.as_ref().is_some_and(|kafka| kafka.accepts_compaction_of(&shard.id.topic));
                fetcher.feed(
                    &shard.id,
                    engine.next_offset(),
                    source.partitions,
                    accepts_compaction,
                    inbox.clone(),
                );
                inbox
            }
            None => shard.file_inbox.clone(),
        };
        let waker = Waker::from(Arc::new(WakeShard(shard.wake.clone())));
        let (schemas, taken) = (SchemaGate::new(config.clone(), shard.wake.clone()), shard.live.lock().taken);
        let mut driver = Driver::new(engine, loaded_config.limits.clone(), &waker);
        driver.inherit(std::mem::take(&mut returns.closing));
        Self {
            context,
            shard,
            loaded_config,
            clock: context.storage.clock,
            driver,
            feed: InboxFeed::new(inbox, schemas, taken, context.kafka.fetcher().is_none()),
            keys: KeyWatch::default(),
            consulting,
            returns,
            returned: Vec::new(),
            commands: shard.accept_commands(),
            answers: Vec::new(),
            body_gc: BodyGc::new(config),
            parked: ParkedShare::new(&context.parked_bytes),
            hold_counts: HoldCounts::new(),
            written_status: None,
            stop: None,
        }
    }

    /// Runs until the shard has drained, or a reload or a fault ends the epoch. What the journal may lack, and the
    /// calls that are still out, are left in the shard's [`Returns`].
    pub async fn run(mut self) -> (ShardStore, Result<(), Fault>) {
        let result = self.serve().await;
        let taken = self.feed.close(result.is_err());
        self.shard.live.lock().taken = taken;
        self.shard.refuse_commands();
        drop((self.commands, self.answers, self.consulting));
        let (store, mut closing) = self.driver.close();
        for returned in self.returned {
            closing.returned(returned, self.clock.now().monotonic_ms);
        }
        self.returns.closing = closing;
        (store, result.and(self.stop.map_or(Ok(()), Err)))
    }

    async fn serve(&mut self) -> Result<(), Fault> {
        // The first commit goes before anything that can fail. Opening again repeats it, to prove membership.
        self.carry_out_effects().await?;
        loop {
            self.take_inputs()?;
            self.body_gc.sweep(self.driver.engine(), self.clock.now()).await?;
            let wrote = self.turn().await?;
            self.stop_if_source_failed();
            match self.written_status.take() {
                Some(status) => self.publish(status),
                // What is not durable is not shown.
                None if self.driver.engine().lingers_until_ms().is_some() => {}
                None => {
                    let status = self.status(wrote);
                    self.publish(status);
                }
            }
            for send_answer in self.answers.drain(..) {
                send_answer();
            }
            // The turn has written all that there was to write, so only calls are left.
            let only_reloads = self.shard.wants_reload() && !self.shard.wants_drain() && self.stop.is_none();
            if self.driver.is_drained() || only_reloads && self.driver.is_draining() {
                return Ok(());
            }
            if wrote || self.driver.wants_to_read_on(self.clock.now().monotonic_ms) {
                // Lets the calls just released leave before the next batch is cut.
                tokio::task::yield_now().await;
            } else {
                self.sleep().await?;
            }
        }
    }

    fn take_replies(&mut self) {
        self.returned.extend(std::iter::from_fn(|| self.returns.receiver.try_recv().ok()));
        // Read after the replies are in, or a receipt could be dated before its call arrived.
        self.driver.tick(self.clock.now());
        for returned in self.returned.drain(..) {
            self.driver.returned(returned);
        }
    }

    fn take_inputs(&mut self) -> Result<(), Fault> {
        let (engine, config) = (self.driver.engine_mut(), &self.loaded_config.config);
        let parked_elsewhere = self.parked.update(engine.state().parked_bytes());
        engine.parking_cap = config.limits.parking_cap(self.context.shards.count(), parked_elsewhere);
        engine.window = self.context.window(config);
        // Another shard has found the database damaged, and commands read only its successor.
        if engine.store.ledger_number != self.context.storage.ledger.number() {
            self.shard.reload();
        }
        let must_end = self.shard.wants_drain() || self.shard.wants_reload() || self.feed.is_closed();
        if must_end && !self.driver.is_draining() {
            self.driver.drain();
        }
        self.take_replies();
        while let Ok(command) = self.commands.try_recv() {
            self.execute(command)?;
        }
        while let Some(outcome) = self.consulting.take_outcome()? {
            self.take_outcome(outcome)?;
        }
        Ok(())
    }

    fn take_outcome(&mut self, outcome: Outcome) -> Result<(), Fault> {
        match outcome {
            Outcome::CaughtUp => self.driver.caught_up(),
            Outcome::SourceEnd(offset) => self.driver.source_ends_at(offset),
            Outcome::Answered(found) => self.driver.answered(found)?,
        }
        Ok(())
    }

    fn execute(&mut self, command: ShardCommand) -> Result<(), Fault> {
        let answer = command(self.driver.engine_mut())?;
        self.driver.answer_when_durable(answer);
        Ok(())
    }

    /// Takes one turn of the driver, with all its effects. Says whether it wrote.
    async fn turn(&mut self) -> Result<bool, Fault> {
        self.driver.turn(&mut self.feed, || self.clock.now())?;
        self.carry_out_effects().await
    }

    /// Says whether it wrote.
    async fn carry_out_effects(&mut self) -> Result<bool, Fault> {
        let Some(append) = self.carry_out_until_a_write().await? else { return Ok(false) };
        let offsets = self.call_on_during(append).await?;
        self.driver.written(&offsets, self.clock.now().monotonic_ms);
        self.carry_out_until_a_write().await.map(|_| true)
    }

    /// Waits for the write. Meanwhile, each reply may let out a call that was claimed ahead.
    async fn call_on_during(&mut self, mut append: Append) -> Result<Vec<i64>, Fault> {
        while self.driver.engine().has_claims_ahead() {
            tokio::select! {
                biased;
                offsets = &mut append => return offsets,
                _ = self.returns.receiver.recv_many(&mut self.returned, usize::MAX) => {}
            }
            self.take_replies();
            let turned = self.driver.turn(&mut self.feed, || self.clock.now());
            if let Err(fault) = async { turned.and(self.carry_out_until_a_write().await) }.await {
                // The shard may be opened again only once this write has landed or failed.
                return append.await.and(Err(fault));
            }
        }
        append.await
    }

    /// A write is a turn's last effect.
    async fn carry_out_until_a_write(&mut self) -> Result<Option<Append>, Fault> {
        let (clock, journal) = (self.clock, self.driver.engine().store.journal.clone());
        while let Some(effect) = self.driver.next_effect() {
            match effect {
                Effect::ExamineKey(record) => {
                    self.examine_and_read(*record).await?;
                    self.driver.turn(&mut self.feed, || clock.now())?;
                }
                Effect::Stop(fault) => self.stop = Some(fault),
                Effect::Write(write) => {
                    self.feed.note_write(|offset| self.driver.engine().needs_record_at(offset));
                    self.written_status = self.driver.engine().has_claims_ahead().then(|| self.status(true));
                    crash::point("before_write");
                    let time =
                        (!write.records.is_empty()).then(|| self.context.metrics.journal_write.clone());
                    let (began, append) =
                        (Instant::now(), write::append(journal, write, clock.now().wall_ms));
                    let observe =
                        move |_: &_| time.iter().for_each(|time| time.observe(began.elapsed().as_secs_f64()));
                    return Ok(Some(append.inspect(observe).boxed()));
                }
                Effect::ReadJournal(offsets) => {
                    let (journal, epoch) = (journal.clone(), self.driver.engine().cursor().epoch);
                    let records = blocking(move || write::read_gap(&*journal, offsets, epoch)).await?;
                    self.driver.journal_read(&records)?;
                }
                Effect::Send(calls) => self.send(calls),
                Effect::CatchUp => self.consulting.catch_up(),
                Effect::FindSourceEnd => self.consulting.find_source_end(),
                Effect::Query(query) => self.consulting.query(query),
                Effect::Report(durable) => {
                    self.consulting.show_position(self.driver.engine());
                    self.report(&durable);
                }
                Effect::Save(checkpoint) => {
                    write::save(self.driver.engine_mut(), &checkpoint)?;
                    self.driver.saved(&checkpoint);
                }
                Effect::Cut(offset) => {
                    let journal = journal.clone();
                    tokio::task::spawn_blocking(move || write::cut(&*journal, offset));
                }
                Effect::Commit(offset, mark) => {
                    if let Some(group) = self.context.kafka.group() {
                        group.commit(&self.shard.id, Commit { offset, metadata: mark.to_metadata() });
                    }
                }
                Effect::Answer(answers) => self.answers.extend(answers),
            }
        }
        Ok(None)
    }

    async fn examine_and_read(&mut self, record: Record) -> Result<(), Fault> {
        let engine = self.driver.engine_mut();
        match self.keys.examine(&self.context.storage, &self.shard.id, engine, &record).await {
            Ok(()) => self.driver.read(record)?,
            Err(stop @ Fault::Stop(_)) => self.drain_and_stop(stop),
            Err(fault) => return Err(fault),
        }
        Ok(())
    }

    fn stop_if_source_failed(&mut self) {
        if !self.driver.is_draining()
            && let Some((problem, since)) = self.feed.failure()
            && (self.driver.is_settled() || since.elapsed() > FINISH_BEFORE_STOP)
        {
            self.drain_and_stop(Fault::Stop(problem));
        }
    }

    fn drain_and_stop(&mut self, fault: Fault) {
        self.stop = Some(fault);
        self.driver.drain();
    }

    fn send(&self, calls: Vec<Call>) {
        if calls.iter().any(|call| !call.is_lookup()) {
            crash::point("claimed");
        }
        for call in calls {
            let (loaded, returns, clock) =
                (self.loaded_config.clone(), self.returns.sender.clone(), self.clock);
            tokio::spawn(async move {
                let target = &*loaded.targets[call.target];
                returns.send(make_call(call, target, &loaded.limits, clock).await).ok();
            });
        }
    }

    fn report(&self, durable: &Durable) {
        let (metrics, targets) = (&self.context.metrics, &self.loaded_config.metrics);
        metrics.tally(&durable.tally);
        metrics.count_milestones(targets, durable);
        for transition in &durable.transitions {
            metrics.count(targets, transition);
            telemetry::log(&self.shard.id, transition);
        }
    }

    fn publish(&self, status: Live) {
        let mut live = self.shard.live.lock();
        if let Some(problem) = status.problem.as_ref().filter(|_| live.problem != status.problem) {
            tracing::warn!(shard = %self.shard.id, code = problem.code.as_str(), "paused: {problem}");
        }
        *live = status;
    }

    fn status(&mut self, has_changed: bool) -> Live {
        self.hold_counts.keep_up(self.driver.engine(), &self.loaded_config.config, has_changed);
        let (engine, registry_problem) = (self.driver.engine(), self.feed.registry_problem());
        let state = engine.state();
        let at_cap = || engine.is_at_parking_cap().then(parking_full);
        let problem = state.meta.binding.paused.clone().or_else(|| engine.stopping_pause()).or_else(at_cap);
        // `run --drain` waits out a registry's outage, as it does Kafka's.
        let awaits_registry = problem.is_none()
            && registry_problem.is_some_and(|problem| problem.code != Code::RegistryRefused);
        let problem = problem.or_else(|| registry_problem.cloned()).or_else(|| self.consulting.delay());
        Live {
            phase: if problem.is_some() { Phase::Paused } else { Phase::Running },
            problem,
            replay: None,
            totals: Some(state.meta.totals.clone()),
            position: state.position(),
            next_offset: engine.next_offset(),
            partitions: state.meta.binding.partitions,
            parked_bytes: state.parked_bytes(),
            receipts: engine.store.ledger.receipt_count(),
            horizon_ms: state.meta.horizon_ms,
            pauses: state.meta.binding.pauses().to_vec(),
            holds: self.hold_counts.holds.clone(),
            taken: self.feed.taken(),
            settled: !self.driver.is_draining() && !awaits_registry && self.driver.is_settled(),
            waits_as_of: engine.waits_as_of(),
        }
    }

    async fn sleep(&mut self) -> Result<(), Fault> {
        let now_ms = self.clock.now().monotonic_ms;
        let sleep_ms = self.driver.next_wake_ms(now_ms).saturating_sub(now_ms).min(LONGEST_SLEEP_MS);
        tokio::select! {
            _ = self.returns.receiver.recv_many(&mut self.returned, usize::MAX) => {}
            () = self.shard.wake.notified() => {}
            Some(command) = self.commands.recv() => {
                self.driver.tick(self.clock.now());
                self.execute(command)?;
            }
            Some(outcome) = self.consulting.next_outcome() => {
                self.driver.tick(self.clock.now());
                self.take_outcome(outcome?)?;
            }
            () = tokio::time::sleep(Duration::from_millis(sleep_ms)) => {}
        }
        Ok(())
    }
}

fn parking_full() -> Problem {
    Problem::new(
        Code::ParkingFull,
        "parked events have reached `limits.parked_total` or `limits.parked`, so reading has paused and the rest stay \
         in the source. Resolve held operations, mend the paused target, or raise the limit.",
    )
}
