//! Looks for an operation's record on a topic. A crash puts many in doubt at once, so they share one reading.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{Message, Offset, consumer::Consumer};

use super::{Cluster, Reading, TIMEOUT, partition_list, reader::read_on, record_of};
use crate::{
    config::ID_HEADER,
    model::{Fault, OperationKey, ShardId},
};

/// The most by which a broker's clock is taken to differ from ours.
const CLOCK_MARGIN_MS: i64 = 600_000;
/// A reading holds the key of every record that it has met, so it is not kept for long.
const KEPT_FOR: Duration = Duration::from_secs(120);
/// So that the operations of one crash need no second reading.
const EARLIER_BY_MS: i64 = 15_000;

pub enum Sought {
    /// The partition and the offset.
    At((i32, i64)),
    Absent,
    MayBeGone,
}

pub struct Finder {
    cluster: Arc<Cluster>,
    /// By topic.
    readings: Arc<Mutex<BTreeMap<String, TopicReading>>>,
}

struct TopicReading {
    /// It also sees what lies behind another producer's open transaction.
    reader: Reading,
    since_ms: i64,
    /// Records are stamped this much earlier than `since_ms` at most.
    margin_ms: i64,
    /// When it last began to read on to the end.
    read: Option<Instant>,
    /// By partition.
    next_offsets: BTreeMap<i32, i64>,
    found: HashMap<OperationKey, (i32, i64)>,
    may_compact: bool,
    /// Retention cannot have removed anything since `since_ms`.
    keeps_all: bool,
    may_lack_records: bool,
}

impl Finder {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, readings: Arc::default() }
    }

    /// Blocks. `Absent` is true of the topic as it was when this was called.
    pub fn find(&self, topic: &str, key: OperationKey, since_ms: i64) -> Result<Sought, Fault> {
        let (asked, mut readings) = (Instant::now(), self.readings.lock());
        if readings.get(topic).is_none_or(|reading| reading.since_ms > since_ms) {
            readings
                .insert(topic.to_owned(), TopicReading::new(&self.cluster, topic, since_ms - EARLIER_BY_MS)?);
            let (readings, topic) = (Arc::downgrade(&self.readings), topic.to_owned());
            std::thread::spawn(move || {
                std::thread::sleep(KEPT_FOR);
                readings.upgrade().map(|readings| readings.lock().remove(&topic))
            });
        }
        let reading = readings.get_mut(topic).expect("it was just made");
        if !reading.found.contains_key(&key) && reading.read.is_none_or(|read| read < asked) {
            let began = Instant::now();
            reading.read_on(&self.cluster, topic)?;
            reading.read = Some(began);
        }
        Ok(match reading.found.get(&key) {
            Some(place) => Sought::At(*place),
            None if reading.may_lack_records => Sought::MayBeGone,
            None => Sought::Absent,
        })
    }
}

impl TopicReading {
    /// A setting that may not be read is taken at its worst.
    fn new(cluster: &Cluster, topic: &str, since_ms: i64) -> Result<Self, Fault> {
        let settings = cluster.settings(topic).ok().flatten().unwrap_or_default().values;
        let is = |name: &str, value: &str| settings.get(name).is_some_and(|own| own == value);
        let needed_ms = jiff::Timestamp::now().as_millisecond() - since_ms + CLOCK_MARGIN_MS;
        let retention_ms = settings.get("retention.ms").and_then(|text| text.parse::<i64>().ok());
        Ok(Self {
            reader: cluster.new_reader("read_uncommitted", false)?,
            since_ms,
            margin_ms: if is("message.timestamp.type", "CreateTime") { 0 } else { CLOCK_MARGIN_MS },
            read: None,
            next_offsets: BTreeMap::new(),
            found: HashMap::new(),
            may_compact: !is("cleanup.policy", "delete"),
            keeps_all: is("retention.bytes", "-1") && retention_ms.is_some_and(|ms| ms < 0 || ms > needed_ms),
            may_lack_records: false,
        })
    }

    fn read_on(&mut self, cluster: &Cluster, topic: &str) -> Result<(), Fault> {
        let failed = |error| Fault::outage(&format!("read the offsets of {topic}"), error);
        for shard in (0..cluster.partitions(topic)?.unwrap_or(0) as i32).map(|it| ShardId::new(topic, it)) {
            let (first, end) =
                self.reader.get()?.fetch_watermarks(topic, shard.partition, TIMEOUT).map_err(failed)?;
            let start = match self.next_offsets.get(&shard.partition) {
                Some(next) => *next,
                None => {
                    let time = partition_list([(&shard, Offset::Offset(self.since_ms - self.margin_ms))]);
                    let found = self.reader.get()?.offsets_for_times(time, TIMEOUT).map_err(failed)?;
                    let element =
                        found.elements().pop().ok_or_else(|| Fault::outage("read offsets", "no answer"))?;
                    // An older record just before it shows that nothing has been removed in between.
                    match element.error().map(|()| element.offset()).map_err(failed)? {
                        Offset::Offset(offset) => (offset.min(end) - 1).max(0),
                        _ => (end - 1).max(0),
                    }
                }
            };
            let (offsets, mut count) = (start.max(first)..end, 0);
            let damaged = match offsets.is_empty() {
                true => None,
                false => read_on(&self.reader, &shard, offsets.clone(), &mut |message| {
                    let headers = record_of(message, &shard.topic).headers;
                    let ids = headers.iter().filter(|(name, _)| name == ID_HEADER.as_bytes());
                    let keys = ids.filter_map(|(_, id)| str::from_utf8(id.as_ref()?).ok()?.parse().ok());
                    let place = (shard.partition, message.offset());
                    self.found.extend(keys.filter(OperationKey::is_well_formed).map(|key| (key, place)));
                    count += 1;
                    Ok(())
                })?,
            };
            self.may_lack_records |= damaged.is_some()
                || start < first && !self.keeps_all
                || self.may_compact && count < offsets.end - offsets.start;
            self.next_offsets.insert(shard.partition, end);
        }
        Ok(())
    }
}
