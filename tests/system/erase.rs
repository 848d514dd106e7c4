//! `erase` leaves nothing of its subject, takes nothing from others, and repeats nothing.

use std::{fs, process::Stdio};

use rdkafka::{Message, Offset};
use serde_json::{Value, json};

use crate::{admin::*, support::*};

const ERASE_ADA: [&str; 3] = ["erase", "--key", "ada"];
/// Each provider ID and output has one of these in it.
const ADAS: &str = "Qx7ofAda";
const BOBS: &str = "Zk4ofBob";

/// Ada's event 0 and Bob's event 1 succeed. Her event 2 and his event 3 are held at their second step.
fn records() -> impl Iterator<Item = Record> {
    (0..4).map(|number| Record::event(number, ["ada", "bob"][number as usize % 2]))
}

fn script(receiver: &Receiver) {
    receiver.script(|call| match (&*call.path, call.number, [ADAS, BOBS][call.number as usize % 2]) {
        ("/reserve", number, mark) => Behaviour::accept().with_body(
            json!({ "id": format!("{mark}-id-{number}"), "code": format!("{mark}-code-{number}") })
                .to_string(),
        ),
        ("/charge", 2 | 3, _) => Behaviour::status(422).with_body(call.body.clone()),
        _ => Behaviour::accept(),
    });
}

fn changes() -> Value {
    let reserve = json!({ "path": "/reserve" });
    let charge = json!({ "path": "/charge", "json": {
        "n": "{{ event.payload.n }}", "key": "{{ event.payload.key }}", "code": "{{ steps.reserve.code }}",
    } });
    json!({
        "retention": { "window": "500w", "bodies": "500w" },
        "workflows": { "deliver": { "pause_after": "never", "steps": [
            { "name": "reserve", "target": "api", "request": reserve, "outputs": { "code": "response.json.code" } },
            { "name": "charge", "target": "api", "request": charge },
        ] } },
    })
}

fn without_kafka(receiver: &Receiver) -> Instance {
    script(receiver);
    let mut oncebox = Instance::new(config_without_kafka("fixture", receiver));
    oncebox.configure(changes());
    oncebox
}

fn feed(oncebox: &mut Instance, records: impl Iterator<Item = Record>) {
    let path = oncebox.path("records.jsonl");
    fs::write(&path, records.map(|it| it.line("outbox.event.Order")).collect::<String>()).unwrap();
    oncebox.spawn(&["--from", path.to_str().unwrap()], Stdio::null());
    oncebox.wait_for_success();
}

fn has(bytes: &[u8], mark: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(mark)
}

/// As it is, or in any zstd frame, whether or not sled still uses it.
fn in_folder(oncebox: &Instance, folder: &str, mark: &str) -> bool {
    let in_frame = |rest: &[u8]| {
        let frame = zstd_safe::find_frame_compressed_size(rest).map_or(&[][..], |size| &rest[..size]);
        let mut content = vec![0; 1 << 20];
        zstd_safe::decompress(&mut content[..], frame).is_ok_and(|size| has(&content[..size], mark))
    };
    files_under(&oncebox.path(folder)).iter().any(|file| {
        let bytes = fs::read(file).unwrap_or_default();
        let mut frames = (0..bytes.len()).filter(|at| bytes[*at..].starts_with(b"\x28\xb5\x2f\xfd"));
        has(&bytes, mark) || frames.any(|at| in_frame(&bytes[at..]))
    })
}

fn audit(oncebox: &Instance, flags: &[&str]) -> Vec<Value> {
    let rows = oncebox.cli(&[&["audit", "--json"], flags].concat());
    rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect()
}

fn bobs(oncebox: &Instance) -> Value {
    json!(
        [1, 3].map(|number| (oncebox.show(&event_id(number)), audit(oncebox, &["--key", &event_id(number)])))
    )
}

#[track_caller]
fn assert_only_ada_is_gone(oncebox: &Instance) {
    let shown = [["show", "ada"], ["show", "bob"], ["list", "--json"], ["audit", "--json"]];
    let shown = shown.map(|command| oncebox.cli(&command)).concat();
    assert!(!shown.contains(ADAS) && shown.contains(BOBS), "{shown}");
    assert!(!in_folder(oncebox, "data", ADAS) && in_folder(oncebox, "data/ledger", BOBS));
}

#[test]
fn what_the_first_release_stored_is_erased_and_others_keep_all() {
    let receiver = Receiver::start(Mode::Keyless);
    let mut oncebox = without_kafka(&receiver);
    let stored = repository_file("tests/fixtures/formats/data-1-outputs");
    copy_files(&stored, &oncebox.path("data"));
    let cursor = oncebox.path("cursor");
    let go_on = ["--cursor-file", cursor.to_str().unwrap()];
    let (before, mut archive) = (bobs(&oncebox), audit(&oncebox, &[&go_on[..], &["--limit", "5"]].concat()));
    assert!(in_folder(&oncebox, "data/ledger", "Qx7ofAda-id-0") && in_folder(&oncebox, "data/journal", ADAS));

    apply(&oncebox, &["erase", "--event", &event_id(0)]);
    assert!(!in_folder(&oncebox, "data", "Qx7ofAda-id-0") && in_folder(&oncebox, "data", "Qx7ofAda-id-2"));
    archive.extend(audit(&oncebox, &go_on));
    preview_and_apply(&oncebox, &ERASE_ADA);
    assert_only_ada_is_gone(&oncebox);
    fs::remove_dir_all(oncebox.path("data/ledger")).unwrap();
    assert_only_ada_is_gone(&oncebox);
    assert_eq!(bobs(&oncebox), before);
    archive.extend(audit(&oncebox, &go_on));
    let ids = |rows: &[Value]| Vec::from_iter(rows.iter().map(|row| row["id"].clone()));
    assert_eq!(ids(&archive), ids(&audit(&oncebox, &[])), "an archive goes on with no row lost or repeated");

    let charge = |number| text(&oncebox.show(&event_id(number))[1], "key").to_owned();
    let refused = oncebox.try_cli(&["resolve", &charge(2), "retry", "--reason", "x"]);
    assert!(has(&refused.stderr, "RECORD_ERASED"), "{refused:?}");
    oncebox.cli(&["resolve", &charge(3), "retry", "--reason", "x"]);
    feed(&mut oncebox, records());
    let sent = Vec::from_iter(
        receiver.log().iter().map(|call| (call.number, call.body.contains("Zk4ofBob-code-3"))),
    );
    assert_eq!(sent, [(3, true)]);
}

#[test]
fn a_kill_at_any_step_repeats_nothing_and_another_run_finishes() {
    for step in ["rewriting:1", "rewritten:1", "purged:1", "switched:1"] {
        let receiver = Receiver::start(Mode::Keyless);
        let mut oncebox = without_kafka(&receiver);
        feed(&mut oncebox, records());
        apply_and_die(&oncebox, &ERASE_ADA, step);
        let with_a_new_one = || records().chain([Record::event(5, "carol")]);
        feed(&mut oncebox, with_a_new_one());
        apply(&oncebox, &ERASE_ADA);
        assert!(!in_folder(&oncebox, "data", ADAS) && in_folder(&oncebox, "data/ledger", BOBS), "{step}");
        fs::remove_dir_all(oncebox.path("data/ledger")).unwrap();
        feed(&mut oncebox, with_a_new_one());
        assert_eq!(receiver.requests(), 10, "{step}");
    }
}

#[test]
fn receipts_that_trims_have_carried_are_erased_while_the_instance_runs() {
    let receiver = Receiver::start(Mode::Keyless);
    let mut oncebox = without_kafka(&receiver);
    oncebox.configure(json!({ "retention": { "window": "2s", "bodies": "2s" } }));
    let undated = || records().map(|it| it.without_header("createdAt"));
    feed(&mut oncebox, undated());
    oncebox.start();
    oncebox.wait_until_ready();
    let first = oncebox.path("data/journal/outbox.event.Order-0/00000000000000000000.log");
    wait_until("a trim", || !first.exists());

    apply(&oncebox, &ERASE_ADA);
    oncebox.terminate();
    assert_only_ada_is_gone(&oncebox);
    fs::remove_dir_all(oncebox.path("data/ledger")).unwrap();
    feed(&mut oncebox, undated());
    assert_eq!(receiver.requests(), 8);
}

#[test]
fn it_fails_when_nothing_matches() {
    let receiver = Receiver::start(Mode::Keyless);
    let mut oncebox = without_kafka(&receiver);
    feed(&mut oncebox, records().take(1));
    for subject in [&["--key", "Ada"][..], &["--event", &event_id(9), "--yes", "--reason", "asked"]] {
        let output = oncebox.try_cli(&[&["erase"], subject].concat());
        assert!(output.status.code() == Some(1) && has(&output.stderr, "NOTHING_MATCHES"), "{output:?}");
    }
    // A finished event has no stored body, and one that is erased is still known.
    (0..2).for_each(|_| assert!(apply(&oncebox, &ERASE_ADA).contains("Done")));
}

#[test]
fn a_running_instance_erases_from_kafka_and_one_that_was_down_follows() {
    let scene = Scene::new("erase-group", Mode::Keyless);
    script(&scene.receiver);
    scene.produce(records());
    let mut away = scene.instance(changes());
    away.drain();
    let mut oncebox = scene.start(changes());
    oncebox.wait_until_ready();
    let in_journal = |mark| {
        let journal = Admin::of(&scene.kafka).dump(&scene.journal_topic());
        journal.iter().any(|message| has(message.payload().unwrap_or_default(), mark))
    };
    assert!(in_journal(ADAS) && in_folder(&away, "data/ledger", ADAS));

    apply(&oncebox, &ERASE_ADA);
    assert!(!in_journal(ADAS) && in_journal(BOBS));
    assert_only_ada_is_gone(&oncebox);
    scene.produce(records().chain([Record::event(5, "carol")]));
    scene.wait_for_commit_of_everything();
    oncebox.terminate();

    away.drain();
    assert_only_ada_is_gone(&away);
    assert_eq!(scene.receiver.requests(), 10);
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_group_erases_under_load_and_no_member_keeps_a_copy() {
    const EVENTS: u64 = 400;
    let scene = Scene::new("erase-load", Mode::Keyless);
    scene.receiver.script(|call| {
        let mark = if call.number % 20 < 10 { ADAS } else { BOBS };
        Behaviour::accept().with_body(json!({ "id": format!("{mark}{}", call.number % 20) }).to_string())
    });
    let config = json!({ "kafka": { "properties": { "session.timeout.ms": 10_000 } } });
    scene.produce(events(0..100, 20));
    let mut first = scene.start(config.clone());
    scene.wait_for_commit_of_everything();
    let mut second = scene.start(config);
    wait_until("the second to own a shard", || second.log().contains("\"opened\""));
    [&mut first, &mut second].into_iter().for_each(Instance::wait_until_ready);

    scene.produce(events(100..EVENTS, 20).filter(|it| event_number(it.header("id").unwrap()) % 20 >= 10));
    (0..10).for_each(|key| drop(apply(&second, &["erase", "--key", &format!("key-{key}")])));
    scene.wait_for_commit_of_everything();
    // The member that only follows a shard purges it once it has read of the erasure.
    wait_until("no member to keep a copy", || {
        [&first, &second].iter().all(|it| !in_folder(it, "data", ADAS))
    });
    scene.assert_once_in_order((0..EVENTS).filter(|number| *number < 100 || number % 20 >= 10));
}

#[test]
fn a_masked_value_stays_hidden_once_kafka_drops_the_record() {
    let scene = Scene::one_partition("erase-mask", Mode::Keyless);
    scene
        .receiver
        .script(|_| Behaviour::accept().with_body(json!({ "id": "for-zelda", "code": "zelda" }).to_string()));
    scene.produce([Record::event(0, "k").with_field("name", "zelda")]);
    let mut oncebox = scene.instance(changes());
    oncebox.configure(json!({ "mask": ["name"] }));
    oncebox.drain();
    let shown = || oncebox.cli(&["show", &event_id(0), "--json"]) + &oncebox.cli(&["audit", "--json"]);
    assert!(shown().contains("for-***"), "{}", shown());

    Admin::of(&scene.kafka).delete_before(&scene.topic, Offset::End);
    let shown = shown();
    assert!(shown.contains("withheld") && !shown.contains("zelda"), "{shown}");
}
