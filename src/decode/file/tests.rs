use std::io::{self, BufReader, Read};

use super::{FileError, Records};
use crate::model::{Code, Record};

const FIRST: &str = r#"{"topic":"t","key":"k","headers":[["id","1"],["n",null]],"value":"{\"a\":1.50}"}"#;
const SECOND: &str = r#"{"topic":"t","key":null,"headers":[],"value":"é😀"}"#;

/// Read a byte at a time, so that every boundary between two reads is met.
fn read(file: &[u8]) -> Vec<Result<Record, FileError>> {
    Records::new(BufReader::with_capacity(1, file), 100).collect()
}

fn records(file: impl AsRef<[u8]>) -> Vec<Record> {
    read(file.as_ref()).into_iter().map(Result::unwrap).collect()
}

fn first() -> Record {
    Record {
        topic: "t".into(),
        partition: 0,
        offset: 0,
        timestamp_ms: None,
        key: Some("k".into()),
        headers: [("id".into(), Some("1".into())), ("n".into(), None)].into(),
        value: Some(r#"{"a":1.50}"#.into()),
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = format!("{FIRST}\n{SECOND}\n");
    let second = Record { offset: 1, key: None, headers: [].into(), value: Some("é😀".into()), ..first() };
    let pretty = |text: &str| format!("{:#}", text.parse::<serde_json::Value>().unwrap());
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let files: [(&str, Vec<u8>); _] = [
        ("clean", clean.clone().into()),
        ("BOM, CRLF, no last line end", format!("\u{feff}{FIRST}\r\n\r\n{SECOND}").into()),
        ("CR", format!("{FIRST}\r{SECOND}\r").into()),
        ("joined files", format!("\u{feff}{FIRST}\u{feff}{SECOND}").into()),
        ("comments", format!("/* a\n * b **/\n# c\n  {FIRST} # d\n// e\n{SECOND},\n").into()),
        ("array", format!("[{FIRST},{SECOND}]").into()),
        ("pretty array", pretty(&format!("[{FIRST},{SECOND}]")).into()),
        ("pretty objects", format!("{}\n{}", pretty(FIRST), pretty(SECOND)).into()),
        ("UTF-16 LE", utf16(&format!("\u{feff}{clean}"), u16::to_le_bytes)),
        ("UTF-16 BE", utf16(&format!("\u{feff}{clean}"), u16::to_be_bytes)),
    ];
    for (story, file) in files {
        assert_eq!(records(file), [first(), second.clone()], "{story}");
    }
}

#[test]
fn utf16_without_a_bom_is_refused_with_that_cause() {
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let file: Vec<u8> = format!("{FIRST}\n{SECOND}\n").encode_utf16().flat_map(bytes).collect();
        let errors: Vec<_> = read(&file).into_iter().map(|item| item.unwrap_err().to_string()).collect();
        assert!(errors[0].contains("without a byte-order mark"), "{errors:?}");
    }
}

#[test]
fn invalid_utf16_refuses_its_own_record_and_alters_none() {
    let with_lone_surrogates = |unit| if unit == u16::from(b'~') { 0xD800 } else { unit };
    let text = format!("\u{feff}{{\"value\":\"~~~a\"}}\n{FIRST}");
    let file: Vec<u8> = text.encode_utf16().map(with_lone_surrogates).flat_map(u16::to_le_bytes).collect();
    for items in [read(&file), Records::new(&file[..], 100).collect()] {
        let [Err(error), Ok(next)] = &items[..] else { panic!("{items:?}") };
        assert!(error.to_string().contains("not UTF-8"), "{error}");
        assert_eq!(*next, Record { offset: 1, ..first() });
    }
}

#[test]
fn each_format_gives_the_same_record() {
    let expected = [Record { partition: 2, offset: 7, timestamp_ms: Some(5), ..first() }];
    for rest in [
        r#""ts":5,"tstype":"create","headers":["id","1","n",null],"key":"k","payload":"{\"a\":1.50}""#,
        r#""timestamp":5,"headers":{"id":1,"n":null},"key":"k","value":{"a": 1.50}"#,
        r#""timestamp":"5","headers":[{"key":"id","value":"1"},{"key":"n","value":null}],"key":"k","value":{"a":1.50}"#,
    ] {
        assert_eq!(
            records(format!(r#"{{"topic":"t","partition":2,"offset":7,{rest}}}"#)),
            expected,
            "{rest}"
        );
    }
}

#[test]
fn a_bare_value_is_a_record_on_topic_file() {
    for value in [r#"{"op":"c","after":{"id":1}}"#, r#"{"id":1,"topic":"orders","payload":"{}"}"#] {
        let bare = Record {
            topic: "file".into(),
            key: None,
            headers: [].into(),
            value: Some(value.into()),
            ..first()
        };
        assert_eq!(records(value), [bare]);
    }
}

#[test]
fn a_broken_line_keeps_its_bytes_and_names_its_cause() {
    for (line, cause) in [
        (&b"[2026-01-02] WARN"[..], "not a JSON object"),
        (br#"{"topic":"t","value":"cut"#, "stops before"),
        (br#"{"topic":"t","value":"#, "stops before"),
        (br#"{"topic":"t","value":1,}"#, "not valid"),
        (b"{\"id\":1}\t{\"op\":\"c\"}", "text follows"),
        (br#"{"id":1}"#, "key with no value"),
        (b"{\"topic\":\"t\",\"value\":\"\xe9\"}", "not UTF-8"),
        (br#"{"topic":"t","vaule":1}"#, "no `value`"),
        (br#"{"topic":"t","offset":-1,"value":1}"#, "`offset` must"),
        (br#"{"topic":"t","headers":["id"],"value":1}"#, "`headers` must"),
    ] {
        let items = read(&[b"# title\r\n", line, b"\r\n", FIRST.as_bytes()].concat());
        let [Err(error), Ok(next)] = &items[..] else { panic!("{cause}: {items:?}") };
        assert!(error.to_string().starts_with("line 2: ") && error.to_string().contains(cause), "{error}");
        assert_eq!(error.raw().unwrap(), line);
        assert_eq!(*next, Record { offset: 1, ..first() });
    }
}

#[test]
fn the_inside_of_a_broken_object_is_never_a_record() {
    let broken = "{\n  \"note\": \"cut\n  \"items\": [\n    {\"id\": 1, \"sku\": 2}\n  ]\n}";
    let topics: Vec<_> = read(format!("{broken}\n{FIRST}").as_bytes())
        .into_iter()
        .flatten()
        .map(|record| record.topic)
        .collect();
    assert_eq!(topics, ["t".into()]);
}

#[test]
fn a_record_is_yielded_up_to_the_hard_cap() {
    let line = |size| format!("{{\"value\":\"{}\"}}\n", "x".repeat(size));
    let file = [line(1 << 20), line(2 << 20), line(1)].concat();
    let items: Vec<_> = Records::new(file.as_bytes(), 100).collect();
    let [Ok(large), Err(huge), Ok(_)] = &items[..] else { panic!("{} items", items.len()) };
    assert_eq!(large.size(), 1 << 20);
    assert_eq!((huge.code(), huge.raw().unwrap().len()), (Code::RecordTooLarge, 64 << 10));
}

#[test]
fn a_record_is_yielded_before_more_is_read_and_an_io_error_ends_the_file() {
    struct Failing;
    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("unplugged"))
        }
    }
    let line = format!("{FIRST}\n");
    let items: Vec<_> = Records::new(BufReader::new(line.as_bytes().chain(Failing)), 100).collect();
    let [Ok(record), Err(error)] = &items[..] else { panic!("{items:?}") };
    assert_eq!((record, error.raw()), (&first(), None));
}
