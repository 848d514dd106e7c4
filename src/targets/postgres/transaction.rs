//! One transaction, in three round trips: BEGIN with the key and any preparation, the statement, COMMIT.

use std::time::Instant;

use futures_util::future::join_all;
use serde_json::{json, value::RawValue};
use tokio_postgres::{Error, RowStream, error::SqlState};

use super::{
    failure,
    key_table::Key,
    params::Param,
    pool::Connection,
    rows, server_timeouts,
    statement::{Statement, Types},
};
use crate::{
    config::SQL_BATCH,
    model::{Reply, Request, Response, Verdict},
};

#[derive(Clone, Copy)]
pub enum Access<'a> {
    Read,
    Write(Option<&'a Key>),
}

pub enum Outcome {
    Uncommitted(Response),
    /// There is nothing to commit: it is a lookup's answer, or what an earlier attempt stored.
    Read(Response),
}

pub struct Transaction<'a> {
    pub connection: &'a Connection,
    pub access: Access<'a>,
    pub commit_by: Instant,
}

enum Begun<'a> {
    Ready(Statement<'a>),
    /// An earlier attempt has committed, and stored this.
    Already(Response),
}

impl Transaction<'_> {
    /// Everything short of COMMIT. The transaction stays open, however this ends.
    pub async fn run(&self, request: &Request, response_bytes: usize) -> Result<Outcome, Reply> {
        let is_batch = request.headers.iter().any(|(name, _)| name == SQL_BATCH);
        // A batch prepares its statement, so that the server parses it once for all members.
        let mut types = if is_batch { None } else { self.connection.types.of(&request.path) };
        // It goes round again only if kept types were refused, and then prepares the statement.
        let response = loop {
            let statement = match self.begin(&request.path, types.take()).await? {
                Begun::Ready(statement) => statement,
                Begun::Already(response) => return Ok(Outcome::Read(response)),
            };
            if is_batch {
                break self.execute_all(&statement, request, response_bytes).await?;
            }
            match (self.bind(&statement, &request.body).await, statement) {
                // Nothing has run, and a migration may have outdated the types.
                (Err(reply), Statement::Unnamed(..)) if reply.verdict == Verdict::Rejected => {
                    let rolled_back = self.connection.client.batch_execute("rollback").await;
                    rolled_back.map_err(|error| self.failure(&error))?;
                }
                (rows, _) => break self.read(rows?, request, response_bytes).await?,
            }
        };
        Ok(match self.access {
            Access::Read => Outcome::Read(response),
            Access::Write(_) => Outcome::Uncommitted(response),
        })
    }

    /// Without the `types` of its parameters, the statement is prepared in the same round trip.
    async fn begin<'a>(&self, text: &'a str, types: Option<Types>) -> Result<Begun<'a>, Reply> {
        let client = &self.connection.client;
        let prepare = async || match &types {
            Some(types) => Ok(Statement::Unnamed(text, types.clone())),
            None => self.connection.types.prepare(client, text).await,
        };
        let without_key = async |begin: &str| {
            let begin = format!("{begin}; {}", server_timeouts(self.commit_by));
            let (begun, prepared) = tokio::join!(biased; client.batch_execute(&begin), prepare());
            begun.and(prepared)
        };
        let statement = match self.access {
            Access::Write(Some(key)) => {
                let begin = async || tokio::join!(biased; key.begin(client, self.commit_by), prepare());
                let (mut is_new, mut prepared) = begin().await;
                if is_new.as_ref().is_err_and(|error| error.code() == Some(&SqlState::UNDEFINED_TABLE)) {
                    key.table
                        .create(client, self.commit_by)
                        .await
                        .map_err(|error| key.table.failure(&error))?;
                    (is_new, prepared) = begin().await;
                }
                if !is_new.map_err(|error| key.table.failure(&error))? {
                    let stored = key.stored_response(client, self.commit_by).await;
                    return stored.map(Begun::Already).map_err(|error| key.table.failure(&error));
                }
                prepared
            }
            Access::Write(None) => without_key("begin").await,
            Access::Read => without_key("begin read only").await,
        };
        statement.map(Begun::Ready).map_err(|error| self.failure(&error))
    }

    /// Sends the statement. An error here comes before it has begun to run.
    async fn bind(&self, statement: &Statement<'_>, params: &[u8]) -> Result<RowStream, Reply> {
        let params = Param::all(params, statement.types()).ok_or_else(unfit)?;
        statement.run(&self.connection.client, params).await.map_err(|error| self.failure(&error))
    }

    async fn read(&self, rows: RowStream, request: &Request, limit: usize) -> Result<Response, Reply> {
        let read = rows::read(&self.connection.client, rows, limit).await;
        let (count, response) = read.map_err(|error| self.failure(&error))?;
        check_count(request, count).map(|()| response)
    }

    /// Runs the statement for each member of a batch, all in one round trip. The response is the list of theirs.
    async fn execute_all(
        &self,
        statement: &Statement<'_>,
        request: &Request,
        limit: usize,
    ) -> Result<Response, Reply> {
        let members: Vec<&RawValue> = serde_json::from_slice(&request.body).map_err(|_| unfit())?;
        let limit = limit / members.len().max(1);
        let all = members.iter().map(|params| async move {
            self.read(self.bind(statement, params.get().as_bytes()).await?, request, limit).await
        });
        let (mut bodies, mut failures) = (Vec::new(), Vec::new());
        for result in join_all(all).await {
            result.map_or_else(|reply| failures.push(reply), |response| bodies.push(response.body));
        }
        // After the first error, the server refuses the rest only because of that one.
        let is_knock_on = |reply: &Reply| reply.detail().contains(SqlState::IN_FAILED_SQL_TRANSACTION.code());
        match failures.into_iter().min_by_key(is_knock_on) {
            Some(failure) => Err(failure),
            None => Ok(Response {
                body: [b"[", &bodies.join(&b',')[..], b"]"].concat().into(),
                ..Response::default()
            }),
        }
    }

    pub async fn commit(&self, response: &Response, end: Instant) -> Result<(), Reply> {
        let client = &self.connection.client;
        if client.is_closed() {
            return Err(failure::not_executed("the connection closed before COMMIT"));
        }
        // No timeout holds within COMMIT, so deferred constraints and triggers are run ahead of it. And
        // where a bare COMMIT of a failed transaction would roll back in silence, this gives an error.
        let commit = format!("{}; set constraints all immediate; commit", server_timeouts(end));
        let key = if let Access::Write(key) = self.access { key } else { None };
        let store = async {
            let key = key?;
            let error = key.store_response(client, response).await.err()?;
            failure::rules_out_commit(&error).then(|| key.table.failure(&error))
        };
        match tokio::join!(biased; store, client.batch_execute(&commit)) {
            (_, Ok(())) => Ok(()),
            (Some(unstored), _) => Err(unstored),
            (None, Err(error)) if failure::rules_out_commit(&error) => Err(self.failure(&error)),
            (None, Err(error)) => Err(failure::unknown(format!("at COMMIT: {}", failure::cause(&error)))),
        }
    }

    fn failure(&self, error: &Error) -> Reply {
        let mut reply = failure::uncommitted(error);
        // A lookup that writes is at fault itself, and says nothing of the server's health.
        if matches!(self.access, Access::Read) && error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION) {
            reply.verdict = Verdict::Rejected;
        }
        reply
    }
}

fn unfit() -> Reply {
    Reply::unanswered(Verdict::Rejected, "the parameters are not text, or do not fit the statement")
}

fn check_count(request: &Request, count: u64) -> Result<(), Reply> {
    match request.headers.iter().find(|(name, _)| name == "expect-rows") {
        Some((_, expected)) if *expected != count.to_string() => {
            let body = json!({ "count": count, "rows": [] }).to_string().into();
            let cause =
                format!("`expect_rows` is {expected} and the count was {count}, so it was rolled back");
            let response = Some(Response { body, ..Response::default() });
            Err(Reply { response, ..Reply::unanswered(Verdict::Rejected, cause) })
        }
        _ => Ok(()),
    }
}
