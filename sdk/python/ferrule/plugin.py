"""The class name, version and config keys that every plugin has."""

import inspect
from abc import ABC
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, TypeVar

from .config import Config, Key, Problem, Settings
from .errors import Fatal


class Leftover(NamedTuple):
    """Something on a server that outlasts its connector. Two connectors that share it must report equal values."""

    kind: str
    name: str
    server: str


class Plugin(ABC):  # noqa: B024 (its subclasses have the abstract methods)
    name: ClassVar[str]
    """What operators write as `connector.class`, as a transform's `type`, or as `value.converter`."""
    version: ClassVar[str]
    keys: ClassVar[Sequence[Key]] = ()

    @classmethod
    def validate(cls, config: Config) -> list[Problem]:
        """Makes the checks that the keys' rules cannot. It has the config's grants, so it may try to connect."""
        return []

    @classmethod
    def warnings(cls, config: Config) -> list[Problem]:
        """Lists what the operator should know before a connector runs. The config has passed `validate`."""
        return []

    @classmethod
    def leftovers(cls, config: Config) -> list[Leftover]:
        """Lists what the connector has created on a server that is useless without it. It must change nothing."""
        return []

    @classmethod
    def remove_leftovers(cls, config: Config, leftovers: list[Leftover]) -> None:
        """Removes the leftovers after the connector was deleted. One that is already gone is not an error."""
        raise Fatal("this connector cannot remove what it has left")


P = TypeVar("P", bound=type[Plugin])

exported: dict[str, type[Plugin]] = {}


def export(plugin: P) -> P:
    """Puts the class in the component, which may hold several. A mistake in it fails the build."""
    missing = [name for name in ("name", "version") if not hasattr(plugin, name)] + sorted(plugin.__abstractmethods__)
    if missing:
        raise TypeError(f"{plugin.__name__} must define {', '.join(missing)}")
    if plugin.name in exported:
        raise TypeError(f"two plugins are named {plugin.name}. Give each a name of its own")
    # Nothing would run an async method, so a sink's offsets would be committed without its writes.
    for name, method in inspect.getmembers(plugin, inspect.iscoroutinefunction):
        if any(hasattr(base, name) for base in plugin.__mro__ if base.__module__.startswith(f"{__package__}.")):
            raise TypeError(f"{method.__qualname__} must not be async. The SDK's calls wait by themselves")
    exported[plugin.name] = plugin
    return plugin


def read_config(plugin: type[Plugin], settings: Settings) -> Config:
    return {**settings, **{key.name: key.read(settings) for key in plugin.keys}}
