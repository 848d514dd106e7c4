//! Bytes and schemas that are made to exhaust memory, time or the stack.

use super::{formats::line, *};

#[test]
fn hostile_records_are_refused_in_little_memory() {
    const HUGE: &[u8] = b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f";
    let chain = r#"{"type":"record","name":"Link","fields":[{"name":"next","type":["null","Link"]}]}"#;
    let endless = r#"{"type":"record","name":"Loop","fields":[{"name":"again","type":"Loop"}]}"#;
    let tree = r#"syntax = "proto3"; message Tree { repeated Tree twigs = 1; repeated int32 sizes = 2; }"#;
    let decimal = r#"{"type":"bytes","logicalType":"decimal","scale":2}"#;
    let nested = (0..60).fold(Vec::new(), |inner, _| [&[0x0a, inner.len() as u8], &inner[..]].concat());
    let options = format!("option (a) = {}", "{a:".repeat(100_000));
    let deep_json = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let with_index = |body: &[u8]| [b"\0", body].concat();
    let table: [(&str, &str, Vec<u8>, &str); _] = [
        ("AVRO", r#""string""#, HUGE.into(), "SCHEMA_MISMATCH"),
        ("AVRO", r#""string""#, b"\x01".into(), "SCHEMA_MISMATCH"),
        ("AVRO", r#""string""#, b"\x02ab".into(), "SCHEMA_MISMATCH"),
        ("AVRO", r#"["null"]"#, b"\x02".into(), "SCHEMA_MISMATCH"),
        ("AVRO", r#"{"type":"array","items":"null"}"#, HUGE.into(), "RECORD_TOO_LARGE"),
        ("AVRO", r#"{"type":"fixed","name":"F","size":99999999999}"#, vec![1], "SCHEMA_MISMATCH"),
        ("AVRO", chain, vec![2; 100_000], "JSON_TOO_DEEP"),
        ("AVRO", endless, Vec::new(), "JSON_TOO_DEEP"),
        ("AVRO", decimal, [&b"\xd0\x0f"[..], &[0x11; 1000]].concat(), "SCHEMA_MISMATCH"),
        ("AVRO", r#""Missing""#, Vec::new(), "SCHEMA_UNUSABLE"),
        ("AVRO", &deep_json, Vec::new(), "SCHEMA_UNUSABLE"),
        ("PROTOBUF", tree, HUGE.into(), "SCHEMA_MISMATCH"),
        ("PROTOBUF", tree, with_index(&[b"\x0a", HUGE].concat()), "SCHEMA_MISMATCH"),
        ("PROTOBUF", tree, with_index(b"\x18\x01"), "SCHEMA_MISMATCH"),
        ("PROTOBUF", tree, with_index(&[0x1b; 100_000]), "SCHEMA_MISMATCH"),
        ("PROTOBUF", tree, with_index(&nested), "JSON_TOO_DEEP"),
        ("PROTOBUF", tree, with_index(&b"\x0a\0".repeat(100_000)), "RECORD_TOO_LARGE"),
        ("PROTOBUF", &options, vec![0], "SCHEMA_UNUSABLE"),
        ("PROTOBUF", r#"import "/etc/hostname";"#, vec![0], "SCHEMA_UNUSABLE"),
        ("JSON", r##"{"$ref":"#"}"##, deep_json.clone().into(), "JSON_TOO_DEEP"),
        ("JSON", r##"{"items":{"$ref":"#"}}"##, deep_json.clone().into(), "JSON_TOO_DEEP"),
        ("JSON", "{}", b"{".into(), "SCHEMA_MISMATCH"),
    ];
    let (mut pages, mut lines) = (json!({}), String::new());
    for (id, (format, schema, body, _)) in (1u32..).zip(&table) {
        pages[format!("/schemas/ids/{id}")] = json!({ "schemaType": format, "schema": schema });
        lines += &line(&format!("t{id}"), &[&[0], &id.to_be_bytes()[..], body].concat());
    }
    // References that never end.
    for link in 0..200 {
        let path = format!("/subjects/s/versions/{link}?deleted=true");
        let references = json!([{ "name": link.to_string(), "subject": "s", "version": link + 1 }]);
        pages[if link == 0 { "/schemas/ids/99" } else { &path }] =
            json!({ "schema": "\"null\"", "references": references });
    }
    lines += &line("t99", b"\0\0\0\0\x63");
    let (mut registry, receiver) = (Registry::start(), Receiver::start(Mode::Keyless));
    registry.tell(json!({ "pages": pages }));
    let mut oncebox = installation(&receiver, registry.section());
    oncebox.configure(json!({ "limits": { "record": "256KiB", "json_depth": 32 } }));
    let codes: Vec<_> = decode(&oncebox, &lines, &[]).iter().map(|it| it["code"].clone()).collect();
    assert_eq!(codes, table.iter().map(|row| row.3).chain(["SCHEMA_UNUSABLE"]).collect::<Vec<_>>());

    let (reader, mut writer) = std::io::pipe().unwrap();
    oncebox.spawn(&["--from", "-"], reader.into());
    writer.write_all(lines.as_bytes()).unwrap();
    oncebox.wait_for_counts(&[("/operations/held", codes.len() as u64)]);
    assert!(oncebox.peak_rss_bytes() < 256 << 20, "{} bytes", oncebox.peak_rss_bytes());
    assert_eq!(receiver.requests(), 0);
}
