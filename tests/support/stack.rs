//! Drives `tests/stack/stack`.

use std::{
    collections::HashMap,
    ops::Deref,
    process::{Command, Output},
    sync::LazyLock,
};

use parking_lot::Mutex;

use super::{Kafka, instance::last_lines, repository_file};

pub struct Stack {
    variables: Vec<(&'static str, String)>,
    settings: HashMap<String, String>,
}

impl Stack {
    /// The stack that tests share, with Kafka up. It is left running for the next run.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Stack> = LazyLock::new(|| {
            let stack = Stack::with(Vec::new());
            stack.up("kafka");
            stack
        });
        &SHARED
    }

    fn with(variables: Vec<(&'static str, String)>) -> Self {
        let mut stack = Self { variables, settings: HashMap::new() };
        let printed = stack.run(&["env"]);
        let pairs = printed.lines().filter_map(|line| line.split_once('='));
        stack.settings = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        stack
    }

    /// One of the values that `stack env` prints.
    pub fn setting(&self, name: &str) -> &str {
        &self.settings[name]
    }

    pub fn kafka(&self) -> Kafka {
        Kafka::new(self.setting("brokers"))
    }

    pub fn up(&self, service: &str) {
        self.run(&["up", service]);
    }

    pub fn kill(&self, service: &str) {
        self.run(&["kill", service]);
    }

    /// The rows, unaligned and without a heading.
    pub fn sql(&self, database: &str, statement: &str) -> String {
        self.run(&["psql", "-At", "-d", database, "-c", statement]).trim().to_owned()
    }

    fn run(&self, args: &[&str]) -> String {
        let output = self.try_run(args);
        assert!(output.status.success(), "stack {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub(super) fn try_run(&self, args: &[&str]) -> Output {
        let mut script = Command::new(repository_file("tests/stack/stack"));
        script.envs(self.variables.iter().cloned()).args(args).output().expect("the stack script runs")
    }
}

/// The blocks of ten ports that follow the shared stack's own.
static FREE_SLOTS: Mutex<[bool; 9]> = Mutex::new([true; 9]);

/// A Kafka cluster with its own ID, for one test to break. It is deleted on drop.
pub struct PrivateCluster {
    stack: Stack,
    slot: usize,
}

impl PrivateCluster {
    /// Its brokers, one or three, are the services `kafka-1` to `kafka-3`.
    pub fn start(brokers: u8) -> Self {
        Self::with(vec![("STACK_BROKERS", brokers.to_string())])
    }

    /// One broker with the same cluster ID in every checkout, which a stored journal can name.
    pub fn with_fixed_id() -> Self {
        Self::with(vec![("STACK_BROKERS", "1".to_owned()), ("STACK_ID_PORT", "1".to_owned())])
    }

    fn with(mut variables: Vec<(&'static str, String)>) -> Self {
        let slot = {
            let mut free = FREE_SLOTS.lock();
            let slot = free.iter().position(|free| *free).expect("at most nine private clusters at once");
            free[slot] = false;
            slot
        };
        let shared = Stack::with(Vec::new());
        let port = shared.setting("port").parse::<usize>().unwrap() + 10 * (slot + 1);
        variables.extend([
            ("STACK_PORT", port.to_string()),
            ("STACK_DIR", format!("{}-cluster-{slot}", shared.setting("dir"))),
            ("STACK_LEASE_MS", "3000".to_owned()),
        ]);
        let cluster = Self { stack: Stack::with(variables), slot };
        // An interrupted run may have left one here.
        cluster.run(&["down"]);
        cluster.up("kafka");
        cluster
    }
}

impl Deref for PrivateCluster {
    type Target = Stack;

    fn deref(&self) -> &Stack {
        &self.stack
    }
}

impl Drop for PrivateCluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = std::fs::read_to_string(format!("{}/kafka-1.log", self.setting("dir")));
            eprintln!(
                "--- the end of the first broker's log\n{}",
                last_lines(log.unwrap_or_default().lines(), 100)
            );
        }
        self.try_run(&["down"]);
        FREE_SLOTS.lock()[self.slot] = true;
    }
}
