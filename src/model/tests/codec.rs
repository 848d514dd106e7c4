use std::collections::BTreeSet;

use super::{frozen, samples};
use crate::model::*;

fn read(bytes: &[u8]) -> Result<(Header, Vec<Entry>), Fault> {
    let frame = Frame::read(bytes)?;
    Ok((frame.header.clone(), frame.entries()?))
}

#[test]
fn format_1_is_read_and_written_as_it_was_frozen() {
    let (journal, stored) = (samples::journal(), frozen::journal());
    assert_eq!(stored.iter().map(|bytes| read(bytes).unwrap()).collect::<Vec<_>>(), journal);
    assert_eq!(
        journal.iter().map(|(header, entries)| samples::write(header, entries)).collect::<Vec<_>>(),
        stored
    );
    for (entries, stored) in [
        (samples::evidence(), frozen::evidence()),
        (samples::runs(), frozen::runs()),
        (samples::cases(), frozen::cases()),
    ] {
        assert_eq!(entries.iter().map(to_cbor).collect::<Vec<_>>(), stored);
        assert_eq!(
            stored.iter().map(|bytes| minicbor::decode(bytes).unwrap()).collect::<Vec<Entry>>(),
            entries
        );
    }
    let stored = frozen::bodies();
    assert_eq!(Record::from_body(&stored[0]), Some(samples::record()));
    assert_eq!(Request::from_body(&stored[1]), Some(samples::request()));
    assert_eq!(excerpt_from_body(&stored[2]), Some("busy".into()));
    assert_eq!(stored, samples::bodies());
    let fields = [&b"\x83\x01\x50"[..], &[1; 16], b"\x6c{\"a.0\":1.50}"].concat();
    assert_eq!(Fields::from_body(&fields).unwrap().to_body(OperationKey([1; 16])), fields);
}

fn erasure() -> [Entry; 2] {
    let (previous, link) = (Digest([1; 16]), Digest([2; 16]));
    [Entry::Rewritten(JournalId { generation: 1, random: 2 }), Entry::Copied { previous, link }]
}

#[test]
fn the_entries_of_an_erasure_keep_their_bytes() {
    let copied = format!("83181a50{}50{}", "01".repeat(16), "02".repeat(16));
    assert_eq!(erasure().map(|entry| hex::encode(to_cbor(&entry))), ["821819820102", &copied]);
}

fn giving_way() -> Entry {
    Entry::GiveWay { slot: Slot { event: 1, operation: 2 }, to: Some("a-0".into()) }
}

#[test]
fn so_does_that_of_giving_way() {
    assert_eq!(hex::encode(to_cbor(&giving_way())), "83181b82010263612d30");
}

const UNCLAIM: Entry = Entry::Unclaim(Slot { event: 1, operation: 2 });

#[test]
fn so_does_that_of_a_claim_given_back() {
    assert_eq!(hex::encode(to_cbor(&UNCLAIM)), "82181e820102");
}

fn lists_and_batches() -> [Entry; 2] {
    let (slot, key) = (Slot { event: 1, operation: 2 }, |byte| OperationKey([byte; 16]));
    let batch = Batch { key: key(3), place: 4, size: 5, first: key(6), request: Some(Digest([7; 16])) };
    [Entry::Items { slot, count: 3 }, Entry::Batch { slot, batch: Some(Box::new(batch)), is_answered: true }]
}

#[test]
fn so_do_those_of_lists_and_batches() {
    let [key, first, request] = ["03", "06", "07"].map(|byte| byte.repeat(16));
    let batch = format!("84181d8201028550{key}040550{first}50{request}f5");
    assert_eq!(lists_and_batches().map(|entry| hex::encode(to_cbor(&entry))), ["83181c82010203", &batch]);
}

/// A change would repeat the items that are under way, should their journal be lost.
#[test]
fn the_keys_of_items_and_batches_stay_as_they_are() {
    let list = OperationKey([1; 16]);
    let keys = [list.for_item(1, false), list.for_item(1, true), OperationKey::for_batch([(list, 2)])];
    assert_eq!(
        keys.map(|key| key.to_string()),
        [
            "c46978dc-f02a-82f3-b959-deebf40efdc9",
            "dfe98c87-9794-8782-a384-c91c9f7f46bc",
            "6a8e602c-6799-8389-a789-9ed7feae19f8"
        ]
    );
}

/// The decoder is asked which variants there are, so a new one fails here until it has a sample.
#[test]
fn the_samples_hold_every_kind_of_entry() {
    let variant = |entry: &Entry| {
        let bytes = to_cbor(entry);
        let mut decoder = minicbor::Decoder::new(&bytes);
        decoder.array().and_then(|_| decoder.u32()).unwrap()
    };
    let sampled: BTreeSet<u32> = samples::entries()
        .iter()
        .flatten()
        .chain(&samples::evidence())
        .chain(&samples::runs())
        .chain(&erasure())
        .chain([&giving_way(), &UNCLAIM])
        .chain(&lists_and_batches())
        .map(variant)
        .collect();
    let exists = |index: &u32| {
        !minicbor::decode::<Entry>(&to_cbor(&[*index])).is_err_and(|error| error.is_unknown_variant())
    };
    assert_eq!(sampled, (0..256).filter(exists).collect());
}

#[test]
fn any_run_of_entries_reads_back() {
    let all = [samples::entries().concat(), samples::evidence(), samples::runs(), samples::cases()].concat();
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut number = || random.u64(..) >> random.u8(..64);
        let header = Header {
            journal: JournalId { generation: number() as u32, random: number() },
            epoch: number(),
            sequence: number(),
            confirmed: number(),
            previous: (number() % 2 == 0).then(|| Digest::of(&number().to_le_bytes())),
            base: (number() % 2 == 0).then(|| number() as u32),
            open: (number() % 2 == 0).then(Owner::default),
        };
        let entries: Vec<Entry> =
            (0..random.usize(..8)).map(|_| all[random.usize(..all.len())].clone()).collect();
        assert_eq!(read(&samples::write(&header, &entries)), Ok((header, entries)), "seed {seed}");
    }
}

#[test]
fn a_record_cut_short_is_refused_or_ends_between_two_entries() {
    for (bytes, (_, entries)) in frozen::journal().iter().zip(samples::journal()) {
        let readings: Vec<_> =
            (0..bytes.len()).filter_map(|end| read(&bytes[..end]).ok()).map(|frame| frame.1).collect();
        assert_eq!(readings, (0..entries.len()).map(|count| &entries[..count]).collect::<Vec<_>>());
    }
}

#[test]
fn mutated_bytes_are_refused_or_read_as_something_that_reads_back() {
    let (journal, bodies, mut outcomes) = (frozen::journal(), frozen::bodies(), [0; 2]);
    for seed in 0..10_000 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let reading = read(&frozen::mutated(&journal[random.usize(..journal.len())], random));
        outcomes[usize::from(reading.is_ok())] += 1;
        match reading {
            Ok((header, entries)) => {
                assert_eq!(read(&samples::write(&header, &entries)), Ok((header, entries)), "seed {seed}")
            }
            Err(fault) => assert!(matches!(fault, Fault::Stop(_)), "seed {seed}"),
        }
        let body = frozen::mutated(&bodies[random.usize(..bodies.len())], random);
        let readings = [
            Record::from_body(&body).is_some(),
            Request::from_body(&body).is_some(),
            excerpt_from_body(&body).is_some(),
        ];
        assert!(
            readings.iter().filter(|read| **read).count() <= 1,
            "seed {seed}: one body reads as two kinds"
        );
    }
    assert!(outcomes.iter().all(|count| *count > 500), "{outcomes:?}");
}

#[test]
fn another_format_is_refused_by_name() {
    for (at, byte, code) in [(3, JOURNAL_VERSION + 1, Code::JournalVersion), (0, b'{', Code::JournalDamaged)]
    {
        let mut bytes = frozen::journal()[0].to_vec();
        bytes[at] = byte;
        assert!(matches!(read(&bytes), Err(Fault::Stop(problem)) if problem.code == code), "{code}");
    }
}
