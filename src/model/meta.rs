//! All that a shard knows besides its events.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use super::{Code, Digest, Name, OperationState, Problem, Terms, Version};

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct ShardMeta {
    #[n(0)]
    pub binding: SourceBinding,
    #[n(1)]
    pub next_number: u64,
    /// Every record before this offset is begun, or counted as a duplicate or a skip.
    #[n(2)]
    pub read: i64,
    /// The last record read. Finding another there shows that the topic was recreated.
    #[n(3)]
    pub last_record: Option<(i64, Digest)>,
    #[n(4)]
    pub totals: Totals,
    /// The time of the latest entry.
    #[n(5)]
    pub clock_ms: i64,
    /// Counts the journal's bases. A receipt belongs to the segment in which it was written.
    #[n(6)]
    pub segment: u32,
    /// The segments whose base is whole, with the time at which each began.
    #[n(7)]
    pub bases: Vec<(u32, i64)>,
    /// Receipts of earlier segments are forgotten.
    #[n(8)]
    pub first_segment: u32,
    /// The newest creation time forgotten so far.
    #[n(9)]
    pub horizon_ms: Option<i64>,
    /// The oldest and newest creation times among the records before `kafka.start`.
    #[n(10)]
    pub before_start_ms: Option<(i64, i64)>,
    /// The latest things that people did to the shard as a whole.
    #[n(11)]
    pub acts: Vec<AdminAction>,
}

impl ShardMeta {
    /// The horizon that a cut-over sets for everything but the backlog that it took over.
    pub fn cutover_horizon_ms(&self) -> Option<i64> {
        let cutover = self.binding.cutover?;
        self.before_start_ms.map(|(_, newest_ms)| newest_ms).or(cutover.log_cut_ms)
    }
}

/// What the shard reads, and on which conditions. It changes rarely, and as a whole.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct SourceBinding {
    /// The source cluster's ID. `None` for a file of records.
    #[n(0)]
    pub cluster: Option<String>,
    #[n(1)]
    pub partitions: u32,
    #[n(2)]
    pub key_encoding: Option<String>,
    #[n(3)]
    pub origin: Origin,
    #[n(4)]
    pub cutover: Option<Cutover>,
    #[n(5)]
    pub lost: Option<LostStretch>,
    /// Why intake is paused.
    #[n(6)]
    pub paused: Option<Problem>,
    /// Why this journal must not run: `migrate` is at work on it, or has moved it elsewhere.
    #[n(7)]
    pub closed: Option<Problem>,
    #[n(8)]
    pub pauses: Option<Vec<Pause>>,
    /// Every name from the config that the shard has run under.
    #[n(9)]
    pub names: Option<Vec<Name>>,
    /// Kafka had dropped records before the cut-over, and no IDs have been imported since.
    #[n(10)]
    pub needs_import: Option<bool>,
    /// A hash of the text of the only key that came in another encoding before the topic proved to be plain.
    #[n(11)]
    pub lone_key: Option<u64>,
    /// The event types that a workflow names and that have arrived, so that they are known to be no typos.
    #[n(12)]
    pub seen_types: Option<Vec<String>>,
}

/// A person's pause. It lasts until a person ends it.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Pause {
    #[n(0)]
    pub scope: PauseScope,
    /// The target's name, the workflow's `id`, or the shard.
    #[n(1)]
    pub name: String,
    #[n(2)]
    pub act: AdminAction,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Encode,
    Decode,
    serde::Serialize,
    serde::Deserialize,
    schemars::JsonSchema,
    strum::IntoStaticStr,
)]
#[cbor(index_only)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PauseScope {
    #[n(0)]
    Target,
    #[n(1)]
    Workflow,
    #[n(2)]
    Shard,
}

impl Pause {
    pub fn problem(&self) -> Problem {
        let (actor, scope, name) = (&self.act.actor, self.scope.name(), &self.name);
        let message = format!(
            "{actor} has paused the {scope} {name}. Its work waits, and nothing is lost. Run `oncebox resume`."
        );
        Problem::new(Code::Paused, message)
    }
}

impl PauseScope {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl SourceBinding {
    pub fn pauses(&self) -> &[Pause] {
        self.pauses.as_deref().unwrap_or_default()
    }
}

/// What the deployment covered at its first start. It tells a new topic from an old one that a
/// config edit has added.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Origin {
    /// `kafka.topics`, as it then was.
    #[n(0)]
    pub subscription: Vec<String>,
    /// Hashes of the topics that it then matched.
    #[n(1)]
    pub topics: Vec<u64>,
}

/// Where another consumer's work ends.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Cutover {
    #[n(0)]
    pub first_offset: i64,
    /// The end of the partition at the time.
    #[n(1)]
    pub backlog_end: i64,
    /// The time of the cut-over, if Kafka had already dropped some of the other consumer's records.
    #[n(2)]
    pub log_cut_ms: Option<i64>,
}

/// A time of which the journal has no record. Events that existed by its end may have been called.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct LostStretch {
    #[n(0)]
    pub since_ms: i64,
    #[n(1)]
    pub until_ms: i64,
    /// Stands in for `until_ms` where an event has no creation time.
    #[n(2)]
    pub until_offset: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Totals {
    #[n(0)]
    pub tally: Tally,
    #[n(1)]
    pub events: u64,
    #[n(2)]
    pub conflicts: u64,
    #[n(3)]
    pub invalid: u64,
    #[n(4)]
    pub attempts: u64,
    /// By event type.
    #[n(5)]
    pub unmatched: BTreeMap<String, u64>,
    /// Finished operations stay counted after their receipts are forgotten.
    #[n(6)]
    pub operations: BTreeMap<OperationState, u64>,
}

/// Records read, and those among them that need no entry of their own.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Tally {
    #[n(0)]
    pub records: u64,
    #[n(1)]
    pub duplicates: u64,
    /// By reason.
    #[n(2)]
    pub skipped: BTreeMap<String, u64>,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.records += other.records;
        self.duplicates += other.duplicates;
        for (reason, count) in &other.skipped {
            count_by_name(&mut self.skipped, reason, *count);
        }
    }
}

/// Names can come from events, so past a hundred the rest count as `other`.
pub fn count_by_name(counts: &mut BTreeMap<String, u64>, name: &str, count: u64) {
    let name = if counts.len() < 100 || counts.contains_key(name) { name } else { "other" };
    match counts.get_mut(name) {
        Some(total) => *total += count,
        None => drop(counts.insert(name.to_owned(), count)),
    }
}

/// Something that a person did to a shard as a whole.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct AdminAction {
    /// The command and what it changed.
    #[n(0)]
    pub what: String,
    #[n(1)]
    pub actor: String,
    #[n(2)]
    pub reason: String,
    #[n(3)]
    pub at_ms: i64,
}

/// Every version of a workflow or target that the shard has used.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Definitions {
    #[n(0)]
    pub workflows: BTreeMap<Version, String>,
    #[n(1)]
    pub targets: BTreeMap<Version, Terms>,
}

impl Definitions {
    pub fn count(&self) -> u64 {
        (self.workflows.len() + self.targets.len()) as u64
    }
}
