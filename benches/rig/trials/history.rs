//! A deployment with many receipts. It is stopped between trials, so each reads them from disk.

use std::time::Instant;

use crate::{
    Result, Site,
    deployment::{Deployment, Setup},
    kafka::Topic,
    process::Process,
    receiver::{Behaviour, Receiver},
    results::{Figure, Figures},
    steady::{self, wait_for_count},
    tally::Counts,
    workload::{Body, event_id, key, with_resends},
};

pub struct History {
    site: &'static Site,
    deployment: Deployment,
    topic: Topic,
    /// Events 0 up to this have receipts.
    events: u64,
    /// What it took to make.
    pub filling: Figures,
}

impl History {
    pub fn fill(site: &'static Site, times: u64) -> Result<Self> {
        let (topic, events) = (site.kafka.topic(4)?, times * site.options.history);
        let deployment = Deployment::new(site, &topic)?;
        let mut history = Self { site, deployment, topic, events: 0, filling: Figures::new() };
        history.filling = match times {
            1 => history.call(events)?,
            _ => history.call_while_loading(events)?,
        };
        history.filling.remove(&Figure::StartSeconds);
        let ledger_bytes = history.deployment.ledger_bytes()? as f64;
        history.filling.insert(Figure::LedgerMib, ledger_bytes / f64::from(1 << 20));
        history.filling.insert(Figure::ReceiptBytes, ledger_bytes / events as f64);
        Ok(history)
    }

    pub fn grow(&mut self) -> Result<Figures> {
        self.call(self.site.options.events)
    }

    /// The time includes all of the start, so the rate is lower than that of the replay alone.
    pub fn rebuild(&mut self) -> Result<Figures> {
        std::fs::remove_dir_all(self.deployment.ledger())?;
        let (mut receiver, process, seconds) = self.start(Setup::plain(self.site))?;
        let figures = Figures::from([
            (Figure::Rate, self.events as f64 / seconds),
            (Figure::CpuUs, process.cpu_seconds()? * 1e6 / self.events as f64),
            (Figure::StartSeconds, seconds),
        ]);
        self.finish(&mut receiver, process, figures)
    }

    /// A second instance joins with an empty ledger, and then the first leaves. The takeover is timed from the
    /// assignment until a few events have had their effects.
    pub fn take_over(&mut self) -> Result<Figures> {
        const EVENTS: u64 = 100;
        let (mut receiver, mut first, _) = self.start(Setup::plain(self.site))?;
        let (mut other, began) = (self.deployment.another_instance()?, Instant::now());
        let mut second = other.start(&receiver.url, Setup::plain(self.site))?;
        wait_for_count("the second instance's shards", u64::MAX, || {
            second.check_running()?;
            Ok(if other.running_shards() > 0 { u64::MAX } else { other.ledger_bytes().unwrap_or(0) })
        })?;
        let join_seconds = began.elapsed().as_secs_f64();
        first.terminate()?;
        self.topic.load(self.events..self.events + EVENTS, Body::Order)?;
        self.events += EVENTS;
        wait_for_count("the assignment", self.topic.partitions as u64, || {
            Ok(other.metrics(["oncebox_shards{"])[0])
        })?;
        let assigned = Instant::now();
        receiver.wait_for(EVENTS, &mut second)?;
        let figures = [
            (Figure::TakeoverSeconds, assigned.elapsed().as_secs_f64()),
            (Figure::JoinSeconds, join_seconds),
            (Figure::PeakMib, second.peak_mib()?),
        ];
        second.terminate()?;
        receiver.counts()?.check(false).map(|()| figures.into())
    }

    /// The oldest events come again. No call may follow, so here alone the pace is read from Oncebox's metrics.
    pub fn snapshot(&mut self) -> Result<Figures> {
        let copies = self.site.options.history;
        self.topic.load(0..copies, Body::Order)?;
        let (mut receiver, mut process, _) = self.start(Setup::plain(self.site))?;
        let began = Instant::now();
        let mut figures = steady::measure(&mut process, copies, None, || {
            let [distinct] = self.deployment.metrics(["oncebox_duplicates_total"]);
            Ok(Counts { distinct, seconds: began.elapsed().as_secs_f64(), ..Counts::default() })
        })?;
        figures.remove(&Figure::CallRate);
        self.finish(&mut receiver, process, figures)
    }

    fn call(&mut self, events: u64) -> Result<Figures> {
        self.topic.load(with_resends(self.events..self.events + events), Body::Order)?;
        let (mut receiver, mut process, seconds) = self.start(Setup::plain(self.site))?;
        self.events += events;
        let mut figures = steady::measure(&mut process, events, None, || receiver.counts())?;
        figures.insert(Figure::StartSeconds, seconds);
        self.finish(&mut receiver, process, figures)
    }

    /// With tiny events, which leave the same receipts. Nothing here is timed.
    fn call_while_loading(&mut self, events: u64) -> Result<Figures> {
        let (mut receiver, process, _) = self.start(Setup::plain(self.site))?;
        self.topic.load(0..events, Body::Filler)?;
        self.events = events;
        self.finish(&mut receiver, process, Figures::new())
    }

    /// Also gives the seconds until every shard ran.
    fn start(&mut self, setup: Setup) -> Result<(Receiver, Process, f64)> {
        let receiver = Receiver::start(Behaviour { first_event: self.events, ..Behaviour::INSTANT })?;
        let began = Instant::now();
        let mut process = self.deployment.start(&receiver.url, setup)?;
        self.deployment.wait_for_shards(&mut process)?;
        Ok((receiver, process, began.elapsed().as_secs_f64()))
    }

    /// The peak is read after a search, so that it includes whatever a search needs.
    fn finish(&self, receiver: &mut Receiver, mut process: Process, mut figures: Figures) -> Result<Figures> {
        wait_for_count("receipts", self.events, || {
            process.check_running().map(|()| self.deployment.receipts())
        })?;
        // Each asks for another event, from all over the history, so that none finds its page in a cache.
        let events = |first: u64| (0..5).map(move |fifth| first + fifth * (self.events / 5 + 1));
        let find = |first, path: fn(u64) -> String| self.deployment.find(events(first).map(path));
        figures.insert(Figure::IdSearchMs, find(0, |event| format!("/v1/search?q={}", event_id(event)))?);
        figures.insert(Figure::KeySearchMs, find(0, |event| format!("/v1/search?q={}", key(event)))?);
        figures.insert(
            Figure::ShowMs,
            find(self.events / 10, |event| format!("/v1/events?id={}", event_id(event)))?,
        );
        let audit_ms = |arguments: &[&str], rows: u64| {
            self.deployment.time("audit", arguments, rows + 1).map(|seconds| seconds * 1000.0)
        };
        figures.insert(Figure::AuditMs, audit_ms(&[], 200)?);
        figures.insert(Figure::IdAuditMs, audit_ms(&["--key", &event_id(self.events / 3)], 3)?);
        figures.insert(Figure::KeyAuditMs, audit_ms(&["--key", &key(1)], 3)?);
        figures.extend([(Figure::PeakMib, process.peak_mib()?), (Figure::Receipts, self.events as f64)]);
        process.terminate()?;
        receiver.counts()?.check(false)?;
        Ok(figures)
    }
}
