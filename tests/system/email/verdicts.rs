//! What each way of failing leads to. `mail_server.py` chooses the way by the recipient's name.

use super::*;

#[test]
fn failures_before_the_dot_are_retried_with_the_same_bytes_and_one_delivery() {
    failures_before_the_dot(false);
    failures_before_the_dot(true);
}

fn failures_before_the_dot(pipelining: bool) {
    let port = ReservedPort::default();
    let server = MailServer::start(&port, json!({ "pipelining": pipelining }));
    // The hang takes half of this, so a `Date` that was not the first attempt's would differ.
    let mut oncebox = instance(&port, json!({ "timeout": "6s" }), json!({ "html": "<p>Paid</p>" }));
    run(&mut oncebox, [event_to(0, "flaky@example.com")]);

    let (refused, delivered, operation) =
        (server.seen("refused"), server.delivered(), operation(&oncebox, 0));
    assert_eq!((refused.len(), delivered.len(), outcome(&operation)), (2, 1, "succeeded"), "{operation}");
    assert!(refused.iter().all(|mail| mail["raw"] == delivered[0]["raw"]));
    assert!(count(&operation, "/attempts") >= 7, "{operation}");
    assert_eq!(delivered[0]["pipelined"], pipelining);
}

#[test]
fn an_email_that_times_out_after_acceptance_stays_at_one_and_is_held_as_uncertain() {
    let port = ReservedPort::default();
    let server = MailServer::start(&port, json!({}));
    let mut oncebox = instance(&port, json!({ "timeout": "2s" }), json!({}));
    for _restart in 0..2 {
        run(&mut oncebox, [event_to(0, "silent@example.com")]);
        let operation = operation(&oncebox, 0);
        assert_eq!((server.delivered().len(), outcome(&operation)), (1, "UNCERTAIN"), "{operation}");
        assert!(operation["history"].to_string().contains("timed out after the final dot"), "{operation}");
    }
}

#[test]
fn only_a_reply_is_definite() {
    replies_and_their_lack(false);
    replies_and_their_lack(true);
}

fn replies_and_their_lack(pipelining: bool) {
    let port = ReservedPort::default();
    let server = MailServer::start(&port, json!({ "size": 10_000, "pipelining": pipelining }));
    let mut oncebox =
        instance(&port, json!({ "timeout": "4s" }), json!({ "text": "{{ event.payload.text }}" }));
    let cases = [
        (
            json!(["ann@example.com", "unknown@example.com"]),
            1,
            "REJECTED",
            "550, at RCPT TO for recipient 2",
            0,
        ),
        (json!(["spam@example.com"]), 1, "REJECTED", "554, after the final dot", 0),
        (json!(["large@example.com"]), 20_000, "REJECTED", "552, at MAIL FROM", 0),
        (json!(["zoë@example.com"]), 1, "REJECTED", "lacks SMTPUTF8", 0),
        (json!(["cut@example.com"]), 1, "UNCERTAIN", "after the final dot", 1),
        (json!(["endless@example.com"]), 1, "UNCERTAIN", "over 64 KiB", 1),
        (json!(["garbled@example.com"]), 1, "UNCERTAIN", "not SMTP", 1),
    ];
    let records = (0..)
        .zip(&cases)
        .map(|(number, (to, size, ..))| event_to(number, to.clone()).with_field("text", "x".repeat(*size)));
    run(&mut oncebox, records);

    for (number, (to, _, code, why, arrived)) in (0..).zip(cases) {
        let operation = operation(&oncebox, number);
        assert_eq!(
            (outcome(&operation), server.delivered_to(to[0].as_str().unwrap()).len()),
            (code, arrived),
            "{operation}"
        );
        assert!(operation.to_string().contains(why), "{why}: {operation}");
        assert_eq!(operation["may_have_happened"], arrived == 1);
    }
}

#[test]
fn a_refused_sender_fails_no_mail_and_is_not_stored() {
    let port = ReservedPort::default();
    let server = MailServer::start(&port, json!({}));
    let mut oncebox = instance(&port, json!({}), json!({}));
    let mut workflow = mailing("mail", json!({ "from": "${SENDER}" }));
    workflow["steps"][0]["on_reject"] = json!("fail");
    oncebox.configure(json!({ "workflows": { "thanks": workflow } }));
    oncebox.set_env("SENDER", "barred@example.org");
    run(&mut oncebox, [event_to(0, "ann@example.com")]);

    let operation = operation(&oncebox, 0);
    assert_eq!((outcome(&operation), server.delivered().len()), ("UNAUTHORISED", 0), "{operation}");
    assert!(text(&operation["history"][0], "response").contains("**** may not send"), "{operation}");
}

#[test]
fn a_lost_reply_is_settled_by_a_resend_where_the_provider_honours_a_key() {
    let port = ReservedPort::default();
    let server = MailServer::start(&port, json!({ "parse": true }));
    let key = json!({ "idempotency": { "header": "Resend-Idempotency-Key", "window": "24h" } });
    let mut oncebox = instance(&port, key, json!({}));
    run(&mut oncebox, [event_to(0, "cut@example.com")]);

    let (copies, operation) = (server.delivered(), operation(&oncebox, 0));
    assert_eq!((copies.len(), outcome(&operation)), (2, "succeeded"));
    assert_eq!(copies[0]["raw"], copies[1]["raw"]);
    assert_eq!(copies[0]["headers"]["Resend-Idempotency-Key"], operation["key"]);
}

#[test]
fn a_request_is_shown_without_values_from_the_environment() {
    let port = ReservedPort::default();
    let mut oncebox = instance(&port, json!({ "retry": { "attempts": 1 } }), json!({ "from": "${SENDER}" }));
    oncebox.set_env("SENDER", "private@example.org");
    run(&mut oncebox, [event_to(0, "ann@example.com")]);

    let operation = operation(&oncebox, 0);
    assert_eq!((outcome(&operation), text(&operation["request"], "method")), ("RETRIES_EXHAUSTED", "MAIL"));
    assert_eq!(operation["request"]["headers"][1], json!(["mail-from", "${SENDER}"]));
    assert!(!operation.to_string().contains("example.org"), "{operation}");
}
