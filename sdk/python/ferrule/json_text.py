"""Values as JSON, with no digit lost."""

import json
import math
from base64 import b64encode
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal

from .errors import BadRecord
from .values import Pairs, Value

_encode = json.JSONEncoder(ensure_ascii=False).encode


def to_json(value: Value) -> str:
    """Bytes are base64, dates and times ISO 8601, and a map with keys other than text is a list of pairs."""
    if isinstance(value, (float, Decimal)) and not _is_finite(value):
        raise BadRecord("JSON has no form for NaN or infinity")
    if value is None or isinstance(value, (str, int, float)):
        return _encode(value)
    if isinstance(value, Decimal):
        return str(value)
    if isinstance(value, (bytes, bytearray)):
        return f'"{b64encode(value).decode()}"'
    if isinstance(value, (date, time)):
        return f'"{value.isoformat()}"'
    if isinstance(value, (list, tuple)):
        return f"[{','.join(map(to_json, value))}]"
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return "{" + ",".join(f"{_encode(key)}:{to_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (Mapping, Pairs)):
        return to_json(list(value.items()))
    raise BadRecord(f"JSON has no form for {type(value).__name__}")


def _is_finite(number: float | Decimal) -> bool:
    return number.is_finite() if isinstance(number, Decimal) else math.isfinite(number)
