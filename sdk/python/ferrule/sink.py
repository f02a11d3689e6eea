"""Writing to an outside system."""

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
    """Before any transform."""
    offset: int
    is_replayed: bool
    """A dead letter that is being replayed, so newer records may have come before it."""
    rejection: str | None = None

    def reject(self, reason: str) -> None:
        """Says, during `put`, that this record can never be written. The connector's error handling does the rest."""
        self.rejection = str(reason)


class Sink(Plugin):
    """One object is one task."""

    keeps_positions: ClassVar[bool] = False
    """It keeps each key's last offset, deleted keys included, and ignores a replayed record that is older."""

    @abstractmethod
    def __init__(self, config: Config, group: str) -> None:
        """`group` is the task's consumer group."""

    @abstractmethod
    def put(self, records: list[SinkRecord]) -> None:
        """After Retriable, the same records come again."""

    @abstractmethod
    def flush(self, current: Offsets) -> Offsets:
        """Makes what was put durable, and answers with how far that holds: usually `current`."""

    def open(self, partitions: list[TopicPartition]) -> Offsets | None:
        """The task now reads these partitions too. It may answer with offsets to read them from."""
        return None

    def close(self, partitions: list[TopicPartition]) -> None:
        """The task no longer reads these partitions."""

    def keep_alive(self) -> None:
        """Called every few seconds while the task is paused."""

    def stop(self) -> None:
        """The last call. A crash comes without it."""

    @classmethod
    def task_configs(cls, settings: Settings, max_tasks: int) -> list[Settings]:
        """Splits the work into at most `max_tasks` tasks."""
        return [settings] * max_tasks

    @classmethod
    def alter_offsets(cls, config: Config, changes: Mapping[TopicPartition, int | None]) -> bool:
        """May refuse new offsets by raising. True says that none are kept elsewhere, or that they were changed too."""
        return False


class SinkTask:
    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self._receiver = Receiver()

    def put(self, batch: Batch, origins: Origins) -> list[Rejection]:
        records = list(self._receiver.receive(batch, SinkRecord))
        for at, record in enumerate(records):
            record.origin = TopicPartition(batch.topics[origins.topics[at]], origins.partitions[at])
            record.offset, record.is_replayed = origins.offsets[at], origins.replayed
        # A copy, because the sink may reorder its list.
        self.sink.put(list(records))
        return [Rejection(at, record.rejection) for at, record in enumerate(records) if record.rejection is not None]
