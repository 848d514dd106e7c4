//! Client settings, with the ones that the guarantees rest on set last.

use std::{collections::BTreeMap, ffi::CStr, sync::Arc};

use bytes::Bytes;
use rdkafka::{
    ClientConfig, ClientContext, Message, bindings,
    config::{FromClientConfigAndContext, RDKafkaLogLevel},
    error::KafkaError,
    message::BorrowedMessage,
};

use super::{
    Kept, Quiet,
    login::{CredentialRefresher, Native},
};
use crate::{
    config::{Kafka, Login, Security},
    model::{Code, Problem, Record},
};

/// The largest journal or body record, on the client and on the topics that Oncebox makes.
pub const MESSAGE_BYTES: &str = "4194304";
/// The least that librdkafka takes for a size of messages or of fetches.
pub(super) const LEAST_BYTES: &str = "1000";

/// Any other consumer that carried them could be taken for the member.
const MEMBER_ONLY: [&str; 3] = ["group.protocol", "group.instance.id", "group.remote.assignor"];

#[derive(Clone)]
pub struct Clients {
    pub(super) brokers: String,
    pub(super) security: Security,
    pub group: String,
    /// The user's `kafka.properties`, and what the other settings come to.
    stated: Vec<(String, String)>,
    /// The properties that only the group's member gets.
    pub of_member: BTreeMap<String, String>,
    /// Shared by all the clients.
    pub quiet: Quiet,
    refresher: Option<Arc<CredentialRefresher>>,
}

impl Clients {
    /// Reads no secret.
    pub fn new(kafka: &Kafka, group: &str) -> Self {
        let security = kafka.security.clone();
        // The config has read these into `security`. This librdkafka could fetch no token itself.
        let is_login = |key: &str| {
            let prefixes =
                ["sasl.mechanism", "sasl.username", "sasl.password", "sasl.oauthbearer.", "https.ca."];
            security.sasl.is_some() && prefixes.iter().any(|prefix| key.starts_with(prefix))
        };
        let (of_member, mut stated): (BTreeMap<_, _>, _) = (kafka.properties.clone().into_iter())
            .filter(|(key, _)| !is_login(key))
            .partition(|(key, _)| MEMBER_ONLY.contains(&key.as_str()));
        stated.insert("bootstrap.servers".into(), kafka.brokers.clone());
        stated.insert("security.protocol".into(), security.protocol().into());
        stated.extend(security.sasl.iter().map(|sasl| ("sasl.mechanisms".into(), sasl.mechanism.into())));
        // OpenSSL looks only where it was built to, unless its variables say otherwise.
        let has_ca = stated.keys().any(|key| key.starts_with("ssl.ca."))
            || ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some());
        if security.tls.as_ref().is_some_and(|tls| tls.ca.is_none()) && !has_ca {
            stated.insert("ssl.ca.location".into(), "probe".into());
        }
        Self {
            brokers: kafka.brokers.clone(),
            security,
            group: group.to_owned(),
            stated: stated.into_iter().collect(),
            of_member,
            quiet: Quiet::default(),
            refresher: None,
        }
    }

    /// Reads the secrets, and fetches a token if that is the login. Blocks.
    pub(super) fn log_in(mut self) -> Result<Self, Problem> {
        let mut secrets = Vec::new();
        if let Some(tls) = &self.security.tls {
            secrets.extend(tls.ca.iter().map(|ca| ("ssl.ca.pem", ca)));
            secrets.extend(
                tls.identity
                    .iter()
                    .flat_map(|(chain, key)| [("ssl.certificate.pem", chain), ("ssl.key.pem", key)]),
            );
        }
        // librdkafka makes no client without these. The refresher replaces them at once.
        if let Some(Login::Password { username, password }) =
            self.security.sasl.as_ref().map(|sasl| &sasl.login)
        {
            secrets.extend([("sasl.username", username), ("sasl.password", password)]);
        }
        for (key, secret) in secrets {
            self.stated.push((key.to_owned(), secret.reveal()?));
        }
        self.refresher = self.security.sasl.clone().map(CredentialRefresher::start).transpose()?;
        Ok(self)
    }

    /// Clients that check the broker's CA but not its name, and so are given no login to send.
    pub(super) fn for_any_host_name(&self) -> Self {
        let mut stated = self.stated.clone();
        stated.retain(|(key, _)| !key.starts_with("sasl."));
        let lenient = [("security.protocol", "ssl"), ("ssl.endpoint.identification.algorithm", "none")];
        stated.extend(lenient.map(|(key, value)| (key.to_owned(), value.to_owned())));
        Self { stated, quiet: Quiet::default(), refresher: None, ..self.clone() }
    }

    pub fn base(&self) -> ClientConfig {
        self.over(&[], &[])
    }

    pub fn consumer(&self) -> ClientConfig {
        self.consumer_over(&[])
    }

    /// `defaults` give way to the user's properties.
    pub fn consumer_over(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let queue = [
            ("queued.max.messages.kbytes", "8192"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.wait.max.ms", "100"),
        ];
        let fixed = [
            ("group.id", self.group.as_str()),
            ("group.protocol", "classic"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "error"),
            ("isolation.level", "read_committed"),
            ("check.crcs", "true"),
            // It bounds only what is produced, yet the client refuses a smaller `fetch.max.bytes`.
            ("message.max.bytes", LEAST_BYTES),
        ];
        self.over(&[&queue, defaults].concat(), &fixed)
    }

    pub fn producer(&self) -> ClientConfig {
        let defaults = [("linger.ms", "0"), ("message.timeout.ms", "15000"), ("request.timeout.ms", "10000")];
        self.over(
            &defaults,
            &[("enable.idempotence", "true"), ("acks", "all"), ("message.max.bytes", MESSAGE_BYTES)],
        )
    }

    pub fn create<T: FromClientConfigAndContext<Quiet> + Native>(
        &self,
        config: &ClientConfig,
    ) -> Result<Kept<T>, Problem> {
        self.create_with(config, self.quiet.clone())
    }

    pub fn create_with<C: ClientContext, T: FromClientConfigAndContext<C> + Native>(
        &self,
        config: &ClientConfig,
        context: C,
    ) -> Result<Kept<T>, Problem> {
        Kept::new(|| {
            let client: T = config.create_with_context(context).map_err(|error| self.refusal(error))?;
            let renewal = self.refresher.as_ref().map(|refresher| refresher.keep(&client));
            Ok((client, renewal))
        })
    }

    /// Has librdkafka read the properties. It makes no client, and so connects to nothing.
    pub fn validate(&self) -> Result<(), Problem> {
        self.base().create_native_config().map(drop).map_err(|error| self.refusal(error))
    }

    fn over(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
        let shared = [
            ("client.id", "oncebox"),
            ("socket.nagle.disable", "true"),
            ("reconnect.backoff.max.ms", "1000"),
        ];
        let stated = self.stated.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let mut config = ClientConfig::new();
        for (key, value) in shared.iter().chain(defaults).copied().chain(stated).chain(fixed.iter().copied())
        {
            config.set(key, value);
        }
        config.set("allow.auto.create.topics", "false");
        // librdkafka logs why a broker closed the connection only at this level.
        if !matches!(config.log_level, RDKafkaLogLevel::Debug) {
            config.set_log_level(RDKafkaLogLevel::Info);
        }
        config
    }

    fn refusal(&self, error: KafkaError) -> Problem {
        // The error's own text quotes the value, which may be a password.
        let cause = match error {
            KafkaError::ClientConfig(_, why, key, value) if !value.is_empty() => {
                format!("`{key}`: {}", why.replace(&value, "..."))
            }
            other => other.to_string(),
        };
        let has_pem =
            self.security.tls.as_ref().is_some_and(|tls| tls.ca.is_some() || tls.identity.is_some());
        let settings =
            [("ssl.ca.", "ca"), ("ssl.certificate.", "cert"), ("ssl.key.", "key"), ("Private key", "key")];
        let setting = match settings.iter().find(|(property, _)| has_pem && cause.contains(property)) {
            Some((_, key)) => format!("kafka.tls.{key}"),
            None => "kafka.properties".to_owned(),
        };
        Problem::new(
            Code::KafkaSetting,
            format!("the Kafka client refuses its settings ({cause}). Check `{setting}`."),
        )
    }
}

/// Copies a message into one buffer.
pub fn record_of(message: &BorrowedMessage<'_>, topic: &Arc<str>) -> Record {
    let headers = raw_headers(message);
    let (key, value) = (message.key(), message.payload());
    let parts =
        || headers.iter().flat_map(|(name, value)| [Some(*name), *value]).chain([key, value]).flatten();
    let mut buffer = Vec::with_capacity(parts().map(<[u8]>::len).sum());
    for part in parts() {
        buffer.extend_from_slice(part);
    }
    let mut buffer = Bytes::from(buffer);
    let mut take = |part: &[u8]| buffer.split_to(part.len());
    Record {
        topic: topic.clone(),
        partition: message.partition(),
        offset: message.offset(),
        timestamp_ms: message.timestamp().to_millis(),
        headers: headers.iter().map(|(name, value)| (take(name), value.map(&mut take))).collect(),
        key: key.map(&mut take),
        value: value.map(&mut take),
    }
}

/// The wrapper's own accessor panics on a name that is not UTF-8, and no record may crash us.
fn raw_headers<'a>(message: &'a BorrowedMessage<'_>) -> Vec<(&'a [u8], Option<&'a [u8]>)> {
    use bindings::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR as FOUND;
    let (mut list, mut headers) = (std::ptr::null_mut(), Vec::with_capacity(8));
    // SAFETY: the list, the names and the values belong to the message, which outlives `'a`. A name
    // ends in NUL, and a value is null or `size` bytes long.
    unsafe {
        if bindings::rd_kafka_message_headers(message.ptr(), &mut list) != FOUND {
            return headers;
        }
        let (mut name, mut value, mut size) = (std::ptr::null(), std::ptr::null(), 0);
        while bindings::rd_kafka_header_get_all(list, headers.len(), &mut name, &mut value, &mut size)
            == FOUND
        {
            let value = (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast::<u8>(), size));
            headers.push((CStr::from_ptr(name).to_bytes(), value));
        }
    }
    headers
}
