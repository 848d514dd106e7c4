//! What a run does by itself.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use serde_json::json;

use super::{feed, run, states, trip::*, wait_for_states};
use crate::support::*;

#[test]
fn a_step_that_its_when_skips_is_passed_over_and_never_undone() {
    let mut steps = steps();
    steps[1]["when"] = json!("steps.flight.id == 'flight-0'");
    steps[2]["request"]["json"]["about"] = json!("{{ steps.hotel.id | default('no hotel') }}");
    let (mut oncebox, receiver) =
        trip(Mode::Keyless, steps, |call| rejected_if(call.number == 2 && call.path == "/car"));
    run(&mut oncebox, &lines(events(0..3, 1)));
    assert_eq!(effects(&receiver, 0), ["/flight nothing", "/hotel flight-0", "/car hotel-0"]);
    assert_eq!(effects(&receiver, 1), ["/flight nothing", "/car no hotel"]);
    assert_eq!(effects(&receiver, 2), ["/flight nothing", "/flight/undo flight-2"]);
    assert_eq!(
        states(&oncebox.show(&event_id(2))),
        "flight compensated, hotel skipped, car failed, flight/compensate succeeded"
    );
}

#[test]
fn list_and_show_name_each_compensation_and_it_has_its_own_key() {
    let (mut oncebox, receiver) = trip(Mode::Keyed, steps(), |call| rejected_if(call.path == "/car"));
    run(&mut oncebox, &lines(events(0..1, 1)));
    let (table, shown, log) = (oncebox.cli(&["list"]), oncebox.cli(&["show", &event_id(0)]), receiver.log());
    let expected = [
        ("flight", "compensated"),
        ("hotel", "compensated"),
        ("car", "failed"),
        ("hotel/compensate", "succeeded"),
        ("flight/compensate", "succeeded"),
    ];
    assert_eq!((table.lines().count(), log.len()), (1 + expected.len(), expected.len()), "{table}");
    for ((row, call), (step, state)) in table.lines().skip(1).zip(&log).zip(expected) {
        let (key, id) = (call.idempotency_key.as_deref().unwrap(), event_id(0));
        assert_eq!(row.split_whitespace().take(5).collect::<Vec<_>>(), [key, &id, "deliver", step, state]);
        assert_eq!(table.matches(key).count(), 1, "{table}");
        assert!(shown.contains(&format!("{key} is {state}\n  step         {step} of deliver")), "{shown}");
        assert_eq!(oncebox.show(key).len(), expected.len());
    }
}

#[test]
fn an_open_run_finishes_under_the_definition_that_it_began_with() {
    let (mut oncebox, receiver) = trip(Mode::Keyed, steps(), |call| match (call.number, &*call.path) {
        (0 | 1, "/hotel") if call.attempt == 1 => Some(Behaviour::accept_and_never_reply()),
        (number, path) => rejected_if((number, path) == (1, "/car")),
    });
    oncebox.configure(target(json!({ "timeout": "60s" })));
    let _input = feed(&mut oncebox, &lines(events(0..2, 3)));
    wait_until("both hotels", || receiver.effects() == 4);
    oncebox.kill();

    // Every path differs, the last step is gone, and the first can no longer be undone.
    let changed = steps().to_string().replace(r#""/"#, r#""/v2/"#).replace("nothing", "anew");
    let mut changed: serde_json::Value = serde_json::from_str(&changed).unwrap();
    merge(&mut changed[0], json!({ "compensate": null }));
    changed.as_array_mut().unwrap().pop();
    oncebox.configure(workflow_of(changed));
    run(&mut oncebox, &lines(events(0..3, 3)));
    assert_eq!(effects(&receiver, 0), ["/flight nothing", "/hotel flight-0", "/car hotel-0"]);
    assert_eq!(
        effects(&receiver, 1),
        ["/flight nothing", "/hotel flight-1", "/hotel/undo hotel-1", "/flight/undo flight-1"]
    );
    assert_eq!(effects(&receiver, 2), ["/v2/flight anew", "/v2/hotel v2/flight-2"]);
}

#[test]
fn rejections_at_the_second_step_pause_the_first_but_no_compensation() {
    assert_the_first_step_pauses("airline");
}

#[test]
fn rejections_pause_the_first_step_at_a_target_that_both_share() {
    assert_the_first_step_pauses("api");
}

fn assert_the_first_step_pauses(first_target: &str) {
    const TRIPS: u64 = 200;
    let mended = Arc::new(AtomicBool::new(false));
    let is_mended = mended.clone();
    // A 400 from a step that has never worked is no normal rejection, even under `on_reject: fail`.
    let script =
        move |call: &Call| (call.path == "/hotel" && !is_mended.load(SeqCst)).then(|| Behaviour::status(400));
    let mut steps = steps();
    steps[0]["target"] = json!(first_target);
    let (mut oncebox, receiver) = trip(Mode::Keyless, steps, script);
    let target = json!({ "type": "http", "url": receiver.url(), "concurrency": 4, "timeout": "60s" });
    oncebox.configure(json!({ "targets": { "api": target, "airline": target } }));
    let input = feed(&mut oncebox, &lines(events(0..TRIPS, TRIPS)));
    let calls = |path: &str| receiver.with_log(|log| log.iter().filter(|call| call.path == path).count());
    oncebox.wait_for_status("the pause", |status| status["paused_workflows"] == json!(["deliver"]));
    let rejected = calls("/hotel");
    wait_until("a trial, and its compensation", || calls("/flight/undo") > rejected);
    let flights = calls("/flight");
    report(format!(
        "{flights} of {TRIPS} first steps were taken, with {rejected} rejections before the pause"
    ));
    assert!(flights < 50, "{flights} first steps");

    mended.store(true, SeqCst);
    oncebox.cli(&["resume", "--workflow", "deliver"]);
    drop(input);
    oncebox.wait_for_success();
    let mut undone = 0;
    for n in 0..TRIPS {
        let (effects, flight) = (effects(&receiver, n), format!("flight-{n}"));
        let rest = match effects.len() {
            3 => vec![format!("/hotel {flight}"), format!("/car hotel-{n}")],
            _ => vec![format!("/flight/undo {flight}")],
        };
        assert_eq!((&*effects[0], &effects[1..]), ("/flight nothing", &rest[..]));
        undone += usize::from(rest.len() == 1);
    }
    assert_eq!(undone, calls("/hotel") - calls("/car"));
}

#[test]
fn a_failed_run_keeps_its_keys_next_event_back_until_it_is_undone() {
    let (mut oncebox, receiver) = trip(Mode::Keyless, steps(), |call| match (call.number, &*call.path) {
        (0, "/flight/undo") => Some(Behaviour::accept().once_released()),
        (number, path) => rejected_if((number, path) == (0, "/hotel")),
    });
    oncebox.configure(target(json!({ "timeout": "60s" })));
    let mut input = feed(&mut oncebox, &lines(events(0..2, 1)));
    wait_for_states(
        &mut oncebox,
        0,
        "flight succeeded, hotel failed, car skipped, flight/compensate in_flight",
    );
    // Another key's whole run gives the waiting one every chance to go too soon.
    std::io::Write::write_all(&mut input, lines([Record::event(2, "other")]).as_bytes()).unwrap();
    wait_for_states(&mut oncebox, 2, "flight succeeded, hotel succeeded, car succeeded");
    assert_eq!(receiver.calls_for(1).len(), 0);
    receiver.release();
    wait_for_states(&mut oncebox, 1, "flight succeeded, hotel succeeded, car succeeded");
}
