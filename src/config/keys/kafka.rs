//! Where records come from.

use super::*;

pub static KAFKA: Table = table! {
    "Kafka", "The cluster that holds the events and, by default, the journal.";
    /// `host:port`, separated by commas or as a list.
    brokers: OneOrMore(&TEXT) => Required;
    /// Names, or patterns starting with `^`. Topics starting with `_oncebox.` are never read as a source.
    topics: OneOrMore(&TEXT) => Said("required, unless `inbound`");
    /// Where to begin, at the first start only.
    start: Either(&[Choice(&["earliest", "latest"]), Map(&START)]) => Absent;
    /// Allows a first start beside another deployment's journal for the same topic.
    alongside: BOOLEAN => Is("false");
    /// Passed to librdkafka. [Some are refused](configuration.md#refused-kafka-properties).
    properties: Named(&TEXT) => Absent;
    /// Kafka Connect's REST API, read only by [`check --live`](check.md).
    connect: URL => Absent;
    /// The topics of Debezium's [heartbeats](monitoring.md#heartbeats), by name or pattern, or `false`.
    heartbeats: Either(&[BOOLEAN, OneOrMore(&TEXT)]) => Said("Debezium's usual ones, if there are `topics`");
};

pub static START: Table = table! {
    "Start", "For [moving](moving.md) from another consumer.";
    /// Begin at the offsets that this consumer group has committed.
    group: TEXT => Required;
};
