//! Callers cannot use up the open files that the shards need.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::json;

use crate::support::*;

fn start_without_kafka(soft_limit: u64, hard_limit: u64) -> (Receiver, Instance) {
    let receiver = Receiver::start(Mode::Keyless);
    let mut oncebox = Instance::new(config_without_kafka("limit", &receiver));
    oncebox.configure(json!({ "inbound": true }));
    oncebox.limit_open_files(soft_limit, hard_limit);
    oncebox.start();
    (receiver, oncebox)
}

/// Opens 954 connections that send `sent` and then nothing, under a limit of 1,024 files that cannot be raised.
fn survives_a_crowd_that_sends(sent: &str) {
    let scene = Scene::new("crowd", Mode::Keyless);
    let mut oncebox = scene.instance(json!({}));
    oncebox.limit_open_files(1024, 1024);
    oncebox.start();
    oncebox.wait_until_ready();
    let connect = |_| {
        let mut stream = TcpStream::connect(oncebox.address()).unwrap();
        stream.write_all(sent.as_bytes()).unwrap();
        stream
    };
    let crowd: Vec<_> = (0..954).map(connect).collect();

    assert_eq!(oncebox.get("/healthz").map(|answer| answer.status), Some(200));
    // A hold needs new files, for its parked record.
    scene.receiver.script(|call| Behaviour::status(if call.number == 199 { 400 } else { 200 }));
    scene.produce(events(0..200, 200));
    oncebox.wait_for_counts(&[("/operations/succeeded", 199), ("/operations/held", 1)]);
    scene.assert_once_in_order(0..199);
    assert!(!oncebox.log().contains("DISK_FAILED"));
    drop(crowd);
}

#[test]
fn idle_connections_stop_neither_the_health_check_nor_the_shards() {
    survives_a_crowd_that_sends("");
}

#[test]
#[ignore = "slow: tests/run full"]
fn nor_do_kept_connections_or_unfinished_requests() {
    survives_a_crowd_that_sends("GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n");
    survives_a_crowd_that_sends("GET /healthz HTTP/1.1\r\n");
}

#[test]
fn a_request_under_way_is_answered_while_others_give_way() {
    let (_receiver, oncebox) = start_without_kafka(512, 512);
    let connect = || TcpStream::connect(oncebox.address()).unwrap();
    let mut asking = connect();
    let body = r#"{"target": "api"}"#;
    let head = "POST /v1/resume HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json";
    write!(asking, "{head}\r\ncontent-length: {}\r\n\r\n", body.len()).unwrap();
    // These linger, so the listener stays crowded for long enough that every connection hears of it.
    let begin = || {
        let mut stream = connect();
        stream.write_all(b"GET").unwrap();
        stream
    };
    let mut unfinished = begin();
    let crowd: Vec<_> = (0..200).map(|_| begin()).collect();

    // This one is younger, and is closed only after it has lingered.
    unfinished.set_read_timeout(Some(patience())).unwrap();
    assert_eq!(unfinished.read(&mut [0]).unwrap(), 0);
    asking.write_all(body.as_bytes()).unwrap();
    let mut answer = String::new();
    asking.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 200 ") && answer.contains("connection: close"), "{answer}");
    drop(crowd);
}

#[test]
fn the_soft_limit_is_raised_to_the_hard_one() {
    let (_receiver, oncebox) = start_without_kafka(256, 1000);
    let limits = fs::read_to_string(format!("/proc/{}/limits", oncebox.pid())).unwrap();
    let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(files.split_whitespace().collect::<Vec<_>>(), ["1000", "1000", "files"]);
}

/// Of a process that runs, under a hard limit of 256.
fn set_soft_limit(oncebox: &Instance, files: u64) {
    let limit = libc::rlimit { rlim_cur: files, rlim_max: 256 };
    // SAFETY: `limit` outlives the call, and the old limit is not asked for.
    let result = unsafe { libc::prlimit(oncebox.pid(), libc::RLIMIT_NOFILE, &limit, std::ptr::null_mut()) };
    assert_eq!(result, 0);
}

#[test]
fn the_limit_is_named_when_it_is_used_up() {
    let scene = Scene::one_partition("limit", Mode::Keyless);
    let mut oncebox =
        scene.instance(json!({ "workflows": { "deliver": { "match": { "when": "event.payload.n > 0" } } } }));
    oncebox.limit_open_files(256, 256);
    oncebox.start();
    // It makes no call, and leaves every connection to Kafka open.
    scene.produce(events(0..1, 2));
    scene.wait_for_commit_of_everything();

    set_soft_limit(&oncebox, 16);
    let caller = TcpStream::connect(oncebox.address()).unwrap();
    wait_until("the listener to name the limit", || oncebox.log().contains("limit on open files, 16"));
    scene.produce(events(1..2, 2));
    wait_until("the shard to name it", || {
        oncebox.log().lines().any(|line| line.contains("DISK_FAILED") && line.contains("limit on open files"))
    });

    drop(caller);
    set_soft_limit(&oncebox, 256);
    oncebox.wait_for_counts(&[("/operations/succeeded", 1)]);
    scene.assert_once_in_order(1..2);
    assert!(
        oncebox
            .cli(&["audit", "--json"])
            .contains("could not connect: Oncebox has reached its limit on open files")
    );
}
