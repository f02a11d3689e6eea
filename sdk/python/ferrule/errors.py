"""Errors that tell the worker what to do.

Any other exception is a crash, after which the task restarts. In a transform or a converter it is a bad record.
"""

import traceback
from collections.abc import Callable
from typing import Literal, ParamSpec, TypeVar, cast

from componentize_py_types import Err
from wit_world.imports import io, runtime
from wit_world.imports.types import ErrorKind

IoErrorKind = Literal["denied", "not_found", "timed_out", "interrupted", "unavailable", "other"]
P = ParamSpec("P")
T = TypeVar("T")


class PluginError(Exception):
    """The message reaches the task's status and the log, so it must hold no secret."""

    error_kind = ErrorKind.FATAL


class Retriable(PluginError):
    """The worker repeats the call, with back-off."""

    error_kind = ErrorKind.RETRIABLE


class BadRecord(PluginError):
    """One record can never be handled."""

    error_kind = ErrorKind.BAD_RECORD


class BadConfig(PluginError):
    """The task fails, and the message says which setting to change."""

    error_kind = ErrorKind.BAD_CONFIG


class Fatal(PluginError):
    """The task fails."""


class IoError(PluginError):
    """An error from files, TCP or HTTP. If it is not caught, the worker retries where the failure may be temporary."""

    def __init__(self, kind: IoErrorKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        if kind == "denied":
            self.error_kind = ErrorKind.BAD_CONFIG
        elif kind in ("timed_out", "interrupted", "unavailable"):
            self.error_kind = ErrorKind.RETRIABLE


def rejection_reason(error: Exception) -> str:
    """Says why a transform or a converter rejects a record, or raises the error again if it is not the record's."""
    if isinstance(error, BadRecord):
        return str(error)
    if isinstance(error, (PluginError, MemoryError)):
        raise error
    # The exception's own text may quote the record.
    runtime.log(runtime.Level.TRACE, "".join(traceback.format_exception(error)))
    frames = reversed(traceback.extract_tb(error.__traceback__)[1:])
    places = ", from ".join(f"{frame.filename.rsplit('/', 1)[-1]}:{frame.lineno}" for frame in frames)
    return f"{type(error).__name__} at {places}. The log has its text at the level TRACE"


def io_error(error: io.IoError) -> IoError:
    return IoError(cast(IoErrorKind, error.kind.name.lower()), error.message)


def call_io(function: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
    """Calls an import that may fail with an `io-error`."""
    try:
        return function(*arguments, **named)
    except Err as error:
        raise io_error(error.value) from None
