use std::{fs, process::Output};

use serde_json::json;

use super::{assert_has, json_lines, said};
use crate::support::*;

fn newcomer() -> Instance {
    let instance = Instance::new(json!({}));
    fs::remove_file(instance.path("oncebox.yaml")).unwrap();
    instance
}

fn init(user: &Instance, scene: &Scene, flags: &[&str]) -> Output {
    let usual =
        ["init", "--brokers", &scene.kafka.brokers, "--topic", &scene.topic, "--url", &scene.receiver.url()];
    user.try_cli(&[&usual[..], flags].concat())
}

#[test]
fn each_type_stays_text_and_gets_a_workflow_of_its_own() {
    let types = [
        "OrderPaid",
        "order.paid",
        "order-paid-2",
        "a\"b'c\\",
        "${HOME}",
        "$${X}",
        "${{ x }}",
        "{{ 1 + 1 }}",
        "{% raw",
        "two\nlines: [",
        " padded ${A} 🙂",
        "Null",
        "123",
        "注文",
        "\u{1b}[2J\u{85}\u{2028}",
        "# no comment",
    ];
    let (scene, user) = (Scene::new("types", Mode::Keyless), newcomer());
    scene.produce((0..).zip(types).map(|(number, kind)| {
        let record = Record::event(number, &format!("key-{number}")).with_header("eventType", kind);
        record.with_field("card", "4242-private").with_field("odd\nname: ${NO}", 1)
    }));
    let output = init(&user, &scene, &[]);
    assert!(output.status.success() && !said(&output).contains('\u{1b}'), "{}", said(&output));
    let config = fs::read_to_string(user.path("oncebox.yaml")).unwrap();
    assert_has(&config, &["Payload fields: card, key, n, \"odd"]);
    assert!(!(config + &said(&output)).contains("4242-private"));
    user.cli(&["check"]);
    let lines = json_lines(&user.cli(&["run", "--dry-run", "--drain", "--start", "earliest", "--json"]));
    let workflows: std::collections::BTreeSet<_> = lines.iter().map(|line| text(line, "workflow")).collect();
    assert!(lines.iter().all(|line| line["kind"] == "request"), "{lines:#?}");
    assert_eq!((lines.len(), workflows.len()), (types.len(), types.len()));
}

#[test]
fn it_says_what_it_found_at_both_ends_and_what_is_missing() {
    let valued =
        |record: Record, value: serde_json::Value| Record { value: value.to_string().into(), ..record };
    let (event, bare) = (Record::event(1, "k"), Record { headers: Vec::new(), ..Record::event(1, "k") });
    let stock = Record {
        key: "\"k\"".into(),
        ..event.clone().without_header("eventType").without_header("createdAt")
    };
    let row = json!({ "id": event_id(1), "aggregateid": "k", "type": "Made", "payload": "{}" });
    let typed = |number: u64| {
        Record::event(number, "k").with_header("eventType", &format!("Hundred{}", number / 100))
    };
    let wrapped = json!({ "schema": { "type": "string", "optional": true }, "payload": "{}" });
    let cases: [(Vec<Record>, &[&str]); 7] = [
        (vec![], &["is empty"]),
        (
            (0..300).map(typed).collect(),
            &["200 events", "values: StringConverter", "Hundred0  100\nHundred2  100"],
        ),
        (
            vec![valued(stock, wrapped)],
            &["values: JsonConverter with schemas", "type:header:eventType", "created_at:header:"],
        ),
        (
            vec![
                valued(event.clone(), json!({ "payload": "{}", "eventType": "A" }))
                    .without_header("eventType"),
            ],
            &["shape: router_envelope"],
        ),
        (
            vec![valued(bare.clone(), json!({ "op": "c", "after": row }))],
            &["shape: change", "Made", "column `created_at`"],
        ),
        (vec![valued(bare.clone(), row)], &["shape: row"]),
        (vec![event, bare], &["unreadable: 1 record would be held with EVENT_ID_MISSING"]),
    ];
    std::thread::scope(|scope| {
        for (records, expected) in cases {
            scope.spawn(move || {
                let (scene, user) = (Scene::one_partition("found", Mode::Keyless), newcomer());
                scene.produce(records);
                assert_has(&said(&init(&user, &scene, &[])), expected);
                user.cli(&["check"]);
            });
        }
    });
}

#[test]
fn secrets_are_written_as_variables() {
    let (scene, mut user) = (Scene::one_partition("secrets", Mode::Keyless), newcomer());
    let file = user.path("client.properties");
    let java = "\u{feff}# theirs\r\ngroup.id=old\r\nkey.deserializer = x\r\nfetch.max.bytes=9000000\r\n\
                sasl.jaas.config=x.PlainLoginModule required \\\r\n  username=\"me\" password=\"hunter2\";\r\n";
    fs::write(&file, java).unwrap();
    let output =
        init(&user, &scene, &["--properties", file.to_str().unwrap(), "-X", "ssl.key.password=hunter2"]);
    assert_has(&said(&output), &["`group.id`", "`key.deserializer`", "Set KAFKA_SASL_PASSWORD"]);
    let config = fs::read_to_string(user.path("oncebox.yaml")).unwrap();
    assert_has(&config, &["${KAFKA_SASL_PASSWORD}", "${KAFKA_SSL_KEY_PASSWORD}", "\"me\"", "9000000"]);
    assert!(!(config + &said(&output)).contains("hunter2"));
    ["KAFKA_SASL_PASSWORD", "KAFKA_SSL_KEY_PASSWORD"]
        .into_iter()
        .for_each(|name| user.set_env(name, "hunter2"));
    user.cli(&["check"]);
}

#[test]
fn a_refusal_names_its_cause_and_writes_nothing() {
    let (scene, user) = (Scene::one_partition("refused", Mode::Keyless), newcomer());
    scene.produce([Record::event(1, "k").without_header("id")]);
    let slip = scene.topic.replace("event", "evnet");
    let cases: [(&[&str], &[&str]); 6] = [
        (&[], &["TOPIC_UNREADABLE", "EVENT_ID_MISSING"]),
        (&["--topic", &slip], &["TOPIC_MISSING", &format!("Did you mean {}", scene.topic)]),
        (&["--name", "a b"], &["CONFIG_INVALID: name"]),
        (&["--name", "old", "--start", "group:old"], &["INIT_USAGE"]),
        (&["-X", "acks=0"], &["CONFIG_UNSAFE_PROPERTY"]),
        (&["-X", "hunter2"], &["INIT_USAGE"]),
    ];
    for (flags, expected) in cases {
        let output = init(&user, &scene, flags);
        assert_has(&said(&output), expected);
        assert!(
            !output.status.success()
                && !user.path("oncebox.yaml").exists()
                && !said(&output).contains("hunter2")
        );
    }
    assert!(!scene.kafka.topics().contains(&slip));
    fs::write(user.path("oncebox.yaml"), "mine").unwrap();
    assert_has(&said(&init(&user, &scene, &[])), &["CONFIG_EXISTS"]);
    assert_eq!(fs::read_to_string(user.path("oncebox.yaml")).unwrap(), "mine");
}

#[test]
#[ignore = "slow: tests/run full"]
fn an_unreachable_broker_is_named() {
    let (user, port) = (newcomer(), ReservedPort::default());
    let output = user.try_cli(&["init", "--brokers", &port.address().to_string(), "--topic", "orders"]);
    assert_has(&said(&output), &["BROKER_UNREACHABLE", "--brokers"]);
    assert!(!output.status.success() && !user.path("oncebox.yaml").exists());
}
