"""For a sink that holds records for longer than from one `flush` to the next, as in an open file."""

from wit_world.imports import sink_control as host

from .errors import Retriable
from .runtime import millis


def flush_reason() -> str:
    """Says why the worker makes the current call of `flush`.

    For `scheduled`, the sink may go on holding records. For `replay`, replayed dead letters must be durable when the
    call returns. For `ending`, the task is about to pause, to stop or to give up partitions.
    """
    return host.reason().name.lower()


def request_flush(within: float) -> None:
    """Asks for a call of `flush` within that many seconds, even if no record comes."""
    host.request_flush(millis(within))


def restart(reason: str, note: str = "") -> Retriable:
    """Makes the error for `put` or `flush` after which a new instance reads from the committed offsets."""
    host.request_restart(note)
    return Retriable(reason)


def restart_note() -> str | None:
    """Returns the note of the task's last such restart. It is lost when the task moves or is stopped."""
    return host.restart_note()
