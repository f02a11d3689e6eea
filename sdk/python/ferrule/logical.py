"""Decimals, dates and times, to and from the numbers that Connect keeps them as."""

from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

from .errors import BadRecord
from .schema import Logical

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MILLISECOND = timedelta(milliseconds=1)
_DAY_MS = 86_400_000
_MAX_DIGITS = 160_000


def read_decimal(unscaled: bytes, scale: int) -> Decimal:
    # Arithmetic would round to the context's precision.
    sign, digits, _ = Decimal(int.from_bytes(unscaled, "big", signed=True)).as_tuple()
    return Decimal((sign, digits, -scale))


def scale_of(value: Decimal) -> int:
    exponent = value.as_tuple().exponent
    if not isinstance(exponent, int):
        raise BadRecord("a decimal must be finite")
    return -exponent


def unscaled_bytes(value: Decimal, scale: int) -> bytes:
    shift = scale - scale_of(value)
    if abs(shift) > _MAX_DIGITS:
        raise BadRecord(f"the decimal does not fit the scale {scale}")
    sign, digits, _ = value.as_tuple()
    number, lost = divmod(int(Decimal((sign, digits, max(shift, 0)))), 10 ** max(-shift, 0))
    if lost:
        raise BadRecord(f"the decimal has more places than the schema's scale of {scale}. Round it first")
    return int(number).to_bytes((number + (number < 0)).bit_length() // 8 + 1, "big", signed=True)


def read_temporal(logical: Logical, number: int) -> date | time | int:
    """A value that `datetime` cannot hold, such as the year 10000, stays a number."""
    try:
        if logical == "Date":
            return _EPOCH.date() + timedelta(days=number)
        moment = _EPOCH + number * _MILLISECOND
    except OverflowError:
        return number
    if logical == "Timestamp":
        return moment
    return moment.time() if 0 <= number < _DAY_MS else number


def temporal_to_number(value: date | time) -> tuple[Logical, int]:
    """Drops the digits below a millisecond, and takes a datetime with no zone to be in UTC."""
    if isinstance(value, datetime):
        return "Timestamp", (value.replace(tzinfo=value.tzinfo or timezone.utc) - _EPOCH) // _MILLISECOND
    if isinstance(value, date):
        return "Date", (value - _EPOCH.date()).days
    return "Time", ((value.hour * 60 + value.minute) * 60 + value.second) * 1000 + value.microsecond // 1000
