"""Plugins that the black-box tests add to a project, to try the SDK on a worker. `probe.js` does the same."""

from collections.abc import Iterator
from datetime import date, datetime, time, timezone
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from ferrule import (
    BadRecord,
    Config,
    FlatJson,
    Grant,
    Header,
    Key,
    Leftover,
    Offsets,
    Problem,
    Record,
    Retriable,
    Schema,
    Sink,
    SinkRecord,
    Source,
    SourceBatch,
    Transform,
    aws,
    export,
    http,
    position,
    requests,
    runtime,
    scratch,
    sink_control,
    subscription,
    tcp,
    to_json,
    zstd,
)

PARTITION = {"counter": "main"}
MADE = {
    "long": (Schema.of("int64"), -(2**63)),
    "price": (Schema.decimal(2), Decimal("-1.5")),
    "day": (Schema.date(), date(1969, 12, 31)),
    "time": (Schema.time(), time(0, 0, 1)),
    "at": (Schema.timestamp(), datetime(1970, 1, 2, tzinfo=timezone.utc)),
    "counts": (Schema.map(Schema.of("int8"), Schema.array(Schema.of("double").optional())), {1: [2, None]}),
}
MADE_SCHEMA = Schema.struct({name: schema for name, (schema, _) in MADE.items()}).named("Made")


@export
class Counter(Source):
    name = "python.Counter"
    version = "1"
    keys = (
        Key("topic", "string", "The topic that gets the numbers.", required=True),
        Key("count", "long", "How far to count.", default=6, between=(0, 10**9)),
    )

    @classmethod
    def validate(cls, config: Config) -> list[Problem]:
        return [Problem("count", "13 is unlucky")] if config["count"] == 13 else []

    def __init__(self, config: Config) -> None:
        self.topic, self.count, self.next = config["topic"], config["count"], 0
        if stored := position(PARTITION):
            self.next = stored.offset["next"]
            runtime.log("info", f"resumed with {stored.offset['wide']} and {stored.state['note'].decode()}")

    def poll(self, out: SourceBatch) -> None:
        if self.next >= self.count:
            return runtime.wait(60)
        while self.next < self.count and not out.is_full:
            out.push(Record(self.topic, f"number {self.next}"))
            self.next += 1
        out.checkpoint(PARTITION, {"next": self.next, "wide": 2**63 - 1}, state={"note": b"its state", "gone": None})
        runtime.report("counting", done=self.next, total=self.count)
        runtime.count("polls")
        runtime.set_gauge("next_number", self.next, "main")
        if self.next == self.count:
            raise Retriable("an error after the last record")

    def signal(self, signal: Any) -> None:
        self.count += signal["more"]

    def durable(self, partition: FlatJson, offset: FlatJson) -> None:
        runtime.log("info", f"durable up to {offset['next']}")

    def stop(self) -> None:
        print(f"stopped before {self.next}")


@export
class Relay(Sink):
    name = "python.Relay"
    version = "1"
    keys = (
        Key("url", "string", "Gets each record by HTTP.", grant=Grant.url()),
        Key("host", "string", "Gets the answer by TCP.", grant=Grant.host("port")),
        Key("port", "int", "Its port."),
        Key("lease", "string", "Something that it claims to have left."),
    )

    @classmethod
    def warnings(cls, config: Config) -> list[Problem]:
        return [Problem("lease", "a lease costs money")] if config["lease"] else []

    @classmethod
    def leftovers(cls, config: Config) -> list[Leftover]:
        return [Leftover("lease", config["lease"], "nowhere")] if config["lease"] else []

    @classmethod
    def remove_leftovers(cls, config: Config, leftovers: list[Leftover]) -> None:
        runtime.log("info", f"gave up the {leftovers[0].kind} {leftovers[0].name}")

    def __init__(self, config: Config, group: str) -> None:
        self.config = config
        runtime.log("info", f"in {subscription.group()} with {subscription.topic_identity('unread') or 'no identity'}")
        runtime.log("info", f"an unread topic has {subscription.partition_count('unread') or 'no'} partitions")

    def put(self, records: list[SinkRecord]) -> None:
        for record in records if self.config["url"] else []:
            body = f"{record.origin.topic} {record.offset} {record.value}\n".encode()
            response = http.send("POST", self.config["url"], body=body)
            if response.status == 503:
                runtime.retry_after(float(response.header("Retry-After") or 1))
                raise Retriable("it is busy")
            if response.status == 400:
                record.reject(response.body.decode())
                continue
            with tcp.Connection(self.config["host"], self.config["port"]) as connection:
                connection.write(response.body)
                assert connection.read(1) == b""

    def flush(self, current: Offsets) -> Offsets:
        return current


@export
class Uploader(Sink):
    """Holds its records in a scratch file, restarts once, and then sends them at a flush that it has asked for."""

    name = "python.Uploader"
    version = "1"
    keys = (Key("url", "string", "Gets the records.", grant=Grant.url()),)

    def __init__(self, config: Config, group: str) -> None:
        self.url = config["url"]
        self.file = scratch.ScratchFile()
        self.size = 0

    def put(self, records: list[SinkRecord]) -> None:
        if self.url and sink_control.restart_note() is None:
            raise sink_control.restart("it starts again", "a note")
        data = zstd.decompress(zstd.compress("".join(str(record.value) for record in records).encode()))
        self.file.write(self.size, data)
        assert self.file.read(self.size, len(data)) == data
        self.size += len(data)
        sink_control.request_flush(0)

    def flush(self, current: Offsets) -> Offsets:
        if self.url:
            about = {"about": f"{sink_control.flush_reason()} {sink_control.restart_note()}"}
            key = aws.AccessKey("dummy", "dummy", None)
            headers = aws.sign("PUT", self.url, about, service="s3", region="local", key=key)
            body = requests.StoredBody(self.file, [(0, self.size)])
            number = requests.start("PUT", self.url, headers=headers, body=body)
            ended = requests.take(30)
            assert ended and ended[0] == number and isinstance(ended[1], http.Response)
        return current


@export
class Values(Transform):
    name = "python.Values"
    version = "1"
    actions = ("rewrite", "show", "extend", "make", "parse", "library")
    keys = (Key("action", "string", "What to do.", default="rewrite", one_of=actions),)

    def __init__(self, config: Config) -> None:
        self.action = config["action"]

    def apply(self, record: Record) -> Iterator[Record]:
        if self.action == "rewrite":
            yield record
            headers = [Header(header.name, header.value, header.schema) for header in record.headers]
            yield record.replace(key=record.key, value=record.value, headers=headers)
        elif self.action == "show":
            yield record.replace(value=to_json(record.value), value_schema=None)
        elif self.action == "parse":
            yield record.replace(value=str(int(str(record.value))))
        elif self.action == "library":
            noon = datetime.strptime(str(record.value), "%d %B %Y %H:%M").replace(tzinfo=ZoneInfo("Europe/Oslo"))
            text = b"\x80".decode("cp1252") + b"\xef\xbb\xbfx".decode("utf-8-sig")
            yield record.replace(value=f"{noon.isoformat()} {text}")
        elif self.action == "make":
            yield record.replace(value={name: value for name, (_, value) in MADE.items()}, value_schema=MADE_SCHEMA)
        elif record.value is not None:
            yield record
            if not isinstance(record.value, dict):
                raise BadRecord("it has no fields")
            schema = record.value_schema and record.value_schema.with_field("added", Schema.of("string"))
            yield record.replace(value={**record.value, "added": "yes"}, value_schema=schema)
