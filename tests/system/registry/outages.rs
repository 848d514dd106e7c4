//! A registry that is down, refuses, or lacks a schema.

use super::*;

#[track_caller]
fn wait_for_pause(oncebox: &mut Instance, code: &str, cause: &str) {
    let status = oncebox.wait_for_status(cause, |status| {
        let problem = &status["shards"][0]["problem"];
        problem["code"] == code && text(problem, "message").contains(cause)
    });
    assert_eq!(count(&status, "/operations/held"), 0);
    assert_eq!(oncebox.metric("oncebox_shard_paused", &[("code", code)]), Some(1.0));
}

#[test]
fn an_outage_holds_nothing_and_work_that_was_read_goes_on() {
    let (mut registry, scene) = (Registry::start(), Scene::one_partition("registry_down", Mode::Keyed));
    scene.receiver.script(|_| Behaviour::accept().once_released());
    registry.produce(&scene, "avro", 0..10, false);
    let mut oncebox = scene.start(registry.section());
    scene.wait_for_effects(5);
    registry.tell(json!({ "status": 503 }));
    registry.produce(&scene, "protobuf", 10..20, false);
    wait_for_pause(&mut oncebox, "REGISTRY_UNAVAILABLE", "status 503");
    scene.receiver.release();
    oncebox.wait_for_counts(&[("/operations/succeeded", 10)]);
    wait_until("more attempts", || registry.requests() > 6);
    assert_eq!(oncebox.log().matches("the schema registry").count(), 1, "{}", oncebox.log());

    registry.tell(json!({ "status": null }));
    oncebox.wait_for_counts(&[("/operations/succeeded", 20), ("/operations/held", 0)]);
    scene.assert_once_in_order(0..20);
}

#[test]
#[ignore = "slow: tests/run full"]
fn every_kind_of_outage_is_waited_out_and_a_drain_does_not_pass_for_done() {
    let (mut registry, scene) = (Registry::start(), Scene::one_partition("registry_kinds", Mode::Keyless));
    registry.produce(&scene, "json_schema", 0..10, false);
    let mut oncebox = scene.instance(registry.section());
    oncebox.configure(json!({ "registry": { "timeout": "10m" } }));
    registry.tell(json!({ "status": "hang" }));
    oncebox.start();
    wait_until("a request that hangs", || registry.requests() > 0);
    oncebox.terminate();

    oncebox.configure(json!({ "registry": { "timeout": "1s" } }));
    for status in [401, 403, 404] {
        registry.tell(json!({ "status": status }));
        oncebox.spawn(&["--drain"], Stdio::null());
        assert!(!oncebox.wait_for_exit().success());
        let last = oncebox.log().lines().last().unwrap().to_owned();
        assert!(last.contains("REGISTRY_REFUSED") && last.contains(&format!("status {status}")), "{last}");
    }
    registry.tell(json!({ "status": "hang" }));
    oncebox.spawn(&["--drain"], Stdio::null());
    wait_for_pause(&mut oncebox, "REGISTRY_UNAVAILABLE", "no reply within");
    for (status, cause) in [(429, "status 429"), (200, "not a registry's")] {
        registry.tell(json!({ "status": status }));
        wait_for_pause(&mut oncebox, "REGISTRY_UNAVAILABLE", cause);
    }
    assert_eq!(scene.receiver.requests(), 0);
    registry.tell(json!({ "status": null }));
    oncebox.wait_for_success();
    scene.assert_once_in_order(0..10);
}

#[test]
#[ignore = "slow: tests/run full"]
fn parked_records_outlive_a_restart_and_a_takeover_during_an_outage() {
    let (mut registry, scene) = (Registry::start(), Scene::one_partition("registry_takeover", Mode::Keyed));
    // The second step is rendered from the parked record, so it needs the schema.
    let step =
        |name: &str| json!({ "name": name, "target": "api", "request": { "path": format!("/{name}") } });
    let mut changes = registry.section();
    merge(&mut changes, json!({ "workflows": { "deliver": { "steps": [step("first"), step("second")] } } }));
    merge(&mut changes, target(json!({ "pause_after": "never", "retry": { "attempts": 1000 } })));
    scene.receiver.script(|_| Behaviour::status(429));
    registry.produce(&scene, "avro", 0..10, false);
    let mut first = scene.start(changes.clone());
    scene.wait_for_commit_of_everything();
    first.terminate();

    registry.tell(json!({ "status": 503 }));
    scene.receiver.script(|call| if call.number < 5 { Behaviour::accept() } else { Behaviour::status(429) });
    first.start();
    first.wait_for_counts(&[("/operations/succeeded", 10), ("/operations/held", 0)]);
    first.terminate();

    scene.receiver.script(|_| Behaviour::accept());
    let mut second = scene.start(changes);
    wait_for_pause(&mut second, "REGISTRY_UNAVAILABLE", "status 503");
    second.terminate();
    second.start();
    wait_for_pause(&mut second, "REGISTRY_UNAVAILABLE", "status 503");
    registry.tell(json!({ "status": null }));
    second.wait_for_counts(&[("/operations/succeeded", 20), ("/operations/held", 0)]);
    assert_eq!(scene.receiver.effects(), 20);
    assert_eq!(check::no_blind_repeat(&scene.receiver.log()), [0; 0]);
}

#[test]
fn records_held_for_want_of_a_schema_run_once_it_is_there() {
    let (mut registry, receiver) = (Registry::start(), Receiver::start(Mode::Keyless));
    let body = json!({ "n": "{{ event.payload.n }}", "key": "{{ event.payload.key }}" });
    let mut oncebox =
        installation(&receiver, json!({ "workflows": { "deliver": workflow(json!({ "json": body })) } }));
    let retry_all = |oncebox: &Instance| {
        let retry =
            |held: &Value| oncebox.try_cli(&["resolve", text(held, "key"), "retry", "--reason", "mended"]);
        oncebox
            .list("held")
            .iter()
            .map(retry)
            .map(|it| String::from_utf8(it.stderr).unwrap())
            .collect::<String>()
    };
    // With no registry, a change is invalid, and a routed event is bytes that its template cannot read.
    let early =
        registry.write("avro", 0..1, json!({})) + &registry.write("avro", 1..2, json!({ "routed": true }));
    run_file(&mut oncebox, &early);
    assert_eq!(oncebox.list("held").len(), 2);
    oncebox.configure(registry.section());
    assert_eq!(retry_all(&oncebox), "");
    run_file(&mut oncebox, &early);
    assert_eq!((receiver.effects(), oncebox.list("held").len()), (2, 0));

    let late = registry.write("protobuf", 2..3, json!({}));
    registry.tell(json!({ "forgotten": true }));
    run_file(&mut oncebox, &late);
    let said: Vec<_> =
        oncebox.log().lines().filter(|it| it.contains("SCHEMA_UNKNOWN")).map(str::to_owned).collect();
    assert!(said.len() == 1 && said[0].contains("registry.url"), "{said:?}");
    oncebox.start();
    assert!(retry_all(&oncebox).contains("SCHEMA_UNKNOWN"));
    registry.tell(json!({ "forgotten": false }));
    assert_eq!(retry_all(&oncebox), "");
    oncebox.wait_for_counts(&[("/operations/succeeded", 3), ("/operations/held", 0)]);
    check::once_in_order(&receiver.log(), 0..3);
}

#[test]
fn credentials_and_certificates_are_sent_and_never_shown() {
    let (certificates, receiver) = (Certificates::default(), Receiver::start(Mode::Keyless));
    let mut registry = Registry::with_tls(Some(&certificates));
    // A field is named as the password is, and must not be masked.
    let schema = json!({ "type": "record", "name": "R", "fields": [{ "name": "hunter2", "type": "int" }] });
    registry.tell(json!({ "pages": { "/schemas/ids/1": { "schema": schema.to_string() } } }));
    let lines = formats::line(TOPIC, b"\0\0\0\0\x01\x0e");
    let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"].map(|name| certificates.path(name));
    let (url, tls) = (registry.url.clone(), json!({ "ca": ca, "cert": cert, "key": key }));
    let basic = json!({ "basic": { "username": "app", "password": "hunter2" } });
    let oauth2 = json!({ "oauth2": { "token_url": format!("{url}/token"), "client_id": "app", "client_secret": "hunter2" } });
    let other_ca = Certificates::default();
    for (auth, tls, expected, refusal) in [
        (&basic, &tls, "Basic YXBwOmh1bnRlcjI=", None),
        (&json!({ "bearer": "hunter2" }), &tls, "Bearer hunter2", None),
        (&oauth2, &tls, "Bearer minted-token", None),
        (&basic, &tls, "another", Some("`registry.auth`")),
        (&basic, &json!({ "ca": other_ca.path("ca.pem") }), "any", Some("`registry.tls`")),
    ] {
        registry.tell(json!({ "authorization": expected }));
        let oncebox =
            installation(&receiver, json!({ "registry": { "url": url, "auth": auth, "tls": tls } }));
        let Some(setting) = refusal else {
            assert_eq!(decode(&oncebox, &lines, &[])[0]["payload"], json!({ "hunter2": 7 }));
            continue;
        };
        let output = oncebox.try_cli(&["decode", &save(&oncebox, "records.jsonl", &lines)]);
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && said.contains("REGISTRY_REFUSED") && said.contains(setting),
            "{said}"
        );
        assert!(said.lines().count() == 1 && !said.contains("hunter2") && !said.contains(&url), "{said}");
    }
}
