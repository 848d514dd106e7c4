//! The scheduler: key order, ready queues, paused work and timers.
//!
//! It reads the shard through a view and cannot journal. Where an operation must change, it says so and
//! the engine writes the entry.

mod batching;
mod claiming_ahead;

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use super::{
    ahead::ClaimsAhead,
    batches::Batches,
    crowding::Crowding,
    eligibility,
    lanes::{Lane, Lanes, lanes_of, needs_place},
    need::{Need, need_when_awaiting, next_need},
    paused_work::PausedWork,
    queues::{Priority, Queued},
    sleepers::Sleepers,
    target_queue::{TargetQueue, Turn},
    waits::{Check, Timer, Waiting, Waits},
};
use crate::{
    config::Config,
    engine::{
        calls::{call::Purpose, lookups::can_reconcile, policy::SEND_WITHIN_MS},
        catalog::Catalog,
        now::Now,
        rivals::bids::Bids,
        route::{Inquiry, Route},
        sabotage::Sabotage,
        state::fold::State,
        view::{OperationView, View},
    },
    model::{Code, EventState, Finding, Operation, OperationKey, OperationState, Problem, Slot},
};

pub struct Scheduler {
    waits: Waits,
    lanes: Lanes,
    /// By target.
    targets: Vec<TargetWork>,
    /// By workflow.
    paused: Vec<PausedWork>,
    awaiting_eligibility: VecDeque<Slot>,
    /// For the first operation of each run that has a business identity, the runs that wait for it to end.
    awaiting_identity: BTreeMap<Slot, Vec<Slot>>,
    /// The operations that a webhook can be about.
    confirmable: HashMap<OperationKey, Slot>,
    opened_ms: u64,
    pub crowding: Crowding,
    pub bids: Bids,
    pub ahead: ClaimsAhead,
    pub batches: Batches,
    pub sleepers: Sleepers,
    /// Counts the events that have finished.
    pub finished: u64,
}

struct TargetWork {
    queue: TargetQueue,
    /// With `fair_by`, operations are queued only once their tenant has been read from their event.
    unsorted: Option<VecDeque<(Slot, Priority)>>,
    /// Steps whose precondition has yet to be asked.
    unchecked: VecDeque<Slot>,
    /// A precondition's yes lasts only seconds, so no more are asked for than the target has permits.
    max_checks: usize,
}

impl TargetWork {
    fn push(&mut self, slot: Slot, priority: Priority) {
        match &mut self.unsorted {
            Some(unsorted) => unsorted.push_back((slot, priority)),
            None => self.queue.push(None, slot, priority),
        }
    }

    fn has_unsorted(&self) -> bool {
        self.unsorted.as_ref().is_some_and(|unsorted| !unsorted.is_empty())
    }
}

/// What to do for an operation that has been taken from a ready queue.
pub enum Task {
    Send,
    /// With the members for a new batch, unless it is in one.
    SendBatch(Vec<Slot>),
    Ask(Purpose),
    /// Its need has changed since it was queued.
    Review,
}

impl Scheduler {
    pub fn new(config: &Config, now: Now) -> Self {
        let targets = config.targets.iter().map(|target| TargetWork {
            queue: TargetQueue::default(),
            unsorted: target.fair_by.as_ref().map(|_| VecDeque::new()),
            unchecked: VecDeque::new(),
            max_checks: target.concurrency,
        });
        Self {
            waits: Waits::new(config.targets.len()),
            lanes: Lanes::default(),
            targets: targets.collect(),
            paused: config.workflows.iter().map(|_| PausedWork::default()).collect(),
            awaiting_eligibility: VecDeque::new(),
            awaiting_identity: BTreeMap::new(),
            confirmable: HashMap::default(),
            opened_ms: now.monotonic_ms,
            crowding: Crowding::default(),
            bids: Bids::default(),
            ahead: ClaimsAhead::new(config.targets.len()),
            batches: Batches::default(),
            sleepers: Sleepers::default(),
            finished: 0,
        }
    }

    /// Takes on an event that was open in the journal. Its times are another clock's, so each wait counts
    /// from now.
    pub fn restore(&mut self, view: View, number: u64, epoch: u64) {
        self.join_lanes(view.catalog, view.state.known_event(number));
        for slot in view.state.slots(number) {
            let open = view.at(slot);
            self.restart(&open);
            open.operation.open_batch().into_iter().for_each(|batch| self.batches.add(batch, slot));
            self.expect_confirmation(&open, epoch);
            self.wait_for_late_arrival(&open, view.now.monotonic_ms);
        }
    }

    /// Follows a change of the operation's state: starts its backoff, and drops what the old state waited for.
    pub fn restart(&mut self, open: &OperationView) {
        let (operation, now) = (open.operation, open.shard.now);
        let is_final = operation.state.is_final();
        let due_ms = operation.due_ms.filter(|_| operation.state.is_sendable());
        // The time may be from another host's clock, so the wait is bounded.
        let longest_ms = open.route.map_or(0, |route| route.service.retry.deadline.as_millis() as u64);
        let wait_ms =
            due_ms.map_or(0, |due_ms| due_ms.saturating_sub(now.wall_ms).max(0) as u64).min(longest_ms);
        self.waits.update(open.slot, |wait| {
            *wait = Waiting {
                backoff_ms: (wait_ms > 0).then_some(now.monotonic_ms + wait_ms),
                late_arrival_ms: wait.late_arrival_ms.filter(|_| operation.late_arrival_wait_ms.is_some()),
                landed_by_ms: wait.landed_by_ms.filter(|_| operation.doubt.is_some() && !is_final),
                failed_checks: if is_final { 0 } else { wait.failed_checks },
                // These end with an answer or with another run, whatever becomes of this operation.
                is_asking: wait.is_asking,
                is_reconciling: wait.is_reconciling,
                awaits_identity: wait.awaits_identity,
                ..Waiting::default()
            }
        });
        if is_final {
            self.forget_confirmation(operation.key);
        }
    }

    /// Whether the operation may have a permit now.
    fn is_due(&self, open: &OperationView, wait: &Waiting) -> bool {
        let OperationView { shard, event, operation, route, .. } = *open;
        (operation.state.is_sendable() || self.ahead.has(event.number))
            && wait.backoff_ms.is_none()
            && !wait.is_asking
            && !wait.awaits_identity
            && !self.bids.keeps_back(event.number)
            && !event.gives_way(open.place())
            && (self.lanes.has_turn(shard.catalog, event, open.place()) || Sabotage::DropKeyOrder.is_on())
            && (event.run_allows(open.place())
                || Sabotage::UndoWithoutWaiting.is_on() && operation.undoes.is_some())
            && open.has_bytes()
            && !route.is_some_and(|route| shard.is_withheld(route))
    }

    fn find_due<'a>(&self, view: View<'a>, slot: Slot) -> Option<OperationView<'a>> {
        view.find(slot).filter(|open| self.is_due(open, &self.waits.of(slot)))
    }

    /// Puts the operation where its need will be met. If it needs a person, returns the reason to hold it.
    pub fn offer(&mut self, open: &OperationView) -> Option<Problem> {
        let (slot, now, wait) = (open.slot, open.shard.now, self.waits.of(open.slot));
        let need = match open.operation.state {
            OperationState::Held => {
                self.plan_recheck(open, &wait);
                return None;
            }
            OperationState::Waiting => {
                let has_unless =
                    open.shard.catalog.wait_of(open.operation).is_some_and(|it| it.unless.is_some());
                self.sleepers.wake_at(slot.event, has_unless, open.operation.due_ms.unwrap_or(0));
                return None;
            }
            OperationState::Awaiting => need_when_awaiting(open),
            _ if self.is_due(open, &wait) => next_need(open, &wait),
            _ => return None,
        };
        if !matches!(need, Need::Send(_) | Need::Precondition { .. }) {
            self.drop_check(slot);
        }
        if matches!(need, Need::Send(_)) && self.wants_draft(open) {
            self.batches.offer(slot);
            return None;
        }
        let usual = if has_failed(open.operation) { Priority::Failed } else { Priority::Fresh };
        let mut queue = |target: usize, priority| self.targets[target].push(slot, priority);
        match need {
            Need::Send(target) if wait.has_check_at(target) => queue(target, Priority::Checked),
            Need::Send(target) if open.operation.run.is_some() && usual == Priority::Fresh => {
                queue(target, Priority::UnderWay)
            }
            Need::Send(target) | Need::Lookup(target) => queue(target, usual),
            Need::Precondition { asked, own } if wait.has_check_at(own) => queue(asked, usual),
            Need::Precondition { own, .. } => self.targets[own].unchecked.push_back(slot),
            Need::Eligibility => self.awaiting_eligibility.push_back(slot),
            Need::Confirmation(until_ms) => {
                let at_ms = now.monotonic_ms.saturating_add(until_ms.abs_diff(now.wall_ms));
                self.waits.update(slot, |wait| wait.confirmation_ms = Some(at_ms));
            }
            Need::Person(problem) => return Some(problem),
        }
        None
    }

    pub fn queue(&self, target: usize) -> &TargetQueue {
        &self.targets[target].queue
    }

    pub fn queue_mut(&mut self, target: usize) -> &mut TargetQueue {
        &mut self.targets[target].queue
    }

    /// See [`TargetQueue::deferred_slots`].
    pub fn deferred_slots(&self, most: usize) -> impl Iterator<Item = Slot> {
        self.targets.iter().flat_map(move |work| work.queue.deferred_slots(most))
    }

    /// The operation that gets the target's next permit, and what for.
    pub fn next_task(
        &mut self,
        view: View,
        target: usize,
        turn: Turn,
        random: &mut fastrand::Rng,
    ) -> Option<(Slot, Task)> {
        loop {
            match self.targets[target].queue.pop(turn, random)? {
                Queued::Recheck(slot) => return Some((slot, self.recheck_task(view, slot))),
                Queued::Work(slot) => {
                    let task = self.work_task(view, slot, target);
                    if let Some(task) = self.with_batch(view, slot, task) {
                        return Some((slot, task));
                    }
                }
            }
        }
    }

    /// `None` if the operation is no longer due, or its workflow's breaker keeps it back.
    fn work_task(&mut self, view: View, slot: Slot, target: usize) -> Option<Task> {
        let wait = self.waits.of(slot);
        let Some(open) = view.find(slot).filter(|open| self.is_due(open, &wait)) else {
            if !wait.is_asking {
                self.drop_check(slot);
            }
            return None;
        };
        Some(match next_need(&open, &wait) {
            Need::Precondition { asked, own } if asked == target && wait.has_check_at(own) => {
                Task::Ask(Purpose::Precondition)
            }
            Need::Lookup(asked) if asked == target => Task::Ask(Purpose::Lookup),
            Need::Send(own) if own == target => {
                let place = open.route.and_then(|route| route.place);
                if place.is_some_and(|(workflow, step)| self.paused[workflow].keep_back(slot, step)) {
                    self.drop_check(slot);
                    return None;
                }
                Task::Send
            }
            _ => Task::Review,
        })
    }

    /// Whether nothing is queued, and no timer keeps back work that could otherwise go on.
    pub fn is_idle(&self, view: View) -> bool {
        let delays_others = |slot: Slot| {
            let open = view.at(slot);
            let is_followed = |lane| self.lanes.behind(lane, slot.event).next().is_some();
            open.operation.state.is_final()
                && (open.run().any(|step| step.state.is_sendable())
                    || lanes_of(view.catalog, open.event).any(is_followed))
        };
        self.targets
            .iter()
            .all(|work| work.queue.is_empty() && !work.has_unsorted() && work.unchecked.is_empty())
            && self.awaiting_eligibility.is_empty()
            && self.bids.is_idle()
            && self.batches.next_ms().is_none()
            && !self.sleepers.has_overdue(view.now)
            && self.paused.iter().all(PausedWork::is_empty)
            && self
                .waits
                .running(Timer::Backoff)
                .chain(self.waits.running(Timer::Confirmation))
                .next()
                .is_none()
            && !self.waits.running(Timer::LateArrival).any(delays_others)
    }
}

/// Key order.
impl Scheduler {
    pub fn lanes(&self) -> &Lanes {
        &self.lanes
    }

    pub fn join_lanes(&mut self, catalog: &Catalog, event: &EventState) {
        for lane in lanes_of(catalog, event) {
            self.lanes.join(lane, event.number);
        }
    }

    /// Takes the event out of the lanes in which it has nothing left to do. `freed` gets the events whose
    /// turn has come.
    pub fn leave_finished_lanes(&mut self, catalog: &Catalog, event: &EventState, freed: &mut Vec<u64>) {
        let Some(key) = event.key else { return };
        for &group in catalog.groups.iter().filter(|group| !needs_place(catalog, event, **group)) {
            freed.extend(self.lanes.leave(Lane::new(key, group), event.number));
        }
    }

    /// Keeps track of whether a later event could cancel a wait of this one.
    pub fn note_waits(&mut self, catalog: &Catalog, event: &EventState) {
        let Some(key) = event.key.filter(|_| catalog.has_waits) else { return };
        let mut open = event.operations.iter().filter(|operation| !operation.state.is_final());
        let has_unless =
            open.any(|operation| catalog.wait_of(operation).is_some_and(|wait| wait.unless.is_some()));
        self.sleepers.set_cancellable(key, event.number, has_unless);
    }

    /// Takes out an event that another replaces. Returns the events whose turn has come.
    pub fn leave_lanes(&mut self, catalog: &Catalog, event: &EventState) -> Vec<u64> {
        lanes_of(catalog, event).filter_map(|lane| self.lanes.leave(lane, event.number)).collect()
    }
}

/// Timers.
impl Scheduler {
    pub fn next_timer_ms(&self) -> Option<u64> {
        self.waits.next_ms()
    }

    pub fn cancel_timers(&mut self) {
        self.waits.cancel_timers();
    }

    /// An operation whose backoff is over, or whose webhook is overdue.
    pub fn take_ended_wait(&mut self, now: Now) -> Option<Slot> {
        let now_ms = now.monotonic_ms;
        self.waits
            .take_due(Timer::Backoff, now_ms)
            .or_else(|| self.waits.take_due(Timer::Confirmation, now_ms))
    }

    pub fn take_ended_late_arrival_wait(&mut self, now: Now) -> Option<Slot> {
        self.waits.take_due(Timer::LateArrival, now.monotonic_ms)
    }

    /// Keeps the operation's lane until an unanswered attempt, claimed at `claimed_ms`, can no longer arrive.
    pub fn wait_for_late_arrival(&mut self, open: &OperationView, claimed_ms: u64) {
        let Some(wait_ms) = open.operation.late_arrival_wait_ms else { return };
        // A question to a model can overwrite nothing, however late it arrives.
        let is_model = open.route.is_some_and(|route| route.step.is_model());
        self.waits.update(open.slot, |wait| {
            let until_ms = wait.late_arrival_ms.unwrap_or(0).max(claimed_ms + wait_ms);
            wait.late_arrival_ms = Some(if is_model { open.shard.now.monotonic_ms } else { until_ms });
            if open.operation.doubt.is_some() {
                wait.landed_by_ms = Some(until_ms);
            }
        });
    }

    /// The latest time at which an attempt of a doubtful operation can land.
    pub fn landed_by_ms(&self, open: &OperationView) -> u64 {
        // An earlier owner may have claimed it at any time up to this one's `Open`.
        self.waits.of(open.slot).landed_by_ms.unwrap_or_else(|| {
            let terms =
                open.operation.doubt.and_then(|doubt| open.shard.state.definitions.targets.get(&doubt.terms));
            self.opened_ms + SEND_WITHIN_MS + terms.map_or(0, |terms| terms.timeout_ms)
        })
    }
}

/// Work that takes no permit: eligibility, business identities, finding tenants, and admitting preconditions.
impl Scheduler {
    pub fn has_work_to_prepare(&self) -> bool {
        !self.awaiting_eligibility.is_empty()
            || self.targets.iter().any(TargetWork::has_unsorted)
            || (0..self.targets.len()).any(|target| self.can_start_check(target))
    }

    /// When a deferred tenant is next to be asked for.
    pub fn next_deferred_ms(&self) -> Option<u64> {
        self.targets.iter().filter_map(|work| work.queue.next_deferred_ms()).min()
    }

    pub fn next_unsorted(&mut self, target: usize) -> Option<(Slot, Priority)> {
        self.targets[target].unsorted.as_mut()?.pop_front()
    }

    /// The next due operation that was queued for the eligibility check, and whether it still needs one.
    pub fn next_for_eligibility(&mut self, view: View) -> Option<(Slot, bool)> {
        loop {
            let slot = self.awaiting_eligibility.pop_front()?;
            if let Some(open) = self.find_due(view, slot) {
                return Some((slot, self.needs_check(&open)));
            }
        }
    }

    pub fn needs_check(&self, open: &OperationView) -> bool {
        eligibility::needs_check(open, &self.waits.of(open.slot))
    }

    pub fn mark_eligible(&mut self, slot: Slot) {
        self.waits.update(slot, |wait| wait.is_eligible = true);
    }

    pub fn wait_for_identity(&mut self, slot: Slot, holder: Slot) {
        self.awaiting_identity.entry(holder).or_default().push(slot);
        self.waits.update(slot, |wait| wait.awaits_identity = true);
    }

    /// Returns the runs that waited for a run of this event which has now ended.
    pub fn end_identity_waits(&mut self, state: &State, number: u64) -> Vec<Slot> {
        let has_ended = |first: &Slot| {
            let event = state.event(number);
            event.is_none_or(|event| {
                let mut steps = event.run_of(first.operation.into());
                event.is_waiting(first.operation.into())
                    || steps.all(|(_, step)| step.state.is_final() || step.is_on_failure())
            })
        };
        self.end_identity_waits_if(number, has_ended)
    }

    /// The same for those of its runs that are over, whatever their state.
    pub fn end_identity_waits_if(&mut self, number: u64, has_ended: impl Fn(&Slot) -> bool) -> Vec<Slot> {
        let holders = Slot { event: number, operation: 0 }..=Slot { event: number, operation: u16::MAX };
        let ended = self.awaiting_identity.extract_if(holders, |holder, _| has_ended(holder));
        let released: Vec<Slot> = ended.flat_map(|(_, slots)| slots).collect();
        for slot in &released {
            self.waits.update(*slot, |wait| wait.awaits_identity = false);
        }
        released
    }

    /// Gives a free place among the target's checks to the next step that waits for one.
    pub fn start_check(&mut self, view: View, target: usize) -> Option<Slot> {
        while self.can_start_check(target) {
            let slot = self.targets[target].unchecked.pop_front()?;
            if self.find_due(view, slot).is_some() {
                if !self.waits.of(slot).has_check_at(target) {
                    self.waits.update(slot, |wait| wait.check = Some(Check { target, valid_until_ms: 0 }));
                }
                return Some(slot);
            }
        }
        None
    }

    fn can_start_check(&self, target: usize) -> bool {
        let work = &self.targets[target];
        !work.unchecked.is_empty() && self.waits.checks_at(target) < work.max_checks
    }
}

/// Lookups, preconditions and webhooks.
impl Scheduler {
    pub fn set_asking(&mut self, slot: Slot, is_asking: bool) {
        self.waits.update(slot, |wait| wait.is_asking = is_asking);
    }

    pub fn pass_check(&mut self, slot: Slot, target: usize, valid_until_ms: u64) {
        self.waits.update(slot, |wait| {
            (wait.check, wait.failed_checks) = (Some(Check { target, valid_until_ms }), 0)
        });
    }

    pub fn failed_checks(&self, slot: Slot) -> u32 {
        self.waits.of(slot).failed_checks
    }

    pub fn set_failed_checks(&mut self, slot: Slot, count: u32) {
        self.waits.update(slot, |wait| wait.failed_checks = count);
    }

    /// Frees the operation's place among those whose preconditions are being asked.
    pub fn drop_check(&mut self, slot: Slot) {
        if self.waits.of(slot).check.is_some() {
            self.waits.update(slot, |wait| wait.check = None);
        }
    }

    pub fn drop_check_unless_due(&mut self, view: View, slot: Slot) {
        if self.find_due(view, slot).is_none() {
            self.drop_check(slot);
        }
    }

    /// Queues the lookup that a person has asked for, unless a question is under way already.
    pub fn reconcile(&mut self, open: &OperationView) {
        if !self.waits.of(open.slot).is_asking {
            let target = open.inquiry().expect("it can be reconciled").target;
            self.targets[target].push(open.slot, Priority::Reconcile);
        }
        self.waits.update(open.slot, |wait| (wait.is_asking, wait.is_reconciling) = (true, true));
    }

    pub fn is_reconciling(&self, slot: Slot) -> bool {
        self.waits.of(slot).is_reconciling
    }

    pub fn end_reconciling(&mut self, slot: Slot) {
        self.waits.update(slot, |wait| wait.is_reconciling = false);
    }

    pub fn recheck_at(&mut self, slot: Slot, at_ms: u64) {
        self.waits.update(slot, |wait| wait.recheck_ms = Some(at_ms));
    }

    pub fn queue_due_rechecks(&mut self, view: View) {
        while let Some(slot) = self.waits.take_due(Timer::Recheck, view.now.monotonic_ms) {
            if let Some(inquiry) =
                view.find(slot).and_then(|open| recheck_inquiry(&open, &self.waits.of(slot)))
            {
                self.set_asking(slot, true);
                self.targets[inquiry.target].push(slot, Priority::Recheck);
            }
        }
    }

    /// Keeps one recheck coming for a held operation that a lookup could settle.
    fn plan_recheck(&mut self, open: &OperationView, wait: &Waiting) {
        let Some(inquiry) = recheck_inquiry(open, wait).filter(|_| wait.recheck_ms.is_none()) else { return };
        // The interval counts from the journaled lookup, so that restarts do not put the next one off for ever.
        let now = open.shard.now;
        let since_ms =
            open.operation.fresh_look().map_or(i64::MAX, |look| now.wall_ms.saturating_sub(look.at_ms));
        let wait_ms = inquiry.lookup().timing.recheck_ms.saturating_sub(since_ms.max(0) as u64);
        self.recheck_at(open.slot, now.monotonic_ms + wait_ms);
    }

    fn recheck_task(&mut self, view: View, slot: Slot) -> Task {
        self.set_asking(slot, false);
        let wait = self.waits.of(slot);
        let is_wanted = |open: OperationView| {
            recheck_inquiry(&open, &wait).is_some() || wait.is_reconciling && can_reconcile(&open)
        };
        if view.find(slot).is_some_and(is_wanted) {
            return Task::Ask(Purpose::Lookup);
        }
        self.end_reconciling(slot);
        Task::Review
    }

    /// Lets webhooks find the operation, once the provider can know of it.
    pub fn expect_confirmation(&mut self, open: &OperationView, epoch: u64) {
        let operation = open.operation;
        let has_webhook = open.route.is_some_and(|route| route.confirm().is_some());
        // During a change of config, another instance may read webhooks that this one does not. So only a first
        // attempt in this epoch, which is nearly all the work, is left out because its step has no webhook.
        let is_fresh =
            operation.attempts.len() == 1 && operation.claim.is_some_and(|claim| claim.epoch == epoch);
        let provider_may_know = !operation.attempts.is_empty() || operation.may_have_happened();
        if (has_webhook || !is_fresh) && !operation.state.is_final() && provider_may_know {
            self.confirmable.insert(operation.key, open.slot);
        }
    }

    pub fn confirmable(&self, key: OperationKey) -> Option<Slot> {
        self.confirmable.get(&key).copied()
    }

    pub fn forget_confirmation(&mut self, key: OperationKey) {
        // Most shards expect no webhooks, and are spared the hash.
        if !self.confirmable.is_empty() {
            self.confirmable.remove(&key);
        }
    }
}

/// Workflows that their breaker has paused.
impl Scheduler {
    /// Returns the operations to offer again.
    pub fn pause_workflow(&mut self, workflow: usize, through: Option<usize>) -> Vec<Slot> {
        self.paused[workflow].pause_through(through)
    }

    pub fn is_paused(&self, route: &Route) -> bool {
        route.place.is_some_and(|(workflow, step)| self.paused[workflow].covers(step))
    }

    pub fn paused_work(&self, workflow: usize) -> &PausedWork {
        &self.paused[workflow]
    }

    /// Lets one operation of the workflow through, and returns the one to offer for it.
    pub fn allow_trial(&mut self, view: View, workflow: usize) -> Option<Slot> {
        self.paused[workflow].allow_trial();
        loop {
            let slot = self.paused[workflow].pop()?;
            if self.find_due(view, slot).is_some() {
                return Some(slot);
            }
        }
    }
}

/// Whether a call or a question of the operation has gone wrong. A claim that was never sent does not count.
fn has_failed(operation: &Operation) -> bool {
    let awaits_answer = operation.attempts.is_empty() && operation.due_ms.is_some();
    operation.doubt.is_some()
        || operation.attempts.iter().any(|attempt| attempt.took_ms.is_some())
        || awaits_answer && operation.fresh_look().is_none_or(|look| look.finding == Finding::CannotTell)
}

/// The lookup to repeat for an operation that is held in doubt, if one can be made now.
fn recheck_inquiry<'a>(open: &OperationView<'a>, wait: &Waiting) -> Option<&'a Inquiry> {
    let operation = open.operation;
    let is_open_question = operation.state == OperationState::Held && operation.doubt.is_some()
        // An answer would take the place of the conflict, which only a person may end.
        && !operation.has_code(Code::IdentityConflict);
    open.inquiry().filter(|_| is_open_question && !wait.is_asking && open.has_bytes())
}
