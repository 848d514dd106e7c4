//! What tests on real processes share. Everything here blocks, panics on failure and stays on loopback.

mod certificates;
pub mod check;
#[path = "../checkers/mod.rs"]
pub mod checkers;
mod http;
mod instance;
pub mod jobs;
mod kafka;
mod nginx;
mod outbox;
mod peers;
mod port;
mod receiver;
mod scene;
mod stack;
mod tinyproxy;
mod wait;

use std::{
    io::Write,
    path::{Path, PathBuf},
};

pub use self::{
    certificates::*, http::*, instance::*, kafka::*, nginx::*, outbox::*, peers::*, port::*, receiver::*,
    scene::*, stack::*, tinyproxy::*, wait::*,
};

/// A name that no other test or earlier run has used, valid for a topic, group, database or slot.
pub fn unique(label: &str) -> String {
    format!("{label}_{:08x}", fastrand::u32(..))
}

pub fn repository_file(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

pub fn copy_files(from: &Path, to: &Path) {
    for file in files_under(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::copy(file, copy).unwrap();
    }
}

/// Prints a test's figures even when it passes, by going round the test runner's capture.
pub fn report(figures: impl std::fmt::Display) {
    let test = std::thread::current().name().unwrap_or("test").to_owned();
    std::io::stderr().write_all(format!("{test}: {figures}\n").as_bytes()).unwrap();
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: std::sync::LazyLock<tokio::runtime::Runtime> =
        std::sync::LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    RUNTIME.block_on(future)
}
