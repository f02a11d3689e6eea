//! The configured parts of the names of topics.

use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_events::names;
use ferrule_sdk::prelude::*;

use super::keys::{HEARTBEAT_PREFIX, TOPIC_DELIMITER, TOPIC_PREFIX, topic_prefix};

pub struct TopicNaming {
    pub prefix: String,
    pub delimiter: String,
    pub heartbeat_topic: String,
}

impl TopicNaming {
    pub fn read(config: &Config) -> Result<Self, Problem> {
        if let Some(missing) = topic_prefix().required().check(config.text(TOPIC_PREFIX)).errors.pop() {
            return Err(Problem::new(TOPIC_PREFIX, missing));
        }
        let prefix = Self::part(config, TOPIC_PREFIX, "")?;
        let delimiter = Self::part(config, TOPIC_DELIMITER, ".")?;
        let heartbeat_prefix = Self::part(config, HEARTBEAT_PREFIX, "__debezium-heartbeat")?;
        let heartbeat_topic = names::topic(&[&heartbeat_prefix, &prefix], &delimiter);
        Ok(Self { prefix, delimiter, heartbeat_topic })
    }

    /// Reads a key whose value becomes part of a topic's name.
    pub fn part(config: &Config, key: &str, default: &str) -> Result<String, Problem> {
        let part = config.given(key).unwrap_or(default);
        if !part.chars().all(names::is_topic_character) {
            return Err(Problem::invalid(
                key,
                part,
                "A topic's name has only letters, digits, dots, hyphens and underscores",
            ));
        }
        Ok(part.into())
    }

    /// The source partition under which the connector with this `topic.prefix` stores its offset.
    pub fn partition(prefix: &str) -> Json {
        json!({ "server": prefix })
    }
}
