//! The config that `docker-compose.yml` runs.

use std::fs;

use serde_json::json;

use crate::support::*;

#[test]
fn the_example_config_charges_each_paid_order_once() {
    let scene = Scene::new("example", Mode::Keyed);
    let paid = Record::event(0, "42").with_field("total", "19.90".parse::<serde_json::Number>().unwrap());
    scene.produce([paid.clone(), paid, Record::event(1, "42").with_header("eventType", "OrderShipped")]);

    let example = fs::read_to_string(repository_file("examples/oncebox.yaml")).unwrap();
    let mut oncebox = Instance::new(serde_saphyr::from_str(&example).unwrap());
    oncebox.configure(json!({ "name": scene.name, "kafka": { "topics": [scene.topic] } }));
    oncebox.set_env("DATA_DIR", "data");
    oncebox.set_env("LISTEN", &oncebox.address());
    oncebox.set_env("KAFKA_BROKERS", &scene.kafka.brokers);
    oncebox.set_env("BILLING_URL", &scene.receiver.url());
    oncebox.set_env("ONCEBOX_TOKEN", "oncebox-compose");
    oncebox.drain();

    let log = scene.receiver.log();
    let sent: Vec<_> =
        log.iter().map(|call| (&*call.path, &*call.body, call.idempotency_key.is_some())).collect();
    assert_eq!(sent, [("/charges", r#"{"order":"42","amount":19.90}"#, true)]);
}
