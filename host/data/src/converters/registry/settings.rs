//! What Confluent's and Apicurio's keys both come down to.

use std::time::Duration;

use ferrule_model::config::Config;

use super::framing::Framing;

/// The REST API that a registry speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Confluent,
    /// Version 2, which Apicurio 3 also serves.
    Apicurio,
}

/// Apicurio has two ids for a schema. Confluent has one, which counts as global.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IdKind {
    Global,
    Content,
}

/// Which registered schema a value is written under.
pub enum WriterSchema {
    /// The value's own schema, which is registered if the subject lacks it and `register` is true.
    Own {
        register: bool,
    },
    Id(i64),
    Latest,
    Version(String),
}

pub enum SubjectStrategy {
    /// The topic's name and this suffix.
    Topic(String),
    /// The record's full name.
    Record,
    TopicRecord,
    /// The record's simple name, in a group named as its namespace.
    GroupedRecord,
    GroupedTopicRecord,
    Fixed(String),
}

/// Apicurio calls this an artifact. Only it has groups.
pub struct Subject {
    pub group: Option<String>,
    pub name: String,
}

pub struct RegistrySettings {
    pub api: Api,
    pub options: Config,
    pub framing: Framing,
    pub id_kind: IdKind,
    pub writer_schema: WriterSchema,
    pub reads_latest: bool,
    pub latest_ttl: Option<Duration>,
    pub cache_size: usize,
    pub strategy: SubjectStrategy,
    /// This replaces the strategy's group.
    pub group: Option<String>,
}

impl RegistrySettings {
    /// Returns `None` if the strategy needs a record's name, and there is none.
    pub fn subject(&self, topic: &str, record_name: Option<&str>) -> Option<Subject> {
        let grouped = || {
            let name = record_name?;
            Some(name.rsplit_once('.').map_or((None, name), |(namespace, name)| (Some(namespace.to_owned()), name)))
        };
        let (group, name) = match &self.strategy {
            SubjectStrategy::Topic(suffix) => (None, format!("{topic}{suffix}")),
            SubjectStrategy::Record => (None, record_name?.into()),
            SubjectStrategy::TopicRecord => (None, format!("{topic}-{}", record_name?)),
            SubjectStrategy::GroupedRecord => grouped().map(|(group, name)| (group, name.into()))?,
            SubjectStrategy::GroupedTopicRecord => grouped().map(|(group, name)| (group, format!("{topic}-{name}")))?,
            SubjectStrategy::Fixed(name) => (None, name.clone()),
        };
        Some(Subject { group: self.group.clone().or(group), name })
    }
}
