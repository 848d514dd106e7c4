//! The requests that a browser makes for the console, and those that it would make for another site.

use super::*;

#[test]
fn on_loopback_only_the_consoles_own_page_is_answered() {
    let shop = Shop::started(json!({ "api": null }));
    let (url, name) = (shop.oncebox.url(), shop.oncebox.address().replace("127.0.0.1", "localhost"));
    let by_name = [("host", &*name), ("origin", &format!("http://{name}"))];
    assert_eq!(send(&shop.oncebox, "GET /v1/me", &by_name, &Value::Null).json["needs_token"], false);
    only_own_pages_are_answered(&shop, &[], &[("origin", &url)], "someone-else");
}

#[test]
fn behind_the_proxy_a_sign_on_serves_no_other_site() {
    let own = [("host", "oncebox.example.com"), ("origin", "https://oncebox.example.com")];
    only_own_pages_are_answered(
        &Shop::started(json!({})),
        &[("x-user", "zoë@example.com")],
        &own,
        "zoë@example.com",
    );
}

fn only_own_pages_are_answered(shop: &Shop, sign_on: Headers, own: Headers, actor: &str) {
    let (oncebox, key) = (&shop.oncebox, shop.submit_until("held", "OrderPaid", 1));
    let ask = |line: &str, page: Headers, body: &Value| {
        send(oncebox, line, &[sign_on, page, &[("idempotency-key", "k")]].concat(), body)
    };
    let pages: [(&str, Headers); 9] = [
        ("another site", &[("origin", "https://other.example")]),
        ("another port", &[("origin", "http://127.0.0.1:1")]),
        ("another scheme", &[("host", "oncebox.example.com"), ("origin", "http://oncebox.example.com")]),
        ("a sandbox or a file", &[("origin", "null")]),
        ("a script or image tag", &[("sec-fetch-site", "cross-site")]),
        ("the same, on another port or subdomain", &[("sec-fetch-site", "same-site")]),
        ("a name pointed at us", &[("host", "other.example:8686")]),
        ("the same, posting", &[("host", "other.example:8686"), ("origin", "http://other.example:8686")]),
        ("a name that only starts like ours", &[("host", "localhost.other.example")]),
    ];
    for (story, page) in pages {
        for (line, body) in [
            ("GET /v1/operations", Value::Null),
            (&resolve_line(&key), retry()),
            ("POST /v1/events", event("OrderPaid", 100)),
        ] {
            assert_eq!(ask(line, page, &body).gist(), (403, "FORBIDDEN"), "{story}: {line}");
        }
    }
    // An old browser says nothing of where a form came from.
    for kind in ["text/plain", "application/x-www-form-urlencoded", "multipart/form-data"] {
        let form = [sign_on, &[("content-type", kind)]].concat();
        assert_eq!(send(oncebox, &resolve_line(&key), &form, &retry()).status, 400, "{kind}");
        assert_eq!(send(oncebox, "POST /v1/events", &form, &event("OrderPaid", 100)).status, 400, "{kind}");
    }
    for line in ["OPTIONS /v1/events", "GET /", "GET /v1/status"] {
        let head = ask(line, pages[0].1, &Value::Null).head;
        assert!(!head.contains("access-control-") && head.contains("x-frame-options: DENY"), "{head}");
    }
    shop.assert_still_held(1);

    assert_eq!(ask("GET /v1/status", &[("sec-fetch-site", "none")], &Value::Null).status, 200);
    let console = [own, &[("sec-fetch-site", "same-origin")]].concat();
    assert_eq!(ask(&resolve_line(&key), &console, &retry()).status, 200);
    wait_until("the effect", || shop.receiver.effects() == 1);
    let shown = get_as("viewer", oncebox, &format!("/v1/events?id={key}")).body;
    assert!(shown.contains(&format!(r#""actor":"{actor}""#)), "{shown}");
}
