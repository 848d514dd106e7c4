//! The service that is called, in a process of its own. It shares the contender's cores, so it has one thread
//! and reads only as much HTTP as it must: `POST /effects/STEP` is an effect, `POST /bulk` is a list of them, and
//! `GET /events/N` looks one up.

mod secure;

use std::{
    io::Write,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpSocket, TcpStream},
};

use crate::{
    Result, Site,
    process::Process,
    steady::wait_for_count,
    tally::{Counts, Tally},
    workload::KEYS,
};

pub const ROLE: &str = "--as-receiver";
/// One key in this many is refused, where any is.
pub const REFUSED_ONE_IN: u64 = 100;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Behaviour {
    pub first_event: u64,
    pub steps: u64,
    pub keys: u64,
    pub delay_ms: u64,
    pub refusal: Option<u16>,
    /// Off wherever nothing is killed, so that a key cannot hide a repeat.
    pub honours_keys: bool,
    /// The events below this number get this status, after this many milliseconds.
    pub ailing: Option<(u64, u16, u64)>,
    /// It serves this many calls at once, and gives the rest this status.
    pub capacity: Option<(u64, u16)>,
    /// It speaks SMTP, and `capacity` counts connections.
    pub is_mail: bool,
    /// It speaks HTTP/2 over TLS.
    pub is_secure: bool,
}

impl Behaviour {
    pub const INSTANT: Self = Self {
        first_event: 0,
        steps: 1,
        keys: KEYS,
        delay_ms: 0,
        refusal: None,
        honours_keys: false,
        ailing: None,
        capacity: None,
        is_mail: false,
        is_secure: false,
    };
}

/// The rig's end, which asks over the process's standard input.
pub struct Receiver {
    process: Process,
    pub url: String,
}

impl Receiver {
    pub fn start(behaviour: Behaviour) -> Result<Self> {
        let mut receiver = Self { process: Process::of_rig(ROLE, &behaviour)?, url: String::new() };
        receiver.url = receiver.ask("url")?;
        Ok(receiver)
    }

    /// Also saves its certificate, for contenders to trust.
    pub fn start_at(site: &Site, behaviour: Behaviour) -> Result<Self> {
        let mut receiver = Self::start(behaviour)?;
        std::fs::write(certificate_path(site), receiver.ask::<String>("certificate")?)?;
        Ok(receiver)
    }

    pub fn counts(&mut self) -> Result<Counts> {
        self.ask("counts")
    }

    pub fn wait_for(&mut self, effects: u64, contender: &mut Process) -> Result<()> {
        wait_for_count("effects", effects, || {
            contender.check_running()?;
            Ok(self.counts()?.distinct)
        })
    }

    pub fn delays_us(&mut self) -> Result<Vec<u64>> {
        self.ask("delays")
    }

    /// The events below `end` that have had no effect.
    pub fn missing(&mut self, end: u64) -> Result<Vec<u64>> {
        self.ask(&end.to_string())
    }

    fn ask<T: DeserializeOwned>(&mut self, question: &str) -> Result<T> {
        Ok(serde_json::from_str(&self.process.ask(question)?)?)
    }
}

pub fn certificate_path(site: &Site) -> PathBuf {
    site.options.out.join("receiver.pem")
}

struct Service {
    behaviour: Behaviour,
    tally: Mutex<Tally>,
    delays_us: Mutex<Vec<u64>>,
    serving: AtomicU64,
}

pub fn serve(settings: &str) -> Result<()> {
    let behaviour: Behaviour = serde_json::from_str(settings)?;
    let tally = Mutex::new(Tally::new(behaviour.first_event, behaviour.steps, behaviour.keys));
    let service = Arc::new(Service { behaviour, tally, delays_us: Mutex::default(), serving: 0.into() });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(async {
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        socket.listen(4096)
    })?;
    let (tls, certificate) = secure::acceptor()?;
    let scheme = match behaviour {
        Behaviour { is_mail: true, .. } => "smtp",
        Behaviour { is_secure: true, .. } => "https",
        _ => "http",
    };
    let (url, began, serving) =
        (format!("{scheme}://{}", listener.local_addr()?), Instant::now(), service.clone());
    std::thread::spawn(move || {
        runtime.block_on(async {
            loop {
                let (stream, _) = listener.accept().await.expect("a connection");
                match scheme {
                    "smtp" => drop(tokio::spawn(serving.clone().take_mail(stream))),
                    "https" => drop(tokio::spawn(serving.clone().converse_securely(tls.clone(), stream))),
                    _ => drop(tokio::spawn(serving.clone().converse(stream))),
                }
            }
        })
    });
    for question in std::io::stdin().lines() {
        let answer = match question?.as_str() {
            "url" => json!(url),
            "certificate" => json!(certificate),
            "counts" => {
                json!(Counts { seconds: began.elapsed().as_secs_f64(), ..service.tally.lock().counts })
            }
            "delays" => json!(*service.delays_us.lock()),
            end => json!((0..end.parse()?).filter(|n| !service.tally.lock().has(*n)).collect::<Vec<u64>>()),
        };
        println!("{answer}");
    }
    Ok(())
}

impl Service {
    async fn converse(self: Arc<Self>, mut stream: TcpStream) -> std::io::Result<()> {
        stream.set_nodelay(true)?;
        let (mut input, mut output) = (Vec::with_capacity(4096), Vec::new());
        while stream.read_buf(&mut input).await? > 0 {
            let Some(request) = Request::parse(&input) else { continue };
            let refusal = self.begin_serving();
            let (status, id) = refusal.map_or_else(|| self.answer(&request), |status| (status, 0));
            write!(
                output,
                "HTTP/1.1 {status} \r\ncontent-type: application/json\r\ncontent-length: 24\r\n\r\n{{\"id\":\"ef_{id:012}\"}}"
            )?;
            let ailing = self.behaviour.ailing.filter(|(below, ..)| id < *below);
            let delay_ms = ailing.map_or(self.behaviour.delay_ms, |(.., delay_ms)| delay_ms);
            if delay_ms > 0 && refusal.is_none() {
                tokio::time::sleep(Duration::from_millis(delay_ms)).await;
            }
            self.serving.fetch_sub(1, Relaxed);
            AsyncWriteExt::write_all(&mut stream, &output).await?;
            // No contender sends a request before it has the last one's reply.
            input.clear();
            output.clear();
        }
        Ok(())
    }

    /// The status with which to refuse the call, if it is one too many.
    fn begin_serving(&self) -> Option<u16> {
        let others = self.serving.fetch_add(1, Relaxed);
        self.behaviour.capacity.filter(|(capacity, _)| others >= *capacity).map(|(_, status)| status)
    }

    async fn take_mail(self: Arc<Self>, stream: TcpStream) -> std::io::Result<()> {
        stream.set_nodelay(true)?;
        let mut stream = BufReader::new(stream);
        let ended = match self.begin_serving() {
            Some(status) => stream.write_all(format!("{status} Too many connections\r\n").as_bytes()).await,
            None => self.mail_session(&mut stream).await,
        };
        self.serving.fetch_sub(1, Relaxed);
        ended
    }

    /// A recipient's name is the event's number.
    async fn mail_session(&self, stream: &mut BufReader<TcpStream>) -> std::io::Result<()> {
        stream.write_all(b"220 Ready\r\n").await?;
        let (mut line, mut replies, mut number, mut is_content) = (String::new(), String::new(), 0, false);
        while stream.read_line(&mut line).await? > 0 && line != "QUIT\r\n" {
            if is_content && line == ".\r\n" {
                self.tally.lock().add(number, 0, None);
                if self.behaviour.delay_ms > 0 {
                    tokio::time::sleep(Duration::from_millis(self.behaviour.delay_ms)).await;
                }
                is_content = false;
            }
            if !is_content {
                number =
                    line.strip_prefix("RCPT TO:<").map_or(number, |rest| leading_number(rest.as_bytes()));
                is_content = line == "DATA\r\n";
                replies.push_str(match is_content {
                    true => "354 Go\r\n",
                    false if line.starts_with("EHLO") => "250-Hello\r\n250 PIPELINING\r\n",
                    false => "250 OK\r\n",
                });
            }
            if stream.buffer().is_empty() {
                stream.write_all(std::mem::take(&mut replies).as_bytes()).await?;
            }
            line.clear();
        }
        Ok(())
    }

    /// The status, and the effect's ID. An effect happens on arrival, so a kill during the delay leaves doubt.
    fn answer(&self, request: &Request) -> (u16, u64) {
        if let Some(number) = request.line.strip_prefix(b"GET /events/").map(leading_number) {
            return (if self.tally.lock().has(number) { 200 } else { 404 }, number);
        }
        if request.line.starts_with(b"POST /bulk") {
            let mut tally = self.tally.lock();
            let items = str::from_utf8(request.body).unwrap_or_default().split(r#"{"n":"#).skip(1);
            items.for_each(|item| tally.add(leading_number(item.as_bytes()), 0, None));
            return (200, 0);
        }
        let step = request.line.strip_prefix(b"POST /effects/").map(leading_number);
        let Some((step, rest)) = step.zip(request.body.strip_prefix(br#"{"n":"#)) else { return (400, 0) };
        let number = leading_number(rest);
        if let Some(status) = self.behaviour.refusal.filter(|_| number.is_multiple_of(REFUSED_ONE_IN)) {
            return (status, number);
        }
        if let Some((_, status @ 300.., _)) = self.behaviour.ailing.filter(|(below, ..)| number < *below) {
            return (status, number);
        }
        self.tally.lock().add(number, step, request.key.filter(|_| self.behaviour.honours_keys));
        let after_number = &rest[rest.iter().take_while(|byte| byte.is_ascii_digit()).count()..];
        if let Some(sent_us @ 1..) = after_number.strip_prefix(br#","sent_us":"#).map(leading_number) {
            self.delays_us.lock().push((Timestamp::now().as_microsecond() as u64).saturating_sub(sent_us));
        }
        (200, number)
    }
}

struct Request<'a> {
    line: &'a [u8],
    key: Option<&'a [u8]>,
    body: &'a [u8],
}

impl<'a> Request<'a> {
    /// Nothing until all of it has come.
    fn parse(input: &'a [u8]) -> Option<Self> {
        let mut rest = input;
        let mut next_line = || {
            let (line, after) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')? + 1);
            rest = after;
            Some(line.trim_ascii_end())
        };
        let (line, mut key, mut length) = (next_line()?, None, 0);
        while let header @ [_, ..] = next_line()? {
            let value = |name: &[u8]| {
                let (start, value) = header.split_at_checked(name.len())?;
                start.eq_ignore_ascii_case(name).then_some(value)
            };
            key = key.or(value(b"idempotency-key: "));
            length = value(b"content-length: ").map_or(length, leading_number);
        }
        Some(Self { line, key, body: rest.get(..length as usize)? })
    }
}

fn leading_number(text: &[u8]) -> u64 {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |number, digit| number * 10 + u64::from(digit - b'0'))
}
