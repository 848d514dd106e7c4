//! Mail to a server that answers at once, from Oncebox and from a client that only sends.

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::Shared;
use crate::{
    Result, Site,
    deployment::{Contract, Deployment, Setup},
    process::Process,
    receiver::{Behaviour, Receiver},
    results::Figures,
    steady,
    workload::{Body, KEYS},
};

pub const ROLE: &str = "--as-mailer";
/// It divides the number of keys, so that the plain client keeps each key on one connection.
const CONNECTIONS: u32 = 16;
const SERVER: Behaviour = Behaviour { is_mail: true, ..Behaviour::INSTANT };

/// Makes the receiver a mail server, and the workflow's one step a mail to the event's number.
pub fn use_mail(config: &mut Value) {
    let email = json!({
        "from": "shop@example.com", "to": "{{ event.payload.n }}@example.com", "subject": "Paid", "text": "Thank you.",
    });
    config["targets"]["receiver"]["type"] = json!("smtp");
    config["workflows"]["paid"]["steps"] = json!([{ "name": "mail", "target": "receiver", "email": email }]);
}

pub fn drain(site: &'static Site, shared: &mut Shared) -> Result<Figures> {
    let events = site.options.events / 3;
    let (topic, mut receiver) =
        (shared.backlog(site, 4, KEYS, events, Body::Order)?, Receiver::start(SERVER)?);
    let setup = Setup { concurrency: CONNECTIONS, contract: Contract::Neither, ..Setup::plain(site) };
    let mut deployment = Deployment::new(site, &topic)?;
    let mut process = deployment.start_with(&receiver.url, setup, use_mail)?;
    let figures = steady::measure(&mut process, events, None, || receiver.counts())?;
    process.terminate()?;
    receiver.counts()?.check(false).map(|()| figures)
}

pub fn plain_client(site: &'static Site) -> Result<Figures> {
    let (events, mut receiver) = (site.options.events / 3, Receiver::start(SERVER)?);
    let mut process = Process::of_rig(ROLE, &(receiver.url.trim_start_matches("smtp://"), events))?;
    let figures = steady::measure(&mut process, events, None, || receiver.counts())?;
    receiver.counts()?.check(false).map(|()| figures)
}

/// The plain client's process. It stays until the rig ends it.
pub fn send(settings: &str) -> Result<()> {
    let (address, events): (&str, u64) = serde_json::from_str(settings)?;
    let sessions =
        (0..CONNECTIONS).map(|first| session(address, (first.into()..events).step_by(CONNECTIONS as usize)));
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(try_join_all(sessions))?;
    Ok(std::io::stdin().read_line(&mut String::new()).map(drop)?)
}

async fn session(address: &str, numbers: impl Iterator<Item = u64>) -> std::io::Result<()> {
    let (mut stream, mut reply) = (BufReader::new(TcpStream::connect(address).await?), String::new());
    stream.get_ref().set_nodelay(true)?;
    let mail = |n| {
        let letter =
            format!("From: shop@example.com\r\nTo: {n}@example.com\r\nSubject: Paid\r\n\r\nThank you.\r\n.");
        ["MAIL FROM:<shop@example.com>".into(), format!("RCPT TO:<{n}@example.com>"), "DATA".into(), letter]
    };
    stream.read_line(&mut reply).await?;
    for command in ["EHLO localhost".to_owned()].into_iter().chain(numbers.flat_map(mail)) {
        stream.write_all((command + "\r\n").as_bytes()).await?;
        reply.clear();
        while stream.read_line(&mut reply).await? > 0 && reply.starts_with("250-") {
            reply.clear();
        }
    }
    Ok(())
}
