"""Logs, counters and waiting. The standard library's clocks work too."""

import math
from typing import Literal

from wit_world.imports import gauges
from wit_world.imports import runtime as host

_MAX_MS = 2**32 - 1


def log(level: Literal["error", "warn", "info", "debug", "trace"], message: str) -> None:
    """The worker adds the connector's name and the task's number."""
    host.log(host.Level[level.upper()], message)


def count(name: str, amount: int = 1) -> None:
    """Adds to one of the task's counters."""
    host.count(name, amount)


def set_gauge(name: str, value: float, subject: str = "") -> None:
    """Replaces a gauge's value for the subject, which names what was measured. The name should end in its unit."""
    gauges.set(name, subject, float(value))


def report(phase: str, *, done: int | None = None, total: int | None = None, lag_ms: int | None = None) -> None:
    """Replaces the progress that the task last reported. The phase is a word such as `snapshot`."""
    host.report(host.Progress(phase, done, total, lag_ms))


def wait(seconds: float) -> None:
    """Unlike `time.sleep`, it returns early if the worker interrupts the task, as it does for a stop."""
    host.wait(millis(seconds))


def retry_after(seconds: float) -> None:
    """Sets how long the worker waits after the Retriable that this call is about to raise."""
    host.retry_after(millis(seconds))


def is_stopping() -> bool:
    """Says whether the source is being stopped. From then on, every call that waits is interrupted."""
    return host.is_stopping()


def millis(seconds: float) -> int:
    """Rounds up, so that a short wait does not become a spin."""
    return math.ceil(min(max(seconds * 1000, 0), _MAX_MS))
