//! Trials of what many topics, many parked events and large records cost.

use std::time::Instant;

use serde_json::{Value, json};

use crate::{
    Result, Site,
    deployment::{Deployment, Setup},
    kafka::Topic,
    receiver::{Behaviour, Receiver},
    results::{Figure, Figures},
    steady::wait_for_count,
    workload::Body,
};

pub fn topics(site: &'static Site, count: i32, partitions: i32) -> Result<Figures> {
    let (topics, receiver) = (site.kafka.topics(count, partitions)?, Receiver::start(Behaviour::INSTANT)?);
    let mut deployment = Deployment::new(site, &topics)?;
    let start = |figure| {
        let began = Instant::now();
        let mut process = deployment.start(&receiver.url, Setup::plain(site))?;
        deployment.wait_for_shards(&mut process)?;
        let seconds = began.elapsed().as_secs_f64();
        process.terminate().map(|()| (figure, seconds))
    };
    [Figure::FirstStartSeconds, Figure::StartSeconds].into_iter().map(start).collect()
}

/// Each event is for a target that answers only 429, and is parked so that another workflow's could be read.
pub fn parked(site: &'static Site) -> Result<Figures> {
    const EVENTS: u64 = 500_000;
    let behaviour = Behaviour { ailing: Some((EVENTS, 429, 0)), ..Behaviour::INSTANT };
    let (topic, receiver) = (site.kafka.topic(4)?, Receiver::start(behaviour)?);
    topic.load(0..EVENTS, Body::Order)?;
    let edit = |config: &mut Value| {
        config["targets"]["other"] = config["targets"]["receiver"].clone();
        let step = json!({ "name": "call", "target": "other", "request": { "path": "/other" } });
        config["workflows"]["other"] = json!({ "match": { "type": "Other" }, "steps": [step] });
        // Each event is then ready by itself, which costs the most.
        config["decode"] = json!({ "key": "header:id" });
    };
    with_open(site, &topic, &receiver, EVENTS, edit)
}

/// Each has a Kafka key of its own, and a later event could cancel it.
pub fn waiting(site: &'static Site, count: u64) -> Result<Figures> {
    let (topic, receiver) = (site.kafka.topic(4)?, Receiver::start(Behaviour::INSTANT)?);
    topic.load(0..count, Body::Order)?;
    let edit = |config: &mut Value| {
        let wait = json!({ "name": "later", "wait": "3d", "unless": { "type": "Other" } });
        config["workflows"] =
            json!({ "remind": { "steps": [wait, { "name": "call", "target": "receiver" }] } });
        config["decode"] = json!({ "key": "header:id" });
    };
    with_open(site, &topic, &receiver, 2 * count, edit)
}

/// The memory until this many operations are open, and at a restart with them.
fn with_open(
    site: &'static Site,
    topic: &Topic,
    receiver: &Receiver,
    operations: u64,
    edit: fn(&mut Value),
) -> Result<Figures> {
    let mut deployment = Deployment::new(site, topic)?;
    let mut process = deployment.start_with(&receiver.url, Setup::plain(site), edit)?;
    wait_for_count("open operations", operations, || {
        process.check_running()?;
        Ok(deployment.metrics(["oncebox_operations{"])[0])
    })?;
    let mut figures = Figures::from([(Figure::PeakMib, process.peak_mib()?)]);
    process.terminate()?;

    let began = Instant::now();
    let mut process = deployment.start_with(&receiver.url, Setup::plain(site), edit)?;
    deployment.wait_for_shards(&mut process)?;
    figures.extend([
        (Figure::StartSeconds, began.elapsed().as_secs_f64()),
        (Figure::RestartPeakMib, process.peak_mib()?),
    ]);
    process.terminate().map(|()| figures)
}

pub fn compressed(site: &'static Site) -> Result<Figures> {
    const EVENTS: u64 = 15_000;
    let (topic, mut receiver) = (site.kafka.topic(4)?, Receiver::start(Behaviour::INSTANT)?);
    topic.load(0..EVENTS, Body::Zeros)?;
    let mut deployment = Deployment::new(site, &topic)?;
    let mut process = deployment.start(&receiver.url, Setup::plain(site))?;
    receiver.wait_for(EVENTS, &mut process)?;
    let figures = Figures::from([(Figure::PeakMib, process.peak_mib()?)]);
    process.terminate()?;
    receiver.counts()?.check(false).map(|()| figures)
}
