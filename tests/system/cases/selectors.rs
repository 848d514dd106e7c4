//! `list`, `show`, `audit`, `erase` and the console's search mean the same events by one text and one period.

use std::collections::BTreeSet;

use super::*;

const CUSTOMER: &str = "Qx7-customer";
/// Enough that the first receipts are in the index on disk.
const OTHERS: u64 = 2_500;

fn order(number: u64, key: &str, fate: &str, customer: &str) -> Record {
    event(number, key, fate).with_field("customer", customer)
}

fn searchable() -> Value {
    json!({ "workflows": { "deliver": { "search": { "customer": "event.payload.customer", "n": "event.payload.n" } } } })
}

fn feed(oncebox: &mut Instance, records: &[Record]) {
    let path = oncebox.path("more.jsonl");
    fs::write(&path, records.iter().map(|it| it.line("outbox.event.order")).collect::<String>()).unwrap();
    oncebox.spawn(&["--from", path.to_str().unwrap()], Stdio::null());
    oncebox.wait_for_success();
}

fn events_in(lines: &str) -> Vec<u64> {
    let rows = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    Vec::from_iter(rows.map(|row| event_number(text(&row, "event_id"))).collect::<BTreeSet<_>>())
}

fn sorted(rows: &Value) -> Vec<u64> {
    Vec::from_iter(BTreeSet::from_iter(numbers(rows)))
}

#[test]
fn every_command_finds_the_same_events() {
    let receiver = receiver();
    let first =
        [order(0, "ann", "fine", CUSTOMER), order(1, "bob", "fine", CUSTOMER), event(2, "ann", "fine")];
    let others = (10..10 + OTHERS).map(|number| order(number, &format!("key-{number}"), "fine", "other"));
    let mut oncebox = after(&receiver, searchable(), first.into_iter().chain(others));
    let between = jiff::Timestamp::now().to_string();
    feed(&mut oncebox, &[order(3, "ann", "fine", CUSTOMER), order(4, "cy", "reject", CUSTOMER)]);
    let (key_of_1, field) =
        (text(&shown(&oncebox, 1)["operations"][0], "key").to_owned(), format!("customer={CUSTOMER}"));
    let cases = [
        (&*field, None, vec![0, 1, 3, 4]),
        (&field, Some(("since", &between)), vec![3, 4]),
        (&field, Some(("until", &between)), vec![0, 1]),
        ("n=2", None, vec![2]),
        ("ann", None, vec![0, 2, 3]),
        ("ann", Some(("since", &between)), vec![3]),
        (&key_of_1, None, vec![1]),
        (&event_id(0).to_uppercase(), None, vec![0]),
    ];
    for is_running in [false, true] {
        if is_running {
            start(&mut oncebox);
        }
        for (wanted, period, expected) in &cases {
            let flag = period.map(|(name, time)| format!("--{name}={time}"));
            let ask =
                |command: &[&str]| oncebox.cli(&[command, &[wanted], flag.as_deref().as_slice()].concat());
            let story = format!("{wanted} {flag:?}");
            assert_eq!(events_in(&ask(&["list", "--json", "--key"])), *expected, "list {story}");
            assert_eq!(events_in(&ask(&["audit", "--json", "--key"])), *expected, "audit {story}");
            let shown: Value = serde_json::from_str(&ask(&["show", "--json"])).unwrap();
            assert_eq!(sorted(&shown["events"]), *expected, "show {story}");
            assert!(
                ask(&["erase", "--key"]).contains(&format!(" of {} events", expected.len())),
                "erase {story}"
            );
            if is_running {
                let period = period.map(|(name, time)| format!("&{name}={time}")).unwrap_or_default();
                let found = get(&oncebox, &format!("/v1/search?q={}{period}", wanted.replace('=', "%3D")));
                assert_eq!(sorted(&found["events"]), *expected, "search {story}");
            }
        }
    }
    assert_eq!(oncebox.cli(&["list", "--json", "--key", CUSTOMER]), "", "a value needs its field's name");
    assert_eq!(oncebox.get("/v1/search?q=ann&since=1h&until=2h").unwrap().status, 400);
}

#[test]
fn a_field_is_stored_as_a_hash_and_erases_only_its_events() {
    let receiver = receiver();
    let records = [
        order(0, "ann", "fine", CUSTOMER),
        order(1, "bob", "reject", CUSTOMER),
        order(2, "bob", "fine", "Zk4-other"),
    ];
    let oncebox = after(&receiver, searchable(), records);
    let is_stored = |mark: &str| {
        let has_mark = |file| String::from_utf8_lossy(&fs::read(file).unwrap()).contains(mark);
        files_under(&oncebox.path("data")).into_iter().any(has_mark)
    };
    assert!(is_stored(CUSTOMER), "the held event's record has it");
    let field = format!("customer={CUSTOMER}");
    oncebox.cli(&["erase", "--key", &field, "--yes", "--reason", "asked"]);
    assert!(!is_stored(CUSTOMER) && is_stored("Zk4-other"));
    assert_eq!(events_in(&oncebox.cli(&["list", "--json", "--key", &field])), [0, 1]);
}

#[test]
fn erasing_a_key_spares_the_event_whose_serial_id_is_the_same_number() {
    let receiver = receiver();
    let records =
        [event(0, "42", "reject"), event(1, "7", "reject").without_header("id").with_header("id", "42")];
    let oncebox = after(&receiver, json!({}), records);
    assert_eq!(oncebox.cli(&["list", "--json", "--key", "42"]).lines().count(), 2);
    for flag in ["--key", "--event"] {
        assert!(oncebox.cli(&["erase", flag, "42"]).contains(" of 1 events"), "{flag}");
    }
}
