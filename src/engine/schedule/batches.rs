//! Who is in which batch, and the drafts of new ones.
//!
//! A draft is only in memory. Its first member stands for it in the target's queue, and it fills up until that gets
//! a permit. So batches grow when permits are scarce.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::{HashMap, HashSet};

use crate::{
    config::Batching,
    model::{Batch, OperationKey, Slot},
};

#[derive(Default)]
pub struct Batches {
    /// Those that the journal has, each with its members by place.
    members: BTreeMap<OperationKey, BTreeMap<u16, Slot>>,
    /// Ready to be sent, and in no draft yet.
    undrafted: VecDeque<Slot>,
    /// Those, and the members of the drafts.
    taken: HashSet<Slot>,
    /// By their first members.
    drafts: HashMap<Slot, Draft>,
    /// The draft of each kind that has room.
    filling: HashMap<u64, Slot>,
    /// The drafts that are not queued yet, by when they will be.
    lingering: BTreeSet<(u64, Slot)>,
}

struct Draft {
    kind: u64,
    target: usize,
    members: Vec<Slot>,
    bytes: usize,
    due_ms: u64,
}

/// An operation for a draft.
pub struct Candidate {
    pub slot: Slot,
    /// The same for those that may share a call.
    pub kind: u64,
    pub target: usize,
    pub bytes: usize,
    /// Waiting for more members would only keep back its Kafka key's next event.
    pub is_urgent: bool,
}

impl Batches {
    pub fn add(&mut self, batch: &Batch, slot: Slot) {
        self.members.entry(batch.key).or_default().insert(batch.place, slot);
    }

    pub fn end(&mut self, key: OperationKey) {
        self.members.remove(&key);
    }

    pub fn members(&self, key: OperationKey) -> impl Iterator<Item = Slot> {
        self.members.get(&key).into_iter().flat_map(BTreeMap::values).copied()
    }

    pub fn firsts(&self) -> impl Iterator<Item = Slot> {
        self.members.values().filter_map(|members| members.values().next().copied())
    }

    /// It is ready to be sent. This may be said many times.
    pub fn offer(&mut self, slot: Slot) {
        if self.taken.insert(slot) {
            self.undrafted.push_back(slot);
        }
    }

    pub fn next_undrafted(&mut self) -> Option<Slot> {
        self.undrafted.pop_front().inspect(|slot| _ = self.taken.remove(slot))
    }

    pub fn draft(&mut self, candidate: Candidate, limits: &Batching, now_ms: u64) {
        let Candidate { slot, kind, target, bytes, is_urgent } = candidate;
        if let Some(&full) =
            self.filling.get(&kind).filter(|first| self.drafts[first].bytes + bytes > limits.room)
        {
            self.close(full);
        }
        let first = *self.filling.entry(kind).or_insert(slot);
        let draft = self.drafts.entry(first).or_insert_with(|| {
            self.lingering.insert((now_ms + limits.wait_ms, first));
            Draft { kind, target, members: Vec::new(), bytes: 0, due_ms: now_ms + limits.wait_ms }
        });
        draft.members.push(slot);
        draft.bytes += bytes;
        self.taken.insert(slot);
        if draft.members.len() >= limits.size {
            self.close(first);
        } else if is_urgent {
            self.hasten(first);
        }
    }

    /// The first member and the target of a draft that is to be queued by this time.
    pub fn take_due(&mut self, now_ms: u64) -> Option<(Slot, usize)> {
        self.lingering.first().filter(|(due_ms, _)| *due_ms <= now_ms)?;
        self.lingering.pop_first().map(|(_, first)| (first, self.drafts[&first].target))
    }

    /// The members of the draft that this operation stands for, if it does.
    pub fn take_draft(&mut self, first: Slot) -> Option<Vec<Slot>> {
        let Draft { kind, members, due_ms, .. } =
            (!self.drafts.is_empty()).then(|| self.drafts.remove(&first))??;
        self.lingering.remove(&(due_ms, first));
        if self.filling.get(&kind) == Some(&first) {
            self.filling.remove(&kind);
        }
        members.iter().for_each(|slot| _ = self.taken.remove(slot));
        Some(members)
    }

    /// When there is next something to draft or to queue.
    pub fn next_ms(&self) -> Option<u64> {
        if self.undrafted.is_empty() { self.lingering.first().map(|(due_ms, _)| *due_ms) } else { Some(0) }
    }

    fn close(&mut self, first: Slot) {
        self.filling.remove(&self.drafts[&first].kind);
        self.hasten(first);
    }

    fn hasten(&mut self, first: Slot) {
        let draft = self.drafts.get_mut(&first).expect("it is a draft");
        if self.lingering.remove(&(std::mem::take(&mut draft.due_ms), first)) {
            self.lingering.insert((0, first));
        }
    }
}
