//! Targets that are not HTTP.

use std::{fs, process::Command};

use oncebox::{App, Call, Effect, Outcome};
use serde_json::json;

use super::bench::*;
use crate::{postgres::Database, support::*};

/// Makes the test below the program under test.
const AS_PROGRAM: &str = "ONCEBOX_TEST_AS_PROGRAM";

struct NotesItsTrace;

impl Effect for NotesItsTrace {
    async fn perform(&self, call: &Call) -> Outcome {
        let seen = json!({ "traceparent": call.traceparent(), "tracestate": call.tracestate() });
        fs::write("seen.json", seen.to_string()).unwrap();
        Outcome::done()
    }
}

#[test]
fn an_effect_gets_the_trace_and_statements_and_mail_get_spans_that_quote_nothing() {
    if std::env::var_os(AS_PROGRAM).is_some() {
        return App::new().effect("own", NotesItsTrace).run_file("oncebox.yaml", "records.jsonl").unwrap();
    }
    let (bench, database, no_mail) = (Bench::start(&[]), Database::new(), ReservedPort::default());
    let mut config = steps(json!([
        { "name": "make", "target": "own" },
        { "name": "record", "target": "reports", "sql": { "statement": "insert into paid (n) values (1)" } },
        { "name": "tell", "target": "mail", "email": { "from": "a@example.com", "to": "b@example.com", "subject": "Paid", "text": "paid" } },
    ]));
    config["targets"] = json!({
        "own": { "type": "effect", "propagate_trace": true },
        "reports": { "type": "postgres", "url": database.url() },
        "mail": { "type": "smtp", "url": format!("smtp://{}", no_mail.address()), "pause_after": "never", "retry": { "attempts": 1 } },
    });
    let oncebox = bench.instance(config);
    fs::write(oncebox.path("records.jsonl"), traced(1).with_header("tracestate", "a=1").line("orders"))
        .unwrap();
    let mut program = Command::new(std::env::current_exe().unwrap());
    program.arg("tracing::kinds::").env(AS_PROGRAM, "1").env(ENDPOINT, &bench.url);
    let output = program.current_dir(oncebox.path("")).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let seen = serde_json::from_slice(&fs::read(oncebox.path("seen.json")).unwrap()).unwrap();
    assert_eq!(bench.span_of(&seen, 1)["name"], "attempt deliver.make");
    assert_eq!((text(&seen, "tracestate"), &*database.sql("select count(*) from paid")), ("a=1", "1"));
    let spans = bench.seen("spans");
    assert_eq!(spans.len(), 3);
    assert_eq!(spans[1]["attributes"]["db.system.name"], "postgresql");
    assert_eq!(spans[2]["attributes"]["error.type"], "not_executed");
    for span in &spans {
        assert_eq!(span["trace"], trace_id(1));
        assert!(["paid", "example.com", "http."].iter().all(|it| !text(span, "text").contains(it)), "{span}");
    }
}
