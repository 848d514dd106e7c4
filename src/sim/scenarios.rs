//! Short stories about one engine, with no chance in them: faults that the simulator once found, and
//! the settings that it does not draw.

use super::{bench::*, world::START_MS};
use crate::engine::schedule::Supply;
use crate::{
    engine::{Resolution, Verb, commands::ReplaceBinding, intake::renames, sabotage},
    model::{Code, Cutover, Fault, LostStretch, Record, ShardId, SourceBinding},
};

#[test]
fn a_file_fed_again_resumes_its_events_even_at_the_parking_cap() {
    let mut bench = Bench::new(file(), "limits: { parked: 1KiB }");
    for id in ["a", "b"] {
        assert!(bench.deliver(id, "Paid", None));
    }
    bench.write();
    bench.restart();
    assert!(bench.engine.is_at_parking_cap());
    bench.engine.parking_cap = 100;
    let wanted = ["a", "b", "c", "d"].map(|id| bench.deliver(id, "Paid", None));
    assert_eq!(wanted, [true, true, true, false], "the cap holds again from the first new event");
    assert_eq!(bench.call(&[BILLING]), ["a", "b", "c"]);
}

#[test]
fn a_copy_resumes_its_event_wherever_the_last_try_was_cut_short() {
    sabotage::ONE_ENTRY_PER_RECORD.set(true);
    for landed in 0..4 {
        let mut bench = Bench::new(file(), "");
        bench.deliver("a", "Paid", None);
        bench.write();
        bench.restart();
        bench.write();
        assert_eq!(bench.holds(), ["a RECORD_MISSING"]);
        bench.deliver("a", "Paid", None);
        bench.write_only(landed);
        bench.deliver("a", "Paid", None);
        assert_eq!(bench.call(&[BILLING]), ["a"], "{landed} entries landed");
    }
}

#[test]
fn a_record_that_is_held_twice_and_accepted_twice_runs_once() {
    let mut bench = Bench::new(kafka(), "limits: { json_depth: 1 }");
    bench.deliver("a", "Paid", None);
    assert_eq!(bench.call(&[BILLING]), ["a"]);
    let nested = Record { value: Some(r#"{"a":{"b":{}}}"#.into()), ..bench.record("a", "Paid", None) };
    // It is unreadable under the first config, so its copy under the second looks like another conflict.
    for offset in [1, 2] {
        bench.engine.read(Record { offset, ..nested.clone() }).unwrap();
        bench.write();
        bench.config = parse(CONFIG);
        bench.restart();
    }
    let held: Vec<_> = bench.engine.state().held().collect();
    assert_eq!(held.len(), 2);
    let mut calls = Vec::new();
    for slot in held {
        let key = bench.engine.state().operation(slot).unwrap().key;
        let accept =
            Resolution { accept_risk: true, ..Resolution::new(key, Verb::Accept, "ada", "it is new") };
        bench.engine.execute(accept).unwrap();
        bench.write();
        calls.extend(bench.call(&[BILLING]));
    }
    assert_eq!((calls, bench.holds()), (vec!["a".to_owned()], Vec::new()));
}

#[test]
fn dead_email_does_not_stop_charges() {
    let mut bench = Bench::new(kafka(), "");
    bench.engine.window.events = 2;
    for id in ["a", "b"] {
        assert!(bench.deliver(id, "Shipped", None));
    }
    for paused in [&[][..], &[BILLING, MAIL]] {
        bench
            .engine
            .make_room(|target| if paused.contains(&target) { Supply::Stalled } else { Supply::Ample });
        bench.wait_hours(1);
        assert!(!bench.engine.wants_record(), "nothing is gained by parking with {paused:?} paused");
    }
    bench.engine.make_room(|target| if target == MAIL { Supply::Paused } else { Supply::Ample });
    assert!(bench.deliver("c", "Paid", None));
    assert_eq!(bench.call(&[BILLING]), ["c"]);
    assert_eq!(bench.engine.state().position(), 3);
    assert_eq!(bench.call(&[MAIL]), ["a", "b"]);
}

#[test]
fn a_snapshot_after_a_cut_over_repeats_none_of_the_old_consumers_work() {
    let cutover = Cutover { first_offset: 1, backlog_end: 2, log_cut_ms: Some(START_MS) };
    let mut bench = Bench::new(SourceBinding { cutover: Some(cutover), ..kafka() }, "");
    let mut deliver = |ids: &[(&str, i64)]| {
        ids.iter().for_each(|(id, hours)| _ = bench.deliver(id, "Paid", Some(START_MS + hours * HOUR_MS)));
        bench.call(&[BILLING])
    };
    assert_eq!(deliver(&[("handled", -2), ("backlog", -2)]), ["backlog"]);
    assert_eq!(deliver(&[("dropped", -3), ("handled", -2), ("backlog", -2), ("new", 1)]), ["new"]);
    assert_eq!(bench.holds(), ["dropped BEFORE_HORIZON"]);
}

#[test]
fn events_of_a_lost_stretch_are_sent_only_where_a_repeat_is_safe() {
    let lost =
        LostStretch { since_ms: START_MS - 30 * HOUR_MS, until_ms: START_MS - HOUR_MS, until_offset: 0 };
    let mut bench = Bench::new(SourceBinding { lost: Some(lost), ..kafka() }, "");
    for (id, kind, hours_ago) in
        [("stale", "Paid", 29), ("keyed", "Paid", 2), ("keyless", "Shipped", 2), ("after", "Shipped", 0)]
    {
        bench.deliver(id, kind, Some(START_MS - hours_ago * HOUR_MS));
    }
    assert_eq!(bench.call(&[BILLING, MAIL]), ["keyed", "after"]);
    assert_eq!(bench.holds(), ["stale UNCERTAIN", "keyless UNCERTAIN"]);
}

#[test]
fn a_receipt_is_forgotten_only_when_its_event_cannot_pass_for_new() {
    for (story, purged, created_ms, receipts, holds) in [
        ("old", false, Some(START_MS), 0, &["a BEFORE_HORIZON"][..]),
        ("made within the window", false, Some(START_MS + 10 * HOUR_MS), 1, &[]),
        ("no creation time", false, None, 1, &[]),
        ("no creation time, and rows are purged", true, None, 0, &[]),
    ] {
        let mut bench = Bench::new(kafka(), &format!("retention: {{ window: 8h, outbox_purged: {purged} }}"));
        bench.deliver("a", "Paid", created_ms);
        assert_eq!(bench.call(&[BILLING]), ["a"]);
        bench.wait_hours(12);
        assert!(bench.journal.first_offset > 0, "{story}");
        bench.restart();
        assert_eq!(bench.engine.store.ledger.borrow().receipts().len(), receipts, "{story}");
        if !purged {
            bench.deliver("a", "Paid", created_ms);
            assert_eq!(bench.call(&[BILLING]), [""; 0], "{story}");
            assert_eq!(bench.holds(), holds, "{story}");
        }
    }
}

#[test]
fn a_record_that_stops_its_shard_is_not_passed() {
    let mut bench = Bench::new(after_a_trim(2), "");
    bench.deliver("a", "Paid", Some(START_MS));
    let read = bench.engine.read(bench.record("b", "Paid", None));
    assert!(matches!(read, Err(Fault::Stop(problem)) if problem.code == Code::CutoverUnprotected));
    bench.write();
    assert_eq!(bench.engine.durable_position(), 1);
    bench.restart();
    assert_eq!(bench.engine.state().meta.read, 1);
}

/// A cut-over at this offset, from a topic that Kafka had trimmed.
fn after_a_trim(first_offset: i64) -> SourceBinding {
    let cutover = Cutover { first_offset, backlog_end: first_offset, log_cut_ms: Some(START_MS) };
    SourceBinding { cutover: Some(cutover), needs_import: Some(true), ..kafka() }
}

#[test]
fn one_undated_event_after_a_cut_over_is_held_alone() {
    let mut bench = Bench::new(after_a_trim(1), "");
    for (id, created_ms) in [("handled", Some(START_MS)), ("undated", None), ("new", Some(START_MS + 1))] {
        bench.deliver(id, "Paid", created_ms);
    }
    assert_eq!(bench.call(&[BILLING]), ["new"]);
    assert_eq!(bench.holds(), ["undated BEFORE_HORIZON"]);
}

#[test]
fn a_journal_with_no_record_of_names_is_judged_by_its_definitions() {
    let mut bench = Bench::new(kafka(), "");
    bench.deliver("a", "Paid", None);
    assert_eq!(bench.call(&[BILLING]), ["a"]);
    bench.engine.execute(ReplaceBinding(kafka())).unwrap();
    bench.write();
    let shard = ShardId::new("orders", 0);
    assert!(renames::check(&bench.config, &shard, bench.engine.state()).is_ok());

    bench.config = parse(&CONFIG.replace("  charge:", "  bill:"));
    // An engine that is opened all the same journals the new definition, which must not count as an answer.
    for _ in 0..2 {
        let checked = renames::check(&bench.config, &shard, bench.engine.state());
        assert!(matches!(checked, Err(Fault::Stop(problem)) if problem.message.contains("`id: charge`")));
        bench.restart();
        bench.write();
    }
}

#[test]
fn a_reply_from_an_earlier_epoch_moves_the_offset_only_once_it_is_durable() {
    let mut bench = Bench::new(kafka(), "");
    bench.deliver("a", "Shipped", None);
    bench.engine.claim(MAIL, Default::default(), 1).unwrap();
    let known = bench.write().into_iter().map(done).collect();
    bench.reopen(known);
    assert_eq!((bench.engine.state().position(), bench.engine.durable_position()), (1, 0));
    bench.write();
    assert_eq!(bench.engine.durable_position(), 1);
}

#[test]
fn a_workflow_keeps_its_own_order_when_its_group_changes() {
    let mut bench = Bench::new(kafka(), "");
    for id in ["a", "b"] {
        let record = Record {
            key: Some("one".into()),
            offset: bench.engine.next_offset(),
            ..bench.record(id, "Shipped", None)
        };
        bench.engine.read(record).unwrap();
    }
    bench.engine.claim(MAIL, Default::default(), 1).unwrap();
    bench.write();
    bench.config = parse(&format!("{CONFIG}    ordering: mail"));
    bench.restart();
    bench
        .engine
        .read(Record { key: Some("one".into()), offset: 1, ..bench.record("b", "Shipped", None) })
        .unwrap();
    assert_eq!(bench.holds(), ["a UNCERTAIN"]);
    assert_eq!(bench.call(&[MAIL]), [""; 0]);
}

/// The vectors were worked out apart from this crate. They fix what the engine puts into each hash.
#[test]
fn a_run_has_the_frozen_keys_and_memos() {
    let mut bench = Bench::new(kafka(), "");
    bench.config = parse(
        "{ name: shop, targets: { t: { type: http, url: 'http://t.invalid' } }, workflows: { paid: { \
           identity: [acme, '{{ event.id }}'], version: event.id, \
           steps: [{ name: charge, target: t, compensate: { request: { path: /refunds } } }] } } }",
    );
    bench.restart();
    bench.engine.read(Record { key: Some("a".into()), ..bench.record("7", "Paid", None) }).unwrap();
    bench.engine.prepare().unwrap();
    let event = |number| bench.engine.state().event(number).unwrap();
    let charge = &event(0).operations[0];
    assert_eq!(
        [charge.key, charge.undo_key.unwrap()].map(String::from),
        ["decdcaf9-ddfe-8640-9115-cbf075d81793", "33ef9d7f-7d44-8329-97ed-b2bc30f6f8f9"]
    );
    assert_eq!(
        [1, 2].map(|number| event(number).id.as_ref().unwrap().to_string()),
        ["\u{0}04864cd758c86f93cad455d06a1e76ff", "\u{0}ba18cd0e51fcb7fffc52cd61fe4e4d7b"]
    );
}
