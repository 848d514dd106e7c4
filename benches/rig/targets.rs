//! The performance targets, and how each is worked out from a scenario's figures.

use self::{Bound::*, Measure::*};
use crate::{
    contender::Contender::{self, *},
    deployment::Contract,
    plan::{BASELINE, Feature::*, Load, Load::*, STRONGEST_PEER, TUNED, Trial, Trial::*},
    results::{Figure, Figure::*, Results},
};

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Unset,
}

impl Bound {
    pub fn is_met_by(self, value: f64) -> Option<bool> {
        match self {
            AtLeast(bound) => Some(value >= bound),
            AtMost(bound) => Some(value <= bound),
            Unset => None,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Measure {
    Value(Figure, Trial),
    Ratio(Figure, Trial, Trial),
    /// Bytes of peak memory that the first trial has more, for each receipt that it has more.
    BytesPerExtraReceipt(Trial, Trial),
}

impl Measure {
    /// One value for each round, from that round's figures alone.
    pub fn values(self, results: &Results) -> Vec<f64> {
        let pairs = |one, other| results.rounds(one).iter().zip(results.rounds(other));
        match self {
            Value(figure, trial) => results.values(trial, figure),
            Ratio(figure, one, other) => pairs(one, other).map(|(a, b)| a[&figure] / b[&figure]).collect(),
            BytesPerExtraReceipt(one, other) => pairs(one, other)
                .map(|(a, b)| {
                    (a[&PeakMib] - b[&PeakMib]) * f64::from(1 << 20) / (a[&Receipts] - b[&Receipts])
                })
                .collect(),
        }
    }
}

const fn against(peer: Contender, load: Load) -> Measure {
    Ratio(Rate, Backlog(Oncebox, load), Backlog(peer, load))
}

const fn of_baseline(trial: Trial) -> Measure {
    Ratio(Rate, trial, BASELINE)
}

/// The scenario, what is measured and how, what it must reach, and the goal.
#[rustfmt::skip]
pub const TARGETS: &[(&str, &str, Measure, Bound, Bound)] = &[
    ("instant", "10,000 keys, against Spring with a batched inbox", against(SpringBatch, Instant(4)), AtLeast(1.0), AtLeast(1.3)),
    ("few-keys", "16 keys, against the same", against(SpringBatch, Keys(16)), AtLeast(1.5), AtLeast(2.3)),
    ("one-key", "One key, against the same", against(SpringBatch, Keys(1)), AtLeast(0.55), AtLeast(0.7)),
    ("batched", "100 events to a call, against the same", Ratio(Rate, Backlog(Oncebox, Batched), STRONGEST_PEER), AtLeast(3.0), AtLeast(6.0)),
    ("instant", "10,000 keys, against Bento", against(Bento, Instant(4)), AtLeast(2.0), Unset),
    ("instant", "10,000 keys, against the ceiling", against(Ceiling, Instant(4)), AtLeast(0.65), Unset),
    ("instant", "10,000 keys, against Spring with an inbox", against(SpringInbox, Instant(4)), AtLeast(4.0), Unset),
    ("instant", "10,000 keys, against plain Spring", against(Spring, Instant(4)), Unset, AtLeast(1.0)),
    ("slow", "20 ms receiver, 512 in flight, against the ceiling", against(Ceiling, Slow(4)), AtLeast(0.95), AtLeast(0.98)),
    ("partitions-64", "64 partitions against 4", of_baseline(Backlog(Oncebox, Instant(64))), AtLeast(0.85), AtLeast(0.95)),
    ("partitions-256", "256 partitions against 4", of_baseline(Backlog(Oncebox, Instant(256))), AtLeast(0.85), AtLeast(0.95)),
    ("sql", "A transactional SQL step, against pgbench", Ratio(Rate, Sql(Oncebox, 1), Sql(Pgbench, 1)), AtLeast(0.5), AtLeast(0.8)),
    ("sql", "The same with `batch`", Ratio(Rate, Sql(Oncebox, 100), Sql(Pgbench, 1)), AtLeast(2.0), AtLeast(4.0)),
    ("inbound", "Inbound events, against the Kafka path", of_baseline(Inbound), AtLeast(0.5), AtLeast(0.8)),
    ("https", "HTTPS with HTTP/2, against plain HTTP", of_baseline(Backlog(Oncebox, Secure)), Unset, Unset),
    ("mail", "Mail, against a client that only sends", Ratio(Rate, Mailing(Oncebox), Mailing(Ceiling)), Unset, Unset),
    ("formats", "Avro, against JSON", of_baseline(Using(Avro)), Unset, Unset),
    ("formats", "Protobuf, against JSON", of_baseline(Using(Protobuf)), Unset, Unset),
    ("formats", "Payloads of 10 KB, against 400 bytes", of_baseline(Using(Large(10))), Unset, Unset),
    ("formats", "Payloads of 100 KB, likewise", of_baseline(Using(Large(100))), Unset, Unset),
    ("decimals", "Decimal arithmetic, against pass-through", of_baseline(Using(Decimals)), Unset, Unset),
    ("lists", "Lists of 10 against single calls, in effects", of_baseline(Using(List(10))), Unset, Unset),
    ("lists", "Lists of 100, likewise", of_baseline(Using(List(100))), Unset, Unset),
    ("kafka-target", "A Kafka target, against HTTP", of_baseline(Using(KafkaTarget)), Unset, Unset),
    ("local-journal", "The local journal, against Kafka's", of_baseline(Using(LocalJournal)), Unset, Unset),
    ("templated", "Templated body, against pass-through", of_baseline(Backlog(Oncebox, Templated)), AtLeast(0.8), AtLeast(0.9)),
    ("steps", "Three steps against one, in effects", of_baseline(Backlog(Oncebox, ThreeSteps)), AtLeast(0.8), AtLeast(0.95)),
    ("snapshot", "Known events against new ones", of_baseline(Snapshot), AtLeast(3.0), AtLeast(10.0)),
    ("latency", "p99 at 1,000/s, against the ceiling's", Ratio(P99Ms, Latency(Oncebox), Latency(Ceiling)), AtMost(8.0), AtMost(3.0)),
    ("history", "Rate with 10 times the history", Ratio(Rate, Grow(10), Grow(1)), AtLeast(0.85), Unset),
    ("history-40m", "Rate with 100 times the history", Ratio(Rate, Grow(100), Grow(1)), Unset, AtLeast(1.0)),
    ("rebuild", "Ledger rebuild against processing", of_baseline(Rebuild(1)), AtLeast(10.0), AtLeast(50.0)),
    ("troubled", "Other keys' rate with 1% held", of_baseline(Backlog(Oncebox, Load::Held)), AtLeast(0.9), AtLeast(1.0)),
    ("troubled", "Other keys' rate with 1% retrying", of_baseline(Backlog(Oncebox, Retrying)), AtLeast(0.9), AtLeast(1.0)),
    ("history", "Peak MiB over the small history's events", Value(PeakMib, Fill(1)), AtMost(200.0), Unset),
    ("history", "Bytes of memory per extra receipt, while filling", BytesPerExtraReceipt(Fill(10), Fill(1)), AtMost(64.0), AtMost(16.0)),
    ("history", "Bytes of memory per extra receipt, after a restart", BytesPerExtraReceipt(Grow(10), Grow(1)), AtMost(64.0), AtMost(16.0)),
    ("history-40m", "The same with 100 times the history", BytesPerExtraReceipt(Grow(100), Grow(1)), AtMost(4.0), AtMost(2.0)),
    ("history-40m", "Start-up with 100 times the history", Ratio(StartSeconds, Grow(100), Grow(1)), AtMost(1.5), AtMost(1.0)),
    ("history-40m", "A search by ID, likewise", Ratio(IdSearchMs, Grow(100), Grow(1)), AtMost(2.0), AtMost(1.0)),
    ("history-40m", "A search by key, likewise", Ratio(KeySearchMs, Grow(100), Grow(1)), AtMost(2.0), AtMost(1.0)),
    ("history-40m", "Showing an event, likewise", Ratio(ShowMs, Grow(100), Grow(1)), AtMost(2.0), AtMost(1.0)),
    ("history-40m", "The latest page of the audit trail, likewise", Ratio(AuditMs, Grow(100), Grow(1)), AtMost(2.0), AtMost(1.0)),
    ("history-40m", "From an assignment to its effects, likewise", Ratio(TakeoverSeconds, Takeover(100), Takeover(1)), AtMost(2.0), AtMost(1.0)),
    ("group", "Three instances, against the same with each partition apart", Ratio(Rate, Group(true), Group(false)), AtLeast(0.85), AtLeast(1.0)),
    ("lag", "Peak memory with 10 times the backlog", Ratio(PeakMib, DeepLag, BASELINE), AtMost(1.1), Unset),
    ("bad-keys", "Longest wait in ms behind 20 declined cards", Value(LongestWaitMs, BadKeys(20, 402)), AtMost(2000.0), Unset),
    ("bad-keys", "The same behind 300 keys that get 401", Value(LongestWaitMs, BadKeys(300, 401)), AtMost(2000.0), Unset),
    ("bad-keys", "The same behind 100 keys that get 403", Value(LongestWaitMs, BadKeys(100, 403)), AtMost(2000.0), Unset),
    ("bad-keys", "The same behind 20 keys that get 500", Value(LongestWaitMs, BadKeys(20, 500)), AtMost(2000.0), Unset),
    ("busy-key", "Longest wait in ms right behind 20,000 events of one key", Value(LongestWaitMs, BusyKey(20_000)), AtMost(2000.0), Unset),
    ("busy-key", "The same right behind a million", Value(LongestWaitMs, BusyKey(1_000_000)), AtMost(2000.0), Unset),
    ("busy-key", "The same once the million has been read", Value(LaterWaitMs, BusyKey(1_000_000)), AtMost(2000.0), Unset),
    ("slow-tenant", "Longest wait in ms of the other tenants", Value(LongestWaitMs, SlowTenant), AtMost(1000.0), Unset),
    ("overload", "Held by a keyless target's 503", Value(Figure::Held, Overload(Contract::Neither, 503, 64)), AtMost(30.0), Unset),
    ("overload", "Its rate, against concurrency 20", Ratio(Rate, Overload(Contract::Neither, 503, 64), TUNED), AtLeast(0.7), Unset),
    ("overload", "The same with 429", Ratio(Rate, Overload(Contract::Neither, 429, 64), TUNED), AtLeast(0.8), Unset),
    ("overload", "The same with a key", Ratio(Rate, Overload(Contract::Key, 503, 64), TUNED), AtLeast(0.8), Unset),
    ("overload", "Mail over 3 connections, against concurrency 3", Ratio(Rate, Mail(8), Mail(3)), AtLeast(0.7), Unset),
    ("topics", "First start of 300 topics, against 300 partitions", Ratio(FirstStartSeconds, Topics(300, 1), Topics(1, 300)), AtMost(2.0), Unset),
    ("topics", "The same for a restart", Ratio(StartSeconds, Topics(300, 1), Topics(1, 300)), AtMost(2.0), Unset),
    ("parked", "Peak MiB with 500,000 parked events", Value(PeakMib, Parked), AtMost(300.0), Unset),
    ("parked", "The same at a restart", Value(RestartPeakMib, Parked), AtMost(300.0), Unset),
    ("compressed", "Peak MiB with 200 KB records of zeros", Value(PeakMib, Compressed), AtMost(500.0), Unset),
    ("idle", "Idle, in % of a core", Value(CorePercent, Idle), AtMost(1.0), Unset),
    ("history-40m", "Bytes of ledger per receipt", Value(ReceiptBytes, Fill(100)), AtMost(80.0), AtMost(40.0)),
    ("retention", "Ledger's growth under retention, where 2 is unchecked", Value(LedgerGrowth, Retention), AtMost(1.25), Unset),
    ("retention", "Journal's growth under retention, likewise", Value(JournalGrowth, Retention), AtMost(1.25), Unset),
];
