//! One Oncebox installation (config, data directory, port) and the process that runs it.

use std::{
    fs::{self, File},
    io,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Output, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Answer, Record, ReservedPort, event_number, http_with, merge, wait_for, wait_until};

pub struct Instance {
    dir: TempDir,
    port: ReservedPort,
    config: Value,
    environment: Vec<(String, String)>,
    /// The soft limit and the hard one.
    open_files: Option<(u64, u64)>,
    process: Option<Child>,
}

/// The number at a JSON pointer, such as `/operations/held`.
#[track_caller]
pub fn count(json: &Value, pointer: &str) -> u64 {
    json.pointer(pointer).and_then(Value::as_u64).unwrap_or_else(|| panic!("no count at {pointer}: {json}"))
}

#[track_caller]
pub fn text<'a>(json: &'a Value, member: &str) -> &'a str {
    json[member].as_str().unwrap_or_else(|| panic!("no text in {member}: {json}"))
}

fn set_open_file_limit(soft: u64, hard: u64) -> io::Result<()> {
    // SAFETY: the pointer is to a whole `rlimit`.
    let result =
        unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: soft, rlim_max: hard }) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl Instance {
    /// `data_dir` and `listen` are filled in unless the config has them.
    pub fn new(config: Value) -> Self {
        let (dir, port) = (TempDir::with_prefix("oncebox-instance-").unwrap(), ReservedPort::default());
        let defaults = json!({ "data_dir": "data", "listen": port.address().to_string() });
        let mut instance =
            Self { dir, port, config: defaults, environment: Vec::new(), open_files: None, process: None };
        instance.configure(config);
        instance
    }

    /// Merges `changes` into the config file, which is JSON and so also YAML.
    pub fn configure(&mut self, changes: Value) {
        merge(&mut self.config, changes);
        fs::write(self.path("oncebox.yaml"), format!("{:#}\n", self.config)).unwrap();
    }

    pub fn set_env(&mut self, name: &str, value: &str) {
        self.environment.push((name.to_owned(), value.to_owned()));
    }

    pub fn unset_env(&mut self, name: &str) {
        self.environment.retain(|(set, _)| set != name);
    }

    pub fn limit_open_files(&mut self, soft: u64, hard: u64) {
        self.open_files = Some((soft, hard));
    }

    /// A path beside the config file. The data directory is `data`.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    pub fn address(&self) -> String {
        self.port.address().to_string()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    /// `oncebox ARGS -c CONFIG`.
    pub fn command(&self, args: &[&str]) -> Command {
        let binary = std::env::var_os("ONCEBOX_BIN").unwrap_or_else(|| env!("CARGO_BIN_EXE_oncebox").into());
        let mut command = Command::new(binary);
        command.args(args).arg("-c").arg(self.path("oncebox.yaml")).stdin(Stdio::null());
        // A developer's own AWS account must never be used.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_"))
        {
            command.env_remove(name);
        }
        command.env_remove("RUST_LOG").envs(self.environment.iter().cloned());
        if let Some((soft, hard)) = self.open_files {
            // SAFETY: the closure makes one system call, and allocates nothing.
            unsafe { command.pre_exec(move || set_open_file_limit(soft, hard)) };
        }
        command
    }

    /// Starts `run` with these flags and does not wait.
    pub fn spawn(&mut self, flags: &[&str], stdin: Stdio) {
        assert!(self.process.is_none(), "already started");
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut command = self.command(&["run"]);
        command.args(flags).stdin(stdin).stdout(log.try_clone().unwrap()).stderr(log);
        self.process = Some(command.spawn().unwrap());
    }

    /// Starts `run` and waits until it answers.
    #[track_caller]
    pub fn start(&mut self) {
        self.spawn(&[], Stdio::null());
        self.wait_for_status("an answer", |_| true);
    }

    /// Runs `run --drain` to a successful end.
    #[track_caller]
    pub fn drain(&mut self) {
        self.spawn(&["--drain"], Stdio::null());
        self.wait_for_success();
    }

    /// Runs a file of these records to a successful end.
    #[track_caller]
    pub fn run_records(&mut self, records: impl IntoIterator<Item = Record>) {
        let lines: String = records.into_iter().map(|record| record.line("outbox.event.Order")).collect();
        let file = self.path("records.jsonl");
        fs::write(&file, lines).unwrap();
        self.spawn(&["--from", file.to_str().unwrap()], Stdio::null());
        self.wait_for_success();
    }

    /// The event number and code of each operation in this state.
    #[track_caller]
    pub fn codes(&self, state: &str) -> Vec<(u64, String)> {
        let code = |row: &Value| row["code"].as_str().unwrap_or_default().to_owned();
        self.list(state).iter().map(|row| (event_number(text(row, "event_id")), code(row))).collect()
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let process = self.process.as_mut().expect("started");
        let status = wait_for("Oncebox to exit", || process.try_wait().unwrap());
        self.process = None;
        status
    }

    #[track_caller]
    pub fn wait_for_success(&mut self) {
        let status = self.wait_for_exit();
        assert!(status.success(), "Oncebox ended with {status}");
    }

    /// How the process ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.process.as_mut().expect("started").try_wait().unwrap()?;
        self.process = None;
        Some(status)
    }

    pub fn pid(&self) -> libc::pid_t {
        self.process.as_ref().expect("started").id() as libc::pid_t
    }

    /// The most memory that the running process has had resident.
    pub fn peak_rss_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        peak.expect("a running process").trim().parse::<u64>().unwrap() << 10
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        if let Some(status) = self.exit_status() {
            panic!("Oncebox ended by itself with {status}");
        }
    }

    #[track_caller]
    pub fn signal(&mut self, signal: libc::c_int) {
        self.assert_running();
        // SAFETY: no memory is involved, and a child that has not been reaped still owns its pid.
        assert_eq!(unsafe { libc::kill(self.pid(), signal) }, 0);
    }

    #[track_caller]
    pub fn kill(&mut self) {
        self.signal(libc::SIGKILL);
        self.wait_for_exit();
    }

    /// SIGTERM, which must end in success.
    #[track_caller]
    pub fn terminate(&mut self) {
        self.signal(libc::SIGTERM);
        self.wait_for_success();
    }

    pub fn freeze(&mut self) {
        self.signal(libc::SIGSTOP);
    }

    pub fn thaw(&mut self) {
        self.signal(libc::SIGCONT);
    }

    /// What every `run` so far has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("log")).unwrap_or_default()).into_owned()
    }

    pub fn try_cli(&self, args: &[&str]) -> Output {
        self.command(args).output().unwrap()
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> String {
        let output = self.try_cli(args);
        assert!(output.status.success(), "oncebox {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.cli(&["status", "--json"])).unwrap()
    }

    #[track_caller]
    pub fn list(&self, state: &str) -> Vec<Value> {
        let lines = self.cli(&["list", "--json", "--state", state]);
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The operations of the one event that this operation key or event ID names.
    #[track_caller]
    pub fn show(&self, key_or_id: &str) -> Vec<Value> {
        let shown: Value = serde_json::from_str(&self.cli(&["show", key_or_id, "--json"])).unwrap();
        assert_eq!(shown["events"].as_array().map(Vec::len), Some(1), "{shown}");
        shown["events"][0]["operations"].as_array().expect("operations").clone()
    }

    /// Through the running instance's API, accepting the risk of a retry.
    #[track_caller]
    pub fn resolve(&self, key: &str, action: &str) {
        let decision = json!({ "action": action, "reason": "test", "accept_risk": action == "retry" });
        let answer = self.ask("POST", &format!("/v1/operations/{key}/resolve"), Some(&decision));
        assert!(answer.as_ref().is_some_and(|answer| answer.status < 300), "{action} {key}: {answer:?}");
    }

    pub fn get(&self, path: &str) -> Option<Answer> {
        self.ask("GET", path, None)
    }

    /// With the config's `api.token`, if that is a plain string.
    pub fn ask(&self, method: &str, path: &str, json: Option<&Value>) -> Option<Answer> {
        self.ask_with(None, method, path, json)
    }

    /// The status of its own shards alone, which is what another instance of `deployment` asks for.
    pub fn own_status(&self, deployment: &str) -> Option<Value> {
        let answer = self.ask_with(Some(("oncebox-scope", deployment)), "GET", "/v1/status", None)?;
        (answer.status == 200).then(|| serde_json::from_str(&answer.body).unwrap())
    }

    fn ask_with(
        &self,
        header: Option<(&str, &str)>,
        method: &str,
        path: &str,
        json: Option<&Value>,
    ) -> Option<Answer> {
        let bearer = self.config["api"]["token"].as_str().map(|token| format!("Bearer {token}"));
        let headers: Vec<_> =
            bearer.as_deref().map(|it| ("authorization", it)).into_iter().chain(header).collect();
        http_with(&headers, method, &format!("{}{path}", self.url()), json)
    }

    /// The sum of a metric's samples that carry all these labels, or `None` if there are none.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let page = self.get("/metrics").expect("an answer from /metrics").body;
        let samples = page.lines().filter(|line| {
            line.split(['{', ' ']).next() == Some(name)
                && labels.iter().all(|(label, value)| line.contains(&format!("{label}=\"{value}\"")))
        });
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).reduce(|a, b| a + b)
    }

    /// Fails at once if the process ends.
    #[track_caller]
    pub fn wait_for_status(&mut self, what: &str, mut holds: impl FnMut(&Value) -> bool) -> Value {
        wait_for(what, || {
            self.assert_running();
            let answer = self.get("/v1/status").filter(|answer| answer.status == 200)?;
            Some(serde_json::from_str(&answer.body).unwrap()).filter(&mut holds)
        })
    }

    /// Waits until the status has exactly these counts, named by JSON pointer.
    #[track_caller]
    pub fn wait_for_counts(&mut self, counts: &[(&str, u64)]) -> Value {
        self.wait_for_status(&format!("{counts:?}"), |status| {
            counts.iter().all(|(pointer, expected)| count(status, pointer) == *expected)
        })
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        wait_until("/readyz", || {
            self.assert_running();
            self.get("/readyz").is_some_and(|answer| answer.status == 200)
        });
    }
}

pub(super) fn last_lines<'a>(lines: impl Iterator<Item = &'a str>, count: usize) -> String {
    let lines: Vec<_> = lines.collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

impl Drop for Instance {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let tail = last_lines(log.lines().filter(|line| !line.contains(r#""status":429"#)), 30);
            eprintln!("--- the end of {}\n{tail}", self.path("log").display());
            // SAFETY: as in `signal`. A frozen process would keep the question below waiting.
            self.process.as_ref().inspect(|_| _ = unsafe { libc::kill(self.pid(), libc::SIGCONT) });
            if let Some(answer) = self.process.as_ref().and_then(|_| self.get("/v1/status")) {
                eprintln!("--- status\n{}", answer.body);
            }
            self.dir.disable_cleanup(true);
        }
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}
