//! Runs one trial, with what earlier ones have prepared.

mod backlog;
mod commands;
mod features;
mod flow;
mod footprint;
mod group;
mod history;
mod inbound;
mod kill;
pub mod mail;
mod paced;
mod sql;

use std::{
    collections::{HashMap, hash_map::Entry},
    hash::Hash,
    rc::Rc,
    time::Instant,
};

use self::history::History;
use crate::{
    Result, Site,
    contender::Contender,
    kafka::Topic,
    plan::{Load, Trial},
    process::Process,
    receiver::Behaviour,
    results::Figures,
    workload::{Body, with_resends},
};

/// The longest that a new JVM works before it is measured, in multiples of `--window`.
const WARM_UP_WINDOWS: u64 = 15;

/// What takes too long to make for each trial.
#[derive(Default)]
pub struct Shared {
    jvms: HashMap<Contender, Process>,
    histories: HashMap<u64, History>,
    backlogs: HashMap<(i32, u64, u64, Body), Rc<Topic>>,
}

pub fn run(site: &'static Site, shared: &mut Shared, trial: Trial) -> Result<Figures> {
    std::fs::create_dir_all(&site.options.out)?;
    let contender = trial.contender();
    if contender.is_spring() && !shared.jvms.contains_key(&contender) && !matches!(trial, Trial::Kill(..)) {
        warm_up(site, shared, contender)?;
    }
    match trial {
        Trial::Backlog(_, load) => backlog::drain(site, shared, contender, load),
        Trial::DeepLag => backlog::deep_lag(site),
        Trial::Latency(_) => paced::latency(site, shared, contender, Behaviour::INSTANT),
        Trial::SecureLatency => {
            paced::latency(site, shared, contender, Behaviour { is_secure: true, ..Behaviour::INSTANT })
        }
        Trial::Sql(Contender::Pgbench, rows) => sql::pgbench(site, rows),
        Trial::Sql(_, rows) => sql::drain(site, shared, rows),
        Trial::Using(feature) => features::drain(site, shared, feature),
        Trial::Mailing(Contender::Oncebox) => mail::drain(site, shared),
        Trial::Mailing(_) => mail::plain_client(site),
        Trial::Commands(events) => commands::time(site, events),
        Trial::Inbound => inbound::post(site),
        Trial::Idle => paced::idle(site),
        Trial::Retention => paced::retention(site),
        Trial::Fill(times) => Ok(shared.history(site, times)?.filling.clone()),
        Trial::Grow(times) => shared.history(site, times)?.grow(),
        Trial::Rebuild(times) => shared.history(site, times)?.rebuild(),
        Trial::Takeover(times) => shared.history(site, times)?.take_over(),
        Trial::Group(is_one_memory) => group::drain(site, is_one_memory),
        Trial::Snapshot => shared.history(site, 1)?.snapshot(),
        Trial::Kill(_, contract) => kill::run(site, contender, contract),
        Trial::BadKeys(keys, status) => flow::bad_keys(site, keys, status),
        Trial::BusyKey(events) => flow::busy_key(site, events),
        Trial::SlowTenant => flow::slow_tenant(site),
        Trial::Overload(contract, status, concurrency) => flow::overload(site, contract, status, concurrency),
        Trial::Mail(concurrency) => flow::mail(site, concurrency),
        Trial::Topics(topics, partitions) => footprint::topics(site, topics, partitions),
        Trial::Waiting(count) => footprint::waiting(site, count),
        Trial::Parked => footprint::parked(site),
        Trial::Compressed => footprint::compressed(site),
    }
}

/// Until the optimising compiler takes under a tenth of a pass's CPU time.
fn warm_up(site: &'static Site, shared: &mut Shared, contender: Contender) -> Result<()> {
    let (began, mut before) = (Instant::now(), (0.0, 0.0));
    loop {
        backlog::drain(site, shared, contender, Load::Instant(4))?;
        let jvm = &shared.jvms[&contender];
        let spent = (jvm.cpu_seconds_of_threads("C2 Compiler")?, jvm.cpu_seconds()?);
        let compiling = (spent.0 - before.0) / (spent.1 - before.1);
        eprintln!(
            "warming {}: {:.0}% of its CPU time went on compiling",
            contender.title(),
            100.0 * compiling
        );
        if compiling < 0.1 || began.elapsed().as_secs() >= WARM_UP_WINDOWS * site.options.window {
            return Ok(());
        }
        before = spent;
    }
}

fn loaded_topic(site: &'static Site, partitions: i32, events: u64) -> Result<Topic> {
    let topic = site.kafka.topic(partitions)?;
    topic.load(with_resends(0..events), Body::Order)?;
    Ok(topic)
}

impl Shared {
    fn backlog(
        &mut self,
        site: &'static Site,
        partitions: i32,
        keys: u64,
        events: u64,
        body: Body,
    ) -> Result<Rc<Topic>> {
        let make = || {
            let mut topic = site.kafka.topic(partitions)?;
            topic.keys = keys;
            topic.load(with_resends(0..events), body).map(|()| Rc::new(topic))
        };
        made_once(&mut self.backlogs, (partitions, keys, events, body), make).cloned()
    }

    fn history(&mut self, site: &'static Site, times: u64) -> Result<&mut History> {
        made_once(&mut self.histories, times, || History::fill(site, times))
    }

    fn keep_jvm(&mut self, contender: Contender, jvm: Option<Process>) {
        self.jvms.extend(jvm.map(|jvm| (contender, jvm)));
    }
}

fn made_once<K: Eq + Hash, V>(
    made: &mut HashMap<K, V>,
    key: K,
    make: impl FnOnce() -> Result<V>,
) -> Result<&mut V> {
    Ok(match made.entry(key) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(make()?),
    })
}
