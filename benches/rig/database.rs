//! The stack's Postgres.

use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, NoTls};

use crate::{Result, Site};

pub struct Database {
    pub url: String,
    client: Client,
    runtime: Runtime,
}

impl Database {
    pub fn connect(site: &Site) -> Result<Self> {
        let url =
            format!("postgres://postgres@127.0.0.1:{}/postgres?sslmode=disable", site.options.stack_port + 6);
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (client, socket) = runtime.block_on(tokio_postgres::connect(&url, NoTls))?;
        runtime.spawn(socket);
        Ok(Self { url, client, runtime })
    }

    pub fn execute(&self, statements: &str) -> Result<()> {
        Ok(self.runtime.block_on(self.client.batch_execute(statements))?)
    }

    pub fn number(&self, query: &str) -> Result<u64> {
        Ok(self.runtime.block_on(self.client.query_one(query, &[]))?.get::<_, i64>(0) as u64)
    }
}
