"""Connect's schemas."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal

from .errors import BadRecord

Scalar = Literal["boolean", "int8", "int16", "int32", "int64", "float", "double", "string", "bytes"]
Logical = Literal["Decimal", "Date", "Time", "Timestamp"]

_PREFIX = "org.apache.kafka.connect.data."
_LOGICAL: dict[str | None, Logical] = {
    _PREFIX + "Decimal": "Decimal",
    _PREFIX + "Date": "Date",
    _PREFIX + "Time": "Time",
    _PREFIX + "Timestamp": "Timestamp",
}
_MAX_CACHED = 64


class Schema:
    """A schema is immutable, so create each one once and reuse it."""

    def __init__(self, definition: Mapping[str, Any]) -> None:
        """Takes the form that Kafka's JsonConverter writes, such as `{"type": "string", "optional": True}`."""
        self.definition: Mapping[str, Any] = MappingProxyType({k: v for k, v in definition.items() if k != "field"})
        self.type: str = definition["type"]
        self.name: str | None = definition.get("name")
        self.is_optional: bool = definition.get("optional", False)
        self.logical = _LOGICAL.get(self.name)
        self.scale = int(definition["parameters"]["scale"]) if self.logical == "Decimal" else 0
        self.fields: Mapping[str, Schema] = MappingProxyType(
            {field["field"]: Schema(field) for field in definition.get("fields", ())}
        )
        self.items = Schema(definition["items"]) if "items" in definition else None
        self.keys = Schema(definition["keys"]) if "keys" in definition else None
        self.values = Schema(definition["values"]) if "values" in definition else None
        self._derived: dict[tuple[str, Schema | None], Schema] = {}

    @staticmethod
    def of(type: Scalar) -> Schema:
        return Schema({"type": type})

    @staticmethod
    def struct(fields: Mapping[str, Schema]) -> Schema:
        return Schema({"type": "struct", "fields": _field_list(fields)})

    @staticmethod
    def array(items: Schema) -> Schema:
        return Schema({"type": "array", "items": dict(items.definition)})

    @staticmethod
    def map(keys: Schema, values: Schema) -> Schema:
        return Schema({"type": "map", "keys": dict(keys.definition), "values": dict(values.definition)})

    @staticmethod
    def decimal(scale: int) -> Schema:
        return Schema({"type": "bytes", "name": _PREFIX + "Decimal", "version": 1, "parameters": {"scale": str(scale)}})

    @staticmethod
    def date() -> Schema:
        return Schema({"type": "int32", "name": _PREFIX + "Date", "version": 1})

    @staticmethod
    def time() -> Schema:
        return Schema({"type": "int32", "name": _PREFIX + "Time", "version": 1})

    @staticmethod
    def timestamp() -> Schema:
        return Schema({"type": "int64", "name": _PREFIX + "Timestamp", "version": 1})

    def optional(self) -> Schema:
        return Schema({**self.definition, "optional": True})

    def named(self, name: str) -> Schema:
        return Schema({**self.definition, "name": name})

    def with_field(self, name: str, schema: Schema) -> Schema:
        """Returns this struct with a field added or replaced. The result is cached, so each record may call this."""
        return self._derive(name, schema)

    def without_field(self, name: str) -> Schema:
        return self._derive(name, None)

    def _derive(self, name: str, schema: Schema | None) -> Schema:
        if self.type != "struct":
            raise BadRecord(f"only a struct has fields, and the schema says {self.type}")
        if (name, schema) not in self._derived:
            if len(self._derived) >= _MAX_CACHED:
                self._derived.clear()
            fields = {key: field for key, field in {**self.fields, name: schema}.items() if field}
            self._derived[name, schema] = Schema({**self.definition, "fields": _field_list(fields)})
        return self._derived[name, schema]

    @cached_property
    def json(self) -> str:
        return json.dumps(dict(self.definition))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and self.json == other.json

    def __hash__(self) -> int:
        return hash(self.json)

    def __repr__(self) -> str:
        return f"Schema({self.json})"


def _field_list(fields: Mapping[str, Schema]) -> list[dict[str, Any]]:
    return [{**schema.definition, "field": name} for name, schema in fields.items()]
