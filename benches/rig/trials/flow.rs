//! Trials in which one key, one tenant or the receiver's capacity could keep the rest back.

use std::ops::Range;

use serde_json::{Value, json};

use super::mail::use_mail;
use crate::{
    Result, Site,
    deployment::{Contract, Deployment, Setup},
    kafka::Topic,
    process::Process,
    receiver::{Behaviour, Receiver},
    results::{Figure, Figures},
    steady::{wait_for_count, wait_until},
    workload::Body,
};

const DEFAULT_CONCURRENCY: u32 = 64;
const USUAL: Behaviour = Behaviour { delay_ms: 20, ..Behaviour::INSTANT };
const HEALTHY_RATE: u32 = 1000;

/// A running Oncebox, on a topic that is still empty.
struct Stage {
    process: Process,
    deployment: Deployment,
    receiver: Receiver,
    topic: Topic,
}

impl Stage {
    fn start(
        site: &'static Site,
        behaviour: Behaviour,
        setup: Setup,
        edit: impl FnOnce(&mut Value),
    ) -> Result<Self> {
        let (topic, receiver) = (site.kafka.topic(4)?, Receiver::start(behaviour)?);
        let mut deployment = Deployment::new(site, &topic)?;
        let mut process = deployment.start_with(&receiver.url, setup, edit)?;
        deployment.wait_for_shards(&mut process)?;
        Ok(Self { process, deployment, receiver, topic })
    }

    /// From producing to arrival, of these events, which come at a steady rate.
    fn longest_wait_ms(&mut self, numbers: Range<u64>) -> Result<f64> {
        let before = self.receiver.delays_us()?.len();
        self.topic.trickle(numbers.clone(), HEALTHY_RATE, |_| Body::TimedOrder)?;
        wait_until("the healthy events", || {
            Ok(self.receiver.delays_us()?.len() >= before + numbers.clone().count())
        })?;
        Ok(self.receiver.delays_us()?[before..]
            .iter()
            .max()
            .map_or(0.0, |delay_us| *delay_us as f64 / 1000.0))
    }

    /// From the first effect to the last, with the held events counted as not done.
    fn drain(&mut self, events: u64) -> Result<Figures> {
        self.topic.load(0..events, Body::Order)?;
        let (mut first, mut last, mut held) = (None, self.receiver.counts()?, 0);
        wait_for_count("every event's end", events, || {
            let counts = self.receiver.counts()?;
            first = first.or((counts.distinct > 0).then_some(counts));
            if counts.distinct > last.distinct {
                last = counts;
            } else {
                [held] = self.deployment.metrics([r#"oncebox_operations{state="held"}"#]);
            }
            Ok(counts.distinct + held)
        })?;
        let first = first.ok_or("no effect")?;
        let rate = (last.distinct - first.distinct) as f64 / (last.seconds - first.seconds);
        self.finish(Figures::from([(Figure::Rate, rate), (Figure::Held, (events - last.distinct) as f64)]))
    }

    /// Keys do not take turns here, so the receiver cannot judge their order.
    fn finish(&mut self, mut figures: Figures) -> Result<Figures> {
        figures.insert(Figure::PeakMib, self.process.peak_mib()?);
        self.process.terminate()?;
        match self.receiver.counts()?.repeated {
            0 => Ok(figures),
            repeated => Err(format!("{repeated} repeated").into()),
        }
    }
}

fn defaults(site: &Site) -> Setup {
    Setup { concurrency: DEFAULT_CONCURRENCY, ..Setup::plain(site) }
}

pub fn bad_keys(site: &'static Site, keys: u64, status: u16) -> Result<Figures> {
    let behaviour = Behaviour { ailing: Some((keys, status, USUAL.delay_ms)), ..USUAL };
    let mut stage = Stage::start(site, behaviour, defaults(site), |config| {
        config["workflows"]["paid"]["steps"][0]["on_reject"] = json!("fail");
    })?;
    stage.topic.load(0..keys, Body::Order)?;
    wait_until("a pause, or every rejection", || {
        let [paused, failed] =
            stage.deployment.metrics(["oncebox_target_paused{", r#"oncebox_operations{state="failed"}"#]);
        Ok(paused > 0 || failed == keys)
    })?;
    let wait_ms = stage.longest_wait_ms(keys..keys + 3000)?;
    stage.finish(Figures::from([(Figure::LongestWaitMs, wait_ms)]))
}

pub fn busy_key(site: &'static Site, events: u64) -> Result<Figures> {
    let mut stage = Stage::start(site, USUAL, defaults(site), |_| {})?;
    stage.topic.load(0..events, Body::BusyKeyOrder)?;
    let at_once_ms = stage.longest_wait_ms(events..events + 200)?;
    let later_ms = stage.longest_wait_ms(events + 200..events + 400)?;
    stage.finish(Figures::from([(Figure::LongestWaitMs, at_once_ms), (Figure::LaterWaitMs, later_ms)]))
}

/// The slow tenant's calls take 3 s, and it has more events than are read ahead.
pub fn slow_tenant(site: &'static Site) -> Result<Figures> {
    const SLOW: u64 = 9000;
    let mut stage = Stage::start(
        site,
        Behaviour { ailing: Some((SLOW, 200, 3000)), ..USUAL },
        defaults(site),
        |config| {
            config["targets"]["receiver"]["fair_by"] =
                json!(format!("0 if event.payload.n < {SLOW} else event.payload.n"));
        },
    )?;
    stage.topic.load(0..SLOW, Body::Order)?;
    let wait_ms = stage.longest_wait_ms(SLOW..SLOW + 499)?;
    stage.finish(Figures::from([(Figure::LongestWaitMs, wait_ms)]))
}

pub fn overload(site: &'static Site, contract: Contract, status: u16, concurrency: u32) -> Result<Figures> {
    let setup = Setup { concurrency, contract, ..Setup::plain(site) };
    Stage::start(site, Behaviour { capacity: Some((20, status)), ..USUAL }, setup, |_| {})?.drain(5000)
}

pub fn mail(site: &'static Site, concurrency: u32) -> Result<Figures> {
    let behaviour = Behaviour { capacity: Some((3, 421)), is_mail: true, ..USUAL };
    let setup = Setup { concurrency, contract: Contract::Neither, ..Setup::plain(site) };
    Stage::start(site, behaviour, setup, use_mail)?.drain(250)
}
