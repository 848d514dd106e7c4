mod archive;
mod index;
mod sieve;

use std::{collections::BTreeMap, time::Duration};

use super::*;
use crate::{
    engine::State,
    model::{
        BodyRef, Case, Classification, Cursor, Digest, Entry, EventId, EventState, JournalId, Operation,
        OperationKey, Problem, RecordLocation, ShardMeta,
    },
};

const NAME: &str = "shop";
const FIXTURE: &str = include_str!("../../../tests/fixtures/formats/ledger-1.txt");
const PACKED_FIXTURE: &str = include_str!("../../../tests/fixtures/formats/ledger-2.txt");

fn shard() -> ShardId {
    ShardId::new("outbox.event.Order", 3)
}

fn cursor() -> Cursor {
    let (journal, link, record) =
        (JournalId { generation: 1, random: 2 }, Digest::of(b"link"), Digest::of(b"record"));
    Cursor {
        journal,
        epoch: 3,
        sequence: 4,
        link,
        offset: 5,
        record,
        bases: vec![(0, 0)],
        owner: Default::default(),
    }
}

fn receipt(number: u64) -> EventState {
    EventState {
        id: Some(EventId::new("t", &number.to_string())),
        ..EventState::blank(number, Classification::Unmatched, 7)
    }
}

fn open_event(number: u64, record: RecordLocation) -> EventState {
    let held = Operation::pending(OperationKey([9; 16]), None, 0).held(Problem::new("CODE".into(), "why"));
    EventState { offset: Some(number as i64), record, operations: vec![held], ..receipt(number) }
}

fn save(ledger: &mut ShardLedger, state: &mut State, entries: impl IntoIterator<Item = Entry>) {
    for entry in entries {
        state.apply(entry).unwrap();
    }
    let checkpoint = state.checkpoint();
    ledger.store(&checkpoint, &cursor()).unwrap();
    state.saved(&checkpoint);
}

fn fresh() -> (tempfile::TempDir, Ledger) {
    let dir = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(dir.path().into(), NAME).unwrap();
    (dir, ledger)
}

fn sample_events() -> [EventState; 3] {
    let parked = RecordLocation::Parked(BodyRef { digest: Digest::of(b"body"), size: 4 });
    [receipt(0), open_event(1, RecordLocation::Source), open_event(2, parked)]
}

fn with_sample() -> (tempfile::TempDir, Ledger) {
    let (dir, ledger) = fresh();
    let entries = sample_events()
        .map(|event| Entry::Begin(Box::new(event)))
        .into_iter()
        .chain([Entry::Workflow("{}".into())]);
    save(&mut ShardLedger::open(ledger.view(&shard())).unwrap(), &mut State::default(), entries);
    (dir, ledger)
}

/// A line has a key and a value, and for the archive the name of their tree before them.
fn from_fixture(fixture: &str) -> (tempfile::TempDir, Ledger) {
    let (dir, ledger) = fresh();
    for line in fixture.lines().filter(|line| line.contains(' ')) {
        let parts: Vec<Vec<u8>> = line.split(' ').map(|part| hex::decode(part).unwrap()).collect();
        let [tree @ .., key, value] = &parts[..] else { panic!("{line}") };
        let view = ledger.view(&shard());
        let tree = tree
            .first()
            .map_or((*view.db.read().live).clone(), |name| archive_of(&view).open_tree(name).unwrap());
        tree.insert(key, &value[..]).unwrap();
    }
    (dir, ledger)
}

fn archive_of(view: &View) -> sled::Db {
    view.db.read().archive.sled()
}

/// All that the shard has in the archive, without the keys that were only made ahead.
fn archived(view: &View, kind: format::Kind) -> Vec<(sled::IVec, sled::IVec)> {
    let db = archive_of(view);
    let tree = db.open_tree(kind.prefix(&view.shard)).unwrap();
    tree.iter().map(Result::unwrap).filter(|(_, value)| !value.is_empty()).collect()
}

#[test]
fn packed_pages_open_whole_and_plain_ones_go_on_as_packed() {
    let begin = |number| Entry::Begin(Box::new(receipt(number)));
    for (fixture, known) in [(FIXTURE, 0..1), (PACKED_FIXTURE, 0..200)] {
        let (_dir, ledger) = from_fixture(fixture);
        let mut paged = ShardLedger::open(ledger.view(&shard())).unwrap();
        let mut state = paged.replay().unwrap().state;
        save(&mut paged, &mut state, (1_000..1_500).map(begin));
        let paged = ShardLedger::open(ledger.view(&shard())).unwrap();
        for event in known.chain(1_000..1_500).map(receipt) {
            assert_eq!(paged.receipts(event.fingerprint()).unwrap(), [event]);
        }
        let pages = ledger.view(&shard()).db.read().live.scan_prefix("r").values();
        assert!(pages.map(|page| page.unwrap()[0]).all(|version| version == 2));
    }
}

#[test]
fn the_bytes_of_format_1_open_whole() {
    let (_dir, ledger) = from_fixture(FIXTURE);
    let view = ledger.view(&shard());
    let (opened, [finished, mut open @ ..]) = (ShardLedger::open(view).unwrap(), sample_events());
    // A hold that was stored with no time is dated by its event's last change.
    for event in &mut open {
        event.operations[0].case = Some(Box::new(Case { held_ms: Some(event.at_ms), ..Case::default() }));
    }
    let replay = opened.replay().unwrap();
    assert_eq!(ledger.shards().unwrap(), [shard()]);
    assert_eq!(
        (replay.cursor, replay.state.position(), replay.state.definitions.workflows.len()),
        (Some(cursor()), 1, 1)
    );
    assert_eq!(replay.state.open_events().map(|event| event.into_owned()).collect::<Vec<_>>(), open);
    assert_eq!(opened.receipts(finished.fingerprint()).unwrap(), [finished]);
}

#[test]
fn a_lost_or_changed_value_is_noticed() {
    let count = with_sample().1.view(&shard()).db.read().live.len();
    assert_eq!(count, 5, "one value of each kind");
    for (index, lose) in (0..count).flat_map(|index| [(index, true), (index, false)]) {
        let (_dir, ledger) = with_sample();
        let view = ledger.view(&shard());
        let (key, value) = view.db.read().live.iter().nth(index).unwrap().unwrap();
        match lose {
            true => view.db.read().live.remove(&key),
            false => view.db.read().live.insert(&key, [&value[..], &[0]].concat()),
        }
        .unwrap();
        let opened = ShardLedger::open(view).and_then(|ledger| ledger.replay().map(drop));
        assert!(matches!(opened, Err(Fault::Ledger(_))), "kind {}, lost: {lose}", key[0] as char);
    }
}

#[test]
fn it_answers_as_a_plain_map_would_through_trims_and_reopenings() {
    for seed in 0..8 {
        let (mut random, (_dir, ledger)) = (fastrand::Rng::with_seed(seed), fresh());
        let (mut paged, mut state) = (ShardLedger::open(ledger.view(&shard())).unwrap(), State::default());
        let mut segments = BTreeMap::new();
        for _ in 0..40 {
            let mut meta = Box::new(state.meta.clone());
            let entries: Vec<Entry> = match random.u8(0..6) {
                0 => {
                    meta.segment += 1;
                    vec![Entry::Base(meta)]
                }
                1 => {
                    let first_segment = random.u32(meta.first_segment..=meta.segment);
                    let (mut aged, mut from) = (Vec::new(), 0);
                    while let Some((next, receipts)) = paged.aged(first_segment, from).unwrap() {
                        from = next;
                        aged.extend(receipts.iter().map(|receipt| receipt.number));
                    }
                    let expected = segments
                        .extract_if(.., |_, segment| *segment < first_segment)
                        .map(|(number, _)| number);
                    assert_eq!(aged, expected.collect::<Vec<u64>>(), "seed {seed}");
                    vec![Entry::Forget { first_segment, horizon_ms: None }]
                }
                2 => {
                    paged = ShardLedger::open(ledger.view(&shard())).unwrap();
                    Vec::new()
                }
                _ => {
                    let numbers = meta.next_number..meta.next_number + random.u64(0..300);
                    segments.extend(numbers.clone().map(|number| (number, meta.segment)));
                    numbers.map(|number| Entry::Begin(Box::new(receipt(number)))).collect()
                }
            };
            save(&mut paged, &mut state, entries);
        }
        for number in 0..state.meta.next_number + 10 {
            let expected = Vec::from_iter(segments.contains_key(&number).then(|| receipt(number)));
            assert_eq!(paged.receipts(receipt(number).fingerprint()).unwrap(), expected, "seed {seed}");
        }
    }
}

#[test]
fn a_busy_keys_last_version_is_found_and_carried_and_no_other() {
    let version = |number, key: &str| EventState {
        id: Some(EventId::of_memo([key.as_bytes()])),
        ..EventState::blank(number, Classification::LastVersion, 7)
    };
    let (_dir, ledger) = fresh();
    let (mut paged, mut state) = (ShardLedger::open(ledger.view(&shard())).unwrap(), State::default());
    let next_segment = |state: &State| {
        Entry::Base(Box::new(ShardMeta { segment: state.meta.segment + 1, ..state.meta.clone() }))
    };
    let carry = |event| Entry::Carry(Box::new(event));
    let last = |paged: &ShardLedger, key| {
        let found = paged.receipts(version(0, key).fingerprint()).unwrap();
        assert!(found.len() < 200, "only one page is read");
        found.last().map(|event| event.number)
    };
    // The busy key fills more pages than one step of a trim takes.
    let keys = ["quiet", "moving", "quiet"].into_iter().chain(["busy"; 4_000]);
    save(&mut paged, &mut state, (0..).zip(keys).map(|(number, key)| carry(version(number, key))));
    let entries = [next_segment(&state), carry(version(5_000, "moving"))];
    save(&mut paged, &mut state, entries);
    paged = ShardLedger::open(ledger.view(&shard())).unwrap();
    assert_eq!(["quiet", "busy", "moving"].map(|key| last(&paged, key)), [Some(2), Some(4_002), Some(5_000)]);
    let (mut aged, mut from, mut steps) = (Vec::new(), 0, 0);
    while let Some((next, receipts)) = paged.aged(1, from).unwrap() {
        (from, steps) = (next, steps + 1);
        aged.extend(receipts);
    }
    assert!(steps > 1);
    assert_eq!(aged, [version(2, "quiet"), version(4_002, "busy")]);
    let forget = Entry::Forget { first_segment: 1, horizon_ms: None };
    save(&mut paged, &mut state, [carry(version(4_002, "busy")), forget]);
    for paged in [paged, ShardLedger::open(ledger.view(&shard())).unwrap()] {
        assert_eq!(
            ["quiet", "busy", "moving"].map(|key| last(&paged, key)),
            [None, Some(4_002), Some(5_000)]
        );
    }
}

#[test]
fn a_shard_may_go_on_writing_to_a_database_that_another_has_discarded() {
    let (dir, ledger) = fresh();
    let mut paged = ShardLedger::open(ledger.view(&shard())).unwrap();
    ledger.discard(ledger.number()).unwrap();
    save(&mut paged, &mut State::default(), [Entry::Workflow("too large for a node".repeat(10_000))]);
    assert_eq!(ledger.shards().unwrap(), []);
    drop(paged);
    let began = std::time::Instant::now();
    while dir.path().join("0").exists() {
        assert!(began.elapsed() < Duration::from_secs(60), "its folder is never removed");
        std::thread::sleep(Duration::from_millis(50));
    }
}
