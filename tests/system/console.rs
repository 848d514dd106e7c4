//! The console in headless Chromium. Each test sets a scene, has a story of tests/browser played in
//! it, and counts at the receiver.

use std::{
    io::{PipeWriter, Write, pipe},
    process::Command,
};

use serde_json::{Value, json};

use crate::support::*;

const MARKUP: &str = "<img src=x onerror=alert(1)><marquee>&amp;</marquee>";

struct Stage {
    oncebox: Instance,
    receiver: Receiver,
    /// Oncebox runs for as long as its input is open.
    _input: PipeWriter,
}

impl Stage {
    /// Waits until `held` operations are held.
    fn set(
        script: fn(&Call) -> Behaviour,
        changes: Value,
        records: impl IntoIterator<Item = Record>,
        held: u64,
    ) -> Self {
        let receiver = Receiver::start(Mode::Keyless);
        receiver.script(script);
        let mut oncebox = Instance::new(config_without_kafka("console", &receiver));
        oncebox.configure(json!({
            "workflows": { "deliver": { "pause_after": "never", "correctable": ["currency", "total"] } },
        }));
        oncebox.configure(changes);
        let (reader, mut input) = pipe().unwrap();
        oncebox.spawn(&["--from", "-"], reader.into());
        for record in records {
            input.write_all(record.line("outbox.event.order").as_bytes()).unwrap();
        }
        oncebox.wait_for_counts(&[("/operations/held", held)]);
        Self { oncebox, receiver, _input: input }
    }

    #[track_caller]
    fn play(&self, story: &str, given: &[&str]) {
        let mut node = Command::new("node");
        node.arg(repository_file("tests/browser/play.js")).args([story, &format!("{}/", self.oncebox.url())]);
        let output = node.args(given).output().expect("Node.js, which tests/run installs");
        assert!(output.status.success(), "{story}: {}", String::from_utf8_lossy(&output.stderr));
    }

    fn first_held(&self) -> String {
        let listing = self.oncebox.get("/v1/operations?state=held").unwrap().body;
        text(&serde_json::from_str::<Value>(&listing).unwrap()["operations"][0], "key").to_owned()
    }

    /// Requests and effects, once this many operations have succeeded.
    fn counts_after(&mut self, succeeded: u64) -> (usize, usize) {
        self.oncebox.wait_for_counts(&[("/operations/succeeded", succeeded)]);
        (self.receiver.requests(), self.receiver.effects())
    }
}

fn loses_the_first_reply(call: &Call) -> Behaviour {
    match (call.number, call.attempt) {
        (0, 1) => Behaviour::accept_and_reset(),
        _ => Behaviour::accept(),
    }
}

fn knows_only_euros(call: &Call) -> Behaviour {
    match call.body.contains(r#""EUR""#) {
        true => Behaviour::accept(),
        false => Behaviour::status(422).with_body(r#"{"error": "no such currency"}"#.into()),
    }
}

fn payment(number: u64) -> Record {
    Record::event(number, &format!("order-{number}")).with_field("currency", "EURO").with_field("total", 1)
}

#[test]
fn a_held_charge_is_confirmed_by_keyboard_alone() {
    let records = [0, 1].map(|number| Record::event(number, "order-1"));
    let mut stage = Stage::set(loses_the_first_reply, json!({}), records, 1);
    let key = stage.first_held();
    stage.play("confirmByKeyboard", &[]);
    assert_eq!(stage.counts_after(2), (2, 2));
    check::once_in_order(&stage.receiver.log(), 0..2);
    let operation = &stage.oncebox.show(&key)[0];
    let decision = &operation["decisions"][0];
    assert_eq!(
        [text(operation, "provider_id"), text(decision, "actor"), text(decision, "reason")],
        ["ch_1", "ada", "it is in the dashboard"]
    );
}

#[test]
fn a_rejected_charge_is_corrected() {
    let mut stage = Stage::set(knows_only_euros, json!({}), [payment(0)], 1);
    stage.play("correct", &[]);
    assert_eq!(stage.counts_after(1), (2, 1));
    let sent: Value = serde_json::from_str(&stage.receiver.log()[1].body).unwrap();
    assert_eq!(sent["total"].to_string(), "10.10", "an amount keeps its digits");
}

#[test]
fn a_bulk_replay_goes_through_its_preview_and_leaves_out_what_is_in_doubt() {
    let script = |call: &Call| match (call.number, call.attempt) {
        (1.., 1) => Behaviour::status(422),
        _ => loses_the_first_reply(call),
    };
    let mut stage = Stage::set(script, json!({}), events(0..61, 61), 61);
    stage.play("replay", &[]);
    assert_eq!(stage.counts_after(60), (121, 61));
    assert_eq!(stage.receiver.calls_for(0).len(), 1);
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_stale_decision_is_explained_and_a_risk_must_be_accepted() {
    let script = |call: &Call| match call.attempt {
        ..=2 => Behaviour::accept_and_reset().taking_effect(false),
        _ => Behaviour::accept(),
    };
    let mut stage = Stage::set(script, json!({}), [payment(0)], 1);
    stage.play("staleThenRisky", &[&stage.first_held()]);
    assert_eq!(stage.counts_after(1), (3, 1));
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_target_is_paused_and_resumed() {
    let stage = Stage::set(knows_only_euros, json!({}), [payment(0)], 1);
    stage.play("pauseAndResume", &[]);
    assert_eq!(stage.oncebox.status()["pauses"], json!([]));
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_viewer_only_looks_and_a_correction_takes_two_people() {
    let [viewer, ada, grace, own] =
        ["viewer", "ada", "grace", "own"].map(|name| format!("the-secret-token-of-{name}"));
    let changes = json!({
        "api": { "token": own, "tokens": {
            "wallboard": { "token": viewer, "role": "viewer" },
            "ada": { "token": ada, "role": "operator" },
            "grace": { "token": grace, "role": "operator", "workflows": ["deliver"] },
        } },
        "workflows": { "deliver": { "second_person": true } },
    });
    let mut stage = Stage::set(knows_only_euros, changes, [payment(0)], 1);
    stage.play("tokensAndSecondPerson", &[&stage.first_held(), &viewer, &ada, &grace]);
    assert_eq!(stage.counts_after(1), (2, 1));
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_page_of_another_origin_can_neither_read_nor_act() {
    let mut stage = Stage::set(loses_the_first_reply, json!({}), [payment(0)], 1);
    let key = stage.first_held();
    stage.play("anotherOrigin", &[&key]);
    assert_eq!(stage.counts_after(0), (1, 1));
    assert_eq!(
        (&stage.oncebox.show(&key)[0]["decisions"], &stage.oncebox.status()["pauses"]),
        (&json!([]), &json!([]))
    );
}

#[test]
#[ignore = "slow: tests/run full"]
fn markup_stays_text_and_nothing_scrolls_sideways_on_a_phone() {
    let record = Record::event(0, &format!("key {MARKUP}"))
        .with_header("note", &format!("header {MARKUP}"))
        .with_field("note", format!("payload {MARKUP}"))
        .with_field("long", "x".repeat(500));
    let script = |_: &Call| Behaviour::status(422).with_body(format!("response {MARKUP}"));
    let stage = Stage::set(script, json!({}), [record], 1);
    stage.play("markupAtPhoneWidth", &[&stage.first_held(), MARKUP]);
}

#[test]
#[ignore = "slow: tests/run full"]
fn behind_a_prefix_a_refresh_moves_no_row_and_says_what_it_could_not_ask() {
    let stage = Stage::set(knows_only_euros, json!({}), [payment(0), payment(1)], 2);
    stage.play("liveRefresh", &[&stage.first_held()]);
}
