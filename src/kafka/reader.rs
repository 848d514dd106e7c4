//! Reading a stretch of one partition, on a small pool of consumers.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use rdkafka::{
    Message, Offset,
    consumer::Consumer,
    error::{
        KafkaError,
        RDKafkaErrorCode::{AutoOffsetReset, TopicAuthorizationFailed},
    },
    message::BorrowedMessage,
};

use super::{Cluster, Reading, TIMEOUT, client::LEAST_BYTES, is_damage, partition_list, record_of};
use crate::model::{Fault, Record, ShardId};

/// Each has threads and a queue of its own, and hundreds of shards may open at once.
const READERS: usize = 4;
/// Up to this many records are fetched a batch at a time. A whole fetch is decompressed at once, and can grow a
/// thousandfold.
const SHORT_READ: i64 = 64;
const LOOK_UP: Duration = Duration::from_secs(1);

pub type Each<'a> = &'a mut dyn FnMut(&BorrowedMessage<'_>) -> Result<(), Fault>;

#[derive(Default)]
pub struct Readers {
    pool: Mutex<Pool>,
    freed: Condvar,
}

#[derive(Default)]
struct Pool {
    /// For long reads, and for short ones.
    idle: [Vec<Reading>; 2],
    lent: usize,
}

/// Gives the place back even if the reader's callback panics.
struct Loan<'a>(&'a Readers);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.pool.lock().lent -= 1;
        self.0.freed.notify_one();
    }
}

impl Cluster {
    /// Calls `each` on the messages at `offsets`, in order. If a damaged batch ends that early, it returns
    /// the first offset that was not read.
    pub fn read(&self, shard: &ShardId, offsets: Range<i64>, each: Each<'_>) -> Result<Option<i64>, Fault> {
        if offsets.is_empty() {
            return Ok(None);
        }
        let is_short = offsets.end.saturating_sub(offsets.start) <= SHORT_READ;
        let (_loan, idle) = {
            let mut pool = self.readers.pool.lock();
            self.readers.freed.wait_while(&mut pool, |pool| pool.lent >= READERS);
            pool.lent += 1;
            (Loan(&self.readers), pool.idle[usize::from(is_short)].pop())
        };
        let consumer = match idle {
            Some(consumer) => consumer,
            None => self.new_reader("read_committed", is_short)?,
        };
        let result = read_on(&consumer, shard, offsets, each);
        // A consumer that has failed may remember a topic that is no more. One that has met damage may report it
        // again later, and the next read would take sound records for damaged.
        if consumer.get()?.unassign().is_ok() && !matches!(result, Err(Fault::Outage(_)) | Ok(Some(_))) {
            self.readers.pool.lock().idle[usize::from(is_short)].push(consumer);
        }
        result
    }

    pub(super) fn new_reader(&self, isolation: &str, is_short: bool) -> Result<Reading, Fault> {
        let mut config = self.clients.consumer();
        config
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "5")
            .set("isolation.level", isolation);
        if is_short {
            config.set("fetch.max.bytes", LEAST_BYTES);
        }
        self.clients.create(&config).map_err(Fault::Stop)
    }

    /// Every record of a source at `offsets`. A damaged batch among them is a stop.
    pub fn read_records(
        &self,
        shard: &ShardId,
        offsets: Range<i64>,
        each: impl FnMut(Record) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let damaged = self.sample_records(shard, offsets, each)?;
        damaged.map_or(Ok(()), |offset| Err(self.source_damaged(shard, offset)))
    }

    /// As [`Self::read`], for a caller that can do without the records from a damaged batch on.
    pub fn sample_records(
        &self,
        shard: &ShardId,
        offsets: Range<i64>,
        mut each: impl FnMut(Record) -> Result<(), Fault>,
    ) -> Result<Option<i64>, Fault> {
        let topic: Arc<str> = shard.topic.clone();
        self.read(shard, offsets, &mut |message| each(record_of(message, &topic)))
    }
}

/// For a consumer that reports the end of a partition.
pub(super) fn read_on(
    consumer: &Reading,
    shard: &ShardId,
    offsets: Range<i64>,
    each: Each<'_>,
) -> Result<Option<i64>, Fault> {
    let doing = format!("read {shard}");
    let start = partition_list([(shard, Offset::Offset(offsets.start))]);
    // A client looks up a topic that is new to it only at its next scan, up to a second later.
    consumer.get()?.fetch_metadata(Some(&shard.topic), LOOK_UP).ok();
    consumer.get()?.assign(&start).map_err(|error| Fault::outage(&doing, error))?;
    let (mut heard, mut next) = (Instant::now(), offsets.start);
    loop {
        match consumer.get()?.poll(Duration::from_millis(100)) {
            Some(Ok(message)) => {
                if message.offset() < offsets.end {
                    each(&message)?;
                }
                (heard, next) = (Instant::now(), message.offset() + 1);
                if next >= offsets.end {
                    return Ok(None);
                }
            }
            // What is left of the stretch is transaction markers, or was compacted away.
            Some(Err(KafkaError::PartitionEOF(_))) => return Ok(None),
            Some(Err(error)) if is_damage(&error) => return Ok(Some(next)),
            Some(Err(error @ KafkaError::MessageConsumption(AutoOffsetReset | TopicAuthorizationFailed))) => {
                return Err(Fault::outage(&doing, error));
            }
            other if heard.elapsed() > TIMEOUT => {
                let cause = other.and_then(Result::err).map(|error| error.to_string());
                return Err(Fault::outage(&doing, cause.as_deref().unwrap_or("no answer")));
            }
            _ => {}
        }
    }
}
