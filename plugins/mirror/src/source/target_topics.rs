//! Keeps the target's topics like the source's: that they exist, their partitions and their settings.

use std::collections::BTreeMap;

use ferrule_lib_common::counters;
use ferrule_lib_common::settings::{ConfigExt, choice};
use ferrule_sdk::IoErrorKind;
use ferrule_sdk::kafka::{Cluster, Origin, TopicSetting};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::clusters::{Replicas, Side};
use crate::policy::Policy;
use crate::settings::{self, Patterns};

const EXCLUDE: &str = "config.properties.exclude";
const REPLICAS: &str = "replication.factor";
/// Among these is the type of timestamps, since the target would replace the source's if it appended its own.
const EXCLUDED_BY_DEFAULT: &str = "follower.replication.throttled.replicas, leader.replication.throttled.replicas, \
    message.timestamp.difference.max.ms, (log.)?message.timestamp.(before|after).max.ms, message.timestamp.type, \
    unclean.leader.election.enable, min.insync.replicas";

pub struct TargetTopics {
    pub target: Cluster,
    excluded: Patterns,
    copies_defaults: bool,
    replicas: Replicas,
}

impl TargetTopics {
    pub fn keys() -> Vec<Key> {
        vec![
            settings::replicas(REPLICAS, 2, "a new topic"),
            Key::new(EXCLUDE, KeyType::List, "Regular expressions for the topic settings that are not copied.")
                .default(EXCLUDED_BY_DEFAULT),
            choice("use.defaults.from", &["target", "source"], "Whose defaults a topic's other settings have."),
        ]
    }

    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            excluded: Patterns::read(config, EXCLUDE)?,
            copies_defaults: config.is("use.defaults.from", "source"),
            replicas: Replicas::read(config, REPLICAS, 2),
            target: Side::Target.open(config, "admin")?,
        })
    }

    /// Gives each setting that the target follows, and no value if the target's default holds.
    fn followed<'a>(&self, settings: &'a [TopicSetting]) -> impl Iterator<Item = (&'a String, Option<&'a String>)> {
        let followed =
            settings.iter().filter(|setting| setting.origin != Origin::Fixed && !self.excluded.matches(&setting.name));
        followed.map(|setting| {
            (&setting.name, (setting.origin == Origin::Assigned || self.copies_defaults).then_some(&setting.value))
        })
    }

    /// `topics` has the source's partition counts.
    pub fn create(&self, source: &Cluster, policy: &Policy, topics: &BTreeMap<String, u32>) -> Result<()> {
        let existing = self.target.topics()?;
        for (topic, partitions) in topics {
            let name = policy.remote_topic(topic);
            match existing.get(&name) {
                Some(count) if count >= partitions => {}
                Some(_) => self.target.add_partitions(&name, *partitions)?,
                None => {
                    // Without its settings, a compacted topic would lose its records to the target's retention.
                    let settings =
                        source.topic_settings(std::slice::from_ref(topic))?.remove(topic).ok_or_else(|| {
                            Error::retriable(format!(
                                "the settings of {topic} cannot be read. Grant DESCRIBE_CONFIGS on it, or create {name}"
                            ))
                        })?;
                    let assigned =
                        self.followed(&settings).filter_map(|(name, value)| Some((name.clone(), value?.clone())));
                    self.replicas.create(&self.target, &name, *partitions, assigned.collect())?;
                }
            }
        }
        Ok(())
    }

    pub fn copy_settings(&self, source: &Cluster, policy: &Policy, topics: &[String]) -> Result<()> {
        let present =
            self.target.topic_settings(&Vec::from_iter(topics.iter().map(|topic| policy.remote_topic(topic))))?;
        for (topic, settings) in source.topic_settings(topics)? {
            let name = policy.remote_topic(&topic);
            let Some(present) = present.get(&name) else { continue };
            let differs = |(name, wanted): &(&String, Option<&String>)| {
                let own = present.iter().find(|own| own.name == **name);
                own.is_some_and(|own| wanted.map_or(own.origin == Origin::Assigned, |wanted| own.value != *wanted))
            };
            let changes = Vec::from_iter(
                self.followed(&settings).filter(differs).map(|(name, value)| (name.clone(), value.cloned())),
            );
            match (!changes.is_empty()).then(|| self.target.alter_topic(&name, &changes)) {
                Some(Err(error)) if error.kind == IoErrorKind::Other => {
                    counters::add("topic_settings_refused", 1, Level::Warn, error.message)
                }
                other => other.unwrap_or(Ok(()))?,
            }
        }
        Ok(())
    }
}
