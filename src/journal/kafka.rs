//! `journal: kafka`: one partition of a topic that Oncebox owns, and one of a compacted topic for
//! the bodies.

use std::{
    collections::BTreeMap,
    io::Write,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{
    FutureExt,
    future::{BoxFuture, try_join_all},
};
use parking_lot::Mutex;
use rdkafka::Message;

use super::{BodyFiles, Journal, Reader, StoredBody, create_durably, local};
use crate::{
    config::OWN_TOPIC_PREFIX,
    kafka::{Cluster, OwnTopic, TopicSettings},
    model::{Body, BodyId, BodyRef, Digest, Fault, ShardId, to_cbor},
};

const BODY_KEY_VERSION: u8 = 1;
/// A body may be larger than a broker takes in one record.
const PIECE_BYTES: usize = 512 << 10;
/// Well within the day for which Kafka keeps a tombstone. An older copy may have missed one.
const COPY_GOOD_FOR: Duration = Duration::from_secs(12 * 3600);

/// What keeps a journal whole. Kafka frees only whole segments, so small ones let a trim show.
const JOURNAL_SETTINGS: [(&str, &str); 5] = [
    ("cleanup.policy", "delete"),
    ("retention.ms", "-1"),
    ("retention.bytes", "-1"),
    ("unclean.leader.election.enable", "false"),
    ("segment.bytes", "33554432"),
];
/// The lag bounds how long erased bytes stay on the brokers' disks.
const BODY_SETTINGS: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("unclean.leader.election.enable", "false"),
    ("max.compaction.lag.ms", "86400000"),
    ("segment.bytes", "33554432"),
];

pub fn journal_topic(name: &str, topic: &str) -> String {
    format!("{OWN_TOPIC_PREFIX}{name}.{topic}")
}

/// The journal of a source topic, and its body store.
pub fn own_topics(name: &str, topic: &str, partitions: u32) -> [OwnTopic; 2] {
    [
        OwnTopic { name: journal_topic(name, topic), partitions, settings: &JOURNAL_SETTINGS },
        OwnTopic {
            name: format!("{OWN_TOPIC_PREFIX}_bodies.{name}.{topic}"),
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
        let mut found = Vec::new();
        for OwnTopic { name: topic, settings: wanted, .. } in &self.topics {
            let Some(settings) = self.cluster.settings(topic)? else { continue };
            let changes = unsafe_settings(&settings, wanted);
            let now = |key: &str| settings.values.get(key).map_or("unset", String::as_str);
            found.extend(
                changes
                    .iter()
                    .map(|(key, value)| format!("{topic} has {key}={}, and needs {value}", now(key))),
            );
            if apply && !changes.is_empty() {
                self.cluster.change_settings(topic, &settings, &changes)?;
            }
            if settings.replicas < settings.brokers.min(2) {
                found.push(format!("{topic} has one replica, and needs two: reassign its partitions"));
            }
        }
        Ok(found)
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
        self.cluster.read(&self.body_log, offsets, &mut |message| {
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
                if !copy.contains(id.digest) {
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
        self.cluster.read(&self.log, offsets, &mut |message| {
            each(message.offset(), message.payload().unwrap_or_default())
        })
    }

    fn prepare(&self, partitions: u32) -> Result<(), Fault> {
        self.cluster.renew_producer()?;
        for (topic, found) in self.ensure_topics(partitions)? {
            if found < partitions {
                return Err(Fault::stop(
                    "PARTITIONS_CHANGED",
                    format!(
                        "{topic} has {found} partitions, and its source {partitions}. Nothing is lost. Preview `oncebox migrate`."
                    ),
                ));
            }
        }
        match self.correct_settings(false)?.join("; ") {
            none if none.is_empty() => Ok(()),
            found => Err(Fault::stop(
                "JOURNAL_TOPIC_UNSAFE",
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
        self.read(bounds, &mut |_, record| Ok(copy.write_all(&local::frame(record))?))?;
        Ok(copy.sync_all()?)
    }

    fn cut(&self, offset: i64) -> Result<(), Fault> {
        self.cluster.delete_before(&self.log, offset)
    }

    fn bodies(&self) -> &Mutex<BodyFiles> {
        &self.copy
    }

    fn fetch_bodies(&self, needed: &mut dyn Iterator<Item = BodyRef>) -> Result<(), Fault> {
        let (offsets, cluster) = (self.bounds_of(&self.body_log)?, self.cluster.id()?);
        let is_fresh = self
            .copy_mark
            .metadata()
            .and_then(|it| it.modified())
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

/// The settings that could lose a record, each with the value that it needs.
fn unsafe_settings(settings: &TopicSettings, wanted: &[(&'static str, &str)]) -> Vec<(&'static str, String)> {
    let matters = |key: &str| !matches!(key, "segment.bytes" | "max.compaction.lag.ms");
    let differs = |key: &str, value: &str| settings.values.get(key).is_some_and(|now| now != value);
    let mut changes: Vec<_> = wanted
        .iter()
        .filter(|(key, value)| matters(key) && differs(key, value))
        .map(|(key, value)| (*key, (*value).to_owned()))
        .collect();
    if settings.replicas > 1 && settings.values.get("min.insync.replicas").is_some_and(|now| now == "1") {
        changes.push(("min.insync.replicas", "2".to_owned()));
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replicated_journal_needs_two_in_sync_replicas() {
        for (replicas, in_sync, needs_change) in
            [(1, "1", false), (3, "1", true), (3, "2", false), (3, "3", false)]
        {
            let mut settings = TopicSettings::default();
            settings.replicas = replicas;
            settings.values.insert("min.insync.replicas".into(), in_sync.into());
            let expected = Vec::from_iter(needs_change.then(|| ("min.insync.replicas", "2".to_owned())));
            assert_eq!(
                unsafe_settings(&settings, &JOURNAL_SETTINGS),
                expected,
                "{replicas} replicas, {in_sync} in sync"
            );
        }
    }
}
