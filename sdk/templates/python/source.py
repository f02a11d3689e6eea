"""Follows a growing file, and sends each of its lines."""

from ferrule import Config, Fatal, Grant, Key, Record, Source, SourceBatch, export, files, position

READ_BYTES = 1 << 20


@export
class Lines(Source):
    name = "{{class}}"
    version = "0.1.0"
    keys = (
        # The plugin can reach only what the operator writes under a key that has a grant.
        Key("file", "string", "The file to follow.", required=True, grant=Grant.read_path()),
        Key("topic", "string", "The topic that gets the lines.", required=True, non_empty=True),
    )

    def __init__(self, config: Config) -> None:
        self.path: str = config["file"]
        self.topic: str = config["topic"]
        self.file = files.File(self.path)
        self.partition = {"file": self.path}
        stored = position(self.partition)
        self.position: int = stored.offset["position"] if stored else 0

    def poll(self, out: SourceBatch) -> None:
        chunk = self.file.read(self.position, READ_BYTES)
        # What follows the last line's end is still being written.
        lines = chunk.split(b"\n")[:-1]
        for line in lines:
            out.push(Record(self.topic, line.decode(errors="replace")))
            self.position += len(line) + 1
            if out.is_full:
                break
        if lines:
            # The worker stores this once the records before it are delivered.
            out.checkpoint(self.partition, {"position": self.position})
        elif len(chunk) == READ_BYTES:
            raise Fatal(f"the line at byte {self.position} is longer than {READ_BYTES} bytes")
        else:
            files.wait_for_change(self.path, timeout=60)
