//! Notices, counted at the channel.

mod advice;

use std::fs;

use serde_json::{Value, json};

use crate::{
    http_auth::{SECRETS, server, verified},
    schema::{assert_refused_at_load, run_on},
    support::*,
};

const RUNBOOK: &str = "https://wiki.example.com/api?a=1&b=2";

/// The target `api` refuses every event, and the channel `pager` takes every notice.
struct Bench {
    receiver: Receiver,
    channel: Receiver,
    oncebox: Instance,
}

fn config(channel: &Receiver) -> Value {
    json!({
        "targets": { "api": { "owner": "payments", "runbook": RUNBOOK } },
        "workflows": { "deliver": { "pause_after": "never" } },
        "notices": {
            "wait": "200ms",
            "console": "https://oncebox.example.com/",
            "channels": { "pager": { "type": "webhook", "url": format!("{}/hook/s3cret", channel.url()) } },
        },
    })
}

impl Bench {
    fn new(changes: Value) -> Self {
        let (receiver, channel) = (Receiver::start(Mode::Keyless), Receiver::start(Mode::Keyless));
        receiver.script(|_| Behaviour::status(422));
        let mut oncebox = Instance::new(config_without_kafka("shop", &receiver));
        oncebox.configure(config(&channel));
        oncebox.configure(changes);
        Self { receiver, channel, oncebox }
    }

    fn started(changes: Value) -> Self {
        let mut bench = Self::new(changes);
        bench.oncebox.start();
        bench.oncebox.wait_until_ready();
        bench
    }

    fn submit(&self, number: u64) {
        let event = json!({ "type": "OrderPaid", "payload": { "n": number, "key": "k", "note": "in-payload", "card": "4242424242424242" } });
        let (key, url) = (format!("event-{number}"), format!("{}/v1/events", self.oncebox.url()));
        assert_eq!(http_with(&[("idempotency-key", &key)], "POST", &url, Some(&event)).unwrap().status, 201);
    }

    fn run(&mut self, numbers: std::ops::Range<u64>) {
        run_on(&mut self.oncebox, &events(numbers, 1_000).collect::<Vec<_>>());
    }
}

fn messages(channel: &Receiver) -> Vec<Value> {
    let taken = channel.log().into_iter().filter(|call| call.took_effect);
    taken.map(|call| serde_json::from_str(&call.body).unwrap()).collect()
}

fn headlines(channel: &Receiver) -> Vec<String> {
    messages(channel).iter().map(|it| text(it, "text").split_once(": ").unwrap().1.to_owned()).collect()
}

#[track_caller]
fn wait_for_messages(channel: &Receiver, count: usize) {
    wait_until(&format!("{count} notices"), || channel.effects() >= count);
}

#[test]
fn a_drain_tells_of_its_holds_once_and_a_lost_memory_repeats_one_message() {
    let mut bench = Bench::new(json!({ "notices": { "wait": "1h" } }));
    bench.run(0..20);
    bench.run(0..25);
    assert_eq!(headlines(&bench.channel), ["20 held at api"]);
    let message = messages(&bench.channel).remove(0);
    let cause = &message["groups"][0]["causes"][0];
    assert_eq!((&message["version"], text(&message, "console")), (&json!(1), "https://oncebox.example.com/"));
    assert_eq!(
        ["owner", "runbook", "workflow", "code"].map(|it| text(cause, it)),
        ["payments", RUNBOOK, "deliver", "REJECTED"]
    );
    let (held, examples) = (bench.oncebox.list("held"), cause["examples"].as_array().unwrap());
    assert_eq!(held.iter().filter(|it| examples.contains(&it["key"])).count(), 3);
    assert!(!message.to_string().contains("key-"), "{message}");

    fs::write(bench.oncebox.path("data/notices.json"), "{ torn").unwrap();
    bench.run(0..0);
    bench.run(0..0);
    assert_eq!(headlines(&bench.channel), ["20 held at api", "25 held at api"]);
}

#[test]
fn each_failed_run_is_told_once_even_after_a_kill() {
    let step = json!({ "name": "send", "target": "api", "request": { "path": "/" }, "on_reject": "fail" });
    let changes = json!({ "workflows": { "deliver": { "steps": [step] } }, "notices": { "wait": "1h", "quiet": "1ms" } });
    let mut bench = Bench::started(changes);
    bench.receiver.script(|call| Behaviour::status(if call.number % 10 == 0 { 422 } else { 200 }));
    bench.submit(1_000);
    bench.oncebox.wait_for_counts(&[("/operations/failed", 1)]);
    bench.oncebox.kill();
    for end in [0, 300, 300] {
        bench.run(0..end);
    }
    assert_eq!(headlines(&bench.channel), ["1 failed at api", "30 failed at api"]);
    assert_eq!(messages(&bench.channel)[1]["groups"][0]["causes"][0]["owner"], "payments");
}

#[test]
fn later_holds_go_into_the_reminder_which_follows_a_reload() {
    let mut bench = Bench::started(json!({}));
    bench.submit(0);
    wait_for_messages(&bench.channel, 1);
    bench.receiver.script(|_| Behaviour::status(500));
    (1..3).for_each(|number| bench.submit(number));
    bench.oncebox.wait_for_counts(&[("/operations/held", 3)]);
    let pause = json!({ "target": "api", "reason": "test" });
    assert_eq!(bench.oncebox.ask("POST", "/v1/pause", Some(&pause)).unwrap().status, 200);
    bench.oncebox.configure(json!({ "notices": { "ageing": "1ms", "remind": "300ms" } }));
    bench.oncebox.signal(libc::SIGHUP);
    wait_for_messages(&bench.channel, 3);
    let reminder = "3 still held at api, which is paused";
    assert_eq!(headlines(&bench.channel)[..3], ["1 held at api", reminder, reminder]);
    let causes = &messages(&bench.channel)[1]["groups"][0]["causes"];
    assert_eq!((text(&causes[0], "code"), count(causes, "/0/may_have_happened")), ("UNCERTAIN", 2));
}

#[test]
fn a_channel_that_is_down_is_tried_again_and_holds_up_nothing() {
    let other = server::Server::start(|_, _| server::accept());
    let signed = json!({ "type": "webhook", "url": other.url, "sign": { "secrets": SECRETS[0] } });
    let mut bench = Bench::started(json!({ "notices": { "channels": { "other": signed } } }));
    bench.receiver.script(|call| Behaviour::status(if call.number == 0 { 422 } else { 200 }));
    bench.channel.script(|call| match call.attempt {
        1 => Behaviour::status(429).retry_after(2).once_released(),
        _ => Behaviour::accept(),
    });
    bench.submit(0);
    wait_until("both channels' requests", || bench.channel.requests() == 1 && other.log().len() == 1);
    bench.submit(1);
    bench.oncebox.wait_for_counts(&[("/operations/succeeded", 1)]);
    bench.channel.release();
    let metric =
        |result| bench.oncebox.metric("oncebox_notices_total", &[("channel", "pager"), ("result", result)]);
    wait_until("the notice", || metric("sent") == Some(1.0));
    let log = bench.channel.log();
    let ids: Vec<_> =
        log.iter().map(|it| serde_json::from_str::<Value>(&it.body).unwrap()["id"].take()).collect();
    assert_eq!((log.len(), &ids[0], metric("failed")), (2, &ids[1], Some(1.0)));
    assert!((log[1].arrived - log[0].arrived).as_secs() >= 2);
    assert_eq!(verified(&other.log()), [[true, false, false]]);
    assert!(bench.oncebox.log().contains("NOTICE_FAILED") && !bench.oncebox.log().contains("s3cret"));
}

#[test]
fn slack_hears_of_its_owners_only_and_their_text_cannot_ping_or_link() {
    let (slack, owner) = (Receiver::start(Mode::Keyless), "`<!channel>` <https://example.com|a&b> @here");
    let channel = json!({ "type": "slack", "url": slack.url(), "owners": owner });
    let bench = Bench::started(json!({ "notices": { "channels": { "chat": channel } } }));
    (0..2).for_each(|number| bench.submit(number));
    wait_for_messages(&bench.channel, 1);
    let assign = json!({ "action": "assign", "owner": owner, "reason": "test" });
    let path = format!("/v1/operations/{}/resolve", text(&bench.oncebox.list("held")[0], "key"));
    assert_eq!(bench.oncebox.ask("POST", &path, Some(&assign)).unwrap().status, 200);
    wait_for_messages(&slack, 1);
    assert_eq!(headlines(&slack), ["1 held at api"]);
    let blocks = messages(&slack)[0]["blocks"].as_array().unwrap().clone();
    assert!(blocks.iter().all(|block| block["text"]["verbatim"] == true));
    let all: String = blocks.iter().map(|block| text(&block["text"], "text")).collect();
    assert!(all.contains("`'&lt;!channel&gt;' &lt;https://example.com|a&amp;b&gt; @here`"), "{all}");
    let links: Vec<_> = all.split('<').skip(1).map(|rest| rest.split_once('>').unwrap().0).collect();
    assert_eq!(
        links,
        ["https://wiki.example.com/api?a=1&amp;b=2|Runbook", "https://oncebox.example.com/|Open the console"]
    );
}

#[test]
fn mistakes_are_refused_at_the_start_and_quote_no_url() {
    let pager = |changes| json!({ "channels": { "pager": changes } });
    for (notices, words) in [
        (pager(json!({ "type": "slack", "auth": { "bearer": "x" } })), "does not go with `type: slack`"),
        (json!({ "advice": { "target": "llm", "model": "small" } }), "the name of a target"),
        (json!({ "console": "https://me:pw@example.com" }), "cannot hold credentials"),
    ] {
        assert_refused_at_load(&Bench::new(json!({ "notices": notices })).oncebox, words);
    }
    for (url, code) in
        [(json!("hooks/s3cret"), "SECRET_INVALID"), (json!({ "env": "UNSET_HOOK" }), "SECRET_MISSING")]
    {
        let output = Bench::new(json!({ "notices": pager(json!({ "url": url })) }))
            .oncebox
            .try_cli(&["run", "--from", "-"]);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(code) && !said.contains("s3cret"), "{said}");
    }
}

#[test]
#[ignore = "slow: tests/run full"]
fn an_outage_over_two_instances_is_one_message_and_a_takeover_repeats_none() {
    let (scene, channel) = (Scene::new("notices", Mode::Keyless), Receiver::start(Mode::Keyless));
    scene.receiver.script(|call| Behaviour::status(if call.number % 2 == 0 { 422 } else { 500 }));
    let mut changes = config(&channel);
    let kafka = json!({ "properties": { "session.timeout.ms": 6000 } });
    merge(&mut changes, json!({ "kafka": kafka, "notices": { "wait": "1s" } }));
    merge(&mut changes, target(json!({ "pause_after": "never" })));
    let mut pair = [(); 2].map(|()| scene.start(changes.clone()));
    pair.sort_by_key(Instance::url);
    let own = |oncebox: &Instance| -> Option<Value> {
        let answer = http_with(
            &[("oncebox-scope", &scene.name)],
            "GET",
            &format!("{}/v1/troubles", oncebox.url()),
            None,
        )?;
        serde_json::from_str(&answer.body).ok()
    };
    let serves = |oncebox| {
        own(oncebox).is_some_and(|it| it["notifiers"] != json!([]) && it["unreachable"] == json!([]))
    };
    wait_until("two owners", || pair.iter().all(serves));
    for wave in 0..3 {
        scene.produce(events(wave * 200..(wave + 1) * 200, 1_000));
        pair[1].wait_for_counts(&[("/operations/held", (wave + 1) * 200)]);
        wait_for_messages(&channel, 1);
    }
    assert!(pair.iter().all(|oncebox| count(&own(oncebox).unwrap(), "/held/0/count") > 0));
    let marks = |oncebox| own(oncebox).unwrap()["memory"]["marks"].take();
    wait_until("the copy of the memory", || marks(&pair[0]) == marks(&pair[1]));
    let [mut first, mut second] = pair;
    first.kill();

    // News of another kind shows that the survivor sends, and has had its chance to repeat.
    scene.produce([Record::event(600, "no-id").without_header("id")]);
    second.wait_for_counts(&[("/operations/held", 601)]);
    wait_for_messages(&channel, 2);
    let heard = headlines(&channel);
    report(format!("600 holds, then a takeover: {heard:?}"));
    assert!(heard.len() == 2 && heard[0].ends_with(" held at api") && heard[1] == "1 held with no target");
    assert_eq!(scene.receiver.requests(), 600);
}
