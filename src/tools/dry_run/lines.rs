//! What a dry run says, for people or as JSON Lines.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use serde::Serialize;

use crate::{
    model::{Code, Problem, Record},
    tools::{
        rehearsal::is_unrenderable,
        text::{counted, json_line, printable},
    },
};

pub const STAND_INS: &str = "stand_ins";

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Request,
    /// In the request of an earlier line.
    Batched,
    /// A `wait` step.
    Wait,
    Duplicate,
    Skip,
    Unmatched,
    Hold,
    /// Behind a hold on the same key.
    Waiting,
    Pause,
    /// Only counted, since it can be all of a topic's history.
    BeforeStart,
}

#[derive(Clone, Default, Serialize)]
pub struct Line {
    pub kind: Kind,
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub event_id: Option<String>,
    #[serde(rename = "type")]
    pub event_type: Option<String>,
    #[serde(flatten)]
    pub operation: Option<Named>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Shown>,
    /// The key of the batch that it is sent in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<String>,
    /// When a wait would end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What a real run would have had to find out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub assumes: Vec<&'static str>,
}

#[derive(Clone, Serialize)]
pub struct Named {
    pub workflow: String,
    pub step: String,
    /// Its place in the step's list, from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    pub operation: String,
}

#[derive(Clone, Serialize)]
pub struct Shown {
    pub key: String,
    pub method: String,
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Line {
    pub fn at(record: &Record) -> Self {
        let (partition, offset) = (record.partition, record.offset);
        Self { topic: record.topic.to_string(), partition, offset, ..Self::default() }
    }

    pub fn because(self, kind: Kind, problem: Option<&Problem>) -> Self {
        let (code, reason) = problem.map(|problem| (problem.code.clone(), problem.message.clone())).unzip();
        Self { kind, code, reason, ..self }
    }

    fn text(&self) -> Vec<String> {
        let verb = match self.kind {
            Kind::Request => "would send",
            Kind::Batched => "would also send",
            Kind::Wait => "would wait at",
            Kind::Duplicate => "duplicate",
            Kind::Skip | Kind::BeforeStart => "would skip",
            Kind::Unmatched => "no workflow",
            Kind::Hold => "would hold",
            Kind::Waiting => "would wait behind a hold",
            Kind::Pause => "would pause reading",
        };
        let place = format!("{}-{}@{}", self.topic, self.partition, self.offset);
        let head = [Some(place), self.event_type.clone(), self.event_id.clone()];
        let part = |before: &str, value: Option<&String>| value.map(|value| format!(" {before} {value}"));
        let step = self.operation.as_ref().map(|Named { workflow, step, item, target, .. }| {
            let item = item.map(|item| format!("[{item}]")).unwrap_or_default();
            let rest = [
                part("to", target.as_ref()),
                part("in the batch", self.batch.as_ref()),
                part("until", self.until.as_ref()),
            ];
            format!(" {workflow}.{step}{item}{}", rest.into_iter().flatten().collect::<String>())
        });
        let why = [self.code.as_ref().map(Code::as_str), self.reason.as_deref()];
        let why: String = why.into_iter().flatten().map(|part| format!(": {part}")).collect();
        let head = head.into_iter().flatten().collect::<Vec<_>>().join(" ");
        let mut lines = vec![format!("{head}: {verb}{}{why}", step.unwrap_or_default())];
        if !self.assumes.is_empty() {
            lines.push(format!("  (assumes: {})", self.assumes.join(", ")));
        }
        if let Some(Shown { key, method, path, headers, body }) = &self.request {
            lines.extend([format!("  (key: {key})"), format!("  {method} {path}")]);
            lines.extend(headers.iter().map(|(name, value)| format!("  {name}: {value}")));
            lines.extend(body.lines().map(|line| format!("  | {line}")));
        }
        lines
    }
}

pub struct Printer {
    json: bool,
    records: usize,
    counts: BTreeMap<Kind, usize>,
    template_failures: usize,
    /// Whether a stand-in may have caused one of them.
    blames_stand_in: bool,
    is_closed: bool,
}

impl Printer {
    pub fn new(json: bool) -> Self {
        Self {
            json,
            records: 0,
            counts: BTreeMap::new(),
            template_failures: 0,
            blames_stand_in: false,
            is_closed: false,
        }
    }

    /// What came of one more record.
    pub fn print(&mut self, lines: &[Line]) -> io::Result<()> {
        self.records += usize::from(!self.is_closed);
        self.print_more(lines)
    }

    /// What came later of records that have been counted.
    pub fn print_more(&mut self, lines: &[Line]) -> io::Result<()> {
        if self.is_closed {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let mut out = Vec::new();
        for line in lines {
            *self.counts.entry(line.kind).or_default() += 1;
            if line.code.as_ref().is_some_and(is_unrenderable) {
                self.template_failures += 1;
                self.blames_stand_in |= line.assumes.contains(&STAND_INS);
            }
            match line.kind {
                Kind::BeforeStart => {}
                _ if self.json => json_line(&mut out, line)?,
                _ => line.text().iter().try_for_each(|text| writeln!(out, "{}", printable(text)))?,
            }
        }
        io::stdout().write_all(&out)
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn verdict(&self) -> Result<(), Problem> {
        let hint = match self.blames_stand_in {
            true => {
                " If it failed on a stand-in for an earlier step's output, give a real one with --output."
            }
            false => "",
        };
        let why = format!(
            "a template failed {}, where a real run would hold the event. Nothing was sent or written. Correct the \
             template or the event.{hint}",
            counted(self.template_failures, "time")
        );
        if self.template_failures == 0 { Ok(()) } else { Err(Problem::new(Code::DryRunFailed, why)) }
    }

    /// Returns the summary.
    pub fn close(&mut self) -> String {
        self.is_closed = true;
        let count = |kind| self.counts.get(&kind).copied().unwrap_or(0);
        let rest = [
            (Kind::Batched, "more in batches"),
            (Kind::Wait, "at a wait"),
            (Kind::Hold, "held"),
            (Kind::Waiting, "waiting"),
            (Kind::Unmatched, "for no workflow"),
            (Kind::Skip, "skipped"),
            (Kind::BeforeStart, "before the start"),
            (Kind::Pause, "paused and not read to the end"),
        ];
        let rest = rest.into_iter().filter(|(kind, _)| count(*kind) > 0);
        format!(
            "Dry run of {}: {}, {}{}. Nothing was sent or written.",
            counted(self.records, "record"),
            counted(count(Kind::Request), "request"),
            counted(count(Kind::Duplicate), "duplicate"),
            rest.map(|(kind, words)| format!(", {} {words}", count(kind))).collect::<String>()
        )
    }
}
