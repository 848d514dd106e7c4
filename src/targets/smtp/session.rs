//! Opening a connection as far as a message can begin: greeted, encrypted and authenticated.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::{
    net::{TcpStream, lookup_host},
    time::{Instant, timeout},
};
use tokio_rustls::TlsConnector;

use super::{
    ending::{Ending, Stage},
    login::Login,
    wire::{STEP, Wire, step},
};
use crate::{
    config::{FileStamp, Smtp, SmtpSecurity, Verify},
    model::Problem,
    net::tls::client_config,
};

pub struct Session {
    pub wire: Wire,
    pub extensions: Extensions,
    pub login: Option<Login>,
    /// Messages that it has carried.
    pub sent: usize,
}

/// The lines of the reply to `EHLO`.
pub struct Extensions(Vec<String>);

impl Extensions {
    pub fn has(&self, keyword: &str) -> bool {
        self.has_with(keyword, keyword)
    }

    /// Whether commands may go out before the earlier ones are answered (RFC 2920).
    pub fn allows_pipelining(&self) -> bool {
        self.has("PIPELINING")
    }

    fn has_with(&self, keyword: &str, word: &str) -> bool {
        // Old servers write `AUTH=LOGIN`.
        self.0.iter().any(|line| {
            let mut words = line.split([' ', '=']).peekable();
            words.peek().is_some_and(|first| first.eq_ignore_ascii_case(keyword))
                && words.any(|offered| offered.eq_ignore_ascii_case(word))
        })
    }
}

pub struct Dialer {
    target: String,
    smtp: Smtp,
    /// With the stamps of the files that it was built from.
    tls: Mutex<Option<([Option<FileStamp>; 3], TlsConnector)>>,
}

impl Dialer {
    pub fn new(target: &str, smtp: &Smtp) -> Result<Self, Problem> {
        let dialer = Self { target: target.to_owned(), smtp: smtp.clone(), tls: Mutex::default() };
        dialer.login("")?;
        // Mail that may never be encrypted must work on a host that has no CA certificates.
        let needs_tls = matches!(smtp.security, SmtpSecurity::Implicit | SmtpSecurity::StartTls);
        if needs_tls || smtp.tls.ca.is_some() || smtp.tls.identity.is_some() {
            dialer.connector()?;
        }
        Ok(dialer)
    }

    pub fn login(&self, token: &str) -> Result<Option<Login>, Problem> {
        self.smtp.auth.as_deref().map(|auth| Login::reveal(auth, token)).transpose()
    }

    pub async fn open(&self, login: Option<&Login>, by: Instant) -> Result<Session, Ending> {
        let (mut wire, own_name) = self.connect(by).await?;
        if self.smtp.security == SmtpSecurity::Implicit {
            wire = self.secure(wire, by).await?;
        }
        wire.reply(Stage::Greeting, 2, by).await?;
        let mut extensions = hello(&mut wire, &own_name, by).await?;
        match (self.smtp.security, extensions.has("STARTTLS")) {
            (SmtpSecurity::StartTls | SmtpSecurity::StartTlsIfOffered, true) => {
                wire.command(Stage::StartTls, "STARTTLS", 2, by).await?;
                wire = self.secure(wire, by).await?;
                extensions = hello(&mut wire, &own_name, by).await?;
            }
            (SmtpSecurity::StartTls, false) => {
                return Err(Ending::unsent(
                    "the server offers no STARTTLS; `starttls: never` sends in the clear",
                ));
            }
            _ => {}
        }
        if let Some(login) = login {
            login.present(&mut wire, |mechanism| extensions.has_with("AUTH", mechanism), by).await?;
        }
        Ok(Session { wire, extensions, login: login.cloned(), sent: 0 })
    }

    /// Also gives this end's address as `EHLO` takes it, since a container's host name means nothing outside.
    async fn connect(&self, by: Instant) -> Result<(Wire, String), Ending> {
        let found = step(Stage::Connect, by, lookup_host((self.smtp.host.as_str(), self.smtp.port))).await;
        let addresses: Vec<_> = found.map_err(|_| Ending::unsent("the host name did not resolve"))?.collect();
        let connect = async {
            let socket = connect_to_any(&addresses, by.min(Instant::now() + STEP)).await?;
            let own_name = match socket.local_addr()?.ip() {
                IpAddr::V4(address) => format!("[{address}]"),
                IpAddr::V6(address) => format!("[IPv6:{address}]"),
            };
            Ok((Wire::new(socket)?, own_name))
        };
        step(Stage::Connect, by, connect).await
    }

    async fn secure(&self, wire: Wire, by: Instant) -> Result<Wire, Ending> {
        let connector = self.connector().map_err(Ending::unsent)?;
        wire.secure(connector, &self.smtp.host, by).await
    }

    /// Built again once a certificate's or key's file has changed.
    fn connector(&self) -> Result<TlsConnector, Problem> {
        let stamps = self.smtp.tls.stamps();
        let mut latest = self.tls.lock();
        if let Some((_, connector)) = latest.as_ref().filter(|(known, _)| *known == stamps) {
            return Ok(connector.clone());
        }
        let config = client_config(&self.smtp.tls, Verify::IssuerAndName);
        let connector = TlsConnector::from(Arc::new(config.map_err(|error| error.for_target(&self.target))?));
        *latest = Some((stamps, connector.clone()));
        Ok(connector)
    }
}

/// Each address gets its share of the time that is left, so that one that drops packets cannot hide the others.
async fn connect_to_any(addresses: &[SocketAddr], by: Instant) -> io::Result<TcpStream> {
    let mut last = io::ErrorKind::AddrNotAvailable.into();
    for (tried, address) in addresses.iter().enumerate() {
        let share = by.saturating_duration_since(Instant::now()) / (addresses.len() - tried) as u32;
        match timeout(share, TcpStream::connect(address)).await {
            Ok(Ok(socket)) => return Ok(socket),
            Ok(Err(error)) => last = error,
            Err(_) => last = io::ErrorKind::TimedOut.into(),
        }
    }
    Err(last)
}

async fn hello(wire: &mut Wire, own_name: &str, by: Instant) -> Result<Extensions, Ending> {
    let answer = match wire.command(Stage::Hello, &format!("EHLO {own_name}"), 2, by).await {
        Err(Ending { answer: Some(answer), .. }) if matches!(answer.code, 500 | 502) => {
            wire.command(Stage::Hello, &format!("HELO {own_name}"), 2, by).await?
        }
        other => other?,
    };
    Ok(Extensions(answer.lines.into_iter().skip(1).collect()))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[tokio::test]
    async fn an_address_that_drops_packets_does_not_hide_the_next() {
        // Once its queue is full, a listener ignores new connections.
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let (full, open) = (socket.listen(1).unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let addresses = [&full, &open].map(|listener| listener.local_addr().unwrap());
        let mut queued = Vec::new();
        while let Ok(socket) = timeout(Duration::from_millis(500), TcpStream::connect(addresses[0])).await {
            queued.push(socket.unwrap());
        }
        let socket = connect_to_any(&addresses, Instant::now() + Duration::from_secs(4)).await.unwrap();
        assert_eq!(socket.peer_addr().unwrap(), addresses[1]);
    }
}
