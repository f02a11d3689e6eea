//! Starts Ferrule, Kafka and Kafka Connect on loopback, for tests and benchmarks.

mod database;
mod folders;
mod kafka;
mod lake;
mod logins;
mod mongodb;
mod opensearch;
mod pki;
mod process;
mod registry;
mod relay;
mod rest;
mod vectors;
mod worker;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use database::{Database, Engine};
pub use folders::{scratch, target_dir};
pub use kafka::{Broker, Kafka, Route};
pub use lake::{Lake, without_aws_identity};
pub use logins::{Kdc, TokenServer};
pub use mongodb::MongoDb;
pub use opensearch::OpenSearch;
pub use pki::Pki;
pub use process::{Process, Usage};
pub use registry::Apicurio;
pub use relay::Relay;
pub use rest::{Answer, Rest, basic};
pub use rustix::process::Signal;
pub use vectors::{Chroma, Embedder};
pub use worker::{Program, Worker};

/// This is long enough for a busy machine, and only a failing test waits so long.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Polls until `check` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    let mut pause = Duration::from_millis(2);
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}

/// Polls until `actual` gives `expected`, and otherwise fails with the last that it gave.
#[track_caller]
pub fn wait_eq<A: PartialEq<E> + std::fmt::Debug, E: std::fmt::Debug>(mut actual: impl FnMut() -> A, expected: E) {
    let started = Instant::now();
    let last =
        wait_for("a value", || Some(actual()).filter(|now| *now == expected || started.elapsed() > PATIENCE / 2));
    assert!(last == expected, "expected {expected:.3000?}, got {last:.3000?}");
}

/// The port lies below the range that the kernel gives to clients, and is never the same twice.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidates =
        std::iter::repeat_with(|| 10_000 + (std::process::id() * 500 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000);
    candidates.map(|port| port as u16).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// Finds a tool that `scripts/setup-servers` has installed.
pub fn tool(name: &str) -> PathBuf {
    let path = tools().join(chosen_version(name).map_or(name.into(), |version| format!("{name}-{version}")));
    assert!(path.exists(), "{} is missing. Run this through make, which installs it", path.display());
    path
}

/// `make test-versions` runs tests on other versions of the servers, which it lists as in `kafka-3.9 mysql-8.0`.
pub fn chosen_version(server: &str) -> Option<String> {
    let chosen = std::env::var("FERRULE_TEST_VERSIONS").ok()?;
    chosen.split_whitespace().find_map(|one| one.strip_prefix(server)?.strip_prefix('-')).map(String::from)
}

fn tools() -> PathBuf {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let cache = || variable("XDG_CACHE_HOME").unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache"));
    variable("FERRULE_TOOLS").unwrap_or_else(|| cache().join("ferrule/tools"))
}

/// Runs a command that must succeed.
#[track_caller]
pub fn output_of(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [out, errors] = [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    assert!(output.status.success(), "{command:?} failed: {out}{errors}");
    out
}

/// Later pairs win, as in any properties file.
pub fn write_properties(path: &Path, pairs: &[(String, String)]) {
    std::fs::write(path, pairs.iter().map(|(key, value)| format!("{key}={value}\n")).collect::<String>()).unwrap();
}

pub fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

/// Runs a class on the given JVM, with Kafka's class path and logging.
fn java(program: &Path, flags: &[&str], main_class: &str) -> std::process::Command {
    let mut command = std::process::Command::new(program);
    command.args(flags).args(["-Duser.timezone=UTC", "-Dfile.encoding=UTF-8", "-Dorg.apache.logging.log4j.level=WARN"]);
    command.arg("-cp").arg(tool("kafka").join("*")).arg(main_class);
    command
}

/// The JDK that `make bench` and `make test-full` install, if they could.
pub fn newest_java() -> PathBuf {
    Some(tools().join("jdk/bin/java")).filter(|java| java.exists()).unwrap_or_else(|| "java".into())
}

/// These flags make a JVM quick to start, which matters more in tests than top speed.
pub const QUICK_JVM: &[&str] = &["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx1G"];
