//! One shard's driver. It takes a record at a time, and every call succeeds and every wait ends at once.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc, time::Instant};

use super::{
    lines::{Kind, Line, Named, STAND_INS},
    receipt_cap::ReceiptCap,
    request::{self, Part},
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
        Classification, Code, Decoded, Digest, EventState, Fault, Operation, OperationKey, OperationState,
        Problem, Record, RecordLocation, Reply, Report, Response, ShardId, ShardMeta, SourceBinding, Tally,
        Verdict,
    },
    registry,
    tools::drill::Casting,
};

/// As many as the largest batch has. More would fill the engine's window.
const MAX_FOLLOWED: usize = 1_000;

pub type Shards = BTreeMap<ShardId, Box<Shard>>;

pub struct Shard {
    driver: Driver<MemoryStore>,
    journal: MemoryJournal,
    cap: Rc<RefCell<ReceiptCap>>,
    config: Arc<Config>,
    id: ShardId,
    opened: Instant,
    /// By offset: the record that is being read, and earlier ones whose events wait for a batch to fill.
    followed: BTreeMap<i64, Followed>,
    /// Those stored for the followed events, and whether a held one may need them.
    bodies: Vec<Digest>,
    keeps_bodies: bool,
}

struct Followed {
    record: Record,
    line: Line,
    /// Of the event that it may begin.
    number: u64,
    /// When each run would have gone on after its last wait, by the place of its first operation.
    resumed_ms: BTreeMap<usize, i64>,
}

/// What has come of one record, or of one flush, so far.
#[derive(Default)]
struct Progress {
    /// What the engine calls the record.
    offset: Option<i64>,
    /// Only then can earlier events have moved on.
    has_sent_batch: bool,
    lines: Vec<Line>,
    tally: Tally,
    finished: Vec<EventState>,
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
        let (followed, bodies, keeps_bodies) = Default::default();
        Ok(Self { driver, journal, cap, config, id, opened: Instant::now(), followed, bodies, keeps_bodies })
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
        self.driver.tick(self.now());
        let meta = &self.state().meta;
        let offset = if meta.binding.cluster.is_some() { record.offset } else { self.next_offset() };
        let (number, (_, line)) = (meta.next_number, self.read(record)?);
        let followed =
            Followed { record: record.clone(), line: line.clone(), number, resumed_ms: BTreeMap::new() };
        self.followed.insert(offset, followed);
        let mut progress = Progress { offset: Some(offset), ..Progress::default() };
        self.driver.read(record.clone())?;
        self.settle(casting, &mut progress, others)?;

        let event = self.event(offset, &progress);
        let skipped = progress.tally.skipped.keys().next().cloned();
        let kind = match event.map(|event| event.classification) {
            Some(Classification::BeforeStart) => Some(Kind::BeforeStart),
            Some(Classification::Unmatched) => Some(Kind::Unmatched),
            Some(_) => None,
            None if progress.tally.duplicates > 0 => Some(Kind::Duplicate),
            None if skipped.as_deref() == Some(Classification::BeforeStart.name()) => Some(Kind::BeforeStart),
            None => Some(Kind::Skip),
        };
        progress.lines.extend(kind.map(|kind| Line { kind, reason: skipped, ..line }));
        self.conclude(&mut progress, false);
        if self.followed.len() >= MAX_FOLLOWED || self.is_paused() {
            progress.lines.extend(self.flush(casting, others)?);
        }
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

    /// Sends each batch as it is, and so brings every followed event to rest.
    pub fn flush(&mut self, casting: &Casting, others: &Shards) -> Result<Vec<Line>, Fault> {
        let mut progress = Progress { has_sent_batch: true, ..Progress::default() };
        // A batch may lead to a later step's.
        while !self.followed.is_empty() {
            let said = progress.lines.len();
            self.driver.engine_mut().flush_batches()?;
            self.settle(casting, &mut progress, others)?;
            let is_last = progress.lines.len() == said;
            self.conclude(&mut progress, is_last);
        }
        Ok(progress.lines)
    }

    fn now(&self) -> Now {
        Now { wall_ms: wall_ms(), monotonic_ms: self.opened.elapsed().as_millis() as u64 }
    }

    /// Goes as far as it can without a further record.
    fn settle(&mut self, casting: &Casting, progress: &mut Progress, others: &Shards) -> Result<(), Fault> {
        let (now, mut goes_on) = (self.now(), true);
        while std::mem::take(&mut goes_on) {
            while self.advance(casting, now, progress, others)? {}
            for offset in self.moved(progress) {
                goes_on |= self.decide(offset, progress)?;
            }
        }
        self.driver.engine_mut().want_checkpoint();
        self.driver.write()?;
        self.carry_out(progress, others).map(drop)
    }

    /// The followed records whose events may have changed.
    fn moved(&self, progress: &Progress) -> Vec<i64> {
        match progress.has_sent_batch {
            true => self.followed.keys().copied().collect(),
            false => progress.offset.into_iter().collect(),
        }
    }

    /// Says what is left unsent of each event that has come to rest, and stops following it.
    fn conclude(&mut self, progress: &mut Progress, is_last: bool) {
        let batch_is_filling = !is_last && !self.driver.engine().is_settled();
        for offset in self.moved(progress) {
            let event = self.event(offset, progress);
            let is_open = event.is_some_and(|event| !event.is_finished());
            let is_pending = |operation: &Operation| operation.state == OperationState::Pending;
            if batch_is_filling && event.is_some_and(|event| event.operations.iter().any(is_pending)) {
                continue;
            }
            let lines = event.map(|event| self.unsent(event, &self.followed[&offset].line));
            progress.lines.extend(lines.unwrap_or_default());
            self.followed.remove(&offset);
            self.keeps_bodies |= is_open;
        }
        if self.followed.is_empty() {
            let (bodies, are_kept) =
                (std::mem::take(&mut self.bodies), std::mem::take(&mut self.keeps_bodies));
            for body in bodies.iter().filter(|_| !are_kept) {
                self.driver.engine().store.bodies.borrow_mut().remove(body);
            }
        }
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

    /// The one that a followed record began. It keeps an old number if it has replaced an unreadable copy.
    fn event<'a>(&'a self, offset: i64, progress: &'a Progress) -> Option<&'a EventState> {
        let Tally { duplicates, skipped, .. } = &progress.tally;
        let is_new = progress.offset != Some(offset) || *duplicates == 0 && skipped.is_empty();
        let open =
            self.state().event(self.followed[&offset].number).into_iter().chain(self.state().active_events());
        let mut events = progress.finished.iter().chain(open).take_while(|_| is_new);
        events.find(|event| event.offset == Some(offset) && event.memo.is_none())
    }

    /// The event that has this open operation, and its place there.
    fn find(&self, key: OperationKey) -> (&EventState, usize) {
        let followed = self.followed.values().filter_map(|followed| self.state().event(followed.number));
        let found = followed.chain(self.state().active_events()).find_map(|event| {
            Some((event, event.operations.iter().position(|operation| operation.key == key)?))
        });
        found.expect("a call is of an open event")
    }

    /// Takes a turn and answers its calls. Says whether another turn is due.
    fn advance(
        &mut self,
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
            let (event, place) = self.find(call.key);
            let item = event.operations[place].item.as_ref().map(|item| item.index);
            let (details, mut report) = (request::stand_ins(&call, item, casting), None);
            progress.has_sent_batch |= call.batch.is_some();
            call.staged = Some(Box::new(match call.is_lookup() && !call.is_precondition() {
                true => Answer::Absent,
                false => Answer::Found(details.clone()),
            }));
            if !call.is_lookup() {
                match self.request_lines(&call)? {
                    Ok(lines) => {
                        progress.lines.extend(lines);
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
        self.bodies.extend(written.bodies);
        progress.tally.add(&written.tally);
        Ok(Some(written.calls))
    }

    /// One with the request, and one for each further member of a batch.
    fn request_lines(&self, call: &Call) -> Result<Result<Vec<Line>, &'static str>, Fault> {
        let (mut lines, mut parts) = (Vec::new(), Vec::new());
        let batch = call.batch.as_ref().map(|batch| batch.key.to_string());
        for &key in call.batch.as_ref().map_or(std::slice::from_ref(&call.key), |batch| &batch.members) {
            let (state, place) = self.find(key);
            // It may be an earlier event's, whose way this record has cleared.
            let record = match state.record {
                RecordLocation::Parked(body) => {
                    self.driver.engine().store.body(body)?.and_then(|bytes| Record::from_body(&bytes))
                }
                _ => state.offset.and_then(|offset| Some(self.followed.get(&offset)?.record.clone())),
            };
            let (Decoded::Event(event), line) = self.read(&record.expect("it is parked or followed"))? else {
                unreachable!("only an event has calls");
            };
            parts.push(Part { key, event, earlier: call.route.definition.earlier(state, place) });
            lines.push(Line { kind: Kind::Batched, batch: batch.clone(), ..self.about(state, place, &line) });
        }
        Ok(request::show(&self.config, call, &parts).map(|shown| {
            (lines[0].kind, lines[0].request) = (Kind::Request, Some(shown));
            lines
        }))
    }

    /// Approves what waits for that, and ends each wait. A hold that a stand-in may have caused is told and
    /// cancelled, or it would hide the key's later events. Says whether there was any of those.
    fn decide(&mut self, offset: i64, progress: &mut Progress) -> Result<bool, Fault> {
        let Some(event) = self.event(offset, progress).filter(|event| !event.is_finished()).cloned() else {
            return Ok(false);
        };
        let mut has_decided = false;
        for (place, operation) in event.operations.iter().enumerate() {
            let is_waiting = operation.state == OperationState::Waiting;
            if !is_waiting && operation.state != OperationState::Held {
                continue;
            }
            let line = self.about(&event, place, &self.followed[&offset].line);
            let mut line = line.because(Kind::Hold, operation.problem.as_deref());
            let verb = if is_waiting {
                (line.kind, line.until) = (Kind::Wait, self.end_of_wait(offset, &event, place));
                Verb::Release
            } else if operation.has_code(Code::ApprovalRequired) {
                Verb::Approve
            } else if line.assumes.contains(&STAND_INS) {
                Verb::Cancel
            } else {
                continue;
            };
            let resolution = Resolution::new(operation.key, verb, "dry run", "a stand-in for a person");
            if let Some(Ok(_)) =
                self.driver.engine_mut().execute(Resolution { near: Some(event.number), ..resolution })?
            {
                progress.lines.push(line);
                has_decided = true;
            }
        }
        Ok(has_decided)
    }

    /// As it would be if the run's earlier waits had not been cut short.
    fn end_of_wait(&mut self, offset: i64, event: &EventState, place: usize) -> Option<String> {
        let operation = &event.operations[place];
        let (length_ms, due_ms) =
            (self.driver.engine().step_of(operation)?.wait.as_ref()?.length_ms, operation.due_ms?);
        let resumed = self.followed.get_mut(&offset)?.resumed_ms.entry(event.first_of_run(place));
        let end_ms = resumed
            .and_modify(|ms| *ms = due_ms.max(ms.saturating_add_unsigned(length_ms)))
            .or_insert(due_ms);
        Some(format!("{:.0}", jiff::Timestamp::from_millisecond(*end_ms).ok()?))
    }

    /// A line for each operation that has come to rest unsent, short of those that only follow from another.
    fn unsent(&self, event: &EventState, line: &Line) -> Vec<Line> {
        let lines = event.operations.iter().enumerate().filter_map(|(place, operation)| {
            if operation.is_on_failure() && event.failure_in(place).is_none() {
                return None;
            }
            let follows = event.before(place).any(|(_, earlier)| match earlier.state {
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
            item: operation.item.as_ref().map(|item| item.index),
            target: step.called_target().cloned(),
            operation: operation.key.to_string(),
        };
        let assumes = request::assumptions(step, &workflow.earlier(event, place));
        Line { operation: Some(named), assumes, ..line.clone() }
    }
}
