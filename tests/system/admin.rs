//! What an administrator, a mirror or an accident does to Kafka, and what a person does about it.

use std::{
    collections::{HashMap, HashSet},
    os::unix::process::ExitStatusExt,
    time::Duration,
};

use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    admin::{
        AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
    },
    client::DefaultClientContext,
    consumer::{CommitMode, Consumer},
    error::KafkaError,
    message::OwnedMessage,
    producer::{BaseProducer, BaseRecord, Producer as _},
};
use serde_json::Value;

use crate::support::*;

pub struct Admin<'a> {
    kafka: &'a Kafka,
    client: AdminClient<DefaultClientContext>,
    runtime: tokio::runtime::Runtime,
}

impl<'a> Admin<'a> {
    pub fn of(kafka: &'a Kafka) -> Self {
        let client = ClientConfig::new().set("bootstrap.servers", &kafka.brokers).create().unwrap();
        Self { kafka, client, runtime: tokio::runtime::Builder::new_current_thread().build().unwrap() }
    }

    pub fn create(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        self.create_replicated(topic, partitions, 1, settings);
    }

    pub fn create_replicated(&self, topic: &str, partitions: i32, replicas: i32, settings: &[(&str, &str)]) {
        let new = NewTopic {
            config: settings.to_vec(),
            ..NewTopic::new(topic, partitions, TopicReplication::Fixed(replicas))
        };
        wait_until("the topic", || {
            self.runtime.block_on(self.client.create_topics([&new], &AdminOptions::new())).unwrap()[0].is_ok()
        });
        self.wait_for_partitions(topic, partitions);
    }

    pub fn delete(&self, topic: &str) {
        self.runtime
            .block_on(self.client.delete_topics(&[topic], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        self.wait_for_partitions(topic, 0);
    }

    pub fn grow(&self, topic: &str, partitions: i32) {
        let more = NewPartitions::new(topic, partitions as usize);
        self.runtime
            .block_on(self.client.create_partitions([&more], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        self.wait_for_partitions(topic, partitions);
    }

    /// With the broker's defaults filled in.
    pub fn settings(&self, topic: &str) -> HashMap<String, String> {
        let options = AdminOptions::new().request_timeout(Some(Duration::from_secs(5)));
        let resources = [ResourceSpecifier::Topic(topic)];
        let entries = wait_for("the topic's settings", || {
            let asked = self.client.describe_configs(&resources, &options);
            Some(self.runtime.block_on(asked).ok()?.remove(0).ok()?.entries).filter(|it| !it.is_empty())
        });
        entries.into_iter().filter_map(|entry| Some((entry.name, entry.value?))).collect()
    }

    /// How many are up, if one answers.
    pub fn brokers(&self) -> Option<usize> {
        self.client.inner().fetch_metadata(None, Duration::from_secs(5)).ok().map(|all| all.brokers().len())
    }

    /// Of the topic's first partition.
    pub fn replicas(&self, topic: &str) -> usize {
        let ask = || self.client.inner().fetch_metadata(Some(topic), Duration::from_secs(5)).ok();
        wait_for("metadata", ask).topics()[0].partitions()[0].replicas().len()
    }

    /// Replaces all of the topic's own settings.
    pub fn configure(&self, topic: &str, settings: &[(&str, &str)]) {
        let change = AlterConfig {
            entries: settings.iter().copied().collect(),
            ..AlterConfig::new(ResourceSpecifier::Topic(topic))
        };
        self.runtime
            .block_on(self.client.alter_configs([&change], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
    }

    /// As retention would, on every partition.
    pub fn delete_before(&self, topic: &str, offset: Offset) {
        let mut cut = self.kafka.beginnings(topic);
        cut.set_all_offsets(offset).unwrap();
        let done = self.runtime.block_on(self.client.delete_records(&cut, &AdminOptions::new())).unwrap();
        done.elements().iter().for_each(|element| element.error().unwrap());
    }

    /// As another consumer would.
    pub fn commit(&self, group: &str, topic: &str, offsets: &[i64]) {
        let mut list = TopicPartitionList::new();
        (0..).zip(offsets).for_each(|(partition, offset)| {
            list.add_partition_offset(topic, partition, Offset::Offset(*offset)).unwrap()
        });
        let consumer = self.kafka.consumer(group);
        wait_until("the commit", || consumer.commit(&list, CommitMode::Sync).is_ok());
    }

    /// Byte for byte, tombstones too.
    pub fn dump(&self, topic: &str) -> Vec<OwnedMessage> {
        // A trim can remove the start before it is fetched, and the client would then go to the end.
        let consumer = self.kafka.consumer_with(&unique("dump"), &[("auto.offset.reset", "earliest")]);
        let partitions = self.kafka.beginnings(topic);
        consumer.assign(&partitions).unwrap();
        let (mut messages, mut ended) = (Vec::new(), HashSet::new());
        while ended.len() < partitions.count() {
            match consumer.poll(patience()).expect("a record or the end of a partition") {
                Ok(message) => messages.push(message.detach()),
                Err(KafkaError::PartitionEOF(partition)) => drop(ended.insert(partition)),
                Err(error) => panic!("reading {topic}: {error}"),
            }
        }
        messages
    }

    /// Each to the partition that it came from, as a mirror does.
    pub fn load(&self, topic: &str, messages: &[OwnedMessage]) {
        let mut config = ClientConfig::new();
        let producer: BaseProducer = config
            .set("bootstrap.servers", &self.kafka.brokers)
            .set("enable.idempotence", "true")
            .create()
            .unwrap();
        for message in messages {
            let record = BaseRecord::<[u8], [u8]>::to(topic).partition(message.partition());
            let record = BaseRecord {
                key: message.key(),
                payload: message.payload(),
                headers: message.headers().cloned(),
                ..record
            };
            producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        producer.flush(Duration::from_secs(30)).unwrap();
    }

    /// The same bytes, to each of these partitions.
    pub fn append(&self, topic: &str, partitions: std::ops::Range<i32>, bytes: &[u8]) {
        let message = |partition| {
            OwnedMessage::new(
                Some(bytes.to_vec()),
                None,
                topic.into(),
                rdkafka::Timestamp::NotAvailable,
                partition,
                0,
                None,
            )
        };
        self.load(topic, &partitions.map(message).collect::<Vec<_>>());
    }

    fn wait_for_partitions(&self, topic: &str, count: i32) {
        wait_until("the topic's leaders", || {
            self.kafka.leaders(topic).iter().filter(|leader| **leader > 0).count() == count as usize
        });
    }
}

pub fn body_topic(scene: &Scene) -> String {
    format!("_oncebox._bodies.{}.{}", scene.name, scene.topic)
}

pub fn time_in(seconds: i64) -> String {
    let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    jiff::Timestamp::from_millisecond(now + seconds * 1000).unwrap().to_string()
}

/// These events, made at that time.
pub fn made_at(time: &str, records: impl IntoIterator<Item = Record>) -> Vec<Record> {
    records.into_iter().map(|record| record.with_header("createdAt", time)).collect()
}

pub fn shards(status: &Value) -> &[Value] {
    status["shards"].as_array().unwrap()
}

/// Waits until some shard has stopped with this code, and checks that metrics and probes say so.
#[track_caller]
pub fn wait_for_stop(oncebox: &mut Instance, code: &str) {
    let is_stopped = |shard: &Value| shard["state"] == "stopped" && shard["problem"]["code"] == code;
    oncebox.wait_for_status(code, |status| shards(status).iter().any(is_stopped));
    assert!(oncebox.metric("oncebox_shard_stopped", &[("code", code)]) >= Some(1.0));
    assert!(oncebox.metric("oncebox_shard_stops_total", &[("code", code)]) >= Some(1.0));
    assert_eq!((oncebox.get("/healthz").unwrap().status, oncebox.get("/readyz").unwrap().status), (200, 503));
}

/// `run --drain` must fail with this code.
#[track_caller]
pub fn assert_drain_stops(oncebox: &mut Instance, code: &str) {
    oncebox.spawn(&["--drain"], std::process::Stdio::null());
    assert!(!oncebox.wait_for_exit().success());
    let log = oncebox.log();
    let last = log.lines().last().unwrap();
    assert!(last.starts_with(&format!("error: {code}: ")), "{last}");
}

const CONSENT: [&str; 3] = ["--yes", "--reason", "a test"];

/// Previews the command twice, which must change nothing, and then applies it. Returns the preview.
#[track_caller]
pub fn preview_and_apply(oncebox: &Instance, args: &[&str]) -> String {
    let preview = oncebox.cli(args);
    assert!(preview.contains("This was a preview"), "{preview}");
    assert_eq!(oncebox.cli(args).lines().count(), preview.lines().count(), "a preview has changed something");
    assert!(apply(oncebox, args).contains("Done"));
    preview
}

#[track_caller]
pub fn apply(oncebox: &Instance, args: &[&str]) -> String {
    oncebox.cli(&[args, &CONSENT].concat())
}

/// Applies the command, and has it killed at this step of its work.
#[track_caller]
pub fn apply_and_die(oncebox: &Instance, args: &[&str], step: &str) {
    let output = oncebox.command(&[args, &CONSENT].concat()).env("ONCEBOX_CRASH_AT", step).output().unwrap();
    assert_eq!(
        output.status.signal(),
        Some(libc::SIGKILL),
        "{step}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// Rejects each of these events once, so that it is held and its key waits.
pub fn reject_once(scene: &Scene, numbers: std::ops::Range<u64>) {
    scene.receiver.script(move |call| match numbers.contains(&call.number) && call.attempt == 1 {
        true => Behaviour::status(422),
        false => Behaviour::accept(),
    });
}

/// As a person would who can read the receiver's log: confirms what is there, retries what is not,
/// until the receiver has `effects` and nothing is held. Returns how many holds there were.
pub fn resolve_from_the_log(scene: &Scene, oncebox: &mut Instance, effects: u64) -> usize {
    let mut resolved = 0;
    oncebox.wait_until_ready();
    wait_until("every hold's end", || {
        for held in oncebox.list("held").iter().filter(|held| held["code"] != "RECORD_MISSING") {
            let calls = scene.receiver.calls_for(event_number(text(held, "event_id")));
            oncebox.resolve(
                text(held, "key"),
                if calls.iter().any(|call| call.took_effect) { "confirm" } else { "retry" },
            );
            resolved += 1;
        }
        let status = oncebox.status();
        let open: u64 = ["held", "pending", "uncertain", "in_flight"]
            .iter()
            .map(|state| count(&status, &format!("/operations/{state}")))
            .sum();
        let running = shards(&status).iter().all(|shard| shard["state"] == "running" && shard["lag"] == 0);
        scene.receiver.effects() as u64 >= effects && open == 0 && running
    });
    resolved
}
