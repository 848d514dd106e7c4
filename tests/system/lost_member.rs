//! A member of the group that is gone, and whose session the broker does not end. Kafka 4.3 can leave such members
//! when a lone broker restarts. No client library will be one, so this speaks the protocol.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::json;

use crate::support::*;

const JOIN_GROUP_V2: [u8; 4] = [0, 11, 0, 2];
const SYNC_GROUP_V1: [u8; 4] = [0, 14, 0, 1];
/// The most that a broker allows by default.
const SESSION_MS: i32 = 1_800_000;
/// The longest of the members' counts, which is then Oncebox's.
const REBALANCE_MS: i32 = 5_000;

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as i16).to_be_bytes(), text.as_bytes()].concat()
}

fn bytes(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as i32).to_be_bytes(), bytes].concat()
}

/// The reply after its error code, unless it has an error.
fn ask(broker: &mut TcpStream, kind: [u8; 4], fields: &[&[u8]]) -> Option<Vec<u8>> {
    broker.write_all(&bytes(&[&kind, &[0; 4], &string("lost")[..], &fields.concat()].concat())).unwrap();
    let mut length = [0; 4];
    broker.read_exact(&mut length).unwrap();
    let mut reply = vec![0; u32::from_be_bytes(length) as usize];
    broker.read_exact(&mut reply).unwrap();
    (reply[8..10] == [0, 0]).then(|| reply.split_off(10))
}

fn join_and_vanish(scene: &Scene) {
    let mut broker = TcpStream::connect(&scene.kafka.brokers).unwrap();
    let (group, one) = (string(&scene.name), 1_i32.to_be_bytes());
    let timeouts = [SESSION_MS, REBALANCE_MS].map(i32::to_be_bytes).concat();
    // Version 0 of a subscription to no topics, and so also of an assignment of none.
    let nothing = bytes(&[0; 10]);
    let protocols = [&string("consumer"), &one[..], &string("cooperative-sticky"), &nothing].concat();
    // Asking for offsets makes the broker create its topic for groups.
    scene.kafka.committed(&scene.name, &scene.topic);
    let joined = wait_for("the group's coordinator", || {
        ask(&mut broker, JOIN_GROUP_V2, &[&group, &timeouts, &string(""), &protocols])
    });
    let (generation, member) = (&joined[..4], string(&scene.kafka.member_ids(&scene.name)[0]));
    ask(&mut broker, SYNC_GROUP_V1, &[&group, generation, &member, &one, &member, &nothing]).unwrap();
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_member_that_is_gone_does_not_keep_the_group_waiting_for_minutes() {
    let scene = Scene::new("lost_member", Mode::Keyless);
    join_and_vanish(&scene);
    let lost = scene.kafka.member_ids(&scene.name);
    assert_eq!(lost.len(), 1);

    scene.produce(events(0..20, 10));
    let _oncebox = scene.start(json!({ "drain_timeout": "2s" }));
    scene.wait_for_effects(20);
    scene.assert_once_in_order(0..20);
    assert!(!scene.kafka.member_ids(&scene.name).contains(&lost[0]));
}
