use std::{collections::BTreeSet, fs, process::Stdio};

use serde_json::{Value, json};

use super::{assert_has, json_lines, said};
use crate::support::*;

/// What it prints. It must fail just if that tells of a failed template.
fn dry_run(instance: &Instance, records: &[Record], flags: &[&str]) -> String {
    let file = instance.path("records.jsonl");
    fs::write(&file, records.iter().map(|record| record.line("orders")).collect::<String>()).unwrap();
    let output = instance.try_cli(&[&["run", "--dry-run", "--from", file.to_str().unwrap()], flags].concat());
    let (all, printed) = (said(&output), String::from_utf8(output.stdout).unwrap());
    let has_failed = printed.contains("TEMPLATE_");
    assert_eq!(output.status.code(), Some(has_failed.into()), "{all}");
    assert_eq!(all.contains("DRY_RUN_FAILED"), has_failed, "{all}");
    printed
}

/// Each line's kind, step and code.
fn outline(printed: &str) -> Vec<String> {
    let words = |line: &Value| {
        ["kind", "step", "code"].iter().filter_map(|it| line[it].as_str()).collect::<Vec<_>>().join(" ")
    };
    json_lines(printed).iter().map(words).collect()
}

#[test]
fn it_leaves_no_trace_and_prints_what_a_real_run_then_sends() {
    let scene = Scene::new("dry", Mode::Keyed);
    let mut instance = scene.instance(json!({}));
    scene.produce(events(0..40, 7).chain(events(10..25, 7)));
    scene
        .kafka
        .producer(&[("transactional.id", &scene.name)])
        .send_and_abort(&scene.topic, events(90..95, 7));
    let trace = || {
        let topics: Vec<_> = scene.kafka.topics().into_iter().filter(|it| it.contains(&scene.name)).collect();
        let files: BTreeSet<_> =
            fs::read_dir(instance.path("")).unwrap().map(|it| it.unwrap().path()).collect();
        (topics, files, scene.kafka.committed(&scene.name, &scene.topic), scene.receiver.connections())
    };
    let before = trace();
    let lines = json_lines(&instance.cli(&["run", "--dry-run", "--drain", "--json"]));
    assert_eq!(trace(), before);
    let (requests, others): (Vec<_>, Vec<_>) = lines.iter().partition(|line| line["kind"] == "request");
    assert_eq!(others.iter().map(|line| text(line, "kind")).collect::<Vec<_>>(), ["duplicate"; 15]);

    instance.drain();
    let shown = |line: &&Value| {
        let request = &line["request"];
        assert_eq!(request["headers"][1], json!(["idempotency-key", line["operation"]]));
        ["key", "path", "body"].map(|part| text(request, part).to_owned())
    };
    let sent =
        scene.receiver.log().into_iter().map(|call| [call.idempotency_key.unwrap(), call.path, call.body]);
    assert_eq!(requests.iter().map(shown).collect::<BTreeSet<_>>(), sent.collect());
    assert_eq!((requests.len(), scene.receiver.requests()), (40, 40));
}

#[test]
fn it_follows_the_topic_beside_a_running_instance() {
    let scene = Scene::one_partition("follow", Mode::Keyless);
    scene.produce(events(0..3, 1));
    let real = scene.start(json!({}));
    scene.wait_for_effects(3);
    let members = scene.kafka.member_ids(&scene.name);
    // The same name, data directory and address.
    let (printed, mut command) =
        (real.path("printed"), real.command(&["run", "--dry-run", "--start", "latest"]));
    let file = fs::File::create(&printed).unwrap();
    let mut dry =
        Peer(command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap());
    let has = |part: &str| fs::read_to_string(&printed).unwrap().contains(part);
    wait_until("the dry run's start", || has("Dry run on 1 partition"));
    scene.produce([Record::event(3, "key-0").with_header("createdAt", "2026-01-03T00:00:00Z")]);
    wait_until("the new event", || has("would send deliver.send to api"));
    assert_eq!(scene.kafka.member_ids(&scene.name), members);
    // SAFETY: it is this test's own child, and has not been waited for.
    unsafe { libc::kill(dry.0.id() as libc::pid_t, libc::SIGTERM) };
    assert!(dry.0.wait().unwrap().success() && has("1 request, 0 duplicates, 3 before the start"));
    scene.wait_for_effects(4);
    scene.assert_once_in_order(0..4);
}

#[test]
fn it_says_what_would_become_of_each_record() {
    let receiver = Receiver::start(Mode::Keyless);
    let mut instance = Instance::new(config_without_kafka("fates", &receiver));
    let send = json!({ "name": "send", "target": "api", "when": "event.payload.n != 5", "request": { "path": "/{{ event.payload.sku }}" } });
    instance.configure(
        json!({ "workflows": { "deliver": { "match": { "type": "OrderPaid" }, "steps": [send] } } }),
    );
    let good = |number, key| Record::event(number, key).with_field("sku", "a");
    let cases = [
        (good(1, "a"), "request send"),
        (good(1, "a"), "duplicate"),
        (good(1, "a").with_field("more", 1), "hold CONFLICT"),
        (good(2, "b").with_header("eventType", "Other"), "unmatched"),
        (Record::event(3, "c"), "hold send TEMPLATE_FIELD_MISSING"),
        (good(4, "c"), "waiting send"),
        (good(5, "d"), "skip send"),
        (Record { value: br#"{"ts_ms":1}"#.into(), ..good(6, "e").without_header("id") }, "skip"),
        (good(7, "f").without_header("id"), "hold EVENT_ID_MISSING"),
    ];
    let (records, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(outline(&dry_run(&instance, &records, &["--json"])), expected);

    let again = [good(1, "a"), good(2, "a"), good(3, "a"), good(3, "a"), good(1, "a")];
    let forgetful = outline(&dry_run(&instance, &again, &["--json", "--remember", "2"]));
    assert_eq!(forgetful[3..], ["duplicate", "request send"]);
    let bad: Vec<_> = events(0..30, 30).map(|record| record.without_header("id")).collect();
    assert_eq!(
        outline(&dry_run(&instance, &bad, &["--json"]))[19..],
        ["hold EVENT_ID_MISSING", "pause BAD_RECORDS"]
    );
    assert_has(&said(&instance.try_cli(&["run", "--dry-run"])), &["NO_SOURCE", "--from"]);
    assert_eq!((receiver.connections(), instance.path("data").exists()), (0, false));
}

#[test]
fn every_kind_of_step_is_shown_without_secrets_or_masked_fields() {
    let receiver = Receiver::start(Mode::Keyless);
    let (url, address) = (receiver.url(), receiver.url().replace("http://", ""));
    let mut instance = Instance::new(json!({
        "name": "kinds",
        "mask": ["email"],
        "targets": {
            "api": { "type": "http", "url": format!("{url}/hunter2"), "auth": { "bearer": "hunter2" },
                     "idempotency": { "field": "ref", "window": "1h" } },
            "model": { "type": "http", "url": url, "auth": { "bearer": { "env": "NOT_SET" } } },
            "mail": { "type": "smtp", "url": format!("smtp://{address}") },
            "db": { "type": "postgres", "url": format!("postgres://me:hunter2@{address}/shop") },
        },
        "workflows": { "order": { "steps": [
            { "name": "charge", "target": "api", "approval": true, "outputs": { "id": "response.json.id", "fee": "response.json.fee" },
              "request": { "json": { "tenant": "${TENANT}", "who": "{{ event.payload.email | upper }}" } } },
            { "name": "write", "target": "model", "ai": { "model": "small", "prompt": "Thank {{ event.payload.email }}" } },
            { "name": "tell", "target": "mail", "email": { "from": "shop@example.com", "to": "{{ event.payload.email }}",
              "subject": "Paid", "text": "Charge {{ steps.charge.id }}" } },
            { "name": "book", "target": "db", "sql": { "statement": "insert into fees values ($1)", "params": ["{{ steps.charge.fee + 1 }}"] } },
        ] } },
    }));
    instance.set_env("TENANT", "hunter2");
    let records: Vec<_> =
        events(0..2, 1).map(|record| record.with_field("email", "hunter2@example.com")).collect();
    let printed = dry_run(&instance, &records, &["--json"]);
    let run = [
        "hold charge APPROVAL_REQUIRED",
        "request charge",
        "request write",
        "request tell",
        "hold book TEMPLATE_FAILED",
    ];
    assert_eq!(outline(&printed), [run, run].concat());
    let for_people = dry_run(&instance, &records, &["--output", "charge.fee:=41"]);
    let parts = [
        "${TENANT}",
        "\"ref\":",
        "/chat/completions",
        "Thank ***",
        "Charge STAND-IN.charge.id",
        "SQL insert into fees",
        "assumes: stand_ins",
    ];
    assert_has(&for_people, &parts);
    assert!(for_people.lines().any(|line| line.starts_with("  | [") && line.contains("42")), "{for_people}");
    assert!(!(printed + &for_people).to_lowercase().contains("hunter2"));
    assert_eq!(receiver.connections(), 0);
}
