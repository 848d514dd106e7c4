use std::time::Duration;

use rdkafka::consumer::Consumer;
use serde_json::json;

use super::*;
use crate::support::jobs::{invoice, now_ms, settlement, view};

const DAY_MS: u64 = 86_400_000;

/// A tenth are settled, half of those while no instance runs and their time has come.
fn reminders_outlast_their_owners(count: u64, wait: Duration) {
    let shop = Shop::losing(0);
    let (scene, config, _) = scene("reminders", 4, &shop);
    let due_ms = now_ms() + wait.as_millis() as u64;
    let key = |number: u64| format!("k{number}");
    let settled =
        |rest: u64| (rest..count).step_by(20).map(move |number| settlement(count + number, &key(number)));
    scene.produce(
        (0..count).map(|number| invoice(number, &key(number), due_ms + number % 1_000)).chain(settled(0)),
    );
    let mut instances = [scene.start(config.clone()), scene.start(config)];
    let waiting = [("/operations/waiting", count - count / 20)];
    instances[0].wait_for_counts(&waiting);
    scene.wait_for_commit_of_everything();
    instances[1].kill();
    instances[0].wait_until_ready();
    instances[0].wait_for_counts(&waiting);
    instances[0].kill();
    std::fs::remove_dir_all(instances[0].path("data")).unwrap();
    // They lie behind other records, so the new owner has not read them when it first looks at the clock.
    scene.produce((0..2_000).map(|number| settlement(2 * count + number, "other")).chain(settled(10)));
    assert!(now_ms() < due_ms, "the machine was too slow for this test's wait");
    wait_within(wait * 2, "their time", || (now_ms() > due_ms + 1_000).then_some(()));
    instances[0].start();
    let sent = count - count / 10;
    wait_within(patience() * 3, "the reminders", || (shop.books().count as u64 >= sent).then_some(()));
    instances[0].wait_for_counts(&[("/operations/waiting", 0), ("/operations/succeeded", 2 * sent)]);
    shop.books()
        .assert_are((0..count).filter(|number| number % 10 != 0).map(|it| (it, vec!["reminded".into()])));
}

#[test]
#[ignore = "it waits for a minute: tests/run full"]
fn reminders_outlast_a_takeover_and_a_wiped_disk() {
    let count = std::env::var("ONCEBOX_REMINDERS").map_or(4_000, |text| text.parse().unwrap());
    reminders_outlast_their_owners(count, Duration::from_secs(60));
}

#[test]
fn a_wait_keeps_back_nothing_and_a_person_can_see_end_or_cancel_it() {
    let shop = Shop::losing(0);
    let (scene, mut config, _) = scene("waiting", 1, &shop);
    // Waiting runs are far over this, and outlive several windows.
    merge(&mut config, json!({ "limits": { "parked": "2KiB" }, "retention": { "window": "1s" } }));
    let due_ms = now_ms() + DAY_MS;
    let fresh = |record: Record| record.with_header("createdAt", &(now_ms() + DAY_MS).to_string());
    scene.produce(
        (0..50).map(|number| invoice(number, "a", due_ms)).chain([view(50, "a", false).0]).map(fresh),
    );
    let mut oncebox = scene.start(config);
    wait_until("the key's later event", || shop.books().count == 1);
    scene.wait_for_commit_of_everything();
    let (journal, client) = (scene.journal_topic(), scene.kafka.consumer("watermarks"));
    let bounds = || client.fetch_watermarks(&journal, 0, patience()).unwrap();
    let end = bounds().1;
    wait_until("the journal to be cut past their beginning", || bounds().0 >= end);
    oncebox.kill();
    std::fs::remove_dir_all(oncebox.path("data")).unwrap();
    oncebox.start();
    oncebox.wait_for_counts(&[("/operations/waiting", 50)]);

    let [first, second] = [0, 1].map(|number| oncebox.show(&event_id(number)).remove(0));
    let due = jiff::Timestamp::from_millisecond(due_ms as i64).unwrap();
    assert_eq!(text(&first, "due_at").parse::<jiff::Timestamp>().unwrap(), due);
    assert!(text(&first, "waits_for").contains(text(&first, "due_at")));
    oncebox.resolve(key_of(&first), "cancel");
    oncebox.resolve(key_of(&second), "release");
    wait_until("the released reminder", || shop.books().count == 2);
    scene.produce([fresh(settlement(51, "a"))]);
    oncebox.wait_for_counts(&[("/operations/waiting", 0), ("/operations/pending", 0)]);
    assert_eq!(shop.books().effects.keys().collect::<Vec<_>>(), [&1, &50]);
    assert_eq!(oncebox.show(&event_id(2))[0]["problem"]["code"], "WAIT_CANCELLED");
}

#[test]
fn an_event_cancels_a_wait_that_has_not_begun_and_a_copy_of_an_earlier_one_does_not() {
    let receiver = Receiver::start(Mode::Keyed);
    let call =
        |name: &str| json!({ "name": name, "target": "api", "request": { "path": format!("/{name}") } });
    let wait = json!({ "name": "later", "wait": "1ms", "unless": { "type": "Settled" } });
    let mut first = call("first");
    first["approval"] = json!(true);
    let workflow = json!({ "match": { "type": "Invoiced" }, "steps": [first, wait, call("last")] });
    let mut oncebox = without_kafka(&receiver, workflow);
    let records =
        [settlement(0, "a"), invoice(1, "a", 0), settlement(0, "a"), invoice(2, "b", 0), settlement(3, "b")];
    oncebox.run_records(records);
    for held in oncebox.list("held") {
        oncebox.cli(&["resolve", key_of(&held), "approve", "--reason", "fine"]);
    }
    wait_until("the wait's end", || {
        oncebox.run_records([]);
        oncebox.list("waiting").is_empty()
    });
    let paths = |number| receiver.calls_for(number).into_iter().map(|call| call.path).collect::<Vec<_>>();
    assert_eq!([paths(1), paths(2)], [vec!["/first", "/last"], vec!["/first"]]);
}

#[test]
fn a_time_that_cannot_be_read_or_is_too_far_is_held() {
    let receiver = Receiver::start(Mode::Keyed);
    let steps = json!([{ "name": "later", "wait": { "until": "event.payload.at" } }, { "name": "send", "target": "api" }]);
    let mut oncebox = without_kafka(&receiver, json!({ "steps": steps }));
    let times = [
        json!("soon"),
        Value::Null,
        json!(17),
        json!(now_ms() + 731 * DAY_MS),
        json!("2020-01-01T00:00:00+01:00"),
    ];
    oncebox.run_records(
        (0..).zip(times).map(|(number, at)| Record::event(number, &number.to_string()).with_field("at", at)),
    );
    assert_eq!(oncebox.codes("held"), [0, 1, 2, 3].map(|number| (number, "WAIT_INVALID".to_owned())));
    assert_eq!(
        receiver.log().iter().map(|call| call.number).collect::<Vec<_>>(),
        [4],
        "a past time ends it at once"
    );
}

#[test]
fn a_copy_on_another_shard_and_a_second_event_for_the_identity_do_not_wait_too() {
    let shop = Shop::losing(0);
    let (scene, mut config, _) = scene("waiting-copies", 4, &shop);
    let other = format!("{}.other", scene.topic);
    scene.kafka.create_topic(&other, 1);
    config["kafka"]["topics"] = json!([scene.topic, other]);
    config["workflows"]["remind"]["identity"] = json!("due-{{ event.payload.due }}");
    let due_ms = now_ms() + DAY_MS;
    let key = |number: u64| format!("k{}", number % 16);
    scene.produce([invoice(0, "k0", due_ms)]);
    let mut oncebox = scene.start(config);
    oncebox.wait_for_counts(&[("/operations/waiting", 1)]);
    // The odd ones ask for the same request, and the even ones for another.
    scene.produce((1..=16).map(|number| {
        invoice(number, &key(number), due_ms).with_field("n", if number % 2 == 1 { 0 } else { number })
    }));
    scene.produce((100..116).map(|number| view(number, &key(number), false).0));
    scene.kafka.produce(&other, [invoice(0, "k0", due_ms), view(116, "k0", false).0]);
    wait_until("each key's later event", || shop.books().count == 17);
    oncebox.wait_for_counts(&[("/operations/waiting", 1), ("/operations/held", 8)]);
}
