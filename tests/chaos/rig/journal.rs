//! When each claim, receipt and hold was recorded, by a reading of journal format 1 that shares no
//! code with Oncebox. A record's time is its writer's, and so a little before it was durable.

use std::{collections::HashMap, path::Path};

use minicbor::{Decode, Decoder};

use super::Clock;
use crate::support::{
    checkers::{Reason, Time},
    files_under,
};

mod entry {
    pub const CLOCK: u8 = 0;
    pub const BEGIN: u8 = 3;
    pub const CLAIM: u8 = 4;
    pub const OUTCOME: u8 = 5;
    pub const MOVE: u8 = 6;
    pub const DECIDE: u8 = 7;
    pub const PARK: u8 = 9;
    pub const UNCLAIM: u8 = 30;
}
const UNCERTAIN: u8 = 3;
const HELD: u8 = 5;
const FIRST_FINAL_STATE: u8 = 6;
const PARKED: u8 = 1;

#[derive(Default)]
pub struct Story {
    pub offset: i64,
    /// When it was first parked.
    pub parked: Option<Time>,
    /// By place, up to the last that any entry names.
    pub operations: Vec<Course>,
}

/// What became of one operation.
#[derive(Default)]
pub struct Course {
    /// Each claim's time, and its outcome's once there is one.
    pub flights: Vec<(Time, Option<Time>)>,
    pub holds: Vec<(Time, Reason)>,
    /// It was uncertain at some time.
    pub doubted: bool,
    pub finished: Option<Time>,
}

#[derive(Default)]
pub struct Journal {
    /// By the shard's own number for the event.
    pub stories: HashMap<u64, Story>,
    pub next_offset: i64,
    /// Records that an owner wrote after it had been fenced.
    pub void_records: u64,
    pub claims_given_back: u64,
    epoch: Option<u64>,
    sequence: u64,
    now: Time,
}

impl Journal {
    pub fn of_files(dir: &Path, clock: Clock) -> Self {
        let mut files = files_under(dir);
        files.retain(|path| path.extension().is_some_and(|it| it == "log"));
        files.sort();
        let mut journal = Self::default();
        for file in files {
            let bytes = std::fs::read(file).unwrap();
            let mut rest = &bytes[..];
            while let Some((prefix, after)) = rest.split_first_chunk::<12>()
                && let length = u32::from_le_bytes(*prefix.first_chunk().unwrap())
                && let Some((record, after)) = after.split_at_checked(length as usize)
            {
                journal.read(journal.next_offset, record, clock);
                rest = after;
            }
        }
        journal
    }

    pub fn read(&mut self, offset: i64, record: &[u8], clock: Clock) {
        assert_eq!(offset, self.next_offset, "the journal was cut before the test had read it");
        self.next_offset += 1;
        let header = Item(record.strip_prefix(b"OBJ\x02").expect("journal format 2"));
        let epoch = Some(header.field(1).read());
        let sequence = header.field(2).read();
        if header.optional(6).is_some() {
            // Only a journal's very first `Open` is also a base.
            if epoch == self.epoch || self.epoch.is_some() && header.optional(5).is_some() {
                return self.void_records += 1;
            }
            self.sequence += 1;
        } else if epoch == self.epoch && sequence == self.sequence + 1 {
            self.sequence = sequence;
        } else {
            return self.void_records += 1;
        }
        self.epoch = epoch;
        let mut entry = header.next();
        while !entry.0.is_empty() {
            self.take_in(entry, clock);
            entry = entry.next();
        }
    }

    fn take_in(&mut self, entry: Item, clock: Clock) {
        let (kind, now) = (entry.field(0).read(), self.now);
        let number = match kind {
            entry::CLOCK => return self.now = clock.of_wall_ms(entry.field(1).read()),
            entry::BEGIN => {
                let story = Story { offset: entry.field(1).field(1).read(), ..Story::default() };
                let earlier = self.stories.insert(entry.field(1).field(0).read(), story);
                return assert!(earlier.is_none(), "two events have one number");
            }
            entry::PARK => entry.field(1).read(),
            entry::CLAIM | entry::OUTCOME | entry::MOVE | entry::DECIDE | entry::UNCLAIM => {
                entry.field(1).field(0).read()
            }
            _ => return,
        };
        let story = self.stories.get_mut(&number).expect("an event that was begun");
        if kind == entry::PARK {
            let is_parked = entry.field(2).field(0).read::<u8>() == PARKED;
            return story.parked = story.parked.or(is_parked.then_some(now));
        }
        let place: usize = entry.field(1).field(1).read();
        story.operations.resize_with(story.operations.len().max(place + 1), Course::default);
        let course = &mut story.operations[place];
        match kind {
            entry::CLAIM => course.flights.push((now, None)),
            entry::UNCLAIM => {
                assert!(
                    matches!(course.flights.pop(), Some((_, None))),
                    "only an open claim can be given back"
                );
                self.claims_given_back += 1;
            }
            entry::OUTCOME => {
                course.flights.last_mut().expect("a claim").1.get_or_insert(now);
                course.go(entry.field(3), now);
            }
            entry::MOVE => course.go(entry.field(2), now),
            entry::DECIDE if entry.field(3).read::<u8>() >= FIRST_FINAL_STATE => {
                course.finished.get_or_insert(now);
            }
            _ => {}
        }
    }
}

impl Course {
    pub fn was_in_doubt(&self) -> bool {
        self.doubted || !self.holds.is_empty()
    }

    fn go(&mut self, next: Item, now: Time) {
        match next.field(0).read() {
            UNCERTAIN => self.doubted = true,
            HELD => self.holds.push((now, Reason::of(next.field(3).field(0).read()))),
            FIRST_FINAL_STATE.. => _ = self.finished.get_or_insert(now),
            _ => {}
        }
    }
}

/// Bytes that start with a CBOR item.
#[derive(Clone, Copy)]
struct Item<'a>(&'a [u8]);

impl<'a> Item<'a> {
    fn read<T: Decode<'a, ()>>(self) -> T {
        minicbor::decode(self.0).unwrap()
    }

    fn next(self) -> Self {
        let mut decoder = Decoder::new(self.0);
        decoder.skip().unwrap();
        Self(&self.0[decoder.position()..])
    }

    fn field(self, index: u64) -> Self {
        self.optional(index).expect("a field of format 1")
    }

    /// `None` if it is null, or the array ends before it.
    fn optional(self, index: u64) -> Option<Self> {
        let mut decoder = Decoder::new(self.0);
        decoder.array().unwrap().filter(|length| index < *length)?;
        let found = (0..index).fold(Self(&self.0[decoder.position()..]), |item, _| item.next());
        (found.0[0] != 0xf6).then_some(found)
    }
}
