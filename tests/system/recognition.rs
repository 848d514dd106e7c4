//! An operation happens once in the deployment, on whichever shards and instances its copies arrive.

use std::{collections::BTreeSet, ops::Range};

use serde_json::{Value, json};

use crate::{admin::*, support::*};

const EVENTS: u64 = 20;

/// The workflow `refund` has an identity, and the receiver knows its effect by the order.
fn config(scene: &Scene) -> Value {
    let mut refund = workflow(
        json!({ "path": "/effects", "json": { "n": "{{ event.payload.order }}", "key": "{{ event.payload.order }}-refund" } }),
    );
    refund["match"] = json!({ "type": "Returned" });
    refund["identity"] = json!(["{{ event.payload.order }}"]);
    json!({
        "inbound": true,
        "kafka": { "topics": [scene.topic, format!("{}.moved", scene.topic)] },
        "targets": { "api": { "timeout": "20s" } },
        "workflows": { "deliver": { "match": { "type": "OrderPaid" } }, "refund": refund },
    })
}

fn moved_topic(scene: &Scene) -> String {
    let topic = format!("{}.moved", scene.topic);
    scene.kafka.create_topic(&topic, 3);
    topic
}

fn refunds(numbers: Range<u64>, first_order: u64, keys: &str) -> Vec<Record> {
    let refund = |(number, order)| {
        Record::event(number, &format!("{keys}-{number}"))
            .with_header("eventType", "Returned")
            .with_field("order", order)
    };
    numbers.zip(first_order..).map(refund).collect()
}

/// Once each of them runs some shard.
fn group(scene: &Scene, size: usize, config: &Value) -> Vec<Instance> {
    let group: Vec<Instance> = (0..size).map(|_| scene.start(config.clone())).collect();
    let serves = |oncebox: &Instance| {
        oncebox
            .own_status(&scene.name)
            .is_some_and(|status| shards(&status).iter().any(|it| it["state"] == "running"))
    };
    wait_until("every instance to serve", || group.iter().all(serves));
    group
}

#[track_caller]
fn assert_each_once(scene: &Scene, numbers: Range<u64>) {
    let mut called: Vec<u64> = scene.receiver.log().iter().map(|call| call.number).collect();
    called.sort_unstable();
    assert_eq!(called, Vec::from_iter(numbers));
}

fn copies_that_come_later_are_known(instances: usize) {
    let scene = Scene::new("known", Mode::Keyless);
    let mut group = group(&scene, instances, &config(&scene));
    scene.produce(events(0..EVENTS, EVENTS).chain(refunds(100..100 + EVENTS, EVENTS, "first")));
    scene.wait_for_effects(2 * EVENTS);

    scene.kafka.produce(&moved_topic(&scene), events(0..EVENTS, EVENTS));
    scene.produce(refunds(200..200 + EVENTS, EVENTS, "second"));
    group[0].wait_for_counts(&[("/operations/skipped", 2 * EVENTS), ("/operations/held", 0)]);

    for number in 0..EVENTS {
        let key = format!("key-{number}");
        let event = json!({ "type": "OrderPaid", "key": key, "payload": { "n": number, "key": key } });
        let (url, id) = (format!("{}/v1/events", group[number as usize % instances].url()), event_id(number));
        let submit = || http_with(&[("idempotency-key", &id)], "POST", &url, Some(&event));
        let answer = wait_for("the inbound shard", || submit().filter(|answer| answer.status != 503));
        assert!(answer.status < 300, "{answer:?}");
    }
    group[0].wait_for_counts(&[("/operations/skipped", 3 * EVENTS), ("/operations/held", 0)]);

    scene.produce(
        events(0..EVENTS, EVENTS).map(|record| Record { key: format!("other-{}", record.key), ..record }),
    );
    group[0].wait_for_counts(&[("/operations/held", EVENTS), ("/operations/succeeded", 2 * EVENTS)]);
    assert!(group[0].codes("held").iter().all(|(_, code)| code == "CONFLICT"));
    assert_each_once(&scene, 0..2 * EVENTS);
    report(format!(
        "{instances} instances: 0 repeats on a new topic, under another key, by identity and as inbound events"
    ));
}

#[test]
fn one_instance_knows_copies_on_any_shard() {
    copies_that_come_later_are_known(1);
}

#[test]
fn so_do_three() {
    copies_that_come_later_are_known(3);
}

#[test]
fn copies_that_race_in_a_backlog_and_live_run_once() {
    const BACKLOG: u64 = 1_500;
    let scene = Scene::new("race", Mode::Keyless);
    let (moved, producer) = (moved_topic(&scene), scene.kafka.producer(&[]));
    let send = |numbers: Range<u64>| {
        let (count, first) = (numbers.end - numbers.start, numbers.start);
        producer.queue(&scene.topic, events(first..first + count / 2, 100));
        producer.queue(&moved, events(first..first + count / 2, 100));
        for (topic, id) in [(&scene.topic, 1_000_000 + first), (&moved, 2_000_000 + first)] {
            producer.queue(topic, refunds(id..id + count / 2, first + count / 2, topic));
        }
        producer.flush();
    };
    send(0..BACKLOG);
    let mut group = group(&scene, 3, &config(&scene));
    group[0].wait_for_counts(&[("/operations/succeeded", BACKLOG), ("/operations/skipped", BACKLOG)]);
    (BACKLOG..BACKLOG + 200).step_by(2).for_each(|first| send(first..first + 2));
    group[0]
        .wait_for_counts(&[("/operations/succeeded", BACKLOG + 200), ("/operations/skipped", BACKLOG + 200)]);
    assert_each_once(&scene, 0..BACKLOG + 200);
    assert_eq!(check::key_order(&scene.receiver.log()), [0; 0]);
    let gave_way = group[0].cli(&["audit", "--json"]).matches("gave_way").count();
    assert!(gave_way > 0, "no two copies were open at once");
    report(format!("{} pairs on three instances, {gave_way} runs gave way, 0 repeats", BACKLOG + 200));
}

#[test]
fn two_topics_feed_two_workflows_and_a_person_decides_about_the_copy_that_ran() {
    let scene = Scene::one_partition("two_workflows", Mode::Keyless);
    let (moved, mut config) = (moved_topic(&scene), config(&scene));
    config["workflows"]["crm"] = workflow(json!({ "path": "/crm" }));
    config["workflows"]["crm"]["match"] = json!({ "topic": moved });
    scene.receiver.script(|call| match (call.number, call.attempt, call.path.as_str()) {
        (0, 1, "/effects") => Behaviour::status(422),
        _ => Behaviour::accept(),
    });
    scene.produce(events(0..1, 1));
    let mut oncebox = scene.instance(config);
    oncebox.drain();
    scene.kafka.produce(&moved, events(0..2, 1));
    oncebox.drain();
    let calls = || scene.receiver.log().into_iter().map(|call| (call.number, call.path)).collect::<Vec<_>>();
    assert_eq!(
        calls(),
        [(0, "/effects".into()), (0, "/crm".into())],
        "the key's next event waits for the held one"
    );
    assert!(oncebox.cli(&["show", &event_id(0)]).contains(&format!("identity on {}-0", scene.topic)));

    oncebox.cli(&["resolve", text(&oncebox.list("held")[0], "key"), "retry", "--reason", "mended"]);
    oncebox.drain();
    assert_eq!((&calls()[2], calls().len()), (&(0, "/effects".into()), 5));
}

#[test]
fn a_new_topic_that_repeats_serial_ids_stops_until_it_is_migrated() {
    let scene = Scene::new("serial_route", Mode::Keyless);
    let serial = |numbers: Range<u64>| {
        numbers.map(|n| Record::event(n, &format!("key-{n}")).with_header("id", &n.to_string()))
    };
    let mut oncebox = scene.instance(config(&scene));
    scene.produce(serial(0..100));
    oncebox.drain();
    let moved = moved_topic(&scene);
    scene.kafka.produce(&moved, serial(0..110));
    assert_drain_stops(&mut oncebox, "ROUTE_CHANGED");
    assert_eq!(scene.receiver.requests(), 100);

    preview_and_apply(&oncebox, &["migrate", "--topic", &moved, "--from", &scene.topic]);
    oncebox.configure(json!({ "kafka": { "topics": [moved] } }));
    oncebox.drain();
    assert_each_once(&scene, 0..110);
}

#[test]
fn a_dead_instance_blocks_nobody_and_its_shards_are_taken_over_without_a_replay() {
    const HISTORY: u64 = 4_000;
    let scene = Scene::new("warm", Mode::Keyless);
    let patient = json!({ "kafka": { "properties": { "session.timeout.ms": 8_000 } }, "targets": { "api": { "concurrency": 4 } } });
    let mut first = scene.start(patient.clone());
    scene.produce(events(0..HISTORY, 500));
    scene.wait_for_effects(HISTORY);
    let mut second = group(&scene, 1, &patient).remove(0);
    scene.wait_for_commit_of_everything();
    wait_until("the first to let go", || {
        first.own_status(&scene.name).is_some_and(|it| shards(&it).len() == 2)
    });
    first.kill();
    scene.produce(events(HISTORY..HISTORY + 100, 500));
    scene.wait_for_effects(HISTORY + 1);
    assert_eq!(
        shards(&second.own_status(&scene.name).unwrap()).len(),
        2,
        "it has waited for the dead one's shards"
    );
    second.wait_for_counts(&[("/operations/succeeded", HISTORY + 100)]);
    scene.assert_once_in_order(0..HISTORY + 100);

    let journal: i64 = scene.kafka.end_offsets(&scene.journal_topic()).iter().sum();
    let replayed = second.metric("oncebox_replayed_records_total", &[]).unwrap();
    assert!(
        journal > 500 && replayed < 50.0,
        "{replayed} of {journal} records were read after an assignment"
    );
}

#[test]
fn under_partition_scope_each_partition_has_a_memory_of_its_own() {
    let scene = Scene::new("apart", Mode::Keyless);
    scene.produce(events(0..EVENTS, EVENTS));
    scene.kafka.produce(&moved_topic(&scene), events(0..EVENTS, EVENTS));
    let mut oncebox = scene.instance(config(&scene));
    oncebox.configure(json!({ "recognition": "partition" }));
    oncebox.drain();
    assert_eq!(scene.receiver.requests() as u64, 2 * EVENTS);
}

#[test]
#[ignore = "slow: tests/run full"]
fn an_edited_route_and_a_new_snapshot_through_debezium_repeat_nothing() {
    const ROWS: u64 = 1_000;
    let scene = Scene::new("route", Mode::Keyless);
    let mut outbox = Outbox::new(&scene);
    let mut group = group(&scene, 2, &config(&scene));
    outbox.insert(0..ROWS, 100);
    scene.wait_for_records(ROWS);
    outbox.snapshot_to("outbox.event.${routedByValue}.moved");
    outbox.insert(ROWS..ROWS + 100, 100);
    scene.wait_for_effects(ROWS + 100);
    drop(outbox);
    group[0].wait_for_counts(&[("/operations/succeeded", ROWS + 100), ("/operations/skipped", ROWS)]);
    scene.assert_once_in_order(0..ROWS + 100);
    assert_each_once(&scene, 0..ROWS + 100);
    let copies: BTreeSet<_> =
        scene.kafka.read(&format!("{}.moved", scene.topic)).into_iter().map(|it| it.record.value).collect();
    report(format!("{ROWS} rows, {} on the new route, {} requests", copies.len(), scene.receiver.requests()));
}

#[test]
fn a_copy_runs_in_place_of_an_event_that_has_lost_its_record() {
    let scene = Scene::one_partition("lost_record", Mode::Keyless);
    let mut oncebox = scene.instance(config(&scene));
    scene.receiver.script(|_| Behaviour::accept().once_released());
    scene.produce(events(0..2, 1));
    oncebox.start();
    wait_until("the first call", || scene.receiver.requests() == 1);
    oncebox.kill();
    scene.receiver.release();
    wait_until("the group to be empty", || scene.kafka.member_ids(&scene.name).is_empty());
    Admin::of(&scene.kafka).delete_before(&scene.topic, rdkafka::Offset::End);
    preview_and_apply(&oncebox, &["repair", "accept-gap", "--topic", &scene.topic]);
    oncebox.drain();
    oncebox.cli(&["resolve", text(&oncebox.list("held")[0], "key"), "confirm", "--reason", "it arrived"]);
    oncebox.drain();
    assert_eq!(oncebox.codes("held"), [(1, "RECORD_MISSING".to_owned())]);

    scene.kafka.produce(&moved_topic(&scene), events(0..2, 1));
    oncebox.drain();
    scene.produce(events(0..2, 1));
    oncebox.drain();
    assert_each_once(&scene, 0..2);
    assert_eq!(oncebox.codes("held"), []);
}

#[test]
#[ignore = "slow: tests/run full"]
fn new_events_wait_for_a_journal_that_another_instance_may_be_writing_but_not_for_a_damaged_one() {
    let scene = Scene::one_partition("unread", Mode::Keyless);
    let (admin, mut oncebox) = (Admin::of(&scene.kafka), scene.start(json!({})));
    let add_journal = |suffix: &str, record: &[u8]| {
        let topic = format!("{}.{suffix}", scene.journal_topic());
        scene.kafka.create_topic(&topic, 1);
        admin.append(&topic, 0..1, record);
        topic
    };
    scene.produce(events(0..10, 10));
    scene.wait_for_effects(10);
    add_journal("damaged", b"hello");
    wait_until("the damage to be found", || oncebox.log().contains("JOURNAL_DAMAGED"));
    scene.produce(events(10..20, 10));
    scene.wait_for_effects(20);

    let newer = add_journal("newer", b"OBJ\x03");
    wait_until("the newer journal to be found", || oncebox.log().contains("JOURNAL_VERSION"));
    // Events go through while the lease still holds, so they come one at a time until one waits.
    let mut end = 20;
    wait_until("the wait to show", || {
        if scene.receiver.effects() as u64 == end {
            scene.produce(events(end..end + 1, 10));
            end += 1;
        }
        oncebox.status().to_string().contains("CATCHING_UP")
    });
    assert_eq!(scene.receiver.effects() as u64, end - 1);
    admin.delete(&newer);
    scene.wait_for_effects(end);
    scene.assert_once_in_order(0..end);
    oncebox.wait_for_counts(&[("/operations/succeeded", end)]);
}
