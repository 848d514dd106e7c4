//! Each move previews, is killed and run again, and keeps receipts, open runs and key order.

use serde_json::json;

use crate::{admin::*, support::*};

const KEYS: u64 = 60;

/// Events 0 to 299 are read. Those of 30 keys are done; the other keys wait behind a held event
/// from 180 on. Events 300 to 359 are unread.
fn with_work_open(label: &str, partitions: i32, changes: serde_json::Value) -> (Scene, Instance) {
    let scene = Scene::on(Stack::shared(), label, partitions, Receiver::start(Mode::Keyless));
    reject_once(&scene, 180..210);
    scene.produce(events(0..300, KEYS));
    let mut oncebox = scene.instance(changes);
    oncebox.drain();
    assert_eq!(scene.receiver.effects(), 240);
    scene.produce(events(300..360, KEYS));
    (scene, oncebox)
}

/// New events come first, so that they could overtake; then all the old ones come again.
fn new_then_resent() -> impl Iterator<Item = Record> {
    events(360..420, KEYS).chain(events(0..420, KEYS))
}

fn finish(scene: &Scene, oncebox: &mut Instance) {
    std::fs::remove_dir_all(oncebox.path("data/ledger")).unwrap();
    oncebox.start();
    assert_eq!(resolve_from_the_log(scene, oncebox, 420), 30);
    scene.assert_once_in_order(0..420);
    assert_eq!(scene.receiver.requests(), 420 + 30);
}

/// Kills it at each of these steps in turn, and then lets it get through.
fn migrate_through_kills(oncebox: &mut Instance, args: &[&str], kills: &[u32]) -> String {
    let preview = oncebox.cli(args);
    assert!(preview.contains("This was a preview"), "{preview}");
    for step in kills {
        apply_and_die(oncebox, args, &format!("resharding:{step}"));
    }
    assert!(apply(oncebox, args).contains("Done"));
    assert!(oncebox.cli(args).contains("nothing to do"));
    preview
}

#[test]
fn more_partitions_stop_the_topic_until_it_is_migrated() {
    let (scene, mut oncebox) = with_work_open("grown", 2, json!({}));
    Admin::of(&scene.kafka).grow(&scene.topic, 3);
    scene.produce(new_then_resent());
    assert_drain_stops(&mut oncebox, "PARTITIONS_CHANGED");
    assert_eq!(scene.receiver.effects(), 240);

    // Three shards: steps 1 to 3 close them, and each later three end one stage.
    let args = ["migrate", "--topic", &scene.topic];
    apply_and_die(&oncebox, &args, "resharding:1");
    assert_drain_stops(&mut oncebox, "MOVE_UNFINISHED");
    let preview = migrate_through_kills(&mut oncebox, &args, &[5, 8, 11, 19, 22]);
    assert!(!preview.contains("every partition gets every receipt"), "{preview}");
    finish(&scene, &mut oncebox);
}

#[test]
#[ignore = "slow: tests/run full"]
fn partitions_added_under_a_running_instance_repeat_nothing() {
    let (scene, mut oncebox) = with_work_open("live", 2, json!({ "journal": "local" }));
    oncebox.start();
    scene.wait_for_effects(270);
    Admin::of(&scene.kafka).grow(&scene.topic, 5);
    scene.produce(new_then_resent());
    oncebox.wait_for_status("every shard to stop", |status| {
        shards(status).iter().filter(|shard| shard["state"] == "stopped").count() == 5
    });
    wait_for_stop(&mut oncebox, "PARTITIONS_CHANGED");
    oncebox.terminate();
    preview_and_apply(&oncebox, &["migrate", "--topic", &scene.topic]);
    finish(&scene, &mut oncebox);
}

#[test]
#[ignore = "slow: tests/run full"]
fn another_key_encoding_stops_the_topic_until_it_is_migrated() {
    let (scene, mut oncebox) = with_work_open("recoded", 3, json!({}));
    scene.produce(new_then_resent().map(|record| Record { key: format!("\"{}\"", record.key), ..record }));
    assert_drain_stops(&mut oncebox, "KEY_ENCODING_CHANGED");
    assert!(scene.receiver.log().iter().all(|call| call.number < 360), "a key in the new encoding was read");
    migrate_through_kills(&mut oncebox, &["migrate", "--topic", &scene.topic], &[8, 17]);
    finish(&scene, &mut oncebox);
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_shard_that_has_seen_no_key_still_notices_another_encoding() {
    for keeps_its_disk in [true, false] {
        let scene = Scene::on(Stack::shared(), "first_key", 8, Receiver::start(Mode::Keyless));
        scene.produce(events(0..2, 2));
        let mut oncebox = scene.instance(json!({}));
        oncebox.drain();
        if !keeps_its_disk {
            std::fs::remove_dir_all(oncebox.path("data")).unwrap();
        }
        scene.produce(events(0..2, 2).map(|record| Record { key: format!("\"{}\"", record.key), ..record }));
        let used = scene.kafka.end_offsets(&scene.topic).into_iter().filter(|end| *end > 0).count();
        assert!(used > 2, "no copy has reached a partition of its own");
        assert_drain_stops(&mut oncebox, "KEY_ENCODING_CHANGED");
        preview_and_apply(&oncebox, &["migrate", "--topic", &scene.topic]);
        oncebox.drain();
        assert_eq!(scene.receiver.requests(), 2);
    }
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_record_that_was_held_before_a_changed_converter_showed_is_not_called_after_the_move() {
    let scene = Scene::on(Stack::shared(), "slow_change", 8, Receiver::start(Mode::Keyless));
    let quoted = |record: Record| Record { key: format!("\"{}\"", record.key), ..record };
    scene.produce(events(0..10, 10));
    let mut oncebox = scene.instance(json!({ "recognition": "partition" }));
    oncebox.drain();
    scene.produce(events(1..2, 10).map(quoted));
    oncebox.drain();
    let held = oncebox.list("held");
    assert_eq!(held.len(), 1, "the copy has reached another partition");
    scene.produce(events(2..20, 10).map(quoted));
    assert_drain_stops(&mut oncebox, "KEY_ENCODING_CHANGED");
    preview_and_apply(&oncebox, &["migrate", "--topic", &scene.topic]);
    oncebox.start();
    oncebox.wait_until_ready();
    oncebox.resolve(text(&held[0], "key"), "retry");
    scene.wait_for_effects(20);
    oncebox.wait_for_counts(&[("/operations/held", 0), ("/operations/pending", 0)]);
    scene.assert_once_in_order(0..20);
}

#[test]
#[ignore = "slow: tests/run full"]
fn another_route_takes_over_receipts_and_open_runs() {
    let (scene, mut oncebox) = with_work_open("routed", 2, json!({}));
    let route = format!("{}.events", scene.name);
    scene.kafka.create_topic(&route, 3);
    scene.kafka.produce(&route, new_then_resent());
    oncebox.configure(json!({ "kafka": { "topics": [route] } }));
    migrate_through_kills(&mut oncebox, &["migrate", "--topic", &route, "--from", &scene.topic], &[12, 28]);
    finish(&scene, &mut oncebox);
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_second_move_carries_the_receipts_and_not_the_notes_that_the_first_one_left() {
    let (scene, mut oncebox) = with_work_open("twice", 2, json!({}));
    Admin::of(&scene.kafka).grow(&scene.topic, 4);
    scene.produce(new_then_resent());
    preview_and_apply(&oncebox, &["migrate", "--topic", &scene.topic]);
    finish(&scene, &mut oncebox);
    oncebox.terminate();

    let route = format!("{}.events", scene.name);
    scene.kafka.create_topic(&route, 3);
    scene.kafka.produce(&route, new_then_resent());
    oncebox.configure(json!({ "kafka": { "topics": [route] } }));
    preview_and_apply(&oncebox, &["migrate", "--topic", &route, "--from", &scene.topic]);
    oncebox.drain();
    let succeeded = oncebox.list("succeeded");
    assert_eq!(succeeded.iter().filter(|operation| operation["topic"] == route).count(), 420);
    assert_eq!(scene.receiver.requests(), 420 + 30);
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_producer_with_its_own_partitioner_still_repeats_nothing() {
    let scene = Scene::on(Stack::shared(), "crc", 2, Receiver::start(Mode::Keyless));
    let produce = |records: Vec<Record>| {
        scene.kafka.producer(&[("partitioner", "consistent")]).send(&scene.topic, records)
    };
    reject_once(&scene, 60..70);
    produce(events(0..120, KEYS).collect());
    let mut oncebox = scene.instance(json!({}));
    oncebox.drain();
    produce(events(120..130, KEYS).collect());
    Admin::of(&scene.kafka).grow(&scene.topic, 3);
    produce(events(0..130, KEYS).collect());
    let preview = preview_and_apply(&oncebox, &["migrate", "--topic", &scene.topic]);
    assert!(preview.contains("a rule of its own"), "{preview}");
    produce(events(0..130, KEYS).collect());
    oncebox.start();
    resolve_from_the_log(&scene, &mut oncebox, 130);
    assert_eq!((scene.receiver.effects(), scene.receiver.requests()), (130, 140));
}

#[test]
#[ignore = "slow: tests/run full"]
fn the_journal_moves_to_kafka_and_back() {
    let (scene, mut oncebox) = with_work_open("kinds", 2, json!({ "journal": "local" }));
    let (to_kafka, to_local) = (["migrate", "--journal", "kafka"], ["migrate", "--journal", "local"]);
    for step in ["closed:1", "rewriting:1", "rewritten:1", "switched:1"] {
        apply_and_die(&oncebox, &to_kafka, step);
    }
    let preview = preview_and_apply(&oncebox, &to_kafka);
    assert_eq!(preview.matches("to the kafka journal").count(), 1, "one shard had been switched: {preview}");
    assert_drain_stops(&mut oncebox, "JOURNAL_MOVED");

    let mut elsewhere = scene.instance(json!({}));
    elsewhere.drain();
    assert_eq!(scene.receiver.effects(), 270);

    apply_and_die(&elsewhere, &to_local, "rewritten:2");
    preview_and_apply(&elsewhere, &to_local);
    elsewhere.configure(json!({ "journal": "local" }));
    scene.produce(new_then_resent());
    finish(&scene, &mut elsewhere);
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_move_is_refused_while_instances_run() {
    let (scene, mut oncebox) = with_work_open("busy", 1, json!({}));
    oncebox.start();
    oncebox.wait_until_ready();
    let args = ["migrate", "--journal", "local", "--yes", "--reason", "x"];
    for (instance, code) in [(&oncebox, "DATA_DIR_LOCKED"), (&scene.instance(json!({})), "GROUP_ACTIVE")] {
        assert!(String::from_utf8_lossy(&instance.try_cli(&args).stderr).contains(code), "{code}");
    }
}
