//! Commands and replies on one connection, each bounded in time and size.

use std::{
    io::{self, ErrorKind},
    time::Duration,
};

use futures_util::FutureExt;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::{Instant, timeout, timeout_at},
};
use tokio_rustls::TlsConnector;

use super::ending::{Answer, Ending, Stage};

/// For each step before the final dot, so that a hung server is noticed long before the target's timeout.
pub const STEP: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: u64 = 64 << 10;
const CHUNK_BYTES: usize = 64 << 10;
const QUIT_WITHIN: Duration = Duration::from_secs(2);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Wire(BufReader<Box<dyn Stream>>);

/// One step, which is over by `by` at the latest.
pub async fn step<T>(
    stage: Stage,
    by: Instant,
    work: impl Future<Output = io::Result<T>>,
) -> Result<T, Ending> {
    until(stage, by.min(Instant::now() + STEP), work).await
}

async fn until<T>(stage: Stage, by: Instant, work: impl Future<Output = io::Result<T>>) -> Result<T, Ending> {
    let result = timeout_at(by, work).await.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into()));
    result.map_err(|error| Ending::broken(stage, &error))
}

impl Wire {
    pub fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        // Or the kernel would go on sending a queued dot after the attempt was given up.
        socket.set_zero_linger()?;
        Ok(Self(BufReader::new(Box::new(socket))))
    }

    pub async fn secure(self, tls: TlsConnector, host: &str, by: Instant) -> Result<Self, Ending> {
        // They came in the clear, so anyone on the way could have written them.
        if !self.0.buffer().is_empty() {
            return Err(Ending::unsent("bytes arrived between the reply to STARTTLS and the TLS handshake"));
        }
        let name = ServerName::try_from(host.to_owned());
        let name = name.map_err(|_| Ending::unsent("no certificate can be for the URL's host name"))?;
        let stream = step(Stage::Handshake, by, tls.connect(name, self.0.into_inner())).await?;
        Ok(Self(BufReader::new(Box::new(stream))))
    }

    pub async fn command(
        &mut self,
        stage: Stage,
        line: &str,
        class: u16,
        by: Instant,
    ) -> Result<Answer, Ending> {
        self.send(stage, &format!("{line}\r\n"), by).await?;
        self.reply(stage, class, by).await
    }

    /// Writes whole commands, each of which then has a [reply](Self::reply).
    pub async fn send(&mut self, stage: Stage, lines: &str, by: Instant) -> Result<(), Ending> {
        // A spare reply would be taken for this command's, and each later one for the wrong one's.
        if !self.0.buffer().is_empty() {
            return Err(Ending::broken(stage, &ErrorKind::InvalidData.into()));
        }
        step(stage, by, self.write(lines.as_bytes())).await
    }

    /// Fails unless its first digit is `class`.
    pub async fn reply(&mut self, stage: Stage, class: u16, by: Instant) -> Result<Answer, Ending> {
        let answer = step(stage, by, self.read()).await?;
        if answer.code / 100 == class { Ok(answer) } else { Err(Ending::answered(stage, answer)) }
    }

    /// Everything up to the final dot. `content` is whole lines, dot-stuffed.
    pub async fn content(&mut self, content: &[u8], by: Instant) -> Result<(), Ending> {
        for chunk in content.chunks(CHUNK_BYTES) {
            step(Stage::Content, by, self.write(chunk)).await?;
        }
        // A close that is noticed before the dot is a retry. Noticed after it, it is a case for a person. The
        // runtime looks at its sockets before it resumes a task that has yielded.
        tokio::task::yield_now().await;
        match self.0.fill_buf().now_or_never().map(|read| read.map(drop)) {
            None => Ok(()),
            Some(Err(error)) => Err(Ending::broken(Stage::Content, &error)),
            Some(Ok(())) => {
                Err(Ending::answered(Stage::Content, step(Stage::Content, by, self.read()).await?))
            }
        }
    }

    /// The one write that can deliver a message.
    pub async fn dot(&mut self, send_by: Instant, answer_by: Instant) -> Result<Ending, Ending> {
        if Instant::now() >= send_by {
            return Err(Ending::broken(Stage::Content, &ErrorKind::TimedOut.into()));
        }
        let exchange = async {
            self.write(b".\r\n").await?;
            self.read().await
        };
        Ok(Ending::answered(Stage::Dot, until(Stage::Dot, answer_by, exchange).await?))
    }

    /// Says goodbye in the background. The server forgets a message that has not reached its dot.
    pub fn quit(mut self) {
        tokio::spawn(timeout(QUIT_WITHIN, async move {
            self.write(b"QUIT\r\n").await?;
            self.read().await?;
            self.0.shutdown().await
        }));
    }

    async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes).await?;
        self.0.flush().await
    }

    async fn read(&mut self) -> io::Result<Answer> {
        let mut reply = (&mut self.0).take(MAX_REPLY_BYTES);
        let (mut lines, mut first_code) = (Vec::new(), None);
        loop {
            let mut line = Vec::new();
            reply.read_until(b'\n', &mut line).await?;
            if !line.ends_with(b"\n") {
                return Err(if reply.limit() == 0 {
                    ErrorKind::InvalidData
                } else {
                    ErrorKind::UnexpectedEof
                }
                .into());
            }
            let parsed = parse_line(&line).filter(|(code, ..)| *first_code.get_or_insert(*code) == *code);
            let (code, is_last, text) = parsed.ok_or(ErrorKind::InvalidData)?;
            lines.push(String::from_utf8_lossy(text).into_owned());
            if is_last {
                return Ok(Answer { code, lines });
            }
        }
    }
}

/// Its code, whether it is its reply's last, and its text.
fn parse_line(line: &[u8]) -> Option<(u16, bool, &[u8])> {
    let (digits, rest) = line.trim_ascii_end().split_at_checked(3)?;
    let code = str::from_utf8(digits).ok()?.parse().ok().filter(|code| (200..600).contains(code))?;
    match rest {
        [] => Some((code, true, rest)),
        [mark @ (b' ' | b'-'), text @ ..] => Some((code, *mark == b' ', text)),
        _ => None,
    }
}
