//! Workflows with a list, a wait, a batch and a Kafka record, and a shop that keeps its own books of them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Behaviour, Call, Instance, Mode, Receiver, Record};

/// The item that the shop refuses.
pub const BAD: &str = "bad";

/// It honours keys: a repeat gets the first answer, and does nothing.
pub struct Shop {
    pub receiver: Receiver,
    books: Arc<Mutex<Books>>,
}

#[derive(Default)]
pub struct Books {
    /// By event, in order.
    pub effects: BTreeMap<u64, Vec<String>>,
    pub count: usize,
    /// Reminders that came before their time, and keys that came with other bytes.
    pub violations: Vec<String>,
    pub lost_replies: usize,
    pub largest_batch: usize,
    /// By key: the request's body, and the answer's status and body.
    answers: HashMap<String, (String, u16, String)>,
}

pub fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

impl Shop {
    /// `spoil` may change how each answer is given.
    pub fn open(mut spoil: impl FnMut(&mut Books, Behaviour) -> Behaviour + Send + 'static) -> Self {
        let (receiver, books) = (Receiver::start(Mode::Keyed), Arc::<Mutex<Books>>::default());
        let own = books.clone();
        receiver.script(move |call| {
            let mut books = own.lock();
            let (status, body) = books.answer(call);
            spoil(&mut books, Behaviour::status(status).with_body(body))
        });
        Self { receiver, books }
    }

    /// It drops this many of a hundred replies.
    pub fn losing(percent: u8) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        Self::open(move |books, answer| {
            let is_lost = random.u8(..100) < percent;
            books.lost_replies += usize::from(is_lost);
            if is_lost { Behaviour::accept_and_reset() } else { answer }
        })
    }

    pub fn books(&self) -> parking_lot::MutexGuard<'_, Books> {
        self.books.lock()
    }

    /// Its targets and workflows. Failed orders are reported on the topic `failures`.
    pub fn config(&self, failures: &str) -> Value {
        let body = |what: &str| json!({ "n": "{{ event.payload.n }}", "what": what });
        let rule = json!({ "when": "result.status == 400", "verdict": "rejected" });
        json!({
            "targets": {
                "shop": {
                    "type": "http", "url": self.receiver.url(), "timeout": "2s",
                    "idempotency": { "header": "Idempotency-Key", "window": "24h" },
                    "retry": { "attempts": 100, "initial": "20ms", "max": "500ms" },
                },
                "bus": { "type": "kafka", "timeout": "2s", "lag": "1s", "retry": { "attempts": 100, "max": "1s" } },
            },
            "workflows": {
                "order": {
                    "match": { "type": "Ordered" },
                    "steps": [{
                        "name": "reserve", "for_each": "event.payload.items", "target": "shop", "on_reject": "fail",
                        "request": { "path": "/reserved", "json": body("{{ item.sku }}") },
                        "outputs": { "id": "response.json.id" },
                        "compensate": { "request": { "path": "/released", "json": body("{{ steps.reserve.id }}") } },
                    }],
                    "on_failure": [{ "name": "report", "target": "bus", "message": { "topic": failures, "json": {
                        "n": "{{ event.payload.n }}", "step": "{{ failure.step }}", "index": "{{ failure.index }}",
                        "code": "{{ failure.code }}", "why": "{{ failure.response.json.why }}",
                    } } }],
                },
                "remind": {
                    "match": { "type": "Invoiced" },
                    "steps": [
                        { "name": "later", "wait": { "until": "event.payload.due" }, "unless": { "type": "Settled" } },
                        { "name": "send", "target": "shop",
                          "request": { "path": "/reminded", "json": body("{{ event.payload.due }}") } },
                    ],
                },
                "track": {
                    "match": { "type": "Viewed" },
                    "steps": [{
                        "name": "track", "target": "shop",
                        "request": { "path": "/tracked", "json": body("{{ event.payload.what }}") },
                        "batch": { "json": { "events": "{{ batch.items }}" }, "results": "response.json.results", "rules": rule },
                    }],
                },
            },
        })
    }
}

impl Books {
    fn answer(&mut self, call: &Call) -> (u16, String) {
        let key = call.idempotency_key.clone().expect("a key");
        if let Some((first, status, body)) = self.answers.get(&key) {
            self.violations.extend((*first != call.body).then(|| format!("{key} came with other bytes")));
            return (*status, body.clone());
        }
        let request: Value = serde_json::from_str(&call.body).unwrap();
        let (status, body) = match request["events"].as_array() {
            Some(items) => {
                self.largest_batch = self.largest_batch.max(items.len());
                let results = items
                    .iter()
                    .map(|item| json!({ "status": if self.take(call, item) { 200 } else { 400 } }));
                (200, json!({ "results": results.collect::<Vec<_>>() }))
            }
            None if self.take(call, &request) => {
                (200, json!({ "id": format!("r-{}", request["what"].as_str().unwrap_or("")) }))
            }
            None => (422, json!({ "why": "out of stock" })),
        };
        self.answers.insert(key, (call.body.clone(), status, body.to_string()));
        (status, body.to_string())
    }

    fn take(&mut self, call: &Call, item: &Value) -> bool {
        let (number, what) = (item["n"].as_u64().expect("a number"), &item["what"]);
        if what.as_u64().is_some_and(|due_ms| now_ms() < due_ms) {
            self.violations.push(format!("event {number} came early"));
        }
        if what != BAD {
            let effect = format!("{} {}", &call.path[1..], what.as_str().unwrap_or_default());
            self.effects.entry(number).or_default().push(effect.trim().to_owned());
            self.count += 1;
        }
        what != BAD
    }

    /// Each event has had just these effects.
    #[track_caller]
    pub fn assert_are(&self, expected: impl IntoIterator<Item = (u64, Vec<String>)>) {
        let expected: BTreeMap<_, _> =
            expected.into_iter().filter(|(_, effects)| !effects.is_empty()).collect();
        for number in expected.keys().chain(self.effects.keys()) {
            assert_eq!(self.effects.get(number), expected.get(number), "event {number}");
        }
        assert_eq!(self.violations, [""; 0]);
    }
}

/// Acts for a person, and says in how many cases. An item whose refusal was lost is held when its resend is refused,
/// since that does not show what the first attempt did. Nothing else on the topic may be held.
pub fn retry_doubted_refusals(oncebox: &Instance, topic: &str) -> usize {
    // Either command can meet a shard that is changing hands. The caller asks again.
    let held = oncebox.try_cli(&["list", "--json", "--state", "held", "--topic", topic]).stdout;
    let retry = |row: &Value| {
        let case = json!([row["step"], row["code"], row["may_have_happened"]]);
        assert_eq!(case, json!(["reserve", "REJECTED", true]), "{row}");
        let key = row["key"].as_str().unwrap();
        oncebox
            .try_cli(&["resolve", key, "retry", "--accept-risk", "--reason", "no such item"])
            .status
            .success()
    };
    serde_json::Deserializer::from_slice(&held).into_iter().map(Result::unwrap).filter(retry).count()
}

fn typed(number: u64, key: &str, kind: &str) -> Record {
    Record::event(number, key).with_header("eventType", kind)
}

/// With the effects that it should have. The shop refuses the item at `bad`.
pub fn order(number: u64, key: &str, items: usize, bad: Option<usize>) -> (Record, Vec<String>) {
    let sku = |index| json!({ "sku": if Some(index) == bad { BAD.to_owned() } else { format!("s{index}") } });
    let reserved = (0..bad.unwrap_or(items)).map(|index| format!("reserved s{index}"));
    let released = (0..bad.unwrap_or(0)).rev().map(|index| format!("released r-s{index}"));
    let record = typed(number, key, "Ordered").with_field("items", (0..items).map(sku).collect::<Vec<_>>());
    (record, reserved.chain(released).collect())
}

pub fn invoice(number: u64, key: &str, due_ms: u64) -> Record {
    typed(number, key, "Invoiced").with_field("due", due_ms)
}

pub fn settlement(number: u64, key: &str) -> Record {
    typed(number, key, "Settled")
}

pub fn view(number: u64, key: &str, is_bad: bool) -> (Record, Vec<String>) {
    let record = typed(number, key, "Viewed").with_field("what", if is_bad { BAD } else { "page" });
    (record, Vec::from_iter((!is_bad).then(|| "tracked page".to_owned())))
}
