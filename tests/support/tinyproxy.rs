//! A real egress proxy, which wants a login.

use std::{
    fs,
    net::TcpStream,
    process::{Child, Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ReservedPort, wait_until};

pub struct Tinyproxy {
    process: Option<Child>,
    port: ReservedPort,
    dir: TempDir,
}

impl Tinyproxy {
    pub const PASSWORD: &str = "pr0xy-pass";

    /// `settings` are more lines of its config.
    pub fn with(settings: &str) -> Self {
        let (dir, port) = (TempDir::with_prefix("oncebox-tinyproxy-").unwrap(), ReservedPort::default());
        let address = port.address().to_string();
        let (host, number) = address.split_once(':').unwrap();
        let config = format!(
            "Listen {host}\nPort {number}\nMaxClients 200\nLogLevel Connect\nBasicAuth oncebox {}\n{settings}\n",
            Self::PASSWORD
        );
        fs::write(dir.path().join("conf"), config).unwrap();
        let mut proxy = Self { process: None, port, dir };
        proxy.start();
        proxy
    }

    pub fn start(&mut self) {
        let log = fs::File::options().create(true).append(true).open(self.dir.path().join("log")).unwrap();
        let mut command = Command::new("tinyproxy");
        command.args(["-d", "-c"]).arg(self.dir.path().join("conf")).stdout(log).stderr(Stdio::null());
        self.process = Some(command.spawn().expect("tinyproxy is not installed. tests/run installs it."));
        wait_until("tinyproxy to listen", || TcpStream::connect(self.port.address()).is_ok());
    }

    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).ok();
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    /// As the value of `proxy`.
    pub fn setting(&self) -> Value {
        json!({ "url": self.url(), "username": "oncebox", "password": Self::PASSWORD })
    }

    /// The servers that it was asked to connect to. It fails on any other kind of request.
    pub fn tunnels(&self) -> Vec<String> {
        let log = fs::read_to_string(self.dir.path().join("log")).unwrap();
        let requests = log.lines().filter_map(|line| line.split_once("Request (file descriptor"));
        let server = |(_, request): (&str, &str)| {
            let (_, rest) =
                request.split_once("): CONNECT ").unwrap_or_else(|| panic!("no tunnel: {request}"));
            rest.split(' ').next().unwrap().to_owned()
        };
        requests.map(server).collect()
    }

    pub fn has_led_to(&self, url: &str) -> bool {
        self.tunnels().iter().any(|server| url.ends_with(server))
    }
}

impl Drop for Tinyproxy {
    fn drop(&mut self) {
        self.kill();
    }
}
