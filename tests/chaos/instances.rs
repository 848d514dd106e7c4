//! Several instances in one group.

use serde_json::{Value, json};

use crate::{
    rig::{Break, Link, Plan, Rig},
    support::*,
};

const TOKEN: &str = "the-shared-token";

#[test]
fn a_rolling_restart_and_scaling_under_load_leave_no_doubt() {
    let mut rig = Rig::start("rolling", Plan { instances: 3, ..Plan::default() });
    for instance in 0..3 {
        rig.instances[instance].terminate();
        rig.instances[instance].start();
        rig.wait_for_flow();
    }
    let mut spares = rig.instances.split_off(1);
    spares.iter_mut().for_each(Instance::terminate);
    rig.wait_for_flow();
    spares.iter_mut().for_each(Instance::start);
    rig.instances.append(&mut spares);
    rig.wait_for_flow();
    let findings = rig.finish();
    assert_eq!((findings.doubted, findings.held), (0, 0));
}

/// Two instances that share four shards. The first event of each of 20 keys is held.
fn two_with_holds(label: &str, changes: Value) -> (Scene, [Instance; 2]) {
    let scene = Scene::new(label, Mode::Keyless);
    let rejects = |call: &Call| call.number < 20 && call.attempt == 1;
    scene.receiver.script(move |call| Behaviour::status(if rejects(call) { 422 } else { 200 }));
    let mut instances = [(); 2].map(|()| {
        let mut instance = scene.instance(json!({ "api": { "token": TOKEN } }));
        instance.configure(json!({ "workflows": { "deliver": { "pause_after": "never" } } }));
        instance.configure(changes.clone());
        instance.start();
        instance
    });
    wait_until("two shards each", || instances.iter().all(|it| running_shards(&scene, it) == 2));
    scene.produce(events(0..40, 20));
    instances[0].wait_for_counts(&[("/operations/held", 20), ("/operations/pending", 20)]);
    (scene, instances)
}

fn running_shards(scene: &Scene, instance: &Instance) -> usize {
    let status = instance.own_status(&scene.name).expect("a status");
    status["shards"].as_array().unwrap().iter().filter(|shard| shard["state"] == "running").count()
}

#[test]
fn any_instance_answers_for_all() {
    let (scene, [mut first, second]) = two_with_holds("for_all", json!({}));
    let held = first.list("held");
    assert_eq!((held.len(), &held), (20, &second.list("held")));
    assert_eq!(first.status()["operations"], second.status()["operations"]);

    let mut owners = Vec::new();
    for row in &held {
        let shown = [&first, &second].map(|it| it.cli(&["show", text(row, "event_id"), "--json"]));
        assert_eq!(shown[0], shown[1]);
        owners.push(serde_json::from_str::<Value>(&shown[0]).unwrap()["events"][0]["owner"].take());
    }
    assert!(owners.contains(&json!(first.url())) && owners.contains(&json!(second.url())));

    let (key, decision) = (text(&held[0], "key"), json!({ "action": "cancel", "reason": "test" }));
    let resolve = format!("/v1/operations/{key}/resolve");
    for headers in [&[][..], &[("authorization", "Bearer wrong")], &[("oncebox-scope", &scene.name)]] {
        for (method, path) in [("GET", "/v1/status"), ("GET", "/v1/operations"), ("POST", &resolve)] {
            let answer = http_with(headers, method, &format!("{}{path}", first.url()), Some(&decision));
            assert_eq!(answer.unwrap().status, 401, "{path} with {headers:?}");
        }
    }
    for row in &held {
        first.cli(&["resolve", text(row, "key"), "retry", "--reason", "target fixed"]);
    }
    first.wait_for_counts(&[("/operations/succeeded", 40)]);
    scene.assert_once_in_order(0..40);
    assert!(!(first.log() + &second.log()).contains(TOKEN));
}

#[test]
fn a_peer_that_cannot_answer_is_named_and_the_rest_still_answer() {
    // The group must go on counting the peer as a member throughout.
    let session = json!({ "kafka": { "properties": { "session.timeout.ms": 280_000 } } });
    let (scene, [first, mut peer]) = two_with_holds("peers", session);
    let url = peer.url();
    let is_named = |cause: &str| {
        let status = first.status();
        let unreachable = status["unreachable"].to_string();
        assert!(unreachable.contains(&url) && unreachable.contains(cause), "{unreachable}");
        assert_eq!(status["shards"].as_array().unwrap().len(), 2);
    };
    peer.freeze();
    is_named("timed out");
    peer.thaw();

    peer.terminate();
    peer.configure(json!({ "api": { "token": "another" } }));
    peer.start();
    wait_until("two shards each", || [&first, &peer].iter().all(|it| running_shards(&scene, it) == 2));
    is_named("TOKEN_REQUIRED");

    peer.kill();
    is_named("cannot connect");
    let listed = first.try_cli(&["list", "--json", "--state", "held"]);
    assert!(!listed.stdout.is_empty() && String::from_utf8_lossy(&listed.stderr).contains(&url));
}

#[test]
#[ignore = "slow: tests/run full"]
fn the_first_question_after_a_dead_connection_finds_the_peers() {
    let cluster = PrivateCluster::start(1);
    let link = Link::start(cluster.setting("link_front"), cluster.setting("link_back"));
    let scene = Scene::on(&cluster, "dead_connection", 4, Receiver::start(Mode::Keyless));
    // The group must go on counting both as members throughout.
    let instances = [cluster.setting("link_front"), cluster.setting("brokers")].map(|brokers| {
        scene.start(
            json!({ "kafka": { "brokers": brokers, "properties": { "session.timeout.ms": 280_000 } } }),
        )
    });
    wait_until("two shards each", || instances.iter().all(|it| running_shards(&scene, it) == 2));
    assert_eq!(instances[0].status()["unreachable"], json!([]));

    link.forget_connections();
    let status = instances[0].status();
    assert_eq!(status["unreachable"], json!([]));
    assert_eq!(status["shards"].as_array().unwrap().len(), 4);
}

#[test]
#[ignore = "slow: tests/run full"]
fn partitions_that_the_leader_dealt_to_nobody_are_dealt_again() {
    let cluster = PrivateCluster::start(1);
    let link = Link::start(cluster.setting("link_front"), cluster.setting("link_back"));
    for (label, properties) in
        [("undealt", json!({})), ("undealt_static", json!({ "group.instance.id": "a" }))]
    {
        let scene = Scene::on(&cluster, label, 4, Receiver::start(Mode::Keyless));
        scene.produce(events(0..40, 20));
        link.hide_from_the_next_deal(&scene.topic);
        let instance = scene.start(
            json!({ "kafka": { "brokers": cluster.setting("link_front"), "properties": properties } }),
        );
        scene.wait_for_effects(40);
        scene.assert_once_in_order(0..40);
        assert!(!link.has_yet_to_hide());
        assert_eq!(instance.log().matches("has dealt 0 of 4 partitions").count(), 1);
    }
}

#[test]
fn a_paused_target_or_a_stopped_shard_never_fails_liveness() {
    let scene = Scene::on(Stack::shared(), "liveness", 1, Receiver::refusing(Mode::Keyless));
    scene.produce(events(0..20, 20));
    let mut oncebox = scene.start(json!({ "kafka": { "start": null } }));
    let probes = |it: &Instance| ["/healthz", "/readyz"].map(|path| it.get(path).unwrap().status);
    oncebox.wait_for_status("the shard's stop", |status| status["shards"][0]["state"] == "stopped");
    assert_eq!(probes(&oncebox), [200, 503]);

    oncebox.terminate();
    oncebox.configure(json!({ "kafka": { "start": "earliest" } }));
    oncebox.start();
    oncebox.wait_for_status("the target's pause", |status| status["targets"][0]["paused"] == true);
    assert_eq!(probes(&oncebox), [200, 200]);
}

/// The field of the latest log line with this message.
fn logged(instance: &Instance, message: &str, field: &str) -> Option<u64> {
    let log = instance.log();
    let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    lines.rfind(|line| line["message"] == message)?[field].as_u64()
}

#[test]
fn a_new_owner_replays_what_its_ledger_lacks_and_shows_its_progress() {
    let (stack, scene) = (Stack::shared(), Scene::one_partition("replay", Mode::Keyless));
    let journal_end = || scene.kafka.end_offsets(&scene.journal_topic())[0] as u64;
    // One key, so that each event takes a journal record of its own.
    scene.produce(events(0..600, 1));
    let mut first = scene.instance(json!({}));
    first.drain();
    let known = journal_end();

    // It fetches a record at a time over a slow link, so that it can be seen at it.
    let link = Link::start(stack.setting("link_front"), stack.setting("link_back"));
    link.set(Some(Break::Slow));
    let kafka =
        json!({ "brokers": stack.setting("link_front"), "properties": { "fetch.message.max.bytes": 1 } });
    let mut second = scene.start(json!({ "kafka": kafka }));
    let status = second.wait_for_status("the replay", |status| status["shards"][0]["state"] == "replaying");
    assert_eq!(count(&status, "/shards/0/replay/total"), known);
    let read = count(&status, "/shards/0/replay/read");
    second.wait_for_status("its progress", |status| count(status, "/shards/0/replay/read") > read);
    let remaining = second.metric("oncebox_replay_remaining_records", &[]).unwrap();
    assert!(0.0 < remaining && remaining < (known - read) as f64, "{remaining} of {known}");
    assert_eq!(wait_for("a line in the log", || logged(&second, "replaying the journal", "total")), known);
    assert_eq!(["/healthz", "/readyz"].map(|path| second.get(path).unwrap().status), [200, 503]);
    link.set(None);
    scene.produce(events(590..620, 1));
    scene.wait_for_effects(620);
    second.terminate();
    // Each reads its own `Open` too.
    assert_eq!(logged(&second, "opened", "replayed"), Some(known + 1));

    let lacking = journal_end() - known + 1;
    first.start();
    first.wait_until_ready();
    assert_eq!(logged(&first, "opened", "replayed"), Some(lacking));
    assert_eq!(first.metric("oncebox_replayed_records_total", &[]), Some(lacking as f64));
    scene.assert_once_in_order(0..620);
}

#[test]
#[ignore = "slow: tests/run full"]
fn replies_outlive_a_broker_outage_that_takes_the_shards_away() {
    let cluster = PrivateCluster::start(1);
    let scene = Scene::on(&cluster, "away", 4, Receiver::start(Mode::Keyless));
    scene.receiver.script(|_| Behaviour::accept().once_released());
    scene.produce(events(0..200, 200));
    let mut oncebox = scene.start(target(json!({ "timeout": "2m" })));
    scene.wait_for_effects(32);

    cluster.kill("kafka-1");
    scene.receiver.release();
    // A shard that has been taken away deletes its copy of the bodies last, once its write has failed.
    wait_until("every shard to end", || oncebox.path("data/bodies").read_dir().unwrap().next().is_none());
    cluster.up("kafka");

    let status = oncebox.wait_for_status("every event to end", |status| {
        count(status, "/operations/succeeded") + count(status, "/operations/held") == 200
    });
    assert_eq!(count(&status, "/operations/held"), 0);
    scene.assert_once_in_order(0..200);
}

#[test]
fn replies_are_handed_to_the_instance_that_has_taken_the_shard_over() {
    let scene = Scene::one_partition("handed", Mode::Keyless);
    scene.receiver.script(|call| {
        Behaviour::accept().with_body(format!(r#"{{"id":"ch_{}"}}"#, call.number)).once_released()
    });
    scene.produce(events(0..4, 4));
    let mut first = scene.start(target(json!({ "timeout": "10m" })));
    scene.wait_for_effects(4);
    first.freeze();
    let mut second = scene.start(target(json!({ "timeout": "10m" })));
    wait_until("the holds", || {
        second.own_status(&scene.name).is_some_and(|own| own["operations"]["held"] == 4)
    });

    scene.receiver.release();
    first.thaw();
    second.wait_for_counts(&[("/operations/succeeded", 4), ("/operations/held", 0)]);
    assert_eq!(second.show(&event_id(2))[0]["provider_id"], "ch_2");
    scene.assert_once_in_order(0..4);
}
