//! Connections. Only those known to be outside a transaction are kept. The target's `concurrency`
//! bounds how many there are.

use std::{
    future::poll_fn,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{task::AbortHandle, time::timeout};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{failure, statement::KeptTypes};
use crate::{
    config::{Postgres, Target},
    model::{Problem, Reply, Secrets},
    net::tls,
};

/// Under the minutes after which a NAT or a firewall forgets a connection without a word.
const MAX_IDLE: Duration = Duration::from_secs(30);
const MAX_CONNECT: Duration = Duration::from_secs(5);

pub struct Pool {
    pub target: String,
    postgres: Postgres,
    /// Unless it comes from files, which are read for each connection.
    fixed_tls: Option<MakeRustlsConnect>,
    connect_timeout: Duration,
    /// The latest last.
    idle: Mutex<Vec<(Connection, Instant)>>,
}

/// Dropping it closes the socket at once, so that nothing queued on it can leave later.
pub struct Connection {
    pub client: Client,
    /// The password that it was opened with.
    pub secrets: Secrets,
    pub types: KeptTypes,
    driver: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Pool {
    pub fn new(target: &Target, postgres: &Postgres) -> Result<Self, Problem> {
        let mut pool = Self {
            target: target.name.clone(),
            postgres: postgres.clone(),
            fixed_tls: None,
            connect_timeout: MAX_CONNECT.min(target.timeout / 2),
            idle: Mutex::default(),
        };
        let (_, tls) = pool.settings()?;
        pool.fixed_tls = (postgres.tls.ca.is_none() && postgres.tls.identity.is_none()).then_some(tls);
        Ok(pool)
    }

    pub async fn take(&self) -> Result<Connection, Reply> {
        let kept = {
            let mut idle = self.idle.lock();
            idle.retain(|(connection, since)| since.elapsed() < MAX_IDLE && !connection.client.is_closed());
            idle.pop()
        };
        match kept {
            Some((connection, _)) => Ok(connection),
            None => timeout(self.connect_timeout, self.connect())
                .await
                .unwrap_or_else(|_| Err(failure::not_executed("timed out while connecting"))),
        }
    }

    pub fn put_back(&self, connection: Connection) {
        self.idle.lock().push((connection, Instant::now()));
    }

    async fn connect(&self) -> Result<Connection, Reply> {
        let (config, tls) = self.settings().map_err(|problem| failure::not_executed(problem.to_string()))?;
        let secrets = super::secrets(&self.postgres);
        let unconnected =
            |error: tokio_postgres::Error| Reply { secrets: secrets.clone(), ..failure::unconnected(&error) };
        let (client, mut socket) = config.connect(tls).await.map_err(unconnected)?;
        // Awaiting the socket itself would log the server's notices, which can quote the payload.
        let driver = tokio::spawn(async move {
            while let Some(Ok(_)) = poll_fn(|context| socket.poll_message(context)).await {}
        });
        Ok(Connection { client, secrets, types: KeptTypes::default(), driver: driver.abort_handle() })
    }

    /// With the secrets as they are now.
    fn settings(&self) -> Result<(Config, MakeRustlsConnect), Problem> {
        let mut config = self.postgres.server.clone();
        if let Some(username) = &self.postgres.username {
            config.user(username.reveal()?);
        }
        if let Some(password) = &self.postgres.password {
            config.password(password.reveal()?);
        }
        if config.get_application_name().is_none() {
            config.application_name("oncebox");
        }
        if config.get_connect_timeout().is_none() {
            // Or a dead first address would use up the time of all. One name can have several.
            config.connect_timeout(self.connect_timeout / config.get_hosts().len().max(2) as u32);
        }
        let tls = match &self.fixed_tls {
            Some(tls) => tls.clone(),
            None => tls_connector(&self.target, &self.postgres)?,
        };
        Ok((config, tls))
    }
}

fn tls_connector(target: &str, postgres: &Postgres) -> Result<MakeRustlsConnect, Problem> {
    let mut config =
        tls::client_config(&postgres.tls, postgres.verify).map_err(|error| error.for_target(target))?;
    // From Postgres 17, `sslnegotiation=direct` requires it.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}
