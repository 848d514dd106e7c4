//! The age of Debezium's last heartbeat.

use std::time::{Duration, SystemTime};

use rdkafka::{
    ClientConfig,
    producer::{BaseProducer, BaseRecord, Producer as _},
};

use super::*;

const HOUR: f64 = 3600.0;

fn age(oncebox: &Instance, topic: &str) -> Option<f64> {
    oncebox.metric("oncebox_heartbeat_age_seconds", &[("topic", topic)])
}

fn seen(oncebox: &Instance, topic: &str) -> Option<f64> {
    oncebox.metric("oncebox_heartbeat_seen", &[("topic", topic)])
}

#[track_caller]
fn wait_for_hours(oncebox: &Instance, topic: &str, hours: u64) {
    let is_right = |age: f64| (age / HOUR) as u64 == hours;
    wait_until(&format!("an age of {hours} h"), || age(oncebox, topic).is_some_and(is_right));
}

#[test]
fn the_newest_heartbeat_counts_on_every_instance_and_one_never_seen_shows() {
    let scene = Scene::one_partition("heartbeats", Mode::Keyless);
    let [beats, empty, missing] = ["beats", "empty", "missing"].map(|it| format!("{}-{it}", scene.name));
    [&beats, &empty].into_iter().for_each(|topic| scene.kafka.create_topic(topic, 2));
    // In transactions, as with Connect's exactly-once support, so each partition ends in a marker.
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &scene.kafka.brokers).set("transactional.id", &scene.name);
    let producer: BaseProducer = config.create().unwrap();
    producer.init_transactions(patience()).unwrap();
    let beat = |partition: i32, hours_ago: u64| {
        let at = SystemTime::UNIX_EPOCH.elapsed().unwrap() - Duration::from_secs(hours_ago * 3600);
        let record = BaseRecord::<(), _>::to(&beats).payload("{}").partition(partition);
        producer.begin_transaction().unwrap();
        producer.send(record.timestamp(at.as_millis() as i64)).unwrap();
        producer.commit_transaction(patience()).unwrap();
    };
    [(0, 9), (0, 5), (1, 7)].into_iter().for_each(|(partition, hours_ago)| beat(partition, hours_ago));

    let pattern = format!("^{}-(beats|empty)$", scene.name);
    let config = json!({ "kafka": { "heartbeats": [pattern, missing] } });
    // With one shard, one of the two owns nothing.
    let instances = [scene.start(config.clone()), scene.start(config)];
    for oncebox in &instances {
        wait_for_hours(oncebox, &beats, 5);
        let seen = [&beats, &empty, &missing, &pattern].map(|topic| seen(oncebox, topic));
        assert_eq!((seen, age(oncebox, &empty)), ([Some(1.0), Some(0.0), Some(0.0), None], None));
    }
    beat(1, 2);
    for oncebox in &instances {
        wait_for_hours(oncebox, &beats, 2);
        assert!(!oncebox.log().contains(&missing), "{}", oncebox.log());
    }
    let journals = scene.kafka.topics().into_iter().filter(|topic| topic.ends_with(&format!(".{beats}")));
    assert_eq!((journals.count(), scene.receiver.requests()), (0, 0));
}

#[test]
#[ignore = "slow: tests/run full"]
fn the_age_stays_low_while_debezium_lives_and_grows_once_it_is_stopped() {
    let connector: Value = serde_json::from_str(&file_text("connectors/postgres.json")).unwrap();
    let interval = text(&connector["config"], "heartbeat.interval.ms").parse::<f64>().unwrap() / 1000.0;
    let scene = Scene::one_partition("debezium_beats", Mode::Keyless);
    let outbox = Outbox::new(&scene);
    let slot = format!("select slot_name from pg_replication_slots where database = '{}'", scene.name);
    let topic = format!("__debezium-heartbeat.{}", Stack::shared().sql("postgres", &slot));
    wait_until("the heartbeat topic", || scene.kafka.topics().contains(&topic));

    // The outbox stays empty, and `kafka.heartbeats` has its default.
    let mut oncebox = scene.start(json!({}));
    let mut before = wait_for("a heartbeat", || age(&oncebox, &topic));
    wait_until("a later heartbeat", || {
        let now = age(&oncebox, &topic).unwrap();
        now < std::mem::replace(&mut before, now)
    });
    drop(outbox);
    let silence =
        wait_for("a missed heartbeat", || age(&oncebox, &topic).filter(|age| *age > 1.2 * interval));
    assert_eq!(oncebox.metric("oncebox_lag_records", &[]), Some(0.0));

    oncebox.terminate();
    oncebox.configure(json!({ "kafka": { "heartbeats": topic } }));
    oncebox.start();
    let after_restart = wait_for("the old heartbeat", || age(&oncebox, &topic));
    assert!(after_restart > silence, "{after_restart} s after a restart, and {silence} s before");
    report(format!("no lag, and no heartbeat for {silence} s; {after_restart} s after a restart"));

    oncebox.configure(json!({ "kafka": { "heartbeats": false } }));
    oncebox.signal(libc::SIGHUP);
    wait_until("the watch to end", || oncebox.metric("oncebox_heartbeat_seen", &[]).is_none());
}
