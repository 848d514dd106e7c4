//! The source, the receiver's log, `list` and the journal, as one history for the checkers.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;

use super::{
    Rig,
    journal::{Course, Story},
    saga::{PLACES, Part},
    watch::Seen,
};
use crate::support::{
    checkers::{self, Claim, Contract, History, Hold, Operation, State, Time, Turn, Verdict},
    *,
};

/// By partition and offset: the event's number, and a hash of its key.
pub type Source = BTreeMap<(u32, i64), (u64, u64)>;

/// A line of `list --json`.
#[derive(Deserialize)]
pub struct Row {
    pub key: String,
    pub state: String,
    event_id: String,
    step: String,
}

impl Row {
    pub fn part(&self) -> Part {
        Part::named(event_number(&self.event_id), &self.step)
    }
}

impl Seen {
    /// Each with its event's number.
    pub fn stories(&self, source: &Source) -> impl Iterator<Item = (u64, &Story)> {
        (0..).zip(&self.journals).flat_map(move |(shard, journal)| {
            journal.stories.values().map(move |story| (source[&(shard, story.offset)].0, story))
        })
    }
}

impl Story {
    pub fn courses(&self, number: u64) -> impl Iterator<Item = (Part, &Course)> {
        self.operations.iter().enumerate().map(move |(place, course)| (Part { number, place }, course))
    }
}

impl Rig {
    pub(super) fn source(&self) -> Source {
        let place = |Stored { partition, offset, record }| {
            let number = event_number(record.header("id").unwrap());
            ((partition as u32, offset), (number, checkers::fingerprint(record.key)))
        };
        self.scene.kafka.read(&self.scene.topic).into_iter().map(place).collect()
    }

    pub(super) fn history(&self, source: &Source, rows: &[Row]) -> History {
        let mut history = History {
            operations: self.operations(source, rows),
            faults: self
                .injected
                .iter()
                .filter(|(fault, _)| fault.can_lose_replies())
                .map(|(_, span)| span.clone())
                .collect(),
            calls: self.scene.receiver.with_log(|log| log.iter().map(|call| self.call(call)).collect()),
            ..History::default()
        };
        let (seen, mut receipts) = (self.watch.seen(), vec![None; self.events() as usize]);
        for (number, story) in seen.stories(source) {
            // An event is finished with its last compensation, not with the step that failed.
            let finished = story.operations.get(self.sagas.ends(number).len() - 1).and_then(|it| it.finished);
            receipts[number as usize] = story.parked.into_iter().chain(finished).min();
            for (part, course) in story.courses(number) {
                let operation = self.sagas.id(part);
                history.holds.extend(course.holds.iter().map(|&(at, reason)| Hold { operation, at, reason }));
                history.claims.extend(course.flights.iter().map(|&(made, ended)| Claim {
                    operation,
                    durable: made,
                    flight: made..ended.unwrap_or(Time::MAX),
                }));
            }
        }
        for (&(shard, offset), &(number, _)) in source {
            history.records.push(checkers::Record { shard, offset, receipt: receipts[number as usize] });
        }
        history.commits = seen.commits.clone();
        history
    }

    fn operations(&self, source: &Source, rows: &[Row]) -> Vec<Operation> {
        let mut firsts = vec![None; self.events() as usize];
        for (&(_, offset), &(number, key)) in source {
            firsts[number as usize].get_or_insert((key, offset));
        }
        let mut listed = vec![None; self.sagas.parts(self.events()).count()];
        for row in rows {
            let earlier = listed[self.sagas.id(row.part())].replace(row.state.as_str());
            assert!(earlier.is_none(), "{} is listed twice", self.sagas.name(row.part()));
        }
        let operation = |(part, listed): (Part, Option<&str>)| Operation {
            name: self.sagas.name(part),
            // A run's operations take turns like events, so `key-order` and `progress` hold within it too.
            turn: firsts[part.number as usize].map(|(key, offset)| Turn {
                key,
                group: Some(0),
                offset: offset * PLACES as i64 + part.place as i64,
            }),
            state: match listed {
                Some("succeeded" | "compensated") => State::Succeeded,
                Some("failed") if part.is_rejected() => State::NotDone,
                Some("held") => State::Held,
                Some("pending" | "in_flight" | "retrying" | "uncertain") => State::Open,
                Some(other) => panic!("nothing here should make {} {other}", self.sagas.name(part)),
                None if part.place >= self.sagas.ends(part.number).len() => State::NotDone,
                // It is listed only once its run has failed.
                None if part.is_compensation() => State::Open,
                None => State::Unread,
            },
            flawed: false,
        };
        self.sagas.parts(self.events()).zip(listed).map(operation).collect()
    }

    fn call(&self, call: &Call) -> checkers::Call {
        let (arrived, part) = (self.clock.of_instant(call.arrived), Part::of(call));
        checkers::Call {
            operation: self.sagas.id(part),
            sent: arrived,
            arrived,
            receiver: 0,
            contract: match call.idempotency_key {
                Some(_) => Contract::Key { window: Duration::from_secs(24 * 3600) },
                None => Contract::None,
            },
            key: checkers::fingerprint(&call.idempotency_key),
            bytes: checkers::fingerprint(&call.body),
            verdict: match call.status {
                Some(200) => Verdict::Done,
                Some(422) => Verdict::Rejected,
                Some(429) => Verdict::NotExecuted,
                _ => Verdict::Unknown,
            },
            took_effect: call.took_effect,
        }
    }
}
