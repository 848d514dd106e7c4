//! Starting and stopping whoever is measured.

use std::process::Command;

use clap::ValueEnum;

use crate::{
    Result, Site, ceiling,
    deployment::{Deployment, Setup},
    kafka::Topic,
    process::Process,
    unique_name,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash, ValueEnum)]
pub enum Contender {
    Ceiling,
    Oncebox,
    Spring,
    SpringInbox,
}

impl Contender {
    pub fn title(self) -> &'static str {
        match self {
            Self::Ceiling => "Ceiling",
            Self::Oncebox => "Oncebox",
            Self::Spring => "Spring Kafka",
            Self::SpringInbox => "Spring Kafka with inbox",
        }
    }

    pub fn is_spring(self) -> bool {
        matches!(self, Self::Spring | Self::SpringInbox)
    }

    pub fn deduplicates(self) -> bool {
        matches!(self, Self::Oncebox | Self::SpringInbox)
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
            let (brokers, concurrency) = (self.site.kafka.brokers.clone(), self.setup.concurrency as usize);
            let settings = ceiling::Settings { brokers, topic, partitions, url, concurrency };
            return Process::of_rig(ceiling::ROLE, &settings);
        }
        let mut jvm = jvm.map_or_else(|| self.new_jvm(), Ok)?;
        jvm.reset_peak()?;
        jvm.ask(&format!("{} {topic} {partitions} {url}", self.group))?;
        Ok(jvm)
    }

    /// Gives Spring's JVM back, for the next trial.
    pub fn stop(&self, mut process: Process) -> Result<Option<Process>> {
        match self.contender {
            Contender::Ceiling => Ok(None),
            Contender::Oncebox => process.terminate().map(|()| None),
            Contender::Spring | Contender::SpringInbox => process.ask("stop").map(|_| Some(process)),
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
        java.args(["SpringContender", &self.site.kafka.brokers]);
        if self.contender == Contender::SpringInbox {
            java.arg(format!(
                "jdbc:postgresql://127.0.0.1:{}/postgres?user=postgres",
                options.stack_port + 6
            ));
        }
        Process::spawn(&mut java)
    }
}
