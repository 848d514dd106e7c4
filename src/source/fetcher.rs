//! Fetches records into the shards' inboxes, within a fixed amount of memory.

use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use rdkafka::{
    Message, Offset,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
};

use super::Inbox;
use crate::{
    kafka::{Cluster, Quiet, Reading, partition_list, record_of},
    model::{Problem, Record, ShardId, placement},
};

/// For all inboxes together.
const BUDGET_BYTES: usize = 24 << 20;
const LEAST_INBOX_BYTES: usize = 128 << 10;
const MOST_INBOX_BYTES: usize = 2 << 20;
/// What one fetch may bring of one partition.
const FETCH_BYTES: &str = "262144";
/// Room for that. Among many shards an inbox's share is less, so it may borrow what the others leave free.
const BORROWING_INBOX_BYTES: usize = 1 << 20;
const LOOK_AGAIN: Duration = Duration::from_millis(2);
/// Pausing throws prefetched records away, so a full inbox that is draining briskly is waited for.
const PATIENCE: Duration = Duration::from_millis(100);
const BATCH: usize = 256;
const POLL: Duration = Duration::from_millis(50);
const HOUSEKEEPING: Duration = Duration::from_millis(200);
/// After this many, the topic's producer is taken to place keys by a rule of its own.
const FALSE_ALARMS: u8 = 3;

pub struct Fetcher {
    feeds: mpsc::Sender<(ShardId, Feed)>,
}

struct Feed {
    inbox: Arc<Inbox>,
    next_offset: i64,
    partitions: u32,
    fetching: bool,
    /// What the client gave as its position when fetching began. It may be an earlier feed's.
    stale_position: Offset,
    false_alarms: u8,
    batch: Vec<Record>,
}

impl Fetcher {
    pub fn start(cluster: Arc<Cluster>) -> Result<Self, Problem> {
        let consumer = cluster
            .clients
            .create(&cluster.clients.consumer_over(&[("max.partition.fetch.bytes", FETCH_BYTES)]))?;
        let (feeds, new_feeds) = mpsc::channel();
        let thread = FetchThread { cluster, consumer, feeds: BTreeMap::new(), complaint: None };
        std::thread::Builder::new()
            .name("fetch".into())
            .spawn(move || thread.run(&new_feeds))
            .expect("a thread starts");
        Ok(Self { feeds })
    }

    /// Fills `inbox` from `offset` on, until either side closes it. The fetcher does so when the
    /// offset is no longer in the log, or the topic no longer has `partitions` partitions.
    pub fn feed(&self, shard: &ShardId, offset: i64, partitions: u32, inbox: Arc<Inbox>) {
        let (stale_position, batch) = (Offset::Invalid, Vec::new());
        let feed = Feed {
            inbox,
            next_offset: offset,
            partitions,
            fetching: false,
            stale_position,
            false_alarms: 0,
            batch,
        };
        self.feeds.send((shard.clone(), feed)).ok();
    }
}

struct FetchThread {
    cluster: Arc<Cluster>,
    consumer: Reading,
    feeds: BTreeMap<ShardId, Feed>,
    complaint: Option<String>,
}

impl FetchThread {
    fn run(mut self, new_feeds: &mpsc::Receiver<(ShardId, Feed)>) {
        let mut housekept = Instant::now();
        loop {
            loop {
                match new_feeds.try_recv() {
                    Ok((shard, feed)) => {
                        if let Some(mut old) = self.feeds.insert(shard.clone(), feed) {
                            old.stop(&self.consumer, &shard);
                        }
                    }
                    Err(mpsc::TryRecvError::Empty) => break,
                    Err(mpsc::TryRecvError::Disconnected) => return,
                }
            }
            let limit = (BUDGET_BYTES / self.feeds.len().max(1)).clamp(LEAST_INBOX_BYTES, MOST_INBOX_BYTES);
            self.start_those_with_room(limit);
            self.poll_batch(limit);
            if housekept.elapsed() >= HOUSEKEEPING {
                self.housekeep();
                housekept = Instant::now();
            }
        }
    }

    fn start_those_with_room(&mut self, limit: usize) {
        for (shard, feed) in self.feeds.iter_mut().filter(|(_, feed)| !feed.fetching) {
            if feed.inbox.bytes() <= limit / 2 && !feed.inbox.is_closed() {
                let start = partition_list([(shard, Offset::Offset(feed.next_offset))]);
                feed.fetching = self.consumer.incremental_assign(&start).is_ok();
                let positions = self.consumer.position().unwrap_or_default();
                feed.stale_position = positions
                    .find_partition(&shard.topic, shard.partition)
                    .map_or(Offset::Invalid, |it| it.offset());
            }
        }
    }

    /// Records come in long runs from one partition, so a batch ends where the partition changes.
    fn poll_batch(&mut self, limit: usize) {
        let mut current: Option<ShardId> = None;
        let mut touched = Vec::new();
        let mut bytes = 0;
        for polled in 0..BATCH {
            let message = match self.consumer.poll(if polled == 0 { POLL } else { Duration::ZERO }) {
                Some(Ok(message)) => message,
                Some(Err(error)) if self.cluster.is_reported_elsewhere(&error) => break,
                Some(Err(error)) => {
                    complain(&self.feeds, &mut self.complaint, &error);
                    break;
                }
                None => break,
            };
            let same =
                |shard: &ShardId| shard.partition == message.partition() && *shard.topic == *message.topic();
            if !current.as_ref().is_some_and(same) {
                current = Some(ShardId::new(message.topic(), message.partition()));
                touched.extend(current.clone());
            }
            if let Some((shard, feed)) =
                current.as_ref().and_then(|shard| Some((shard, self.feeds.get_mut(shard)?)))
                && feed.fetching
                && message.offset() >= feed.next_offset
            {
                feed.next_offset = message.offset() + 1;
                feed.stale_position = Offset::Invalid;
                feed.batch.push(record_of(&message, &shard.topic));
            }
            bytes += message.payload_len();
            if bytes >= limit {
                break;
            }
        }
        for shard in touched {
            let Some(feed) = self.feeds.get_mut(&shard).filter(|feed| !feed.batch.is_empty()) else {
                continue;
            };
            if !feed.layout_holds(&self.cluster, &shard) {
                feed.batch.clear();
                feed.inbox.close();
                feed.stop(&self.consumer, &shard);
            } else if feed.inbox.push(feed.batch.drain(..)) > limit
                && !self.wait_for_room(&shard, limit)
                && let Some(feed) = self.feeds.get_mut(&shard)
            {
                feed.stop(&self.consumer, &shard);
            }
        }
    }

    /// For an inbox that is over its share. False if the patience ran out.
    fn wait_for_room(&self, shard: &ShardId, share: usize) -> bool {
        let (inbox, low) = (&self.feeds[shard].inbox, |bytes: usize| bytes - bytes / 6);
        if share >= BORROWING_INBOX_BYTES {
            return inbox.wait_until_below(low(share), PATIENCE);
        }
        let total = || self.feeds.values().map(|feed| feed.inbox.bytes()).sum::<usize>();
        let began = Instant::now();
        while inbox.bytes() > low(BORROWING_INBOX_BYTES) || total() > BUDGET_BYTES {
            if inbox.wait_until_below(low(share), LOOK_AGAIN) {
                break;
            }
            if began.elapsed() >= PATIENCE {
                return false;
            }
        }
        true
    }

    fn housekeep(&mut self) {
        for (shard, mut feed) in self.feeds.extract_if(.., |_, feed| feed.inbox.is_closed()) {
            feed.stop(&self.consumer, &shard);
        }
        // Transaction markers and aborted records move the client on, and deliver nothing.
        for element in self.consumer.position().unwrap_or_default().elements() {
            if let Some(feed) = self.feeds.get_mut(&ShardId::new(element.topic(), element.partition()))
                && let Offset::Offset(position) = element.offset()
                && position > feed.next_offset
                && element.offset() != feed.stale_position
            {
                feed.next_offset = position;
                feed.inbox.pass(position);
            }
        }
    }
}

impl Feed {
    fn stop(&mut self, consumer: &BaseConsumer<Quiet>, shard: &ShardId) {
        if std::mem::take(&mut self.fetching) {
            consumer.incremental_unassign(&partition_list([(shard, Offset::Invalid)])).ok();
        }
    }

    /// A key that does not belong here may be the first sign of added partitions. Its event may be
    /// known elsewhere, so it must not be read before the broker has been asked.
    fn layout_holds(&mut self, cluster: &Cluster, shard: &ShardId) -> bool {
        let misplaced = |key: &[u8]| placement(key) % self.partitions != shard.partition as u32;
        if self.false_alarms >= FALSE_ALARMS
            || !self.batch.iter().filter_map(|record| record.key.as_deref()).any(misplaced)
        {
            return true;
        }
        self.false_alarms += 1;
        cluster.partitions(&shard.topic) == Ok(Some(self.partitions))
    }
}

fn complain(feeds: &BTreeMap<ShardId, Feed>, last: &mut Option<String>, error: &KafkaError) {
    use RDKafkaErrorCode::AutoOffsetReset;
    match error.rdkafka_error_code() {
        // The error does not say which partition. Every shard opens again, and checks its own.
        Some(AutoOffsetReset) => feeds.values().for_each(|feed| feed.inbox.close()),
        _ if last.replace(error.to_string()) != Some(error.to_string()) => {
            tracing::warn!(%error, "fetching failed")
        }
        _ => {}
    }
}
