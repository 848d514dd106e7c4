//! One odd key is no change of converter, and a change of converter repeats nothing.

use rdkafka::Message;
use serde_json::json;

use crate::{admin::*, support::*};

const OBJECT: &str = r#"{"t":1}"#;

/// Only there can a copy under another encoding pass for new.
fn apart() -> serde_json::Value {
    json!({ "recognition": "partition" })
}

fn two_partitions(label: &str) -> Scene {
    Scene::on(Stack::shared(), label, 2, Receiver::start(Mode::Keyless))
}

fn keyed(number: u64, key: &str) -> Record {
    Record { key: key.to_owned(), ..Record::event(number, &format!("odd-{number}")) }
}

fn quoted(record: Record) -> Record {
    Record { key: format!("\"{}\"", record.key), ..record }
}

#[test]
fn an_object_among_plain_keys_runs_whether_it_is_first_last_or_between() {
    let scene = two_partitions("object_key");
    let mut oncebox = scene.instance(json!({}));
    scene.produce([keyed(0, OBJECT)]);
    oncebox.drain();
    scene.produce(events(1..10, 10).chain([keyed(10, r#"{"t":2}"#)]));
    scene.produce(events(11..20, 10).chain([keyed(20, OBJECT)]));
    oncebox.drain();
    scene.assert_once_in_order(0..21);
    assert!(oncebox.cli(&["migrate", "--topic", &scene.topic]).contains("nothing to do"));
}

#[test]
fn a_quoted_key_among_plain_ones_is_held_alone() {
    let scene = two_partitions("quoted_key");
    scene.produce(events(0..10, 10));
    scene.produce([keyed(10, r#""quoted""#)].into_iter().chain(events(11..20, 10)));
    let mut oncebox = scene.start(apart());
    oncebox.wait_for_counts(&[("/operations/succeeded", 19), ("/operations/held", 1)]);
    let held = oncebox.list("held").remove(0);
    assert_eq!((text(&held, "code"), scene.receiver.requests()), ("KEY_UNUSUAL", 19));
    oncebox.resolve(text(&held, "key"), "retry");
    scene.wait_for_effects(20);
    scene.assert_once_in_order(0..20);
}

#[test]
fn a_quoted_first_key_stops_nothing_and_its_plain_copy_is_not_called() {
    let scene = Scene::new("quoted_first", Mode::Keyless);
    let mut oncebox = scene.instance(apart());
    scene.produce([quoted(Record::event(0, "first"))]);
    oncebox.drain();
    scene.produce(events(1..30, 30));
    oncebox.drain();
    scene.produce([Record::event(0, "first")]);
    oncebox.drain();
    scene.assert_once_in_order(0..30);
    assert_eq!(text(&oncebox.list("held")[0], "code"), "KEY_UNUSUAL", "the copy reached another partition");
}

#[test]
fn a_shard_that_learns_of_plain_keys_from_a_sibling_knows_the_quoted_first_key_too() {
    let scene = Scene::new("quoted_sibling", Mode::Keyless);
    let mut oncebox = scene.instance(apart());
    scene.produce([quoted(Record::event(0, "first"))]);
    oncebox.drain();
    scene.produce([Record::event(1, "beside")]);
    oncebox.drain();
    scene.produce([Record::event(0, "first")]);
    oncebox.drain();
    let records = Admin::of(&scene.kafka).dump(&scene.topic);
    let place = |key: &str| records.iter().find(|it| it.key() == Some(key.as_bytes())).unwrap().partition();
    assert!(place("beside") == place(r#""first""#) && place("beside") != place("first"));
    scene.assert_once_in_order(0..2);
    assert_eq!(text(&oncebox.list("held")[0], "code"), "KEY_UNUSUAL");
}

#[test]
fn a_converter_that_was_changed_and_put_back_repeats_nothing() {
    let scene = two_partitions("put_back");
    let mut oncebox = scene.instance(json!({}));
    scene.produce(events(0..10, 10));
    oncebox.drain();
    scene.produce(events(0..10, 10).map(quoted));
    assert_drain_stops(&mut oncebox, "KEY_ENCODING_CHANGED");
    scene.produce(events(10..20, 10).map(|record| Record { key: format!("later-{}", record.key), ..record }));
    oncebox.drain();
    scene.assert_once_in_order(0..20);
    assert!(!oncebox.list("skipped").is_empty(), "no copy has reached another partition");
    assert_eq!(oncebox.codes("held"), []);
}
