//! The worker's settings for running in a cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use ferrule_model::Error;
use ferrule_model::config::KeyType::{Int, Short, String as Text};
use ferrule_model::config::{Config, Key, with_prefix};
use ferrule_topics::{NewTopic, check_topic_name};

const GROUP: &str = "group.id";
pub const STORAGE_PREFIXES: [&str; 4] = ["config.storage.", "offset.storage.", "status.storage.", "ferrule.storage."];
const EXACTLY_ONCE: &str = "exactly.once.source.support";
/// Workers hear of a rebalance only with their next heartbeat, so heartbeats must be frequent.
const MAX_HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct ClusterConfig {
    pub group: String,
    pub config_topic: NewTopic,
    pub offset_topic: NewTopic,
    pub status_topic: NewTopic,
    /// Ferrule's own topic holds what Connect's three have no place for, such as plugin state.
    pub own_topic: NewTopic,
    pub session_timeout: Duration,
    pub heartbeat: Duration,
    /// A worker asks this often whether it is still a member of the group.
    pub confirm_every: Duration,
    pub rebalance_timeout: Duration,
    pub rebalance_delay: Duration,
    /// A worker replaces the key that signs requests to it after this long.
    pub key_lifetime: Duration,
    pub exactly_once: bool,
}

pub fn keys() -> Vec<Key> {
    let algorithm =
        |name| Key::new(name, Text, "The algorithm that signs requests between workers.").one_of(&["HmacSHA256"]);
    let mut keys = vec![
        Key::new(GROUP, Text, "The name of the cluster. Without it, the worker is standalone."),
        Key::new("offset.storage.partitions", Int, "How many partitions the topic is created with. Stop all workers before adding more.").default(25).at_least(-1),
        Key::new("status.storage.partitions", Int, "How many partitions the topic is created with. Stop all workers before adding more.").default(5).at_least(-1),
        Key::new("session.timeout.ms", Int, "A worker that is silent for this long has left the cluster. Also the default for sinks' consumers, so that their partitions follow their tasks.").default(10_000).between(1000, 3_600_000),
        Key::new("heartbeat.interval.ms", Int, "How often a worker confirms its membership. Its heartbeats go at least once a second.").default(3000).at_least(10),
        Key::new("rebalance.timeout.ms", Int, "How long a worker may take to join a rebalance.").default(60_000).at_least(0),
        Key::new("scheduled.rebalance.max.delay.ms", Int, "How long the tasks of a worker that has left wait for its return.").default(0).at_least(0),
        Key::new(EXACTLY_ONCE, Text, "'enabled' makes all sources exactly-once. 'preparing' acts as 'disabled'.").default("disabled").one_of_ignoring_case(&["disabled", "preparing", "enabled"]),
        Key::new("inter.worker.key.ttl.ms", Int, "How often a worker changes the key that requests to it are signed with. 0 is never.").default(3_600_000).at_least(0),
        Key::new("inter.worker.key.size", Int, "The size of that key in bits. Keys always have 256.").between(1, 256),
        algorithm("inter.worker.key.generation.algorithm"),
        algorithm("inter.worker.signature.algorithm"),
        algorithm("inter.worker.verification.algorithms"),
    ];
    let topics = [
        "The topic for a cluster's configs.",
        "The topic for a cluster's source offsets.",
        "The topic for a cluster's statuses.",
        "The topic for what Connect's three have no place for. By default config.storage.topic with -ferrule added.",
    ];
    let replicas = "How many replicas the topic is created with. -1 is the broker's default.";
    for (prefix, topic) in STORAGE_PREFIXES.into_iter().zip(topics) {
        keys.push(Key::new(&format!("{prefix}topic"), Text, topic).non_empty());
        keys.push(Key::new(&format!("{prefix}replication.factor"), Short, replicas).at_least(-1));
    }
    keys
}

fn required<'a>(config: &'a Config, key: &str) -> Result<&'a str, Error> {
    config.text(key).ok_or_else(|| Error::bad_config(format!("{GROUP} makes a cluster, which needs {key} too")))
}

/// Any other key under `prefix` is a setting of the topic, as in Connect.
fn storage_topic(
    config: &Config,
    prefix: &str,
    name: &str,
    partitions: i32,
    default_replicas: i32,
) -> Result<NewTopic, Error> {
    check_topic_name(name).map_err(|reason| Error::bad_config(format!("{prefix}topic: {reason}")))?;
    let mut settings = with_prefix(config.settings(), prefix);
    settings.retain(|key, _| !matches!(key.as_str(), "topic" | "partitions" | "replication.factor" | "file.filename"));
    settings.insert("cleanup.policy".into(), "compact".into());
    let replicas = config.optional(&format!("{prefix}replication.factor"))?.unwrap_or(default_replicas);
    Ok(NewTopic { name: name.into(), partitions, replicas, cap_replicas: false, settings })
}

/// Refuses the keys that only a worker in a cluster would read.
fn check_standalone(config: &Config, exactly_once: &str) -> Result<(), Error> {
    let topic_keys = STORAGE_PREFIXES.map(|prefix| format!("{prefix}topic"));
    let key = match topic_keys.iter().find(|key| config.text(key).is_some()) {
        Some(key) => key.as_str(),
        None if exactly_once != "disabled" => EXACTLY_ONCE,
        None => return Ok(()),
    };
    Err(Error::bad_config(format!(
        "{key} needs a cluster, which may have one worker. Set {GROUP} and the three storage topics"
    )))
}

impl ClusterConfig {
    /// Returns `None` for a standalone worker.
    pub(crate) fn new(config: &Config) -> Result<Option<Self>, Error> {
        let exactly_once = config.text(EXACTLY_ONCE).unwrap_or_default().to_ascii_lowercase();
        let Some(group) = config.text(GROUP).filter(|group| !group.is_empty()) else {
            check_standalone(config, &exactly_once)?;
            return Ok(None);
        };
        required(config, "bootstrap.servers")?;
        let connect_topic = |prefix: &str, partitions| {
            storage_topic(config, prefix, required(config, &format!("{prefix}topic"))?, partitions, 3)
        };
        let config_topic = connect_topic("config.storage.", 1)?;
        let default_own_name = format!("{}-ferrule", config_topic.name);
        let own_name = config.text("ferrule.storage.topic").unwrap_or(&default_own_name);
        let millis = |key| config.get(key).map(Duration::from_millis);
        let session_timeout = millis("session.timeout.ms")?;
        let confirm_every = millis("heartbeat.interval.ms")?.min(session_timeout / 3);
        let key_ttl = millis("inter.worker.key.ttl.ms")?;
        let cluster = Self {
            group: group.into(),
            offset_topic: connect_topic("offset.storage.", config.get("offset.storage.partitions")?)?,
            status_topic: connect_topic("status.storage.", config.get("status.storage.partitions")?)?,
            own_topic: storage_topic(config, "ferrule.storage.", own_name, 2, config_topic.replicas)?,
            config_topic,
            session_timeout,
            heartbeat: confirm_every.min(MAX_HEARTBEAT),
            confirm_every,
            rebalance_timeout: millis("rebalance.timeout.ms")?.max(session_timeout),
            rebalance_delay: millis("scheduled.rebalance.max.delay.ms")?,
            key_lifetime: if key_ttl.is_zero() { Duration::MAX } else { key_ttl },
            exactly_once: exactly_once == "enabled",
        };
        let names = BTreeSet::from(cluster.topics().map(|topic| &topic.name));
        if names.len() < cluster.topics().len() {
            return Err(Error::bad_config("Each *.storage.topic must name a topic of its own"));
        }
        Ok(Some(cluster))
    }

    pub fn topics(&self) -> [&NewTopic; 4] {
        [&self.config_topic, &self.offset_topic, &self.status_topic, &self.own_topic]
    }

    pub fn is_storage_topic(&self, name: &str) -> bool {
        self.topics().iter().any(|topic| topic.name == name)
    }

    /// Whether the topic holds connector configs or the keys that sign requests between workers.
    pub fn holds_secrets(&self, topic: &str) -> bool {
        topic == self.config_topic.name || topic == self.own_topic.name
    }

    /// Each worker's own transactional id starts with this one.
    pub fn leader_transactional_id(&self) -> String {
        format!("connect-cluster-{}", self.group)
    }

    pub fn task_transactional_id(&self, connector: &str, task: usize) -> String {
        format!("{}-{connector}-{task}", self.group)
    }

    /// Gives the consumer settings that make a group notice a dead member as soon as the cluster does.
    pub(crate) fn session_settings(&self) -> [(String, String); 2] {
        [("session.timeout.ms", self.session_timeout), ("heartbeat.interval.ms", self.heartbeat)]
            .map(|(key, time)| (key.into(), time.as_millis().to_string()))
    }
}
