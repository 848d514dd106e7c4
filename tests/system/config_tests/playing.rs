//! That a case goes as a real run would.

use super::*;

#[test]
fn a_response_gets_the_verdict_of_the_real_client_and_rules() {
    let rules = r#"rules: [{ status: 409, when: "response.json.error == 'exists'", verdict: done }]"#;
    let oncebox = shop(&format!("{{ name: send, target: bare, {rules} }}"));
    for (responses, requests, state) in [
        ("201", "send", "succeeded"),
        ("422", "send", "held REJECTED"),
        ("401", "send", "held"),
        ("207", "send", "held"),
        ("timeout", "send", "held"),
        ("{ after: 1h }", "send", "held"),
        ("{ status: 409, json: { error: exists } }", "send", "succeeded"),
        (r#"{ status: 409, text: '{"error":"other"}' }"#, "send", "held"),
        ("[unreachable, 200]", "send, send", "succeeded"),
        (
            "[{ status: 429, headers: { Retry-After: 3600 } }, 200]",
            "send, { step: send, at: [1h, 2h] }",
            "succeeded",
        ),
    ] {
        let expect = format!("expect: {{ requests: [{requests}], states: {{ send: {state} }} }}");
        assert_passes(&oncebox, &format!("{PAID}, responses: {{ send: {responses} }}, {expect}"));
    }
}

#[test]
fn outputs_come_from_the_scripted_responses() {
    let oncebox = shop(
        r#"{ name: charge, target: api, outputs: { id: response.json.id, at: response.headers.location },
             compensate: { request: { path: "/refunds/{{ steps.charge.id }}" } } },
           { name: book, target: db, on_reject: fail, sql: { statement: "select $1", params: ["{{ steps.charge.at }}"] } }"#,
    );
    assert_passes(
        &oncebox,
        &format!(
            "{PAID}, responses: {{ charge: {{ json: {{ id: c1 }}, headers: {{ Location: there }}, after: 2s }}, book: {{ verdict: rejected }} }},
             expect: {{ requests: [charge, {{ step: book, at: 2s, json: [there] }}, {{ step: order.charge/compensate, path: /refunds/c1 }}],
                        states: {{ charge: compensated, book: failed }} }}"
        ),
    );
}

#[test]
fn lookups_and_preconditions_read_their_own_responses() {
    let oncebox = shop(
        r#"{ name: send, target: bare, precondition: { path: /open, require: response.json.open },
             lookup: { path: /find, found: "response.json.ref == op.key", absent: response.status == 404, lag: 1m } }"#,
    );
    let open = "send/precondition: { json: { open: true } }";
    let found = r#"send/lookup: { json: { ref: "{{ op.key }}" } }"#;
    for (responses, expect) in [
        (
            "send/precondition: { json: { open: false } }",
            "requests: [send/precondition], states: { send: skipped }",
        ),
        (
            &format!("{open}, send: timeout, {found}"),
            "requests: [send/precondition, send, send/lookup], states: { send: succeeded }",
        ),
        (&format!("{open}, send: [timeout, 422], send/lookup: 404"), "states: { send: held REJECTED }"),
    ] {
        assert_passes(&oncebox, &format!("{PAID}, responses: {{ {responses} }}, expect: {{ {expect} }}"));
    }
    let unscripted = one(&format!("{PAID}, expect: {{ states: {{ send: skipped }} }}"));
    assert_fails(&oncebox, &unscripted, &["send/precondition was asked, and has no answer"]);
}

#[test]
fn webhooks_and_decisions_come_at_their_times() {
    let oncebox = shop(
        "{ name: pay, target: api, approval: true,
           confirm: { webhook: psp, deadline: 1d, operation: webhook.json.ref, succeeded: webhook.json.ok } },
         { name: ship, target: api }",
    );
    let approved = format!("{PAID}, decisions: [{{ at: 1h, step: pay, action: approve }}]");
    let webhook =
        r#"responses: { pay: { webhook: { after: 2h, json: { ref: "{{ op.key }}", ok: true } } } }"#;
    for case in [
        format!("{PAID}, expect: {{ requests: [], states: {{ pay: held APPROVAL_REQUIRED }} }}"),
        format!("{approved}, until: 5h, expect: {{ states: {{ pay: awaiting }} }}"),
        format!("{approved}, expect: {{ requests: [pay], states: {{ pay: held }} }}"),
        format!(
            "{approved}, {webhook}, expect: {{ requests: [{{ step: pay, at: 1h }}, {{ step: ship, at: 3h }}] }}"
        ),
        format!("{approved}, {webhook}, until: 3h, expect: {{ states: {{ ship: succeeded }} }}"),
    ] {
        assert_passes(&oncebox, &case);
    }
    let idle = "events: [{ type: Other }], decisions: [{ at: 0s, step: pay, action: approve }], expect: { requests: [] }";
    assert_fails(&oncebox, &one(idle), &["`approve` of pay at 0s was refused"]);
}

#[test]
fn events_are_recognised_ordered_and_held_as_in_a_real_run() {
    let mut oncebox = shop(CHARGE);
    let event = |more: &str| format!("{{ type: Paid, key: 42, {more} }}");
    let (first, again) = (event("id: a"), event("id: a, at: 1d"));
    assert_passes(
        &oncebox,
        &format!("events: [{first}, {again}], expect: {{ states: {{ charge: succeeded }} }}"),
    );
    let conflict = format!("events: [{first}, {}]", event("id: a, payload: { other: 1 }"));
    assert_passes(&oncebox, &format!("{conflict}, expect: {{ held_events: CONFLICT }}"));
    assert_fails(&oncebox, &one(&format!("{conflict}, expect: {{ requests: [charge] }}")), &["+ CONFLICT"]);

    let three =
        format!("events: [{}, {}, {}]", event("topic: a"), event("topic: a"), event("topic: b, at: 1s"));
    let states = "states: { charge: [held, pending, succeeded] }";
    assert_passes(&oncebox, &format!("{three}, responses: {{ charge: [422, 200] }}, expect: {{ {states} }}"));

    oncebox
        .configure(json!({ "workflows": { "order": { "identity": "{{ event.key }}", "max_age": "1h" } } }));
    assert_passes(&oncebox, &format!("{three}, expect: {{ requests: [charge] }}"));
    let old = format!("events: [{}]", event("age: 2h"));
    assert_passes(&oncebox, &format!("{old}, expect: {{ states: {{ charge: held LATE_EVENT }} }}"));
}
