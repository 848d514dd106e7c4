//! Fetches records into the shards' inboxes, within a fixed amount of memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use rdkafka::{
    Message,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
};

use super::{Inbox, feed::Feed};
use crate::{
    kafka::{Cluster, Quiet, Reading, is_damage},
    model::{Problem, ShardId},
};

/// For all inboxes together.
const BUDGET_BYTES: usize = 24 << 20;
const LEAST_INBOX_BYTES: usize = 128 << 10;
const MAX_INBOX_BYTES: usize = 2 << 20;
/// What one fetch may bring, besides a first batch of any size. The client decompresses all of it at once, and
/// large records can grow a thousandfold.
const FETCH_BYTES: &str = "131072";
/// Room for that. Among many shards an inbox's share is less, so it may borrow what the others leave free.
const BORROWING_INBOX_BYTES: usize = 1 << 20;
const LOOK_AGAIN: Duration = Duration::from_millis(2);
/// Pausing throws prefetched records away, so a full inbox is waited for: this long if another is empty, and
/// otherwise longer.
const FULL_INBOX_TIMEOUTS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_millis(500));
const BATCH: usize = 256;
const POLL: Duration = Duration::from_millis(50);
const HOUSEKEEPING: Duration = Duration::from_millis(200);

pub struct Fetcher {
    feeds: mpsc::Sender<(ShardId, Feed)>,
}

impl Fetcher {
    pub fn start(cluster: Arc<Cluster>) -> Result<Self, Problem> {
        let consumer =
            cluster.clients.create(&cluster.clients.consumer_over(&[("fetch.max.bytes", FETCH_BYTES)]))?;
        let (feeds, new_feeds) = mpsc::channel();
        let thread =
            FetchThread { cluster, feeds: BTreeMap::new(), complaint: None, damaged: BTreeSet::new() };
        std::thread::Builder::new()
            .name("fetch".into())
            .spawn(move || thread.run(&consumer, &new_feeds))
            .expect("a thread starts");
        Ok(Self { feeds })
    }

    /// Fills `inbox` from `offset` on, until either side closes it. The fetcher does so when the offset is
    /// no longer in the log, the log has changed, or the topic no longer has `partitions` partitions. It
    /// fails the inbox at a damaged batch, and at signs of a compaction that is not accepted.
    pub fn feed(
        &self,
        shard: &ShardId,
        offset: i64,
        partitions: u32,
        accepts_compaction: bool,
        inbox: Arc<Inbox>,
    ) {
        let feed = Feed::new(shard.clone(), offset, partitions, accepts_compaction, inbox);
        self.feeds.send((shard.clone(), feed)).ok();
    }
}

struct FetchThread {
    cluster: Arc<Cluster>,
    feeds: BTreeMap<ShardId, Feed>,
    complaint: Option<String>,
    /// The partitions in which damage has been found before.
    damaged: BTreeSet<ShardId>,
}

impl FetchThread {
    fn run(mut self, consumer: &Reading, new_feeds: &mpsc::Receiver<(ShardId, Feed)>) {
        let mut housekept = Instant::now();
        while let Ok(consumer) = consumer.get() {
            loop {
                match new_feeds.try_recv() {
                    Ok((shard, feed)) => {
                        if let Some(mut old) = self.feeds.insert(shard, feed) {
                            old.stop(&consumer);
                        }
                    }
                    Err(mpsc::TryRecvError::Empty) => break,
                    Err(mpsc::TryRecvError::Disconnected) => return,
                }
            }
            let limit = (BUDGET_BYTES / self.feeds.len().max(1)).clamp(LEAST_INBOX_BYTES, MAX_INBOX_BYTES);
            for feed in self.feeds.values_mut() {
                feed.start_below(limit / 2, &consumer);
            }
            self.poll_batch(&consumer, limit);
            if housekept.elapsed() >= HOUSEKEEPING {
                self.housekeep(&consumer);
                housekept = Instant::now();
            }
        }
    }

    /// Records come in long runs from one partition, so a batch ends where the partition changes.
    fn poll_batch(&mut self, consumer: &BaseConsumer<Quiet>, limit: usize) {
        let mut current: Option<ShardId> = None;
        let mut touched = Vec::new();
        let (mut bytes, mut failure) = (0, None);
        for polled in 0..BATCH {
            let message = match consumer.poll(if polled == 0 { POLL } else { Duration::ZERO }) {
                Some(Ok(message)) => message,
                Some(Err(error)) => {
                    failure = Some(error);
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
            if let Some(feed) = current.as_ref().and_then(|shard| self.feeds.get_mut(shard)) {
                feed.take(&message, &self.cluster);
            }
            bytes += message.payload_len();
            if bytes >= limit {
                break;
            }
        }
        for shard in touched {
            let waiting = self.feeds.get_mut(&shard).and_then(|feed| feed.deliver(&self.cluster));
            if waiting.is_some_and(|bytes| bytes > limit)
                && !self.wait_for_room(&shard, limit)
                && let Some(feed) = self.feeds.get_mut(&shard)
            {
                feed.stop(consumer);
            }
        }
        if let Some(error) = failure {
            self.handle(&error, consumer);
        }
    }

    /// An error does not say which partition it is about.
    fn handle(&mut self, error: &KafkaError, consumer: &BaseConsumer<Quiet>) {
        if error.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset) {
            // Every shard opens again, and checks its own offset.
            for feed in self.feeds.values() {
                feed.inbox.close();
            }
            return;
        }
        let is_explained = match is_damage(error) {
            true => self.find_damage(consumer),
            false => self.cluster.is_reported_elsewhere(error),
        };
        if !is_explained && self.complaint.replace(error.to_string()) != Some(error.to_string()) {
            tracing::warn!(%error, "fetching failed");
        }
    }

    /// Ends the feed whose next record is damaged, and says whether there was one. The others start again
    /// where they were, since what the client has read after the damage cannot be trusted.
    fn find_damage(&mut self, consumer: &BaseConsumer<Quiet>) -> bool {
        let mut suspects: Vec<_> = self.feeds.iter_mut().filter(|(_, feed)| feed.is_fetching()).collect();
        for (_, feed) in &mut suspects {
            feed.stop(consumer);
        }
        suspects.sort_by_key(|(shard, _)| !self.damaged.contains(*shard));
        for (shard, feed) in suspects {
            // One that cannot be reached is asked again, if the damage shows again.
            if feed.end_if_damaged(&self.cluster) == Ok(true) {
                self.damaged.insert(shard.clone());
                return true;
            }
        }
        false
    }

    /// For an inbox that is over its share. False if the patience ran out.
    fn wait_for_room(&self, shard: &ShardId, share: usize) -> bool {
        let (inbox, low) = (&self.feeds[shard].inbox, |bytes: usize| bytes - bytes / 6);
        let total = || self.feeds.values().map(|feed| feed.inbox.bytes()).sum::<usize>();
        let is_any_empty = || self.feeds.values().any(|feed| feed.inbox.bytes() == 0);
        let (began, (short, long)) = (Instant::now(), FULL_INBOX_TIMEOUTS);
        while inbox.bytes() > low(share.max(BORROWING_INBOX_BYTES)) || total() > BUDGET_BYTES {
            if inbox.wait_until_below(low(share), LOOK_AGAIN) {
                break;
            }
            if began.elapsed() >= long || began.elapsed() >= short && is_any_empty() {
                return false;
            }
        }
        true
    }

    fn housekeep(&mut self, consumer: &BaseConsumer<Quiet>) {
        self.feeds.retain(|_, feed| {
            let is_closed = feed.inbox.is_closed();
            if is_closed || !feed.is_fetching() {
                feed.stop(consumer);
            }
            !is_closed
        });
        for element in consumer.position().unwrap_or_default().elements() {
            if let Some(feed) = self.feeds.get_mut(&ShardId::new(element.topic(), element.partition())) {
                feed.note_position(element.offset(), &self.cluster);
            }
        }
    }
}
