use std::collections::BTreeSet;

use serde_json::json;

use super::*;

/// A scene whose events are written to the topic that is returned, unless `message` says otherwise.
fn publishing(label: &str, mut message: Value) -> (Scene, Instance, String) {
    let scene = Scene::one_partition(label, Mode::Keyed);
    let topic = format!("{}.results", scene.name);
    scene.kafka.create_topic(&topic, 4);
    if message["topic"].is_null() {
        message["topic"] = json!(topic);
    }
    let oncebox = scene.instance(json!({
        "targets": { "bus": { "type": "kafka", "timeout": "2s", "lag": "1s" } },
        "workflows": { "deliver": { "steps": [{ "name": "tell", "target": "bus", "message": message }] } },
    }));
    (scene, oncebox, topic)
}

#[test]
fn a_record_has_its_operation_key_and_lies_where_java_would_put_it() {
    let message = json!({ "headers": { "kind": "{{ event.type }}", "none": "{{ none }}" }, "json": { "n": "{{ event.payload.n }}" } });
    let (scene, mut oncebox, topic) = publishing("records", message);
    let twin = format!("{topic}.twin");
    scene.kafka.create_topic(&twin, 4);
    scene.kafka.produce(&twin, events(0..20, 20));
    scene.produce(events(0..20, 20));
    oncebox.drain();
    let places = |topic| {
        scene.kafka.read(topic).into_iter().map(|it| (it.record.key, it.partition)).collect::<BTreeSet<_>>()
    };
    assert_eq!(places(&topic), places(&twin));
    let stored = scene.kafka.read(&topic).into_iter().find(|stored| stored.record.key == "key-7").unwrap();
    let operation = oncebox.show(&event_id(7)).remove(0);
    let headers =
        [("id", key_of(&operation)), ("kind", "OrderPaid")].map(|(name, value)| (name.into(), value.into()));
    assert_eq!((stored.record.headers, &stored.record.value[..]), (headers.to_vec(), &br#"{"n":7}"#[..]));
    assert_eq!(text(&operation, "provider_id"), format!("{}@{}", stored.partition, stored.offset));
}

#[test]
fn a_crash_before_or_after_the_write_leaves_each_record_once_and_needs_no_person() {
    for step in ["claimed", "replied"] {
        let (scene, mut oncebox, topic) = publishing("record-crashes", json!({}));
        scene.produce(events(0..200, 50));
        oncebox.set_env("ONCEBOX_CRASH_AT", &format!("{step}:1"));
        oncebox.spawn(&[], std::process::Stdio::null());
        assert!(!oncebox.wait_for_exit().success());
        oncebox.unset_env("ONCEBOX_CRASH_AT");
        oncebox.start();
        oncebox.wait_for_counts(&[("/operations/succeeded", 200)]);
        let stored = scene.kafka.read(&topic);
        assert_eq!((stored.len(), distinct_ids(&stored)), (200, 200));
        let finding = if step == "claimed" { r#""lookup":"absent""# } else { r#""lookup":"found""# };
        assert!(oncebox.log().contains(finding), "no {finding} after a crash at {step}");
    }
}

#[test]
fn a_missing_topic_is_named_and_waited_for() {
    let (scene, mut oncebox, _) = publishing("record-topics", json!({ "topic": "{{ event.payload.to }}" }));
    let missing = format!("{}.missing", scene.name);
    let to = [&missing, &scene.topic, "no topic", "_oncebox.x"];
    scene.produce(
        (0..).zip(to).map(|(number, to)| Record::event(number, &number.to_string()).with_field("to", to)),
    );
    oncebox.start();
    oncebox.wait_for_counts(&[("/operations/held", 3)]);
    assert_eq!(oncebox.codes("held"), [1, 2, 3].map(|number| (number, "REQUEST_INVALID".to_owned())));
    wait_until("the cause", || oncebox.log().contains("the topic does not exist"));
    scene.kafka.create_topic(&missing, 1);
    oncebox.wait_for_counts(&[("/operations/succeeded", 1)]);
    assert_eq!((scene.kafka.read(&missing).len(), scene.kafka.end_offsets(&scene.topic)), (1, vec![4]));
}
