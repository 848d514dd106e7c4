//! `--from FILE`: records from a file or a pipe, with one shard per topic.

use std::{io::BufRead, sync::Arc, time::Duration};

use super::Inbox;
use crate::{
    config::is_topic_name,
    decode::file::Records,
    model::{Code, Problem, Record, ShardId},
};

const INBOX_BYTES: usize = 4 << 20;
/// Takes broken lines, and records whose topic Kafka would not allow as a name.
const SPARE_TOPIC: &str = "file";

/// Reads to the end, or until `inbox_of` gives none or a closed one. Says whether it was the end.
pub fn read_file(
    input: impl BufRead,
    max_record_bytes: usize,
    mut inbox_of: impl FnMut(&ShardId) -> Result<Arc<Inbox>, Problem>,
) -> Result<bool, Problem> {
    for (place, entry) in Records::new(input, max_record_bytes).enumerate() {
        let record = entry.or_else(|error| {
            let value = error.raw().ok_or_else(|| Problem::new(Code::FileUnreadable, error.to_string()))?;
            tracing::warn!(%error, "this is not a record; its bytes are held");
            let (key, headers, timestamp_ms) = (None, Default::default(), None);
            Ok(Record {
                topic: SPARE_TOPIC.into(),
                partition: 0,
                offset: place as i64,
                timestamp_ms,
                key,
                headers,
                value: Some(value),
            })
        })?;
        // The topic names a folder in the data directory.
        let topic = if is_topic_name(&record.topic) { record.topic.clone() } else { SPARE_TOPIC.into() };
        let inbox = inbox_of(&ShardId { topic, partition: 0 })?;
        if inbox.push([record]) > INBOX_BYTES {
            while !inbox.wait_until_below(INBOX_BYTES / 2, Duration::from_secs(1)) {}
        }
        if inbox.is_closed() {
            return Ok(false);
        }
    }
    Ok(true)
}
