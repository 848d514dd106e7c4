//! The IAM login, at a broker that knows only how to take a token.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    process::Stdio,
    sync::Arc,
    thread,
};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use reqwest::Url;

use super::*;

const METADATA: u8 = 3;
const HANDSHAKE: u8 = 17;
const API_VERSIONS: u8 = 18;
const AUTHENTICATE: u8 = 36;
const AUTHENTICATION_FAILED: u8 = 58;

struct Broker {
    address: String,
    /// The URL in each token.
    logins: Arc<Mutex<BTreeSet<String>>>,
}

impl Broker {
    /// It closes a connection at the first request after the login, so the client logs in again.
    fn start(accepts: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let broker = Self { address: listener.local_addr().unwrap().to_string(), logins: Arc::default() };
        let logins = broker.logins.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let logins = logins.clone();
                thread::spawn(move || serve(stream, accepts, |url| _ = logins.lock().insert(url)));
            }
        });
        broker
    }

    fn instance(&self, aws: Value) -> Instance {
        let mut config = config_without_kafka("msk", &Receiver::start(Mode::Keyless));
        config["kafka"] =
            json!({ "brokers": self.address, "topics": "orders", "tls": false, "sasl": { "aws": aws } });
        isolated(Instance::new(config))
    }

    fn urls(&self) -> BTreeSet<String> {
        self.logins.lock().clone()
    }
}

fn serve(mut stream: TcpStream, accepts: bool, note: impl Fn(String)) -> io::Result<()> {
    loop {
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let mut request = vec![0; u32::from_be_bytes(length) as usize];
        stream.read_exact(&mut request)?;
        let body = match request[1] {
            API_VERSIONS => {
                let versions = [(METADATA, 4), (HANDSHAKE, 1), (API_VERSIONS, 3), (AUTHENTICATE, 1)];
                let versions = versions.map(|(key, highest)| [0, key, 0, 0, 0, highest, 0]).concat();
                [&[0, 0, 5][..], &versions, &[0; 5]].concat()
            }
            HANDSHAKE => b"\0\0\0\0\0\x01\0\x0bOAUTHBEARER".to_vec(),
            AUTHENTICATE => {
                let text = String::from_utf8_lossy(&request);
                let token = text.split_once("auth=Bearer ").unwrap().1.trim_end_matches('\x01');
                note(String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap());
                let error = if accepts { 0 } else { AUTHENTICATION_FAILED };
                [&[0, error][..], b"\0\x0dAccess denied", &[0; 12]].concat()
            }
            _ => return Ok(()),
        };
        stream.write_all(&[&(body.len() as u32 + 4).to_be_bytes(), &request[4..8], &body[..]].concat())?;
    }
}

/// The URL without its query, and the query but for the user agent.
fn parts(url: &str) -> (String, BTreeMap<String, String>) {
    let mut query: BTreeMap<_, _> = Url::parse(url).unwrap().query_pairs().into_owned().collect();
    query.remove("User-Agent").unwrap();
    (url.split('?').next().unwrap().to_owned(), query)
}

fn assert_as_by_aws(urls: &BTreeSet<String>) {
    assert!(!urls.is_empty());
    let expected =
        signed_by_aws(urls.iter().map(|url| Keys::named_in(url).case(&parts(url).1["X-Amz-Date"])));
    for (url, expected) in urls.iter().zip(expected) {
        assert_eq!(parts(url), parts(&expected));
    }
}

#[test]
fn the_token_is_that_of_awss_signer_and_its_refusal_names_the_policy() {
    for keys in [Keys(0), Keys(1)] {
        let broker = Broker::start(false);
        let mut oncebox = broker.instance(json!({ "region": REGION }));
        keys.put_in_environment(&mut oncebox);
        oncebox.spawn(&[], Stdio::null());
        assert_eq!(oncebox.wait_for_exit().code(), Some(1));
        let log = oncebox.log();
        assert!(log.contains("KAFKA_LOGIN_REFUSED") && log.contains("kafka-cluster:Connect"), "{log}");
        assert_as_by_aws(&broker.urls());
    }
}

#[test]
fn the_token_is_renewed_before_its_credentials_expire() {
    const LIFETIME: Duration = Duration::from_secs(4);
    let broker = Broker::start(true);
    let mut oncebox = broker.instance(json!({}));
    oncebox.configure(json!({ "kafka": { "properties": { "reconnect.backoff.max.ms": 200 } } }));
    oncebox.set_env("AWS_REGION", REGION);
    let endpoint = in_container(&mut oncebox, LIFETIME);
    oncebox.spawn(&[], Stdio::null());
    wait_until("a second token", || {
        oncebox.assert_running();
        broker.urls().len() >= 2
    });
    oncebox.kill();

    let fetches = endpoint.log();
    assert!(fetches[1].arrived - fetches[0].arrived < LIFETIME);
    assert_as_by_aws(&broker.urls());
}

#[test]
fn without_credentials_the_start_fails_before_any_login() {
    let broker = Broker::start(true);
    let mut oncebox = broker.instance(json!({ "region": REGION }));
    oncebox.spawn(&[], Stdio::null());
    assert_eq!(oncebox.wait_for_exit().code(), Some(1));
    assert!(oncebox.log().contains("AWS_CREDENTIALS_UNAVAILABLE"), "{}", oncebox.log());
    assert!(broker.urls().is_empty());
}
