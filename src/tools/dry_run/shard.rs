//! One shard's driver. It takes a record at a time, and every call succeeds at once.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc, time::Instant};

use super::{
    lines::{Kind, Line, Named, STAND_INS},
    receipt_cap::ReceiptCap,
    request,
};
use crate::{
    config::{Answer, Config, is_inbound},
    decode::decode,
    engine::{
        Call, Now, Resolution, Returned, Setup, State, Store, Verb,
        driver::Driver,
        memory::{MemoryJournal, MemoryStore, decode_event},
    },
    model::{
        Classification, Code, Decoded, Digest, EventState, Fault, OperationKey, OperationState, Problem,
        Record, RecordLocation, Reply, Report, Response, ShardId, ShardMeta, SourceBinding, Tally, Verdict,
    },
    registry,
    tools::drill::Casting,
};

pub type Shards = BTreeMap<ShardId, Box<Shard>>;

pub struct Shard {
    driver: Driver<MemoryStore>,
    journal: MemoryJournal,
    cap: Rc<RefCell<ReceiptCap>>,
    config: Arc<Config>,
    id: ShardId,
    opened: Instant,
}

/// What has come of one record so far.
#[derive(Default)]
struct Progress {
    /// What the engine calls the record, and the event that it may begin.
    offset: i64,
    number: u64,
    lines: Vec<Line>,
    tally: Tally,
    finished: Vec<EventState>,
    bodies: Vec<Digest>,
}

pub fn wall_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

impl Shard {
    /// `read` is the first offset to read.
    pub fn open(
        config: Arc<Config>,
        id: ShardId,
        binding: SourceBinding,
        read: i64,
        store: MemoryStore,
        cap: Rc<RefCell<ReceiptCap>>,
    ) -> Result<Self, Fault> {
        let now = Now { wall_ms: wall_ms(), monotonic_ms: 0 };
        let meta = ShardMeta { binding, read, clock_ms: now.wall_ms, ..ShardMeta::default() };
        let mut journal = MemoryJournal::starting_with(meta);
        let setup = Setup {
            config: config.clone(),
            shard: id.clone(),
            environment: |name| std::env::var(name).ok(),
            seed: 0,
        };
        let driver = journal.open_unlimited(setup, store, now)?;
        Ok(Self { driver, journal, cap, config, id, opened: Instant::now() })
    }

    pub fn state(&self) -> &State {
        self.driver.engine().state()
    }

    pub fn next_offset(&self) -> i64 {
        self.driver.engine().next_offset()
    }

    /// What is left before `offset` is transaction markers, or was compacted away.
    pub fn pass(&mut self, offset: i64, others: &Shards) -> Result<(), Fault> {
        self.driver.engine_mut().pass(offset);
        self.driver.write()?;
        self.carry_out(&mut Progress::default(), others).map(drop)
    }

    /// As a real run would be, until a person resumed it.
    pub fn is_paused(&self) -> bool {
        !self.driver.engine().wants_record()
    }

    pub fn take(&mut self, record: &Record, casting: &Casting, others: &Shards) -> Result<Vec<Line>, Fault> {
        let now = Now { wall_ms: wall_ms(), monotonic_ms: self.opened.elapsed().as_millis() as u64 };
        self.driver.tick(now);
        let meta = &self.state().meta;
        let offset = if meta.binding.cluster.is_some() { record.offset } else { self.next_offset() };
        let mut progress = Progress { offset, number: meta.next_number, ..Progress::default() };
        let (_, line) = self.read(record)?;
        self.driver.read(record.clone())?;
        loop {
            while self.advance(record, casting, now, &mut progress, others)? {}
            if !self.decide(&line, &mut progress)? {
                break;
            }
        }
        self.driver.engine_mut().want_checkpoint();
        self.driver.write()?;
        self.carry_out(&mut progress, others)?;

        let event = self.event(&progress).cloned();
        if event.as_ref().is_none_or(EventState::is_finished) {
            for body in &progress.bodies {
                self.driver.engine().store.bodies.borrow_mut().remove(body);
            }
        }
        let skipped = progress.tally.skipped.into_keys().next();
        let kind = match event.as_ref().map(|event| event.classification) {
            Some(Classification::BeforeStart) => Some(Kind::BeforeStart),
            Some(Classification::Unmatched) => Some(Kind::Unmatched),
            Some(_) => None,
            None if progress.tally.duplicates > 0 => Some(Kind::Duplicate),
            None if skipped.as_deref() == Some(Classification::BeforeStart.name()) => Some(Kind::BeforeStart),
            None => Some(Kind::Skip),
        };
        progress.lines.extend(kind.map(|kind| Line { kind, reason: skipped, ..line.clone() }));
        progress.lines.extend(event.iter().flat_map(|event| self.unsent(event, &line)));
        if self.is_paused() {
            let why = "held and waiting events have filled `limits.parked_total` or `limits.parked`. Fix their cause, or raise it.";
            let problem = self.state().meta.binding.paused.clone();
            progress.lines.push(
                Line::at(record)
                    .because(Kind::Pause, Some(&problem.unwrap_or(Problem::new(Code::ParkingFull, why)))),
            );
        }
        Ok(progress.lines)
    }

    fn read(&self, record: &Record) -> Result<(Decoded, Line), Fault> {
        let decoded = match is_inbound(&self.id.topic) {
            true => decode(record, &self.config.decode_rules(&self.id.topic)),
            false => registry::decode(record, &self.config).map_err(Fault::Stop)?,
        };
        let (id, event_type) = match &decoded {
            Decoded::Event(event) => (Some(&event.id), event.kind.clone()),
            Decoded::Invalid(invalid) => (invalid.id.as_ref(), None),
            Decoded::Skip(_) => (None, None),
        };
        let line = Line { event_id: id.map(ToString::to_string), event_type, ..Line::at(record) };
        Ok((decoded, line))
    }

    /// The one that the record began. It keeps an old number if it has replaced an unreadable copy.
    fn event<'a>(&'a self, progress: &'a Progress) -> Option<&'a EventState> {
        let is_new = progress.tally.duplicates == 0 && progress.tally.skipped.is_empty();
        let open = self.state().event(progress.number).into_iter().chain(self.state().active_events());
        let mut events = progress.finished.iter().chain(open).take_while(|_| is_new);
        events.find(|event| event.offset == Some(progress.offset) && event.memo.is_none())
    }

    /// Takes a turn and answers its calls. Says whether another turn is due.
    fn advance(
        &mut self,
        record: &Record,
        casting: &Casting,
        now: Now,
        progress: &mut Progress,
        others: &Shards,
    ) -> Result<bool, Fault> {
        let mut no_more: &[Record] = &[];
        self.driver.turn(&mut no_more, || now)?;
        let Some(calls) = self.carry_out(progress, others)? else {
            return Ok(self.driver.is_due(now.monotonic_ms));
        };
        for mut call in calls {
            let mut reply = Reply::answered(Verdict::Done, Response { status: 200, ..Response::default() });
            let (details, mut report) = (request::stand_ins(&call, casting), None);
            call.staged = Some(Box::new(match call.is_lookup() && !call.is_precondition() {
                true => Answer::Absent,
                false => Answer::Found(details.clone()),
            }));
            if !call.is_lookup() {
                match self.request_line(&call, record, progress)? {
                    Ok(line) => {
                        progress.lines.push(line);
                        report = call.route.confirm().map(|confirm| Report {
                            key: call.key,
                            workflow: call.route.definition.id.clone(),
                            step: call.route.step.id.clone(),
                            webhook: confirm.webhook.clone(),
                            succeeded: true,
                            details,
                        });
                    }
                    Err(refusal) => reply = Reply::unanswered(Verdict::Rejected, refusal),
                }
            }
            self.driver.returned(Returned { reply: Some(reply), ..Returned::unsent(call) });
            if let Some(report) = report {
                self.driver.engine_mut().confirm(&report);
            }
        }
        Ok(true)
    }

    /// Returns the calls that the driver's write permits, if it has made one.
    fn carry_out(&mut self, progress: &mut Progress, others: &Shards) -> Result<Option<Vec<Call>>, Fault> {
        let Some(written) = self.journal.carry_out(&mut self.driver)? else { return Ok(None) };
        if let Some(query) = written.query {
            let found =
                query.iter().map(|(id, fingerprints)| others[id].driver.engine().findings(fingerprints));
            self.driver.answered(found.collect::<Result<_, _>>()?)?;
        }
        // Nobody will read the journal.
        self.journal.cut(self.journal.end_offset());
        for receipt in &written.receipts {
            self.cap.borrow_mut().count(&self.driver.engine().store.ledger);
            progress.finished.push(decode_event(&receipt.bytes));
        }
        progress.bodies.extend(written.bodies);
        progress.tally.add(&written.tally);
        Ok(Some(written.calls))
    }

    fn request_line(
        &self,
        call: &Call,
        record: &Record,
        progress: &Progress,
    ) -> Result<Result<Line, &'static str>, Fault> {
        let mut events = self.event(progress).into_iter().chain(self.state().active_events());
        let found = events.find_map(|event| Some((event, place_of(event, call.key)?)));
        let (state, place) = found.expect("a call is of an open event");
        // It may be an earlier event's, whose way this record has cleared.
        let parked = match state.record {
            RecordLocation::Parked(body) => {
                self.driver.engine().store.body(body)?.and_then(|bytes| Record::from_body(&bytes))
            }
            _ => None,
        };
        let (Decoded::Event(event), line) = self.read(parked.as_ref().unwrap_or(record))? else {
            unreachable!("only an event has calls");
        };
        let earlier = call.route.definition.earlier(state, place);
        let shown = request::show(&self.config, call, &event, &earlier);
        Ok(shown.map(|shown| Line { request: Some(shown), ..self.about(state, place, &line) }))
    }

    /// Approves what waits for that. A hold that a stand-in may have caused is told and cancelled, or it
    /// would hide the key's later events. Says whether there was either.
    fn decide(&mut self, line: &Line, progress: &mut Progress) -> Result<bool, Fault> {
        let Some(event) = self.event(progress).filter(|event| !event.is_finished()).cloned() else {
            return Ok(false);
        };
        let mut has_decided = false;
        for (place, operation) in event.operations.iter().enumerate() {
            let held = self.about(&event, place, line).because(Kind::Hold, operation.problem.as_deref());
            let verb = match operation.has_code(Code::ApprovalRequired) {
                _ if operation.state != OperationState::Held => continue,
                true => Verb::Approve,
                false if held.assumes.contains(&STAND_INS) => Verb::Cancel,
                false => continue,
            };
            let resolution = Resolution::new(operation.key, verb, "dry run", "a stand-in for a person");
            if let Some(Ok(_)) =
                self.driver.engine_mut().execute(Resolution { near: Some(event.number), ..resolution })?
            {
                progress.lines.push(held);
                has_decided = true;
            }
        }
        Ok(has_decided)
    }

    /// A line for each operation that has come to rest unsent, short of those that only follow from another.
    fn unsent(&self, event: &EventState, line: &Line) -> Vec<Line> {
        let lines = event.operations.iter().enumerate().filter_map(|(place, operation)| {
            let mut before =
                event.run_of(place).filter(|(other, _)| *other < place).map(|(_, earlier)| earlier);
            let follows = before.any(|earlier| match earlier.state {
                OperationState::Skipped => earlier.problem.is_some(),
                state => state != OperationState::Succeeded,
            });
            let kind = match operation.state {
                OperationState::Held => Kind::Hold,
                _ if follows => return None,
                OperationState::Skipped | OperationState::Failed => Kind::Skip,
                OperationState::Pending => Kind::Waiting,
                _ => return None,
            };
            let mut line = self.about(event, place, line).because(kind, operation.problem.as_deref());
            line.assumes.retain(|assumption| *assumption == STAND_INS);
            Some(line)
        });
        lines.collect()
    }

    fn about(&self, event: &EventState, place: usize, line: &Line) -> Line {
        let operation = &event.operations[place];
        let Some((workflow, step)) =
            self.driver.engine().workflow_of(operation).zip(self.driver.engine().step_of(operation))
        else {
            return line.clone();
        };
        let named = Named {
            workflow: workflow.name.clone(),
            step: step.name.clone(),
            target: step.target.clone(),
            operation: operation.key.to_string(),
        };
        let assumes = request::assumptions(step, &workflow.earlier(event, place));
        Line { operation: Some(named), assumes, ..line.clone() }
    }
}

fn place_of(event: &EventState, key: OperationKey) -> Option<usize> {
    event.operations.iter().position(|operation| operation.key == key)
}
