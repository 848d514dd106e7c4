//! Events that are posted over HTTP. The senders run in the rig, and share the machine too.

use std::{
    io::{Error, ErrorKind},
    net::SocketAddr,
};

use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::{
    Result, Site,
    deployment::{Deployment, Setup},
    receiver::{Behaviour, Receiver},
    results::Figures,
    steady::{self, wait_until},
    workload::{Body, Event, KEYS, event_id},
};

/// It divides the number of keys, so each key has one sender, who keeps its order.
const SENDERS: u64 = 200;

pub fn post(site: &'static Site) -> Result<Figures> {
    let (topic, mut receiver) = (site.kafka.topic(1)?, Receiver::start(Behaviour::INSTANT)?);
    let (mut deployment, events) = (Deployment::new(site, &topic)?, site.options.events / 2);
    let edit = |config: &mut Value| config["inbound"] = json!(true);
    let mut process = deployment.start_with(&receiver.url, Setup::plain(site), edit)?;
    wait_until("the inbound shard", || process.check_running().map(|()| deployment.running_shards() > 1))?;
    let address = deployment.address();
    let sending = std::thread::spawn(move || {
        let senders = (0..SENDERS).map(|first| send(address, (first..events).step_by(SENDERS as usize)));
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(try_join_all(senders))
    });
    let figures = steady::measure(&mut process, events, None, || receiver.counts());
    sending.join().expect("no panic")?;
    process.terminate()?;
    receiver.counts()?.check(false).and(figures)
}

/// It speaks only as much HTTP as it must, since a full client would cost as much as the server.
async fn send(address: SocketAddr, numbers: impl Iterator<Item = u64>) -> std::io::Result<()> {
    let mut stream = BufReader::new(TcpStream::connect(address).await?);
    stream.get_ref().set_nodelay(true)?;
    for number in numbers {
        let event = Event { number, created_at: Timestamp::UNIX_EPOCH, body: Body::Order, keys: KEYS };
        let body = format!(r#"{{"type":"OrderPaid","key":"{}","payload":{}}}"#, event.key(), event.payload());
        let (id, length) = (event_id(number), body.len());
        let request = format!(
            "POST /v1/events HTTP/1.1\r\nhost: {address}\r\nidempotency-key: {id}\r\ncontent-length: {length}\r\n\r\n{body}"
        );
        stream.write_all(request.as_bytes()).await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let length = length.filter(|_| head.starts_with("HTTP/1.1 201"));
        let length = length.ok_or_else(|| Error::new(ErrorKind::InvalidData, head.clone()))?;
        stream.read_exact(&mut vec![0; length]).await?;
    }
    Ok(())
}
