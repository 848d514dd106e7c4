//! A bid's way: it is placed, the other journals are read, the shards that may know the event are asked, and each of
//! its runs gets a verdict.

use super::{
    board::LEASE_MS,
    findings::{Findings, Query},
    verdict::{Verdict, names_of},
};
use crate::{
    engine::{
        buffer::Buffered, coordinator::Engine, intake::identities::take_identity, log::transitions::Cause,
        sabotage::Sabotage, store::Store,
    },
    model::{
        Classification, Entry, EventState, Fault, Intent, Next, OperationKey, OperationState, Problem,
        ShardId, Slot,
    },
};

impl<S: Store> Engine<S> {
    /// What this shard knows of these fingerprints, for another. It holds once the next write is durable.
    pub fn findings(&self, fingerprints: &[u64]) -> Result<Findings, Fault> {
        Findings::of(&self.shard, &self.state, &self.store, fingerprints)
    }

    /// Makes it write, by which it finds out whether another owner has written to its journal.
    pub fn write_something(&mut self) {
        self.emit(Entry::Clock(self.now.wall_ms));
    }

    /// The count of the board's changes at which its events still wait for other shards, if any do.
    pub fn waits_as_of(&self) -> Option<u64> {
        self.scheduler.bids.waits_as_of()
    }

    /// Keeps the event from being claimed until other shards are known to leave it to this one. Call it after
    /// journaling whatever they must see of it.
    pub(in crate::engine) fn bid(&mut self, number: u64) {
        let Some(place) = self.state.place().filter(|_| !Sabotage::IgnoreRivals.is_on()) else { return };
        if self.open_runs(number).next().is_none() {
            return;
        }
        // A lease that is nearly over would only have its claims taken back.
        let lease = place.board.lease(self.now.monotonic_ms + LEASE_MS / 5);
        match lease.filter(|_| !self.scheduler.bids.keeps_back(number) && !self.is_suspect(number)) {
            Some(lease) => self.scheduler.bids.clear_by_lease(number, lease),
            None => self.scheduler.bids.place(number),
        }
    }

    /// Whether it may claim nothing for now. A topic that may be an old one under a new route calls no event while
    /// it asks about any.
    pub(in crate::engine) fn is_halted(&self) -> bool {
        let bids = &self.scheduler.bids;
        self.draining
            || bids.awaits_first_sweep()
            || bids.has_suspects() && self.classifier().may_be_rerouted()
    }

    /// The write that was out has been found durable at `now_ms`.
    pub(in crate::engine) fn bids_are_durable(&mut self, now_ms: u64) {
        let Some(place) = self.state.place() else { return };
        place.board.note_change();
        self.scheduler
            .bids
            .end_write(|lease| place.board.has_kept(lease, now_ms) || Sabotage::OutliveLease.is_on());
    }

    /// The instance has read every other journal to where it ended when that was asked for.
    pub(in crate::engine) fn caught_up(&mut self) {
        let (placed, sweeps) = self.scheduler.bids.end_catching_up(self.now.monotonic_ms);
        for &number in placed.iter().chain(&if sweeps { self.state.open_numbers() } else { Vec::new() }) {
            self.state.tidy();
            if self.open_runs(number).next().is_some() && self.is_suspect(number) {
                self.scheduler.bids.suspect(number);
            }
        }
        for slot in placed.into_iter().flat_map(|number| self.state.slots(number)).collect::<Vec<_>>() {
            self.offer(slot);
        }
    }

    pub(in crate::engine) fn next_query(&mut self) -> Option<Query> {
        let changes = self.state.place()?.board.changes();
        let (numbers, mut query) =
            (self.scheduler.bids.begin_query(changes, self.now.monotonic_ms)?.to_vec(), Query::new());
        for (shard, fingerprint) in numbers.into_iter().flat_map(|number| self.places_to_ask(number)) {
            query.entry(shard).or_default().push(fingerprint);
        }
        Some(query)
    }

    /// Judges the events of the query. A stop is returned only after all of them.
    pub(in crate::engine) fn answered(&mut self, mut found: Vec<Findings>) -> Result<(), Fault> {
        let (numbers, mut stop) = (self.scheduler.bids.end_query(), None);
        let waiters = numbers.iter().filter(|number| self.has_given_way(**number));
        let own: Vec<u64> = waiters.filter_map(|number| self.state.fingerprint_of(*number)).collect();
        found.push(self.findings(&own)?);
        for number in numbers {
            self.state.tidy();
            if let Some(is_new_bid) = self.scheduler.bids.take_for_judging(number) {
                stop = stop.or(self.judge(number, is_new_bid, &found)?);
                let has_given_way = self.has_given_way(number);
                self.scheduler.bids.set_waiting(number, has_given_way);
            }
        }
        stop.map_or(Ok(()), |problem| Err(Fault::Stop(problem)))
    }

    /// The first operation of each run of the event that has a step left.
    fn open_runs(&self, number: u64) -> impl Iterator<Item = Slot> {
        self.state.event(number).into_iter().flat_map(move |event| {
            let is_open = move |place: &usize| {
                let first = &event.operations[*place];
                first.run.is_none()
                    && first.workflow.is_some()
                    && event.run_of(*place).any(|(_, step)| !step.state.is_final())
            };
            (0..event.operations.len())
                .filter(is_open)
                .map(move |place| Slot { event: number, operation: place as u16 })
        })
    }

    fn has_given_way(&self, number: u64) -> bool {
        self.open_runs(number).any(|first| self.operation(first).gives_way_to.is_some())
    }

    fn is_suspect(&self, number: u64) -> bool {
        !self.places_to_ask(number).is_empty()
            || self.has_given_way(number)
            || self.classifier().may_be_forgotten(self.event(number))
    }

    /// The other shards that may know the event or its identities, each with the fingerprint to ask it about.
    fn places_to_ask(&self, number: u64) -> Vec<(ShardId, u64)> {
        let mut places = Vec::new();
        let Some((own, place)) = self.state.fingerprint_of(number).zip(self.state.place()) else {
            return places;
        };
        for (fingerprint, is_global) in names_of(self.event(number), own) {
            let topic =
                Some(&*self.shard.topic).filter(|_| !is_global && !self.classifier().may_be_rerouted());
            let counts =
                |shard: &ShardId| *shard != self.shard && topic.is_none_or(|topic| *shard.topic == *topic);
            let shards =
                place.others_with(fingerprint).into_iter().chain(self.store.shards_with(fingerprint, topic));
            places.extend(shards.filter(counts).map(|shard| (shard, fingerprint)));
        }
        places
    }

    /// Judges the runs that have given way, and for a new bid the others too. Returns why the shard must stop.
    fn judge(&mut self, number: u64, is_new_bid: bool, found: &[Findings]) -> Result<Option<Problem>, Fault> {
        let is_asked = |first: &Slot| is_new_bid || self.operation(*first).gives_way_to.is_some();
        let runs: Vec<Slot> = self.open_runs(number).filter(is_asked).collect();
        if runs.is_empty() {
            return Ok(None);
        }
        self.give_back(number);
        let record = self.payloads().record_to_trace(number);
        let (event, classifier) = (self.event(number), self.classifier());
        let as_read = || self.catalog.decode_again(event, record.as_deref()?).ok()?.ok();
        let namesakes = classifier.namesakes(event, as_read, found);
        // A claim that is out may yet come back unsent, and its run must then be judged as one that was not called.
        let is_claimed =
            |first: Slot| event.run_of(first.operation.into()).any(|(_, step)| step.claim.is_some());
        let verdict = |first: Slot| match is_claimed(first) {
            true => Ok((first, Verdict::Undecided)),
            false => Ok((first, classifier.verdict(first, &namesakes, found)?)),
        };
        let verdicts: Vec<_> = match classifier.case_among(event, &namesakes) {
            Some((Classification::Expired, problem, _)) if classifier.skips_expired_events() => self
                .open_runs(number)
                .map(|first| (first, Verdict::End(Next::skipped(problem.clone()))))
                .collect(),
            Some((classification, problem, generation)) => {
                self.hold_as_case(number, classification, problem, generation);
                Vec::new()
            }
            None => runs.into_iter().map(verdict).collect::<Result<_, Fault>>()?,
        };
        let stops: Vec<_> = verdicts
            .into_iter()
            .filter_map(|(first, verdict)| self.carry_out_verdict(first, verdict))
            .collect();
        self.review(number);
        Ok(stops.into_iter().next())
    }

    fn carry_out_verdict(&mut self, first: Slot, verdict: Verdict) -> Option<Problem> {
        let (has_given_way, now_ms) = (self.operation(first).gives_way_to.is_some(), self.now.monotonic_ms);
        match verdict {
            Verdict::Stand | Verdict::Outbid if !has_given_way => {}
            Verdict::Outbid if !self.scheduler.bids.may_bid_again(first.event, now_ms) => {}
            Verdict::Stand | Verdict::Outbid => self.bid_again(first),
            // A person can decide only about a run that stands.
            Verdict::End(next) if has_given_way && !next.state.is_final() => self.bid_again(first),
            Verdict::GiveWay(shard) => self.give_way(first, &shard),
            Verdict::Undecided => self.scheduler.bids.leave_undecided(first.event),
            Verdict::End(next) => {
                // Whatever a person decides about one step, the next is judged again.
                if !next.state.is_final() {
                    self.scheduler.bids.leave_undecided(first.event);
                }
                let step = self
                    .event(first.event)
                    .run_of(first.operation.into())
                    .filter(|(_, step)| !step.state.is_final())
                    .min_by_key(|(place, _)| self.event(first.event).rank(*place));
                let can_be_held =
                    |state: OperationState| state.is_sendable() || state == OperationState::Batched;
                let step = step.filter(|(_, step)| next.state.is_final() || can_be_held(step.state));
                if let Some(place) = step.map(|(place, _)| place as u16) {
                    self.move_on(Slot { operation: place, ..first }, next);
                }
            }
            Verdict::ChangeKeys(intent, hold) => self.change_keys(first, intent, hold),
            Verdict::Stop(shard, problem) => {
                self.give_way(first, &shard);
                return Some(problem);
            }
        }
        None
    }

    fn bid_again(&mut self, first: Slot) {
        self.emit(Entry::GiveWay { slot: first, to: None });
        self.scheduler.bids.place(first.event);
    }

    fn give_way(&mut self, first: Slot, shard: &ShardId) {
        if self.operation(first).gives_way_to.is_some() {
            return;
        }
        self.leave_batches(first.event);
        self.emit(Entry::GiveWay { slot: first, to: Some(shard.to_string().into()) });
        self.scheduler.bids.back_off(first.event, self.now.monotonic_ms, &mut self.random);
        // It took its identity only at its turn. Its rival may be queued behind a run that has done the same, and that
        // waits for an event behind this one.
        if self.operation(first).intent.is_some() {
            self.scheduler.bids.sweep_soon();
        }
    }

    /// Makes the run what it would have been, had this shard known of the identity's earlier runs when it began.
    fn change_keys(&mut self, first: Slot, intent: Box<Intent>, hold: Option<Next>) {
        self.leave_batches(first.event);
        let (mut event, place) = (Box::new(self.event(first.event).clone()), usize::from(first.operation));
        let workflow = self
            .catalog
            .workflow_of(&event.operations[place])
            .filter(|_| event.operations[place].identity.is_some());
        if let Some((workflow, id)) = workflow.zip(event.id.clone()) {
            let key_of = |step: &str| OperationKey::derive(&self.config.name, &workflow.id, &id, step, 0);
            for other in event.run_of(place).map(|(other, _)| other).collect::<Vec<_>>() {
                let operation = &mut event.operations[other];
                let Some(step) = workflow.step_of(operation) else { continue };
                (operation.key, operation.undo_key) =
                    (key_of(&step.id), step.compensation.as_ref().map(|undo| key_of(&undo.id)));
                if let Some(item) = &mut operation.item {
                    item.list = operation.key;
                    if item.index > 0 {
                        operation.key = item.list.for_item(item.index, false);
                        operation.undo_key = operation.undo_key.map(|_| item.list.for_item(item.index, true));
                    }
                }
                (operation.request, operation.parked_request) = (None, None);
            }
        }
        let operation = &mut event.operations[place];
        (operation.intent, operation.identity, operation.gives_way_to) = (Some(intent), None, None);
        self.replace(event);
        match hold {
            Some(next) => self.move_on(first, next),
            None => {
                take_identity(&mut self.writer(), first);
                self.scheduler.bids.place(first.event);
            }
        }
    }

    fn hold_as_case(
        &mut self,
        number: u64,
        classification: Classification,
        problem: Problem,
        generation: u32,
    ) {
        self.leave_batches(number);
        let old = self.event(number).clone();
        let freed = self.scheduler.leave_lanes(&self.catalog, &old);
        let mut case = self.classifier().case(Box::new(old), classification, problem);
        case.event.operations[0].generation = generation;
        self.replace(case.event);
        self.follow_change(Slot { event: number, operation: 0 }, Cause::Other);
        freed.into_iter().for_each(|number| self.review(number));
    }

    /// Gives an event that has not been called other operations, in the same place.
    fn replace(&mut self, mut event: Box<EventState>) {
        let number = event.number;
        event.at_ms = self.now.wall_ms;
        if let Some(Buffered { record, .. }) = self.buffer.remove(number) {
            self.buffer.insert(number, Buffered { record, requests: Vec::new() });
        }
        self.emit(Entry::Replace { old: number, event });
        for waiter in self.scheduler.end_identity_waits_if(number, |_| true) {
            self.review(waiter.event);
        }
    }
}
