//! The SMTP target. It speaks the protocol itself, because the verdict depends on the stage that failed.

mod ending;
mod letter;
mod login;
mod pool;
mod session;
mod wire;

use std::time::Duration;

use ending::{Ending, Stage};
use letter::Letter;
use login::Login;
use pool::Pool;
use serde_json::json;
use session::{Dialer, Session};
use tokio::time::Instant;

use super::{
    Sending,
    http::oauth::{Lease, TokenEndpoint},
};
use crate::{
    config::{Limits, Smtp, SmtpProof, Target},
    model::{Problem, Reply, Response, Secrets, Verdict},
};

pub struct SmtpTarget {
    dialer: Dialer,
    tokens: Option<TokenEndpoint>,
    pool: Pool,
    timeout: Duration,
    response_bytes: usize,
}

/// What one attempt authenticates with.
struct Access {
    login: Option<Login>,
    lease: Option<Lease>,
}

impl SmtpTarget {
    pub fn new(target: &Target, smtp: &Smtp, limits: &Limits) -> Result<Self, Problem> {
        let tokens = match smtp.auth.as_ref().map(|auth| &auth.proof) {
            Some(SmtpProof::OAuth2(endpoint)) => Some(TokenEndpoint::new(target, endpoint)?),
            _ => None,
        };
        Ok(Self {
            tokens,
            dialer: Dialer::new(&target.name, smtp)?,
            pool: Pool::default(),
            timeout: target.timeout,
            response_bytes: limits.response_bytes,
        })
    }

    /// Writes at most one final dot. `None` if `send_by` had passed and nothing was sent.
    pub async fn send(&self, sending: &Sending<'_>) -> Option<Reply> {
        let access = match self.access(sending.send_by).await {
            Ok(access) => access,
            Err(reply) => return Some(*reply),
        };
        let letter = Letter::new(sending);
        let start = Instant::now();
        if start.into_std() >= sending.send_by {
            return None;
        }
        let (Ok(ending) | Err(ending)) = self.deliver(&letter, access.login.as_ref(), start).await;
        Some(self.reply(ending, Some(letter.id), &access))
    }

    /// On a connection of its own, since an open one says nothing of whether new ones are taken.
    pub async fn probe(&self) -> Reply {
        let by = Instant::now() + self.timeout;
        let access = match self.access(by.into_std()).await {
            Ok(access) => access,
            Err(reply) => return *reply,
        };
        let noop = async {
            let mut session = self.dialer.open(access.login.as_ref(), by).await?;
            let answer = session.wire.command(Stage::Noop, "NOOP", 2, by).await?;
            session.wire.quit();
            Ok(Ending::answered(Stage::Noop, answer))
        };
        let (Ok(ending) | Err(ending)) = noop.await;
        self.reply(ending, None, &access)
    }

    async fn access(&self, by: std::time::Instant) -> Result<Access, Box<Reply>> {
        let lease = match &self.tokens {
            Some(tokens) => Some(tokens.lease(by).await?),
            None => None,
        };
        let login = self.dialer.login(lease.as_ref().map_or("", Lease::text));
        let login = login.map_err(|problem| Reply::unanswered(Verdict::NotExecuted, problem.to_string()))?;
        Ok(Access { login, lease })
    }

    async fn deliver(
        &self,
        letter: &Letter<'_>,
        login: Option<&Login>,
        start: Instant,
    ) -> Result<Ending, Ending> {
        // A dot that left with no time for its reply would turn a slow server into a doubt.
        let dot_by = start + self.timeout / 2;
        let mut session = self.begin(letter, login, dot_by).await?;
        if let Err(refusal) = address(&mut session, letter, dot_by).await {
            session.wire.quit();
            return Err(refusal);
        }
        session.wire.content(&letter.content, dot_by).await?;
        let ending = session.wire.dot(dot_by, start + self.timeout).await?;
        if ending.verdict == Verdict::Done {
            self.pool.put(session);
        } else {
            session.wire.quit();
        }
        Ok(ending)
    }

    /// A session that has accepted the sender. Only a new one's refusal counts: an old one may have
    /// been closed, or have used up its share of messages.
    async fn begin(
        &self,
        letter: &Letter<'_>,
        login: Option<&Login>,
        by: Instant,
    ) -> Result<Session, Ending> {
        if let Some(mut session) = self.pool.take(login)
            && mail_from(&mut session, letter, by).await.is_ok()
        {
            return Ok(session);
        }
        let mut session = self.dialer.open(login, by).await?;
        mail_from(&mut session, letter, by).await.map(|()| session)
    }

    /// The body is JSON with an `id`, which makes the Message-ID the provider's ID.
    fn reply(&self, ending: Ending, id: Option<&str>, access: &Access) -> Reply {
        let Ending { mut verdict, mut cause, answer } = ending;
        let Some(answer) = answer else { return Reply::unanswered(verdict, cause) };
        // A lease is told what happened in HTTP's terms.
        let status = match answer.code {
            535 => 401,
            code @ 200..300 => code,
            _ => 500,
        };
        if access.lease.as_ref().is_some_and(|lease| lease.turned_out_stale(status)) {
            (verdict, cause) = (Verdict::NotExecuted, "the access token is no longer accepted".to_owned());
        }
        let mut text = answer.lines.join("\n");
        let is_cut = text.len() > self.response_bytes;
        text.truncate(text.floor_char_boundary(self.response_bytes));
        let body = json!({ "id": id, "text": text }).to_string().into();
        let response = Response { status: answer.code, headers: Vec::new(), body, is_cut };
        let secrets = access.login.as_ref().map(Login::secrets).unwrap_or_default();
        Reply {
            cause: (verdict != Verdict::Done).then_some(cause),
            secrets,
            ..Reply::answered(verdict, response)
        }
    }
}

/// Its user's name and password, as they are now.
pub fn secrets(smtp: &Smtp) -> Secrets {
    let login = smtp.auth.as_ref().and_then(|auth| Login::reveal(auth, "").ok());
    login.map(|login| login.secrets()).unwrap_or_default()
}

/// Where the server allows it, the commands that [`address`] needs go out in the same write.
async fn mail_from(session: &mut Session, letter: &Letter<'_>, by: Instant) -> Result<(), Ending> {
    let mut line = format!("MAIL FROM:<{}>", letter.from);
    if session.extensions.has("SIZE") {
        line.push_str(&format!(" SIZE={}", letter.content.len()));
    }
    if letter.needs_utf8() {
        if !session.extensions.has("SMTPUTF8") {
            return Err(Ending::new(
                Verdict::Rejected,
                "an address is not ASCII, and the server lacks SMTPUTF8",
            ));
        }
        line.push_str(" BODY=8BITMIME SMTPUTF8");
    }
    line.push_str("\r\n");
    if session.extensions.allows_pipelining() {
        line.extend(after_the_sender(letter).map(|(_, command, _)| command));
    }
    session.wire.send(Stage::Mail, &line, by).await?;
    session.wire.reply(Stage::Mail, 2, by).await.map(drop)
}

/// All recipients or none, since a message that reached some could be neither retried nor called done.
async fn address(session: &mut Session, letter: &Letter<'_>, by: Instant) -> Result<(), Ending> {
    for (stage, command, class) in after_the_sender(letter) {
        if !session.extensions.allows_pipelining() {
            session.wire.send(stage, &command, by).await?;
        }
        session.wire.reply(stage, class, by).await?;
    }
    Ok(())
}

/// The commands that lead to the content, each with the first digit of a reply that accepts it.
fn after_the_sender(letter: &Letter<'_>) -> impl Iterator<Item = (Stage, String, u16)> {
    let recipient = |(number, address)| (Stage::Recipient(number), format!("RCPT TO:<{address}>\r\n"), 2);
    (1..).zip(&letter.recipients).map(recipient).chain([(Stage::Data, "DATA\r\n".to_owned(), 3)])
}
