//! One call for many operations. Each member has its own claim and outcome, and those of a batch share one record.
//!
//! A batch lasts until the target has answered, so every attempt has the same members, key and bytes. Meanwhile its
//! first member is retried, doubted, held and decided like any operation, and the others are `batched`.

use std::sync::Arc;

use super::{
    call::{BatchCall, Call},
    claims::{call_for, claim},
    outcomes::Ended,
};
use crate::{
    engine::{coordinator::Engine, log::transitions::Cause, sabotage::Sabotage, store::Store},
    model::{
        Batch, Code, Contract, Decision, Digest, Entry, Fault, Next, OperationKey, OperationState, Problem,
        Reply, Request, Slot, Verdict,
    },
};

/// A member, with its own request and the entry that would claim it.
type Claimed = (Slot, Arc<Request>, Entry);

impl<S: Store> Engine<S> {
    /// Claims the batch of which `first` is the first member, or else a new one of the `drafted`.
    pub(in crate::engine) fn claim_batch(
        &mut self,
        first: Slot,
        drafted: Vec<Slot>,
    ) -> Result<Option<Call>, Fault> {
        let (known, epoch) = (self.operation(first).open_batch().copied(), self.cursor().epoch);
        let mut claims: Vec<Claimed> = Vec::new();
        for slot in if known.is_some() { self.members_with(first) } else { drafted } {
            let request = self.payloads().request_for(slot)?;
            match request.and_then(|request| Ok((claim(&self.view().at(slot), &request, epoch)?, request))) {
                Ok((entry, request)) => claims.push((slot, request, entry)),
                Err(_) if known.is_some() => {}
                Err(problem) => self.hold_and_review(slot, problem),
            }
        }
        let members: Vec<Slot> = claims.iter().map(|(slot, ..)| *slot).collect();
        let key = known
            .filter(|_| !Sabotage::RenameBatch.is_on())
            .map_or_else(|| self.key_for(&members), |it| it.key);
        let joined = self.join(key, &claims);
        let is_as_before = |request: &Request, known: Batch| {
            usize::from(known.size) == claims.len()
                && known.request.is_none_or(|sent| sent == request.digest())
                || Sabotage::RenameBatch.is_on()
        };
        let request = match (joined, known) {
            (Some(Ok(request)), None) => request,
            (Some(Ok(request)), Some(known)) if is_as_before(&request, known) && !self.has_late(&members) => {
                request
            }
            (_, Some(_)) => {
                self.give_up_batch(first);
                return Ok(None);
            }
            (Some(Err(problem)), None) => {
                members.into_iter().for_each(|slot| self.hold_and_review(slot, problem.clone()));
                return Ok(None);
            }
            (None, None) => return Ok(None),
        };
        let (first, digest) = (members[0], request.digest());
        let record = self.payloads().record_to_trace(first.event);
        let mut call = call_for(&self.view().at(first), Arc::new(request), record, epoch);
        let keys = members.iter().map(|slot| self.operation(*slot).key).collect();
        call.batch = Some(Arc::new(BatchCall { key, members: keys }));
        self.batch.keep_together(true);
        if known.is_none_or(|known| known.request != Some(digest)) {
            self.form(key, members, Some(digest));
        }
        claims.into_iter().for_each(|(.., entry)| self.emit(entry));
        self.batch.keep_together(false);
        Ok(Some(call))
    }

    /// Records an attempt's end for every member of the batch that `slot` is in.
    pub(super) fn conclude_batch(&mut self, slot: Slot, ended: &Ended, claimed_ms: u64) {
        let (members, open) = (self.members_with(slot), self.view().at(slot));
        let batch = *open.operation.open_batch().expect("it is in a batch");
        let (is_late, attempts_since) =
            (open.operation.claim.is_none(), open.operation.attempt_count() - ended.attempt);
        let contract = open.route.map(|route| route.terms.contract.clone()).unwrap_or_default();
        let may_split = open.operation.doubt.is_none() || contract == Contract::Natural;
        let batching = self.catalog.step_of(open.operation).and_then(|step| step.batch.as_ref());
        let replies = (ended.reply.verdict == Verdict::Done).then(|| match batching {
            _ if ended.staged.is_some() => Ok(vec![ended.reply.clone(); batch.size.into()]),
            Some(batching) => batching.replies(ended.reply, batch.size.into()),
            None => Err("its step can no longer be read"),
        });
        let is_unsure = |replies: &Vec<Reply>| replies.iter().any(|reply| reply.verdict == Verdict::Unknown);
        if is_late && replies.as_ref().is_some_and(|replies| replies.as_ref().map_or(true, is_unsure)) {
            return;
        }
        let whole = match replies {
            Some(Err(why)) => {
                &Reply { verdict: Verdict::Unknown, cause: Some(why.to_owned()), ..ended.reply.clone() }
            }
            _ => ended.reply,
        };
        // The body may quote any member's data, so only the first keeps it.
        let mut bare = whole.clone();
        bare.response.iter_mut().for_each(|response| response.body.clear());
        let conclude = |engine: &mut Self, slot: Slot, reply: &Reply, instead: Option<OperationState>| {
            let attempt = engine.operation(slot).attempt_count().saturating_sub(attempts_since);
            engine.conclude_one(
                slot,
                &Ended { attempt, reply, ..*ended },
                claimed_ms,
                instead.map(Next::state),
            );
        };
        let is_refused = whole.verdict == Verdict::Rejected && may_split;
        let own_replies = replies.and_then(Result::ok);
        self.batch.keep_together(true);
        if own_replies.is_some() || is_refused && members.len() == 1 {
            self.scheduler.batches.end(batch.key);
            for &slot in &members {
                let place = self.operation(slot).batch.as_ref().map_or(0, |own| usize::from(own.place));
                let reply = own_replies.as_ref().and_then(|replies| replies.get(place)).unwrap_or(whole);
                if reply.verdict != Verdict::Done {
                    let is_answered = own_replies.is_some() && contract.window_ms().is_some();
                    self.emit(Entry::Batch { slot, batch: None, is_answered });
                }
                conclude(self, slot, reply, None);
            }
        } else if is_refused {
            self.scheduler.batches.end(batch.key);
            for half in members.chunks(members.len().div_ceil(2)) {
                self.form(self.key_for(half), half.to_vec(), None);
                for &slot in half {
                    let state =
                        if slot == half[0] { OperationState::Pending } else { OperationState::Batched };
                    conclude(self, slot, &bare, Some(state));
                }
            }
        } else {
            conclude(self, members[0], whole, None);
            members[1..].iter().for_each(|slot| conclude(self, *slot, &bare, Some(OperationState::Batched)));
        }
        self.batch.keep_together(false);
        members.into_iter().for_each(|member| self.review(member.event));
    }

    /// Journals a decision, and the same for the other members if it is about a batch. Returns those.
    pub(in crate::engine) fn decide_for_batch(
        &mut self,
        slot: Slot,
        decision: Decision,
        state: OperationState,
        provider_id: Option<String>,
    ) -> Vec<Slot> {
        let mut followers = self.members_with(slot);
        followers.retain(|member| *member != slot);
        if let Some(batch) = self.operation(slot).open_batch().filter(|_| state.is_final()) {
            self.scheduler.batches.end(batch.key);
        }
        self.batch.keep_together(true);
        for &slot in &followers {
            let attempt = self.operation(slot).attempt_count();
            let decision = Decision { attempt, outputs: None, replaced: None, ..decision.clone() };
            let state = if state.is_final() { state } else { OperationState::Batched };
            self.emit(Entry::Decide { slot, decision, state, provider_id: provider_id.clone() });
            self.follow_change(slot, Cause::Other);
        }
        self.emit(Entry::Decide { slot, decision, state, provider_id });
        self.batch.keep_together(false);
        followers
    }

    /// The members of the operation's batch that this shard has, in their order; or the operation alone.
    pub(in crate::engine) fn members_with(&self, slot: Slot) -> Vec<Slot> {
        let batch = self.state.operation(slot).and_then(|operation| operation.open_batch());
        batch.map_or(vec![slot], |batch| self.scheduler.batches.members(batch.key).collect())
    }

    /// Breaks up the event's batches, before it changes in a way that the other members must not follow.
    pub(in crate::engine) fn leave_batches(&mut self, number: u64) {
        self.state.slots(number).for_each(|slot| self.break_up(slot));
    }

    /// Lets each member of the operation's batch go its own way, unless the batch may have taken effect.
    pub(in crate::engine) fn break_up(&mut self, slot: Slot) {
        let operation = self.operation(slot);
        let Some(key) = operation.open_batch().filter(|_| !operation.may_have_happened()).map(|it| it.key)
        else {
            return;
        };
        let members = self.members_with(slot);
        self.scheduler.batches.end(key);
        self.batch.keep_together(true);
        for &slot in &members {
            self.emit(Entry::Batch { slot, batch: None, is_answered: false });
            if self.operation(slot).state == OperationState::Batched {
                self.emit(Entry::Move { slot, next: Next::state(OperationState::Pending), note: None });
                self.follow_change(slot, Cause::Other);
            }
        }
        self.batch.keep_together(false);
        members.into_iter().filter(|member| *member != slot).for_each(|member| self.offer(member));
    }

    /// A migration may have left the first member of a batch on another shard. The next then leads what is here.
    pub(in crate::engine) fn lead_batches(&mut self) {
        for slot in self.scheduler.batches.firsts().collect::<Vec<_>>() {
            let operation = self.operation(slot);
            if operation.state == OperationState::Batched {
                let state = operation.doubt.map_or(OperationState::Pending, |_| OperationState::Uncertain);
                self.move_on(slot, Next::state(state));
            }
        }
    }

    /// For a batch that cannot be sent as it was.
    fn give_up_batch(&mut self, first: Slot) {
        self.break_up(first);
        if self.operation(first).open_batch().is_some() {
            let why = "its batch may have taken effect, and cannot be sent with the same bytes: a member was erased or \
                       moved, or renders differently now. Look at the target, then confirm, retry or cancel.";
            self.move_on(first, Next::held(Problem::new(Code::BatchChanged, why)));
        }
    }

    /// Whether any member has become too old to send.
    fn has_late(&self, members: &[Slot]) -> bool {
        members.iter().any(|slot| self.scheduler.needs_check(&self.view().at(*slot)))
    }

    fn key_for(&self, members: &[Slot]) -> OperationKey {
        let members = members.iter().map(|slot| self.operation(*slot));
        OperationKey::for_batch(members.map(|member| (member.key, member.attempt_count())))
    }

    /// `None` if there are no members.
    fn join(&self, key: OperationKey, claims: &[Claimed]) -> Option<Result<Request, Problem>> {
        let batching = self.view().at(claims.first()?.0).route?.step.batch.as_ref()?;
        Some(batching.join(key, &claims.iter().map(|(_, item, _)| &**item).collect::<Vec<_>>(), false))
    }

    fn form(&mut self, key: OperationKey, members: Vec<Slot>, mut request: Option<Digest>) {
        let (first, size) = (self.operation(members[0]).key, members.len() as u16);
        for (place, slot) in (0..).zip(members) {
            let batch = Batch { key, place, size, first, request: request.take() };
            self.scheduler.batches.add(&batch, slot);
            self.emit(Entry::Batch { slot, batch: Some(Box::new(batch)), is_answered: false });
        }
    }
}
