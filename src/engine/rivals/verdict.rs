//! The rules between shards: what other shards' events with the same ID or identity mean for an open event.
//!
//! A run gives way to any rival that stands. It stands against rivals that have given way only if nothing on its own
//! shard keeps it back, so no two runs can wait for each other.

use super::findings::Findings;
use crate::{
    config::{Expired, is_inbound},
    engine::{
        intake::{
            classifier::Classifier,
            classify::{EventTraits, conflict, expired, is_copy},
            identities::{Ending, Holder, Ruling, has_lost_identity},
        },
        store::Store,
    },
    model::{
        Classification, Code, Event, EventId, EventState, Fault, Intent, Next, Operation, OperationState,
        Problem, RecordLocation, ShardId, Slot, Verdict as Reply,
    },
};

/// Until this many of its operations have succeeded, a topic may be an old one under a new route.
const OPERATIONS_OF_A_NEW_TOPIC: u64 = 20;

/// What becomes of one run.
pub enum Verdict {
    Stand,
    /// It may stand, though a rival that has given way could bid again at the same moment.
    Outbid,
    GiveWay(ShardId),
    /// It has been called, so it cannot give way, and its rival has yet to.
    Undecided,
    /// Skipped, or held.
    End(Next),
    /// Another event has used its identity's keys, so it goes by its own, and may be held.
    ChangeKeys(Box<Intent>, Option<Next>),
    /// Its ID counts only within its topic, yet another topic has run this very event.
    Stop(ShardId, Problem),
}

/// An event of another shard with the same ID.
pub struct Namesake<'a> {
    findings: &'a Findings,
    event: &'a EventState,
    is_copy: bool,
}

/// Another shard's run for the same thing.
#[derive(Clone, Copy)]
struct Rival<'a> {
    shard: &'a ShardId,
    has_ended: bool,
    /// It is at a `wait`, and has not given way.
    is_waiting: bool,
    has_given_way: bool,
    was_called: bool,
    has_doubt: bool,
    /// A person has asked for it, knowing of the other.
    was_accepted: bool,
}

impl<'a> Rival<'a> {
    fn of<'b>(
        shard: &'a ShardId,
        event: &EventState,
        run: impl Iterator<Item = &'b Operation> + Clone,
    ) -> Self {
        let mut open_firsts =
            run.clone().filter(|step| step.run.is_none() && !step.state.is_final()).peekable();
        // An event that has lost its record cannot be sent, and bids again if it gets that back.
        let is_lost = event.record == RecordLocation::Gone
            && run.clone().all(|step| step.parked_request.is_none() && !was_called(step));
        Self {
            shard,
            has_ended: run.clone().all(Operation::is_finished),
            is_waiting: run.clone().any(|step| step.state == OperationState::Waiting)
                && run.clone().all(|step| step.gives_way_to.is_none()),
            has_given_way: is_lost
                || open_firsts.peek().is_some() && open_firsts.all(|first| first.gives_way_to.is_some()),
            was_called: run.clone().any(was_called),
            has_doubt: run.clone().any(|step| step.doubt.is_some()),
            was_accepted: run.clone().any(Operation::was_accepted),
        }
    }
}

/// Whether a target may have seen it, or a person has acted as if it had.
fn was_called(operation: &Operation) -> bool {
    operation
        .attempts
        .iter()
        .any(|attempt| attempt.verdict != Some(Reply::NotExecuted) || operation.doubt.is_some())
        || operation.state == OperationState::Succeeded
        || operation.case.as_ref().is_some_and(|case| case.corrects.is_some())
}

/// The fingerprints under which other shards would know the event, each with whether it counts in every topic.
pub fn names_of(event: &EventState, fingerprint: u64) -> impl Iterator<Item = (u64, bool)> {
    let plain =
        event.id.as_ref().and_then(EventId::plain_spelling).map(|id| (id.fingerprint(), id.is_uuid()));
    let identities = event.operations.iter().filter_map(Operation::identity_fingerprint);
    [(fingerprint, event.id.as_ref().is_some_and(EventId::is_uuid))]
        .into_iter()
        .chain(plain)
        .chain(identities.map(|it| (it, true)))
}

impl<S: Store> Classifier<'_, S> {
    /// Whether the shard's events may be those of another topic, whose IDs do not count here.
    pub(in crate::engine) fn may_be_rerouted(&self) -> bool {
        let succeeded = self.state.meta.totals.operations.get(&OperationState::Succeeded);
        succeeded.is_none_or(|count| *count < OPERATIONS_OF_A_NEW_TOPIC)
            && !is_inbound(&self.shard.topic)
            && !self.config.names.is_new_topic(&self.shard.topic)
    }

    /// Whether the event was sent again after some shard may have forgotten it.
    pub(in crate::engine) fn may_be_forgotten(&self, event: &EventState) -> bool {
        let Some(((created_ms, resent_ms), place)) =
            event.created_ms.zip(event.resent_ms).zip(self.state.place())
        else {
            return false;
        };
        // A shard with a cut-over of its own has its own horizon, which spares its backlog.
        let horizon_ms = place.horizon_elsewhere_ms(self.state.meta.binding.cutover.is_none());
        horizon_ms.is_some_and(|horizon_ms| (created_ms..resent_ms).contains(&horizon_ms))
    }

    /// `as_read` is the event itself, if its record is at hand.
    pub(in crate::engine) fn namesakes<'f>(
        &self,
        event: &EventState,
        as_read: impl Fn() -> Option<Event>,
        found: &'f [Findings],
    ) -> Vec<Namesake<'f>> {
        use Classification::{Backfilled, BeforeStart, Imported, Matched, Unmatched};
        let mut namesakes = Vec::new();
        for id in event.id.iter().flat_map(|id| [Some(id.clone()), id.plain_spelling()]).flatten() {
            for (findings, other) in
                found.iter().flat_map(|findings| findings.events_with(&id).map(move |it| (findings, it)))
            {
                let is_copy = EventTraits::of_state(event).is_copy_of(&EventTraits::of_state(other))
                    || as_read().is_some_and(|event| is_copy(&event, other));
                let counts = match findings.shard == *self.shard {
                    // `migrate` can bring the very event that this one has given way to.
                    true => is_copy && other.number != event.number,
                    false if id.is_uuid() || findings.shard.topic == self.shard.topic => true,
                    false => {
                        let is_of_a_route = !findings.is_closed && !is_inbound(&findings.shard.topic);
                        is_copy && other.digest.is_some() && is_of_a_route && self.may_be_rerouted()
                    }
                };
                if counts
                    && matches!(
                        other.classification,
                        Matched | Unmatched | Backfilled | BeforeStart | Imported
                    )
                {
                    namesakes.push(Namesake { findings, event: other, is_copy });
                }
            }
        }
        namesakes
    }

    /// Why the event as a whole is for a person, and the generation that its keys get if it is accepted.
    pub(in crate::engine) fn case_among(
        &self,
        event: &EventState,
        namesakes: &[Namesake],
    ) -> Option<(Classification, Problem, u32)> {
        let is_settled =
            |other: &&Namesake| other.event.is_finished() || other.event.operations.iter().any(was_called);
        let settled = || namesakes.iter().filter(is_settled);
        if event.operations.iter().any(|operation| was_called(operation) || operation.was_accepted())
            || settled().any(|other| other.is_copy && other.event.classification != Classification::Unmatched)
        {
            return None;
        }
        let generations =
            namesakes.iter().flat_map(|other| &other.event.operations).map(|step| step.generation);
        if settled().any(|other| !other.is_copy) {
            return Some((Classification::Conflict, conflict(), generations.max().unwrap_or(0) + 1));
        }
        (event.classification == Classification::Matched && self.may_be_forgotten(event))
            .then(|| (Classification::Expired, expired(), 0))
    }

    pub(in crate::engine) fn skips_expired_events(&self) -> bool {
        self.config.retention.expired == Expired::Skip
    }

    /// For the run that begins at `first`.
    pub(in crate::engine) fn verdict(
        &self,
        first: Slot,
        namesakes: &[Namesake],
        found: &[Findings],
    ) -> Result<Verdict, Fault> {
        let (event, place) = (self.state.known_event(first.event), usize::from(first.operation));
        let own = Rival::of(self.shard, event, event.run_of(place).map(|(_, step)| step));
        let mut rivals: Vec<Rival> =
            namesakes.iter().filter_map(|other| self.rival_in(other, event, place)).collect();
        let intent = self.identity_taken_by(event, place)?;
        // A copy would keep back its key for as long as its rival waits, so it takes that wait for an end. Two that
        // are both waiting must not, or both would be skipped.
        let goes_by_waits = !event.is_waiting(place);
        let holders = intent.as_ref().map(|intent| self.holders_elsewhere(intent, found, goes_by_waits));
        let holders = holders.unwrap_or_default();
        let by_id = rivals.len();
        rivals.extend(
            holders.iter().filter(|(holder, _)| holder.ending != Ending::NoEffect).map(|(_, rival)| *rival),
        );
        if own.was_called {
            let is_overruled = event.run_of(place).any(|(_, step)| step.has_overruled(Code::CalledTwice));
            return Ok(verdict_when_called(&rivals, is_overruled));
        }
        let stands_here = |rival: &&Rival| rival.shard == self.shard && !rival.has_given_way;
        if let Some(rival) = rivals[..by_id]
            .iter()
            .find(|rival| rival.has_ended || rival.is_waiting && goes_by_waits || stands_here(rival))
        {
            return Ok(self.verdict_on_copy(event, rival.shard));
        }
        let ended = holders
            .into_iter()
            .map(|(holder, _)| holder)
            .filter(|holder| holder.ending != Ending::Unfinished);
        let ruling = self.rule_among(&ended.collect::<Vec<_>>(), None);
        if let Ruling::Refused(next @ Next { state: OperationState::Skipped, .. }) = ruling {
            return Ok(Verdict::End(next));
        }
        // A run that `recover` has put in doubt knows more than one that it has not.
        let stands = |rival: &&Rival| !rival.has_given_way || rival.has_doubt && !own.has_doubt;
        rivals.retain(|rival| !rival.has_ended);
        if let Some(rival) = rivals.iter().find(stands) {
            return Ok(Verdict::GiveWay(rival.shard.clone()));
        }
        let has_identity_keys = event.operations[place].identity.is_some();
        Ok(match (ruling, intent, rivals.first()) {
            (Ruling::Refused(next), Some(intent), _)
                if !event.operations[place].has_code(Code::IdentityConflict) =>
            {
                Verdict::ChangeKeys(Box::new(intent), Some(next))
            }
            (Ruling::Released, Some(intent), _) if has_identity_keys => {
                Verdict::ChangeKeys(Box::new(intent), None)
            }
            (.., None) => Verdict::Stand,
            _ if self.could_go_now(event, first)? => Verdict::Outbid,
            (.., Some(rival)) => Verdict::GiveWay(rival.shard.clone()),
        })
    }

    /// What a namesake has done, or means to do, in place of the event's run at `place`.
    fn rival_in<'f>(&self, other: &Namesake<'f>, event: &EventState, place: usize) -> Option<Rival<'f>> {
        let (shard, operations) = (&other.findings.shard, other.event.operations.iter());
        if !other.is_copy {
            // Whichever is called first makes the other a conflict.
            let rival = Rival { is_waiting: false, ..Rival::of(shard, other.event, operations) };
            let is_decided = event.operations.iter().any(|step| was_called(step) || step.was_accepted());
            return (!rival.has_ended && !is_decided).then_some(rival);
        }
        let workflow = self.catalog.workflow_of(&event.operations[place])?;
        if matches!(other.event.classification, Classification::BeforeStart | Classification::Imported) {
            // Another consumer has done it, unless that topic feeds other workflows than this one.
            let mut workflows = self.config.workflows.iter();
            let feeds_others =
                !workflow.covers_topic(&shard.topic) && workflows.any(|it| it.covers_topic(&shard.topic));
            let is_asked_for = event.classification == Classification::Backfilled;
            return (!feeds_others && !is_asked_for).then(|| Rival::of(shard, other.event, operations));
        }
        let run = operations.filter(|step| other.findings.workflow_of(step) == Some(&workflow.id));
        // It has left the event to another shard, or no step of it applied.
        let did_nothing = |step: &Operation| {
            step.state == OperationState::Skipped
                && (step.problem.is_none() || step.has_code(Code::SameEvent))
        };
        (!run.clone().all(did_nothing)).then(|| Rival::of(shard, other.event, run))
    }

    fn verdict_on_copy(&self, event: &EventState, shard: &ShardId) -> Verdict {
        let (topic, other) = (&self.shard.topic, &shard.topic);
        let is_uuid = |id: &EventId| id.plain_spelling().as_ref().unwrap_or(id).is_uuid();
        if topic == other || event.id.as_ref().is_some_and(is_uuid) {
            let why = format!(
                "{shard} has had this event, and has run this workflow for it. It was not called again."
            );
            return Verdict::End(Next::skipped(Problem::new(Code::SameEvent, why)));
        }
        let why = format!(
            "the first events of {topic} have the IDs and payloads of events that ran on {other}, and only a UUID is \
             recognised across topics. They were not called, and nothing is lost. If the route has changed, preview \
             `oncebox migrate --topic {topic} --from {other}`. If they are other events, add `topic={topic}` to \
             `changes.new`."
        );
        Verdict::Stop(shard.clone(), Problem::new(Code::RouteChanged, why))
    }

    /// The other shards' runs that have taken the identity, but for those that gave it up untried.
    fn holders_elsewhere<'f>(
        &self,
        intent: &Intent,
        found: &'f [Findings],
        goes_by_waits: bool,
    ) -> Vec<(Holder, Rival<'f>)> {
        let mut holders = Vec::new();
        for findings in found.iter().filter(|findings| findings.shard != *self.shard) {
            for receipt in findings.events_with(&intent.memo) {
                let Some(memo) = &receipt.memo else { continue };
                let mut events = findings.events_with(&memo.holder).rev();
                let found =
                    events.find_map(|event| Some((event, event.place_after_corrections(memo.operation)?)));
                let Some((event, first)) = found.filter(|(event, first)| !has_lost_identity(event, *first))
                else {
                    continue;
                };
                let mut holder = self.holder(receipt, intent, event, first);
                let mut rival = Rival::of(&findings.shard, event, event.run_of(first).map(|(_, step)| step));
                if holder.ending == Ending::Waiting && !(goes_by_waits && rival.is_waiting) {
                    holder.ending = Ending::Unfinished;
                }
                rival.has_ended = holder.ending != Ending::Unfinished;
                if holder.ending != Ending::NoEffect || rival.was_called {
                    holders.push((holder, rival));
                }
            }
        }
        holders
    }

    /// Whether no earlier event of its Kafka key, and no run of this shard with its identity, keeps it back.
    fn could_go_now(&self, event: &EventState, first: Slot) -> Result<bool, Fault> {
        let place = usize::from(first.operation);
        // It has no place in its key's order, and a person can decide about it only while it stands.
        if event.operations[place].has_code(Code::IdentityConflict) {
            return Ok(true);
        }
        let ruling =
            event.operations[place].intent.as_deref().map(|intent| self.rule_on(intent, Some(first)));
        Ok(self.lanes.has_turn(self.catalog, event, place)
            && !matches!(ruling.transpose()?, Some(Ruling::InUse(..))))
    }
}

/// Two shards can both have called an event only under release 0.1.0 or `recognition: partition`, or if one of them
/// froze and then died with a claim that it never sent.
fn verdict_when_called(rivals: &[Rival], is_overruled: bool) -> Verdict {
    let rivals = || rivals.iter().filter(|rival| !rival.was_accepted && !is_overruled);
    if let Some(Rival { shard, .. }) = rivals().find(|rival| rival.was_called) {
        let why = format!(
            "{shard} has begun the same event or identity too, so it may take effect twice. It was not sent again. \
             Look at both with `show`, then cancel this one, or retry it."
        );
        return Verdict::End(Next::held(Problem::new(Code::CalledTwice, why)));
    }
    if rivals().any(|rival| !rival.has_ended && !rival.has_given_way) {
        Verdict::Undecided
    } else {
        Verdict::Stand
    }
}
