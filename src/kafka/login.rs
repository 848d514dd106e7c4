//! Keeps every client's SASL credentials current. librdkafka asks for a new token only when it is
//! polled, which idle clients and the admin client never are, so one thread hands them out instead.

use std::{
    collections::BTreeSet,
    ffi::CString,
    sync::{Arc, Weak, mpsc},
    time::Duration,
};

use parking_lot::Mutex;
use rdkafka::{
    ClientContext,
    admin::AdminClient,
    bindings::{self, rd_kafka_t},
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    producer::{FutureProducer, Producer},
};

use super::token::{self, Token};
use crate::{
    config::{Login, Sasl, Secret},
    model::{Code, Problem},
};

/// How often a secret is read again, and the first wait after a failure.
const REREAD_EVERY: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(15);

#[derive(PartialEq)]
enum Credentials {
    Password(CString, CString),
    Token { text: CString, expires_ms: i64, extensions: Vec<CString> },
}

pub struct CredentialRefresher(Mutex<State>);

struct State {
    credentials: Credentials,
    /// The address of each client's native handle.
    clients: BTreeSet<usize>,
}

pub trait Native: Send + Sync + 'static {
    fn handle(&self) -> *mut rd_kafka_t;
}

/// Keeps one client's credentials current. It must be dropped before that client closes.
pub struct Renewal {
    refresher: Arc<CredentialRefresher>,
    client: usize,
}

impl CredentialRefresher {
    /// Blocks until it has the first credentials.
    pub fn start(sasl: Sasl) -> Result<Arc<Self>, Problem> {
        let (first, started) = mpsc::channel();
        let keep = move || match obtain(&sasl) {
            Err(problem) => drop(first.send(Err(problem))),
            Ok((credentials, wait)) => {
                let refresher = Arc::new(Self(Mutex::new(State { credentials, clients: BTreeSet::new() })));
                let weak = Arc::downgrade(&refresher);
                first.send(Ok(refresher)).ok();
                renew(&weak, &sasl, wait);
            }
        };
        std::thread::Builder::new().name("kafka-login".into()).spawn(keep).expect("a thread starts");
        started.recv().expect("the thread answers")
    }

    pub fn keep(self: &Arc<Self>, client: &impl Native) -> Renewal {
        let (mut state, client) = (self.0.lock(), client.handle() as usize);
        state.clients.insert(client);
        state.credentials.give_to(client);
        Renewal { refresher: self.clone(), client }
    }
}

/// Renews the credentials until the last client has gone.
fn renew(refresher: &Weak<CredentialRefresher>, sasl: &Sasl, mut wait: Duration) {
    let mut is_failing = false;
    loop {
        std::thread::sleep(wait);
        let Some(refresher) = refresher.upgrade() else { return };
        match obtain(sasl) {
            Ok((credentials, next)) => {
                let mut state = refresher.0.lock();
                if state.credentials != credentials {
                    for client in &state.clients {
                        credentials.give_to(*client);
                    }
                    state.credentials = credentials;
                }
                if is_failing {
                    tracing::info!("the credentials for Kafka are renewed again");
                }
                (wait, is_failing) = (next, false);
            }
            Err(_) if is_failing => wait = (wait * 2).min(MAX_BACKOFF),
            Err(problem) => {
                tracing::warn!(
                    code = problem.code.as_str(),
                    "{problem} The earlier credentials stay in use meanwhile."
                );
                (wait, is_failing) = (REREAD_EVERY, true);
            }
        }
    }
}

/// The current credentials, and how long to wait before obtaining them again.
fn obtain(sasl: &Sasl) -> Result<(Credentials, Duration), Problem> {
    let for_half_its_life = |token: Token| {
        let wait = (token.time_left() / 2).max(REREAD_EVERY);
        (token, wait)
    };
    let (Token { text, expires_ms }, wait) = match &sasl.login {
        Login::Password { username, password } => {
            return Ok((Credentials::Password(c_text(username)?, c_text(password)?), REREAD_EVERY));
        }
        Login::Token(secret) => (token::read(secret)?, REREAD_EVERY),
        Login::OAuth2 { grant, ca } => for_half_its_life(token::fetch(grant, ca.as_ref())?),
        #[cfg(feature = "aws")]
        Login::Aws(aws) => for_half_its_life(token::sign(aws)?),
    };
    let printable = |text: &str| CString::new(text).expect("it is printable ASCII");
    let extensions = sasl.extensions.iter().flat_map(|(name, value)| [printable(name), printable(value)]);
    Ok((Credentials::Token { text: printable(&text), expires_ms, extensions: extensions.collect() }, wait))
}

fn c_text(secret: &Secret) -> Result<CString, Problem> {
    CString::new(secret.reveal()?).map_err(|_| {
        Problem::new(
            Code::SecretInvalid,
            format!("{}: it holds a NUL. Keep only the secret.", secret.setting()),
        )
    })
}

impl Credentials {
    /// Called only under the refresher's lock, for a client that it lists.
    fn give_to(&self, client: usize) {
        let client = client as *mut rd_kafka_t;
        // SAFETY: `Renewal` takes a client off the list before it is destroyed. Both functions are
        // thread-safe and copy their arguments.
        unsafe {
            match self {
                // It fails only on null arguments.
                Self::Password(username, password) => {
                    bindings::rd_kafka_sasl_set_credentials(client, username.as_ptr(), password.as_ptr());
                }
                // It refuses an expired token, and the client then waits for the next.
                Self::Token { text, expires_ms, extensions } => {
                    let mut extensions: Vec<_> = extensions.iter().map(|part| part.as_ptr()).collect();
                    let mut why = [0; 256];
                    bindings::rd_kafka_oauthbearer_set_token(
                        client,
                        text.as_ptr(),
                        *expires_ms,
                        c"oncebox".as_ptr(),
                        extensions.as_mut_ptr(),
                        extensions.len(),
                        why.as_mut_ptr(),
                        why.len(),
                    );
                }
            }
        }
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        self.refresher.0.lock().clients.remove(&self.client);
    }
}

impl<C: ConsumerContext + 'static> Native for BaseConsumer<C> {
    fn handle(&self) -> *mut rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ClientContext + 'static> Native for FutureProducer<C> {
    fn handle(&self) -> *mut rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ClientContext + 'static> Native for AdminClient<C> {
    fn handle(&self) -> *mut rd_kafka_t {
        self.inner().native_ptr()
    }
}
