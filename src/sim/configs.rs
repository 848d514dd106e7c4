//! The deployments that the simulator runs, and the edits that people make to them.

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, LazyLock},
    time::Duration,
};

use parking_lot::Mutex;

use super::{
    checkers::Declared,
    saga::{self, SAGA, Saga, VALID_FOR_MS},
};
use crate::config::Config;

pub const TIMEOUT_MS: u64 = 1_000;
pub const LAG_MS: u64 = 2_000;
pub const DEADLINE_MS: u64 = 6_000;
pub const HOUR_MS: u64 = 3_600_000;
/// Between two calls of a guarded deployment to one target.
pub const PACE_MS: u64 = 100;
pub const LOOKUP_ATTEMPTS: usize = 3;
/// How long after its claim the engine lets a call leave.
const SEND_WITHIN_MS: u64 = 3_000;
/// Longer than any key window below by more than the clocks differ.
pub const RETENTION_MS: u64 = 24_000;
/// A tenth of the shortest key window below.
pub const CLOCK_MARGIN_MS: i64 = 1_000;
/// Between the first edition's `limits.record` and that of [`Edition::Templates`].
pub const OVERSIZE_BYTES: usize = 1_100;

pub struct Flow {
    pub target: &'static str,
    pub types: &'static [&'static str],
    /// 0 is the shared order.
    pub group: Option<u32>,
}

/// Workflow `w<index>` sends to `/<index>/<row>`.
pub const FLOWS: [Flow; 6] = [
    Flow { target: "keyed", types: &["Paid", "Placed"], group: Some(0) },
    Flow { target: "natural", types: &["Moved"], group: Some(0) },
    Flow { target: "keyless", types: &["Shipped"], group: Some(0) },
    Flow { target: "keyless", types: &["Placed", "Viewed"], group: Some(1) },
    Flow { target: "keyed", types: &["Viewed"], group: None },
    Flow { target: "added", types: &["Paid", "Ignored"], group: Some(0) },
];
/// Only [`Edition::Added`] has this workflow and its target.
pub const ADDED_FLOW: usize = 5;
const FAILS_ON_REJECT: usize = 3;
/// Where there are lookups, these have one in every edition.
pub const ASKING_FLOWS: [usize; 3] = [0, LOOKS_FIRST, 3];
pub const LOOKS_FIRST: usize = 1;
/// Has a lookup only in [`Edition::Templates`] and [`Edition::Added`].
pub const GAINS_LOOKUP: usize = 2;
/// Where there are confirmations, these wait for theirs.
const WAITING_FLOWS: [usize; 6] = [0, 1, 3, SAGA, SAGA + 1, SAGA + saga::STEPS];
const LOSES_CONFIRM: usize = 3;
pub const TYPES: [&str; 6] = ["Paid", "Placed", "Moved", "Shipped", "Viewed", "Ignored"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Retention {
    Long,
    ShortAndHold,
    ShortAndSkip,
}

/// What the providers offer for settling doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Evidence {
    None,
    Lookups,
    Confirmations,
    Both,
    /// Both, from providers that may answer 500 and carry the request out much later.
    Tardy,
}

impl Evidence {
    pub fn has_lookups(self) -> bool {
        !matches!(self, Self::None | Self::Confirmations)
    }
}

/// What stays the same throughout a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Deployment {
    pub retention: Retention,
    pub small_parking_cap: bool,
    /// One permit a target and three attempts.
    pub frugal: bool,
    pub evidence: Evidence,
    /// Targets have a probe and a rate, and two failures pause a target or a workflow.
    pub guarded: bool,
    /// The first edition's key window is a real 24 hours, not 20 seconds.
    pub day_long: bool,
    /// A rejection at the keyed target fails its run, and so lets the key's next event go.
    pub declines: bool,
    /// It takes the place of every workflow but those of `Paid`.
    pub saga: Option<Saga>,
}

impl Deployment {
    pub fn declared(self) -> Declared {
        Declared {
            timeout: Duration::from_millis(TIMEOUT_MS),
            lag: Duration::from_millis(LAG_MS),
            attempts: if self.frugal { 3 } else { 25 },
            lookups: LOOKUP_ATTEMPTS,
            deadline: Duration::from_millis(DEADLINE_MS - CLOCK_MARGIN_MS as u64),
            freshness: Duration::from_millis(SEND_WITHIN_MS + TIMEOUT_MS + VALID_FOR_MS + SEND_WITHIN_MS),
            memory: (self.retention != Retention::Long)
                .then(|| Duration::from_millis(RETENTION_MS - CLOCK_MARGIN_MS as u64)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::VariantArray)]
pub enum Edition {
    First,
    /// Other bodies, which need no `amount` and carry a mark that lookups ask for; a higher record limit.
    Templates,
    Urls,
    /// A shorter key window; the natural target loses its contract and the keyless one gains one.
    Contracts,
    LongerWindow,
    Added,
    /// An ordering group has another name, and its workflow no `confirm`.
    Regrouped,
}

/// Each is parsed once.
pub fn config(deployment: Deployment, edition: Edition) -> Arc<Config> {
    type Parsed = HashMap<(Deployment, Edition), Arc<Config>>;
    static PARSED: LazyLock<Mutex<Parsed>> = LazyLock::new(Mutex::default);
    let parse = || Config::parse(&yaml(deployment, edition), Path::new("sim.yaml"), &|_| None).unwrap();
    PARSED.lock().entry((deployment, edition)).or_insert_with(|| Arc::new(parse())).clone()
}

fn yaml(deployment: Deployment, edition: Edition) -> String {
    let (scale, deadline) = if deployment.day_long { (24 * 3600 / 20, "12h") } else { (1, "60s") };
    let key = |seconds: u32| format!("{{ header: Idempotency-Key, window: {}s }}", seconds * scale);
    let (pause_after, guards) = match deployment.guarded {
        true => (2, format!("probe: {{ path: /health }}\n    rate: 1/{PACE_MS}ms")),
        false => (5, String::new()),
    };
    let [keyed, natural, keyless] = match edition {
        Edition::Contracts => [key(10), "none".into(), key(20)],
        Edition::LongerWindow => [key(22), "natural".into(), "none".into()],
        _ => [key(20), "natural".into(), "none".into()],
    };
    let host = if edition == Edition::Urls { "new" } else { "old" };
    let (concurrency, attempts) = (if deployment.frugal { 1 } else { 4 }, deployment.declared().attempts);
    let has = |target: &str| target != "added" || edition == Edition::Added;
    let mut text =
        String::from("name: sim\nwebhooks: { endpoints: { hooks: { verify: github, secret: s } } }\n");
    text += "targets:\n";
    for (name, contract) in [("added", key(20)), ("keyed", keyed), ("natural", natural), ("keyless", keyless)]
    {
        if has(name) {
            text += &format!(
                "  {name}:
    type: http
    url: http://{name}.{host}.invalid
    timeout: {TIMEOUT_MS}ms
    concurrency: {concurrency}
    idempotency: {contract}
    pause_after: {pause_after}
    {guards}
    retry: {{ attempts: {attempts}, initial: 400ms, max: 6s, deadline: {deadline} }}\n"
            );
        }
    }
    let (field, record_bytes) = if edition == Edition::Templates { ("row", 4096) } else { ("amount", 1024) };
    text += "workflows:\n";
    let is_run =
        |flow: &Flow| has(flow.target) && (deployment.saga.is_none() || flow.types.contains(&"Paid"));
    for (index, Flow { target, types, group }) in FLOWS.iter().enumerate().filter(|(_, flow)| is_run(flow)) {
        let ordering = match group {
            Some(0) => String::new(),
            Some(_) if edition == Edition::Regrouped => "ordering: renamed".into(),
            Some(group) => format!("ordering: group{group}"),
            None => "ordering: none".into(),
        };
        let on_reject =
            if index == FAILS_ON_REJECT || index == 0 && deployment.declines { "fail" } else { "hold" };
        text += &format!(
            "  w{index}:
    {ordering}
    pause_after: {pause_after}
    match: {{ type: {types:?} }}
    steps:
      - name: call
        target: {target}
        on_reject: {on_reject}
        request:
          path: '/{index}/{{{{ event.payload.row }}}}'
          json: {{ {field}: '{{{{ event.payload.{field} }}}}' }}\n"
        );
        if index != ADDED_FLOW {
            text += &evidence_yaml(deployment, edition, index);
        }
    }
    text.extend(deployment.saga.map(|kind| saga::yaml(kind, deployment, edition, pause_after)));
    let parked = if deployment.small_parking_cap { "3KiB" } else { "1MiB" };
    text += &format!("limits: {{ record: {record_bytes}, parked: {parked} }}\n");
    text + &match deployment.retention {
        Retention::Long => String::new(),
        Retention::ShortAndHold => format!("retention: {{ window: {RETENTION_MS}ms, expired: hold }}\n"),
        Retention::ShortAndSkip => format!("retention: {{ window: {RETENTION_MS}ms, expired: skip }}\n"),
    }
}

/// A step's `lookup`, `confirm` and `rules`.
pub fn evidence_yaml(deployment: Deployment, edition: Edition, flow: usize) -> String {
    let (evidence, mut text) = (deployment.evidence, String::new());
    let is_gained = flow == GAINS_LOOKUP && matches!(edition, Edition::Templates | Edition::Added);
    if evidence.has_lookups() && (ASKING_FLOWS.contains(&flow) || is_gained || flow >= SAGA) {
        let by = if edition == Edition::Templates { "mark" } else { "path" };
        let (before_send, recheck) = (flow == LOOKS_FIRST, if deployment.day_long { "2h" } else { "3s" });
        let question = match flow {
            SAGA.. => "path: /saga/there\n          outputs: { id: response.json.id }".to_owned(),
            _ => format!("path: '/{flow}/{{{{ event.payload.row }}}}/{by}'"),
        };
        text += &format!(
            "        lookup:
          {question}
          found: response.status == 200
          absent: response.status == 404
          lag: {LAG_MS}ms
          before_send: {before_send}
          attempts: {LOOKUP_ATTEMPTS}
          initial: 300ms
          recheck: {recheck}\n"
        );
    }
    let is_lost = flow == LOSES_CONFIRM && edition == Edition::Regrouped;
    if !matches!(evidence, Evidence::None | Evidence::Lookups) && !is_lost {
        let wait = WAITING_FLOWS.contains(&flow);
        text += &format!(
            "        confirm: {{ webhook: hooks, wait: {wait}, deadline: {DEADLINE_MS}ms, \
             operation: webhook.json.key, succeeded: webhook.json.ok }}\n"
        );
    }
    if evidence == Evidence::Tardy {
        text += "        rules: [{ status: 500, verdict: unknown, may_land_later: true }]\n";
    }
    text
}
