//! The OpenAPI document is current, and true.

use ring::hmac;

use super::*;

#[test]
fn the_committed_document_is_current() {
    let served = get_as("viewer", &Shop::started(json!({})).oncebox, "/v1/openapi.json").json;
    let (file, text) = (repository_file("docs/openapi.json"), format!("{served:#}\n"));
    if std::env::var_os("ONCEBOX_REWRITE").is_some() {
        std::fs::write(&file, &text).unwrap();
    }
    let names = served["components"]["schemas"].as_object().unwrap().keys();
    let numbered: Vec<_> = names.filter(|name| name.ends_with(|last: char| last.is_ascii_digit())).collect();
    assert!(numbered.is_empty(), "two types share a name; give one `#[schemars(rename)]`: {numbered:?}");
    let is_current = std::fs::read_to_string(file).unwrap() == text;
    assert!(is_current, "run `ONCEBOX_REWRITE=1 cargo test --test system access::openapi`");
}

#[test]
fn real_requests_and_responses_fit_the_document() {
    let endpoint = json!({ "verify": "github", "secret": "signing" });
    let shop = Shop::started(json!({ "webhooks": { "endpoints": { "hub": endpoint } } }));
    let key = shop.submit_until("held", "OrderPaid", 1);
    let document = get_as("viewer", &shop.oncebox, "/v1/openapi.json").json;
    let complaints = |part: &Value, instance: &Value| {
        let part = part["$ref"].as_str().map_or(part, |to| document.pointer(&to[1..]).unwrap());
        let Some(mut schema) = part.pointer("/content/application~1json/schema").cloned() else {
            return if part["content"].is_object() {
                Vec::new()
            } else {
                vec!["it is not described".to_owned()]
            };
        };
        schema["components"] = document["components"].clone();
        let validator = jsonschema::validator_for(&schema).unwrap();
        validator.iter_errors(instance).map(|error| error.to_string()).collect()
    };
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"signing"), b"{}");
    let signature = format!("sha256={}", hex::encode(signature));
    let headers = [("idempotency-key", "k"), ("x-hub-signature-256", &signature)];
    let (none, why) = (Value::Null, json!({ "workflow": "refund", "reason": "test" }));
    for (name, line, body, status) in [
        ("viewer", "GET /v1/status", &none, 200),
        ("viewer", "GET /v1/operations?state=held&limit=1", &none, 200),
        ("viewer", "GET /v1/operations?state=lost", &none, 400),
        ("viewer", "GET /v1/queue", &none, 200),
        ("viewer", "GET /v1/search?q={key}", &none, 200),
        ("viewer", "GET /v1/events?id={key}", &none, 200),
        ("viewer-refunds", "GET /v1/me", &none, 200),
        ("nobody", "GET /v1/me", &none, 401),
        ("viewer", "POST /v1/pause", &why, 403),
        ("operator", "POST /v1/pause", &why, 200),
        ("viewer", "GET /v1/status", &none, 200),
        ("operator", "POST /v1/resume", &why, 200),
        ("viewer", "GET /v1/troubles", &none, 200),
        ("operator", "POST /v1/bulk/preview", &json!({ "action": "retry" }), 200),
        ("operator", "POST /v1/erase", &json!({ "key": "1" }), 200),
        ("operator", "POST /v1/operations/{key}/resolve", &retry(), 200),
        ("operator", "POST /v1/operations/{key}/resolve", &retry(), 409),
        ("viewer", "GET /v1/events?id={key}", &none, 200),
        ("viewer", "GET /v1/audit", &none, 200),
        ("submitter", "POST /v1/events", &event("Swap", 100), 201),
        ("submitter", "POST /v1/events", &event("Swap", 100), 200),
        ("submitter", "POST /v1/events", &event("Swap", 101), 422),
        ("nobody", "POST /webhooks/{name}", &json!({}), 200),
        ("nobody", "POST /webhooks/{name}", &json!([]), 401),
        ("nobody", "GET /healthz", &none, 200),
        ("nobody", "GET /readyz", &none, 200),
        ("nobody", "GET /metrics", &none, 200),
    ] {
        let heard = send_as(
            name,
            &shop.oncebox,
            &line.replace("{key}", &key).replace("{name}", "hub"),
            &headers,
            body,
        );
        assert_eq!(heard.status, status, "{line}: {heard:?}");
        let parts: Vec<_> = line.split([' ', '?', '&']).collect();
        let operation = &document["paths"][parts[1]][parts[0].to_lowercase()];
        let mut found = complaints(&operation["responses"][status.to_string()], &heard.json);
        found.extend(if body.is_null() { Vec::new() } else { complaints(&operation["requestBody"], body) });
        assert_eq!(found, Vec::<String>::new(), "{line}: {}", heard.body);
        for (name, _) in parts[2..].iter().filter_map(|pair| pair.split_once('=')) {
            assert!(
                operation["parameters"].as_array().unwrap().iter().any(|it| it["name"] == name),
                "{line}"
            );
        }
    }
    let listing = &document["paths"]["/v1/operations"]["get"]["responses"]["200"];
    assert!(!complaints(listing, &json!({ "operations": [{ "key": 1 }], "unreachable": [] })).is_empty());
}
