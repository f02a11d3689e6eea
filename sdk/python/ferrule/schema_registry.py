"""The Schema Registry of a converter. The worker applies the operator's keys, logs in, and caches the answers.

Ask once for each schema in a batch, and keep no answer for longer. BadRecord says that the registry lacks or refuses
the schema.
"""

from collections.abc import Callable

from componentize_py_types import Err
from wit_world.imports import schema_registry as host
from wit_world.imports.schema_registry import RegisteredSchema as RegisteredSchema

from .errors import BadRecord, Fatal, Retriable


def writer_schema(topic: str, record_name: str | None, schema_type: str, text: str) -> RegisteredSchema:
    """Returns the schema to write a value under, given the value's own. `schema_type` is such as `JSON`."""
    return _call(lambda: host.writer_schema(topic, record_name, schema_type, text))


def by_id(schema_id: int) -> RegisteredSchema:
    return _call(lambda: host.by_id(schema_id))


def reader_schema(topic: str, record_name: str | None, schema_id: int) -> RegisteredSchema:
    """Returns the schema to give a value that was written under this id, with its version."""
    return _call(lambda: host.reader_schema(topic, record_name, schema_id))


def _call(ask: Callable[[], RegisteredSchema]) -> RegisteredSchema:
    try:
        return ask()
    except Err as error:
        kinds = {BadRecord.error_kind: BadRecord, Retriable.error_kind: Retriable}
        raise kinds.get(error.value.kind, Fatal)(error.value.message) from None
