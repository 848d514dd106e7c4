//! Starting and stopping whoever is measured.

use std::process::Command;

use clap::ValueEnum;
use serde_json::json;

use crate::{
    Result, Site, ceiling,
    deployment::{Deployment, Setup},
    kafka::Topic,
    process::Process,
    tally::Counts,
    unique_name,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash, ValueEnum)]
pub enum Contender {
    Ceiling,
    Oncebox,
    Spring,
    SpringInbox,
    SpringBatch,
    Bento,
    Pgbench,
}

impl Contender {
    pub fn title(self) -> &'static str {
        match self {
            Self::Ceiling => "Ceiling",
            Self::Oncebox => "Oncebox",
            Self::Spring => "Spring Kafka",
            Self::SpringInbox => "Spring Kafka with inbox",
            Self::SpringBatch => "Spring, batched inbox",
            Self::Bento => "Bento",
            Self::Pgbench => "pgbench",
        }
    }

    pub fn is_spring(self) -> bool {
        matches!(self, Self::Spring | Self::SpringInbox | Self::SpringBatch)
    }

    pub fn deduplicates(self) -> bool {
        !matches!(self, Self::Ceiling | Self::Spring)
    }

    /// Judges a run in which nothing was killed.
    pub fn check(self, counts: Counts) -> Result<()> {
        // Bento keeps no key order.
        let out_of_order = if self == Self::Bento { 0 } else { counts.out_of_order };
        Counts { out_of_order, ..counts }.check(!self.deduplicates())
    }
}

/// A contender with its place in one topic, which outlasts a kill.
pub struct Entrant<'a> {
    site: &'static Site,
    contender: Contender,
    topic: &'a Topic,
    setup: Setup,
    group: String,
    pub deployment: Option<Deployment>,
}

impl<'a> Entrant<'a> {
    pub fn new(site: &'static Site, contender: Contender, topic: &'a Topic, setup: Setup) -> Result<Self> {
        let deployment =
            (contender == Contender::Oncebox).then(|| Deployment::new(site, topic)).transpose()?;
        Ok(Self { site, contender, topic, setup, group: unique_name(), deployment })
    }

    /// Spring runs in `jvm` if it is given one.
    pub fn start(&mut self, receiver_url: &str, jvm: Option<Process>) -> Result<Process> {
        if let Some(deployment) = &mut self.deployment {
            return deployment.start(receiver_url, self.setup);
        }
        let url = format!("{receiver_url}/effects/0");
        let (topic, partitions) = (self.topic.name.clone(), self.topic.partitions);
        if self.contender == Contender::Ceiling {
            let (brokers, concurrency) = (self.site.brokers.clone(), self.setup.concurrency as usize);
            let settings = ceiling::Settings { brokers, topic, partitions, url, concurrency };
            return Process::of_rig(ceiling::ROLE, &settings);
        }
        if self.contender == Contender::Bento {
            return self.start_bento(&url);
        }
        let mut jvm = jvm.map_or_else(|| self.new_jvm(), Ok)?;
        jvm.reset_peak()?;
        jvm.ask(&format!("{} {topic} {partitions} {url}", self.group))?;
        Ok(jvm)
    }

    /// Gives Spring's JVM back, for the next trial.
    pub fn stop(&self, mut process: Process) -> Result<Option<Process>> {
        match self.contender {
            Contender::Ceiling | Contender::Bento | Contender::Pgbench => Ok(None),
            Contender::Oncebox => process.terminate().map(|()| None),
            Contender::Spring | Contender::SpringInbox | Contender::SpringBatch => {
                process.ask("stop").map(|_| Some(process))
            }
        }
    }

    fn new_jvm(&self) -> Result<Process> {
        let (options, mut java) = (&self.site.options, Command::new("java"));
        // A JVM that is soon killed would only waste the optimising compiler's work.
        java.args(self.setup.is_killed.then_some("-XX:TieredStopAtLevel=1"));
        java.args([
            "-XX:+UseParallelGC",
            "-Xmx512m",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
            "-cp",
        ]);
        java.arg(format!("{0}:{0}/lib/*", options.spring_dir.display()));
        java.args(["SpringContender", &self.site.brokers]);
        if self.contender.deduplicates() {
            java.arg(format!(
                "jdbc:postgresql://127.0.0.1:{}/postgres?user=postgres",
                options.stack_port + 6
            ));
        }
        Process::spawn(java.args((self.contender == Contender::SpringBatch).then_some("batch")))
    }

    fn start_bento(&self, url: &str) -> Result<Process> {
        let (options, calls) = (&self.site.options, self.setup.concurrency);
        let kafka = json!({ "seed_brokers": [self.site.brokers], "topics": [self.topic.name], "consumer_group": self.group });
        let post =
            json!({ "url": url, "max_in_flight": calls, "transport": { "max_idle_connections": calls } });
        let config = json!({
            "http": { "enabled": false },
            "logger": { "level": "none" },
            "input": { "kafka_franz": kafka },
            "cache_resources": [{ "label": "ids", "memory": { "default_ttl": "24h", "shards": 16 } }],
            "pipeline": { "processors": [{ "dedupe": { "cache": "ids", "key": "${! @id }" } }] },
            "output": { "http_client": post },
        });
        let path = options.out.join("bento.yaml");
        std::fs::write(&path, config.to_string())?;
        Process::spawn(Command::new(&options.bento).arg("--config").arg(path))
    }
}
