"""Confluent's own serializers: registry_formats.py read|write avro|protobuf|json BROKER REGISTRY TOPIC [COUNT]

`read` prints each value as JSON. `write` sends two orders, whose schema refers to another.
"""

import datetime
import json
import os
import sys
import tempfile

import grpc_tools
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.confluent import meta_pb2
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.type import date_pb2, timeofday_pb2
from grpc_tools import protoc

action, format_name, broker, url, topic, *arguments = sys.argv[1:]
registry = SchemaRegistryClient({"url": url})
context = SerializationContext(topic, "value")
ADDRESS_SUBJECT = f"{topic}-address"

ADDRESS_PROTO = 'syntax = "proto3"; package shop; message Address { string city = 1; }'
ORDER_PROTO = f"""syntax = "proto3"; package shop;
import "{ADDRESS_SUBJECT}.proto"; import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
message First {{ bool unused = 1; }}
message Outer {{ message Order {{
  sint64 id = 1; Address to = 2; oneof either {{ int32 number = 3; string text = 4; }}
  google.protobuf.Timestamp at = 5; google.protobuf.StringValue note = 6; map<string, int32> tags = 7;
}} }}"""


def compile_protos(files):
    """Compiles the files with protoc, and returns a pool that has them."""
    known = descriptor_pb2.FileDescriptorSet()
    for module in [meta_pb2, decimal_pb2, date_pb2, timeofday_pb2]:
        module.DESCRIPTOR.CopyToProto(known.file.add())
    with tempfile.TemporaryDirectory() as folder:
        for name, content in {**files, "known": known.SerializeToString()}.items():
            with open(f"{folder}/{name}", "wb") as file:
                file.write(content if isinstance(content, bytes) else content.encode())
        included = os.path.dirname(grpc_tools.__file__) + "/_proto"
        flags = [f"-I{folder}", f"-I{included}", f"--descriptor_set_in={folder}/known", "--include_imports"]
        assert protoc.main(["protoc", *flags, f"-o{folder}/out", *files]) == 0
        with open(f"{folder}/out", "rb") as file:
            compiled = descriptor_pb2.FileDescriptorSet.FromString(file.read())
    pool = descriptor_pool.DescriptorPool()
    for file in compiled.file:
        pool.Add(file)
    return pool


def read_protobuf(message):
    schema = registry.get_schema(int.from_bytes(message[1:5], "big"))
    row = compile_protos({"row.proto": schema.schema_str}).FindMessageTypeByName("shop.Row")
    value = ProtobufDeserializer(message_factory.GetMessageClass(row))(message, context)
    return json_format.MessageToDict(value, preserving_proto_field_name=True)


def read_json(message):
    schema = registry.get_schema(int.from_bytes(message[1:5], "big"))
    return JSONDeserializer(schema.schema_str)(message, context)


def read():
    consumer = Consumer({"bootstrap.servers": broker, "group.id": "python"})
    consumer.assign([TopicPartition(topic, 0, 0)])
    readers = {"avro": lambda message: AvroDeserializer(registry)(message, context)}
    deserialize = {**readers, "protobuf": read_protobuf, "json": read_json}[format_name]
    for _ in range(int(arguments[0])):
        print(json.dumps(deserialize(consumer.poll(120).value()), default=str))


def with_address(kind, address, name, order):
    registry.register_schema(ADDRESS_SUBJECT, Schema(json.dumps(address), kind))
    return Schema(json.dumps(order), kind, [SchemaReference(name, ADDRESS_SUBJECT, 1)])


def avro_orders():
    address = {"type": "record", "name": "shop.Address", "fields": [{"name": "city", "type": "string"}]}
    types = {
        "id": "long",
        "to": ["null", "shop.Address"],
        "either": ["null", "int", "string"],
        "at": {"type": "long", "logicalType": "timestamp-millis"},
    }
    order = {"type": "record", "name": "shop.Order", "fields": [{"name": n, "type": t} for n, t in types.items()]}
    serialize = AvroSerializer(registry, with_address("AVRO", address, "shop.Address", order))
    at = datetime.datetime.fromtimestamp(86_400, datetime.timezone.utc)
    first = {"id": -(2**63), "to": {"city": "Oslo"}, "either": "é", "at": at}
    return [serialize(value, context) for value in [first, {"id": 2, "to": None, "either": 7, "at": at}]]


def protobuf_orders():
    pool = compile_protos({f"{ADDRESS_SUBJECT}.proto": ADDRESS_PROTO, "order.proto": ORDER_PROTO})
    order = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Outer.Order"))
    serialize = ProtobufSerializer(order, registry)
    first = order(id=-(2**63), to={"city": "Oslo"}, text="é", at={"seconds": 86_400}, note={"value": ""}, tags={"a": 1})
    return [serialize(value, context) for value in [first, order(id=2, number=7)]]


def json_orders():
    address = {"type": "object", "title": "Address", "properties": {"city": {"type": "string"}}}
    properties = {
        "id": {"type": "integer"},
        "to": {"oneOf": [{"type": "null"}, {"$ref": "address.json"}]},
        "either": {"oneOf": [{"type": "integer"}, {"type": "string"}]},
    }
    order = {"type": "object", "title": "Order", "properties": properties, "required": ["id"]}
    serialize = JSONSerializer(with_address("JSON", address, "address.json", order), registry)
    first = {"id": -(2**63), "to": {"city": "Oslo"}, "either": "é"}
    return [serialize(value, context) for value in [first, {"id": 2, "to": None, "either": 7}]]


def write():
    producer = Producer({"bootstrap.servers": broker, "enable.idempotence": True})
    for value in {"avro": avro_orders, "protobuf": protobuf_orders, "json": json_orders}[format_name]():
        producer.produce(topic, value)
    producer.produce(topic, b"\0\0\x7f\0\0\0 an unknown id")
    assert producer.flush(120) == 0


{"read": read, "write": write}[action]()
