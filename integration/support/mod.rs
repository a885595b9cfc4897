//! What the tests share: a running server, Kafka topics, services and waiting.

mod cluster;
mod http;
mod server;
mod stand_in;
mod table;
mod topic;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

pub use cluster::{Cluster, ETCD_PORT};
pub use http::Reply;
pub use server::Server;
pub use stand_in::stand_in;
pub use table::Table;
pub use topic::{BROKERS, Record, Topic};

/// Long enough for a loaded machine: only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// A path below the root of the repository.
pub fn project_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(relative)
}

/// The binary under test: the one just built, or the one that `GAMAY_BINARY` names, such as an installed release.
pub fn gamay() -> Command {
    Command::new(std::env::var_os("GAMAY_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_gamay").into()))
}

/// Starts a service of `scripts/service`, unless it runs already.
pub fn service(name: &str) {
    run(Command::new(project_path("scripts/service")).args(["up", name]));
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A name that no other test or run uses, fit for a topic, a database or a replication slot.
pub fn unique_name(prefix: &str) -> String {
    format!("{prefix}_{:016x}", rand::random::<u64>())
}

/// Tries until `attempt` succeeds. Its last error says what was seen instead.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(seen) if start.elapsed() > PATIENCE => panic!("gave up waiting: {seen}"),
            Err(_) => std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(5), PATIENCE / 200)),
        }
    }
}

/// Waits until `observe` returns `expected`.
#[track_caller]
pub fn eventually_eq<T: PartialEq + Debug>(mut observe: impl FnMut() -> T, expected: T) {
    eventually(|| match observe() {
        seen if seen == expected => Ok(()),
        seen => Err(format!("expected {expected:?}\n but saw {seen:?}")),
    })
}
