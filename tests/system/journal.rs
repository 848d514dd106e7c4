//! The journal is the truth, and the ledger can always be rebuilt from it.

use std::{fs, path::Path};

use serde_json::json;

use crate::support::*;

fn delete(ledger: &Path) {
    fs::remove_dir_all(ledger).unwrap();
}

fn fill_with_garbage(ledger: &Path) {
    let files = files_under(ledger);
    assert!(!files.is_empty());
    let mut random = fastrand::Rng::with_seed(1);
    for file in files {
        fs::write(file, std::iter::repeat_with(|| random.u8(..)).take(8192).collect::<Vec<_>>()).unwrap();
    }
}

/// Each round damages the ledger, then delivers everything so far again with a hundred new events.
fn survives_a_damaged_ledger(scene: &Scene, journal: &str) -> Instance {
    let mut oncebox = scene.instance(json!({ "journal": journal }));
    scene.produce(events(0..100, 10));
    oncebox.drain();
    for (damage, end) in [(delete as fn(&Path), 200), (fill_with_garbage, 300)] {
        damage(&oncebox.path("data/ledger"));
        scene.produce(events(0..end, 10));
        oncebox.drain();
        scene.assert_once_in_order(0..end);
    }
    let status = oncebox.status();
    let counts = ["/records", "/duplicates", "/operations/succeeded"].map(|pointer| count(&status, pointer));
    assert_eq!(counts, [600, 300, 300]);
    oncebox
}

#[test]
fn the_kafka_journal_rebuilds_a_deleted_or_garbage_ledger() {
    let scene = Scene::new("kafka_journal", Mode::Keyless);
    survives_a_damaged_ledger(&scene, "kafka");
    assert_eq!(scene.kafka.leaders(&scene.journal_topic()).len(), 4);
}

#[test]
fn the_local_journal_rebuilds_a_deleted_or_garbage_ledger() {
    let scene = Scene::new("local_journal", Mode::Keyless);
    let oncebox = survives_a_damaged_ledger(&scene, "local");
    assert!(!files_under(&oncebox.path("data/journal")).is_empty());
    assert!(!scene.kafka.topics().contains(&scene.journal_topic()));
}

fn lose_old_pages(oncebox: &Instance) {
    let folder = fs::read_dir(oncebox.path("data/ledger")).unwrap().map(|entry| entry.unwrap().path());
    let db =
        sled::open(folder.filter(|path| path.join("db").exists()).min().unwrap().join("archive")).unwrap();
    for name in db.tree_names().into_iter().filter(|name| name.starts_with(b"r")) {
        let bundles = db.open_tree(name).unwrap();
        (0..3).for_each(|_| drop(bundles.pop_min().unwrap()));
    }
}

#[test]
fn a_page_that_is_missed_in_the_middle_of_a_file_does_not_end_the_run() {
    let receiver = Receiver::start(Mode::Keyless);
    let mut oncebox = Instance::new(config_without_kafka("lost_page", &receiver));
    oncebox.run_records(events(0..3000, 50));
    lose_old_pages(&oncebox);
    // Events are open, and calls are out, when the first copy is read.
    oncebox.run_records([3000..3600, 0..500, 3600..3800].into_iter().flat_map(|part| events(part, 50)));
    assert!(oncebox.log().contains("opening again: LEDGER_DAMAGED"));
    check::once_in_order(&receiver.log(), 0..3800);
    assert_eq!(count(&oncebox.status(), "/operations/succeeded"), 3800);
}

/// A start reads no old page, so the loss of one shows only while the shards are at work.
#[test]
fn a_page_that_is_missed_later_rebuilds_every_shard_and_repeats_nothing() {
    const EVENTS: u64 = 6_000;
    let scene = Scene::on(Stack::shared(), "lost_page", 2, Receiver::start(Mode::Keyless));
    let mut oncebox = scene.instance(json!({ "targets": { "api": { "timeout": "30s" } } }));
    scene.produce(events(0..EVENTS, 500));
    oncebox.drain();
    for is_missed_by_a_search in [false, true] {
        lose_old_pages(&oncebox);
        oncebox.start();
        oncebox.wait_until_ready();
        let status_of = |number| oncebox.get(&format!("/v1/search?q={}", event_id(number))).unwrap().status;
        if is_missed_by_a_search {
            assert!((0..100).any(|number| status_of(number) != 200));
        } else {
            scene.produce(events(0..EVENTS, 500));
            wait_until("every copy", || count(&oncebox.status(), "/duplicates") == EVENTS);
            assert!(oncebox.log().contains("LEDGER_DAMAGED"));
        }
        wait_until("every receipt", || {
            let listed = oncebox.get("/v1/operations?limit=10000").unwrap().body;
            listed.matches("succeeded").count() as u64 == EVENTS
        });
        oncebox.terminate();
    }
    scene.assert_once_in_order(0..EVENTS);
}

#[test]
fn an_offset_is_not_committed_before_its_receipt() {
    let scene = Scene::one_partition("commit", Mode::Keyed);
    // The commit that passes event 2 comes after the others have finished, and must stop at event 5.
    scene.receiver.script(|call| match call.number {
        2 => Behaviour::accept().after_ms(1500),
        5 => Behaviour::accept().once_released(),
        _ => Behaviour::accept(),
    });
    scene.produce(events(0..20, 20));
    let mut oncebox = scene.start(target(json!({ "timeout": "30s" })));
    oncebox.wait_for_counts(&[("/operations/succeeded", 19), ("/operations/in_flight", 1)]);
    let committed = || scene.kafka.committed(&scene.name, &scene.topic)[0];
    wait_until("a commit past event 2", || committed() > 2);
    assert_eq!(committed(), 5);

    scene.receiver.release();
    scene.wait_for_commit_of_everything();
    scene.assert_once_in_order(0..20);
}

#[test]
fn a_held_event_and_those_behind_it_survive_the_loss_of_the_data_directory() {
    let scene = Scene::one_partition("parked", Mode::Keyless);
    scene
        .receiver
        .script(|call| Behaviour::status(if (call.number, call.attempt) == (0, 1) { 422 } else { 200 }));
    scene.produce(events(0..10, 2));
    let mut oncebox = scene.start(json!({}));
    scene.wait_for_commit_of_everything();
    oncebox.terminate();
    scene.assert_once_in_order([1, 3, 5, 7, 9]);

    fs::remove_dir_all(oncebox.path("data")).unwrap();
    oncebox.start();
    oncebox.wait_for_counts(&[("/operations/held", 1)]);
    oncebox.wait_until_ready();
    oncebox.cli(&["resolve", text(&oncebox.list("held")[0], "key"), "retry", "--reason", "target fixed"]);
    oncebox.wait_for_counts(&[("/operations/succeeded", 10)]);
    scene.assert_once_in_order(0..10);
}
