"""The values for which Python has no type of its own."""

from dataclasses import dataclass
from typing import Any, TypeAlias

Value: TypeAlias = Any
"""None, bool, int, float, str, bytes, Decimal, date, time, datetime, list, dict (a struct or a map) or Pairs."""


class Int8(int):
    """An integer that keeps its width where there is no schema, as do Int16, Int32 and Float32."""


class Int16(int):
    pass


class Int32(int):
    pass


class Float32(float):
    pass


@dataclass
class Pairs:
    """A map whose keys a dict cannot hold, such as structs."""

    entries: list[tuple[Value, Value]]

    def items(self) -> list[tuple[Value, Value]]:
        return self.entries

    def __len__(self) -> int:
        return len(self.entries)
