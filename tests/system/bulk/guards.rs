//! What a bulk action leaves alone.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use super::*;

#[test]
fn only_what_was_previewed_and_has_not_changed_is_acted_on_and_only_once() {
    let receiver = rejecting_wrong_paths();
    let mut oncebox = mended(&receiver, 0..4);
    let rows = preview(&oncebox, &["replay"]);
    oncebox.resolve(text(&rows[1], "key"), "cancel");
    oncebox.cli(&["resolve", text(&rows[2], "key"), "retry", "--reason", "rejected again"]);
    oncebox.wait_for_counts(&[("/attempts", 5), ("/operations/held", 3)]);
    oncebox.terminate();
    oncebox.configure(sending_to("/wrong"));
    read(&mut oncebox, events(4..5, u64::MAX));

    // The fix has been taken back, so a replay would no longer do what the preview said.
    serve(&mut oncebox);
    let request = replay_of(&column(&rows, "/handle"));
    assert_eq!(column(&apply(&oncebox, &request), "/outcome"), ["stale"; 4]);
    oncebox.terminate();
    oncebox.configure(sending_to("/effects"));
    serve(&mut oncebox);
    let results = apply(&oncebox, &request);
    assert_eq!(column(&results, "/outcome"), ["done", "stale", "stale", "done"]);
    assert_ne!(text(&results[0], "new_key"), text(&rows[0], "key"));
    assert_eq!(column(&apply(&oncebox, &request), "/outcome"), ["stale"; 4]);
    oncebox.wait_for_counts(&[("/operations/succeeded", 2), ("/operations/held", 2)]);
    check::once_in_order(&receiver.log(), [0, 3]);
    assert_eq!(column(&oncebox.list("held"), "/event_id"), [event_id(2), event_id(4)]);
}

#[test]
fn a_bad_request_is_refused_whole() {
    let receiver = rejecting_wrong_paths();
    let oncebox = mended(&receiver, 0..21);
    let rows = preview(&oncebox, &["replay"]);
    let handles = column(&rows, "/handle");
    for (change, says) in [
        (json!({ "action": "cancel" }), "is for \"replay\""),
        (json!({ "handles": [handles[0], &handles[1][1..]] }), "handles[1]"),
        (json!({ "handles": [rows[0]["key"]] }), "not as a preview gave it"),
        (json!({ "handles": vec![handles[0]; 501] }), "at most 500"),
        (json!({ "reason": " " }), "reason"),
        (json!({ "rate": 0 }), "rate"),
        (json!({ "rate": 1001 }), "rate"),
        (json!({ "rate": 1 }), "at most 20"),
        (json!({ "assign_to": "ops" }), "assign"),
        (json!({ "action": "correct" }), "replay"),
        (json!({ "filter": {} }), "unknown field"),
    ] {
        let mut request = replay_of(&handles);
        merge(&mut request, change);
        let (status, answer) = post(&oncebox, "/v1/bulk", &request);
        assert!(status == 400 && text(&answer["error"], "message").contains(says), "{says}: {answer}");
    }
    for (filter, says) in
        [(json!({ "workflw": "other" }), "workflw"), (json!({ "state": "failed" }), "finished")]
    {
        let (status, answer) =
            post(&oncebox, "/v1/bulk/preview", &json!({ "action": "cancel", "filter": filter }));
        assert!(status == 400 && text(&answer["error"], "message").contains(says), "{says}: {answer}");
    }
    assert!(!oncebox.try_cli(&["replay", "--yes"]).status.success());
    assert_eq!(column(&preview(&oncebox, &["replay"]), "/handle"), handles);
}

#[test]
fn doubtful_operations_are_left_out_unless_the_risk_is_accepted() {
    let receiver = Receiver::start(Mode::Keyless);
    receiver.script(|call| match (call.number, call.attempt) {
        (0, 1) => Behaviour::status(422),
        (1, 1) => Behaviour::status(500),
        _ => Behaviour::accept(),
    });
    let mut oncebox = after_reading(&receiver, json!({}), events(0..2, 2));
    for action in ["replay", "retry", "confirm", "cancel"] {
        let rows = preview(&oncebox, &["bulk", action]);
        assert_eq!(column(&rows, "/left_out/code"), ["-", "RISK_NOT_ACCEPTED"], "{action}");
        assert!(rows[1]["doubtful"] == true && rows[1]["risk"].is_string() && rows[1]["handle"].is_null());
    }
    serve(&mut oncebox);
    let summary = act(&oncebox, &["replay"]);
    assert_eq!((count(&summary, "/done"), count(&summary, "/left_out")), (1, 1));
    oncebox.wait_for_counts(&[("/operations/succeeded", 1), ("/operations/held", 1)]);
    assert_eq!(receiver.calls_for(1).len(), 1);

    // Giving it to somebody sends nothing, and a mended config never gives it a new key.
    assert_eq!(act(&oncebox, &["bulk", "assign", "--to", "payments"])["done"], 1);
    oncebox.terminate();
    oncebox.configure(sending_to("/elsewhere"));
    assert_eq!(column(&preview(&oncebox, &["replay", "--accept-risk"]), "/comes_to"), ["resend"]);
    assert_eq!(act(&oncebox, &["replay", "--accept-risk", "--owner", "payments"])["done"], 1);
    read(&mut oncebox, events(0..0, 1));
    check::once_in_order(&receiver.log(), 0..2);
    assert!(receiver.log().iter().all(|call| call.path == "/effects"));
}

#[test]
fn a_precondition_is_asked_again_and_never_overruled() {
    let (receiver, shop) = (Receiver::start(Mode::Keyless), Receiver::start(Mode::Keyless));
    let reopened = Arc::new(AtomicBool::new(false));
    let is_open = reopened.clone();
    shop.script(move |call| {
        Behaviour::status(if call.path == "/key-0" && is_open.load(SeqCst) { 200 } else { 404 })
    });
    let mut config = sending_to("/effects");
    config["targets"] = json!({ "shop": { "type": "http", "url": shop.url() } });
    config["workflows"]["deliver"]["steps"][0]["precondition"] = json!({ "target": "shop", "path": "/{{ event.key }}", "require": "response.status == 200", "otherwise": "hold" });
    let mut oncebox = after_reading(&receiver, config, events(0..2, 2));
    reopened.store(true, SeqCst);
    assert_eq!(act(&oncebox, &["bulk", "retry"])["done"], 2);
    read(&mut oncebox, events(0..0, 1));
    check::once_in_order(&receiver.log(), [0]);
    assert_eq!(shop.requests(), 4);
    assert_eq!(column(&oncebox.list("held"), "/code"), ["PRECONDITION_FAILED"]);
}

#[test]
fn what_is_held_in_bulk_stays_back_until_it_is_released() {
    let receiver = rejecting_wrong_paths();
    let mut oncebox = after_reading(&receiver, sending_to("/wrong"), events(0..3, 1));
    oncebox.configure(sending_to("/effects"));
    serve(&mut oncebox);
    assert_eq!(act(&oncebox, &["bulk", "hold"])["done"], 2);
    let rows = preview(&oncebox, &["bulk", "assign", "--to", "ops"]);
    let assign = json!({ "action": "assign", "assign_to": "ops", "handles": column(&rows, "/handle"), "reason": "test" });
    for outcome in ["done", "stale"] {
        assert_eq!(column(&apply(&oncebox, &assign), "/outcome"), [outcome; 3]);
    }
    assert_eq!(act(&oncebox, &["replay"])["done"], 1);
    oncebox.wait_for_counts(&[("/operations/succeeded", 1), ("/operations/held", 2)]);
    assert_eq!(act(&oncebox, &["bulk", "release"])["done"], 2);
    oncebox.wait_for_counts(&[("/operations/succeeded", 3)]);
    check::once_in_order(&receiver.log(), 0..3);
}

#[test]
fn parallel_requests_share_the_rate() {
    let receiver = rejecting_wrong_paths();
    let mut oncebox = mended(&receiver, 0..40);
    let (rows, began) = (preview(&oncebox, &["replay"]), Instant::now());
    thread::scope(|scope| {
        for handles in column(&rows, "/handle").chunks(5) {
            let (oncebox, mut request) = (&oncebox, replay_of(handles));
            request["rate"] = json!(40);
            scope.spawn(move || assert_eq!(column(&apply(oncebox, &request), "/outcome"), ["done"; 5]));
        }
    });
    oncebox.wait_for_counts(&[("/operations/succeeded", 40)]);
    check::once_in_order(&receiver.log(), 0..40);
    assert_no_faster(&receiver, began, 40);
}

/// A tenth of a second's operations go together. A slow machine can only make this more true.
pub fn assert_no_faster(receiver: &Receiver, began: Instant, rate: u32) {
    for (earlier, call) in (0u32..).zip(receiver.log().iter().filter(|call| call.took_effect)) {
        let due = Duration::from_secs(1) / rate * earlier.saturating_sub(rate / 10);
        assert!(call.arrived - began >= due, "effect {earlier} came after only {:?}", call.arrived - began);
    }
}

#[test]
fn where_a_second_person_is_wanted_the_first_only_asks() {
    for seconds_with in [&["replay"][..], &["bulk", "second"], &["replay", "--plan"]] {
        let receiver = rejecting_wrong_paths();
        let mut oncebox = after_reading(&receiver, sending_to("/wrong"), events(0..3, 3));
        oncebox.configure(sending_to("/effects"));
        oncebox.configure(json!({ "workflows": { "deliver": { "second_person": ["bulk"] } } }));
        serve(&mut oncebox);
        let plan = oncebox.path("plan").display().to_string();
        let again =
            [seconds_with, &[plan.as_str()][..usize::from(seconds_with.contains(&"--plan"))]].concat();

        oncebox.set_env("ONCEBOX_ACTOR", "first");
        assert_eq!(act(&oncebox, &["replay", "--save", &plan])["awaits_second"], 3);
        assert_eq!(act(&oncebox, &again)["done"], 0, "nobody seconds their own request");
        assert_eq!((oncebox.list("held").len(), receiver.effects()), (3, 0));

        oncebox.set_env("ONCEBOX_ACTOR", "second");
        assert_eq!(act(&oncebox, &again)["done"], 3, "{again:?}");
        oncebox.wait_for_counts(&[("/operations/succeeded", 3)]);
        check::once_in_order(&receiver.log(), 0..3);
    }
}

#[test]
fn doubts_are_settled_by_reconciling_in_bulk() {
    let (receiver, books) = (Receiver::start(Mode::Keyless), Receiver::start(Mode::Keyless));
    receiver.script(|_| Behaviour::status(500).taking_effect(true));
    books.script(|_| Behaviour::status(400));
    let mut config = sending_to("/effects");
    config["targets"] = json!({ "books": { "type": "http", "url": books.url() } });
    config["workflows"]["deliver"]["steps"][0]["lookup"] = json!({ "target": "books", "path": "/{{ op.key }}", "found": "response.status == 200", "attempts": 1 });
    let mut oncebox = after_reading(&receiver, config, events(0..2, 2));
    serve(&mut oncebox);
    assert_eq!(act(&oncebox, &["replay"])["left_out"], 2);
    books.script(|_| Behaviour::accept());
    assert_eq!(act(&oncebox, &["bulk", "reconcile"])["done"], 2);
    oncebox.wait_for_counts(&[("/operations/succeeded", 2)]);
    assert_eq!(receiver.requests(), 2);
}

#[test]
fn a_role_reaches_only_its_own_workflows() {
    let receiver = rejecting_wrong_paths();
    let mut config = sending_to("/wrong");
    config["workflows"]["other"] = workflow(json!({ "path": "/other" }));
    config["api"] = json!({ "token": "root-token", "tokens": {
        "ops": { "token": "ops-token", "role": "operator", "workflows": ["other"] },
    } });
    let mut oncebox = after_reading(&receiver, config, events(0..1, 1));
    serve(&mut oncebox);
    let ask = |name: &str, path: &str, body: Value| {
        let (bearer, url) = (format!("Bearer {name}-token"), format!("{}{path}", oncebox.url()));
        let answer = http_with(&[("authorization", &bearer)], "POST", &url, Some(&body)).unwrap();
        (answer.status, serde_json::from_str::<Value>(&answer.body).unwrap())
    };
    let rows = |name: &str, handles: Value| {
        let (_, page) = ask(name, "/v1/bulk/preview", json!({ "action": "cancel", "handles": handles }));
        page["operations"].as_array().expect("a page").clone()
    };
    let all = rows("root", Value::Null);
    let handles = json!(column(&all, "/handle"));
    assert_eq!(column(&all, "/workflow"), ["deliver", "other"]);
    assert_eq!(column(&rows("ops", Value::Null), "/workflow"), ["other"]);
    assert_eq!(column(&rows("ops", handles.clone()), "/event_id"), ["-", &event_id(0)]);

    let cancel =
        json!({ "action": "cancel", "handles": handles, "reason": "test", "actor": "somebody else" });
    let (_, applied) = ask("ops", "/v1/bulk", cancel);
    assert_eq!(column(applied["results"].as_array().unwrap(), "/outcome"), ["refused", "done"]);
    let shown = oncebox.show(&event_id(0));
    assert_eq!(column(&shown, "/state"), ["held", "cancelled"]);
    assert_eq!(shown[1]["decisions"][0]["actor"], "ops");
}
