//! The keys of a worker's properties file, and what happens to a key that is not among them.

use ferrule_model::Error;
use ferrule_model::config::KeyType::{Boolean, Int, List, Long, String as Text};
use ferrule_model::config::{Key, Settings};
use ferrule_sandbox::OdbcDrivers;

use crate::{clients, cluster, keys, rest, spelling};

pub fn worker_keys() -> Vec<Key> {
    let [memory, call_timeout, restart_limit] = keys::limits();
    let mut keys = vec![memory.default(256 << 20), call_timeout.default(10_000), restart_limit.default(3)];
    keys.extend(OdbcDrivers::keys());
    keys.extend(rest::keys());
    keys.extend(cluster::keys());
    keys.extend([
        Key::new("bootstrap.servers", List, "The Kafka brokers. Without them, topics are embedded.").non_empty(),
        Key::new("config.providers", List, "The names of the config providers, which supply secrets."),
        keys::literal_keys(),
        Key::new("data.dir", Text, "The folder for configs, offsets, plugin state and embedded topics. One worker at a time may use it. By default ferrule-data, or offset.storage.file.filename with .ferrule added.").non_empty(),
        Key::new("cache.dir", Text, "The folder for compiled plugins, up to 2 GiB. It holds native code, so guard it like the binary. By default cache, in data.dir.").non_empty(),
        Key::new("offset.storage.file.filename", Text, "A Java worker's offsets file, which is imported once."),
        Key::new("plugin.path", List, "The folders or files that hold plugins. .wasm files are found four levels deep."),
        Key::new("plugin.artifacts", List, "Plugins to fetch from OCI registries at the start, each as REGISTRY/NAME@sha256:DIGEST."),
        Key::new("offset.flush.interval.ms", Long, "The longest time between a busy sink's commits.").default(60_000).between(0, i32::MAX.into()),
        Key::new("offset.flush.timeout.ms", Long, "How long a stopping source waits for acknowledgements.").default(5000).between(0, i32::MAX.into()),
        Key::new("task.shutdown.graceful.timeout.ms", Long, "How long a task may take to stop before it is killed.").default(5000).between(0, i32::MAX.into()),
        Key::new("topic.tracking.enable", Boolean, "Whether the topics that each connector uses are recorded.").default(true),
        Key::new("topic.tracking.allow.reset", Boolean, "Whether a request may reset a connector's recorded topics.").default(true),
        Key::new("topic.creation.enable", Boolean, "Whether sources' topic.creation rules apply.").default(true),
        Key::new(clients::POLICY, Text, "Which of its clients' settings a connector may override: All, None, Principal or Allowlist.").default("All"),
        Key::new(clients::ALLOWLIST, List, "The settings that the Allowlist policy allows."),
        Key::new("embedded.partitions", Int, "How many partitions a new embedded topic has.").default(1).between(1, 1000),
        Key::new("embedded.max.bytes", Long, "At this size, embedded records that every group has committed are removed. If there are none, sources wait.").default(10u64 << 30).at_least(1 << 20),
        Key::new("embedded.retention.ms", Long, "Embedded records older than this are removed, read or not.").at_least(1),
        Key::new("sandbox.max.memory.bytes", Long, "The highest sandbox.memory.bytes that a connector may set.").default(4u64 << 30).at_least(1 << 20),
        Key::new("sandbox.max.call.timeout.ms", Int, "The highest sandbox.call.timeout.ms that a connector may set.").default(600_000).at_least(10),
        Key::new("sandbox.allowed.hosts", List, "Limits every grant to these patterns, each host:port, host:* or *.domain:port."),
        Key::new("sandbox.allowed.paths", List, "Limits every grant to these folders, and also the key stores of configs that come over REST. Without it, those configs may use any file only while the API is on loopback."),
        Key::new("sandbox.aws.hosts", List, "The hosts for which plugins may sign requests with the worker's own AWS identity, such as *.amazonaws.com:443. Bundled plugins may also connect to them."),
        Key::new("sandbox.dns.servers", List, "The addresses and ports of the DNS servers that are asked for SRV and TXT records, as for a mongodb+srv address. The default is those in /etc/resolv.conf."),
        Key::new("sandbox.scratch.bytes", Long, "The most that one task's plugin may keep in scratch files, which are in data.dir.").default(ferrule_sandbox::ScratchSpace::DEFAULT_BYTES).at_least(0),
        Key::new("sandbox.allow.link.local", Boolean, "Whether plugins may reach link-local addresses, where cloud metadata services live.").default(false),
    ]);
    keys
}

/// Keys under these prefixes are checked by the converter, client or provider that reads them.
const OPEN_PREFIXES: [&str; 11] = [
    "key.converter",
    "value.converter",
    "header.converter",
    "producer.",
    "consumer.",
    "admin.",
    "security.",
    "ssl.",
    "sasl.",
    "config.providers.",
    "listeners.https.",
];
/// Ignoring a mistyped key under these prefixes would lift a limit, or put topics on the local disk.
const CRITICAL_PREFIXES: [&str; 4] = ["sandbox.", "rest.auth", "rest.allow", "bootstrap"];
const CONNECTOR_PREFIXES: [&str; 3] = ["transforms", "predicates", "errors.strict"];

/// Refuses an unknown key that looks like a mistake, and warns of any other.
pub fn check_unknown_keys(settings: &Settings) -> Result<(), Error> {
    let defined = worker_keys();
    let names = Vec::from_iter(defined.iter().map(|key| key.name.as_str()));
    let starts_with_any = |key: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| key.starts_with(prefix));
    let is_known = |key: &str| {
        names.contains(&key) || starts_with_any(key, &OPEN_PREFIXES) || starts_with_any(key, &cluster::STORAGE_PREFIXES)
    };
    for key in settings.keys().filter(|key| !is_known(key)) {
        let lowercase = key.to_ascii_lowercase();
        let message = if starts_with_any(&lowercase, &CRITICAL_PREFIXES) || is_known(&lowercase) {
            format!("{key} is not a worker setting. Check its spelling and letter case")
        } else if let Some(meant) = spelling::nearest(key, &names) {
            spelling::hint(key, meant)
        } else if starts_with_any(key, &CONNECTOR_PREFIXES) {
            format!("{key} is a connector's key. Set it in each connector that needs it")
        } else {
            tracing::warn!("the worker setting {key} has no effect");
            continue;
        };
        return Err(Error::bad_config(message));
    }
    Ok(())
}
