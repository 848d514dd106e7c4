//! `journal: kafka`: one partition of a topic that Oncebox owns, and one of a compacted topic for
//! the bodies.

mod settings;

use std::{
    collections::BTreeMap,
    io::Write,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{
    FutureExt,
    future::{BoxFuture, try_join_all},
};
use parking_lot::Mutex;
use rdkafka::Message;
use settings::{BODY_SETTINGS, JOURNAL_SETTINGS, Review};

use super::{BodyFiles, Journal, Reader, StoredBody, create_durably, local};
use crate::{
    config::OWN_TOPIC_PREFIX,
    kafka::{Cluster, OwnTopic},
    model::{Body, BodyId, BodyRef, Code, Digest, Fault, ShardId, to_cbor},
};

const BODY_KEY_VERSION: u8 = 1;
/// A body may be larger than a broker takes in one record.
const PIECE_BYTES: usize = 512 << 10;
/// Well within the day for which Kafka keeps a tombstone. An older copy may have missed one.
const COPY_GOOD_FOR: Duration = Duration::from_secs(12 * 3600);

/// The key of the tombstone that deletes nothing. It is no body's key, so readers pass it.
const FILLER_KEY: &[u8] = b"filler";

pub fn journal_topic(name: &str, topic: &str) -> String {
    format!("{OWN_TOPIC_PREFIX}{name}.{topic}")
}

/// The partition that holds a shard's journal.
pub fn journal_partition(name: &str, shard: &ShardId) -> ShardId {
    ShardId::new(&journal_topic(name, &shard.topic), shard.partition)
}

/// The journal of a source topic, and its body store.
pub fn own_topics(name: &str, topic: &str, partitions: u32) -> [OwnTopic; 2] {
    [
        OwnTopic {
            name: journal_topic(name, topic),
            source: Some(topic.to_owned()),
            partitions,
            settings: &JOURNAL_SETTINGS,
        },
        OwnTopic {
            name: format!("{OWN_TOPIC_PREFIX}_bodies.{name}.{topic}"),
            source: Some(topic.to_owned()),
            partitions,
            settings: &BODY_SETTINGS,
        },
    ]
}

pub struct KafkaJournal {
    cluster: Arc<Cluster>,
    /// With no partitions.
    topics: [OwnTopic; 2],
    log: ShardId,
    body_log: ShardId,
    copy: Mutex<BodyFiles>,
    /// Says how far into the body topic, and of which cluster, the copy goes.
    copy_mark: PathBuf,
    filler: Mutex<Filler>,
}

/// Kafka never compacts the segment that it is writing, and begins another only at a write. So a body
/// topic that has gone quiet gets a filler now and then, or deleted bytes would stay in it for good.
#[derive(Default)]
struct Filler {
    /// Whether the partition has ever held a record.
    is_needed: bool,
    interval: Duration,
    sent: Option<Instant>,
}

impl KafkaJournal {
    pub fn open(
        cluster: Arc<Cluster>,
        name: &str,
        shard: &ShardId,
        copy_dir: PathBuf,
    ) -> Result<Self, Fault> {
        let topics = own_topics(name, &shard.topic, 0);
        let [log, body_log] = topics.each_ref().map(|topic| ShardId::new(&topic.name, shard.partition));
        Ok(Self {
            cluster,
            topics,
            log,
            body_log,
            copy_mark: copy_dir.join("read"),
            filler: Mutex::default(),
            copy: Mutex::new(BodyFiles::open(copy_dir)?),
        })
    }

    /// Gives both topics at least this many partitions.
    pub fn grow(&self, partitions: u32) -> Result<(), Fault> {
        for (topic, found) in self.ensure_topics(partitions)? {
            if found < partitions {
                self.cluster.grow_topic(topic, partitions)?;
            }
        }
        Ok(())
    }

    /// Describes each unsafe setting of the two topics, and with `apply` corrects it.
    pub fn correct_settings(&self, apply: bool) -> Result<Vec<String>, Fault> {
        let review = self.review_settings()?;
        if apply {
            review.correct()?;
        }
        Ok(review.unsafe_ones())
    }

    pub fn review_settings(&self) -> Result<Review<'_>, Fault> {
        Review::of(&self.cluster, &self.topics)
    }

    /// Returns each with its partition count.
    fn ensure_topics(&self, partitions: u32) -> Result<impl Iterator<Item = (&String, u32)>, Fault> {
        let found =
            self.cluster.ensure_topics(&self.topics.clone().map(|topic| OwnTopic { partitions, ..topic }))?;
        Ok(self.topics.iter().map(|topic| &topic.name).zip(found))
    }

    fn bounds_of(&self, log: &ShardId) -> Result<Range<i64>, Fault> {
        match self.cluster.partitions(&log.topic)? {
            Some(count) if log.partition < count as i32 => {
                self.cluster.bounds(&log.topic, log.partition).map(|(first, end)| first..end)
            }
            _ => Ok(0..0),
        }
    }

    fn copy_bodies(&self, offsets: Range<i64>) -> Result<(), Fault> {
        let mut pieces: BTreeMap<Digest, BTreeMap<u32, Vec<u8>>> = BTreeMap::new();
        let mut deleted = std::collections::BTreeSet::new();
        self.cluster.read_past_damage(&self.body_log, offsets, &mut |message| {
            let key = minicbor::decode::<(u8, BodyId, u32, u32)>(message.key().unwrap_or_default());
            let Ok((BODY_KEY_VERSION, id, piece, count)) = key else { return Ok(()) };
            let Some(bytes) = message.payload() else {
                pieces.remove(&id.digest);
                deleted.insert(id.digest);
                return Ok(());
            };
            let found = pieces.entry(id.digest).or_default();
            found.insert(piece, bytes.to_vec());
            if found.len() == count as usize {
                let bytes: Vec<Vec<u8>> =
                    pieces.remove(&id.digest).unwrap_or_default().into_values().collect();
                deleted.remove(&id.digest);
                let mut copy = self.copy.lock();
                if !copy.contains(id.digest)? {
                    copy.put(
                        &Body { id, bytes: bytes.concat().into() },
                        message.timestamp().to_millis().unwrap_or(0),
                    )?;
                }
            }
            Ok(())
        })?;
        Ok(self.copy.lock().delete(deleted)?)
    }

    /// One record per piece; with no `bytes`, tombstones.
    fn send_pieces<'a>(
        &self,
        bodies: impl Iterator<Item = (BodyId, u64, Option<&'a [u8]>)>,
    ) -> Result<(), Fault> {
        self.filler.lock().is_needed = true;
        let mut sent = Vec::new();
        for (id, size, bytes) in bodies {
            let count = size.div_ceil(PIECE_BYTES as u64).max(1) as u32;
            for piece in 0..count {
                let value =
                    bytes.map(|bytes| bytes.chunks(PIECE_BYTES).nth(piece as usize).unwrap_or_default());
                let key = to_cbor(&(BODY_KEY_VERSION, id, piece, count));
                sent.push(self.cluster.produce(
                    &self.body_log.topic,
                    self.body_log.partition,
                    Some(&key),
                    value,
                ));
            }
        }
        tokio::runtime::Handle::current().block_on(try_join_all(sent)).map(drop)
    }
}

impl Journal for KafkaJournal {
    fn bounds(&self) -> Result<Range<i64>, Fault> {
        self.bounds_of(&self.log)
    }

    fn read(&self, offsets: Range<i64>, each: Reader<'_>) -> Result<(), Fault> {
        let damaged = self.cluster.read(&self.log, offsets, &mut |message| {
            each(message.offset(), message.payload().unwrap_or_default())
        })?;
        damaged.map_or(Ok(()), |offset| {
            Err(Fault::journal_damaged(format!("Kafka's copy of {} is damaged at offset {offset}", self.log)))
        })
    }

    fn prepare(&self, partitions: u32) -> Result<(), Fault> {
        self.cluster.renew_producer()?;
        for (topic, found) in self.ensure_topics(partitions)? {
            if found < partitions {
                return Err(Fault::stop(
                    Code::PartitionsChanged,
                    format!(
                        "{topic} has {found} partitions, and its source {partitions}. Nothing is lost. Preview `oncebox migrate`."
                    ),
                ));
            }
        }
        let review = self.review_settings()?;
        self.filler.lock().interval = review.filler_interval();
        match review.unsafe_ones().join("; ") {
            none if none.is_empty() => {
                if self.cluster.is_first_look_at(&self.log.topic) {
                    review.strengthen();
                }
                Ok(())
            }
            found => Err(Fault::stop(
                Code::JournalTopicUnsafe,
                format!(
                    "Kafka could drop receipts: {found}. No call leaves this shard. Preview `oncebox repair topic`."
                ),
            )),
        }
    }

    fn append(self: Arc<Self>, records: Vec<Bytes>) -> BoxFuture<'static, Result<Vec<i64>, Fault>> {
        let send =
            |record: &Bytes| self.cluster.produce(&self.log.topic, self.log.partition, None, Some(record));
        try_join_all(records.iter().map(send).collect::<Vec<_>>()).boxed()
    }

    fn set_aside(&self, dir: &Path) -> Result<(), Fault> {
        let bounds = self.bounds()?;
        let mut copy = create_durably(dir, &local::file_name(bounds.start))?;
        self.cluster.read_past_damage(&self.log, bounds, &mut |message| {
            Ok(copy.write_all(&local::frame(message.payload().unwrap_or_default()))?)
        })?;
        Ok(copy.sync_all()?)
    }

    fn cut(&self, offset: i64) -> Result<(), Fault> {
        self.cluster.delete_before(&self.log, offset)
    }

    fn bodies(&self) -> &Mutex<BodyFiles> {
        &self.copy
    }

    fn reclaim_bodies(&self) {
        let mut filler = self.filler.lock();
        if filler.is_needed && filler.sent.is_none_or(|sent| sent.elapsed() >= filler.interval) {
            filler.sent = Some(Instant::now());
            // It is queued at once. If it is lost, the next one does its work.
            drop(self.cluster.produce(&self.body_log.topic, self.body_log.partition, Some(FILLER_KEY), None));
        }
    }

    fn fetch_bodies(&self, needed: &mut dyn Iterator<Item = BodyRef>) -> Result<(), Fault> {
        let (offsets, cluster) = (self.bounds_of(&self.body_log)?, self.cluster.id()?);
        self.filler.lock().is_needed = offsets.end > 0;
        let is_fresh = self
            .copy_mark
            .metadata()
            .and_then(|metadata| metadata.modified())
            .is_ok_and(|at| at.elapsed().is_ok_and(|age| age < COPY_GOOD_FOR));
        let mark = std::fs::read_to_string(&self.copy_mark).ok().filter(|_| is_fresh);
        let read = mark.and_then(|mark| mark.strip_prefix(&cluster)?.trim().parse::<i64>().ok());
        let mut whole = false;
        if let Some(read) = read.filter(|read| (offsets.start..=offsets.end).contains(read)) {
            self.copy_bodies(read..offsets.end)?;
            let copy = self.copy.lock();
            whole = needed.filter(|body| !matches!(copy.get(body.digest), Ok(Some(_)))).count() == 0;
        }
        if !whole {
            self.copy.lock().clear()?;
            self.copy_bodies(offsets.clone())?;
        }
        std::fs::create_dir_all(self.copy_mark.parent().unwrap_or(&self.copy_mark))?;
        Ok(std::fs::write(&self.copy_mark, format!("{cluster} {}", offsets.end))?)
    }

    fn store_bodies(&self, bodies: &[Body], now_ms: i64) -> Result<(), Fault> {
        self.send_pieces(
            bodies.iter().map(|body| (body.id, body.bytes.len() as u64, Some(&body.bytes[..]))),
        )?;
        let mut copy = self.copy.lock();
        Ok(bodies.iter().try_for_each(|body| copy.put(body, now_ms))?)
    }

    fn delete_bodies(&self, bodies: &[StoredBody]) -> Result<(), Fault> {
        self.send_pieces(bodies.iter().map(|body| (body.id, body.size, None)))?;
        Ok(self.copy.lock().delete(bodies.iter().map(|body| body.id.digest))?)
    }
}
