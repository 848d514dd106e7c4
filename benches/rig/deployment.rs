//! One deployment of Oncebox, reached as its users reach it: a config file, the command line and HTTP.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use reqwest::blocking::Client;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Result, Site, kafka::Topic, process::Process, receiver::certificate_path, steady::wait_for_count,
    unique_name,
};

/// What can settle a call that was in flight at a kill.
#[derive(Clone, Copy, PartialEq)]
pub enum Contract {
    Key,
    Lookup,
    Neither,
}

#[derive(Clone, Copy)]
pub enum Workflow {
    PassThrough {
        steps: u64,
    },
    Templated,
    /// A hundred events to a call.
    Batched,
}

/// All in which a trial departs from the default config.
#[derive(Clone, Copy)]
pub struct Setup {
    pub concurrency: u32,
    pub workflow: Workflow,
    pub contract: Contract,
    pub retention_s: Option<u64>,
    /// Shortens the waits after a kill, and ends the last life once all is done or held.
    pub is_killed: bool,
}

impl Setup {
    pub fn plain(site: &Site) -> Self {
        Self {
            concurrency: site.options.concurrency,
            workflow: Workflow::PassThrough { steps: 1 },
            contract: Contract::Key,
            retention_s: None,
            is_killed: false,
        }
    }

    fn steps(self) -> Vec<Value> {
        let step = |number| {
            let request = json!({ "path": format!("/effects/{number}") });
            json!({ "name": format!("step{number}"), "target": "receiver", "request": request })
        };
        let mut steps = vec![step(0)];
        match self.workflow {
            Workflow::PassThrough { steps: count } => steps.extend((1..count).map(step)),
            Workflow::Batched => {
                steps[0]["request"] = json!({ "path": "/bulk" });
                steps[0]["batch"] = json!({ "size": 100, "wait": "20ms" });
            }
            Workflow::Templated => {
                steps[0]["request"]["json"] = json!({
                    "n": "{{ event.payload.n }}",
                    "reference": "{{ op.key }}",
                    "amount": "{{ (event.payload.total * 100) | round | int }}",
                    "currency": "{{ event.payload.currency }}",
                    "email": "{{ event.payload.customer.email }}",
                    "description": "Payment for {{ event.payload.order }}",
                    "lines": "{{ event.payload.lines }}",
                });
            }
        }
        if self.contract == Contract::Lookup {
            steps[0]["lookup"] = json!({
                "path": "/events/{{ event.payload.n }}",
                "found": "response.status == 200",
                "absent": "response.status == 404",
                "lag": 0,
            });
        }
        steps
    }
}

pub struct Deployment {
    site: &'static Site,
    name: String,
    topic: String,
    partitions: i32,
    dir: TempDir,
    address: SocketAddr,
    http: Client,
    /// It deletes the topics when it is dropped.
    is_first_instance: bool,
}

impl Deployment {
    pub fn new(site: &'static Site, topic: &Topic) -> Result<Self> {
        Self::named(site, unique_name(), topic.name.clone(), topic.partitions)
    }

    /// With a data directory of its own.
    pub fn another_instance(&self) -> Result<Self> {
        let mut other = Self::named(self.site, self.name.clone(), self.topic.clone(), self.partitions)?;
        other.is_first_instance = false;
        Ok(other)
    }

    fn named(site: &'static Site, name: String, topic: String, partitions: i32) -> Result<Self> {
        Ok(Self {
            site,
            name,
            topic,
            partitions,
            // Not the temporary directory, which may be in memory.
            dir: TempDir::with_prefix_in("data-", std::path::absolute(&site.options.out)?)?,
            address: ([127, 0, 0, 1], 0).into(),
            http: Client::builder().no_proxy().build()?,
            is_first_instance: true,
        })
    }

    pub fn start(&mut self, receiver_url: &str, setup: Setup) -> Result<Process> {
        self.start_with(receiver_url, setup, |_| {})
    }

    pub fn start_with(
        &mut self,
        receiver_url: &str,
        setup: Setup,
        edit: impl FnOnce(&mut Value),
    ) -> Result<Process> {
        self.address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut config = json!({
            "name": self.name,
            "listen": self.address,
            "kafka": {
                "brokers": self.site.brokers, "topics": self.topic, "start": "earliest", "alongside": true,
            },
            "targets": { "receiver": { "type": "http", "url": receiver_url, "concurrency": setup.concurrency } },
            "workflows": { "paid": { "steps": setup.steps() } },
        });
        if setup.contract == Contract::Key {
            config["targets"]["receiver"]["idempotency"] =
                json!({ "header": "Idempotency-Key", "window": "24h" });
        }
        if receiver_url.starts_with("https") {
            config["targets"]["receiver"]["tls"] =
                json!({ "ca": std::path::absolute(certificate_path(self.site))? });
        }
        if let Some(seconds) = setup.retention_s {
            config["retention"] = json!({ "window": format!("{seconds}s") });
        }
        if setup.is_killed {
            config["kafka"]["properties"] = json!({ "group.instance.id": self.name });
            config["targets"]["receiver"]["timeout"] = json!("2s");
        }
        edit(&mut config);
        self.save("oncebox.yaml", &config.to_string())?;
        let log = fs::File::options().create(true).append(true).open(self.dir.path().join("log"))?;
        let mut command = self.command("run")?;
        let process = Process::spawn(command.args(setup.is_killed.then_some("--drain")).stderr(log))?;
        eprintln!("oncebox pid {} at http://{}", process.pid(), self.address);
        Ok(process)
    }

    fn command(&self, subcommand: &str) -> Result<Command> {
        let binary =
            self.site.options.oncebox.as_deref().or(option_env!("CARGO_BIN_EXE_oncebox").map(Path::new));
        let mut command = Command::new(std::path::absolute(binary.ok_or("set ONCEBOX_BIN")?)?);
        command.args([subcommand, "-c", "oncebox.yaml"]).current_dir(&self.dir).env_remove("RUST_LOG");
        Ok(command)
    }

    pub fn wait_for_shards(&self, process: &mut Process) -> Result<()> {
        wait_for_count("running shards", u64::MAX, || {
            process.check_running()?;
            let [running, replayed] =
                self.metrics([r#"oncebox_shards{state="running"}"#, "oncebox_replayed_records_total"]);
            // A long replay is progress too.
            Ok(if running == self.partitions as u64 { u64::MAX } else { replayed })
        })
    }

    /// For each prefix, the sum of its series; 0 while the instance does not answer.
    pub fn metrics<const N: usize>(&self, prefixes: [&str; N]) -> [u64; N] {
        let text = self.get("/metrics").unwrap_or_default();
        prefixes.map(|prefix| {
            let series = text.lines().filter(|line| line.starts_with(prefix));
            series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum::<f64>() as u64
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn running_shards(&self) -> u64 {
        self.metrics([r#"oncebox_shards{state="running"}"#])[0]
    }

    /// How many seconds the command takes. Fails unless it succeeds, and prints at least this many lines.
    pub fn time(&self, subcommand: &str, arguments: &[&str], lines: u64) -> Result<f64> {
        let (began, output) =
            (std::time::Instant::now(), self.command(subcommand)?.args(arguments).output()?);
        let (took, printed) = (began.elapsed(), String::from_utf8_lossy(&output.stdout));
        if !output.status.success() || (printed.lines().count() as u64) < lines {
            let error = String::from_utf8_lossy(&output.stderr);
            return Err(format!("`{subcommand}` failed or printed too little: {printed:.1000}{error}").into());
        }
        Ok(took.as_secs_f64())
    }

    /// Writes a file beside the config.
    pub fn save(&self, name: &str, contents: &str) -> Result<()> {
        Ok(fs::write(self.dir.path().join(name), contents)?)
    }

    pub fn receipts(&self) -> u64 {
        self.metrics(["oncebox_receipts{"])[0]
    }

    /// The median time in ms of these requests, each of which must find an event.
    pub fn find(&self, paths: impl Iterator<Item = String>) -> Result<f64> {
        let mut times = Vec::new();
        for path in paths {
            let began = std::time::Instant::now();
            let found: Value = serde_json::from_str(&self.get(&path)?)?;
            if found["events"][0].is_null() {
                return Err(format!("{path} found nothing").into());
            }
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
        times.sort_by(f64::total_cmp);
        Ok(times[times.len() / 2])
    }

    /// The IDs of the events whose operation is in this state.
    pub fn events_that_are(&self, state: &str) -> Result<Vec<String>> {
        let output =
            self.command("list")?.args(["--json", "--limit", "100000", "--state", state]).output()?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into_owned().into());
        }
        let rows = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
        rows.map(|row| Ok(row?["event_id"].as_str().ok_or("a row with no event ID")?.to_owned())).collect()
    }

    fn get(&self, path: &str) -> Result<String> {
        Ok(self.http.get(format!("http://{}{path}", self.address)).send()?.error_for_status()?.text()?)
    }

    pub fn ledger(&self) -> PathBuf {
        self.dir.path().join("data/ledger")
    }

    pub fn ledger_bytes(&self) -> Result<u64> {
        Ok(bytes_on_disk(&self.ledger())?)
    }

    pub fn journal_records(&self) -> Result<i64> {
        self.site.kafka.records_in(&format!("_oncebox.{}.{}", self.name, self.topic), self.partitions)
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        let _ = fs::copy(self.dir.path().join("log"), self.site.options.out.join("oncebox.log"));
        self.site.kafka.delete_topics(|topic| self.is_first_instance && topic.contains(&self.name));
    }
}

fn bytes_on_disk(path: &Path) -> std::io::Result<u64> {
    match path.is_dir() {
        // sled may delete a file between the listing and the question.
        true => fs::read_dir(path)?.map(|entry| Ok(bytes_on_disk(&entry?.path()).unwrap_or(0))).sum(),
        false => Ok(path.metadata()?.blocks() * 512),
    }
}
