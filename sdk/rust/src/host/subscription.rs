//! A sink's consumer group and topic identities, which it needs if it stores its own offsets.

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
