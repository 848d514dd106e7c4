//! After a config fix, one command.

use std::time::Instant;

use super::*;

fn matching(kind: Value) -> Value {
    json!({ "workflows": { "deliver": { "match": kind } } })
}

fn without_type(record: Record) -> Record {
    record.without_header("eventType")
}

#[test]
fn a_replay_mends_every_kind_of_hold_in_key_order_running_or_stopped() {
    for running in [true, false] {
        let receiver = rejecting_wrong_paths();
        let mut broken = sending_to("/{{ event.payload.path }}");
        merge(&mut broken, matching(json!({ "type": "OrderPaid" })));
        // Each key has a rejected call or an unreadable record first, and the other kinds behind it.
        let records = (0..).zip(events(0..8, 2)).map(|(number, record)| match number {
            1 | 2 | 7 => without_type(record),
            4 => record,
            _ => record.with_field("path", "wrong"),
        });
        let mut oncebox = after_reading(&receiver, broken, records);
        let unmended = preview(&oncebox, &["replay"]);
        assert_eq!(column(&unmended, "/comes_to")[..3], ["resend", "-", "-"]);
        assert_eq!(unmended[1]["left_out"]["code"], "EVENT_TYPE_MISSING");

        oncebox.configure(sending_to("/effects"));
        oncebox.configure(matching(Value::Null));
        if running {
            serve(&mut oncebox);
        }
        let journal = || {
            files_under(&oncebox.path("data/journal"))
                .iter()
                .map(|it| fs::read(it).unwrap())
                .collect::<Vec<_>>()
        };
        let (before, rows) = (journal(), preview(&oncebox, &["replay"]));
        assert_eq!(column(&rows, "/comes_to"), ["rerender", "redecode", "redecode", "render", "redecode"]);
        assert_eq!(column(&rows, "/known_result")[..2], ["rejected (422)", "never sent"]);
        let table = oncebox.cli(&["replay"]);
        assert!(table.contains(&event_id(7)) && table.contains("nothing has changed"), "{table}");
        assert!(journal() == before, "a preview has written to the journal");

        assert_eq!(act(&oncebox, &["replay"])["done"], 5);
        if !running {
            serve(&mut oncebox);
        }
        oncebox.wait_for_counts(&[("/operations/succeeded", 8), ("/operations/held", 0)]);
        assert_eq!(act(&oncebox, &["replay"])["done"], 0);
        check::once_in_order(&receiver.log(), 0..8);
        assert_eq!(receiver.requests(), 9);
        assert_eq!(oncebox.show(&event_id(1))[0]["decisions"][0]["reason"], YES[2]);
    }
}

#[test]
fn a_later_step_is_replayed_without_the_earlier_one() {
    let receiver = Receiver::start(Mode::Keyed);
    receiver.script(|call| Behaviour::status(if call.path == "/wrong" { 422 } else { 200 }));
    let steps = |path: &str| {
        let step =
            |name: &str, path: &str| json!({ "name": name, "target": "api", "request": { "path": path } });
        json!({ "workflows": { "deliver": { "steps": [step("charge", "/charges"), step("ship", path)] } } })
    };
    let mut oncebox = after_reading(&receiver, steps("/wrong"), events(0..1, 1));
    oncebox.configure(steps("/parcels"));
    let row = &preview(&oncebox, &["replay", "--step", "ship"])[0];
    assert_eq!((text(row, "last_confirmed_step"), text(row, "comes_to")), ("charge", "rerender"));
    assert_eq!(act(&oncebox, &["replay", "--step", "charge"])["done"], 0);
    assert_eq!(act(&oncebox, &["replay", "--step", "ship"])["done"], 1);
    read(&mut oncebox, events(0..0, 1));
    let log = receiver.log();
    assert_eq!(log.iter().map(|call| &call.path).collect::<Vec<_>>(), ["/charges", "/wrong", "/parcels"]);
    assert_ne!(log[1].idempotency_key, log[2].idempotency_key);
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_replay_says_that_the_shard_is_still_paused_by_its_bad_records() {
    let scene = Scene::one_partition("bulk_paused", Mode::Keyless);
    scene.produce(events(0..60, 3).map(without_type));
    let mut oncebox = scene.start(matching(json!({ "type": "OrderPaid" })));
    oncebox.wait_for_counts(&[("/operations/held", 20)]);
    oncebox.terminate();
    oncebox.configure(matching(Value::Null));
    let output = oncebox.try_cli(&[&["replay"], &YES[..]].concat());
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && said.contains(&format!("resume --topic {} --partition 0", scene.topic)),
        "{said}"
    );
    oncebox.cli(&["resume", "--topic", &scene.topic, "--partition", "0"]);
    oncebox.drain();
    scene.assert_once_in_order(0..60);
}

/// Replays with one command, and checks the receiver once all `total` events have taken effect.
fn replay_ten_thousand(oncebox: &mut Instance, receiver: &Receiver, total: u64) {
    serve(oncebox);
    let began = Instant::now();
    assert_eq!(preview(oncebox, &["replay"]).len(), 10_000);
    let (previewed, began) = (began.elapsed(), Instant::now());
    assert_eq!(act(oncebox, &["replay", "--rate", "1000"])["done"], 10_000);
    let decided = began.elapsed();
    oncebox.wait_for_counts(&[("/operations/succeeded", total), ("/operations/held", 0)]);
    report(format!(
        "preview {previewed:.1?}; command {decided:.1?}; {total} effects after {:.1?}",
        began.elapsed()
    ));
    check::once_in_order(&receiver.log(), 0..total);
    assert_eq!(receiver.effects() as u64, total);
}

#[test]
#[ignore = "slow: tests/run full"]
fn ten_thousand_held_records_are_decoded_again() {
    let receiver = Receiver::start(Mode::Keyless);
    // A good record after every 16 keeps the shard reading, and waits behind the held ones of its key.
    let records = (0..).zip(events(0..10_625, 500)).map(|(number, record)| match number % 17 {
        16 => record,
        _ => without_type(record),
    });
    let mut oncebox = after_reading(&receiver, matching(json!({ "type": "OrderPaid" })), records);
    oncebox.configure(matching(Value::Null));
    replay_ten_thousand(&mut oncebox, &receiver, 10_625);
}

#[test]
#[ignore = "slow: tests/run full"]
fn ten_thousand_rejected_operations_are_rendered_again() {
    let receiver = rejecting_wrong_paths();
    let mut oncebox = after_reading(&receiver, sending_to("/wrong"), events(0..11_000, 10_000));
    oncebox.configure(sending_to("/effects"));
    replay_ten_thousand(&mut oncebox, &receiver, 11_000);
    assert_eq!(receiver.requests(), 21_000, "those that waited behind were sent only under the new config");
}
