//! `pause` and `resume`.

use std::process::Stdio;

use serde_json::json;

use crate::support::*;

#[test]
fn a_pause_outlasts_its_instance_stops_only_what_it_names_and_loses_nothing() {
    let scene = Scene::new("pause", Mode::Keyless);
    let other = Receiver::start(Mode::Keyless);
    let mut mail = workflow(json!({ "path": "/mail" }));
    (mail["steps"][0]["target"], mail["ordering"]) = (json!("mail"), json!("mail"));
    let config = json!({ "targets": { "mail": { "type": "http", "url": other.url() } }, "workflows": { "mail": mail } });
    let mut sent = 0;
    for (flag, name, mail_goes_on) in
        [("--target", "api", true), ("--workflow", "deliver", true), ("--topic", &scene.topic, false)]
    {
        let mut first = scene.start(config.clone());
        first.wait_for_status("four shards", |it| {
            it["shards"].as_array().unwrap().iter().filter(|it| it["state"] == "running").count() == 4
        });
        assert!(!first.try_cli(&["pause", flag, name]).status.success(), "a pause needs a reason");
        first.cli(&["pause", flag, name, "--reason", "a bad release"]);
        assert_eq!(first.status()["pauses"][0]["reason"], "a bad release");
        first.terminate();

        scene.produce(events(sent..sent + 20, 5));
        let mut second = scene.instance(config.clone());
        second.spawn(&["--drain"], Stdio::null());
        assert!(!second.wait_for_exit().success() && second.log().contains("error: PAUSED"), "{flag}");
        assert_eq!(
            (scene.receiver.requests() as u64, other.effects() as u64),
            (sent, sent + 20 * u64::from(mail_goes_on))
        );
        second.start();
        second.wait_until_ready();
        assert!(second.cli(&["resume", flag, name]).contains(name));
        sent += 20;
        second.wait_for_counts(&[("/operations/succeeded", 2 * sent)]);
        second.terminate();
    }
    scene.assert_once_in_order(0..sent);
    check::once_in_order(&other.log(), 0..sent);
}

#[test]
fn a_topic_that_appears_during_a_pause_is_paused_too() {
    let receiver = Receiver::start(Mode::Keyless);
    let mut oncebox = Instance::new(config_without_kafka("pause-new", &receiver));
    let feed = |oncebox: &mut Instance, number: u64, topic: &str| {
        std::fs::write(oncebox.path("in.jsonl"), Record::event(number, "a").line(topic)).unwrap();
        oncebox.spawn(&["--from", oncebox.path("in.jsonl").to_str().unwrap()], Stdio::null());
        oncebox.wait_for_exit().success()
    };
    assert!(feed(&mut oncebox, 0, "old"));
    assert!(!oncebox.try_cli(&["pause", "--topic", "none", "--reason", "x"]).status.success());
    oncebox.cli(&["pause", "--target", "api", "--reason", "x"]);
    assert_eq!((feed(&mut oncebox, 1, "new"), receiver.requests()), (false, 1));
    oncebox.cli(&["resume"]);
    assert!(feed(&mut oncebox, 1, "new"));
    check::once_in_order(&receiver.log(), 0..2);
}
