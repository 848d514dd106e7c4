//! Frozen vectors. If one of these fails, the change would repeat or hold events at an upgrade.

use bytes::Bytes;

use super::{event, record};
use crate::model::{Digest, EventId};

const UUID: [u8; 16] = 0x4d47e190_0402_4048_bc2c_89dd54343cdc_u128.to_be_bytes();

fn id_of(header: &[u8]) -> EventId {
    let mut record = record("orders | k | | {}");
    record.headers = [("id".into(), Some(Bytes::copy_from_slice(header)))].into();
    event(&record).id
}

#[test]
fn ids_are_frozen() {
    for header in [
        &b"4d47e190-0402-4048-bc2c-89dd54343cdc"[..],
        b"\"4D47E190-0402-4048-BC2C-89DD54343CDC\"",
        b"TUfhkAQCQEi8LIndVDQ83A==",
        br#"{"schema":{"type":"bytes","optional":false},"payload":"TUfhkAQCQEi8LIndVDQ83A=="}"#,
        &UUID,
    ] {
        assert_eq!(id_of(header), EventId::Uuid(UUID), "{}", header.escape_ascii());
    }
    assert_eq!(id_of(&[0; 16]), EventId::Uuid([0; 16]));
    for (header, text) in [
        ("17", "17"),
        ("\"17\"", "17"),
        ("017", "017"),
        ("Order-1", "Order-1"),
        ("1234567890123456", "1234567890123456"),
        ("123456789012345678901234567890", "123456789012345678901234567890"),
        ("TUfhkAQCQEi8LIndVDQ83A", "TUfhkAQCQEi8LIndVDQ83A"),
        ("4d47e19004024048bc2c89dd54343cdc", "4d47e19004024048bc2c89dd54343cdc"),
    ] {
        assert_eq!(id_of(header.as_bytes()), EventId::Text { topic: "orders".into(), text: text.into() });
    }
}

#[test]
fn digests_are_frozen() {
    const NO_KEY: &[u8] = &[0xff; 8];
    const KEY: &[u8] = b"42\0\0\0\0\0\0\0\x02";
    for (spec, payload, key, digest) in [
        ("t | - | id=1 | -", "n", NO_KEY, "082b9143083d20e32f6b22c0e4dec923"),
        ("t |  | id=1 | -", "n", &[0; 8], "0b7790f0a23f5e8b24fcedd3b2fa4c4c"),
        ("t | 42 | id=1 | -", "n", KEY, "ae442fc1e6562f15f4cd433ebcd87ffc"),
        ("t | 42 | id=1 | ", "b", KEY, "98df7a9b12dac43b94dc83a6c7fed5c0"),
        ("t | 42 | id=1 | hello", "bhello", KEY, "7a60dc37197688aaee40dc94cd3b8fca"),
        (r#"t | 42 | id=1 | {"a": 1}"#, r#"j{"a":1}"#, KEY, "07b78ec4ce9e71efc0b0fc810aea2ba0"),
        (r#"t | 42 | id=1 | {"a": 1.0}"#, r#"j{"a":1.0}"#, KEY, "b013d35cd4b2d795d58228feabc5cd9e"),
        (
            r#"t | 42 | id=1 | {"aa": 0, "z": [1E5, -0], "aa": "\u00e9\/\n\u0022\ud83d\ude00"}"#,
            r#"j{"z":[1E5,-0],"aa":"é/\u000a\"😀"}"#,
            KEY,
            "8d0c4aacc16c9391c83881fb4a03dd95",
        ),
    ] {
        let found = event(&record(spec)).digest;
        assert_eq!(found, Digest::of(&[b"oncebox event 1\0", payload.as_bytes(), key].concat()), "{spec}");
        assert_eq!(found.to_string(), digest, "{spec}");
    }
}

#[test]
fn a_resend_keeps_its_digest() {
    let mut again = record("other | k | id=1; op=r; __debezium.context.runId=2 | [1]");
    (again.offset, again.timestamp_ms) = (9, None);
    assert_eq!(event(&again).digest, event(&record("t | k | id=1; op=c | [1]")).digest);
}
