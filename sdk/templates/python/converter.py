"""Writes text after a prefix that names the format, and refuses to read what lacks it."""

from ferrule import BadRecord, Config, Converter, Key, Record, RecordPart, Schema, Value, export

TEXT = Schema.of("string")


@export
class Prefixed(Converter):
    name = "{{class}}"
    version = "0.1.0"
    keys = (Key("prefix", "string", "What each message starts with.", default="v1:"),)

    def __init__(self, config: Config, part: RecordPart) -> None:
        self.prefix: bytes = config["prefix"].encode()

    def write(self, record: Record) -> bytes | None:
        """A key also comes as the record's value. Raising BadRecord rejects the record."""
        if record.value is None:
            return None
        if not isinstance(record.value, str):
            raise BadRecord("this converter takes only text")
        return self.prefix + record.value.encode()

    def read(self, record: Record) -> tuple[Value, Schema | None]:
        if not isinstance(record.value, bytes):
            return None, None
        if not record.value.startswith(self.prefix):
            raise BadRecord("the prefix is missing")
        try:
            return record.value.removeprefix(self.prefix).decode(), TEXT
        except UnicodeDecodeError:
            raise BadRecord("the text is not UTF-8") from None
