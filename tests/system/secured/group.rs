//! The KIP-848 protocol, and static membership under either protocol.

use super::*;

fn member_of(scene: &Scene, protocol: &str) -> Instance {
    let [session, heartbeat] = [60_000, 300].map(|ms| (protocol == "classic").then_some(ms));
    let properties = json!({ "group.protocol": protocol, "session.timeout.ms": session, "heartbeat.interval.ms": heartbeat });
    scene.instance(
        json!({ "kafka": { "properties": properties }, "targets": { "api": { "timeout": "30s" } } }),
    )
}

fn pair_under_kip_848(scene: &Scene) -> [Instance; 2] {
    let mut pair = [(); 2].map(|()| member_of(scene, "consumer"));
    pair.iter_mut().for_each(Instance::start);
    pair
}

/// Until the first one's status for the whole group shows each running so many shards.
#[track_caller]
fn await_shares(instances: &[&Instance], share: usize) {
    wait_until("an even share", || {
        let Some(answer) = instances[0].get("/v1/status") else { return false };
        let status: Value = serde_json::from_str(&answer.body).unwrap();
        let shards =
            || status["shards"].as_array().into_iter().flatten().filter(|it| it["state"] == "running");
        instances.iter().all(|it| shards().filter(|shard| shard["owner"] == it.url()).count() == share)
    });
}

/// On the secured broker, whose sessions are short.
#[test]
#[ignore = "slow: tests/run full"]
fn under_kip_848_shards_are_shared_and_a_frozen_owner_is_replaced() {
    let scene = Broker::shared().scene("kip848", 4);
    let [mut first, mut second] = pair_under_kip_848(&scene);
    await_shares(&[&first, &second], 2);
    scene.produce(events(0..40, 16));
    second.wait_for_counts(&[("/operations/succeeded", 40)]);
    scene.wait_for_commit_of_everything();
    assert_eq!(scene.kafka.member_ids(&scene.name), [""; 0], "it is not a classic group");

    first.freeze();
    scene.produce(events(0..80, 16));
    scene.wait_for_effects(80);
    await_shares(&[&second], 4);
    first.thaw();
    await_shares(&[&first, &second], 2);
    scene.produce(events(80..120, 16));
    scene.wait_for_commit_of_everything();
    second.terminate();
    await_shares(&[&first], 4);
    scene.assert_once_in_order(0..120);

    // The commits carry the journal's mark, which is what notices a journal that has gone.
    let consumer = scene.kafka.consumer(&scene.name);
    let partitions = scene.kafka.beginnings(&scene.topic);
    let committed =
        rdkafka::consumer::Consumer::committed_offsets(&consumer, partitions, patience()).unwrap();
    assert!(committed.elements().iter().all(|it| !it.metadata().is_empty()));
}

#[test]
#[ignore = "slow: tests/run full"]
fn under_kip_848_an_instance_with_no_shard_is_ready() {
    let scene = Scene::one_partition("spare848", Mode::Keyless);
    pair_under_kip_848(&scene).iter_mut().for_each(Instance::wait_until_ready);
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_static_member_restarts_with_no_rebalance_and_its_double_stops() {
    each(["classic", "consumer"], |protocol| {
        let scene = Scene::new("static", Mode::Keyless);
        let member = |host: &str| {
            let mut oncebox = member_of(&scene, protocol);
            oncebox.configure(json!({ "kafka": { "properties": { "group.instance.id": "${HOSTNAME}" } } }));
            oncebox.set_env("HOSTNAME", host);
            oncebox.spawn(&[], Stdio::null());
            oncebox
        };
        let (stays, mut restarts) = (member("pod-0"), member("pod-1"));
        await_shares(&[&stays, &restarts], 2);
        let opened = lines_with(&stays, r#""opened""#);
        restarts.terminate();
        scene.produce(events(0..40, 16));
        wait_until("the other shards' effects", || scene.receiver.effects() > 0);
        restarts.start();
        scene.wait_for_commit_of_everything();
        await_shares(&[&stays, &restarts], 2);
        assert_eq!(lines_with(&stays, r#""opened""#), opened, "{protocol}");

        let mut double = member("pod-1");
        let loser = if protocol == "classic" { &mut restarts } else { &mut double };
        assert_eq!(loser.wait_for_exit().code(), Some(1));
        let log = loser.log();
        assert!(
            log.lines().last().unwrap().starts_with("error: INSTANCE_ID_TAKEN: ") && log.contains("`pod-1`"),
            "{log}"
        );
        scene.produce(events(0..80, 16));
        scene.wait_for_commit_of_everything();
        scene.assert_once_in_order(0..80);
    });
}
