//! `oncebox check`. It only reads: it makes no file or topic, takes no lock, joins no group and calls no target.

mod broker;
mod connect;
mod connector;
mod identity;
mod report;
mod runs;
mod sample;
mod secrets;
mod steps;
mod timeout;

use std::{collections::BTreeMap, path::PathBuf};

pub use identity::sole_topic;
pub use report::Report;
use reqwest::Url;
pub use sample::SEND_CREATION_TIME;
use sample::Sample;
pub use steps::Matching;

use crate::{config::Config, kafka::Clients, tools::Failure};

pub struct Options {
    pub config: PathBuf,
    /// Also look at the broker, the topics and the connector.
    pub live: bool,
    /// Kafka Connect's URL, in place of the config's.
    pub connect: Option<String>,
    /// A file of records to try the config on.
    pub sample: Option<PathBuf>,
}

/// Blocks, and must be called inside a Tokio runtime.
pub fn examine(options: &Options) -> Result<Report, Failure> {
    let (path, mut report) = (&options.config, Report::default());
    let connect = options.connect.as_deref().map(connect::url).transpose()?;
    let (config, inventory) = Config::load_with_inventory(path)?;
    steps::check(&config, &mut report);
    config.unused_proxy.iter().for_each(|note| report.state(note.clone()));
    secrets::check_written(&inventory, path, &mut report);
    secrets::check_readable(&inventory, &config, options.live, &mut report);
    let refusal = config.kafka.as_ref().and_then(|kafka| Clients::new(kafka, &config.name).validate().err());
    let mut sample = Sample::new(&config);
    if let Some(file) = &options.sample {
        sample.read_file(file)?;
    }
    let mut partitions = BTreeMap::new();
    match refusal {
        Some(problem) => report.fail("kafka.properties", problem),
        None if options.live => {
            look_live(&config, connect.as_ref(), &mut sample, &mut partitions, &mut report)
        }
        None if config.kafka.is_some() => report.skip("The broker and the connector. Add --live."),
        None => {}
    }
    identity::check(&config, &partitions, &mut report);
    sample.conclude(&mut report);
    Ok(report)
}

fn look_live(
    config: &Config,
    connect: Option<&Url>,
    sample: &mut Sample,
    partitions: &mut BTreeMap<String, u32>,
    report: &mut Report,
) {
    let Some(kafka) = &config.kafka else {
        return report.skip("The broker and the connector: the config has no `kafka` section.");
    };
    *partitions = broker::check(config, kafka, sample, report);
    let topics: Vec<String> = partitions.keys().cloned().collect();
    let Some(url) = connect.or(kafka.connect.as_ref()) else {
        return report
            .skip("The connector. Give Kafka Connect's URL in `kafka.connect`, or with --connect URL.");
    };
    match tokio::runtime::Handle::current().block_on(connect::connectors(url)) {
        Ok(connectors) => connector::check(&connectors, config, kafka, &topics, report),
        Err(problem) => report.fail("kafka.connect", problem),
    }
}
