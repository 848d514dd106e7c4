//! Real runs on files as people save them, in a directory with a space and an accent.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::support::*;

const CONFIG: &str = r#"name: saved
data_dir: ./mes données
listen: LISTEN
targets:
  api:
    type: http
    url: URL
    timeout: 10 s
    auth: { bearer: { file: clé secrète.txt } }
    idempotency: { header: Idempotency-Key, window: 24h }
    retry: { attempts: "3", initial: 10 ms }
workflows:
  deliver:
    schema: schéma de commande.json
    steps:
      - name: send
        target: api
        request:
          path: /effects
          body: |
            {"n": {{ event.payload.n }}, "key": "{{ event.key }}",
            "note": "café, {{ event.payload.name }}"}
"#;
const SCHEMA: &str = "{\n  \"properties\": { \"name\": { \"const\": \"Zoë\" } }\n}\n";

fn as_is(text: &str) -> Vec<u8> {
    text.into()
}

fn windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    windows(text).encode_utf16().flat_map(bytes).collect()
}

fn lines(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

/// Every file is saved by `save`, after `edit` on the config and `lay_out` on the records.
fn run(save: fn(&str) -> Vec<u8>, edit: fn(&str) -> String, lay_out: fn(&[Value]) -> String) {
    let receiver = Receiver::start(Mode::Keyed);
    // The delay is one that `10 s` covers, and that 10 ms would not.
    receiver.script(|call| match call.number {
        2 => Behaviour::status(503),
        _ => Behaviour::accept().after_ms(30),
    });
    let record = |(number, name): (u64, &str)| {
        let record = Record::event(number, &format!("key-{number}")).with_field("name", name);
        let mut record = serde_json::from_str(&record.line("outbox.event.order")).unwrap();
        merge(&mut record, json!({ "partition": "0", "offset": number.to_string() }));
        record
    };
    let records = [(0, "Zoë"), (1, "Zoë"), (2, "Zoë"), (3, "Zoe")].map(record);
    let (port, dir) = (ReservedPort::default(), tempfile::TempDir::with_prefix("mon café ").unwrap());
    let config = CONFIG.replace("LISTEN", &port.address().to_string()).replace("URL", &receiver.url());
    for (name, text) in [
        ("ma config é.yaml", &*edit(&config)),
        ("clé secrète.txt", "s3cret\n"),
        ("schéma de commande.json", SCHEMA),
        ("mes événements.jsonl", &lay_out(&records)),
    ] {
        fs::write(dir.path().join(name), save(text)).unwrap();
    }

    let mut command = Command::new(env!("CARGO_BIN_EXE_oncebox"));
    command.arg("run").arg("-c").arg(dir.path().join("ma config é.yaml"));
    command.arg("--from").arg(dir.path().join("mes événements.jsonl"));
    let mut oncebox =
        Peer(command.stderr(fs::File::create(dir.path().join("log")).unwrap()).spawn().unwrap());
    wait_for("the end of the run", || oncebox.0.try_wait().unwrap());

    let log = fs::read_to_string(dir.path().join("log")).unwrap();
    // The third is tried as often as the quoted number says, and the schema stops the fourth.
    assert_eq!([0, 1, 2, 3].map(|number| receiver.calls_for(number).len()), [1, 1, 3, 0], "{log}");
    assert!(log.contains("SCHEMA_INVALID") && !log.contains("LINE_UNREADABLE"), "{log}");
    let call = &receiver.calls_for(1)[0];
    assert_eq!(call.body, "{\"n\": 1, \"key\": \"key-1\",\n\"note\": \"café, Zoë\"}\n");
    assert_eq!(call.authorization.as_deref(), Some("Bearer s3cret"));
    assert!(!files_under(&dir.path().join("mes données")).is_empty());
}

#[test]
fn clean_files() {
    run(as_is, str::to_owned, lines);
}

#[test]
fn a_byte_order_mark_and_crlf() {
    run(|text| windows(text).into(), str::to_owned, lines);
}

#[test]
fn utf16_and_an_array_of_records() {
    run(|text| utf16(text, u16::to_le_bytes), str::to_owned, |records| format!("{:#}", json!(records)));
    run(|text| utf16(text, u16::to_be_bytes), str::to_owned, |records| json!(records).to_string());
}

#[test]
fn comments_blank_lines_and_pretty_printed_records() {
    run(
        as_is,
        |config| {
            format!("\n# Déjà vu\n{}\n\n", config.replace("\ntargets:", "  # ours\n\n \n# theirs\ntargets:"))
        },
        |records| records.iter().map(|record| format!("\n# à envoyer\n{record:#}\n \n// next\n")).collect(),
    );
}
