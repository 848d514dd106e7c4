//! Archives of deployments on real Kafka, through restarts, takeovers and trims.

use super::*;
use crate::admin::{made_at, reject_once, time_in};

/// Whether the export was whole. While shards move it may well not be.
fn try_archive(home: &Instance, asked: &Instance) -> bool {
    let (file, cursor) = (path(home, "archive.jsonl"), path(home, "cursor"));
    let output = asked.try_cli(&["audit", "--output", &file, "--cursor-file", &cursor]);
    assert!(
        output.status.success() || String::from_utf8_lossy(&output.stderr).contains("AUDIT_INCOMPLETE"),
        "{output:?}"
    );
    output.status.success()
}

fn archived(home: &Instance) -> Vec<Value> {
    parse(&fs::read_to_string(home.path("archive.jsonl")).unwrap())
}

fn outlive_retention(journal: &str) {
    let scene = Scene::on(Stack::shared(), "audit", 2, Receiver::start(Mode::Keyless));
    reject_once(&scene, 0..1);
    // Dated ahead, so that none is taken for expired.
    let produce = |numbers: Range<u64>| {
        scene.produce(made_at(&time_in(3600), numbers.map(|it| Record::event(it, &it.to_string()))))
    };
    let mut oncebox = scene.start(json!({ "journal": journal, "retention": { "window": "12s" } }));
    produce(0..40);
    oncebox.wait_for_counts(&[("/operations/succeeded", 39), ("/operations/held", 1)]);
    archive(&oncebox, &["--limit", "25"]);
    oncebox.kill();
    let mut history = export(&oncebox, &[]);
    assert!(history.iter().any(|row| row["response"] == "{}"), "a stopped instance's bodies");
    archive(&oncebox, &["--limit", "25"]);

    oncebox.start();
    produce(40..80);
    wait_until("a trim of both shards", || {
        let (is_whole, now) = (try_archive(&oncebox, &oncebox), page(&oncebox, "limit=10000"));
        let rows = now["rows"].as_array().unwrap();
        history.extend(
            rows.iter()
                .filter(|row| !history.iter().any(|it| it["id"] == row["id"]))
                .cloned()
                .collect::<Vec<_>>(),
        );
        is_whole && now["unreachable"] == json!([]) && rows.iter().all(|row| row["kind"] != "definition")
    });
    // Its first rows are gone, and only bases have carried it here.
    oncebox.resolve(text(&oncebox.show(&event_id(0))[0], "key"), "retry");
    produce(80..90);
    oncebox.wait_for_counts(&[("/operations/succeeded", 90)]);
    oncebox.terminate();
    history.extend(export(&oncebox, &[]));

    let rows = archive(&oncebox, &[]);
    assert_agrees(&rows, &scene.receiver, 0..90);
    assert_eq!(ids(&rows), history.iter().map(|row| text(row, "id")).collect());
    assert!(history.iter().all(|row| rows.contains(row)), "a row differs between exports");
    report(format_args!(
        "{journal}: {} rows archived, {} left in the journal",
        rows.len(),
        export(&oncebox, &[]).len()
    ));
}

#[test]
#[ignore = "slow: tests/run full"]
fn an_archive_outlives_retention_of_a_kafka_journal() {
    outlive_retention("kafka");
}

#[test]
#[ignore = "slow: tests/run full"]
fn an_archive_outlives_retention_of_a_local_journal() {
    outlive_retention("local");
}

#[test]
#[ignore = "slow: tests/run full"]
fn either_instance_exports_for_both_and_a_dead_one_loses_no_row() {
    let scene = Scene::new("audit", Mode::Keyless);
    let mut config = json!({ "kafka": { "properties": { "session.timeout.ms": 10_000 } }, "mask": ["card"] });
    config["workflows"]["deliver"] = workflow(json!({ "path": "/effects" }));
    config["workflows"]["deliver"]["steps"][0]["outputs"] = json!({ "echo": "response.json.echo" });
    scene.receiver.script(|_| Behaviour::accept().with_body(r#"{"echo":"paid with 4242424242"}"#.into()));
    let produce =
        |numbers| scene.produce(events(numbers, 40).map(|record| record.with_field("card", "4242424242")));
    let [mut first, mut second] = [(); 2].map(|()| scene.start(config.clone()));
    wait_until("two running shards each", || {
        [&first, &second].iter().filter_map(|it| it.own_status(&scene.name)).all(|status| {
            status["shards"].as_array().unwrap().iter().filter(|shard| shard["state"] == "running").count()
                == 2
        })
    });
    produce(0..100);
    first.wait_for_counts(&[("/operations/succeeded", 100)]);

    let (mut rows, mut next) = (Vec::new(), json!("start"));
    for (asked, limit) in [(&first, 1), (&second, 50), (&first, 7)].into_iter().cycle() {
        let Some(cursor) = next.as_str() else { break };
        let page = page(asked, &format!("limit={limit}&cursor={cursor}"));
        let found = page["rows"].as_array().unwrap();
        assert!(found.len() <= limit && page["unreachable"] == json!([]), "{page}");
        rows.extend(found.iter().cloned());
        next = page["next"].clone();
    }
    assert_agrees(&rows, &scene.receiver, 0..100);
    assert_eq!(rows.iter().filter(|row| row["outputs"]["echo"] == "paid with ***").count(), 100);
    assert!(try_archive(&first, &second));
    assert_eq!(ids(&archived(&first)), ids(&rows));

    produce(100..200);
    first.wait_for_counts(&[("/operations/succeeded", 200)]);
    second.kill();
    assert!(!try_archive(&first, &first) && page(&first, "")["unreachable"] != json!([]));
    let reads = archived(&first).iter().filter(|row| row["kind"] == "read").count();
    assert!((101..200).contains(&reads), "{reads}: the living instance's, and no others");
    produce(200..300);
    first.wait_for_counts(&[("/operations/succeeded", 300)]);
    wait_until("a whole export", || try_archive(&first, &first));
    let rows = archived(&first);
    assert_agrees(&rows, &scene.receiver, 0..300);
    assert_eq!(ids(&rows), ids(&export(&first, &[])));
    assert!(
        [&first, &second]
            .iter()
            .all(|it| rows.iter().any(|row| row["kind"] == "owner" && row["what"] == it.url()))
    );
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_cursor_of_hundreds_of_shards_fits_in_a_query_and_takes_in_new_ones() {
    let receiver = Receiver::start(Mode::Keyed);
    let mut oncebox = Instance::new(config_without_kafka("wide", &receiver));
    oncebox.configure(target(json!({ "timeout": "2m" })));
    let input = feed(&mut oncebox, events(0..1, 1));
    oncebox.wait_for_counts(&[("/operations/succeeded", 1)]);
    assert_eq!(archive(&oncebox, &[]), export(&oncebox, &[]));
    for number in 1..250 {
        write!(&input, "{}", Record::event(number, "key").line(&format!("{TOPIC}.{number}"))).unwrap();
    }
    oncebox.wait_for_counts(&[("/operations/succeeded", 250)]);
    archive(&oncebox, &["--limit", "1000"]);
    assert_agrees(&archive(&oncebox, &[]), &receiver, 0..250);
    let cursor = fs::read_to_string(oncebox.path("cursor")).unwrap();
    report(format_args!("250 topics: a cursor of {} characters", cursor.lines().next().unwrap().len()));
}
