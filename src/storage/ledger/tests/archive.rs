use super::{
    index::{assert_finds, begin, filled},
    *,
};
use crate::{
    model::{Attempt, Definitions, OperationState, Verdict, Version, to_cbor},
    storage::ledger::{
        bundle::{Bundle, KeyRecipes},
        format::Kind,
        pages::Page,
    },
};

const BUNDLE_FIXTURE: &str = include_str!("../../../../tests/fixtures/formats/bundle-1.txt");
const WORKFLOW: &str = r#"{"id":"pay","steps":[{"id":"charge"},{"id":"mail"}]}"#;

/// An event whose one call has succeeded.
fn usual(number: u64) -> EventState {
    let mut random = fastrand::Rng::with_seed(number);
    let (id, at_ms) = (EventId::Uuid(random.u128(..).to_le_bytes()), 1_800_000_000_000 + number as i64 / 10);
    let attempt = Attempt {
        number: 1,
        at_ms: at_ms - 9,
        terms: Version::of("terms"),
        verdict: Some(Verdict::Done),
        status: Some(200),
        took_ms: Some(random.u32(3..9)),
        cause: None,
        excerpt: None,
    };
    let operation = Operation {
        state: OperationState::Succeeded,
        request: Some(Digest(random.u128(..).to_le_bytes())),
        attempts: vec![attempt],
        ..Operation::pending(
            OperationKey::derive(NAME, "pay", &id, "charge", 0),
            Some(Version::of(WORKFLOW)),
            0,
        )
    };
    EventState {
        offset: Some(number as i64 + 77),
        id: Some(id),
        digest: Some(Digest(random.u128(..).to_le_bytes())),
        key: Some(random.u64(..)),
        placement: Some(random.u32(..)),
        created_ms: Some(at_ms - 500),
        kind: Some("OrderPaid".into()),
        operations: vec![operation],
        ..EventState::blank(number, Classification::Matched, at_ms)
    }
}

/// With some fields missing, at their limits, or not as usual.
fn unusual(number: u64) -> EventState {
    let (mut event, mut random) = (usual(number), fastrand::Rng::with_seed(!number));
    for _ in 0..3 {
        let second = Operation { step: random.u16(..3), ..usual(number + 1).operations.remove(0) };
        match random.u8(..9) {
            0 => (event.number, event.offset, event.at_ms) = (u64::MAX, Some(i64::MIN), i64::MAX),
            1 => (event.offset, event.created_ms, event.key, event.placement) = Default::default(),
            2 => event.id = [None, Some(EventId::new("orders", "17"))][random.usize(..2)].clone(),
            3 => event.search = Some(vec![random.u64(..), 0]),
            4 => event.operations.push(second),
            5 => event.operations.clear(),
            6 => event.operations.iter_mut().for_each(|it| (it.workflow, it.request) = (None, None)),
            7 => event.operations.iter_mut().for_each(|it| it.attempts[0].took_ms = Some(u32::MAX)),
            _ => (event.classification, event.digest) = (Classification::LastVersion, None),
        }
    }
    event
}

fn pages(first: u64, event: fn(u64) -> EventState) -> Vec<Page> {
    let page = |first| (first..first + 35).map(event).map(|event| (event.fingerprint(), event)).collect();
    (0..4).map(|place| page(first + 35 * place)).collect()
}

fn pack(pages: &[Page]) -> Vec<u8> {
    let workflows = BTreeMap::from([(Version::of(WORKFLOW), WORKFLOW.to_owned())]);
    let keys = KeyRecipes::for_pages(pages, NAME, &Definitions { workflows, ..Definitions::default() });
    Bundle::pack(pages.to_vec(), keys, 0)
}

fn unpack(bytes: &[u8]) -> Vec<Page> {
    let bundle = Bundle::unpack(bytes).unwrap();
    (0..4).map(|place| bundle.page(place, &|_| true).unwrap()).collect()
}

#[test]
fn a_bundle_gives_back_every_receipt_whole() {
    for first in (0..5_000).step_by(140) {
        let mut pages = pages(first, unusual);
        pages[first as usize % 3].clear();
        assert_eq!(unpack(&pack(&pages)), pages);
    }
    assert_eq!(unpack(&hex::decode(BUNDLE_FIXTURE.trim()).unwrap()), pages(0, unusual));
}

#[test]
fn a_usual_receipt_needs_little_more_than_its_60_bytes_of_hashes() {
    assert!(to_cbor(&usual(0)).len() > 150);
    let bytes = pack(&pages(0, usual)).len();
    assert!((140 * 60..140 * 65).contains(&bytes), "{bytes}");
}

/// As after a kill that the live database had not been flushed for.
#[test]
fn a_head_from_before_pages_were_archived_goes_on() {
    for known in [100, 300] {
        let (_dir, ledger) = filled(known);
        let view = ledger.view(&shard());
        let live = view.db.read().live.clone();
        let before: Vec<_> = live.iter().map(Result::unwrap).collect();
        for _ in 0..2 {
            live.clear().unwrap();
            before.iter().for_each(|(key, value)| drop(live.insert(key, value).unwrap()));
            let mut paged = ShardLedger::open(view.clone()).unwrap();
            assert_finds(&paged, &view, 0..700, 0..known);
            let mut state = paged.replay().unwrap().state;
            save(&mut paged, &mut state, begin(known..700));
            assert_finds(&paged, &view, 0..700, 0..700);
        }
    }
}

#[test]
fn pages_wait_while_the_archive_reopens_and_follow_with_the_next_checkpoint() {
    let (_dir, ledger) = fresh();
    let view = ledger.view(&shard());
    let (mut paged, mut state) = (ShardLedger::open(view.clone()).unwrap(), State::default());
    let archive = view.db.read().archive.clone();
    let reopening = archive.hold();
    save(&mut paged, &mut state, begin(0..300));
    assert_finds(&paged, &view, 0..400, 0..300);
    drop(reopening);
    assert_eq!(archived(&view, Kind::Page), []);
    save(&mut paged, &mut state, begin(300..301));
    assert_eq!(archived(&view, Kind::Page).len(), 32);
    assert_finds(&paged, &view, 0..400, 0..301);
}

#[test]
fn bundles_from_before_a_rebuild_are_never_read() {
    let (_dir, ledger) = filled(140);
    let view = ledger.view(&shard());
    let (old, mut paged) = (archived(&view, Kind::Page), ShardLedger::open(view.clone()).unwrap());
    paged.clear().unwrap();
    assert_eq!(archived(&view, Kind::Page), []);
    save(&mut paged, &mut State::default(), begin(1_000..1_140));

    let tree = archive_of(&view).open_tree(Kind::Page.prefix(&view.shard)).unwrap();
    tree.clear().unwrap();
    old.into_iter().for_each(|(key, value)| drop(tree.insert(key, value).unwrap()));
    assert!(matches!(paged.receipts(receipt(1_000).fingerprint()), Err(Fault::Ledger(_))));
}

#[test]
fn a_purge_takes_one_shard_from_the_archive_and_keeps_the_others() {
    let (dir, ledger) = filled(300);
    let other = ledger.view(&ShardId::new("outbox.event.Order", 30));
    save(&mut ShardLedger::open(other.clone()).unwrap(), &mut State::default(), begin(1_000..1_300));
    ledger.purge(&shard()).unwrap();
    assert_eq!(archived(&ledger.view(&shard()), Kind::Page), []);
    assert!(!dir.path().join("0/archive/db").exists());
    assert_finds(&ShardLedger::open(other.clone()).unwrap(), &other, 900..1_400, 1_000..1_300);
}
