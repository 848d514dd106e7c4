//! `tests/peers/otlp_collector.py`, as both the collector and the target.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::Stdio,
};

use serde_json::{Value, json};

use crate::support::*;

pub const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
pub const PARENT: &str = "00f067aa0ba902b7";

/// Each event has a trace of its own.
pub fn trace_id(number: u64) -> String {
    format!("4bf92f3577b34da6{number:016x}")
}

pub fn traceparent(number: u64) -> String {
    format!("00-{}-{PARENT}-01", trace_id(number))
}

pub fn event(number: u64) -> Record {
    Record::event(number, &format!("key-{number}"))
}

pub fn traced(number: u64) -> Record {
    event(number).with_header("traceparent", &traceparent(number))
}

/// Runs these records to the end.
pub fn feed(oncebox: &mut Instance, records: impl IntoIterator<Item = Record>) {
    let path = oncebox.path("records.jsonl");
    fs::write(&path, records.into_iter().map(|it| it.line("outbox.event.order")).collect::<String>())
        .unwrap();
    oncebox.spawn(&["--from", path.to_str().unwrap()], Stdio::null());
    oncebox.wait_for_success();
}

/// A config's changes, for a workflow of these steps.
pub fn steps(steps: Value) -> Value {
    json!({ "workflows": { "deliver": { "steps": steps } } })
}

pub struct Bench {
    _peer: Peer,
    pub url: String,
    pub tls_url: String,
}

impl Bench {
    pub fn start(tls_files: &[PathBuf]) -> Self {
        let script = repository_file("tests/peers/otlp_collector.py");
        let mut peer = Peer(python().arg(script).args(tls_files).stdout(Stdio::piped()).spawn().unwrap());
        let ports = BufReader::new(peer.0.stdout.take().unwrap()).lines().next().expect("its ports").unwrap();
        let (port, tls_port) = ports.split_once(' ').unwrap_or((&ports, ""));
        Self {
            _peer: peer,
            url: format!("http://127.0.0.1:{port}"),
            tls_url: format!("https://127.0.0.1:{tls_port}"),
        }
    }

    /// Changes that send the target `api` here.
    pub fn as_target(&self, changes: Value) -> Value {
        let mut config = target(
            json!({ "url": self.url, "timeout": "30s", "pause_after": "never", "retry": { "attempts": 1000 } }),
        );
        merge(&mut config, changes);
        config
    }

    pub fn instance(&self, changes: Value) -> Instance {
        let mut oncebox = Instance::new(config_without_kafka("traced", &Receiver::refusing(Mode::Keyed)));
        oncebox.configure(self.as_target(changes));
        oncebox
    }

    pub fn exporting(&self, changes: Value) -> Instance {
        let mut oncebox = self.instance(changes);
        oncebox.set_env(ENDPOINT, &self.url);
        oncebox
    }

    /// `calls`, `spans` or `exports`.
    pub fn seen(&self, what: &str) -> Vec<Value> {
        let log = http("GET", &format!("{}/log", self.url), None).unwrap().body;
        serde_json::from_str::<Value>(&log).unwrap()[what].as_array().unwrap().clone()
    }

    /// The one call whose body is this event's.
    #[track_caller]
    pub fn call_for(&self, number: u64) -> Value {
        let is_its = |call: &Value| serde_json::from_str::<Value>(text(call, "body")).unwrap()["n"] == number;
        let mut calls: Vec<_> = self.seen("calls").into_iter().filter(is_its).collect();
        assert_eq!(calls.len(), 1, "calls for event {number}");
        calls.remove(0)
    }

    /// The span that a call's header names, which must be a child of the one in that event's record.
    #[track_caller]
    pub fn span_of(&self, call: &Value, number: u64) -> Value {
        let is_named = |span: &Value| {
            call["traceparent"] == format!("00-{}-{}-01", text(span, "trace"), text(span, "id"))
        };
        let span =
            self.seen("spans").into_iter().find(is_named).unwrap_or_else(|| panic!("no span for {call}"));
        assert_eq!((text(&span, "trace"), text(&span, "parent")), (&*trace_id(number), PARENT));
        span
    }

    /// `/flaky` answers 503 until this.
    pub fn mend(&self) {
        http("GET", &format!("{}/mend", self.url), None).unwrap();
    }
}
