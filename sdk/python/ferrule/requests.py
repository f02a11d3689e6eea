"""HTTP requests that go on while the plugin does other work, also between its calls. They follow no redirect."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from componentize_py_types import Err
from wit_world.imports import requests as host
from wit_world.imports.http import Request
from wit_world.imports.tcp import TlsOptions, Verification

from .errors import IoError, call_io, io_error
from .http import Response
from .runtime import millis
from .scratch import ScratchFile


class StoredBody(NamedTuple):
    file: ScratchFile
    pieces: list[tuple[int, int]]
    """The position and the length of each. They must not change until the request has ended."""


def set_tls(
    *, verification: Literal["nothing", "chain", "full"] = "full", roots: str | None = None, identity: str | None = None
) -> None:
    """Sets the certificates of later requests, as `tcp.Connection.start_tls` takes them."""
    host.set_tls(TlsOptions(Verification[verification.upper()], roots, identity))


def start(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    body: bytes | StoredBody = b"",
    timeout: float = 30,
) -> int:
    """Returns the request's number. At most 64 requests may be untaken."""
    stored = host.StoredBody(body.file.handle, body.pieces) if isinstance(body, StoredBody) else None
    request = Request(method, url, list((headers or {}).items()), b"" if isinstance(body, StoredBody) else body)
    return call_io(host.start, request, stored, millis(timeout))


def take(timeout: float) -> tuple[int, Response | IoError] | None:
    """Gives the number and the outcome of a request that has ended, unless the time passes first or there is none."""
    ended = host.take(millis(timeout))
    if ended is None:
        return None
    number, outcome = ended
    if isinstance(outcome, Err):
        return number, io_error(outcome.value)
    return number, Response(outcome.value.status, outcome.value.headers, outcome.value.body)


def cancel(number: int) -> None:
    """The server may still carry the request out."""
    host.cancel(number)
