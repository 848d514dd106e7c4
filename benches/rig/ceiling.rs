//! The ceiling: Oncebox's Kafka and HTTP clients, and key order, with no deduplication, record or commit.
//! One thread fetches. Each core has a caller with its own keys and connections, so callers share nothing.

use std::{collections::VecDeque, hash::BuildHasher, mem::take, time::Duration};

use bytes::Bytes;
use foldhash::{HashMap, fast::FixedState};
use futures_util::{StreamExt, stream::FuturesUnordered};
use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    message::Headers,
};
use reqwest::{
    Client, Url,
    header::{CONTENT_TYPE, HeaderName, HeaderValue},
};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::Result;

pub const ROLE: &str = "--as-ceiling";
const BATCH: usize = 512;
/// For each caller. With the channel and librdkafka's queue, this bounds memory.
const READ_AHEAD: usize = 2048;

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub brokers: String,
    pub topic: String,
    pub partitions: i32,
    pub url: String,
    pub concurrency: usize,
}

struct Call {
    key_hash: u64,
    id: HeaderValue,
    body: Bytes,
}

pub fn run(settings: &str) -> Result<()> {
    let Settings { brokers, topic, partitions, url, concurrency } = serde_json::from_str(settings)?;
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", "ceiling")
        .set("enable.auto.commit", "false")
        .set("queued.max.messages.kbytes", "8192")
        .set("fetch.queue.backoff.ms", "10")
        .set("fetch.wait.max.ms", "100")
        .set("socket.nagle.disable", "true")
        .create()?;
    let mut assignment = TopicPartitionList::new();
    (0..partitions)
        .try_for_each(|number| assignment.add_partition_offset(&topic, number, Offset::Beginning))?;
    consumer.assign(&assignment)?;

    let (url, threads) = (Url::parse(&url)?, std::thread::available_parallelism()?.get().min(concurrency));
    let mut callers = Vec::new();
    for index in 0..threads {
        let (sender, batches) = mpsc::channel(4);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let client = client.retry(reqwest::retry::never()).build()?;
        let calling = call_in_key_order(batches, client, url.clone(), (concurrency + index) / threads);
        std::thread::spawn(move || runtime.block_on(calling));
        callers.push((sender, Vec::new()));
    }
    loop {
        // Only the first record is waited for, so a batch adds no delay.
        let waits = (0..BATCH).map(|index| Duration::from_secs((index == 0).into()));
        for record in waits.map_while(|wait| consumer.poll(wait)) {
            let record = record?;
            let headers = record.headers().ok_or("a record with no headers")?;
            let id = headers.iter().find(|header| header.key == "id").and_then(|header| header.value);
            let key_hash = FixedState::default().hash_one(record.key());
            callers[key_hash as usize % threads].1.push(Call {
                key_hash,
                id: HeaderValue::from_bytes(id.unwrap_or_default())?,
                body: Bytes::copy_from_slice(record.payload().unwrap_or_default()),
            });
        }
        for (sender, batch) in callers.iter_mut().filter(|(_, batch)| !batch.is_empty()) {
            sender.blocking_send(take(batch)).map_err(|_| "a call failed")?;
        }
    }
}

async fn call_in_key_order(mut batches: mpsc::Receiver<Vec<Call>>, client: Client, url: Url, permits: usize) {
    // A key is in `behind` for as long as one of its calls is ready or in flight.
    let mut behind = HashMap::<u64, VecDeque<Call>>::default();
    let (mut ready, mut in_flight, mut unfinished) = (VecDeque::new(), FuturesUnordered::new(), 0);
    loop {
        while in_flight.len() < permits
            && let Some(Call { key_hash, id, body }) = ready.pop_front()
        {
            let request = client
                .post(url.clone())
                .header(CONTENT_TYPE, HeaderValue::from_static("application/json"))
                .header(const { HeaderName::from_static("idempotency-key") }, id)
                .body(body);
            in_flight.push(async move {
                request.send().await?.error_for_status()?.bytes().await.map(|_| key_hash)
            });
        }
        tokio::select! {
            biased;
            Some(answered) = in_flight.next() => {
                let key_hash = answered.expect("the receiver's answer");
                unfinished -= 1;
                match behind.get_mut(&key_hash).and_then(VecDeque::pop_front) {
                    Some(next) => ready.push_back(next),
                    None => drop(behind.remove(&key_hash)),
                }
            }
            batch = batches.recv(), if unfinished < READ_AHEAD.max(2 * permits) => {
                let Some(batch) = batch else { return };
                unfinished += batch.len();
                for call in batch {
                    if let Some(queue) = behind.get_mut(&call.key_hash) {
                        queue.push_back(call);
                    } else {
                        behind.insert(call.key_hash, VecDeque::new());
                        ready.push_back(call);
                    }
                }
            }
        }
    }
}
