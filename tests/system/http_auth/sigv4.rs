//! Calls that are signed for AWS, judged by botocore.

use std::time::Duration;

use super::*;
use crate::aws::*;

const HOUR: Duration = Duration::from_secs(3600);

fn signing(server: &Server, service: &str) -> Instance {
    isolated(instance(server, json!({ "auth": { "aws": { "service": service, "region": REGION } } })))
}

/// Returns the number of the keys that signed each.
#[track_caller]
fn assert_as_by_botocore(requests: &[Request], service: &str) -> Vec<usize> {
    let sent: Vec<_> = requests.iter().map(|request| request.headers["authorization"].as_str()).collect();
    let cases = requests.iter().zip(&sent).map(|(request, authorization)| {
        let keys = Keys::named_in(authorization);
        assert_eq!(request.headers.get("x-amz-security-token"), keys.token().as_ref());
        let mut case = keys.case(&request.headers["x-amz-date"]);
        merge(&mut case, json!({ "service": service, "line": request.line, "headers": request.headers, "body": request.body }));
        case
    });
    assert_eq!(sent, signed_by_aws(cases), "{requests:#?}");
    sent.iter().map(|authorization| Keys::named_in(authorization).0).collect()
}

fn wait_for_cause(oncebox: &Instance, cause: &str) {
    wait_until(cause, || {
        let shown = oncebox.try_cli(&["show", &event_id(0), "--json"]).stdout;
        String::from_utf8_lossy(&shown).contains(cause)
    });
}

#[test]
fn every_shape_of_request_is_signed_as_by_botocore_also_behind_a_proxy() {
    let odd_path = "/a b/{{ event.payload.odd }}//x+y=z:@~/";
    let query = json!({ "z": "{{ event.payload.odd }}", "a-b": "", "a": "1 2" });
    let steps = json!([
        { "request": { "path": odd_path, "query": query, "headers": { "X-Note": "two  spaces" } } },
        { "request": { "method": "DELETE", "path": "/things?acl&b=1+2&b=0&c=a/b:c=d" } },
        { "request": { "method": "PUT", "path": "/empty", "body": "" } },
        { "request": { "path": "/header" }, "idempotency": { "header": "Idempotency-Key", "window": "1h" } },
        { "request": { "path": "/field" }, "idempotency": { "field": "ClientToken", "window": "1h" } },
    ]);
    let steps = steps.as_array().unwrap().iter().enumerate().map(|(number, settings)| {
        let mut step = json!({ "name": format!("step{number}"), "target": "api" });
        merge(&mut step, settings.clone());
        step
    });
    let (steps, proxy) = (Value::from_iter(steps), Tinyproxy::with(""));
    for (service, keys, is_proxied, first_path) in [
        ("execute-api", Keys(0), false, "/a%20b/%C3%A9%2F%25%2B//x+y=z:@~/"),
        ("execute-api", Keys(1), true, "/a%20b/%C3%A9%2F%25%2B//x+y=z:@~/"),
        ("s3", Keys(1), true, "/a%20b/%C3%A9/%25%2B//x%2By%3Dz%3A%40~/"),
    ] {
        let server = Server::start(|_, _| accept());
        let mut oncebox = signing(&server, service);
        keys.put_in_environment(&mut oncebox);
        oncebox.configure(json!({ "proxy": is_proxied.then(|| proxy.setting()), "workflows": { "deliver": { "steps": steps } } }));
        run(&mut oncebox, [Record::event(0, "key").with_field("odd", "é/%+")]);

        let requests = server.log();
        assert_eq!(assert_as_by_botocore(&requests, service), [keys.0; 5]);
        assert!(requests[0].line.starts_with(&format!("POST {first_path}?")), "{}", requests[0].line);
        assert_eq!(requests[1].line, "DELETE /things?acl&b=1%202&b=0&c=a%2Fb%3Ac%3Dd HTTP/1.1");
        assert_eq!(requests[2].body, "");
        assert!(requests[3].headers["authorization"].contains("idempotency-key;"));
        assert!(requests[4].body.contains("ClientToken"));
        assert!(server.url.ends_with(&requests[0].headers["host"]));
        assert_eq!(proxy.has_led_to(&server.url), is_proxied);
    }
}

#[test]
fn an_s3_key_cannot_climb_out_of_its_prefix() {
    let server = Server::start(|_, _| accept());
    let mut oncebox = signing(&server, "s3");
    Keys(0).put_in_environment(&mut oncebox);
    set_step(&mut oncebox, json!({ "request": { "path": "/bucket/in/{{ event.payload.name }}" } }));
    run(&mut oncebox, [Record::event(0, "key").with_field("name", "../out")]);
    assert_eq!((story(&oncebox, 0).as_str(), server.log().len()), ("held: rejected", 0));
    assert!(shown(&oncebox, 0).contains("would name another object"));
}

#[test]
fn preconditions_lookups_probes_and_resends_are_signed_with_cached_credentials() {
    let server = Server::start(|request, earlier| {
        let is_first = !earlier.iter().any(|it| it.line == request.line);
        if request.line.starts_with("POST") && is_first { status(503) } else { status(200) }
    });
    let mut oncebox = signing(&server, "lambda");
    let endpoint = in_container(&mut oncebox, HOUR);
    oncebox.configure(target(json!({ "timeout": "4s", "probe": { "path": "/health" } })));
    let lookup =
        json!({ "path": "/seen", "found": "false", "absent": "true", "lag": "1s", "initial": "50ms" });
    set_step(
        &mut oncebox,
        json!({ "precondition": { "path": "/open", "require": "true" }, "lookup": lookup }),
    );
    run(&mut oncebox, events(0..1, 1));

    let requests = server.log();
    assert!(assert_as_by_botocore(&requests, "lambda").iter().all(|keys| *keys == 1));
    assert_eq!(endpoint.log().len(), 1);
    for path in ["/open", "/seen", "/health"] {
        assert!(requests.iter().any(|request| request.line.contains(path)), "{path}");
    }
    let sends: Vec<_> = requests.iter().filter(|request| request.line.starts_with("POST")).collect();
    assert!(sends[0].headers["x-amz-date"] < sends[1].headers["x-amz-date"]);
}

#[test]
fn temporary_credentials_are_renewed_before_they_expire_and_never_through_the_proxy() {
    const LIFETIME: Duration = Duration::from_secs(6);
    let is_renewed = |request: &Request| Keys::named_in(&request.headers["authorization"]).0 > 1;
    let server = Server::start(move |request, _| if is_renewed(request) { accept() } else { status(408) });
    let (mut oncebox, proxy) = (signing(&server, "sqs"), Tinyproxy::with(""));
    let endpoint = in_container(&mut oncebox, LIFETIME);
    oncebox.configure(target(
        json!({ "proxy": proxy.setting(), "pause_after": "never", "retry": { "attempts": 1_000 } }),
    ));
    run(&mut oncebox, events(0..1, 1));

    let fetches = endpoint.log();
    assert!(fetches.len() == 2 && fetches[1].arrived - fetches[0].arrived < LIFETIME, "{fetches:?}");
    assert_eq!(assert_as_by_botocore(&server.log(), "sqs").last(), Some(&2));
    assert!(!proxy.has_led_to(&endpoint.url));
}

#[test]
fn a_call_is_not_executed_until_its_profile_has_credentials_and_no_secret_is_kept() {
    let server = Server::start(|request, _| Status(422, json!(request.headers).to_string()));
    let aws = json!({ "service": "sqs", "profile": "shop" });
    let settings = json!({ "auth": { "aws": aws }, "pause_after": "never", "retry": { "attempts": 1_000 } });
    let mut oncebox = isolated(instance(&server, settings));
    Keys(0).put_in_environment(&mut oncebox);
    oncebox.set_env("RUST_LOG", "trace");
    let (config, script) = (oncebox.path("aws-config"), oncebox.path("credentials.sh"));
    let profile = format!("[profile shop]\nregion = {REGION}\n");
    fs::write(&config, &profile).unwrap();
    spawn(&mut oncebox, events(0..1, 1));
    wait_for_cause(&oncebox, "AWS_CREDENTIALS_UNAVAILABLE: AWS's credential chain failed: the `profile`");

    let keys = Keys(1);
    let output = json!({ "Version": 1, "AccessKeyId": keys.id(), "SecretAccessKey": keys.secret(), "SessionToken": keys.token() });
    fs::write(&script, format!("echo '{output}' >&2; exit 1")).unwrap();
    fs::write(&config, format!("{profile}credential_process = sh {}\n", script.display())).unwrap();
    wait_for_cause(&oncebox, "a credential process");
    assert!(story(&oncebox, 0).starts_with("retrying: not_executed") && server.log().is_empty());

    fs::write(&script, format!("echo '{output}'")).unwrap();
    oncebox.wait_for_success();
    assert_eq!(assert_as_by_botocore(&server.log(), "sqs"), [1]);
    let shown = shown(&oncebox, 0);
    assert!(shown.contains("x-amz-security-token") && !shown.contains("unknown"), "{shown}");
    assert!(!shown.contains("hunter2") && !oncebox.log().contains("hunter2"));
}

#[test]
fn sts_is_asked_through_the_targets_proxy_and_its_refusal_is_named() {
    let (server, files, keys) = (Server::start(|_, _| accept()), Certificates::default(), Keys(1));
    let tls = tls::config(&files, None, &rustls::version::TLS13, "http/1.1");
    let sts = Server::with_tls(tls, |request, _| {
        let error = format!("<Code>AccessDenied</Code><Message>{}</Message>", request.body.replace('&', " "));
        Status(403, format!("<ErrorResponse><Error>{error}</Error></ErrorResponse>"))
    });
    // It leads nowhere else, so not to the real STS either.
    let ports = [&sts, &server].map(|it| format!("ConnectPort {}\n", it.url.rsplit(':').next().unwrap()));
    let (mut oncebox, proxy) = (signing(&server, "sqs"), Tinyproxy::with(&ports.concat()));
    oncebox.configure(target(
        json!({ "proxy": proxy.setting(), "pause_after": "never", "retry": { "attempts": 1_000 } }),
    ));
    fs::write(oncebox.path("identity"), "hunter2-identity").unwrap();
    for (name, value) in [
        ("AWS_ENDPOINT_URL_STS", sts.url.as_str()),
        ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/shop"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", oncebox.path("identity").to_str().unwrap()),
        ("SSL_CERT_FILE", files.path("ca.pem").to_str().unwrap()),
    ] {
        oncebox.set_env(name, value);
    }
    spawn(&mut oncebox, events(0..1, 1));
    wait_for_cause(&oncebox, &format!("{} answered 403 AccessDenied", sts.url));

    let credentials = format!(
        "<AccessKeyId>{}</AccessKeyId><SecretAccessKey>{}</SecretAccessKey><SessionToken>{}</SessionToken><Expiration>{}</Expiration>",
        keys.id(),
        keys.secret(),
        keys.token().unwrap(),
        jiff::Timestamp::now() + HOUR
    );
    let action = "AssumeRoleWithWebIdentity";
    let issued = format!(
        "<{action}Response><{action}Result><Credentials>{credentials}</Credentials></{action}Result></{action}Response>"
    );
    sts.script(move |_, _| Status(200, issued.clone()));
    oncebox.wait_for_success();
    assert_eq!(assert_as_by_botocore(&server.log(), "sqs"), [1]);
    assert!(proxy.has_led_to(&sts.url) && sts.log()[0].body.contains("WebIdentityToken=hunter2-identity"));
    assert!(!shown(&oncebox, 0).contains("hunter2") && !oncebox.log().contains("hunter2"));
}
