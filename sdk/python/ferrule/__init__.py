"""Write Ferrule connectors, transforms and converters in Python.

In `plugin.py`, subclass `Source`, `Sink`, `Transform` or `Converter`, and mark the class with `@export`.
"""

from . import aws, dns, files, http, requests, runtime, schema_registry, scratch, sink_control, subscription, tcp, zstd
from .config import Config, Grant, Key, Problem, Settings
from .converter import Converter, RecordPart
from .errors import BadConfig, BadRecord, Fatal, IoError, PluginError, Retriable
from .json_text import to_json
from .plugin import Leftover, export
from .record import Header, Record
from .schema import Schema
from .sink import Offsets, Sink, SinkRecord, TopicPartition
from .source import FlatJson, Position, Source, SourceBatch, position
from .transform import Transform
from .values import Float32, Int8, Int16, Int32, Pairs, Value

__all__ = [
    "BadConfig", "BadRecord", "Config", "Converter", "Fatal", "FlatJson", "Float32", "Grant", "Header", "Int8",
    "Int16", "Int32", "IoError", "Key", "Leftover", "Offsets", "Pairs", "PluginError", "Position", "Problem", "Record",
    "RecordPart", "Retriable", "Schema", "Settings", "Sink", "SinkRecord", "Source", "SourceBatch", "TopicPartition",
    "Transform", "Value", "aws", "dns", "export", "files", "http", "position", "requests", "runtime",
    "schema_registry", "scratch", "sink_control", "subscription", "tcp", "to_json", "zstd",
]  # fmt: skip
