//! Pauses, probes, and how fast a target is called.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::support::*;

const CONCURRENCY: usize = 32;
const PROBE: &str = "/health";

fn sends(receiver: &Receiver) -> Vec<Call> {
    receiver.log().into_iter().filter(|call| call.path != PROBE).collect()
}

fn probes(receiver: &Receiver) -> usize {
    receiver.with_log(|log| log.iter().filter(|call| call.path == PROBE).count())
}

fn answer(call: &Call, status: u16) -> Behaviour {
    Behaviour::status(status).taking_effect(status == 200 && call.path != PROBE)
}

/// Waits for all to end, and checks that those not held happened once. Returns how many are held.
fn settle(scene: &Scene, oncebox: &mut Instance, events: u64) -> usize {
    oncebox.wait_for_status("the end of every event", |status| {
        count(status, "/operations/succeeded") + count(status, "/operations/held") == events
    });
    let held: Vec<u64> =
        oncebox.list("held").iter().map(|held| event_number(text(held, "event_id"))).collect();
    check::once_in_order(&sends(&scene.receiver), (0..events).filter(|number| !held.contains(number)));
    held.len()
}

#[test]
fn with_a_probe_only_the_calls_in_flight_are_held() {
    let scene = Scene::new("probe", Mode::Keyless);
    scene.receiver.script(|call| answer(call, 503).once_released());
    scene.produce(events(0..500, 500));
    let mut oncebox = scene.start(target(json!({ "probe": { "path": PROBE }, "timeout": "60s" })));
    wait_until("every permit's call", || scene.receiver.requests() == CONCURRENCY);
    scene.receiver.release();
    wait_until("three probes", || probes(&scene.receiver) >= 3);
    scene.receiver.script(|call| answer(call, 200));
    assert_eq!(settle(&scene, &mut oncebox, 500), CONCURRENCY);
}

/// A keyless target that takes 20 ms answers 503 for 30 s, under 500 events a second.
fn held_by_an_outage(settings: Value) -> (usize, Vec<Call>) {
    const EVENTS: u64 = 17_000;
    let (scene, outage) = (Scene::new("outage_503", Mode::Keyless), Duration::from_secs(30));
    let mut began = None::<Instant>;
    scene.receiver.script(move |call| {
        began = began.or((1000..EVENTS).contains(&call.number).then_some(call.arrived));
        let is_down = began.is_some_and(|began| call.arrived < began + outage);
        answer(call, if is_down { 503 } else { 200 }).after_ms(20)
    });
    let mut oncebox = scene.start(target(settings));
    oncebox.wait_until_ready();
    let (producer, start) = (scene.kafka.producer(&[]), Instant::now());
    for first in (0..EVENTS).step_by(5) {
        // This sets the load; nothing waits on it.
        std::thread::sleep(
            (start + Duration::from_millis(first * 2)).saturating_duration_since(Instant::now()),
        );
        producer.queue(&scene.topic, events(first..first + 5, EVENTS));
    }
    producer.flush();
    (settle(&scene, &mut oncebox, EVENTS), scene.receiver.log())
}

#[test]
#[ignore = "slow: tests/run full"]
fn thirty_seconds_of_503_hold_at_most_the_concurrency_plus_twenty() {
    let (held, _) = held_by_an_outage(json!({}));
    report(format!("{held} held, at concurrency {CONCURRENCY}"));
    assert!((5..=CONCURRENCY + 20).contains(&held));
}

#[test]
#[ignore = "slow: tests/run full"]
fn thirty_seconds_of_503_with_a_probe_hold_only_what_had_left() {
    let (held, log) = held_by_an_outage(json!({ "probe": { "path": PROBE } }));
    let refused: Vec<usize> =
        (0..log.len()).filter(|at| log[*at].path != PROBE && !log[*at].took_effect).collect();
    let first_answer = refused.iter().filter_map(|at| log[*at].answered_at).min().unwrap();
    let before_it = refused.iter().filter(|at| **at < first_answer).count();
    report(format!("{held} held, of which {before_it} had arrived when the first 503 left"));
    // The others crossed that answer on its way. The first probe leaves at once, and may overtake them.
    let mut probes = (0..log.len()).filter(|at| log[*at].path == PROBE && *at >= first_answer);
    assert!(refused.last() < probes.nth(1).as_ref(), "an operation was used as a probe");
    assert!(held == refused.len() && held <= CONCURRENCY);
}

#[test]
fn a_run_of_rejections_pauses_its_workflow_and_no_other() {
    let (scene, mended) =
        (Scene::one_partition("rejections", Mode::Keyless), Arc::new(AtomicBool::new(false)));
    let is_mended = mended.clone();
    scene.receiver.script(move |call| {
        answer(call, if call.path == "/bad" && !is_mended.load(SeqCst) { 422 } else { 200 })
    });
    // More than a shard reads ahead, so the paused workflow's runs have to be parked.
    const EVENTS: u64 = 5000;
    scene.produce(events(0..EVENTS, EVENTS));
    let flow = |path: &str, parity: u8| {
        let mut flow = workflow(json!({ "path": path }));
        flow["match"] = json!({ "when": format!("event.payload.n % 2 == {parity}") });
        flow
    };
    let mut oncebox =
        scene.start(json!({ "workflows": { "deliver": flow("/good", 0), "broken": flow("/bad", 1) } }));
    let status = oncebox.wait_for_counts(&[("/operations/succeeded", EVENTS / 2)]);
    assert_eq!(
        (&status["paused_workflows"], &status["targets"][0]["paused"]),
        (&json!(["broken"]), &json!(false))
    );
    assert_eq!(oncebox.metric("oncebox_workflow_paused", &[("workflow", "broken")]), Some(1.0));
    assert_eq!(
        oncebox.show(&event_id(2001))[0]["waits_for"],
        "its workflow, which is paused because its calls keep failing"
    );

    mended.store(true, SeqCst);
    oncebox.cli(&["resume", "--workflow", "broken"]);
    let held = settle(&scene, &mut oncebox, EVENTS);
    assert!((5..=CONCURRENCY + 20).contains(&held), "{held} held");
}

#[test]
fn retry_after_slows_every_key() {
    let scene = Scene::new("slowed", Mode::Keyless);
    let mut is_first = true;
    scene.receiver.script(move |call| {
        answer(call, if std::mem::take(&mut is_first) { 429 } else { 200 }).retry_after(2)
    });
    scene.produce(events(0..20, 20));
    scene.instance(target(json!({ "concurrency": 1 }))).drain();

    scene.assert_once_in_order(0..20);
    // A lower bound, which a slow machine cannot break.
    let log = scene.receiver.log();
    assert!(log[1].arrived - log[0].arrived >= Duration::from_millis(1990));
}

#[test]
fn a_rate_holds_for_the_whole_group() {
    const EVENTS: u64 = 300;
    let scene = Scene::new("rate", Mode::Keyless);
    let mut both = [(); 2].map(|()| scene.start(target(json!({ "rate": "100/s" }))));
    let running = |it: &Instance| {
        let shards =
            it.own_status(&scene.name).map_or(Vec::new(), |own| own["shards"].as_array().unwrap().clone());
        shards.iter().filter(|shard| shard["state"] == "running").count()
    };
    wait_until("two shards on each", || both.iter().all(|it| running(it) == 2));
    let began = Instant::now();
    scene.produce(events(0..EVENTS, EVENTS));
    both[0].wait_for_counts(&[("/operations/succeeded", EVENTS)]);

    scene.assert_once_in_order(0..EVENTS);
    // Lower bounds again. Each instance may start with two calls.
    for (earlier, call) in (0..).zip(scene.receiver.log().iter().skip(4)) {
        assert!(call.arrived - began >= Duration::from_millis(10 * earlier), "call {earlier} came early");
    }
}

#[test]
#[ignore = "slow: tests/run full"]
fn no_second_has_more_calls_than_the_rate() {
    let scene = Scene::new("exact_rate", Mode::Keyless);
    scene.produce(events(0..31, 31));
    scene.instance(target(json!({ "rate": "5/s" }))).drain();
    scene.assert_once_in_order(0..31);
    for six in scene.receiver.log().windows(6) {
        assert!(six[5].arrived - six[0].arrived > Duration::from_secs(1), "{six:#?}");
    }
}
