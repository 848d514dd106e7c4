//! Trials in which events come at a set rate, or not at all.

use std::{
    thread::{scope, sleep},
    time::{Duration, Instant},
};

use super::{Shared, loaded_topic};
use crate::{
    Result, Site,
    contender::{Contender, Entrant},
    deployment::{Deployment, Setup},
    receiver::{Behaviour, Receiver},
    results::{Figure, Figures},
    workload::Body,
};

/// Enough to reach every partition, so that their effects show that the contender is up.
const OPENING_EVENTS: u64 = 1000;
const LATENCY_RATE: u32 = 1000;
const RETENTION_RATE: u32 = 5000;

pub fn latency(
    site: &'static Site,
    shared: &mut Shared,
    contender: Contender,
    behaviour: Behaviour,
) -> Result<Figures> {
    let (topic, mut receiver) =
        (loaded_topic(site, 4, OPENING_EVENTS)?, Receiver::start_at(site, behaviour)?);
    let mut entrant = Entrant::new(site, contender, &topic, Setup::plain(site))?;
    let mut process = entrant.start(&receiver.url, shared.jvms.remove(&contender))?;
    receiver.wait_for(OPENING_EVENTS, &mut process)?;
    // The first second is not timed: the producer is connecting.
    let timed_from = OPENING_EVENTS + u64::from(LATENCY_RATE);
    let end = timed_from + (site.options.window + 1) * u64::from(LATENCY_RATE);
    let cpu_before = process.cpu_seconds()?;
    let body = |number| if number < timed_from { Body::Order } else { Body::TimedOrder };
    topic.trickle(OPENING_EVENTS..end, LATENCY_RATE, body)?;
    receiver.wait_for(end, &mut process)?;
    let mut delays_us = receiver.delays_us()?;
    delays_us.sort_unstable();
    let percentile = |percent: usize| delays_us[delays_us.len() * percent / 100] as f64 / 1000.0;
    let figures = Figures::from([
        (Figure::P50Ms, percentile(50)),
        (Figure::P99Ms, percentile(99)),
        (Figure::CpuUs, (process.cpu_seconds()? - cpu_before) * 1e6 / (end - OPENING_EVENTS) as f64),
        (Figure::PeakMib, process.peak_mib()?),
    ]);
    shared.keep_jvm(contender, entrant.stop(process)?);
    contender.check(receiver.counts()?)?;
    Ok(figures)
}

pub fn idle(site: &'static Site) -> Result<Figures> {
    let (topic, mut receiver) =
        (loaded_topic(site, 4, OPENING_EVENTS)?, Receiver::start(Behaviour::INSTANT)?);
    let mut deployment = Deployment::new(site, &topic)?;
    let mut process = deployment.start(&receiver.url, Setup::plain(site))?;
    receiver.wait_for(OPENING_EVENTS, &mut process)?;
    // The ledger is written, and offsets are committed, about a second after the last effect.
    sleep(Duration::from_secs(2));
    let (began, cpu_before) = (Instant::now(), process.cpu_seconds()?);
    sleep(Duration::from_secs(2 * site.options.window));
    let cores = (process.cpu_seconds()? - cpu_before) / began.elapsed().as_secs_f64();
    let figures =
        Figures::from([(Figure::CorePercent, 100.0 * cores), (Figure::PeakMib, process.peak_mib()?)]);
    process.terminate()?;
    receiver.counts()?.check(false)?;
    Ok(figures)
}

/// Steady load for eight retention windows. What is kept whole doubles from the first four to the last four.
pub fn retention(site: &'static Site) -> Result<Figures> {
    let (topic, mut receiver) = (site.kafka.topic(4)?, Receiver::start(Behaviour::INSTANT)?);
    let (window, mut deployment) = (site.options.window, Deployment::new(site, &topic)?);
    let mut process =
        deployment.start(&receiver.url, Setup { retention_s: Some(window), ..Setup::plain(site) })?;
    deployment.wait_for_shards(&mut process)?;
    let (events, mut sizes) = (8 * window * u64::from(RETENTION_RATE), Vec::new());
    scope(|scope| {
        let sending = scope.spawn(|| topic.trickle(0..events, RETENTION_RATE, |_| Body::Order));
        while !sending.is_finished() {
            sizes.push([
                deployment.ledger_bytes()?,
                deployment.journal_records()? as u64,
                deployment.receipts(),
            ]);
            sleep(Duration::from_millis(250));
        }
        sending.join().expect("no panic")
    })?;
    receiver.wait_for(events, &mut process)?;
    process.terminate()?;
    receiver.counts()?.check(false)?;
    let (early, late) = sizes.split_at(sizes.len() / 2);
    let most = |half: &[[u64; 3]], of: usize| half.iter().map(|sizes| sizes[of]).max().unwrap_or(0) as f64;
    Ok(Figures::from([
        (Figure::LedgerMib, most(late, 0) / f64::from(1 << 20)),
        (Figure::LedgerGrowth, most(late, 0) / most(early, 0)),
        (Figure::JournalGrowth, most(late, 1) / most(early, 1)),
        (Figure::Receipts, most(late, 2)),
    ]))
}
