"""HTTP and HTTPS to hosts that the connector's config grants."""

from collections.abc import Mapping
from dataclasses import dataclass

from wit_world.imports import http as host

from .errors import call_io
from .runtime import millis


@dataclass(frozen=True)
class Response:
    status: int
    headers: list[tuple[str, str]]
    body: bytes

    def header(self, name: str) -> str | None:
        return next((value for key, value in self.headers if key.lower() == name.lower()), None)


def send(
    method: str, url: str, *, headers: Mapping[str, str] | None = None, body: bytes = b"", timeout: float = 30
) -> Response:
    """Any status is a response, not an error. The timeout is in seconds."""
    response = call_io(host.send, host.Request(method, url, list((headers or {}).items()), body), millis(timeout))
    return Response(response.status, response.headers, response.body)
