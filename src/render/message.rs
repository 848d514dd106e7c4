//! The kinds of request that a step, a lookup or a precondition can send. A new kind starts here.

use super::{
    ai::AiTemplate,
    definition::{RequestDefinition, StepDefinition},
    email::EmailTemplate,
    error::Mistake,
    http::RequestTemplate,
    record::{RecordDefinition, RecordTemplate},
    sql::{SqlDefinition, SqlTemplate},
    target::Protocol,
    template::{CompileContext, Scope},
};
use crate::model::{Code, Event, Problem, Request};

pub enum Message {
    Http(Box<RequestTemplate>),
    Email(Box<EmailTemplate>),
    Sql(Box<SqlTemplate>),
    Ai(Box<AiTemplate>),
    Record(Box<RecordTemplate>),
    /// Of a `wait`.
    Nothing,
}

impl Message {
    pub fn of_step(stored: &StepDefinition, context: &CompileContext) -> Result<Self, Mistake> {
        Ok(match (&stored.request, &stored.email, &stored.sql, &stored.ai) {
            (Some(request), ..) => {
                Self::Http(RequestTemplate::compile(request, &context.child("request"))?.into())
            }
            (_, Some(email), ..) => {
                Self::Email(EmailTemplate::compile(email, &context.child("email"))?.into())
            }
            (.., Some(sql), _) => Self::Sql(SqlTemplate::compile(sql, &context.child("sql"))?.into()),
            (.., Some(ai)) => Self::Ai(AiTemplate::compile(ai, &context.child("ai"))?.into()),
            _ if let Some(record) = &stored.message => Self::of_record(record, context)?,
            _ if stored.wait.is_some() => Self::Nothing,
            _ => {
                return Err(Mistake::new(
                    Default::default(),
                    format!("{}: has nothing to send.", context.label),
                ));
            }
        })
    }

    pub fn of_record(stored: &RecordDefinition, owner: &CompileContext) -> Result<Self, Mistake> {
        Ok(Self::Record(RecordTemplate::compile(stored, &owner.child("message"))?.into()))
    }

    /// The read that a lookup or a precondition makes.
    pub fn of_question(
        request: Option<&RequestDefinition>,
        sql: Option<&SqlDefinition>,
        context: &CompileContext,
    ) -> Result<Self, Mistake> {
        match (request, sql) {
            (Some(request), _) => Ok(Self::Http(RequestTemplate::compile(request, context)?.into())),
            (_, Some(sql)) => Ok(Self::Sql(SqlTemplate::compile(sql, &context.child("sql"))?.into())),
            _ => Err(Mistake::new(Default::default(), format!("{}: has nothing to ask.", context.label))),
        }
    }

    pub fn render(&self, event: &Event, scope: &Scope) -> Result<Request, Problem> {
        match self {
            Self::Http(request) => request.render(event, scope),
            Self::Email(email) => email.render(scope),
            Self::Sql(sql) => sql.render(scope),
            Self::Ai(ai) => ai.render(scope),
            Self::Record(record) => record.render(event, scope),
            Self::Nothing => Err(Problem::new(Code::WrongAction, "a wait sends nothing.")),
        }
    }

    pub fn suits(&self, protocol: Protocol) -> bool {
        matches!(
            (self, protocol),
            (Self::Http(_), Protocol::Http | Protocol::Effect)
                | (Self::Ai(_), Protocol::Http)
                | (Self::Email(_), Protocol::Smtp)
                | (Self::Sql(_), Protocol::Postgres)
                | (Self::Record(_), Protocol::Kafka)
        )
    }

    pub fn uses_environment(&self) -> bool {
        match self {
            Self::Http(request) => request.uses_environment(),
            Self::Email(email) => email.uses_environment(),
            Self::Sql(sql) => sql.uses_environment(),
            Self::Ai(ai) => ai.uses_environment(),
            Self::Record(record) => record.uses_environment(),
            Self::Nothing => false,
        }
    }
}
