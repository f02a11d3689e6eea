"""TCP to hosts that the connector's config grants. The worker does TLS. Timeouts are in seconds."""

from __future__ import annotations

from typing import Literal

from wit_world.imports import tcp

from .errors import IoError, call_io
from .runtime import millis


class Connection:
    def __init__(self, host: str, port: int, *, timeout: float = 30) -> None:
        self._connection = call_io(tcp.Connection.connect, host, port, millis(timeout))

    def start_tls(
        self,
        *,
        verification: Literal["nothing", "chain", "full"] = "full",
        roots: str | None = None,
        identity: str | None = None,
        timeout: float = 30,
    ) -> None:
        """TLS may start mid-stream. `roots` replaces the system's, and `identity` is a chain with its key, in PEM."""
        options = tcp.TlsOptions(tcp.Verification[verification.upper()], roots, identity)
        call_io(self._connection.start_tls, options, millis(timeout))

    def read(self, length: int, *, timeout: float = 30) -> bytes | None:
        """Returns None on a timeout or an interrupt, and no bytes once the peer has closed."""
        try:
            return call_io(self._connection.read, length, millis(timeout))
        except IoError as error:
            if error.kind not in ("timed_out", "interrupted"):
                raise
            return None

    def write(self, data: bytes, *, timeout: float = 30) -> None:
        """Writes everything. After an error the connection is closed."""
        call_io(self._connection.write, data, millis(timeout))

    def close(self) -> None:
        self._connection.__exit__(None, None, None)

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
