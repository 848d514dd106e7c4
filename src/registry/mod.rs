//! Fetches the schemas that records name.

use crate::{
    config::Config,
    model::{Decoded, Problem, Record},
};

/// Reads a record as the engine would, for a command. It blocks while a schema is fetched, on any thread.
/// An error is the registry's and says nothing of the record, so the command should end with it.
pub fn decode(record: &Record, config: &Config) -> Result<Decoded, Problem> {
    Ok(crate::decode::decode(record, &config.decode_rules(&record.topic)))
}
