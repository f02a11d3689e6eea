//! The two clusters, and MirrorMaker's internal topics in them.

use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::kafka::{Cluster, NewTopic};
use ferrule_sdk::model::ErrorKind;
use ferrule_sdk::model::config::with_prefix;
use ferrule_sdk::prelude::*;

use crate::policy::Policy;
use crate::settings::LOCATION;

const READ_WAIT: Duration = Duration::from_secs(1);
const MAX_SILENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Source,
    Target,
}

impl Side {
    fn name(self) -> &'static str {
        if self == Self::Source { "source" } else { "target" }
    }

    pub fn other(self) -> Self {
        if self == Self::Source { Self::Target } else { Self::Source }
    }

    pub fn of_offset_syncs(config: &Config) -> Self {
        if config.is(LOCATION, "target") { Self::Target } else { Self::Source }
    }

    /// Returns the name that the topic of offset syncs has in this cluster.
    pub fn offset_syncs_topic(self, policy: &Policy) -> String {
        policy.offset_syncs_of(if self == Self::Source { &policy.target } else { &policy.source })
    }

    /// `role` is `admin`, `consumer` or `producer`.
    pub fn settings(self, config: &Config, role: &str) -> Settings {
        let prefixes = [format!("{}.cluster.", self.name()), format!("{role}."), format!("{}.{role}.", self.name())];
        prefixes.iter().flat_map(|prefix| with_prefix(config.settings(), prefix)).collect()
    }

    pub fn open(self, config: &Config, role: &str) -> Result<Cluster> {
        Cluster::open(&self.settings(config, role)).map_err(|error| {
            let Error { kind, message } = error.into();
            Error { kind, message: format!("the {} cluster: {message}", self.name()) }
        })
    }

    /// A cluster that is down does not keep a connector from being created.
    pub fn check(self, config: &Config) -> Result<(), Problem> {
        let key = format!("{}.cluster.bootstrap.servers", self.name());
        if config.given(&key).is_none() {
            return Err(Problem::new(&key, format!("Set {key} to the brokers of the {} cluster", self.name())));
        }
        match self.open(config, "admin") {
            Err(error) if error.kind != ErrorKind::Retriable => Err(Problem::new(key, error.message)),
            _ => Ok(()),
        }
    }
}

/// The replicas of new topics. Only a number that the operator has set is asked for even of a smaller cluster.
#[derive(Clone, Copy)]
pub struct Replicas {
    count: i32,
    is_capped: bool,
}

impl Replicas {
    pub fn read(config: &Config, key: &str, default: i32) -> Self {
        let given = config.get(key).ok();
        Self { count: given.unwrap_or(default), is_capped: given.is_none() }
    }

    pub fn create(self, cluster: &Cluster, name: &str, partitions: u32, settings: Vec<(String, String)>) -> Result<()> {
        let topic = NewTopic {
            name,
            partitions: partitions as i32,
            replicas: self.count,
            cap_replicas: self.is_capped,
            settings,
        };
        Ok(cluster.create_topic(&topic)?)
    }

    pub fn create_internal(self, cluster: &Cluster, name: &str) -> Result<()> {
        self.create(cluster, name, 1, vec![("cleanup.policy".into(), "compact".into())])
    }
}

/// Reads an internal topic, which has one partition.
pub struct InternalReader {
    cluster: Cluster,
    at: TopicPartition,
    position: i64,
}

impl InternalReader {
    pub fn new(cluster: Cluster, topic: String) -> Self {
        Self { cluster, at: TopicPartition { topic, partition: 0 }, position: 0 }
    }

    /// Gives `take` each key and value that is new since the last call. A topic that does not exist is empty.
    pub fn catch_up(&mut self, mut take: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let held = match self.cluster.bounds(&self.at.topic) {
            Err(error) if error.kind == ferrule_sdk::IoErrorKind::NotFound => return Ok(()),
            bounds => bounds?.into_iter().next().unwrap_or_default(),
        };
        if !(held.start..=held.end).contains(&self.position) {
            self.position = held.start;
        }
        if self.position == held.end {
            return Ok(());
        }
        self.cluster.assign(&[(self.at.clone(), self.position)].into())?;
        let end = self.cluster.ends()?.get(&self.at).copied().unwrap_or(held.end);
        let mut heard_at = runtime::monotonic();
        while self.position < end {
            if runtime::is_stopping() || runtime::monotonic() > heard_at + MAX_SILENCE {
                return Err(Error::retriable(format!("{} cannot be read to its end", self.at.topic)));
            }
            let Some(fetched) = self.cluster.read(READ_WAIT)? else { continue };
            fetched.batch.iter().for_each(|record| take(record.key().bytes, record.value().bytes));
            if let Some(position) = fetched.positions.get(&self.at).filter(|position| **position > self.position) {
                self.position = *position;
                heard_at = runtime::monotonic();
            }
        }
        Ok(self.cluster.assign(&Offsets::new())?)
    }
}
