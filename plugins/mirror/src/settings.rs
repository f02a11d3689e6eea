//! The keys that the connectors share, and their filters.

use fancy_regex::Regex;
use ferrule_lib_common::old_keys::{OldKey, honour};
use ferrule_lib_common::settings::{ConfigExt, choice, flag, only_built_in, text};
use ferrule_sdk::prelude::*;

use crate::policy;

const BYTES: &str = "org.apache.kafka.connect.converters.ByteArrayConverter";
pub const LOCATION: &str = "offset-syncs.topic.location";

/// The key has the name `NAME.enabled`, and that of its interval is `NAME.interval.seconds`.
pub fn periodic(name: &str, is_on: bool, seconds: i64, what: &str) -> Vec<Key> {
    vec![
        flag(&format!("{name}.enabled"), is_on, &format!("Whether {what}.")),
        Key::new(
            &format!("{name}.interval.seconds"),
            KeyType::Long,
            "How often that is done. A negative number turns it off.",
        )
        .default(seconds),
    ]
}

pub fn replicas(name: &str, default: i16, of: &str) -> Key {
    Key::new(
        name,
        KeyType::Short,
        &format!("The replicas of {of}. By default {default}, or as many as there are brokers."),
    )
}

pub fn common_keys() -> Vec<Key> {
    let mut keys = vec![
        flag("enabled", true, "Whether the connector does anything."),
        text("source.cluster.alias", "The source's name, which starts the names of the mirrored topics.")
            .default("source"),
        text("target.cluster.alias", "The target's name.").default("target"),
        text(policy::CLASS, "With IdentityReplicationPolicy, topics keep their names.")
            .default("org.apache.kafka.connect.mirror.DefaultReplicationPolicy"),
        text("replication.policy.separator", "Joins an alias and a topic's name.").default("."),
        flag(
            "replication.policy.internal.topic.separator.enabled",
            true,
            "Whether the names of internal topics have that separator too.",
        ),
    ];
    let converter =
        |part| text(&format!("{part}.converter"), "Any other converter than the default changes the bytes.");
    keys.extend(["key", "value", "header"].map(|part| converter(part).default(BYTES)));
    for side in ["source", "target"] {
        let key = |name: &str, key_type, about: &str| Key::new(&format!("{side}.cluster.{name}"), key_type, about);
        keys.extend([
            key("bootstrap.servers", KeyType::List, &format!("The {side}'s brokers, as HOST:PORT."))
                .grants(Grant::Host(String::new()))
                .importance(Importance::High),
            key("sasl.jaas.config", KeyType::Password, "The login, as for a Java client."),
            key("ssl.truststore.location", KeyType::String, "The certificates to trust.").grants(Grant::ReadPath),
            key("ssl.truststore.password", KeyType::Password, "That store's password."),
            key("ssl.keystore.location", KeyType::String, "The client's certificate and key.").grants(Grant::ReadPath),
            key("ssl.keystore.password", KeyType::Password, "That store's password."),
            key("ssl.keystore.key", KeyType::Password, "The client's key in PEM, in place of a store."),
            key("ssl.key.password", KeyType::Password, "The key's password."),
            key("*", KeyType::String, &format!("Any other setting of the {side}'s clients.")),
        ]);
        keys.extend(
            ["admin", "consumer", "producer"]
                .map(|role| text(&format!("{side}.{role}.*"), "A setting of that client alone.")),
        );
    }
    keys
}

/// The keys of the two connectors that deal with topics and their offsets.
pub fn topic_keys() -> Vec<Key> {
    vec![
        Key::new("topics", KeyType::List, "Regular expressions for the topics to mirror.")
            .default(".*")
            .importance(Importance::High),
        Key::new("topics.exclude", KeyType::List, "Regular expressions for the topics not to mirror.")
            .default(r"mm2.*\.internal, .*\.replica, __.*"),
        choice(LOCATION, &["source", "target"], "The cluster that has the topic of offset syncs."),
    ]
}

pub fn refuse_java_classes(config: &Config) -> Result<(), Problem> {
    let classes = [
        ("topic.filter.class", "DefaultTopicFilter"),
        ("group.filter.class", "DefaultGroupFilter"),
        ("config.property.filter.class", "DefaultConfigPropertyFilter"),
        ("forwarding.admin.class", "ForwardingAdmin"),
    ];
    classes
        .into_iter()
        .try_for_each(|(key, class)| only_built_in(config, key, &[class], "Ferrule cannot run Java classes"))
}

/// Honours the names that the exclude lists had before Kafka 2.7.
pub fn honour_old_keys(settings: &mut Settings) -> Result<()> {
    honour(
        &["topics", "groups", "config.properties"]
            .map(|list| OldKey::filter(&format!("{list}.blacklist"), &format!("{list}.exclude"))),
        settings,
    )
}

/// Regular expressions, one of which must match the whole of a name.
pub struct Patterns(Option<Regex>);

impl Patterns {
    pub fn read(config: &Config, key: &str) -> Result<Self, Problem> {
        let patterns = config.list(key).join("|");
        if patterns.is_empty() {
            return Ok(Self(None));
        }
        let invalid = |error| Problem::invalid(key, &patterns, format!("Not a regular expression: {error}"));
        Ok(Self(Some(Regex::new(&format!("^(?:{patterns})$")).map_err(invalid)?)))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0
            .as_ref()
            .is_some_and(|regex| regex.is_match(name).expect("a pattern needs too much backtracking. Simplify it"))
    }
}

pub struct Filter([Patterns; 2]);

impl Filter {
    pub fn read(config: &Config, key: &str) -> Result<Self, Problem> {
        Ok(Self([Patterns::read(config, key)?, Patterns::read(config, &format!("{key}.exclude"))?]))
    }

    pub fn keeps(&self, name: &str) -> bool {
        self.0[0].matches(name) && !self.0[1].matches(name)
    }
}

/// Says when periodic work is due. It is first due at once.
pub struct Timer {
    interval: Duration,
    due_at: Duration,
}

impl Timer {
    pub fn every(interval: Duration) -> Self {
        Self { interval, due_at: Duration::ZERO }
    }

    /// Returns `None` if the keys from [`periodic`] turn the work off.
    pub fn read(config: &Config, name: &str) -> Option<Self> {
        let seconds = config.get(&format!("{name}.interval.seconds")).ok();
        seconds
            .filter(|_| config.is_on(&format!("{name}.enabled")))
            .map(|seconds: u64| Self::every(Duration::from_secs(seconds.max(1))))
    }

    pub fn due_in(&self) -> Duration {
        self.due_at.saturating_sub(runtime::monotonic())
    }

    pub fn is_due(&self) -> bool {
        self.due_in().is_zero()
    }

    pub fn restart(&mut self) {
        self.due_at = runtime::monotonic().saturating_add(self.interval);
    }
}
