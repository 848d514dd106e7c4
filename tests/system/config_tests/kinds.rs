//! Lists, waits, batches, Kafka steps and `on_failure`, in each command that tries a config.

use super::*;

fn recipe(name: &str) -> Instance {
    let text = fs::read_to_string(repository_file(&format!("examples/recipes/{name}.yaml"))).unwrap();
    Instance::new(serde_saphyr::from_str(&text).unwrap())
}

fn with_steps(steps: Value) -> Value {
    json!({ "workflows": { "order": { "steps": steps } } })
}

/// Saves an order for each key. Returns the file.
fn orders(oncebox: &Instance, keys: &[&str]) -> String {
    let line = |key: &&str| {
        let items = json!([{ "sku": "tea" }, { "sku": "pot" }]);
        let payload = json!({ "total": 5, "email": format!("ada{key}@example.com"), "items": items });
        format!("{}\n", json!({ "type": "OrderPlaced", "key": key, "payload": payload }))
    };
    let file = oncebox.path("oncebox.jsonl");
    fs::write(&file, keys.iter().map(line).collect::<String>()).unwrap();
    file.display().to_string()
}

fn dry_run(oncebox: &Instance, keys: &[&str]) -> Vec<Value> {
    let printed = oncebox.cli(&["run", "--dry-run", "--json", "--from", &orders(oncebox, keys)]);
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn outline(lines: &[Value]) -> Vec<String> {
    lines
        .iter()
        .map(|line| format!("{} {}@{}", text(line, "kind"), text(line, "step"), line["offset"]))
        .collect()
}

#[track_caller]
fn assert_prints(oncebox: &Instance, args: &[&str], parts: &[&str]) {
    let said = regex_lite::Regex::new("  +").unwrap().replace_all(&oncebox.cli(args), " | ").into_owned();
    parts.iter().for_each(|part| assert!(said.contains(part), "{part}\nis not in\n{said}"));
}

#[test]
fn a_drill_rehearses_each_kind_and_finds_no_loss() {
    for (name, parts) in [
        ("reminder", &["later: crash while it waits | 0/0 succeeded | 1/1 succeeded"][..]),
        (
            "line-items",
            &[
                "reserve: timeout after acceptance | 2/3 succeeded",
                "reserve: rejection | 1/2 compensated (1), failed REJECTED (1)",
                "reserve/compensate: crash after the call | 2/2 compensated | 0/1 failed",
            ],
        ),
        ("bulk", &["in order | 3/3 succeeded", "track: timeout after acceptance | 3/6 succeeded"]),
        (
            "outcome",
            &[
                "report-paid: timeout after acceptance | 1/1 succeeded | 1/1 succeeded",
                "report-failed: two workers",
            ],
        ),
    ] {
        let oncebox = recipe(name);
        orders(&oncebox, &["1", "2", "3"]);
        assert_prints(&oncebox, &["drill", "--strict"], parts);
    }
}

#[test]
fn a_drill_judges_every_member_of_a_batch() {
    let oncebox = recipe("bulk");
    orders(&oncebox, &["1", "2", "3"]);
    let output = oncebox.try_cli(&["drill", "--json", "--distrust", "analytics"]);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let together = report["tables"].as_array().unwrap().last().unwrap()["rows"].as_array().unwrap();
    let timeout = together.iter().find(|row| row["scenario"] == "timeout after acceptance").unwrap();
    let effects: Vec<_> =
        timeout["outcomes"].as_array().unwrap().iter().map(|it| count(it, "/effects")).collect();
    assert_eq!((output.status.code(), effects), (Some(1), vec![2, 2, 2]));
}

#[test]
fn a_drill_reaches_a_failure_step_that_is_only_for_an_early_step() {
    let mut oncebox = recipe("outcome");
    let only = json!({ "name": "tell", "target": "billing", "when": "failure.step == 'charge'" });
    oncebox.configure(json!({ "workflows": { "order": { "on_failure": [only] } } }));
    orders(&oncebox, &["1"]);
    assert_prints(&oncebox, &["drill", "--strict"], &["charge: failure for good", "tell: two workers"]);
}

#[test]
fn a_dry_run_shows_each_item_and_no_failure_step() {
    let lines = dry_run(&recipe("line-items"), &["1"]);
    assert_eq!(outline(&lines), ["request reserve@0", "request reserve@0", "request ship@0"]);
    assert_eq!((&lines[1]["item"], &lines[1]["request"]["body"]), (&json!(1), &json!(r#"{"sku":"pot"}"#)));
    assert_eq!(
        lines[2]["request"]["body"],
        r#"{"reservations":["STAND-IN.reserve.0.id","STAND-IN.reserve.1.id"]}"#
    );

    let lines = dry_run(&recipe("outcome"), &["1"]);
    assert_eq!(outline(&lines), ["request charge@0", "request report-paid@0"]);
    assert_eq!(lines[1]["request"]["headers"], json!([["(key)", "1"], ["id", lines[1]["operation"]]]));
}

#[test]
fn a_dry_run_says_until_when_it_would_wait_and_goes_on() {
    let mut oncebox = recipe("line-items");
    oncebox.configure(with_steps(json!([
        { "name": "first", "wait": "3d", "unless": { "type": "OrderPaid" } },
        { "name": "second", "wait": "1d" },
        { "name": "send", "target": "stock" },
    ])));
    let (before, lines) = (jiff::Timestamp::now(), dry_run(&oncebox, &["1"]));
    assert_eq!(outline(&lines), ["wait first@0", "wait second@0", "request send@0"]);
    let hours = |line: &Value| {
        (text(line, "until").parse::<jiff::Timestamp>().unwrap().as_second() - before.as_second()) / 3600
    };
    assert_eq!(
        (hours(&lines[0]), hours(&lines[1]), &lines[0]["assumes"]),
        (72, 96, &json!(["not_cancelled"]))
    );
    assert_prints(
        &oncebox,
        &["run", "--dry-run", "--from", &orders(&oncebox, &["1"])],
        &["would wait at order.first until 2"],
    );
}

#[test]
fn a_dry_run_fills_a_batch_from_several_records_and_masks_each() {
    let mut oncebox = recipe("line-items");
    let request = json!({ "json": { "n": "{{ event.key }}", "who": "{{ event.payload.email }}" } });
    let batch = json!({ "size": 3, "wait": "1m", "json": { "all": "{{ batch.items }}" } });
    oncebox.configure(json!({ "mask": ["email"] }));
    oncebox.configure(with_steps(json!([
        { "name": "track", "target": "stock", "request": request, "batch": batch },
        { "name": "pause", "wait": "1h" },
    ])));
    // The third waits for the first, whose key it has.
    let lines = dry_run(&oncebox, &["1", "2", "1", "3", "4"]);
    let mut sent = lines.clone();
    sent.retain(|line| line["kind"] != "wait");
    assert_eq!(
        outline(&sent),
        ["request track@0", "batched track@1", "batched track@3", "request track@2", "batched track@4"]
    );
    assert_eq!(lines.len(), 10, "each event goes on to its wait");
    let body = r#"{"all":[{"n":"1","who":"***"},{"n":"2","who":"***"},{"n":"3","who":"***"}]}"#;
    assert_eq!((&sent[0]["request"]["body"], &sent[0]["request"]["key"]), (&json!(body), &sent[2]["batch"]));
}

#[test]
fn a_dry_run_fails_on_a_list_that_is_none() {
    let mut oncebox = recipe("line-items");
    oncebox.configure(with_steps(
        json!([{ "name": "each", "target": "stock", "for_each": "event.payload.total" }]),
    ));
    let output = oncebox.try_cli(&["run", "--dry-run", "--from", &orders(&oncebox, &["1"])]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("DRY_RUN_FAILED"), "{output:?}");
}

#[test]
fn check_says_what_each_kind_does() {
    for (name, parts) in [
        ("reminder", &["waits for 3d", "A later OrderPaid with the same topic and Kafka key"][..]),
        (
            "line-items",
            &["Each item of its list is an operation", "if a later item or step fails, as reserve can"],
        ),
        ("bulk", &["Up to 100 events share one call, and each waits up to 200ms", "its whole batch"]),
        (
            "outcome",
            &["a record for order.outcomes to bus", "searches the topic", "That can happen at charge."],
        ),
    ] {
        assert_prints(&recipe(name), &["check", "--strict"], parts);
    }
}

#[test]
fn check_warns_of_nothing_false() {
    let mut oncebox = recipe("outcome");
    let records = oncebox.path("records.jsonl");
    let record = Record::event(1, "1").with_header("eventType", "OrderPlaced").with_field("items", json!([]));
    fs::write(&records, record.with_header("createdAt", "2026-01-01T00:00:00Z").line("orders")).unwrap();
    let mail = json!({ "name": "charge", "target": "billing", "irreversible": true });
    for steps in [
        json!([{ "name": "early", "wait": "1h" }, mail, { "name": "late", "wait": "1h" }]),
        json!([{ "name": "each", "target": "billing", "for_each": "event.payload.items" }]),
    ] {
        oncebox.configure(with_steps(steps));
        oncebox.cli(&["check", "--strict", "--sample", records.to_str().unwrap()]);
    }
}

#[test]
fn a_case_answers_for_kafka_and_ends_a_wait() {
    let order = "events: [{ type: OrderPlaced, key: 1, payload: { total: 5, email: a } }]";
    let responses = "charge: { json: { id: c } }, report-paid: [timeout, { verdict: done }]";
    assert_passes(
        &recipe("outcome"),
        &format!(
            "{order}, responses: {{ {responses}, report-paid/lookup: 200 }},
             expect: {{ requests: [charge, report-paid, report-paid/lookup], states: {{ report-paid: succeeded }} }}"
        ),
    );
    let released = "decisions: [{ at: 1h, step: later, action: release }]";
    assert_passes(
        &recipe("reminder"),
        &format!("{order}, {released}, expect: {{ requests: [{{ step: remind, at: 1h }}] }}"),
    );
    let of_wait = one(&format!("{order}, expect: {{ requests: [later] }}"));
    assert_fails(&recipe("reminder"), &of_wait, &["TEST_CASES_INVALID", "no `later` that fits here"]);
}
