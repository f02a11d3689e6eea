"""Appends each record's value to a file, as a line of JSON."""

from ferrule import BadRecord, Config, Grant, Key, Offsets, Sink, SinkRecord, export, files, to_json


@export
class JsonLines(Sink):
    name = "{{class}}"
    version = "0.1.0"
    # The plugin can reach only what the operator writes under a key that has a grant.
    keys = (Key("file", "string", "The file to append to.", required=True, grant=Grant.write_path()),)

    def __init__(self, config: Config, group: str) -> None:
        self.file = files.File(config["file"], "append")

    def put(self, records: list[SinkRecord]) -> None:
        lines = []
        for record in records:
            try:
                lines.append(to_json(record.value) + "\n")
            except BadRecord as error:
                # The connector's errors.tolerance decides between failing and a dead letter.
                record.reject(str(error))
        self.file.append("".join(lines).encode())

    def flush(self, current: Offsets) -> Offsets:
        """The worker commits only the offsets that this returns."""
        self.file.sync()
        return current
