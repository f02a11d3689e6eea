"""Files for what does not fit the plugin's memory. They have no name, need no grant, and are gone once closed."""

from wit_world.imports import scratch as host

from .errors import call_io


class ScratchFile:
    def __init__(self) -> None:
        self.handle = call_io(host.ScratchFile.create)

    def write(self, position: int, data: bytes) -> None:
        """The file grows as needed."""
        call_io(self.handle.write, position, data)

    def read(self, position: int, length: int) -> bytes:
        """Reads exactly that many bytes, which are at most 16 MiB."""
        return call_io(self.handle.read, position, length)

    def close(self) -> None:
        self.handle.__exit__(None, None, None)
