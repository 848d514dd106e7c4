//! The scenarios, and the trials that each is made of.

use self::{Feature::*, Load::*, Trial::*};
use crate::{
    contender::Contender::{self, *},
    deployment::Contract,
};

/// What a backlog is drained under. A number is the topic's partitions, which are otherwise 4.
#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    Instant(i32),
    Slow(i32),
    /// Only this many keys.
    Keys(u64),
    Secure,
    Batched,
    Templated,
    ThreeSteps,
    Held,
    Retrying,
}

/// What Oncebox alone is measured with.
#[derive(Clone, Copy, PartialEq)]
pub enum Feature {
    Avro,
    Protobuf,
    /// Payloads of this many KB.
    Large(usize),
    Decimals,
    /// `for_each` over this many items.
    List(u64),
    KafkaTarget,
    LocalJournal,
}

/// One measurement of one contender. A number is a history's size, as a multiple of `--history`.
#[derive(Clone, Copy, PartialEq)]
pub enum Trial {
    Backlog(Contender, Load),
    Latency(Contender),
    SecureLatency,
    /// With this many rows to a transaction.
    Sql(Contender, u64),
    Inbound,
    Using(Feature),
    /// The ceiling is here a client that only sends.
    Mailing(Contender),
    /// Over this many events.
    Commands(u64),
    DeepLag,
    Idle,
    Retention,
    Fill(u64),
    Grow(u64),
    Rebuild(u64),
    Takeover(u64),
    /// Three instances, which recognise each other's events or do not.
    Group(bool),
    Snapshot,
    Kill(Contender, Contract),
    /// This many keys get this status.
    BadKeys(u64, u16),
    BusyKey(u64),
    SlowTenant,
    /// The status beyond the receiver's capacity, and the `concurrency`.
    Overload(Contract, u16, u32),
    Mail(u32),
    /// This many, with this many partitions each.
    Topics(i32, i32),
    Parked,
    /// This many runs at a `wait`.
    Waiting(u64),
    Compressed,
}

/// What Oncebox's other rates are compared with.
pub const BASELINE: Trial = Backlog(Oncebox, Instant(4));

/// The same for a receiver that serves 20 calls at once.
pub const TUNED: Trial = Overload(Contract::Neither, 503, 20);

/// The fastest of those that deduplicate.
pub const STRONGEST_PEER: Trial = Backlog(SpringBatch, Instant(4));

impl Trial {
    pub fn contender(self) -> Contender {
        match self {
            Backlog(contender, _)
            | Latency(contender)
            | Sql(contender, _)
            | Kill(contender, _)
            | Mailing(contender) => contender,
            _ => Oncebox,
        }
    }

    /// The others take too long for what a second figure would add, and run in the first round only.
    pub fn repeats(self) -> bool {
        matches!(self, Backlog(..) | Latency(_) | Grow(_) | Rebuild(1) | Snapshot | Group(_))
            || matches!(self, SecureLatency | Sql(..) | Inbound | Using(_) | Mailing(_) | Commands(_))
            || matches!(self, BadKeys(..) | BusyKey(..100_000) | SlowTenant | Overload(..) | Mail(_))
    }

    /// Its name in reports and in saved results.
    pub fn label(self) -> String {
        let detail = match self {
            Backlog(_, Instant(partitions)) => &format!("{partitions} partitions"),
            Backlog(_, Slow(partitions)) => &format!("20 ms, {partitions} partitions"),
            Backlog(_, Keys(1)) => "one key",
            Backlog(_, Keys(keys)) => &format!("{keys} keys"),
            Backlog(_, Secure) => "HTTPS with HTTP/2",
            Backlog(_, Batched) => "100 events to a call",
            SecureLatency => "1,000 events a second, HTTPS with HTTP/2",
            Sql(_, 1) => "a transaction for each row",
            Sql(_, rows) => &format!("{rows} rows to a transaction"),
            Inbound => "inbound events",
            Using(Avro) => "Avro",
            Using(Protobuf) => "Protobuf",
            Using(Large(kb)) => &format!("payloads of {kb} KB"),
            Using(Decimals) => "decimal arithmetic",
            Using(List(items)) => &format!("lists of {items} items"),
            Using(KafkaTarget) => "a Kafka target",
            Using(LocalJournal) => "the local journal",
            Mailing(_) => "mail",
            Commands(events) => &format!("commands on {events} events"),
            Backlog(_, Templated) => "templated body",
            Backlog(_, ThreeSteps) => "three steps",
            Backlog(_, Held) => "1% of keys held",
            Backlog(_, Retrying) => "1% of keys retrying",
            Latency(_) => "1,000 events a second",
            DeepLag => "ten times the backlog",
            Idle => "idle",
            Retention => "short retention",
            Fill(times) => &format!("filling history ×{times}"),
            Grow(times) => &format!("new events on history ×{times}"),
            Rebuild(times) => &format!("rebuilding history ×{times}"),
            Takeover(times) => &format!("taking over history ×{times}"),
            Group(true) => "three instances",
            Group(false) => "three instances, each partition apart",
            Snapshot => "known events again",
            Kill(Oncebox, Contract::Key) => "killed, with a key",
            Kill(Oncebox, Contract::Lookup) => "killed, with a lookup",
            Kill(Oncebox, Contract::Neither) => "killed, with neither",
            Kill(..) => "killed",
            BadKeys(keys, status) => &format!("{keys} keys get {status}"),
            BusyKey(events) => &format!("behind {events} events of one key"),
            SlowTenant => "one slow tenant of 500",
            Overload(Contract::Key, status, concurrency) => {
                &format!("{status} with a key, concurrency {concurrency}")
            }
            Overload(_, status, concurrency) => &format!("{status} with no key, concurrency {concurrency}"),
            Mail(concurrency) => &format!("mail, concurrency {concurrency}"),
            Topics(topics, partitions) => &format!("{topics} topics of {partitions} partitions"),
            Waiting(count) => &format!("{count} waiting runs"),
            Parked => "500,000 parked events",
            Compressed => "200 KB records of zeros",
        };
        format!("{}, {detail}", self.contender().title())
    }
}

pub struct Scenario {
    pub name: &'static str,
    pub by_default: bool,
    pub trials: &'static [Trial],
}

const fn scenario(name: &'static str, trials: &'static [Trial]) -> Scenario {
    Scenario { name, by_default: true, trials }
}

const fn few_keys(keys: u64) -> [Trial; 3] {
    [Backlog(Ceiling, Keys(keys)), Backlog(Oncebox, Keys(keys)), Backlog(SpringBatch, Keys(keys))]
}

pub static SCENARIOS: &[Scenario] = &[
    scenario(
        "instant",
        &[
            Backlog(Ceiling, Instant(4)),
            BASELINE,
            Backlog(Spring, Instant(4)),
            Backlog(SpringInbox, Instant(4)),
            STRONGEST_PEER,
            Backlog(Bento, Instant(4)),
        ],
    ),
    scenario("few-keys", &few_keys(16)),
    scenario("one-key", &few_keys(1)),
    scenario("batched", &[Backlog(Oncebox, Batched), STRONGEST_PEER]),
    scenario("https", &[BASELINE, Backlog(Oncebox, Secure), SecureLatency]),
    scenario("sql", &[Sql(Pgbench, 1), Sql(Oncebox, 1), Sql(Pgbench, 100), Sql(Oncebox, 100)]),
    scenario("inbound", &[BASELINE, Inbound]),
    scenario("mail", &[Mailing(Ceiling), Mailing(Oncebox)]),
    scenario("formats", &[BASELINE, Using(Avro), Using(Protobuf), Using(Large(10)), Using(Large(100))]),
    scenario("decimals", &[BASELINE, Using(Decimals)]),
    scenario("lists", &[BASELINE, Using(List(10)), Using(List(100))]),
    scenario("kafka-target", &[BASELINE, Using(KafkaTarget)]),
    scenario("local-journal", &[BASELINE, Using(LocalJournal)]),
    scenario("commands", &[Commands(20_000), Commands(200_000)]),
    scenario("templated", &[BASELINE, Backlog(Oncebox, Templated)]),
    scenario("steps", &[BASELINE, Backlog(Oncebox, ThreeSteps)]),
    scenario("troubled", &[BASELINE, Backlog(Oncebox, Held), Backlog(Oncebox, Retrying)]),
    scenario("partitions-64", &[BASELINE, Backlog(Oncebox, Instant(64))]),
    scenario("partitions-256", &[BASELINE, Backlog(Oncebox, Instant(256))]),
    // Spring makes one call at a time for each partition, so on 4 it could not pass 200 a second.
    scenario("slow", &[Backlog(Ceiling, Slow(4)), Backlog(Oncebox, Slow(4)), Backlog(SpringBatch, Slow(64))]),
    scenario(
        "latency",
        &[Latency(Ceiling), Latency(Oncebox), Latency(Spring), Latency(SpringInbox), Latency(SpringBatch)],
    ),
    scenario("history", &[Fill(1), Fill(10), Grow(1), Grow(10)]),
    Scenario {
        by_default: false,
        ..scenario("history-40m", &[Fill(1), Fill(100), Grow(1), Grow(100), Takeover(1), Takeover(100)])
    },
    scenario("group", &[Group(true), Group(false)]),
    scenario("rebuild", &[BASELINE, Rebuild(1)]),
    scenario("snapshot", &[BASELINE, Snapshot]),
    scenario("lag", &[BASELINE, DeepLag]),
    scenario("bad-keys", &[BadKeys(20, 402), BadKeys(300, 401), BadKeys(100, 403), BadKeys(20, 500)]),
    scenario("busy-key", &[BusyKey(20_000), BusyKey(1_000_000)]),
    scenario("slow-tenant", &[SlowTenant]),
    scenario(
        "overload",
        &[
            TUNED,
            Overload(Contract::Neither, 503, 64),
            Overload(Contract::Neither, 429, 64),
            Overload(Contract::Key, 503, 64),
            Mail(3),
            Mail(8),
        ],
    ),
    scenario("topics", &[Topics(1, 300), Topics(300, 1)]),
    scenario("parked", &[Parked]),
    scenario("waiting", &[Waiting(100_000), Waiting(1_100_000)]),
    scenario("compressed", &[Compressed]),
    scenario("idle", &[Idle]),
    scenario("retention", &[Retention]),
    scenario(
        "kill",
        &[
            Kill(Ceiling, Contract::Neither),
            Kill(Oncebox, Contract::Key),
            Kill(Oncebox, Contract::Lookup),
            Kill(Oncebox, Contract::Neither),
            Kill(Spring, Contract::Neither),
            Kill(SpringInbox, Contract::Neither),
            Kill(SpringBatch, Contract::Neither),
        ],
    ),
];
