//! A step's statement, ready to run.
//!
//! Preparing one costs two more exchanges with the server, and all that it teaches is the types of the parameters. So
//! those are kept for a moment, and the statement is sent with them, unnamed. A named statement cannot be kept, since
//! a pooler may give the next transaction another server connection.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio_postgres::{Client, Error, RowStream, types::Type};

use super::params::Param;

/// For this long after a column's migration, a value may still be read as the old type and then converted, like the
/// rows before it.
const KEEP_TYPES: Duration = Duration::from_secs(1);

/// Those of a statement's parameters.
pub type Types = Arc<[Type]>;

pub enum Statement<'a> {
    Prepared(tokio_postgres::Statement),
    Unnamed(&'a str, Types),
}

impl Statement<'_> {
    pub fn types(&self) -> &[Type] {
        match self {
            Self::Prepared(prepared) => prepared.params(),
            Self::Unnamed(_, types) => types,
        }
    }

    pub async fn run(&self, client: &Client, params: Vec<Param>) -> Result<RowStream, Error> {
        match self {
            Self::Prepared(prepared) => client.query_raw(prepared, params).await,
            Self::Unnamed(text, types) => {
                client.query_typed_raw(text, params.into_iter().zip(types.iter().cloned())).await
            }
        }
    }
}

/// What one connection has learned, by statement.
#[derive(Default)]
pub struct KeptTypes(Mutex<HashMap<String, (Instant, Types)>>);

impl KeptTypes {
    pub fn of(&self, text: &str) -> Option<Types> {
        let kept = self.0.lock();
        kept.get(text).filter(|(since, _)| since.elapsed() < KEEP_TYPES).map(|(_, types)| types.clone())
    }

    pub async fn prepare<'a>(&self, client: &Client, text: &str) -> Result<Statement<'a>, Error> {
        let (asked, prepared) = (Instant::now(), client.prepare(text).await?);
        self.0.lock().insert(text.to_owned(), (asked, prepared.params().into()));
        Ok(Statement::Prepared(prepared))
    }
}
