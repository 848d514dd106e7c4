//! A real Prometheus with the repository's config and rules, on a loopback port.

use std::process::{Child, Command};

use tempfile::TempDir;

use super::*;

pub struct Prometheus {
    process: Child,
    port: ReservedPort,
    dir: TempDir,
}

impl Prometheus {
    pub fn scraping(oncebox: &Instance) -> Self {
        let (dir, port) = (TempDir::with_prefix("oncebox-prometheus-").unwrap(), ReservedPort::default());
        let mut config = yaml("dashboards/prometheus/prometheus.yml");
        config["global"] = json!({ "scrape_interval": "500ms", "evaluation_interval": "500ms" });
        config["scrape_configs"][0]["static_configs"][0]["targets"] = json!([oncebox.address()]);
        fs::write(dir.path().join("prometheus.yml"), config.to_string()).unwrap();
        fs::copy(repository_file("dashboards/prometheus/alerts.yml"), dir.path().join("alerts.yml")).unwrap();
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=warn"]);
        command.arg(format!("--web.listen-address={}", port.address())).current_dir(dir.path());
        command.stderr(fs::File::create(dir.path().join("log")).unwrap());
        Self { process: command.spawn().expect("prometheus, from the package of that name"), port, dir }
    }

    /// Each series' labels and value. Nothing while it starts.
    pub fn query(&self, query: &str) -> Vec<(Value, f64)> {
        let url = format!("http://{}/api/v1/query", self.port.address());
        let url = reqwest::Url::parse_with_params(&url, [("query", query)]).unwrap();
        let Some(answer) = http("GET", url.as_str(), None).filter(|answer| answer.status != 503) else {
            return Vec::new();
        };
        assert_eq!(answer.status, 200, "{query}: {}", answer.body);
        let answer: Value = serde_json::from_str(&answer.body).unwrap();
        let value = |series: &Value| series["value"][1].as_str().unwrap().parse().unwrap();
        items(&answer["data"]["result"]).map(|series| (series["metric"].clone(), value(series))).collect()
    }

    #[track_caller]
    pub fn wait_for_sum(&self, query: &str, expected: usize) {
        let sum = || self.query(query).into_iter().map(|(_, value)| value).reduce(|a, b| a + b);
        wait_until(&format!("{query} to be {expected}; it was {:?}", sum()), || {
            sum() == Some(expected as f64)
        });
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!(
                "--- Prometheus\n{}",
                fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
            );
        }
    }
}
