//! Whether a source topic is compacted: by its policy, or by its offsets where the ACLs hide that.

use std::{
    collections::BTreeMap,
    ops::Range,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{Message, consumer::Consumer};

use super::{Cluster, Need, Operation, Reading, reader::read_on};
use crate::model::{Code, Fault, Problem, ShardId};

/// Longer than a running instance takes to read them all again.
const GOOD_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cleanup {
    Delete,
    Compact,
    /// This client may not read the policy.
    Hidden,
}

#[derive(Default)]
pub struct Policies {
    known: Mutex<BTreeMap<String, (Cleanup, Instant)>>,
    /// It also sees the records of aborted transactions.
    uncommitted: Mutex<Option<Reading>>,
}

pub fn source_compacted(topic: &str) -> Problem {
    Problem::new(
        Code::SourceCompacted,
        format!(
            "{topic} is compacted, so Kafka can drop all but the last event of each key before they are read. It is \
             not being read, and receipts are kept. Set its `cleanup.policy` to `delete` and look for dropped events \
             with `oncebox verify`, or accept the risk by listing it in `kafka.accept_compaction`."
        ),
    )
}

impl Cluster {
    /// As read in the last few seconds, or else as the broker says now.
    pub fn cleanup_of(&self, topic: &str) -> Result<Cleanup, Fault> {
        let known = self.policies.known.lock().get(topic).copied();
        match known.filter(|(_, read)| read.elapsed() < GOOD_FOR) {
            Some((cleanup, _)) => Ok(cleanup),
            None => Ok(self.read_cleanups(&[topic.to_owned()])?[topic]),
        }
    }

    /// Has an entry for each topic.
    pub fn read_cleanups(&self, topics: &[String]) -> Result<BTreeMap<String, Cleanup>, Fault> {
        let unread = if self.is_embedded { Cleanup::Delete } else { Cleanup::Hidden };
        let mut found: BTreeMap<_, _> = topics.iter().map(|topic| (topic.clone(), unread)).collect();
        if !self.is_embedded && !topics.is_empty() {
            found.extend(self.describe_cleanups(topics.iter().map(String::as_str).collect())?);
        }
        let read = found.iter().map(|(topic, cleanup)| (topic.clone(), (*cleanup, Instant::now())));
        for (topic, entry) in read {
            let before = self.policies.known.lock().insert(topic.clone(), entry);
            if entry.0 == Cleanup::Hidden && before.is_none_or(|(cleanup, _)| cleanup != Cleanup::Hidden) {
                tracing::info!(
                    "the cleanup.policy of {topic} cannot be read, so its offsets are watched for compaction"
                );
            }
        }
        Ok(found)
    }

    /// Whether the policy could not be read when that was last tried. It asks nothing.
    pub fn hides_cleanup_of(&self, topic: &str) -> bool {
        self.policies.known.lock().get(topic).is_some_and(|(cleanup, _)| *cleanup == Cleanup::Hidden)
    }

    /// Checks offsets at which a reader found no record. Transactions leave aborted records there, and
    /// one marker at a time. Two offsets in a row without even an aborted record stop the shard.
    pub fn check_hole(&self, shard: &ShardId, hole: Range<i64>) -> Result<(), Fault> {
        if hole.end - hole.start < 2 {
            return Ok(());
        }
        let mut idle = self.policies.uncommitted.lock();
        let reader = idle.take().map_or_else(|| self.new_reader("read_uncommitted", true), Ok)?;
        let (mut next, mut missing) = (hole.start, None);
        let mut reach = |offset: i64| {
            if offset - next >= 2 {
                missing.get_or_insert((next, offset - 1));
            }
            next = offset + 1;
        };
        let damaged = read_on(&reader, shard, hole.clone(), &mut |message| {
            reach(message.offset());
            Ok(())
        })?;
        reach(damaged.unwrap_or(hole.end));
        reader.get()?.unassign().ok();
        *idle = Some(reader);
        let Some((first, last)) = missing else { return Ok(()) };
        Err(Fault::stop(
            Code::SourceCompacted,
            format!(
                "offsets {first} to {last} hold no record, so compaction has probably dropped events, and this client \
                 may not read the `cleanup.policy` of {}. Nothing after them was read, and receipts are kept. Allow \
                 DescribeConfigs on the topic, or accept the risk by listing it in `kafka.accept_compaction`. \
                 `oncebox verify` finds dropped events.",
                shard.topic
            ),
        ))
    }

    /// Leaves out the topics whose policy the broker does not give.
    fn describe_cleanups(&self, mut topics: Vec<&str>) -> Result<Vec<(String, Cleanup)>, Fault> {
        // The broker logs each request that it denies, so those that are known to be denied are not made.
        let rights = self.topic_rights(&topics).unwrap_or_default();
        topics.retain(|topic| {
            Need::topic(&[Operation::DescribeConfigs], topic, "").unmet(rights.get(*topic)).is_none()
        });
        let described = self.describe_configs("read the sources' cleanup.policy", &topics)?;
        let cleanups = described.into_iter().filter_map(|(topic, entries)| {
            let policy = entries.into_iter().find(|entry| entry.name == "cleanup.policy")?.value?;
            Some((topic, if policy.contains("compact") { Cleanup::Compact } else { Cleanup::Delete }))
        });
        Ok(cleanups.collect())
    }
}
