//! Turns librdkafka's stream of complaints about connections into one cause, with the setting to change.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{ClientContext, config::RDKafkaLogLevel, consumer::ConsumerContext, error::KafkaError};

use crate::{
    config::{Login, Security},
    model::{Code, Problem},
};

/// librdkafka repeats a complaint that still holds every 30 s.
const STANDS_FOR: Duration = Duration::from_secs(45);

/// What a complaint proves. A connection that is merely closed proves nothing, since a broker that
/// restarts does the same.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    Credentials,
    /// With those that the broker offers.
    Mechanism(String),
    BrokerCertificate,
    UnknownCa,
    HostName,
    ClientCertificate,
    WantsTls,
    HasNoSasl,
}

/// The context of every client. It keeps the complaints at debug level, so that whoever fails says why, once.
#[derive(Clone, Default)]
pub struct Quiet(Arc<Mutex<Heard>>);

#[derive(Default)]
struct Heard {
    last: Option<String>,
    refusal: Option<(Refusal, Instant)>,
}

impl Refusal {
    fn of(complaint: &str) -> Option<Self> {
        let says = |words: &[&str]| words.iter().any(|word| complaint.contains(word));
        Some(if says(&["certificate verify failed"]) {
            Self::BrokerCertificate
        } else if says(&["alert certificate", "alert bad certificate", "alert unknown ca"]) {
            Self::ClientCertificate
        } else if says(&["Invalid response size 3525"]) {
            // The first four bytes of a TLS alert, read as a length.
            Self::WantsTls
        } else if says(&["Unsupported SASL mechanism"]) {
            Self::Mechanism(complaint.rsplit("mechanisms: ").next().unwrap_or_default().to_owned())
        } else if says(&["Request not valid in current SASL state"]) {
            Self::HasNoSasl
        } else if says(&["SASL authentication error", "authentication failed"]) && !says(&["Local: "]) {
            Self::Credentials
        } else {
            return None;
        })
    }

    pub fn problem(&self, security: &Security) -> Problem {
        let named = |own: &str, property: &str| name(security, own, property);
        let ca = named("tls.ca", "ssl.ca.location");
        let (code, why) = match self {
            Self::Credentials => {
                let settings = match security.sasl.as_ref().map(|sasl| &sasl.login) {
                    Some(Login::Password { username, password }) => {
                        format!("`{}` and `{}`", username.setting(), password.setting())
                    }
                    Some(Login::Token(token)) => format!("the issuer and audience of `{}`", token.setting()),
#[cfg(feature = "aws")]
Some(Login::Aws(_)) => "that the IAM policy allows `kafka-cluster:Connect`, and the region of `kafka.sasl.aws`".to_owned(),
                    _ => format!(
                        "that it accepts the issuer, audience and scope of the tokens from {}",
                        named("sasl.oauth2", "sasl.oauthbearer.token.endpoint.url")
                    ),
                };
                (Code::KafkaLoginRefused, format!("the broker refuses the credentials. Check {settings}."))
            }
            Self::Mechanism(offered) => (
                Code::KafkaMechanismRefused,
                format!(
                    "the broker offers only these SASL mechanisms: {offered}. Change {}.",
                    named("sasl.mechanism", "sasl.mechanism")
                ),
            ),
            Self::BrokerCertificate => (
                Code::KafkaBrokerUntrusted,
                format!(
                    "a broker's certificate has expired, is from an unknown CA or is for another host name. Check {ca}, \
                     and the names that the brokers advertise."
                ),
            ),
            Self::UnknownCa => (
                Code::KafkaBrokerUntrusted,
                format!("the broker's certificate is from an unknown CA, or has expired. Give its CA in {ca}."),
            ),
            Self::HostName => (
                Code::KafkaBrokerUntrusted,
                "the broker's certificate is for another host name. In `kafka.brokers`, use a name that it lists.".into(),
            ),
            Self::ClientCertificate => (
                Code::KafkaCertificateRefused,
                format!(
                    "the broker wants a client certificate that it trusts and that has not expired. Give one in {} and {}.",
                    named("tls.cert", "ssl.certificate.location"),
                    named("tls.key", "ssl.key.location")
                ),
            ),
            Self::WantsTls => (
                Code::KafkaProtocolMismatch,
                format!("the broker's port speaks TLS. Turn that on with {}.", named("tls", "security.protocol")),
            ),
            Self::HasNoSasl => (
                Code::KafkaProtocolMismatch,
                format!(
                    "the broker's port takes no SASL login. Use another port, or change {}.",
                    named("sasl", "security.protocol")
                ),
            ),
        };
        Problem::new(code, format!("{why} Nothing is lost."))
    }
}

/// What to check when no broker has answered and none has said why.
pub fn suspicion(complaint: &str, security: &Security) -> String {
    let [tls, sasl] = ["tls", "sasl"].map(|own| name(security, own, "security.protocol"));
    let has_hung_up = complaint.contains("Disconnected");
    // A plaintext port can also close as one does that wants a login, which only a login rules out.
    let is_plaintext = security.sasl.is_some() && complaint.contains("SSL connection closed");
    if is_plaintext || complaint.contains("connecting to a PLAINTEXT broker") {
        format!("It hung up on the TLS handshake, as a plaintext port does: check {tls} and the port.")
    } else if has_hung_up && security.tls.is_none() {
        format!("It hung up, as a port does that wants TLS or a login: check {tls} and the port.")
    } else if has_hung_up && security.sasl.is_none() {
        format!("It hung up, as a port does that wants a login: check {sasl}, {tls} and the port.")
    } else {
        "Check `kafka.brokers` and that the broker is up.".to_owned()
    }
}

/// A setting, in the style that the config uses.
fn name(security: &Security, own: &str, property: &str) -> String {
    if security.is_in_properties {
        format!("`kafka.properties.{property}`")
    } else {
        format!("`kafka.{own}`")
    }
}

impl Quiet {
    pub fn last_complaint(&self) -> Option<String> {
        self.0.lock().last.clone()
    }

    pub fn refusal(&self) -> Option<Refusal> {
        self.0.lock().refusal.clone().filter(|(_, at)| at.elapsed() < STANDS_FOR).map(|(refusal, _)| refusal)
    }

    fn hear(&self, complaint: &str) {
        let (complaint, mut heard) = (complaint.split(" (after ").next().unwrap_or(complaint), self.0.lock());
        if let Some(refusal) = Refusal::of(complaint) {
            heard.refusal = Some((refusal, Instant::now()));
        }
        heard.last = Some(complaint.to_owned());
    }
}

impl ClientContext for Quiet {
    fn log(&self, _level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", facility, "{message}");
        // A closed connection is only logged. The line starts with the thread's name.
        if facility == "FAIL" {
            self.hear(message.split_once("]: ").map_or(message, |(_, rest)| rest));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", %error, "{reason}");
        // "N/N brokers are down" follows every real cause, and would hide it.
        if !reason.ends_with("brokers are down") {
            self.hear(reason);
        }
    }
}

impl ConsumerContext for Quiet {}
