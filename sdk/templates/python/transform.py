"""Hides words in every text of a record's value."""

from collections.abc import Iterator

from ferrule import Config, Key, Pairs, Record, Transform, Value, export


@export
class Redact(Transform):
    name = "{{class}}"
    version = "0.1.0"
    keys = (Key("words", "list", "The words to hide.", default="secret"),)

    def __init__(self, config: Config) -> None:
        self.words: list[str] = [word for word in config["words"] if word]

    def apply(self, record: Record) -> Iterator[Record]:
        """Yield nothing to drop the record, or several records to split it. Raising BadRecord rejects it."""
        yield record.replace(value=self.redact(record.value))

    def redact(self, value: Value) -> Value:
        match value:
            case str():
                for word in self.words:
                    value = value.replace(word, "***")
                return value
            case list():
                return [self.redact(item) for item in value]
            case dict():
                return {key: self.redact(item) for key, item in value.items()}
            case Pairs():
                return Pairs([(key, self.redact(item)) for key, item in value.items()])
            case _:
                return value
