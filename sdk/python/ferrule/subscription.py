"""A sink's consumer group, and the identities and partition counts of its topics."""

from wit_world.imports import subscription as host


def group() -> str | None:
    """Returns the connector's consumer group, also during `alter_offsets`. Outside a sink it returns None."""
    return host.group()


def topic_identity(topic: str) -> str | None:
    """Returns an opaque text that changes if the topic is created again, or None if the broker gives none."""
    return host.topic_identity(topic)


def partition_count(topic: str) -> int | None:
    """Returns the number of the topic's partitions, or None if the task does not read the topic."""
    return host.partition_count(topic)
