//! A Postgres server for one test, with TLS, passwords and client certificates.

use std::{
    fs::{self, File, Permissions},
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Output},
};

use tempfile::TempDir;

use crate::support::*;

const RULES: &str = "host all postgres 127.0.0.1/32 trust
hostssl all app 127.0.0.1/32 scram-sha-256
hostssl all client 127.0.0.1/32 cert
";

pub struct Server {
    process: Child,
    port: ReservedPort,
    _dir: TempDir,
}

impl Server {
    pub fn start(certificates: &Certificates) -> Self {
        let (dir, port) = (TempDir::with_prefix("oncebox-postgres-").unwrap(), ReservedPort::default());
        let (owner, programs, data) = (owner(), programs(), dir.path().join("data"));
        let give = |path: &Path| chown(path, Some(owner.0), Some(owner.1)).unwrap();
        let program = |name: &str| {
            let mut command = Command::new(programs.join(name));
            command.uid(owner.0).gid(owner.1).current_dir(dir.path()).arg("-D").arg(&data);
            command
        };
        give(dir.path());
        printed(
            program("initdb")
                .args("-U postgres -A trust -E UTF8 --locale C --no-sync".split(' '))
                .output()
                .unwrap(),
        );
        fs::write(data.join("pg_hba.conf"), RULES).unwrap();
        for (from, to) in [("server.pem", "server.crt"), ("server.key", "server.key"), ("ca.pem", "ca.pem")] {
            fs::copy(certificates.path(from), data.join(to)).unwrap();
            fs::set_permissions(data.join(to), Permissions::from_mode(0o600)).unwrap();
            give(&data.join(to));
        }
        let settings =
            "listen_addresses=127.0.0.1 unix_socket_directories= ssl=on ssl_ca_file=ca.pem fsync=off";
        let process = program("postgres")
            .args(["-p", &port.address().port().to_string()])
            .args(settings.split(' ').flat_map(|setting| ["-c", setting]))
            .stderr(File::create(dir.path().join("log")).unwrap())
            .spawn();
        let log = dir.path().join("log");
        let mut server = Self { process: process.unwrap(), port, _dir: dir };
        wait_until("Postgres to answer", || {
            assert_eq!(server.process.try_wait().unwrap(), None, "{}", fs::read_to_string(&log).unwrap());
            server.psql("select 1").status.success()
        });
        server
    }

    pub fn port(&self) -> u16 {
        self.port.address().port()
    }

    pub fn sql(&self, statement: &str) -> String {
        printed(self.psql(statement))
    }

    fn psql(&self, statement: &str) -> Output {
        let url = format!("postgres://postgres@{}/postgres", self.port.address());
        Command::new("psql").args(["-XqAt", "-d", &url, "-c", statement]).output().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            // SAFETY: no memory is involved, and a child that has not been reaped still owns its pid.
            unsafe { libc::kill(self.process.id() as libc::pid_t, libc::SIGQUIT) };
            let _ = self.process.wait();
        }
    }
}

/// The user and group to run as. Postgres refuses to run as root.
pub fn owner() -> (u32, u32) {
    let id = |args: &[&str]| printed(Command::new("id").args(args).output().unwrap()).parse().unwrap();
    match id(&["-u"]) {
        0 => (id(&["-u", "postgres"]), id(&["-g", "postgres"])),
        user => (user, id(&["-g"])),
    }
}

/// Found as `tests/stack/stack` finds them.
fn programs() -> PathBuf {
    let search = "command -v initdb || find /usr/lib/postgresql -name initdb | sort -V | tail -n 1";
    let initdb = PathBuf::from(printed(Command::new("sh").args(["-c", search]).output().unwrap()));
    initdb.parent().expect("the Postgres server programs are installed").to_owned()
}

#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
