//! Each route, with each kind of credential.

use super::*;

#[test]
fn each_route_takes_only_its_roles_and_a_refusal_changes_nothing() {
    let shop = Shop::started(json!({ "api": { "token": format!("{SECRET}all") } }));
    let (oncebox, key) = (&shop.oncebox, shop.submit_until("held", "OrderPaid", 1));
    let [all, viewer, operator, submitter, wrong] =
        ["all", "viewer", "operator", "submitter", "nobody"].map(|name| format!("Bearer {SECRET}{name}"));
    let credentials: [(&str, Headers); 9] = [
        ("", &[]),
        ("", &[("authorization", &wrong)]),
        ("no role", &[("x-user", "guest"), ("x-groups", "staff-old,other")]),
        ("viewer", &[("authorization", &viewer)]),
        ("viewer", &[("x-user", "bo"), ("x-groups", "other, staff")]),
        ("submitter", &[("authorization", &submitter), ("x-user", "zoë@example.com")]),
        ("operator", &[("authorization", &operator)]),
        ("operator", &[("x-user", "zoë@example.com"), ("authorization", "Bearer the-proxy's-own")]),
        ("operator", &[("authorization", &all)]),
    ];
    let (show, resolve, none) = (format!("GET /v1/events?id={key}"), resolve_line(&key), Value::Null);
    let (read, act, any) = ("viewer operator", "operator", "viewer operator submitter");
    let routes = [
        ("GET /v1/status", read, &none),
        ("GET /v1/operations", read, &none),
        ("GET /v1/queue", read, &none),
        ("GET /v1/search?q=1", read, &none),
        (&show, read, &none),
        ("GET /v1/audit", read, &none),
        ("GET /v1/troubles", read, &none),
        (&resolve, act, &retry()),
        ("POST /v1/bulk/preview", act, &retry()),
        ("POST /v1/bulk", act, &retry()),
        ("POST /v1/pause", act, &json!({ "target": "api", "reason": "test" })),
        ("POST /v1/resume", act, &json!({})),
        ("POST /v1/erase", act, &json!({ "key": "1", "apply": true, "reason": "test" })),
        ("POST /v1/repair", act, &json!({})),
        ("POST /v1/backfill", act, &json!({})),
        ("GET /v1/receipts", act, &none),
        ("POST /v1/events", "submitter operator", &event("OrderPaid", 100)),
        ("GET /v1/me", any, &none),
        ("GET /v1/openapi.json", any, &none),
    ];
    let document = get_as("viewer", oncebox, "/v1/openapi.json").json;
    let operations =
        document["paths"].as_object().unwrap().values().flat_map(|it| it.as_object().unwrap().values());
    let for_users = operations.filter(|it| it["x-roles"].as_array().is_some_and(|roles| !roles.is_empty()));
    assert_eq!(for_users.count(), routes.len(), "a route is missing from this table");

    for (line, roles, body) in routes {
        for (role, headers) in credentials {
            let is_let_in = roles.split(' ').any(|it| it == role);
            // Whoever is let in sends an empty body, so that only a wrongful entry can change anything.
            let (headers, body) =
                ([headers, &[("idempotency-key", "k")]].concat(), if is_let_in { &none } else { body });
            let expected = match role {
                "" => (401, "TOKEN_REQUIRED"),
                _ if !is_let_in => (403, "ROLE_REQUIRED"),
                _ if line.starts_with("GET") => (200, ""),
                _ => (400, "BAD_REQUEST"),
            };
            let heard = send(oncebox, line, &headers, body);
            assert_eq!(heard.gist(), expected, "{line} with {headers:?}: {heard:?}");
            assert!(
                heard.head.contains("cache-control: no-store") && heard.head.contains("nosniff"),
                "{heard:?}"
            );
        }
    }
    for (line, gist) in [
        ("GET /healthz", (200, "")),
        ("GET /readyz", (200, "")),
        ("GET /metrics", (200, "")),
        ("GET /v1/nothing", (404, "NO_SUCH_ROUTE")),
        ("DELETE /v1/events", (405, "METHOD_NOT_ALLOWED")),
        ("GET /v1/resume", (405, "METHOD_NOT_ALLOWED")),
        ("GET /webhooks/x", (405, "METHOD_NOT_ALLOWED")),
    ] {
        assert_eq!(send(oncebox, line, &[], &none).gist(), gist, "{line}");
    }
    let unknown = send_as("operator", oncebox, &resolve_line(UNKNOWN_KEY), &[], &retry());
    let stale = send_as(
        "operator",
        oncebox,
        &resolve,
        &[],
        &json!({ "action": "retry", "reason": "x", "attempt": 7 }),
    );
    assert_eq!((unknown.gist(), stale.gist()), ((404, "NOT_FOUND"), (409, "STALE")));
    shop.assert_still_held(1);

    assert_eq!(send_as("operator", oncebox, &resolve, &[], &retry()).status, 200);
    shop.submit_until("succeeded", "OrderPaid", 1);
    assert_eq!(send_as("operator", oncebox, &resolve, &[], &retry()).gist(), (409, "STALE"));
    assert_decided_by("operator", oncebox, &key);
    assert_eq!((shop.receiver.requests(), shop.receiver.effects()), (2, 1));
}

#[test]
fn a_limited_role_reaches_only_its_workflows() {
    let shop = Shop::started(json!({}));
    let oncebox = &shop.oncebox;
    let [pay, refund] = [("OrderPaid", 1), ("Refund", 2)].map(|(kind, n)| shop.submit_until("held", kind, n));
    let submit = |key: &str, body: Value| {
        send_as("submitter-refunds", oncebox, "POST /v1/events", &[("idempotency-key", key)], &body)
    };
    for (key, kind, number) in
        [("a", "OrderPaid", 100), ("b", "Swap", 101), ("c", "Other", 102), ("event-1", "OrderPaid", 1)]
    {
        assert_eq!(submit(key, event(kind, number)).gist(), (403, "FORBIDDEN"), "{kind}");
    }
    let erase = json!({ "key": "1", "apply": true, "reason": "test" });
    assert_eq!(
        send_as("operator-refunds", oncebox, "POST /v1/erase", &[], &erase).gist(),
        (403, "FORBIDDEN")
    );

    // Being a viewer of everything does not widen what an operator of refunds may do.
    let both = [("x-user", "bo"), ("x-groups", "staff,refunds")];
    let me = json!({ "name": "bo", "role": "operator", "workflows": ["refund"], "needs_token": true });
    assert_eq!(send(oncebox, "GET /v1/me", &both, &Value::Null).json, me);
    assert!(send(oncebox, "GET /v1/operations", &both, &Value::Null).body.contains(&pay));
    let refused = send(oncebox, &resolve_line(&pay), &both, &retry());
    assert_eq!(refused.gist(), (403, "FORBIDDEN"));
    shop.assert_still_held(2);

    assert_eq!(send(oncebox, &resolve_line(&refund), &both, &retry()).status, 200);
    assert_eq!([(); 2].map(|()| submit("a", event("Refund", 100)).status), [201, 200]);
    wait_until("two refunds", || shop.receiver.effects() == 2);
    assert_decided_by("bo", oncebox, &refund);
    assert_eq!(shop.receiver.calls_for(1).len(), 1);
}

#[test]
fn one_token_cannot_pass_for_two_people() {
    let mut shop = Shop::started(json!({ "workflows": { "refund": { "second_person": true } } }));
    let key = shop.submit_until("held", "Refund", 1);
    let ask = |name: &str, actor: &str| {
        let decision = json!({ "action": "compensate", "reason": "test", "actor": actor });
        send_as(name, &shop.oncebox, &resolve_line(&key), &[], &decision)
    };
    assert_eq!(ask("operator", "ada").status, 202);
    assert_eq!(ask("operator", "bo").gist(), (403, "SECOND_PERSON_REQUIRED"));
    shop.assert_still_held(1);
    assert_eq!(ask("operator-refunds", "ada").status, 200);

    let key = shop.submit_until("held", "Refund", 2);
    shop.oncebox.set_env("ONCEBOX_TOKEN", &format!("{SECRET}operator"));
    let said = shop.oncebox.cli(&["resolve", &key, "compensate", "--reason", "test", "--json"]);
    assert!(said.contains(r#""awaits_second":true"#), "{said}");
}
