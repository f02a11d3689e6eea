"""Records, whose parts are decoded when they are first read."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum

from . import codec
from .errors import BadRecord
from .schema import Schema
from .values import Value

# The encodings of `wit/records.wit`.
NULL, BYTES, TEXT, MSGPACK = range(4)


class Same(Enum):
    """Marks an argument that was left out, since None is a valid value."""

    SAME = 0


SAME = Same.SAME


class Datum:
    """A value with its schema. If it is never read, its original bytes are passed on."""

    __slots__ = ("_encoded", "_schema", "_value")

    def __init__(self, value: Value, schema: Schema | None, encoded: tuple[int, bytes] | None = None) -> None:
        self._value = value
        self._schema = schema
        self._encoded = encoded

    @property
    def schema(self) -> Schema | None:
        return self._schema

    @property
    def value(self) -> Value:
        if self._encoded:
            try:
                self._value = _decode(*self._encoded, self._schema)
            except UnicodeDecodeError:
                raise BadRecord("text is not valid UTF-8") from None
            # The caller may change the value in place, so the original bytes can no longer be used.
            self._encoded = None
        return self._value

    def encode(self) -> tuple[int, bytes]:
        value = self._value
        schema = self._schema
        if self._encoded:
            return self._encoded
        if value is None:
            return NULL, b""
        if isinstance(value, str) and (schema is None or schema.type == "string"):
            return TEXT, utf8(value)
        if isinstance(value, bytes) and (schema is None or (schema.type == "bytes" and not schema.logical)):
            return BYTES, value
        return MSGPACK, codec.pack(value, schema)

    def replace(self, value: Value, schema: Schema | Same | None) -> Datum:
        if value is SAME and schema is SAME:
            return self
        return Datum(self.value if value is SAME else value, self._schema if schema is SAME else schema)


def _decode(encoding: int, data: bytes, schema: Schema | None) -> Value:
    if encoding == MSGPACK:
        return codec.unpack(data, schema)
    if encoding == TEXT:
        return data.decode()
    return codec.read_scalar(data, schema) if encoding == BYTES else None


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise BadRecord("text is not valid Unicode") from None


class Header:
    __slots__ = ("datum", "name")

    def __init__(self, name: str, value: Value = None, schema: Schema | None = None) -> None:
        self.name = name
        self.datum = Datum(value, schema)

    @property
    def value(self) -> Value:
        return self.datum.value

    @property
    def schema(self) -> Schema | None:
        return self.datum.schema


class Record:
    """A value of None with no schema is a tombstone. The timestamp is in milliseconds since 1970."""

    __slots__ = ("headers", "key_datum", "partition", "timestamp", "topic", "value_datum")

    def __init__(
        self,
        topic: str,
        value: Value = None,
        *,
        value_schema: Schema | None = None,
        key: Value = None,
        key_schema: Schema | None = None,
        headers: Iterable[Header] = (),
        partition: int | None = None,
        timestamp: int | None = None,
    ) -> None:
        self.topic = topic
        self.partition = partition
        self.timestamp = timestamp
        self.headers = list(headers)
        self.key_datum = Datum(key, key_schema)
        self.value_datum = Datum(value, value_schema)

    @property
    def key(self) -> Value:
        return self.key_datum.value

    @property
    def key_schema(self) -> Schema | None:
        return self.key_datum.schema

    @property
    def value(self) -> Value:
        return self.value_datum.value

    @property
    def value_schema(self) -> Schema | None:
        return self.value_datum.schema

    def replace(
        self,
        *,
        topic: str | Same = SAME,
        value: Value = SAME,
        value_schema: Schema | Same | None = SAME,
        key: Value = SAME,
        key_schema: Schema | Same | None = SAME,
        headers: Iterable[Header] | Same = SAME,
        partition: int | Same | None = SAME,
        timestamp: int | Same | None = SAME,
    ) -> Record:
        """Returns a copy with the given parts replaced. The others stay, schemas included."""
        record = Record(
            self.topic if topic is SAME else topic,
            headers=self.headers if headers is SAME else headers,
            partition=self.partition if partition is SAME else partition,
            timestamp=self.timestamp if timestamp is SAME else timestamp,
        )
        record.key_datum = self.key_datum.replace(key, key_schema)
        record.value_datum = self.value_datum.replace(value, value_schema)
        return record
