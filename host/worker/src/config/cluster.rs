//! The worker's settings for running in a cluster.

use std::time::Duration;

use ferrule_model::Error;
use ferrule_model::config::KeyType::{Int, Short, String as Text};
use ferrule_model::config::{Config, Key, with_prefix};
use ferrule_topics::{NewTopic, check_topic_name};

pub const GROUP: &str = "group.id";
pub const STORAGE_PREFIXES: [&str; 4] = ["config.storage.", "offset.storage.", "status.storage.", "ferrule.storage."];
const EXACTLY_ONCE: &str = "exactly.once.source.support";
/// The others hear of a rebalance only with their next heartbeat.
const MAX_HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct ClusterConfig {
    pub group: String,
    pub config_topic: NewTopic,
    pub offset_topic: NewTopic,
    pub status_topic: NewTopic,
    /// For what Connect's topics have no place for.
    pub own_topic: NewTopic,
    pub session_timeout: Duration,
    pub heartbeat: Duration,
    /// How often a worker asks whether it is still a member.
    pub confirm_every: Duration,
    pub rebalance_timeout: Duration,
    pub rebalance_delay: Duration,
    pub key_lifetime: Duration,
    pub exactly_once: bool,
}

pub fn definition() -> Vec<Key> {
    let algorithm = |name| Key::new(name, Text, "For requests between workers.").one_of(&["HmacSHA256"]);
    let mut keys = vec![
        Key::new(GROUP, Text, "Makes a cluster."),
        Key::new("offset.storage.partitions", Int, "For creating the topic. Stop all workers before adding partitions to it.").default(25).at_least(-1),
        Key::new("status.storage.partitions", Int, "For creating the topic. Stop all workers before adding partitions to it.").default(5).at_least(-1),
        Key::new("session.timeout.ms", Int, "After this, a silent worker has left. Also the default for sinks' consumers, so that their partitions follow their tasks.").default(10_000).between(1000, 3_600_000),
        Key::new("heartbeat.interval.ms", Int, "How often a worker confirms its membership. Its heartbeats go at least once a second.").default(3000).at_least(10),
        Key::new("rebalance.timeout.ms", Int, "How long a worker may take to join a rebalance.").default(60_000).at_least(0),
        Key::new("scheduled.rebalance.max.delay.ms", Int, "How long the tasks of a worker that has left wait for its return.").default(0).at_least(0),
        Key::new(EXACTLY_ONCE, Text, "'enabled' makes all sources exactly-once. 'preparing' acts as 'disabled'.").default("disabled").one_of_ignoring_case(&["disabled", "preparing", "enabled"]),
        Key::new("inter.worker.key.ttl.ms", Int, "How often a worker changes the key that requests to it are signed with. 0 is never.").default(3_600_000).at_least(0),
        Key::new("inter.worker.key.size", Int, "In bits. Keys always have 256.").between(1, 256),
        algorithm("inter.worker.key.generation.algorithm"),
        algorithm("inter.worker.signature.algorithm"),
        algorithm("inter.worker.verification.algorithms"),
    ];
    let contents = [
        "A cluster's configs.",
        "A cluster's source offsets.",
        "A cluster's statuses.",
        "What Connect's topics have no place for. By default config.storage.topic with -ferrule added.",
    ];
    for (prefix, content) in STORAGE_PREFIXES.into_iter().zip(contents) {
        keys.push(Key::new(&format!("{prefix}topic"), Text, content).non_empty());
        keys.push(
            Key::new(
                &format!("{prefix}replication.factor"),
                Short,
                "For creating the topic. -1 is the broker's default.",
            )
            .at_least(-1),
        );
    }
    keys
}

impl ClusterConfig {
    /// `None` for a standalone worker.
    pub fn new(config: &Config) -> Result<Option<Self>, Error> {
        let exactly_once = config.text(EXACTLY_ONCE).unwrap_or_default().to_ascii_lowercase();
        let Some(group) = config.text(GROUP).filter(|group| !group.is_empty()) else {
            let storage = STORAGE_PREFIXES
                .map(|prefix| format!("{prefix}topic"))
                .into_iter()
                .find(|key| config.text(key).is_some());
            return storage.or((exactly_once != "disabled").then(|| EXACTLY_ONCE.into())).map_or(Ok(None), |key| {
                Err(Error::bad_config(format!(
                    "{key} needs a cluster, which may have one worker. Set {GROUP} and the three storage topics"
                )))
            });
        };
        let required = |key: &str| {
            config
                .text(key)
                .map(String::from)
                .ok_or_else(|| Error::bad_config(format!("{GROUP} makes a cluster, which needs {key} too")))
        };
        required("bootstrap.servers")?;
        let topic = |prefix: &str, name: String, partitions, replicas| {
            check_topic_name(&name).map_err(|reason| Error::bad_config(format!("{prefix}topic: {reason}")))?;
            let mut settings = with_prefix(config.settings(), prefix);
            settings.retain(|key, _| {
                !matches!(key.as_str(), "topic" | "partitions" | "replication.factor" | "file.filename")
            });
            settings.insert("cleanup.policy".into(), "compact".into());
            let replicas = config.optional(&format!("{prefix}replication.factor"))?.unwrap_or(replicas);
            Ok::<_, Error>(NewTopic { name, partitions, replicas, cap_replicas: false, settings })
        };
        let connects = |prefix: &str, partitions| topic(prefix, required(&format!("{prefix}topic"))?, partitions, 3);
        let [of_configs, of_offsets, of_statuses, own] = STORAGE_PREFIXES;
        let config_topic = connects(of_configs, 1)?;
        let own_name = required(&format!("{own}topic")).unwrap_or_else(|_| format!("{}-ferrule", config_topic.name));
        let millis = |key| config.get(key).map(Duration::from_millis);
        let (session_timeout, heartbeat) = (millis("session.timeout.ms")?, millis("heartbeat.interval.ms")?);
        let confirm_every = heartbeat.min(session_timeout / 3);
        let cluster = Self {
            group: group.into(),
            offset_topic: connects(of_offsets, config.get("offset.storage.partitions")?)?,
            status_topic: connects(of_statuses, config.get("status.storage.partitions")?)?,
            own_topic: topic(own, own_name, 2, config_topic.replicas)?,
            config_topic,
            session_timeout,
            heartbeat: confirm_every.min(MAX_HEARTBEAT),
            confirm_every,
            rebalance_timeout: millis("rebalance.timeout.ms")?.max(session_timeout),
            rebalance_delay: millis("scheduled.rebalance.max.delay.ms")?,
            key_lifetime: Some(millis("inter.worker.key.ttl.ms")?)
                .filter(|ttl| !ttl.is_zero())
                .unwrap_or(Duration::MAX),
            exactly_once: exactly_once == "enabled",
        };
        let names = std::collections::BTreeSet::from(cluster.topics().map(|topic| &topic.name));
        if names.len() < cluster.topics().len() {
            return Err(Error::bad_config("Each *.storage.topic must name a topic of its own"));
        }
        Ok(Some(cluster))
    }

    pub fn topics(&self) -> [&NewTopic; 4] {
        [&self.config_topic, &self.offset_topic, &self.status_topic, &self.own_topic]
    }

    /// The transactional id of the leader, and the start of each worker's.
    pub fn leader_id(&self) -> String {
        format!("connect-cluster-{}", self.group)
    }

    pub fn task_id(&self, connector: &str, task: usize) -> String {
        format!("{}-{connector}-{task}", self.group)
    }
}
