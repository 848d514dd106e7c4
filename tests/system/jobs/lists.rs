use std::time::Duration;

use serde_json::json;

use super::*;
use crate::support::jobs::{order, retry_doubted_refusals};

#[test]
#[ignore = "twenty restarts: tests/run full"]
fn a_refused_item_undoes_the_others_once_through_twenty_kills() {
    let shop = Shop::open(|_, answer| answer.after_ms(20));
    let (scene, config, failures) = scene("items", 1, &shop);
    let (record, effects) = order(0, "a", 200, Some(149));
    scene.produce([record]);
    let (mut oncebox, mut random) = (scene.instance(config), fastrand::Rng::with_seed(1));
    let mut counts: Vec<usize> = (0..19).map(|_| random.usize(1..298)).chain([298]).collect();
    counts.sort_unstable();
    for count in counts {
        oncebox.start();
        wait_until("the next kill's turn", || shop.books().count >= count);
        oncebox.kill();
    }
    oncebox.start();
    wait_within(Duration::from_secs(300), "the report", || {
        retry_doubted_refusals(&oncebox, &scene.topic);
        (!scene.kafka.read(&failures).is_empty()).then_some(())
    });
    oncebox.wait_for_counts(&[("/operations/compensated", 149), ("/operations/succeeded", 150)]);
    shop.books().assert_are([(0, effects)]);
    assert!(shop.receiver.requests() > 299, "no kill met a call");
    let reports = scene.kafka.read(&failures);
    let [report] = &reports[..] else { panic!("{reports:?}") };
    let expected =
        json!({ "n": 0, "step": "reserve", "index": 149, "code": "REJECTED", "why": "out of stock" });
    assert_eq!(serde_json::from_slice::<Value>(&report.record.value).unwrap(), expected);
}

fn reserve() -> Value {
    json!({
        "name": "reserve", "target": "api", "for_each": "event.payload.items",
        "request": { "path": "/reserve", "json": ["{{ index }}", "{{ item }}"] },
        "outputs": { "id": "response.json.id" },
    })
}

fn numbering() -> Receiver {
    let (receiver, mut ids) = (Receiver::start(Mode::Keyed), 0..);
    receiver.script(move |call| match call.body.contains("bad") {
        true => Behaviour::status(422),
        false => Behaviour::accept().with_body(json!({ "id": ids.next() }).to_string()),
    });
    receiver
}

fn with_items(number: u64, items: Value) -> Record {
    Record::event(number, &number.to_string()).with_field("items", items)
}

#[test]
fn later_steps_see_a_list_without_the_skipped_items() {
    let (receiver, mut step) = (numbering(), reserve());
    step["when"] = json!("item != 'gift'");
    let seen = json!(["{{ steps.reserve }}", "{{ steps.reserve.id }}", "{{ steps.reserve | length }}"]);
    let ship = json!({ "name": "ship", "target": "api", "request": { "path": "/ship", "json": seen } });
    let mut oncebox = without_kafka(&receiver, json!({ "steps": [step, ship] }));
    oncebox.run_records([with_items(0, json!(["a", "gift", "a"]))]);
    oncebox.run_records([with_items(1, json!([]))]);
    let expected = [
        r#"/reserve [0,"a"]"#,
        r#"/reserve [2,"a"]"#,
        r#"/ship [[{"id":0},{"id":1}],[0,1],2]"#,
        "/ship [[],[],0]",
    ];
    assert_eq!(bodies(&receiver), expected);
    assert_eq!(receiver.effects(), 4, "each has a key of its own");
}

#[test]
fn a_thousand_items_run_and_anything_longer_or_else_is_held_before_any_call() {
    let receiver = numbering();
    let mut oncebox = without_kafka(&receiver, json!({ "steps": [reserve()] }));
    let wrong = [json!(vec![0; 1_001]), json!("abc"), json!({ "a": 1 }), Value::Null];
    oncebox.run_records(
        (0..).zip(wrong).map(|(number, items)| with_items(number, items)).chain(events(4..5, 1)),
    );
    let codes = ["LIST_INVALID", "LIST_INVALID", "LIST_INVALID", "LIST_INVALID", "TEMPLATE_FIELD_MISSING"];
    assert_eq!(oncebox.codes("held"), (0..).zip(codes.map(String::from)).collect::<Vec<_>>());
    assert_eq!(receiver.requests(), 0);
    oncebox.run_records([with_items(5, json!(vec![0; 1_000]))]);
    assert_eq!(receiver.effects(), 1_000);
    assert_eq!(oncebox.show(&event_id(5))[999]["item"], json!({ "index": 999, "count": 1_000 }));
}

#[test]
fn items_that_would_share_a_key_are_held_before_any_call() {
    let (receiver, mut step) = (numbering(), reserve());
    step["key"] = json!("{{ event.id }}-{{ item }}");
    let mut oncebox = without_kafka(&receiver, json!({ "steps": [step] }));
    oncebox.run_records([with_items(0, json!(["a", "b", "a"])), with_items(1, json!(["a", "b"]))]);
    assert_eq!((oncebox.codes("held"), receiver.effects()), (vec![(0, "LIST_INVALID".to_owned())], 2));
}

#[test]
fn a_corrected_item_goes_on_with_the_rest_of_its_list() {
    let receiver = numbering();
    let mut oncebox = without_kafka(&receiver, json!({ "steps": [reserve()] }));
    oncebox.run_records([with_items(0, json!(["a", "bad", "c"]))]);
    let held = oncebox.list("held");
    oncebox.cli(&["resolve", key_of(&held[0]), "correct", "--set", "items.1=b", "--reason", "a typo"]);
    oncebox.run_records([]);
    let expected =
        [r#"[0,"a"]"#, r#"[1,"bad"]"#, r#"[1,"b"]"#, r#"[2,"c"]"#].map(|body| format!("/reserve {body}"));
    assert_eq!(bodies(&receiver), expected);
}

#[test]
fn a_reported_failure_leaves_its_identity_free_and_a_success_reports_nothing() {
    let (receiver, mut step) = (numbering(), reserve());
    step["on_reject"] = json!("fail");
    let said = json!(["{{ failure.step }}", "{{ failure.code }}", "{{ failure.response.status }}"]);
    let tell = json!({ "name": "tell", "target": "api", "request": { "path": "/tell", "json": said } });
    let mut oncebox = without_kafka(
        &receiver,
        json!({ "identity": "order-{{ event.topic }}", "steps": [step], "on_failure": [tell] }),
    );
    for (number, item) in [(0, "bad"), (1, "a"), (2, "a")] {
        oncebox.run_records([with_items(number, json!([item]))]);
    }
    assert_eq!(
        bodies(&receiver),
        [r#"/reserve [0,"bad"]"#, r#"/tell ["reserve","REJECTED",422]"#, r#"/reserve [0,"a"]"#]
    );
    assert!(oncebox.codes("skipped").contains(&(2, "SAME_IDENTITY".to_owned())));
}
