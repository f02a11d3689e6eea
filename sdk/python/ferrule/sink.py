"""The base class of a sink, and the records that it gets."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple, TypeAlias

from wit_world.exports.sink import Origins
from wit_world.imports.records import Batch, Rejection

from .config import Config, Settings
from .plugin import Plugin
from .record import Record
from .wire import Receiver


class TopicPartition(NamedTuple):
    topic: str
    partition: int


Offsets: TypeAlias = dict[TopicPartition, int]
"""For each partition, the offset of the next record to read."""


class SinkRecord(Record):
    """A record that also knows where it was read."""

    origin: TopicPartition
    """The topic and partition that it was read from, before any transform."""
    offset: int
    is_replayed: bool
    """This is true for a dead letter that is being replayed. Newer records may have come before it."""
    rejection: str | None = None

    def reject(self, reason: str) -> None:
        """Says, during `put`, that this record can never be written. The connector's error handling does the rest."""
        self.rejection = str(reason)


class Sink(Plugin):
    """Each task is one object of the class."""

    keeps_positions: ClassVar[bool] = False
    """Set this if the sink stores each key's last offset, even after a delete, and ignores older replays."""

    @abstractmethod
    def __init__(self, config: Config, group: str) -> None:
        """`group` is the task's consumer group."""

    @abstractmethod
    def put(self, records: list[SinkRecord]) -> None:
        """After Retriable, the same records come again."""

    @abstractmethod
    def flush(self, current: Offsets) -> Offsets:
        """Makes the records from `put` durable, and returns the offsets to commit, which are usually `current`."""

    def open(self, partitions: list[TopicPartition]) -> Offsets | None:
        """These partitions are now assigned to the task. It may return offsets to read them from."""
        return None

    def close(self, partitions: list[TopicPartition]) -> None:
        """These partitions are no longer assigned to the task."""

    def keep_alive(self) -> None:
        """The worker calls this every few seconds while the task is paused."""

    def stop(self) -> None:
        """This is the last call. The worker does not make it after a crash."""

    @classmethod
    def task_configs(cls, settings: Settings, max_tasks: int) -> list[Settings]:
        """Splits the work into at most `max_tasks` tasks."""
        return [settings] * max_tasks

    @classmethod
    def alter_offsets(cls, config: Config, changes: Mapping[TopicPartition, int | None]) -> bool:
        """Raise to refuse the change. Return True if no offsets are kept elsewhere, or those were changed too."""
        return False


class SinkTask:
    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self._receiver = Receiver()

    def put(self, batch: Batch, origins: Origins) -> list[Rejection]:
        records = list(self._receiver.receive(batch, SinkRecord))
        for index, record in enumerate(records):
            record.origin = TopicPartition(batch.topics[origins.topics[index]], origins.partitions[index])
            record.offset = origins.offsets[index]
            record.is_replayed = origins.replayed
        # The sink gets a copy, because it may reorder its list.
        self.sink.put(list(records))
        return [
            Rejection(index, record.rejection) for index, record in enumerate(records) if record.rejection is not None
        ]
