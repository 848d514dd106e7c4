//! `connectors/` as shipped, from the row to the effect, and back by `verify`.

pub mod rig;

use std::fs;

use serde_json::{Value, json};

use self::rig::{Database, Debezium};
use crate::{support::*, verify::verify};

/// `long_ago` and `purge` are in the database's own SQL.
fn live_through_a_lost_place(
    scene: &Scene,
    database: &Database,
    long_ago: &str,
    purge: impl Fn(&str, u32) -> String,
) {
    let rows = || database.sql("select count(*) from outbox");
    database.insert(0..30, long_ago);
    let mut debezium = Debezium::start(database);
    debezium.register(json!({}));
    database.insert(30..100, "default");
    let mut oncebox =
        scene.start(json!({ "workflows": { "deliver": { "match": { "type": "OrderPaid" } } } }));
    oncebox.wait_for_counts(&[("/operations/succeeded", 100)]);
    let checked = oncebox.cli(&["check", "--live", "--json", "--connect", &debezium.url()]);
    assert!(
        checked.contains("have a type and a creation time") && !checked.contains("CONNECTOR_"),
        "{checked}"
    );
    let url = database.url();
    verify(&oncebox, &url, &["--since", "9d"]).assert(0, &[("arrived", 100)]);

    debezium.lose_its_place();
    database.insert(100..140, "default");
    let refused = database.try_sql(&purge(&debezium.connector, 0));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("nothing was purged"), "{refused:?}");
    assert_eq!(rows(), "140");
    debezium.register(json!({ "snapshot.mode": "no_data" }));
    database.sql(&purge(&debezium.connector, 100));
    assert_eq!(rows(), "110");

    let file = oncebox.path("missing.jsonl").display().to_string();
    let found = verify(&oncebox, &url, &["--since", "9d", "--write-missing", &file]);
    found.assert(3, &[("arrived", 70), ("missing", 40), ("purged", 30)]);
    assert_eq!(found.numbers("missing"), Vec::from_iter(100..140));
    assert_eq!(fs::read_to_string(&file).unwrap().lines().count(), 40);
    for _ in 0..2 {
        oncebox.cli(&["backfill", "--workflow", "deliver", "--from", &file, "--yes", "--reason", "lost"]);
    }
    oncebox.wait_for_counts(&[("/operations/succeeded", 140)]);
    verify(&oncebox, &url, &["--since", "1d"]).assert(0, &[("arrived", 110)]);

    debezium.lose_its_place();
    debezium.register(json!({}));
    database.insert(140..150, "default");
    let counts = [("/records", 220), ("/duplicates", 70), ("/operations/succeeded", 150), ("/conflicts", 0)];
    oncebox.wait_for_counts(&counts);
    oncebox.terminate();
    verify(&oncebox, &url, &["--since", "1d"]).assert(0, &[("arrived", 120)]);
    let log = scene.receiver.log();
    let mut numbers: Vec<u64> = log.iter().map(|call| call.number).collect();
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(0..150));
    report("150 rows, 40 lost and found, 30 purged, 220 records, 150 requests");
}

#[test]
#[ignore = "slow: tests/run full"]
fn postgres_loses_its_slot_and_each_row_still_has_one_effect() {
    let scene = Scene::new("slot", Mode::Keyless);
    let purge = |slot: &str, seconds| {
        format!("call purge_outbox(slot => '{slot}', patience => '{seconds}s', batch => 7)")
    };
    live_through_a_lost_place(&scene, &Database::postgres(&scene.name), "now() - interval '8 days'", purge);
}

#[test]
#[ignore = "slow: tests/run full"]
fn mariadb_loses_its_binlog_position_and_each_row_still_has_one_effect() {
    let scene = Scene::new("binlog", Mode::Keyless);
    let purge = |_: &str, seconds| format!("call purge_outbox(7, 'debezium', {seconds})");
    let database = Database::mariadb(&scene.name, &[]);
    live_through_a_lost_place(&scene, &database, "utc_timestamp(6) - interval 8 day", purge);
}

#[test]
fn check_understands_each_shipped_connector() {
    let placement = "transforms.outbox.collection.fields.additional.placement";
    let no_heartbeat = || json!({ "heartbeat.interval.ms": null });
    let table: [(&str, Value, &[&str]); 10] = [
        ("postgres.json", json!({}), &[]),
        ("mysql.json", json!({}), &[]),
        ("mysql.json", no_heartbeat(), &["CONNECTOR_NO_HEARTBEAT"]),
        ("mysql.json", json!({ "skipped.operations": "d, c" }), &["CONNECTOR_LOSES_DATA"]),
        (
            "mysql.json",
            json!({ "event.processing.failure.handling.mode": "warn" }),
            &["CONNECTOR_LOSES_DATA"],
        ),
        ("mongodb.json", json!({}), &[]),
        ("mongodb.json", no_heartbeat(), &["CONNECTOR_NO_HEARTBEAT"]),
        ("mongodb.json", json!({ placement: "created_at:header" }), &["CONNECTOR_NO_TYPE"]),
        (
            "mongodb.json",
            json!({ "transforms.outbox.collection.expand.json.payload": "true" }),
            &["CONNECTOR_LOSES_DATA"],
        ),
        (
            "mongodb.json",
            json!({ "transforms.outbox.collection.field.event.key": "_id" }),
            &["CONNECTOR_ID_IS_KEY"],
        ),
    ];
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let scene = Scene::one_partition("shipped", Mode::Keyed);
    let oncebox = scene.instance(json!({ "workflows": { "deliver": { "match": { "type": "OrderPaid" } } } }));
    for (file, changes, expected) in table {
        let mut info: Value = serde_json::from_str(&rig::shipped(file)).unwrap();
        merge(&mut info["config"], changes.clone());
        let status = json!({ "connector": { "state": "RUNNING" }, "tasks": [{ "state": "RUNNING" }] });
        let list = json!({ "outbox": { "info": info, "status": status } }).to_string();
        let connect = axum::Router::new().route("/connectors", axum::routing::get(list));
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, connect).into_future());
        let report: Value =
            serde_json::from_str(&oncebox.cli(&["check", "--live", "--json", "--connect", &url])).unwrap();
        let codes = report["warnings"].as_array().unwrap().iter().map(|warning| text(warning, "code"));
        let codes: Vec<_> = codes.filter(|code| code.starts_with("CONNECTOR_")).collect();
        assert_eq!(codes, expected, "{file} with {changes}");
    }
}
