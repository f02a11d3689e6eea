//! The types that pass between plugins and the worker, other than records. `wit/` documents each.

use crate::config::Key;

/// The custom section in which the Rust SDK names a component's plugins, so that the bundled ones
/// can be listed before they are compiled. It has one line each: kind, version and class, split by tabs.
pub const LISTING_SECTION: &str = "ferrule:plugins";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PluginKind {
    Sink,
    Source,
    Transform,
    Converter,
}

impl PluginKind {
    pub const ALL: [Self; 4] = [Self::Sink, Self::Source, Self::Transform, Self::Converter];

    pub const fn is_connector(self) -> bool {
        matches!(self, Self::Sink | Self::Source)
    }

    /// Returns the end of a class name that a config may leave out.
    pub const fn class_suffix(self) -> &'static str {
        match self {
            Self::Sink | Self::Source => "Connector",
            Self::Transform => "Transformation",
            Self::Converter => "Converter",
        }
    }

    /// Returns the name that Connect's REST API uses.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sink => "sink",
            Self::Source => "source",
            Self::Transform => "transformation",
            Self::Converter => "converter",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub class: String,
    pub kind: PluginKind,
    pub version: String,
    pub keys: Vec<Key>,
    /// Only a converter can use Schema Registry.
    pub uses_registry: bool,
}

/// A schema as Schema Registry holds it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RegisteredSchema {
    pub id: i64,
    /// The version under its subject, where that was asked for.
    pub version: Option<i32>,
    /// The registry's name for the schema's type, such as `AVRO`.
    pub format: String,
    pub text: String,
    /// The name and the text of each schema that it refers to. Each follows those that it refers to itself.
    pub references: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateChange {
    pub key: String,
    /// `None` deletes the entry.
    pub value: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    None,
    Commit,
    Abort,
}

/// After the first `records` records of its batch, `partition` is at `offset`. Both of those are flat JSON.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub records: u32,
    pub partition: String,
    pub offset: String,
    pub state: Vec<StateChange>,
    pub boundary: Boundary,
}

/// The offset and state of a source partition at its last stored checkpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub offset: String,
    pub state: Vec<(String, Vec<u8>)>,
    pub stale: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: String,
    pub partition: i32,
}

impl std::fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

/// For each partition, the offset of the next record to read.
pub type Offsets = std::collections::BTreeMap<TopicPartition, i64>;

/// For each partition, a new offset, or `None` to forget it.
pub type OffsetChanges = std::collections::BTreeMap<TopicPartition, Option<i64>>;

/// Where each of a sink's records was read.
#[derive(Clone, Debug, Default)]
pub struct Origins {
    /// Indices into the batch's topics.
    pub topics: Vec<u32>,
    pub partitions: Vec<i32>,
    pub offsets: Vec<i64>,
    pub replayed: bool,
}

impl Origins {
    pub fn push(&mut self, topic: u32, partition: i32, offset: i64) {
        self.topics.push(topic);
        self.partitions.push(partition);
        self.offsets.push(offset);
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub index: u32,
    pub message: String,
}

/// How far a task has come, in its own terms.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub phase: String,
    pub done: Option<u64>,
    pub total: Option<u64>,
    pub lag_ms: Option<u64>,
}

/// The progress of one piece of a task's work, such as the snapshot of one table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub name: String,
    pub state: String,
    pub done: u64,
    pub total: Option<u64>,
}

/// Which kinds of transaction a source supports under one config.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TransactionSupport {
    /// A task that starts from a stored checkpoint sends no record from before it again.
    pub exactly_once: bool,
    /// The source's checkpoints say where transactions end.
    pub boundaries: bool,
}

impl TransactionSupport {
    pub const EXACTLY_ONCE: Self = Self { exactly_once: true, boundaries: false };
}

/// What a Java connector needs to resume from a plugin's offsets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HandBackPlan {
    pub settings: Vec<(String, String)>,
    /// These further settings apply until the connector has written to `started_topic`.
    pub first_start: Vec<(String, String)>,
    pub started_topic: Option<String>,
}

/// A transform's request for a side input: topics that it reads besides its connector's records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SideRequest {
    /// The transform's key that lists the topics.
    pub topics_key: String,
    /// The transform's key that names the source connector which writes to those topics.
    pub connector_key: Option<String>,
    /// State that was saved under another identity is not restored.
    pub identity: String,
    /// The offset at which to start in each partition if no state is saved.
    pub start_offsets: Vec<(i32, i64)>,
    /// What the operator is told to do if records that are needed have expired.
    pub remedy: String,
    pub timeout_ms: Option<u64>,
}

/// One entry in the saved state of a transform that has a side input.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Saved {
    pub entry: Vec<u8>,
    /// Roughly the size of the whole state.
    pub whole_bytes: u64,
}
