//! The Postgres target. Each attempt is one explicit transaction, so only its COMMIT can leave doubt.

mod failure;
mod key_table;
mod params;
mod pool;
mod rows;
mod statement;
mod transaction;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use key_table::{Key, Sweeper};
use pool::Pool;
use tokio::time::timeout_at;
use transaction::{Access, Outcome, Transaction};

use super::Sending;
use crate::{
    config::{Limits, Postgres, Target},
    model::{Problem, Reply, Request, Secrecy, Secrets, Verdict},
};

pub struct PostgresTarget {
    pool: Arc<Pool>,
    sweeper: Sweeper,
    timeout: Duration,
    response_bytes: usize,
}

impl PostgresTarget {
    pub fn new(target: &Target, own: &Postgres, limits: &Limits) -> Result<Self, Problem> {
        Ok(Self {
            pool: Arc::new(Pool::new(target, own)?),
            sweeper: Sweeper::default(),
            timeout: target.timeout,
            response_bytes: limits.response_bytes,
        })
    }

    pub async fn send(&self, sending: &Sending<'_>) -> Option<Reply> {
        let (start, key) = (Instant::now(), Key::of(sending));
        if start >= sending.send_by {
            return None;
        }
        let reply = self.attempt(sending.request, Access::Write(key.as_ref()), start).await;
        if let (Some(key), Verdict::Done) = (&key, reply.verdict) {
            self.sweeper.start_if_due(&key.table, &self.pool);
        }
        Some(reply)
    }

    pub async fn ask(&self, request: &Request) -> Reply {
        let reply = Box::pin(self.attempt(request, Access::Read, Instant::now())).await;
        // With a body, an error could satisfy a loose `absent`.
        Reply { response: reply.response.filter(|_| reply.verdict == Verdict::Done), ..reply }
    }

    pub async fn probe(&self) -> Reply {
        let (method, path) = ("SQL".to_owned(), "select 1".to_owned());
        self.ask(&Request { key: String::new(), method, path, headers: Vec::new(), body: "[]".into() }).await
    }

    async fn attempt(&self, request: &Request, access: Access<'_>, start: Instant) -> Reply {
        // The last tenth is kept for COMMIT, since one sent at the last moment would end in doubt.
        let (commit_by, end) = (start + self.timeout.mul_f64(0.9), start + self.timeout);
        let late = || failure::not_executed(format!("not ready to commit within {:?}", self.timeout));
        let connection = match self.pool.take().await {
            Ok(connection) => connection,
            Err(reply) => return reply,
        };
        let secrets = connection.secrets.clone();
        let transaction = Transaction { connection: &connection, access, commit_by };
        let outcome = timeout_at(commit_by.into(), transaction.run(request, self.response_bytes)).await;
        let reply = match outcome.unwrap_or_else(|_| Err(late())) {
            // A process that was frozen gets here with its work done and its time gone.
            Ok(Outcome::Uncommitted(_)) if Instant::now() >= commit_by => late(),
            Ok(Outcome::Uncommitted(response)) => {
                match timeout_at(end.into(), transaction.commit(&response, end)).await {
                    Ok(Ok(())) => {
                        self.pool.put_back(connection);
                        return Reply { secrets, ..Reply::answered(Verdict::Done, response) };
                    }
                    Ok(Err(reply)) => reply,
                    Err(_) => failure::unknown(format!("no reply to COMMIT within {:?}", self.timeout)),
                }
            }
            Ok(Outcome::Read(response)) => Reply::answered(Verdict::Done, response),
            Err(reply) => reply,
        };
        // After any other verdict the connection is closed, which rolls back too. The next one may
        // reach a new primary, or bring new credentials.
        if reply.verdict.is_an_answer()
            && let Ok(Ok(())) = timeout_at(end.into(), connection.client.batch_execute("rollback")).await
        {
            self.pool.put_back(connection);
        }
        Reply { secrets, ..reply }
    }
}

/// Its password, as it is now.
pub fn secrets(postgres: &Postgres) -> Secrets {
    let in_url =
        postgres.server.get_password().map(|password| String::from_utf8_lossy(password).into_owned());
    let mut secrets = Secrets::default();
    if let Some(password) = in_url.or_else(|| postgres.password.as_ref()?.reveal().ok()) {
        secrets.add(Secrecy::Credential, &password);
    }
    secrets
}

/// Makes the server end a transaction that nobody waits for any more. It gives up a little before
/// `deadline`, so that its error arrives in time.
fn server_timeouts(deadline: Instant) -> String {
    let left = deadline.saturating_duration_since(Instant::now());
    // 0 would mean no limit.
    let ms = left.mul_f64(0.9).as_millis().clamp(1, i32::MAX as u128);
    format!("set local statement_timeout = {ms}; set local idle_in_transaction_session_timeout = {ms}")
}
