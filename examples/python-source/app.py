"""A source that counts, written directly against the WIT contract.

Build it with:

    componentize-py -d ../../wit -w source-plugin componentize app -o counter.wasm
"""

import json
import struct
from dataclasses import dataclass

from wit_world import exports
from wit_world.exports.plugin import Description, PluginKind
from wit_world.exports.source import Boundary, Checkpoint, OffsetChange, PartitionOffset, Polled
from wit_world.imports import config as keys
from wit_world.imports import positions, runtime
from wit_world.imports.records import Batch, Encoding

Settings = list[tuple[str, str]]

PARTITION = json.dumps({"counter": "main"})
BATCH_SIZE = 1000
# Topic, partition and timestamp; encoding, schema, start and length of the key and of the value; headers.
RECORD = struct.Struct("<Iiq HHII HHII II")


def required(name: str, key_type: keys.KeyType, documentation: str) -> keys.Key:
    return keys.Key(
        name=name,
        key_type=key_type,
        required=True,
        default_value=None,
        rule=keys.Rule_NonEmpty(),
        grant=keys.Grant_Nothing(),
        importance=keys.Importance.HIGH,
        documentation=documentation,
        group=None,
        order_in_group=-1,
        width=keys.Width.NONE,
        display_name=name,
        dependents=[],
    )


class Plugin(exports.Plugin):
    def describe(self) -> list[Description]:
        definition = [
            required("topic", keys.KeyType.STRING, "The topic that gets the numbers."),
            required("count", keys.KeyType.LONG, "How far to count."),
        ]
        return [Description("example.PythonCounterConnector", PluginKind.SOURCE, "1.0.0", definition)]

    def validate(self, class_: str, config: Settings) -> list[keys.Problem]:
        return []

    def task_configs(self, class_: str, config: Settings, max_tasks: int) -> list[Settings]:
        return [config]


@dataclass
class Task:
    topic: str = ""
    count: int = 0
    next: int = 0


# An instance runs one task, and every call gets a new `Source`, so the state lives here.
task = Task()


class Source(exports.Source):
    def start(self, class_: str, config: Settings) -> None:
        settings = dict(config)
        stored = positions.get(PARTITION)
        task.topic = settings["topic"].strip()
        task.count = int(settings["count"])
        task.next = json.loads(stored.offset)["next"] if stored else 0

    def poll(self, max_records: int) -> Polled:
        numbers = range(task.next, min(task.next + min(BATCH_SIZE, max_records), task.count))
        if not numbers:
            runtime.wait(60_000)
            return Polled(Batch([], [], b"", [], b""), [])
        data = bytearray()
        records = bytearray()
        for number in numbers:
            text = f"number {number}".encode()
            key, value = (Encoding.NULL.value, 0, 0, 0), (Encoding.TEXT.value, 0, len(data), len(text))
            records += RECORD.pack(0, -1, -1, *key, *value, 0, 0)
            data += text
        task.next = numbers.stop
        checkpoint = Checkpoint(len(numbers), PARTITION, json.dumps({"next": task.next}), [], Boundary.NONE)
        return Polled(Batch([], [task.topic], bytes(records), [], bytes(data)), [checkpoint])

    def durable(self, offsets: list[PartitionOffset]) -> None:
        pass

    def keep_alive(self) -> None:
        pass

    def stop(self) -> None:
        print(f"stopped before {task.next}", flush=True)

    def alter_offsets(self, class_: str, config: Settings, changes: list[OffsetChange]) -> bool:
        return True
