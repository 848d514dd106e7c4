//! Which events a person means. `list`, `show`, `audit`, `erase` and the console all read it here.

use std::ops::Range;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bad_request;
use crate::{
    config::duration,
    model::{EventId, EventState, Operation, OperationKey, Problem, Term, field_hash},
};

// Every field is text, since it is flattened into queries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
pub struct Period {
    /// From this time on: 2026-01-02T03:04:05Z, 2026-01-02, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = fixed_time)]
    pub since: Option<String>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = fixed_time)]
    pub until: Option<String>,
}

/// What a text has turned out to be.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Matched {
    OperationKey,
    #[default]
    EventId,
    KafkaKey,
    SearchField,
}

impl Matched {
    /// Whether any number of events can have it.
    pub fn is_shared(self) -> bool {
        self >= Self::KafkaKey
    }

    pub(super) fn of(term: Term) -> Self {
        match term {
            Term::Operation(_) => Self::OperationKey,
            Term::Event(_) | Term::LastVersion(_) => Self::EventId,
            Term::KafkaKey(_) => Self::KafkaKey,
            Term::Field(_) => Self::SearchField,
        }
    }
}

/// A text and a period that have been checked.
#[derive(Clone)]
pub struct Selector {
    /// Every reading of the text. `None` takes any event.
    pub terms: Option<Vec<Term>>,
    pub time_ms: Range<i64>,
}

impl Selector {
    pub fn new(text: Option<&str>, period: &Period, now_ms: i64) -> Result<Self, Problem> {
        let time = |text: &Option<String>| text.as_deref().map(|text| moment(text, now_ms)).transpose();
        let time_ms = time(&period.since)?.unwrap_or(i64::MIN)..time(&period.until)?.unwrap_or(i64::MAX);
        if time_ms.start > time_ms.end {
            return Err(bad_request("`since` is later than `until`"));
        }
        Ok(Self { terms: text.map(readings).transpose()?, time_ms })
    }

    /// The text as what one event has, and as what many can.
    pub fn split_by_sharing(&self) -> [Self; 2] {
        [false, true].map(|is_shared| {
            let mut part = self.clone();
            part.terms
                .iter_mut()
                .for_each(|terms| terms.retain(|term| Matched::of(*term).is_shared() == is_shared));
            part
        })
    }

    /// Whether the text names any of these.
    pub fn names(&self, mut terms: impl Iterator<Item = Term>) -> bool {
        self.terms.as_ref().is_none_or(|wanted| terms.any(|term| wanted.contains(&term)))
    }

    /// The narrowest way in which the text names the event or one of these operations, if the event is in time.
    pub fn matched<'a>(
        &self,
        event: &'a EventState,
        operations: impl IntoIterator<Item = &'a Operation>,
    ) -> Option<Matched> {
        let wanted = self.terms.as_ref().filter(|_| self.is_in_time(event) && event.memo.is_none())?;
        let terms = event.terms(event.fingerprint(), operations);
        terms.filter(|term| wanted.contains(term)).map(Matched::of).min()
    }

    pub fn takes(&self, event: &EventState, operation: &Operation) -> bool {
        self.terms
            .as_ref()
            .map_or_else(|| self.is_in_time(event), |_| self.matched(event, [operation]).is_some())
    }

    /// Whether the period overlaps the time from the event's first call or decision to its last change.
    fn is_in_time(&self, event: &EventState) -> bool {
        let firsts = event.operations.iter().flat_map(|operation| {
            let decided_ms = operation.decisions.first().map(|decision| decision.at_ms);
            operation.attempts.first().map(|attempt| attempt.at_ms).into_iter().chain(decided_ms)
        });
        event.at_ms >= self.time_ms.start && firsts.fold(event.at_ms, i64::min) < self.time_ms.end
    }
}

/// As an event ID, a Kafka key, an operation key, and a search field's `name=value`.
fn readings(text: &str) -> Result<Vec<Term>, Problem> {
    let trimmed = text.trim();
    if trimmed.is_empty() {
        return Err(bad_request(
            "give an event ID, an operation key, a Kafka key, or a search field as name=value",
        ));
    }
    // A Kafka key may end in a space, and so may what was pasted.
    let mut terms = vec![
        Term::Event(EventId::new("", trimmed).fingerprint()),
        Term::kafka_key(text),
        Term::kafka_key(trimmed),
    ];
    terms.extend(trimmed.parse().ok().filter(OperationKey::is_well_formed).map(Term::operation));
    terms.extend(trimmed.split_once('=').map(|(name, value)| Term::Field(field_hash(name, value))));
    terms.dedup();
    Ok(terms)
}

/// RFC 3339, a date or time in UTC, or a time ago.
pub fn moment(text: &str, now_ms: i64) -> Result<i64, Problem> {
    let text = text.trim();
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let stated = text.parse::<Timestamp>().ok().or_else(in_utc).map(|time| time.as_millisecond());
    let time = stated.or_else(|| Some(now_ms - duration(text)?.as_millis() as i64));
    time.ok_or_else(|| {
        bad_request("write a time as 2026-01-02T03:04:05Z or 2026-01-02, or as 2h for two hours ago")
    })
}

/// A time ago must not move from page to page.
pub fn fixed_time(text: &str) -> Result<String, String> {
    let time_ms = moment(text, Timestamp::now().as_millisecond()).map_err(|problem| problem.message)?;
    Timestamp::from_millisecond(time_ms).map(|time| time.to_string()).map_err(|error| error.to_string())
}
