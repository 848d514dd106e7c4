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
    /// The topics, by name or pattern, that are read although [compaction can drop their events](../sources/kafka.md#a-compacted-source).
    accept_compaction: OneOrMore(&TEXT) => Absent;
    /// Which replicas must have a write, if a journal [has only two](../sources/kafka.md#replicas).
    two_replicas: Choice(&["both", "either"]) => Is("both");
    /// [TLS](../sources/kafka.md#tls-and-sasl) to the brokers. Its files are read at the start only.
    tls: Either(&[BOOLEAN, Map(&TLS)]) => Said("on with `sasl`, otherwise off");
    /// The login to the brokers.
    sasl: Map(&SASL) => Absent;
    /// Passed to librdkafka. [Some are refused](../build/configuration.md#refused-kafka-properties).
    properties: Named(&TEXT) => Absent;
    /// Kafka Connect's REST API, read only by [`check --live`](../build/testing-a-config.md).
    connect: URL => Absent;
    /// The topics of Debezium's [heartbeats](../operate/monitoring.md#heartbeats), by name or pattern, or `false`.
    heartbeats: Either(&[BOOLEAN, OneOrMore(&TEXT)]) => Said("Debezium's usual ones, if there are `topics`");
};

pub static SASL: Table = table! {
    "SASL", "The [login to Kafka](../sources/kafka.md#tls-and-sasl). Give `password`, `oauth2`, `token` or `aws`.";
    /// The last is for `oauth2`, `token` and `aws`.
    mechanism: Choice(&["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]) => Said("required with `password`");
    /// It goes with `password`.
    username: SECRET => Absent;
    /// A changed file is used from the next login.
    password: SECRET => Absent;
    /// Where to fetch tokens.
    oauth2: Map(&OAUTH2) => Absent;
    /// The CAs to trust for the token endpoint.
    oauth2_ca: PEM => Said("the system's CAs");
    /// A token that something else renews. Its file is read every second.
    token: SECRET => Absent;
    /// Tokens for Amazon MSK, signed with IAM credentials.
    aws: Map(&AWS_LOGIN) => Absent;
    /// SASL extensions that are sent with a token.
    extensions: Named(&TEXT) => Absent;
};

pub static AWS_LOGIN: Table = table! {
    "AWS login", "The [IAM login to Amazon MSK](../sources/kafka.md#amazon-msk). It needs the `aws` feature.";
    /// The cluster's region.
    region: TEXT => Said("from AWS's settings");
    /// The profile in AWS's files that is the only source of credentials.
    profile: TEXT => Said("AWS's credential chain");
};

pub static START: Table = table! {
    "Start", "For [moving](../operate/migrate.md) from another consumer.";
    /// Begin at the offsets that this consumer group has committed.
    group: TEXT => Required;
};
