"""Zstandard, for data of at most 64 MiB."""

from wit_world.imports import zstd as host

from .errors import call_io


def compress(data: bytes, level: int = 3) -> bytes:
    """The level is from 1 to 19."""
    return call_io(host.compress, data, level)


def decompress(data: bytes) -> bytes:
    return call_io(host.decompress, data)
