//! The scenarios, and the trials that each is made of.

use self::{Load::*, Trial::*};
use crate::{
    contender::Contender::{self, *},
    deployment::Contract,
};

/// What a backlog is drained under. A number is the topic's partitions, which are otherwise 4.
#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    Instant(i32),
    Slow(i32),
    Templated,
    ThreeSteps,
    Held,
    Retrying,
}

/// One measurement of one contender. A number is a history's size, as a multiple of `--history`.
#[derive(Clone, Copy, PartialEq)]
pub enum Trial {
    Backlog(Contender, Load),
    Latency(Contender),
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

impl Trial {
    pub fn contender(self) -> Contender {
        match self {
            Backlog(contender, _) | Latency(contender) | Kill(contender, _) => contender,
            _ => Oncebox,
        }
    }

    /// The others take too long for what a second figure would add, and run in the first round only.
    pub fn repeats(self) -> bool {
        matches!(self, Backlog(..) | Latency(_) | Grow(_) | Rebuild(1) | Snapshot | Group(_))
            || matches!(self, BadKeys(..) | BusyKey(..100_000) | SlowTenant | Overload(..) | Mail(_))
    }

    /// Its name in reports and in saved results.
    pub fn label(self) -> String {
        let detail = match self {
            Backlog(_, Instant(partitions)) => &format!("{partitions} partitions"),
            Backlog(_, Slow(partitions)) => &format!("20 ms, {partitions} partitions"),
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

const fn everyone(load: Load) -> [Trial; 4] {
    [Backlog(Ceiling, load), Backlog(Oncebox, load), Backlog(Spring, load), Backlog(SpringInbox, load)]
}

pub static SCENARIOS: &[Scenario] = &[
    scenario("instant", &everyone(Instant(4))),
    scenario("templated", &[BASELINE, Backlog(Oncebox, Templated)]),
    scenario("steps", &[BASELINE, Backlog(Oncebox, ThreeSteps)]),
    scenario("troubled", &[BASELINE, Backlog(Oncebox, Held), Backlog(Oncebox, Retrying)]),
    scenario("partitions-64", &everyone(Instant(64))),
    scenario("partitions-256", &[BASELINE, Backlog(Oncebox, Instant(256))]),
    // Spring makes one call at a time for each partition, so on 4 it could not pass 200 a second.
    scenario(
        "slow",
        &[
            Backlog(Ceiling, Slow(4)),
            Backlog(Oncebox, Slow(4)),
            Backlog(Spring, Slow(64)),
            Backlog(SpringInbox, Slow(64)),
        ],
    ),
    scenario("latency", &[Latency(Ceiling), Latency(Oncebox), Latency(Spring), Latency(SpringInbox)]),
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
        ],
    ),
];
