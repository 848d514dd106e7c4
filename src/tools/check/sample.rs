//! What real records show that a config cannot. Nothing of their content is printed.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use super::report::Report;
use crate::config::Recognition;
use crate::{
    config::{Config, Earlier},
    decode::file::Records,
    engine::Route,
    model::{Code, Contract, Decoded, Event, OperationKey, Problem, Record},
    tools::{
        Failure, open_input,
        text::{counted, listed},
    },
};

const MAX_FILE_RECORDS: usize = 10_000;

/// Debezium's standard table has no such column, and the router fails on one that is missing.
pub const SEND_CREATION_TIME: &str = "First give the table the column, or the connector will stop: `ALTER TABLE outbox ADD COLUMN \
    created_at timestamptz NOT NULL DEFAULT now()` on Postgres, or with `datetime(6) NOT NULL DEFAULT \
    (utc_timestamp(6))` on MySQL. Once the connector has caught up, add `created_at:header:createdAt` to the router's \
    `table.fields.additional.placement`";

pub struct Sample<'a> {
    config: &'a Config,
    records: usize,
    events: usize,
    unmatched: usize,
    serial: Tally,
    undated: Tally,
    /// By the problem's text without its numbers, which differ from record to record.
    held: BTreeMap<String, (Problem, Tally)>,
}

#[derive(Default)]
struct Tally {
    count: usize,
    topics: BTreeSet<Arc<str>>,
}

impl Tally {
    fn add(&mut self, topic: &Arc<str>) {
        self.count += 1;
        self.topics.insert(topic.clone());
    }

    fn describe(&self, noun: &str) -> String {
        format!("{} on {}", counted(self.count, noun), listed(&self.topics))
    }
}

impl<'a> Sample<'a> {
    pub fn new(config: &'a Config) -> Self {
        let (serial, undated, held) = Default::default();
        Self { config, records: 0, events: 0, unmatched: 0, serial, undated, held }
    }

    pub fn read_file(&mut self, path: &Path) -> Result<(), Failure> {
        for item in
            Records::new(open_input(path)?, self.config.decode.max_record_bytes).take(MAX_FILE_RECORDS)
        {
            match item {
                Ok(record) => self.add(&record, 1),
                Err(error) if error.raw().is_none() => {
                    return Err(
                        Problem::new(Code::FileUnreadable, format!("{}, {error}", path.display())).into()
                    );
                }
                Err(error) => {
                    self.records += 1;
                    self.hold(Problem::new(error.code(), error.to_string()), &"the file".into());
                }
            }
        }
        Ok(())
    }

    /// `partitions` is how many its topic has.
    pub fn add(&mut self, record: &Record, partitions: u32) {
        self.records += 1;
        let event = match crate::registry::decode(record, self.config) {
            Ok(Decoded::Event(event)) => event,
            Ok(Decoded::Invalid(invalid)) => return self.hold(invalid.problem, &record.topic),
            Ok(Decoded::Skip(_)) => return,
            Err(of_registry) => return self.hold(of_registry, &record.topic),
        };
        self.events += 1;
        if event.id.is_serial() {
            self.serial.add(&event.topic);
        }
        if event.created_ms.is_none() {
            self.undated.add(&event.topic);
        }
        let is_apart = partitions > 1 && self.config.recognition == Recognition::Partition;
        match self.try_workflows(&event, record.key.is_none() && is_apart) {
            Ok(matched) => self.unmatched += usize::from(!matched),
            Err(problem) => self.hold(problem, &event.topic),
        }
    }

    /// Says whether any matches. Each request is rendered, and dropped.
    fn try_workflows(&self, event: &Event, may_change_partition: bool) -> Result<bool, Problem> {
        let mut matched = false;
        for workflow in &self.config.workflows {
            if !workflow.matches(event)? {
                continue;
            }
            matched = true;
            workflow.admit(event)?;
            // A later step may read the outputs of an earlier one.
            let Some(step) = workflow.steps.first() else { continue };
            let (key, none) = (OperationKey([0; 16]), Earlier::default());
            let count = step.count_items(event, key, &none)?;
            for index in 0..count {
                let earlier =
                    Earlier { item: step.is_list().then_some((index, count)), ..Earlier::default() };
                if step.applies(event, key, &earlier)? {
                    match step.due_ms(event, key, &earlier, jiff::Timestamp::now().as_millisecond()) {
                        Some(due_ms) => due_ms.map(drop)?,
                        None => step.render(event, key, &earlier).map(drop)?,
                    }
                }
            }
            let Some(step) = workflow.steps.iter().find(|step| step.wait.is_none()) else { continue };
            if may_change_partition
                && Route::new(workflow, step, self.config)?.terms.contract == Contract::None
            {
                let message = "the record has no key, its topic has several partitions, and a target honours no key. \
                               Fill the column named by `table.field.event.key`.";
                return Err(Problem::new(Code::KeyMissing, message));
            }
        }
        Ok(matched)
    }

    fn hold(&mut self, problem: Problem, topic: &Arc<str>) {
        let kind = problem.to_string().replace(|next: char| next.is_ascii_digit(), "");
        self.held.entry(kind).or_insert((problem, Tally::default())).1.add(topic);
    }

    pub fn conclude(self, report: &mut Report) {
        let Self { config, records, events, unmatched, serial, undated, held } = self;
        if records > 0 {
            let (records, events) = (counted(records, "record"), counted(events, "event"));
            report.state(format!("Sampled {records}: {events}, {unmatched} of them for no workflow."));
        }
        if events == 0 {
            let expires = config.retention.outbox_purged || config.decode.created_at.is_some();
            let also =
                if expires { "" } else { ", or lack the creation time without which receipts never expire" };
            report.skip(&format!(
                "Whether events have serial IDs{also}. That takes some events, from --sample FILE or --live."
            ));
        }
        if serial.count > 0 {
            report.warn(
                Code::SerialEventIds,
                "decode.id",
                &format!(
                    "The ID is a counter in {}. A restored database hands the same numbers out again: a new event is then held as a conflict, or taken for a duplicate if its key, payload and creation time show no difference.",
                    serial.describe("sampled event")
                ),
                "Use a UUID column for the ID, and send a creation time.",
            );
        }
        if undated.count > 0 && !config.retention.outbox_purged {
            let why = format!("There is no creation time in {}.", undated.describe("sampled event"));
            never_expires(report, "retention.outbox_purged", &why);
        }
        for (problem, tally) in held.into_values() {
            let why = format!("{} would be held with {}.", tally.describe("sampled record"), problem.code);
            report.warn(Code::RecordsHeld, "sample", &why, &problem.message);
        }
    }
}

pub fn never_expires(report: &mut Report, setting: &str, why: &str) {
    report.warn(
        Code::RetentionNeverExpires,
        setting,
        &format!("{why} The receipt of such an event is never forgotten, so the journal grows without end."),
        &format!(
            "{SEND_CREATION_TIME}. Or name the time in `decode.created_at`, or set `retention.outbox_purged: true` \
             if rows are deleted within `retention.window`."
        ),
    );
}
