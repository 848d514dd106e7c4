//! The records of one run, the receiver, and the judge of its log. Nothing here reads the engine's state.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use fastrand::Rng;

use crate::{
    engine::Call,
    model::{Contract, Record, Request, ShardId, Verdict},
};

/// A path names its effect. Only `thank` may have an idempotency key, which hides no repeat by another shard.
pub const CONFIG: &str = "
name: rivals
targets:
  mail: { type: http, url: 'http://mail.invalid', timeout: 1s, retry: { attempts: 100 } }
workflows:
  thank:
    match: { type: Paid }
    steps: [{ name: call, target: mail, idempotency: CONTRACT, request: { path: '/thank/{{ event.id }}' } }]
  crm:
    match: { type: Paid, topic: second }
    ordering: crm
    steps: [{ name: call, target: mail, request: { path: '/crm/{{ event.id }}' } }]
  refund:
    match: { type: Returned }
    identity: ['{{ event.payload.order }}']
    steps:
      - { name: pay, target: mail, on_reject: fail, request: { path: '/pay/{{ event.payload.order }}' } }
      - { name: tell, target: mail, request: { path: '/tell/{{ event.payload.order }}' } }
";

#[derive(Clone, Debug)]
pub struct Row {
    pub id: u32,
    pub key: u32,
    pub order: u32,
    pub is_refund: bool,
}

impl Row {
    pub fn id(&self) -> String {
        format!("00000000-0000-4000-8000-{:012}", self.id)
    }

    pub fn record(&self, shard: &ShardId, offset: usize) -> Record {
        let text = |text: String| Some(Bytes::from(text));
        let kind = if self.is_refund { "Returned" } else { "Paid" };
        Record {
            topic: shard.topic.clone(),
            partition: shard.partition,
            offset: offset as i64,
            timestamp_ms: None,
            key: text(format!("key-{}", self.key)),
            headers: [("id".into(), text(self.id())), ("eventType".into(), text(kind.into()))].into(),
            value: text(format!(r#"{{"order": {}}}"#, self.order)),
        }
    }
}

#[derive(Default)]
pub struct Truth {
    /// What each shard has yet to be sent, last first.
    pub unsent: Vec<Vec<Row>>,
    /// The orders for which a person has accepted the risk of a repeat. Later events for them may be held.
    pub risked: BTreeSet<u32>,
    /// By ID, as first written.
    rows: BTreeMap<String, Row>,
    /// The IDs that come with two payloads.
    disputed: BTreeSet<String>,
    /// The effects that must happen, and for each order the events that ask for its refund.
    due: BTreeSet<String>,
    refunds: BTreeMap<u32, BTreeSet<u32>>,
    effects: BTreeMap<String, u32>,
    /// The idempotency keys that it has honoured, each with the shard that sent it.
    honoured: BTreeSet<(String, usize)>,
    /// By path, the idempotency keys that were rejected.
    rejected: BTreeMap<String, BTreeSet<String>>,
}

impl Truth {
    /// Few keys and orders, in another order on each shard, so that runs could wait for each other in a circle.
    pub fn draw(shards: &[ShardId], random: &mut Rng) -> Self {
        let mut truth = Self { unsent: vec![Vec::new(); shards.len()], ..Self::default() };
        let (keys, orders, refund_share) = (random.u32(1..5), random.u32(1..4), random.u8(..=4));
        for id in 0..random.u32(2..12) {
            let row = Row {
                id,
                key: random.u32(..keys),
                order: random.u32(..orders),
                is_refund: random.u8(..4) < refund_share,
            };
            truth.rows.insert(row.id(), row.clone());
            for _ in 0..random.u8(1..4) {
                let (place, mut row) = (random.usize(..shards.len()), row.clone());
                if row.is_refund {
                    truth.refunds.entry(row.order).or_default().insert(id);
                } else if random.u8(..12) == 0 {
                    row.order += 100;
                    truth.disputed.insert(row.id());
                }
                if !row.is_refund {
                    truth.due.insert(format!("/thank/{}", row.id()));
                    truth
                        .due
                        .extend((*shards[place].topic == *"second").then(|| format!("/crm/{}", row.id())));
                }
                truth.unsent[place].push(row);
            }
        }
        truth.unsent.iter_mut().for_each(|rows| random.shuffle(rows));
        truth
    }

    /// The receiver takes a request. With `is_flaky`, it may fail in any way.
    pub fn receive(
        &mut self,
        call: &Call,
        shard: usize,
        is_flaky: bool,
        random: &mut Rng,
    ) -> Result<Verdict, String> {
        let Request { path, key, .. } = &*call.request;
        let rejected = self.rejected.entry(path.clone()).or_default();
        let (verdict, takes_effect) = match random.u8(..if is_flaky { 20 } else { 1 }) {
            _ if rejected.contains(key) => (Verdict::Rejected, false),
            1 | 2 => (Verdict::NotExecuted, false),
            3 => (Verdict::Unknown, random.bool()),
            4..9 if path.starts_with("/pay") => (Verdict::Rejected, false),
            _ => (Verdict::Done, true),
        };
        rejected.extend((verdict == Verdict::Rejected).then(|| key.clone()));
        let count = self.effects.entry(path.clone()).or_default();
        let is_keyless = call.route.terms.contract == Contract::None;
        *count += u32::from(takes_effect && (is_keyless || self.honoured.insert((key.clone(), shard))));
        if *count > 1 { Err(format!("no-blind-repeat: {path} has taken effect twice")) } else { Ok(verdict) }
    }

    pub fn row(&self, id: &str) -> &Row {
        &self.rows[id]
    }

    pub fn has_effect(&self, path: &str) -> bool {
        self.effects.get(path).is_some_and(|count| *count > 0)
    }

    pub fn is_disputed(&self, id: &str) -> bool {
        self.disputed.contains(id)
    }

    /// Once everything has ended.
    pub fn check_nothing_is_lost(&self) -> Result<(), String> {
        // Of an ID with two payloads only one runs, and that may not be on the topic which feeds `crm`.
        let may_be_dismissed = |path: &str| path.strip_prefix("/crm/").is_some_and(|id| self.is_disputed(id));
        let mut due: Vec<String> = self.due.iter().filter(|path| !may_be_dismissed(path)).cloned().collect();
        for (order, events) in &self.refunds {
            let pay = format!("/pay/{order}");
            let has_tries_left = self.rejected.get(&pay).map_or(0, BTreeSet::len) < events.len();
            if self.has_effect(&pay) || has_tries_left && !self.risked.contains(order) {
                due.extend([pay, format!("/tell/{order}")]);
            }
        }
        due.iter()
            .find(|path| !self.has_effect(path))
            .map_or(Ok(()), |path| Err(format!("no-loss: {path} never happened")))
    }
}
