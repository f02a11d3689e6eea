//! The replication policies, which name the mirrored topics and MirrorMaker's own.

use ferrule_lib_common::settings::{ConfigExt, only_built_in};
use ferrule_sdk::prelude::*;

pub const CLASS: &str = "replication.policy.class";
pub const HEARTBEATS: &str = "heartbeats";

pub struct Policy {
    pub source: String,
    pub target: String,
    /// Topics keep their names, so a name does not show where its records came from.
    pub is_identity: bool,
    separator: String,
    internal_separator: String,
}

impl Policy {
    pub fn read(config: &Config) -> Result<Self, Problem> {
        let remedy = "Ferrule cannot run Java classes. Use DefaultReplicationPolicy or IdentityReplicationPolicy";
        only_built_in(config, CLASS, &["DefaultReplicationPolicy", "IdentityReplicationPolicy"], remedy)?;
        let text = |key| config.text(key).unwrap_or_default().to_owned();
        let separator = text("replication.policy.separator");
        let is_own_separator = config.is_on("replication.policy.internal.topic.separator.enabled");
        Ok(Self {
            source: text("source.cluster.alias"),
            target: text("target.cluster.alias"),
            is_identity: text(CLASS).ends_with("IdentityReplicationPolicy"),
            internal_separator: if is_own_separator { separator.clone() } else { ".".into() },
            separator,
        })
    }

    fn keeps_name(&self, topic: &str) -> bool {
        self.is_identity && !topic.ends_with(HEARTBEATS)
    }

    pub fn remote_topic(&self, topic: &str) -> String {
        if self.keeps_name(topic) { topic.into() } else { format!("{}{}{topic}", self.source, self.separator) }
    }

    /// Returns the aliases that the name starts with, nearest first, and the name without them.
    fn origins<'a>(&self, topic: &'a str) -> (Vec<&'a str>, &'a str) {
        match topic.rsplit_once(&self.separator).filter(|_| !self.keeps_name(topic) && !self.separator.is_empty()) {
            Some((aliases, original)) => (aliases.split(&self.separator).collect(), original),
            None => (Vec::new(), topic),
        }
    }

    pub fn came_from_target(&self, topic: &str) -> bool {
        self.origins(topic).0.contains(&self.target.as_str())
    }

    /// Returns the topic in the target that a consumer of this one goes on with.
    pub fn counterpart(&self, topic: &str) -> String {
        let original =
            topic.strip_prefix(&format!("{}{}", self.target, self.separator)).filter(|_| !self.keeps_name(topic));
        original.map_or_else(|| self.remote_topic(topic), Into::into)
    }

    pub fn is_heartbeats(&self, topic: &str) -> bool {
        self.origins(topic).1 == HEARTBEATS
    }

    pub fn is_internal(&self, topic: &str) -> bool {
        let is_mirror_makers =
            topic.starts_with("mm2") && topic.ends_with(&format!("{}internal", self.internal_separator));
        is_mirror_makers
            || topic.ends_with(&self.checkpoints_of(""))
            || topic.starts_with("__")
            || topic.starts_with('.')
    }

    pub fn checkpoints_of(&self, alias: &str) -> String {
        [alias, "checkpoints", "internal"].join(&self.internal_separator)
    }

    /// `alias` is that of the cluster which the topic is not in.
    pub fn offset_syncs_of(&self, alias: &str) -> String {
        ["mm2-offset-syncs", alias, "internal"].join(&self.internal_separator)
    }
}
