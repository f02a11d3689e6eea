"""Files that the connector's config grants."""

from __future__ import annotations

from typing import Literal

from wit_world.imports import files as host
from wit_world.imports.files import FileStatus as FileStatus

from .errors import Fatal, IoError, call_io
from .runtime import millis


class File:
    def __init__(self, path: str, mode: Literal["read", "append"] = "read") -> None:
        """`append` creates the file if it is missing, and allows reading too."""
        self._file = call_io(host.File.open, path, host.Mode[mode.upper()])

    def read(self, position: int, length: int) -> bytes:
        """Reads at most 16 MiB. Within that, it returns less than was asked only at the end of the file."""
        return call_io(self._file.read, position, length)

    def append(self, data: bytes, *, if_size: int | None = None) -> bool:
        """With `if_size`, nothing is written unless the file has that size, and the result says whether it did."""
        return call_io(self._file.append, data, if_size)

    def sync(self) -> None:
        """Returns once the contents would survive a power cut."""
        try:
            call_io(self._file.sync)
        except IoError as error:
            # A second sync may succeed although the data is lost.
            raise Fatal(str(error)) from None

    def status(self) -> FileStatus:
        return call_io(self._file.status)

    def close(self) -> None:
        self._file.__exit__(None, None, None)

    def __enter__(self) -> File:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def status(path: str) -> FileStatus | None:
    """Looks up the file that has this name now, if there is one."""
    try:
        return call_io(host.status, path)
    except IoError as error:
        if error.kind != "not_found":
            raise
        return None


def wait_for_change(path: str, *, timeout: float) -> None:
    """Returns when the file may have changed since the last call, after `timeout` seconds, or on an interrupt."""
    call_io(host.wait_for_change, path, millis(timeout))
