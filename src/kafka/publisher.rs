//! Writes the records of a Kafka target, and says of each failure whether the record may have been stored.

use std::time::Duration;

use rdkafka::{
    ClientContext, Message,
    bindings::{self, rd_kafka_msg_status_t::RD_KAFKA_MSG_STATUS_NOT_PERSISTED, rd_kafka_t},
    config::RDKafkaLogLevel,
    error::{KafkaError, RDKafkaErrorCode},
    message::{DeliveryResult, Header, OwnedHeaders},
    producer::{BaseRecord, Producer, ProducerContext, ThreadedProducer},
};
use tokio::sync::oneshot;

use super::{Cluster, Kept, Quiet, login::Native};
use crate::model::{Problem, Verdict};

/// The partition and the offset; or else the verdict, and a cause that is fit for the journal.
type Delivery = Result<(i32, i64), (Verdict, String)>;

pub struct Outgoing<'a> {
    pub topic: &'a str,
    pub key: Option<&'a str>,
    pub headers: Vec<(&'a str, &'a str)>,
    pub value: Option<&'a [u8]>,
    pub timestamp_ms: i64,
}

pub struct Publisher(Kept<ThreadedProducer<Reports>>);

struct Reports(Quiet);

impl Publisher {
    /// The client gives a record up before `timeout` has passed.
    pub fn new(cluster: &Cluster, timeout: Duration) -> Result<Self, Problem> {
        let mut config = cluster.clients.producer();
        let timeout_ms = timeout.mul_f64(0.8).as_millis().clamp(10, 900_000).to_string();
        config.set("message.timeout.ms", &timeout_ms).set("request.timeout.ms", timeout_ms);
        // As Java's producers place keys, and so Debezium.
        config.set("partitioner", config.get("partitioner").unwrap_or("murmur2_random").to_owned());
        // Or a topic that does not exist would show only as a timeout.
        config.set("topic.metadata.propagation.max.ms", "1000");
        cluster.clients.create_with(&config, Reports(cluster.clients.quiet.clone())).map(Self)
    }

    /// False once it has failed for good, as an idempotent producer can.
    pub fn is_sound(&self) -> bool {
        self.0.get().is_ok_and(|producer| producer.client().fatal_error().is_none())
    }

    pub async fn publish(&self, record: Outgoing<'_>) -> Delivery {
        let (report, reported) = oneshot::channel();
        let headers = record.headers.iter().map(|(key, value)| Header { key, value: Some(*value) });
        let record = BaseRecord {
            key: record.key,
            payload: record.value,
            headers: Some(headers.fold(OwnedHeaders::new(), OwnedHeaders::insert)),
            timestamp: Some(record.timestamp_ms),
            ..BaseRecord::with_opaque_to(record.topic, Box::new(report))
        };
        let producer = self.0.get().map_err(|fault| (Verdict::NotExecuted, fault.to_string()))?;
        producer.send(record).map_err(|(error, _)| unstored(&error))?;
        drop(producer);
        reported.await.unwrap_or_else(|_| Err((Verdict::Unknown, "the client has closed".to_owned())))
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<oneshot::Sender<Delivery>>;

    fn delivery(&self, result: &DeliveryResult<'_>, report: Self::DeliveryOpaque) {
        let delivery = match result {
            Ok(message) => Ok((message.partition(), message.offset())),
            // SAFETY: the message lives until this callback returns.
            Err((error, message)) => Err(match unsafe { bindings::rd_kafka_message_status(message.ptr()) } {
                RD_KAFKA_MSG_STATUS_NOT_PERSISTED => unstored(error),
                _ => (Verdict::Unknown, unstored(error).1),
            }),
        };
        report.send(delivery).ok();
    }
}

/// For a record that no broker has.
fn unstored(error: &KafkaError) -> (Verdict, String) {
    use RDKafkaErrorCode::*;
    match error.rdkafka_error_code() {
        Some(UnknownTopic | UnknownTopicOrPartition) => {
            (Verdict::NotExecuted, "the topic does not exist; create it".to_owned())
        }
        Some(code @ (TopicAuthorizationFailed | ClusterAuthorizationFailed)) => {
            (Verdict::Unauthorised, code.to_string())
        }
        Some(
            code @ (MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord | InvalidTopic
            | InvalidMessage),
        ) => (Verdict::Rejected, code.to_string()),
        code => (Verdict::NotExecuted, code.map_or_else(|| error.to_string(), |code| code.to_string())),
    }
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.0.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl Native for ThreadedProducer<Reports> {
    fn handle(&self) -> *mut rd_kafka_t {
        self.client().native_ptr()
    }
}
