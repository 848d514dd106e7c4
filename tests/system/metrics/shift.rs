//! A bad night on call: a bit of everything that the dashboards show.

use ring::hmac;

use super::*;
use crate::admin::{Admin, wait_for_stop};

const SECRET: &str = "a-secret-of-the-provider";

/// Each event's number and workflow, and the answer to its first call. Status 0 takes effect and
/// loses the reply.
const EVENTS: [(u64, &str, u16); 12] = [
    (0, "keyed", 200),
    (1, "keyed", 429),
    (2, "keyed", 0),
    (3, "keyed", 422),
    (4, "keyed", 422),
    (5, "looked-up", 0),
    (6, "hooked", 0),
    (7, "hooked", 0),
    (8, "bare", 0),
    (9, "bare", 0),
    (10, "bare", 0),
    (11, "keyed", 422),
];
pub const DUPLICATES: usize = 3;

pub struct Shift {
    pub scene: Scene,
    pub oncebox: Instance,
    /// Its shard is going to stop.
    doomed_topic: String,
    _dead_target: Receiver,
}

fn event(number: u64, workflow: &str) -> Record {
    Record::event(number, &format!("key-{number}")).with_header("eventType", workflow)
}

impl Shift {
    /// Nothing has happened yet, and Oncebox is not started.
    pub fn new() -> Self {
        let (scene, dead_target) =
            (Scene::one_partition("shift", Mode::Keyed), Receiver::refusing(Mode::Keyless));
        let [doomed_topic, beats] = ["doomed", "beats"].map(|label| format!("{}.{label}", scene.name));
        [&doomed_topic, &beats].into_iter().for_each(|topic| scene.kafka.create_topic(topic, 1));
        scene.kafka.produce(&beats, events(0..1, 1));
        scene.receiver.script(|call| match EVENTS.iter().find(|it| it.0 == call.number) {
            None => Behaviour::accept().with_body(r#"{"found":true}"#.into()).taking_effect(false),
            Some(_) if call.attempt > 1 => Behaviour::accept(),
            Some((.., 0)) => Behaviour::accept_and_reset(),
            Some((.., status)) => Behaviour::status(*status),
        });
        let workflow = |name: &str, target: &str, mut step: Value| {
            merge(&mut step, json!({ "name": "send", "target": target, "request": { "path": "/effects" } }));
            json!({ "match": { "type": name }, "steps": [step] })
        };
        let lookup = json!({ "lookup": {
            "path": "/seen/{{ event.payload.n }}",
            "found": "response.json.found == true",
            "absent": "response.json.found == false",
            "lag": "0s",
            "initial": "50ms",
        } });
        let confirm = json!({
            "request": { "json": { "n": "{{ event.payload.n }}", "key": "{{ event.key }}", "ref": "{{ op.id }}" } },
            "confirm": {
                "webhook": "provider",
                "operation": "webhook.json.ref",
                "succeeded": "webhook.json.paid",
                "deadline": "1h",
            },
        });
        let oncebox = scene.instance(json!({
            "kafka": { "topics": [scene.topic, doomed_topic], "heartbeats": [beats, unique("nowhere")] },
            "webhooks": { "endpoints": { "provider": { "verify": "github", "secret": SECRET } } },
            "targets": {
                "api": { "timeout": "1m", "pause_after": 100 },
                "keyless": { "type": "http", "url": scene.receiver.url(), "pause_after": 100, "owner": "payments" },
                "dead": { "type": "http", "url": dead_target.url(), "owner": "mail" },
            },
            "workflows": {
                "deliver": null,
                "keyed": workflow("keyed", "api", json!({})),
                "looked-up": workflow("looked-up", "keyless", lookup),
                "hooked": workflow("hooked", "keyless", confirm),
                "bare": workflow("bare", "keyless", json!({})),
                "mail": workflow("mail", "dead", json!({})),
            },
        }));
        Self { scene, oncebox, doomed_topic, _dead_target: dead_target }
    }

    pub fn stop_a_shard(&mut self) {
        self.oncebox.wait_until_ready();
        Admin::of(&self.scene.kafka).grow(&self.doomed_topic, 2);
        wait_for_stop(&mut self.oncebox, "PARTITIONS_CHANGED");
        self.scene.kafka.produce(&self.doomed_topic, (100..110).map(|number| event(number, "keyed")));
    }

    /// Leaves held: 4 (rejected, and assigned to a stranger), 10 (in doubt) and an invalid record.
    /// Leaves 7 uncertain, the target `dead` paused by its failures, and `keyed` by a person.
    pub fn work(&mut self) {
        let events = EVENTS.map(|(number, workflow, _)| event(number, workflow));
        let mails = (20..30).map(|number| event(number, "mail"));
        let invalid = event(30, "keyed").without_header("id");
        self.scene.produce(events.iter().chain(&events[..DUPLICATES]).cloned().chain(mails).chain([invalid]));
        self.oncebox.wait_for_counts(&[
            ("/operations/succeeded", 4),
            ("/operations/held", 7),
            ("/operations/uncertain", 2),
        ]);

        let body: Value = serde_json::from_str(&self.scene.receiver.calls_for(6)[0].body).unwrap();
        let paid = json!({ "ref": body["ref"], "paid": true });
        let tag =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()), paid.to_string().as_bytes());
        let (signature, url) =
            (format!("sha256={}", hex::encode(tag)), self.oncebox.url() + "/webhooks/provider");
        let answer = http_with(&[("x-hub-signature-256", &signature)], "POST", &url, Some(&paid)).unwrap();
        assert_eq!(answer.status, 200, "{answer:?}");

        let held = self.oncebox.list("held");
        for (number, mut decision) in [
            (3, json!({ "action": "retry" })),
            (4, json!({ "action": "assign", "owner": "ada@example.com" })),
            (8, json!({ "action": "confirm" })),
            (9, json!({ "action": "cancel" })),
            (11, json!({ "action": "correct", "fields": { "key": "mended" } })),
        ] {
            let key = text(held.iter().find(|it| it["event_id"] == event_id(number)).unwrap(), "key");
            decision["reason"] = json!("a test");
            self.post(&format!("/v1/operations/{key}/resolve"), &decision);
        }
        self.oncebox.wait_for_counts(&[("/operations/succeeded", 8)]);
        self.post("/v1/pause", &json!({ "workflow": "keyed", "reason": "a test" }));
    }

    fn post(&self, path: &str, body: &Value) {
        let answer = self.oncebox.ask("POST", path, Some(body)).unwrap();
        assert_eq!(answer.status, 200, "{body}: {answer:?}");
    }
}
