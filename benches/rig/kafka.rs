//! Topics that are loaded with events, and deleted when dropped.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
    thread::sleep,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use rdkafka::{
    ClientConfig, ClientContext,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    error::KafkaError,
    producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer},
    types::RDKafkaErrorCode::QueueFull,
};
use tokio::runtime::{Builder, Runtime};

use crate::{
    Result, is_left_over,
    steady::wait_until,
    unique_name,
    workload::{Body, Event, KEYS},
};

const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Kafka {
    pub brokers: String,
    admin: AdminClient<DefaultClientContext>,
    runtime: Runtime,
}

impl Kafka {
    pub fn connect(port: u16) -> Result<Self> {
        let brokers = format!("127.0.0.1:{port}");
        let admin: AdminClient<_> = ClientConfig::new().set("bootstrap.servers", &brokers).create()?;
        let reached = admin.inner().fetch_metadata(None, Duration::from_secs(10));
        reached.map_err(|_| format!("no broker answers at {brokers}; benches/run starts one"))?;
        let kafka = Self { brokers, admin, runtime: Builder::new_current_thread().build()? };
        kafka.delete_topics(is_left_over);
        Ok(kafka)
    }

    pub fn topic(&'static self, partitions: i32) -> Result<Topic> {
        let name = format!("outbox.event.{}", unique_name());
        let new = NewTopic::new(&name, partitions, TopicReplication::Fixed(-1));
        for created in self.runtime.block_on(self.admin.create_topics([&new], &AdminOptions::new()))? {
            created.map_err(|(name, code)| format!("creating {name}: {code}"))?;
        }
        let made_us = Timestamp::now().as_microsecond();
        let topic = Topic { kafka: self, name, partitions, keys: KEYS, made_us };
        wait_until("the new topic", || Ok(self.topic_names()?.contains(&topic.name)))?;
        wait_until("its leaders", || Ok(self.records_in(&topic.name, partitions).is_ok()))?;
        Ok(topic)
    }

    /// Empty topics, whose one name is a pattern for them all.
    pub fn topics(&'static self, count: i32, partitions: i32) -> Result<Topic> {
        let stem = unique_name();
        let names = Vec::from_iter((0..count).map(|number| format!("outbox.event.{stem}{number}")));
        let new = Vec::from_iter(
            names.iter().map(|name| NewTopic::new(name, partitions, TopicReplication::Fixed(-1))),
        );
        for created in self.runtime.block_on(self.admin.create_topics(&new, &AdminOptions::new()))? {
            created.map_err(|(name, code)| format!("creating {name}: {code}"))?;
        }
        let all = Topic {
            kafka: self,
            name: format!("^outbox.event.{stem}.*"),
            partitions: count * partitions,
            keys: KEYS,
            made_us: 0,
        };
        wait_until("the new topics", || {
            Ok(self.topic_names()?.iter().filter(|name| name.contains(&stem)).count() == names.len())
        })?;
        wait_until("their leaders", || {
            Ok(names.iter().all(|name| self.records_in(name, partitions).is_ok()))
        })?;
        Ok(all)
    }

    /// How many records the topic still holds.
    pub fn records_in(&self, topic: &str, partitions: i32) -> Result<i64> {
        let ends = (0..partitions).map(|number| self.admin.inner().fetch_watermarks(topic, number, TIMEOUT));
        ends.map(|ends| Ok(ends.map(|(low, high)| high - low)?)).sum()
    }

    fn topic_names(&self) -> Result<Vec<String>> {
        let metadata = self.admin.inner().fetch_metadata(None, TIMEOUT)?;
        Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    pub fn delete_topics(&self, is_chosen: impl Fn(&str) -> bool) {
        let all = self.topic_names().unwrap_or_default();
        let names: Vec<_> = all.iter().map(String::as_str).filter(|name| is_chosen(name)).collect();
        let options = AdminOptions::new().operation_timeout(Some(Duration::from_secs(30)));
        if !names.is_empty()
            && let Err(error) = self.runtime.block_on(self.admin.delete_topics(&names, &options))
        {
            eprintln!("could not delete {names:?}: {error}");
        }
    }
}

pub struct Topic {
    kafka: &'static Kafka,
    pub name: String,
    pub partitions: i32,
    pub keys: u64,
    made_us: i64,
}

impl Topic {
    /// A number gives the same bytes each time.
    pub fn event(&self, number: u64, body: Body) -> Event {
        let an_hour_earlier_us = self.made_us - 3_600_000_000;
        let created_at = Timestamp::from_microsecond(an_hour_earlier_us + number as i64);
        Event { number, created_at: created_at.expect("a time near now"), body, keys: self.keys }
    }

    /// Sends these events as fast as the broker takes them.
    pub fn load(&self, numbers: impl Iterator<Item = u64>, body: Body) -> Result<()> {
        let events = numbers.map(|number| self.event(number, body));
        self.send("20", if body == Body::Zeros { "zstd" } else { "none" }, events)
    }

    /// Sends these events evenly spaced, each dated as it leaves.
    pub fn trickle(&self, numbers: Range<u64>, per_second: u32, body: impl Fn(u64) -> Body) -> Result<()> {
        let mut began = None;
        let events = numbers.zip(0..).map(|(number, sent)| {
            let due = *began.get_or_insert_with(Instant::now) + Duration::from_secs(sent) / per_second;
            sleep(due.saturating_duration_since(Instant::now()));
            Event { number, created_at: Timestamp::now(), body: body(number), keys: self.keys }
        });
        self.send("0", "none", events)
    }

    fn send(&self, linger_ms: &str, compression: &str, events: impl Iterator<Item = Event>) -> Result<()> {
        let producer: ThreadedProducer<Failures> = ClientConfig::new()
            .set("bootstrap.servers", &self.kafka.brokers)
            .set("partitioner", "murmur2_random")
            .set("enable.idempotence", "true")
            .set("socket.nagle.disable", "true")
            .set("linger.ms", linger_ms)
            .set("compression.type", compression)
            // Java's default, and so the size of Debezium's batches. It counts compressed bytes, and this client does not.
            .set("batch.size", if compression == "none" { "16384" } else { "1000000" })
            .create_with_context(Failures::default())?;
        producer.client().fetch_metadata(Some(&self.name), TIMEOUT)?;
        for event in events {
            let (key, payload) = (event.key(), event.value());
            let mut record = BaseRecord::to(&self.name).key(&key).payload(&payload).headers(event.headers());
            while let Err((error, unsent)) = producer.send(record) {
                if error != KafkaError::MessageProduction(QueueFull) {
                    return Err(error.into());
                }
                record = unsent;
                sleep(Duration::from_millis(5));
            }
        }
        producer.flush(TIMEOUT)?;
        match producer.context().0.load(Ordering::Relaxed) {
            0 => Ok(()),
            failed => Err(format!("the broker did not take {failed} records").into()),
        }
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        let stem = self.name.trim_start_matches('^').trim_end_matches(".*");
        self.kafka.delete_topics(|name| name.starts_with(stem));
    }
}

#[derive(Default)]
struct Failures(AtomicU64);

impl ClientContext for Failures {}

impl ProducerContext for Failures {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.fetch_add(result.is_err().into(), Ordering::Relaxed);
    }
}
