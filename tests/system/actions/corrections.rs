//! `correct`: other bytes under another key.

use serde_json::{Value, json};

use super::{key_of_the, refused, resolve};
use crate::support::*;

fn order(more: Value) -> Value {
    let send = |path: &str| {
        let json = json!({ "n": "{{ event.payload.n }}", "key": "{{ event.key }}", "total": "{{ event.payload.total }}" });
        json!({ "path": path, "json": json })
    };
    let step = |name: &str| {
        let undo = json!({ "request": send(&format!("/undo-{name}")) });
        json!({ "name": name, "target": "api", "request": send(&format!("/{name}")), "compensate": undo })
    };
    let mut deliver = json!({ "steps": [step("reserve"), step("charge"), step("ship")] });
    merge(&mut deliver, more);
    json!({ "workflows": { "deliver": deliver } })
}

fn totals(receiver: &Receiver, number: u64) -> Vec<String> {
    let total = |call: &Call| serde_json::from_str::<Value>(&call.body).unwrap()["total"].to_string();
    receiver.calls_for(number).iter().map(|call| format!("{} {}", call.path, total(call))).collect()
}

#[test]
fn corrected_fields_count_from_that_step_on_and_each_undo_matches_what_was_sent() {
    let scene = Scene::one_partition("correct", Mode::Keyed);
    scene.receiver.script(|call| match (call.number, call.path.as_str()) {
        (0, "/charge") if call.body.contains("-5") => Behaviour::status(422),
        (0, "/ship") => Behaviour::status(422),
        _ => Behaviour::accept(),
    });
    scene.produce([
        Record::event(0, "a").with_field("total", -5),
        Record::event(1, "a").with_field("total", 1),
    ]);
    let mut oncebox = scene.instance(order(json!({ "correctable": ["total", "address"] })));
    oncebox.drain();
    let old = key_of_the(&oncebox, "held");
    for (set, code) in
        [("n=7", "FIELD_NOT_CORRECTABLE"), ("address.zip=1", "BAD_REQUEST"), ("total.x=1", "BAD_REQUEST")]
    {
        assert_eq!(resolve(&oncebox, &[&old, "correct", "--set", set]), refused(code), "{set}");
    }
    let answer = resolve(&oncebox, &[&old, "correct", "--set", "total=7654321.10"]).unwrap();
    assert_eq!(resolve(&oncebox, &[&old, "correct", "--set", "total=6"]), refused("STALE"));

    std::fs::remove_dir_all(oncebox.path("data")).unwrap();
    oncebox.drain();
    resolve(&oncebox, &[&key_of_the(&oncebox, "held"), "compensate"]).unwrap();
    oncebox.drain();
    assert_eq!(
        totals(&scene.receiver, 0),
        [
            "/reserve -5",
            "/charge -5",
            "/charge 7654321.10",
            "/ship 7654321.10",
            "/undo-charge 7654321.10",
            "/undo-reserve -5"
        ]
    );
    assert_eq!(totals(&scene.receiver, 1), ["/reserve 1", "/charge 1", "/ship 1"]);
    let log = scene.receiver.log();
    assert_eq!(
        [&log[1], &log[2]].map(|it| it.idempotency_key.as_deref().unwrap()),
        [&old, text(&answer, "key")]
    );
    assert_ne!(text(&answer, "key"), old);
    assert_eq!(log[6].number, 1, "the key's next event waits for the correction");
    assert_eq!(key_of_the(&oncebox, "cancelled"), old);
    let journal = scene.kafka.read(&scene.journal_topic());
    assert!(
        journal.len() > 5
            && journal.iter().all(|it| !String::from_utf8_lossy(&it.record.value).contains("7654321"))
    );
}

#[test]
fn a_correction_that_could_repeat_an_effect_or_pass_for_a_repeat_is_refused() {
    let scene = Scene::one_partition("uncorrectable", Mode::Keyless);
    scene.receiver.script(|call| match (call.number, call.attempt) {
        (0, 1) => Behaviour::status(500),
        (1, 1) => Behaviour::status(422),
        _ => Behaviour::accept(),
    });
    scene.produce([Record::event(0, "a"), Record::event(1, "b")]);
    let mut deliver = workflow(json!({ "path": "/effects" }));
    (deliver["steps"][0]["key"], deliver["identity"]) =
        (json!("order-{{ event.id }}"), json!("{{ event.payload.n }}"));
    let mut oncebox = scene.instance(json!({ "workflows": { "deliver": deliver } }));
    oncebox.drain();
    let held = oncebox.list("held");
    let (doubtful, rejected) = (text(&held[0], "key"), text(&held[1], "key"));
    for (args, code) in [
        (&[doubtful, "correct"][..], "RISK_NOT_ACCEPTED"),
        (&[rejected, "correct", "--set", "key=c"], "WRONG_ACTION"),
        (&[rejected, "correct", "--set", "n=9"], "FIELD_NOT_CORRECTABLE"),
        (&[rejected, "correct", "--set", "kye=c"], "BAD_REQUEST"),
        (&[rejected, "retry", "--set", "key=c"], "BAD_REQUEST"),
    ] {
        assert_eq!(resolve(&oncebox, args), refused(code), "{args:?}");
    }
    oncebox.drain();
    assert_eq!((scene.receiver.requests(), oncebox.list("held")), (2, held));
}

#[test]
fn erasing_reaches_corrected_fields() {
    let scene = Scene::one_partition("erase-fields", Mode::Keyed);
    scene.receiver.script(|_| Behaviour::status(422));
    scene.produce([Record::event(0, "a").with_field("email", "none")]);
    let mut oncebox = scene.instance(json!({}));
    oncebox.drain();
    resolve(&oncebox, &[&key_of_the(&oncebox, "held"), "correct", "--set", "email=ada@example.com"]).unwrap();
    let is_stored = |oncebox: &Instance| {
        let mut files = files_under(&oncebox.path("data")).into_iter();
        files.any(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains("ada@example.com"))
    };
    assert!(is_stored(&oncebox));
    oncebox.cli(&["erase", "--key", "a", "--yes", "--reason", "asked"]);
    oncebox.drain();
    assert!(!is_stored(&oncebox));
    assert_eq!((text(&oncebox.list("held")[0], "code"), scene.receiver.requests()), ("RECORD_ERASED", 1));
}
