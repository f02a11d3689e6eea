"""Confluent's own client: confluent.py read|write BROKER REGISTRY USER:PASSWORD TOPIC ARGUMENT...

`read COUNT` prints each record's key and value as Python spells them. `write` sends the orders below.
"""

import datetime
import decimal
import json
import sys

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext

action, broker, url, login, topic, *arguments = sys.argv[1:]
registry = SchemaRegistryClient({"url": url, "basic.auth.user.info": login})

ADDRESS = {"type": "record", "name": "shop.Address", "fields": [{"name": "city", "type": "string"}]}
FIELDS = {
    "id": "long",
    "price": {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2},
    "day": {"type": "int", "logicalType": "date"},
    "at": {"type": "long", "logicalType": "timestamp-millis"},
    "colour": {"type": "enum", "name": "Colour", "symbols": ["RED", "GREEN"]},
    "hash": {"type": "fixed", "name": "Hash", "size": 2},
    "either": ["null", "int", "string"],
    "tags": {"type": "map", "values": {"type": "array", "items": "float"}},
    "to": ["null", "shop.Address"],
}
ORDER = {"type": "record", "name": "shop.Order", "fields": [{"name": n, "type": t} for n, t in FIELDS.items()]}
FIRST = {
    "id": -(2**63),
    "price": decimal.Decimal("-12.34"),
    "day": datetime.date(1969, 12, 31),
    "at": datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone.utc),
    "colour": "GREEN",
    "hash": b"\x00\xff",
    "either": "é",
    "tags": {"b": [1.5], "a": []},
    "to": {"city": "Oslo"},
}


def read():
    consumer = Consumer({"bootstrap.servers": broker, "group.id": "python"})
    consumer.assign([TopicPartition(topic, 0, 0)])
    deserialize = AvroDeserializer(registry)
    for _ in range(int(arguments[0])):
        message = consumer.poll(120)
        key = deserialize(message.key(), SerializationContext(topic, "key"))
        print(repr(key), repr(deserialize(message.value(), SerializationContext(topic, "value"))))


def write():
    registry.register_schema("address", Schema(json.dumps(ADDRESS), "AVRO"))
    order = Schema(json.dumps(ORDER), "AVRO", [SchemaReference("shop.Address", "address", 1)])
    serialize_key, serialize = AvroSerializer(registry, '"bytes"'), AvroSerializer(registry, order)
    producer = Producer({"bootstrap.servers": broker, "enable.idempotence": True})
    for value in [FIRST, {**FIRST, "either": None, "tags": {}, "to": None}, None]:
        key = serialize_key(b"key", SerializationContext(topic, "key"))
        producer.produce(topic, serialize(value, SerializationContext(topic, "value")), key)
    for garbage in [b"not Avro", b"\0\0\0\x7f\0 an unknown id"]:
        producer.produce(topic, garbage)
    assert producer.flush(120) == 0


{"read": read, "write": write}[action]()
