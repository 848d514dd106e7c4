//! Encryption, credentials and the reuse of connections.

use std::io::{Write, pipe};

use super::*;

#[test]
fn mail_leaves_only_over_a_connection_as_safe_as_the_config_asks() {
    let (own, other) = (Certificates::default(), Certificates::default());
    let trusting = json!({ "tls": { "ca": own.path("ca.pem") } });
    let wary = json!({ "tls": { "ca": other.path("ca.pem") } });
    let named = with(
        trusting.clone(),
        json!({ "tls": { "cert": own.path("client.pem"), "key": own.path("client.key") } }),
    );
    let login = |password: &str| json!({ "auth": { "username": USERNAME, "password": password } });
    let optional = |target: &Value| with(target.clone(), json!({ "starttls": "optional" }));
    let (none, starttls, implicit) = (json!({}), json!({ "tls": "starttls" }), json!({ "tls": "implicit" }));
    let mutual = json!({ "tls": "starttls", "client_certificate": true });
    let guarded = |tls: &str, mechanism: &str| json!({ "tls": tls, "auth": mechanism });
    let right = with(trusting.clone(), login(PASSWORD));
    let (smtp, smtps) = ("smtp://localhost", "smtps://localhost");
    let userinfo = "smtps://shop%40example.com:p%40ss%2Fw0rd@127.0.0.1";
    // It leads to 127.0.0.1, but Oncebox does not know it for loopback.
    let afar = "smtp://127.1";
    let (unsent, untrusted) = ("RETRIES_EXHAUSTED", "certificate is untrusted");
    let injecting = json!({ "tls": "starttls", "after_starttls": "250 AUTH PLAIN" });

    // Whether it arrived over TLS and by which AUTH mechanism; or why it is held.
    type Expected = Result<(bool, Option<&'static str>), (&'static str, &'static str)>;
    let cases: [(&str, &Value, &str, &Value, Expected); _] = [
        ("plain", &none, smtp, &none, Ok((false, None))),
        ("local-relay", &starttls, smtp, &none, Ok((false, None))),
        ("starttls", &starttls, smtp, &trusting, Ok((true, None))),
        ("implicit", &implicit, smtps, &trusting, Ok((true, None))),
        ("optional-offered", &starttls, smtp, &optional(&trusting), Ok((true, None))),
        ("optional-not-offered", &none, smtp, &optional(&trusting), Ok((false, None))),
        ("optional-unknown-ca", &starttls, smtp, &optional(&wary), Err((unsent, untrusted))),
        ("starttls-unknown-ca", &starttls, smtp, &wary, Err((unsent, untrusted))),
        ("implicit-unknown-ca", &implicit, smtps, &wary, Err((unsent, untrusted))),
        ("stripped", &none, smtp, &trusting, Err((unsent, "offers no STARTTLS"))),
        ("injected", &injecting, smtp, &trusting, Err((unsent, "bytes arrived between"))),
        ("client-certificate", &mutual, smtp, &named, Ok((true, None))),
        ("no-client-certificate", &mutual, smtp, &trusting, Err((unsent, "EHLO"))),
        ("auth-plain", &guarded("starttls", "PLAIN"), smtp, &right, Ok((true, Some("PLAIN")))),
        ("auth-login", &guarded("starttls", "LOGIN"), smtp, &right, Ok((true, Some("LOGIN")))),
        ("auth-in-url", &guarded("implicit", "PLAIN"), userinfo, &trusting, Ok((true, Some("PLAIN")))),
        ("auth-wrong", &guarded("", "LOGIN"), smtp, &login("hunter22"), Err(("UNAUTHORISED", "535"))),
        ("auth-missing", &guarded("", "PLAIN"), smtp, &none, Err(("UNAUTHORISED", "530"))),
        ("auth-not-offered", &none, smtp, &login(PASSWORD), Err(("UNAUTHORISED", "offers neither"))),
        ("afar", &guarded("", "PLAIN"), afar, &login(PASSWORD), Err((unsent, "offers no STARTTLS"))),
        (
            "afar-by-choice",
            &guarded("", "PLAIN"),
            afar,
            &with(login(PASSWORD), json!({ "starttls": "never" })),
            Ok((false, Some("PLAIN"))),
        ),
    ];
    let ports: Vec<_> = cases.iter().map(|_| ReservedPort::default()).collect();
    let options =
        cases.iter().map(|(_, server, ..)| with(json!({ "certificates": own.path("") }), (*server).clone()));
    let server = MailServer::start_many(ports.iter().zip(options));
    let mut oncebox = Instance::new(json!({ "name": "email" }));
    oncebox.set_env("SSL_CERT_FILE", other.path("ca.pem").to_str().unwrap());
    for (&(name, _, url, target, _), port) in cases.iter().zip(&ports) {
        let url = json!({ "url": format!("{url}:{}", port.address().port()), "retry": { "attempts": 2 } });
        let workflow = mailing(name, json!({ "to": format!("{name}@example.com") }));
        oncebox.configure(json!({
            "targets": { name: with(with(mail_target(port), url), target.clone()) },
            "workflows": { name: with(workflow, json!({ "ordering": "none" })) },
        }));
    }
    run(&mut oncebox, events(0..1, 1));

    let operations = oncebox.show(&event_id(0));
    for (name, .., expected) in cases {
        let operation = operations.iter().find(|operation| operation["workflow"] == name).unwrap();
        let arrived = server.delivered_to(&format!("{name}@example.com"));
        let arrived: Vec<_> =
            arrived.iter().map(|mail| (mail["tls"] == true, mail["mechanism"].as_str())).collect();
        assert_eq!(arrived, Vec::from_iter(expected.ok()), "{name}: {operation}");
        assert_eq!(outcome(operation), expected.map_or_else(|(code, _)| code, |_| "succeeded"), "{name}");
        if let Err((_, why)) = expected {
            assert!(text(&operation["problem"], "message").contains(why), "{name}: {operation}");
            assert_eq!(operation["may_have_happened"], false, "{name}");
        }
    }
    assert!(json!(operations).to_string().contains("5.7.8 ******** is wrong"));
    for file in files_under(&oncebox.path("data")).into_iter().chain([oncebox.path("log")]) {
        let stored = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        assert!(!stored.contains("hunter22") && !stored.contains(PASSWORD), "{}", file.display());
    }
}

#[test]
fn a_password_file_is_read_again_and_plain_mail_needs_no_ca_certificates() {
    let port = ReservedPort::default();
    let server = MailServer::start(&port, json!({ "auth": "PLAIN" }));
    let auth = json!({ "auth": { "username": USERNAME, "password": { "file": "password" } } });
    let mut oncebox = instance(&port, auth, json!({}));
    fs::create_dir(oncebox.path("no-certificates")).unwrap();
    let nowhere = oncebox.path("no-certificates").display().to_string();
    oncebox.set_env("SSL_CERT_DIR", &nowhere);
    oncebox.set_env("SSL_CERT_FILE", "/dev/null");
    fs::write(oncebox.path("password"), "not yet").unwrap();
    let (reader, mut writer) = pipe().unwrap();
    oncebox.spawn(&["--from", "-"], reader.into());

    // The last is refused although a connection under the right password may still be open.
    for (number, password, succeeded, held) in
        [(0, "expired", 0, 1), (1, PASSWORD, 1, 1), (2, "revoked", 1, 2)]
    {
        fs::write(oncebox.path("password"), format!("{password}\r\n")).unwrap();
        writer.write_all(event_to(number, "ann@example.com").line("outbox.event.order").as_bytes()).unwrap();
        oncebox.wait_for_counts(&[("/operations/succeeded", succeeded), ("/operations/held", held)]);
        assert_eq!(server.delivered().len() as u64, succeeded);
    }
}

#[test]
fn an_access_token_is_sent_by_xoauth2_and_replaced_once_it_is_refused() {
    use crate::http_auth::server::{Response::Status, Server};
    let (port, tokens) = (ReservedPort::default(), ["works-once-0", "works-once-1", "never-works-2"]);
    let server = MailServer::start(&port, json!({ "auth": "XOAUTH2", "messages_per_connection": 1 }));
    let endpoint = Server::start(move |_, earlier| {
        Status(200, json!({ "access_token": tokens[earlier.len().min(2)] }).to_string())
    });
    let oauth2 = json!({ "token_url": endpoint.url, "client_id": "shop", "client_secret": "hunter22" });
    let mut oncebox =
        instance(&port, json!({ "auth": { "username": USERNAME, "oauth2": oauth2 } }), json!({}));
    let to_one_key = |number| Record::event(number, "key").with_field("email", "ann@example.com");
    run(&mut oncebox, (0..3).map(to_one_key));

    let operations = [0, 1, 2].map(|number| operation(&oncebox, number));
    assert_eq!(operations.each_ref().map(outcome), ["succeeded", "succeeded", "UNAUTHORISED"]);
    assert_eq!(Vec::from_iter(server.delivered().iter().map(|mail| text(mail, "mechanism"))), ["XOAUTH2"; 2]);
    let shown = json!(operations).to_string();
    assert!(shown.contains("************ is wrong") && !shown.contains("works-"), "{shown}");
}

#[test]
fn a_connection_is_reused_and_one_that_is_used_up_costs_no_attempt() {
    let port = ReservedPort::default();
    let server = MailServer::start(&port, json!({ "messages_per_connection": 3 }));
    let mut oncebox = instance(&port, json!({ "concurrency": 1, "retry": { "attempts": 1 } }), json!({}));
    run(&mut oncebox, (0..20).map(|number| event_to(number, "ann@example.com")));
    assert_eq!((server.delivered().len(), count(&oncebox.status(), "/operations/succeeded")), (20, 20));
    assert!(!server.seen("limit").is_empty(), "no connection was offered a fourth message");
}

#[test]
fn a_config_that_cannot_work_is_refused_with_the_reason() {
    let (port, none) = (ReservedPort::default(), json!({}));
    let url = |form: &str| json!({ "url": form.replace("HOST", &port.address().to_string()) });
    let key = |header: &str| json!({ "idempotency": { "header": header, "window": "24h" } });
    let auth = json!({ "auth": { "username": "me", "password": "hunter22" } });
    for (target, email, expected) in [
        (&url("http://me:hunter22@HOST"), &none, "expected smtp://HOST:PORT"),
        (&url("smtp://HOST?tls=required"), &none, "nothing after it"),
        (&url("smtp://hunter22@HOST"), &none, "both a user name and a password"),
        (&with(url("smtp://me:hunter22@HOST"), auth), &none, "Keep one"),
        (&with(url("smtps://HOST"), json!({ "starttls": "never" })), &none, "TLS from the start"),
        (&json!({ "starttls": "never", "tls": { "ca": "ca.pem" } }), &none, "would not be used"),
        (&json!({ "tls": { "ca": "absent.pem" } }), &none, "SECRET_MISSING"),
        (&json!({ "auth": { "username": "me", "password": "hunter22\nmore" } }), &none, "SECRET_INVALID"),
        (&key("Message-ID"), &none, "Oncebox writes itself"),
        (&key("X-Key"), &json!({ "headers": { "x-key": "1" } }), "belongs in the target's `idempotency`"),
        (&none, &json!({ "headers": { "BCC": "eve@example.com" } }), "a key of its own"),
        (&none, &json!({ "text": null }), "needs `text`, `html` or both"),
        (&none, &json!({ "from": "shop" }), "exactly one address"),
        (&none, &json!({ "to": "ann@example.com, bo@example.com" }), "Several need a list"),
        (&none, &json!({ "subject": "one\ntwo" }), "a line break"),
        (&none, &json!({ "html": "{{ event.paylod }}" }), "Did you mean `payload`"),
    ] {
        let output = instance(&port, target.clone(), email.clone()).try_cli(&["run", "--from", "-"]);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(expected), "{expected}: {said}");
        assert!(!said.contains("hunter22"), "{said}");
    }
}

#[test]
fn a_server_that_allows_three_connections_gets_each_mail_once_and_turns_few_away() {
    let port = ReservedPort::default();
    let server = MailServer::start(&port, json!({ "connections": 3 }));
    let mut oncebox = instance(&port, json!({ "pause_after": null }), json!({}));
    run(&mut oncebox, (0..250).map(|number| event_to(number, format!("to-{number}@example.com"))));
    let mut recipients: Vec<_> =
        server.delivered().iter().map(|mail| mail["recipients"][0].to_string()).collect();
    assert_eq!(recipients.len(), 250);
    recipients.sort();
    recipients.dedup();
    assert_eq!(recipients.len(), 250);
    let turned_away = server.seen("turned away").len();
    assert!((1..=25).contains(&turned_away), "{turned_away} connections were turned away");
}
