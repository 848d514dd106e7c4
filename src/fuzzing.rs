//! What the targets in `tests/fuzz` run: each takes any bytes, and panics only on a fault of ours.

use std::{hint::black_box, io, path::Path};

use bytes::Bytes;
use serde_json::Value;

use crate::{
    config,
    config::{Config, Workflow},
    decode,
    decode::file::Records,
    engine::{Replay, first_record},
    model::*,
    storage::{journal, ledger},
};

const SHAPES: &str = include_str!("../tests/fixtures/outbox-shapes.jsonl");
const JOURNAL: &str = include_str!("../tests/fixtures/formats/journal-1.hex");
const BODIES: &str = include_str!("../tests/fixtures/formats/journal-1-bodies.hex");
/// Parts a record's fields. No UTF-8 text has this byte.
const FIELD_END: u8 = 0xff;
/// Below serde_json's own limit, so that it can judge whatever we accept.
const DEPTH: usize = 64;

/// Writes a target's first inputs, made from the fixtures, to the directory in `ONCEBOX_FUZZ_CORPUS`.
pub fn plant(seeds: Vec<Vec<u8>>) {
    let Some(corpus) = std::env::var_os("ONCEBOX_FUZZ_CORPUS") else { return };
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).expect("a writable corpus");
    }
}

/// A byte that picks the rules, then the value, the key, and each header's name and value.
pub fn record(input: &[u8]) {
    let Some((&choice, rest)) = input.split_first() else { return };
    let fields: Vec<Bytes> = rest.split(|byte| *byte == FIELD_END).map(Bytes::copy_from_slice).collect();
    for field in &fields {
        check_json(field);
        black_box((decode::key_encoding(field), decode::header_text(field)));
    }
    let field = |at: usize| fields.get(at).filter(|field| !field.is_empty()).cloned();
    let headers = (2..fields.len()).step_by(2).map(|at| (fields[at].clone(), field(at + 1))).collect();
    let topic = "outbox.event.Order".into();
    let record = Record {
        topic,
        partition: 0,
        offset: 0,
        timestamp_ms: None,
        key: field(1),
        headers,
        value: field(0),
    };
    let decoded = decode::decode(&record, &rules(choice));
    if let Decoded::Event(Event { payload: Payload::Json(text), .. }) = &decoded {
        assert!(serde_json::from_slice::<serde::de::IgnoredAny>(text).is_ok(), "a payload passes for JSON");
    }
    let resent = Record { offset: 1, timestamp_ms: Some(1), ..record };
    assert_eq!(decode::decode(&resent, &rules(choice)), decoded, "a re-send reads the same");
}

pub fn record_seeds() -> Vec<Vec<u8>> {
    let seed = |record: Record| {
        let headers = record.headers.iter().cloned().flat_map(|(name, value)| [Some(name), value]);
        let fields: Vec<Bytes> =
            [record.value, record.key].into_iter().chain(headers).map(Option::unwrap_or_default).collect();
        tagged(0, &fields.join(&FIELD_END))
    };
    Records::new(SHAPES.as_bytes(), 1 << 20).map(|record| seed(record.expect("a sound fixture"))).collect()
}

fn rules(choice: u8) -> DecodeRules {
    use Shape::*;
    let shapes = [Auto, Router, RouterEnvelope, Change, Row, Cloudevents, Message, Opaque];
    let field =
        |bit: u8, place: &str| (choice >> bit & 1 == 1).then(|| Field::try_from(place.to_owned()).unwrap());
    DecodeRules {
        shape: shapes[usize::from(choice & 7)],
        id: field(3, "payload.id"),
        kind: field(4, "header:type"),
        key: field(5, "aggregateid"),
        payload: field(6, "payload"),
        created_at: field(7, "header:id"),
        ..DecodeRules::default()
    }
}

/// serde_json is the oracle for what is JSON, and for what it means.
fn check_json(text: &[u8]) {
    let canonical = |text: &[u8]| {
        let mut form = Vec::new();
        decode::write_canonical(text, DEPTH, &mut form, |_| {}).ok().map(|()| form)
    };
    let ours = canonical(text);
    if let Some(form) = &ours {
        assert_eq!(canonical(form), ours, "the canonical form is its own canonical form");
        assert_eq!(canonical(&decode::minify(text)), ours, "minifying changes no meaning");
    }
    // serde_json gives some member names a meaning of its own, and nests deeper than we do.
    let is_special = ours.as_deref().unwrap_or(text).windows(12).any(|part| part == b"$serde_json:");
    let may_be_deep = text.iter().filter(|byte| matches!(byte, b'[' | b'{')).count() > DEPTH;
    if is_special || may_be_deep && ours.is_none() {
        return;
    }
    let meaning =
        ours.map(|form| serde_json::from_slice::<Value>(&form).expect("the canonical form is JSON"));
    assert_eq!(meaning, serde_json::from_slice(text).ok());
}

/// A file of records. It must read the same however a pipe cuts it up.
pub fn record_file(input: &[u8]) {
    let read = |buffer_bytes: usize| {
        let entries = Records::new(io::BufReader::with_capacity(buffer_bytes, input), 1 << 10);
        let entries = entries.map(|entry| entry.map_err(|error| (error.to_string(), error.raw())));
        entries.take(input.len() + 1).collect::<Vec<_>>()
    };
    let whole = read(1 << 16);
    assert!(whole.len() <= input.len(), "reading comes to an end");
    assert_eq!(read(1 + input.len() % 7), whole);
    if let Ok(ids) = crate::decode::done_ids::read(input, None).map(|done| done.ids) {
        assert!(
            !ids.is_empty() && ids.len() <= input.len(),
            "a file of IDs gives some, and no more than it has"
        );
    }
}

pub fn record_file_seeds() -> Vec<Vec<u8>> {
    let mut lines: Vec<&str> = SHAPES.lines().collect();
    lines.sort_by_key(|line| line.len());
    let saved = format!("\u{feff}{}\r\n\r\n{}\r\n", lines[0], lines[1]);
    let pretty = format!("[{:#},\n{}]", lines[0].parse::<Value>().expect("a sound fixture"), lines[1]);
    let utf16 = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    lines
        .iter()
        .take(20)
        .map(|line| line.as_bytes().to_vec())
        .chain([
            saved.into(),
            pretty.into(),
            utf16,
            b"event_id;event_created_at\n\"7\";2026-01-02T03:04:05Z\n".into(),
        ])
        .collect()
}

/// A config file, or a workflow's definition as the journal holds it.
pub fn config(input: &[u8]) {
    let env = |name: &str| match name {
        "UNSET" => None,
        "EMPTY" => Some(String::new()),
        "YAML" => Some("a\"\nname: other # {{ 1 + 1 }}".to_owned()),
        _ => Some("7".to_owned()),
    };
    let Ok(text) = config::text_of(input) else { return };
    if let Ok(workflow) = Workflow::from_definition(&text, &env) {
        black_box(requests_of(&workflow));
    }
    match Config::parse(&text, Path::new("oncebox.yaml"), &env) {
        Err(error) => drop(black_box(error.to_string())),
        Ok(config) => config.workflows.iter().for_each(|loaded| {
            let journaled = Workflow::from_definition(loaded.definition(), &env).expect("it reads back");
            assert_eq!(requests_of(&journaled), requests_of(loaded), "the same bytes after a restart");
        }),
    }
}

pub fn config_seeds() -> Vec<Vec<u8>> {
    let manual = include_str!("../docs/build/configuration.md").split("```yaml").skip(1);
    let examples = manual.filter_map(|rest| rest.split("```").next());
    let files =
        [config::STARTER, include_str!("../examples/oncebox.yaml"), include_str!("config/tests/steps.yaml")];
    let definitions = include_str!("config/tests/definitions-1.jsonl").lines();
    examples.chain(files).chain(definitions).map(|text| text.as_bytes().to_vec()).collect()
}

/// Runs every template and expression of the workflow.
fn requests_of(workflow: &Workflow) -> Vec<Option<Request>> {
    let json = Bytes::from_static(br#"{"id":"c/1","total":10.10,"note":null,"tags":["a",{"b":-1}]}"#);
    let event = Event {
        id: EventId::new("orders", "1"),
        kind: Some("OrderPaid".to_owned()),
        key: Some("order-1".to_owned()),
        topic: "orders".into(),
        headers: [("tenant".into(), Some("acme".into()))].into(),
        payload: Payload::Json(json.clone()),
        created_ms: None,
        digest: Digest::default(),
        former: None,
    };
    let key = "11111111-2222-8333-8444-555555555555".parse().unwrap();
    let response = Response { status: 200, headers: Vec::new(), body: json, is_cut: false };
    let starter = Config::parse(config::STARTER, Path::new("oncebox.yaml"), &|_| None);
    let target = starter.expect("it is valid").targets.remove(0);
    black_box(workflow.matches(&event).ok());
    let requests = workflow.steps.iter().map(|step| {
        black_box((
            step.details(&target, &response),
            step.render_masked(&event, key, &Default::default()).ok(),
        ));
        step.render(&event, key, &Default::default()).ok()
    });
    requests.collect()
}

/// A byte that picks the kind of stored bytes, then those bytes.
pub fn stored(input: &[u8]) {
    let Some((kind, bytes)) = input.split_first() else { return };
    match kind % 5 {
        0 => replay(bytes),
        1 => apply_entries(bytes),
        2 => scan_local_journal(bytes),
        3 => read_page(bytes),
        _ => read_body(bytes),
    }
}

pub fn stored_seeds() -> Vec<Vec<u8>> {
    let (records, mut seeds, mut page) = (from_hex(JOURNAL), Vec::new(), Vec::new());
    let entries = records.iter().flat_map(|record| Frame::read(record).unwrap().entries().unwrap());
    let mut so_far = Vec::new();
    for entry in entries {
        if let Entry::Begin(event) = &entry {
            ledger::add_to_page(&mut page, event.fingerprint(), &to_cbor(event));
        }
        push_cbor(&mut so_far, &entry);
        seeds.extend([tagged(1, &to_cbor(&entry)), tagged(1, &so_far)]);
    }
    let file: Vec<u8> = records.iter().flat_map(|record| journal::frame(record)).collect();
    seeds.extend([tagged(0, &records.concat()), tagged(2, &file), tagged(3, &page)]);
    seeds.extend(from_hex(BODIES).iter().map(|body| tagged(4, body)));
    seeds
}

/// Whole records, headers included, each starting at its magic bytes.
fn replay(bytes: &[u8]) {
    let starts: Vec<usize> = (0..=bytes.len())
        .filter(|&at| at == 0 || at == bytes.len() || bytes[at..].starts_with(b"OBJ"))
        .collect();
    let mut replay = Replay::default();
    if starts.windows(2).zip(0..).all(|(ends, offset)| replay.read(offset, &bytes[ends[0]..ends[1]]).is_ok())
    {
        use_state(replay);
    }
}

/// Entries behind a sound header, since a fuzzer cannot guess the hash that makes a record valid.
fn apply_entries(entries: &[u8]) {
    let (journal, mut replay) = (JournalId { generation: 0, random: 1 }, Replay::default());
    replay.read(0, &first_record(journal, 1, Owner::default(), ShardMeta::default(), true)).unwrap();
    let previous = replay.cursor.as_ref().map(|cursor| cursor.link);
    let header = Header { journal, epoch: 1, sequence: 2, confirmed: 1, previous, base: None, open: None };
    if replay.read(1, &Frame::write(&header, entries)).is_ok() {
        assert_eq!(replay.cursor.as_ref().map(|cursor| cursor.offset), Some(1), "the record counted");
        use_state(replay);
    }
}

/// What a new owner does next.
fn use_state(mut replay: Replay) {
    black_box((replay.check_whole().ok(), replay.open_record(2, Owner::default())));
    let checkpoint = replay.state.checkpoint();
    for receipt in &checkpoint.receipts {
        minicbor::decode::<EventState>(&receipt.bytes).expect("a receipt reads back");
    }
    replay.state.saved(&checkpoint);
}

/// Whatever it takes for whole records must be, byte for byte, the start of the file.
fn scan_local_journal(file: &[u8]) {
    let mut rewritten = Vec::new();
    let mut each = |_, record: &[u8]| {
        rewritten.extend(journal::frame(record));
        Ok(())
    };
    let size = file.len() as u64;
    let whole = journal::scan_frames(io::Cursor::new(file), size, "file", 0..i64::MAX, &mut each);
    assert!(file.starts_with(&rewritten));
    let skipping =
        journal::scan_frames(io::Cursor::new(file), size, "file", 0..0, &mut |_, _| unreachable!());
    if let Ok((count, end)) = whole {
        assert_eq!((end, skipping.ok()), (rewritten.len() as u64, Some((count, end))));
    }
}

fn read_page(page: &[u8]) {
    let mut rewritten = Vec::new();
    for (fingerprint, event) in ledger::page_receipts(page) {
        black_box(minicbor::decode::<EventState>(event).map(|event| event.fingerprint()).ok());
        ledger::add_to_page(&mut rewritten, fingerprint, event);
    }
    assert!(page.starts_with(&rewritten));
}

fn read_body(bytes: &[u8]) {
    if let Some(record) = Record::from_body(bytes) {
        assert_eq!(Record::from_body(&record.to_body()), Some(record));
    }
    if let Some(request) = Request::from_body(bytes) {
        assert_eq!(Request::from_body(&request.to_body()), Some(request));
    }
    black_box(excerpt_from_body(bytes));
}

fn tagged(first: u8, rest: &[u8]) -> Vec<u8> {
    [&[first], rest].concat()
}

fn from_hex(fixture: &str) -> Vec<Vec<u8>> {
    let byte = |line: &str, at: usize| u8::from_str_radix(&line[at..at + 2], 16).expect("a sound fixture");
    let lines = fixture.lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| (0..line.len()).step_by(2).map(|at| byte(line, at)).collect()).collect()
}
