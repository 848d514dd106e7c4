//! The files of `connectors/` in a real database, read by real Debezium in a Connect worker of the test's own.

use std::{
    fs::{self, File},
    ops::Range,
    process::{Child, Command, Output},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

pub const PASSWORD: &str = "change-me";

pub fn shipped(file: &str) -> String {
    fs::read_to_string(repository_file(&format!("connectors/{file}"))).unwrap()
}

/// What a script of `tests/stack` becomes.
struct Server {
    process: Child,
    port: ReservedPort,
    dir: TempDir,
}

impl Server {
    fn start(script: &str, options: &[String]) -> Self {
        let (dir, port) = (TempDir::with_prefix("oncebox-server-").unwrap(), ReservedPort::default());
        let log = File::create(dir.path().join("log")).unwrap();
        let mut command = Command::new(repository_file(&format!("tests/stack/{script}")));
        command.arg(dir.path()).arg(port.address().port().to_string()).args(options);
        Self { process: command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap(), port, dir }
    }

    fn wait_until(&mut self, mut answers: impl FnMut(u16) -> bool) {
        wait_until("a server to answer", || {
            let log = || fs::read_to_string(self.dir.path().join("log")).unwrap();
            assert_eq!(self.process.try_wait().unwrap(), None, "{}", log());
            answers(self.port.address().port())
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// With the shipped table, grants and purge.
pub struct Database {
    /// Else it is on the stack's Postgres, whose roles are shared and so get the database's name after theirs.
    mariadb: Option<Server>,
    /// Also the aggregate type.
    pub name: String,
    pub port: u16,
}

impl Database {
    pub fn postgres(name: &str) -> Self {
        let stack = Stack::shared();
        stack.up("postgres");
        stack.sql("postgres", &format!("create database {name}"));
        stack.sql("postgres", &format!("alter database {name} set timezone = 'Asia/Tokyo'"));
        let database =
            Self { mariadb: None, name: name.into(), port: stack.setting("postgres_port").parse().unwrap() };
        let mut grants = shipped("postgres-grants.sql");
        for role in ["debezium", "oncebox_verify"] {
            grants = grants.replace(role, &database.user(role));
        }
        database.sql(&[shipped("postgres.sql"), grants, shipped("postgres-purge.sql")].concat());
        database
    }

    pub fn mariadb(name: &str, options: &[String]) -> Self {
        let mut server = Server::start("mariadb", options);
        server.wait_until(|port| mariadb(port, "mysql", "create database shop").status.success());
        let database = Self { port: server.port.address().port(), mariadb: Some(server), name: name.into() };
        database.sql(&["mysql.sql", "mysql-grants.sql", "mysql-purge.sql"].map(shipped).concat());
        database
    }

    pub fn is_mysql(&self) -> bool {
        self.mariadb.is_some()
    }

    pub fn user(&self, role: &str) -> String {
        if self.is_mysql() { role.to_owned() } else { format!("{role}_{}", self.name) }
    }

    /// For `verify`.
    pub fn url(&self) -> String {
        let (scheme, database) = if self.is_mysql() { ("mysql", "shop") } else { ("postgres", &*self.name) };
        format!("{scheme}://{}:{PASSWORD}@127.0.0.1:{}/{database}", self.user("oncebox_verify"), self.port)
    }

    pub fn try_sql(&self, statements: &str) -> Output {
        if self.is_mysql() {
            return mariadb(self.port, "shop", statements);
        }
        let url = format!("postgres://postgres@127.0.0.1:{}/{}", self.port, self.name);
        Command::new("psql").args(["-XqAt", "-d", &url, "-c", statements]).output().unwrap()
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        let output = self.try_sql(statements);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// The rows of `events(numbers, 7)`, made at the time that this SQL gives.
    pub fn insert(&self, numbers: Range<u64>, created: &str) {
        let row = |n| {
            let (id, key) = (event_id(n), format!("key-{}", n % 7));
            let payload = json!({ "n": n, "key": key, "note": "Zoë 🎁" });
            format!("('{id}', '{}', '{key}', 'OrderPaid', '{payload}', {created})", self.name)
        };
        for rows in numbers.map(row).collect::<Vec<_>>().chunks(500) {
            self.sql(&format!("insert into outbox values {}", rows.join(",")));
        }
    }
}

fn mariadb(port: u16, database: &str, statements: &str) -> Output {
    let flags = "--no-defaults -h127.0.0.1 -uroot -N --default-character-set=utf8mb4".split(' ');
    let mut client = Command::new("mariadb");
    client
        .args(flags)
        .args([&format!("-P{port}"), database, "-e", statements])
        .output()
        .expect("MariaDB is installed")
}

pub struct Debezium<'a> {
    worker: Server,
    database: &'a Database,
    /// Also its slot's name.
    pub connector: String,
}

impl<'a> Debezium<'a> {
    pub fn start(database: &'a Database) -> Self {
        let mut worker = Server::start("worker", &[]);
        let health = |port| http("GET", &format!("http://127.0.0.1:{port}/health"), None);
        worker.wait_until(|port| health(port).is_some_and(|answer| answer.status == 200));
        Self { worker, database, connector: String::new() }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.worker.port.address())
    }

    /// A new connector, with no offsets. Returns once it streams.
    pub fn register(&mut self, changes: Value) {
        self.connector = unique("connector");
        let (database, name) = (self.database, &self.connector);
        let (file, own, streams) = match database.is_mysql() {
            true => (
                "mysql.json",
                json!({
                    "connector.class": "io.debezium.connector.mariadb.MariaDbConnector",
                    "database.server.id": fastrand::u16(2..).to_string(),
                    "schema.history.internal.kafka.bootstrap.servers": Stack::shared().setting("brokers"),
                    "schema.history.internal.kafka.topic": name,
                }),
                "select 1 from information_schema.processlist where command = 'Binlog Dump'".to_owned(),
            ),
            false => (
                "postgres.json",
                json!({
                    "database.dbname": database.name,
                    "database.user": database.user("debezium"),
                    "publication.autocreate.mode": "disabled",
                    "slot.name": name,
                    "heartbeat.interval.ms": "200",
                }),
                format!(
                    "select 1 from pg_stat_replication join pg_replication_slots on pid = active_pid
                     where slot_name = '{name}' and state = 'streaming'"
                ),
            ),
        };
        let mut config = serde_json::from_str::<Value>(&shipped(file)).unwrap()["config"].take();
        let place = json!({ "database.hostname": "127.0.0.1", "database.port": database.port.to_string(), "topic.prefix": name });
        [own, place, changes].into_iter().for_each(|changes| merge(&mut config, changes));
        let url = format!("{}/connectors/{name}", self.url());
        let answer = http("PUT", &format!("{url}/config"), Some(&config));
        assert!(answer.as_ref().is_some_and(|answer| answer.status < 300), "{answer:?}");
        wait_until("Debezium to stream", || {
            let status = http("GET", &format!("{url}/status"), None).unwrap().body;
            assert!(!status.contains("FAILED"), "{status}");
            !database.sql(streams.as_str()).is_empty()
        });
    }

    /// Deletes the connector, and with it the place that it had in the database's log.
    pub fn lose_its_place(&self) {
        let answer = http("DELETE", &format!("{}/connectors/{}", self.url(), self.connector), None);
        assert_eq!(answer.map(|answer| answer.status), Some(204));
        if self.database.is_mysql() {
            // The server notices a closed connection only when it next has something to send.
            wait_until("the binlog's reader to go", || {
                let readers = "flush binary logs; select 1 from information_schema.processlist where command = 'Binlog Dump'";
                self.database.sql(readers).is_empty()
            });
        } else {
            wait_until("the slot's release", || self.drop_slot());
        }
    }

    fn drop_slot(&self) -> bool {
        let slots = format!("pg_replication_slots where slot_name = '{}'", self.connector);
        self.database
            .try_sql(&format!("select pg_drop_replication_slot(slot_name) from {slots}"))
            .status
            .success()
    }
}

impl Drop for Debezium<'_> {
    /// The stack has few slots.
    fn drop(&mut self) {
        let _ = self.worker.process.kill().and_then(|()| self.worker.process.wait());
        let _ = self.database.is_mysql() || (0..100).any(|_| self.drop_slot());
    }
}
