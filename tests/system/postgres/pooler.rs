//! Through PgBouncer in transaction mode, where each transaction may get another server connection.

use std::{
    os::unix::process::CommandExt,
    process::{Child, Command},
};

use tempfile::NamedTempFile;

use super::{link::*, *};

struct PgBouncer {
    process: Child,
    port: ReservedPort,
    _settings: NamedTempFile,
}

impl PgBouncer {
    /// It has three connections to the server, and takes them in turn.
    fn start(database: &Database) -> Self {
        let (port, settings) = (ReservedPort::default(), NamedTempFile::new().unwrap());
        let (name, server_port) = (&database.name, Stack::shared().setting("postgres_port"));
        let text = format!(
            "[databases]\n{name} = host=127.0.0.1 port={server_port} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\nauth_type = any\n\
             pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n",
            port.address().port()
        );
        fs::write(&settings, text).unwrap();
        let (user, group) = server::owner();
        std::os::unix::fs::chown(&settings, Some(user), Some(group)).unwrap();
        let mut command = Command::new("pgbouncer");
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        let process = command.uid(user).gid(group).arg("--quiet").arg(settings.path()).spawn();
        let pooler = Self { process: process.expect("pgbouncer is installed"), port, _settings: settings };
        wait_until("PgBouncer to listen", || std::net::TcpStream::connect(pooler.port.address()).is_ok());
        pooler
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[test]
fn rows_happen_once_through_a_pooler_and_no_attempt_fails_for_its_sake() {
    const EVENTS: u64 = 200;
    let database = Database::new();
    database.sql("create table batched (n int)");
    let pooler = PgBouncer::start(&database);
    let lose_some_replies = |earlier: usize| (earlier % 50 == 49).then_some(Cut::AfterCommit);
    let link = Link::start(pooler.port.address().to_string(), lose_some_replies);
    let target = json!({ "idempotency": "transactional", "concurrency": 8 });
    let batched = sql("insert into batched values ($1)", json!(["{{ event.payload.n }}"]));
    let batched = with(batched, json!({ "outputs": null, "batch": { "size": 10, "wait": "20ms" } }));
    let mut oncebox = instance(
        json!({ "db": postgres(&database.url_at(&link.address), target) }),
        [insert_paid(), batched],
    );
    run(&mut oncebox, events(0..EVENTS, EVENTS));

    for table in ["paid", "batched"] {
        let rows = database.sql(&format!("select count(*), count(distinct n) from {table}"));
        assert_eq!(rows, format!("{EVENTS}|{EVENTS}"), "{table}");
    }
    assert_eq!(count(&oncebox.status(), "/operations/succeeded"), 2 * EVENTS);
    let log = oncebox.log();
    assert!(log.contains("at COMMIT"), "no reply was lost");
    assert!(!log.contains("SQLSTATE"), "{log}");
}
