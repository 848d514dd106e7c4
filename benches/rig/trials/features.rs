//! Oncebox drains a backlog with one feature in use, to be compared with its plain rate.

use std::time::Instant;

use serde_json::{Value, json};

use super::Shared;
use crate::{
    Result, Site,
    deployment::{Deployment, Setup},
    kafka::Topic,
    plan::Feature,
    receiver::{Behaviour, Receiver},
    results::{Figure, Figures},
    steady,
    tally::Counts,
    workload::{Body, KEYS, encoded},
};

pub fn drain(site: &'static Site, shared: &mut Shared, feature: Feature) -> Result<Figures> {
    let usual = site.options.events;
    let (body, events, steps) = match feature {
        Feature::Avro => (Body::AvroOrder, usual, 1),
        Feature::Protobuf => (Body::ProtobufOrder, usual, 1),
        Feature::Large(kb) => (Body::LargeOrder(kb), usual / (4 + kb as u64 / 2), 1),
        Feature::List(items) => (Body::Order, usual / items, items),
        Feature::Decimals | Feature::LocalJournal | Feature::KafkaTarget => (Body::Order, usual, 1),
    };
    let topic = shared.backlog(site, 4, KEYS, events, body)?;
    let mut deployment = Deployment::new(site, &topic)?;
    let results = (feature == Feature::KafkaTarget).then(|| site.kafka.topic(4)).transpose()?;
    deployment.save("order.avsc", encoded::AVRO_SCHEMA)?;
    deployment.save("order.proto", encoded::PROTOBUF_SCHEMA)?;
    let mut receiver = Receiver::start(Behaviour { steps, ..Behaviour::INSTANT })?;
    let edit = |config: &mut Value| use_feature(config, feature, results.as_ref().unwrap_or(&topic));
    let (mut process, began) =
        (deployment.start_with(&receiver.url, Setup::plain(site), edit)?, Instant::now());
    let mut counts = || match &results {
        Some(results) => {
            let distinct = site.kafka.records_in(&results.name, results.partitions)? as u64;
            let repeated = distinct.saturating_sub(events);
            Ok(Counts { seconds: began.elapsed().as_secs_f64(), distinct, repeated, ..Counts::default() })
        }
        None => receiver.counts(),
    };
    let mut figures = steady::measure(&mut process, events * steps, None, &mut counts)?;
    process.terminate()?;
    figures.remove(&Figure::CallRate);
    counts()?.check(false).map(|()| figures)
}

/// `topic` is the one that the feature reads or writes.
fn use_feature(config: &mut Value, feature: Feature, topic: &Topic) {
    let step = &mut config["workflows"]["paid"]["steps"][0];
    match feature {
        Feature::Avro => {
            config["registry"] = json!({ "schemas": [{ "topic": topic.name, "file": "order.avsc" }] });
        }
        Feature::Protobuf => {
            let schema = json!({ "topic": topic.name, "file": "order.proto", "message": "Order" });
            config["registry"] = json!({ "schemas": [schema] });
        }
        Feature::Large(_) => {}
        Feature::List(items) => {
            step["for_each"] = json!(format!("{:?}", Vec::from_iter(0..items)));
            step["request"]["path"] = json!("/effects/{{ index }}");
        }
        Feature::Decimals => {
            step["request"]["json"] = json!({
                "n": "{{ event.payload.n }}",
                "net": "{{ (event.payload.total / 1.21) | round(2) }}",
                "tax": "{{ (event.payload.total * 21 / 121) | round(2) }}",
                "line": "{{ event.payload.lines[1].price * event.payload.lines[1].quantity }}",
                "text": "{{ event.payload.total | money(event.payload.currency) }}",
            });
        }
        Feature::LocalJournal => config["journal"] = json!("local"),
        Feature::KafkaTarget => {
            *step = json!({ "name": "report", "target": "receiver", "message": { "topic": topic.name } });
            let target = &mut config["targets"]["receiver"];
            *target = json!({ "type": "kafka", "concurrency": target["concurrency"] });
        }
    }
}
