//! How one instance asks another for a caller, and how the other knows that an instance is asking.
//!
//! Named tokens and a proxy give instances no secret that users lack. So each process makes its own,
//! sends it with what it forwards, and shows its hash on `/healthz`. The secret is believed if an address in
//! the consumer group's member list shows that hash.

use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::{Desk, client::Forwarding};
use crate::{
    model::Problem,
    runtime::desk::{Caller, Question, bad_request},
};

/// Marks a forwarded question, which is answered for the instance's own shards only.
pub const SCOPE_HEADER: &str = "oncebox-scope";
/// The caller, as JSON in base64.
pub const CALLER_HEADER: &str = "oncebox-caller";
/// The secret in a request, and its hash in a response.
pub const INSTANCE_HEADER: &str = "oncebox-instance";
/// Ends the scope of a caller that is limited to some workflows. A release that knows no limits then takes
/// the question for another deployment's, and refuses it.
const LIMITED: &str = ";limited";
/// How long an instance that has left the group may still be believed.
const BELIEVED: Duration = Duration::from_secs(60);
/// Wrong secrets must not keep Kafka busy.
const BETWEEN_ROLL_CALLS: Duration = Duration::from_millis(250);

pub struct Roster {
    own_secret: String,
    last: Mutex<Option<RollCall>>,
    calling: tokio::sync::Mutex<()>,
}

struct RollCall {
    began: Instant,
    hashes: Result<Vec<blake3::Hash>, Problem>,
}

impl Roster {
    pub fn new() -> Self {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).expect("the system has randomness");
        Self { own_secret: hex::encode(secret), last: Mutex::default(), calling: Default::default() }
    }

    pub fn own_hash(&self) -> String {
        blake3::hash(self.own_secret.as_bytes()).to_string()
    }

    /// A recent roll call can say yes, but only one begun since the request can say no.
    fn verdict(&self, hash: blake3::Hash, asked: Instant) -> Option<Result<bool, Problem>> {
        let last = self.last.lock();
        let RollCall { began, hashes } = last.as_ref()?;
        let verdict = hashes.as_ref().map(|hashes| hashes.contains(&hash)).map_err(Problem::clone);
        (*began >= asked || verdict == Ok(true) && began.elapsed() < BELIEVED).then_some(verdict)
    }
}

impl Desk {
    /// Asks that instance about its own shards.
    pub(super) async fn forward<Q: Question>(
        &self,
        peer: &str,
        question: &Q,
        caller: &Caller,
    ) -> Result<Q::Answer, Problem> {
        let limit = if caller.workflows.is_some() { LIMITED } else { "" };
        let headers = vec![
            (SCOPE_HEADER, format!("{}{limit}", self.node.site.config.name)),
            (CALLER_HEADER, BASE64_STANDARD.encode(serde_json::to_vec(caller).map_err(bad_request)?)),
            (INSTANCE_HEADER, self.roster.own_secret.clone()),
        ];
        let reply =
            self.client.send(peer, question, Some(Forwarding { headers, actor: caller.name.as_deref() }));
        reply.await.map_err(|problem| match problem.code.as_str() {
            "WRONG_DEPLOYMENT" if !limit.is_empty() => {
                let why =
                    format!("{}, or its release cannot limit a caller to some workflows", problem.message);
                Problem::new(&problem.code, why)
            }
            _ => problem,
        })
    }

    pub(super) async fn is_member(&self, secret: &str) -> Result<bool, Problem> {
        let (roster, hash, asked) = (&self.roster, blake3::hash(secret.as_bytes()), Instant::now());
        if let Some(verdict) = roster.verdict(hash, asked) {
            return verdict;
        }
        let _turn = roster.calling.lock().await;
        loop {
            if let Some(verdict) = roster.verdict(hash, asked) {
                return verdict;
            }
            let since_last = roster.last.lock().as_ref().map_or(Duration::MAX, |last| last.began.elapsed());
            tokio::time::sleep(BETWEEN_ROLL_CALLS.saturating_sub(since_last)).await;
            let (began, hashes) = (Instant::now(), self.members_hashes().await);
            *roster.last.lock() = Some(RollCall { began, hashes });
        }
    }

    async fn members_hashes(&self) -> Result<Vec<blake3::Hash>, Problem> {
        // The cause names brokers, and whoever asks may be a stranger.
        let unknown = |_| Problem::new("UNAVAILABLE", "the instance cannot list its group's members");
        let members = self.members().await.map_err(unknown)?;
        let shown = join_all(members.iter().map(|member| self.client.shown_hash(member))).await;
        Ok(shown.into_iter().flatten().collect())
    }
}

pub fn deployment_in(scope: &str) -> &str {
    scope.strip_suffix(LIMITED).unwrap_or(scope)
}

/// A release without named callers sends none.
pub fn caller_in(headers: &HeaderMap) -> Result<Caller, Problem> {
    let Some(header) = headers.get(CALLER_HEADER) else { return Ok(Caller::local()) };
    let caller = BASE64_STANDARD.decode(header).ok().and_then(|json| serde_json::from_slice(&json).ok());
    caller.ok_or_else(|| bad_request(format!("`{CALLER_HEADER}` is unreadable")))
}
