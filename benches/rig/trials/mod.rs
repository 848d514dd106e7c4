//! Runs one trial, with what earlier ones have prepared.

mod backlog;
mod history;
mod kill;
mod paced;

use std::{
    collections::{HashMap, hash_map::Entry},
    hash::Hash,
    ops::Range,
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
    results::{Figure, Figures},
    workload::{Body, with_resends},
};

/// How long a new JVM works before it is measured, in multiples of `--window`.
const WARM_UP_WINDOWS: Range<u64> = 5..12;

/// What takes too long to make for each trial.
#[derive(Default)]
pub struct Shared {
    jvms: HashMap<Contender, Process>,
    histories: HashMap<u64, History>,
    backlogs: HashMap<(i32, u64), Rc<Topic>>,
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
        Trial::Latency(_) => paced::latency(site, shared, contender),
        Trial::Idle => paced::idle(site),
        Trial::Retention => paced::retention(site),
        Trial::Fill(times) => Ok(shared.history(site, times)?.filling.clone()),
        Trial::Grow(times) => shared.history(site, times)?.grow(),
        Trial::Rebuild(times) => shared.history(site, times)?.rebuild(),
        Trial::Snapshot => shared.history(site, 1)?.snapshot(),
        Trial::Kill(_, contract) => kill::run(site, contender, contract),
    }
}

/// Until the compiler has done its work, which shows when a pass costs hardly less CPU than the one before.
fn warm_up(site: &'static Site, shared: &mut Shared, contender: Contender) -> Result<()> {
    let (began, mut last_cpu_us) = (Instant::now(), f64::INFINITY);
    loop {
        let cpu_us = backlog::drain(site, shared, contender, Load::Instant(4))?[&Figure::CpuUs];
        eprintln!("warming {}: {cpu_us:.0} CPU µs each", contender.title());
        let windows = began.elapsed().as_secs() / site.options.window;
        if windows >= WARM_UP_WINDOWS.end || windows >= WARM_UP_WINDOWS.start && cpu_us > 0.9 * last_cpu_us {
            return Ok(());
        }
        last_cpu_us = cpu_us;
    }
}

fn loaded_topic(site: &'static Site, partitions: i32, events: u64) -> Result<Topic> {
    let topic = site.kafka.topic(partitions)?;
    topic.load(with_resends(0..events), Body::Order)?;
    Ok(topic)
}

impl Shared {
    fn backlog(&mut self, site: &'static Site, partitions: i32, events: u64) -> Result<Rc<Topic>> {
        let make = || loaded_topic(site, partitions, events).map(Rc::new);
        made_once(&mut self.backlogs, (partitions, events), make).cloned()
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
