//! Each way to log in, and each way to get it wrong.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::SystemTime,
};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};

use super::{
    broker::{PASSWORD, scram},
    *,
};
use crate::presets::server::{reply, serve};

const TOKEN_LIFE_S: u64 = 6;

fn now_s() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn token(expires_s: u64) -> String {
    let parts = [json!({ "alg": "none" }), json!({ "sub": "admin", "exp": expires_s })];
    parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + ".").concat()
}

/// Its URL, and how many tokens it has issued to the client `shop` for the scope `kafka`.
fn token_endpoint(life_s: u64) -> (String, Arc<AtomicUsize>) {
    let issued = Arc::new(AtomicUsize::new(0));
    let (counter, login) =
        (issued.clone(), format!("Basic {}", BASE64_STANDARD.encode(format!("shop:{PASSWORD}"))));
    let address = serve(move |request| {
        if request.headers["authorization"] != login
            || request.body != "grant_type=client_credentials&scope=kafka"
        {
            return Some(reply(401, json!({ "error": "invalid_client" })));
        }
        counter.fetch_add(1, Ordering::SeqCst);
        Some(reply(200, json!({ "access_token": token(now_s() + life_s) })))
    });
    (format!("http://{address}/token"), issued)
}

fn oauth2(url: &str, secret: &str) -> Value {
    let grant = json!({ "token_url": url, "client_id": "shop", "client_secret": secret, "scope": "kafka" });
    json!({ "tls": { "ca": "ca.pem" }, "sasl": { "oauth2": grant, "extensions": { "logicalCluster": "one" } } })
}

fn with(mut kafka: Value, changes: Value) -> Value {
    merge(&mut kafka, changes);
    kafka
}

fn replace(oncebox: &Instance, file: &str, text: &str) {
    fs::write(oncebox.path("next"), text).unwrap();
    fs::rename(oncebox.path("next"), oncebox.path(file)).unwrap();
}

#[test]
#[ignore = "slow: tests/run full"]
fn each_login_delivers() {
    let (broker, (url, _)) = (Broker::shared(), token_endpoint(3600));
    let logins = [
        json!({ "brokers": broker.mutual_tls, "tls": { "ca": "ca.pem", "cert": "client.pem", "key": "client.key" } }),
        json!({ "brokers": broker.mutual_tls, "properties": {
            "security.protocol": "SSL",
            "ssl.ca.location": "ca.pem",
            "ssl.certificate.location": "client.pem",
            "ssl.key.location": "client.key",
        } }),
        // TLS is implied, and the CA is among the system's.
        json!({ "sasl": { "mechanism": "plain", "username": "admin", "password": "${KAFKA_PASSWORD}" } }),
        json!({ "properties": {
            "security.protocol": "SASL_SSL",
            "sasl.mechanisms": "PLAIN",
            "sasl.username": "admin",
            "sasl.password": "${KAFKA_PASSWORD}",
        } }),
        json!({ "properties": {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": url,
            "sasl.oauthbearer.client.id": "shop",
            "sasl.oauthbearer.client.secret": "${KAFKA_PASSWORD}",
            "sasl.oauthbearer.scope": "kafka",
            "sasl.oauthbearer.extensions": "logicalCluster=one,identityPoolId=two",
        } }),
    ];
    each(logins, |login| {
        let scene = broker.scene("login", 1);
        scene.produce(events(0..10, 4));
        let mut oncebox = broker.instance(&scene, login.clone());
        if login["brokers"].is_null() {
            oncebox.set_env("SSL_CERT_FILE", &oncebox.path("ca.pem").display().to_string());
        }
        assert_eq!(errors_of_check(&oncebox), [""; 0], "{login}");
        oncebox.drain();
        scene.assert_once_in_order(0..10);
    });
}

/// The broker closes a connection whose token has expired. The second topic comes once the first tokens
/// have, and takes the admin client and the readers, which were idle meanwhile.
#[test]
#[ignore = "slow: tests/run full"]
fn tokens_are_renewed_on_idle_clients() {
    let (broker, (url, issued)) = (Broker::shared(), token_endpoint(TOKEN_LIFE_S));
    let in_file = json!({ "tls": { "ca": "ca.pem" }, "sasl": { "token": { "file": "token" } } });
    each([oauth2(&url, "${KAFKA_PASSWORD}"), in_file], |login| {
        let scene = broker.scene("tokens", 1);
        let mut oncebox =
            broker.instance(&scene, with(login, json!({ "topics": format!("^{}", scene.topic) })));
        let await_effects = |oncebox: &Instance, count: usize, not_before_s: u64| {
            wait_until("effects", || {
                replace(oncebox, "token", &format!("{}\n", token(now_s() + TOKEN_LIFE_S)));
                scene.receiver.effects() >= count && now_s() >= not_before_s
            });
        };
        await_effects(&oncebox, 0, 0);
        scene.produce(events(0..5, 1));
        oncebox.spawn(&[], Stdio::null());
        await_effects(&oncebox, 5, 0);
        await_effects(&oncebox, 5, now_s() + TOKEN_LIFE_S + 1);
        let later = format!("{}.later", scene.topic);
        scene.kafka.create_topic(&later, 1);
        scene.kafka.produce(&later, events(5..10, 1));
        await_effects(&oncebox, 10, 0);
        scene.assert_once_in_order(0..10);
        assert_eq!(lines_with(&oncebox, "eyJ"), 0);
    });
    assert!(issued.load(Ordering::SeqCst) >= 3);
}

#[test]
#[ignore = "slow: tests/run full"]
fn a_login_that_fails_later_is_said_once_and_a_new_password_is_taken_up() {
    let broker = Broker::shared();
    let scene = broker.scene("rotated", 4);
    let login = json!({ "sasl": { "mechanism": "PLAIN", "password": { "env": null, "file": "password" } } });
    let mut oncebox = broker.instance(&scene, with(scram("admin"), login));
    oncebox.configure(json!({ "kafka": { "brokers": broker.brief } }));
    replace(&oncebox, "password", &format!("{PASSWORD}\r\n"));
    scene.produce(events(0..8, 8));
    oncebox.start();
    scene.wait_for_commit_of_everything();
    replace(&oncebox, "password", "no-longer-valid");
    wait_until("a refusal and an outage", || {
        lines_with(&oncebox, "KAFKA_LOGIN_REFUSED") > 0
            && oncebox.metric("oncebox_kafka_up", &[]) == Some(0.0)
    });
    scene.produce(events(8..16, 8));
    replace(&oncebox, "password", PASSWORD);
    scene.wait_for_commit_of_everything();
    scene.assert_once_in_order(0..16);
    let mut said = complaints(&oncebox);
    said.retain(|line| !is_mere_outage(line));
    assert_one(&said, &["KAFKA_LOGIN_REFUSED", "`kafka.sasl.password`"]);
}

#[test]
#[ignore = "slow: tests/run full"]
fn each_refusal_is_one_message_with_its_cause_and_setting() {
    let (broker, (url, _), stranger) = (Broker::shared(), token_endpoint(3600), Certificates::default());
    let (scene, closed) = (broker.scene("refused", 1), ReservedPort::default());
    let mutual = json!({ "brokers": broker.mutual_tls, "sasl": null });
    let foreign =
        json!({ "tls": { "cert": stranger.path("client.pem"), "key": stranger.path("client.key") } });
    let pasted = json!({ "tls": null, "sasl": null, "properties": {
        "security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN", "sasl.username": "admin", "sasl.password": "wrong-secret",
    } });
    let instead =
        |login| with(json!({ "sasl": { "mechanism": null, "username": null, "password": null } }), login);
    let cases = [
        (json!({ "sasl": { "password": "wrong-secret" } }), "KAFKA_LOGIN_REFUSED", "`kafka.sasl.password`"),
        (
            with(pasted.clone(), json!({ "properties": { "ssl.ca.location": "ca.pem" } })),
            "KAFKA_LOGIN_REFUSED",
            "`kafka.properties.sasl.password`",
        ),
        (
            instead(json!({ "sasl": { "token": "wrong-secret" } })),
            "KAFKA_LOGIN_REFUSED",
            "`kafka.sasl.token`",
        ),
        (
            instead(json!({ "sasl": { "token": token(1) } })),
            "KAFKA_TOKEN_UNAVAILABLE",
            "`kafka.sasl.token` has expired",
        ),
        (
            instead(oauth2(&url, "wrong-secret")),
            "KAFKA_TOKEN_UNAVAILABLE",
            "`kafka.sasl.oauth2.client_secret`",
        ),
        (
            instead(oauth2(&format!("http://{}", closed.address()), "wrong-secret")),
            "KAFKA_TOKEN_UNAVAILABLE",
            "Connection refused",
        ),
        (json!({ "sasl": { "password": { "env": "UNSET" } } }), "SECRET_MISSING", "UNSET is not set"),
        (json!({ "sasl": { "mechanism": "SCRAM-SHA-256" } }), "KAFKA_MECHANISM_REFUSED", "SCRAM-SHA-512"),
        (
            json!({ "tls": { "ca": stranger.path("ca.pem") } }),
            "KAFKA_BROKER_UNTRUSTED",
            "Give its CA in `kafka.tls.ca`",
        ),
        (pasted, "KAFKA_BROKER_UNTRUSTED", "Give its CA in `kafka.properties.ssl.ca.location`"),
        // The same address, by a name that the certificate lacks.
        (
            json!({ "brokers": broker.sasl.replace("127.0.0.1", "127.1") }),
            "KAFKA_BROKER_UNTRUSTED",
            "name. In `kafka.brokers`",
        ),
        (json!({ "tls": { "ca": "client.key" } }), "KAFKA_SETTING", "`kafka.tls.ca`"),
        (mutual.clone(), "KAFKA_CERTIFICATE_REFUSED", "`kafka.tls.cert`"),
        (with(mutual, foreign), "KAFKA_CERTIFICATE_REFUSED", "`kafka.tls.cert`"),
        (json!({ "tls": false }), "BROKER_UNREACHABLE", "wants TLS or a login: check `kafka.tls`"),
        (
            json!({ "brokers": broker.plaintext, "tls": false }),
            "KAFKA_PROTOCOL_MISMATCH",
            "takes no SASL login",
        ),
        (
            json!({ "brokers": broker.plaintext }),
            "BROKER_UNREACHABLE",
            "plaintext port does: check `kafka.tls`",
        ),
        (json!({ "sasl": null }), "BROKER_UNREACHABLE", "wants a login: check `kafka.sasl`"),
    ];
    each(cases.chunks(5), |cases| {
        for (changes, code, part) in cases {
            let mut oncebox = broker.instance(&scene, with(scram("shop"), changes.clone()));
            oncebox.spawn(&[], Stdio::null());
            assert_one(&errors_of_check(&oncebox), &[code, part]);
            assert_ends_saying(&mut oncebox, &[code, part]);
            assert_eq!(lines_with(&oncebox, "wrong-secret"), 0);
        }
    });
}

#[test]
fn settings_that_cannot_work_are_refused_as_they_are_read() {
    let login = |mechanism| json!({ "mechanism": mechanism, "username": "a", "password": "wrong-secret" });
    let properties = |properties: Value| json!({ "properties": properties });
    for (kafka, part) in [
        (json!({ "sasl": login("GSSAPI") }), "kafka.sasl.mechanism: not a valid choice"),
        (json!({ "sasl": login("OAUTHBEARER") }), "takes `oauth2`, `token` or `aws`"),
        (json!({ "sasl": { "token": "t", "extensions": { "a-b": "c" } } }), "letters only"),
        (json!({ "tls": { "cert": "client.pem" } }), "`key` is missing"),
        (json!({ "tls": true, "properties": { "security.protocol": "PLAINTEXT" } }), "contradicts"),
        (
            json!({ "sasl": login("PLAIN"), "properties": { "sasl.username": "b" } }),
            "together with `kafka.sasl`",
        ),
        (properties(json!({ "security.protocol": "SASL_SSL" })), "`sasl.mechanism` is missing"),
        (properties(json!({ "group.protocol": "consumer", "session.timeout.ms": 1 })), "the broker sets it"),
        (properties(json!({ "group.remote.assignor": "range" })), "needs `group.protocol: consumer`"),
        (properties(json!({ "group.instance.id": "${UNSET:-}" })), "is empty"),
    ] {
        let mut config = config_without_kafka("settings", &Receiver::refusing(Mode::Keyed));
        config["kafka"] = with(json!({ "brokers": "unused", "topics": "t" }), kafka);
        let said = String::from_utf8(Instance::new(config).try_cli(&["check"]).stderr).unwrap();
        assert!(said.contains(part) && !said.contains("wrong-secret"), "{part} in {said}");
    }
}
