//! Who may use the API, and the document that describes it.

mod browsers;
mod group;
mod openapi;
mod roles;
mod tokens;

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::{Value, json};

use crate::support::*;

type Headers<'a> = &'a [(&'a str, &'a str)];

/// Starts every token here, so that one search finds any of them.
const SECRET: &str = "s3cret-of-";
const UNKNOWN_KEY: &str = "00000000-0000-8000-8000-000000000000";

#[derive(Debug)]
struct Heard {
    status: u16,
    head: String,
    body: String,
    json: Value,
}

impl Heard {
    fn gist(&self) -> (u16, &str) {
        (self.status, self.json["error"]["code"].as_str().unwrap_or_default())
    }
}

/// `line` is the method and path. `Host` and `Content-Type` are a program's, unless `headers` has them.
fn send(oncebox: &Instance, line: &str, headers: Headers, body: &Value) -> Heard {
    let (address, body) = (oncebox.address(), if body.is_null() { String::new() } else { body.to_string() });
    let defaults = [("host", &*address), ("content-type", "application/json"), ("connection", "close")];
    let defaults = defaults.iter().filter(|(name, _)| headers.iter().all(|(given, _)| given != name));
    let head: String = defaults.chain(headers).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let mut stream = TcpStream::connect(&address).unwrap();
    stream.set_read_timeout(Some(patience())).unwrap();
    let request = format!("{line} HTTP/1.1\r\n{head}content-length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).unwrap();
    // Closing with some of a refused body unread resets the connection, after the answer.
    let mut text = String::new();
    stream.read_to_string(&mut text).ok();
    let (head, body) = text.split_once("\r\n\r\n").expect("a response");
    let json = serde_json::from_str(body).unwrap_or_default();
    Heard { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned(), json }
}

fn send_as(name: &str, oncebox: &Instance, line: &str, headers: Headers, body: &Value) -> Heard {
    let bearer = format!("Bearer {SECRET}{name}");
    send(oncebox, line, &[headers, &[("authorization", &*bearer)]].concat(), body)
}

fn get_as(name: &str, oncebox: &Instance, path: &str) -> Heard {
    send_as(name, oncebox, &format!("GET {path}"), &[], &Value::Null)
}

fn token(name: &str, role: &str) -> Value {
    json!({ "token": format!("{SECRET}{name}"), "role": role })
}

/// `pay` and `refund` each match a type of their own, and both match `Swap`. Names that end in `-refunds` are
/// limited to `refund`, whose ID is not its name.
fn guarded() -> Value {
    let mut workflows = json!({ "deliver": null });
    for (name, kind) in [("pay", "OrderPaid"), ("refund", "Refund")] {
        workflows[name] = workflow(json!({ "method": "POST", "path": format!("/{name}") }));
        merge(
            &mut workflows[name],
            json!({ "id": format!("{name}-1"), "match": { "type": [kind, "Swap"] } }),
        );
    }
    let mut tokens = json!({});
    for role in ["viewer", "operator", "submitter"] {
        let limited = format!("{role}-refunds");
        (tokens[role], tokens[&limited]) = (token(role, role), token(&limited, role));
        tokens[&limited]["workflows"] = json!(["refund"]);
    }
    let proxy = json!({
        "url": "https://oncebox.example.com", "from": "127.0.0.0/8", "user_header": "X-User", "groups_header": "X-Groups",
        "users": { "zoë@example.com": "operator" },
        "groups": { "staff": "viewer", "refunds": { "role": "operator", "workflows": "refund" } },
    });
    json!({ "workflows": workflows, "api": { "tokens": tokens, "proxy": proxy } })
}

fn event(kind: &str, number: u64) -> Value {
    json!({ "type": kind, "key": number, "payload": { "n": number, "key": number.to_string() } })
}

fn resolve_line(key: &str) -> String {
    format!("POST /v1/operations/{key}/resolve")
}

fn retry() -> Value {
    json!({ "action": "retry", "reason": "mended", "actor": "someone-else" })
}

/// The first attempt of each event below 100 is rejected, and so held.
fn reject_at_first(receiver: &Receiver) {
    receiver.script(|call| Behaviour::status(if call.number < 100 && call.attempt == 1 { 422 } else { 200 }));
}

/// One instance without Kafka.
struct Shop {
    receiver: Receiver,
    oncebox: Instance,
}

impl Shop {
    fn configured(changes: Value) -> Self {
        let receiver = Receiver::start(Mode::Keyless);
        reject_at_first(&receiver);
        let mut oncebox = Instance::new(config_without_kafka("access", &receiver));
        oncebox.configure(guarded());
        oncebox.configure(changes);
        Self { receiver, oncebox }
    }

    fn started(changes: Value) -> Self {
        let mut shop = Self::configured(changes);
        shop.oncebox.spawn(&[], std::process::Stdio::null());
        shop.oncebox.wait_until_ready();
        shop
    }

    /// Returns the operation's key, once it has that state.
    fn submit_until(&self, state: &str, kind: &str, number: u64) -> String {
        let key = [("idempotency-key", &*format!("event-{number}"))];
        wait_for(state, || {
            let heard = send_as("submitter", &self.oncebox, "POST /v1/events", &key, &event(kind, number));
            assert!([200, 201, 503].contains(&heard.status), "{heard:?}");
            let operation = &heard.json["operations"][0];
            (operation["state"] == state).then(|| text(operation, "key").to_owned())
        })
    }

    /// Nothing was sent, stored or decided since these were held.
    fn assert_still_held(&self, held: u64) {
        let status = get_as("viewer", &self.oncebox, "/v1/status").json;
        assert_eq!((count(&status, "/events"), count(&status, "/operations/held")), (held, held));
        assert_eq!((self.receiver.requests() as u64, self.receiver.effects()), (held, 0));
    }
}

#[track_caller]
fn assert_decided_by(name: &str, oncebox: &Instance, key: &str) {
    let shown = get_as("viewer", oncebox, &format!("/v1/events?id={key}")).body;
    assert!(shown.contains(&format!(r#""actor":"{name}""#)) && !shown.contains("someone-else"), "{shown}");
}
