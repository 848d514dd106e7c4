use std::{
    io::{Write, pipe},
    time::{Duration, Instant},
};

use super::*;

/// Events 0 to 4 are `deliver`'s, which has an owner, and 5 and 6 are `refund`'s. 7 is nobody's, and 8 is invalid.
fn mixed(receiver: &Receiver) -> Instance {
    let refund = |number, key, fate| event(number, key, fate).with_header("eventType", "Refund");
    let records = [
        event(0, "ann", "fine"),
        event(1, "ann", "reject"),
        event(2, "ann", "fine"),
        event(3, "bob", "doubt"),
        event(4, "cy", "reject"),
        refund(5, "ann", "fine"),
        refund(6, "dee", "reject"),
        event(7, "ann", "fine").with_header("eventType", "Other"),
        event(8, "eve", "fine").without_header("eventType"),
    ];
    let refund = json!({ "match": { "type": "Refund" }, "steps": [{ "name": "back", "target": "bank", "request": { "path": "/back" } }] });
    let config = json!({
        "targets": { "bank": { "type": "http", "url": receiver.url() }, "api": { "timeout": "1s" } },
        "workflows": { "deliver": { "owner": "payments", "match": { "type": "OrderPaid" } }, "refund": refund },
    });
    after(receiver, config, records)
}

/// Every operation waits for approval, and so is held without a call.
fn approvals() -> Value {
    let step =
        json!({ "name": "send", "target": "api", "approval": true, "request": { "path": "/effects" } });
    json!({ "workflows": { "deliver": { "steps": [step] } } })
}

fn timed(oncebox: &Instance, path: &str) -> (Value, Duration) {
    let began = Instant::now();
    (get(oncebox, path), began.elapsed())
}

/// The event numbers in all pages of a listing, and how long each page took.
fn pages(oncebox: &Instance, query: &str) -> (Vec<u64>, Vec<Duration>) {
    let (mut seen, mut cursor, mut times) = (Vec::new(), Some(String::new()), Vec::new());
    while let Some(after) = cursor {
        let (page, took) = timed(oncebox, &format!("/v1/operations?{query}&after={after}"));
        seen.extend(numbers(&page["operations"]));
        cursor = page["next"].as_str().map(str::to_owned);
        times.push(took);
    }
    (seen, times)
}

fn held_by(queue: &Value, by: &str) -> Vec<(String, u64)> {
    let share = |it: &Value| (it["name"].as_str().unwrap_or("-").to_owned(), count(it, "/sum/held"));
    let mut shares: Vec<_> = queue[by].as_array().unwrap().iter().map(share).filter(|it| it.1 > 0).collect();
    shares.sort();
    shares
}

#[test]
fn filters_the_queue_and_search_agree_stopped_and_running() {
    let receiver = receiver();
    let mut oncebox = mixed(&receiver);
    let key_of_4 = text(&shown(&oncebox, 4)["operations"][0], "key").to_owned();
    oncebox.cli(&["resolve", &key_of_4, "assign", "--to", "zoe", "--reason", "hers"]);
    for running in [false, true] {
        if running {
            start(&mut oncebox);
        }
        for (flags, expected) in [
            ("--state held", vec![1, 3, 4, 6, 8]),
            ("--workflow refund", vec![5, 6]),
            ("--step back --state held", vec![6]),
            ("--target api --code REJECTED", vec![1, 4]),
            ("--owner payments --state held", vec![1, 3]),
            ("--owner zoe", vec![4]),
            ("--owner - --state held", vec![6, 8]),
            ("--topic outbox.event.other", vec![]),
            ("--older-than 1h", vec![]),
            ("--older-than 1ms --topic outbox.event.order --limit 2", vec![0, 1]),
            ("--key ann", vec![0, 1, 2, 5]),
            (&*format!("--key {key_of_4}"), vec![4]),
            (&*format!("--key {}", event_id(0)), vec![0]),
        ] {
            let lines = oncebox.cli(&[vec!["list", "--json"], flags.split(' ').collect()].concat());
            let rows: Value =
                lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
            assert_eq!(numbers(&rows), expected, "{flags}");
        }
        let queue = cli_json(&oncebox, &["queue"]);
        assert_eq!((count(&queue, "/total/held"), count(&queue, "/total/may_have_happened")), (5, 1));
        let oldest = oncebox
            .list("held")
            .iter()
            .map(|it| text(it, "held_at").parse::<jiff::Timestamp>().unwrap())
            .min();
        assert_eq!(text(&queue["total"], "oldest_at").parse().ok(), oldest);
        for (by, expected) in [
            ("by_owner", vec![("-", 2), ("payments", 2), ("zoe", 1)]),
            ("by_workflow", vec![("-", 1), ("deliver", 3), ("refund", 1)]),
            ("by_target", vec![("-", 1), ("api", 3), ("bank", 1)]),
            ("by_code", vec![("EVENT_TYPE_MISSING", 1), ("REJECTED", 3), ("UNCERTAIN", 1)]),
            ("by_age", vec![("under 15m", 5)]),
        ] {
            assert_eq!(json!(held_by(&queue, by)), json!(expected), "{by}");
        }
        assert!(oncebox.cli(&["queue"]).starts_with("5 held, of which 1 may have taken effect."));
        assert_eq!(numbers(&cli_json(&oncebox, &["show", "ann"])["events"])[..3], [1, 2, 5]);
    }

    let found = get(&oncebox, "/v1/search?q=ann");
    assert_eq!((numbers(&found["operations"]), numbers(&found["events"]).len()), (vec![1, 2, 5, 0], 5));
    for (query, expected, more) in [
        ("ann&limit=2".to_owned(), vec![1, 2], true),
        (format!("%20{key_of_4}%0A"), vec![4], false),
        (text(&shown(&oncebox, 0)["operations"][0], "key").to_owned(), vec![0], false),
        (event_id(7), vec![7], false),
        ("an".to_owned(), vec![], false),
    ] {
        let found = get(&oncebox, &format!("/v1/search?q={query}"));
        assert_eq!((numbers(&found["events"]), &found["more"]), (expected, &json!(more)), "{query}");
    }
    for bad in ["search?q=%20", "operations?older_than=5", "operations?state=lost"] {
        assert_eq!(oncebox.get(&format!("/v1/{bad}")).unwrap().status, 400, "{bad}");
    }
}

#[test]
fn a_caller_limited_to_a_workflow_sees_nothing_of_the_others() {
    let receiver = receiver();
    let mut oncebox = mixed(&receiver);
    let others = oncebox.list("held").remove(0);
    let refunds = json!({ "token": "refunds-secret-0123456789", "role": "viewer", "workflows": "refund" });
    oncebox.configure(
        json!({ "api": { "token": "admin-secret-0123456789", "tokens": { "refunds": refunds } } }),
    );
    start(&mut oncebox);
    let ask = |path: &str| -> Value {
        let bearer = [("authorization", "Bearer refunds-secret-0123456789")];
        let answer = http_with(&bearer, "GET", &format!("{}/v1/{path}", oncebox.url()), None).unwrap();
        assert!(answer.status == 200 && !answer.body.contains(text(&others, "key")), "{path}: {answer:?}");
        serde_json::from_str(&answer.body).unwrap()
    };
    for (path, list, expected) in [
        ("operations".to_owned(), "operations", vec![5, 6]),
        ("operations?workflow=deliver".to_owned(), "operations", vec![]),
        ("search?q=ann".to_owned(), "events", vec![5]),
        ("search?q=eve".to_owned(), "events", vec![]),
        ("events?id=ann".to_owned(), "events", vec![5]),
        (format!("events?id={}", text(&others, "key")), "events", vec![]),
        (format!("events?id={}", event_id(7)), "events", vec![]),
    ] {
        assert_eq!(numbers(&ask(&path)[list]), expected, "{path}");
    }
    assert_eq!(held_by(&ask("queue"), "by_workflow"), [("refund".to_owned(), 1)]);
    assert_eq!(
        ask("events?id=ann")["events"][0]["operations"][0]["waits_for"],
        "an earlier event of its key"
    );
}

#[test]
#[ignore = "slow: tests/run full"]
fn either_instance_sums_pages_and_searches_for_both() {
    let scene = Scene::new("cases_group", Mode::Keyless);
    let mut pair = [scene.start(approvals()), scene.start(approvals())];
    let urls = pair.each_ref().map(Instance::url);
    pair[0].wait_for_status("shards on both", |status| {
        let shards = status["shards"].as_array().unwrap();
        let has_some = |url: &String| shards.iter().any(|it| it["owner"] == *url);
        shards.len() == 4 && shards.iter().all(|it| it["state"] == "running") && urls.iter().all(has_some)
    });
    scene.produce(events(0..40, 40));
    pair[0].wait_for_counts(&[("/operations/held", 40)]);
    for oncebox in &pair {
        let queue = get(oncebox, "/v1/queue");
        assert_eq!((count(&queue, "/total/held"), count(&queue, "/groups/0/sum/held")), (40, 40));
        let (mut seen, _) = pages(oncebox, "state=held&workflow=deliver&limit=7");
        seen.sort();
        assert_eq!(seen, Vec::from_iter(0..40));
        for number in 0..40 {
            assert_eq!(numbers(&get(oncebox, &format!("/v1/search?q=key-{number}"))["operations"]), [number]);
            assert_eq!(numbers(&get(oncebox, &format!("/v1/events?id=key-{number}"))["events"]), [number]);
        }
    }
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_hundred_thousand_held_operations_are_paged_summed_and_searched() {
    const HELD: u64 = 100_000;
    let receiver = receiver();
    let mut oncebox = Instance::new(config_without_kafka("many", &receiver));
    oncebox.configure(approvals());
    oncebox.configure(json!({ "log": { "level": "error" } }));
    let (reader, mut input) = pipe().unwrap();
    oncebox.spawn(&["--from", "-"], reader.into());
    // Two shards, which fill side by side.
    for (low, high) in events(0..HELD / 2, HELD).zip(events(HELD / 2..HELD, HELD)) {
        input.write_all((low.line("a") + &high.line("b")).as_bytes()).unwrap();
    }
    oncebox.wait_for_counts(&[("/operations/held", HELD)]);
    let timed = |path: &str| timed(&oncebox, path);
    let (seen, mut pages) = pages(&oncebox, "state=held");
    assert!(seen.iter().copied().eq(0..HELD), "{} rows", seen.len());
    let (queue, queue_took) = timed("/v1/queue");
    assert_eq!(held_by(&queue, "by_code"), [("APPROVAL_REQUIRED".to_owned(), HELD)]);
    let (found, search_took) = timed("/v1/search?q=key-99999");
    assert_eq!(numbers(&found["operations"]), [HELD - 1]);
    let (case, show_took) = timed(&format!("/v1/events?id={}", text(&found["operations"][0], "key")));
    assert_eq!(numbers(&case["events"]), [HELD - 1]);
    let (none, scan_took) = timed("/v1/operations?state=held&code=REJECTED");
    assert_eq!((numbers(&none["operations"]), pages.len(), receiver.requests()), (vec![], 100, 0));
    pages.sort();
    report(format!(
        "page of 1,000: median {:?}, slowest {:?}; queue {queue_took:?}; search {search_took:?}; show {show_took:?}; \
         a filter that none meets {scan_took:?}",
        pages[50], pages[99]
    ));
}
