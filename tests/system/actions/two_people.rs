//! Two people at once, and two people on purpose.

use std::sync::Barrier;

use serde_json::json;

use super::{key_of_the, refused, resolve_as};
use crate::support::*;

#[test]
fn two_people_who_resolve_at_once_through_different_instances_cause_one_effect() {
    const CASES: u64 = 24;
    let scene = Scene::new("race", Mode::Keyless);
    scene.receiver.script(|call| match (call.attempt, call.number % 3) {
        (1, 0) => Behaviour::status(422),
        (1, _) => Behaviour::status(500),
        // It is held again at once, which is when a second retry would fit its state.
        (_, 1) => Behaviour::status(500).taking_effect(true),
        _ => Behaviour::accept(),
    });
    let config = json!({ "targets": { "api": { "pause_after": "never" } }, "workflows": { "deliver": { "pause_after": "never" } } });
    let mut instances = [scene.start(config.clone()), scene.start(config)];
    let running = |it: &Instance| {
        let shards = it.own_status(&scene.name).map(|status| status["shards"].as_array().unwrap().clone());
        shards.unwrap_or_default().iter().filter(|shard| shard["state"] == "running").count()
    };
    wait_until("two shards each", || instances.iter().all(|it| running(it) == 2));
    scene.produce(events(0..CASES, CASES));
    instances[0].wait_for_counts(&[("/operations/held", CASES)]);

    for case in instances[0].list("held") {
        let (path, start) = (format!("/v1/operations/{}/resolve", text(&case, "key")), Barrier::new(2));
        let action = if case["code"] == "REJECTED" { "correct" } else { "retry" };
        let decide = |oncebox: &Instance, actor: &str| {
            let decision =
                json!({ "action": action, "accept_risk": true, "reason": "not there", "actor": actor });
            start.wait();
            oncebox.ask("POST", &path, Some(&decision)).unwrap().status
        };
        let mut statuses = std::thread::scope(|scope| {
            let other = scope.spawn(|| decide(&instances[1], "grace"));
            [decide(&instances[0], "ada"), other.join().unwrap()]
        });
        statuses.sort();
        assert_eq!(statuses, [200, 409], "{case}");
    }
    instances[1]
        .wait_for_counts(&[("/operations/succeeded", CASES / 3 * 2), ("/operations/held", CASES / 3)]);
    scene.assert_once_in_order(0..CASES);
    assert_eq!(scene.receiver.requests() as u64, 2 * CASES);
}

#[test]
fn a_guarded_action_waits_for_another_person_who_agrees_to_the_very_same() {
    let scene = Scene::one_partition("second", Mode::Keyless);
    scene.receiver.script(|call| match call.attempt {
        1 => Behaviour::status(422),
        2 => Behaviour::status(500),
        _ => Behaviour::accept(),
    });
    scene.produce([Record::event(0, "a").with_field("total", 1)]);
    let mut oncebox = scene.instance(json!({ "workflows": { "deliver": { "second_person": true } } }));
    oncebox.drain();
    let key = key_of_the(&oncebox, "held");
    let waits = |answer: Result<serde_json::Value, String>| answer.unwrap()["awaits_second"] == true;
    assert_eq!(resolve_as(&oncebox, "grace", &[&key, "second"]), refused("STALE"));
    assert!(waits(resolve_as(&oncebox, "ada", &[&key, "compensate"])));
    assert!(waits(resolve_as(&oncebox, "grace", &[&key, "correct", "--set", "total=2"])), "another wish");
    assert!(waits(resolve_as(&oncebox, "ada", &[&key, "correct", "--set", "total=3"])), "other values");
    assert_eq!(resolve_as(&oncebox, "Ada", &[&key, "second"]), refused("SECOND_PERSON_REQUIRED"));
    std::fs::remove_dir_all(oncebox.path("data")).unwrap();
    oncebox.drain();
    assert_eq!(scene.receiver.requests(), 1);
    assert!(!waits(resolve_as(&oncebox, "grace", &[&key, "second"])));
    oncebox.drain();

    let key = key_of_the(&oncebox, "held");
    let retry = [&key, "retry", "--accept-risk", "--attempt", "1"];
    assert!(waits(resolve_as(&oncebox, "grace", &retry)));
    assert_eq!(resolve_as(&oncebox, "grace", &retry), refused("SECOND_PERSON_REQUIRED"));
    assert!(!waits(resolve_as(&oncebox, "ada", &retry)));
    oncebox.drain();
    let log = scene.receiver.log();
    assert_eq!((log.len(), scene.receiver.effects()), (3, 1));
    assert!(log[2].body.contains(r#""total":3"#), "{}", log[2].body);
}
