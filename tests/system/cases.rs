//! Finding and reading cases: `queue`, `list`, search and `show`.

mod finding;
mod masking;
mod selectors;
mod showing;

use std::{fs, process::Stdio};

use serde_json::{Value, json};

use crate::support::*;

/// Rejects the events whose payload says `reject`, and leaves those in doubt that say `doubt`.
fn receiver() -> Receiver {
    let receiver = Receiver::start(Mode::Keyless);
    receiver.script(|call| match () {
        _ if call.path == "/reserve" => Behaviour::accept().with_body(call.body.clone()),
        _ if call.body.contains("reject") => Behaviour::status(422).with_body(call.body.clone()),
        _ if call.body.contains("doubt") => Behaviour::status(500).with_body("\x1b[2Jbroken\u{9b}".into()),
        _ => Behaviour::accept(),
    });
    receiver
}

fn event(number: u64, key: &str, fate: &str) -> Record {
    Record { key: key.to_owned(), ..Record::event(number, "k").with_field("fate", fate) }
}

/// A stopped instance that has read these records.
fn after(receiver: &Receiver, changes: Value, records: impl IntoIterator<Item = Record>) -> Instance {
    let mut oncebox = Instance::new(config_without_kafka("cases", receiver));
    oncebox.configure(json!({ "log": { "level": "error" } }));
    oncebox.configure(changes);
    let path = oncebox.path("records.jsonl");
    fs::write(&path, records.into_iter().map(|it| it.line("outbox.event.order")).collect::<String>())
        .unwrap();
    oncebox.spawn(&["--from", path.to_str().unwrap()], Stdio::null());
    oncebox.wait_for_success();
    oncebox
}

fn start(oncebox: &mut Instance) {
    oncebox.start();
    oncebox.wait_until_ready();
}

#[track_caller]
fn get(oncebox: &Instance, path: &str) -> Value {
    let answer = oncebox.get(path).unwrap();
    assert_eq!(answer.status, 200, "{path}: {}", answer.body);
    serde_json::from_str(&answer.body).unwrap()
}

#[track_caller]
fn cli_json(oncebox: &Instance, args: &[&str]) -> Value {
    serde_json::from_str(&oncebox.cli(&[args, &["--json"]].concat())).unwrap()
}

#[track_caller]
fn shown(oncebox: &Instance, number: u64) -> Value {
    cli_json(oncebox, &["show", &event_id(number)])["events"][0].take()
}

/// The event numbers of some rows.
#[track_caller]
fn numbers(rows: &Value) -> Vec<u64> {
    rows.as_array().unwrap().iter().map(|row| event_number(text(row, "event_id"))).collect()
}
