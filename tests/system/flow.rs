//! One key, one tenant or one target must not stop the rest. These count; `benches/run` has the times.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{reload::hang_up, support::*};

/// The usual config, with the default retries and timeout.
fn defaults(mut changes: Value) -> Value {
    let mut settings = json!({ "retry": null, "timeout": "10m", "concurrency": null });
    for (name, value) in std::mem::take(changes.as_object_mut().unwrap()) {
        settings[name] = value;
    }
    target(settings)
}

/// Each on a key of its own.
fn apart(numbers: std::ops::Range<u64>) -> impl Iterator<Item = Record> {
    events(numbers, u64::MAX)
}

fn effects_from(scene: &Scene, first: u64) -> u64 {
    scene
        .receiver
        .with_log(|log| log.iter().filter(|call| call.took_effect && call.number >= first).count() as u64)
}

#[test]
fn declined_cards_pause_nothing() {
    let scene = Scene::one_partition("declined", Mode::Keyed);
    scene.receiver.script(|call| Behaviour::status(if call.number < 20 { 402 } else { 200 }));
    scene.produce(apart(0..21));
    let mut charge = workflow(json!({ "path": "/charges" }));
    charge["steps"][0]["on_reject"] = json!("fail");
    let mut oncebox = scene.start(json!({ "workflows": { "deliver": charge } }));
    oncebox.wait_for_counts(&[("/operations/failed", 20), ("/operations/succeeded", 1)]);
    assert_eq!(scene.receiver.requests(), 21);
    assert!(!oncebox.log().contains("PAUSED"), "{}", oncebox.log());
}

#[test]
fn healthy_keys_get_past_keys_that_keep_failing() {
    const HEALTHY: u64 = 500;
    for (status, bad_keys) in [(401, 300), (403, 100), (500, 20)] {
        let scene = Scene::new("bad_keys", Mode::Keyed);
        scene
            .receiver
            .script(move |call| Behaviour::status(if call.number < bad_keys { status } else { 200 }));
        scene.produce(apart(0..bad_keys));
        let mut oncebox = scene.start(defaults(json!({})));
        oncebox.wait_for_status("the pause", |status| status["targets"][0]["paused"] == true);
        scene.produce(apart(bad_keys..bad_keys + HEALTHY));
        scene.wait_for_effects(HEALTHY);
        scene.assert_once_in_order(bad_keys..bad_keys + HEALTHY);
    }
}

#[test]
fn other_keys_get_past_a_busy_one() {
    // Several times what a shard reads ahead.
    const BUSY: u64 = 7_000;
    let scene = Scene::one_partition("busy_key", Mode::Keyless);
    scene.receiver.script(|call| Behaviour::accept().after_ms(if call.number < BUSY { 200 } else { 0 }));
    scene.produce(events(0..BUSY, 1).chain(apart(BUSY..BUSY + 200)));
    let mut oncebox = scene.start(defaults(json!({})));
    wait_until("the other keys", || effects_from(&scene, BUSY) == 200);
    assert!(scene.receiver.effects() < 1_000);

    // Its backlog is parked and packed, and must come back whole and in order, also from the journal alone.
    oncebox.terminate();
    std::fs::remove_dir_all(oncebox.path("data")).unwrap();
    scene.receiver.script(|_| Behaviour::accept());
    let done = scene.receiver.effects() as u64;
    oncebox.start();
    scene.wait_for_effects(done + 100);
    assert_eq!(oncebox.show(&event_id(BUSY - 1))[0]["state"], "pending");
    oncebox.terminate();
    let busy = scene.receiver.effects() as u64 - 200;
    scene.assert_once_in_order((0..busy).chain(BUSY..BUSY + 200));
}

/// Returns how many of the events are held.
fn overload(mode: Mode, refusal: u16, events: u64) -> u64 {
    const CAPACITY: usize = 20;
    let (scene, took, mut ends) =
        (Scene::new("overload", mode), Duration::from_millis(100), Vec::<Instant>::new());
    scene.receiver.script(move |call| {
        ends.retain(|end| *end > call.arrived);
        if ends.len() >= CAPACITY {
            return Behaviour::status(refusal);
        }
        ends.push(call.arrived + took);
        Behaviour::accept().after_ms(took.as_millis() as u64)
    });
    scene.produce(apart(0..events));
    let mut oncebox = scene.start(defaults(json!({})));
    let status = oncebox.wait_for_status("the end of every event", |status| {
        count(status, "/operations/succeeded") + count(status, "/operations/held") == events
    });
    let (held, limit) = (count(&status, "/operations/held"), count(&status, "/targets/0/concurrency"));
    report(format!("{refusal} from a {mode:?} target: {held} held, {} calls", scene.receiver.requests()));
    assert_eq!(scene.receiver.effects() as u64, events - held);
    assert!(scene.receiver.requests() as u64 <= events + events / 10);
    assert!((1..64).contains(&limit) && count(&status, "/targets/0/max_concurrency") == 64, "{status}");
    assert_eq!(oncebox.metric("oncebox_target_concurrency", &[("target", "api")]), Some(limit as f64));
    assert!(
        oncebox.cli(&["status"]).contains(&format!("target api takes {limit} calls at once, of at most 64"))
    );
    held
}

#[test]
fn a_keyless_target_that_is_overloaded_costs_few_holds() {
    assert!(overload(Mode::Keyless, 503, 1_500) <= 30);
}

#[test]
#[ignore = "slow: tests/run full"]
fn an_overloaded_target_costs_no_holds_where_a_resend_is_safe() {
    assert_eq!([overload(Mode::Keyless, 429, 1_500), overload(Mode::Keyed, 503, 1_500)], [0, 0]);
}

fn of_tenant(
    records: impl Iterator<Item = Record>,
    tenant: impl Fn(usize) -> usize,
) -> impl Iterator<Item = Record> {
    records.enumerate().map(move |(place, record)| record.with_field("tenant", tenant(place)))
}

#[test]
fn a_tenant_that_hangs_leaves_calls_for_the_others() {
    const SLOW: u64 = 3_000;
    let scene = Scene::one_partition("slow_tenant", Mode::Keyless);
    let hangs = |call: &Call| {
        if call.number < SLOW { Behaviour::accept().once_released() } else { Behaviour::accept() }
    };
    scene.receiver.script(hangs);
    scene.produce(
        of_tenant(apart(0..SLOW), |_| 0).chain(of_tenant(apart(SLOW..SLOW + 499), |place| place + 1)),
    );
    let mut oncebox = scene.start(defaults(json!({ "fair_by": "event.payload.tenant" })));
    wait_until("the other tenants", || effects_from(&scene, SLOW) == 499);
    assert!(scene.receiver.effects() - 499 <= 48);

    scene.receiver.release();
    oncebox.wait_for_counts(&[("/operations/succeeded", SLOW + 499)]);
    scene.assert_once_in_order(0..SLOW + 499);
}

#[test]
fn a_refused_tenant_is_paused_by_itself() {
    let (scene, refusal) = (Scene::new("refused_tenant", Mode::Keyless), Arc::new(AtomicUsize::new(429)));
    let status = refusal.clone();
    scene.receiver.script(move |call| match call.number % 2 {
        0 => Behaviour::status(status.load(SeqCst) as u16).retry_after(0),
        _ => Behaviour::accept(),
    });
    scene.produce(of_tenant(apart(0..600), |place| place % 2));
    let mut oncebox = scene.start(defaults(json!({ "fair_by": "event.payload.tenant" })));
    let status = oncebox.wait_for_counts(&[("/operations/succeeded", 300), ("/targets/0/paused_tenants", 1)]);
    assert_eq!(status["targets"][0]["paused"], false);
    assert_eq!(oncebox.metric("oncebox_target_paused_tenants", &[("target", "api")]), Some(1.0));
    assert!(scene.receiver.requests() < 400, "{} calls", scene.receiver.requests());

    refusal.store(200, SeqCst);
    oncebox.wait_for_counts(&[("/operations/succeeded", 600), ("/targets/0/paused_tenants", 0)]);
    scene.assert_once_in_order(0..600);
}

#[test]
fn a_reload_does_not_wait_for_a_slow_targets_calls() {
    let (scene, quick) = (Scene::one_partition("slow_reload", Mode::Keyless), Receiver::start(Mode::Keyless));
    scene.receiver.script(|_| Behaviour::accept().once_released());
    scene.produce(apart(0..3));
    let mut oncebox = scene.start(defaults(json!({})));
    scene.wait_for_effects(3);

    for round in 0..2 {
        let step = json!({ "name": "send", "target": "quick", "request": { "path": format!("/{round}") } });
        oncebox.configure(json!({
            "targets": { "quick": { "type": "http", "url": quick.url() } },
            "workflows": { "deliver": { "match": { "type": "OrderPaid" } }, "other": { "match": { "type": "Other" }, "steps": [step] } },
        }));
        hang_up(&mut oncebox, "applied");
        wait_until("the new epoch", || oncebox.log().matches(r#""message":"opened""#).count() == round + 2);
        scene.produce([Record::event(10 + round as u64, "other").with_header("eventType", "Other")]);
        oncebox.wait_for_counts(&[("/operations/succeeded", round as u64 + 1), ("/operations/in_flight", 3)]);
        assert_eq!(quick.log()[round].path, format!("/{round}"));
    }
    // A shutdown still waits for them.
    oncebox.signal(libc::SIGTERM);
    scene.receiver.release();
    oncebox.wait_for_success();
    assert_eq!(count(&oncebox.status(), "/operations/succeeded"), 5);
    scene.assert_once_in_order(0..3);
}

#[test]
fn the_shards_of_an_instance_share_one_parking_budget() {
    const BUDGET: u64 = 256 << 10;
    let scene = Scene::new("budget", Mode::Keyless);
    scene.receiver.script(|call| Behaviour::status(if call.number == 0 { 422 } else { 200 }));
    scene.produce(events(0..1, 1));
    let mut oncebox = scene.start(json!({ "limits": { "parked_total": BUDGET } }));
    oncebox.wait_for_counts(&[("/operations/held", 1)]);
    scene.produce(events(1..1_000, 1));
    let shards = |status: &Value| status["shards"].as_array().unwrap().clone();
    let is_full = |shard: &Value| shard["problem"]["code"] == "PARKING_FULL";
    let status = oncebox.wait_for_status("the pause", |status| shards(status).iter().any(is_full));
    assert!(shards(&status).iter().map(|shard| count(shard, "/parked_bytes")).sum::<u64>() <= BUDGET);

    // The other three shards go on.
    let (before, full) =
        (scene.kafka.end_offsets(&scene.topic), shards(&status).iter().position(is_full).unwrap());
    scene.produce(apart(1_000..1_100));
    let behind = scene.kafka.end_offsets(&scene.topic)[full] - before[full];
    oncebox.wait_for_counts(&[("/operations/succeeded", 100 - behind as u64)]);
}

#[test]
#[ignore = "slow: tests/run full"]
fn records_that_compress_a_thousandfold_are_each_delivered() {
    let scene = Scene::new("compressed", Mode::Keyless);
    let records = apart(0..200).map(|record| record.with_field("padding", "0".repeat(200_000)));
    scene.kafka.producer(&[("compression.type", "zstd")]).send(&scene.topic, records);
    scene.instance(defaults(json!({}))).drain();
    scene.assert_once_in_order(0..200);
}
