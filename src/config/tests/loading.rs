use std::{path::Path, time::Duration};

use super::{SECRET, event, file, key, parse};
use crate::{
    config::{
        units::{self, DAY, HOUR, MINUTE},
        *,
    },
    model::{Code, Contract, DecodeRules, Field, Shape},
};

const FULL: &str = r#"# ${UNSET} in a comment is only a comment, café
name: shop
data_dir: /var/lib/oncebox
listen: localhost:9000
advertise: http://10.0.0.7:9000/
api: { token: { env: TOKEN } }
journal: local
kafka:
  brokers: ${BROKERS:-a:9092, b:9092}
  topics: [payments, '^outbox\.event\..*', '^_.*']
  start: { group: old }
  alongside: true
  properties: { session.timeout.ms: 10000, socket.keepalive.enable: true }
decode: { shape: row, id: "header:id", type: meta.kind }
targets:
  zeta: &defaults
    type: http
    url: https://billing.example.com
    timeout: 30 s
    concurrency: ${COUNT}
    idempotency: { header: Idempotency-Key, window: 24h }
    retry: { attempts: "3", initial: 1.5s }
  alpha:
    <<: *defaults
    idempotency: natural
workflows:
  second:
    id: kept
    ordering: mail
    steps:
      - name: send
        target: alpha
        on_reject: fail
        request:
          body: |
            Dear {{ event.key }},
            merci, café
  first: { ordering: none, steps: [{ name: charge, target: zeta }] }
retention: { window: 90d, bodies: 1d, outbox_purged: true, expired: skip }
limits: { record: 2MiB, json_depth: 10, response: 4 kB, parked: 1GiB }
log: { format: json, level: debug }
"#;

fn assert_is_full(config: &Config) {
    assert_eq!((&*config.name, &*config.data_dir), ("shop", Path::new("/var/lib/oncebox")));
    assert_eq!(
        (config.listen.to_string(), config.advertise.as_deref()),
        ("127.0.0.1:9000".into(), Some("http://10.0.0.7:9000"))
    );
    assert_eq!((config.journal, config.drain_timeout), (JournalKind::Local, Duration::from_secs(40)));

    let kafka = config.kafka.as_ref().unwrap();
    assert_eq!(
        (&*kafka.brokers, &kafka.start, kafka.alongside),
        ("a:9092,b:9092", &Some(Start::Group("old".into())), true)
    );
    assert_eq!(kafka.properties.values().collect::<Vec<_>>(), ["10000", "true"]);
    let topics = ["payments", "outbox.event.order", "payments2", "outboxXevent.a", "_oncebox.shop.payments"];
    assert_eq!(topics.map(|topic| kafka.covers(topic)), [true, true, false, false, false]);

    let decode = DecodeRules {
        shape: Shape::Row,
        id: Some(Field::Header("id".into())),
        kind: Some(Field::Path(vec!["meta".into(), "kind".into()])),
        max_record_bytes: 2 << 20,
        max_json_depth: 10,
        ..DecodeRules::default()
    };
    assert_eq!(config.decode, decode);

    let [zeta, alpha] = &config.targets[..] else { panic!("two targets") };
    assert_eq!(zeta.contract, Contract::Key { header: "Idempotency-Key".into(), window_ms: 86_400_000 });
    assert_eq!((&*alpha.name, &alpha.contract, alpha.concurrency), ("alpha", &Contract::Natural, 7));
    assert_eq!((alpha.retry.attempts, alpha.retry.initial), (3, Duration::from_millis(1500)));

    let [second, first] = &config.workflows[..] else { panic!("two workflows") };
    assert_eq!(
        (&*second.id, &second.ordering, second.steps[0].on_reject),
        ("kept", &Ordering::Group("mail".into()), OnReject::Fail)
    );
    assert_eq!((&*first.id, &first.ordering), ("first", &Ordering::None));
    assert_eq!(
        second.steps[0].render(&event("{}"), key(), &Default::default()).unwrap().body,
        "Dear order-1,\nmerci, café\n"
    );

    let Retention { window, bodies, outbox_purged, expired } = config.retention;
    assert_eq!((window, bodies, outbox_purged, expired), (90 * DAY, DAY, true, Expired::Skip));
    assert_eq!((config.limits.response_bytes, config.limits.parked_bytes), (4000, Some(1 << 30)));
    assert_eq!((config.log.json, &*config.log.level), (true, "debug"));
}

#[test]
fn every_key_is_read_however_the_file_was_saved() {
    let windows = format!("\u{feff}{}", FULL.replace('\n', "\r\n"));
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    for bytes in [
        FULL.into(),
        windows.clone().into(),
        FULL.replace('\n', "\r").into(),
        format!("\n\n---\n{FULL}\n\n---\n").into(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
    ] {
        assert_is_full(&parse(&yaml::text_of(&bytes).unwrap()).unwrap());
    }
    let latin1 = yaml::text_of(b"name: a\n# caf\xe9\n").unwrap_err();
    assert_eq!((latin1.at.line, latin1.at.column), (2, 6));
    let no_bom = yaml::text_of(&utf16(FULL, u16::to_le_bytes)).unwrap_err();
    assert!(no_bom.message.contains("without a byte-order mark"), "{no_bom:?}");
}

#[test]
fn defaults() {
    let config = parse(&file("", "", "")).unwrap();
    assert_eq!(
        (&*config.data_dir, config.listen.to_string()),
        (Path::new("etc/data"), "127.0.0.1:8686".into())
    );
    assert_eq!((config.journal, config.drain_timeout), (JournalKind::Local, Duration::from_secs(20)));
    assert_eq!((config.retention.window, config.retention.bodies), (30 * DAY, 7 * DAY));
    assert_eq!((config.limits.response_bytes, config.limits.parked_total_bytes), (1 << 20, 2 << 30));
    let target = &config.targets[0];
    assert_eq!((target.timeout.as_secs(), target.concurrency, &target.contract), (10, 64, &Contract::None));
    let Retry { attempts, initial, max, deadline } = target.retry;
    assert_eq!((attempts, initial.as_millis(), max, deadline), (25, 200, 30 * MINUTE, 12 * HOUR));
    assert_eq!(parse(&file("kafka: { brokers: b, topics: t }", "", "")).unwrap().journal, JournalKind::Kafka);
}

#[test]
fn json_is_a_config() {
    let json = r#"{"name":"shop","targets":{"t":{"type":"http","url":"http:\/\/127.0.0.1:1"}},
        "workflows":{"w":{"steps":[{"name":"s","target":"t","request":{"json":["\ud83d\ude00",1.50,"2"]}}]}}}"#;
    for text in [json.to_owned(), json.replace("        ", "\t")] {
        let request = parse(&text).unwrap().workflows[0].steps[0]
            .render(&event("{}"), key(), &Default::default())
            .unwrap();
        assert_eq!(request.body, r#"["😀",1.50,"2"]"#);
    }
}

#[test]
fn the_starter_loads_with_and_without_its_commented_settings() {
    let kafka = parse(STARTER).unwrap().kafka.unwrap();
    assert_eq!(
        (&*kafka.brokers, &kafka.start, kafka.covers("outbox.event.order")),
        ("localhost:9092", &Some(Start::Earliest), true)
    );
    let uncomment = |text: String, key| text.replace(&format!("# {key}:"), &format!("{key}:"));
    let config =
        parse(&["auth", "idempotency", "match", "json"].into_iter().fold(STARTER.to_owned(), uncomment))
            .unwrap();
    let request =
        config.workflows[0].steps[0].render(&event(r#"{"total":1.10}"#), key(), &Default::default()).unwrap();
    assert_eq!(request.body, r#"{"order":"order-1","amount":1.10}"#);
}

#[test]
fn variables_expand_inside_values_only() {
    for (written, read) in [
        ("${TOKEN}", SECRET),
        ("a${UNSET:-b c}d${COUNT:-0}", "ab cd7"),
        ("${EMPTY:-fallback}${EMPTY}", "fallback"),
        ("$${TOKEN} $5 $$", "${TOKEN} $5 $$"),
        ("${YAML}", "a\"\nname: other # {{ 1 + 1 }}"),
    ] {
        let config = parse(&file(
            &format!("kafka: {{ brokers: b, topics: t, properties: {{ p: '{written}' }} }}"),
            "",
            "",
        ))
        .unwrap();
        assert_eq!((&*config.name, &*config.kafka.unwrap().properties["p"]), ("shop", read));
    }
}

#[test]
fn durations_and_sizes() {
    for (text, ms) in [
        ("10s", Some(10_000)),
        ("10 s", Some(10_000)),
        ("1h30m", Some(5_400_000)),
        ("0.5 Seconds", Some(500)),
        ("10", None),
        ("1M", None),
        ("-1s", None),
        ("1,5s", None),
        ("99999999999999999999999d", None),
    ] {
        assert_eq!(units::duration(text), ms.map(Duration::from_millis), "{text}");
    }
    for (text, bytes) in [
        ("8MiB", Some(8 << 20)),
        ("1.5 kb", Some(1500)),
        ("512", Some(512)),
        ("1.000", None),
        ("8M", None),
        ("8MiB x", None),
    ] {
        assert_eq!(units::size(text), bytes, "{text}");
    }
}

#[test]
fn a_secret_is_needed_only_when_revealed() {
    let token = |secret: &str| {
        parse(&file(&format!("api: {{ token: {secret} }}"), "", "")).unwrap().api.token.unwrap()
    };
    for secret in [token("{ env: TOKEN }"), token("'${TOKEN}'"), token(SECRET)] {
        assert_eq!(
            (secret.reveal().unwrap(), format!("{secret:?}")),
            (SECRET.into(), "Secret(api.token)".into())
        );
    }
    for (written, fault) in [
        ("{ env: UNSET }", "UNSET is not set"),
        ("{ env: EMPTY }", "is empty"),
        ("{ env: '${TOKEN}' }", "${TOKEN} is not set"),
        ("{ file: gone }", "cannot be read"),
    ] {
        let problem = token(written).reveal().unwrap_err();
        assert!(problem.code == Code::SecretMissing && problem.message.contains(fault), "{problem}");
    }
}

#[test]
fn the_address_follows_the_url_and_account_but_no_credential() {
    let address = |url: &str, more: &str| {
        parse(&file("", more, "").replace("http://127.0.0.1:1", url)).unwrap().targets[0].address()
    };
    let plain = address("https://a.example/v1", "");
    assert_eq!(plain, "6b974104f2d441077eeb6f1b4f437b20");
    assert_eq!(plain, address("https://me:pw@A.example:443/v1", "timeout: 1s"));
    assert_eq!(plain, address("https://a.example/v1", "auth: { bearer: abc }"));
    assert_ne!(plain, address("https://a.example/v2", ""));
    assert_ne!(plain, address("https://a.example/v1", "account: live"));
}

#[test]
fn the_example_in_the_manual_loads() {
    let manual = include_str!("../../../docs/build/configuration.md");
    let example = manual.split("```").find_map(|block| block.strip_prefix("yaml\n")).unwrap();
    let request = parse(example).unwrap().workflows[0].steps[0]
        .render(&event(r#"{"total":1.10}"#), key(), &Default::default())
        .unwrap();
    assert_eq!(request.body, format!(r#"{{"ref":"{}","amount":1.10}}"#, key()));
}
