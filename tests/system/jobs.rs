//! Lists, waits, batches, failure steps and the Kafka target. Effects are counted in the shop's books.

mod batches;
mod lists;
mod records;
mod refusals;
mod waits;

use serde_json::{Value, json};

use crate::support::{jobs::Shop, *};

/// The shop's workflows on a topic with this many partitions, and the topic for failed orders.
fn scene(label: &str, partitions: i32, shop: &Shop) -> (Scene, Value, String) {
    let scene = Scene::on(Stack::shared(), label, partitions, Receiver::start(Mode::Keyed));
    let failures = format!("{}.failures", scene.name);
    scene.kafka.create_topic(&failures, 3);
    let mut config = shop.config(&failures);
    merge(&mut config, json!({ "kafka": { "start": "earliest" } }));
    config["workflows"]["deliver"] = Value::Null;
    (scene, config, failures)
}

/// For files of records: one workflow with these steps, whose target `api` is the receiver.
fn without_kafka(receiver: &Receiver, workflow: Value) -> Instance {
    let mut config = config_without_kafka("jobs", receiver);
    config["workflows"]["deliver"] = workflow;
    Instance::new(config)
}

fn bodies(receiver: &Receiver) -> Vec<String> {
    receiver.log().into_iter().map(|call| format!("{} {}", call.path, call.body)).collect()
}

fn key_of(row: &Value) -> &str {
    text(row, "key")
}
