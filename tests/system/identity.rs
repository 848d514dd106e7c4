//! A business identity makes one effect of several events.

use serde_json::{Value, json};

use crate::support::*;

/// The receiver knows an effect by its `call`, so that two events can ask for the very same.
fn config() -> Value {
    let body = json!({ "n": "{{ event.payload.call }}", "key": "{{ event.key }}", "amount": "{{ event.payload.amount }}" });
    let mut deliver = workflow(json!({ "path": "/effects", "json": body }));
    deliver["identity"] = json!(["{{ event.payload.tenant }}", "call-{{ event.payload.call }}"]);
    json!({ "workflows": { "deliver": deliver } })
}

fn intent(number: u64, tenant: &str, call: u64, amount: u64) -> Record {
    Record::event(number, "customer")
        .with_field("tenant", tenant)
        .with_field("call", call)
        .with_field("amount", amount)
}

fn amounts(receiver: &Receiver) -> Vec<(u64, u64)> {
    let amount = |call: &Call| serde_json::from_str::<Value>(&call.body).unwrap()["amount"].as_u64().unwrap();
    receiver.log().iter().filter(|call| call.took_effect).map(|call| (call.number, amount(call))).collect()
}

#[test]
fn one_intent_makes_one_effect_and_other_requests_make_a_conflict() {
    let scene = Scene::new("identity", Mode::Keyless);
    scene.produce([
        intent(0, "acme", 1, 10),
        intent(1, "acme", 1, 10),
        intent(2, "acme", 1, 99),
        intent(3, "other", 1, 10),
    ]);
    let mut oncebox = scene.instance(config());
    oncebox.drain();
    assert_eq!(
        amounts(&scene.receiver),
        [(1, 10), (1, 10)],
        "the conflict keeps back nothing, and equal requests of two tenants are two"
    );
    assert_eq!(text(&oncebox.show(&event_id(1))[0]["problem"], "code"), "SAME_IDENTITY");

    std::fs::remove_dir_all(oncebox.path("data")).unwrap();
    scene.produce([intent(4, "acme", 1, 10), intent(1, "acme", 1, 10), intent(5, "acme", 1, 50)]);
    oncebox.start();
    oncebox.wait_for_counts(&[("/operations/skipped", 2), ("/operations/held", 2), ("/duplicates", 1)]);
    let held = oncebox.list("held");
    assert_eq!([text(&held[0], "code"), text(&held[1], "code")], ["IDENTITY_CONFLICT"; 2]);
    assert!(
        !oncebox
            .try_cli(&["resolve", text(&held[0], "key"), "retry", "--reason", "why not"])
            .status
            .success()
    );
    oncebox.resolve(text(&held[0], "key"), "accept");
    oncebox.resolve(text(&held[1], "key"), "dismiss");
    oncebox.wait_for_counts(&[("/operations/succeeded", 3), ("/operations/cancelled", 1)]);
    assert_eq!(amounts(&scene.receiver), [(1, 10), (1, 10), (1, 99)]);
}

#[test]
fn a_step_whose_turn_depends_on_an_output_is_compared_too() {
    let scene = Scene::one_partition("identity_when", Mode::Keyless);
    scene.produce([intent(0, "acme", 1, 10), intent(1, "acme", 1, 99)]);
    let mut config = config();
    let steps = &mut config["workflows"]["deliver"]["steps"];
    let mut pay = steps[0].take();
    pay["when"] = json!("steps.ask.status == 200");
    let request = json!({ "path": "/ask", "body": "" });
    *steps = json!([{ "name": "ask", "target": "api", "request": request, "outputs": { "status": "response.status" } }, pay]);
    let mut oncebox = scene.instance(config);
    oncebox.drain();
    assert_eq!((text(&oncebox.list("held")[0], "code"), scene.receiver.requests()), ("IDENTITY_CONFLICT", 2));
}

#[test]
fn an_identity_holds_across_shards() {
    let scene = Scene::new("identity_shards", Mode::Keyless);
    scene.produce(
        (0..16).map(|number| Record { key: format!("key-{number}"), ..intent(number, "acme", 1, 10) }),
    );
    let mut config = config();
    config["workflows"]["deliver"]["steps"][0]["request"]["json"]["key"] = json!("the same");
    scene.instance(config).drain();

    let shards = scene.kafka.end_offsets(&scene.topic).iter().filter(|end| **end > 0).count();
    assert!(shards > 1);
    assert_eq!((scene.receiver.requests(), scene.receiver.effects()), (1, 1));
}

#[test]
fn an_identity_with_an_empty_or_missing_value_is_held_before_any_call() {
    let scene = Scene::one_partition("identity_empty", Mode::Keyless);
    let keyed = |key: &str, record: Record| Record { key: key.to_owned(), ..record };
    scene.produce([
        keyed("a", intent(0, " ", 1, 10)),
        keyed("b", intent(1, "acme", 1, 10).with_field("call", "")),
        keyed("c", intent(2, "acme", 1, 10).with_field("tenant", Value::Null)),
        Record::event(3, "d"),
    ]);
    let mut oncebox = scene.instance(config());
    oncebox.drain();
    let held = oncebox.list("held");
    let codes: Vec<_> = held.iter().map(|held| text(held, "code")).collect();
    assert_eq!(codes, ["IDENTITY_INVALID", "IDENTITY_INVALID", "TEMPLATE_FAILED", "TEMPLATE_FIELD_MISSING"]);
    assert_eq!(scene.receiver.requests(), 0);

    oncebox.configure(json!({ "workflows": { "deliver": { "identity": "always" } } }));
    let refused = oncebox.try_cli(&["check"]);
    assert!(String::from_utf8_lossy(&refused.stderr).contains("identity: is the same for every event"));
}
