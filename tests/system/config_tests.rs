//! `oncebox test`, which needs no service.

mod files;
mod kinds;
mod playing;

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

/// One workflow, `order`, with these steps.
fn shop(steps: &str) -> Instance {
    let config = format!(
        r#"
name: shop
webhooks: {{ endpoints: {{ psp: {{ verify: github, secret: {{ env: ONCEBOX_TEST_UNSET }} }} }} }}
targets:
  api:
    type: http
    url: http://127.0.0.1:1
    auth: {{ bearer: {{ env: ONCEBOX_TEST_UNSET }} }}
    idempotency: {{ header: Idempotency-Key, window: 24h }}
  bare: {{ type: http, url: "http://127.0.0.1:1" }}
  db: {{ type: postgres, url: "postgres://app@127.0.0.1:1/shop", idempotency: transactional }}
workflows: {{ order: {{ match: {{ type: Paid }}, steps: [{steps}] }} }}"#
    );
    Instance::new(serde_saphyr::from_str(&config).unwrap())
}

const CHARGE: &str = r#"{ name: charge, target: api, request: { path: "/charges/{{ event.key }}" } }"#;
const PAID: &str = "events: [{ type: Paid, key: 42, payload: { total: 10.10 } }]";

/// The exit status, and both streams.
fn run(oncebox: &Instance, file: impl AsRef<[u8]>, flags: &[&str]) -> (i32, String) {
    fs::write(oncebox.path("oncebox.test.yaml"), file).unwrap();
    let output = oncebox.try_cli(&[&["test"], flags].concat());
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), said.replace(oncebox.path("").to_str().unwrap(), ""))
}

/// A file of one case, whose members are given as in braces.
fn one(case: &str) -> String {
    format!("cases: [{{ name: it, {case} }}]")
}

#[track_caller]
fn assert_passes(oncebox: &Instance, case: &str) {
    assert_eq!(run(oncebox, one(case), &[]), (0, "ok      it\n1 case passed.\n".to_owned()), "{case}");
}

#[track_caller]
fn assert_fails(oncebox: &Instance, file: &str, parts: &[&str]) {
    let (status, said) = run(oncebox, file, &[]);
    assert_eq!(status, 1, "{file}\n{said}");
    parts.iter().for_each(|part| assert!(said.contains(part), "{part}\nis not in\n{said}"));
}
