"""The base class of a converter."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, Literal

from wit_world.exports.converter import Converted
from wit_world.imports.records import Batch, Rejection

from .config import Config
from .errors import rejection_reason
from .plugin import Plugin
from .record import Record
from .schema import Schema
from .values import Value
from .wire import BatchWriter, Receiver, Sender

RecordPart = Literal["key", "value"]


class Converter(Plugin):
    """Each record has the key or value that is to be converted as its value, and its headers as bytes.

    A header that is appended to it goes on with the record. BadRecord rejects that record alone.
    """

    uses_registry: ClassVar[bool] = False
    """Whether it calls `schema_registry`. Then it takes Confluent's keys for the registry too."""

    def __init__(self, config: Config, part: RecordPart) -> None:
        """The config holds the converter's own keys, without their `value.converter.` prefix."""

    @abstractmethod
    def write(self, record: Record) -> bytes | None:
        """Returns what the topic is to hold."""

    @abstractmethod
    def read(self, record: Record) -> tuple[Value, Schema | None]:
        """Returns the value that the topic's bytes stand for, and its schema."""

    def end_batch(self) -> None:
        """The SDK calls this after each batch. A converter must then forget the registry's answers."""


class ConverterTask:
    def __init__(self, converter: Converter) -> None:
        self._converter = converter
        self._receiver = Receiver()
        self._sender = Sender()

    def to_topic(self, batch: Batch) -> Converted:
        return self._convert(batch, lambda record: (self._converter.write(record), None))

    def from_topic(self, batch: Batch) -> Converted:
        return self._convert(batch, self._converter.read)

    def _convert(self, batch: Batch, convert: Callable[[Record], tuple[Value, Schema | None]]) -> Converted:
        writer = BatchWriter(self._sender)
        rejections = []
        try:
            for index, record in enumerate(self._receiver.receive(batch, Record)):
                earlier_headers = len(record.headers)
                try:
                    value, schema = convert(record)
                    writer.push(Record("", value, value_schema=schema, headers=record.headers[earlier_headers:]))
                except Exception as error:
                    rejections.append(Rejection(index, rejection_reason(error)))
        finally:
            self._converter.end_batch()
        return Converted(writer.finish(), rejections)
