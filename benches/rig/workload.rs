//! The events. Each is a function of its number, so that a copy can be sent at any time.

pub mod encoded;

use std::ops::Range;

use jiff::Timestamp;
use rdkafka::message::{Header, OwnedHeaders};

pub const KEYS: u64 = 10_000;
const PAYLOAD_BYTES: usize = 400;

/// What Debezium adds to every record.
const CONTEXT: [(&str, &str); 4] = [
    ("__debezium.context.connectorLogicalName", "shop"),
    ("__debezium.context.taskId", "0"),
    ("__debezium.context.connectorName", "postgresql"),
    ("__debezium.context.runId", "0194f2a0-5c1e-7b42-9d37-6a81c0de44f5"),
];

pub struct Event {
    pub number: u64,
    pub created_at: Timestamp,
    pub body: Body,
    /// How many keys take turns.
    pub keys: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Body {
    Order,
    /// An order that tells the receiver when it was sent.
    TimedOrder,
    /// Next to nothing, for events that only have to leave a receipt.
    Filler,
    /// An order under the one key that all such have.
    BusyKeyOrder,
    /// 200 KB that compress to nearly nothing.
    Zeros,
    /// An order of this many KB.
    LargeOrder(usize),
    AvroOrder,
    ProtobufOrder,
}

/// A version 4 UUID.
pub fn event_id(number: u64) -> String {
    let random = fastrand::Rng::with_seed(number).u128(..);
    uuid::Builder::from_random_bytes(random.to_le_bytes()).into_uuid().to_string()
}

/// Keys take turns, which lets the receiver work out an event's place in its key.
pub fn key(number: u64) -> String {
    format!("order-{}", number % KEYS)
}

/// After each thousand, the last hundred again, as a restarted connector sends them.
pub fn with_resends(numbers: Range<u64>) -> impl Iterator<Item = u64> {
    let end = numbers.end;
    numbers.step_by(1000).flat_map(move |from| {
        let to = end.min(from + 1000);
        (from..to).chain(to - (to - from) / 10..to)
    })
}

impl Event {
    pub fn key(&self) -> String {
        if self.body == Body::BusyKeyOrder { "busy".to_owned() } else { key(self.number % self.keys) }
    }

    pub fn headers(&self) -> OwnedHeaders {
        let (id, created_at) = (event_id(self.number), self.created_at.to_string());
        let own = [("id", id.as_str()), ("eventType", "OrderPaid"), ("createdAt", created_at.as_str())];
        let context = CONTEXT.into_iter().filter(|_| self.body != Body::Filler);
        context.chain(own).fold(OwnedHeaders::new_with_capacity(7), |headers, (key, value)| {
            headers.insert(Header { key, value: Some(value) })
        })
    }

    /// The payload, in its format.
    pub fn value(&self) -> Vec<u8> {
        let parsed = || serde_json::from_str(&self.payload()).expect("JSON");
        match self.body {
            Body::AvroOrder => encoded::avro(&parsed()),
            Body::ProtobufOrder => encoded::protobuf(&parsed()),
            _ => self.payload().into(),
        }
    }

    pub fn payload(&self) -> String {
        let n = self.number;
        let sent_us = match self.body {
            Body::Filler => return format!(r#"{{"n":{n}}}"#),
            Body::Zeros => return format!(r#"{{"n":{n},"zeros":"{}"}}"#, "0".repeat(200_000)),
            Body::TimedOrder => self.created_at.as_microsecond(),
            _ => 0,
        };
        let (order, customer, euros, cents) = (key(n), n % 7919, 10 + n % 490, 10 + n % 89);
        let mut text = format!(
            concat!(
                r#"{{"n":{},"sent_us":{},"order":"{}","total":{}.{},"currency":"EUR","#,
                r#""customer":{{"id":{customer},"email":"customer{customer}@example.com","country":"NL"}},"#,
                r#""lines":[{{"sku":"KETTLE-17","quantity":1,"price":34.95}},"#,
                r#"{{"sku":"FILTER-04","quantity":3,"price":4.25}}],"note":""#,
            ),
            n,
            sent_us,
            order,
            euros,
            cents,
            customer = customer,
        );
        let mut letters = fastrand::Rng::with_seed(!n);
        let bytes = if let Body::LargeOrder(kb) = self.body { kb * 1000 } else { PAYLOAD_BYTES };
        text.extend((text.len()..bytes - 2).map(|_| letters.alphanumeric()));
        text + r#""}"#
    }
}
