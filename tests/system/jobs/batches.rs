use serde_json::json;

use super::*;
use crate::{postgres::Database, support::jobs::view};

#[test]
fn each_good_item_arrives_once_and_only_the_bad_are_held() {
    let count: u64 = std::env::var("ONCEBOX_BATCHED").map_or(10_000, |text| text.parse().unwrap());
    let shop = Shop::losing(5);
    let (scene, config, _) = scene("batches", 4, &shop);
    let views = || (0..count).map(|number| view(number, &format!("k{number}"), number % 100 == 7));
    scene.produce(views().map(|(record, _)| record));
    let mut oncebox = scene.start(config);
    oncebox.wait_for_counts(&[
        ("/operations/succeeded", count - count / 100),
        ("/operations/held", count / 100),
    ]);
    let mut held = oncebox.codes("held");
    held.sort();
    assert_eq!(
        held,
        (7..count).step_by(100).map(|number| (number, "REJECTED".to_owned())).collect::<Vec<_>>()
    );
    let books = shop.books();
    books.assert_are((0..).zip(views().map(|(_, effects)| effects)));
    assert!(books.lost_replies > 0 && books.largest_batch == 100);
    let lost = books.lost_replies;
    drop(books);
    let calls = shop.receiver.requests();
    report(format!("{count} events in {calls} calls, {lost} of whose replies were lost"));
}

fn batching(receiver: &Receiver, request: Value, batch: Value) -> Instance {
    let mut step = json!({ "name": "send", "target": "api", "request": request, "batch": { "wait": "1s" } });
    merge(&mut step["batch"], batch);
    without_kafka(receiver, json!({ "steps": [step] }))
}

fn numbers() -> Value {
    json!({ "path": "/bulk", "json": "{{ event.payload.n }}" })
}

fn numbers_in(call: &Call) -> Vec<u64> {
    serde_json::from_str(&call.body).unwrap()
}

#[test]
fn a_rejected_batch_is_split_until_the_cause_is_alone_and_its_key_waits() {
    let receiver = Receiver::start(Mode::Keyed);
    receiver.script(|call| Behaviour::status(if numbers_in(call).contains(&5) { 422 } else { 200 }));
    let mut oncebox = batching(&receiver, numbers(), json!({}));
    oncebox.run_records(events(0..32, 16));
    let done: Vec<u64> = receiver.log().iter().filter(|call| call.took_effect).flat_map(numbers_in).collect();
    let place = |number| done.iter().position(|other| *other == number);
    assert!(
        (0..16).all(|number| number == 5 || place(number) < place(number + 16) && place(number).is_some())
    );
    assert_eq!((done.len(), place(21)), (30, None));
    assert_eq!(oncebox.codes("held"), [(5, "REJECTED".to_owned())]);
}

#[test]
fn a_batch_in_doubt_is_one_case_and_is_sent_again_as_it_was() {
    let receiver = Receiver::start(Mode::Keyless);
    receiver.script(|call| {
        if call.attempt == 1 {
            Behaviour::accept_and_reset().taking_effect(false)
        } else {
            Behaviour::accept()
        }
    });
    let mut oncebox = batching(
        &receiver,
        json!({ "json": "{{ event.payload.n }}" }),
        json!({ "size": 20, "json": ["{{ batch.key }}", "{{ batch.items }}"] }),
    );
    oncebox.configure(target(json!({ "timeout": "500ms" })));
    oncebox.run_records(events(0..20, 20));
    let (held, batched) = (oncebox.list("held"), oncebox.list("batched"));
    assert_eq!((held.len(), batched.len()), (1, 19));
    let refused = oncebox.try_cli(&["resolve", key_of(&batched[3]), "cancel", "--reason", "only this one"]);
    assert!(String::from_utf8_lossy(&refused.stderr).contains(key_of(&held[0])));
    oncebox.cli(&["resolve", key_of(&held[0]), "retry", "--accept-risk", "--reason", "none is there"]);
    std::fs::remove_dir_all(oncebox.path("data/ledger")).unwrap();
    oncebox.run_records([]);
    let sent = bodies(&receiver);
    assert_eq!((sent.len(), &sent[0], oncebox.list("succeeded").len()), (2, &sent[1], 20));
    assert!(sent[0].contains(text(&oncebox.show(&event_id(7))[0]["batch"], "key")));
}

#[test]
fn lines_a_cap_on_bytes_and_other_paths_shape_the_calls() {
    let receiver = Receiver::start(Mode::Keyed);
    let request =
        json!({ "path": "/{{ event.payload.n % 2 }}", "json": [{ "a": 1 }, "{{ event.payload.n }}"] });
    let mut oncebox = batching(&receiver, request, json!({ "format": "ndjson", "bytes": 30 }));
    oncebox.run_records(events(0..5, 5).chain([
        Record::event(5, "large").with_field("n", 10u128.pow(30).to_string().parse::<Value>().unwrap()),
    ]));
    let mut sent = bodies(&receiver);
    sent.sort();
    let lines =
        |numbers: &[u8]| numbers.iter().map(|number| format!("{{\"a\":1}}\n{number}\n")).collect::<String>();
    assert_eq!(
        sent,
        [format!("/0 {}", lines(&[0, 2])), format!("/0 {}", lines(&[4])), format!("/1 {}", lines(&[1, 3]))]
    );
    assert_eq!(oncebox.codes("held"), [(5, "REQUEST_INVALID".to_owned())]);
}

#[test]
fn results_that_cannot_be_matched_to_the_items_settle_nothing() {
    let rules = json!([{ "when": "result.error", "verdict": "rejected" }]);
    for (answer, index, held, succeeded) in [
        (json!([{ "at": 1, "error": "no" }]), json!("result.at"), "REJECTED", 2),
        (json!([{ "at": 3, "error": "no" }]), json!("result.at"), "UNCERTAIN", 0),
        (json!([{}, {}]), Value::Null, "UNCERTAIN", 0),
        (json!({}), Value::Null, "UNCERTAIN", 0),
    ] {
        let receiver = Receiver::start(Mode::Keyless);
        receiver.script(move |_| Behaviour::status(207).with_body(answer.to_string()));
        let batch = json!({ "size": 3, "results": "response.json", "index": index, "rules": rules });
        let mut oncebox = batching(&receiver, numbers(), batch);
        oncebox.run_records(events(0..3, 3));
        assert_eq!(oncebox.codes("held"), [(u64::from(succeeded > 0), held.to_owned())]);
        assert_eq!((receiver.requests(), oncebox.list("succeeded").len()), (1, succeeded));
    }
}

#[test]
fn statements_share_a_transaction_and_a_bad_one_is_found() {
    let database = Database::new();
    database.sql("alter table paid add check (n <> 13), add column xact bigint default txid_current()");
    let sql = json!({ "statement": "insert into paid (n) values ($1) returning n * 2 as twice", "params": ["{{ event.payload.n }}"] });
    let step = json!({ "name": "write", "target": "db", "sql": sql, "batch": { "size": 50, "wait": "1s" }, "outputs": { "twice": "result.rows[0].twice" } });
    let mut oncebox = Instance::new(json!({
        "name": "batches",
        "targets": { "db": { "type": "postgres", "url": database.url(), "idempotency": "transactional" } },
        "workflows": { "w": { "steps": [step] } },
    }));
    oncebox.run_records(events(0..100, 100));
    assert_eq!(oncebox.codes("held"), [(13, "REJECTED".to_owned())]);
    assert_eq!(database.sql("select count(*), count(distinct n) from paid").trim(), "99|99");
    assert_eq!(database.sql("select count(distinct xact) from paid where n >= 50").trim(), "1");
    assert_eq!(oncebox.show(&event_id(61))[0]["outputs"], json!({ "twice": 122 }));
}
