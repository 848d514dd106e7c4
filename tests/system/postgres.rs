//! The Postgres target against real Postgres. Effects are counted in the table.

mod access;
mod commit;
pub mod link;
mod pooler;
pub mod server;
mod statements;

use std::{
    fs,
    io::{Write, pipe},
    process::Stdio,
    sync::Once,
};

use serde_json::{Value, json};

use crate::support::*;

/// One test's own, on the shared stack. `paid` has no unique key, so a repeat would show as a row.
pub struct Database {
    name: String,
}

impl Database {
    pub fn new() -> Self {
        static UP: Once = Once::new();
        UP.call_once(|| Stack::shared().up("postgres"));
        let database = Self { name: unique("target") };
        Stack::shared().sql("postgres", &format!("create database {}", database.name));
        database.sql("create table paid (id serial, n int)");
        database
    }

    pub fn address() -> String {
        format!("127.0.0.1:{}", Stack::shared().setting("postgres_port"))
    }

    pub fn url(&self) -> String {
        self.url_at(&Self::address())
    }

    pub fn url_at(&self, address: &str) -> String {
        format!("postgres://postgres@{address}/{}", self.name)
    }

    pub fn sql(&self, statement: &str) -> String {
        Stack::shared().sql(&self.name, statement)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            Stack::shared().sql("postgres", &format!("drop database {} with (force)", self.name));
            Stack::shared().sql("postgres", &format!("drop role if exists {}", self.name));
        }
    }
}

fn with(mut value: Value, changes: Value) -> Value {
    merge(&mut value, changes);
    value
}

/// A target that is never paused and retries soon.
fn postgres(url: &str, changes: Value) -> Value {
    let retry = json!({ "initial": "20ms", "max": "200ms" });
    with(json!({ "type": "postgres", "url": url, "pause_after": "never", "retry": retry }), changes)
}

/// A step for the target `db`, whose output `reply` is the whole response.
fn sql(statement: &str, params: Value) -> Value {
    let sql = json!({ "statement": statement, "params": params });
    json!({ "name": "write", "target": "db", "sql": sql, "outputs": { "reply": "response.json" } })
}

fn insert_paid() -> Value {
    sql("insert into paid (n) values ($1) returning id", json!(["{{ event.payload.n }}"]))
}

/// Each step gets a workflow of its own, named by its place, which waits for no other.
fn instance(targets: Value, steps: impl IntoIterator<Item = Value>) -> Instance {
    let workflow = |(place, step): (usize, Value)| {
        (format!("w{place}"), json!({ "ordering": "none", "pause_after": "never", "steps": [step] }))
    };
    let workflows: serde_json::Map<_, _> = steps.into_iter().enumerate().map(workflow).collect();
    Instance::new(json!({
        "name": "reports",
        "log": { "format": "json", "level": "debug" },
        "targets": targets,
        "workflows": workflows,
    }))
}

fn line(record: Record) -> String {
    record.line("outbox.event.order")
}

fn start(oncebox: &mut Instance, records: impl IntoIterator<Item = Record>) {
    let path = oncebox.path("records.jsonl");
    fs::write(&path, records.into_iter().map(line).collect::<String>()).unwrap();
    oncebox.spawn(&["--from", path.to_str().unwrap()], Stdio::null());
}

fn run(oncebox: &mut Instance, records: impl IntoIterator<Item = Record>) {
    start(oncebox, records);
    oncebox.wait_for_success();
}

/// Those of one event, in the order of their steps.
fn operations(oncebox: &Instance, number: u64) -> Vec<Value> {
    let mut operations = oncebox.show(&event_id(number));
    operations.sort_by_key(|operation| text(operation, "workflow")[1..].parse::<usize>().unwrap());
    operations
}

fn verdicts(operation: &Value) -> Vec<&str> {
    operation["history"].as_array().unwrap().iter().map(|attempt| text(attempt, "verdict")).collect()
}

/// That its only attempt had this verdict, and a cause with these words.
#[track_caller]
fn assert_ended(operation: &Value, verdict: &str, cause: &str) {
    assert_eq!(verdicts(operation), [verdict], "{operation}");
    let actual = operation["history"][0]["cause"].as_str().unwrap_or_default();
    assert!(actual.contains(cause), "no {cause:?} in {operation}");
}
