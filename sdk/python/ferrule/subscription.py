"""A sink's consumer group and topic identities, which it needs if it stores its own offsets."""

from wit_world.imports import subscription as host


def group() -> str | None:
    """Returns the connector's consumer group, also during `alter_offsets`. Outside a sink it returns None."""
    return host.group()


def topic_identity(topic: str) -> str | None:
    """Returns an opaque text that changes if the topic is created again, or None if the broker gives none."""
    return host.topic_identity(topic)
