use serde_json::json;

use super::*;

#[test]
fn a_config_past_a_limit_is_refused_by_name() {
    let call = |more: Value| {
        let mut step = json!({ "name": "s", "target": "api" });
        merge(&mut step, more);
        step
    };
    let record = |message: Value| call(json!({ "target": "bus", "message": message }));
    for (step, words) in [
        (json!({ "name": "s", "wait": "731d" }), "wait: is over the limit of 730 days"),
        (call(json!({ "wait": "1d" })), "target: does not go with `wait`"),
        (call(json!({ "unless": { "type": "A" } })), "goes only with `wait`"),
        (call(json!({ "request": { "json": "{{ item }}" } })), "unknown variable `item`"),
        (call(json!({ "request": { "json": "{{ failure.step }}" } })), "unknown variable `failure`"),
        (call(json!({ "batch": { "size": 1_001 } })), "batch.size: expected a whole number from 1 to 1000"),
        (call(json!({ "batch": { "bytes": "5MiB" } })), "batch.bytes: is over the limit of 4MiB"),
        (call(json!({ "batch": { "json": { "events": [] } } })), "leaves out the items"),
        (call(json!({ "batch": { "results": "response.json" } })), "needs `rules`"),
        (call(json!({ "batch": {}, "key": "{{ event.id }}" })), "key: does not go with `batch`"),
        (call(json!({ "batch": {}, "request": { "form": { "a": 1 } } })), "needs a step that sends JSON"),
        (record(json!({ "topic": "outbox.event.result" })), "a topic that its own workflow reads"),
        (record(json!({ "topic": "results", "headers": { "id": "x" } })), "carries the operation key"),
    ] {
        let oncebox = Instance::new(json!({
            "name": "limits",
            "kafka": { "brokers": "localhost:1", "topics": "^outbox" },
            "targets": { "api": { "type": "http", "url": "http://localhost:1" }, "bus": { "type": "kafka" } },
            "workflows": { "w": { "steps": [step] } },
        }));
        let output = oncebox.try_cli(&["check"]);
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(!output.status.success() && said.contains(words), "{words}: {said}");
    }
}
