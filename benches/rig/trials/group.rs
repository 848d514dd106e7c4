//! Three instances on one backlog.

use serde_json::{Value, json};

use crate::{
    Result, Site,
    deployment::{Deployment, Setup},
    process::Process,
    receiver::{Behaviour, Receiver},
    results::{Figure, Figures},
    steady::{self, wait_until},
    workload::{Body, with_resends},
};

const INSTANCES: usize = 3;
const PARTITIONS: u64 = 6;

/// The group is formed first, and frozen while the topic is loaded.
pub fn drain(site: &'static Site, is_one_memory: bool) -> Result<Figures> {
    let (topic, mut receiver) = (site.kafka.topic(PARTITIONS as i32)?, Receiver::start(Behaviour::INSTANT)?);
    let first = Deployment::new(site, &topic)?;
    let mut members = (1..INSTANCES).map(|_| first.another_instance()).collect::<Result<Vec<_>>>()?;
    members.push(first);
    let edit = |config: &mut Value| {
        config["kafka"]["properties"] = json!({ "session.timeout.ms": 60_000 });
        if !is_one_memory {
            config["recognition"] = json!("partition");
        }
    };
    let start = |member: &mut Deployment| member.start_with(&receiver.url, Setup::plain(site), edit);
    let mut processes = members.iter_mut().map(start).collect::<Result<Vec<Process>>>()?;
    wait_until("an even deal", || {
        Ok(members.iter().all(|member| member.running_shards() == PARTITIONS / INSTANCES as u64))
    })?;
    processes.iter().for_each(|process| process.set_frozen(true));
    let loaded = topic.load(with_resends(0..site.options.events), Body::Order);
    processes.iter().for_each(|process| process.set_frozen(false));
    loaded?;
    let mut figures = steady::measure(&mut processes[0], site.options.events, None, || receiver.counts())?;
    figures.remove(&Figure::CpuUs);
    processes.iter_mut().try_for_each(Process::terminate)?;
    receiver.counts()?.check(false).map(|()| figures)
}
