//! The HTTP transport: contracts, signatures, OAuth2 and TLS, each from a file of records.

mod contracts;
mod echoes;
mod http2;
mod oauth;
mod proxy;
mod secrets;
pub mod server;
mod signing;
#[cfg(feature = "aws")]
mod sigv4;
mod tls;

use std::{fs, process::Stdio};

use serde_json::{Value, json};

use self::server::{Response::*, *};
use crate::support::*;

pub const SECRETS: [&str; 3] = [
    "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
    "whsec_c2Vjb25kIHNlY3JldCwgb2YgdGhpcnR5LXR3byBieXQ=",
    "whsec_dGhpcmQgc2VjcmV0LCB3aXRoIG5vIHBhZGRpbmc",
];

/// It posts each payload to the target `api`, which is `server` with `settings`.
fn instance(server: &Server, settings: Value) -> Instance {
    let retry = json!({ "initial": "50ms", "max": "500ms" });
    let mut api = json!({ "type": "http", "url": server.url, "timeout": "1m", "retry": retry });
    merge(&mut api, settings);
    let workflows = json!({ "deliver": workflow(json!({ "path": "/effects" })) });
    Instance::new(json!({ "name": "http", "targets": { "api": api }, "workflows": workflows }))
}

fn set_step(oncebox: &mut Instance, settings: Value) {
    let mut step = json!({ "name": "send", "target": "api" });
    merge(&mut step, settings);
    oncebox.configure(json!({ "workflows": { "deliver": { "steps": [step] } } }));
}

fn spawn(oncebox: &mut Instance, records: impl IntoIterator<Item = Record>) {
    let path = oncebox.path("records.jsonl");
    fs::write(&path, records.into_iter().map(|record| record.line("outbox.event.order")).collect::<String>())
        .unwrap();
    oncebox.spawn(&["--from", path.to_str().unwrap()], Stdio::null());
}

fn run(oncebox: &mut Instance, records: impl IntoIterator<Item = Record>) {
    spawn(oncebox, records);
    oncebox.wait_for_success();
}

/// The state of an event's operation and each attempt's verdict, as in `succeeded: unknown done`.
fn story(oncebox: &Instance, number: u64) -> String {
    let operation = &oncebox.show(&event_id(number))[0];
    let verdicts: Vec<_> =
        operation["history"].as_array().unwrap().iter().filter_map(|it| it["verdict"].as_str()).collect();
    format!("{}: {}", text(operation, "state"), verdicts.join(" "))
}

fn shown(oncebox: &Instance, number: u64) -> String {
    oncebox.cli(&["show", &event_id(number), "--json"])
}

/// What the `standardwebhooks` library makes of each request with each of [`SECRETS`].
pub fn verified(requests: &[Request]) -> Vec<[bool; 3]> {
    let cases: Vec<_> =
        requests.iter().flat_map(|it| SECRETS.map(|secret| json!([secret, it.headers, it.body]))).collect();
    let script = repository_file("tests/peers/verify_signatures.py");
    let output = python().arg(script).arg(json!(cases).to_string()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Vec<bool>>(&output.stdout).unwrap().as_chunks().0.to_vec()
}

fn oauth2(endpoint: &Server, settings: Value) -> Value {
    let mut oauth2 = json!({ "token_url": format!("{}/token", endpoint.url), "client_id": "shop", "client_secret": "s3cret" });
    merge(&mut oauth2, settings);
    json!({ "auth": { "oauth2": oauth2 } })
}

fn token(number: usize, expires_in: u32) -> Response {
    let token = json!({ "access_token": format!("issued-{number}"), "token_type": "Bearer", "expires_in": expires_in });
    Status(200, token.to_string())
}

#[test]
fn a_mistake_stops_the_start_and_names_its_setting() {
    let server = Server::start(|_, _| accept());
    let sign = |more: Value| {
        let mut settings = json!({ "sign": { "secrets": SECRETS[0] } });
        merge(&mut settings, more);
        settings
    };
    let secrets = |secrets: Value| json!({ "sign": { "secrets": secrets } });
    let key = |header: &str, quoted: bool| json!({ "idempotency": { "header": header, "quoted": quoted, "window": "1h" } });
    let https = |tls: Value| json!({ "url": server.url.replace("http", "https"), "tls": tls });
    let (files, others) = (Certificates::default(), Certificates::default());
    for (settings, step_headers, expected) in [
        (secrets(json!([SECRETS[0], "hunter2"])), None, "SECRET_INVALID: targets.api.sign.secrets[1]"),
        (secrets(json!("whsec_hunter2")), None, "at least 16 bytes in base64"),
        (secrets(json!(SECRETS[0].replace("whsec", "whsk"))), None, "is `whsec_`"),
        (secrets(json!(vec![SECRETS[0]; 9])), None, "limit of 8"),
        (secrets(json!({ "file": "absent" })), None, "SECRET_MISSING: targets.api.sign.secrets"),
        (sign(json!({ "headers": { "Webhook-Id": "1" } })), None, "the target's `sign`"),
        (sign(json!({})), Some(json!({ "Webhook-Signature": "1" })), "the target's `sign`"),
        (
            sign(json!({ "auth": { "header": { "name": "webhook-id", "value": "hunter2" } } })),
            None,
            "`sign` sets",
        ),
        (sign(key("webhook-timestamp", false)), None, "only `webhook-id`"),
        (sign(key("webhook-id", true)), None, "not quoted"),
        (oauth2(&server, json!({ "client_secret": null })), None, "`client_secret` is missing"),
        (
            oauth2(&server, json!({ "params": { "client_secret": "hunter2" } })),
            None,
            "sets this field itself",
        ),
        (
            oauth2(&server, json!({ "token_url": server.url.replace("//", "//a:hunter2@") })),
            None,
            "holds credentials",
        ),
        (json!({ "tls": { "ca": files.path("ca.pem") } }), None, "would go unused"),
        (
            https(json!({ "ca": files.path("client.key") })),
            None,
            "targets.api.tls.ca: it holds no certificate",
        ),
        (
            https(
                json!({ "ca": files.path("ca.pem"), "cert": files.path("client.pem"), "key": others.path("client.key") }),
            ),
            None,
            "TARGET_UNUSABLE: targets.api.tls.key",
        ),
    ] {
        let mut oncebox = instance(&server, settings);
        set_step(&mut oncebox, json!({ "request": { "headers": step_headers } }));
        spawn(&mut oncebox, events(0..1, 1));
        assert!(!oncebox.wait_for_exit().success(), "{expected}");
        let log = oncebox.log();
        assert!(log.contains(expected) && !log.contains("hunter2"), "no `{expected}` in {log}");
    }
    assert_eq!(server.log().len(), 0);
}
