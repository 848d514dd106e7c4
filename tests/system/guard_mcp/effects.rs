//! Effects once, counted at a receiver that honours no key.

use std::fs;

use serde_json::{Value, json};

use super::rig::*;
use crate::support::*;

fn resolve(rig: &Rig, receipt: &Value, action: &str) {
    rig.oncebox.cli(&["resolve", text(receipt, "key"), action, "--reason", "test"]);
}

#[test]
fn parallel_calls_from_three_servers_make_one_effect_each() {
    let rig = Rig::ungated();
    let mut agents = ["a", "b", "c"].map(|session| rig.agent(session));
    for agent in &mut agents {
        agent.begin(
            "charge",
            (0..6).map(|n| json!({ "order": 1 + n % 2, "amount": 5, "note": unique("note") })),
        );
    }
    let results: Vec<Value> = agents.iter_mut().flat_map(Agent::results).collect();
    for (place, result) in results.iter().enumerate() {
        let steps = &results[place % 2]["steps"];
        assert_has(
            result,
            json!({ "outcome": "succeeded", "steps": steps, "arguments_differ": result["repeat"] }),
        );
    }
    assert_eq!(results.iter().filter(|it| it["repeat"] == false).count(), 2);
    assert_eq!((rig.receiver.requests(), rig.oncebox.list("held").len()), (2, 0));

    // One of them has the data directory, and whichever is left must take over.
    let mut agents = Vec::from(agents);
    while let Some(mut agent) = agents.pop() {
        let again = agent.call("charge", serde_json::from_str(r#"{"amount": 6, "order": 1.0}"#).unwrap());
        assert_has(&again, json!({ "steps": results[0]["steps"], "message": "~other arguments" }));
        agent.kill();
    }
    assert_eq!(rig.receiver.requests(), 2);
}

#[test]
fn a_kill_during_the_call_is_uncertain_unless_the_target_honours_the_key() {
    for (mode, outcome, requests) in [(Mode::Keyless, "uncertain", 1), (Mode::Keyed, "succeeded", 2)] {
        let rig = Rig::example(mode);
        rig.change_policy(json!({ "effects": { "charge": { "phases": ["planning"] } } }));
        rig.receiver.script(|call| match call.attempt {
            1 => Behaviour::accept_and_never_reply(),
            _ => Behaviour::accept(),
        });
        let mut agent = rig.agent("killed");
        agent.begin("charge", [json!({ "order": 42, "amount": 10.5 })]);
        wait_until("the request", || rig.receiver.requests() == 1);
        agent.kill();

        let mut agent = rig.agent("next");
        let receipt = agent.charge(42);
        assert_has(&receipt, json!({ "outcome": outcome, "repeat": true, "isError": mode == Mode::Keyless }));
        if mode == Mode::Keyless {
            assert_has(
                &receipt,
                json!({ "message": "~may have taken effect", "steps/0/may_have_happened": true }),
            );
            assert_eq!(rig.oncebox.list("held")[0]["key"], receipt["key"]);
            agent.leave();
            assert_eq!(rig.oncebox.show(text(&receipt, "key"))[0]["may_have_happened"], true);
            resolve(&rig, &receipt, "confirm");
            assert_has(&rig.agent("last").charge(42), json!({ "outcome": "succeeded", "repeat": true }));
        }
        assert_eq!((rig.receiver.effects(), rig.receiver.requests()), (1, requests));
    }
}

#[test]
fn each_end_is_reported_as_what_it_is() {
    let step = |changes: Value| {
        let mut step = json!({ "name": "charge", "target": "billing", "request": { "path": "/charges" } });
        merge(&mut step, changes);
        json!({ "steps": [step] })
    };
    #[rustfmt::skip]
    let stories = [
        (json!({}),                      422, "rejected",  "~took no effect",     Some(("retry", "succeeded")),   2),
        (json!({}),                      422, "rejected",  "~oncebox show",       Some(("cancel", "cancelled")),  1),
        (json!({ "on_reject": "fail" }), 422, "rejected",  "~final",              None,                           1),
        (json!({}),                      500, "uncertain", "~may have taken",     Some(("confirm", "succeeded")), 1),
        (json!({ "approval": true }),    200, "held",      "~a person's approval", Some(("approve", "succeeded")), 1),
        (json!({ "when": "event.payload.amount > 99" }), 200, "skipped", "~Nothing was sent", None,               0),
    ];
    for (changes, status, outcome, words, then, requests) in stories {
        let mut rig = Rig::ungated();
        rig.change_workflow(step(changes));
        rig.receiver.script(move |call| Behaviour::status(if call.attempt == 1 { status } else { 200 }));
        let mut agent = rig.agent("ends");
        for repeat in [false, true] {
            let expected = json!({ "outcome": outcome, "message": words, "repeat": repeat, "isError": true });
            assert_has(&agent.charge(42), expected);
        }
        if let Some((action, outcome)) = then {
            assert_eq!(rig.receiver.effects(), 0);
            resolve(&rig, &agent.charge(42), action);
            assert_has(&agent.charge(42), json!({ "outcome": outcome, "repeat": true }));
        }
        assert_eq!(rig.receiver.requests(), requests, "{outcome}");
    }
}

#[test]
fn bad_arguments_send_nothing_and_leave_the_identity_free() {
    let mut rig = Rig::ungated();
    let mut agent = rig.agent("typos");
    for (arguments, words) in [
        (json!({}), "~\"order\" is a required"),
        (json!({ "order": "42", "amount": 1 }), "~arguments/order"),
        (json!({ "order": 42, "amount": 501 }), "~500"),
        (json!({ "order": 42, "amount": 1, "force": true }), "~force"),
        (json!({ "order": 42, "amount": 1, "note": "x".repeat(2 << 20) }), "~arguments/note"),
    ] {
        let expected =
            json!({ "isError": true, "error/code": "GUARD_ARGUMENTS_INVALID", "error/message": words });
        assert_has(&agent.call("charge", arguments), expected);
    }
    assert_has(&agent.call("refund", json!({})), json!({ "isError": true, "error/message": "~planning" }));

    // The policy's schema does not take the place of the workflow's.
    rig.change_policy(
        json!({ "effects": { "charge": { "arguments": { "type": "object", "required": ["note"] } } } }),
    );
    let mut lax = rig.agent("lax");
    for (arguments, words) in
        [(json!({ "order": 42, "amount": 1 }), "~note"), (json!({ "note": "" }), "~order")]
    {
        assert_has(&lax.call("charge", arguments), json!({ "error/message": words }));
    }
    assert!(rig.receiver.requests() == 0 && !rig.oncebox.path("data").exists());
    assert_has(&agent.charge(42), json!({ "outcome": "succeeded", "repeat": false }));

    rig.change_workflow(json!({ "identity": "{{ event.id }}" }));
    let receipt = rig.agent("circular").call("charge", json!({ "order": 1, "amount": 1, "note": "" }));
    assert_has(&receipt, json!({ "error/code": "GUARD_EFFECT_UNFIT" }));
    assert_eq!(rig.receiver.requests(), 1);
}

#[test]
fn a_running_instance_is_used_and_its_earlier_events_count() {
    let mut rig = Rig::ungated();
    rig.oncebox.configure(json!({ "api": { "token": "a-token-that-only-this-test-knows" } }));
    let records = repository_file("examples/guard/oncebox.jsonl");
    rig.oncebox.cli(&["run", "--from", records.to_str().unwrap()]);
    rig.oncebox.start();
    let mut agent = rig.agent("beside");
    let expected =
        json!({ "outcome": "succeeded", "repeat": true, "arguments_differ": null, "event_id": "~0042" });
    assert_has(&agent.charge(42), expected);
    assert_has(&agent.charge(43), json!({ "outcome": "succeeded", "repeat": false }));
    assert_eq!(rig.oncebox.metric("oncebox_inbound_total", &[("result", "created")]), Some(1.0));

    let steps = json!([{ "name": "refund", "target": "billing", "request": { "path": "/refunds" } }]);
    let refund =
        json!({ "match": { "type": "Refund" }, "identity": "{{ event.payload.order }}", "steps": steps });
    rig.oncebox.configure(json!({ "workflows": { "refund": refund } }));
    let effect = json!({ "description": "Refund.", "config": "oncebox.yaml", "workflow": "refund", "phases": ["planning"] });
    rig.change_policy(json!({ "effects": { "refund": effect } }));
    let (mut newer, order) = (rig.agent("newer"), json!({ "order": 43 }));
    assert_has(&newer.call("refund", order.clone()), json!({ "error/message": "~GUARD_INSTANCE_STALE" }));

    rig.oncebox.terminate();
    // Something else has the config's port by now.
    let _taken = std::net::TcpListener::bind(rig.oncebox.address()).unwrap();
    assert_has(&newer.call("refund", order), json!({ "outcome": "succeeded", "repeat": false }));
    assert_has(&agent.charge(43), json!({ "outcome": "succeeded", "repeat": true }));
    assert_eq!(rig.receiver.requests(), 3);
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_slow_call_is_running_and_outlasts_a_polite_stop() {
    let rig = Rig::ungated();
    rig.receiver.script(|_| Behaviour::accept().once_released());
    let mut agent = rig.agent("slow");
    assert_has(
        &agent.charge(42),
        json!({ "outcome": "running", "isError": false, "message": "~Call again" }),
    );
    agent.signal(libc::SIGTERM);
    rig.receiver.release();
    agent.leave();
    assert_has(&rig.agent("later").charge(42), json!({ "outcome": "succeeded", "repeat": true }));
    assert_eq!(rig.receiver.requests(), 1);
}

#[test]
#[ignore = "slow: tests/run full"]
fn with_kafka_it_asks_the_group_and_never_joins_it() {
    let mut rig = Rig::ungated();
    let kafka = json!({ "brokers": Stack::shared().kafka().brokers });
    rig.oncebox.configure(json!({ "name": unique("guard"), "kafka": kafka, "inbound": true }));
    let mut agent = rig.agent("kafka");
    assert_has(&agent.charge(42), json!({ "error/message": "~GUARD_INSTANCE_MISSING" }));

    let mut config: Value =
        serde_json::from_slice(&fs::read(rig.oncebox.path("oncebox.yaml")).unwrap()).unwrap();
    merge(&mut config, json!({ "listen": null }));
    let mut elsewhere = Instance::new(config);
    elsewhere.start();
    elsewhere.wait_for_status("its shard", |status| status["shards"][0]["state"] == "running");
    for repeat in [false, true] {
        assert_has(&agent.charge(42), json!({ "outcome": "succeeded", "repeat": repeat }));
    }
    assert!(rig.receiver.requests() == 1 && !rig.oncebox.path("data").exists());
}
