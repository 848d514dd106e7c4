use std::path::Path;

use super::*;

fn begin(numbers: std::ops::Range<u64>) -> impl Iterator<Item = Entry> {
    numbers.map(|number| Entry::Begin(Box::new(receipt(number))))
}

fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = std::fs::read_dir(dir.join("sieve")).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

fn bytes(dir: &Path) -> usize {
    files(dir).values().map(Vec::len).sum()
}

/// The same database with the sieve as its files have it, as after a kill.
fn reopened(dir: &Path, ledger: &Ledger) -> ShardLedger {
    let directory = Arc::new(Directory::open(dir.join("sieve"), NAME));
    ShardLedger::open(View::new(ledger.database(), directory, &shard())).unwrap()
}

#[track_caller]
fn assert_knows(paged: &ShardLedger, numbers: std::ops::Range<u64>) {
    let unknown = numbers.filter(|number| paged.receipts(receipt(*number).fingerprint()).unwrap().is_empty());
    assert_eq!(unknown.count(), 0);
}

#[test]
fn an_old_missing_or_damaged_file_never_makes_a_known_event_new() {
    let (dir, ledger) = fresh();
    let (mut paged, mut state) = (ShardLedger::open(ledger.view(&shard())).unwrap(), State::default());
    save(&mut paged, &mut state, begin(0..1_500));
    let old = files(dir.path());
    let base = Entry::Base(Box::new(ShardMeta { segment: 1, ..state.meta.clone() }));
    save(&mut paged, &mut state, begin(1_500..2_000).chain([base]).chain(begin(2_000..2_500)));
    save(&mut paged, &mut state, begin(2_500..2_520));
    let new = files(dir.path());
    let put_back = |files: &BTreeMap<PathBuf, Vec<u8>>| {
        files.iter().for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap())
    };
    for files in [&new, &old] {
        put_back(files);
        assert_knows(&reopened(dir.path(), &ledger), 0..2_520);
    }
    assert!(new.len() > 3, "{:?}", new.keys());
    for (path, bytes) in &new {
        for damaged in [Vec::new(), vec![0; bytes.len()]] {
            put_back(&new);
            std::fs::write(path, damaged).unwrap();
            assert_knows(&reopened(dir.path(), &ledger), 0..2_520);
        }
    }
}

#[test]
fn it_shrinks_as_receipts_are_forgotten_and_does_not_grow_in_a_rebuild() {
    let (dir, ledger) = fresh();
    let (mut paged, mut state) = (ShardLedger::open(ledger.view(&shard())).unwrap(), State::default());
    for _ in 0..3 {
        paged.clear().unwrap();
        state = State::default();
        save(&mut paged, &mut state, begin(0..4_000));
    }
    let first = bytes(dir.path());
    assert!(first < 4_000 * 3, "{first}");
    for segment in 1..40 {
        let (base, next) = (Box::new(ShardMeta { segment, ..state.meta.clone() }), state.meta.next_number);
        let forget = Entry::Forget { first_segment: segment - 1, horizon_ms: None };
        save(&mut paged, &mut state, [Entry::Base(base), forget].into_iter().chain(begin(next..next + 500)));
    }
    assert!(bytes(dir.path()) < 3 * first, "{}", bytes(dir.path()));
    assert_knows(&reopened(dir.path(), &ledger), state.meta.next_number - 1_000..state.meta.next_number);
}

#[test]
fn other_shards_find_a_receipt_and_distrust_an_index_that_is_being_rebuilt() {
    let (_dir, ledger) = fresh();
    let ids = [shard(), ShardId::new("other", 0)];
    let [mut first, second] = ids.each_ref().map(|id| ShardLedger::open(ledger.view(id)).unwrap());
    save(&mut first, &mut State::default(), begin(0..1));
    [&first, &second].into_iter().for_each(ShardLedger::set_whole);
    let known = receipt(0).fingerprint();
    assert_eq!(
        [second.shards_with(known, None), second.shards_with(known, Some(&shard().topic))],
        [[shard()], [shard()]]
    );
    assert_eq!([second.shards_with(known, Some("other")), second.shards_with(known + 1, None)], [[], []]);
    first.clear().unwrap();
    assert_eq!(second.shards_with(known, None), [shard()]);
}

/// Under another layout, the files that users have would make known events pass for new.
#[test]
fn the_bytes_of_a_filter_never_change() {
    let (dir, ledger) = fresh();
    save(&mut ShardLedger::open(ledger.view(&shard())).unwrap(), &mut State::default(), begin(0..100));
    let sums: Vec<u32> = files(dir.path()).values().map(|bytes| crc32fast::hash(bytes)).collect();
    assert_eq!(sums, [279379608, 1196087331]);
}
