//! The audit trail: its rows, its cursor and its files.

mod archive;
mod group;
mod story;

use std::{
    collections::HashSet,
    fs,
    io::{PipeWriter, Write, pipe},
    ops::Range,
};

use serde_json::{Value, json};

use crate::support::*;

const TOPIC: &str = "outbox.event.order";

fn parse(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn export(oncebox: &Instance, flags: &[&str]) -> Vec<Value> {
    parse(&oncebox.cli(&[&["audit", "--json"], flags].concat()))
}

#[track_caller]
fn page(oncebox: &Instance, query: &str) -> Value {
    let answer = oncebox.get(&format!("/v1/audit?{query}")).unwrap();
    assert_eq!(answer.status, 200, "{}", answer.body);
    serde_json::from_str(&answer.body).unwrap()
}

/// What a command that must fail says.
#[track_caller]
fn failure(oncebox: &Instance, args: &[&str]) -> String {
    let output = oncebox.try_cli(args);
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn path(oncebox: &Instance, name: &str) -> String {
    oncebox.path(name).display().to_string()
}

/// Appends what is new to `archive.jsonl`, and returns all that is there.
#[track_caller]
fn archive(oncebox: &Instance, flags: &[&str]) -> Vec<Value> {
    let (file, cursor) = (path(oncebox, "archive.jsonl"), path(oncebox, "cursor"));
    oncebox.cli(&[&["audit", "--output", &file, "--cursor-file", &cursor], flags].concat());
    parse(&fs::read_to_string(file).unwrap())
}

/// Starts a run, which goes on until its input is dropped.
fn feed(oncebox: &mut Instance, records: impl IntoIterator<Item = Record>) -> PipeWriter {
    let (reader, mut input) = pipe().unwrap();
    oncebox.spawn(&["--from", "-"], reader.into());
    records.into_iter().for_each(|record| input.write_all(record.line(TOPIC).as_bytes()).unwrap());
    input
}

#[track_caller]
fn run(oncebox: &mut Instance, records: impl IntoIterator<Item = Record>) {
    drop(feed(oncebox, records));
    oncebox.wait_for_success();
}

#[track_caller]
fn ids(rows: &[Value]) -> HashSet<&str> {
    let ids: HashSet<_> = rows.iter().map(|row| text(row, "id")).collect();
    assert_eq!(ids.len(), rows.len(), "a row is repeated");
    ids
}

/// The rows tell of each of these events once, and of as many attempts and successes as the receiver saw.
#[track_caller]
fn assert_agrees(rows: &[Value], receiver: &Receiver, numbers: Range<u64>) {
    let of = |kind: &'static str| rows.iter().filter(move |row| row["kind"] == kind);
    let mut read: Vec<_> = of("read").map(|row| event_number(text(row, "event_id"))).collect();
    read.sort();
    assert_eq!(read, Vec::from_iter(numbers));
    let succeeded = rows.iter().filter(|row| row["outcome"] == "succeeded").count();
    // On a loaded machine, a claim can lapse before its call leaves.
    let unsent = of("verdict").filter(|row| row["what"] == "not_executed" && row["status"].is_null()).count();
    assert_eq!((of("attempt").count() - unsent, succeeded), (receiver.requests(), receiver.effects()));
    assert_eq!((ids(rows).len(), of("gap").count()), (rows.len(), 0));
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_big_export_reads_the_journal_about_once() {
    let events_count = std::env::var("ONCEBOX_AUDIT_EVENTS").map_or(10_000, |it| it.parse().unwrap());
    let receiver = Receiver::start(Mode::Keyed);
    let mut oncebox = Instance::new(config_without_kafka("big", &receiver));
    run(&mut oncebox, events(0..events_count, 1000));
    let _input = feed(&mut oncebox, events(0..1, 1000));
    oncebox.wait_for_counts(&[("/duplicates", 1)]);
    let bytes_read = || {
        let io = fs::read_to_string(format!("/proc/{}/io", oncebox.pid())).unwrap();
        io.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse::<u64>().ok()).unwrap()
    };
    let (before, rss, began) = (bytes_read(), oncebox.peak_rss_bytes(), std::time::Instant::now());
    let (mut rows, mut succeeded, mut pages, mut next) = (0, 0, 0, json!("start"));
    while let Some(cursor) = next.as_str() {
        let page = page(&oncebox, &format!("cursor={cursor}"));
        let found = page["rows"].as_array().unwrap();
        succeeded += found.iter().filter(|row| row["outcome"] == "succeeded").count();
        (rows, pages, next) = (rows + found.len(), pages + 1, page["next"].clone());
    }
    let files = files_under(&oncebox.path("data/journal"));
    let (read, size) =
        (bytes_read() - before, files.iter().map(|it| it.metadata().unwrap().len()).sum::<u64>());
    report(format_args!(
        "{events_count} events: {rows} rows in {pages} pages and {:.1?}; read {read} bytes for a journal of {size}; \
         peak memory {} -> {} MiB",
        began.elapsed(),
        rss >> 20,
        oncebox.peak_rss_bytes() >> 20,
    ));
    assert_eq!(succeeded, receiver.effects());
    assert!(pages > 20 && read < 2 * size, "{read} bytes read for {size}");
}

#[test]
fn the_latest_rows_are_those_of_a_whole_export_even_about_an_old_event() {
    let scene = Scene::one_partition("audit_tail", Mode::Keyless);
    crate::admin::reject_once(&scene, 0..1);
    let mut oncebox = scene.start(target(json!({ "concurrency": 1 })));
    scene.produce([Record::event(0, "held")].into_iter().chain(events(1..100, 100)));
    scene.wait_for_effects(99);
    scene.produce(events(100..103, 100));
    oncebox.wait_for_counts(&[("/operations/succeeded", 102), ("/operations/held", 1)]);
    scene.wait_for_commit_of_everything();
    let assert_tail = |oncebox: &Instance| {
        let (all, tail) = (export(oncebox, &[]), page(oncebox, "latest=5"));
        let tail = tail["rows"].as_array().unwrap().clone();
        assert!(tail.len() >= 5 && all.ends_with(&tail), "{tail:?}");
        tail.len()
    };
    assert_eq!(assert_tail(&oncebox), 5, "it has read the whole journal");
    oncebox.resolve(text(&oncebox.list("held")[0], "key"), "cancel");
    assert_tail(&oncebox);
    assert!(oncebox.cli(&["audit", "--limit", "3"]).contains("held -> cancelled"));
}

#[test]
fn the_rows_of_a_key_are_found_through_the_index_and_are_those_of_a_whole_export() {
    for journal in ["kafka", "local"] {
        let scene = Scene::one_partition(&format!("audit_index_{journal}"), Mode::Keyless);
        crate::admin::reject_once(&scene, 0..2);
        let mut config = target(json!({ "concurrency": 16 }));
        config["journal"] = json!(journal);
        let mut oncebox = scene.start(config);
        scene.produce([Record::event(0, "cancelled"), Record::event(1, "held")]);
        let key_of = |number| if number % 500 == 7 { "shared".to_owned() } else { format!("own-{number}") };
        scene.produce((2..4_000).map(|number| Record::event(number, &key_of(number))));
        scene.produce([Record::event(5, "conflict")]);
        oncebox.wait_for_counts(&[("/operations/succeeded", 3_998), ("/operations/held", 3)]);
        let held = oncebox.list("held");
        let [cancelled, _, conflict] = [0, 1, 2].map(|place| text(&held[place], "key").to_owned());
        oncebox.resolve(&cancelled, "cancel");
        oncebox.resolve(&conflict, "accept");
        oncebox.wait_for_counts(&[("/operations/succeeded", 3_999)]);

        // These begin right after an `Open`, the second at another distance from it.
        for number in [4_000, 4_001] {
            oncebox.terminate();
            let record = [Record::event(number, "restarted")];
            scene.produce(record.clone().into_iter().filter(|_| number == 4_000));
            oncebox.start();
            oncebox.wait_until_ready();
            scene.produce(record.into_iter().filter(|_| number == 4_001));
            oncebox.wait_for_counts(&[("/operations/succeeded", number)]);
        }

        let all = export(&oncebox, &[]);
        let rows = |query: String| page(&oncebox, &query)["rows"].as_array().unwrap().clone();
        let of_events = |numbers: &[u64]| {
            let is_about = |row: &&Value| numbers.iter().any(|number| row["event_id"] == event_id(*number));
            Vec::from_iter(all.iter().filter(is_about).cloned())
        };
        let shared = Vec::from_iter((7..4_000).step_by(500));
        let mut cases =
            vec![("shared".to_owned(), shared), (cancelled, vec![0]), ("held".to_owned(), vec![1])];
        cases.push(("restarted".to_owned(), vec![4_000, 4_001]));
        cases.extend([3, 1_500, 3_999].map(|number| (event_id(number), vec![number])));
        for (text, numbers) in cases {
            let expected = of_events(&numbers);
            assert_eq!(rows(format!("key={text}&latest=200")), expected, "{journal}, {text}");
            // A reading from the start would give them all.
            assert_eq!(
                rows(format!("key={text}&latest=2")),
                expected[expected.len() - 2..],
                "{journal}, {text}"
            );
        }
        assert_eq!(rows("key=nobody&latest=200".to_owned()), Vec::<Value>::new());
        for text in [conflict, event_id(5)] {
            let expected = export(&oncebox, &["--key", &text]);
            assert!(expected.len() >= 2);
            assert_eq!(rows(format!("key={text}&latest=200")), expected, "{journal}, {text}");
        }
    }
}
