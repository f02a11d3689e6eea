"""Loads, while the component is built, what the standard library would look for in files at its first use."""

import contextlib
import encodings
import importlib
import io
import pkgutil
from importlib import resources

# The standard library imports these inside its functions, as `strptime` does.
LAZY_MODULES = (
    "_pydatetime", "_pylong", "_strptime", "calendar", "copy", "gzip", "heapq", "linecache", "locale", "stringprep",
    "textwrap", "traceback", "unicodedata", "warnings",
)  # fmt: skip


def _import_all(names: list[str]) -> None:
    for name in names:
        # Some of these need Windows, or an extension that this Python lacks.
        with contextlib.suppress(ImportError):
            importlib.import_module(name)


def _load_time_zones() -> None:
    """Serves `zoneinfo` from memory."""
    zoneinfo = importlib.import_module("zoneinfo")
    package = resources.files("tzdata")
    names = package.joinpath("zones").read_text(encoding="ascii").split()
    zones = {name: package.joinpath("zoneinfo", *name.split("/")).read_bytes() for name in names}

    def load_tzdata(key: str) -> io.BytesIO:
        if key not in zones:
            raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}")
        return io.BytesIO(zones[key])

    zoneinfo.reset_tzpath(to=[])
    vars(zoneinfo._common).update(load_tzdata=load_tzdata)
    vars(zoneinfo).update(available_timezones=lambda: set(zones))


def preload() -> None:
    _import_all([*LAZY_MODULES, *(f"encodings.{codec.name}" for codec in pkgutil.iter_modules(encodings.__path__))])
    _load_time_zones()
