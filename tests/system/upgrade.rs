//! A data directory that an earlier release wrote goes on working.

mod open_runs;

use std::process::Stdio;

use serde_json::json;

use crate::support::*;

/// Event 0 is done, event 1 is held after a 500, and event 2 waits behind it. The step's path was `/then`.
fn records() -> String {
    events(0..3, 1).map(|record| record.line("outbox.event.Order")).collect()
}

fn instance(receiver: &Receiver, fixture: &str) -> Instance {
    let mut config = config_without_kafka("fixture", receiver);
    config["workflows"]["deliver"] = workflow(json!({ "path": "/today" }));
    config["retention"] = json!({ "window": "500w", "bodies": "500w" });
    let oncebox = Instance::new(config);
    std::fs::write(oncebox.path("records.jsonl"), records()).unwrap();
    copy_files(&repository_file("tests/fixtures/formats").join(fixture), &oncebox.path("data"));
    oncebox
}

fn feed(oncebox: &mut Instance) {
    oncebox.spawn(&["--from", oncebox.path("records.jsonl").to_str().unwrap()], Stdio::null());
    oncebox.wait_for_success();
}

#[test]
fn a_local_journal_of_format_1_keeps_its_receipts_keys_and_bytes() {
    let receiver = Receiver::start(Mode::Keyed);
    let mut oncebox = instance(&receiver, "data-1");
    feed(&mut oncebox);
    assert_eq!(receiver.requests(), 0);
    let held = oncebox.show(&event_id(1)).remove(0);
    assert_eq!(
        (text(&held, "key"), &held["history"][0]["response"]),
        ("02530707-9794-87a3-8f4e-d114f006fcbe", &json!("it broke"))
    );

    oncebox.cli(&["resolve", text(&held, "key"), "retry", "--accept-risk", "--reason", "x"]);
    feed(&mut oncebox);
    let log = receiver.log();
    assert_eq!(
        log.iter().map(|call| (call.number, call.path.as_str())).collect::<Vec<_>>(),
        [(1, "/then"), (2, "/today")]
    );
    assert_eq!(
        (log[0].idempotency_key.as_deref(), log[0].body.as_str()),
        (Some(text(&held, "key")), r#"{"n": 1, "key": "key-0"}"#)
    );
}

/// Event 0 is done and came three times. Event 1 has a corrected field, 2 is assigned, 3 is corrected with no
/// field, and the workflow is paused. Its steps were `/send` and `/then`.
#[test]
fn so_do_corrections_owners_pauses_and_counts_of_duplicates() {
    let receiver = Receiver::start(Mode::Keyed);
    let mut oncebox = instance(&receiver, "data-1-cases");
    std::fs::write(oncebox.path("records.jsonl"), "").unwrap();
    assert_eq!(oncebox.status()["pauses"][0]["name"], "deliver");
    assert_eq!(oncebox.list("held")[0]["owner"], "billing");
    let shown = oncebox.cli(&["show", "00000000-0000-4000-8000-000000000000", "--json"]);
    assert_eq!(serde_json::from_str::<serde_json::Value>(&shown).unwrap()["events"][0]["duplicates"], 2);

    oncebox.cli(&["resume"]);
    feed(&mut oncebox);
    let (calls, body) = (receiver.calls_for(1), r#"{"n":1,"key":"key-1","tag":"good"}"#);
    assert_eq!(
        calls.iter().map(|it| (&*it.path, &*it.body)).collect::<Vec<_>>(),
        [("/send", body), ("/then", body)]
    );
    assert_eq!(calls[0].idempotency_key.as_deref(), Some("740776f4-5c7d-82cf-9fea-135463295f5d"));
    assert_eq!((receiver.calls_for(3).len(), receiver.requests()), (2, 4));
}

#[test]
fn its_receipts_and_its_open_events_are_recognised_on_other_shards() {
    let receiver = Receiver::start(Mode::Keyless);
    let mut oncebox = instance(&receiver, "data-1");
    let moved: String =
        events(0..3, 1).chain([Record::event(3, "other")]).map(|record| record.line("moved")).collect();
    std::fs::write(oncebox.path("records.jsonl"), moved).unwrap();
    feed(&mut oncebox);
    assert_eq!(receiver.log().iter().map(|call| call.number).collect::<Vec<_>>(), [3]);
    assert_eq!(oncebox.codes("skipped"), [(0, "SAME_EVENT".to_owned())]);
}
