use std::path::PathBuf;

use ferrule_testkit::{Kafka, Program, Worker, newest_java, tool};

use crate::distance::Distance;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Ferrule,
    Installed,
    Tuned,
    Baseline,
}

/// What `kafka-run-class.sh` and `connect-standalone.sh` pass.
const INSTALLED_JVM: &[&str] = &[
    "-Xms256M",
    "-Xmx2G",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
];
const TUNED_JVM: &[&str] = &["-Xms2G", "-Xmx2G", "-XX:+UseParallelGC"];
const TUNED_CLIENTS: [(&str, &str); 8] = [
    ("producer.batch.size", "524288"),
    ("producer.linger.ms", "10"),
    ("producer.enable.idempotence", "true"),
    ("producer.max.in.flight.requests.per.connection", "5"),
    ("producer.send.buffer.bytes", "-1"),
    ("consumer.max.poll.records", "5000"),
    ("consumer.max.partition.fetch.bytes", "8388608"),
    ("consumer.receive.buffer.bytes", "-1"),
];

/// With `make bench BASELINE=PATH`, Ferrule runs beside that build of itself instead of beside Connect.
pub fn baseline() -> Option<PathBuf> {
    std::env::var_os("FERRULE_BENCH_BASELINE").filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// With `make bench ALONE=1`, Ferrule runs with no peer, as for a profile.
fn is_alone() -> bool {
    std::env::var_os("FERRULE_BENCH_ALONE").is_some_and(|value| !value.is_empty())
}

impl Contender {
    pub fn title(self) -> &'static str {
        match self {
            Self::Ferrule => "Ferrule",
            Self::Installed => "Connect as installed",
            Self::Tuned => "Connect tuned",
            Self::Baseline => "Baseline",
        }
    }

    /// Lists all but the one that matters only for memory.
    pub fn for_speed() -> Vec<Self> {
        Self::all().iter().copied().filter(|contender| *contender != Self::Installed).collect()
    }

    /// Tuned Connect has a fixed heap, so memory is compared with Connect as installed.
    pub fn for_memory() -> Vec<Self> {
        Self::all().iter().copied().filter(|contender| *contender != Self::Tuned).collect()
    }

    /// Ferrule comes first.
    pub fn all() -> &'static [Self] {
        if is_alone() {
            &[Self::Ferrule]
        } else if baseline().is_some() {
            &[Self::Ferrule, Self::Baseline]
        } else {
            &[Self::Ferrule, Self::Installed, Self::Tuned]
        }
    }

    /// The worker is not yet started. Ferrule has its default settings, and an empty cache.
    pub fn worker(self, kafka: Option<&Kafka>) -> Worker {
        let ferrule = |binary| Worker::new(Program::Ferrule(binary), &[("cache.dir", "cache")]);
        let connect = |flags| Program::Connect { java: newest_java(), flags };
        let mut worker = match self {
            Self::Ferrule => ferrule(env!("CARGO_BIN_EXE_ferrule").into()),
            Self::Baseline => ferrule(baseline().expect("BASELINE is set")),
            Self::Installed => Worker::new(connect(INSTALLED_JVM), &[]),
            Self::Tuned => Worker::new(connect(TUNED_JVM), &TUNED_CLIENTS),
        };
        if let Some(kafka) = kafka {
            worker.set("bootstrap.servers", &kafka.address);
        }
        worker
    }

    /// `plugins` names the folder in which Connect finds its connectors.
    pub fn worker_with(self, kafka: &Kafka, distance: Distance, plugins: &str) -> Worker {
        let mut worker = self.worker(None);
        worker.set("bootstrap.servers", &distance.address_of(kafka));
        if matches!(self, Self::Installed | Self::Tuned) {
            worker.set("plugin.path", tool(plugins).to_str().unwrap());
        }
        worker
    }
}
