//! An outbox table in real Postgres, read by real Debezium, both set up from `connectors/`.

use std::{fs, ops::Range, sync::Once};

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use serde_json::{Value, json};

use super::{Scene, Stack, http, repository_file, unique, wait_for, wait_until};

/// A test that kills Connect has it to itself.
static CONNECT: RwLock<()> = RwLock::new(());

enum Turn {
    Shared { _guard: RwLockReadGuard<'static, ()> },
    Alone { _guard: RwLockWriteGuard<'static, ()> },
}

/// Drop it once Kafka has its rows, so that other tests get their turn with Connect.
pub struct Outbox {
    stack: &'static Stack,
    /// Of the database and the aggregate type.
    name: String,
    /// Also the name of its replication slot.
    connector: String,
    /// In place of the usual name of its topics.
    route: Option<String>,
    turn: Turn,
}

impl Outbox {
    /// Its rows go to the scene's topic.
    pub fn new(scene: &Scene) -> Self {
        Self::start(scene, Turn::Shared { _guard: CONNECT.read() })
    }

    /// For a test that kills Connect.
    pub fn alone(scene: &Scene) -> Self {
        Self::start(scene, Turn::Alone { _guard: CONNECT.write() })
    }

    fn start(scene: &Scene, turn: Turn) -> Self {
        static SERVICES: Once = Once::new();
        let stack = Stack::shared();
        SERVICES.call_once(|| ["postgres", "connect"].into_iter().for_each(|service| stack.up(service)));
        stack.sql("postgres", &format!("create database {}", scene.name));
        stack.sql(&scene.name, &fs::read_to_string(repository_file("connectors/postgres.sql")).unwrap());
        let outbox =
            Self { stack, name: scene.name.clone(), connector: unique("connector"), route: None, turn };
        outbox.register();
        outbox
    }

    /// The rows that `events` with these arguments stands for, in one transaction.
    pub fn insert(&self, numbers: Range<u64>, keys: u64) {
        let (name, first, last) = (&self.name, numbers.start, numbers.end - 1);
        let statement = format!(
            "insert into outbox (id, aggregatetype, aggregateid, type, payload)
             select ('00000000-0000-4000-8000-' || lpad(n::text, 12, '0'))::uuid, '{name}', key, 'OrderPaid',
                    jsonb_build_object('n', n, 'key', key)
             from generate_series({first}, {last}) n, concat('key-', n % {keys}) key order by n"
        );
        self.stack.sql(name, &statement);
    }

    /// SIGKILL, then a start. Connect has stored no offsets, so it sends every row again.
    pub fn crash_connect(&self) {
        assert!(matches!(self.turn, Turn::Alone { .. }), "only Outbox::alone may kill Connect");
        self.stack.kill("connect");
        self.stack.up("connect");
    }

    /// Replaces the connector with one that has no offsets and no slot, and so reads the whole table.
    pub fn snapshot_again(&mut self) {
        self.unregister();
        self.connector = unique("connector");
        self.register();
    }

    /// The same, with the connector's route edited.
    pub fn snapshot_to(&mut self, route: &str) {
        self.route = Some(route.to_owned());
        self.snapshot_again();
    }

    /// Returns once the snapshot is over, so that later rows arrive in commit order.
    fn register(&self) {
        let file = fs::read(repository_file("connectors/postgres.json")).unwrap();
        let mut config = serde_json::from_slice::<Value>(&file).unwrap()["config"].take();
        for (setting, value) in [
            ("database.hostname", "127.0.0.1"),
            ("database.port", self.stack.setting("postgres_port")),
            ("database.dbname", &self.name),
            ("topic.prefix", &self.connector),
            ("slot.name", &self.connector),
        ] {
            config[setting] = json!(value);
        }
        if let Some(route) = &self.route {
            config["transforms.outbox.route.topic.replacement"] = json!(route);
        }
        // Connect answers 409 or 500 while it rebalances.
        let put = || http("PUT", &self.url("/config"), Some(&config));
        let answer = wait_for("Connect to answer", || put().filter(|answer| !busy(answer.status)));
        assert!(answer.status < 300, "registering the connector: {answer:?}");
        let streaming = format!(
            "select state from pg_stat_replication join pg_replication_slots on pid = active_pid
             where slot_name = '{}'",
            self.connector
        );
        wait_until("Debezium to stream", || {
            let status =
                http("GET", &self.url("/status"), None).map(|answer| answer.body).unwrap_or_default();
            assert!(!status.contains("FAILED"), "the connector failed: {status}");
            self.stack.sql("postgres", &streaming) == "streaming"
        });
    }

    /// Returns once the connector has let go of its slot.
    fn unregister(&self) {
        let delete = || http("DELETE", &self.url(""), None);
        wait_until("the connector's deletion", || delete().is_some_and(|answer| !busy(answer.status)));
        let drop_slot = format!("select pg_drop_replication_slot('{}')", self.connector);
        wait_until("the slot's release", || self.stack.try_run(&["psql", "-c", &drop_slot]).status.success());
    }

    fn url(&self, rest: &str) -> String {
        format!("{}/connectors/{}{rest}", self.stack.setting("connect"), self.connector)
    }
}

fn busy(status: u16) -> bool {
    status == 409 || status >= 500
}

impl Drop for Outbox {
    fn drop(&mut self) {
        // Waiting can panic, and a second panic would abort every other test.
        if std::thread::panicking() {
            http("DELETE", &self.url(""), None);
        } else {
            self.unregister();
        }
    }
}
