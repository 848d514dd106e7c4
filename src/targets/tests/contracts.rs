//! Where the key and the signature go, byte for byte.

use super::*;

const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";
const SIGN: &str = "sign: { secrets: whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw }";

#[tokio::test]
async fn a_key_is_added_to_a_body_and_nothing_else_changes() {
    let (server, json) = (Server::replying(200, "", "").await, "application/json");
    let target = target(&server.url, "idempotency: { field: ref, window: 1h }");
    for (content_type, body, expected) in [
        (
            json,
            r#"{"a":10.10,"b":1E400,"c":"\u0041"}"#,
            Ok(r#"{"a":10.10,"b":1E400,"c":"\u0041","ref":"k \"&"}"#),
        ),
        (json, "\u{feff} { }\r\n", Ok("\u{feff} { \"ref\":\"k \\\"&\"}\r\n")),
        (json, r#"{"a":{"ref":1}}"#, Ok(r#"{"a":{"ref":1},"ref":"k \"&"}"#)),
        (json, r#"{"r\u0065f":null}"#, Err("already has")),
        (json, "[{}]", Err("needs a JSON object")),
        (json, "1.5", Err("needs a JSON object")),
        (json, "{}{}", Err("needs a JSON object")),
        (json, r#"{"a":}"#, Err("needs a JSON object")),
        (json, "", Err("needs a JSON object")),
        ("text/plain", "a=1", Err("needs a JSON object")),
        (FORM, "refund=ref&a[ref]=1", Ok("refund=ref&a[ref]=1&ref=k%20%22%26")),
        (FORM, "", Ok("ref=k%20%22%26")),
        (FORM, "a=1&r%65f=2", Err("already has")),
        (FORM, "ref%5B0%5D=2", Err("already has")),
    ] {
        let headers = vec![("content-type".into(), content_type.into())];
        let reply =
            send(&target, &Request { key: "k \"&".into(), headers, body: body.into(), ..request() }).await;
        let sent = server.seen.lock().requests.pop();
        match expected {
            Ok(expected) => assert_eq!(sent.unwrap().split_once("\r\n\r\n").unwrap().1, expected),
            Err(cause) => assert!(
                sent.is_none() && reply.verdict == Rejected && reply.detail().contains(cause),
                "{body}"
            ),
        }
    }
}

#[tokio::test]
async fn a_quoted_key_is_escaped() {
    let server = Server::replying(200, "", "").await;
    let target = target(&server.url, "idempotency: { header: Key, quoted: true, window: 1h }");
    send(&target, &Request { key: r#"a"b\c"#.into(), ..request() }).await;
    assert!(server.requests()[0].lines().any(|line| line == r#"key: "a\"b\\c""#));
}

#[tokio::test]
async fn a_request_that_cannot_meet_its_terms_is_not_sent() {
    let server = Server::replying(200, "", "").await;
    let blank = vec![("if-match".into(), String::new())];
    for (settings, request, cause) in [
        ("idempotency: conditional", request(), "If-Match"),
        ("idempotency: conditional", Request { headers: blank, ..request() }, "If-Match"),
        (SIGN, Request { key: "a.b".into(), ..request() }, "cannot hold a `.`"),
    ] {
        let reply = send(&target(&server.url, settings), &request).await;
        assert!(reply.verdict == Rejected && reply.detail().contains(cause), "{reply:?}");
    }
    assert_eq!(server.requests().len(), 0);
}

#[tokio::test]
async fn lookups_and_probes_carry_credentials_but_no_key_or_signature() {
    for contract in ["{ header: Key, window: 1h }", "{ field: ref, window: 1h }", "{ on_412: done }"] {
        let server = Server::replying(412, "", "").await;
        let settings =
            format!("{SIGN}, idempotency: {contract}, auth: {{ bearer: abcd }}, probe: {{ path: /up }}");
        let client = target(&server.url, &settings).client;
        assert_eq!([client.ask(&request(), 0).await.verdict, client.probe().await.verdict], [Unknown; 2]);
        assert_eq!(server.requests().len(), 2);
        for sent in server.requests() {
            assert!(
                sent.contains("Bearer abcd") && !sent.contains("key") && !sent.contains("webhook"),
                "{sent}"
            );
        }
    }
}
