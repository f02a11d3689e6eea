"""Serves the component's exports from the classes that `plugin.py` has marked. componentize-py starts here."""

# mypy: disable-error-code="type-abstract"

import functools
import importlib
import io
import json
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports import converter as wit_converter
from wit_world.exports import leftovers as wit_leftovers
from wit_world.exports import plugin as wit_plugin
from wit_world.exports import sink as wit_sink
from wit_world.exports import source as wit_source
from wit_world.exports.transactions import Support
from wit_world.exports.transform import Transformed
from wit_world.imports import runtime, types
from wit_world.imports.records import Batch, Rejection

from . import converter, plugin, sink, source, transform
from .config import Config, Problem
from .errors import BadConfig, PluginError
from .preload import preload

P = ParamSpec("P")
T = TypeVar("T")
Pairs = list[tuple[str, str]]


def _export_call(function: Callable[P, T]) -> Callable[P, T]:
    """Hands a PluginError to the worker. Any other exception is printed, and traps."""

    @functools.wraps(function)
    def wrapper(*arguments: P.args, **named: P.kwargs) -> T:
        try:
            return function(*arguments, **named)
        except PluginError as error:
            raise Err(types.Error(error.error_kind, str(error))) from None

    return wrapper


def _find_class(name: str, kind: type[T]) -> type[T]:
    found = plugin.exported.get(name)
    if found is None or not issubclass(found, kind):
        raise BadConfig(f"the component has no {kind.__name__.lower()} named {name}")
    return found


def _config(name: str, settings: Pairs) -> Config:
    return plugin.read_config(plugin.exported[name], dict(settings))


def _kind(found: type[plugin.Plugin]) -> wit_plugin.PluginKind:
    if issubclass(found, source.Source):
        return wit_plugin.PluginKind.SOURCE
    return wit_plugin.PluginKind.SINK if issubclass(found, sink.Sink) else wit_plugin.PluginKind.TRANSFORM


class Plugin(exports.Plugin):
    @_export_call
    def describe(self) -> list[wit_plugin.Description]:
        return [
            wit_plugin.Description(name, _kind(found), found.version, [key.describe() for key in found.keys])
            for name, found in plugin.exported.items()
            if not issubclass(found, converter.Converter)
        ]

    @_export_call
    def validate(self, class_: str, config: Pairs) -> list[Problem]:
        try:
            return plugin.exported[class_].validate(_config(class_, config))
        except PluginError as error:
            return [Problem("connector.class", str(error))]

    @_export_call
    def task_configs(self, class_: str, config: Pairs, max_tasks: int) -> list[Pairs]:
        found = plugin.exported[class_]
        if not issubclass(found, (source.Source, sink.Sink)):
            raise BadConfig(f"{class_} is no connector, and has no tasks")
        return [list(settings.items()) for settings in found.task_configs(dict(config), max_tasks)]


class Advice(exports.Advice):
    @_export_call
    def warnings(self, class_: str, config: Pairs) -> list[Problem]:
        try:
            return plugin.exported[class_].warnings(_config(class_, config))
        except PluginError:
            return []


class Leftovers(exports.Leftovers):
    @_export_call
    def find(self, class_: str, config: Pairs) -> list[wit_leftovers.Leftover]:
        return [wit_leftovers.Leftover(*found) for found in plugin.exported[class_].leftovers(_config(class_, config))]

    @_export_call
    def remove(self, class_: str, config: Pairs, leftovers: list[wit_leftovers.Leftover]) -> None:
        chosen = [plugin.Leftover(leftover.kind, leftover.name, leftover.server) for leftover in leftovers]
        plugin.exported[class_].remove_leftovers(_config(class_, config), chosen)


# An instance runs one task, and every call gets a new object, so the task is kept on the class.
class Source(exports.Source):
    task: source.SourceTask

    @_export_call
    def start(self, class_: str, config: Pairs) -> None:
        Source.task = source.SourceTask(_find_class(class_, source.Source)(_config(class_, config)))

    @_export_call
    def poll(self, max_records: int) -> wit_source.Polled:
        return self.task.poll(max_records)

    @_export_call
    def durable(self, offsets: list[wit_source.PartitionOffset]) -> None:
        for stored in offsets:
            self.task.source.durable(json.loads(stored.partition), json.loads(stored.offset))

    @_export_call
    def keep_alive(self) -> None:
        self.task.source.keep_alive()

    @_export_call
    def stop(self) -> None:
        _stop(self.task.source.stop)

    @_export_call
    def alter_offsets(self, class_: str, config: Pairs, changes: list[wit_source.OffsetChange]) -> bool:
        parsed = [(json.loads(change.partition or "null"), json.loads(change.offset or "null")) for change in changes]
        return _find_class(class_, source.Source).alter_offsets(_config(class_, config), parsed)


class Signals(exports.Signals):
    @_export_call
    def signal(self, signal: str) -> None:
        Source.task.source.signal(json.loads(signal))


class Transactions(exports.Transactions):
    @_export_call
    def supported(self, class_: str, config: Pairs) -> Support:
        found = _find_class(class_, source.Source)
        return Support(found.exactly_once, found.sets_boundaries)


class Sink(exports.Sink):
    task: sink.SinkTask

    @_export_call
    def start(self, class_: str, config: Pairs, group: str) -> None:
        Sink.task = sink.SinkTask(_find_class(class_, sink.Sink)(_config(class_, config), group))

    def keeps_positions(self) -> bool:
        return self.task.sink.keeps_positions

    @_export_call
    def open(self, partitions: list[wit_sink.TopicPartition]) -> list[wit_sink.PartitionOffset]:
        seeks = self.task.sink.open([_topic_partition(opened) for opened in partitions])
        return _to_wit_offsets(seeks or {})

    @_export_call
    def put(self, batch: Batch, origins: wit_sink.Origins) -> list[Rejection]:
        return self.task.put(batch, origins)

    @_export_call
    def flush(self, current: list[wit_sink.PartitionOffset]) -> list[wit_sink.PartitionOffset]:
        offsets = {_topic_partition(entry): entry.offset for entry in current}
        return _to_wit_offsets(self.task.sink.flush(offsets))

    @_export_call
    def close(self, partitions: list[wit_sink.TopicPartition]) -> None:
        self.task.sink.close([_topic_partition(closed) for closed in partitions])

    @_export_call
    def keep_alive(self) -> None:
        self.task.sink.keep_alive()

    @_export_call
    def stop(self) -> None:
        _stop(self.task.sink.stop)

    @_export_call
    def alter_offsets(self, class_: str, config: Pairs, changes: list[wit_sink.OffsetChange]) -> bool:
        offsets = {_topic_partition(change): change.offset for change in changes}
        return _find_class(class_, sink.Sink).alter_offsets(_config(class_, config), offsets)


class Transform(exports.Transform):
    task: transform.TransformTask

    @_export_call
    def start(self, class_: str, config: Pairs) -> None:
        Transform.task = transform.TransformTask(_find_class(class_, transform.Transform)(_config(class_, config)))

    @_export_call
    def apply(self, batch: Batch) -> Transformed:
        return self.task.apply(batch)


class Converter(exports.Converter):
    task: converter.ConverterTask

    @_export_call
    def describe(self) -> list[wit_converter.ConverterDescription]:
        return [
            wit_converter.ConverterDescription(
                name, found.version, [key.describe() for key in found.keys], found.uses_registry
            )
            for name, found in plugin.exported.items()
            if issubclass(found, converter.Converter)
        ]

    @_export_call
    def start(self, class_: str, config: Pairs, part: wit_converter.RecordPart) -> None:
        name: converter.RecordPart = "key" if part == wit_converter.RecordPart.KEY else "value"
        found = _find_class(class_, converter.Converter)
        Converter.task = converter.ConverterTask(found(_config(class_, config), name))

    @_export_call
    def to_topic(self, batch: Batch) -> wit_converter.Converted:
        return self.task.to_topic(batch)

    @_export_call
    def from_topic(self, batch: Batch) -> wit_converter.Converted:
        return self.task.from_topic(batch)


def _topic_partition(
    entry: wit_sink.TopicPartition | wit_sink.PartitionOffset | wit_sink.OffsetChange,
) -> sink.TopicPartition:
    return sink.TopicPartition(entry.topic, entry.partition)


def _to_wit_offsets(offsets: sink.Offsets) -> list[wit_sink.PartitionOffset]:
    return [wit_sink.PartitionOffset(topic, partition, offset) for (topic, partition), offset in offsets.items()]


def _stop(stop: Callable[[], None]) -> None:
    """Logs a PluginError, because the contract gives `stop` no way to fail."""
    try:
        stop()
    except PluginError as error:
        runtime.log(runtime.Level.WARN, f"while stopping: {error}")


# Without this, what `print` writes would reach the log only when a buffer fills.
if isinstance(sys.stdout, io.TextIOWrapper):
    sys.stdout.reconfigure(line_buffering=True)
preload()
importlib.import_module("plugin")
if not plugin.exported:
    raise TypeError("plugin.py exports nothing. Mark a Source, Sink, Transform or Converter with @export")
