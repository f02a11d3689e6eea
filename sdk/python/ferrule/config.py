"""The keys that a plugin takes, and what each of them grants."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias, get_args

from wit_world.imports import config as wit
from wit_world.imports.config import Problem as Problem

from .errors import BadConfig

KeyType = Literal["boolean", "string", "int", "short", "long", "double", "list", "class", "password"]

Settings: TypeAlias = dict[str, str]
"""Keys and values as they were written."""

Config: TypeAlias = Mapping[str, Any]
"""Each defined key as its type, or None if it is unset and has no default. Other settings are text."""

# Java's `trim` drops these characters.
_BLANKS = "".join(map(chr, range(33)))


def _parse_boolean(text: str) -> bool:
    if text.lower() not in ("false", "true"):
        raise ValueError("not a boolean")
    return text.lower() == "true"


_PARSERS: dict[KeyType, Callable[[str], object]] = {
    "boolean": _parse_boolean,
    "short": int,
    "int": int,
    "long": int,
    "double": float,
    "list": lambda text: [item.strip(_BLANKS) for item in text.split(",")] if text else [],
}


@dataclass(frozen=True)
class Grant:
    """What the plugin may reach because the operator set a key. A default grants nothing."""

    described: wit.Grant

    @staticmethod
    def read_path() -> Grant:
        return Grant(wit.Grant_ReadPath())

    @staticmethod
    def write_path() -> Grant:
        return Grant(wit.Grant_WritePath())

    @staticmethod
    def host(port_key: str = "") -> Grant:
        """The value is `host:port`, or a host whose port is under `port_key`."""
        return Grant(wit.Grant_Host(port_key))

    @staticmethod
    def url(default_ports: Mapping[str, int] | None = None) -> Grant:
        """`default_ports` is for schemes other than http and https."""
        return Grant(wit.Grant_Url(list((default_ports or {}).items())))


@dataclass(frozen=True)
class Key:
    """The worker checks the type, and one of `non_empty`, `between` and `one_of`, before it asks the plugin."""

    name: str
    type: KeyType
    documentation: str
    _: KW_ONLY
    required: bool = False
    default: str | float | bool | None = None
    non_empty: bool = False
    between: tuple[int, int] | None = None
    one_of: Sequence[str] | None = None
    grant: Grant | None = None
    importance: Literal["high", "medium", "low"] | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        rules = [self.non_empty, self.between is not None, self.one_of is not None]
        if sum(rules) > 1:
            raise TypeError(f"key '{self.name}' may have only one of non_empty, between and one_of")
        if self.type.upper() not in wit.KeyType.__members__:
            raise TypeError(f"key '{self.name}' needs one of these types: {', '.join(get_args(KeyType))}")

    def describe(self) -> wit.Key:
        return wit.Key(
            name=self.name,
            key_type=wit.KeyType[self.type.upper()],
            required=self.required,
            default_value=self._default_text(),
            rule=self._rule(),
            grant=self.grant.described if self.grant else wit.Grant_Nothing(),
            importance=wit.Importance[(self.importance or ("high" if self.required else "medium")).upper()],
            documentation=self.documentation,
            group=self.group,
            order_in_group=-1,
            width=wit.Width.NONE,
            display_name=self.name,
            dependents=[],
        )

    def read(self, settings: Settings) -> object:
        text = settings.get(self.name, self._default_text())
        if text is None and self.required:
            raise BadConfig(f"'{self.name}' must be set")
        try:
            return None if text is None else _PARSERS.get(self.type, str)(text.strip(_BLANKS))
        except ValueError:
            raise BadConfig(f"'{self.name}' must be of type {self.type}") from None

    def _default_text(self) -> str | None:
        if isinstance(self.default, bool):
            return str(self.default).lower()
        return None if self.default is None else str(self.default)

    def _rule(self) -> wit.Rule:
        if self.between is not None:
            return wit.Rule_Range(self.between)
        if self.one_of is not None:
            return wit.Rule_OneOf(list(self.one_of))
        return wit.Rule_NonEmpty() if self.non_empty else wit.Rule_Anything()
