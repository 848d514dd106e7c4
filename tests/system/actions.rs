//! What the person on call can do to one operation, and to a target.

mod corrections;
mod pauses;
mod two_people;

use std::sync::{
    Arc,
    atomic::{AtomicU8, Ordering::SeqCst},
};

use serde_json::{Value, json};

use crate::support::*;

/// The answer of `oncebox resolve` in that person's name, or the code of its refusal.
fn resolve_as(oncebox: &Instance, actor: &str, args: &[&str]) -> Result<Value, String> {
    let mut command = oncebox.command(&[&["resolve", "--json", "--reason", "looked"], args].concat());
    let output = command.env("ONCEBOX_ACTOR", actor).output().unwrap();
    match output.status.success() {
        true => Ok(serde_json::from_slice(&output.stdout).unwrap()),
        false => Err(String::from_utf8_lossy(&output.stderr).split(": ").nth(1).unwrap().to_owned()),
    }
}

fn resolve(oncebox: &Instance, args: &[&str]) -> Result<Value, String> {
    resolve_as(oncebox, "ada", args)
}

fn refused(code: &str) -> Result<Value, String> {
    Err(code.to_owned())
}

fn key_of_the(oncebox: &Instance, state: &str) -> String {
    wait_for(&format!("one {state} operation"), || match &oncebox.list(state)[..] {
        [only] => Some(text(only, "key").to_owned()),
        _ => None,
    })
}

#[test]
fn reconcile_asks_now_and_says_what_it_found() {
    let scene = Scene::one_partition("reconcile", Mode::Keyless);
    let answer = Arc::new(AtomicU8::new(0));
    scene.receiver.script({
        let answer = answer.clone();
        move |call| match (call.path.as_str(), answer.load(SeqCst)) {
            ("/effects", _) => Behaviour::status(500).taking_effect(true),
            (_, 0) => Behaviour::status(400),
            _ => Behaviour::accept().taking_effect(false).with_body(r#"{"found":true}"#.into()),
        }
    });
    let mut deliver = workflow(json!({ "path": "/effects" }));
    deliver["steps"][0]["lookup"] =
        json!({ "path": "/seen", "found": "response.json.found == true", "attempts": 1 });
    scene.produce([Record::event(0, "a")]);
    let mut oncebox = scene.start(json!({ "workflows": { "deliver": deliver } }));
    let key = key_of_the(&oncebox, "held");

    let looked = resolve(&oncebox, &[&key, "reconcile"]).unwrap();
    assert_eq!((text(&looked, "finding"), text(&looked, "state")), ("cannot_tell", "held"));
    oncebox.terminate();
    assert_eq!(resolve(&oncebox, &[&key, "reconcile"]), refused("BAD_REQUEST"));
    oncebox.start();
    answer.store(1, SeqCst);
    oncebox.wait_until_ready();
    let looked = resolve(&oncebox, &[&key, "reconcile"]).unwrap();
    assert_eq!((text(&looked, "finding"), text(&looked, "state")), ("found", "succeeded"));
    assert_eq!((scene.receiver.calls_for(0).len(), scene.receiver.effects()), (1, 1));
}

#[test]
fn a_hold_outlasts_a_restart_and_a_release_sends_under_the_same_key() {
    let scene = Scene::one_partition("hold", Mode::Keyed);
    scene.receiver.script(|call| match (call.number, call.attempt) {
        (0, 1) => Behaviour::status(500).taking_effect(true),
        _ => Behaviour::accept(),
    });
    scene.produce([Record::event(0, "a"), Record::event(1, "a")]);
    let mut oncebox = scene.start(target(json!({ "retry": { "initial": "1h", "max": "1h" } })));
    let key = key_of_the(&oncebox, "uncertain");
    assert_eq!(resolve(&oncebox, &[&key, "release"]), refused("STALE"));
    assert_eq!(resolve(&oncebox, &[&key, "assign"]), refused("BAD_REQUEST"));
    assert_eq!(resolve(&oncebox, &[&key, "assign", "--to", "billing"]).unwrap()["state"], "uncertain");
    assert_eq!(resolve(&oncebox, &[&key, "hold"]).unwrap()["state"], "held");
    oncebox.terminate();
    std::fs::remove_dir_all(oncebox.path("data")).unwrap();
    oncebox.configure(target(json!({ "retry": { "initial": "1ms", "max": "1ms" } })));
    oncebox.drain();
    assert_eq!((text(&oncebox.list("held")[0], "code"), scene.receiver.requests()), ("HELD_BY_PERSON", 1));
    assert_eq!(resolve(&oncebox, &[&key, "retry"]), refused("RISK_NOT_ACCEPTED"));
    assert_eq!(resolve(&oncebox, &[&key, "replay"]), refused("WRONG_ACTION"));
    assert_eq!(resolve(&oncebox, &[&key, "release"]).unwrap()["state"], "uncertain");
    oncebox.drain();
    scene.assert_once_in_order(0..2);
    assert_eq!(scene.receiver.calls_for(0)[1].idempotency_key, Some(key));
}
