"""The base class of a transform."""

from abc import abstractmethod
from collections.abc import Iterable

from wit_world.exports.transform import Transformed
from wit_world.imports.records import Batch, Rejection

from .config import Config
from .errors import rejection_reason
from .plugin import Plugin
from .record import Record
from .wire import BatchWriter, Receiver, Sender


class Transform(Plugin):
    def __init__(self, config: Config) -> None:
        """The config holds the transform's own keys, without their `transforms.<alias>.` prefix."""

    @abstractmethod
    def apply(self, record: Record) -> Iterable[Record]:
        """Returns the outputs for one record. With none, it is dropped. BadRecord rejects this record alone."""


class TransformTask:
    def __init__(self, transform: Transform) -> None:
        self._transform = transform
        self._receiver = Receiver()
        self._sender = Sender()

    def apply(self, batch: Batch) -> Transformed:
        writer = BatchWriter(self._sender)
        inputs: list[int] = []
        rejections = []
        for index, record in enumerate(self._receiver.receive(batch, Record)):
            try:
                for output in self._transform.apply(record):
                    writer.push(output)
            except Exception as error:
                writer.truncate(len(inputs))
                rejections.append(Rejection(index, rejection_reason(error)))
            inputs += [index] * (len(writer) - len(inputs))
        return Transformed(writer.finish(), inputs, rejections)
