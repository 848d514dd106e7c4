//! One run: its clock, its queue of steps, and everything that they act on.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;

use super::{
    audit::Audit,
    checkers::{History, Time, Violation},
    configs::{Edition, RETENTION_MS, Retention},
    coverage::{Coverage, Seen},
    dossier::Dossier,
    group::Node,
    journal::Append,
    limits::Probe,
    lookups::Question,
    owner::{Input, Owner},
    plan::Plan,
    receiver::{Arrival, Receivers},
    source::{Row, RowId},
    webhooks::Delivery,
};
use crate::{
    config::Config,
    engine::{
        Subject,
        log::startup::Mark,
        memory::{MemoryBodies, MemoryJournal},
        sabotage,
    },
    model::{OperationKey, Record},
};

/// The true time at which every run starts, since 1970.
pub const START_MS: i64 = 1_800_000_000_000;
/// A run that has not come to rest this long after the calm never will.
const SETTLE_TIMEOUT_MS: u64 = 1_800_000;
const STEPS_MAX: u64 = 500_000;
/// So that a run gets some work done between its faults.
const DISRUPTIONS_MAX: u32 = 12;

/// One node's place at one shard: an index into `World::owners`.
pub type Seat = usize;

#[derive(Debug)]
pub enum Step {
    Insert,
    Resend,
    Snapshot,
    Land(Append),
    Arrive(Arrival),
    Ask(Question),
    /// An index into `World::deliveries`.
    Deliver(usize),
    Probe(Probe),
    /// For an owner, unless its process has died since.
    Input {
        seat: Seat,
        life: u32,
        input: Input,
    },
    Start {
        node: usize,
    },
    /// The group gives up on a silent node.
    Evict {
        node: usize,
        life: u32,
    },
    Regroup,
    Visit,
    Calm,
}

#[derive(Default)]
pub struct Shard {
    /// By offset.
    pub source: Vec<Option<(RowId, Record)>>,
    /// By the engine's offset, which for a file is only a count: the row, and its offset in the source.
    pub fed: BTreeMap<i64, (RowId, i64)>,
    pub journal: MemoryJournal,
    pub audit: Audit,
    pub bodies: MemoryBodies,
    /// Whose data the next owners will rewrite the journal without.
    pub erasures: Vec<Subject>,
    /// In the group's commit metadata.
    pub mark: Option<Mark>,
    /// The node that the group has given it to.
    pub assignee: usize,
}

pub struct World {
    pub plan: Plan,
    pub random: Rng,
    pub now_ms: u64,
    pub rows: Vec<Row>,
    /// By operation.
    pub row_of: Vec<RowId>,
    /// By operation.
    pub dossiers: Vec<Dossier>,
    /// The row and the part of each key that the journal has given to a saga.
    pub saga_keys: BTreeMap<OperationKey, (RowId, usize)>,
    /// By the history's webhook.
    pub deliveries: Vec<Delivery>,
    pub shards: Vec<Shard>,
    pub nodes: Vec<Node>,
    pub owners: Vec<Owner>,
    /// What a node runs once it starts again.
    pub edition: Edition,
    pub urls_changed: bool,
    pub receivers: Receivers,
    pub history: History,
    pub coverage: Coverage,
    pub violations: Vec<Violation>,
    pub finished: bool,
    pub tracing: bool,
    queue: BTreeMap<(u64, u64), Step>,
    scheduled: u64,
    moments: u64,
    disruptions: u32,
}

impl World {
    pub fn new(plan: Plan, random: Rng) -> Self {
        let mut world = Self {
            shards: (0..plan.shards).map(|_| Shard::default()).collect(),
            nodes: (0..plan.nodes).map(|_| Node::default()).collect(),
            owners: (0..plan.nodes * plan.shards).map(|_| Owner::default()).collect(),
            history: History { declared: plan.deployment.declared(), ..History::default() },
            plan,
            random,
            now_ms: 0,
            rows: Vec::new(),
            row_of: Vec::new(),
            dossiers: Vec::new(),
            saga_keys: BTreeMap::new(),
            deliveries: Vec::new(),
            edition: Edition::First,
            urls_changed: false,
            receivers: Receivers::default(),
            coverage: Coverage::default(),
            violations: Vec::new(),
            finished: false,
            tracing: false,
            queue: BTreeMap::new(),
            scheduled: 0,
            moments: 0,
            disruptions: 0,
        };
        world.lay_out();
        world
    }

    pub fn run(&mut self) {
        sabotage::ONE_ENTRY_PER_RECORD.set(self.plan.tiny_records);
        sabotage::PACK_AT_ONCE.set(self.plan.tiny_records);
        self.trace(format_args!("{:?}", self.plan));
        while !self.finished && self.violations.is_empty() {
            let next = self.queue.pop_first();
            let Some(((at_ms, _), step)) = next.filter(|((at_ms, order), _)| {
                *at_ms < self.plan.calm_ms + SETTLE_TIMEOUT_MS && *order < STEPS_MAX
            }) else {
                return self.give_up();
            };
            self.now_ms = at_ms;
            self.take(step);
            self.answer_alarms();
            if self.is_calm() {
                self.judge_if_at_rest();
            }
        }
    }

    pub fn after(&mut self, wait_ms: u64, step: Step) {
        self.scheduled += 1;
        self.queue.insert((self.now_ms + wait_ms, self.scheduled), step);
    }

    /// Nothing is on its way, though owners may have timers.
    pub fn is_quiet(&self) -> bool {
        self.queue.values().all(|step| matches!(step, Step::Input { input: Input::Wake(_), .. }))
    }

    pub fn is_calm(&self) -> bool {
        self.now_ms >= self.plan.calm_ms
    }

    /// Later than every moment before it, even within one millisecond.
    pub fn moment(&mut self) -> Time {
        self.moments += 1;
        Duration::from_millis(self.now_ms) + Duration::from_nanos(self.moments)
    }

    /// Whether this fault happens at this opportunity.
    pub fn strikes(&mut self, fault: Seen) -> bool {
        use Seen::*;
        let of_provider =
            matches!(fault, LookupFails | Tardy | ProviderFails | WebhookLate | WebhookTwice | WebhookNever);
        let disrupts = !of_provider && !matches!(fault, BadVerdict | LedgerLost | LedgerStale | ConfigEdit);
        let is_over = self.is_calm() || disrupts && self.disruptions >= DISRUPTIONS_MAX;
        let strikes = !is_over && self.random.u32(..1000) < self.plan.rate(fault);
        if strikes {
            self.disruptions += u32::from(disrupts);
            self.coverage.note(fault);
            self.trace(format_args!("! {fault:?}"));
        }
        strikes
    }

    /// Notes an injected fault that lasts until the end of `span_ms` from now.
    pub fn fault_for(&mut self, span_ms: u64) {
        let now = self.moment();
        self.history.faults.push(now..Duration::from_millis(self.now_ms + span_ms + 1));
    }

    /// A usual delay, or now and then one that outlasts a takeover.
    pub fn any_delay_ms(&mut self) -> u64 {
        let longest_ms = [10, 300, 6_000][self.random.usize(..3)];
        self.random.u64(1..longest_ms)
    }

    pub fn violate(&mut self, checker: &'static str, detail: String) {
        self.violations.push(Violation { checker, detail });
    }

    pub fn trace(&self, line: std::fmt::Arguments) {
        if self.tracing {
            println!("{:>7} {line}", self.now_ms);
        }
    }

    pub fn seat(&self, node: usize, shard: usize) -> Seat {
        node * self.plan.shards + shard
    }

    /// The node and the shard.
    pub fn place(&self, seat: Seat) -> (usize, usize) {
        (seat / self.plan.shards, seat % self.plan.shards)
    }

    pub fn config_of(&self, node: usize) -> Arc<Config> {
        self.nodes[node].config.clone().expect("the node is running")
    }

    fn lay_out(&mut self) {
        let Plan { nodes, shards, rows, calm_ms, from_file, skewed, deployment, .. } = self.plan;
        self.coverage.note_if(from_file, Seen::FileSource);
        self.coverage.note_if(skewed, Seen::ClockSkew);
        self.coverage.note_if(shards > nodes, Seen::SharedGate);
        for shard in 0..shards {
            self.shards[shard].assignee = self.random.usize(..nodes);
        }
        for node in 0..nodes {
            self.after(0, Step::Start { node });
        }
        self.coverage.note_if(deployment.day_long, Seen::DayLongOutage);
        self.after(calm_ms, Step::Calm);
        if self.plan.scripted {
            for _ in 0..rows {
                self.after(0, Step::Insert);
            }
            return;
        }
        // Rows come in bursts, so that several calls are out when a fault strikes.
        let mut at_ms = 0;
        for _ in 0..rows {
            if self.random.usize(..rows.max(4)) < 2 {
                at_ms = self.random.u64(..calm_ms * 3 / 4);
            }
            at_ms += self.random.u64(..10);
            self.after(at_ms, Step::Insert);
        }
        // A saga needs a person more often, and should get past one while faults last.
        let visits = (0..if deployment.saga.is_some() { 6 } else { 3 }).map(|_| Step::Visit);
        for step in [Step::Resend, Step::Resend].into_iter().chain(visits) {
            let at_ms = self.random.u64(..calm_ms);
            self.after(at_ms, step);
        }
        if deployment.retention != Retention::Long || self.random.u8(..10) == 0 {
            let at_ms = self.random.u64(RETENTION_MS.min(calm_ms - 1)..calm_ms);
            self.after(at_ms, Step::Snapshot);
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Insert => self.insert_row(),
            Step::Resend if !self.rows.is_empty() && self.strikes(Seen::Resend) => {
                let from = self.random.usize(..self.rows.len());
                self.send_again(from);
            }
            Step::Snapshot => {
                self.coverage.note(Seen::Snapshot);
                self.send_again(0);
            }
            Step::Land(append) => self.land(append),
            Step::Arrive(arrival) => self.arrive(arrival),
            Step::Ask(question) => self.look_up(question),
            Step::Deliver(delivery) => self.deliver_webhook(delivery),
            Step::Probe(probe) => self.probe(probe),
            Step::Input { seat, life, input } => self.hand_to_owner(seat, life, input),
            Step::Start { node } => self.start(node),
            Step::Evict { node, life } => self.evict(node, life),
            Step::Regroup => self.regroup(),
            Step::Visit => self.visit(),
            Step::Resend | Step::Calm => {}
        }
    }
}
