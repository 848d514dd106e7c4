use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{event, record};
use crate::{
    decode::{canonical, decode, file::Records, header_text, key_encoding},
    model::{DecodeRules, Decoded, Payload, Shape},
};

const NAMES: &[&str] =
    &["", "a", "b", "ab", "é", "\"", "id", "op", "payload", "schema", "specversion", "after"];
const NUMBERS: &[&str] = &["0", "-7", "10.10", "0.12345678901234567890", "123456789012345678901234567890"];
const CHARACTERS: &[char] = &['a', 'b', 'c', ' ', '"', '\\', '/', '\n', '\0', '\u{7f}', 'é', '€', '😀', '{'];

fn any_text(rng: &mut Rng) -> String {
    (0..rng.usize(..20)).map(|_| *rng.choice(CHARACTERS).unwrap()).collect()
}

fn any_object(rng: &mut Rng, depth: u32) -> Value {
    (0..rng.usize(..6)).map(|_| (*rng.choice(NAMES).unwrap(), any_value(rng, depth))).collect()
}

fn any_value(rng: &mut Rng, depth: u32) -> Value {
    match rng.u8(..if depth == 0 { 4 } else { 7 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.choice(NUMBERS).unwrap().parse().unwrap(),
        3 => any_text(rng).into(),
        4 => (0..rng.usize(..4)).map(|_| any_value(rng, depth - 1)).collect(),
        _ => any_object(rng, depth - 1),
    }
}

/// The value with its member order, whitespace and escapes chosen at random.
fn spell(rng: &mut Rng, value: &Value) -> String {
    let text = match value {
        Value::String(text) => {
            let characters = text.chars().map(|character| match rng.u8(..3) {
                0 => {
                    character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect()
                }
                _ => {
                    let quoted = json!(character).to_string();
                    quoted[1..quoted.len() - 1].to_owned()
                }
            });
            format!("\"{}\"", characters.collect::<String>())
        }
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|item| spell(rng, item)).collect::<Vec<_>>().join(","))
        }
        Value::Object(members) => {
            let mut members: Vec<_> = members
                .iter()
                .map(|(name, member)| format!("{}:{}", spell(rng, &json!(name)), spell(rng, member)))
                .collect();
            rng.shuffle(&mut members);
            format!("{{{}}}", members.join(","))
        }
        other => other.to_string(),
    };
    let mut space = || *rng.choice(&["", "", " ", "\r\n\t"]).unwrap();
    format!("{}{text}{}", space(), space())
}

fn damage(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..3) {
        let at = rng.usize(..=bytes.len());
        let cut = at..bytes.len().min(at + rng.usize(..3));
        bytes.splice(cut, rng.choice(b"{}[]\",:\\u0.-eEdD8 \n\0\xff").copied().filter(|_| rng.bool()));
    }
    bytes
}

fn canonical(text: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    canonical::write(text, 100, &mut out, |_| {}).ok().map(|()| out)
}

#[test]
fn the_canonical_form_keeps_the_value_and_forgets_the_spelling() {
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let value = any_value(rng, 3);
        let form = canonical(spell(rng, &value).as_bytes()).unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&form).unwrap(), value, "seed {seed}");
        assert_eq!(canonical(spell(rng, &value).as_bytes()), Some(form), "seed {seed}");
    }
}

#[test]
fn damaged_text_is_json_exactly_when_serde_json_says_so() {
    let mut valid = 0;
    for seed in 0..10_000 {
        let rng = &mut Rng::with_seed(seed);
        let value = any_value(rng, 2);
        let text = spell(rng, &value);
        let text = damage(rng, text.as_bytes());
        let ours = canonical(&text).map(|form| serde_json::from_slice::<Value>(&form).unwrap());
        assert_eq!(ours, serde_json::from_slice(&text).ok(), "seed {seed}");
        valid += usize::from(ours.is_some());
    }
    assert!((1000..9000).contains(&valid), "both answers must be common, but {valid} were valid");
}

#[test]
fn one_row_has_one_id_and_digest_in_every_shape() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let payload = any_object(rng, 2);
        // As `jsonb` prints it, with a space after each colon.
        let text = serde_json::to_string_pretty(&payload).unwrap();
        let (id, key) = (uuid::Uuid::from_u128(rng.u128(..)), rng.u32(..));
        let binary_id = BASE64_STANDARD.encode(id);
        let id = id.to_string();
        let wrap =
            |kind, value: &Value| json!({"schema": {"type": kind, "optional": true}, "payload": value});
        let (quoted, binary) = (json!(text), json!(BASE64_STANDARD.encode(&text)));
        let row = json!({"id": id, "aggregateid": key, "payload": text});
        let change = json!({"op": "c", "before": null, "after": row});
        let message = json!({"prefix": "outbox", "content": BASE64_STANDARD.encode(row.to_string())});
        let mongo = json!({"_id": {"$uuid": id}, "aggregateid": key, "payload": payload}).to_string();
        let routed = [
            quoted.clone(),
            wrap("string", &quoted),
            wrap("bytes", &binary),
            wrap("struct", &payload),
            binary,
            json!({"payload": text, "eventType": "Paid"}),
            json!({"specversion": "1.0", "id": id, "source": "/debezium/postgresql/app", "data": text}),
        ];
        let unrouted = [
            wrap("struct", &change),
            json!({"specversion": "1.0", "id": "name:app;lsn:1", "data": change}),
            json!({"op": "m", "message": message}),
            json!({"op": "r", "after": mongo}),
            change,
            row,
        ];
        let ids =
            [id.to_uppercase(), json!(id).to_string(), wrap("string", &json!(id)).to_string(), binary_id];
        let keys = [key.to_string(), format!("\"{key}\""), wrap("int64", &json!(key)).to_string()];
        let routed = routed.map(|value| {
            format!("t | {} | id={} | {value}", rng.choice(&keys).unwrap(), rng.choice(&ids).unwrap())
        });
        let unrouted = unrouted.map(|value| format!("t | {} | | {value}", json!({"id": id})));
        let plain = event(&record(&format!("t | {key} | id={id} | {text}")));
        for spec in routed.iter().chain(&unrouted) {
            let other = event(&record(spec));
            assert_eq!((&other.id, other.digest), (&plain.id, plain.digest), "seed {seed}: {spec}");
        }
    }
}

#[test]
fn damaged_records_never_panic_or_pass_for_json() {
    let file = include_bytes!("../../../tests/fixtures/outbox-shapes.jsonl");
    let records: Vec<_> = Records::new(&file[..], 1 << 20).map(Result::unwrap).collect();
    let shapes = [Shape::Auto, Shape::Auto, Shape::RouterEnvelope, Shape::Opaque, Shape::Row, Shape::Change];
    for seed in 0..5000 {
        let rng = &mut Rng::with_seed(seed);
        let mut record = rng.choice(&records).unwrap().clone();
        let headers = std::sync::Arc::make_mut(&mut record.headers).iter_mut().map(|(_, value)| value);
        for part in headers.chain([&mut record.key, &mut record.value]).flatten() {
            if rng.bool() {
                *part = damage(rng, part).into();
                key_encoding(part);
                header_text(part);
            }
        }
        let rules = DecodeRules { shape: *rng.choice(&shapes).unwrap(), ..DecodeRules::default() };
        if let Decoded::Event(event) = decode(&record, &rules) {
            match event.payload {
                Payload::Json(text) => assert!(serde_json::from_slice::<Value>(&text).is_ok(), "seed {seed}"),
                Payload::Bytes(bytes) => {
                    assert!(serde_json::from_slice::<Value>(&bytes).is_err(), "seed {seed}")
                }
                Payload::Null => {}
            }
        }
    }
}

#[test]
fn a_damaged_line_never_takes_the_next_with_it() {
    let good = br#"{"topic":"good","key":"k","headers":[["id","1"]],"value":{"a":[1,"\"}"]}}"#;
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let bad = if rng.bool() { damage(rng, good) } else { good[..rng.usize(..good.len())].to_vec() };
        let file = [good, &b"\n"[..], &bad, b"\n", good, b"\n"].concat();
        let last = Records::new(&file[..], 1 << 20).filter_map(Result::ok).last().unwrap();
        assert!(&*last.topic == "good" && last.offset > 0, "seed {seed}: {}", bad.escape_ascii());
    }
}
