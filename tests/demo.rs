//! `oncebox demo`, through the built binary. It needs no service.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::Path,
    process::{Child, Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

#[allow(dead_code)]
#[path = "support/wait.rs"]
mod wait;

/// The holds that `--keep` adds.
const CASES: u64 = 16;

/// A demo with a directory to itself, whose name a shell would split.
struct Demo {
    process: Child,
    home: TempDir,
    printed: String,
}

impl Demo {
    /// Reads up to the line that starts with `until`, or to the end.
    fn start(args: &[&str], until: Option<&str>) -> Self {
        let home = tempfile::Builder::new().prefix("it's a demo ").tempdir().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_oncebox"));
        command.arg("demo").args(args).current_dir(&home).env("TMPDIR", home.path()).stdout(Stdio::piped());
        command.env("ONCEBOX_CONFIG", "not-the-demos.yaml");
        let mut demo = Self { process: command.spawn().unwrap(), home, printed: String::new() };
        for line in BufReader::new(demo.process.stdout.as_mut().unwrap()).lines().map(Result::unwrap) {
            demo.printed += &format!("{line}\n");
            if until.is_some_and(|start| line.starts_with(start)) {
                return demo;
            }
        }
        assert_eq!(until, None, "the demo ended early:\n{}", demo.printed);
        demo
    }

    /// Plain and Oncebox charges, then plain and Oncebox emails.
    fn counts(&self, label: &str) -> [u64; 4] {
        let line = self.printed.lines().find_map(|line| line.strip_prefix(&format!("  {label} ")));
        let cells = line.unwrap_or_else(|| panic!("no {label} in:\n{}", self.printed)).split_whitespace();
        cells.map(|cell| cell.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
    }

    /// The printed command that has this text.
    fn command(&self, text: &str) -> &str {
        let mut commands = self.printed.split_once("another terminal").unwrap().1.lines();
        commands.find(|line| line.contains(text)).unwrap().trim()
    }

    fn paste(&self, text: &str, more: &str) -> String {
        let command = format!("{} {more}", self.command(text));
        let output = Command::new("sh").args(["-c", &command]).current_dir("/").output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn address(&self, path: &str) -> &str {
        self.command(path).strip_prefix("curl http://").unwrap().strip_suffix(path).unwrap()
    }

    fn get(&self, path: &str) -> String {
        get(self.address(path), path)
    }

    /// The page whose URL is printed after this label.
    fn visit(&self, label: &str) -> String {
        let line = self.printed.split_once(label).unwrap().1.lines().next().unwrap();
        get(line.trim().strip_prefix("http://").unwrap().trim_end_matches('/'), "/")
    }

    fn signal(&self, signal: i32) {
        // SAFETY: the process is our own child, and has not been waited for.
        assert_eq!(unsafe { libc::kill(self.process.id() as i32, signal) }, 0);
    }

    fn files_left(&self) -> usize {
        self.home.path().read_dir().unwrap().count()
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

fn get(address: &str, path: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply.split_once("\r\n\r\n").unwrap().1.to_owned()
}

/// How many processes work in a directory below `home`, as the demo's children do.
#[cfg(target_os = "linux")]
fn children(home: &Path) -> usize {
    let home = home.canonicalize().unwrap();
    let dirs =
        Path::new("/proc").read_dir().unwrap().filter_map(|it| it.ok()?.path().join("cwd").read_link().ok());
    dirs.filter(|dir| dir.parent() == Some(&home)).count()
}

#[test]
fn oncebox_repeats_nothing_where_the_plain_consumer_does() {
    let mut demo = Demo::start(&[], None);
    let printed = demo.printed.clone();
    assert!(demo.process.wait().unwrap().success(), "{printed}");
    assert_eq!(demo.counts("rows"), [1000; 4]);
    assert_eq!(demo.counts("records"), [1200; 4]);
    assert_eq!(demo.counts("lost"), [0; 4], "{printed}");
    let [requests, effects, repeated, held] =
        ["requests", "effects", "repeated", "held"].map(|it| demo.counts(it));

    for plain in [0, 2] {
        assert!(repeated[plain] >= 205, "200 re-sends and 5 dropped replies:\n{printed}");
        assert_eq!((effects[plain], held[plain]), (1000 + repeated[plain], 0), "{printed}");
    }
    assert!(repeated[0] + repeated[2] > 410, "the kill repeats a call too:\n{printed}");

    assert_eq!((effects[1], repeated[1], held[1]), (1000, 0, 0), "{printed}");
    assert!(requests[1] >= 1005, "a charge whose reply was dropped is sent again:\n{printed}");

    assert_eq!((requests[3], repeated[3]), (effects[3], 0), "{printed}");
    assert!(effects[3] <= 1000 && effects[3] + held[3] >= 1000, "{printed}");
    assert!((5..50).contains(&held[3]), "only dropped replies and the kill cause holds:\n{printed}");
    assert_eq!(demo.files_left(), 0);
}

#[test]
fn keep_prints_commands_that_work_and_cleans_up_on_a_signal() {
    let mut demo = Demo::start(&["--keep"], Some("Ctrl-C"));
    let held = demo.counts("held")[3] + CASES;
    let status = || serde_json::from_str::<Value>(&demo.paste(" status -c", "--json")).unwrap();
    let key = demo.command(" resolve ").split_once(" resolve ").unwrap().1.split(' ').next().unwrap();
    let counts = demo.get("/counts");
    assert_eq!(serde_json::from_str::<Value>(&counts).unwrap()["charges"]["effects"], 1000);
    assert_eq!((&status()["duplicates"], &status()["operations"]["held"]), (&200.into(), &held.into()));
    assert!(demo.paste(" list --state held", "").contains(key));
    assert!(demo.paste(" show ", "").contains("UNCERTAIN"));
    assert!(demo.get("/metrics").contains("oncebox_"));
    assert!(demo.visit("The console:").contains("<title>Oncebox</title>"));
    let done = demo.visit("The provider's side:");
    let done: Vec<_> = done.lines().filter(|line| line.contains(" order ")).collect();
    assert_eq!(done, ["ch_501  order 2001  charged 149.00 EUR"], "of the cases, only this one happened");

    assert!(demo.paste(" resolve ", "").contains("succeeded"));
    wait::wait_until("one hold fewer", || status()["operations"]["held"] == held - 1);
    assert!(!demo.paste(" list --state held", "").contains(key));
    assert_eq!(demo.get("/counts"), counts, "confirming sends nothing");

    demo.signal(libc::SIGTERM);
    assert!(demo.process.wait().unwrap().success());
    assert_eq!(demo.files_left(), 0);
    #[cfg(target_os = "linux")]
    assert_eq!(children(demo.home.path()), 0);
}

#[test]
#[cfg(target_os = "linux")]
fn no_child_outlives_a_demo_that_is_stopped_midway() {
    for (signal, files_left) in [(libc::SIGINT, 0), (libc::SIGHUP, 0), (libc::SIGKILL, 1)] {
        let mut demo = Demo::start(&[], Some("2. "));
        assert_eq!(children(demo.home.path()), 2);
        demo.signal(signal);
        assert!(!demo.process.wait().unwrap().success(), "signal {signal}");
        wait::wait_until("the children to end", || children(demo.home.path()) == 0);
        assert_eq!(demo.files_left(), files_left, "signal {signal}");
    }
}
