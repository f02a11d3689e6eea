"""Connect's types in MessagePack, as `wit/records.wit` defines them."""

from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal

from msgpack import ExtType, Packer, Unpacker  # type: ignore[import-untyped]

from . import logical
from .errors import BadRecord
from .schema import Logical, Schema
from .values import Float32, Int8, Int16, Int32, Pairs, Value

_MAX_DEPTH = 100
_ARRAY_MARKERS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_MAP_MARKERS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
_FLOAT32_MARKER = 0xCA
_INTEGER_BITS = {"int8": 8, "int16": 16, "int32": 32, "int64": 64}
_PLAIN_TYPES: dict[str, tuple[type, ...]] = {"boolean": (bool,), "string": (str,), "bytes": (bytes, bytearray)}

_DECIMAL_CODE = 4
# Each extension's code and size.
_EXTENSIONS: dict[type[int] | Logical, tuple[int, int]] = {
    Int8: (1, 1),
    Int16: (2, 2),
    Int32: (3, 4),
    "Date": (5, 4),
    "Time": (6, 4),
    "Timestamp": (7, 8),
}
_BY_CODE = {code: kind for kind, (code, _) in _EXTENSIONS.items()}

_packer = Packer()
_float32_packer = Packer(use_single_float=True)


def unpack(data: bytes, schema: Schema | None) -> Value:
    """The worker has checked that `data` fits the schema."""
    unpacker = Unpacker(ext_hook=_read_extension)
    unpacker.feed(data)
    return _read(unpacker, data, schema)


def _read(unpacker: Unpacker, data: bytes, schema: Schema | None) -> Value:
    marker = data[unpacker.tell()]
    if marker in _ARRAY_MARKERS:
        length = unpacker.read_array_header()
        if schema and schema.type == "struct":
            return {name: _read(unpacker, data, field) for name, field in schema.fields.items()}
        return [_read(unpacker, data, schema and schema.items) for _ in range(length)]
    if marker in _MAP_MARKERS:
        keys = schema and schema.keys
        values = schema and schema.values
        length = unpacker.read_map_header()
        return _as_map([(_read(unpacker, data, keys), _read(unpacker, data, values)) for _ in range(length)])
    value = unpacker.unpack()
    if schema is None:
        return Float32(value) if marker == _FLOAT32_MARKER else value
    return read_scalar(value, schema)


def read_scalar(value: Value, schema: Schema | None) -> Value:
    if value is None or schema is None or schema.logical is None:
        return value
    if schema.logical == "Decimal":
        return logical.read_decimal(value, schema.scale)
    return logical.read_temporal(schema.logical, value)


def _as_map(entries: list[tuple[Value, Value]]) -> Value:
    try:
        mapping = dict(entries)
    except TypeError:
        return Pairs(entries)
    # A dict may have lost entries, since it takes 1 and True for one key.
    return mapping if len(mapping) == len(entries) else Pairs(entries)


def _read_extension(code: int, payload: bytes) -> Value:
    if code == _DECIMAL_CODE:
        return logical.read_decimal(payload[4:], int.from_bytes(payload[:4], "big", signed=True))
    kind = _BY_CODE[code]
    number = int.from_bytes(payload, "big", signed=True)
    return logical.read_temporal(kind, number) if isinstance(kind, str) else kind(number)


def pack(value: Value, schema: Schema | None) -> bytes:
    """Raises BadRecord if the value does not fit. No message quotes the value."""
    out = bytearray()
    _write(value, schema, out, 0)
    return bytes(out)


def _write(value: Value, schema: Schema | None, out: bytearray, depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise BadRecord(f"nested more than {_MAX_DEPTH} deep")
    expected = schema and schema.type
    if value is None or isinstance(value, (str, int, float, bytes)):
        out += _pack_scalar(value, schema)
    elif schema and expected == "struct" and isinstance(value, Mapping):
        _write_struct(value, schema, out, depth)
    elif expected in (None, "array") and isinstance(value, (list, tuple)):
        out += _packer.pack_array_header(len(value))
        for item in value:
            _write(item, schema and schema.items, out, depth + 1)
    elif expected in (None, "map") and isinstance(value, (Mapping, Pairs)):
        out += _packer.pack_map_header(len(value))
        for key, item in value.items():
            _write(key, schema and schema.keys, out, depth + 1)
            _write(item, schema and schema.values, out, depth + 1)
    else:
        out += _pack_scalar(value, schema)


def _write_struct(value: Mapping[str, Value], schema: Schema, out: bytearray, depth: int) -> None:
    for name in value:
        if name not in schema.fields:
            raise BadRecord(f"the schema has no field '{name}'. Add it with Schema.with_field")
    out += _packer.pack_array_header(len(schema.fields))
    for name, field in schema.fields.items():
        if name not in value and not field.is_optional and "default" not in field.definition:
            raise BadRecord(f"field '{name}' is missing. Set it, or remove it with Schema.without_field")
        try:
            _write(value.get(name), field, out, depth + 1)
        except BadRecord as error:
            raise BadRecord(f"field '{name}': {error}") from None


def _pack_scalar(value: Value, schema: Schema | None) -> bytes:
    try:
        packer = _float32_packer if isinstance(value, Float32) else _packer
        packed: bytes = packer.pack(_without_schema(value) if schema is None else _under_schema(value, schema))
    except OverflowError:
        raise BadRecord("the number is out of range for its type") from None
    except UnicodeEncodeError:
        raise BadRecord("text is not valid Unicode") from None
    return packed


def _without_schema(value: Value) -> Value:
    if value is None or isinstance(value, (str, bool, float, bytes, bytearray)):
        return value
    if isinstance(value, (Int8, Int16, Int32)):
        return _extension(type(value), value)
    if isinstance(value, int):
        return _in_range(value, "int64")
    if isinstance(value, (date, time)):
        return _extension(*logical.temporal_to_number(value))
    if isinstance(value, Decimal):
        scale = logical.scale_of(value)
        return ExtType(_DECIMAL_CODE, scale.to_bytes(4, "big", signed=True) + logical.unscaled_bytes(value, scale))
    raise BadRecord(f"Connect has no type for {type(value).__name__}")


def _extension(kind: type[int] | Logical, number: int) -> ExtType:
    code, size = _EXTENSIONS[kind]
    return ExtType(code, number.to_bytes(size, "big", signed=True))


def _under_schema(value: Value, schema: Schema) -> Value:
    is_integer = isinstance(value, int) and not isinstance(value, bool)
    if value is None:
        return None
    if schema.logical == "Decimal":
        if is_integer or isinstance(value, Decimal):
            return logical.unscaled_bytes(Decimal(value), schema.scale)
    elif schema.type in _INTEGER_BITS:
        if is_integer:
            return _in_range(value, schema.type)
        if isinstance(value, (date, time)):
            kind, number = logical.temporal_to_number(value)
            if kind == schema.logical:
                return number
    elif schema.type in ("float", "double"):
        if is_integer or isinstance(value, float):
            return float(value)
    elif isinstance(value, _PLAIN_TYPES.get(schema.type, ())):
        return value
    raise BadRecord(f"the schema says {schema.logical or schema.type}, but the value is {type(value).__name__}")


def _in_range(number: int, type_name: str) -> int:
    if (number + (number < 0)).bit_length() >= _INTEGER_BITS[type_name]:
        raise BadRecord(f"the number is out of range for {type_name}")
    return number
