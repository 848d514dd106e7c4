//! `replay` and `bulk`: a preview, and then that set and no other.

mod decisions;
mod group;
mod guards;
mod plans;
mod replays;

use std::{fs, ops::Range, process::Stdio};

use serde_json::{Value, json};

use crate::support::*;

const YES: [&str; 3] = ["--yes", "--reason", "the path was wrong"];

/// The workflow `deliver` with this path, which no run of rejections pauses.
fn sending_to(path: &str) -> Value {
    let mut deliver = workflow(json!({ "path": path }));
    deliver["pause_after"] = json!("never");
    json!({ "workflows": { "deliver": deliver } })
}

fn rejecting_wrong_paths() -> Receiver {
    let receiver = Receiver::start(Mode::Keyless);
    receiver.script(reject_wrong_paths);
    receiver
}

fn reject_wrong_paths(call: &Call) -> Behaviour {
    Behaviour::status(if call.path == "/effects" { 200 } else { 422 })
}

/// A stopped instance that has read these records from a file.
fn after_reading(receiver: &Receiver, changes: Value, records: impl Iterator<Item = Record>) -> Instance {
    let mut oncebox = Instance::new(config_without_kafka("bulk", receiver));
    oncebox.configure(changes);
    read(&mut oncebox, records);
    oncebox
}

fn read(oncebox: &mut Instance, records: impl Iterator<Item = Record>) {
    let path = oncebox.path("records.jsonl");
    fs::write(&path, records.map(|it| it.line("outbox.event.order")).collect::<String>()).unwrap();
    oncebox.spawn(&["--from", path.to_str().unwrap()], Stdio::null());
    oncebox.wait_for_success();
}

fn serve(oncebox: &mut Instance) {
    oncebox.start();
    oncebox.wait_until_ready();
}

/// A running instance whose path has been mended since these events, each of its own key, were rejected.
fn mended(receiver: &Receiver, numbers: Range<u64>) -> Instance {
    let mut oncebox = after_reading(receiver, sending_to("/wrong"), events(numbers, u64::MAX));
    oncebox.configure(sending_to("/effects"));
    serve(&mut oncebox);
    oncebox
}

fn lines(output: &str) -> Vec<Value> {
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn preview(oncebox: &Instance, args: &[&str]) -> Vec<Value> {
    lines(&oncebox.cli(&[args, &["--json"]].concat()))
}

/// The summary of a command that must succeed.
#[track_caller]
fn act(oncebox: &Instance, args: &[&str]) -> Value {
    preview(oncebox, &[args, &YES].concat()).pop().unwrap()["summary"].clone()
}

/// One member of each row as text, with `-` for none.
fn column<'a>(rows: &'a [Value], pointer: &str) -> Vec<&'a str> {
    rows.iter().map(|row| row.pointer(pointer).and_then(Value::as_str).unwrap_or("-")).collect()
}

#[track_caller]
fn post(oncebox: &Instance, path: &str, body: &Value) -> (u16, Value) {
    let answer = oncebox.ask("POST", path, Some(body)).expect("an answer");
    (answer.status, serde_json::from_str(&answer.body).unwrap())
}

fn replay_of(handles: &[&str]) -> Value {
    json!({ "action": "replay", "handles": handles, "reason": "test", "rate": 1000 })
}

/// The results of a request that must be taken.
#[track_caller]
fn apply(oncebox: &Instance, request: &Value) -> Vec<Value> {
    let (status, answer) = post(oncebox, "/v1/bulk", request);
    assert_eq!(status, 200, "{answer}");
    answer["results"].as_array().unwrap().clone()
}
