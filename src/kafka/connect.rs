//! The first contact with a cluster, which fails as soon as a broker says why.

use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;

use super::{
    Clients, Reading,
    refusal::{Refusal, suspicion},
};
use crate::model::{Code, Problem};

const GLANCE: Duration = Duration::from_millis(100);
/// One broker of several may be the only one that refuses.
const SECOND_OPINION: Duration = Duration::from_secs(1);

/// Returns a client that has had an answer.
pub fn first_contact(clients: &Clients, patience: Duration) -> Result<Reading, Problem> {
    let probe = clients.create(&clients.consumer())?;
    let is_refused = || clients.quiet.refusal().is_some();
    let has_complained = || clients.quiet.last_complaint().is_some();
    // TLS and a login take several more round trips, so a handshake that has not failed gets longer.
    let is_secured = clients.security.protocol() != "plaintext";
    if answers(&probe, patience, is_refused)
        || is_secured && answers(&probe, patience * 2, has_complained)
        || is_refused() && clients.brokers.contains(',') && answers(&probe, SECOND_OPINION, || false)
    {
        return Ok(probe);
    }
    let refusal = match clients.quiet.refusal() {
        Some(Refusal::BrokerCertificate) => certificate_fault(clients, patience)?,
        Some(refusal) => refusal,
        None => {
            let cause = clients.quiet.last_complaint().unwrap_or_else(|| "no answer".into());
            let (brokers, remedy) = (&clients.brokers, suspicion(&cause, &clients.security));
            return Err(Problem::new(
                Code::BrokerUnreachable,
                format!(
                    "no Kafka broker answered at {brokers} ({cause}). Nothing was read or sent. {remedy}"
                ),
            ));
        }
    };
    Err(refusal.problem(&clients.security))
}

fn answers(probe: &Reading, patience: Duration, give_up: impl Fn() -> bool) -> bool {
    let (began, Ok(probe)) = (Instant::now(), probe.get()) else { return false };
    // Only a request makes the client connect at once. Otherwise it may wait a second for its timer.
    probe.fetch_metadata(None, Duration::ZERO).ok();
    while began.elapsed() < patience && !give_up() {
        if probe.client().fetch_cluster_id(GLANCE).is_some() {
            return true;
        }
        while probe.poll(Duration::from_millis(1)).is_some() {}
    }
    false
}

/// OpenSSL has the same words for an unknown CA and a wrong name, so this tries without the name.
fn certificate_fault(clients: &Clients, patience: Duration) -> Result<Refusal, Problem> {
    let lenient = clients.for_any_host_name();
    let has_complained = || lenient.quiet.last_complaint().is_some();
    let answered = answers(&lenient.create(&lenient.consumer())?, patience, has_complained);
    Ok(match lenient.quiet.refusal() {
        Some(Refusal::BrokerCertificate) => Refusal::UnknownCa,
        _ if answered || has_complained() => Refusal::HostName,
        _ => Refusal::BrokerCertificate,
    })
}
