//! The target that tests count effects at. It speaks HTTP on bare sockets so that it can misbehave.

use std::{
    collections::{HashMap, HashSet},
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    os::fd::AsRawFd,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};

use super::ReservedPort;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// A request whose `Idempotency-Key` has taken effect does not take effect again.
    Keyed,
    Keyless,
}

/// One request. The event's number and Kafka key come from the `n` and `key` of its JSON body.
#[derive(Clone, Debug)]
pub struct Call {
    pub number: u64,
    pub kafka_key: String,
    pub path: String,
    pub idempotency_key: Option<String>,
    pub authorization: Option<String>,
    pub body: String,
    /// 1 for the first request with this number and path.
    pub attempt: u32,
    pub took_effect: bool,
    /// `None` if it gets no answer.
    pub status: Option<u16>,
    pub arrived: Instant,
    /// The length of the log when the answer left.
    pub answered_at: Option<usize>,
}

#[derive(Clone, Debug)]
enum Ending {
    Status(u16),
    Silence,
    Reset,
}

/// What to do with a request. An effect happens on arrival, before any delay.
#[derive(Clone, Debug)]
pub struct Behaviour {
    effect: bool,
    delay: Duration,
    until_released: bool,
    retry_after_seconds: Option<u32>,
    body: String,
    ending: Ending,
}

impl Behaviour {
    pub fn accept() -> Self {
        Self::status(200)
    }

    /// Takes effect only if the status is 2xx.
    pub fn status(status: u16) -> Self {
        Self {
            effect: (200..300).contains(&status),
            delay: Duration::ZERO,
            until_released: false,
            retry_after_seconds: None,
            body: "{}".to_owned(),
            ending: Ending::Status(status),
        }
    }

    pub fn accept_and_never_reply() -> Self {
        Self { ending: Ending::Silence, ..Self::accept() }
    }

    pub fn accept_and_reset() -> Self {
        Self { ending: Ending::Reset, ..Self::accept() }
    }

    pub fn taking_effect(self, effect: bool) -> Self {
        Self { effect, ..self }
    }

    pub fn after_ms(self, delay_ms: u64) -> Self {
        Self { delay: Duration::from_millis(delay_ms), ..self }
    }

    /// Keeps the answer back until [`Receiver::release`].
    pub fn once_released(self) -> Self {
        Self { until_released: true, ..self }
    }

    pub fn retry_after(self, seconds: u32) -> Self {
        Self { retry_after_seconds: Some(seconds), ..self }
    }

    pub fn with_body(self, body: String) -> Self {
        Self { body, ..self }
    }
}

type Script = Box<dyn FnMut(&Call) -> Behaviour + Send>;

struct State {
    mode: Mode,
    script: Script,
    log: Vec<Call>,
    attempts: HashMap<(u64, String), u32>,
    honoured_keys: HashSet<String>,
    effects: usize,
    released: bool,
}

struct Shared {
    state: Mutex<State>,
    on_release: Condvar,
    connections: AtomicUsize,
    stopped: AtomicBool,
}

pub struct Receiver {
    port: ReservedPort,
    shared: Arc<Shared>,
}

impl Receiver {
    /// It accepts every request until given a script.
    pub fn start(mode: Mode) -> Self {
        let receiver = Self::refusing(mode);
        receiver.listen();
        receiver
    }

    /// For a stored journal, which knows its targets by their addresses.
    pub fn on_port(mode: Mode, port: u16) -> Self {
        let mut receiver = Self::refusing(mode);
        receiver.port = ReservedPort::numbered(port);
        receiver.listen();
        receiver
    }

    /// It refuses connections until [`Self::listen`].
    pub fn refusing(mode: Mode) -> Self {
        let state = Mutex::new(State {
            mode,
            script: Box::new(|_| Behaviour::accept()),
            log: Vec::new(),
            attempts: HashMap::new(),
            honoured_keys: HashSet::new(),
            effects: 0,
            released: false,
        });
        let shared =
            Shared { state, on_release: Condvar::new(), connections: 0.into(), stopped: false.into() };
        Self { port: ReservedPort::default(), shared: Arc::new(shared) }
    }

    pub fn listen(&self) {
        let (listener, shared) = (TcpListener::bind(self.port.address()).unwrap(), self.shared.clone());
        // SAFETY: the socket is open. The usual backlog of 128 would stall a burst of connections.
        assert_eq!(unsafe { libc::listen(listener.as_raw_fd(), libc::SOMAXCONN) }, 0);
        thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !shared.stopped.load(SeqCst)).flatten() {
                let shared = shared.clone();
                shared.connections.fetch_add(1, SeqCst);
                thread::spawn(move || {
                    // An error is the caller going away, which these tests cause on purpose.
                    let _ = shared.serve(&stream);
                    shared.connections.fetch_sub(1, SeqCst);
                });
            }
        });
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    pub fn mode(&self) -> Mode {
        self.shared.state.lock().mode
    }

    pub fn script(&self, script: impl FnMut(&Call) -> Behaviour + Send + 'static) {
        self.shared.state.lock().script = Box::new(script);
    }

    /// Lets every answer marked [`Behaviour::once_released`] go, from now on.
    pub fn release(&self) {
        self.shared.state.lock().released = true;
        self.shared.on_release.notify_all();
    }

    /// Every request, in order of arrival.
    pub fn log(&self) -> Vec<Call> {
        self.shared.state.lock().log.clone()
    }

    /// The log, without a copy. Requests wait meanwhile.
    pub fn with_log<T>(&self, read: impl FnOnce(&[Call]) -> T) -> T {
        read(&self.shared.state.lock().log)
    }

    pub fn calls_for(&self, number: u64) -> Vec<Call> {
        self.shared.state.lock().log.iter().filter(|call| call.number == number).cloned().collect()
    }

    pub fn requests(&self) -> usize {
        self.shared.state.lock().log.len()
    }

    pub fn effects(&self) -> usize {
        self.shared.state.lock().effects
    }

    pub fn connections(&self) -> usize {
        self.shared.connections.load(SeqCst)
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.shared.stopped.store(true, SeqCst);
        self.release();
        // Wakes the accepting thread.
        let _ = TcpStream::connect(self.port.address());
    }
}

impl Shared {
    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut reader = BufReader::new(stream);
        loop {
            let call = read_call(&mut reader)?;
            let (position, behaviour) = self.state.lock().record(call);
            thread::sleep(behaviour.delay);
            if behaviour.until_released {
                self.on_release.wait_while(&mut self.state.lock(), |state| !state.released);
            }
            let status = match behaviour.ending {
                Ending::Status(status) => status,
                Ending::Silence => return io::copy(&mut reader, &mut io::sink()).map(drop),
                Ending::Reset => return reset_on_close(stream),
            };
            {
                let log = &mut self.state.lock().log;
                log[position].answered_at = Some(log.len());
            }
            stream.write_all(response(status, &behaviour).as_bytes())?;
        }
    }
}

impl State {
    fn record(&mut self, mut call: Call) -> (usize, Behaviour) {
        let attempts = self.attempts.entry((call.number, call.path.clone())).or_default();
        *attempts += 1;
        call.attempt = *attempts;
        let behaviour = (self.script)(&call);
        call.took_effect = behaviour.effect
            && match (self.mode, &call.idempotency_key) {
                (Mode::Keyed, Some(key)) => self.honoured_keys.insert(key.clone()),
                _ => true,
            };
        call.status = if let Ending::Status(status) = behaviour.ending { Some(status) } else { None };
        self.effects += usize::from(call.took_effect);
        self.log.push(call);
        (self.log.len() - 1, behaviour)
    }
}

fn read_call(reader: &mut BufReader<&TcpStream>) -> io::Result<Call> {
    #[derive(serde::Deserialize)]
    struct Payload {
        n: u64,
        key: String,
    }

    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let header = |wanted: &str| {
        let mut headers = head.lines().skip(1).filter_map(|line| line.split_once(':'));
        headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim().to_owned())
    };
    let mut body = vec![0; header("content-length").and_then(|length| length.parse().ok()).unwrap_or(0)];
    reader.read_exact(&mut body)?;
    // A request that names no event is logged too, under a number that no test expects.
    let payload = serde_json::from_slice(&body).unwrap_or(Payload { n: u64::MAX, key: String::new() });
    Ok(Call {
        number: payload.n,
        kafka_key: payload.key,
        path: head.split(' ').nth(1).unwrap_or_default().to_owned(),
        idempotency_key: header("idempotency-key"),
        authorization: header("authorization"),
        body: String::from_utf8_lossy(&body).into_owned(),
        attempt: 0,
        took_effect: false,
        status: None,
        arrived: Instant::now(),
        answered_at: None,
    })
}

fn response(status: u16, behaviour: &Behaviour) -> String {
    let mut head = format!("HTTP/1.1 {status} Scripted\r\ncontent-type: application/json\r\n");
    if let Some(seconds) = behaviour.retry_after_seconds {
        head += &format!("retry-after: {seconds}\r\n");
    }
    if (300..400).contains(&status) {
        head += "location: /redirected\r\n";
    }
    format!("{head}content-length: {}\r\n\r\n{}", behaviour.body.len(), behaviour.body)
}

fn reset_on_close(stream: &TcpStream) -> io::Result<()> {
    let linger = libc::linger { l_onoff: 1, l_linger: 0 };
    let (option, size) = ((&raw const linger).cast(), size_of_val(&linger) as libc::socklen_t);
    // SAFETY: the socket is open, and the pointer and size describe `linger`.
    let result =
        unsafe { libc::setsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, libc::SO_LINGER, option, size) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
