//! Reading a stretch of one partition, on a small pool of consumers.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use rdkafka::{
    Message, Offset,
    consumer::{BaseConsumer, Consumer},
    error::{
        KafkaError,
        RDKafkaErrorCode::{AutoOffsetReset, TopicAuthorizationFailed},
    },
    message::BorrowedMessage,
};

use super::{Cluster, Quiet, Reading, TIMEOUT, partition_list, record_of};
use crate::model::{Fault, Record, ShardId};

/// Each has threads and a queue of its own, and hundreds of shards may open at once.
const READERS: usize = 4;

#[derive(Default)]
pub struct Readers {
    pool: Mutex<Pool>,
    freed: Condvar,
}

#[derive(Default)]
struct Pool {
    idle: Vec<Reading>,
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
    /// Calls `each` on the messages at `offsets`, in order.
    pub fn read(
        &self,
        shard: &ShardId,
        offsets: Range<i64>,
        each: &mut dyn FnMut(&BorrowedMessage<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if offsets.is_empty() {
            return Ok(());
        }
        let (_loan, idle) = {
            let mut pool = self.readers.pool.lock();
            self.readers.freed.wait_while(&mut pool, |pool| pool.lent >= READERS);
            pool.lent += 1;
            (Loan(&self.readers), pool.idle.pop())
        };
        let consumer = match idle {
            Some(consumer) => consumer,
            None => {
                let mut config = self.clients.consumer();
                config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "5");
                self.clients.create(&config).map_err(Fault::Stop)?
            }
        };
        let result = read_on(&consumer, shard, offsets, each);
        // A consumer that has failed may remember a topic that is no more.
        if consumer.unassign().is_ok() && !matches!(result, Err(Fault::Outage(_))) {
            self.readers.pool.lock().idle.push(consumer);
        } else {
            std::thread::spawn(move || drop(consumer));
        }
        result
    }

    pub fn read_records(
        &self,
        shard: &ShardId,
        offsets: Range<i64>,
        mut each: impl FnMut(Record) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let topic: Arc<str> = shard.topic.clone();
        self.read(shard, offsets, &mut |message| each(record_of(message, &topic)))
    }
}

fn read_on(
    consumer: &BaseConsumer<Quiet>,
    shard: &ShardId,
    offsets: Range<i64>,
    each: &mut dyn FnMut(&BorrowedMessage<'_>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let doing = format!("read {shard}");
    let start = partition_list([(shard, Offset::Offset(offsets.start))]);
    consumer.assign(&start).map_err(|error| Fault::outage(&doing, error))?;
    let mut heard = Instant::now();
    loop {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(message)) => {
                if message.offset() < offsets.end {
                    each(&message)?;
                }
                if message.offset() + 1 >= offsets.end {
                    return Ok(());
                }
                heard = Instant::now();
            }
            // What is left of the stretch is transaction markers, or was compacted away.
            Some(Err(KafkaError::PartitionEOF(_))) => return Ok(()),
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
