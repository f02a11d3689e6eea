use ferrule_testkit::{Kafka, Program, Worker, newest_java};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Ferrule,
    Installed,
    Tuned,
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

impl Contender {
    pub const ALL: [Self; 3] = [Self::Ferrule, Self::Installed, Self::Tuned];

    /// Not yet started. Ferrule has its default settings, and an empty cache.
    pub fn worker(self, kafka: Option<&Kafka>) -> Worker {
        let connect = |flags| Program::Connect { java: newest_java(), flags };
        let mut worker = match self {
            Self::Ferrule => {
                Worker::new(Program::Ferrule(env!("CARGO_BIN_EXE_ferrule").into()), &[("cache.dir", "cache")])
            }
            Self::Installed => Worker::new(connect(INSTALLED_JVM), &[]),
            Self::Tuned => Worker::new(connect(TUNED_JVM), &TUNED_CLIENTS),
        };
        if let Some(kafka) = kafka {
            worker.set("bootstrap.servers", &kafka.address);
        }
        worker
    }
}
