"""Encodes and decodes the batches that cross the plugin boundary. A schema is sent once, and then only its id."""

import json
import struct
from collections.abc import Iterator
from typing import TypeVar

from wit_world.imports import records as wit

from .errors import BadRecord
from .record import Datum, Header, Record, utf8
from .schema import Schema

R = TypeVar("R", bound=Record)

# The fields are the topic, partition and timestamp; then the encoding, schema, start and length of the key, and of the
# value; then the first header and the number of headers.
_DESCRIPTOR = struct.Struct("<Iiq HHII HHII II")
# Schema ids start again from 1 at these sizes, which are well below the worker's limits.
_REUSE_AFTER_SCHEMAS = 4096
_REUSE_AFTER_BYTES = 8 << 20


class Receiver:
    def __init__(self) -> None:
        self._schemas: dict[int, Schema | None] = {0: None}

    def receive(self, batch: wit.Batch, record_type: type[R]) -> Iterator[R]:
        self._schemas.update((defined.id, Schema(json.loads(defined.json))) for defined in batch.schemas)
        return (self._record(batch, fields, record_type) for fields in _DESCRIPTOR.iter_unpack(batch.records))

    def _record(self, batch: wit.Batch, fields: tuple[int, ...], record_type: type[R]) -> R:
        topic, partition, timestamp = fields[:3]
        first_header, header_count = fields[11:]
        record = record_type(
            batch.topics[topic],
            partition=None if partition == -1 else partition,
            timestamp=None if timestamp == -1 else timestamp,
        )
        record.key_datum = self._datum(batch.data, *fields[3:7])
        record.value_datum = self._datum(batch.data, *fields[7:11])
        for sent in batch.headers[first_header : first_header + header_count]:
            name = sent.name
            value = sent.value
            header = Header(batch.data[name.start : name.start + name.len].decode(errors="replace"))
            header.datum = self._datum(batch.data, value.encoding.value, value.schema, value.span.start, value.span.len)
            record.headers.append(header)
        return record

    def _datum(self, data: bytes, encoding: int, schema: int, start: int, length: int) -> Datum:
        return Datum(None, self._schemas[schema], (encoding, data[start : start + length]))


class Sender:
    """Gives ids to schemas. A definition waits here until a batch is finished, so an abandoned batch loses none."""

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}
        self._bytes = 0
        self._unsent: list[wit.SchemaDefinition] = []

    def schema_id(self, schema: Schema | None) -> int:
        if schema is None:
            return 0
        if schema.json not in self._ids:
            self._ids[schema.json] = len(self._ids) + 1
            self._bytes += len(schema.json)
            self._unsent.append(wit.SchemaDefinition(len(self._ids), schema.json))
        return self._ids[schema.json]

    def end_batch(self) -> list[wit.SchemaDefinition]:
        definitions = self._unsent
        self._unsent = []
        if len(self._ids) > _REUSE_AFTER_SCHEMAS or self._bytes > _REUSE_AFTER_BYTES:
            self._ids = {}
            self._bytes = 0
        return definitions


class BatchWriter:
    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._topics: dict[str, int] = {}
        self._records = bytearray()
        self._headers: list[wit.Header] = []
        self._data = bytearray()

    def __len__(self) -> int:
        return len(self._records) // _DESCRIPTOR.size

    @property
    def size_bytes(self) -> int:
        return len(self._records) + len(self._data)

    def push(self, record: Record) -> None:
        """Adds no record if it raises BadRecord."""
        headers = []
        for header in record.headers:
            name = wit.Span(*self._append(utf8(header.name)))
            encoding, schema, start, length = self._datum(header.datum)
            headers.append(wit.Header(name, wit.Datum(wit.Encoding(encoding), schema, wit.Span(start, length))))
        try:
            self._records += _DESCRIPTOR.pack(
                self._topics.setdefault(record.topic, len(self._topics)),
                -1 if record.partition is None else record.partition,
                -1 if record.timestamp is None else record.timestamp,
                *self._datum(record.key_datum),
                *self._datum(record.value_datum),
                len(self._headers),
                len(headers),
            )
        except struct.error:
            raise BadRecord("a partition must be an integer of 32 bits, and a timestamp one of 64") from None
        self._headers += headers

    def truncate(self, length: int) -> None:
        del self._records[length * _DESCRIPTOR.size :]

    def finish(self) -> wit.Batch:
        schemas = self._sender.end_batch()
        return wit.Batch(schemas, list(self._topics), bytes(self._records), self._headers, bytes(self._data))

    def _datum(self, datum: Datum) -> tuple[int, int, int, int]:
        encoding, data = datum.encode()
        return (encoding, self._sender.schema_id(datum.schema), *self._append(data))

    def _append(self, data: bytes) -> tuple[int, int]:
        start = len(self._data)
        self._data += data
        return start, len(data)
