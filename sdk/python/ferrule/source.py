"""The base class of a source, and the batch that it fills."""

import json
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

from componentize_py_types import Err
from wit_world.exports import source as wit
from wit_world.imports import positions

from .config import Config, Settings
from .errors import BadConfig, PluginError
from .plugin import Plugin
from .record import Record
from .wire import BatchWriter, Sender

FlatJson: TypeAlias = Mapping[str, Any]
"""A source partition or an offset. Its values are text, numbers, booleans or None."""

_FULL_BYTES = 1 << 20
# A poll must end well within its CPU limit, and soon after a stop.
_FULL_RECORDS = 2048


@dataclass(frozen=True)
class Position:
    """A partition's stored offset and state."""

    offset: FlatJson
    state: Mapping[str, bytes]
    stale: bool
    """The offset was changed from outside. The partition's next checkpoint starts from an empty state."""


def position(partition: FlatJson) -> Position | None:
    """Returns a partition's stored offset and state, if it has any."""
    try:
        stored = positions.get(json.dumps(dict(partition)))
    except Err as error:
        failure = PluginError(error.value.message)
        failure.error_kind = error.value.kind
        raise failure from None
    return Position(json.loads(stored.offset), dict(stored.state), stored.stale) if stored else None


class SourceBatch:
    """The records and checkpoints of one poll."""

    def __init__(self, sender: Sender, max_records: int) -> None:
        self._writer = BatchWriter(sender)
        self._max_records = min(max_records, _FULL_RECORDS)
        self._checkpoints: list[wit.Checkpoint] = []

    def push(self, record: Record) -> None:
        self._writer.push(record)

    def checkpoint(
        self,
        partition: FlatJson,
        offset: FlatJson,
        *,
        state: Mapping[str, bytes | None] | None = None,
        boundary: Literal["none", "commit", "abort"] = "none",
    ) -> None:
        """Marks `offset` as the offset of `partition` after the records so far.

        `state` holds entries to put, or with None to delete, and is stored together with the offset.
        `boundary` ends the Kafka transaction here, if the connector decides its boundaries.
        """
        changes = [wit.StateChange(key, value) for key, value in (state or {}).items()]
        partition_text = json.dumps(dict(partition))
        offset_text = json.dumps(dict(offset))
        self._checkpoints.append(
            wit.Checkpoint(len(self._writer), partition_text, offset_text, changes, wit.Boundary[boundary.upper()])
        )

    @property
    def is_full(self) -> bool:
        """Says whether the batch has reached its size or the rate limit. If so, add a checkpoint and return."""
        return len(self._writer) >= self._max_records or self._writer.size_bytes >= _FULL_BYTES


class Source(Plugin):
    """Each task is one object of the class."""

    exactly_once: ClassVar[bool] = False
    """A task that starts from a stored checkpoint sends no record from before it again."""
    sets_boundaries: ClassVar[bool] = False
    """The source's checkpoints say where transactions end."""

    @abstractmethod
    def __init__(self, config: Config) -> None:
        """Call `position` to learn where to resume."""

    @abstractmethod
    def poll(self, out: SourceBatch) -> None:
        """Adds records and checkpoints. With nothing to add, wait in a call of the SDK, then return.

        What was added before a PluginError is still delivered.
        """

    def durable(self, partition: FlatJson, offset: FlatJson) -> None:
        """The offset is stored, so the source system may discard what lies before it."""

    def keep_alive(self) -> None:
        """The worker calls this every few seconds in place of `poll` during a pause or backpressure."""

    def signal(self, signal: Any) -> None:
        """Handles a signal from the operator. The next checkpoint should store any work that is left to do for it."""
        raise BadConfig("this connector takes no signals")

    def stop(self) -> None:
        """This is the last call. The worker does not make it after a crash."""

    @classmethod
    def task_configs(cls, settings: Settings, max_tasks: int) -> list[Settings]:
        """Splits the work into at most `max_tasks` tasks."""
        return [settings]

    @classmethod
    def alter_offsets(cls, config: Config, changes: list[tuple[FlatJson | None, FlatJson | None]]) -> bool:
        """Raise to refuse the change. Return True if no offsets are kept elsewhere, or those were changed too."""
        return False


class SourceTask:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._sender = Sender()
        self._deferred_error: PluginError | None = None

    def poll(self, max_records: int) -> wit.Polled:
        if error := self._deferred_error:
            self._deferred_error = None
            raise error
        out = SourceBatch(self._sender, max_records)
        try:
            self.source.poll(out)
        except PluginError as failure:
            if not out._writer and not out._checkpoints:
                raise
            # The source has moved past what it added, so that is delivered now, and the next poll fails.
            self._deferred_error = failure
        return wit.Polled(out._writer.finish(), out._checkpoints)
