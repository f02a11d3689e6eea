"""The SRV and TXT records of a granted host, whose name may begin with labels such as `_db._tcp`."""

from wit_world.imports import dns as host

from .errors import call_io
from .runtime import millis


def services(name: str, *, timeout: float = 30) -> list[tuple[str, int]]:
    """Gives the host and the port of each SRV record. A connection to one needs a grant of its own."""
    return call_io(host.services, name, millis(timeout))


def texts(name: str, *, timeout: float = 30) -> list[str]:
    """Gives the text of each TXT record."""
    return call_io(host.texts, name, millis(timeout))
