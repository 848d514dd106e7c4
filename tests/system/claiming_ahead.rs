//! Busy keys at a target that honours an idempotency key, whose calls are claimed before their turn.

use serde_json::{Value, json};

use crate::support::*;

const EVENTS: u64 = 3_000;

fn busy_keys(label: &str) -> Scene {
    let scene = Scene::one_partition(label, Mode::Keyed);
    scene.produce(events(0..EVENTS, 2));
    scene
}

fn claims_given_back(oncebox: &Instance) -> usize {
    oncebox.cli(&["audit", "--format", "jsonl"]).matches("claim_given_back").count()
}

#[test]
fn a_drain_gives_its_claims_back_so_that_nothing_is_sent_twice() {
    let scene = busy_keys("ahead-drain");
    let mut oncebox = scene.start(json!({}));
    for share in 1..=4 {
        scene.wait_for_effects(EVENTS * share / 6);
        oncebox.terminate();
        let status = oncebox.status();
        assert_eq!(count(&status, "/operations/in_flight"), 0);
        assert_eq!(count(&status, "/operations/succeeded"), scene.receiver.effects() as u64);
        oncebox.start();
    }
    oncebox.wait_for_counts(&[("/operations/succeeded", EVENTS)]);
    scene.assert_once_in_order(0..EVENTS);
    assert_eq!(scene.receiver.requests() as u64, EVENTS);
}

#[test]
fn events_behind_a_refusal_wait_for_it_and_show_one_attempt() {
    let scene = busy_keys("ahead-refusal");
    scene.receiver.script(|call| match call.attempt == 1 && call.number % 200 == 199 {
        true => Behaviour::status(429),
        false => Behaviour::accept(),
    });
    let mut oncebox = scene.start(json!({}));
    oncebox.wait_for_counts(&[("/operations/succeeded", EVENTS)]);
    scene.assert_once_in_order(0..EVENTS);
    assert!(claims_given_back(&oncebox) > 0);
    let attempts = |operation: &Value| operation["history"].as_array().unwrap().len();
    for behind in (201..EVENTS).step_by(200) {
        assert_eq!(attempts(&oncebox.show(&event_id(behind))[0]), 1, "event {behind}");
    }
}

#[test]
fn kills_lose_repeat_and_reorder_nothing() {
    let scene = busy_keys("ahead-kill");
    let mut oncebox = scene.start(json!({}));
    for share in 1..=4 {
        scene.wait_for_effects(EVENTS * share / 6);
        oncebox.kill();
        oncebox.start();
    }
    oncebox.wait_for_counts(&[("/operations/succeeded", EVENTS)]);
    scene.assert_once_in_order(0..EVENTS);
}
