//! The share of the load that is sagas: their workflows, their operations, and the rules for them.

use serde_json::{Value, json};

use super::load;
use crate::support::{
    checkers::{OperationId, Violation, fingerprint},
    *,
};

/// In the order of their calls, and of their places in the journal, each with the step whose ID it sends.
/// Only `ship` is ever rejected, so it must never be undone.
const STEPS: [(&str, Option<&str>); 6] = [
    ("reserve", None),
    ("charge", Some("reserve")),
    ("ship", Some("charge")),
    ("charge/compensate", Some("charge")),
    ("reserve/compensate", Some("reserve")),
    ("ship/compensate", Some("ship")),
];
const SHIP: usize = 2;
/// The most operations that one event has.
pub const PLACES: usize = STEPS.len();

/// One event in this many is a saga. An odd number puts sagas both first and second in a key's pairs.
#[derive(Clone, Copy)]
pub struct Share(pub u64);

/// One operation of one event. A plain event has only place 0.
#[derive(Clone, Copy)]
pub struct Part {
    pub number: u64,
    pub place: usize,
}

/// The receiver rejects the last step of every other saga, each time that it is sent.
fn is_doomed(number: u64) -> bool {
    fingerprint(("doomed", number)).is_multiple_of(2)
}

/// The middle step has the other target.
fn is_step_keyed(step: &str, is_first_keyed: bool) -> bool {
    is_first_keyed != step.starts_with("charge")
}

/// What the receiver answers, and a later call must bring back.
fn id(number: u64, step: &str) -> String {
    format!("{:x}", fingerprint((number, step)))
}

impl Part {
    pub fn named(number: u64, step: &str) -> Self {
        Self { number, place: STEPS.iter().position(|(name, _)| *name == step).unwrap_or(0) }
    }

    pub fn of(call: &Call) -> Self {
        Self::named(call.number, &call.path[1..])
    }

    pub fn is_keyed(self) -> bool {
        is_step_keyed(STEPS[self.place].0, load::is_keyed(self.number))
    }

    pub fn is_rejected(self) -> bool {
        self.place == SHIP && is_doomed(self.number)
    }

    pub fn is_compensation(self) -> bool {
        self.place > SHIP
    }

    /// Both the receiver's answer and the step's outputs.
    pub fn answer(self) -> Value {
        json!({ "id": id(self.number, STEPS[self.place].0) })
    }
}

impl Share {
    pub fn is_saga(self, number: u64) -> bool {
        number.is_multiple_of(self.0)
    }

    /// Every operation that these events could have, in the order of [`Self::id`].
    pub fn parts(self, events: u64) -> impl Iterator<Item = Part> {
        let places = move |number| if self.is_saga(number) { PLACES } else { 1 };
        (0..events).flat_map(move |number| (0..places(number)).map(move |place| Part { number, place }))
    }

    pub fn id(self, Part { number, place }: Part) -> OperationId {
        number as usize + number.div_ceil(self.0) as usize * (PLACES - 1) + place
    }

    /// The state in which each operation of the event must end. It must have no others.
    pub fn ends(self, number: u64) -> &'static [&'static str] {
        match self.is_saga(number) {
            false => &["succeeded"],
            true if is_doomed(number) => &["compensated", "compensated", "failed", "succeeded", "succeeded"],
            true => &["succeeded"; 3],
        }
    }

    pub fn name(self, Part { number, place }: Part) -> String {
        if self.is_saga(number) {
            format!("{} of event {number}", STEPS[place].0)
        } else {
            format!("event {number}")
        }
    }

    /// By the receiver's log alone: each saga's calls come in their order, none twice with an effect, and
    /// each with the right ID. So an undo follows a rejection, and undoes what happened, last first.
    pub fn violations(self, log: &[Call], events: u64, is_over: bool) -> Vec<Violation> {
        let (mut next, mut found) = (vec![0; events as usize], Vec::new());
        let mut fail = |part, what: &str| {
            found.push(Violation { checker: "saga-order", detail: format!("{} {what}", self.name(part)) })
        };
        for call in log.iter().filter(|call| self.is_saga(call.number)) {
            let (part, next) = (Part::of(call), &mut next[call.number as usize]);
            if part.place >= self.ends(part.number).len() {
                fail(part, "was sent, with nothing to undo");
            } else if part.place > *next {
                fail(part, "was sent before its turn");
            } else if part.place < *next && call.took_effect {
                fail(part, "took effect after its turn");
            } else if call.took_effect || part.is_rejected() && call.status == Some(422) {
                *next = (part.place + 1).max(*next);
            }
            let about = STEPS[part.place].1.map(|step| id(part.number, step));
            if serde_json::from_str::<Value>(&call.body).unwrap()["about"].as_str() != about.as_deref() {
                fail(part, "carried the wrong output");
            }
        }
        for number in (0..events).filter(|number| is_over && self.is_saga(*number)) {
            let place = next[number as usize];
            if place < self.ends(number).len() {
                fail(Part { number, place }, "never came");
            }
        }
        found
    }
}

/// For the events of this type. A compensation goes to its step's target.
pub fn workflow(kind: &str, is_first_keyed: bool) -> Value {
    let request = |name: &str| {
        let mut json = json!({ "n": "{{ event.payload.n }}", "key": "{{ event.key }}" });
        if let Some(step) = STEPS[Part::named(0, name).place].1 {
            json["about"] = json!(format!("{{{{ steps.{step}.id }}}}"));
        }
        json!({ "path": format!("/{name}"), "json": json })
    };
    let step = |(name, _): &(&str, Option<&str>)| {
        json!({
            "name": name,
            "target": if is_step_keyed(name, is_first_keyed) { "keyed" } else { "keyless" },
            "request": request(name),
            "outputs": { "id": "response.json.id" },
            "on_reject": "fail",
            "compensate": { "request": request(&format!("{name}/compensate")) },
        })
    };
    let steps: Vec<_> = STEPS[..=SHIP].iter().map(step).collect();
    json!({ "match": { "type": kind }, "pause_after": "never", "steps": steps })
}

#[test]
fn each_saga_rule_can_fail() {
    let call = |number, place: usize| Call {
        number,
        kafka_key: String::new(),
        path: format!("/{}", STEPS[place].0),
        idempotency_key: None,
        authorization: None,
        body: json!({ "about": STEPS[place].1.map(|step| id(number, step)) }).to_string(),
        attempt: 2,
        took_effect: !Part { number, place }.is_rejected(),
        arrived: std::time::Instant::now(),
        status: Some(422),
        answered_at: None,
    };
    let first_finding = |number: u64, log: &[Call]| {
        let mut found = Share(1).violations(log, number + 1, true).into_iter().map(|it| it.detail);
        let own = format!(" of event {number} ");
        found.find(|it| it.contains(&own)).map(|it| it.replace(&own, " ")).unwrap_or_default()
    };
    let [sound, doomed] = [false, true].map(|doomed| (0..).find(|it| is_doomed(*it) == doomed).unwrap());
    for (number, places, finding) in [
        (sound, &[0, 1, 2][..], ""),
        (doomed, &[0, 1, 2, 2, 3, 4], ""),
        (sound, &[1, 0, 2], "charge was sent before its turn"),
        (sound, &[0, 1, 1, 2], "charge took effect after its turn"),
        (sound, &[0, 1], "ship never came"),
        (sound, &[0, 1, 2, 3], "charge/compensate was sent, with nothing to undo"),
        (doomed, &[0, 1, 2, 5], "ship/compensate was sent, with nothing to undo"),
        (doomed, &[0, 1, 3], "charge/compensate was sent before its turn"),
        (doomed, &[0, 1, 2, 4, 3], "reserve/compensate was sent before its turn"),
        (doomed, &[0, 1, 2, 3, 4, 4], "reserve/compensate took effect after its turn"),
        (doomed, &[0, 1, 2, 3], "reserve/compensate never came"),
    ] {
        let log: Vec<_> = places.iter().map(|place| call(number, *place)).collect();
        assert_eq!(first_finding(number, &log), finding, "{places:?}");
    }
    let log = [call(sound, 0), Call { body: call(doomed, 1).body, ..call(sound, 1) }];
    assert_eq!(first_finding(sound, &log), "charge carried the wrong output");
}
