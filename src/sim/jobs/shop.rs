//! The targets of the jobs: an HTTP API and a topic, with their own books.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use super::rows::LAG_MS;
use crate::{
    engine::Call,
    model::{OperationKey, Reply, Request, Response, Verdict},
};

#[derive(Clone, Copy)]
pub struct Manner {
    /// It gives a key's first answer again, and does nothing.
    pub is_keyed: bool,
    /// It judges each item of a batch. Otherwise one bad item has it refuse them all.
    pub has_results: bool,
}

pub struct Effect {
    pub row: u64,
    pub what: String,
    pub at_ms: u64,
}

pub struct Shop {
    manner: Manner,
    pub effects: Vec<Effect>,
    /// By the key that it was given.
    requests: BTreeMap<String, Request>,
    answers: BTreeMap<String, Reply>,
    /// What a person would find: each operation that it has accepted, and when.
    pub accepted: BTreeMap<OperationKey, (u64, Value)>,
    pub seen: BTreeSet<&'static str>,
}

fn answer(verdict: Verdict, status: u16, body: &Value) -> Reply {
    Reply::answered(verdict, Response { status, body: body.to_string().into(), ..Response::default() })
}

impl Shop {
    pub fn new(manner: Manner) -> Self {
        let (effects, requests, answers, accepted, seen) = Default::default();
        Self { manner, effects, requests, answers, accepted, seen }
    }

    pub fn serve(&mut self, call: &Call, now_ms: u64, random: &mut Rng) -> Result<Reply, String> {
        let request = &*call.request;
        if call.is_lookup() {
            let shows = self.accepted.get(&call.key).is_some_and(|(at_ms, _)| at_ms + LAG_MS <= now_ms);
            self.seen.extend(shows.then_some("record found"));
            return Ok(answer(Verdict::Done, if shows { 200 } else { 404 }, &json!({})));
        }
        match self.requests.insert(request.key.clone(), request.clone()) {
            Some(first) if first != *request => {
                return Err(format!("key {} came with other bytes", request.key));
            }
            first => self.seen.extend(first.and(call.batch.as_ref()).map(|_| "batch resent")),
        }
        let is_keyed = self.manner.is_keyed && request.method != "PRODUCE";
        if let Some(first) = self.answers.get(&request.key).filter(|_| is_keyed) {
            return Ok(first.clone());
        }
        let body: Value = serde_json::from_slice(&request.body).expect("it is JSON");
        let items = body.as_array().cloned().unwrap_or_else(|| vec![body.clone()]);
        let judges_items = self.manner.has_results && body.is_array();
        let reply = if !judges_items && items.iter().any(|item| item["what"] == "bad") {
            self.seen.extend((items.len() > 1).then_some("batch split"));
            answer(Verdict::Rejected, 422, &json!("no"))
        } else {
            // A person who confirms a batch could not tell which items were put off.
            let may_put_off = judges_items && is_keyed;
            let results =
                items.iter().map(|item| self.take(request, item, may_put_off && random.u8(..6) == 0, now_ms));
            let results: Vec<Value> = results.collect();
            let result = if body.is_array() { results.into() } else { results[0].clone() };
            self.accepted
                .insert(call.batch.as_ref().map_or(call.key, |batch| batch.key), (now_ms, result.clone()));
            answer(Verdict::Done, 200, &result)
        };
        self.answers.insert(request.key.clone(), reply.clone());
        Ok(reply)
    }

    fn take(&mut self, request: &Request, item: &Value, is_put_off: bool, at_ms: u64) -> Value {
        let (row, what) = (item["row"].as_u64().expect("a row"), item["what"].as_str().expect("a text"));
        if what == "bad" || is_put_off {
            self.seen.extend(is_put_off.then_some("item retried"));
            return json!(if is_put_off { "later" } else { "bad" });
        }
        let verb = match &*request.path {
            "/reserve" => "reserved",
            "/release" => "released",
            "/ship" => "shipped",
            "/remind" => "reminded",
            "/track" => "tracked",
            _ => "reported",
        };
        self.effects.push(Effect { row, what: format!("{verb} {what}"), at_ms });
        json!({ "id": format!("id-{what}") })
    }
}
