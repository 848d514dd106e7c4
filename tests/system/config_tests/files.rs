//! What a test reads and prints, and that it touches nothing else.

use super::*;

#[test]
fn a_failure_prints_a_diff_and_the_other_cases_still_run() {
    let oncebox = shop(&format!("{CHARGE}, {{ name: thank, target: api }}, {{ name: file, target: api }}"));
    let file = format!(
        "cases:
  - name: wrong
    {PAID}
    responses: {{ file: 422 }}
    expect:
      requests:
        - {{ step: charge, at: 1s, method: put, path: /charges/43, headers: {{ X-A: b }}, json: {{ total: 10.1, tip: 1 }} }}
        - file
      states: {{ charge: succeeded, thank: [], file: held LATE_EVENT }}
  - {{ name: right, {PAID}, expect: {{ requests: [charge, thank, file] }} }}
"
    );
    let diff = "\
FAILED  wrong (oncebox.test.yaml:2)
  requests:
    charge at 0s: POST /charges/42
  -   at: 1s
  +   at: 0s
  -   method: PUT
  +   method: POST
  -   path: /charges/43
  +   path: /charges/42
  -   headers.x-a: b
  +   headers.x-a: (none)
  -   json.total: 10.1
  +   json.total: 10.10
  -   json.tip: 1
  +   json.tip: (none)
";
    let states = "  - thank: []\n  + thank: succeeded\n  - file: held LATE_EVENT\n  + file: held REJECTED\n";
    let rest =
        ["  + thank at 0s: POST", states, "file is held: REJECTED", "ok      right", "TEST_FAILED: 1 of 2"];
    assert_fails(&oncebox, &file, &[&[diff], &rest[..]].concat());
    let twice = one(&format!("{PAID}, expect: {{ requests: [charge, thank, thank, file] }}"));
    assert_fails(&oncebox, &twice, &["\n  - thank\n    file at 0s"]);

    assert_eq!(run(&oncebox, &file, &["--only", "righ"]).0, 0);
    assert_eq!(run(&oncebox, &file, &["--only", "none"]).0, 1);
    let report: Value = serde_json::from_slice(&oncebox.try_cli(&["test", "--json"]).stdout).unwrap();
    assert_eq!(
        json!([report["ok"], report["cases"][0]["ok"], report["cases"][1]["ok"]]),
        json!([false, false, true])
    );
}

#[test]
fn a_mistake_in_the_cases_is_refused_with_its_position() {
    let oncebox = shop(&format!("{CHARGE}, {{ name: book, target: db, sql: {{ statement: select 1 }} }}"));
    let sound = "expect: { requests: [charge] }";
    for (line, parts) in [
        ("expcet: {}", &[":4:5:", "Did you mean `expect`?"][..]),
        ("expect: { requests: [chrage] }", &[":4:26:", "Did you mean `charge`?"]),
        ("expect: { requests: [{ step: charge, jsno: 1 }] }", &[":4:42:", "Did you mean `json`?"]),
        ("expect: { states: { chrage: held } }", &[":4:25:", "Did you mean `charge`?"]),
        ("expect: { states: { charge: suceeded } }", &[":4:33:", "Did you mean `succeeded`?"]),
        ("expect: { states: { charge: held REJECTD } }", &["`REJECTD` is no code"]),
        ("expect: { requests: }", &["write [] for none"]),
        ("expect: { states: {} }", &[":4:13:", "expects nothing"]),
        ("until: 1h", &[":2:5:", "expects nothing"]),
        (&format!("responses: {{ charge/lookup: 200 }}\n    {sound}"), &[":4:18:", "no `charge/lookup`"]),
        (&format!("responses: {{ charge: timeuot }}\n    {sound}"), &["Did you mean `timeout`?"]),
        (&format!("responses: {{ charge: {{ verdict: done }} }}\n    {sound}"), &["Give a `status`"]),
        (&format!("responses: {{ book: 500 }}\n    {sound}"), &["Give a `verdict`"]),
    ] {
        let file = format!("cases:\n  - name: it\n    {PAID}\n    {line}\n");
        assert_fails(&oncebox, &file, &[&["oncebox.test.yaml:", "TEST_CASES_INVALID"], parts].concat());
    }
    for (file, part) in [
        (String::new(), "the file is empty. Write the cases there"),
        ("cases: []".to_owned(), "the list is empty"),
        (one(&format!("events: [{{ tpye: Paid }}], {sound}")), "Did you mean `type`?"),
        (one(&format!("events: [{{ at: 2h }}, {{ at: 1h }}], {sound}")), "comes before the event above"),
        (one(&format!("events: [{{ at: 2h }}], until: 1h, {sound}")), "would never come"),
    ] {
        assert_fails(&oncebox, &file, &["TEST_CASES_INVALID", part]);
    }
    let (status, said) = run(&oncebox, "", &["absent.yaml"]);
    assert!(
        status == 1 && said.contains("cannot read absent.yaml") && !said.contains("oncebox init"),
        "{said}"
    );
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let oncebox = shop(r#"{ name: note, target: api, request: { body: "{{ event.payload.note }}" } }"#);
    let clean = "cases:\n  - name: Zoë\n    events:\n      - type: Paid\n        payload:\n          note: |\n            a\n            b\n    \
                 expect: { requests: [{ step: note, text: \"a\\nb\\n\" }] }\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for bytes in
        [clean.into(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), windows.into_bytes()]
    {
        assert_eq!(run(&oncebox, bytes, &[]), (0, "ok      Zoë\n1 case passed.\n".to_owned()));
    }
}

#[test]
fn it_connects_to_nothing_makes_nothing_and_takes_variables_only_from_its_cases() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let mut oncebox = shop(r#"{ name: charge, target: api, request: { path: "/${TENANT}" } }"#);
    oncebox.configure(json!({
        "listen": address,
        "kafka": { "brokers": address, "topics": ["orders"] },
        "targets": { "api": { "url": format!("http://{address}") } },
    }));
    oncebox.set_env("TENANT", "real");
    let file = one(&format!("{PAID}, expect: {{ requests: [{{ step: charge, path: /made-up }}] }}"));
    assert_fails(&oncebox, &file, &["CONFIG_ENV_MISSING", "only from `env` at the top of oncebox.test.yaml"]);
    assert_eq!(run(&oncebox, format!("env: {{ TENANT: made-up }}\n{file}"), &[]).0, 0);
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    assert_eq!(fs::read_dir(oncebox.path("")).unwrap().count(), 2);
}

#[test]
fn one_sample_reads_alike_in_a_test_a_drill_and_a_dry_run() {
    let path =
        "/{{ event.topic }}/{{ event.key }}/{{ event.id }}/{{ event.headers.tenant }}/{{ event.payload.n }}";
    let mut oncebox = shop(&format!(r#"{{ name: charge, target: api, request: {{ path: "{path}" }} }}"#));
    oncebox.configure(json!({ "decode": { "shape": "row", "id": "uid" } }));
    let sample = r#"{"id":"e1","type":"Paid","key":"42","topic":"orders","headers":{"tenant":"acme"},"payload":{"n":7}}"#;
    let sent = "/orders/42/e1/acme/7";
    assert_passes(
        &oncebox,
        &format!("events: [{sample}], expect: {{ requests: [{{ step: charge, path: {sent} }}] }}"),
    );
    let file = oncebox.path("oncebox.jsonl");
    fs::write(&file, format!("{sample}\n{sample}\n")).unwrap();
    oncebox.cli(&["drill", "--strict"]);
    let printed = oncebox.cli(&["run", "--dry-run", "--from", file.to_str().unwrap()]);
    assert!(printed.contains(&format!("POST {sent}\n")) && printed.contains("e1: duplicate"), "{printed}");
}
