//! A sink's consumer group, and the identities and partition counts of its topics.

use super::backend;

/// Returns the connector's consumer group, also during `alter_offsets`. Outside a sink it returns `None`.
pub fn group() -> Option<String> {
    backend::group()
}

/// Returns an opaque text, or `None` if the broker gives no identity. It stays the same for the life of the topic, and
/// differs if the topic was created again or is on another cluster.
///
/// It is known during `open` and `put` for their partitions' topics, and during `alter_offsets` for the changed ones.
pub fn topic_identity(topic: &str) -> Option<String> {
    backend::topic_identity(topic)
}

/// Returns how many partitions the topic had when the task was last assigned partitions, counting those of other tasks
/// too. It is `None` for a topic that the task does not read.
pub fn partition_count(topic: &str) -> Option<u32> {
    backend::partition_count(topic)
}
