//! What a drill reads, and that it touches nothing else.

use super::*;

#[test]
fn it_connects_to_nothing_and_makes_nothing() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let url = |form: &str| json!({ "url": form.replace("HOST", &address) });
    let api = both(url("http://HOST"), json!({ "probe": { "path": "/" } }));
    let changes = json!({
        "listen": address,
        "kafka": { "brokers": address, "topics": ["orders"], "connect": format!("http://{address}") },
        "targets": { "api": api, "bare": url("http://HOST"), "mail": url("smtp://HOST"), "db": url("postgres://app@HOST/shop") },
    });
    let reads = json!({
        "lookup": { "target": "bare", "path": "/{{ op.key }}", "found": "true" },
        "precondition": { "target": "bare", "path": "/", "require": "true" },
    });
    let steps =
        json!([reads, both(sql(), json!({ "name": "row" })), both(email(), json!({ "name": "thank" }))]);
    let oncebox = shop(steps, changes);
    let output = oncebox.command(&["drill", "--strict"]).current_dir(oncebox.path("")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    assert_eq!(fs::read_dir(oncebox.path("")).unwrap().count(), 2);
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let step = json!({ "request": { "path": "/{{ event.key }}", "json": { "n": "{{ event.payload.n }}" } } });
    let oncebox = shop(json!([step]), json!({}));
    let clean = paid("Zoë", json!({ "n": 1 })) + &Record::event(2, "7").line("orders");
    save(&oncebox, &clean);
    let expected = drilled(&oncebox, &["--strict"]);
    assert_eq!((&expected["samples"], &expected["ok"]), (&json!(2), &json!(true)));
    let windows = format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n"));
    let entries: Vec<Value> = clean.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let file = oncebox.path("other samples.json");
    for bytes in [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        clean.trim_end().into(),
        format!("{:#}", json!(entries)).into_bytes(),
    ] {
        fs::write(&file, bytes).unwrap();
        assert_eq!(drilled(&oncebox, &["--from", file.to_str().unwrap()]), expected);
    }
    let piped =
        oncebox.command(&["drill", "--json", "-"]).stdin(fs::File::open(file).unwrap()).output().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&piped.stdout).unwrap(), expected);
}

#[test]
fn samples_that_test_nothing_are_named() {
    let good = || paid("42", json!({ "total": 1 }));
    let line = |record: Record| record.line("orders");
    let event = || Record::event(1, "42").with_field("total", 1);
    let other = || good().replace("OrderPaid", "OrderShipped");
    const HINT: &str = r#"{"type":"OrderPaid","key":"42","payload":{}}"#;
    let table: Vec<(String, bool, &[&str])> = vec![
        (String::new(), false, &["NO_SAMPLES", HINT]),
        (other(), false, &["sample 1: no workflow matches", "NO_SAMPLES"]),
        (paid("42", json!({})), false, &["sample 1: TEMPLATE_FIELD_MISSING", "NO_SAMPLES"]),
        (good() + "not json\n", false, &["LINE_UNREADABLE", "line 2"]),
        (good() + &other(), true, &["sample 2: no workflow matches"]),
        (good() + &line(event().without_header("id")), true, &["sample 2: EVENT_ID_MISSING"]),
        (good() + &line(event().without_header("eventType")), true, &["sample 2: EVENT_TYPE_MISSING"]),
        (line(event()).repeat(2), true, &["on 1 sample"]),
        (line(event()) + &line(event().with_field("total", 2)), true, &["sample 2: CONFLICT"]),
        (good() + &other().repeat(201), true, &["sample 201 and those after it"]),
    ];
    let oncebox =
        shop(json!([{ "request": { "json": { "total": "{{ event.payload.total }}" } } }]), json!({}));
    for (samples, passes, parts) in table {
        save(&oncebox, samples);
        assert_says(&oncebox, &[], passes, parts);
    }
    assert_says(&oncebox, &["absent.jsonl"], false, &["FILE_UNREADABLE"]);
    fs::remove_file(oncebox.path("oncebox.jsonl")).unwrap();
    assert_says(&oncebox, &[], false, &["NO_SAMPLES", "oncebox.jsonl", HINT]);
}

#[test]
fn samples_meet_the_configs_own_topics_and_decoding() {
    let step = json!({ "request": { "path": "/{{ event.key }}/{{ event.payload.total }}" } });
    let row = json!({ "uid": "a", "what": "OrderPaid", "who": "42", "data": { "total": 1 } });
    let decode =
        json!({ "decode": { "shape": "row", "id": "uid", "type": "what", "key": "who", "payload": "data" } });
    let topic = |topic: &str| order(json!({ "match": { "topic": topic } }));
    for (changes, more) in [
        (topic("orders"), String::new()),
        (topic(r"^outbox\.event\..*"), String::new()),
        (decode, format!("{row}\n")),
    ] {
        let oncebox = shop(json!([step]), changes);
        save(&oncebox, paid("42", json!({ "total": 1 })) + &more);
        let report = drilled(&oncebox, &["--strict"]);
        assert!(report["ok"] == true && report["samples"] == 1 + more.lines().count(), "{report:#}");
    }
}

#[test]
fn every_example_passes() {
    let payload = json!({
        "total": 1999, "amount": 1999, "currency": "eur", "customer": "cus_1", "payment_method": "pm_1",
        "paypal_order": "5O190127TN364715T", "email": "buyer@example.com", "placed_at": 1767323045,
        "items": [{ "sku": "tea" }, { "sku": "pot" }], "revision": 1, "status": "paid",
    });
    let kinds = ["OrderPaid", "OrderPlaced", "OrderShipped"];
    let usual = kinds.map(|kind| paid("42", payload.clone()).replace("OrderPaid", kind)).concat();
    let (mut oncebox, mut drilled_files) = (Instance::new(json!({})), 0);
    for file in files_under(&repository_file("examples")) {
        let is_no_config =
            ["deploy/kubernetes.yaml", "guard/policy.yaml"].iter().any(|it| file.ends_with(it))
                || file.to_str().unwrap().ends_with(".test.yaml");
        if file.extension().is_some_and(|it| it == "yaml") && !is_no_config {
            let config = fs::read_to_string(&file).unwrap();
            for required in regex_lite::Regex::new(r"\$\{(\w+)\}").unwrap().captures_iter(&config) {
                let is_database = config.contains(&format!("type: postgres\n    url: {}", &required[0]));
                let url = if is_database { "postgres://app@127.0.0.1:1/shop" } else { "http://127.0.0.1:1" };
                oncebox.set_env(&required[1], url);
            }
            fs::write(oncebox.path("oncebox.yaml"), config).unwrap();
            save(
                &oncebox,
                fs::read_to_string(file.with_extension("jsonl")).unwrap_or_else(|_| usual.clone()),
            );
            println!("{}", file.display());
            assert_says(&oncebox, &[], true, &["0 repeats, 0 losses", "0 other problems"]);
            drilled_files += 1;
        }
    }
    assert!(drilled_files >= 9);
}
