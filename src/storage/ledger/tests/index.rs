use super::*;
use crate::{
    model::{OperationState, Term, field_hash, to_cbor},
    storage::ledger::{format::Kind, run::SIZES},
};

const INDEXED_FIXTURE: &str = include_str!("../../../../tests/fixtures/formats/ledger-4.txt");
const KEYS: u64 = 50;

/// Two fill a page. Every hundredth has the ID of the event 77 before it, as a conflict would.
pub fn large(number: u64) -> EventState {
    let key = OperationKey(Digest::of(&number.to_be_bytes()).0);
    EventState {
        id: receipt(if number % 100 == 99 { number - 77 } else { number }).id,
        kind: Some("x".repeat(3_100)),
        key: Some(number % KEYS),
        search: Some(vec![field_hash("n", &(number / 3).to_string())]),
        operations: vec![Operation { state: OperationState::Skipped, ..Operation::pending(key, None, 0) }],
        ..receipt(number)
    }
}

fn terms(event: &EventState) -> impl Iterator<Item = Term> {
    event.terms(event.fingerprint(), &event.operations)
}

pub fn begin(numbers: std::ops::Range<u64>) -> impl Iterator<Item = Entry> {
    numbers.map(|number| Entry::Begin(Box::new(large(number))))
}

pub fn filled(receipts: u64) -> (tempfile::TempDir, Ledger) {
    let (dir, ledger) = fresh();
    save(&mut ShardLedger::open(ledger.view(&shard())).unwrap(), &mut State::default(), begin(0..receipts));
    (dir, ledger)
}

fn found(view: &View, term: Term) -> Result<Vec<u64>, Fault> {
    let mut numbers = Vec::new();
    view.each_receipt_with(&[term], &|_, _| true, &mut |event| {
        numbers.push(event.number);
        Ok(())
    })?;
    Ok(numbers.into_iter().rev().collect())
}

/// Each term of these events finds just the receipts among `kept` that have it.
#[track_caller]
pub fn assert_finds(
    paged: &ShardLedger,
    view: &View,
    asked: impl Iterator<Item = u64>,
    kept: std::ops::Range<u64>,
) {
    let mut by_term: BTreeMap<Term, Vec<u64>> = BTreeMap::new();
    for number in kept {
        terms(&large(number)).for_each(|term| by_term.entry(term).or_default().push(number));
    }
    let expected = |term| by_term.get(&term).cloned().unwrap_or_default();
    for (place, event) in asked.map(large).enumerate() {
        let own: Vec<u64> = paged.receipts(event.fingerprint()).unwrap().iter().map(|it| it.number).collect();
        assert_eq!(own, expected(Term::Event(event.fingerprint())), "event {}", event.number);
        for term in terms(&event).filter(|_| place % 97 == 0) {
            assert_eq!(found(view, term).unwrap(), expected(term), "event {}, {term:?}", event.number);
        }
    }
}

fn runs(view: &View) -> Vec<std::ops::Range<u32>> {
    view.head().unwrap().unwrap().index.unwrap().runs.iter().map(|run| run.pages()).collect()
}

#[test]
fn every_term_is_found_through_merges_trims_and_reopenings() {
    let (mut random, (_dir, ledger)) = (fastrand::Rng::with_seed(1), fresh());
    let view = ledger.view(&shard());
    let (mut paged, mut state) = (ShardLedger::open(view.clone()).unwrap(), State::default());
    let (mut starts, mut largest) = (vec![0], 0);
    while state.meta.next_number < 2 * u64::from(SIZES[2] + SIZES[1]) || largest < SIZES[2] as usize {
        let (mut meta, next) = (Box::new(state.meta.clone()), state.meta.next_number);
        let entries: Vec<Entry> = match random.u8(..10) {
            0 | 1 => {
                meta.segment += 1;
                starts.push(next);
                vec![Entry::Base(meta)]
            }
            2 if meta.first_segment + 2 < meta.segment => {
                vec![Entry::Forget { first_segment: meta.first_segment + 1, horizon_ms: None }]
            }
            3 => {
                paged = ShardLedger::open(view.clone()).unwrap();
                Vec::new()
            }
            _ => begin(next..next + random.u64(..700)).collect(),
        };
        save(&mut paged, &mut state, entries);
        largest = runs(&view).iter().map(|pages| pages.len()).fold(largest, usize::max);
    }
    let kept = starts[state.meta.first_segment as usize]..state.meta.next_number;
    assert!(kept.start > 0);
    let pages = view.head().unwrap().unwrap().pages();
    let bundles = runs(&view).last().unwrap().end / 4 - pages.start / 4;
    assert_eq!(archived(&view, Kind::Page).len(), bundles as usize, "only what is forgotten has gone");
    assert_finds(&paged, &view, (0..kept.end + 100).step_by(11), kept.clone());
    assert_finds(&paged, &view, kept.start..kept.start + 400, kept);

    let segment = state.meta.segment + 1;
    let base = Entry::Base(Box::new(ShardMeta { segment, ..state.meta.clone() }));
    save(&mut paged, &mut state, [base, Entry::Forget { first_segment: segment, horizon_ms: None }]);
    assert_eq!(view.db.read().live.scan_prefix([Kind::Run as u8]).count(), 0, "no run outlasts its pages");
    assert_eq!([Kind::Run, Kind::Page].map(|kind| archived(&view, kind).len()), [0, 0]);
    let next = state.meta.next_number;
    save(&mut paged, &mut state, begin(next..next + 300));
    assert_finds(&paged, &view, next - 100..next + 300, next..next + 300);
}

#[test]
fn opening_and_new_events_read_no_old_page() {
    let (_dir, ledger) = filled(1_200);
    let view = ledger.view(&shard());
    assert_eq!(runs(&view), [0..512, 512..576]);
    let tree = archive_of(&view).open_tree(Kind::Page.prefix(&view.shard)).unwrap();
    for (key, _) in archived(&view, Kind::Page) {
        tree.insert(key, "damage").unwrap();
    }
    let paged = ShardLedger::open(view.clone()).unwrap();
    assert!((2_000..4_000).all(|number| paged.receipts(receipt(number).fingerprint()) == Ok(Vec::new())));
    assert!(matches!(paged.receipts(receipt(0).fingerprint()), Err(Fault::Ledger(_))));
}

#[test]
fn a_lost_or_stale_value_never_makes_a_known_event_new() {
    let (_dir, ledger) = filled(140);
    let view = ledger.view(&shard());
    let db = view.db.read().live.clone();
    let read_all = || {
        let paged = ShardLedger::open(view.clone())?;
        (0..140).try_for_each(|number| paged.receipts(large(number).fingerprint()).map(drop))
    };
    // A migration takes whatever this gives it.
    let scan = || view.each_receipt(&|_| true, &mut |_| Ok(()));
    let search = || (0..KEYS).try_for_each(|key| found(&view, Term::KafkaKey(key)).map(drop));
    let is_noticed = |result| matches!(result, Err(Fault::Ledger(_)));
    for (key, value) in db.iter().map(Result::unwrap).collect::<Vec<_>>() {
        db.remove(&key).unwrap();
        assert!(is_noticed(read_all()), "{key:?} is lost");
        if key[0] == Kind::Page as u8 {
            assert!(is_noticed(scan()) && is_noticed(search()), "{key:?} is lost");
            // The page as it was before its second receipt.
            let (page, mut earlier) = (format::unseal(&value).unwrap(), Vec::new());
            let (fingerprint, first) = format::page_receipts(&page).next().unwrap();
            format::add_to_page(&mut earlier, fingerprint, first);
            db.insert(&key, format::seal(&earlier)).unwrap();
            assert!([read_all(), scan(), search()].into_iter().all(is_noticed), "{key:?} is stale");
        }
        db.insert(key, value).unwrap();
    }
    let (bundles, tree) =
        (archived(&view, Kind::Page), archive_of(&view).open_tree(Kind::Page.prefix(&view.shard)).unwrap());
    assert_eq!(bundles.len(), 16);
    for (key, value) in bundles {
        // As it was before it was filled.
        tree.insert(&key, &[]).unwrap();
        assert!([read_all(), scan(), search()].into_iter().all(is_noticed), "{key:?} is empty");
        tree.insert(key, value).unwrap();
    }
    assert_eq!([read_all(), scan(), search()], [Ok(()), Ok(()), Ok(())]);
}

#[test]
fn a_ledger_with_no_index_is_searched_whole_and_then_gets_one() {
    let (_dir, ledger) = filled(1_200);
    let view = ledger.view(&shard());
    let (db, head) = (view.db.read().live.clone(), view.head().unwrap().unwrap());
    let mut pages = view.own_pages().unwrap();
    for number in head.pages() {
        let mut page = Vec::new();
        for (fingerprint, event) in pages.get(number).unwrap() {
            format::add_to_page(&mut page, fingerprint, &to_cbor(&event));
        }
        db.insert(Kind::Page.key(&view.shard, number.into()), format::seal(&page)).unwrap();
    }
    db.scan_prefix([Kind::Run as u8]).keys().for_each(|key| drop(db.remove(key.unwrap()).unwrap()));
    db.insert(Kind::Head.key(&view.shard, 0), format::seal(&to_cbor(&format::Head { index: None, ..head })))
        .unwrap();
    assert_eq!(found(&view, Term::Field(field_hash("n", "1"))), Ok(vec![3, 4, 5]));
    for _ in 0..2 {
        assert_finds(&ShardLedger::open(view.clone()).unwrap(), &view, 0..1_300, 0..1_200);
        assert_eq!(runs(&view), [0..512, 512..576]);
        assert_eq!(db.scan_prefix([Kind::Page as u8]).count(), 600 - 576, "the others are in the archive");
    }
}

/// It also pins the filter's hash, which a library computes: under another, known events would pass for new.
#[test]
fn the_bytes_of_a_stored_index_find_every_receipt() {
    let (_dir, ledger) = from_fixture(INDEXED_FIXTURE);
    let view = ledger.view(&shard());
    assert_eq!(runs(&view).len(), 1);
    assert_finds(&ShardLedger::open(view.clone()).unwrap(), &view, 0..200, 0..140);
}

#[test]
fn a_search_reads_back_only_as_far_as_receipts_are_of_use() {
    // Some old receipts are carried forward at the end, as by a trim.
    let event = |number| EventState { at_ms: number as i64, key: Some(7), ..large(number) };
    let entries = (0..2_400).map(|number| Entry::Begin(Box::new(event(number))));
    let (_dir, ledger) = fresh();
    let view = ledger.view(&shard());
    let (mut paged, mut state) = (ShardLedger::open(view.clone()).unwrap(), State::default());
    save(&mut paged, &mut state, entries);
    save(&mut paged, &mut state, (100..400).map(|number| Entry::Carry(Box::new(event(number)))));
    let since = |since_ms| {
        let mut numbers = Vec::new();
        let mut add = |event: EventState| {
            numbers.push(event.number);
            Ok(())
        };
        view.each_receipt_with(&[Term::KafkaKey(7)], &|_, latest_ms| latest_ms >= since_ms, &mut add)
            .unwrap();
        numbers
    };
    assert_eq!(since(0).len(), 2_400, "each comes once");
    let late = since(1_500);
    assert!((1_500..2_400).all(|number| late.contains(&number)));
    assert!(!(400..1_480).any(|number| late.contains(&number)));
}
